// Shared page behavior: dialogs, confirmations, the theme, the switcher and suggestions.
"use strict";

const on = (type, selector, handle, capture = false) =>
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  }, capture);

function debounce(callback, milliseconds) {
  let timer;
  return (...args) => {
    clearTimeout(timer);
    timer = setTimeout(callback, milliseconds, ...args);
  };
}

const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

function isEdited(control) {
  if (control.type === "checkbox") return control.checked !== control.defaultChecked;
  if (!control.options) return control.value !== control.defaultValue;
  const initial = [...control.options].find((option) => option.defaultSelected) ?? control.options[0];
  return Boolean(initial) && !initial.selected;
}

function localizeTimes(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const date = new Date(time.dateTime);
    const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    time.textContent = date.toLocaleString([], { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
    time.title = date.toLocaleString([], { dateStyle: "full", timeStyle: "long" });
  }
}

on("click", "[data-opens]", (button) => document.getElementById(button.dataset.opens).showModal());
on("click", "[data-closes]", (button) => button.closest("dialog").close());

on("click", "[data-copy]", async (button) => {
  // Plain HTTP has no clipboard, except on localhost.
  if (!navigator.clipboard) return getSelection().selectAllChildren(button.previousElementSibling);
  await navigator.clipboard.writeText(button.dataset.copy);
  button.toggleAttribute("data-copied", true);
  setTimeout(() => button.removeAttribute("data-copied"), 1500);
});

on("submit", "form[method=post]", (form, event) => {
  const isDeclined = form.dataset.confirm && !confirm(form.dataset.confirm);
  if (isDeclined || form.ariaBusy) event.preventDefault();
  else form.ariaBusy = "true";
});
addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

on("keydown", "[data-sends]", (textarea, event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  textarea.form.requestSubmit();
});

on("keydown", "body", (_, event) => {
  const search = document.querySelector("main .search input");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});

function showTheme(theme) {
  document.documentElement.dataset.theme = theme;
  for (const button of document.querySelectorAll("[data-sets-theme]")) {
    button.ariaPressed = button.dataset.setsTheme === theme;
  }
}
on("click", "[data-sets-theme]", ({ dataset }) => {
  document.cookie = `zupflow_theme=${dataset.setsTheme}; path=/console; max-age=31536000; samesite=lax`;
  showTheme(dataset.setsTheme);
});

async function searchWorkspaces(form) {
  const searchText = form.elements.q.value;
  const response = await fetch(`${form.dataset.results}&q=${encodeURIComponent(searchText)}`);
  const html = await response.text();
  if (response.redirected) location.reload();
  else if (response.ok && searchText === form.elements.q.value) document.getElementById("workspace-results").innerHTML = html;
}
on("input", "[data-results]", debounce(searchWorkspaces, 120));
on("toggle", "#switcher", (switcher, event) => {
  if (event.newState !== "open") return;
  switcher.querySelector("input").focus();
  searchWorkspaces(switcher.querySelector("form"));
}, true);

async function suggestModels(form) {
  const list = document.getElementById("available");
  const connection = form.elements.connection_id.value;
  if (list.dataset.loaded === connection) return;
  list.dataset.loaded = connection;
  const { names, problem } = await (await fetch(`${list.dataset.from}?connection_id=${connection}`)).json();
  if (list.dataset.loaded !== connection) return; // Another provider was chosen during the request.
  list.replaceChildren(...names.map((name) => new Option(name)));
  Object.assign(document.getElementById("listing-error"), { textContent: problem, hidden: !problem });
}
on("focusin", "form:has(#available)", suggestModels);
on("change", "form:has(#available)", suggestModels);

on("input", ".choices input", (checkbox) => {
  if (!checkbox.checked) return;
  const others = checkbox.closest(".choices").querySelectorAll("exclusive" in checkbox.dataset ? "input" : "[data-exclusive]");
  for (const other of others) other.checked = other === checkbox;
});

// A [data-shown-if="name=a b"] fieldset is shown and sent only while that field has one of the values.
function toggleFieldsets(root) {
  for (const fieldset of root.querySelectorAll("[data-shown-if]")) {
    const [name, values] = fieldset.dataset.shownIf.split("=");
    const field = fieldset.form.elements[name];
    fieldset.hidden = fieldset.disabled = Boolean(field) && !values.split(" ").includes(field.value);
  }
}
on("input", "form", toggleFieldsets);

function formatLocalTime(date) {
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

function showInstant(field) {
  const date = new Date(field.value);
  const picker = field.previousElementSibling;
  if (isNaN(date)) picker.min = formatLocalTime(new Date());
  else picker.value = formatLocalTime(date);
}
on("input", "[data-instant]", showInstant);
on("input", "[data-picker]", (picker) => {
  picker.nextElementSibling.value = new Date(picker.value).toJSON() ?? "";
});

function applyBrowserTimeZone() {
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  document.querySelectorAll("[data-instant]").forEach(showInstant);
  for (const label of document.querySelectorAll("[data-time-zone]")) label.textContent = timeZone;
  for (const field of document.querySelectorAll("[data-defaults-to-time-zone]")) field.defaultValue = timeZone;
}

function showFormError() {
  document.querySelector("dialog:has([role=alert])")?.showModal();
  const field = document.querySelector("[aria-invalid]");
  field?.closest("details")?.toggleAttribute("open", true);
  field?.focus();
}

// On a phone, focus would raise the keyboard over the chat.
if (matchMedia("(pointer: fine)").matches) document.querySelector("[data-sends]")?.focus({ preventScroll: true });
toggleFieldsets(document);
applyBrowserTimeZone();
showFormError();
showTheme(document.documentElement.dataset.theme);
// Prevents a reload from submitting the form again.
history.replaceState(null, "", location.href);
