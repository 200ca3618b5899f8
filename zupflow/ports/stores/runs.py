"""The ports for runs, their wait reasons and their setups."""

from collections.abc import Sequence
from datetime import date
from typing import Protocol

from msgspec import Struct

from zupflow.core.agents.records import AgentOverrides
from zupflow.core.ids import AgentId, RunId
from zupflow.core.jobs import Job
from zupflow.core.records import Page
from zupflow.core.runs.context.inspection import RunRecording
from zupflow.core.runs.context.stored_results import ResultLocation
from zupflow.core.runs.records import (
    ApprovalDecision,
    ClientToolOptions,
    ClientToolResult,
    Event,
    NewRun,
    Run,
    RunQuery,
    Snapshot,
    StoredEvent,
)
from zupflow.core.runs.setup import RunSetup, Toolset
from zupflow.core.runs.step import RunStep
from zupflow.core.runs.transcript import SessionHistory
from zupflow.core.runs.wait_reasons import Holdup
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class LoadedRun(Struct):
    """A run's state, with the setup revision and its job's wake count at the same instant."""

    snapshot: Snapshot
    entries: list[StoredEvent]
    setup_revision: int
    wakes: int


class RunStore(Protocol):
    """Runs and their events.

    A run's events are numbered from 1 without gaps. A session's runs execute one at a time.
    """

    async def create_run(self, caller: Caller, agent_id: AgentId, new: NewRun) -> Run:
        """Queue and return a run of the current version of `agent_id`.

        Raises `RateLimited` at the workspace's `max_queued_runs`, `Conflict` if the session belongs
        to another agent or user, and `ValidationError` if `new` is invalid.
        """

    async def retry_run(self, caller: Caller, run_id: RunId) -> Run:
        """Queue and return a run that continues the failed run `run_id`, at most once.

        Raises `Conflict` if it cannot be retried, as when a later run of its session has made a
        tool call or has not ended, and `RateLimited` as `create_run` does.
        """

    async def get_run(self, scope: Scope, run_id: RunId) -> Run:
        """Return the run `run_id`."""

    async def list_runs(self, scope: Scope, query: RunQuery) -> Page[Run]:
        """Return a page of the runs that match `query`. An environment's are its workspaces'."""

    async def find_budget_refusal(self, scope: Scope, since: date) -> Run | None:
        """Return the workspace's newest run that failed with `budget_exceeded`, or None.

        Only runs that ended on the UTC day `since` or later are considered.
        """

    async def list_events(self, scope: Scope, run_id: RunId, after: int, limit: int) -> Page[Event]:
        """Return up to `limit` events of `run_id` with a sequence above `after`, in order."""

    async def decide_approval(
        self, caller: Caller, run_id: RunId, decision: ApprovalDecision
    ) -> Run:
        """Apply `decision` to a pending approval of `run_id`, and return the run.

        Raises `Conflict` if the approval is no longer pending, and `Forbidden` if a
        workspace-confined caller approves a call that only the organization may.
        """

    async def submit_tool_results(
        self,
        caller: Caller,
        run_id: RunId,
        results: Sequence[ClientToolResult],
        declaration: ClientToolOptions | None = None,
    ) -> Run:
        """Record all `results` of the client calls of `run_id`, or none, and return the run.

        A `declaration` replaces the run's client tools. Raises `Conflict` if a call is no longer
        pending, and `NotFound` if it belongs to another run.
        """

    async def submit_visitor_results(
        self, scope: Scope, conversation_id: str, run_id: RunId, results: Sequence[ClientToolResult]
    ) -> Run:
        """Like `submit_tool_results`. Raises `NotFound` unless the run is in `conversation_id`."""

    async def cancel_run(self, caller: Caller, run_id: RunId) -> Run:
        """Cancel `run_id`, unless it has ended, and return the run."""

    async def load_run(self, job: Job, after: int) -> LoadedRun:
        """Return the job's run as of an instant when its lease was valid.

        Includes the events with a sequence above `after`. Raises `LeaseLostError`.
        """

    async def load_history(
        self, scope: Scope, snapshot: Snapshot, max_characters: int
    ) -> SessionHistory:
        """Return the latest summary before `snapshot`'s run, and the runs after that summary.

        Runs are read backwards until their dialogue reaches three times `max_characters`, and one
        that exceeds that alone has no entries. Long tool results behind `max_characters` of newer
        history are omitted. Only erasure changes the result for a given run.
        """

    async def load_recording(self, scope: Scope, run_id: RunId, turn: int) -> RunRecording | None:
        """Return what the request of `turn` of `run_id` is built from.

        Returns None if it has not started, has no agent, or its transcript was erased.
        """

    async def find_tool_result(
        self, scope: Scope, run_id: RunId, location: ResultLocation
    ) -> str | None:
        """Return the whole result at `location` in the session of `run_id`, or None."""

    async def commit_step(self, job: Job, step: RunStep, setup_revision: int) -> None:
        """Commit `step`, and release `job` if the run waits for approval or has ended.

        Raises `StaleRevisionError` if the run has changed or its setup is no longer at
        `setup_revision`, and `LeaseLostError` unless the lease is valid.
        """

    async def record_failed_attempt(self, job: Job, step: RunStep) -> None:
        """Commit a `step` that only reports a failure, without resetting the job's attempts.

        Raises `StaleRevisionError` if the run has changed, and `LeaseLostError` unless the lease is
        valid.
        """


class WaitReasonStore(Protocol):
    """The reasons why runs are not progressing."""

    async def get_wait_reasons(
        self, scope: Scope, run_ids: Sequence[RunId]
    ) -> dict[str, list[Holdup]]:
        """Return the wait reasons by run ID for `run_ids`, all of the workspace `scope`."""


class SetupStore(Protocol):
    """The configuration that runs execute with."""

    async def load_setup(
        self,
        scope: Scope,
        grantee_id: str,
        agent_version: int,
        overrides: AgentOverrides | None = None,
    ) -> RunSetup:
        """Return the setup of the agent or flow `grantee_id` at `agent_version`, with `overrides`.

        All of its contents are at least as new as its `revision`.
        """

    async def save_toolset(self, scope: Scope, toolset: Toolset) -> None:
        """Store `toolset` under its hash, unless it is stored already."""

    async def get_toolset(self, scope: Scope, digest: str) -> Toolset:
        """Return the toolset whose hash is `digest`, which must have been saved."""
