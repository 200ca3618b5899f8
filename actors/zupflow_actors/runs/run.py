"""The run actor: a loop that gathers inputs, reduces them to a step, commits it and does I/O."""

import trio
from msgspec.structs import replace

from zupflow.core.errors import StaleRevisionError, UnavailableError
from zupflow.core.runs import reducer
from zupflow.core.runs.context.requests import build_request
from zupflow.core.runs.context.summaries import SummaryPlan
from zupflow.core.runs.delays import Delay
from zupflow.core.runs.model_answers import ModelFailure
from zupflow.core.runs.records import PendingCall, Run, RunError
from zupflow.core.runs.reducer import ModelTurn, PolicyResult, RunInputs
from zupflow.core.runs.step import RunStep
from zupflow.ports.clock import to_datetime
from zupflow.services.files import model_input
from zupflow.services.outages import OUTAGE_RETRY_SECONDS
from zupflow_actors.runs.call_tasks import CallFinished, ReservationEnded
from zupflow_actors.runs.calls import CallTracker
from zupflow_actors.runs.model_requests import PendingTurn, RequestResult
from zupflow_actors.runs.resources import RunResources
from zupflow_actors.runs.run_delays import RunDelays
from zupflow_actors.runs.run_loader import RunLoader
from zupflow_actors.runs.turn_permits import ProviderWait
from zupflow_actors.runtime.job_context import (
    SUSPEND_AFTER_SECONDS,
    JobContext,
    JobMessage,
    JobResult,
    Paused,
    Released,
    Reschedule,
    Retry,
    Wake,
)
from zupflow_actors.tools.executor import Blocker

STOP_GRACE_SECONDS = 5


class RunActor(RunLoader):
    """Owns one run while its job is leased. Receives messages from its call tasks."""

    _calls: CallTracker

    def __init__(self, resources: RunResources, job_context: JobContext) -> None:
        super().__init__(resources, job_context)
        self._model_response: ModelTurn | None = None
        self._policy_results: dict[str, PolicyResult] = {}
        self._delays = RunDelays(resources.services, job_context)
        self._is_released = False  # whether a commit has released or deleted the job
        self._needs_reload = False  # whether the database may be ahead of `_snapshot`

    async def run(self) -> JobResult:
        """Advance the run until it ends or must wait, and return what to do with its job."""
        if job_result := await self._load_run():
            return job_result
        run_id, unrecorded_outcomes = self._job_context.job.key, self._resources.unrecorded_outcomes
        try:
            async with trio.open_nursery() as nursery:
                self._calls = CallTracker(
                    self._services, self._resources.select_executor, self._job_context, nursery
                )
                if run_id in unrecorded_outcomes:
                    self._calls.outcomes = unrecorded_outcomes.pop(run_id)
                job_result = await self._run_loop()
                if nursery.child_tasks:
                    nursery.cancel_scope.cancel()
        except BaseException:
            self._handle_messages(self._job_context.receive_pending_messages())
            if self._calls.outcomes:
                unrecorded_outcomes[run_id] = self._calls.outcomes
            raise
        finally:
            self._calls.release_slots()
        return job_result

    # `ReplayActor` overrides these two methods.

    def _compute_step(self, inputs: RunInputs) -> RunStep:
        return reducer.advance_run(self._snapshot, inputs)

    def _get_metered_run(self) -> Run:
        return self._snapshot.run

    async def _run_loop(self) -> JobResult:
        while True:
            await self._commit_step()
            if self._is_released:
                return Released()
            self._send_committed_calls()
            if not self._calls.in_flight:
                if self._job_context.is_stopping:
                    return Reschedule(0)
                app_id = self._configuration.find_blocking_pause(self._snapshot.calls)
                if app_id is not None:
                    return Paused(app_id)
            if self._snapshot.calls:
                job_result = await self._wait_for_calls()
            else:
                job_result = self._reserve_memory() or await self._take_turn()
            if job_result:
                return job_result

    def _handle_messages(self, messages: list[JobMessage]) -> None:
        for message in messages:
            match message:
                case CallFinished():
                    self._calls.finish_call(message)
                case ReservationEnded():
                    self._calls.end_reservation(message)
                case Wake():
                    self._needs_reload = True

    async def _commit_step(self) -> None:
        """Commit the next step. Its inputs survive a failed commit, so no result is lost."""
        while True:
            if messages := self._job_context.receive_pending_messages():
                self._handle_messages(messages)
            try:
                if self._needs_reload:
                    if await self._reload_run():
                        self._calls.discard_reservations(self._snapshot.calls)
                    self._policy_results.clear()
                    self._needs_reload = False
                await self._advance_run()
            except StaleRevisionError:
                self._needs_reload = True
            except UnavailableError:
                self._needs_reload = True  # The commit may have succeeded.
                await trio.sleep(OUTAGE_RETRY_SECONDS)
            else:
                return

    async def _advance_run(self) -> None:
        step = self._compute_step(await self._gather_inputs())
        has_ended = step.has_ended
        releases_job = has_ended or step.is_waiting or step.is_handoff
        if releases_job or step.has_changes:
            revision = self._configuration.setup.revision
            await self._services.stores.runs.commit_step(self._job_context.job, step, revision)
            self._snapshot, self._job_context.attempts = step.after, 0
            self._is_released = releases_job
            self._add_entries(step.entries)
        self._model_response = self._delays.pending_cause = None
        if has_ended and not step.run.is_replay:
            run = step.run
            seconds = (step.now - run.created_at).total_seconds()
            self._services.metrics.record(self._scope, "runs", run.status, seconds)

    async def _gather_inputs(self) -> RunInputs:
        snapshot, calls = self._snapshot, self._calls
        if snapshot.direct and not snapshot.run.turns:
            self._model_response = reducer.build_direct_turn(
                snapshot, self._configuration.granted_tools.values()
            )
        if self._model_response and self._model_response.turn <= snapshot.run.turns:
            self._model_response = None  # A commit that raised had recorded it.
        pending_calls = self._model_response.calls if self._model_response else snapshot.calls
        may_send = bool(pending_calls) and not self._is_halting
        if may_send:
            await self._evaluate_and_reserve(pending_calls)
        return RunInputs(
            now=to_datetime(self._services.clock.now()),
            limits=self._limits,
            toolset=self._toolset.hash,
            trace=self._trace,
            warnings=self._configuration.setup.warnings,
            compaction=self._context_window.pending,
            summary=self._context_window.pending_summary,
            context=self._context,
            inherited_schema=self._inherited_schema,
            worked_seconds=trio.current_time() - self._started_at,
            delay=self._get_delay(),
            model_turn=self._model_response,
            failure=self._failure,
            client=self._client,
            transcript=self._context_window.transcript,
            policy_results=self._policy_results if may_send else {},
            ready=calls.ready,
            in_flight=calls.in_flight,
            outcomes=calls.outcomes,
            unreachable=calls.unreachable,
        )

    def _get_delay(self) -> Delay | None:
        if "" in self._configuration.setup.paused:
            return None  # Time spent paused does not count toward the delay's deadline.
        delay = self._snapshot.run.delay
        has_change = self._delays.pending_cause
        return self._delays.build_delay(delay, self._deadline) if has_change else delay

    async def _evaluate_and_reserve(self, calls: list[PendingCall]) -> None:
        """Evaluate the policy for the new `calls`, and reserve slots for the allowed ones.

        A call that had to wait for its slot is evaluated again before its intent is committed.
        """
        snapshot, policy_results = self._snapshot, self._policy_results
        for call in calls:
            if call.status != "new":
                policy_results.pop(call.id, None)
                continue
            if call.id not in policy_results or not self._calls.is_waiting(call):
                policy_results[call.id] = await self._configuration.evaluate_policy(
                    snapshot, call, self._toolset
                )
            decision = reducer.get_effective_decision(snapshot, call, policy_results[call.id])
            tool = self._configuration.find_executable_tool(call)
            if (
                decision.level == "allow"
                and tool
                and self._configuration.find_pause_target(call) is None
            ):
                await self._calls.reserve_slot(call, tool)

    @property
    def _deadline(self) -> float:
        return self._started_at + self._limits.max_seconds

    @property
    def _is_halting(self) -> bool:
        is_overdue = trio.current_time() >= self._deadline
        return is_overdue or self._job_context.is_stopping or self._snapshot.run.cancel_requested

    def _send_committed_calls(self) -> None:
        run, calls = self._snapshot.run, self._calls
        calls.release_unneeded(self._snapshot.calls)
        for call in self._snapshot.calls:
            if call.status == "sent":
                deadline = self._deadline + STOP_GRACE_SECONDS
                calls.send_call(run, call, self._configuration.setup, deadline)
        if run.cancel_requested:
            calls.shorten_deadlines(STOP_GRACE_SECONDS)

    async def _wait_for_calls(self) -> JobResult | None:
        calls, find_pause = self._snapshot.calls, self._configuration.find_pause_target
        waiting_calls = [
            call for call in calls if call.status == "new" and find_pause(call) is None
        ]
        if not waiting_calls or (self._is_halting and self._calls.in_flight):
            self._handle_messages(await self._job_context.receive_messages())
        elif all(self._calls.has_reservation(call) for call in waiting_calls):
            # Without the extra millisecond, rounding could wake the run just before its limit.
            wake_at = self._deadline + 0.001
            if blockers := self._calls.get_blockers():
                suspend_at = max(blocker.since for blocker in blockers) + SUSPEND_AFTER_SECONDS
                if trio.current_time() >= suspend_at:
                    return self._suspend_for_apps(blockers)
                wake_at = min(wake_at, suspend_at + 0.001)
            timeout_seconds = wake_at - trio.current_time()
            self._handle_messages(await self._job_context.receive_messages(timeout_seconds))
        return None

    def _suspend_for_apps(self, blockers: list[Blocker]) -> JobResult | None:
        """Return `None` if a step must first record the delay, or that its deadline has passed."""
        if not (delay := self._snapshot.run.delay):
            self._delays.pending_cause = "app"
            return None
        if not (job_result := self._delays.suspend_for_apps(delay, blockers)):
            reason = f"The app had no free slot for {self._services.settings.max_wait_seconds:g} s."
            self._calls.abandon_blocked_calls(reason)
        return job_result

    async def _wait_for_provider(self, wait: ProviderWait) -> JobResult | None:
        delay = self._snapshot.run.delay
        if not delay or delay.cause == "model_busy" != wait.cause:
            self._delays.pending_cause = wait.cause
            await self._commit_step()
            if self._is_released:
                return Released()
        job_result = self._delays.limit_to_deadline(self._snapshot.run.delay, wait.job_result)
        self._failure = None if job_result else wait.error
        return job_result

    async def _record_failed_attempt(
        self, failures: list[ModelFailure], waits_for_provider: bool
    ) -> None:
        """Commit `model.failed` events. They are informational, so the commit is not retried."""
        step = RunStep(self._snapshot, to_datetime(self._services.clock.now()))
        for failure in failures:
            data = {"turn": step.run.turns + 1, "model": failure.model, "error": failure.error}
            step.emit_event("model.failed", data | {"waits_for_provider": waits_for_provider})
        step.run.delay = step.before.run.delay  # A failure is not progress.
        try:
            await self._services.stores.runs.record_failed_attempt(self._job_context.job, step)
        except (StaleRevisionError, UnavailableError):
            self._needs_reload = True
        else:
            self._snapshot = step.after
            self._add_entries(step.entries)

    async def _take_turn(self) -> JobResult | None:
        self._policy_results.clear()
        configuration, requester, run = self._configuration, self._requester, self._snapshot.run
        if not ((agent := configuration.setup.agent) and configuration.model_targets):
            self._failure = RunError("model_unavailable", "The agent's model has been deleted.")
            return None
        request = build_request(agent, run, self._toolset, self._context_window.transcript)
        if self._client and self._client.client_tool_required:
            request = replace(request, requires_tool_call=True)
        metered_run = self._get_metered_run()
        turn = PendingTurn(self._snapshot, configuration, request, metered_run, self._deadline)
        plan = requester.plan_request(turn)
        if isinstance(plan, SummaryPlan):
            return await self._apply_request_result(await requester.request_summary(turn, plan))
        if plan is not True:
            self._failure = plan or None
            return None
        file_bytes = model_input.estimate_loaded_bytes(request.messages)
        if file_bytes and (job_result := self._reserve_memory(0, file_bytes)):
            return job_result
        return await self._apply_request_result(await requester.request_answer(turn))

    async def _apply_request_result(self, result: RequestResult) -> JobResult | None:
        if isinstance(result, ModelTurn):
            self._model_response = result
            return None
        if isinstance(result, RunError):
            self._failure = result
            return None
        # During a wait, an event for each attempt would multiply an outage's writes.
        delay, failures = self._snapshot.run.delay, self._requester.failures
        is_first_wait = isinstance(result, ProviderWait) and not (delay and delay.is_failure)
        if failures and (isinstance(result, Retry) or is_first_wait):
            await self._record_failed_attempt(failures, is_first_wait)
        return await self._wait_for_provider(result) if isinstance(result, ProviderWait) else result
