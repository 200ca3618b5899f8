const IDLE_TIMEOUT_MS = 45_000; // three missed heartbeats

export interface ServerSentEvent {
  type: string;
  data: unknown;
}

/** Yields the events of `response` until it ends, or is silent for `IDLE_TIMEOUT_MS`. */
export async function* readServerSentEvents(response: Response): AsyncGenerator<ServerSentEvent> {
  const reader = response.body!.getReader();
  const decoder = new TextDecoder();
  const cancelStream = () => void reader.cancel().catch(() => {});
  let buffer = "";
  try {
    for (;;) {
      const timer = setTimeout(cancelStream, IDLE_TIMEOUT_MS);
      const chunk = await reader.read().finally(() => clearTimeout(timer));
      if (chunk.done) return;
      const frames = (buffer + decoder.decode(chunk.value, { stream: true })).split("\n\n");
      buffer = frames.pop()!;
      for (const frame of frames) {
        const [, type, json] = /event: (\S+)\ndata: (.*)/s.exec(frame) ?? [];
        if (type && json) yield { type, data: JSON.parse(json) };
      }
    }
  } finally {
    cancelStream();
  }
}
