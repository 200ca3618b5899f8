"""Structured output: asking for JSON that fits a schema, and checking a model's answer."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from zupflow.core import limits
from zupflow.core.agents.turns import Message, Stop, UserMessage
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.formats.schemas import Schema
from zupflow.core.records import Json

OutputRetries = Annotated[int, Meta(ge=0, le=5)]

INVALID_OUTPUT_EVENT = "output.invalid"

_FEEDBACK_PREFIX = "[Your answer was rejected.] "
_CODE_FENCE = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_STOP_ERRORS = {
    "length": "It was cut off at the token limit.",
    "refusal": "The model refused to answer.",
}


class OutputCheck(Struct, frozen=True):
    """An answer's JSON `text` and its `value`, or else the `error` that makes it invalid."""

    text: str = ""
    value: Any = None
    error: str | None = None


def validate_output_schema(source: Json, field: str) -> None:
    """Raise `ValidationError` for `field` unless all of the schema `source` can be enforced."""
    if json_codec.is_too_deep(source) or (
        json_codec.measure_size(source) > limits.MAX_OUTPUT_SCHEMA_BYTES
    ):
        raise ValidationError.from_field(
            field,
            f"Exceeds the limit of {limits.MAX_OUTPUT_SCHEMA_BYTES} bytes or "
            f"{limits.MAX_JSON_DEPTH} nesting levels.",
        )
    schema = Schema(source)
    if schema.compile_error:
        raise ValidationError.from_field(field, schema.compile_error)
    if schema.unchecked_patterns:
        raise ValidationError.from_field(
            field,
            f"The pattern {schema.unchecked_patterns[0][:100]!r} cannot be checked. Use at most "
            f"{limits.MAX_SCHEMA_PATTERNS} short patterns, without lookaround or backreferences.",
        )


def build_output_instructions(schema: Json | None) -> str:
    """Return the instructions that ask for an answer that fits `schema`, or "" without one.

    A native mode needs them too, since some servers use the schema only to constrain sampling.
    """
    if schema is None:
        return ""
    return (
        "Your final answer must be JSON alone, with no other text. It must fit this JSON Schema:\n"
        + json_codec.encode(schema)
    )


def check_output(
    find_error: Callable[[Any], str | None], text: str, stop: Stop = "end"
) -> OutputCheck:
    """Return the JSON in the answer `text` that `find_error` accepts, or why there is none.

    The JSON may be in a code fence or surrounded by prose, and a string may lack its quotes.
    """
    if stop != "end":
        return OutputCheck(error=_STOP_ERRORS[stop])
    for candidate in _iterate_candidates(text):
        try:
            value = json_codec.decode(candidate.encode(), object)
        except ValidationError:
            continue
        if json_codec.is_too_deep(value):
            return OutputCheck(error=f"It is nested over {limits.MAX_JSON_DEPTH} levels deep.")
        error = find_error(value)
        return OutputCheck(error=error) if error else OutputCheck(candidate, value)
    if not text.strip() or find_error(text.strip()):
        return OutputCheck(error="It is not valid JSON.")
    return OutputCheck(json_codec.encode(text.strip()), text.strip())


def _iterate_candidates(text: str) -> Iterator[str]:
    yield text.strip()
    if len(fenced_blocks := _CODE_FENCE.findall(text)) == 1:
        yield fenced_blocks[0].strip()
    # From the first bracket to the last, so that part of a broken document is never accepted.
    if starts := [index for bracket in "{[" if (index := text.find(bracket)) >= 0]:
        yield text[min(starts) : max(map(text.rfind, "}]")) + 1]


def build_feedback(error: str) -> UserMessage:
    """Return the message that asks the model to correct an answer that had `error`."""
    return UserMessage(
        f"{_FEEDBACK_PREFIX}{error}\nAnswer again, with JSON alone that fits the schema."
    )


def is_feedback(message: Message) -> bool:
    """Return whether `message` is from `build_feedback`."""
    return isinstance(message, UserMessage) and message.text.startswith(_FEEDBACK_PREFIX)
