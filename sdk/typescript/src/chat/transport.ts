import { checkResponse, ZupflowError } from "../errors.js";
import { loadStoredValue, saveStoredValue } from "./storage.js";

const REQUEST_TIMEOUT_MS = 20_000;

type TokenResult = string | { token: string };

/** Returns a chat token, or the response of `POST /connections/{id}/tokens`. */
export type TokenProvider = () => TokenResult | Promise<TokenResult>;

export interface ChatRequest {
  query?: Record<string, string | null | undefined>;
  /** Makes the request a POST, as JSON unless it is a `Blob`. */
  body?: object;
  signal?: AbortSignal;
  /** The timeout until the response's headers, or with `fetchJson` until its end. */
  timeoutMs?: number;
}

/** Whether repeating the request that threw `error` would fail too. */
export const isPermanentError = (error: unknown): error is ZupflowError =>
  error instanceof ZupflowError && error.status < 500 && error.status !== 408;

/** Returns a provider that posts to `url`, your backend's route, with the page's cookies. */
export function createTokenProvider(url: string): TokenProvider {
  return async () => {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const response = await checkResponse(await fetch(url, { method: "POST", signal }));
    return (await response.json()) as TokenResult;
  };
}

function getTokenUser(token: string): string {
  const payload = (token.split(".")[1] ?? "").replace(/-/g, "+").replace(/_/g, "/");
  const bytes = Uint8Array.from(atob(payload), (byte) => byte.charCodeAt(0));
  return (JSON.parse(new TextDecoder().decode(bytes)) as { user: string }).user;
}

/** Sends requests to a `chat_url`, and renews the visitor's token. */
export class ChatTransport {
  readonly url: string;
  readonly #getToken: TokenProvider;
  readonly #onUserChange: (user: string) => void;
  #token: string | null = null;
  #user: string | null = null;
  #renewal: Promise<void> | null = null;
  #userScope = new AbortController(); // aborted when the user changes

  constructor(
    url: string,
    getToken: TokenProvider | null | undefined,
    onUserChange: (user: string) => void,
  ) {
    this.url = url.replace(/\/+$/, "");
    this.#getToken = getToken ?? (() => this.#fetchAnonymousToken());
    this.#onUserChange = onUserChange;
  }

  async ensureToken(): Promise<void> {
    if (!this.#token) await this.#renewToken();
  }

  fetchJson<Result>(path: string, request: ChatRequest = {}): Promise<Result> {
    return this.#send(path, request, (response) => response.json() as Promise<Result>);
  }

  /** Throws `ZupflowError` for an error status. */
  fetchResponse(path: string, request: ChatRequest = {}): Promise<Response> {
    return this.#send(path, request, (response) => response);
  }

  async #send<Result>(
    path: string,
    request: ChatRequest,
    readResponse: (response: Response) => Result | Promise<Result>,
  ): Promise<Result> {
    const timeout = new AbortController();
    const timer = setTimeout(() => timeout.abort(), request.timeoutMs ?? REQUEST_TIMEOUT_MS);
    // Captured before any await, so that one user's request is never sent with the next user's token.
    const signals = [this.#userScope.signal, timeout.signal, request.signal ?? timeout.signal];
    const attempt = { ...request, signal: AbortSignal.any(signals) };
    try {
      await this.ensureToken();
      let response = await this.#fetch(path, this.#token, attempt);
      if (response.status === 401) {
        await this.#renewToken();
        response = await this.#fetch(path, this.#token, attempt);
      }
      const result = await readResponse(await checkResponse(response));
      attempt.signal.throwIfAborted();
      return result;
    } finally {
      clearTimeout(timer);
    }
  }

  #fetch(path: string, token: string | null, { query, body, signal }: ChatRequest) {
    const headers = new Headers(token ? { Authorization: `Bearer ${token}` } : {});
    if (body && !(body instanceof Blob)) headers.set("Content-Type", "application/json");
    const search = new URLSearchParams();
    for (const [name, value] of Object.entries(query ?? {})) if (value) search.set(name, value);
    return fetch(`${this.url}${path}${search.size ? "?" : ""}${search}`, {
      method: body ? "POST" : "GET",
      headers,
      signal,
      credentials: "omit",
      body: body instanceof Blob ? body : JSON.stringify(body),
    });
  }

  #renewToken(): Promise<void> {
    return (this.#renewal ??= this.#loadToken().finally(() => (this.#renewal = null)));
  }

  async #loadToken(): Promise<void> {
    const result = await this.#getToken();
    const token = typeof result === "string" ? result : result.token;
    const [previousUser, user] = [this.#user, getTokenUser(token)];
    [this.#token, this.#user] = [token, user];
    if (user === previousUser) return;
    if (previousUser) {
      this.#userScope.abort();
      this.#userScope = new AbortController();
    }
    this.#onUserChange(user);
  }

  async #fetchAnonymousToken(): Promise<string> {
    const storageKey = `zupflow ${this.url}`;
    const previousToken = loadStoredValue<string>("localStorage", storageKey) ?? this.#token;
    const body = {
      language: globalThis.navigator?.language.slice(0, 35),
      timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
    };
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const response = await this.#fetch("/visitors", previousToken, { body, signal });
    const { token } = (await (await checkResponse(response)).json()) as { token: string };
    saveStoredValue("localStorage", storageKey, token);
    return token;
  }
}
