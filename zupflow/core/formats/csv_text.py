"""Writes CSV that a spreadsheet opens without evaluating any cell."""

import csv
import io
import re
from collections.abc import Iterable

from zupflow.core.formats.template_meter import format_value
from zupflow.core.preemption import allow_preemption

FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")


def format_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Return `rows` of JSON values as UTF-8. Text that could be a formula gets a leading `'`."""
    buffer = io.StringIO()
    # Every text is quoted, because a spreadsheet may also split cells at semicolons or tabs.
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        allow_preemption()
        writer.writerow(map(_format_cell, row))
    return buffer.getvalue().encode()


def _format_cell(value: object) -> object:
    """Return a number unchanged, and anything else as text that cannot start a formula."""
    if type(value) in (int, float):
        return value
    text = format_value(value)
    return f"'{text}" if FORMULA_START.match(text) else text
