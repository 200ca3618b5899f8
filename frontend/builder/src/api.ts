import { formatJson, parseJson } from "./json.js";

export class ActionError extends Error {
  constructor(
    message: string,
    readonly code: string,
    readonly fields: Record<string, string> = {},
  ) {
    super(message);
  }
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Posts `body` to the page's form action `name`, and returns its result. Throws `ActionError`. */
export async function callAction<T>(name: string, body: object = {}): Promise<T> {
  const token = document.getElementById("builder")?.dataset.token ?? "";
  const form = new URLSearchParams({ _token: token, _action: name, body: formatJson(body) });
  let response: Response, text: string;
  try {
    response = await fetch(location.pathname, { method: "POST", body: form });
    text = await response.text();
  } catch {
    throw new ActionError("The server cannot be reached.", "unavailable");
  }
  if (response.status >= 500) throw new ActionError("The server is unavailable.", "unavailable");
  if (!response.headers.get("content-type")?.startsWith("application/json")) {
    const message = "The request was refused. Your sign-in may have ended, or your role changed.";
    throw new ActionError(message, "refused");
  }
  const { result, error } = parseJson<{ result: T; error?: ActionError }>(text);
  if (error) throw new ActionError(error.message, error.code, error.fields);
  return result;
}
