import type { ChatClient, ChatThread } from "@zupflow/sdk/chat";
import { createTextButton } from "./controls.js";
import { createElement } from "./dom.js";
import type { Labels } from "./labels.js";

/** Returns the list of the visitor's conversations. `onSelect` is called after a selection. */
export function renderThreadList(
  client: ChatClient,
  labels: Labels,
  onSelect: () => void,
): HTMLElement {
  const list = createElement("nav", { class: "threads", "aria-label": labels.threads });

  function renderThread({ thread, title, updated_at }: ChatThread) {
    const button = createTextButton("", () => {
      client.selectThread(thread);
      onSelect();
    });
    const time = new Date(updated_at).toLocaleString(undefined, {
      dateStyle: "medium",
      timeStyle: "short",
    });
    button.append(
      createElement("span", {}, title || labels.untitledThread),
      createElement("span", { class: "note" }, time),
    );
    button.setAttribute("aria-current", String(thread === client.getState().thread));
    return button;
  }

  async function appendPage(cursor?: string) {
    let nextCursor: string | null | undefined = cursor;
    try {
      const page = await client.listThreads().fetchPage(cursor);
      list.append(...page.data.map(renderThread));
      nextCursor = page.next_cursor;
    } catch {
      // The button below repeats the request.
    }
    if (nextCursor === null) return;
    const loadMore = () => {
      moreButton.remove();
      void appendPage(nextCursor);
    };
    const moreButton = list.appendChild(createTextButton(labels.moreThreads, loadMore, "more"));
  }

  void appendPage();
  return list;
}
