import type { ZupflowError } from "../errors.js";
import type { Schemas } from "../generated/schemas.js";

export type ChatMessage = Schemas["ShownMessage"];
export type ChatFile = Schemas["FileReference"];
export type ChatThread = Schemas["ChatThread"];
export type ChatSettings = Schemas["ChatSettings"];
export type ToolActivity = Schemas["ToolActivity"];

/** A request of the visitor that has not appeared in `messages` yet. */
export interface OutboxEntry {
  key: string;
  path: string;
  body: Record<string, unknown>;
  /** Undefined until a conversation is selected. */
  thread: string | null | undefined;
  status: "sending" | "accepted" | "rejected";
  /** Why it was rejected. */
  error?: string;
  /** The content of a message. */
  text?: string;
  files?: readonly ChatFile[];
  /** The message whose button was pressed. */
  pressedMessageId?: string;
}

/** An immutable snapshot. A field keeps its identity until its content changes. */
export interface ChatState {
  user: string | null;
  settings: ChatSettings | null;
  /** The selected conversation. The visitor's first one is null. Undefined until it is known. */
  thread: string | null | undefined;
  /** Whether the conversation's latest messages have been loaded. */
  isLoaded: boolean;
  /** Oldest first. */
  messages: readonly ChatMessage[];
  hasEarlierMessages: boolean;
  /** The conversation's messages and button presses that are not in `messages` yet. */
  outbox: readonly OutboxEntry[];
  /** The Markdown of each reply that is being written, by run id. */
  drafts: Readonly<Record<string, string>>;
  isWorking: boolean;
  /** The tool calls in flight. */
  activity: readonly ToolActivity[];
  /** The ids of the calls that wait for a decision. */
  approvals: readonly string[];
  /** Why the client is disconnected. It reconnects by itself. */
  error: ZupflowError | null;
}
