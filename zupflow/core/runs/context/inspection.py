"""The inspector: rebuilding the request of a past turn with the function that built it."""

from typing import Literal

from msgspec import Struct

from zupflow.core.agents.records import Agent
from zupflow.core.agents.turns import AssistantMessage, Message, ToolMessage, ToolSpec
from zupflow.core.errors import NotFound
from zupflow.core.records import Json
from zupflow.core.runs import client_tools
from zupflow.core.runs.context.requests import build_request, read_request_size
from zupflow.core.runs.records import Snapshot, StoredEvent
from zupflow.core.runs.setup import Toolset
from zupflow.core.runs.transcript import COMPACTED_EVENT, SessionHistory, Transcript

_UNANSWERED_NOTE = "No model has answered this request, and it may not have been sent."
_UNRECORDED_NOTE = "An earlier version of Zupflow made this request, and may have trimmed it."
_CHANGED_NOTE = "This differs from what was sent, as when an earlier run has since been erased."


class RunRecording(Struct, frozen=True):
    """The stored data from which, with its toolset, the requests of a run are built."""

    snapshot: Snapshot
    entries: list[StoredEvent]
    history: SessionHistory
    agent: Agent
    model_name: str  # of the agent version's model, or empty if that was deleted


class RequestToolCall(Struct):
    id: str
    name: str
    arguments: Json


class RequestMessage(Struct, omit_defaults=True):
    role: Literal["user", "assistant", "tool"]
    content: str
    tool_calls: list[RequestToolCall] = []
    tool_call_id: str | None = None
    is_error: bool = False


class TurnRequest(Struct, kw_only=True):
    """What a model was sent in one turn, before it was encoded in its provider's format."""

    turn: int
    model: str
    instructions: str  # the agent's, followed by `context` and any description of `output_schema`
    messages: list[RequestMessage]
    tools: list[ToolSpec]
    output_schema: Json | None
    context: str
    summary: str | None  # which one of `messages` holds, in place of earlier ones
    compaction: Json | None  # the data of the run's latest `context.compacted` event
    exact: bool  # whether its size equals the size that was recorded with the answer
    note: str | None  # why it is not `exact`


def _find_answer(entries: list[StoredEvent], turn: int) -> StoredEvent | None:
    for entry in entries:
        if entry.event.type == "message.assistant" and entry.event.data["turn"] == turn:
            return entry
    return None


def rebuild_request(recording: RunRecording, toolset: Toolset, turn: int) -> TurnRequest:
    """Return the request of `turn`, which may be the one after the last answered turn.

    Raises:
        NotFound: The run has no such turn.
    """
    snapshot, entries, run = recording.snapshot, recording.entries, recording.snapshot.run
    if answer := _find_answer(entries, turn):
        entries = entries[: answer.event.sequence - 1]
    elif turn != run.turns + 1 or snapshot.calls or run.output is not None:
        raise NotFound("turn", str(turn))
    transcript = Transcript(recording.history, snapshot.position)
    transcript.extend(entries)
    if declaration := client_tools.read_declaration(entries):
        toolset = client_tools.offer_client_tools(toolset, declaration)
    request = build_request(recording.agent, run, toolset, transcript)
    note = _explain_difference(answer, request.size)
    compactions = [entry.event.data for entry in entries if entry.event.type == COMPACTED_EVENT]
    return TurnRequest(
        turn=turn,
        model=answer.event.data["model"] if answer else recording.model_name,
        instructions=request.instructions,
        messages=[_describe_message(message) for message in request.messages],
        tools=request.tools,
        output_schema=request.output_schema,
        context="\n\n".join(transcript.context),
        summary=transcript.summary.text if transcript.summary else None,
        compaction=compactions[-1] if compactions else None,
        exact=not note,
        note=note,
    )


def _explain_difference(answer: StoredEvent | None, size: int) -> str | None:
    if not answer:
        return _UNANSWERED_NOTE
    if not (recorded_size := read_request_size(answer)):
        return _UNRECORDED_NOTE
    return None if recorded_size == size else _CHANGED_NOTE


def _describe_message(message: Message) -> RequestMessage:
    if isinstance(message, AssistantMessage):
        calls = [RequestToolCall(call.id, call.name, call.arguments) for call in message.calls]
        return RequestMessage("assistant", message.text, calls)
    if isinstance(message, ToolMessage):
        return RequestMessage("tool", message.text, [], message.call_id, message.is_error)
    return RequestMessage("user", message.text)
