export { type DeltaEvent, isDelta, type RunEvent, WorkspaceClient, Zupflow } from "./client.js";
export { ZupflowError } from "./errors.js";
export type { OrganizationOperations } from "./generated/operations.js";
export type { Schemas } from "./generated/schemas.js";
export type { Page, Paginator, RequestOptions } from "./scope.js";
export type { ClientOptions } from "./transport.js";
export { verifyWebhook } from "./webhooks.js";
