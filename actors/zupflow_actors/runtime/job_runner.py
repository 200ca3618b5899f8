"""`JobRunner`, which calls a claimed job's handler and records its result in the queue."""

import trio

from zupflow import logs
from zupflow.core import jobs
from zupflow.core.errors import LeaseLostError, NotFound, UnavailableError
from zupflow.core.jobs import Job
from zupflow.services.context import Services
from zupflow.services.outages import OUTAGE_RETRY_SECONDS, retry_during_outage
from zupflow_actors.runtime.job_context import (
    DeadLetter,
    JobContext,
    JobDone,
    JobKind,
    JobResult,
    Paused,
    Released,
    Reschedule,
    Retry,
    Suspended,
)
from zupflow_actors.runtime.mailbox import Mailbox
from zupflow_actors.runtime.supervisor_messages import DatabaseStatus, JobEnded, SupervisorMessage

_RELEASE_TIMEOUT_SECONDS = 3


class JobRunner:
    """The code of each job's task. It has no state, and reports to the supervisor by message."""

    def __init__(self, services: Services, supervisor_mailbox: Mailbox[SupervisorMessage]) -> None:
        self._services = services
        self._queue = services.queue
        self._supervisor_mailbox = supervisor_mailbox

    async def run_job(self, kind: JobKind, job_context: JobContext) -> None:
        """Make one attempt at the job, record the result, and send `JobEnded`.

        A failure to record the result is logged. The lease then expires, and the job is retried.
        """
        suspension, scope = None, job_context.cancel_scope
        try:
            with scope:
                result = await self._attempt_job(kind, job_context)
                is_recorded = await self._record_result_with_retries(job_context, result)
                if is_recorded and isinstance(result, Suspended):
                    suspension = result
            if scope.cancelled_caught and job_context.is_stopping:
                with trio.move_on_after(_RELEASE_TIMEOUT_SECONDS):
                    await self._record_result_with_retries(job_context, Reschedule(0))
        except Exception as error:
            logs.log_crash("job.unsettled", error, job_id=job_context.job.id)
        finally:
            if not suspension:
                for ticket in job_context.tickets.values():
                    ticket.release()
            self._supervisor_mailbox.post(JobEnded(job_context, suspension, scope.cancelled_caught))

    async def _attempt_job(self, kind: JobKind, job_context: JobContext) -> JobResult:
        job = job_context.job
        if job.attempts >= kind.max_attempts:
            return DeadLetter("too_many_attempts")
        result: JobResult
        try:
            if job.was_dead:
                await self._queue.recover(job)
            result = await kind.handler(job_context)
        except* LeaseLostError:
            result = Released()
        except* UnavailableError:
            result = Reschedule(OUTAGE_RETRY_SECONDS)
        except* NotFound as error:
            result = await self._handle_not_found(job, error)
        except* Exception as error:
            result = _handle_crash(job, error)
        if isinstance(result, Retry) and job_context.attempts + 1 >= kind.max_attempts:
            return DeadLetter(result.reason)
        return result

    async def _handle_not_found(self, job: Job, error: Exception) -> JobResult:
        """Treat `error` as a crash only if `job` still exists.

        A job is deleted with its entity, and a read can fail before the revocation notice arrives.
        """
        try:
            leased = await self._queue.extend_many([job], self._services.settings.lease_seconds)
        except UnavailableError:
            return Reschedule(OUTAGE_RETRY_SECONDS)
        return _handle_crash(job, error) if leased else Released()

    async def _record_result_with_retries(self, job_context: JobContext, result: JobResult) -> bool:
        """Record `result`, retrying during an outage. Return `False` if the lease was lost."""
        if isinstance(result, Released):
            return True

        async def record_result() -> None:
            try:
                await self._record_result(job_context, result)
            except UnavailableError:
                self._supervisor_mailbox.post_hint(DatabaseStatus(is_available=False))
                raise

        try:
            await retry_during_outage(record_result)
        except LeaseLostError:
            return False
        return True

    async def _record_result(self, job_context: JobContext, result: JobResult) -> None:
        job = job_context.job
        match result:
            case JobDone():
                await self._queue.complete(job)
            case Reschedule(seconds, progressed):
                await self._queue.postpone(job, seconds, progressed=progressed)
            case Suspended(_, seconds):
                await self._queue.postpone(job, seconds)
            case Paused(app_id):
                await self._services.stores.controls.suspend_job(job, app_id)
            case Retry(reason, seconds):
                if seconds is None:
                    jitter = self._services.random.random()
                    seconds = jobs.compute_backoff(job_context.attempts, jitter)
                await self._queue.retry(job, seconds, reason)
                self._services.metrics.record(job.scope, "job_retries", job.kind)
            case DeadLetter(reason):
                await self._queue.dead_letter_job(job, reason)
                self._services.metrics.record(job.scope, "jobs_buried", job.kind)
                logs.warning("job.buried", job_id=job.id, reason=reason)


def _handle_crash(job: Job, error: Exception) -> Retry:
    logs.log_crash("job.crashed", error, job_id=job.id)
    return Retry("crashed")
