"""AG-UI for a chat token.

An input becomes the visitor's message, button presses and tool results, so the connection's
quotas, flows and approval rules apply. The events show only what the widget would show.
"""

import hashlib
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec

from zupflow.core import limits
from zupflow.core.ag_ui import interrupts
from zupflow.core.ag_ui.chat_events import ChatTranslator, build_history
from zupflow.core.ag_ui.encoder import AgUiEncoder
from zupflow.core.ag_ui.interrupts import AgUiRunError
from zupflow.core.ag_ui.run_input import AgUiMessage, AgUiPart, AgUiResumeEntry, AgUiRunInput
from zupflow.core.chat import approvals
from zupflow.core.chat.conversations import ChatMessage, TranscriptQuery
from zupflow.core.chat.web_chat import (
    PRESS_PREFIX,
    ConversationStatus,
    Draft,
    VisitorDelivery,
    VisitorPress,
    VisitorRuns,
    VisitorText,
)
from zupflow.core.errors import Conflict, ValidationError
from zupflow.core.files.records import MAX_FILES_PER_MESSAGE, FileId, InlineFile
from zupflow.core.formats import json_codec
from zupflow.core.runs.records import ClientToolResult
from zupflow.services.ag_ui.streaming import EventBatches, stream_error, stream_events
from zupflow.services.chat import web_chat, web_client_tools, web_files, web_stream
from zupflow.services.chat.web_chat import VisitorSession
from zupflow.services.context import Services
from zupflow.services.files.inline import decode_base64
from zupflow.services.files.storage import Upload

ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 60
_THREAD_NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")
_ABANDONED_RESULT = "The user sent another message before this call returned."


def get_thread_name(run_input: AgUiRunInput) -> str:
    """Return the web chat thread for the `threadId` of `run_input`, which may be any text."""
    thread_id = run_input.thread_id
    return thread_id if _THREAD_NAME.fullmatch(thread_id) else _derive_key(thread_id)


def _derive_key(*values: str) -> str:
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:32]


async def run_thread(
    services: Services, session: VisitorSession, origin: str | None, run_input: AgUiRunInput
) -> EventBatches:
    """Commit what `run_input` asks for, and return the events that follow from it.

    Repeating an input has no further effect, and rejoins the conversation.

    Raises:
        Forbidden: It has tools, and the connection does not allow them.
        RateLimited: A daily quota is exhausted.
        ValidationError: A message or a tool is invalid.
    """
    thread = _VisitorThread(services, session, run_input)
    try:
        await thread.apply_input()
    except AgUiRunError as error:
        return stream_error(thread.encoder, error)
    return stream_events(thread.encoder, thread.follow_conversation(origin))


class _VisitorThread:
    def __init__(
        self, services: Services, session: VisitorSession, run_input: AgUiRunInput
    ) -> None:
        self._services, self._session, self._input = services, session, run_input
        self.encoder = AgUiEncoder(run_input)
        self._translator = ChatTranslator(self.encoder, run_input.run_id)
        self._transcript: list[ChatMessage] = []  # the latest messages, oldest first
        self._sent_count = 0  # of `_transcript`, that need not be sent
        self._awaited_keys: set[str] = set()  # of deliveries that are not in the transcript yet

    async def apply_input(self) -> None:
        query = TranscriptQuery(limit=limits.MAX_PAGE_SIZE, order="newest")
        state = await self._load_runs()
        page = await web_chat.get_transcript(self._services, self._session, query)
        self._transcript = page.data[::-1]
        indexes = {
            item.external_id: index
            for index, item in enumerate(self._transcript)
            if item.role == "contact"
        }
        text = await self._build_text(self._input.find_new_message())
        is_new = bool(text and text.key not in indexes)
        presses = self._build_presses(state, has_new_message=is_new)
        deliveries = {
            PRESS_PREFIX + press.key: VisitorDelivery(self._session.visitor, press=press)
            for press in presses
        } | ({text.key: VisitorDelivery(self._session.visitor, text=text)} if text else {})
        # Replies are sent from this input's first delivery on, or else from the visitor's last.
        own_indexes = [indexes.get(key, len(self._transcript)) for key in deliveries]
        self._sent_count = min(own_indexes, default=max(indexes.values(), default=0))
        if not self._input.messages and not self._input.resume:
            rendered_messages = web_chat.render_messages(
                self._services, self._session, self._transcript
            )
            self.encoder.send_snapshot(build_history(rendered_messages))
        await self._submit_results(state, has_new_message=is_new)
        for key, delivery in deliveries.items():
            if key not in indexes:
                await web_chat.receive_delivery(self._services, self._session, delivery)
                self._awaited_keys.add(key)

    async def _load_runs(self) -> VisitorRuns:
        session, store = self._session, self._services.stores.web_chat
        return await store.get_visitor_runs(
            session.resolved.scope, session.conversation_id, session.contact_id
        )

    async def _build_text(self, message: AgUiMessage | None) -> VisitorText | None:
        if tools := self._input.build_client_tools():
            await web_client_tools.validate_declaration(self._services, self._session, tools)
        if not message or any(item.id == message.id for item in self._transcript):
            return None
        key, parts = (
            _derive_key(self._input.thread_id, message.id, message.text),
            message.media_parts,
        )
        if len(parts) > MAX_FILES_PER_MESSAGE:
            raise ValidationError.from_field("messages", f"Has over {MAX_FILES_PER_MESSAGE} files.")
        text = json_codec.convert({"key": key, "text": message.text}, VisitorText)
        text.client_tools = tools
        if all(item.external_id != key for item in self._transcript):
            text.file_ids = [await self._upload_part(part) for part in parts]
            text.validate_fields()
        return text

    async def _upload_part(self, part: AgUiPart) -> FileId:
        file = part.parse_file()
        if not isinstance(file, InlineFile):
            return file
        if file.url:
            raise ValidationError.from_field("messages", "A chat takes no file by its URL.")
        upload = Upload(decode_base64(file.base64_data), file.content_type)
        return (await web_files.upload_file(self._services, self._session, file.name, upload)).id

    def _index_prompts(self) -> dict[str, ChatMessage]:
        """Return by call ID the messages that ask this visitor for a decision."""
        return {
            call_id: item
            for item in self._transcript
            if item.buttons
            and not item.approver
            and (call_id := approvals.parse_call_id(item.buttons[0].value))
        }

    def _build_presses(self, state: VisitorRuns, *, has_new_message: bool) -> list[VisitorPress]:
        """Return the resume's decisions as presses, which the conversation authorizes again."""
        prompts, entries = self._index_prompts(), self._input.resume or []
        open_ids = [
            interrupts.build_interrupt_id(pending)
            for pending in state.approvals
            if pending.call_id in prompts
        ]
        presses = []
        for entry in entries:
            if prompt := prompts.get(interrupts.get_call_id(entry)):
                presses += self._build_press(entry, prompt, entry.interrupt_id in open_ids)
            else:
                self._check_foreign_interrupt(entry, state)
        interrupts.require_complete_resume(entries, open_ids, has_new_message=has_new_message)
        return presses

    def _build_press(
        self, entry: AgUiResumeEntry, prompt: ChatMessage, is_open: bool
    ) -> list[VisitorPress]:
        answer = interrupts.parse_decision(entry)
        key = _derive_key(entry.interrupt_id, answer.decision)
        is_repeat = any(item.external_id == PRESS_PREFIX + key for item in self._transcript)
        self._translator.resume_call(answer.call_id)
        if is_open or is_repeat:
            return [VisitorPress(key, prompt.id, f"{answer.decision}:{answer.call_id}")]
        interrupts.check_closed_interrupt(entry, None)
        return []

    def _check_foreign_interrupt(self, entry: AgUiResumeEntry, state: VisitorRuns) -> None:
        """Raise `AgUiRunError` if `entry` tries to decide a call that the visitor was not asked."""
        if entry.status == "cancelled" or not entry.payload:
            return
        if all(pending.call_id != interrupts.get_call_id(entry) for pending in state.approvals):
            raise interrupts.build_unknown_interrupt_error(entry)
        raise AgUiRunError("forbidden", "You are not one of those who may decide this.")

    async def _submit_results(self, state: VisitorRuns, *, has_new_message: bool) -> None:
        provided = self._input.collect_tool_results()
        for run in state.runs:
            results = [
                provided.get(call.call_id)
                or ClientToolResult(call.call_id, _ABANDONED_RESULT, True)
                for call in run.pending_tool_calls
                if has_new_message or call.call_id in provided
            ]
            with suppress(Conflict):  # It has just expired, or a repeated request came first.
                if results:
                    await web_client_tools.submit_results(self._services, self._session, results)

    async def follow_conversation(self, origin: str | None) -> AsyncGenerator[None, None]:
        """Encode the conversation's replies, until it needs the visitor or is idle."""
        services, cursor = self._services, self._transcript[-1].id if self._transcript else None
        deadline = services.clock.now() + ACKNOWLEDGEMENT_TIMEOUT_SECONDS
        batches = web_stream.stream_conversation(services, self._session, origin, cursor)
        async with aclosing(batches):
            async for batch in batches:
                for update in batch:
                    if isinstance(update, Draft):
                        self._translator.translate_draft(update)
                    elif isinstance(update, ConversationStatus):
                        self._translator.translate_status(update)
                has_only_drafts = batch and all(isinstance(update, Draft) for update in batch)
                if not has_only_drafts and batch is not web_stream.IDLE_BATCH:
                    await self._finish_if_settled()
                is_overdue = self._awaited_keys and services.clock.now() > deadline
                if self.encoder.is_finished or is_overdue:
                    return
                yield

    async def _finish_if_settled(self) -> None:
        """The runs are read after this input's entries, and before the replies that end them."""
        await self._send_new_replies()
        if self._awaited_keys or not (state := await self._load_runs()).is_settled:
            return
        await self._send_new_replies()
        prompts = {call_id: item.text for call_id, item in self._index_prompts().items()}
        self._translator.finish_run(state, prompts)

    async def _send_new_replies(self) -> None:
        has_more = True
        while has_more:
            cursor = self._transcript[-1].id if self._transcript else None
            query = TranscriptQuery(cursor=cursor, limit=limits.MAX_PAGE_SIZE)
            page = await web_chat.get_transcript(self._services, self._session, query)
            self._transcript += page.data
            has_more = bool(page.next_cursor)
        unsent, self._sent_count = self._transcript[self._sent_count :], len(self._transcript)
        for message in web_chat.render_messages(self._services, self._session, unsent):
            self._translator.translate_message(message)
        for item in unsent:
            if item.role == "contact" and item.external_id in self._awaited_keys:
                self._awaited_keys.discard(item.external_id)
                if item.status == "refused":
                    code = item.reason or "refused"
                    raise AgUiRunError(code, f"The chat refused this input ({code}).")
