import { toZupflowError } from "../errors.js";
import type { Schemas } from "../generated/schemas.js";
import { encodePathSegment, type Page, Paginator } from "../scope.js";
import { readServerSentEvents } from "../sse.js";
import { computeBackoffMs, generateKey, sleep } from "../timing.js";
import { Outbox } from "./outbox.js";
import { type ClientTool, ToolRunner } from "./tools.js";
import { ChatTransport, isPermanentError, type TokenProvider } from "./transport.js";
import type {
  ChatFile,
  ChatMessage,
  ChatSettings,
  ChatState,
  ChatThread,
  OutboxEntry,
} from "./types.js";

const UPLOAD_TIMEOUT_MS = 600_000;

export interface ChatOptions {
  /** The connection's `chat_url`. */
  url: string;
  /** Called again when the token expires. Without it, the visitor is anonymous. */
  token?: TokenProvider | null;
  /** The conversation to start in. The default is the most recently active one. */
  thread?: string | null;
  /** Client tools by name. They are offered only if the connection has `allow_client_tools`. */
  tools?: Record<string, ClientTool>;
}

export interface Attachments {
  /** Results of `uploadFile`. */
  files?: readonly ChatFile[];
  location?: { latitude: number; longitude: number };
}

const EMPTY_CONVERSATION = {
  isLoaded: false,
  messages: [],
  hasEarlierMessages: false,
  outbox: [],
  drafts: {},
  isWorking: false,
  activity: [],
  approvals: [],
} satisfies Partial<ChatState>;

/** One visitor's chat. It renews tokens, resumes the event stream and retries unsent messages. */
export class ChatClient {
  readonly #options: ChatOptions;
  readonly #transport: ChatTransport;
  readonly #outbox: Outbox;
  readonly #toolRunner: ToolRunner;
  readonly #listeners = new Set<() => void>();
  #state: ChatState;
  #connection: AbortController | null = null; // null while it is disconnected
  #backoff = new AbortController();
  #isVisible = true;
  #needsOpening = false;
  #historyCursor: string | null = null;
  #lastMessageId: string | undefined;

  /** Nothing is requested until `connect` is called. */
  constructor(options: ChatOptions) {
    this.#options = options;
    this.#state = {
      ...EMPTY_CONVERSATION,
      user: null,
      settings: null,
      thread: options.thread,
      error: null,
    };
    this.#transport = new ChatTransport(options.url, options.token, (user) =>
      this.#changeUser(user),
    );
    this.#outbox = new Outbox(this.#transport, () => this.#showOutbox());
    this.#toolRunner = new ToolRunner(this.#transport.url, () => options.tools ?? {});
  }

  getState = (): ChatState => this.#state;

  /** Calls `listener` after each change of the state. Returns the function that unsubscribes. */
  subscribe = (listener: () => void): (() => void) => {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  };

  /** Loads the conversation and follows it. After `disconnect`, it catches up. */
  connect(): void {
    if (this.#connection) return;
    this.#connection = new AbortController();
    this.#outbox.setEnabled(true);
    void this.#followConversation(this.#connection.signal);
  }

  /** Closes the event stream. With `keepSending`, unsent messages are still retried. */
  disconnect({ keepSending = false } = {}): void {
    this.#connection?.abort();
    this.#connection = null;
    if (!keepSending) this.#outbox.setEnabled(false);
  }

  /** Ends any backoff, such as when the network is back. */
  retryNow(): void {
    this.#backoff.abort();
    this.#outbox.retryNow();
  }

  /** Sets whether the visitor sees the chat, which is the default. Only then does an opening flow start. */
  setVisible(isVisible: boolean): void {
    this.#isVisible = isVisible;
    this.#sendOpening();
  }

  /** Queues a message. Returns false if it is empty, or if 50 requests are unsent. */
  send(text: string, { files = [], location }: Attachments = {}): boolean {
    if (!text.trim() && !files.length && !location) return false;
    const file_ids = files.length ? files.map((file) => file.id) : undefined;
    const areToolsDenied = this.#state.settings?.allow_client_tools === false;
    const body = {
      text,
      file_ids,
      location,
      ...(!areToolsDenied && this.#toolRunner.buildDeclaration()),
    };
    const coordinates = location && `${location.latitude}, ${location.longitude}`;
    return this.#enqueue("/messages", body, { text: text || (coordinates ?? ""), files });
  }

  /** Queues a press of the button with `value` in the message `messageId`. */
  press(messageId: string, value: string): boolean {
    return this.#enqueue(
      "/presses",
      { message_id: messageId, value },
      { pressedMessageId: messageId },
    );
  }

  /** Rates the agent's answer `messageId`. A `rating` of null withdraws the earlier one. */
  async rateMessage(
    messageId: string,
    rating: "up" | "down" | null,
    comment?: string,
  ): Promise<void> {
    const body = { message_id: messageId, rating, comment };
    await this.#transport.fetchResponse("/feedback", {
      body,
      query: { thread: this.#state.thread },
    });
    const messages = this.#state.messages.map((message) =>
      message.id === messageId ? { ...message, rating } : message,
    );
    this.#update({ messages });
  }

  /** Removes the rejected entry `key` from the outbox. */
  dismiss(key: string): void {
    this.#outbox.remove((entry) => entry.key === key && entry.status === "rejected");
  }

  /** Stores `content` as a file for `send`. Throws `ZupflowError` if the server rejects it. */
  uploadFile(content: Blob, name: string, signal?: AbortSignal): Promise<ChatFile> {
    const query = { name, thread: this.#state.thread };
    const request = { body: content, query, signal, timeoutMs: UPLOAD_TIMEOUT_MS };
    return this.#transport.fetchJson("/files", request);
  }

  async downloadFile(fileId: string): Promise<Blob> {
    const path = `/files/${encodePathSegment(fileId)}`;
    return (await this.#transport.fetchResponse(path)).blob();
  }

  /** Adds the previous page of the history to `messages`. */
  async loadEarlier(): Promise<void> {
    if (this.#historyCursor) await this.#loadHistoryPage(this.#connection?.signal);
  }

  /** Lists the visitor's conversations, most recently active first. */
  listThreads(): Paginator<ChatThread> {
    return new Paginator((cursor) => this.#transport.fetchJson("/threads", { query: { cursor } }));
  }

  /** Switches to the conversation `thread`. Unsent messages still go to their own conversation. */
  selectThread(thread: string | null): void {
    if (thread === this.#state.thread) return;
    this.#resetConversation({ thread });
    this.#outbox.assignThread(thread);
    this.#reconnect();
  }

  /** Switches to a new conversation, unless the visitor has not written in the current one. */
  startThread(): void {
    const { isLoaded, messages, outbox, hasEarlierMessages } = this.#state;
    const isUsed =
      hasEarlierMessages || outbox.length || messages.some(({ role }) => role === "visitor");
    if (isUsed || !isLoaded) this.selectThread(generateKey());
  }

  async #followConversation(signal: AbortSignal): Promise<void> {
    for (let failureCount = 0; !signal.aborted;) {
      let minDelayMs = 0;
      try {
        await this.#loadConversation(signal);
        const query = { thread: this.#state.thread, after: this.#lastMessageId };
        const response = await this.#transport.fetchResponse("/events", { query, signal });
        this.#update({ error: null });
        this.#outbox.retryNow();
        for await (const { type, data } of readServerSentEvents(response)) {
          if (signal.aborted) return;
          failureCount = 0;
          this.#applyEvent(type, data);
        }
      } catch (cause) {
        if (signal.aborted) return;
        const error = toZupflowError(cause, this.#transport.url);
        if (error.code === "threads_not_allowed") return this.selectThread(null);
        if (isPermanentError(error)) minDelayMs = 1000 * (error.retryAfterSeconds || 30);
        this.#update({ error });
      }
      this.#backoff = new AbortController();
      const delayMs = Math.max(minDelayMs, computeBackoffMs(++failureCount));
      await sleep(delayMs, AbortSignal.any([signal, this.#backoff.signal]));
    }
  }

  async #loadConversation(signal: AbortSignal): Promise<void> {
    const transport = this.#transport;
    await transport.ensureToken();
    if (!this.#state.settings) {
      const [settings, threads] = await Promise.all([
        transport.fetchJson<ChatSettings>("/settings", { signal }),
        transport.fetchJson<Page<ChatThread>>("/threads", { query: { limit: "1" }, signal }),
      ]);
      const latestThread = settings.allow_threads ? (threads.data[0]?.thread ?? null) : null;
      const { thread = latestThread } = this.#state;
      this.#update({ settings, thread });
      this.#outbox.assignThread(thread);
    }
    if (this.#state.isLoaded) return;
    await this.#loadHistoryPage(signal);
    const { settings, messages, outbox } = this.#state;
    this.#needsOpening = Boolean(settings?.has_opening_flow) && !messages.length && !outbox.length;
    this.#sendOpening();
  }

  async #loadHistoryPage(signal?: AbortSignal): Promise<void> {
    const query = { thread: this.#state.thread, cursor: this.#historyCursor };
    const page = await this.#transport.fetchJson<Page<ChatMessage>>("/messages", { query, signal });
    // A concurrent call has added this page, or the conversation has changed.
    if (query.cursor !== this.#historyCursor || query.thread !== this.#state.thread) return;
    this.#historyCursor = page.next_cursor;
    this.#lastMessageId ??= page.data[0]?.id;
    const messages = [...page.data.reverse(), ...this.#state.messages];
    this.#update({ messages, hasEarlierMessages: Boolean(page.next_cursor), isLoaded: true });
    this.#outbox.remove(({ key }) => page.data.some((message) => message.key === key));
  }

  #applyEvent(type: string, data: unknown): void {
    const { messages, drafts } = this.#state;
    const filterDrafts = (predicate: (runId: string) => boolean) =>
      Object.fromEntries(Object.entries(drafts).filter(([runId]) => predicate(runId)));
    if (type === "message") {
      const message = data as ChatMessage;
      this.#lastMessageId = message.id;
      this.#update({
        messages: [...messages, message],
        drafts: filterDrafts((runId) => runId !== message.run_id),
        outbox: this.#state.outbox.filter(({ key }) => key !== message.key),
      });
      this.#outbox.remove(({ key }) => key === message.key);
    } else if (type === "draft") {
      const { run_id, text, restart } = data as Schemas["Draft"];
      const draft = (restart ? "" : (drafts[run_id] ?? "")) + text;
      this.#update({
        drafts: draft ? { ...drafts, [run_id]: draft } : filterDrafts((id) => id !== run_id),
      });
    } else if (type === "state") {
      const { working, runs, approvals, activity, tool_calls } =
        data as Schemas["ConversationStatus"];
      this.#update({
        isWorking: working,
        approvals,
        activity,
        drafts: filterDrafts((id) => runs.includes(id)),
      });
      for (const call of tool_calls) void this.#executeToolCall(call);
    } else if (type === "reset") {
      this.#resetConversation({ isLoaded: true });
    }
  }

  async #executeToolCall(call: Schemas["PendingToolCall"]): Promise<void> {
    const { user, thread, messages } = this.#state;
    const lastVisitorKey = messages.findLast(({ role }) => role === "visitor")?.key;
    const body = await this.#toolRunner.executeCall(call, lastVisitorKey);
    if (body && user === this.#state.user) {
      this.#outbox.add({
        key: generateKey(),
        path: "/tool-results",
        body,
        thread,
        status: "sending",
      });
    }
  }

  #sendOpening(): void {
    if (!this.#needsOpening || !this.#isVisible) return;
    this.#needsOpening = false;
    this.#enqueue("/openings", {});
  }

  #enqueue(path: string, fields: object, content: Partial<OutboxEntry> = {}): boolean {
    const [key, { thread }] = [generateKey(), this.#state];
    if (
      !this.#outbox.add({
        key,
        path,
        body: { key, ...fields },
        thread,
        status: "sending",
        ...content,
      })
    ) {
      return false;
    }
    this.#toolRunner.recordSentKey(key);
    this.#backoff.abort();
    return true;
  }

  #changeUser(user: string): void {
    const previousUser = this.#state.user;
    this.#outbox.setUser(user);
    if (!previousUser) return this.#update({ user });
    this.#resetConversation({ user, settings: null, thread: this.#options.thread });
    this.#reconnect();
  }

  #resetConversation(change: Partial<ChatState>): void {
    [this.#historyCursor, this.#lastMessageId, this.#needsOpening] = [null, undefined, false];
    this.#update({ ...EMPTY_CONVERSATION, ...change });
    this.#outbox.remove(({ status }) => status === "accepted");
    this.#showOutbox();
  }

  #reconnect(): void {
    if (!this.#connection) return;
    this.disconnect({ keepSending: true });
    this.connect();
  }

  #showOutbox(): void {
    const outbox = this.#outbox.entries.filter(
      ({ thread, text, pressedMessageId }) =>
        (thread === undefined || thread === this.#state.thread) &&
        (text !== undefined || pressedMessageId),
    );
    this.#update({ outbox });
  }

  #update(change: Partial<ChatState>): void {
    this.#state = { ...this.#state, ...change };
    for (const listener of this.#listeners) listener();
  }
}

/** Whether the buttons and the `input_kind` of `message` still wait for the visitor's answer. */
export function isAwaitingAnswer(state: ChatState, message: ChatMessage): boolean {
  const sentEntries = state.outbox.filter(({ status }) => status !== "rejected");
  if (sentEntries.some((entry) => entry.pressedMessageId === message.id)) return false;
  if (message.approval) return state.approvals.includes(message.approval);
  const lastAnswer = state.messages.findLast(({ role, skipped }) => role === "visitor" && !skipped);
  return !lastAnswer || lastAnswer.id < message.id; // Message ids increase.
}
