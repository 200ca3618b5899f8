"""The `Transaction` for SQLite."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from zupflow.adapters.sql.engine.database import DatabaseDependencies
from zupflow.adapters.sql.engine.query_cache import parse_identifiers
from zupflow.adapters.sql.engine.transaction import (
    AppendOnlyTable,
    ErrorFactory,
    Params,
    Row,
    Transaction,
)

_MAX_GROUP_SIZE = 40


class _StatementGroup(NamedTuple):
    """The pending executions of one statement of `execute_grouped`."""

    sql: str
    must_affect_row: bool
    rows: list[Row]


class SqliteTransaction(Transaction):
    """Runs statements on `connection`. It takes no locks, since there is only one writer."""

    def __init__(self, connection: sqlite3.Connection, dependencies: DatabaseDependencies) -> None:
        super().__init__(dependencies.clock.now(), dependencies.ids)
        self._cursor = connection.cursor()
        self._groups: dict[str, _StatementGroup] = {}  # by table

    def execute(self, sql: str, params: Params = ()) -> None:
        self._prepare_for_statement(sql)
        self._cursor.execute(sql, params)

    def execute_many(self, sql: str, rows: Sequence[Params]) -> None:
        self._prepare_for_statement(sql)
        self._cursor.executemany(sql, rows)

    def execute_or_raise(self, sql: str, params: Params, error_factory: ErrorFactory) -> None:
        self._prepare_for_statement(sql)
        if not self._cursor.execute(sql, params).rowcount:
            raise error_factory()

    def execute_grouped(
        self, table: str, sql: str, params: Row, error_factory: ErrorFactory | None = None
    ) -> None:
        if self.use_savepoints:
            self._execute_write(sql, params, error_factory)
            return
        self.has_written = True
        group = self._groups.get(table)
        if not group or group.sql != sql or len(group.rows) == _MAX_GROUP_SIZE:
            self._prepare_for_statement(sql)
            group = self._groups[table] = _StatementGroup(sql, bool(error_factory), [])
        group.rows.append(params)

    def try_execute(self, sql: str, params: Params) -> bool:
        self._prepare_for_statement(sql)  # RETURNING would create a temporary table.
        return self._cursor.execute(sql, params).rowcount > 0

    def fetch_all(self, sql: str, params: Params = ()) -> list[Row]:
        self._prepare_for_statement(sql)
        return self._cursor.execute(sql, params).fetchall()

    def fetch_with_sizes(
        self, sql: str, params: Params, size_column: str, max_bytes: int
    ) -> list[Row]:
        self._prepare_for_statement(sql)
        rows, total_bytes = [], 0
        with closing(self._cursor.connection.execute(sql, params)) as cursor:
            size_index = [column[0] for column in cursor.description].index(size_column)
            for row in cursor:
                value = row[size_index]
                total_bytes += len(value.encode() if isinstance(value, str) else value)
                rows.append((*row, total_bytes))
                if total_bytes > max_bytes:
                    break
        return rows

    def hint_index(self, table: str, index: str) -> str:
        return f"{table} INDEXED BY {index}"

    def flush_buffers(self) -> None:
        super().flush_buffers()
        for table in list(self._groups):
            self._flush_group(table)

    def _prepare_for_statement(self, sql: str) -> None:
        super()._prepare_for_statement(sql)
        if self._groups:
            for table in parse_identifiers(sql).intersection(self._groups):
                self._flush_group(table)

    def _flush_group(self, table: str) -> None:
        sql, must_affect_row, rows = self._groups.pop(table)
        # The rows may belong to earlier operations, so a failure must rerun the batch.
        self.has_written = True
        if self._cursor.executemany(sql, rows).rowcount != len(rows) and must_affect_row:
            raise sqlite3.IntegrityError(f"A grouped statement affected no row of {table}.")

    def _insert_rows(self, table: AppendOnlyTable, rows: list[Row]) -> None:
        self.execute_many(
            f"{table.insert_sql} VALUES ({', '.join('?' * len(table.columns))})", rows
        )
