"""The messages that the supervisor receives."""

from msgspec import Struct

from zupflow.core.ids import JobId
from zupflow_actors.runtime.job_context import JobContext, Shutdown, Suspended


class JobsDue(Struct, frozen=True):
    """From the event bus: jobs of `kind` may be ready to claim."""

    kind: str


class JobRevoked(Struct, frozen=True):
    """From the event bus: the job was deleted, or taken from its owner."""

    job_id: JobId


class TicketGranted(Struct, frozen=True):
    """From a concurrency limit: a ticket that the suspended job awaits was granted."""

    job_id: JobId


class DatabaseStatus(Struct, frozen=True):
    """From the heartbeat or a job's task: whether its latest write reached the database."""

    is_available: bool


class JobEnded(Struct, frozen=True):
    """From a job's task, as its last action.

    With `suspension`, the supervisor takes over `job_context.tickets`. `was_cancelled` is true if
    the lease ended before the result was recorded.
    """

    job_context: JobContext
    suspension: Suspended | None
    was_cancelled: bool


SupervisorMessage = JobsDue | JobRevoked | TicketGranted | DatabaseStatus | JobEnded | Shutdown
