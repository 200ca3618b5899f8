import {
  ChatClient,
  type ChatOptions,
  type ChatState,
  isPermanentError,
  loadStoredValue,
  saveStoredValue,
} from "@zupflow/sdk/chat";
import { Composer } from "./composer.js";
import { createIconButton } from "./controls.js";
import { attachStyledShadow, createElement } from "./dom.js";
import { DEFAULT_LABELS, type Labels } from "./labels.js";
import { messageStyles } from "./messages.js";
import { renderThreadList } from "./threads.js";
import { Transcript } from "./transcript.js";
import widgetStyles from "./widget.css?text";

// For this long after a visitor last used the chat, each page checks for replies while it is closed.
const BACKGROUND_CHECK_PERIOD_MS = 7 * 24 * 3600 * 1000;

export interface WidgetOptions extends ChatOptions {
  title?: string;
  theme?: string;
  labels?: Partial<Labels>;
  /** The element that the chat fills, in place of a launcher and a floating panel. */
  container?: Element;
}

interface ReadState {
  lastReadId: string;
  usedAt: number;
}

/** The launcher and the panel, in a shadow root. */
export class ChatWidget {
  readonly client: ChatClient;
  readonly #labels: Labels;
  readonly #isInline: boolean;
  readonly #host = document.createElement("zupflow-chat");
  readonly #launcher: HTMLButtonElement;
  readonly #panel: HTMLElement;
  readonly #listButton: HTMLButtonElement;
  readonly #addButton: HTMLButtonElement;
  readonly #errorMessage = createElement("p", { class: "error", role: "status" });
  readonly #composer: Composer;
  readonly #transcript: Transcript;
  readonly #lifetime = new AbortController();
  readonly #readStateKey: string;
  #threadList: HTMLElement | null = null;
  #state: ChatState; // as it was last rendered
  #lastReadId = "";
  #isStarted = false;
  #isRefused = false; // whether the server refused the visitor while the panel was closed

  constructor({ title, theme, labels: customLabels, container, ...chatOptions }: WidgetOptions) {
    const labels = (this.#labels = { ...DEFAULT_LABELS, ...customLabels, ...(title && { title }) });
    const client = (this.client = new ChatClient(chatOptions));
    this.#state = client.getState();
    this.#isInline = Boolean(container);
    this.#readStateKey = `zupflow read ${chatOptions.url}`;
    this.#composer = new Composer(client, labels);
    this.#transcript = new Transcript(client, this.#composer, labels);
    this.#launcher = createIconButton("chat", labels.open, () => this.open());
    this.#listButton = createIconButton("list", labels.threads, () =>
      this.#showThreadList(!this.#threadList),
    );
    this.#addButton = createIconButton("add", labels.newThread, () => {
      client.startThread();
      this.#showThreadList(false);
    });
    const header = createElement(
      "header",
      {},
      createElement("h2", { id: "title" }, labels.title),
      this.#listButton,
      this.#addButton,
    );
    if (!container) header.append(createIconButton("close", labels.close, () => this.close()));
    this.#panel = createElement(
      "section",
      { class: "panel", role: container ? "region" : "dialog", "aria-labelledby": "title" },
      header,
      this.#transcript.element,
      this.#errorMessage,
      this.#composer.element,
      this.#transcript.announcer,
    );
    if (theme) this.#host.setAttribute("theme", theme);
    this.#host.toggleAttribute("inline", this.#isInline);
    attachStyledShadow(this.#host, messageStyles + widgetStyles).append(
      this.#launcher,
      this.#panel,
    );
    (container ?? document.body).append(this.#host);
    this.#addListeners();
    const usedAt = loadStoredValue<ReadState>("localStorage", this.#readStateKey)?.usedAt ?? 0;
    this.#isStarted = Date.now() - usedAt < BACKGROUND_CHECK_PERIOD_MS;
    this.#setOpen(this.#isInline);
    this.#render();
  }

  /** Nothing is requested or stored until the chat is first opened. */
  open(): void {
    this.#setOpen(true);
    this.#composer.focus();
  }

  close(): void {
    if (this.#isInline) return;
    this.#setOpen(false);
    this.#launcher.focus();
  }

  destroy(): void {
    this.#lifetime.abort();
    this.client.disconnect();
    this.#composer.clear();
    this.#host.remove();
  }

  #addListeners(): void {
    const [panel, options] = [this.#panel, { signal: this.#lifetime.signal }];
    options.signal.onabort = this.client.subscribe(() => this.#render());
    window.addEventListener("online", () => this.client.retryNow(), options);
    // An open panel would write the read state back, and two tabs would notify each other forever.
    window.addEventListener("storage", () => panel.hidden && this.#updateUnread(), options);
    document.addEventListener("visibilitychange", () => this.#updateConnection(), options);
    panel.onkeydown = (event) => {
      event.stopPropagation(); // The host page's shortcuts cannot tell that this is a text field.
      if (event.key !== "Escape" || event.isComposing) return;
      if (this.#threadList) this.#showThreadList(false);
      else this.close();
    };
    panel.ondragover = panel.ondrop = (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault(); // Otherwise the browser leaves the page to show the file.
      const isAccepted = this.#composer.acceptsFiles && !this.#threadList;
      panel.classList.toggle("dropping", isAccepted && event.type === "dragover");
      if (isAccepted && event.type === "drop") this.#composer.addFiles(event.dataTransfer.files);
    };
    panel.ondragleave = () => panel.classList.remove("dropping");
  }

  #setOpen(isOpen: boolean): void {
    [this.#launcher.hidden, this.#panel.hidden] = [isOpen, !isOpen];
    if (isOpen) [this.#isStarted, this.#isRefused] = [true, false];
    this.client.setVisible(isOpen);
    this.#updateConnection();
    this.#updateUnread();
  }

  /** A browser has few connections for each server, so a hidden tab with a closed panel uses none. */
  #updateConnection(): void {
    if (!this.#isStarted || this.#lifetime.signal.aborted) return;
    const isPaused = this.#panel.hidden && (document.hidden || this.#isRefused);
    if (isPaused) this.client.disconnect({ keepSending: true });
    else this.client.connect();
  }

  #showThreadList(isShown: boolean): void {
    this.#threadList?.remove();
    this.#threadList = isShown
      ? renderThreadList(this.client, this.#labels, () => this.#showThreadList(false))
      : null;
    this.#transcript.element.hidden = this.#composer.element.hidden = isShown;
    this.#listButton.setAttribute("aria-expanded", String(isShown));
    if (this.#threadList) this.#transcript.element.before(this.#threadList);
    else this.#composer.focus();
  }

  #render(): void {
    const [previous, state] = [this.#state, this.client.getState()];
    this.#state = state;
    if (previous.user && previous.user !== state.user) {
      this.#composer.clear();
      if (this.#threadList) this.#showThreadList(false);
    }
    // A file is erased with the conversation for which it was uploaded.
    if (state.thread !== previous.thread) this.#composer.removeFiles();
    this.#transcript.render(state);
    this.#listButton.hidden = this.#addButton.hidden = !state.settings?.allow_threads;
    this.#composer.acceptsFiles = Boolean(state.settings?.allow_uploads);
    if (state.messages !== previous.messages || state.outbox !== previous.outbox)
      this.#updateUnread();
    if (state.error !== previous.error) this.#showError(state);
  }

  #showError({ error }: ChatState): void {
    const isPermanent = isPermanentError(error);
    const reason = error?.status === 401 ? this.#labels.signIn : (error?.message ?? "");
    this.#errorMessage.textContent = error && !isPermanent ? this.#labels.reconnecting : reason;
    this.#isRefused = this.#panel.hidden && isPermanent && error.status !== 429;
    this.#updateConnection();
  }

  /** Marks the replies as read if the panel is open, or else marks the launcher if any is unread. */
  #updateUnread(): void {
    const { messages, outbox } = this.#state;
    const lastReplyId = messages.findLast(({ role }) => role !== "visitor")?.id ?? "";
    const storedId =
      loadStoredValue<ReadState>("localStorage", this.#readStateKey)?.lastReadId ?? "";
    if (storedId > this.#lastReadId) this.#lastReadId = storedId; // Message ids increase.
    if (!this.#panel.hidden && (messages.length || outbox.length)) {
      if (lastReplyId > this.#lastReadId) this.#lastReadId = lastReplyId;
      saveStoredValue("localStorage", this.#readStateKey, {
        lastReadId: this.#lastReadId,
        usedAt: Date.now(),
      });
    }
    const { open, unread } = this.#labels;
    const isUnread = lastReplyId > this.#lastReadId;
    this.#launcher.classList.toggle("unread", isUnread);
    this.#launcher.setAttribute("aria-label", isUnread ? `${open}. ${unread}` : open);
  }
}
