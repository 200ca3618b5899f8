"""Jobs that released their lease and slot to wait for a ticket."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from zupflow.core.ids import JobId
from zupflow_actors.runtime.job_context import JobContext, Suspended
from zupflow_actors.runtime.mailbox import Mailbox
from zupflow_actors.runtime.slots import Ticket
from zupflow_actors.runtime.supervisor_messages import SupervisorMessage, TicketGranted

MAX_SUSPENDED_JOBS = 100_000


class _SuspendedJob(NamedTuple):
    kind: str
    tenant: str
    tickets: dict[Hashable, Ticket]


class SuspendedJobs:
    """The part of the supervisor's state that holds the tickets of suspended jobs.

    Each of these jobs also has a timer in the database, so losing this state only delays it.
    """

    def __init__(self, supervisor_mailbox: Mailbox[SupervisorMessage]) -> None:
        self._supervisor_mailbox = supervisor_mailbox
        self._entries: dict[JobId, _SuspendedJob] = {}
        self._resumable: dict[JobId, None] = {}

    @property
    def has_resumable(self) -> bool:
        """Whether a ticket of any suspended job has been granted."""
        return bool(self._resumable)

    def list_resumable(self) -> list[tuple[JobId, str, str]]:
        """Return the ID, kind and tenant of each job with a granted ticket, in order of grant."""
        return [(job_id, *self._entries[job_id][:2]) for job_id in self._resumable]

    def add_job(self, job_context: JobContext, suspension: Suspended) -> None:
        """Take over the tickets of `job_context`, and send `TicketGranted` for the awaited ones.

        The tickets are released instead if none is awaited or `MAX_SUSPENDED_JOBS` is reached.
        """
        job = job_context.job
        self._entries[job.id] = _SuspendedJob(job.kind, job.scope.tenant, job_context.tickets)
        if not suspension.awaited or len(self._entries) > MAX_SUSPENDED_JOBS:
            self.discard_job(job.id)
            return
        on_granted = partial(self._supervisor_mailbox.post_hint, TicketGranted(job.id))
        for ticket in suspension.awaited:
            ticket.on_granted = on_granted
            if ticket.granted:
                self.mark_resumable(job.id)

    def mark_resumable(self, job_id: JobId) -> None:
        """Record that a ticket of `job_id` was granted, if the job is still suspended."""
        if job_id in self._entries:
            self._resumable[job_id] = None

    def pop_tickets(self, job_id: JobId) -> dict[Hashable, Ticket]:
        """Remove the job and return its tickets, which is an empty dict for an unknown job."""
        if job_id not in self._entries:
            return {}
        self._resumable.pop(job_id, None)
        tickets = self._entries.pop(job_id).tickets
        for ticket in tickets.values():
            ticket.on_granted = None
        return tickets

    def discard_job(self, job_id: JobId) -> None:
        """Release the tickets of a job that was deleted, or claimed by another node."""
        for ticket in self.pop_tickets(job_id).values():
            ticket.release()
