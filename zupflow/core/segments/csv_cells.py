"""Converting between JSON values and the cells of a contacts file.

A leading apostrophe marks text that would otherwise be read as a formula or as another type, by a
spreadsheet or by `parse_value`.
"""

import re
from contextlib import suppress
from typing import Any

from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.formats.csv_text import FORMULA_START

_AMBIGUOUS_TEXT = re.compile(r"[\s\[{]|(?:\.?\d[\d\s.,:/%e+-]*|true|false)\s*\Z", re.IGNORECASE)
GROUPED_NUMBER = re.compile(r"-?[1-9][0-9]{0,2}(?:[.,\s][0-9]{3})+(?:[.,][0-9]+)?")
"""A number that may have thousands separators, whose value depends on the locale."""
AMBIGUOUS_DATE = re.compile(r"[0-9]{1,2}([/-])[0-9]{1,2}\1(?:[0-9]{2}){1,2}(?:,? [0-9].*)?")
"""A date whose order of day and month depends on the locale, with an optional time."""
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_FLOAT = re.compile(r"-?[0-9]{1,16}\.[0-9]{1,20}")


def escape_text(value: Any) -> Any:
    """Return `value`, with a leading apostrophe if it is text that could be misread."""
    return f"'{value}" if isinstance(value, str) and _needs_escape(value) else value


def parse_text(cell: str) -> str:
    """Reverse `escape_text`. The apostrophe of a name such as `'t Hooft` is retained."""
    return cell[1:] if cell.startswith("'") and _needs_escape(cell) else cell


def parse_value(cell: str) -> Any:
    """Return `cell` as a number, boolean, list or object if that loses nothing, or else as text."""
    if _INTEGER.fullmatch(cell):
        return int(cell)
    if _FLOAT.fullmatch(cell) and repr(float(cell)) == cell:
        return float(cell)
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if cell.startswith(("[", "{")):
        with suppress(ValidationError):
            return json_codec.decode(cell.encode(), object)
    return parse_text(cell)


def _needs_escape(text: str) -> bool:
    text = text.lstrip("'")
    return bool(FORMULA_START.match(text) or _AMBIGUOUS_TEXT.match(text))
