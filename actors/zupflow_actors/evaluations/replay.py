"""The actor of a replay: the run actor's model turns, with a recording in place of everything else.

It handles a job kind of its own, for which the node registers no tool executor.
"""

from msgspec.structs import replace

from zupflow.core.errors import NotFound, ValidationError
from zupflow.core.evaluations.recordings import Recording
from zupflow.core.evaluations.replays import advance_replay
from zupflow.core.runs.context import stored_results
from zupflow.core.runs.records import PendingCall, Run, RunError, StoredEvent
from zupflow.core.runs.reducer import RunInputs
from zupflow.core.runs.setup import Toolset
from zupflow.core.runs.step import RunStep
from zupflow.core.runs.transcript import SessionHistory
from zupflow.core.tools.outcomes import ToolResult
from zupflow.services.evaluations.contexts import restore_run_context
from zupflow.services.runs.builtin_tools import BuiltinCall
from zupflow.services.runs.configuration import RunConfiguration
from zupflow.services.runs.result_tools import RESULT_TOOLS
from zupflow_actors.runs.run import RunActor
from zupflow_actors.runtime.job_context import JobDone, JobResult, Reschedule

_YIELD_SECONDS = 1
_RESULT_TOOLS = {tool.name: tool for tool in RESULT_TOOLS}


class ReplayActor(RunActor):
    """Owns one replay while its job is leased. It never reserves a slot for a call."""

    _recording: Recording
    _stored_pages: dict[str, ToolResult]

    async def _load_run(self) -> JobResult | None:
        store, run_id = self._services.stores.replays, self._job_context.job.key
        if not (recording := await store.find_recording(self._scope, run_id)):
            return JobDone()
        self._recording, self._stored_pages = recording, {}
        return await super()._load_run()

    def _join_trace(self) -> None:
        """Leave the replay out of tracing."""

    async def _get_configuration(self, run: Run, revision: int) -> RunConfiguration:
        overrides = None if run.handoffs else self._recording.overrides
        return await self._resources.configurations.get(self._scope, run, revision, overrides)

    async def _get_toolset(self) -> Toolset:
        """Return the tools as if the replay were in the original's chat, which adds some."""
        snapshot, origin = self._snapshot, self._recording.origin
        run = replace(snapshot.run, conversation_id=origin.conversation_id if origin else None)
        return await self._configuration.get_toolset(replace(snapshot, run=run))

    async def _load_history(self) -> SessionHistory:
        has_history = self._configuration.limits.history_characters
        return self._recording.history if has_history else SessionHistory()

    async def _render_context(self, queued: StoredEvent) -> list[str] | RunError:
        setup, run = self._configuration.setup, self._snapshot.run
        return await restore_run_context(
            self._services, self._scope, setup, run, queued, self._recording
        )

    def _get_metered_run(self) -> Run:
        """Return the run without its user, so that only the workspace's budget is charged."""
        return replace(self._snapshot.run, user=None)

    def _add_entries(self, entries: list[StoredEvent]) -> None:
        super()._add_entries(entries)
        if self._client:
            self._update_client_tools(entries)

    async def _evaluate_and_reserve(self, calls: list[PendingCall]) -> None:
        self._stored_pages = {}
        for call in calls:
            policy_result = await self._configuration.evaluate_policy(
                self._snapshot, call, self._toolset
            )
            self._policy_results[call.id] = policy_result
            is_paging = call.kind == "builtin" and call.tool in _RESULT_TOOLS
            if is_paging and policy_result.decision.level != "deny":
                self._stored_pages[call.id] = await self._read_stored_page(call)

    async def _read_stored_page(self, call: PendingCall) -> ToolResult:
        """Page or search a long result of this replay, or of the original's session."""
        run, setup, origin = self._snapshot.run, self._configuration.setup, self._recording.origin
        try:
            location = stored_results.parse_result_id(call.arguments["result_id"])
            if origin and location.position < self._snapshot.position:
                run = replace(run, id=origin.run_id)
            request = BuiltinCall(self._services, self._scope, run, setup, call.id, call.arguments)
            return await _RESULT_TOOLS[call.tool].handle_call(request)
        except (NotFound, ValidationError) as error:
            return ToolResult(error.message, is_error=True)

    def _compute_step(self, inputs: RunInputs) -> RunStep:
        return advance_replay(self._snapshot, inputs, self._recording.calls, self._stored_pages)

    async def _take_turn(self) -> JobResult | None:
        """Take the turn, unless other runs are queued for the model and this one is not yet."""
        if not self._snapshot.run.delay:
            for target in self._configuration.model_targets[:1]:
                actor = self._resources.model_connections.get_actor(target.model, target.access)
                if actor.has_waiters:
                    return Reschedule(_YIELD_SECONDS * (1 + self._services.random.random()))
        return await super()._take_turn()
