/** Returns the jittered delay in milliseconds before the retry that follows `failureCount`. */
export function computeBackoffMs(failureCount: number): number {
  return Math.min(15_000, 200 * 2 ** failureCount) * (0.5 + Math.random() / 2);
}

/** Resolves after `delayMs`, or as soon as `signal` is aborted. */
export function sleep(delayMs: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const finish = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const timer = setTimeout(finish, signal?.aborted ? 0 : delayMs);
    signal?.addEventListener("abort", finish);
  });
}

/** Returns a random idempotency key. `crypto.randomUUID` is missing on pages without HTTPS. */
export function generateKey(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
