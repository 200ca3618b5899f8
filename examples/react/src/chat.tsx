import { type ClientTool, createTokenProvider, isAwaitingAnswer } from "@zupflow/sdk/chat";
import { useChat } from "@zupflow/sdk/react";
import type { Session } from "./accounts.js";

const token = createTokenProvider("/chat-token");

export function Chat({ session, tools }: { session: Session; tools: Record<string, ClientTool> }) {
  const chat = useChat({ url: session.chatUrl, user: session.userId, token, tools });
  const { client, settings, messages } = chat;

  return (
    <aside>
      <button onClick={() => client.startThread()}>New conversation</button>
      <div role="log">
        {settings && <p>{settings.greeting}</p>}
        {messages.map((message) => (
          <p key={message.id} className={message.role}>
            {message.text}
            {message.buttons?.map(({ label, value, url }) =>
              value ? (
                <button
                  key={value}
                  disabled={!isAwaitingAnswer(chat, message)}
                  onClick={() => client.press(message.id, value)}
                >
                  {label}
                </button>
              ) : (
                <a key={url} href={url}>
                  {label}
                </a>
              ),
            )}
          </p>
        ))}
        {chat.outbox.map(
          ({ key, text, error }) =>
            text && (
              <p key={key} className="visitor pending">
                {text} {error}
              </p>
            ),
        )}
        {Object.entries(chat.drafts).map(([runId, text]) => (
          <p key={runId} className="pending">
            {text}
          </p>
        ))}
      </div>
      <small role="status">
        {chat.error?.message ?? chat.activity.map(({ label }) => label).join(", ")}
      </small>
      {chat.isLoaded &&
        !messages.length &&
        settings?.suggested_prompts.map((prompt) => (
          <button key={prompt} onClick={() => client.send(prompt)}>
            {prompt}
          </button>
        ))}
      <form action={(fields) => void client.send(fields.get("text") as string)}>
        <input name="text" aria-label="Message" placeholder="Write a message" autoComplete="off" />
        <button>Send</button>
      </form>
    </aside>
  );
}
