// Counts the contacts of the listed segments, and of a condition while it is typed.
"use strict";

const formToken = document.currentScript.dataset.token;
const COUNT_DELAY_MS = 300;
let previewController = new AbortController();

async function fetchCounts(condition, signal) {
  const body = new URLSearchParams({ _token: formToken, _action: "preview_condition", condition });
  const response = await fetch(location.pathname, { method: "POST", body, signal });
  if (!response.ok || response.redirected) throw new Error("The contacts could not be counted. Reload the page.");
  const counts = await response.json();
  if (counts.error) throw new Error(counts.error);
  return counts;
}

function describeCounts({ count, total, unevaluated, unevaluated_reason }) {
  const summary = `Matches ${count.toLocaleString()} of ${total.toLocaleString()} contacts.`;
  return unevaluated ? `${summary} It cannot be evaluated for ${unevaluated.toLocaleString()}: ${unevaluated_reason}` : summary;
}

async function previewCondition(form) {
  previewController.abort();
  const { signal } = (previewController = new AbortController());
  const status = form.querySelector("[data-live-count]");
  const condition = form.elements.condition.value;
  status.hidden = !condition.trim();
  if (status.hidden) return;
  Object.assign(status, { className: "notice", textContent: "Counting…" });
  try {
    status.textContent = describeCounts(await fetchCounts(condition, signal));
  } catch (error) {
    if (!signal.aborted) Object.assign(status, { className: "notice warn", textContent: error.message });
  }
}

async function countListedSegments() {
  for (const cell of document.querySelectorAll("[data-counts-condition]")) {
    try {
      const counts = await fetchCounts(cell.dataset.countsCondition);
      Object.assign(cell, { textContent: counts.count.toLocaleString(), title: describeCounts(counts) });
    } catch (error) {
      Object.assign(cell, { textContent: "—", title: error.message });
    }
  }
}

const schedulePreview = debounce(previewCondition, COUNT_DELAY_MS);
on("input", "[name=condition]", ({ form }) => schedulePreview(form));
on("click", "[data-opens]", ({ dataset }) => {
  const form = document.getElementById(dataset.opens).querySelector("form:has([data-live-count])");
  if (form) previewCondition(form);
});
countListedSegments();
