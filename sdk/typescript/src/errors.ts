import type { Schemas } from "./generated/schemas.js";

/** An error response. If no response came, `status` is 503 and `code` is `unreachable`. */
export class ZupflowError extends Error {
  override name = "ZupflowError";
  readonly status: number;
  readonly code: string;
  /** A message for each invalid field of the request. */
  readonly fields: Record<string, string>;
  /** The `Retry-After` header, or 0. */
  readonly retryAfterSeconds: number;

  constructor(
    status: number,
    code: string,
    message: string,
    details: { fields?: Record<string, string>; retryAfterSeconds?: number; cause?: unknown } = {},
  ) {
    super(message, details);
    this.status = status;
    this.code = code;
    this.fields = details.fields ?? {};
    this.retryAfterSeconds = details.retryAfterSeconds ?? 0;
  }
}

/** Returns `response`, or throws `ZupflowError` if its status is not 2xx. */
export async function checkResponse(response: Response): Promise<Response> {
  if (response.ok) return response;
  const body = (await response.json().catch(() => null)) as Partial<Schemas["Error"]> | null;
  throw new ZupflowError(
    response.status,
    body?.error?.code ?? "http_error",
    body?.error?.message ?? `The request failed with status ${response.status}.`,
    {
      fields: body?.error?.fields,
      retryAfterSeconds: Number(response.headers.get("Retry-After")) || 0,
    },
  );
}

/** Returns `error` if it is a `ZupflowError`, or else an `unreachable` error that it caused. */
export function toZupflowError(error: unknown, url: string): ZupflowError {
  if (error instanceof ZupflowError) return error;
  return new ZupflowError(503, "unreachable", `No response from ${url}.`, { cause: error });
}
