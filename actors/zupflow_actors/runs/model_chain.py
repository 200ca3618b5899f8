"""Requesting one completion from an agent's models: its own, and then each fallback."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import trio
from msgspec import structs

from zupflow.core.agents.models import Model
from zupflow.core.agents.turns import Turn
from zupflow.core.runs.model_answers import ModelAnswer, ModelFailure
from zupflow.core.runs.records import Run, RunError
from zupflow.core.runs.setup import RunSetup
from zupflow.services.files import model_input
from zupflow.services.runs.configuration import ModelTarget
from zupflow_actors.runs.model_connection import ModelConnectionActor
from zupflow_actors.runs.resources import RunResources
from zupflow_actors.runs.turn_permits import ProviderWait, TurnPermits
from zupflow_actors.runs.turns import TurnFailure, TurnRequest, TurnResult, take_metered_turn
from zupflow_actors.runtime.job_context import JobContext, Reschedule, Retry, Suspended

_QUICK_FAILURE_SECONDS = 2
_RETRY_DELAY_SECONDS = 0.25
# These describe the request or the workspace, so they are not a reason to leave the own model.
_REQUEST_ERROR_CODES = frozenset({"invalid_turn", "budget_exceeded", "model_not_priced"})


@dataclass(frozen=True)
class Overflow:
    """The request is too long for `model`, by an estimate or by the provider's `error`."""

    model: Model
    error: RunError | None
    skipped: list[ModelFailure]  # the models that were tried before it

    @property
    def model_id(self) -> str:
        return self.model.id


_AttemptResult = ModelAnswer | RunError | Retry | Reschedule | ProviderWait
ChainResult = _AttemptResult | Overflow


@dataclass
class ModelChain:
    """One attempt to get a completion. `failures` lists the models that failed in it.

    Attributes:
        build_turn: Returns the request for a model.
        stream: Whether the text is published to the run's watchers.
    """

    resources: RunResources
    job_context: JobContext
    setup: RunSetup
    run: Run
    build_turn: Callable[[Model], Turn]
    stream: bool = True

    def __post_init__(self) -> None:
        self.failures: dict[str, ModelFailure] = {}
        self._permits = TurnPermits(self.resources.services, self.job_context, self.run)

    async def request_completion(
        self, targets: Sequence[ModelTarget], is_too_long: Callable[[Model], bool]
    ) -> ChainResult:
        """Try each of `targets` in order. `is_too_long` is not called for the first.

        Returns:
            The first answer, an `Overflow` if the request must be shortened for the next model, a
            `RunError` if no model can give an answer, or else how to retry.
        """
        results: list[RunError | Retry | ProviderWait] = []
        for index, target in enumerate(targets):
            model = target.model
            skipped = [self.failures[other.model.id] for other in targets[:index]]
            if index and is_too_long(model):
                return Overflow(model, None, skipped)
            result = await self._try_model(target, targets[index + 1 :])
            if isinstance(result, ModelAnswer):
                result.skipped = skipped
                return result
            if isinstance(result, RunError) and result.code == "context_too_long":
                return Overflow(model, result, skipped)
            if isinstance(result, Reschedule) or len(targets) == 1:
                return result
            is_own_model = model.id == self.setup.models[0].model.id
            if (
                is_own_model
                and isinstance(result, RunError)
                and result.code in _REQUEST_ERROR_CODES
            ):
                return result
            results.append(result)
        return await self._combine_results(targets, results)

    def _get_actor(self, target: ModelTarget) -> ModelConnectionActor:
        return self.resources.model_connections.get_actor(target.model, target.access)

    async def _try_model(self, target: ModelTarget, later: Sequence[ModelTarget]) -> _AttemptResult:
        """Request the turn from `target`. An isolated failure is retried once before `later`."""
        model, started_at = target.model, trio.current_time()
        result = await self._request_once(target, later)
        is_quick = trio.current_time() - started_at < _QUICK_FAILURE_SECONDS
        if later and isinstance(result, Retry) and is_quick:
            await trio.sleep(_RETRY_DELAY_SECONDS)
            result = await self._request_once(target, later)
        if isinstance(result, RunError):
            self.failures[model.id] = ModelFailure(model.name, model.id, result)
        elif isinstance(result, ProviderWait) and model.id not in self.failures:
            error = RunError(result.cause, "The model is paused, or at its concurrency limit.")
            self.failures[model.id] = ModelFailure(model.name, model.id, error, attempted=False)
        return result

    async def _request_once(
        self, target: ModelTarget, later: Sequence[ModelTarget]
    ) -> _AttemptResult:
        model, setup = target.model, self.setup
        loaded_turn = self.build_turn(model)
        if model_input.list_file_references(loaded_turn.messages):
            loaded_turn = await model_input.load_files(
                self.resources.services,
                self.job_context.job.scope,
                loaded_turn,
                target,
                agent=setup.agent,
                is_chat=bool(self.run.conversation_id),
            )

        async def send_request() -> TurnResult:
            turn = loaded_turn
            # A slow model is abandoned only for one that is likely to answer.
            if setup.agent and any(self._get_actor(other).capacity.is_healthy for other in later):
                timeout_seconds = setup.agent.fallback_after_seconds
                turn = structs.replace(turn, idle_timeout_seconds=timeout_seconds)
            request = TurnRequest(
                run=self.run,
                target=target,
                turn=turn,
                is_budgeted=setup.budgeted,
                stream=self.stream,
            )
            response = await take_metered_turn(self.resources.services, self.job_context, request)
            if isinstance(response, TurnFailure):
                error = RunError(response.error.code, response.error.message)
                self.failures[model.id] = ModelFailure(model.name, model.id, error)
            return response

        actor = self._get_actor(target)
        return await self._permits.take_turn(actor, send_request, has_fallback=bool(later))

    async def _combine_results(
        self, targets: Sequence[ModelTarget], results: list[RunError | Retry | ProviderWait]
    ) -> ChainResult:
        """Retry as soon as any model could answer. Fail only if all errors are permanent."""
        if retries := [result for result in results if isinstance(result, Retry)]:
            return retries[0]
        waits = []
        for target, result in zip(targets, results, strict=True):
            if isinstance(result, ProviderWait):
                if isinstance(result.job_result, Suspended):  # A later request released its permit.
                    result = await self._permits.requeue_permit(self._get_actor(target))
                waits.append(result)
        if not waits:
            first, *others = (self.failures[target.model.id] for target in targets)
            details = "".join(
                f" {other.model} also failed: {other.error.code}." for other in others
            )
            return RunError(first.error.code, first.error.message + details)
        job_results = [wait.job_result for wait in waits]
        seconds = min(job_result.seconds or 0 for job_result in job_results)
        permits = tuple(
            permit
            for job_result in job_results
            if isinstance(job_result, Suspended)
            for permit in job_result.awaited
        )
        return replace(
            waits[0], job_result=Suspended(permits, seconds) if permits else Reschedule(seconds)
        )
