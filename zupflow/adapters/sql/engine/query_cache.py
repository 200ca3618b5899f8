"""The query results that the operations of one transaction share."""

import re
from functools import lru_cache
from typing import Any

Rows = list[tuple[Any, ...]]

_IDENTIFIER = re.compile(r"\w+")
_WRITE_TARGET = re.compile(r"\b(?:into|update(?:\s+or\s+\w+)?|delete\s+from)\s+\"?(\w+)")


class QueryCache:
    """Rows by SQL text and parameters, evicted when a statement writes a table that they name.

    Tables are found in the SQL text, so a cached query must not read a view or a table that a
    trigger writes. Every identifier of a query counts as a table, which can only evict too much.
    """

    __slots__ = ("_identifiers", "_results")

    def __init__(self) -> None:
        self._results: dict[str, dict[tuple[Any, ...], Rows]] = {}
        self._identifiers: set[str] = set()

    def get_rows(self, sql: str, params: tuple[Any, ...]) -> Rows | None:
        """Return the cached result of `sql` with `params`, or None."""
        results = self._results.get(sql)
        return results.get(params) if results else None

    def store_rows(self, sql: str, params: tuple[Any, ...], rows: Rows) -> None:
        """Cache `rows` as the result of `sql` with `params`."""
        if sql not in self._results:
            self._results[sql] = {}
            self._identifiers |= parse_identifiers(sql)
        self._results[sql][params] = rows

    def evict_for_statement(self, sql: str) -> None:
        """Evict the queries that name a table which `sql` inserts into, updates or deletes from."""
        if self._results and not self._identifiers.isdisjoint(tables := _parse_written_tables(sql)):
            self._results = {
                query: results
                for query, results in self._results.items()
                if tables.isdisjoint(parse_identifiers(query))
            }

    def clear(self) -> None:
        """Evict every query."""
        self._results.clear()
        self._identifiers.clear()


@lru_cache(2048)
def parse_identifiers(sql: str) -> frozenset[str]:
    """Return the words of `sql` in lower case, which include every table that it names."""
    return frozenset(_IDENTIFIER.findall(sql.lower()))


@lru_cache(2048)
def _parse_written_tables(sql: str) -> frozenset[str]:
    return frozenset(_WRITE_TARGET.findall(sql.lower()))
