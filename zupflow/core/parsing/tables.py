"""Tables. Each row becomes one line that labels its cells, so it can be read without the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from itertools import accumulate, islice, zip_longest

from zupflow.core.parsing.sections import (
    MAX_EXTRACTED_CHARACTERS,
    SectionBuilder,
    UnreadableFileError,
)
from zupflow.core.preemption import allow_preemption

_DELIMITERS = "\t;,|"  # in order of preference, since commas also occur inside numbers
_SAMPLE_ROW_COUNT = 50
_DELIMITER_DECLARATION = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
_NUMBER = re.compile(r"(?!(?:19|20)\d\d$)[-+$€£]?\d[\d.,:/ -]*[%€]?")  # a year can be a label


def add_table(
    builder: SectionBuilder, table: Iterable[Sequence[str]], has_header: bool | None = None
) -> None:
    """Add the rows of `table`. If `has_header` is None, the header row is inferred."""
    rows = [cells for row in table if any(cells := [" ".join(cell.split()) for cell in row])]
    header_index = _find_header(rows) if has_header is None else 0 if has_header else None
    header: list[str] = []
    if header_index is not None and header_index + 1 < len(rows):
        for row in rows[:header_index]:
            builder.add_paragraph(_format_row([], row))
        header, rows = rows[header_index], rows[header_index + 1 :]
        if _continues_header(header, rows):
            header = _merge_header_rows(header, rows.pop(0))
    builder.add_rows(_format_row(header, row) for row in rows if row != header)


def _find_header(rows: list[list[str]]) -> int | None:
    """Return the index of the first row that is about as wide as the table, if it has no number."""
    widths = [sum(map(bool, row)) for row in rows[:_SAMPLE_ROW_COUNT]]
    if (table_width := max(widths, default=0)) < 2:
        return None
    index = next(index for index, width in enumerate(widths) if width > table_width / 2)
    return None if any(map(_NUMBER.fullmatch, rows[index])) else index


def _continues_header(header: list[str], rows: list[list[str]]) -> bool:
    """Return whether `rows[0]` has units, or the names of the columns that `header` groups."""
    first_row, next_row = rows[0], rows[1] if rows[1:] else []
    if any(map(_NUMBER.fullmatch, first_row)):
        return False
    columns = list(zip(header, first_row, next_row, strict=False))
    if not any(cell and _NUMBER.fullmatch(below) for _, cell, below in columns):
        return False
    has_groups = any(cell and not label for label, cell, _ in columns[1:])
    return has_groups or bool(next_row[0] and not first_row[0])


def _merge_header_rows(header: list[str], second_row: list[str]) -> list[str]:
    groups: Iterable[str] = accumulate(header, lambda previous, label: label or previous)
    pairs = zip_longest(groups, second_row, fillvalue="")
    return [" ".join(filter(None, dict.fromkeys(pair))) for pair in pairs]


def _format_row(header: list[str], row: list[str]) -> str:
    allow_preemption()
    cells = zip_longest(header, row, fillvalue="")
    return " | ".join(f"{label}: {cell}" if label else cell for label, cell in cells if cell)


def parse_csv(builder: SectionBuilder, text: str) -> None:
    """Add the table in `text`, whose delimiter is declared by a `sep=` line or inferred."""
    csv.field_size_limit(MAX_EXTRACTED_CHARACTERS)
    delimiter, declaration_length = detect_delimiter(text)
    add_table(builder, _read_rows(text[declaration_length:], delimiter))


def detect_delimiter(text: str) -> tuple[str, int]:
    """Return the delimiter of the CSV `text`, and the length of its `sep=` line or else 0."""
    if declaration := _DELIMITER_DECLARATION.match(text):
        return declaration[1], declaration.end()
    return max(_DELIMITERS, key=lambda candidate: _score_delimiter(text, candidate)), 0


def _read_rows(text: str, delimiter: str) -> Iterable[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _score_delimiter(text: str, delimiter: str) -> int:
    """Return how many of the first rows have the most common number of columns, above one."""
    rows = islice(_read_rows(text[:200_000], delimiter), _SAMPLE_ROW_COUNT)
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def parse_workbook(builder: SectionBuilder, content: bytes) -> None:
    """Add each visible sheet of the workbook `content`, with its name as the heading."""
    import python_calamine as calamine

    try:
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        for metadata in workbook.sheets_metadata:
            if metadata.visible != calamine.SheetVisibleEnum.Visible:
                continue
            sheet = workbook.get_sheet_by_name(metadata.name)
            cells = sheet.to_python(skip_empty_area=False)
            rows = [[_format_cell(cell) for cell in row] for row in cells]
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
            if any(map(any, rows)):
                builder.add_heading(1, metadata.name)
                add_table(builder, rows)
    except calamine.PasswordError:
        raise UnreadableFileError(
            "encrypted", "The workbook is encrypted. Save a copy without a password."
        ) from None
    except calamine.CalamineError:
        raise UnreadableFileError("damaged", "The workbook is damaged.") from None


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"
    if isinstance(cell, datetime) and cell.time() == time():
        return date.isoformat(cell)
    return str(cell)
