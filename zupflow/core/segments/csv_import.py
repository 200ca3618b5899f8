"""Reading a contacts file one row at a time."""

import csv
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice, zip_longest
from typing import TextIO

from zupflow.core.chat.connections import Connection
from zupflow.core.errors import TooLarge, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.parsing.tables import detect_delimiter
from zupflow.core.preemption import allow_preemption
from zupflow.core.segments import csv_columns, csv_rows
from zupflow.core.segments.csv_cells import AMBIGUOUS_DATE, GROUPED_NUMBER, escape_text, parse_value
from zupflow.core.segments.imports import (
    MAX_IMPORT_ROWS,
    ContactImport,
    ContactImportOptions,
    ContactRow,
)

MAX_COLUMNS = 500
MAX_LINE_CHARACTERS = 100_000
_MAX_HEADER_ROW_NUMBER = 20
_MAX_HEADING_CHARACTERS = 200
_NUMBER_WARNING = (
    "A number with thousands separators is stored as text, which a segment cannot compare with a "
    "number. Remove the separators in this column."
)
_DATE_WARNING = (
    "The order of day and month depends on the locale, so a segment cannot compare this date. "
    "Format the column as YYYY-MM-DD."
)
_LANGUAGE_WARNING = (
    "This is not a language code, so it selects no translation. Write a code such as de or pt-BR."
)

_NumberedCells = tuple[int, list[str]]


class ContactFileReader:
    """Reads the seekable `file`, whose rows may belong to any of `connections`.

    Its methods raise `ValidationError` or `TooLarge` for an error that concerns the whole file.
    """

    def __init__(
        self, file: TextIO, connections: Mapping[str, Connection], options: ContactImportOptions
    ) -> None:
        self._file, self._connections, self._options = file, connections, options
        self._delimiter = ","

    def validate_rows(self, result: ContactImport) -> None:
        """Read the whole file, and add its row count, errors and warnings to `result`."""
        index = _RowIndex()
        for row in self.iterate_rows(result):
            if first_row_number := index.add_row(row):
                result.duplicates += 1
                result.add_warning(
                    row.number,
                    f"This row repeats the contact of row {first_row_number}. Its non-empty cells "
                    "take precedence.",
                )

    def iterate_rows(self, result: ContactImport) -> Iterator[ContactRow]:
        """Yield the valid rows from the start of the file, and report the others in `result`."""
        records = self._iterate_records()
        header, columns = self._read_header(records, result)
        source_connection_ids: set[str] = set()
        silent_columns = {*csv_columns.EDITABLE_COLUMNS, *csv_columns.PHONE_COLUMNS} - {"language"}
        for row_number, cells in records:
            if cells == header:  # as in files that were concatenated
                continue
            result.rows += 1
            if result.rows > MAX_IMPORT_ROWS:
                raise TooLarge(f"The file exceeds the limit of {MAX_IMPORT_ROWS} rows.")
            if any(cells[len(columns) :]):
                result.add_error(
                    row_number,
                    f"The row has more cells than the header's {len(columns)}. Put quotes around "
                    "a cell that contains the delimiter.",
                )
                continue
            values = {name: cell for name, cell in zip_longest(columns, cells) if name and cell}
            if self._options.connection_id and "contact.connection_id" in values:
                source_connection_ids.add(values["contact.connection_id"])
                _validate_single_source(source_connection_ids)
            warnings = dict.fromkeys(self._escape_grouped_numbers(values), _NUMBER_WARNING)
            for column, cell in values.items():
                if AMBIGUOUS_DATE.fullmatch(cell):
                    warnings[column] = _DATE_WARNING
            if not csv_rows.LANGUAGE_CODE.fullmatch(values.get("language", "en")):
                warnings["language"] = _LANGUAGE_WARNING
            for column in sorted(warnings.keys() - silent_columns):
                silent_columns.add(column)
                result.add_warning(row_number, f"{column}: {warnings[column]}")
            try:
                yield csv_rows.parse_row(row_number, values, self._connections, self._options)
            except ValidationError as error:
                result.add_error(row_number, error.message)

    def _escape_grouped_numbers(self, values: dict[str, str]) -> set[str]:
        """Mark the numbers in `values` that depend on the locale as text, and return their columns.

        Semicolons imply a locale with a decimal comma, in which `1.234` is not a fraction.
        """
        columns = {
            column
            for column, cell in values.items()
            if GROUPED_NUMBER.fullmatch(cell)
            and (self._delimiter == ";" or isinstance(parse_value(cell), str))
        }
        values |= {column: escape_text(values[column]) for column in columns}
        return columns

    def _iterate_records(self) -> Iterator[_NumberedCells]:
        """Yield the rows that are not blank, with their numbers and their trimmed cells."""
        self._file.seek(0)
        self._delimiter, declaration_length = detect_delimiter(self._file.read(MAX_LINE_CHARACTERS))
        self._file.seek(0)
        self._file.read(declaration_length)
        # Without `strict`, an unclosed quote would silently absorb the following rows.
        reader = csv.reader(
            self._iterate_lines(), delimiter=self._delimiter, skipinitialspace=True, strict=True
        )
        row_number = 0
        try:
            for row_number, cells in enumerate(reader, 1):
                if any(cells := [cell.strip().lstrip("\ufeff") for cell in cells]):
                    yield row_number, cells
        except csv.Error as error:
            raise ValidationError(
                f"Row {row_number + 1} is not valid CSV: {error}. Close each quoted cell, and "
                "double any quote inside it. Nothing was imported."
            ) from None

    def _iterate_lines(self) -> Iterator[str]:
        while line := self._file.readline(MAX_LINE_CHARACTERS + 1):
            allow_preemption()
            if len(line) > MAX_LINE_CHARACTERS:
                raise csv.Error(f"a line exceeds the limit of {MAX_LINE_CHARACTERS} characters")
            yield json_codec.sanitize_text(line)

    def _read_header(
        self, records: Iterator[_NumberedCells], result: ContactImport
    ) -> tuple[list[str], list[str]]:
        """Consume `records` up to the header, and return its cells and its column names."""
        connection = self._connections.get(self._options.connection_id or "")
        accepts_phone = not connection or csv_rows.is_addressed_by_phone(connection)
        key_columns = {"external_id", *(csv_columns.PHONE_COLUMNS if accepts_phone else ())}
        for row_number, cells in islice(records, _MAX_HEADER_ROW_NUMBER):
            if len(cells) > MAX_COLUMNS:
                raise TooLarge(f"Row {row_number} exceeds the limit of {MAX_COLUMNS} columns.")
            columns = [csv_columns.normalize_column(c[:_MAX_HEADING_CHARACTERS]) for c in cells]
            if key_columns.intersection(columns):
                self._validate_columns(columns, row_number, result)
                return cells, columns
            result.add_warning(row_number, "This row precedes the header, and is ignored.")
        raise ValidationError(
            "The file needs a header row with the column `external_id`, which is the contact's ID "
            f"at the provider{', or the column `phone`' if accepts_phone else ''}."
        )

    def _validate_columns(self, columns: list[str], row_number: int, result: ContactImport) -> None:
        if not self._options.connection_id and "contact.connection_id" not in columns:
            raise ValidationError.from_field(
                "connection_id", "Required, unless the file has the column contact.connection_id."
            )
        for name, column_count in Counter(columns).items():
            if name and column_count > 1:
                raise ValidationError(
                    f"Row {row_number} has {column_count} columns for `{name}`. Keep only one."
                )
        for column_number, name in enumerate(columns, 1):
            if not name:
                message = f"Column {column_number} has no heading, and is ignored."
                result.add_warning(row_number, message)


def _validate_single_source(connection_ids: set[str]) -> None:
    if len(connection_ids) > 1:
        raise ValidationError.from_field(
            "connection_id",
            "The file has contacts of several connections. Omit connection_id to import each row "
            "into its own connection, or export one connection.",
        )


class _RowIndex:
    """The first row number of each contact, packed into 12 bytes for each."""

    def __init__(self) -> None:
        self._buckets: defaultdict[bytes, bytearray] = defaultdict(bytearray)

    def add_row(self, row: ContactRow) -> int | None:
        """Add `row`, or return the number of an earlier row for the same contact."""
        key = f"{row.connection_id}/{row.external_id}".encode()
        digest = hashlib.blake2b(key, digest_size=9).digest()
        bucket = self._buckets[digest[:1]]
        if (offset := bucket.find(digest[1:])) >= 0:
            return int.from_bytes(bucket[offset + 8 : offset + 12])
        bucket += digest[1:] + row.number.to_bytes(4)
        return None
