"""Conversion between OpenAI chat completions requests and runs."""

from collections.abc import Iterator
from io import StringIO
from itertools import accumulate, takewhile
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from zupflow.core import limits
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import MAX_FILES_PER_MESSAGE, FileId, InlineFile
from zupflow.core.formats import json_codec
from zupflow.core.records import Json, Name, apply_patch
from zupflow.core.runs.chat_attachments import ChatFile, ChatImageUrl, parse_file, parse_image_url
from zupflow.core.runs.chat_completion_tools import (
    ChatToolCall,
    build_declaration,
    describe_result,
)
from zupflow.core.runs.records import (
    MAX_HISTORY_FILES,
    ClientToolResult,
    Delta,
    EarlierMessage,
    Event,
    NewRun,
)

RESTART_NOTICE = "\n\n[The answer was interrupted, and starts again.]\n\n"

_NOTE_PREFIX = "[Note from the chat application]\n"
_FUNCTIONS_MESSAGE = "The deprecated `functions` are never called. Use `tools`."


class ChatPart(Struct):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: ChatImageUrl | str | None = None
    file: ChatFile | None = None


class ChatCompletionMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ChatPart] | None = None
    refusal: str | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None


class ChatStreamOptions(Struct):
    include_usage: bool | None = None


class ChatJsonSchema(Struct):
    description: str | None = None
    schema: Json | None = None


class ChatResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: ChatJsonSchema | None = None


class _ResponseFormatField(Struct):
    """Gives a validation error the field's full path."""

    response_format: ChatResponseFormat


class ChatCompletionRequest(Struct):
    """Other fields, such as `temperature`, are accepted and ignored: the agent's model decides."""

    model: Name  # an agent's id or name
    messages: Annotated[
        list[ChatCompletionMessage], Meta(min_length=1, max_length=limits.MAX_EARLIER_MESSAGES)
    ]
    stream: bool | None = None
    stream_options: ChatStreamOptions | None = None
    user: str | None = None
    safety_identifier: str | None = None
    metadata: Json | None = None
    response_format: Json | None = None
    # These change the meaning of a request, so unsupported values are rejected.
    n: int | None = None
    tools: list[Any] | None = None
    functions: list[Any] | None = None
    function_call: Any = None
    tool_choice: Any = None
    modalities: list[str] | None = None
    logprobs: bool | None = None
    web_search_options: Json | None = None


def build_new_run(request: ChatCompletionRequest, history_characters: int) -> NewRun:
    """Return the run for `request`, with up to `history_characters` of its earlier messages.

    Raises:
        ValidationError: A field is unsupported, or the last message is not user text within the
            input limit.
    """
    for field, hint in _find_unsupported_fields(request):
        raise ValidationError.from_field(field, hint)
    notes: list[EarlierMessage] = []
    messages: list[EarlierMessage] = []
    last_message, calls_by_id = None, dict[str | None, ChatToolCall]()
    for index, message in enumerate(request.messages):
        text = _extract_text(message, f"messages[{index}]")
        calls_by_id |= {call.id: call for call in message.tool_calls or ()}
        if message.role == "tool":
            if not (call := calls_by_id.get(message.tool_call_id)):
                raise ValidationError.from_field(
                    f"messages[{index}].tool_call_id", "No earlier message has this tool call."
                )
            last_message = EarlierMessage("user", describe_result(call, text))
            messages.append(last_message)
        elif message.role in ("user", "assistant"):
            role: Literal["user", "assistant"] = "user" if message.role == "user" else "assistant"
            last_message = EarlierMessage(role, text, _list_file_ids(message))
            messages += [last_message] if text.strip() or last_message.file_ids else []
        elif text.strip():  # It informs the agent, and does not replace its instructions.
            notes.append(EarlierMessage("user", _NOTE_PREFIX + text))
    if not last_message or last_message.role != "user" or [last_message] != messages[-1:]:
        raise ValidationError.from_field(
            "messages", "The last message must have the role user or tool, and text or a file."
        )
    if len(last_message.text) > limits.MAX_INPUT_CHARACTERS:
        raise ValidationError.from_field(
            "messages", f"The last message exceeds {limits.MAX_INPUT_CHARACTERS} characters."
        )
    user = get_user(request)
    new_run = json_codec.convert(
        {"input": last_message.text, "user": user, "context": request.metadata}, NewRun
    )
    new_run.file_ids = last_message.file_ids
    new_run.history = notes + _select_recent_messages(messages[:-1], history_characters)
    if request.tools or request.tool_choice is not None:
        return apply_patch(new_run, build_declaration(request.tools or (), request.tool_choice))
    return new_run


def read_output_schema(request: ChatCompletionRequest, agent_schema: Json | None) -> Json | None:
    """Return the schema that `response_format` requests in place of `agent_schema`, if any.

    Raises `ValidationError` for the type `json_schema` without a schema.
    """
    fields = {"response_format": request.response_format or {}}
    response_format = json_codec.convert(fields, _ResponseFormatField).response_format
    if response_format.type != "json_schema":
        is_any_object = response_format.type == "json_object" and agent_schema is None
        return {"type": "object"} if is_any_object else None
    json_schema = response_format.json_schema
    if not json_schema or json_schema.schema is None:
        raise ValidationError.from_field(
            "response_format.json_schema.schema", "Required for the type json_schema."
        )
    description = {"description": json_schema.description} if json_schema.description else {}
    return description | json_schema.schema


def get_user(request: ChatCompletionRequest) -> str | None:
    """Return the end user that `request` names, or None."""
    return (request.safety_identifier or request.user or "").strip() or None


def read_tool_results(request: ChatCompletionRequest) -> list[ClientToolResult]:
    """Return the `tool` messages with which `request` ends."""
    messages = request.messages
    count = len(list(takewhile(lambda message: message.role == "tool", reversed(messages))))
    return [
        ClientToolResult(message.tool_call_id or "", _extract_text(message, f"messages[{index}]"))
        for index, message in enumerate(messages[len(messages) - count :], len(messages) - count)
    ]


def _find_unsupported_fields(request: ChatCompletionRequest) -> Iterator[tuple[str, str]]:
    # Beside the client's own functions, "none" refers to those. Alone it would forbid the agent's.
    if request.function_call not in (None, "auto", "none" if request.functions else None):
        yield "function_call", _FUNCTIONS_MESSAGE
    if request.n not in (None, 1):
        yield "n", f"Only n=1 is supported, not n={request.n}."
    if set(request.modalities or ()) - {"text"}:
        yield "modalities", "An agent answers in text only."
    if request.logprobs:
        yield "logprobs", "Log probabilities are not supported."
    if request.web_search_options is not None:
        yield "web_search_options", "Grant the agent a search tool instead."


def _extract_text(message: ChatCompletionMessage, field: str) -> str:
    if message.role == "function":
        raise ValidationError.from_field(f"{field}.role", _FUNCTIONS_MESSAGE)
    if not isinstance(message.content, list):
        return message.content or message.refusal or ""
    text_parts = [part for part in message.content if part.type in ("text", "refusal")]
    file_count = len(_list_file_ids(message))
    if len(text_parts) + file_count < len(message.content):
        raise ValidationError.from_field(
            f"{field}.content",
            "A part must be text or, in a user's message, an image_url or a file.",
        )
    if file_count > MAX_FILES_PER_MESSAGE:
        raise ValidationError.from_field(
            f"{field}.content", f"Has more than {MAX_FILES_PER_MESSAGE} images and files."
        )
    return "\n".join(part.text + part.refusal for part in text_parts)


def list_inline_files(request: ChatCompletionRequest) -> list[tuple[str, ChatPart, InlineFile]]:
    """Return the field path, the part and the source of each file of `request` that has no id."""
    inline_files = []
    for index, message in enumerate(request.messages):
        for part in _list_file_parts(message):
            field = f"messages[{index}].content"
            source = (
                parse_file(part.file, field) if part.file else parse_image_url(part.image_url or "")
            )
            if isinstance(source, InlineFile):
                inline_files.append((field, part, source))
    if len(inline_files) > MAX_HISTORY_FILES:
        raise ValidationError.from_field("messages", f"Has more than {MAX_HISTORY_FILES} files.")
    return inline_files


def _list_file_parts(message: ChatCompletionMessage) -> list[ChatPart]:
    if message.role != "user" or not isinstance(message.content, list):
        return []
    return [
        part
        for part in message.content
        if part.type in ("image_url", "file") and (part.file or part.image_url)
    ]


def _list_file_ids(message: ChatCompletionMessage) -> list[FileId]:
    """Return the id of each file part of `message`, which is empty until the file is stored."""
    return [
        FileId(part.file.file_id or "" if part.file else "") for part in _list_file_parts(message)
    ]


def _select_recent_messages(
    messages: list[EarlierMessage], max_characters: int
) -> list[EarlierMessage]:
    """Return the newest complete exchanges of `messages` that fit in `max_characters`."""
    fitting_count = sum(
        total <= max_characters
        for total in accumulate(len(message.text) for message in reversed(messages))
    )
    start = len(messages) - fitting_count
    while 0 < start < len(messages) and messages[start].role != "user":
        start += 1
    return messages[start:]


class AppendOnlyTextStream:
    """A run's text as an append-only stream, because chat clients cannot retract text."""

    def __init__(self) -> None:
        self._turn = 0
        # The text sent for this turn. Its position is the offset of the latest attempt.
        self._sent_text = StringIO()
        self._has_output = False

    def encode_item(self, item: Event | Delta) -> str:
        """Return the text to send for `item`, which may be empty."""
        if isinstance(item, Delta):
            if item.tentative:  # It may be reasoning. If it is not, the stored message has it.
                return ""
            self._start_turn(item.turn)
            # After a missed delta, the stored message supplies the remaining text.
            in_order = item.offset in (0, self._sent_text.tell())
            return self._write_text(item.offset, item.text) if in_order else ""
        if item.type != "message.assistant":
            return ""
        self._start_turn(item.data["turn"])
        return self._write_text(0, item.data["text"], is_complete=True)

    def append_notice(self, text: str) -> str:
        """Return `text` as a new paragraph of the stream."""
        self._start_turn(-1)
        return self._write_text(0, text)

    def _start_turn(self, turn: int) -> None:
        if turn != self._turn:
            self._turn, self._sent_text = turn, StringIO()

    def _write_text(self, offset: int, text: str, *, is_complete: bool = False) -> str:
        sent = self._sent_text
        sent.seek(offset)
        already_sent = sent.read(None if is_complete else len(text))
        sent.seek(offset)
        sent.write(text)
        if not text.startswith(already_sent):
            sent.truncate()
            return RESTART_NOTICE + sent.getvalue()
        separator = "\n\n" if text and self._has_output and not (offset or already_sent) else ""
        self._has_output = self._has_output or bool(text)
        return separator + text[len(already_sent) :]
