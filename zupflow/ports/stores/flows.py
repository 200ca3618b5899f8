"""The ports for flows and flow sessions."""

from collections.abc import Sequence
from typing import Protocol

from zupflow.core.chat.conversations import NewChatMessage
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.flows.analytics import AnswerQuery, FlowAnalytics, FlowAnswers
from zupflow.core.flows.executions import ExecutionState, ExecutionStep
from zupflow.core.flows.handlers import Finished
from zupflow.core.flows.programs import Source
from zupflow.core.flows.records import (
    Flow,
    FlowChange,
    FlowCredential,
    FlowEvent,
    FlowSession,
    FlowSessionQuery,
    FlowVersion,
    HandBack,
    HttpTask,
    NewFlow,
    NewFlowSession,
    VersionSummary,
)
from zupflow.core.flows.sessions import Step
from zupflow.core.jobs import Job
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class FlowStore(Protocol):
    """Flows with their drafts, versions and credentials.

    A workspace can read its environment's flows, but changing one raises `Forbidden`. A published
    version is immutable and outlives its flow.
    """

    async def create_flow(self, caller: Caller, new: NewFlow) -> Flow:
        """Store and return the flow `new` with its draft.

        Raises `Conflict` if its key is in use, and `ValidationError` at `MAX_FLOWS_PER_SCOPE` or
        for an oversized definition.
        """

    async def get_flow(self, scope: Scope, flow_id: str) -> Flow:
        """Return the flow `flow_id` with its draft."""

    async def find_by_key(self, scope: Scope, key: str) -> Flow | None:
        """Return the flow with `key`, without its draft, or None.

        The environment's flow takes precedence over the workspace's.
        """

    async def list_flows(self, scope: Scope, query: PageQuery) -> Page[Flow]:
        """Return a page of the flows of `scope` and its environment, without drafts."""

    async def update_flow(self, caller: Caller, flow_id: str, edit: FlowChange) -> Flow:
        """Apply `edit` to `flow_id` and its draft, and return the flow."""

    async def delete_flow(self, caller: Caller, flow_id: str) -> None:
        """Delete `flow_id` with its draft, grants and credentials."""

    async def publish_flow(self, caller: Caller, flow_id: str, sources: Sequence[Source]) -> Flow:
        """Publish `sources`, the validated draft followed by its subflows, and return the flow.

        Content equal to the latest version creates no new version.
        """

    async def roll_back_flow(self, caller: Caller, flow_id: str, version: int) -> Flow:
        """Publish the content of `version` again and return the flow. The draft is unchanged.

        Raises `ValidationError` if there is no such version.
        """

    async def get_version(self, scope: Scope, flow_id: str, version: int) -> FlowVersion:
        """Return version number `version` of `flow_id`."""

    async def get_sources(self, scope: Scope, flow_id: str, version: int) -> list[Source]:
        """Return the source of `version`, followed by those of its subflows."""

    async def list_versions(
        self, scope: Scope, flow_id: str, query: PageQuery
    ) -> Page[VersionSummary]:
        """Return a page of the published versions of `flow_id`."""

    async def list_triggered_flows(self, scope: Scope, event: str) -> list[Flow]:
        """Return the live flows that `event` starts, oldest first."""

    async def get_live_versions(self, scope: Scope, flow_ids: Sequence[str]) -> dict[str, int]:
        """Return the version that a new session gets, by ID, for each live flow in `flow_ids`."""

    async def put_credential(
        self, caller: Caller, flow_id: str, credential: FlowCredential, secret: EncryptedSecret
    ) -> FlowCredential:
        """Store and return `credential` with its `secret`, replacing one of the same name.

        Raises `ValidationError` at `MAX_CREDENTIALS_PER_FLOW`.
        """

    async def delete_credential(self, caller: Caller, flow_id: str, name: str) -> None:
        """Delete the credential `name` of `flow_id`."""

    async def find_credential(
        self, scope: Scope, flow_id: str, name: str
    ) -> tuple[FlowCredential, EncryptedSecret] | None:
        """Return the credential `name` of `flow_id` with its encrypted secret, or None."""


class FlowSessionStore(Protocol):
    """Flow sessions.

    Only a conversation or an execution advances a session, so these writes enqueue signals for it.
    """

    async def start_session(self, caller: Caller, flow_id: str, new: NewFlowSession) -> FlowSession:
        """Queue and return a session of `flow_id` for the contact in `new`, if it has one.

        Raises `Conflict` if the flow is not live, the contact is banned or the conversation is
        taken over, and `ValidationError` for oversized variables or an unusable conversation.
        """

    async def start_by_event(self, caller: Caller, event: FlowEvent) -> list[FlowSession]:
        """Start a session of each flow that `event` triggers, as `start_session` does."""

    async def get_session(self, scope: Scope, session_id: str) -> FlowSession:
        """Return the session `session_id`."""

    async def list_sessions(self, scope: Scope, query: FlowSessionQuery) -> Page[FlowSession]:
        """Return a page of the sessions that match `query`, in its order."""

    async def count_handoffs(self, scope: Scope) -> dict[str, int]:
        """Return the number of handed-off sessions by workspace ID, omitting zeros.

        `scope` is one workspace or a whole environment.
        """

    async def list_steps(self, scope: Scope, session_id: str, after: int, limit: int) -> Page[Step]:
        """Return up to `limit` steps of `session_id` numbered above `after`, oldest first."""

    async def cancel_session(self, caller: Caller, session_id: str) -> FlowSession:
        """Request the cancellation of `session_id` unless it has ended, and return it."""

    async def send_reply(self, caller: Caller, session_id: str, new: NewChatMessage) -> FlowSession:
        """Enqueue the operator's reply `new`, and return the session.

        Raises `Conflict` unless it is handed off, and `ValidationError` for another contact.
        """

    async def hand_back_session(
        self, caller: Caller, session_id: str, request: HandBack
    ) -> FlowSession:
        """Request that the session continue with the outcome in `request`, and return it.

        Raises `Conflict` unless it is handed off, and `ValidationError` for an unknown outcome or
        oversized data.
        """

    async def save_call(self, job: Job, task: HttpTask) -> None:
        """Durably replace the payload of an `http` node's `job` with `task`.

        Raises `LeaseLostError` unless its lease is valid.
        """

    async def finish_call(self, job: Job, session: FlowSession, finished: Finished) -> None:
        """Delete an `http` node's `job`, and signal the result `finished` to `session`.

        Raises `LeaseLostError` unless its lease is valid.
        """


class FlowExecutionStore(Protocol):
    """The state of sessions without a contact. Both methods may raise `LeaseLostError`."""

    async def load_state(self, job: Job) -> ExecutionState:
        """Return the state of the execution of `job`, with its oldest signals."""

    async def commit_step(self, job: Job, step: ExecutionStep) -> None:
        """Commit `step` atomically, and release `job` until the next timer or signal.

        Raises `StaleRevisionError` if an agent or a run was deleted after it was read.
        """


class FlowAnalyticsStore(Protocol):
    """What a flow's sessions have done. The counts commit with the steps that they count."""

    async def get_analytics(self, scope: Scope, flow_id: str, version: int | None) -> FlowAnalytics:
        """Return the counts of `version`, by default the latest, in the workspaces of `scope`."""

    async def list_answers(
        self, scope: Scope, flow_id: str, query: AnswerQuery
    ) -> Page[FlowAnswers]:
        """Return a page of the sessions of `flow_id` that have an answer, newest first."""
