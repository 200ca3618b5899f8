// The runtime of the generated operations.

import { generateKey } from "./timing.js";
import type { Transport } from "./transport.js";

/** An operation takes these in the same object as its query parameters. */
export interface RequestOptions {
  signal?: AbortSignal;
  /** For a POST. By default each call has a random key, which its retries share. */
  idempotencyKey?: string;
  /** The `ETag` that the resource must still have. */
  ifMatch?: string;
  headers?: Record<string, string>;
  /** Receives the successful response, such as for its `ETag` header. */
  onResponse?: (response: Response) => void;
}

export interface Page<Item> {
  data: Item[];
  next_cursor: string | null;
}

interface Operation {
  method: string;
  path: string;
  ids: string[];
  json?: unknown;
  content?: Blob;
}

/** A list. `for await` yields all of its items, and fetches each page when it is needed. */
export class Paginator<Item> implements AsyncIterable<Item> {
  /** Returns the page at `cursor`, or else the first page. */
  readonly fetchPage: (cursor?: string) => Promise<Page<Item>>;

  constructor(fetchPage: (cursor?: string) => Promise<Page<Item>>) {
    this.fetchPage = fetchPage;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Item> {
    let cursor: string | undefined;
    do {
      const page = await this.fetchPage(cursor);
      yield* page.data;
      cursor = page.next_cursor ?? undefined;
    } while (cursor !== undefined);
  }

  async toArray(): Promise<Item[]> {
    const items = [];
    for await (const item of this) items.push(item);
    return items;
  }
}

/** Encodes `id` as one path segment. Throws `TypeError` if it could address another route. */
export function encodePathSegment(id: string): string {
  const parts = typeof id === "string" ? id.split("/") : [];
  if (!parts[0] || parts.some((part) => part === "." || part === "..")) {
    throw new TypeError(`${JSON.stringify(id)} is not an id.`);
  }
  return encodeURIComponent(id);
}

/** The operations under one path prefix, such as a workspace's. */
export class ApiScope {
  protected readonly transport: Transport;
  readonly #resolvePrefix: () => Promise<string>;

  constructor(transport: Transport, resolvePrefix: () => Promise<string>) {
    this.transport = transport;
    this.#resolvePrefix = resolvePrefix;
  }

  protected fetchJson<Result>(operation: Operation, options?: RequestOptions): Promise<Result> {
    return this.#send(operation, options, async (response) =>
      response.status === 204 ? (undefined as Result) : ((await response.json()) as Result),
    );
  }

  protected fetchResponse(operation: Operation, options?: RequestOptions): Promise<Response> {
    return this.#send(operation, options, (response) => response);
  }

  protected paginate<Item>(operation: Operation, options?: RequestOptions): Paginator<Item> {
    return new Paginator((cursor) =>
      this.fetchJson(operation, { ...options, ...(cursor === undefined ? {} : { cursor }) }),
    );
  }

  async #send<Result>(
    { method, path, ids, json, content }: Operation,
    options: RequestOptions = {},
    readResponse: (response: Response) => Result | Promise<Result>,
  ): Promise<Result> {
    const {
      signal,
      idempotencyKey,
      ifMatch,
      onResponse,
      headers: extraHeaders,
      ...query
    } = options;
    const headers = new Headers(extraHeaders);
    if (json !== undefined) headers.set("Content-Type", "application/json");
    if (ifMatch) headers.set("If-Match", ifMatch);
    if (method === "POST" && !headers.has("Idempotency-Key")) {
      headers.set("Idempotency-Key", idempotencyKey ?? generateKey());
    }
    const search = new URLSearchParams();
    for (const [name, values] of Object.entries<unknown>(query)) {
      for (const value of [values ?? []].flat() as string[]) search.append(name, value);
    }
    const segments = ids.map(encodePathSegment);
    const resourcePath = path.replace(/\{\w+\}/g, () => segments.shift()!);
    const url = `${await this.#resolvePrefix()}${resourcePath}${search.size ? "?" : ""}${search}`;
    const init = { method, headers, signal, body: content ?? JSON.stringify(json) };
    const [response, result] = await this.transport.send(
      url,
      init,
      async (response) => [response, await readResponse(response)] as const,
    );
    onResponse?.(response);
    return result;
  }
}
