"""The transaction interface that stores use on both databases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import add, itemgetter
from typing import Any

from zupflow.adapters.sql.engine.query_cache import QueryCache
from zupflow.core.ids import IdGenerator
from zupflow.core.scope import Scope
from zupflow.ports.clock import to_datetime

Row = tuple[Any, ...]
Params = Sequence[Any]
ErrorFactory = Callable[[], Exception]

_APPEND_BATCH_SIZE = 40


class AppendOnlyTable:
    """A table whose rows are never updated, and hold only numbers and text without NUL."""

    def __init__(self, table: str, columns: str) -> None:
        self.table, self.columns = table, columns.split(", ")
        self.insert_sql = f"INSERT INTO {table} ({columns})"


class Transaction(ABC):
    """A store's view of a transaction, which a batch of operations shares. Placeholders are `?`.

    A function that takes a `Transaction` may be rerun after a deadlock or another operation's
    failure, so it must have no other side effect and must not mutate its arguments. It never
    catches a database error: use `ON CONFLICT` instead. PostgreSQL runs at READ COMMITTED with
    other nodes, so a check that guards a write needs `acquire_lock`, `for_update` or
    `execute_or_raise`.
    """

    for_update = ""
    skip_locked = ""

    def __init__(self, now: float, ids: IdGenerator) -> None:
        self.now = now
        self.now_datetime = to_datetime(now)
        self.new_id = ids.generate_id
        self.notifications: list[tuple[Scope, str, bytes]] = []
        self.invalidations: list[tuple[Scope, str]] = []
        self.has_written = False  # in the current operation
        self.has_erased = False  # in any operation of the batch
        self.use_savepoints = False  # whether each operation has a savepoint
        self._organization = ""
        self._deferred_statements: dict[tuple[str, str, str, Row], ErrorFactory | None] = {}
        self._buffered_rows: dict[AppendOnlyTable, list[Row]] = {}
        self._buffered_increments: dict[tuple[str, Row], Row] = {}
        self.query_cache = QueryCache()

    # Reading

    @abstractmethod
    def fetch_all(self, sql: str, params: Params = ()) -> list[Row]:
        """Run `sql` with `params` and return all of its rows."""

    def fetch_one(self, sql: str, params: Params = ()) -> Row | None:
        """Return the first row of `sql`, or None if it has no rows."""
        rows = self.fetch_all(sql, params)
        return rows[0] if rows else None

    def fetch_value(self, sql: str, params: Params = ()) -> Any:
        """Return the first column of the first row of `sql`, or None if it has no rows."""
        rows = self.fetch_all(sql, params)
        return rows[0][0] if rows else None

    def fetch_with_sizes(
        self, sql: str, params: Params, size_column: str, max_bytes: int
    ) -> list[Row]:
        """Return the rows of `sql`, each with the running total of `size_column`'s bytes appended.

        The result ends with the first row whose total exceeds `max_bytes`. The remaining rows are
        not loaded into this process.
        """
        size = f"octet_length(page.{size_column})"
        return self.fetch_all(
            f"""SELECT * FROM (
                SELECT page.*, SUM({size}) OVER (ROWS UNBOUNDED PRECEDING) AS total_bytes
                FROM ({sql}) AS page) AS sized
            WHERE total_bytes - octet_length(sized.{size_column}) <= ?""",
            (*params, max_bytes),
        )

    def fetch_cached(self, sql: str, params: Row) -> list[Row]:
        """Return the rows of the query `sql`, cached for the other operations of this batch.

        A statement that writes a table named in `sql` evicts the result, and so does
        `acquire_lock`. The caller must not mutate the result.
        """
        if (rows := self.query_cache.get_rows(sql, params)) is None:
            rows = self.fetch_all(sql, params)
            self.query_cache.store_rows(sql, params, rows)
        return rows

    # Writing

    @abstractmethod
    def execute(self, sql: str, params: Params = ()) -> None:
        """Run `sql` with `params`. It has no result, so PostgreSQL can pipeline it."""

    @abstractmethod
    def execute_many(self, sql: str, rows: Sequence[Params]) -> None:
        """Run `sql` once for each parameter list in `rows`."""

    @abstractmethod
    def execute_or_raise(self, sql: str, params: Params, error_factory: ErrorFactory) -> None:
        """Run the UPDATE or DELETE `sql`, and fail with `error_factory()` if it affects no row.

        The error may be raised by this call or after the operation returns.
        """

    def try_execute(self, sql: str, params: Params) -> bool:
        """Run the INSERT, UPDATE or DELETE `sql`, and return whether it affected a row."""
        return bool(self.fetch_all(f"{sql} RETURNING 1", params))

    def execute_grouped(
        self, table: str, sql: str, params: Row, error_factory: ErrorFactory | None = None
    ) -> None:
        """Run `sql`, which names only `table`, before any other statement that names `table`.

        SQLite runs the consecutive executions of `sql` in a batch together, which saves CPU time.

        Args:
            table: Must not be an `AppendOnlyTable`.
            error_factory: If given, `sql` must affect exactly one row, as in `execute_or_raise`.
        """
        self._execute_write(sql, params, error_factory)

    def append_rows(self, table: AppendOnlyTable, rows: Sequence[Row]) -> None:
        """Buffer `rows` for one bulk insert, which precedes any statement that names `table`."""
        self.has_written = True
        self.query_cache.evict_for_statement(table.insert_sql)
        buffered_rows = self._buffered_rows.setdefault(table, [])
        buffered_rows += rows
        if len(buffered_rows) >= _APPEND_BATCH_SIZE:
            self._flush_appended_rows()

    def increment_counters(self, upsert: str, key: Row, amounts: Row) -> None:
        """Run `upsert` with `key` followed by `amounts`, summed over the batch for that key.

        A read in the same batch is guaranteed to see the increments only after `acquire_lock`.
        """
        self.has_written = True
        previous_amounts = self._buffered_increments.get((upsert, key))
        self._buffered_increments[upsert, key] = (
            tuple(map(add, previous_amounts, amounts)) if previous_amounts else amounts
        )

    def execute_deferred(
        self, sort_key: str, sql: str, params: Row, error_factory: ErrorFactory | None = None
    ) -> bool:
        """Run `sql` for a contended row as late as possible, so that its lock is held briefly.

        Args:
            sort_key: Orders the statements at the end of the batch. Identical statements run once.
            error_factory: If given, the statement must affect a row, as in `execute_or_raise`.

        Returns:
            False if an identical statement is already pending.
        """
        self.has_written = True
        if self.use_savepoints:
            self._execute_write(sql, params, error_factory)
            return True
        key = sort_key, self._organization, sql, params
        is_new = key not in self._deferred_statements
        self._deferred_statements[key] = error_factory
        return is_new

    def assert_row(
        self, sort_key: str, select: str, params: Row, error_factory: ErrorFactory
    ) -> None:
        """Fail with `error_factory()` unless the query `select` has a row. It has at most one.

        PostgreSQL defers the query as `execute_deferred` does, and runs those with the same
        `select` as one statement. `params` are strings or numbers.
        """
        if not self.fetch_all(select, params):
            raise error_factory()

    def acquire_lock(self, name: str) -> None:
        """Take the exclusive lock `name`, which is held until the transaction ends."""
        self.query_cache.clear()  # The previous lock holder may have changed any table.
        self._flush_increments()

    # After the commit

    def publish_on_commit(self, scope: Scope, topic: str, payload: bytes) -> None:
        """Publish `payload` on `topic` in `scope` if the current operation commits."""
        self.notifications.append((scope, topic, payload))

    def invalidate_cache(self, scope: Scope, key: str) -> None:
        """Delete `key` of `scope` from the `Cache` before the write returns to its caller."""
        self.invalidations.append((scope, key))

    def record_erasure(self) -> None:
        """Have SQLite purge the deleted rows from its WAL and temporary copies after the commit."""
        self.has_erased = True

    # Dialect differences

    def hint_index(self, table: str, index: str) -> str:
        """Return a FROM item for `table` that makes SQLite use `index`."""
        return table

    def build_unlocked_filter(self, select: str) -> str:
        """Return the SQL after `WHERE id` that matches the unlocked rows of the query `select`."""
        return f"IN ({select})"

    def bypass_row_security(self) -> AbstractContextManager[None]:
        """Return a context in which a write's statements can access every organization's rows."""
        return nullcontext()

    # Called by the writer, never by stores

    def begin_operation(self, organization_id: str | None) -> None:
        """Start the batch's next operation, for `organization_id` or, if None, across tenants."""
        self.notifications, self.invalidations, self.has_written = [], [], False

    def discard_buffers(self) -> None:
        """Drop buffered writes and cached queries, after a rollback to a savepoint."""
        self._buffered_rows, self._buffered_increments = {}, {}
        self.query_cache.clear()

    def flush_buffers(self) -> None:
        """Execute all buffered rows, increments and deferred statements."""
        self._flush_appended_rows()
        self._flush_increments()
        deferred_statements, self._deferred_statements = self._deferred_statements, {}
        for key in sorted(deferred_statements, key=itemgetter(0)):
            _, organization, sql, params = key
            self._set_organization(organization)
            self._execute_write(sql, params, deferred_statements[key])

    def _prepare_for_statement(self, sql: str) -> None:
        """Evict the queries that `sql` outdates, and flush the appended rows that it may read."""
        self.query_cache.evict_for_statement(sql)
        for table in self._buffered_rows:
            if table.table in sql:
                self._flush_appended_rows()
                return

    def _flush_appended_rows(self) -> None:
        appended, self._buffered_rows = self._buffered_rows, {}
        for table, rows in appended.items():
            # The rows may belong to earlier operations, so a failure must rerun the batch.
            self.has_written = True
            self._insert_rows(table, rows)

    @abstractmethod
    def _insert_rows(self, table: AppendOnlyTable, rows: list[Row]) -> None: ...

    def _flush_increments(self) -> None:
        increments, self._buffered_increments = self._buffered_increments, {}
        for (upsert, key), amounts in sorted(increments.items()):
            self.has_written = True
            self.execute(upsert, (*key, *amounts))

    def _execute_write(self, sql: str, params: Row, error_factory: ErrorFactory | None) -> None:
        if error_factory:
            self.execute_or_raise(sql, params, error_factory)
        else:
            self.execute(sql, params)

    def _set_organization(self, organization: str) -> None:
        self._organization = organization
