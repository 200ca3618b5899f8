"""Translation of what a web chat visitor may see to AG-UI's events."""

from collections.abc import Iterable, Mapping

from zupflow.core.ag_ui import interrupts
from zupflow.core.ag_ui.encoder import AgUiEncoder
from zupflow.core.ag_ui.run_events import format_tool_name
from zupflow.core.ag_ui.run_input import AgUiMessage
from zupflow.core.chat.web_chat import (
    ConversationStatus,
    Draft,
    ShownMessage,
    ToolActivity,
    VisitorRuns,
)
from zupflow.core.records import Json

PROGRESS_ACTIVITY = "zupflow:progress"
_HIDDEN_RESULT = "The call has ended."


def build_history(messages: Iterable[ShownMessage]) -> list[AgUiMessage]:
    """Return the transcript `messages` without approval prompts, which are interrupts."""
    return [
        AgUiMessage(
            message.id,
            "user" if message.role == "visitor" else "assistant",
            message.text,
            metadata=_build_metadata(message),
        )
        for message in messages
        if not message.approval
    ]


def _build_metadata(message: ShownMessage) -> Json | None:
    fields = {
        "author": message.role if message.role in ("person", "system") else None,
        "format": None if message.format == "markdown" else message.format,
        "buttons": message.buttons,
        "media": message.media,
    }
    present_fields = {name: value for name, value in fields.items() if value}
    return {"zupflow": present_fields} if present_fields else None


class ChatTranslator:
    """Writes a conversation's updates to `encoder`. `response_id` makes draft IDs unique."""

    def __init__(self, encoder: AgUiEncoder, response_id: str) -> None:
        self._encoder = encoder
        self._response_id = response_id
        self._draft_ids: dict[str, str] = {}  # by run ID
        self._draft_count = 0
        self._open_calls: dict[str, ToolActivity | None] = {}  # sent without a result

    def resume_call(self, call_id: str) -> None:
        """Record that the client has the call `call_id`, and awaits its end."""
        self._encoder.assume_call(call_id)
        self._open_calls[call_id] = None

    def translate_draft(self, draft: Draft) -> None:
        """Encode a chunk of a reply."""
        if draft.restart:
            self._encoder.retract_text(self._draft_ids.get(draft.run_id, ""))
            self._draft_count += 1
            message_id = f"{draft.run_id}_{self._response_id}_{self._draft_count}"
            self._draft_ids[draft.run_id] = message_id
            self._end_calls(())
        if draft.text and draft.run_id in self._draft_ids:
            self._encoder.append_text(self._draft_ids[draft.run_id], draft.text)

    def translate_status(self, status: ConversationStatus) -> None:
        """Encode the calls in flight by their labels, without arguments or results."""
        for activity in status.activity:
            call_id = activity.call_id
            self._encoder.send_call(call_id, call_id, activity.label, {})
            has_progress = activity.progress is not None or activity.message
            if has_progress and self._open_calls.get(call_id) != activity:
                fields = {"progress": activity.progress, "message": activity.message}
                content = {name: value for name, value in fields.items() if value is not None}
                content["toolCallId"] = call_id
                self._encoder.send_activity(f"{call_id}_progress", PROGRESS_ACTIVITY, content)
            self._open_calls[call_id] = activity

    def _end_calls(self, pending_ids: Iterable[str]) -> None:
        for call_id in sorted(self._open_calls.keys() - set(pending_ids)):
            del self._open_calls[call_id]
            self._encoder.send_result(call_id, _HIDDEN_RESULT)

    def translate_message(self, message: ShownMessage) -> None:
        """Encode a stored reply. An agent's takes the place of its draft."""
        if message.role == "visitor" or message.approval:
            return
        message_id = message.id
        if message.role == "agent" and message.run_id and message_id not in self._encoder.messages:
            self._end_calls(())
            message_id = self._pop_draft_id(message.run_id, message.text) or message_id
        self._encoder.complete_text(message_id, message.text, _build_metadata(message))

    def _pop_draft_id(self, run_id: str, text: str) -> str | None:
        """Return this response's draft of `run_id`, or an earlier one's that `text` continues."""
        draft_id = self._draft_ids.pop(run_id, None)
        last = next(reversed(self._encoder.messages.values()), None)
        if not draft_id and last and last.id.startswith(run_id) and text.startswith(last.text):
            return last.id
        return draft_id

    def finish_run(self, state: VisitorRuns, prompts: Mapping[str, str]) -> None:
        """End the stream. `prompts` has the text of each approval that the visitor may decide."""
        for run_id in self._draft_ids.keys() - {run.id for run in state.runs}:
            self._encoder.retract_text(self._draft_ids[run_id])  # The run ended without a reply.
        self._end_calls(pending.call_id for pending in state.approvals)
        client_calls = [call for run in state.runs for call in run.pending_tool_calls]
        for call in client_calls:
            self._encoder.send_call(call.call_id, call.call_id, call.tool, call.arguments)
        for pending in state.approvals:
            if pending.call_id in prompts:
                name = format_tool_name(pending.app, pending.tool)
                self._encoder.send_call(pending.call_id, pending.call_id, name, pending.arguments)
        self._encoder.finish_run(
            interrupts=[
                interrupts.build_interrupt(pending, prompts[pending.call_id])
                if pending.call_id in prompts
                else interrupts.build_waiting_interrupt(pending)
                for pending in state.approvals
            ],
            pending_call_ids=[call.call_id for call in client_calls],
        )
