import type { Schemas } from "../generated/schemas.js";
import { loadStoredValue, saveStoredValue } from "./storage.js";

const MAX_RECORD_LENGTH = 200;

/** A tool that the agent can call, and that the page executes. */
export interface ClientTool {
  description: string;
  /** The JSON Schema of the arguments. */
  parameters?: Record<string, unknown>;
  /** Returns the result for the model. The message of a thrown error is sent to the model too. */
  execute(toolArguments: Record<string, unknown>): unknown;
}

type ToolCall = Schemas["PendingToolCall"];
type ToolResult = { call_id: string; result: unknown; is_error?: boolean };

interface TabRecord {
  /** Not only the last key, because later requests may be queued or rejected when a call arrives. */
  sentKeys: string[];
  startedCallIds: string[];
}

/** Executes each client tool call at most once, in the tab that sent the latest message. */
export class ToolRunner {
  readonly #getTools: () => Record<string, ClientTool>;
  readonly #storageKey: string;
  readonly #record: TabRecord;
  readonly #seenCallIds = new Set<string>();

  constructor(url: string, getTools: () => Record<string, ClientTool>) {
    this.#getTools = getTools;
    this.#storageKey = `zupflow tools ${url}`;
    const storedRecord = loadStoredValue<TabRecord>("sessionStorage", this.#storageKey);
    this.#record = { sentKeys: [], startedCallIds: [], ...storedRecord };
  }

  /** Returns the fields that declare the tools in a message. */
  buildDeclaration(): { client_tools?: object[] } {
    const tools = Object.entries(this.#getTools()).map(([name, { description, parameters }]) => ({
      name,
      description,
      parameters,
    }));
    return tools.length ? { client_tools: tools } : {};
  }

  recordSentKey(key: string): void {
    this.#record.sentKeys = [...this.#record.sentKeys, key].slice(-MAX_RECORD_LENGTH);
    if (Object.keys(this.#getTools()).length) this.#saveRecord();
  }

  /**
   * Returns the result of `call`, or null if this tab must not send one. `lastVisitorKey` is the
   * key of the visitor's latest message in the conversation.
   */
  async executeCall(
    call: ToolCall,
    lastVisitorKey: string | null | undefined,
  ): Promise<ToolResult | null> {
    const { call_id } = call;
    const { sentKeys, startedCallIds } = this.#record;
    if (this.#seenCallIds.has(call_id)) return null;
    this.#seenCallIds.add(call_id);
    if (startedCallIds.includes(call_id)) {
      const result = "The page was left or reloaded during the call, which may have taken effect.";
      return { call_id, result, is_error: true };
    }
    if (!lastVisitorKey || !sentKeys.includes(lastVisitorKey)) return null;
    this.#record.startedCallIds = [...startedCallIds, call_id].slice(-MAX_RECORD_LENGTH);
    this.#saveRecord();
    try {
      const tool = this.#getTools()[call.tool];
      if (!tool) throw new Error(`The current page has no tool ${call.tool}.`);
      const json = JSON.stringify((await tool.execute(call.arguments)) ?? "Done.");
      return { call_id, result: JSON.parse(json) };
    } catch (error) {
      return {
        call_id,
        result: error instanceof Error ? error.message : String(error),
        is_error: true,
      };
    }
  }

  #saveRecord(): void {
    saveStoredValue("sessionStorage", this.#storageKey, this.#record);
  }
}
