"""Formats JSON values as YAML, for exported manifests, forms and diffs."""

import json
import re
from typing import Any

_PLAIN_SCALAR = re.compile(
    r"(?!(?:true|false|null)$)[^\W\d](?:[\w .!?'/-]*[\w.!?])?", re.IGNORECASE
)
_MAX_INLINE_LENGTH = 60


def to_yaml(value: dict[str, Any]) -> str:
    """Return `value` as YAML that `read_document` parses to an equal value."""
    return "\n".join(_format_block(value)) + "\n" if value else "{}\n"


def _format_block(value: dict[str, Any] | list[Any]) -> list[str]:
    lines = []
    if isinstance(value, list):
        for item in value:
            first_line, *remaining_lines = (
                [_format_inline(item)]
                if _fits_inline(item, allow_mappings=True)
                else _format_block(item)
            )
            lines += [f"- {first_line}", *(f"  {line}" for line in remaining_lines)]
        return lines
    for key, item in value.items():
        if _fits_inline(item, allow_mappings=False):
            lines.append(f"{_format_inline(key)}: {_format_inline(item)}")
        else:
            lines += [f"{_format_inline(key)}:", *(f"  {line}" for line in _format_block(item))]
    return lines


def _fits_inline(value: Any, *, allow_mappings: bool) -> bool:
    if not value or not isinstance(value, dict | list):
        return True
    if isinstance(value, dict) and not allow_mappings:
        return False
    items = value.values() if isinstance(value, dict) else value
    return (
        not any(isinstance(item, dict | list) for item in items)
        and len(_format_inline(value)) <= _MAX_INLINE_LENGTH
    )


def _format_inline(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{_format_inline(k)}: {_format_inline(v)}" for k, v in value.items())
            + "}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(_format_inline, value))}]"
    if isinstance(value, str) and _PLAIN_SCALAR.fullmatch(value):
        return value
    text = json.dumps(value, ensure_ascii=False)
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else json.dumps(character)[1:-1] for character in text
    )
