"""Describing tool calls to people in a chat."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from zupflow.core.formats import escaping, json_codec
from zupflow.core.records import Json

_MAX_LIST_DEPTH = 4
# Characters that could close a code block, or hide or reorder the text that an approver reads.
_UNSAFE_CHARACTER_PATTERN = re.compile(
    "[\x00-\x08\x0b-\x1f`\x7f-\x9f\xad\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff]"
)
_WORD_BOUNDARY_PATTERN = re.compile(r"[_\s.-]+|(?<=[a-z0-9])(?=[A-Z])")


def escape_unsafe_characters(text: str) -> str:
    """Return `text` with backticks, control and invisible characters as `\\uXXXX` escapes."""
    return _UNSAFE_CHARACTER_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def format_identifier(identifier: str) -> str:
    """Return `identifier` as words: "Look up order" for `look_up_order` or `lookUpOrder`."""
    words = [
        word if word.isupper() else word.lower()
        for word in _WORD_BOUNDARY_PATTERN.split(identifier)
        if word
    ]
    text = " ".join(words)
    return text[:1].upper() + text[1:] or identifier


def get_tool_label(tool_labels: Mapping[str, str], tool: str) -> str:
    """Return the entry for `tool` in `tool_labels`, or else its name as words."""
    return tool_labels.get(tool) or format_identifier(tool)


def format_confirmation(label: str, arguments: Json) -> str:
    """Return Markdown with the heading `label`, and a list that has every value in `arguments`."""
    return "\n".join([f"### {_escape_text(label)}", *_format_items(arguments, 0)])


def _format_items(container: Json | list[Any], depth: int) -> Iterator[str]:
    indent = "  " * depth
    entries = (
        [(_escape_text(format_identifier(key)) or '""', value) for key, value in container.items()]
        if isinstance(container, dict)
        else [(str(number), value) for number, value in enumerate(container, 1)]
    )
    for name, value in entries:
        if value and isinstance(value, dict | list) and depth < _MAX_LIST_DEPTH:
            yield f"{indent}- **{name}:**"
            yield from _format_items(value, depth + 1)
        else:
            # A value's later lines are indented, so they cannot pass for other arguments.
            text = _format_value(value).replace("\n", f"\n{indent}  ")
            yield f"{indent}- **{name}:** {text}"


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if value in (None, "", [], {}):
        return "*none*" if value is None else "*empty*"
    return _escape_text(value if isinstance(value, str) else json_codec.encode(value))


def _escape_text(text: str) -> str:
    return escaping.escape_markdown(escape_unsafe_characters(text.replace("\r\n", "\n")))
