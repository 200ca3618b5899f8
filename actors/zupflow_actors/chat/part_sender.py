"""`PartSender`, which posts the files and text parts of one outbox item."""

from collections.abc import Sequence
from functools import partial

import trio
from msgspec.structs import replace

from zupflow.core.chat.channels import (
    Address,
    ChannelError,
    OutgoingMessage,
    Part,
    Unsupported,
    UploadedFile,
)
from zupflow.core.chat.conversations import OutboxItem, OutgoingPost, TrackedPost
from zupflow.core.errors import NotFound
from zupflow.core.files.records import FileReference
from zupflow.ports.channels import ChannelProvider
from zupflow.ports.objects import StorageError
from zupflow.services.context import Services
from zupflow.services.files import storage
from zupflow.services.outages import retry_during_outage
from zupflow_actors.chat.broadcast_gate import BroadcastGate
from zupflow_actors.chat.send_throttle import SendThrottle
from zupflow_actors.runtime.job_context import JobContext

REPORT_TIMEOUT_SECONDS = 60
"""How long to wait for the delivery report of a post whose response was lost."""
_REPORT_POLL_SECONDS = 2


class PartSender:
    """Posts parts in order and saves the progress, so that a later attempt repeats none."""

    def __init__(
        self,
        services: Services,
        job_context: JobContext,
        provider: ChannelProvider,
        throttle: SendThrottle,
    ) -> None:
        self._services = services
        self._store = services.stores.outgoing
        self._job_context = job_context
        self._provider = provider
        self._throttle = throttle
        self._broadcast_gate = BroadcastGate(
            services,
            job_context,
            provider.limits.posts_per_second,
            throttle.send_times,
            throttle.sleep_without_permit,
        )

    async def render_message(self, message: OutgoingMessage) -> list[Part]:
        """Split `message` into parts, without blocking the event loop."""
        scope = self._job_context.job.scope
        return await self._services.cpu.run(scope, "render", self._provider.render, message)

    async def post_parts(
        self,
        outgoing: OutboxItem,
        post: OutgoingPost,
        parts: Sequence[FileReference | Part],
        token: str,
    ) -> None:
        """Post the unsent `parts` of `outgoing`, and dequeue it. Raises `ChannelError`."""
        provider, job = self._provider, self._job_context.job
        address = Address(outgoing.moved_to) if outgoing.moved_to else outgoing.address
        if post.to_person:
            address = await provider.open_dm(token, outgoing.moved_to or post.to_person)
        limits = provider.limits
        is_private = outgoing.direct or post.to_person
        if not parts:
            await self._store.finish_message(job, outgoing, "The message has no content to send.")
        indexes = outgoing.resend.part_indexes if outgoing.resend else range(len(parts))
        for index in indexes:
            if index < outgoing.parts_sent:
                continue
            outgoing.parts_sent, part = index, parts[index]
            if limits.reports_delivery:
                part = await self._build_tracked_part(outgoing, token, part)
            if isinstance(part, FileReference):
                await self._post_file(outgoing, token, address, part)
            elif not await self._was_posted(outgoing, token, address, part):
                await self._post_part(outgoing, token, address, part)
            outgoing.parts_sent += 1
            outgoing.tried_at, outgoing.upload_id, outgoing.is_in_flight = None, "", False
            is_complete = index == indexes[-1]
            await self.record_sent(outgoing, is_complete=is_complete)
            if is_complete:
                self._services.metrics.record(job.scope, "messages_sent", provider.name)
            interval = limits.chat_interval if is_private else limits.group_interval
            await self._throttle.sleep_without_permit(0 if limits.chat_burst else interval)

    async def _build_tracked_part(
        self, outgoing: OutboxItem, token: str, part: FileReference | Part
    ) -> Part:
        """Return `part` with its callback ID. A file is uploaded, or else replaced by a notice."""
        callback_id = outgoing.build_callback_id(outgoing.parts_sent)
        if isinstance(part, Part):
            return replace(part, id=callback_id)
        try:
            await self._upload_file(outgoing, token, part)
        except (ChannelError, NotFound, StorageError) as error:
            return replace(
                (await self._render_file_notice(outgoing, part, error))[0], id=callback_id
            )
        return Part(callback_id, "", "", upload=UploadedFile(outgoing.upload_id, part))

    async def record_sent(self, outgoing: OutboxItem, *, is_complete: bool) -> None:
        """Save the progress of `outgoing` despite an outage, or its part would be sent again."""
        save_progress = self._store.finish_message if is_complete else self._store.save_progress
        await retry_during_outage(partial(save_progress, self._job_context.job, outgoing))

    async def _was_posted(
        self, outgoing: OutboxItem, token: str, address: Address, part: Part
    ) -> bool:
        if outgoing.tried_at is None:
            return False
        if self._provider.limits.reports_delivery:
            post_id = await self._wait_for_report(part.id)
        else:
            try:
                post_id = await self._provider.find_post(token, address, part, outgoing.tried_at)
            except Unsupported:
                return False
        outgoing.post_ids += (post_id,) if post_id else ()
        return bool(post_id)

    async def _wait_for_report(self, callback_id: str) -> str | None:
        """Return the post ID from a report on `callback_id`, or None if none arrives in time."""
        deadline = trio.current_time() + REPORT_TIMEOUT_SECONDS
        while True:
            post_id = await self._store.find_reported_post_id(self._job_context.job, callback_id)
            if post_id or trio.current_time() >= deadline:
                return post_id
            await self._throttle.sleep_without_permit(_REPORT_POLL_SECONDS)

    async def _post_part(
        self, outgoing: OutboxItem, token: str, address: Address, part: Part
    ) -> None:
        limits = self._provider.limits
        if limits.chat_burst:
            await self._throttle.wait_for_chat_limit(outgoing.chat_key)
        await self._acquire_post_slot(outgoing)
        previous_tried_at = outgoing.tried_at
        if limits.reports_delivery:
            outgoing.tracked_post = TrackedPost(outgoing.parts_sent)
        if previous_tried_at is None and (self._provider.finds_posts or limits.reports_delivery):
            # After a crash, `tried_at` makes the next owner search for the post before resending.
            outgoing.tried_at = self._services.clock.now()
            await self._store.save_progress(self._job_context.job, outgoing)
        self._job_context.check_lease()
        try:
            post_id = await self._provider.post(token, address, part)
        except ChannelError as error:
            if error.failure != "lost":
                outgoing.tried_at = previous_tried_at
            await self._broadcast_gate.record_failure(outgoing, error)
            raise
        outgoing.post_ids += (post_id,)
        if limits.reports_delivery:
            outgoing.tracked_post = TrackedPost(outgoing.parts_sent, post_id)

    async def _post_file(
        self, outgoing: OutboxItem, token: str, address: Address, file: FileReference
    ) -> None:
        """Post `file`. If that is impossible, post a notice, so that the text is still sent."""
        await self._acquire_post_slot(outgoing)
        try:
            await self._transfer_file(outgoing, token, address, file)
        except (ChannelError, NotFound, StorageError, Unsupported) as error:
            await self._broadcast_gate.record_failure(outgoing, error)
            for part in await self._render_file_notice(outgoing, file, error):
                if not await self._was_posted(outgoing, token, address, part):
                    await self._post_part(outgoing, token, address, part)

    async def _render_file_notice(
        self, outgoing: OutboxItem, file: FileReference, error: Exception
    ) -> list[Part]:
        """Return the notice that replaces `file`. Raises `error` if a retry could succeed."""
        if isinstance(error, ChannelError) and error.failure != "rejected":
            raise error
        outgoing.file_error = f"A file was not sent. {error}".strip()
        text = f"[The file {file.name} could not be sent.]"
        return await self.render_message(OutgoingMessage(f"{outgoing.id}-file", text, "plain"))

    async def _transfer_file(
        self, outgoing: OutboxItem, token: str, address: Address, file: FileReference
    ) -> None:
        content = await self._upload_file(outgoing, token, file)
        if content is None:
            await self._provider.share_file(token, address, file, outgoing.upload_id)
        else:
            await self._provider.post_file(token, address, file, content)

    async def _upload_file(
        self, outgoing: OutboxItem, token: str, file: FileReference
    ) -> bytes | None:
        """Set `outgoing.upload_id`, or return the content if the provider has no `upload_file`."""
        job = self._job_context.job
        await self._services.stores.files.get_file(job.scope, file.id)
        if not outgoing.upload_id:
            content = await storage.read_object(self._services, job.scope, file.id)
            self._job_context.check_lease()
            try:
                outgoing.upload_id = await self._provider.upload_file(token, file, content)
            except Unsupported:
                return content
            # After a crash or a lost response, the next attempt shares the same upload.
            await self._store.save_progress(job, outgoing)
        return None

    async def _acquire_post_slot(self, outgoing: OutboxItem) -> None:
        """Wait until the next part of `outgoing` may be posted. See `BroadcastGate.claim_post`."""
        if outgoing.broadcast:
            await self._broadcast_gate.claim_post(
                outgoing, self._throttle.wait_for_connection_limit
            )
        else:
            await self._throttle.wait_for_connection_limit()
