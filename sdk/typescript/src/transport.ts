import { checkResponse, toZupflowError, ZupflowError } from "./errors.js";
import { computeBackoffMs, sleep } from "./timing.js";

const RETRYABLE_STATUSES = new Set([429, 502, 503, 504]);
const MAX_RETRY_AFTER_SECONDS = 60;

export interface ClientOptions {
  /** An API key, or a person's OIDC token. */
  apiKey: string;
  /** The server's URL. The default is `http://127.0.0.1:8080`. */
  url?: string;
  /** Only a person's token can choose the environment. */
  environment?: "sandbox" | "production";
  /** How often a request is repeated after a transient failure. The default is 5. */
  retries?: number;
  /** The timeout of each attempt. The default is 70,000. */
  timeoutMs?: number;
  fetch?: typeof fetch;
}

/** Sends authenticated requests, with a timeout and retries. */
export class Transport {
  readonly url: string;
  readonly timeoutMs: number;
  readonly #options: ClientOptions;

  constructor(options: ClientOptions) {
    if (!options.apiKey?.trim()) throw new TypeError("apiKey is missing or empty.");
    this.url = new URL(options.url ?? "http://127.0.0.1:8080").href.replace(/\/+$/, "");
    this.timeoutMs = options.timeoutMs ?? 70_000;
    this.#options = options;
  }

  /**
   * Sends a request to `path`, and returns what `readResponse` makes of its response. The timeout
   * and the retries cover `readResponse` too. Throws `ZupflowError`, or the reason of `init.signal`.
   */
  async send<Result>(
    path: string,
    init: RequestInit,
    readResponse: (response: Response) => Result | Promise<Result>,
  ): Promise<Result> {
    const { apiKey, environment, fetch: fetchResponse = fetch } = this.#options;
    const headers = new Headers(init.headers);
    headers.set("Authorization", `Bearer ${apiKey.trim()}`);
    if (environment) headers.set("Zupflow-Environment", environment);
    for (let failureCount = 0; ;) {
      const timeout = new AbortController();
      const timer = setTimeout(() => timeout.abort(), this.timeoutMs);
      const signal = AbortSignal.any([timeout.signal, ...(init.signal ? [init.signal] : [])]);
      try {
        const response = await fetchResponse(this.url + path, { ...init, headers, signal });
        if (failureCount && init.method === "DELETE" && response.status === 404) {
          // An earlier attempt, whose response was lost, deleted it.
          return await readResponse(new Response(null, { status: 204 }));
        }
        return await readResponse(await checkResponse(response));
      } catch (error) {
        await this.waitBeforeRetry(error, ++failureCount, init.signal ?? undefined);
      } finally {
        clearTimeout(timer);
      }
    }
  }

  /** Sleeps before the next attempt, or throws if `cause` must not be retried. */
  async waitBeforeRetry(cause: unknown, failureCount: number, signal?: AbortSignal): Promise<void> {
    signal?.throwIfAborted();
    const error: ZupflowError = toZupflowError(cause, this.url);
    if (
      !RETRYABLE_STATUSES.has(error.status) ||
      failureCount > (this.#options.retries ?? 5) ||
      error.retryAfterSeconds > MAX_RETRY_AFTER_SECONDS
    ) {
      throw error;
    }
    await sleep(Math.max(1000 * error.retryAfterSeconds, computeBackoffMs(failureCount)), signal);
    signal?.throwIfAborted();
  }
}
