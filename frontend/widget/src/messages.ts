// Renders chat messages. The widget and the Console's flow preview share this module.

import { createElement, createLink, isWebUrl } from "./dom.js";
import { renderMarkdown, renderPlainText } from "./markdown.js";
import messageStyles from "./messages.css?text";

export { attachStyledShadow } from "./dom.js";
export { messageStyles };

export interface MessageButton {
  label: string;
  value?: string;
  url?: string;
  style?: string;
}

export interface RenderableMessage {
  role: "visitor" | "agent" | "person" | "system";
  text: string;
  format?: "markdown" | "plain";
  created_at?: string;
  buttons?: readonly MessageButton[];
  media?: { kind: string; url: string } | null;
  skipped?: boolean;
}

export const MESSAGE_LABELS = {
  you: "You",
  agent: "Assistant",
  person: "Team member",
  system: "Notice",
  skipped: "Not delivered.",
  attachment: "Open attachment",
};

export interface RenderOptions {
  labels?: typeof MESSAGE_LABELS;
  /** Called when a button without a `url` is pressed. */
  onPress?: (button: MessageButton) => void;
}

/** Returns the row of `message`. Put it in a shadow root that has `messageStyles`. */
export function renderMessage(
  message: RenderableMessage,
  options: RenderOptions = {},
): HTMLElement {
  const { labels = MESSAGE_LABELS, onPress } = options;
  const { role, text } = message;
  const row = createElement("div", { class: `row ${role}` });
  const sender = labels[role === "visitor" ? "you" : role];
  row.append(
    createElement("span", { class: role === "person" ? "note" : "visually-hidden" }, sender),
  );
  if (message.media) row.append(renderMedia(message.media, labels.attachment));
  if (text.trim()) {
    const render = message.format === "plain" ? renderPlainText : renderMarkdown;
    const content = role === "visitor" ? createElement("p", {}, text) : render(text);
    const title = message.created_at ? new Date(message.created_at).toLocaleString() : "";
    row.append(createElement("div", { class: "bubble", dir: "auto", title }, content));
  }
  if (message.buttons?.length) {
    const buttons = message.buttons.map((button) => renderButton(button, onPress));
    row.append(createElement("div", { class: "buttons" }, ...buttons));
  }
  if (message.skipped) row.append(createElement("p", { class: "note failed" }, labels.skipped));
  return row;
}

function renderButton(button: MessageButton, onPress: RenderOptions["onPress"]): HTMLElement {
  if (button.url) return createLink(button.url, button.label);
  const node = createElement("button", { type: "button", class: button.style ?? "" }, button.label);
  node.onclick = () => onPress?.(button);
  return node;
}

function renderMedia({ kind, url }: { kind: string; url: string }, label: string): HTMLElement {
  const fallback = createElement("div", { class: "bubble" }, createLink(url, label));
  if (kind === "file" || !isWebUrl(url)) return fallback;
  const node =
    kind === "image"
      ? createElement("img", { alt: label, referrerpolicy: "no-referrer", src: url })
      : createElement(kind === "video" ? "video" : "audio", {
          controls: "",
          preload: "metadata",
          src: url,
        });
  const container = createElement(
    "div",
    { class: "media" },
    kind === "image" ? createLink(url, node) : node,
  );
  node.onerror = () => container.replaceWith(fallback); // The page's policy may forbid its host.
  return container;
}
