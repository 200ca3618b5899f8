import {
  type ChatClient,
  type ChatMessage,
  type ChatState,
  isAwaitingAnswer,
  type OutboxEntry,
  type ToolActivity,
} from "@zupflow/sdk/chat";
import type { Composer } from "./composer.js";
import { createTextButton, KeyedList } from "./controls.js";
import { createElement } from "./dom.js";
import { renderFile } from "./files.js";
import { renderInput } from "./inputs.js";
import type { Labels } from "./labels.js";
import { renderMarkdown } from "./markdown.js";
import { renderFeedback } from "./feedback.js";
import { type MessageButton, renderMessage } from "./messages.js";

/** The scrolling part of the panel, which shows the selected conversation. */
export class Transcript {
  readonly element: HTMLElement;
  /** Screen readers announce only finished replies, not the history or a draft's chunks. */
  readonly announcer = createElement("div", { class: "visually-hidden", "aria-live": "polite" });
  readonly #client: ChatClient;
  readonly #composer: Composer;
  readonly #labels: Labels;
  readonly #earlierButton: HTMLButtonElement;
  readonly #greeting = createElement("div");
  readonly #suggestions = createElement("div", { class: "buttons suggestions" });
  readonly #drafts = createElement("div", { "aria-hidden": "true" });
  readonly #workingIndicator: HTMLElement;
  readonly #messages: KeyedList<ChatMessage>;
  readonly #outbox: KeyedList<OutboxEntry>;
  readonly #questions: KeyedList<ChatMessage>;
  readonly #activity: KeyedList<ToolActivity>;
  #state: ChatState | undefined; // as it was last rendered
  #isScrolledToEnd = true; // whether new content scrolls into view
  #draftFrame = 0;

  constructor(client: ChatClient, composer: Composer, labels: Labels) {
    this.#client = client;
    this.#composer = composer;
    this.#labels = labels;
    this.#earlierButton = createTextButton(labels.earlier, () => void this.#showEarlier(), "more");
    const dots = [1, 2, 3].map(() => createElement("i"));
    this.#workingIndicator = createElement(
      "div",
      { class: "working", role: "img", "aria-label": labels.working },
      ...dots,
    );
    const log = createElement("div", {
      role: "log",
      "aria-live": "off",
      "aria-label": labels.title,
    });
    this.#messages = new KeyedList(
      log,
      ({ id }) => id,
      (message) => this.#renderMessage(message),
    );
    this.#outbox = new KeyedList(
      createElement("div"),
      ({ key, status }) => key + status,
      (entry) => this.#renderOutboxEntry(entry),
    );
    this.#questions = new KeyedList(
      createElement("div", { class: "question" }),
      ({ id }) => id,
      ({ input_kind }) =>
        renderInput(input_kind ?? "", client, composer, labels) ?? createElement("div"),
    );
    this.#activity = new KeyedList(createElement("div"), ({ call_id }) => call_id, renderActivity);
    const content = createElement(
      "div",
      { class: "content" },
      this.#earlierButton,
      this.#greeting,
      log,
      this.#questions.container,
      this.#suggestions,
      this.#drafts,
      this.#outbox.container,
      this.#activity.container,
      this.#workingIndicator,
    );
    this.element = createElement("div", { class: "scroller", tabindex: "0" }, content);
    this.#followEnd(content);
  }

  render(state: ChatState): void {
    const previous = this.#state;
    this.#state = state;
    const hasChanged = (...names: (keyof ChatState)[]) =>
      names.some((name) => state[name] !== previous?.[name]);
    if (hasChanged("thread", "user") || state.outbox.length > (previous?.outbox.length ?? 0)) {
      this.#isScrolledToEnd = true;
    }
    if (hasChanged("messages", "outbox", "approvals")) this.#renderRows(state, previous);
    if (hasChanged("messages", "outbox", "settings", "isLoaded")) this.#renderIntroduction(state);
    if (hasChanged("drafts")) this.#scheduleDrafts(state);
    for (const [activity, node] of this.#activity.update(state.activity))
      updateActivity(node, activity);
    this.#earlierButton.hidden = !state.hasEarlierMessages;
    this.#workingIndicator.hidden = !state.isWorking || state.activity.length > 0;
    if (state.isWorking && !previous?.isWorking) this.#announce(this.#labels.working);
  }

  #renderRows(state: ChatState, previous: ChatState | undefined): void {
    if (!state.messages.length) this.announcer.replaceChildren();
    const lastShownId = previous?.messages.at(-1)?.id ?? "";
    for (const [message, row] of this.#messages.update(state.messages)) {
      const isNewReply =
        previous?.isLoaded && message.id > lastShownId && message.role !== "visitor";
      if (isNewReply) this.#announce(row.innerText);
      if (!message.buttons) continue;
      const isDisabled = !isAwaitingAnswer(state, message);
      for (const button of row.querySelectorAll<HTMLButtonElement>(".buttons > button"))
        button.disabled = isDisabled;
    }
    this.#outbox.update(state.outbox.filter((entry) => !entry.pressedMessageId || entry.error));
    const question = state.messages.findLast((message) => message.input_kind);
    const isAnswering = state.outbox.some((entry) => !entry.error && !entry.pressedMessageId);
    const hadFocus = this.#questions.container.matches(":focus-within");
    const shownQuestions = this.#questions.update(
      question && !isAnswering && isAwaitingAnswer(state, question) ? [question] : [],
    );
    if (hadFocus && !shownQuestions.length) this.#composer.focus();
  }

  /** Shows the greeting and, until the visitor writes, the suggested prompts. */
  #renderIntroduction({
    settings,
    messages,
    outbox,
    isLoaded,
    hasEarlierMessages,
  }: ChatState): void {
    const isAtStart = isLoaded && !hasEarlierMessages;
    this.#greeting.replaceChildren();
    if (isAtStart && settings?.greeting) {
      this.#greeting.append(
        renderMessage({ role: "agent", text: settings.greeting }, { labels: this.#labels }),
      );
    } else if (isAtStart && !messages.length && !outbox.length && !settings?.has_opening_flow) {
      this.#greeting.append(createElement("p", { class: "greeting" }, this.#labels.greeting));
    }
    // A prompt would be taken for the answer to an opening flow's question.
    const isUnderWay =
      outbox.length ||
      messages.some(
        ({ role, buttons, input_kind }) =>
          role === "visitor" || input_kind || buttons?.some(({ value }) => value),
      );
    const prompts = isAtStart && !isUnderWay ? (settings?.suggested_prompts ?? []) : [];
    const sendPrompt = (prompt: string) => {
      this.#composer.focus();
      this.#client.send(prompt);
    };
    this.#suggestions.replaceChildren(
      ...prompts.map((prompt) => createTextButton(prompt, () => sendPrompt(prompt))),
    );
  }

  #scheduleDrafts({ drafts }: ChatState): void {
    const texts = Object.values(drafts);
    const renderDrafts = () => {
      const bubbles = texts.map((text) =>
        createElement("div", { class: "bubble", dir: "auto" }, renderMarkdown(text)),
      );
      this.#drafts.replaceChildren(
        ...bubbles.map((bubble) => createElement("div", { class: "row agent draft" }, bubble)),
      );
    };
    cancelAnimationFrame(this.#draftFrame);
    // A finished draft is removed at once, so that it is never shown beside its message.
    if (texts.length < this.#drafts.childElementCount) renderDrafts();
    else this.#draftFrame = requestAnimationFrame(renderDrafts);
  }

  #renderMessage(message: ChatMessage): HTMLElement {
    const onPress = ({ value = "" }: MessageButton) => {
      this.element.focus(); // The button is about to be disabled, and the focus must stay in the chat.
      this.#client.press(message.id, value);
    };
    const row = renderMessage(message, { labels: this.#labels, onPress });
    if (message.role === "agent" && message.run_id) {
      row.append(
        renderFeedback(this.#labels, message.rating ?? null, (rating) =>
          this.#client.rateMessage(message.id, rating),
        ),
      );
    }
    const files = (message.files ?? []).map((file) => renderFile(this.#client, file, this.#labels));
    row.firstElementChild?.after(...files);
    return row;
  }

  #renderOutboxEntry({
    key,
    text = "",
    files = [],
    status,
    error = "",
    pressedMessageId,
  }: OutboxEntry): HTMLElement {
    const labels = this.#labels;
    const row = renderMessage({ role: "visitor", text }, { labels });
    row.append(...files.map((file) => createElement("span", { class: "file" }, file.name)));
    if (status === "sending")
      row.append(createElement("p", { class: "note sending" }, labels.sending));
    if (status !== "rejected") return row;
    const errorText = `${labels.skipped} ${error.replace(/^text: /, "")} `;
    const dismiss = () => {
      this.#client.dismiss(key);
      this.#composer.restore(text, files);
    };
    const button = createTextButton(pressedMessageId ? labels.remove : labels.edit, dismiss);
    row.append(createElement("p", { class: "note failed" }, errorText, button));
    this.#announce(errorText);
    return row;
  }

  async #showEarlier(): Promise<void> {
    const scroller = this.element;
    scroller.focus();
    [this.#earlierButton.disabled, this.#isScrolledToEnd] = [true, false];
    const distanceFromEnd = scroller.scrollHeight - scroller.scrollTop;
    await this.#client.loadEarlier().catch(() => this.#announce(this.#labels.reconnecting));
    scroller.scrollTop = scroller.scrollHeight - distanceFromEnd;
    this.#earlierButton.disabled = false;
  }

  /** Keeps the end of `content` in view, unless the visitor has scrolled up. */
  #followEnd(content: HTMLElement): void {
    const scroller = this.element;
    let previousTop = 0;
    scroller.onscroll = () => {
      const { scrollHeight, scrollTop, clientHeight } = scroller;
      if (scrollHeight - scrollTop - clientHeight < 40) this.#isScrolledToEnd = true;
      else if (scrollTop < previousTop) this.#isScrolledToEnd = false;
      previousTop = scrollTop;
    };
    const observer = new ResizeObserver(() => {
      if (this.#isScrolledToEnd) scroller.scrollTop = scroller.scrollHeight;
    });
    observer.observe(content);
    observer.observe(scroller);
  }

  #announce(text: string): void {
    this.announcer.append(createElement("p", {}, text));
    if (this.announcer.childElementCount > 5) this.announcer.firstChild?.remove();
  }
}

function renderActivity({ label }: ToolActivity): HTMLElement {
  const progressBar = createElement("progress", { "aria-label": label });
  return createElement(
    "div",
    { class: "activity", dir: "auto" },
    label,
    progressBar,
    createElement("p", { class: "note" }),
  );
}

function updateActivity(node: HTMLElement, { progress, message }: ToolActivity): void {
  if (typeof progress === "number") node.querySelector("progress")!.value = progress;
  node.querySelector("p")!.textContent = message ?? "";
}
