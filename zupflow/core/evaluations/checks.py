"""Checks: the conditions under which a run of a case passes."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from zupflow.core.agents import output_schemas
from zupflow.core.agents.output_schemas import OutputCheck
from zupflow.core.errors import ValidationError
from zupflow.core.evaluations.replays import MAX_DIVERGENCES, is_json_equal
from zupflow.core.formats import json_codec
from zupflow.core.formats.money import Amount, parse_amount
from zupflow.core.formats.schemas import Schema
from zupflow.core.formats.truncation import truncate_text
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import ApiInput, Json, Name
from zupflow.core.runs.records import Run

MAX_CHECKS = 50
MAX_TEXT_CHARACTERS = 10_000
_MAX_QUOTED_CHARACTERS = 200

Text = Annotated[
    str, Meta(min_length=1, max_length=MAX_TEXT_CHARACTERS, pattern=json_codec.NOT_BLANK)
]


class _BaseCheck(ApiInput, tag_field="type", kw_only=True, omit_defaults=True):
    @property
    def type_name(self) -> str:
        """The value of the `type` field."""
        return str(self.__struct_config__.tag)


class _ToolCheck(_BaseCheck, kw_only=True):
    tool: Name
    app: Name | None = None
    arguments: Json = {}  # that a call must have, at any depth; it may have others


class ToolCalledCheck(_ToolCheck, tag="tool_called", kw_only=True):
    times: Annotated[int, Meta(ge=1)] | None = None  # exactly; by default at least once


class ToolNotCalledCheck(_ToolCheck, tag="tool_not_called", kw_only=True):
    pass


class TextCheck(_BaseCheck, tag="text", kw_only=True):
    contains: Text | None = None  # this and `not_contains` ignore case
    not_contains: Text | None = None
    equals: Text | None = None
    matches: Text | None = None  # a regular expression


class SchemaCheck(_BaseCheck, tag="schema", kw_only=True):
    schema: Json


class CostCheck(_BaseCheck, tag="cost", kw_only=True):
    max: Amount


class TurnsCheck(_BaseCheck, tag="turns", kw_only=True):
    max: Annotated[int, Meta(ge=1)]


class DivergencesCheck(_BaseCheck, tag="divergences", kw_only=True):
    max: Annotated[int, Meta(ge=0, lt=MAX_DIVERGENCES)] = 0


class RubricCheck(_BaseCheck, tag="rubric", kw_only=True):
    rubric: Text
    min_score: Annotated[int, Meta(ge=1, le=5)] = 4


DeterministicCheck = (
    ToolCalledCheck
    | ToolNotCalledCheck
    | TextCheck
    | SchemaCheck
    | CostCheck
    | TurnsCheck
    | DivergencesCheck
)
Check = DeterministicCheck | RubricCheck
Checks = Annotated[list[Check], Meta(max_length=MAX_CHECKS)]


class CheckResult(Struct, frozen=True, kw_only=True):
    type: str
    passed: bool
    message: str = ""  # why it failed, or the grader's reason
    score: int | None = None  # of a rubric, from 1 to 5
    model_labelled: bool = False  # whether a model decided it
    grader_model: str | None = None


def validate_checks(checks: Sequence[Check], path: str = "checks") -> None:
    """Raise `ValidationError` for a field under `path` if one of `checks` cannot be evaluated."""
    for index, check in enumerate(checks):
        field = f"{path}[{index}]"
        if isinstance(check, SchemaCheck):
            output_schemas.validate_output_schema(check.schema, f"{field}.schema")
        elif isinstance(check, _ToolCheck) and json_codec.is_too_deep(check.arguments):
            raise ValidationError.from_field(f"{field}.arguments", "Is nested too deeply.")
        elif isinstance(check, TextCheck) and check.matches:
            output_schemas.validate_output_schema({"pattern": check.matches}, f"{field}.matches")
        elif check == TextCheck():
            message = "Give at least one of contains, not_contains, equals and matches."
            raise ValidationError.from_field(field, message)


def evaluate_check(check: DeterministicCheck, run: Run, calls: Sequence[Json]) -> CheckResult:
    """Return the result of `check` for the completed `run`, whose model requested `calls`."""
    message = _find_failure(check, run, calls)
    return CheckResult(type=check.type_name, passed=not message, message=message or "")


def _find_failure(check: DeterministicCheck, run: Run, calls: Sequence[Json]) -> str | None:
    match check:
        case ToolCalledCheck() | ToolNotCalledCheck():
            return _find_call_failure(check, calls)
        case TextCheck():
            return _find_text_failure(check, run.output or "")
        case SchemaCheck():
            schema = Schema(check.schema, validate_formats=True)
            output: OutputCheck = output_schemas.check_output(schema.find_error, run.output or "")
            return output.error and f"The answer does not fit the schema. {output.error}"
        case CostCheck() if run.usage.cost is None:
            return "The cost is unknown, because the model has no prices."
        case CostCheck() if parse_amount(run.usage.cost or "0") > parse_amount(check.max):
            return f"The run cost {run.usage.cost} USD, and the maximum is {check.max}."
        case TurnsCheck() if run.turns > check.max:
            return f"The run took {run.turns} turns, and the maximum is {check.max}."
        case DivergencesCheck() if len(run.divergences) > check.max:
            tools = ", ".join(dict.fromkeys(item.tool for item in run.divergences))
            return f"Calls without a recorded result: {len(run.divergences)} ({tools})."
    return None


def _find_call_failure(
    check: ToolCalledCheck | ToolNotCalledCheck, calls: Sequence[Json]
) -> str | None:
    tool_calls = [c for c in calls if c["tool"] == check.tool and check.app in (None, c["app"])]
    matches = [call for call in tool_calls if _is_subset(check.arguments, call["arguments"])]
    if isinstance(check, ToolNotCalledCheck):
        return (
            f"{check.tool} was called with {_quote_value(matches[0]['arguments'])}."
            if matches
            else None
        )
    if not tool_calls:
        return f"{check.tool} was not called."
    if not matches:
        actual, expected = _quote_value(tool_calls[0]["arguments"]), _quote_value(check.arguments)
        return f"{check.tool} was called with {actual}, and not with {expected}."
    if check.times not in (None, len(matches)):
        return f"Calls of {check.tool}: {len(matches)}. Expected: {check.times}."
    return None


def _is_subset(expected: Any, actual: Any) -> bool:
    allow_preemption()
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(key in actual and _is_subset(expected[key], actual[key]) for key in expected)
    return is_json_equal(expected, actual)


def _find_text_failure(check: TextCheck, text: str) -> str | None:
    if check.contains and check.contains.casefold() not in text.casefold():
        return f"The answer does not contain {_quote_value(check.contains)}."
    if check.not_contains and check.not_contains.casefold() in text.casefold():
        return f"The answer contains {_quote_value(check.not_contains)}."
    if check.equals and check.equals.strip() != text.strip():
        return f"The answer is {_quote_value(text)}, and not {_quote_value(check.equals)}."
    if check.matches and Schema({"pattern": check.matches}).find_error(text):
        return f"The answer does not match {_quote_value(check.matches)}."
    return None


def _quote_value(value: Any) -> str:
    return truncate_text(json_codec.encode(value), _MAX_QUOTED_CHARACTERS)
