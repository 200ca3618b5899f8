import { useEffect, useMemo, useRef, useSyncExternalStore } from "react";
import { ChatClient, type ChatOptions, type ChatState } from "./chat/index.js";

export interface UseChatOptions extends ChatOptions {
  /** Your id of the signed-in user. When it changes, the previous user's chat is discarded at once. */
  user?: string | number | null;
}

/**
 * Follows a chat while the component is mounted, and returns its state and its `client`.
 * `token` and `tools` may change on every render. A new `url`, `user` or `thread` makes a new client.
 */
export function useChat(options: UseChatOptions): ChatState & { client: ChatClient } {
  const { url, user, thread } = options;
  const latestOptions = useRef(options);
  useEffect(() => void (latestOptions.current = options));
  const isAnonymous = !options.token;
  const client = useMemo(
    () =>
      new ChatClient({
        url,
        thread,
        token: isAnonymous ? null : () => latestOptions.current.token!(),
        get tools() {
          return latestOptions.current.tools;
        },
      }),
    [url, user, thread, isAnonymous],
  );
  useEffect(() => {
    client.connect();
    return () => client.disconnect();
  }, [client]);
  return { ...useSyncExternalStore(client.subscribe, client.getState, client.getState), client };
}
