"""`RunLoader`, the part of the run actor that reads a run's state from the database."""

import trio
from msgspec.structs import replace

from zupflow.core.agents.records import RunLimits
from zupflow.core.formats.json_codec import measure_size
from zupflow.core.jobs import get_recheck_seconds
from zupflow.core.records import Json
from zupflow.core.runs import client_tools, delegation
from zupflow.core.runs.context.compaction import ContextWindow
from zupflow.core.runs.records import (
    TERMINAL_STATUSES,
    ClientToolOptions,
    Run,
    RunError,
    Snapshot,
    StoredEvent,
)
from zupflow.core.runs.setup import Toolset
from zupflow.core.runs.transcript import SessionHistory
from zupflow.core.tracing.context import TraceContext
from zupflow.services.runs.configuration import RunConfiguration
from zupflow.services.runs.run_context import find_inherited_schema, render_run_context
from zupflow.trace_context import current_trace
from zupflow_actors.runs.model_requests import ModelRequester
from zupflow_actors.runs.resources import RunResources
from zupflow_actors.runs.run_memory import MEMORY_TICKET
from zupflow_actors.runtime.job_context import (
    JobContext,
    JobDone,
    JobResult,
    Paused,
    Reschedule,
    Suspended,
)
from zupflow_actors.runtime.slots import Ticket

_DISCOVERY_TIMEOUT_SECONDS = 30
_NO_HISTORY = SessionHistory()


class RunLoader:
    """Holds a leased run's snapshot, configuration and transcript, and reserves their memory."""

    _snapshot: Snapshot
    _configuration: RunConfiguration
    _limits: RunLimits
    _toolset: Toolset
    _context_window: ContextWindow
    _requester: ModelRequester

    def __init__(self, resources: RunResources, job_context: JobContext) -> None:
        self._resources = resources
        self._services = resources.services
        self._job_context = job_context
        self._scope = job_context.job.scope
        self._failure: RunError | None = None
        self._trace: TraceContext | None = None
        self._context: list[str] = []  # rendered for the step that starts the run
        self._inherited_schema: Json | None = None  # likewise, after a handoff
        self._started_at = trio.current_time()
        self._client: ClientToolOptions | None = None
        self._event_bytes = 0  # of the events in `_context_window`

    async def _load_run(self) -> JobResult | None:
        runs = self._services.stores.runs
        if (ticket := self._job_context.tickets.get(MEMORY_TICKET)) and not ticket.granted:
            return self._suspend_for_memory(ticket)
        loaded = await runs.load_run(self._job_context.job, 0)
        snapshot = self._snapshot = loaded.snapshot
        run = snapshot.run
        if run.status in TERMINAL_STATUSES:
            return JobDone()
        assert run.job_kind == self._job_context.job.kind
        self._join_trace()
        if job_result := self._reserve_memory(measure_size(loaded.entries)):
            return job_result
        await self._load_configuration(loaded.setup_revision)
        if run.status == "queued" and "" in self._configuration.setup.paused:
            return Paused()
        now = self._services.clock.now()
        if run.status == "queued" and self._configuration.is_discovering(now):
            # The toolset is fixed at the first turn, so wait for a new installation's tools.
            age_seconds = now - run.created_at.timestamp()
            if age_seconds < _DISCOVERY_TIMEOUT_SECONDS:
                return Reschedule(max(0.02, age_seconds / 4))
        self._toolset = await self._get_toolset()
        if "client_tools" in loaded.entries[0].event.data:
            self._update_client_tools(loaded.entries)
        if job_result := await self._load_context(loaded.entries):
            return job_result
        self._started_at -= snapshot.worked_seconds
        if run.delay and run.delay.cause == "app":  # Waiting for an app counts toward max_seconds.
            self._started_at -= max(0, now - run.delay.since.timestamp())
        return None

    async def _reload_run(self) -> bool:
        """Load what other commits have changed. Return whether the configuration has changed."""
        job_context = self._job_context
        loaded = await self._services.stores.runs.load_run(
            job_context.job, self._snapshot.run.last_sequence
        )
        job_context.job = replace(job_context.job, wakes=loaded.wakes)
        self._snapshot = loaded.snapshot
        # A child's commit may have added its time.
        worked_since = trio.current_time() - loaded.snapshot.worked_seconds
        self._started_at = min(self._started_at, worked_since)
        self._add_entries(loaded.entries)
        if self._client:
            self._update_client_tools(loaded.entries)
        if loaded.setup_revision == self._configuration.setup.revision:
            return False
        await self._load_configuration(loaded.setup_revision)
        return True

    async def _load_configuration(self, revision: int) -> None:
        self._configuration = await self._get_configuration(self._snapshot.run, revision)
        run_limits, parent = self._configuration.limits, self._snapshot.parent
        self._limits = delegation.restrict_limits(run_limits, parent) if parent else run_limits

    # `ReplayActor` overrides the methods from here to `_join_trace`.

    async def _get_configuration(self, run: Run, revision: int) -> RunConfiguration:
        return await self._resources.configurations.get(self._scope, run, revision)

    async def _get_toolset(self) -> Toolset:
        return await self._configuration.get_toolset(self._snapshot)

    async def _load_history(self) -> SessionHistory:
        limit = self._configuration.limits.history_characters
        return await self._services.stores.runs.load_history(self._scope, self._snapshot, limit)

    async def _render_context(self, queued: StoredEvent) -> list[str] | RunError:
        setup, run = self._configuration.setup, self._snapshot.run
        return await render_run_context(self._services, self._scope, setup, run, queued)

    def _join_trace(self) -> None:
        run, tracing = self._snapshot.run, self._services.settings.tracing
        self._trace = run.trace
        if tracing and run.status == "queued":
            self._trace = tracing.sample_run(run.id, run.trace)
        current_trace.set(self._trace and self._trace.derive_child(run.id))

    async def _load_context(self, entries: list[StoredEvent]) -> Suspended | None:
        """Load the session's history and, for a run that is starting, render its context."""
        snapshot, setup = self._snapshot, self._configuration.setup
        history = _NO_HISTORY
        if snapshot.position > 1:
            history = await self._load_history()
            if job_result := self._reserve_memory(measure_size(history)):
                return job_result
        self._context_window = ContextWindow(history, snapshot.position)
        self._context_window.extend(entries)
        self._requester = ModelRequester(self._resources, self._job_context, self._context_window)
        if setup.agent and setup.model and history.runs:
            self._context_window.fit_history(setup.agent, setup.model)
        if setup.agent and snapshot.is_agent_starting:
            result = await self._render_context(entries[0])
            if isinstance(result, RunError):
                self._failure = result
            else:
                self._context = result
            if agent_id := snapshot.session_agent_id or snapshot.first_agent_id:
                self._inherited_schema = await find_inherited_schema(
                    self._services, self._scope, agent_id
                )
        return None

    def _update_client_tools(self, entries: list[StoredEvent]) -> None:
        self._client = client_tools.read_declaration(entries, self._client)
        if self._client:
            self._toolset = client_tools.offer_client_tools(self._toolset, self._client)

    def _reserve_memory(self, added_bytes: int = 0, file_bytes: int = 0) -> Suspended | None:
        self._event_bytes += added_bytes
        ticket = self._resources.memory.reserve_bytes(
            self._job_context, self._event_bytes + file_bytes
        )
        return self._suspend_for_memory(ticket) if ticket else None

    def _suspend_for_memory(self, ticket: Ticket) -> Suspended:
        waited_seconds, jitter = trio.current_time() - ticket.requested_at, self._services.random
        return Suspended((ticket,), get_recheck_seconds(waited_seconds, jitter.random()))

    def _add_entries(self, entries: list[StoredEvent]) -> None:
        self._context_window.extend(entries)
        self._event_bytes += measure_size(entries)
