"""`RunDelays`, the waits of a run for a model provider or an app, and their deadline."""

import dataclasses
import math

import trio
from msgspec.structs import replace

from zupflow.core.jobs import get_recheck_seconds
from zupflow.core.runs.delays import Delay, DelayCause, create_delay
from zupflow.ports.clock import to_datetime
from zupflow.services.context import Services
from zupflow_actors.runs.run_memory import MEMORY_TICKET
from zupflow_actors.runtime.job_context import JobContext, Reschedule, Suspended
from zupflow_actors.tools.executor import Blocker


class RunDelays:
    """Computes a run's `Delay`. `pending_cause` is that of a wait that the next step records."""

    def __init__(self, services: Services, job_context: JobContext) -> None:
        self._services = services
        self._job_context = job_context
        self.pending_cause: DelayCause | None = None

    def build_delay(self, delay: Delay | None, run_deadline: float) -> Delay | None:
        """Return the recorded `delay` with `pending_cause`, or a new one if there is only that."""
        cause, services = self.pending_cause, self._services
        if not cause:
            return delay
        if delay:
            return replace(delay, cause=cause)
        seconds = services.settings.max_wait_seconds
        if cause == "app":
            seconds = min(seconds, run_deadline - trio.current_time())
        return create_delay(cause, to_datetime(services.clock.now()), seconds)

    def suspend_for_apps(
        self, delay: Delay, blockers: list[Blocker]
    ) -> Reschedule | Suspended | None:
        """Return the job result that waits for `blockers`, or None after the deadline."""
        waited_seconds = self._services.clock.now() - delay.since.timestamp()
        tickets = tuple(blocker.ticket for blocker in blockers if blocker.ticket)
        seconds = min(
            get_recheck_seconds(waited_seconds, self._services.random.random()),
            *(max(0, blocker.retry_at - trio.current_time()) for blocker in blockers),
        )
        return self.limit_to_deadline(delay, Suspended(tickets, seconds))

    def limit_to_deadline(
        self, delay: Delay | None, job_result: Reschedule | Suspended
    ) -> Reschedule | Suspended | None:
        """Cap the timer of `job_result` at the deadline of `delay`. Return None after it."""
        remaining_seconds = (
            delay.deadline.timestamp() - self._services.clock.now() if delay else math.inf
        )
        if remaining_seconds <= 0:
            return None
        self._job_context.release_ticket(MEMORY_TICKET)
        return dataclasses.replace(
            job_result, seconds=min(job_result.seconds or 0, remaining_seconds + 0.001)
        )
