// The controls that answer a flow's `input` node. The visitor can also type an answer as a message.

import type { ChatClient } from "@zupflow/sdk/chat";
import type { Composer } from "./composer.js";
import { createTextButton } from "./controls.js";
import { createElement } from "./dom.js";
import type { Labels } from "./labels.js";

const FIELD_TYPES = { email: "email", date: "date", phone: "tel" };

type MessageSender = Pick<ChatClient, "send">;

function renderField(kind: keyof typeof FIELD_TYPES, client: MessageSender, labels: Labels) {
  const [type, label] = [FIELD_TYPES[kind], labels[kind]];
  const autocomplete = kind === "date" ? "off" : type;
  const field = createElement("input", {
    type,
    autocomplete,
    required: "",
    placeholder: label,
    "aria-label": label,
  });
  const submitButton = createElement("button", { class: "primary" }, labels.submit);
  // The server validates the answer. A browser rejects some valid addresses, such as non-ASCII ones.
  const form = createElement("form", { class: "buttons", novalidate: "" }, field, submitButton);
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!client.send(field.value)) field.reportValidity();
  };
  return form;
}

function renderLocationButton(client: MessageSender, labels: Labels) {
  const errorMessage = createElement("p", { class: "note failed", role: "alert" });
  const button = createTextButton(labels.location, () => {
    [button.disabled, errorMessage.textContent] = [true, ""];
    navigator.geolocation.getCurrentPosition(
      ({ coords: { latitude, longitude } }) => {
        button.disabled = false;
        if (button.isConnected) client.send("", { location: { latitude, longitude } });
      },
      () => ([button.disabled, errorMessage.textContent] = [false, labels.unavailableLocation]),
      { timeout: 30_000 },
    );
  });
  return createElement("div", {}, createElement("div", { class: "buttons" }, button), errorMessage);
}

/** Returns the control for an input of `kind`, or null if the message box is all that it needs. */
export function renderInput(
  kind: string,
  client: MessageSender,
  composer: Pick<Composer, "pickFiles">,
  labels: Labels,
): HTMLElement | null {
  if (kind === "email" || kind === "date" || kind === "phone")
    return renderField(kind, client, labels);
  if (kind === "location") return renderLocationButton(client, labels);
  if (kind !== "file" && kind !== "image") return null;
  const button = createTextButton(labels[kind], () =>
    composer.pickFiles(kind === "image" ? "image/*" : ""),
  );
  return createElement("div", { class: "buttons" }, button);
}
