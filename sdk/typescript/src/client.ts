import { ZupflowError } from "./errors.js";
import {
  OrganizationOperations,
  RootOperations,
  WorkspaceOperations,
} from "./generated/operations.js";
import type { Schemas } from "./generated/schemas.js";
import { encodePathSegment } from "./scope.js";
import { readServerSentEvents } from "./sse.js";
import { type ClientOptions, Transport } from "./transport.js";

const TERMINAL_STATUSES = ["completed", "failed", "cancelled"];
const MAX_WAIT_SECONDS = 55;

/** A chunk of the model's text. It is not stored, so it has no `sequence`. */
export interface DeltaEvent {
  type: "message.delta";
  sequence?: undefined;
  data: Schemas["Delta"];
}

export type RunEvent = Schemas["Event"] | DeltaEvent;

export const isDelta = (event: RunEvent): event is DeltaEvent => event.type === "message.delta";

const hasEnded = (run: Schemas["Run"]) => TERMINAL_STATUSES.includes(run.status);

export class WorkspaceClient extends WorkspaceOperations {
  /** Returns the run once it has ended, or waits for an approval or a client tool's result. */
  async waitForRun(runId: string, options: { signal?: AbortSignal } = {}): Promise<Schemas["Run"]> {
    const wait = Math.min(MAX_WAIT_SECONDS, this.transport.timeoutMs / 2000);
    for (;;) {
      const run = await this.getRun(runId, { wait, signal: options.signal });
      const needsCaller = ["waiting_for_approval", "waiting_for_client"].includes(run.status);
      if (hasEnded(run) || (needsCaller && !run.cancel_requested)) return run;
    }
  }

  /**
   * Yields the run's events after the sequence number `after`, until the run ends. Each stored
   * event is yielded once and in order, across reconnections, with live deltas between them.
   */
  async *streamRun(
    runId: string,
    { after = 0, signal }: { after?: number; signal?: AbortSignal } = {},
  ): AsyncGenerator<RunEvent> {
    const operation = { method: "GET", path: "/runs/{run_id}/events", ids: [runId] };
    for (let failureCount = 0; ;) {
      const headers = { Accept: "text/event-stream", "Last-Event-ID": String(after) };
      const response = await this.fetchResponse(operation, { headers, signal });
      const connectedAt = Date.now();
      let failure: unknown = new Error("The event stream closed before the run ended.");
      try {
        for await (const { data } of readServerSentEvents(response)) {
          const event = data as RunEvent;
          [after, failureCount] = [event.sequence ?? after, 0];
          yield event;
          if (TERMINAL_STATUSES.some((status) => event.type === `run.${status}`)) return;
        }
      } catch (error) {
        failure = error;
      }
      // A proxy may close every stream of a run that waits for hours, which is no failure.
      if (Date.now() - connectedAt > 10_000) failureCount = 0;
      const run = await this.getRun(runId, { signal });
      if (hasEnded(run) && after >= run.last_sequence) return;
      await this.transport.waitBeforeRetry(failure, ++failureCount, signal);
    }
  }
}

/** The client of Zupflow's API. It holds an API key, so use it only on a server. */
export class Zupflow extends RootOperations {
  #identity: Schemas["Me"] | undefined;

  constructor(options: ClientOptions) {
    super(new Transport(options), () => Promise.resolve("/v1"));
  }

  /** Returns the operations of the workspace `id`. */
  workspace(id: string): WorkspaceClient {
    const prefix = `/v1/workspaces/${encodePathSegment(id)}`;
    return new WorkspaceClient(this.transport, () => Promise.resolve(prefix));
  }

  /** Returns the operations of the key's workspace, or else of the oldest one. */
  defaultWorkspace(): WorkspaceClient {
    return new WorkspaceClient(this.transport, async () => {
      if (!this.#identity?.workspace_id) this.#identity = await this.getMe();
      const id = this.#identity.workspace_id;
      if (!id) throw new ZupflowError(404, "not_found", "The organization has no workspace.");
      return `/v1/workspaces/${id}`;
    });
  }

  /** Returns the operations of the organization `id`, by default the key's. */
  organization(id?: string): OrganizationOperations {
    return new OrganizationOperations(this.transport, async () => {
      const organizationId = id ?? (this.#identity ??= await this.getMe()).organization_id;
      return `/v1/organizations/${encodePathSegment(organizationId)}`;
    });
  }
}
