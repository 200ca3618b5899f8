"""Differences between two versions of a text or of a JSON value, as lines to display."""

import difflib
from collections.abc import Iterator
from typing import Literal, NamedTuple

from zupflow.console.formats import escape_invisible, format_json
from zupflow.core.records import Json

_CONTEXT_LINES = 2


class DiffLine(NamedTuple):
    """One line of a diff."""

    kind: Literal["same", "removed", "added"]
    text: str


def diff_text(before: str, after: str) -> list[DiffLine]:
    """Return the lines that differ from `before` to `after`, with context.

    An ellipsis separates distant changes.
    """
    old, new = (escape_invisible(text).split("\n") if text else [] for text in (before, after))
    lines: list[DiffLine] = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        if lines:
            lines.append(DiffLine("same", "…"))
        for tag, old_start, old_end, new_start, new_end in group:
            if tag == "equal":
                lines += [DiffLine("same", line) for line in old[old_start:old_end]]
            else:
                lines += [DiffLine("removed", line) for line in old[old_start:old_end]]
                lines += [DiffLine("added", line) for line in new[new_start:new_end]]
    return lines


def diff_fields(before: Json, after: Json) -> list[DiffLine]:
    """Return a `path: value` line for each leaf that differs from `before` to `after`.

    The shortest changes come first.
    """
    old, new = dict(_flatten_fields(before, "")), dict(_flatten_fields(after, ""))
    paths = [path for path in old | new if old.get(path) != new.get(path)]
    lines = []
    for path in sorted(paths, key=lambda path: max(len(old.get(path, "")), len(new.get(path, "")))):
        if path in old:
            lines.append(DiffLine("removed", f"{path}: {old[path]}"))
        if path in new:
            lines.append(DiffLine("added", f"{path}: {new[path]}"))
    return lines


def _flatten_fields(value: object, path: str) -> Iterator[tuple[str, str]]:
    """Yield each leaf's path and JSON. Keys are quoted as needed, so paths are unique."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            segment = f".{key}" if key.isascii() and key.isidentifier() else f"[{format_json(key)}]"
            yield from _flatten_fields(item, path + segment)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _flatten_fields(item, f"{path}[{index}]")
    else:
        yield path.removeprefix("."), format_json(value)
