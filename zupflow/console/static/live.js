// Live updates. The server renders all HTML: this script fetches the page again and patches
// the changes inside [data-live] regions. Streamed text is only ever set as text.
//
// An update never moves or replaces a control under the user. A patch that would is deferred
// until the user leaves the control or presses "Show updates". A button that does move or appear
// ignores the pointer for CLICK_DELAY_MS, which protects touch screens, where nothing is hovered.
// A [data-live=immediate] region holds content that the user needs in order to continue, so its
// patches may move hovered controls.
"use strict";

const STORED_EVENT_TYPES = [
  "run.started", "context.compacted", "context.summarized", "model.failed",
  "message.assistant", "approval.requested", "approval.resolved",
  "tool_call.started", "tool_call.completed", "tool_call.failed", "tool_call.unknown",
];
const TERMINAL_EVENT_TYPES = ["run.completed", "run.failed", "run.cancelled"];
const CLICK_DELAY_MS = 800;
const RETRY_INTERVAL_MS = 500;
const CONTROLS = "a[href], button, input, select, textarea";
// Elements that are patched child by child. Any other, including a form, is replaced whole.
const CONTAINERS = "a, article, details, div, dl, header, li, ol, section, table, tbody, td, tr";
// A pointer anywhere in one of these protects all of its controls.
const CONTROL_GROUPS = ".call, .notice, tr";

const getLiveRegions = (page) => page.querySelectorAll("[data-live]");
const serverMarkup = new WeakMap(); // element -> {html, shell}, as the server sent it

function recordServerMarkup(page) {
  for (const element of page.querySelectorAll("[data-live] *")) {
    const hasText = [...element.childNodes].some((node) => node instanceof Text && node.data.trim());
    const shell = element.matches(CONTAINERS) && !hasText ? element.cloneNode().outerHTML : null;
    serverMarkup.set(element, { html: element.outerHTML, shell });
  }
  localizeTimes(page);
}

// Pairs each of `freshChildren` with the child that it keeps or patches, preserving their order.
function matchChildren(children, freshChildren) {
  const indexes = freshChildren.map(() => -1);
  for (const key of ["html", "shell"]) {
    let start = 0;
    freshChildren.forEach((fresh, freshIndex) => {
      const value = serverMarkup.get(fresh)[key];
      if (indexes[freshIndex] < 0 && value) {
        const end = indexes.find((index, later) => later > freshIndex && index >= 0) ?? children.length;
        for (let index = start; index < end && indexes[freshIndex] < 0; index++) {
          if (serverMarkup.get(children[index])[key] === value) indexes[freshIndex] = index;
        }
      }
      start = Math.max(start, indexes[freshIndex] + 1);
    });
  }
  return indexes.map((index) => children[index]);
}

const createPatch = () => ({ insertions: [], removals: [], updates: [] });
const getServedChildren = (parent) => [...parent.children].filter((child) => serverMarkup.has(child));

// Adds to `patch` what turns the children of `parent` into those of `freshParent`.
function diffChildren(parent, freshParent, patch) {
  const children = getServedChildren(parent);
  const freshChildren = [...freshParent.children];
  const matches = matchChildren(children, freshChildren);
  freshChildren.forEach((fresh, index) => {
    if (matches[index]) return diffElement(matches[index], fresh, patch);
    patch.insertions.push({ parent, fresh, next: matches.slice(index).find(Boolean) ?? null });
  });
  patch.removals.push(...children.filter((child) => !matches.includes(child)));
  return patch;
}

function diffElement(element, fresh, patch) {
  if (serverMarkup.get(element).html === serverMarkup.get(fresh).html) return;
  patch.updates.push([element, serverMarkup.get(fresh)]);
  diffChildren(element, fresh, patch);
}

// In a [data-live=append] region, new items go last and an item that the server no longer lists
// keeps its position, disabled. Items are the children that have an id.
function diffAppendOnly(region, freshRegion, patch) {
  const children = getServedChildren(region);
  const items = new Map(children.filter((child) => child.id).map((child) => [child.id, child]));
  if (!items.size) return diffChildren(region, freshRegion, patch);
  for (const fresh of freshRegion.querySelectorAll(":scope > [id]")) {
    if (items.has(fresh.id)) diffElement(items.get(fresh.id), fresh, patch);
    else patch.insertions.push({ parent: region, fresh, next: null });
  }
  for (const [id, item] of items) {
    const isUnlisted = !freshRegion.ownerDocument.getElementById(id);
    item.toggleAttribute("data-unlisted", isUnlisted);
    for (const fieldset of item.querySelectorAll("fieldset")) fieldset.disabled = isUnlisted;
  }
  return patch;
}

function cloneServed(fresh) {
  const clone = document.importNode(fresh, true);
  const originals = [fresh, ...fresh.querySelectorAll("*")];
  [clone, ...clone.querySelectorAll("*")].forEach((element, index) => serverMarkup.set(element, serverMarkup.get(originals[index])));
  return clone;
}

function isInUse(element) {
  const focused = document.activeElement;
  return (focused.matches(CONTROLS) && element.contains(focused))
    || element.matches("dialog[open], :has(dialog[open])")
    || element.querySelector("form [role=alert]") // A rejected form has the user's input as its default values.
    || [...element.querySelectorAll("input, select, textarea")].some(isEdited);
}

let hoveredElement = null;
document.addEventListener("pointerover", (event) => (hoveredElement = event.target));
document.addEventListener("pointerout", () => (hoveredElement = null));

function getHoveredControls() {
  const group = hoveredElement?.closest(CONTROL_GROUPS) ?? hoveredElement?.closest("form");
  return [hoveredElement?.closest(CONTROLS), ...(group?.querySelectorAll(CONTROLS) ?? [])]
    .filter((control) => control?.checkVisibility());
}

const measurePositions = (elements) => new Map([...elements].map((element) => [element, element.getBoundingClientRect()]));

function hasMoved(element, positions) {
  const [before, after] = [positions.get(element), element.getBoundingClientRect()];
  return !before || Math.abs(after.top - before.top) > 1 || Math.abs(after.left - before.left) > 1;
}

// Runs `apply`, and scrolls so that the hovered controls keep their positions. If they cannot,
// runs `revert` and returns false.
function applyUnlessControlsMove(apply, revert, controls = getHoveredControls()) {
  const positions = measurePositions(controls);
  const transcript = document.querySelector("[data-follows]");
  const scrollOffsets = [document.scrollingElement, transcript].filter(Boolean).map((element) => [element, element.scrollTop]);
  const isAtEnd = transcript && transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 60;
  apply();
  if (isAtEnd) transcript.scrollTop = transcript.scrollHeight;
  const [anchor] = controls;
  if (anchor?.checkVisibility()) {
    const offset = anchor.getBoundingClientRect().top - positions.get(anchor).top;
    (anchor.closest("[data-follows]") ?? document.scrollingElement).scrollTop += offset;
  }
  if (!controls.some((control) => hasMoved(control, positions))) return true;
  revert();
  for (const [element, scrollTop] of scrollOffsets) element.scrollTop = scrollTop;
  return false;
}

const clickDelayTimers = new WeakMap();

function delayClicks(button) {
  button.toggleAttribute("data-click-delay", true);
  clearTimeout(clickDelayTimers.get(button));
  clickDelayTimers.set(button, setTimeout(() => button.removeAttribute("data-click-delay"), CLICK_DELAY_MS));
}

// Returns false, with the page unchanged, if `patch` would disturb the user and `force` is false.
function applyPatch({ insertions, removals, updates }, force, mayMoveControls) {
  if (!insertions.length && !removals.length) return true;
  if (!force && removals.some(isInUse)) return false;
  const getButtons = () => document.querySelectorAll("main form[method=post] button");
  const buttonPositions = measurePositions(getButtons());
  const clones = insertions.map(({ fresh }) => cloneServed(fresh));
  // Removals are only hidden at first, so that reverting keeps their state.
  const markRemovals = (isStale) => removals.forEach((element) => element.toggleAttribute("data-stale", isStale));
  const apply = () => {
    markRemovals(true);
    insertions.forEach(({ parent, next }, index) => parent.insertBefore(clones[index], next));
    renderReply();
  };
  const revert = () => {
    markRemovals(false);
    for (const clone of clones) clone.remove();
  };
  if (!applyUnlessControlsMove(apply, revert, force || mayMoveControls ? [] : undefined)) return false;
  for (const element of removals) element.remove();
  for (const [element, source] of updates) serverMarkup.set(element, source);
  for (const button of getButtons()) if (hasMoved(button, buttonPositions)) delayClicks(button);
  return true;
}

let latestPage = null;
let retryTimer;

function updateRegions(force = false) {
  let isDeferred = false;
  for (const region of getLiveRegions(document)) {
    const fresh = latestPage.getElementById(region.id);
    if (!fresh) continue;
    const diff = region.dataset.live === "append" && !force ? diffAppendOnly : diffChildren;
    if (!applyPatch(diff(region, fresh, createPatch()), force, region.dataset.live === "immediate")) isDeferred = true;
    for (const key of Object.keys(region.dataset)) if (!(key in fresh.dataset)) delete region.dataset[key];
    Object.assign(region.dataset, fresh.dataset);
  }
  document.getElementById("deferred").hidden = !isDeferred && !document.querySelector("[data-unlisted]");
  clearTimeout(retryTimer);
  if (isDeferred) retryTimer = setTimeout(updateRegions, RETRY_INTERVAL_MS);
}
on("click", "#deferred button", () => updateRegions(true));

let latestRefreshId = 0;

async function refresh() {
  const refreshId = ++latestRefreshId;
  const response = await fetch(location.href).catch(() => null);
  const html = await response?.text().catch(() => null);
  if (refreshId !== latestRefreshId) return;
  // Deleted or no longer authorized data must not stay on the screen.
  if ([403, 404].includes(response?.status)) return location.reload();
  document.getElementById("offline").hidden = Boolean(response?.ok);
  if (!html || !response.ok) return;
  if (response.redirected) return location.reload();
  latestPage = new DOMParser().parseFromString(html, "text/html");
  recordServerMarkup(latestPage);
  updateRegions();
  syncEventStream();
}

// Coalesces refreshes: all events that arrive during a fetch cause one further fetch.
let isFetching = false;
let isRefreshRequested = false;

async function requestRefresh() {
  isRefreshRequested = true;
  if (isFetching) return;
  isFetching = true;
  while (isRefreshRequested) {
    isRefreshRequested = false;
    await refresh();
  }
  isFetching = false;
}

function schedulePoll() {
  const seconds = document.querySelector("[data-poll]")?.dataset.poll;
  if (!seconds) return;
  setTimeout(async () => {
    if (!document.hidden) await requestRefresh();
    schedulePoll();
  }, seconds * 1000);
}

let stream = null;
let streamedReply = {};

const getReplyElement = () => document.querySelector(`[data-deltas="${streamedReply.turn}"]:not([data-stale], [data-stale] *)`);

function renderReply() {
  getReplyElement()?.replaceChildren(streamedReply.text);
}

function handleDelta(event) {
  const { turn, offset, text } = JSON.parse(event.data).data;
  if (turn !== streamedReply.turn || offset === 0) streamedReply = { turn, text: offset ? "…" : "" };
  streamedReply.text += text;
  const previousText = getReplyElement()?.textContent;
  applyUnlessControlsMove(renderReply, () => getReplyElement()?.replaceChildren(previousText));
}

// A hidden tab closes its stream, because a browser allows few connections per origin.
function syncEventStream() {
  const requested = document.hidden ? {} : document.querySelector("[data-stream]")?.dataset ?? {};
  if (requested.stream === stream?.path) return;
  stream?.source.close();
  [stream, streamedReply] = [null, {}];
  if (!requested.stream) return;
  const source = new EventSource(`${requested.stream}?after=${requested.after}`);
  stream = { path: requested.stream, source };
  source.addEventListener("message.delta", handleDelta);
  for (const type of [...STORED_EVENT_TYPES, ...TERMINAL_EVENT_TYPES]) source.addEventListener(type, requestRefresh);
  source.addEventListener("error", () => {
    if (source.readyState !== EventSource.CLOSED) return requestRefresh();
    stream = null; // EventSource does not reconnect after an error response, such as a proxy's 502.
    setTimeout(() => requestRefresh().then(syncEventStream), 3000);
  });
}
document.addEventListener("visibilitychange", syncEventStream);

// After a decision, focus goes to the next card, with the confirmation above it. It goes to the
// card and not to a button, so that a repeated key press decides nothing.
const NEXT_CARDS_KEY = "zupflow-next-cards";

on("submit", "[data-decision] form", (form) => {
  const ids = [...document.querySelectorAll("[data-decision]")].map((card) => card.id);
  const index = ids.indexOf(form.closest("[data-decision]").id);
  sessionStorage.setItem(NEXT_CARDS_KEY, JSON.stringify([...ids.slice(index), ...ids.slice(0, index).reverse()]));
});

function focusNextDecision() {
  const ids = JSON.parse(sessionStorage.getItem(NEXT_CARDS_KEY));
  sessionStorage.removeItem(NEXT_CARDS_KEY);
  if (!ids) return;
  const cards = [...document.querySelectorAll("[data-decision]")];
  const card = ids.map((id) => cards.find((candidate) => candidate.id === id)).find(Boolean) ?? cards[0];
  const notice = document.querySelector("main > .notice:is(.good, .bad)");
  if (!card) return document.activeElement === document.body && notice && Object.assign(notice, { tabIndex: -1 }).focus();
  if (notice) card.before(notice);
  (notice ?? card).scrollIntoView({ block: "nearest" });
  card.focus();
  // The second click of a double click would land on this card.
  document.querySelectorAll("[data-decision] button").forEach(delayClicks);
}

// A picker that selects the page's subject navigates at once. It is reset to the subject of the
// page on display when the navigation starts, in case that is cancelled or the user goes back.
on("change", "form[data-navigates]", (form) => {
  const query = new URLSearchParams(new FormData(form));
  form.reset();
  location.search = query;
});

recordServerMarkup(document);
document.querySelector("[data-follows]")?.scrollTo(0, 1e9);
focusNextDecision();
syncEventStream();
schedulePoll();
