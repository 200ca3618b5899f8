"""The base class and helpers shared by the three provider wire formats."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from io import StringIO
from typing import Any, ClassVar

from msgspec.structs import replace

from zupflow.adapters.models.inline_reasoning import ModelTraits
from zupflow.core.agents.content import Content, prepend_text
from zupflow.core.agents.models import THINKING_BUDGET_FIELDS, get_thinking_budget
from zupflow.core.agents.turns import (
    TOOL_NAME,
    Completion,
    ModelCall,
    Stop,
    ToolMessage,
    Turn,
    Usage,
)
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.core.runs.drafts import RETRACT_DRAFT, TENTATIVE_DRAFT
from zupflow.ports.models import ProviderAccess

_MIN_THINKING_BUDGET = 1024
_STOP_ERROR_MESSAGES = {
    "length": "The answer was cut off at the token limit. Call again with less.",
    "refusal": "The provider stopped the answer.",
}

_MIN_SEPARATELY_CACHED_CHARACTERS = 1000


class _AnswerBuffer:
    """The chunks of an answer's text, which reach `on_text` in batches."""

    __slots__ = ("_on_text", "chunks", "flushed_count")

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self.chunks: list[str] = []
        self.flushed_count = 0  # of `chunks`

    def emit_text(self, text: str | None) -> None:
        """Record the chunk or draft signal `text`. A chunk is buffered until `flush_text`."""
        if text:
            self.chunks.append(text)
        elif text is RETRACT_DRAFT or text is TENTATIVE_DRAFT:
            self.flush_text()
            self._on_text(text)
            if text is RETRACT_DRAFT:
                self.chunks, self.flushed_count = [], 0

    def flush_text(self) -> None:
        """Pass the buffered chunks to `on_text` as one."""
        if chunks := self.chunks[self.flushed_count :]:
            self.flushed_count += len(chunks)
            self._on_text("".join(chunks))


class ModelExchange(ABC):
    """One turn in one wire format: builds the request and accumulates the response.

    The conversation comes last in `body`, so each request of a run has the previous one as a
    prefix. Methods that read the response raise `ProviderError` for a reported error, and
    `ValidationError` for malformed data.
    """

    route: ClassVar[str]

    def __init__(
        self,
        access: ProviderAccess,
        turn: Turn,
        on_text: Callable[[str], None],
        traits: ModelTraits,
    ) -> None:
        self.headers: dict[str, str] = {}
        self._access, self._turn, self._has_output_format = access, turn, False
        self.body = self.build_request_body(access, turn)
        self.is_complete = False  # whether the entire response has been read
        # whether the provider has announced a block that it generates without streaming it
        self.has_hidden_output = False
        # A helper can store these methods without creating a reference cycle, which would keep the
        # whole conversation in memory until the next garbage collection.
        self._answer = _AnswerBuffer(on_text)
        self.emit_text, self.flush_text = self._answer.emit_text, self._answer.flush_text

    @abstractmethod
    def build_request_body(self, access: ProviderAccess, turn: Turn) -> Json:
        """Return the JSON body that requests `turn` from the provider of `access`."""

    @abstractmethod
    def read_event(self, data: bytes) -> None:
        """Process the `data` of one server-sent event."""

    @abstractmethod
    def read_response_body(self, data: bytes) -> None:
        """Process `data`, the complete body of a non-streaming response."""

    @abstractmethod
    def build_completion(self) -> Completion:
        """Return the completion for the response that was read."""

    def repair_request(self, error_message: str) -> bool:
        """Apply a known fix for `error_message` to the request, and return whether one applied."""
        return False

    def remove_output_format(self) -> bool:
        """Remove the native output format from the request, and return whether it had one."""
        if not self._has_output_format:
            return False
        self._has_output_format = False
        self.body = self.build_request_body(self._access, replace(self._turn, output_schema=None))
        return True

    def add_output_format(self, body: Json, path: str, value: Json) -> None:
        """Set `value` at the dotted `path` of `body`, keeping the options beside it."""
        name, _, nested_name = path.partition(".")
        options = body.get(name) if isinstance(body.get(name), dict) else {}
        body[name] = {**(options or {}), nested_name: value} if nested_name else value
        self._has_output_format = True

    @property
    def text(self) -> str:
        """The response text emitted so far."""
        return "".join(self._answer.chunks)

    @property
    def has_flushed_text(self) -> bool:
        """Whether `on_text` has received the start of the answer."""
        return self._answer.flushed_count > 0


def fit_thinking_budget(options: Json, max_tokens: int) -> Json:
    """Return `options` with a thinking budget below `max_tokens`, as Anthropic's models require.

    A budget that is too large is lowered to half of `max_tokens`. Thinking is turned off if even
    the minimum budget does not fit.
    """
    if get_thinking_budget(options) < max_tokens:
        return options
    fitted_options, budget = dict(options), max(_MIN_THINKING_BUDGET, max_tokens // 2)
    for option_name, field_name in THINKING_BUDGET_FIELDS.items():
        option = options.get(option_name)
        if isinstance(option, dict) and field_name in option:
            fitted_options[option_name] = option | {field_name: budget}
            if budget >= max_tokens:
                del fitted_options[option_name]
    return fitted_options


def build_usage(
    input_tokens: int | None,
    output_tokens: int | None,
    total_tokens: int | None,
    cached_tokens: int | None,
    cache_write_tokens: int | None = None,
) -> Usage:
    """Return the usage for the reported counts, with any surplus in `total_tokens` as output.

    Gemini and xAI count reasoning only in `total_tokens`, and bill it as output.
    """
    input_tokens, output_tokens = input_tokens or 0, output_tokens or 0
    unattributed_tokens = max(0, (total_tokens or 0) - input_tokens - output_tokens)
    return Usage(
        input_tokens,
        output_tokens + unattributed_tokens,
        cached_tokens or 0,
        cache_write_tokens or 0,
    )


def append_text_field(fields: Json, name: str, chunk: str) -> None:
    """Append `chunk` to `fields[name]` in a buffer, to avoid copying the accumulated text."""
    if not isinstance(current_value := fields.get(name), StringIO):
        fields[name] = StringIO()
        fields[name].write(str(current_value or ""))
    fields[name].write(chunk)


def finalize_text_fields(fields: Json) -> Json:
    """Return `fields` with the buffers of `append_text_field` converted to strings."""
    return {
        name: value.getvalue() if isinstance(value, StringIO) else value
        for name, value in fields.items()
    }


def parse_tool_call(
    call_id: str, name: str, arguments: str, stop: Stop, opaque: Any = None
) -> ModelCall:
    """Return a call that is safe to store and replay.

    Its `fault` is set if `name` or the JSON text `arguments` is invalid, or `stop` is not `end`.
    """
    error_message = _STOP_ERROR_MESSAGES.get(stop)
    try:
        parsed_arguments = json_codec.decode(arguments.strip().encode() or b"{}", dict)
    except ValidationError:
        parsed_arguments, error_message = (
            {},
            error_message or "They are not a complete JSON object.",
        )
    if not TOOL_NAME.fullmatch(name):  # Replayed unchanged, it would fail every later turn.
        name, error_message = sanitize_name(name), "No tool has this name."
    return ModelCall(call_id, name, parsed_arguments, error_message, opaque)


def sanitize_name(name: str) -> str:
    """Return `name` restricted to the characters and length that providers accept."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"


def format_tool_result(result: ToolMessage) -> Content:
    """Return the parts of `result`, marking an error in the text for APIs with no error flag."""
    return prepend_text("Error: ", result.parts) if result.is_error else result.parts


def encode_cached_instructions(turn: Turn, cache_control: Any) -> list[Json]:
    """Return the instructions as text blocks, with a cache breakpoint before the run's context.

    The context differs between users, who can then still share the cached instructions.
    """
    index = turn.shared_characters
    shared, rest = turn.instructions[:index], turn.instructions[index:]
    if len(shared.strip()) < _MIN_SEPARATELY_CACHED_CHARACTERS or not rest.strip():
        return [{"type": "text", "text": turn.instructions, "cache_control": cache_control}]
    return [
        {"type": "text", "text": shared, "cache_control": cache_control},
        {"type": "text", "text": rest},
    ]
