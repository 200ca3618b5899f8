"""The job handler that lists a broadcast's audience, and admits its recipients in small batches."""

import trio

from zupflow.core.broadcasts.outcomes import RecipientOutcome
from zupflow.core.broadcasts.recipients import get_exclusion_reason
from zupflow.core.broadcasts.records import Broadcast
from zupflow.core.chat.channels import Address, ChannelError, Unsupported
from zupflow.core.chat.contacts import Contact, ContactScanQuery
from zupflow.ports.stores.broadcasts import BroadcastWork
from zupflow.services.chat import connections
from zupflow.services.chat.connection_cache import ResolvedConnection
from zupflow.services.context import Services
from zupflow.services.segments import matching
from zupflow_actors.runtime.job_context import JobContext, JobDone, JobResult, Paused, Reschedule

_AUDIENCE_BATCH_SIZE = 100
_IDLE_SECONDS = 2
_RECHECK_SECONDS = 10
_MAX_PROVIDER_WAIT_SECONDS = 60


class BroadcastJobHandler:
    """Handles the job of one broadcast. Each recipient's outcome wakes the job."""

    def __init__(self, services: Services, job_context: JobContext) -> None:
        self._services = services
        self._store = services.stores.broadcast_deliveries
        self._job_context = job_context
        self._job = job_context.job

    async def run(self) -> JobResult:
        """Advance the broadcast until it ends, is paused, or has to wait."""
        job_context, job, store = self._job_context, self._job, self._store
        await store.recover_recipients(job)
        while not job_context.is_stopping:
            job_context.receive_pending_messages()
            work = await store.load_work(job)
            if not (broadcast := work.broadcast):
                if not await store.delete_recipients(job):
                    return JobDone()
            elif work.is_workspace_paused:
                return Paused()
            elif work.needs_transition:
                await store.update_status(job)
            elif broadcast.status == "scheduled":
                return Reschedule(work.due_in_seconds, progressed=True)
            elif broadcast.status != "sending":
                return JobDone()
            elif work.audience_cursor is not None:
                await self._add_recipients(broadcast, work.audience_cursor)
            elif work.due_contacts:
                if result := await self._admit_recipients(broadcast, work):
                    return result
            elif not await job_context.receive_messages(_IDLE_SECONDS):
                return Reschedule(_RECHECK_SECONDS, progressed=True)
        return Reschedule(0, progressed=True)

    async def _add_recipients(self, broadcast: Broadcast, cursor: str) -> None:
        services, scope = self._services, self._job.scope
        condition = await matching.load_condition(services, scope, broadcast.segment_id)
        query = ContactScanQuery(
            connection_id=broadcast.connection_id,
            cursor=cursor or None,
            limit=matching.SCAN_BATCH_SIZE,
        )
        page = await matching.scan_matching_contacts(services, scope, condition, query)
        # Short transactions let the writes of live conversations in between.
        for start in range(0, len(page.data), _AUDIENCE_BATCH_SIZE):
            contacts = page.data[start : start + _AUDIENCE_BATCH_SIZE]
            await self._store.add_recipients(self._job, contacts, cursor)
        await self._store.add_recipients(self._job, [], page.next_cursor)

    async def _admit_recipients(
        self, broadcast: Broadcast, work: BroadcastWork
    ) -> JobResult | None:
        """Admit `work.due_contacts`. Return a result if the provider makes the job wait."""
        services = self._services
        resolved = await services.connection_cache.get(self._job.scope, broadcast.connection_id)
        if not resolved:
            return Reschedule(_RECHECK_SECONDS)
        targets: dict[str, Address | RecipientOutcome | None] = {}
        retry_seconds = 0.0
        try:
            for contact in work.due_contacts:
                if reason := get_exclusion_reason(
                    resolved.connection, broadcast, contact, services.clock.now()
                ):
                    targets[contact.id] = RecipientOutcome("skipped", reason)
                elif contact.id in work.group_contact_ids:
                    targets[contact.id] = RecipientOutcome("skipped", "no_private_chat")
                elif contact.conversation_id:
                    targets[contact.id] = None
                else:
                    targets[contact.id] = await self._open_private_chat(resolved, contact)
        except ChannelError as error:
            if error.failure == "revoked":
                await connections.mark_revoked(services, resolved, error.message)
            retry_seconds = error.retry_after or _RECHECK_SECONDS
        await self._store.admit_recipients(self._job, targets)
        return await self._wait_for_provider(retry_seconds) if retry_seconds else None

    async def _wait_for_provider(self, seconds: float) -> JobResult:
        """Wait in memory, since an outcome would wake a rescheduled job early."""
        deadline = trio.current_time() + min(seconds, _MAX_PROVIDER_WAIT_SECONDS)
        while not self._job_context.is_stopping and trio.current_time() < deadline:
            await self._job_context.receive_messages(max(0, deadline - trio.current_time()))
        return Reschedule(0, progressed=True)

    async def _open_private_chat(
        self, resolved: ResolvedConnection, contact: Contact
    ) -> Address | RecipientOutcome:
        """Return the chat of a contact who has none. Raises a `ChannelError` that is transient."""
        if not resolved.connection.posts_replies:
            return Address(contact.external_id)
        provider = self._services.channels[resolved.connection.provider]
        try:
            return await provider.open_dm(resolved.token, contact.external_id)
        except Unsupported:
            return RecipientOutcome("skipped", "no_private_chat")
        except ChannelError as error:
            if error.failure not in ("blocked", "rejected"):
                raise
            return RecipientOutcome("failed", "no_private_chat", error.message)
