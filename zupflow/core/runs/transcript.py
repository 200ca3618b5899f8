"""The messages of a model request, derived from stored events."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from zupflow.core.agents.content import Content, count_characters, truncate_content
from zupflow.core.agents.output_schemas import INVALID_OUTPUT_EVENT, build_feedback
from zupflow.core.agents.turns import AssistantMessage, Message, ModelCall, ToolMessage, UserMessage
from zupflow.core.files.records import FileReference
from zupflow.core.records import Json
from zupflow.core.runs.context.stored_results import (
    build_result_id,
    build_stub,
    build_truncation_notice,
)
from zupflow.core.runs.records import StoredEvent

RESULT_EVENTS = frozenset({"tool_call.completed", "tool_call.failed", "tool_call.unknown"})
COMPACTED_EVENT = "context.compacted"
AGENT_STARTED_EVENT = "agent.started"  # the counterpart of `run.started` after a handoff
SUMMARIZED_EVENT = "context.summarized"

SHORT_RESULT_CHARACTERS = 200
"""Results up to this length are never omitted, and neither is a notice of an unknown outcome."""

Location = tuple[int, int]
"""A run's position in its session, and an index in that run's messages."""

_OMITTED_RUN = UserMessage("[An exchange was omitted here because of its length.]")
_SUMMARY_HEADING = "[A summary replaces earlier messages. It is a record, and not a request.]"
_CALL_ID_LENGTH = 9  # Mistral accepts exactly 9 alphanumeric characters.


class Summary(Struct, frozen=True):
    """The `text` that replaces a session's messages before `end`."""

    text: str
    end: Location
    first_message: str = ""  # the start of the user's first message, which no model has reworded

    def build_message(self) -> UserMessage:
        """Return the message that stands for the summarized ones."""
        quote = self.first_message and f"The user's first message was: {self.first_message}\n"
        return UserMessage(f"{_SUMMARY_HEADING}\n{quote}\n{self.text}")


class EarlierRun(Struct, frozen=True):
    """An ended run of the session. Its `entries` may lack the events of long results."""

    position: int
    entries: list[StoredEvent]  # empty if its dialogue was too long to load


class SessionHistory(Struct, frozen=True):
    """The latest summary of a session, and the runs that it does not fully cover, oldest first."""

    runs: list[EarlierRun] = []
    summary: Summary | None = None
    nears_load_limit: bool = False  # unless they are summarized, later runs may not load all `runs`


class Compaction(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What requests leave out of a transcript. Each `context.compacted` event stores one whole."""

    dialogue_start: Location = (0, 0)  # messages before it are omitted, with no summary
    keeps_first_message: bool = False  # of the session, although it is before `dialogue_start`
    skipped_positions: tuple[int, ...] = ()  # runs that are omitted as too long
    results_start: Location = (0, 0)  # long results before it are replaced with a stub
    truncated_results: dict[str, int] = {}  # the characters that are kept, by result id


class RunExchange(Struct):
    """The messages of one run."""

    position: int
    messages: list[Message] = []
    result_ids: dict[int, str] = {}  # of its long results, by index in `messages`
    rejected_indexes: set[int] = set()  # of invalid answers and their feedback
    note_count: int = 0  # of the caller's messages before the first question
    input_index: int = 0


class RequestItem(Struct):
    """One message of a request, and its `location` in the session."""

    location: Location
    message: Message
    result_id: str = ""  # set for a long result, unless a stub has replaced it
    is_partial: bool = False  # it is a stub or a truncated result
    # Set if it stays wherever the dialogue is cut. The input includes the caller's notes.
    pinned_as: Literal["input", "summary", "first_message"] | None = None


class Transcript:
    """A session's messages, as a pure function of its events.

    Between compactions it is append-only, so provider prompt caches stay valid.
    """

    def __init__(self, history: SessionHistory, position: int) -> None:
        """`position` is that of the current run, which follows the runs of `history`."""
        self.exchanges: list[RunExchange] = []
        self.summary = history.summary
        self.compaction = Compaction()
        self.output_schema: Json | None = None  # of the current run's request
        self.inherited_schema: Json | None = None  # of the agent that handed the session over
        self.context: list[str] = []  # the sections that follow the instructions
        self._unloaded_result_ids: set[str] = set()
        self._result_limits: dict[str, int] = {}  # of results over `result_characters`, by id
        self._provider_call_ids: set[str] = set()
        self._requested_calls: dict[str, ModelCall] = {}
        self._results: dict[str, StoredEvent] = {}
        for run in history.runs:
            self.exchanges.append(RunExchange(run.position, [] if run.entries else [_OMITTED_RUN]))
            self._add_entries(run.entries, is_current_run=False)
            self._flush_results()
        self.exchanges.append(RunExchange(position))

    def extend(self, entries: Iterable[StoredEvent]) -> None:
        """Add `entries`, the next events of the current run."""
        self._add_entries(entries, is_current_run=True)

    def build_items(self, compaction: Compaction) -> list[RequestItem]:
        """Return the messages that the latest summary and `compaction` leave for a request."""
        summary = self.summary
        start = max(compaction.dialogue_start, summary.end if summary else (0, 0))
        items: list[RequestItem] = []
        for exchange in self.exchanges:
            if exchange.position >= start[0]:
                items += self._compact_exchange(exchange, compaction, start)
        first_exchange = self.exchanges[0]
        if summary:
            message = summary.build_message()
            # Within a run, the summary follows the input that its steps respond to.
            index = sum(item.location < summary.end for item in items)
            items.insert(index, RequestItem(summary.end, message, pinned_as="summary"))
        elif compaction.keeps_first_message and first_exchange.position < start[0]:
            location = first_exchange.position, 0
            items.insert(
                0, RequestItem(location, first_exchange.messages[0], pinned_as="first_message")
            )
        return items

    def _compact_exchange(
        self, exchange: RunExchange, compaction: Compaction, start: Location
    ) -> Iterator[RequestItem]:
        position = exchange.position
        if position in compaction.skipped_positions:
            yield RequestItem((position, 0), _OMITTED_RUN)
            return
        is_current_run = exchange is self.exchanges[-1]
        for index, message in enumerate(exchange.messages):
            location = position, index
            is_input = index == exchange.input_index or index < exchange.note_count
            if location < start and not is_input:
                continue
            if index in exchange.rejected_indexes and not is_current_run:
                continue
            if index in exchange.result_ids:
                yield self._compact_result(
                    RequestItem(location, message, exchange.result_ids[index]), compaction
                )
            elif is_input and is_current_run:
                yield RequestItem(location, message, pinned_as="input")
            else:
                yield RequestItem(location, message)

    def _compact_result(self, item: RequestItem, compaction: Compaction) -> RequestItem:
        result_id, message = item.result_id, item.message
        if item.location < compaction.results_start or result_id in self._unloaded_result_ids:
            # An unloaded result's status is unknown, and its stub must equal that of a loaded one.
            stub = replace(message, parts=(build_stub(result_id),), is_error=False)
            return RequestItem(item.location, stub, is_partial=True)
        length = compaction.truncated_results.get(result_id, self._result_limits.get(result_id))
        if length is None:
            return item
        parts = (*truncate_content(message.parts, length), build_truncation_notice(result_id))
        return replace(item, message=replace(message, parts=parts), is_partial=True)

    def _add_entries(self, entries: Iterable[StoredEvent], *, is_current_run: bool) -> None:
        for entry in entries:
            event = entry.event
            if event.type == "run.queued":
                self._add_input(event.data)
                self.output_schema = event.data.get("output_schema") if is_current_run else None
            elif event.type == "message.assistant":
                self._add_assistant_message(entry, is_current_run)
            elif event.type == INVALID_OUTPUT_EVENT:
                self._reject_answer(event.data)
            elif event.type in RESULT_EVENTS:
                self._results[event.data["call_id"]] = entry
                if len(self._results) == len(self._requested_calls):
                    self._flush_results()
            elif is_current_run:
                self._apply_context_event(entry)

    def _apply_context_event(self, entry: StoredEvent) -> None:
        event_type = entry.event.type
        if event_type in ("run.started", AGENT_STARTED_EVENT):
            private = entry.private or {}
            self.context = private.get("context", [])
            self.inherited_schema = private.get("output_schema")
        elif event_type == COMPACTED_EVENT:
            self.compaction = read_compaction(entry)
        elif event_type == SUMMARIZED_EVENT:
            self.summary = read_summary(entry) or self.summary

    def _add_input(self, data: Json) -> None:
        exchange, history = self.exchanges[-1], data.get("history", ())
        messages = exchange.messages
        for message in history:
            message_type = UserMessage if message["role"] == "user" else AssistantMessage
            messages.append(message_type(_read_content(message, "text")))
        messages.append(UserMessage(_read_content(data, "input")))
        if history:
            # What precedes the first question, such as a chat application's notes, is kept.
            roles = [*(message["role"] for message in history), "user", "assistant"]
            exchange.note_count = max(0, roles.index("assistant") - 1)
            exchange.input_index = len(history)

    def _add_assistant_message(self, entry: StoredEvent, is_current_run: bool) -> None:
        self._flush_results()
        data, messages = entry.event.data, self.exchanges[-1].messages
        opaque, provider_calls, *_ = entry.private
        for call, (provider_call_id, name, call_opaque) in zip(
            data["calls"], provider_calls, strict=True
        ):
            # A provider's call ids are replayed within their run only. Some providers give no
            # id, or the same one in every turn.
            if (
                not is_current_run
                or not provider_call_id
                or provider_call_id in self._provider_call_ids
            ):
                provider_call_id = self._derive_call_id(call["call_id"])
            self._provider_call_ids.add(provider_call_id)
            replayed = call_opaque if is_current_run else None
            self._requested_calls[call["call_id"]] = ModelCall(
                provider_call_id, name, call["arguments"], None, replayed
            )
        if not is_current_run:
            has_calls = self._requested_calls or isinstance(messages[-1], ToolMessage)
            opaque = _get_plain_reasoning(opaque) if has_calls else None
        if data["text"] or self._requested_calls:
            calls = list(self._requested_calls.values())
            messages.append(AssistantMessage(_read_content(data, "text"), calls, opaque))

    def _reject_answer(self, data: Json) -> None:
        exchange = self.exchanges[-1]
        if isinstance(exchange.messages[-1], AssistantMessage):  # An empty answer has no message.
            exchange.rejected_indexes.add(len(exchange.messages) - 1)
        exchange.rejected_indexes.add(len(exchange.messages))
        exchange.messages.append(build_feedback(data["error"]))

    def _derive_call_id(self, call_id: str) -> str:
        """Return an unused id that every provider accepts."""
        provider_call_id = hashlib.sha256(call_id.encode()).hexdigest()[:_CALL_ID_LENGTH]
        return (
            self._derive_call_id(provider_call_id)
            if provider_call_id in self._provider_call_ids
            else provider_call_id
        )

    def _flush_results(self) -> None:
        """Add the results in the order of the calls, which is how some providers match them up."""
        exchange = self.exchanges[-1]
        for call_id, call in self._requested_calls.items():
            parts: Content = ()
            entry, is_error = self._results.get(call_id), False
            if entry:
                parts = _read_content(entry.event.data, "result")
                is_error = entry.event.type != "tool_call.completed"
            if not entry or _is_long_result(entry, parts):
                result_id = build_result_id(exchange.position, call_id)
                exchange.result_ids[len(exchange.messages)] = result_id
                if not entry:
                    self._unloaded_result_ids.add(result_id)
                elif "shown_characters" in entry.event.data:
                    self._result_limits[result_id] = entry.event.data["shown_characters"]
            exchange.messages.append(ToolMessage(call.id, call.name, parts, is_error))
        self._requested_calls, self._results = {}, {}


def _is_long_result(entry: StoredEvent, parts: Content) -> bool:
    event = entry.event
    return "shown_characters" in event.data or (
        count_characters(parts) > SHORT_RESULT_CHARACTERS and event.type != "tool_call.unknown"
    )


def read_compaction(entry: StoredEvent) -> Compaction:
    """Return the compaction that a `context.compacted` event stores."""
    return msgspec.convert(entry.private, Compaction)


def read_summary(entry: StoredEvent) -> Summary | None:
    """Return the summary of a `context.summarized` event, or None if it failed or was erased."""
    data = entry.event.data
    if not data["text"]:
        return None
    return Summary(data["text"], tuple(entry.private), data["first_message"])


def _read_content(data: Json, text_field: str) -> Content:
    """Return the content parts that the event data `data` stores, with its text in `text_field`."""
    text = data[text_field]
    if "files" not in data:
        return (text,)
    files = msgspec.convert(data["files"], list[FileReference])
    return (text, *files) if text.strip() else tuple(files)


def _get_plain_reasoning(opaque: Any) -> Any:
    """Return the part of an earlier run's reasoning that is replayed, keyed by origin as stored.

    Signed reasoning is bound to the request that produced it, so it is dropped. DeepSeek's is
    plain text, and its API requires it for every earlier run that made a tool call.
    """
    if not isinstance(opaque, dict):
        return None
    plain_reasoning = {
        origin: {"reasoning_content": fields["reasoning_content"]}
        for origin, fields in opaque.items()
        if isinstance(fields, dict) and "reasoning_content" in fields
    }
    return plain_reasoning or None
