"""The contract between the supervisor and a job's handler: context, messages and results."""

import math
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar, cast

import trio
from msgspec import Struct

from zupflow.core.errors import LeaseLostError
from zupflow.core.jobs import Job
from zupflow_actors.runtime.mailbox import Mailbox
from zupflow_actors.runtime.slots import Ticket

T = TypeVar("T", bound=Ticket)

SUSPEND_AFTER_SECONDS = 1
"""A job waits this long for a ticket in memory, since suspending it costs two commits."""
MAILBOX_CAPACITY = 4096
"""An owner's child task posts at most one message, so this also bounds its number of tasks."""


class JobMessage(Struct, frozen=True):
    """The base class of the messages that a job's owner receives."""


class Wake(JobMessage, frozen=True):
    """From the supervisor: the job's entity has changed in the database."""


class Shutdown(JobMessage, frozen=True):
    """From the supervisor: finish what is in flight, start nothing, and return `Reschedule(0)`."""


WAKE, SHUTDOWN = Wake(), Shutdown()


class JobContext:
    """A claimed job, for as long as its handler runs.

    Other tasks only post to `mailbox` and control `cancel_scope`.

    Attributes:
        attempts: The failed attempts so far. The owner resets it when it commits progress.
        cancel_scope: Encloses the handler. Its deadline is the expiry of the lease.
        tickets: Released when the handler returns, unless it returns `Suspended`.
    """

    __slots__ = ("_received_shutdown", "attempts", "cancel_scope", "job", "mailbox", "tickets")

    def __init__(self, job: Job, deadline: float) -> None:
        self.job = job
        self.attempts = job.attempts
        self.cancel_scope = trio.CancelScope(deadline=deadline)
        self.mailbox: Mailbox[JobMessage] = Mailbox(MAILBOX_CAPACITY)
        self.tickets: dict[Hashable, Ticket] = {}
        self._received_shutdown = False

    @property
    def is_stopping(self) -> bool:
        """Whether `Shutdown` has been received or is pending in the mailbox."""
        return self._received_shutdown or self.mailbox.has_hint(SHUTDOWN)

    async def receive_messages(self, timeout_seconds: float = math.inf) -> list[JobMessage]:
        """Wait for a message and return all pending ones, or `[]` after `timeout_seconds`."""
        return self._record_shutdown(await self.mailbox.receive(timeout_seconds))

    def receive_pending_messages(self) -> list[JobMessage]:
        """Return all pending messages without waiting."""
        messages = self.mailbox.receive_nowait()
        return messages and self._record_shutdown(messages)

    def _record_shutdown(self, messages: list[JobMessage]) -> list[JobMessage]:
        self._received_shutdown |= SHUTDOWN in messages
        return messages

    def get_ticket(self, key: Hashable, resource: object, request: Callable[[], T]) -> T:
        """Return the ticket for `resource` under `key`, calling `request` if there is none."""
        ticket = self.tickets.get(key)
        if ticket and ticket.resource is resource:
            return cast(T, ticket)
        if ticket:
            ticket.release()
        new_ticket = self.tickets[key] = request()
        return new_ticket

    def release_ticket(self, key: Hashable) -> None:
        """Release the ticket under `key`, if there is one."""
        if ticket := self.tickets.pop(key, None):
            ticket.release()

    def check_lease(self) -> None:
        """Raise `LeaseLostError` if the lease has expired or was revoked.

        Call this right before a side effect: after a stall, cancellation may not have been
        delivered yet.
        """
        if self.cancel_scope.cancel_called or trio.current_time() >= self.cancel_scope.deadline:
            raise LeaseLostError


@dataclass(frozen=True)
class JobDone:
    """Delete the job, unless it was woken after it was claimed."""


@dataclass(frozen=True)
class Released:
    """The handler's own commit has released the job."""


@dataclass(frozen=True)
class Reschedule:
    """Run the job again after `seconds` or, with `None`, when it is woken. Spends no attempt.

    `progressed` resets the job's attempt count.
    """

    seconds: float | None
    progressed: bool = False


@dataclass(frozen=True)
class Suspended:
    """Release the lease and the slot, but keep `JobContext.tickets`. Spends no attempt.

    This node resumes the job when one of `awaited` is granted, and any node does after `seconds`.
    """

    awaited: tuple[Ticket, ...]
    seconds: float


@dataclass(frozen=True)
class Retry:
    """Spend an attempt, and try again after a backoff or, if given, after `seconds`."""

    reason: str
    seconds: float | None = None


@dataclass(frozen=True)
class DeadLetter:
    """Stop retrying the job, and fail its entity with `reason`."""

    reason: str


@dataclass(frozen=True)
class Paused:
    """Wait until the app `app_id` is resumed or, if that is empty, the workspace."""

    app_id: str = ""


JobResult = JobDone | Released | Reschedule | Suspended | Paused | Retry | DeadLetter


@dataclass(frozen=True)
class JobKind:
    """A type of job. A node runs `handler` for at most `capacity` such jobs at once."""

    name: str
    handler: Callable[[JobContext], Awaitable[JobResult]]
    capacity: int
    max_attempts: int = 20
