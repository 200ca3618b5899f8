"""Template filters that format numbers, times and JSON."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from markupsafe import Markup

from zupflow.core.formats.escaping import unescape_markdown
from zupflow.core.inbox.records import MAX_COUNT

_MAX_FORMATTED_CHARACTERS = 100_000
_MAX_SUMMARY_LINE_LENGTH = 160
# These could hide or reorder part of the arguments or tool definition that a user approves.
_INVISIBLE_CHARACTERS = re.compile(r"[\u200b\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]")


def format_json(value: object) -> str:
    """Return `value` as indented JSON, with invisible characters escaped."""
    return escape_invisible(msgspec.json.format(msgspec.json.encode(value).decode(), indent=2))


def escape_invisible(text: str) -> str:
    """Return `text` with the characters that hide or reorder text replaced by JSON escapes."""
    return _INVISIBLE_CHARACTERS.sub(lambda match: json.dumps(match[0])[1:-1], text)


class ArgumentSummary(NamedTuple):
    """The part of a tool call's arguments that is shown without scrolling."""

    lines: list[str]  # `"name": value` for each top-level scalar
    is_complete: bool  # whether `lines` shows every argument in full


def summarize_arguments(arguments: object) -> ArgumentSummary:
    """Format the top-level scalars of `arguments`: numbers first and long strings last."""
    if not isinstance(arguments, dict) or not arguments:
        return ArgumentSummary([], is_complete=False)
    scalars = [item for item in arguments.items() if not isinstance(item[1], dict | list)]
    scalars.sort(key=lambda item: type(item[1]) not in (int, float))
    lines = [f"{format_json(name)}: {format_json(value)}" for name, value in scalars]
    short_lines = [line for line in lines if len(line) <= _MAX_SUMMARY_LINE_LENGTH]
    truncated_lines = [
        f"{line[:_MAX_SUMMARY_LINE_LENGTH]}…"
        for line in lines
        if len(line) > _MAX_SUMMARY_LINE_LENGTH
    ]
    return ArgumentSummary(short_lines + truncated_lines, len(short_lines) == len(arguments))


def format_if_json(text: str) -> str:
    """Return `text` indented if it is JSON of moderate size, or else unchanged."""
    try:
        return (
            msgspec.json.format(text, indent=2) if len(text) < _MAX_FORMATTED_CHARACTERS else text
        )
    except (msgspec.DecodeError, RecursionError):
        return text


def format_time(value: datetime | str | None) -> Markup:
    """Return a `<time>` element for `value` in UTC. JavaScript converts it to local time."""
    if not value:
        return Markup("—")
    utc_time = (datetime.fromisoformat(value) if isinstance(value, str) else value).astimezone(UTC)
    iso_timestamp = utc_time.isoformat(timespec="seconds")
    return Markup('<time datetime="{}">{:%b %d, %H:%M} UTC</time>').format(iso_timestamp, utc_time)


def format_duration(seconds: float | None) -> str:
    """Return `seconds` in a suitable unit, such as `1.5 min`, or a dash for None."""
    if seconds is None:
        return "—"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 1.5 * size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 1):g} s"


def format_wait(seconds: float) -> str:
    """Return `seconds` in whole minutes, hours or days, so that a live list seldom changes."""
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit}"
    return "<1 min"


def format_count(count: int) -> str:
    """Return `count` for a badge: empty for zero, and `99+` from `MAX_COUNT` on."""
    return f"{MAX_COUNT - 1}+" if count >= MAX_COUNT else str(count or "")


def abbreviate_number(number: float) -> str:
    """Return `number` with a k, M or B suffix, such as `1.2k`."""
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{round(number / size, 1):g}{unit}"
    return f"{round(number, 2):g}"


def format_file_size(byte_count: int | None) -> str:
    """Return `byte_count` in a decimal unit, such as `1.2 MB`, or a dash for None."""
    if byte_count is None:
        return "—"
    for threshold, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if byte_count >= threshold:
            return f"{round(byte_count / threshold, 1):g} {unit}"
    return f"{byte_count} bytes"


def format_number(value: int) -> str:
    """Return `value` with thousands separators."""
    return f"{value:,}"


def format_cost(cost: str | None) -> Markup:
    """Return `cost` in cents, or to three significant digits below a dollar. None is a dash."""
    if cost is None:
        return Markup("—")
    amount = Decimal(cost)
    whole, _, fraction = f"{amount:,.{max(2, 2 - amount.adjusted())}f}".partition(".")
    text = f"{amount:,.2f}" if amount >= 1 else f"{whole}.{fraction.rstrip('0'):0<2}"
    return Markup('<span title="${}">${}</span>').format(cost, text)


def format_label(name: str) -> str:
    """Return the snake-case `name` as capitalized words."""
    return name.replace("_", " ").capitalize()


def build_choices(items: Iterable[Any]) -> dict[str, str]:
    """Map the ID of each record in `items` to its name. A string maps to itself."""
    return {getattr(item, "id", item): getattr(item, "name", item) for item in items}


FILTERS = {
    function.__name__: function
    for function in (
        *(
            format_json,
            format_if_json,
            unescape_markdown,
            format_label,
            format_wait,
            format_count,
            format_cost,
            build_choices,
            summarize_arguments,
        ),
        *(format_time, format_duration, abbreviate_number, format_file_size, format_number),
    )
}
