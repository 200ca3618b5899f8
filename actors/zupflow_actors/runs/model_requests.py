"""`ModelRequester`, which fits a run's next request to a model and gets its summary or answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import trio
from msgspec.structs import replace

from zupflow.core.agents.models import Model
from zupflow.core.agents.turns import Turn
from zupflow.core.runs import reducer
from zupflow.core.runs.context import summaries
from zupflow.core.runs.context.compaction import ContextWindow
from zupflow.core.runs.context.requests import RequestContent
from zupflow.core.runs.context.summaries import SummaryEvent, SummaryPlan
from zupflow.core.runs.model_answers import ModelAnswer, ModelFailure
from zupflow.core.runs.records import Run, RunError, Snapshot
from zupflow.core.runs.reducer import ModelTurn
from zupflow.services.agents.output_schemas import check_completion
from zupflow.services.runs.configuration import ModelTarget, RunConfiguration
from zupflow_actors.runs.model_chain import ChainResult, ModelChain, Overflow
from zupflow_actors.runs.resources import RunResources
from zupflow_actors.runs.turn_permits import ProviderWait
from zupflow_actors.runtime.job_context import JobContext, Reschedule, Retry

RequestResult = ModelTurn | RunError | Retry | Reschedule | ProviderWait | None
"""None means that the run commits its next step, and then calls the requester again."""


@dataclass(slots=True)
class PendingTurn:
    """The next `request` of a run. It is charged to `metered_run`, and abandoned at `deadline`."""

    snapshot: Snapshot
    configuration: RunConfiguration
    request: RequestContent
    metered_run: Run
    deadline: float


class ModelRequester:
    """Sends one run's requests, each fitted to the context window of the model that is tried first.

    A fallback that needs a shorter request, or that has written a summary, becomes that model.
    """

    def __init__(
        self, resources: RunResources, job_context: JobContext, window: ContextWindow
    ) -> None:
        self._resources = resources
        self._job_context = job_context
        self._window = window
        # These two cover the current turn.
        self._promoted_model_ids: list[str] = []
        self._skipped: dict[str, ModelFailure] = {}
        self.failures: list[ModelFailure] = []  # of the attempts of the latest request

    def list_targets(self, turn: PendingTurn) -> list[ModelTarget]:
        """Return the models in order, without fallbacks that `turn` cannot be shortened for."""
        own_target, *fallbacks = targets = turn.configuration.model_targets
        if not fallbacks:
            return targets
        fallbacks = [item for item in fallbacks if self._window.can_fit(turn.request, item.model)]
        first_id = (self._promoted_model_ids or [turn.snapshot.model_id])[-1]
        return sorted([own_target, *fallbacks], key=lambda target: target.model.id != first_id)

    def plan_request(self, turn: PendingTurn) -> SummaryPlan | RunError | bool:
        """Return the summary that `turn` needs first, its error, or whether it can be sent."""
        window, setup = self._window, turn.configuration.setup
        assert setup.agent
        model = self.list_targets(turn)[0].model
        if plan := window.fit_request(turn.request, setup.agent, model):
            return plan
        if window.pending:
            return False
        if not (error := window.find_rejection(turn.request, model)):
            return True
        if model.id == turn.configuration.model_targets[0].model.id:
            return error
        window.exclude_model(model)
        return False

    async def request_answer(self, turn: PendingTurn) -> RequestResult:
        """Request the model's answer to `turn`, and validate it against any output schema."""
        window, request, started_at = self._window, turn.request, trio.current_time()
        result = await self._request_completion(turn, request.build_turn, request.size, stream=True)
        if isinstance(result, Overflow):
            if result.error:
                window.record_overflow(request, result.model, result.error)
            return None
        if not isinstance(result, ModelAnswer):
            return result
        if self._skipped:
            self._skipped.pop(result.model_id, None)
            result.skipped = list(self._skipped.values())
        self._promoted_model_ids, self._skipped = [], {}
        completion, schema = result.completion, request.output_schema
        if schema is not None and not completion.calls:
            services, scope = self._resources.services, self._job_context.job.scope
            result.output = await check_completion(services, scope, schema, completion)
        return replace(
            reducer.build_model_turn(turn.snapshot, completion, request.toolset),
            answer=result,
            seconds=trio.current_time() - started_at,
            request_size=request.size,
        )

    async def request_summary(self, turn: PendingTurn, plan: SummaryPlan) -> RequestResult:
        """Request the summary of `plan`. Of all failures, only a first rate limit is waited for."""
        window, delay = self._window, turn.snapshot.run.delay
        build_turn = partial(summaries.build_summary_turn, plan)
        result = await self._request_completion(turn, build_turn, len(plan.prompt), stream=False)
        failures, self.failures = self.failures, []
        is_first_wait = not (delay and delay.is_failure)
        if isinstance(result, ModelAnswer):
            data = summaries.describe_summary(plan, result.completion)
            window.pending_summary = SummaryEvent(data, plan.end, result.charge)
        elif isinstance(result, Reschedule) or (
            isinstance(result, ProviderWait)
            and (not failures or (result.cause == "rate_limited" and is_first_wait))
        ):
            return result
        elif isinstance(result, Overflow):
            if result.error:
                window.record_summary_failure(plan, result.error.code)
        elif result:
            window.record_summary_failure(plan, result.code if isinstance(result, RunError) else "")
        return None

    async def _request_completion(
        self, turn: PendingTurn, build_turn: Callable[[Model], Turn], size: int, *, stream: bool
    ) -> ChainResult | None:
        """Return the result of a request of `size` characters, or None at the run's deadline."""

        def is_too_long(model: Model) -> bool:
            # Each model is promoted once, or two that fail could alternate forever.
            is_promoted = model.id in self._promoted_model_ids
            return not is_promoted and size > self._window.compute_request_limit(model)

        setup, result = turn.configuration.setup, None
        chain = ModelChain(
            self._resources, self._job_context, setup, turn.metered_run, build_turn, stream
        )
        with trio.move_on_at(turn.deadline + 0.001):  # The next step then fails the run.
            result = await chain.request_completion(self.list_targets(turn), is_too_long)
        self.failures = [failure for failure in chain.failures.values() if failure.attempted]
        if isinstance(result, (Overflow, ModelAnswer)) and result.skipped:
            self._skipped |= {failure.model_id: failure for failure in result.skipped}
            self._promoted_model_ids.append(result.model_id)
        return result
