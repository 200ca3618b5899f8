// The inbox's sidebar badge, its browser notifications, and inserting a saved reply.
"use strict";

const INBOX_POLL_MS = 10_000;
const inboxBadge = document.getElementById("inbox-badge");
const notificationButton = document.querySelector("[data-enables-notifications]");

// The time of the last announcement is shared by all tabs, so that only one of them notifies.
function announceConversation(conversation) {
  const key = `zupflow-announced ${inboxBadge.dataset.statusUrl}`;
  if (!conversation || conversation.since <= Number(localStorage.getItem(key))) return;
  localStorage.setItem(key, conversation.since);
  const isOnScreen = !document.hidden && location.pathname === conversation.url;
  if (isOnScreen || window.Notification?.permission !== "granted") return;
  const notification = new Notification(`${conversation.name} is waiting`, { body: conversation.text, tag: conversation.url });
  notification.addEventListener("click", () => window.open(conversation.url));
}

// Runs in hidden tabs too, since that is when a notification matters.
async function refreshInboxStatus() {
  const response = await fetch(inboxBadge.dataset.statusUrl).catch(() => null);
  if (!response?.headers.get("content-type")?.includes("json")) return;
  const { badge, newest } = await response.json();
  Object.assign(inboxBadge, { textContent: badge, hidden: !badge });
  announceConversation(newest);
}
if (inboxBadge) setInterval(refreshInboxStatus, INBOX_POLL_MS);

if (notificationButton) notificationButton.hidden = window.Notification?.permission !== "default";
on("click", "[data-enables-notifications]", async (button) => {
  button.hidden = (await Notification.requestPermission()) !== "default";
});

on("change", "[data-saved-replies]", (select) => {
  const textarea = select.form.elements.text;
  textarea.setRangeText(select.value, textarea.selectionStart, textarea.selectionEnd, "end");
  textarea.dispatchEvent(new Event("input", { bubbles: true }));
  textarea.focus();
  select.value = "";
});
