export { ZupflowError } from "../errors.js";
export { type Attachments, ChatClient, type ChatOptions, isAwaitingAnswer } from "./client.js";
export { loadStoredValue, saveStoredValue } from "./storage.js";
export type { ClientTool } from "./tools.js";
export { createTokenProvider, isPermanentError, type TokenProvider } from "./transport.js";
export type * from "./types.js";
