import { computeBackoffMs, sleep } from "../timing.js";
import { loadStoredValue, saveStoredValue } from "./storage.js";
import { type ChatTransport, isPermanentError } from "./transport.js";
import type { OutboxEntry } from "./types.js";

const MAX_UNSENT_COUNT = 50;

/** The visitor's requests. It sends one at a time, in order, and retries also after a reload. */
export class Outbox {
  entries: readonly OutboxEntry[] = [];
  readonly #transport: ChatTransport;
  readonly #onChange: () => void;
  #storageKey: string | null = null;
  #isEnabled = false;
  #isSending = false;
  #backoff = new AbortController();

  constructor(transport: ChatTransport, onChange: () => void) {
    this.#transport = transport;
    this.#onChange = onChange;
  }

  /** Loads the stored entries of `user`, and drops those of any previous user. */
  setUser(user: string): void {
    const queuedEntries = this.#storageKey ? [] : this.entries;
    this.#storageKey = `zupflow outbox ${this.#transport.url} ${user}`;
    const storedEntries = loadStoredValue<OutboxEntry[]>("sessionStorage", this.#storageKey) ?? [];
    this.#setEntries([...storedEntries, ...queuedEntries]);
  }

  setEnabled(isEnabled: boolean): void {
    this.#isEnabled = isEnabled;
    this.retryNow();
  }

  /** Gives `thread` to the entries that were queued before a conversation was selected. */
  assignThread(thread: string | null): void {
    this.#setEntries(
      this.entries.map((entry) => (entry.thread === undefined ? { ...entry, thread } : entry)),
    );
    this.retryNow();
  }

  /** Queues `entry`. Returns false if `MAX_UNSENT_COUNT` entries are unsent. */
  add(entry: OutboxEntry): boolean {
    if (this.#listUnsent().length >= MAX_UNSENT_COUNT) return false;
    this.#setEntries([...this.entries, entry]);
    this.retryNow();
    return true;
  }

  remove(predicate: (entry: OutboxEntry) => boolean): void {
    if (this.entries.some(predicate))
      this.#setEntries(this.entries.filter((entry) => !predicate(entry)));
  }

  retryNow(): void {
    this.#backoff.abort();
    if (!this.#isSending) void this.#sendEntries();
  }

  async #sendEntries(): Promise<void> {
    this.#isSending = true;
    for (let failureCount = 0; this.#isEnabled;) {
      const [entry] = this.#listUnsent();
      if (entry?.thread === undefined) break;
      try {
        const { path, body, thread } = entry;
        await this.#transport.fetchResponse(path, { body, query: { thread } });
        this.#finishEntry(entry, { status: "accepted" });
        failureCount = 0;
      } catch (error) {
        if (isPermanentError(error)) {
          this.#finishEntry(entry, { status: "rejected", error: error.message });
        } else if (this.#isEnabled && this.entries.includes(entry)) {
          this.#backoff = new AbortController();
          await sleep(computeBackoffMs(++failureCount), this.#backoff.signal);
        }
      }
    }
    this.#isSending = false;
  }

  /** Updates a message or a press, which a view shows. Any other entry is removed. */
  #finishEntry({ key, path }: OutboxEntry, change: Partial<OutboxEntry>): void {
    if (path !== "/messages" && path !== "/presses")
      return this.remove((entry) => entry.key === key);
    this.#setEntries(
      this.entries.map((entry) => (entry.key === key ? { ...entry, ...change } : entry)),
    );
  }

  #listUnsent(): OutboxEntry[] {
    return this.entries.filter((entry) => entry.status === "sending");
  }

  #setEntries(entries: readonly OutboxEntry[]): void {
    this.entries = entries;
    if (this.#storageKey) saveStoredValue("sessionStorage", this.#storageKey, this.#listUnsent());
    this.#onChange();
  }
}
