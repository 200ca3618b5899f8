"""Terminal output. All text is escaped, since a model, tool or contact may have written it."""

import json
import re
import shutil
import sys
import unicodedata
from typing import Any

import click

# Control characters except tab and line feed, bidirectional and hidden characters, and lone
# surrogates.
_UNSAFE_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e001f]"
)


def escape_control_characters(text: str) -> str:
    """Return `text` with terminal control characters replaced by escapes such as `\\x1b`."""
    return _UNSAFE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def print_text(
    text: str = "", color: str | None = None, *, err: bool = False, nl: bool = True
) -> None:
    """Print the escaped `text` in `color`, to stderr if `err`, with a newline if `nl`."""
    encoding = (sys.stderr if err else sys.stdout).encoding
    rendered = escape_control_characters(text).encode(encoding, "backslashreplace").decode(encoding)
    click.echo(click.style(rendered, fg=color) if color else rendered, err=err, nl=nl)


def erase_text(text: str) -> bool:
    """Erase `text`, which `print_text` has just printed to stdout from the start of a row.

    Returns false, and erases nothing, if the output is not a terminal or `text` is off screen.
    """
    if not sys.stdout.isatty():
        return False
    column_count, screen_row_count = shutil.get_terminal_size()
    row_count = 0
    for line in escape_control_characters(text).expandtabs().split("\n"):
        width = sum(map(_get_character_width, line))
        row_count += max(1, -(-width // column_count))
    if row_count > screen_row_count:
        return False
    click.echo("\r" + "\x1b[A" * (row_count - 1) + "\x1b[J", nl=False)
    return True


def _get_character_width(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def format_compact_json(value: Any) -> str:
    """Return `value` as JSON on one line."""
    import msgspec

    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False)


def format_line(text: str, width: int) -> str:
    """Return `text` on one line of at most `width` characters."""
    from zupflow.core.formats.truncation import truncate_text

    return truncate_text(" ".join(text[: 4 * width].split()), width)


def print_json(value: Any) -> None:
    """Print `value` as one line of JSON."""
    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(value)))  # ASCII only, so it needs no escaping
