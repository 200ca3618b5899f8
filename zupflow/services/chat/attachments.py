"""Files in chats: storing and transcribing what contacts send, and finding what replies link."""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio
from msgspec.structs import replace

from zupflow import logs
from zupflow.core import ids
from zupflow.core.chat.channels import Attachment, ChannelError, Message, Unsupported
from zupflow.core.chat.connections import Notice
from zupflow.core.chat.conversations import ParticipantState, WaitingMessage
from zupflow.core.chat.step import ChatStep
from zupflow.core.errors import NotFound, UnavailableError, ZupflowError
from zupflow.core.files import links
from zupflow.core.files.records import File, FileId, FileOwner, FileReference, check_file_size
from zupflow.core.ids import AgentId
from zupflow.core.runs.records import Run
from zupflow.ports.models import ProviderError
from zupflow.ports.objects import StorageError
from zupflow.services.context import Services
from zupflow.services.files import storage
from zupflow.services.files.storage import Upload
from zupflow.services.files.transcription import transcribe_file

T = TypeVar("T")

_RETRY_DELAYS_SECONDS = (1, 4)
_MAX_RETRY_AFTER_SECONDS = 15
_TRANSIENT_FAILURES = ("rate_limited", "unavailable", "lost")


class AttachmentReceiver:
    """Stores the files of one admitted message.

    A step may be computed again, so each file's id is derived from the message, and a transcript is
    cached with its file.
    """

    def __init__(
        self, services: Services, token: str, step: ChatStep, participant: ParticipantState
    ) -> None:
        self._services, self._token, self._step = services, token, step
        self._participant = participant
        self._contact = step.get_contact(participant)
        self._chat_message = step.messages[-1]  # the one that admitting has just recorded
        self._notices: dict[Notice, None] = {}
        self._transcripts: list[str] = []

    async def receive_files(self, entry: WaitingMessage, *, is_for_agent: bool) -> bool:
        """Update `entry` and its transcript message with their files, and tell of each failure.

        Returns False if an agent has nothing to answer, since the notice is the answer.
        """
        message = entry.said
        assert isinstance(message, Message)
        attachments = [
            await self._receive_file(attachment, f"{message.key}/{index}", entry.received_at)
            if attachment.download_key
            else attachment
            for index, attachment in enumerate(message.attachments)
        ]
        text = "\n".join(filter(None, (message.text, *self._transcripts)))
        entry.said = replace(message, text=text, attachments=tuple(attachments))
        self._chat_message.text = "\n".join((*self._transcripts, self._chat_message.text))
        if not is_for_agent:  # An operator can listen to a recording, and a flow can accept it.
            self._notices.pop("voice_not_supported", None)
        for notice in self._notices:
            self._step.send_notice(self._participant, notice)
        has_readable_content = any(
            not (attachment.error or attachment.is_quote) for attachment in attachments
        )
        return bool(text or message.album or has_readable_content or not self._notices)

    async def _receive_file(
        self, attachment: Attachment, key: str, received_at: float
    ) -> Attachment:
        digest = hashlib.sha256(f"{self._step.conversation.id}/{key}".encode()).hexdigest()
        file_id = FileId(ids.get_id_lower_bound(FileId, received_at) + digest[:12])
        if attachment.file:  # Web chat has uploaded it.
            file_id = attachment.file.id
        scope, received = self._step.scope, replace(attachment, download_key="", file=None)
        try:
            file = (await self._services.stores.files.find_files(scope, [file_id])).get(file_id)
            file = file or await _retry(partial(self._download_file, attachment, file_id))
        except Unsupported:
            return received
        except (ChannelError, ZupflowError) as error:
            return self._record_failure(received, "file_failed", error)
        self._chat_message.files += (file.reference,)
        received = replace(received, file=file.reference)
        if not file.content_type.startswith("audio/"):
            return received
        connection = self._step.connection
        if not (model_id := connection.transcription_model_id):
            self._notices["voice_not_supported"] = None
            return replace(received, error="It was not transcribed.")
        try:
            transcript = await _retry(
                partial(transcribe_file, self._services, scope, file, model_id, connection.id)
            )
        except (ProviderError, StorageError, ZupflowError) as error:
            return self._record_failure(received, "voice_failed", error)
        if not transcript:
            return self._record_failure(received, "voice_failed", ValueError("It has no speech."))
        self._transcripts.append(transcript)
        return replace(received, is_transcribed=True)

    async def _download_file(self, attachment: Attachment, file_id: FileId) -> File:
        check_file_size(attachment.size)
        step, contact = self._step, self._contact
        owner = FileOwner(
            source="chat",
            user=contact.user,
            contact_id=contact.id,
            conversation_id=step.conversation.id,
        )
        provider = self._services.channels[step.connection.provider]
        async with provider.open_attachment(self._token, attachment) as chunks:
            upload = Upload(chunks, attachment.content_type)
            return await storage.store_file(
                self._services, step.scope, attachment.file_name, upload, owner, file_id
            )

    def _record_failure(
        self, attachment: Attachment, notice: Notice, error: Exception
    ) -> Attachment:
        """Record `error` for operators. The model and the contact learn only that it failed."""
        if isinstance(error, UnavailableError) and not isinstance(error.__cause__, StorageError):
            raise error  # The database is down, so the step is repeated.
        logs.warning("attachment.failed", conversation_id=self._step.conversation.id, notice=notice)
        self._chat_message.reason, self._notices[notice] = str(error), None
        outcome = "received" if notice == "file_failed" else "transcribed"
        return replace(attachment, error=f"It could not be {outcome}.")


async def _retry(operation: Callable[[], Awaitable[T]]) -> T:
    """Return the result of `operation`, which is repeated briefly after transient failures."""
    for delay_seconds in _RETRY_DELAYS_SECONDS:
        try:
            return await operation()
        except (ChannelError, ProviderError) as error:
            is_transient = (
                error.transient
                if isinstance(error, ProviderError)
                else error.failure in _TRANSIENT_FAILURES
            )
            if not is_transient or (error.retry_after or 0) > _MAX_RETRY_AFTER_SECONDS:
                raise
            await trio.sleep(error.retry_after or delay_seconds)
    return await operation()


async def resolve_file_links(
    services: Services, step: ChatStep, run: Run
) -> tuple[str, list[FileReference]]:
    """Return the output of `run` without its file links, and the linked files that it may send.

    These are the files of the run's user, except from other chats, and the uploads that the agent's
    instructions name. An id that a contact tells the agent therefore gives no access.
    """
    output = run.output or ""
    if not (file_ids := links.find_linked_file_ids(output)):
        return output, []
    files = (await services.stores.files.find_files(step.scope, file_ids)).values()
    instructions = ""
    if any(file.user is None for file in files):
        with suppress(NotFound):
            agent = await services.stores.agents.get_agent(step.scope, AgentId(run.agent_id))
            instructions = agent.instructions
    references = [
        file.reference
        for file in files
        if (file.user is None and file.id in instructions)
        or (file.user == run.user and file.conversation_id in (None, step.conversation.id))
    ]
    return links.remove_file_links(output, [file.id for file in references]), references
