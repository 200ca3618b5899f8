// Keeps unsaved form input in the tab's sessionStorage until the server confirms that it is saved,
// so that it survives another button, a failed request and an expired sign-in. Passwords are not kept.
"use strict";

const DRAFT_PREFIX = "zupflow-draft:";
const DRAFT_FORMS = "form[data-draft]";

const getDraftKey = (form) => `${DRAFT_PREFIX}${form.dataset.draft} ${location.pathname} ${form.getAttribute("id")}`;
const listDraftKeys = () => Object.keys(sessionStorage).filter((key) => key.startsWith(DRAFT_PREFIX));
const loadDraft = (key) => JSON.parse(sessionStorage.getItem(key));
const getBaseField = (form) => form.querySelector("[name=_base]");
const hasServerError = (form) => Boolean(form.querySelector("[role=alert]"));
const listControls = (form) => [...form.querySelectorAll(":is(input, textarea, select)[name]:not([type=hidden], [type=password])")];

// A form that the server rejected has the user's input as its default values, so `isEdited` misses it.
function saveDraft(form, submissionId = null) {
  const key = getDraftKey(form);
  const controls = listControls(form);
  const names = new Set(controls.filter(isEdited).map((control) => control.name));
  if (hasServerError(form)) for (const name of Object.keys(loadDraft(key)?.values ?? {})) names.add(name);
  if (!names.size) return sessionStorage.removeItem(key);
  const values = Object.fromEntries([...names].map((name) => [name, []]));
  for (const control of controls) {
    if (control.type !== "checkbox" || control.checked) values[control.name]?.push(control.value);
  }
  const base = JSON.parse(getBaseField(form)?.value ?? "{}");
  const url = location.pathname + location.search;
  sessionStorage.setItem(key, JSON.stringify({ values, base, submissionId, url, updatedAt: Date.now() }));
}

function restoreDraft(form) {
  const draft = loadDraft(getDraftKey(form));
  if (!draft) return;
  const baseField = getBaseField(form);
  const restored = hasServerError(form) ? [] : listControls(form).filter((control) => Object.hasOwn(draft.values, control.name));
  for (const control of restored) {
    const values = draft.values[control.name];
    if (control.type === "checkbox") control.checked = values.includes(control.value);
    else if (!control.options || [...control.options].some((option) => option.value === values[0])) control.value = values[0];
  }
  const edited = restored.filter(isEdited);
  if (baseField) {
    // The edit keeps the base that it began from, so that the server still detects a conflict.
    const base = JSON.parse(baseField.value);
    for (const { name } of edited) if (name in draft.base) base[name] = draft.base[name];
    baseField.value = JSON.stringify(base);
  }
  saveDraft(form);
  if (!edited.length) return;
  form.querySelector("[data-draft-notice]").hidden = false;
  if (!document.querySelector("dialog[open]")) form.closest("dialog")?.showModal();
  for (const control of edited) {
    control.closest("details")?.toggleAttribute("open", true);
    control.dispatchEvent(new Event("input", { bubbles: true }));
  }
}

function discardSavedDrafts() {
  const savedId = /(?:^|; )zupflow_saved=(\w+)/.exec(document.cookie)?.[1];
  for (const key of listDraftKeys()) if (loadDraft(key).submissionId === savedId) sessionStorage.removeItem(key);
}

// The sign-in page and the error pages link back to the form with the latest unsaved input.
function showReturnLink() {
  const notice = document.getElementById("unsaved-input");
  const [draft] = listDraftKeys().map(loadDraft).sort((first, second) => second.updatedAt - first.updatedAt);
  if (!notice || !draft) return;
  notice.querySelector("a").href = draft.url;
  notice.hidden = false;
}

on("input", DRAFT_FORMS, (form) => saveDraft(form));
on("submit", DRAFT_FORMS, (form, event) => {
  if (event.defaultPrevented) return;
  const submissionId = crypto.getRandomValues(new Uint32Array(2)).join("");
  const field = form.querySelector("[name=_submission]") ?? form.appendChild(document.createElement("input"));
  Object.assign(field, { type: "hidden", name: "_submission", value: submissionId });
  saveDraft(form, submissionId);
});
on("close", "dialog", (dialog) => {
  for (const form of dialog.querySelectorAll(DRAFT_FORMS)) sessionStorage.removeItem(getDraftKey(form));
}, true);
on("click", "[data-discards-draft]", ({ form }) => {
  sessionStorage.removeItem(getDraftKey(form));
  location.reload();
});
on("submit", "form[action$='/logout']", () => listDraftKeys().forEach((key) => sessionStorage.removeItem(key)));

// A live update may replace a form that has been typed into.
new MutationObserver((mutations) => {
  const elements = mutations.flatMap(({ addedNodes }) => [...addedNodes]).filter((node) => node instanceof Element);
  const forms = elements.flatMap((element) => (element.matches(DRAFT_FORMS) ? element : [...element.querySelectorAll(DRAFT_FORMS)]));
  if (forms.length) discardSavedDrafts();
  forms.forEach(restoreDraft);
}).observe(document.body, { childList: true, subtree: true });

discardSavedDrafts();
document.querySelectorAll(DRAFT_FORMS).forEach(restoreDraft);
showReturnLink();
