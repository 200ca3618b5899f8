"""Provider-independent types of one model request (`Turn`) and its response (`Completion`)."""

import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, force_setattr

from zupflow.core.agents.content import Content, InlineMedia, join_text
from zupflow.core.formats import json_codec
from zupflow.core.formats.money import format_amount, parse_amount
from zupflow.core.limits import MAX_JSON_DEPTH
from zupflow.core.records import Json

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""The tool names that every provider accepts."""

_MAX_TOKENS = 2**31
_MAX_IMAGE_COST_RATIO = 4  # of the most expensive model's image to a typical one


class ToolSpec(Struct, frozen=True):
    """A tool as offered to the model. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Json


class ModelCall(Struct, frozen=True):
    """A tool call that the model requested."""

    id: str  # assigned by the provider; empty if it assigned none
    name: str
    arguments: Json
    fault: str | None = None  # why it must not run, such as truncated arguments
    opaque: Any = None


class _ContentMessage(Struct, frozen=True):
    """Base of the messages. `parts` may be given as one string, and is stored as a tuple."""

    if TYPE_CHECKING:  # Each subclass declares the field at its own position.

        @property
        def parts(self) -> Content: ...

    def __post_init__(self) -> None:
        if type(parts := self.parts) is not tuple:
            force_setattr(self, "parts", (parts,) if isinstance(parts, str) else tuple(parts))

    @property
    def text(self) -> str:
        """The text of all parts."""
        return join_text(self.parts)


class UserMessage(_ContentMessage, frozen=True):
    """Input from the user or the calling application."""

    parts: Content


class AssistantMessage(_ContentMessage, frozen=True):
    """An earlier response of the model."""

    parts: Content
    calls: Sequence[ModelCall] = ()
    opaque: Any = None  # the provider's reasoning, as JSON that is sent back unchanged


class ToolMessage(_ContentMessage, frozen=True):
    """The result of the call `call_id` to the tool `name`."""

    call_id: str
    name: str
    parts: Content
    is_error: bool = False

    @property
    def content(self) -> str:
        """The text of the result."""
        return self.text


Message = UserMessage | AssistantMessage | ToolMessage


class Turn(Struct, frozen=True, kw_only=True):
    """One request to a model. `options` holds provider-specific request fields."""

    model: str
    instructions: str
    shared_characters: int = 0  # at the start of `instructions`, equal in every run of the agent
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    max_output_tokens: int | None = None
    options: Json = {}
    output_schema: Json | None = None  # for a native JSON mode; `instructions` also state it
    # After this long without data, fail with a transient error. Another model is waiting.
    idle_timeout_seconds: float | None = None
    requires_tool_call: bool = False  # The model must call one of `tools`, and not answer.


class Usage(Struct, frozen=True):
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0  # reasoning included
    cached_tokens: int = 0  # read from the provider's cache
    cache_write_tokens: int = 0  # written to it, where the provider reports that
    cost: str | None = None  # in USD; None if any of the tokens had no price

    @property
    def total_tokens(self) -> int:
        """The input and output tokens."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        if self.cost is not None and other.cost is not None:
            cost: str | None = format_amount(parse_amount(self.cost) + parse_amount(other.cost))
        else:
            unpriced, priced = (self, other) if self.cost is None else (other, self)
            cost = None if unpriced.total_tokens else priced.cost
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            cost,
        )


Stop = Literal["end", "length", "refusal"]


class Completion(Struct, frozen=True):
    """A model's response to a `Turn`. `opaque` is its reasoning, to be sent back later."""

    text: str = ""
    calls: Sequence[ModelCall] = ()
    usage: Usage = Usage()
    stop: Stop = "end"
    opaque: Any = None
    model: str | None = None  # the name of the model that answered, if not the turn's


def estimate_request_bytes(turn: Turn) -> int:
    """Return the approximate size of the request for `turn`, an upper bound on its input tokens."""
    media_correction = sum(
        _MAX_IMAGE_COST_RATIO * part.image_tokens - len(part.base64_data)
        for message in turn.messages
        for part in message.parts
        if type(part) is InlineMedia
    )
    json_bytes = len(msgspec.json.encode((turn.instructions, turn.tools, turn.messages)))
    return json_bytes + media_correction


def validate_turn(turn: Turn) -> None:
    """Raise `ValueError` if providers would reject `turn`, such as for a call with no result."""
    if not turn.model.strip():
        raise ValueError("The turn's model name is blank.")
    if not turn.messages or isinstance(turn.messages[-1], AssistantMessage):
        raise ValueError("A turn must end with the user's message or a tool's result.")
    _validate_tool_names(tuple([tool.name for tool in turn.tools]))
    if not _results_follow_calls(turn.messages):
        raise ValueError("Each tool call must be followed by exactly one result.")


@functools.lru_cache(256)  # Every turn of an agent's runs has the same tools.
def _validate_tool_names(names: tuple[str, ...]) -> None:
    seen_names: set[str] = set()
    for name in names:
        if name in seen_names or not TOOL_NAME.fullmatch(name):
            raise ValueError(f"The tool name {name[:80]!r} is repeated or not allowed.")
        seen_names.add(name)


def _results_follow_calls(messages: Sequence[Message]) -> bool:
    open_calls: list[str] = []
    for message in messages:
        if isinstance(message, ToolMessage):
            if message.call_id not in open_calls:
                return False
            open_calls.remove(message.call_id)
        elif open_calls:
            return False
        elif isinstance(message, AssistantMessage):
            open_calls = [call.id for call in message.calls]
    return not open_calls


def validate_completion(completion: Completion) -> None:
    """Raise `ValueError` if `completion` cannot be stored or its calls are unsafe to execute."""
    calls = completion.calls
    if not all(0 <= count < _MAX_TOKENS for count in astuple(completion.usage)[:-1]):
        raise ValueError(f"A usage token count is outside the range 0 to {_MAX_TOKENS - 1}.")
    if any(
        json_codec.sanitize_text(text) != text
        for text in (completion.text, *(call.id for call in calls))
    ):
        raise ValueError("The text or a call id contains NUL or a lone surrogate.")
    if not all(TOOL_NAME.fullmatch(call.name) for call in calls):
        raise ValueError(f"A tool call's name does not match {TOOL_NAME.pattern}.")
    if completion.stop != "end" and not all(call.fault for call in calls):
        raise ValueError("The response is incomplete, but has an executable tool call.")
    if json_codec.is_too_deep([completion.opaque, *(call.opaque for call in calls)]):
        raise ValueError(f"The reasoning is nested more than {MAX_JSON_DEPTH} levels deep.")
