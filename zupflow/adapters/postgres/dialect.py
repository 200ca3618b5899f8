"""Translation of the stores' SQL and values, so that PostgreSQL behaves as SQLite does."""

import re
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader

from zupflow.adapters.sql.engine.transaction import Params

_QUOTED_OR_COMMENT_PATTERN = r"'[^']*'|\"[^\"]*\"|--[^\n]*"
_PLACEHOLDER = re.compile(rf"{_QUOTED_OR_COMMENT_PATTERN}|\?")
_SCHEMA_REPLACEMENTS = {
    "AS TEXT": "AS TEXT",  # a cast, which takes no collation
    "TEXT": 'TEXT COLLATE "C"',  # Ids and cursors rely on text sorting by its bytes.
    "BLOB": "BYTEA",
    "INTEGER": "BIGINT",
    "REAL": "DOUBLE PRECISION",
    "WITHOUT ROWID": "",
}
_SCHEMA_KEYWORD = re.compile(
    rf"{_QUOTED_OR_COMMENT_PATTERN}|\b(?:{'|'.join(_SCHEMA_REPLACEMENTS)})\b"
)

_SQL_TYPES = {int: "BIGINT", float: "DOUBLE PRECISION"}
_UNSPECIFIED_OID = 0
_BYTEA, _INT4, _INT8, _FLOAT8 = (
    psycopg.postgres.types[name].oid for name in ("bytea", "int4", "int8", "float8")
)


class Statement(NamedTuple):
    """SQL with the type OIDs and the text-format values of its parameters."""

    sql: str
    types: tuple[int, ...]
    values: list[bytes | None]
    size: int  # approximate bytes on the wire


def build_statement(sql: str, params: Params = ()) -> Statement:
    """Encode `params` for `sql`. The server infers the type of a string or None."""
    types = [_UNSPECIFIED_OID] * len(params)
    values: list[bytes | None] = list(params)
    size = 100
    for index, value in enumerate(params):
        if isinstance(value, str):
            text = (replace_nul_characters(value) if "\0" in value else value).encode()
        elif value is None:
            continue
        else:
            types[index], text = _encode_parameter(value)
        values[index] = text
        size += len(text)
    return Statement(sql, tuple(types), values, size)


def _encode_parameter(value: int | float | bytes) -> tuple[int, bytes]:
    if isinstance(value, int):
        return _INT4 if -(2**31) <= value < 2**31 else _INT8, b"%d" % value
    if isinstance(value, float):
        return _FLOAT8, b"%r" % value
    return _BYTEA, b"\\x" + value.hex().encode()


def replace_nul_characters(text: str) -> str:
    """Replace each NUL, which PostgreSQL cannot store, with U+FFFD. JSON bodies escape theirs."""
    return text.replace("\0", "\ufffd")


@lru_cache(2048)
def number_placeholders(sql: str) -> bytes:
    """Return `sql` with `$1`, `$2` and so on for each `?` outside quotes and comments."""
    numbers = count(1)
    return _PLACEHOLDER.sub(
        lambda match: f"${next(numbers)}" if match[0] == "?" else match[0], sql
    ).encode()


@lru_cache(64)
def build_repeated_query(select: str, parameter_types: tuple[type, ...]) -> str:
    """Return a query that runs `select` for each parameter list in a JSON array, its parameter."""
    values = (
        f"CAST(params ->> {index} AS {_SQL_TYPES.get(parameter_type, 'TEXT')})"
        for index, parameter_type in enumerate(parameter_types)
    )
    select = _PLACEHOLDER.sub(lambda match: next(values) if match[0] == "?" else match[0], select)
    # OFFSET keeps the planner from replacing the lookups with a join that scans the whole table.
    return f"SELECT FROM jsonb_array_elements(?) AS params, LATERAL ({select} OFFSET 0) AS found"


def translate_schema_script(script: str) -> bytes:
    """Return the shared migration `script` with PostgreSQL's types and collation."""
    return _SCHEMA_KEYWORD.sub(
        lambda match: _SCHEMA_REPLACEMENTS.get(match[0], match[0]), script
    ).encode()


class _NumericLoader(Loader):
    """Loads `numeric` as `int` or `float`, so that a sum of integers is an `int`, as in SQLite."""

    def load(self, data: Buffer) -> int | float:
        digits = bytes(data)
        return float(digits) if b"." in digits else int(digits)


LOADERS = AdaptersMap(psycopg.adapters)
LOADERS.register_loader("numeric", _NumericLoader)
