// The thumbs up and down under an agent's reply.

import { createIcon } from "./controls.js";
import { createElement } from "./dom.js";
import type { Labels } from "./labels.js";

type Rating = "up" | "down";

/**
 * Returns the two toggle buttons, with that of `savedRating` pressed.
 * `saveRating` receives null when the rating is withdrawn.
 */
export function renderFeedback(
  labels: Labels,
  savedRating: Rating | null,
  saveRating: (rating: Rating | null) => Promise<void>,
): HTMLElement {
  const error = createElement("span", { class: "note failed", role: "status" });
  let current = savedRating;
  let pending = Promise.resolve(); // Requests are sent in order, so that the last click wins.
  const buttons = (["up", "down"] as const).map((rating) => {
    const label = rating === "up" ? labels.helpful : labels.unhelpful;
    const button = createElement("button", {
      type: "button",
      class: rating,
      title: label,
      "aria-label": label,
      "aria-pressed": String(rating === savedRating),
    });
    button.append(createIcon("thumb"));
    button.onclick = () => {
      pending = pending.then(() => toggleRating(rating));
    };
    return button;
  });

  async function toggleRating(rating: Rating): Promise<void> {
    const next = current === rating ? null : rating;
    try {
      await saveRating(next);
    } catch {
      error.textContent = labels.unsavedRating;
      return;
    }
    current = next;
    error.textContent = "";
    for (const button of buttons) {
      button.setAttribute("aria-pressed", String(button.className === current));
    }
  }

  return createElement("div", { class: "feedback" }, ...buttons, error);
}
