"""The operations and filters of templates, each of which is charged to a budget."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import msgspec

from zupflow.core.formats import json_codec
from zupflow.core.formats.escaping import Escape, escape_plain
from zupflow.core.formats.template_syntax import TemplateError
from zupflow.core.formats.truncation import truncate_text

MAX_OUTPUT_CHARACTERS = 100_000
MAX_PROCESSED_CHARACTERS = 5_000_000
"""Characters read or built per `TemplateMeter`. Each operation adds `_OPERATION_COST`."""
_OPERATION_COST = 50
_LIST_ITEM_COST = 20  # charged for each list item that a loop in Python visits
_DECIMAL_NUMBER = re.compile(r"[-+]?\d{1,18}(?:\.\d{1,18})?")
_TYPE_DESCRIPTIONS: Mapping[type, str] = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    type(None): "nothing",
}
_ARITHMETIC_OPERATORS: Mapping[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_ORDERING_OPERATORS = {
    "gt": operator.gt,
    "gteq": operator.ge,
    "lt": operator.lt,
    "lteq": operator.le,
}


def format_value(value: object) -> str:
    """Return `value` as template output: strings unchanged, None as "", and others as JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{value:.15g}"  # 0.1 + 0.2 reads 0.3, and 6 / 2 reads 3
    return "" if value is None else json_codec.encode(value)


class TemplateMeter:
    """Executes template operations, and raises `TemplateError` when they exceed a limit.

    Renderings that share a meter share its budget. Rewritten templates call its methods as
    `_m` (see `template_syntax`), so most are named after the filters and operations.
    """

    def __init__(self) -> None:
        self._remaining_budget = MAX_PROCESSED_CHARACTERS
        self._remaining_output = MAX_OUTPUT_CHARACTERS
        self._escape: Escape = escape_plain
        self._strict = False

    def begin_render(self, escape: Escape, strict: bool) -> None:
        """Reset the output limit, and set the mode of the next rendering."""
        self._remaining_output, self._escape, self._strict = MAX_OUTPUT_CHARACTERS, escape, strict

    def exhaust_budget(self) -> None:
        """Make every later operation fail."""
        self._remaining_budget = 0

    def _charge_cost(self, characters: int) -> None:
        self._remaining_budget -= characters + _OPERATION_COST
        if self._remaining_budget < 0:
            raise TemplateError(
                f"The template exceeded the limit of {MAX_PROCESSED_CHARACTERS} "
                "processed characters."
            )

    def count(self, value: Any) -> Any:
        """Charge the size of `value` to the budget, and return `value`."""
        self._charge_cost(len(value if isinstance(value, str) else msgspec.json.encode(value)))
        return value

    def defined(self, value: Any) -> bool:
        """Return whether `value` is a JSON value. A lookup may also find a Python method."""
        self._charge_cost(len(value) if isinstance(value, str) else 0)
        return type(value) in _TYPE_DESCRIPTIONS

    def read(self, value: Any, name: str) -> Any:
        """Return `value`. If the variable `name` is undefined, return None, or fail if strict."""
        if type(value) in _TYPE_DESCRIPTIONS:
            return self.count(value)
        if self._strict:
            raise TemplateError(f"`{name}` is not defined.")
        return self.count(None)

    def present(self, value: Any) -> Any:
        """Return the filter input `value`. For None, return "", or fail if strict."""
        if value is None and self._strict:
            raise TemplateError("A filter was given null.")
        return "" if value is None else value

    def text(self, value: Any) -> str:
        """Return `value` formatted as output, and charge it to the output limit."""
        text: str = self.count(format_value(value))
        self._remaining_output -= len(text)
        if self._remaining_output < 0:
            raise TemplateError(
                f"The template's output is more than {MAX_OUTPUT_CHARACTERS} characters."
            )
        return text

    def escaped(self, value: Any) -> str:
        """Return `value` as `text` does, escaped for the output context."""
        return self.text(self._escape(format_value(value)[: MAX_OUTPUT_CHARACTERS + 1]))

    def calculate(self, operator_name: str, left: Any, right: Any) -> Any:
        """Apply the arithmetic operator `operator_name` to `left` and `right`."""
        left_type = describe_type(left)
        if (
            left_type == describe_type(right)
            and operator_name == "+"
            and left_type in ("text", "a list")
        ):
            return self.count(left + right)
        if not left_type == describe_type(right) == "a number":
            raise TemplateError(
                f"`{operator_name}` cannot combine {left_type} with {describe_type(right)}."
            )
        result = _ARITHMETIC_OPERATORS[operator_name](left, right)
        if not math.isfinite(result) or (isinstance(result, int) and abs(result) >= 2**63):
            raise TemplateError(
                f"The result of `{operator_name}` is too large. It must be finite and, for an "
                "integer, less than 2**63 in magnitude."
            )
        return self.count(result)

    def compare(self, *chain: Any) -> bool:
        """Evaluate `chain`, which alternates values and operator names, as in `1 < x < 5`."""
        return all(
            self._evaluate_comparison(*chain[index : index + 3])
            for index in range(0, len(chain) - 1, 2)
        )

    def _evaluate_comparison(self, left: Any, operator_name: str, right: Any) -> bool:
        if operator_name in ("eq", "ne"):
            return self._is_equal(left, right) == (operator_name == "eq")
        if operator_name in ("in", "notin"):
            return self._is_member(left, right) == (operator_name == "in")
        if not self._strict and (left is None or right is None):
            return False
        if describe_type(left) != describe_type(right) or describe_type(left) not in (
            "text",
            "a number",
        ):
            raise _create_comparison_error(left, right)
        return bool(_ORDERING_OPERATORS[operator_name](left, right))

    def _is_equal(self, left: Any, right: Any) -> bool:
        is_same_type = describe_type(left) == describe_type(right)
        if self._strict and not is_same_type and left is not None and right is not None:
            raise _create_comparison_error(left, right)
        return is_same_type and bool(left == right)

    def _is_member(self, item: Any, container: Any) -> bool:
        if isinstance(container, list):
            if {_TYPE_DESCRIPTIONS.get(item_type) for item_type in set(map(type, container))} <= {
                describe_type(item)
            }:
                return item in container
            self._charge_cost(len(container) * _LIST_ITEM_COST)
            return any(self._is_equal(item, member) for member in container)
        if isinstance(item, str) and isinstance(container, str | dict):
            return item in container
        if self._strict:
            raise TemplateError(
                f"Cannot look for {describe_type(item)} in {describe_type(container)}."
            )
        return False

    def default(self, value: Any, fallback: Any = "", boolean: bool = False) -> Any:
        """Return `fallback` if `value` is undefined, null, or falsy with `boolean` set."""
        is_absent = (
            type(value) not in _TYPE_DESCRIPTIONS or value is None or (boolean and not value)
        )
        return self.count(fallback if is_absent else value)

    def join(self, items: Any, separator: str = "") -> str:
        """Return the formatted `items` joined by `separator`."""
        parts = [format_value(item) for item in items or ()]
        self._charge_cost(len(parts) * _LIST_ITEM_COST)
        self._charge_cost(sum(map(len, parts)) + len(parts) * len(separator))
        return separator.join(parts)

    def replace(self, value: Any, old: str, new: str) -> str:
        """Return the formatted `value` with each `old` replaced by `new`."""
        text = format_value(value)
        self._charge_cost(len(text) + text.count(old) * len(new))
        return text.replace(old, new)

    def truncate(self, value: Any, length: int = 255) -> str:
        """Return the formatted `value` in at most `length` characters, with an ellipsis."""
        return truncate_text(format_value(value), length)

    def tojson(self, value: Any) -> Any:
        """Return `value` as JSON text."""
        return self.count(json_codec.encode(value))

    def fixed(self, value: float, places: int = 2) -> Any:
        """Return `value` formatted with `places` decimal places."""
        return self.count(f"{value:.{min(places, 20)}f}")

    def number(self, value: Any) -> Any:
        """Return a number or a numeric text as a number, and None for None or a blank text."""
        if value is None or describe_type(value) == "a number":
            return value
        if not (text := format_value(value).strip()):
            return None
        if not _DECIMAL_NUMBER.fullmatch(text):
            raise TemplateError(
                f"`number` needs digits such as 12 or 12.5, and got {describe_type(value)} in "
                "another format. A question with `kind: number` validates its answer."
            )
        return float(text) if "." in text else int(text)

    def date(self, value: str, pattern: str = "%Y-%m-%d") -> Any:
        """Return the ISO 8601 `value` formatted with the strftime `pattern`."""
        if len(pattern) > 100 or re.search(r"%[-_^#+]*\d", pattern):
            raise TemplateError("A date pattern must have at most 100 characters and no widths.")
        return self.count(datetime.fromisoformat(value).strftime(pattern))


def describe_type(value: object) -> str:
    """Return the JSON type of `value` as error messages name it."""
    return _TYPE_DESCRIPTIONS.get(type(value), "another kind of value")


def _create_comparison_error(left: object, right: object) -> TemplateError:
    return TemplateError(f"Cannot compare {describe_type(left)} with {describe_type(right)}.")
