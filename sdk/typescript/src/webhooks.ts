import { ZupflowError } from "./errors.js";
import type { Schemas } from "./generated/schemas.js";

const TOLERANCE_SECONDS = 300;

/** A fetch `Headers`, or the `headers` of a Node request. */
type RequestHeaders = Headers | Record<string, string | string[] | undefined>;

const decodeBase64 = (text: string) => Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));

function getHeader(headers: RequestHeaders, name: string): string {
  if (typeof headers.get === "function") return headers.get(name) ?? "";
  const entry = Object.entries(headers).find(([key]) => key.toLowerCase() === name);
  return [entry?.[1] ?? []].flat().join(" ");
}

/**
 * Verifies a webhook delivery, and returns its event. `body` is the request's raw content.
 *
 * Throws `ZupflowError` with the code `bad_signature` if the signature is wrong or the timestamp is
 * over five minutes from `nowMs`, and `TypeError` if `secret` is malformed or `body` is parsed.
 */
export async function verifyWebhook(
  secret: string,
  headers: RequestHeaders,
  body: string | Uint8Array | ArrayBuffer,
  nowMs = Date.now(),
): Promise<Schemas["WebhookEnvelope"]> {
  const encodedKey = /^whsec_([A-Za-z0-9+/]{22,}={0,2})$/.exec(secret.trim())?.[1];
  if (!encodedKey)
    throw new TypeError("secret must be the webhook's secret, which begins with whsec_.");
  if (typeof body !== "string" && typeof body?.byteLength !== "number") {
    throw new TypeError("body must be the request's raw text or bytes, and not parsed JSON.");
  }
  const timestamp = getHeader(headers, "webhook-timestamp");
  if (
    !/^\d{1,12}$/.test(timestamp) ||
    Math.abs(nowMs / 1000 - Number(timestamp)) > TOLERANCE_SECONDS
  ) {
    const message = `webhook-timestamp is missing, or over ${TOLERANCE_SECONDS} seconds from now.`;
    throw new ZupflowError(401, "bad_signature", message);
  }
  const text = typeof body === "string" ? body : new TextDecoder().decode(body);
  const content = new TextEncoder().encode(
    `${getHeader(headers, "webhook-id")}.${timestamp}.${text}`,
  );
  const algorithm = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", decodeBase64(encodedKey), algorithm, false, [
    "verify",
  ]);
  // During a secret's rotation, there is a signature for each secret.
  for (const [, signature] of getHeader(headers, "webhook-signature").matchAll(
    /v1,([A-Za-z0-9+/]{43}=)/g,
  )) {
    if (await crypto.subtle.verify("HMAC", key, decodeBase64(signature!), content)) {
      return JSON.parse(text) as Schemas["WebhookEnvelope"];
    }
  }
  const message = "The signature is wrong. Check the secret, and pass the raw body.";
  throw new ZupflowError(401, "bad_signature", message);
}
