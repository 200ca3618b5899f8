"""The connection actor, which sends a connection's replies in order within each chat."""

from collections.abc import Sequence

import trio

from zupflow.core.chat.conversations import OutboxItem
from zupflow.services.chat.connection_cache import ResolvedConnection
from zupflow.services.context import Services
from zupflow.services.outages import retry_during_outage
from zupflow_actors.chat.chat_rate_limiter import ChatRateLimiter
from zupflow_actors.chat.queue_sender import QueueDrained, QueueSender
from zupflow_actors.chat.send_throttle import SendPermitReleased
from zupflow_actors.chat.typing_indicators import TypingIndicators
from zupflow_actors.runtime.job_context import (
    MAILBOX_CAPACITY,
    JobContext,
    JobDone,
    JobMessage,
    JobResult,
    Paused,
    Reschedule,
)

MAX_SENDING_QUEUES = 256
"""Queues that may send at once. One that sleeps for its chat's rate limit does not count."""
MAX_OPEN_QUEUES = MAILBOX_CAPACITY
_IDLE_SECONDS = 5


class RepliesCommitted(JobMessage, frozen=True):
    """From a conversation: the outbox has new items under `queue_key`."""

    queue_key: str


class ConnectionActor:
    """Starts one task for each queue with unsent items. A chat's posts share a queue.

    The actor keeps running during a database outage. Exiting would abandon the posts in flight,
    and the next owner would send them again.
    """

    def __init__(
        self,
        services: Services,
        job_context: JobContext,
        resolved: ResolvedConnection,
        chat_rate_limiter: ChatRateLimiter,
    ) -> None:
        self._services = services
        self._job_context = job_context
        self._resolved_connection = resolved
        self._open_queue_keys: set[str] = set()
        self._has_unread_backlog = False
        self._needs_dispatch = True
        self._send_permits = trio.Semaphore(MAX_SENDING_QUEUES)
        self._sender = QueueSender(
            services,
            job_context,
            lambda: self._resolved_connection,
            self._send_permits,
            chat_rate_limiter,
        )
        self._typing_indicators = TypingIndicators(
            services.channels[resolved.connection.provider], lambda: self._resolved_connection.token
        )

    async def run(self) -> JobResult:
        """Send replies until the connection is idle, paused or revoked, or the node stops."""
        async with trio.open_nursery() as nursery:
            result = await self._run_loop(nursery)
            self._sender.stop()
            self._typing_indicators.set_conversations(nursery, [])
        return result

    async def _run_loop(self, nursery: trio.Nursery) -> JobResult:
        job_context = self._job_context
        while not job_context.is_stopping:
            if self._needs_dispatch:
                if result := await retry_during_outage(lambda: self._dispatch_queues(nursery)):
                    return result
            elif messages := await job_context.receive_messages(_IDLE_SECONDS):
                self._handle_messages(messages)
            elif self._open_queue_keys or self._typing_indicators:
                self._needs_dispatch = True
            else:
                return JobDone()
        return Reschedule(0, progressed=True)

    def _handle_messages(self, messages: list[JobMessage]) -> None:
        for message in messages:
            match message:
                case QueueDrained(queue_key):
                    self._open_queue_keys.remove(queue_key)
                    self._needs_dispatch = True
                case RepliesCommitted(queue_key):  # An open queue is reloaded when it has drained.
                    self._needs_dispatch |= queue_key not in self._open_queue_keys
                case SendPermitReleased():
                    self._needs_dispatch |= self._has_unread_backlog
                case _:
                    self._needs_dispatch = True

    async def _dispatch_queues(self, nursery: trio.Nursery) -> JobResult | None:
        """Load the backlog and start its queues' tasks. Return a result if the actor must exit."""
        job_context = self._job_context
        self._handle_messages(job_context.receive_pending_messages())
        if job_context.is_stopping:
            return None
        resolved = await _resolve_usable_connection(self._services, job_context)
        if not resolved:
            return JobDone()
        self._resolved_connection = resolved
        backlog = await self._services.stores.outgoing.get_backlog(
            job_context.job, list(self._open_queue_keys)
        )
        if backlog.paused:
            return Paused()
        queues: dict[str, list[OutboxItem]] = {}
        for outgoing in backlog.unsent:
            queues.setdefault(outgoing.queue_key, []).append(outgoing)
        for queue_key in list(queues)[: self._count_free_queue_slots()]:
            self._send_permits.acquire_nowait()
            self._open_queue_keys.add(queue_key)
            nursery.start_soon(self._sender.drain_queue, queue_key, queues[queue_key])
        self._has_unread_backlog = backlog.has_more or not self._open_queue_keys.issuperset(queues)
        self._typing_indicators.set_conversations(nursery, backlog.working_conversations)
        # One long queue can fill the page, so the next page may hold other chats.
        self._needs_dispatch = backlog.has_more and self._count_free_queue_slots() > 0
        if self._needs_dispatch:
            await trio.lowlevel.checkpoint()
        return None

    def _count_free_queue_slots(self) -> int:
        return min(self._send_permits.value, MAX_OPEN_QUEUES - len(self._open_queue_keys))


class ConnectionActors:
    """Runs a connection actor for each sender job, and routes messages to the running ones."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._job_contexts: dict[str, JobContext] = {}  # by connection ID
        self._chat_rate_limiter = ChatRateLimiter()

    async def handle_job(self, job_context: JobContext) -> JobResult:
        """Run the actor of the job's connection, unless that is deleted or revoked."""
        resolved = await _resolve_usable_connection(self._services, job_context)
        if not resolved:
            return JobDone()
        self._job_contexts[job_context.job.key] = job_context
        try:
            actor = ConnectionActor(self._services, job_context, resolved, self._chat_rate_limiter)
            return await actor.run()
        finally:
            self._job_contexts.pop(job_context.job.key, None)

    def notify_replies(self, connection_id: str, items: Sequence[OutboxItem]) -> None:
        """Send `RepliesCommitted` for `items`, if the connection's actor runs on this node.

        The commit has also woken the sender job, which starts the actor or reaches another node.
        """
        if job_context := self._job_contexts.get(connection_id):
            for item in items:
                job_context.mailbox.post_hint(RepliesCommitted(item.queue_key))


async def _resolve_usable_connection(
    services: Services, job_context: JobContext
) -> ResolvedConnection | None:
    """Return the job's connection, or `None` if it is deleted or revoked.

    A negative result is confirmed in the database, since the cache may lack a new token.
    """
    for bypass_cache in (False, True):
        resolved = await services.connection_cache.get(
            job_context.job.scope, job_context.job.key, bypass_cache=bypass_cache
        )
        if resolved and resolved.connection.status != "revoked":
            return resolved
    return None
