"""`Heartbeat`, the actor that extends the leases of a node's running jobs."""

from collections.abc import Mapping

import trio
from msgspec import Struct

from zupflow import logs
from zupflow.core.errors import UnavailableError
from zupflow.services.context import Services
from zupflow.services.outages import OUTAGE_RETRY_SECONDS
from zupflow_actors.runtime.job_context import WAKE, JobContext
from zupflow_actors.runtime.mailbox import Mailbox
from zupflow_actors.runtime.supervisor_messages import DatabaseStatus, SupervisorMessage


class JobsClaimed(Struct, frozen=True):
    """From the supervisor: there are leases to extend."""


class Heartbeat:
    """Runs in its own task, so that neither a slow handler nor a slow claim delays an extension."""

    def __init__(
        self,
        services: Services,
        job_contexts: Mapping[str, JobContext],
        supervisor_mailbox: Mailbox[SupervisorMessage],
    ) -> None:
        self.mailbox = Mailbox[JobsClaimed](1)
        self._queue = services.queue
        self._lease_seconds = services.settings.lease_seconds
        self._job_contexts = job_contexts
        self._supervisor_mailbox = supervisor_mailbox
        self._wake_counts: dict[JobContext, int] = {}  # as of the latest extension

    async def run(self) -> None:
        """Extend all leases three times per lease period, until cancelled."""
        interval = self._lease_seconds / 3
        while True:
            while not self._job_contexts:
                self._wake_counts.clear()
                await self.mailbox.receive()
            await trio.sleep(interval)
            try:
                await self._extend_leases(list(self._job_contexts.values()))
                interval = self._lease_seconds / 3
            except Exception as error:
                if isinstance(error, UnavailableError):
                    self._supervisor_mailbox.post_hint(DatabaseStatus(is_available=False))
                else:
                    logs.log_crash("lease.crashed", error)
                interval = min(OUTAGE_RETRY_SECONDS, self._lease_seconds / 10)

    async def _extend_leases(self, job_contexts: list[JobContext]) -> None:
        if not job_contexts:
            return
        deadline = trio.current_time() + self._lease_seconds
        wakes_by_job = await self._queue.extend_many(
            [job_context.job for job_context in job_contexts], self._lease_seconds
        )
        self._supervisor_mailbox.post_hint(DatabaseStatus(is_available=True))
        previous_counts, self._wake_counts = self._wake_counts, {}
        for job_context in job_contexts:
            job = job_context.job
            if job.id not in wakes_by_job:
                job_context.cancel_scope.cancel()
            if (wake_count := wakes_by_job.get(job.id)) is None:
                continue
            job_context.cancel_scope.deadline = deadline
            self._wake_counts[job_context] = wake_count
            if wake_count > previous_counts.get(job_context, job.wakes):
                job_context.mailbox.post_hint(WAKE)  # The notice may have been lost.
