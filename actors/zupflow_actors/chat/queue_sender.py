"""`QueueSender`, which sends the queued replies of a connection's chats, and handles failures."""

from collections.abc import Callable
from contextlib import suppress

import trio

from zupflow import logs
from zupflow.core import jobs
from zupflow.core.chat import reply_window
from zupflow.core.chat.channels import ChannelError, OutgoingMessage, Part, Unsupported
from zupflow.core.chat.conversations import OutboxItem, OutgoingPost, PressAcknowledgement
from zupflow.core.errors import NotFound, UnavailableError, ZupflowError
from zupflow.core.files.records import FileReference
from zupflow.services.chat import connections
from zupflow.services.chat.connection_cache import ResolvedConnection
from zupflow.services.context import Services
from zupflow.services.outages import OUTAGE_RETRY_SECONDS
from zupflow_actors.chat.broadcast_gate import BroadcastPausedError
from zupflow_actors.chat.chat_rate_limiter import ChatRateLimiter
from zupflow_actors.chat.part_sender import PartSender
from zupflow_actors.chat.send_throttle import ActorStoppingError, SendThrottle
from zupflow_actors.runtime.job_context import JobContext, JobMessage

SEND_TIMEOUT_SECONDS = 24 * 3600
MAX_UNCONFIRMED_RESENDS = 8
_MAX_WAIT_SECONDS = 3600


class QueueDrained(JobMessage, frozen=True):
    """From a queue's task, as its last action. The queue may have unsent items in the database."""

    queue_key: str


class QueueSender:
    """The code of a connection actor's queue tasks."""

    def __init__(
        self,
        services: Services,
        job_context: JobContext,
        get_connection: Callable[[], ResolvedConnection],
        send_permits: trio.Semaphore,
        chat_rate_limiter: ChatRateLimiter,
    ) -> None:
        self._services = services
        self._store = services.stores.outgoing
        self._job_context = job_context
        self._get_connection = get_connection
        self._provider = provider = services.channels[get_connection().connection.provider]
        self._send_permits = send_permits
        self._throttle = SendThrottle(job_context, provider.limits, send_permits, chat_rate_limiter)
        self._part_sender = PartSender(services, job_context, provider, self._throttle)

    def stop(self) -> None:
        """Make every queue task exit once its request in flight has been recorded."""
        self._throttle.stop()

    async def drain_queue(self, queue_key: str, queue: list[OutboxItem]) -> None:
        """Send `queue` in order, release the permit that the caller took, and post `QueueDrained`.

        Raises:
            LeaseLostError: The connection's job has another owner.
        """
        try:
            for outgoing in queue:
                if isinstance(outgoing.content, PressAcknowledgement):
                    await self._send_receipt(outgoing, outgoing.content)
                elif not await self._send_post(outgoing, outgoing.content):
                    break
        except (ActorStoppingError, BroadcastPausedError, NotFound):
            pass
        except UnavailableError:
            await trio.sleep(OUTAGE_RETRY_SECONDS)
        self._send_permits.release()
        self._job_context.mailbox.post(QueueDrained(queue_key))

    async def _send_receipt(self, outgoing: OutboxItem, receipt: PressAcknowledgement) -> None:
        """Acknowledge a button press without retries, since a late acknowledgement expires."""
        provider, token, press = self._provider, self._get_connection().token, receipt.press
        with suppress(ChannelError, Unsupported):
            await provider.answer_press(token, press, receipt.text)
        if receipt.replacement:
            parts = await self._part_sender.render_message(
                OutgoingMessage(outgoing.id, receipt.replacement)
            )
            with suppress(ChannelError, Unsupported):
                await provider.edit(token, press.address, press.message_id, parts[0])
        await self._part_sender.record_sent(outgoing, is_complete=True)

    async def _send_post(self, outgoing: OutboxItem, post: OutgoingPost) -> bool:
        """Send `post` with retries. Return `False` if the rest of its queue must be reloaded."""
        job, failure_count, lost_response_count = self._job_context.job, 0, 0
        parts: list[FileReference | Part] | None = None
        if resend := outgoing.resend:
            await self._throttle.sleep_without_permit(resend.due_at - self._services.clock.now())
        while self._services.clock.now() < outgoing.created_at + SEND_TIMEOUT_SECONDS:
            resolved = self._get_connection()
            window_seconds = self._provider.limits.reply_window_seconds
            attempted_at = self._services.clock.now()
            try:
                if window_seconds and not await self._check_recipient(outgoing, post):
                    return False
                if parts is None:
                    parts = [
                        *post.message.files,
                        *await self._part_sender.render_message(post.message),
                    ]
                await self._part_sender.post_parts(outgoing, post, parts, resolved.token)
                return True
            except ChannelError as error:
                self._services.metrics.record(job.scope, "send_failures", error.failure)
                failure_count += 1
                lost_response_count += error.failure == "lost"
                if error.failure == "revoked":
                    await connections.mark_revoked(self._services, resolved, error.message)
                    return False
                if error.failure == "blocked":
                    await self._store.fail_queue(job, outgoing, error.message)
                    return False
                if error.failure == "window_closed":
                    await self._hold_or_fail(outgoing, attempted_at + window_seconds)
                    return False
                if (
                    error.failure in ("rejected", "opted_out")
                    or lost_response_count > MAX_UNCONFIRMED_RESENDS
                ):
                    opted_out = error.failure == "opted_out" and not post.to_person
                    await self._store.finish_message(
                        job, outgoing, error.message, opted_out=opted_out
                    )
                    return True
                await self._prepare_retry(outgoing, error, failure_count)
            except (ActorStoppingError, ZupflowError):
                raise
            except Exception as error:  # One unsendable message must not block its queue.
                logs.log_crash("message.unsendable", error, message_id=outgoing.id)
                await self._store.finish_message(
                    job, outgoing, "Sending failed. See the server's log."
                )
                return True
        await self._store.finish_message(job, outgoing, "It could not be sent within a day.")
        return True

    async def _check_recipient(self, outgoing: OutboxItem, post: OutgoingPost) -> bool:
        """Address `outgoing` to its recipient's current ID, and return whether to send it now."""
        recipient = await self._store.get_recipient(self._job_context.job, outgoing)
        outgoing.moved_to = recipient.chat_id
        if outgoing.tried_at is not None:  # It may have been posted, so its report decides.
            return True
        if recipient.has_earlier_item:
            return False
        if recipient.is_window_open or post.message.template:
            return True
        await self._hold_or_fail(outgoing)
        return False

    async def _hold_or_fail(self, outgoing: OutboxItem, max_window_end: float = 0) -> None:
        """Handle `outgoing` outside the reply window. See `OutgoingStore.hold_message`."""
        job = self._job_context.job
        if not outgoing.can_be_held:
            await self._store.finish_message(job, outgoing, reply_window.WINDOW_CLOSED_REASON)
        elif not self._get_connection().connection.reopen_template:
            await self._store.finish_message(job, outgoing, reply_window.NO_TEMPLATE_REASON)
        else:
            outgoing.tried_at = None
            await self._store.save_progress(job, outgoing)
            await self._store.hold_message(job, outgoing, max_window_end)

    async def _prepare_retry(
        self, outgoing: OutboxItem, error: ChannelError, failure_count: int
    ) -> None:
        job = self._job_context.job
        if error.failure == "migrated":
            outgoing.moved_to, old_id = error.new_chat_id, outgoing.address.chat_id
            await self._services.stores.inbox.move_conversation(
                job.scope, job.key, old_id, outgoing.moved_to
            )
        backoff_seconds = jobs.compute_backoff(
            failure_count, self._services.random.random(), max_seconds=60
        )
        await self._throttle.sleep_without_permit(
            min(error.retry_after or backoff_seconds, _MAX_WAIT_SECONDS)
        )
        # This raises `NotFound`, which ends the task, if `outgoing` was erased during the sleep.
        await self._store.save_progress(job, outgoing)
