"""Evaluating a segment's condition for contacts, with three-valued logic.

A comparison that reads a missing attribute, or values of incompatible types, is *unknown*. As in
SQL, `not` keeps it unknown, and `and` and `or` are unknown unless another operand decides them.
Only a true condition matches.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

import msgspec
from jinja2 import nodes

from zupflow.core.chat.contacts import Contact
from zupflow.core.errors import ValidationError
from zupflow.core.formats.template_meter import TemplateMeter
from zupflow.core.formats.templates import ConditionExpression, Template, TemplateError
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json
from zupflow.core.segments.csv_cells import AMBIGUOUS_DATE, GROUPED_NUMBER

ConditionResult = bool | str
"""True, false, or the reason why the result is unknown."""
_Evaluator = Callable[[Json], ConditionResult]

_MAX_CACHED_RESULTS = 10_000
_MAX_CACHE_KEY_BYTES = 500
_DECIMAL_COMMA = re.compile(r",(?=[0-9]{1,2}$)")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_ISO_DATE_PREFIX = re.compile(r"[0-9]{4}(?:$|-[0-9]{2}(?:$|-[0-9]{2}))")
_YEAR_FIRST_DATE = re.compile(
    r"(?P<year>[0-9]{4})[/.-](?P<month>[0-9]{1,2})[/.-](?P<day>[0-9]{1,2})"
)
_DOTTED_DATE = re.compile(r"(?P<day>[0-9]{1,2})\.(?P<month>[0-9]{1,2})\.(?P<year>[0-9]{4})")
_DATE_FORMAT_MESSAGE = "Cannot compare a date with text that is not written as 2030-01-31."
_BOOLEANS = {"true": True, "false": False}


class SegmentCondition:
    """A compiled condition. It caches results, so reuse one instance for all contacts."""

    def __init__(self, source: str) -> None:
        """Compile `source`, or raise `ValidationError` for the field `condition`."""
        try:
            expression = ConditionExpression(source)
            _validate_names(expression)
            self._evaluate = self._compile_node(expression.parse_syntax_tree())
        except TemplateError as error:
            message = str(error).replace("Broken template", "Syntax error")
            raise ValidationError.from_field("condition", message) from None
        self._evaluate_cached = lru_cache(_MAX_CACHED_RESULTS)(_evaluate_operand)

    def evaluate_contact(self, contact: Contact, now: float) -> ConditionResult:
        """Return the result for `contact` at the Unix time `now`."""
        allow_preemption()
        return self._evaluate(_build_variables(contact, now))

    def _compile_node(self, node: nodes.Node) -> _Evaluator:
        match node:
            case nodes.And() | nodes.Or():
                operands = self._compile_node(node.left), self._compile_node(node.right)
                return partial(_combine_results, isinstance(node, nodes.Or), *operands)
            case nodes.Not():
                return partial(_negate_result, self._compile_node(node.node))
        template, strict = Template.from_expression(node), not _is_presence_test(node)
        field_names = {*_list_read_fields(node)}

        def evaluate_fields(variables: Json) -> ConditionResult:
            # Contacts with equal values in the fields that `node` reads share one evaluation.
            names = variables if None in field_names else field_names
            fields_json = msgspec.json.encode(
                {
                    name: value
                    for name in names
                    if name and (value := variables.get(name)) is not None
                }
            )
            is_cacheable = len(fields_json) <= _MAX_CACHE_KEY_BYTES
            evaluate = self._evaluate_cached if is_cacheable else _evaluate_operand
            return evaluate(template, strict, fields_json)

        return evaluate_fields


def _validate_names(expression: ConditionExpression) -> None:
    for name in sorted(expression.names - {"contact"}):
        raise TemplateError(
            f"Unknown name `{name}`. A segment can only read `contact`: write contact.{name} for "
            f'an attribute, or "{name}" for text.'
        )
    validate_contact_paths(expression.paths)


def validate_contact_paths(paths: frozenset[str]) -> None:
    """Raise `TemplateError` if `paths` has `contact.attributes`, which only the API has."""
    if "contact.attributes" in paths:
        raise TemplateError("Write contact.plan, not contact.attributes.plan.")


def _build_variables(contact: Contact, now: float) -> Json:
    """Return the `contact` of flows, with its opt-out and its last activity."""
    variables = contact.build_variables()
    variables["timezone"] = contact.timezone or contact.attributes.get("timezone", "")
    variables["opted_out"] = contact.opted_out
    variables["last_active_at"] = variables["days_since_active"] = None
    # A record without `last_active_at` has the start of its last rate limit window.
    last_active_at = contact.last_active_at
    if timestamp := last_active_at.timestamp() if last_active_at else contact.recent.minute_began:
        variables["last_active_at"] = datetime.fromtimestamp(int(timestamp), UTC)
        # The midpoint of the hour compares exactly with whole hours, and has few distinct values.
        variables["days_since_active"] = (max(now - timestamp, 0) // 3600 + 0.5) / 24
    return variables


def _list_read_fields(node: nodes.Node) -> Iterator[str | None]:
    """Yield the fields of `contact` that `node` reads, and None where it may read any field."""
    match node:
        case nodes.Getattr(node=nodes.Name()):
            yield node.attr
        case nodes.Name(name="contact"):
            yield None
        case _:
            for child in node.iter_child_nodes():
                yield from _list_read_fields(child)


def _is_presence_test(node: nodes.Node) -> bool:
    """Return whether `node` tests if a value is set, as `contact.email` or `… == none` does."""
    match node:
        case nodes.Getattr() | nodes.Getitem() | nodes.Test(name="none"):
            return True
        case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne", expr=right)]):
            return right in (nodes.Const(None), nodes.Name("null", "load"))
    return False


def _combine_results(
    deciding_value: bool, left: _Evaluator, right: _Evaluator, variables: Json
) -> ConditionResult:
    """Evaluate `or` if `deciding_value` is true, or else `and`."""
    if (left_result := left(variables)) is deciding_value:
        return deciding_value
    right_result = right(variables)
    is_right_decisive = right_result is deciding_value or isinstance(left_result, bool)
    return right_result if is_right_decisive else left_result


def _negate_result(operand: _Evaluator, variables: Json) -> ConditionResult:
    result = operand(variables)
    return not result if isinstance(result, bool) else result


def _evaluate_operand(template: Template, strict: bool, fields_json: bytes) -> ConditionResult:
    variables = {"contact": msgspec.json.decode(fields_json)}
    try:
        return bool(template.evaluate_value(variables, _CoercingMeter(), strict=strict))
    except TemplateError as error:
        return str(error)


def _validate_date_order(*operands: Any) -> None:
    """Raise `TemplateError` if a date would be ordered alphabetically against other text."""
    texts = [operand for operand in operands if isinstance(operand, str)]
    if any(map(_ISO_DATE.match, texts)) and not all(map(_ISO_DATE_PREFIX.match, texts)):
        raise TemplateError(_DATE_FORMAT_MESSAGE)


def _normalize_date(text: str) -> str:
    """Return `text` in ISO 8601 if it is a date in a format with a fixed field order."""
    if AMBIGUOUS_DATE.fullmatch(text):
        raise TemplateError(_DATE_FORMAT_MESSAGE)
    match = _YEAR_FIRST_DATE.fullmatch(text) or _DOTTED_DATE.fullmatch(text)
    return f"{match['year']}-{match['month']:0>2}-{match['day']:0>2}" if match else text


class _CoercingMeter(TemplateMeter):
    """Reads text such as `42`, `true` or `31.01.2030` as the type of the other operand."""

    def calculate(self, operator_name: str, left: Any, right: Any) -> Any:
        return super().calculate(operator_name, *self._coerce_operands(left, right))

    def _evaluate_comparison(self, left: Any, operator_name: str, right: Any) -> bool:
        if operator_name not in ("in", "notin"):
            left, right = self._coerce_operands(left, right)
        if operator_name not in ("in", "notin", "eq", "ne"):
            _validate_date_order(left, right)
        return super()._evaluate_comparison(left, operator_name, right)

    def _is_equal(self, left: Any, right: Any) -> bool:
        return super()._is_equal(*self._coerce_operands(left, right))

    def _coerce_operands(self, left: Any, right: Any) -> tuple[Any, Any]:
        return self._coerce_text(left, right), self._coerce_text(right, left)

    def _coerce_text(self, value: Any, other: Any) -> Any:
        if not (isinstance(value, str) and (text := value.strip())):
            return value
        if isinstance(other, bool):
            return _BOOLEANS.get(text.lower(), value)
        if isinstance(other, str) and _ISO_DATE.match(other):
            return _normalize_date(value)
        if isinstance(other, int | float) and not GROUPED_NUMBER.fullmatch(text):
            with suppress(TemplateError):
                return self.number(_DECIMAL_COMMA.sub(".", text))
        return value
