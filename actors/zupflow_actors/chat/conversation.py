"""The conversation actor: loads state, computes a step and commits it until the inbox is empty."""

from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

import trio

from zupflow import logs
from zupflow.core.chat import routing
from zupflow.core.chat.step import ChatStep, ConversationState
from zupflow.core.errors import LeaseLostError, StaleRevisionError, UnavailableError
from zupflow.ports.handlers import FlowRunner
from zupflow.services.chat.router import ConversationRouter
from zupflow.services.context import Services
from zupflow_actors.chat.connection import ConnectionActors
from zupflow_actors.runtime.job_context import (
    JobContext,
    JobResult,
    Paused,
    Released,
    Reschedule,
    Retry,
)

INBOX_BATCH_SIZE = 100
_MAX_CONFLICT_RETRIES = 10
# After this many attempts a step takes one inbox item, so that only a failing item is abandoned.
_MAX_BATCHED_ATTEMPTS = 2
_MAX_ITEM_ATTEMPTS = 3

RouterAction = Callable[[ConversationRouter], Awaitable[None]]


class ConversationJobHandler:
    """Handles conversation jobs. Between steps, all of their state is in the database."""

    def __init__(
        self, services: Services, flow_runner: FlowRunner, connection_actors: ConnectionActors
    ) -> None:
        self._services = services
        self._store = services.stores.conversations
        self._flow_runner = flow_runner
        self._connection_actors = connection_actors
        self._contact_locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    async def handle_job(self, job_context: JobContext) -> JobResult:
        """Process the conversation's inbox and timers, committing one step per batch."""
        services = self._services
        await services.delivery_bursts.wait_for_turn(job_context.job.scope, services.loop_lag)
        while not job_context.is_stopping:
            limit = 1 if job_context.attempts >= _MAX_BATCHED_ATTEMPTS else INBOX_BATCH_SIZE
            try:
                result = await self._run_step(job_context, limit, ConversationRouter.process_step)
            except (LeaseLostError, UnavailableError):
                raise
            except Exception as error:
                # Restarts also count as attempts, so only an observed error abandons an item.
                if job_context.attempts < _MAX_ITEM_ATTEMPTS:
                    raise
                logs.log_crash("message.abandoned", error, conversation_id=job_context.job.key)
                result = await self._run_step(job_context, 1, ConversationRouter.abandon_step)
            if result:
                return result
            job_context.attempts = 0
        return Reschedule(0)

    async def _run_step(
        self, job_context: JobContext, limit: int, action: RouterAction
    ) -> JobResult | None:
        """Apply `action` to at most `limit` inbox items. Return `None` if more remain."""
        state = await self._store.load_state(job_context.job, limit)
        # Concurrent steps load first, since running the same code in a row takes less CPU time.
        await trio.lowlevel.checkpoint()
        try:
            return await self._commit_step(job_context, state, action)
        except StaleRevisionError:
            contact_id = min(state.contacts, default=job_context.job.key)
        # Conversations of one contact conflict on `contacts.revision`. After a stale write, retry
        # under a lock for `contact_id`.
        async with self._contact_locks.setdefault(contact_id, trio.Lock()):
            for _ in range(_MAX_CONFLICT_RETRIES):
                try:
                    return await self._commit_step(
                        job_context, await self._store.load_state(job_context.job, limit), action
                    )
                except StaleRevisionError:
                    continue
        return Retry("contended")

    async def _commit_step(
        self, job_context: JobContext, state: ConversationState, action: RouterAction
    ) -> JobResult | None:
        services, job = self._services, job_context.job
        if state.paused:
            return Paused()
        conversation = routing.ensure_conversation(job.key, state)
        resolved = conversation and await services.connection_cache.get(
            job.scope, conversation.connection_id
        )
        if conversation and resolved:
            step = ChatStep(job.scope, resolved.connection, conversation, state, services.ids)
            await action(ConversationRouter(services, self._flow_runner, resolved, step))
            await self._store.commit_step(job, step)
            self._connection_actors.notify_replies(conversation.connection_id, step.outgoing)
            for message in step.messages:
                if message.role == "contact":
                    services.metrics.record(job.scope, "messages_received", message.status)
        else:
            await self._store.discard_items(job, state)
        return None if state.has_more_items else Released()
