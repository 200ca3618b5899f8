"""Taking a model turn under a permit, and mapping a provider's failure to a job result."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import trio

from zupflow.core.agents.model_capacity import ModelCapacity, OutcomeKind, RequestOutcome
from zupflow.core.jobs import compute_backoff, get_recheck_seconds
from zupflow.core.runs.delays import DelayCause
from zupflow.core.runs.model_answers import ModelAnswer
from zupflow.core.runs.records import Run, RunError
from zupflow.services.context import Services
from zupflow_actors.runs.model_connection import ModelConnectionActor, Permit
from zupflow_actors.runs.turns import TurnFailure, TurnResult
from zupflow_actors.runtime.job_context import (
    SUSPEND_AFTER_SECONDS,
    JobContext,
    Reschedule,
    Retry,
    Suspended,
)
from zupflow_actors.runtime.slots import CRASH_RETRY_SECONDS

MAX_MODEL_ATTEMPTS = 8
MAX_RETRY_AFTER_SECONDS = 600
_MAX_BACKOFF_SECONDS = 30
_WAIT_DESCRIPTIONS = {
    "rate_limited": "at its rate limit",
    "provider_error": "unavailable",
    "model_busy": "busy with other runs' requests",
}


@dataclass(frozen=True)
class ProviderWait:
    """The run returns `job_result` or, after its delay's deadline, fails with `error`."""

    cause: DelayCause
    error: RunError
    job_result: Reschedule | Suspended


@dataclass
class TurnPermits:
    """The permits of `run`. Each is a ticket of `job_context`, with its actor as the key."""

    services: Services
    job_context: JobContext
    run: Run

    async def take_turn(
        self,
        actor: ModelConnectionActor,
        send_request: Callable[[], Awaitable[TurnResult]],
        *,
        has_fallback: bool,
    ) -> ModelAnswer | RunError | Retry | Reschedule | ProviderWait:
        """Call `send_request` if `actor` grants a permit soon, and report the outcome to `actor`.

        With `has_fallback`, it does not wait for a circuit to close.

        Returns:
            The answer, a `RunError` that fails the run, a job result that retries the turn, or a
            `ProviderWait` if the provider is rate-limited or unavailable.
        """
        job_context, run = self.job_context, self.run
        permit = await self._request_permit(actor)
        started_at, suspend_at = trio.current_time(), permit.requested_at + SUSPEND_AFTER_SECONDS
        if has_fallback and actor.capacity.state != "closed":
            suspend_at = started_at
        if actor.capacity.paused_until > max(started_at, suspend_at):
            return self._build_wait(actor, permit)
        if not permit.granted:
            if not await permit.wait_until_granted(suspend_at):
                return self._build_wait(actor, permit)
            started_at = trio.current_time()
        if actor.has_crashed:
            job_context.release_ticket(actor)
            return Reschedule(CRASH_RETRY_SECONDS)
        # A permit for another model could be granted during the request, and block its probe.
        for key in list(job_context.tickets):
            if isinstance(key, ModelConnectionActor) and key is not actor:
                job_context.release_ticket(key)
        try:
            result = await send_request()
            if isinstance(result, TurnFailure):
                retry_after = min(result.error.retry_after or 0, MAX_RETRY_AFTER_SECONDS)
                outcome = RequestOutcome(_classify_failure(result), run.id, started_at, retry_after)
                permit.outcome = outcome
                return _handle_failure(self.services, actor, job_context, run, result, outcome)
            if isinstance(result, ModelAnswer):
                permit.outcome = RequestOutcome("answered", run.id, started_at)
            return result
        finally:
            job_context.release_ticket(actor)

    async def requeue_permit(self, actor: ModelConnectionActor) -> ProviderWait:
        """Return the wait for a permit of `actor`, requesting one if the run has none."""
        return self._build_wait(actor, await self._request_permit(actor))

    async def _request_permit(self, actor: ModelConnectionActor) -> Permit:
        tenant = self.job_context.job.scope.tenant
        permit = self.job_context.get_ticket(actor, actor, lambda: actor.request_permit(tenant))
        await permit.replied.wait()
        return permit

    def _build_wait(self, actor: ModelConnectionActor, permit: Permit) -> ProviderWait:
        services, cause = self.services, _find_wait_cause(actor.capacity)
        message = (
            f"The provider was {_WAIT_DESCRIPTIONS[cause]} for "
            f"{services.settings.max_wait_seconds:g} s. Retry the run, or raise "
            "ZUPFLOW_MAX_WAIT_SECONDS."
        )
        error = RunError("provider_error" if cause == "model_busy" else cause, message)
        waited_seconds = _get_waited_seconds(services, self.run)
        seconds = get_recheck_seconds(waited_seconds, services.random.random())
        if permit.granted:  # before the pause began
            self.job_context.release_ticket(actor)
            return ProviderWait(cause, error, Reschedule(0))
        return ProviderWait(cause, error, Suspended((permit,), seconds))


def _find_wait_cause(capacity: ModelCapacity) -> DelayCause:
    if capacity.is_recovering:
        return "rate_limited" if capacity.is_rate_limited else "provider_error"
    return "model_busy" if capacity.is_healthy else "provider_error"


def _classify_failure(failure: TurnFailure) -> OutcomeKind:
    error = failure.error
    if not error.transient or error.generation_failed or failure.text_received:
        return "answered"
    return "rate_limited" if error.code in ("rate_limited", "billing") else "unavailable"


def _handle_failure(
    services: Services,
    actor: ModelConnectionActor,
    job_context: JobContext,
    run: Run,
    failure: TurnFailure,
    outcome: RequestOutcome,
) -> RunError | Retry | ProviderWait:
    """A failure spends an attempt only if it may be specific to this run's request."""
    error, jitter = RunError(failure.error.code, failure.error.message), services.random.random()
    if not failure.error.transient:
        return error
    if outcome.kind == "answered" or (outcome.kind == "unavailable" and actor.capacity.is_healthy):
        if job_context.attempts + 1 >= MAX_MODEL_ATTEMPTS:
            return error
        seconds = compute_backoff(job_context.attempts, jitter, max_seconds=60)
        return Retry(error.code, max(seconds, outcome.retry_after))
    # The run's own backoff keeps a request that always fails from being every probe.
    initial_seconds = max(1, _get_waited_seconds(services, run))
    seconds = max(
        compute_backoff(0, jitter, initial_seconds, _MAX_BACKOFF_SECONDS), outcome.retry_after
    )
    cause: DelayCause = "rate_limited" if outcome.kind == "rate_limited" else "provider_error"
    return ProviderWait(cause, error, Reschedule(seconds))


def _get_waited_seconds(services: Services, run: Run) -> float:
    return services.clock.now() - run.delay.since.timestamp() if run.delay else 0
