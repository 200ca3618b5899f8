"""`AgUiEncoder`, which produces the events of one AG-UI run in a valid order."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from zupflow.core.ag_ui.run_input import AgUiFunction, AgUiMessage, AgUiRunInput, AgUiToolCall
from zupflow.core.formats import json_codec
from zupflow.core.records import Json

PROTOCOL_VERSION = "1.0"


class AgUiEncoder:
    """Buffers events, and mirrors the client's list of messages.

    Nothing that the client already has is sent again, so replaying a run after a broken
    connection is harmless. Only a snapshot of the whole list can retract text.
    """

    def __init__(self, run_input: AgUiRunInput) -> None:
        self._ids = {"threadId": run_input.thread_id, "runId": run_input.run_id}
        self._events: list[Json] = []
        self._open_id: str | None = None
        self._open_chunks: list[str] = []  # not yet joined to the open message's content
        self._index_messages(run_input.messages)
        self.is_finished = False
        self._emit_event("RUN_STARTED", **self._ids, protocolVersion=PROTOCOL_VERSION)

    def _index_messages(self, messages: Sequence[AgUiMessage]) -> None:
        self.messages = {message.id: replace(message) for message in messages}
        self._call_ids = {call.id for message in messages for call in message.tool_calls or ()}
        self._result_call_ids = {message.tool_call_id for message in messages}

    def take_events(self) -> list[Json]:
        """Return and clear the buffered events."""
        events, self._events = self._events, []
        return events

    def _emit_event(self, event_type: str, **fields: Any) -> None:
        present_fields = {name: value for name, value in fields.items() if value is not None}
        self._events.append({"type": event_type, **present_fields})

    def append_text(self, message_id: str, text: str, metadata: Json | None = None) -> None:
        """Append `text` to the assistant message `message_id`, and leave that message open."""
        if self._open_id != message_id:
            self.close_text()
            self._open_id = message_id
            self.messages.setdefault(
                message_id, AgUiMessage(message_id, "assistant", "", metadata=metadata)
            )
            self._emit_event(
                "TEXT_MESSAGE_START", messageId=message_id, role="assistant", metadata=metadata
            )
        if text:
            self._open_chunks.append(text)
            self._emit_event("TEXT_MESSAGE_CONTENT", messageId=message_id, delta=text)

    def close_text(self) -> None:
        """End the open message, if there is one."""
        if self._open_id:
            self.messages[self._open_id].content = self.get_text(self._open_id)
            self._emit_event("TEXT_MESSAGE_END", messageId=self._open_id)
            self._open_id, self._open_chunks = None, []

    def get_text(self, message_id: str) -> str:
        """Return the text that the client has of `message_id`."""
        text = self.messages[message_id].text if message_id in self.messages else ""
        return text + "".join(self._open_chunks) if message_id == self._open_id else text

    def complete_text(self, message_id: str, text: str, metadata: Json | None = None) -> None:
        """Make `text` the whole content of `message_id`, and end that message."""
        if not text.startswith(self.get_text(message_id)):
            self.retract_text(message_id)
        remainder = text[len(self.get_text(message_id)) :]
        if remainder or (metadata and message_id not in self.messages):
            self.append_text(message_id, remainder, metadata)
        if self._open_id == message_id:
            self.close_text()

    def retract_text(self, message_id: str) -> None:
        """Remove `message_id` from the client's messages, if it has any text."""
        if self.get_text(message_id):
            self.close_text()
            self.send_snapshot([item for item in self.messages.values() if item.id != message_id])

    def send_snapshot(self, messages: Sequence[AgUiMessage]) -> None:
        """Replace the client's messages with `messages`."""
        self._index_messages(messages)
        self._emit_event("MESSAGES_SNAPSHOT", messages=messages)

    def assume_call(self, call_id: str) -> None:
        """Record that an earlier response has sent the call `call_id`."""
        self._call_ids.add(call_id)

    def send_call(self, message_id: str, call_id: str, name: str, arguments: Json) -> None:
        """Send a tool call of the assistant message `message_id`, unless the client has it."""
        if call_id in self._call_ids:
            return
        self.close_text()
        self._call_ids.add(call_id)
        function = AgUiFunction(name, json_codec.encode(arguments))
        message = self.messages.setdefault(message_id, AgUiMessage(message_id, "assistant"))
        call = AgUiToolCall(call_id, "function", function)
        message.tool_calls = [*(message.tool_calls or ()), call]
        self._emit_event(
            "TOOL_CALL_START", toolCallId=call_id, toolCallName=name, parentMessageId=message_id
        )
        self._emit_event("TOOL_CALL_ARGS", toolCallId=call_id, delta=function.arguments)
        self._emit_event("TOOL_CALL_END", toolCallId=call_id)

    def send_result(self, call_id: str, content: str) -> None:
        """Send the result of `call_id`, if the client has the call and no result."""
        if call_id in self._result_call_ids or call_id not in self._call_ids:
            return
        self._result_call_ids.add(call_id)
        message_id = f"{call_id}_result"
        self.messages[message_id] = AgUiMessage(message_id, "tool", content, tool_call_id=call_id)
        self._emit_event(
            "TOOL_CALL_RESULT",
            messageId=message_id,
            toolCallId=call_id,
            content=content,
            role="tool",
        )

    def send_activity(self, message_id: str, activity_type: str, content: Json) -> None:
        """Create or replace the activity message `message_id`."""
        self._emit_event(
            "ACTIVITY_SNAPSHOT", messageId=message_id, activityType=activity_type, content=content
        )

    def finish_run(
        self,
        *,
        interrupts: Sequence[Json] = (),
        pending_call_ids: Sequence[str] = (),
        is_cancelled: bool = False,
        result: Any = None,
        usage: list[Json] | None = None,
    ) -> None:
        """Send `RUN_FINISHED`. `interrupts` take precedence over `pending_call_ids`."""
        outcome: Json = {"type": "cancelled" if is_cancelled else "success"}
        if interrupts:
            outcome = {"type": "interrupt", "interrupts": interrupts}
        elif pending_call_ids:
            outcome["pendingToolCallIds"] = pending_call_ids
        self.close_text()
        self.is_finished = True
        self._emit_event("RUN_FINISHED", **self._ids, outcome=outcome, result=result, usage=usage)

    def fail_run(self, code: str, message: str) -> None:
        """Send `RUN_ERROR`."""
        self.close_text()
        self.is_finished = True
        self._emit_event("RUN_ERROR", message=message, code=code)
