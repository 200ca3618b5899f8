"""The write transaction for PostgreSQL, and the clock that follows the server's time."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from psycopg.pq.abc import PGresult

from zupflow.adapters.postgres.connection import PipelineConnection
from zupflow.adapters.postgres.dialect import Statement, build_repeated_query, build_statement
from zupflow.adapters.sql.engine.database import DatabaseDependencies
from zupflow.adapters.sql.engine.transaction import (
    AppendOnlyTable,
    ErrorFactory,
    Params,
    Row,
    Transaction,
)
from zupflow.core.formats import json_codec

ALL_ORGANIZATIONS = "*"
STATEMENT_TIMEOUT_SECONDS = 30

# Below the size at which libpq flushes by itself. A stalled node has then sent only complete round
# trips, so it is idle in its transaction, and the server's idle timeout applies.
_MAX_ROUND_TRIP_BYTES = 48_000
_MIN_EARLY_SEND_BYTES = 6000
_ASSERTION_BATCH_SIZE = 200
_MAX_ESTIMATE_AGE_SECONDS = 0.1
_BEGIN_STATEMENT = build_statement("BEGIN ISOLATION LEVEL READ COMMITTED")

# Every setting is local to the transaction, as a transaction pooler requires. Plans are cached, so
# sequential scans are off: a plan made while a table was nearly empty would keep scanning it.
TRANSACTION_SETTINGS_SQL = f"""
    SELECT date_part('epoch', clock_timestamp()), set_config('zupflow.organization', ?, true),
        set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true),
        set_config('plan_cache_mode', ?, true),
        set_config('statement_timeout', '{STATEMENT_TIMEOUT_SECONDS}s', true)"""
# A node that stalls with a large result unread is not idle, so `tcp_user_timeout` covers that case.
_WRITE_SETTINGS_SQL = f"""{TRANSACTION_SETTINGS_SQL},
    set_config('lock_timeout', ?, true), set_config('idle_in_transaction_session_timeout', ?, true),
    set_config('tcp_user_timeout', ?, true),
    CASE WHEN current_setting('synchronous_commit') = 'off'
        THEN set_config('synchronous_commit', 'on', true) END"""
SET_ORGANIZATION_SQL = "SELECT set_config('zupflow.organization', ?, true)"


class DatabaseClock:
    """The server's last reported time, plus the monotonic time elapsed since."""

    def __init__(self, dependencies: DatabaseDependencies, server_time: float) -> None:
        self._override_clock = dependencies.clock if dependencies.inline else None
        self._write_time, self._write_sent_at = server_time, -math.inf
        self.set_server_time(server_time)

    def record_write_time(self, settings: PGresult, sent_at: float) -> float:
        """Record and return the time in `settings`, requested at the monotonic `sent_at`."""
        self._write_time, self._write_sent_at = float(settings.get_value(0, 0) or 0), sent_at
        self.set_server_time(self._write_time)
        return self._write_time

    def estimate_write_time(self) -> float | None:
        """Return the server's time if a write has just reported it, and otherwise None.

        The estimate is ahead by the network delay of that write, and is never behind.
        """
        elapsed_seconds = time.monotonic() - self._write_sent_at
        if self._override_clock or elapsed_seconds > _MAX_ESTIMATE_AGE_SECONDS:
            return None
        return self._write_time + elapsed_seconds

    def set_server_time(self, server_time: float) -> None:
        """Record `server_time`, in Unix seconds, as the current time."""
        self._offset = server_time - time.monotonic()

    def now(self) -> float:
        """Return the server's estimated time or, in inline mode, the node's clock."""
        return (
            self._override_clock.now() if self._override_clock else self._offset + time.monotonic()
        )


class BatchAbortedError(Exception):
    """The batch must be rerun: an operation without a savepoint failed, or `now` is stale."""


def get_organization_setting(organization_id: str | None) -> str:
    """Return the value of `zupflow.organization` for `organization_id`. None means all."""
    return ALL_ORGANIZATIONS if organization_id is None else organization_id


class PostgresWriteTransaction(Transaction):
    """A `Transaction` that buffers statements until a result is needed, then pipelines them."""

    for_update = " FOR UPDATE"
    skip_locked = " FOR UPDATE SKIP LOCKED"

    def __init__(
        self,
        connection: PipelineConnection,
        dependencies: DatabaseDependencies,
        clock: DatabaseClock,
        *,
        lock_timeout: float,
        idle_timeout: float,
    ) -> None:
        lock_milliseconds, idle_milliseconds = (
            f"{seconds * 1000:.0f}" for seconds in (lock_timeout, idle_timeout)
        )
        timeouts = lock_milliseconds, idle_milliseconds, idle_milliseconds
        begin_statements = [
            _BEGIN_STATEMENT,
            build_statement(_WRITE_SETTINGS_SQL, ("", "force_generic_plan", *timeouts)),
        ]
        # Under load, BEGIN travels with the batch. The server then works while other tasks run.
        if (now := clock.estimate_write_time()) is None:
            sent_at = time.monotonic()
            clock.record_write_time(connection.execute_pipeline(begin_statements)[1], sent_at)
            now, begin_statements = clock.now(), []
        super().__init__(now, dependencies.ids)
        self._clock = clock
        self._is_begin_pending = bool(begin_statements)
        self._max_begin_time = now + idle_timeout
        self._sent_at = 0.0
        self._connection = connection
        self._buffer: list[Statement] = begin_statements
        self._buffered_bytes = 0
        self._min_row_counts: dict[int, int] = {}  # by index in the buffer
        # The same for the statements in flight, or None if no round trip is in flight.
        self._in_flight_min_row_counts: dict[int, int] | None = None
        self._asserted_select = ""
        self._asserted_params: list[Row] = []

    def begin_operation(self, organization_id: str | None) -> None:
        """Row-level security confines the operation to its organization.

        If the server is idle, this sends the buffered statements, so that both work in parallel.
        """
        if self._buffered_bytes >= _MIN_EARLY_SEND_BYTES and (
            self._in_flight_min_row_counts is None or self._connection.poll_results()
        ):
            self._send_buffer()
        self._set_organization(get_organization_setting(organization_id))
        super().begin_operation(organization_id)

    def execute(self, sql: str, params: Params = ()) -> None:
        self.has_written = True
        self._buffer_statement(build_statement(sql, params))

    def execute_many(self, sql: str, rows: Sequence[Params]) -> None:
        for row in rows:
            self.execute(sql, row)

    def execute_or_raise(self, sql: str, params: Params, error_factory: ErrorFactory) -> None:
        self.execute(sql, params)
        if not self.use_savepoints:
            self._min_row_counts[len(self._buffer) - 1] = 1
        elif not self.flush()[-1].command_tuples:
            raise error_factory()

    def assert_row(
        self, sort_key: str, select: str, params: Row, error_factory: ErrorFactory
    ) -> None:
        self.execute_deferred(sort_key, select, params, error_factory)

    def fetch_all(self, sql: str, params: Params = ()) -> list[Row]:
        self.has_written = self.has_written or not sql.lstrip().startswith("SELECT")
        self._buffer_statement(build_statement(sql, params))
        return self._connection.load_rows(self.flush()[-1])

    def acquire_lock(self, name: str) -> None:
        super().acquire_lock(name)
        self._buffer_statement(
            build_statement("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (name,))
        )

    def build_unlocked_filter(self, select: str) -> str:
        # With IN, the planner may run the query again for each row, and so exceed its LIMIT.
        return f"= ANY(ARRAY({select}{self.skip_locked}))"

    @contextmanager
    def bypass_row_security(self) -> Iterator[None]:
        previous_organization = self._organization
        self._set_organization(ALL_ORGANIZATIONS)
        try:
            yield
        finally:
            self._set_organization(previous_organization)

    def flush_buffers(self) -> None:
        """Also send the buffered statements and wait for their results, without committing."""
        super().flush_buffers()
        self._flush_assertions()
        self.flush()

    def create_savepoint(self, organization_id: str | None) -> None:
        """Begin an operation for `organization_id` inside a savepoint."""
        self.begin_operation(organization_id)
        self.use_savepoints = True
        self._buffer_statement(build_statement("SAVEPOINT operation"))
        self.flush()

    def release_savepoint(self, *, roll_back: bool) -> None:
        """Release the operation's savepoint, after undoing its changes if `roll_back` is true."""
        if roll_back:
            self.discard_buffers()
            self._buffer.clear()
            self._buffer_statement(build_statement("ROLLBACK TO operation"))
        self._buffer_statement(build_statement("RELEASE operation"))

    def flush(self) -> list[PGresult]:
        """Send the buffered statements, and return their results."""
        self._send_buffer()
        return self.collect_results()

    def collect_results(self) -> list[PGresult]:
        """Wait for the round trip in flight, if any, and return its results.

        Raises:
            BatchAbortedError: A statement of `execute_or_raise` or `assert_row` had no row, or
                the server received BEGIN more than `idle_timeout` after `now`.
        """
        min_row_counts, self._in_flight_min_row_counts = self._in_flight_min_row_counts, None
        if min_row_counts is None:
            return []
        results = self._connection.collect_results()
        if self._is_begin_pending:
            self._is_begin_pending = False
            # The server's idle timeout cannot detect a node that stalled before it sent BEGIN.
            if self._clock.record_write_time(results[1], self._sent_at) > self._max_begin_time:
                raise BatchAbortedError
        for index, min_row_count in min_row_counts.items():
            if (results[index].command_tuples or 0) < min_row_count:
                raise BatchAbortedError
        return results

    def _send_buffer(self) -> None:
        """Send without waiting, so that the server works while the next statements are built."""
        statements, min_row_counts = self._buffer, self._min_row_counts
        self._buffer, self._buffered_bytes, self._min_row_counts = [], 0, {}
        self.collect_results()
        if statements:
            self._sent_at = time.monotonic()
            self._connection.send_statements(statements)
            self._in_flight_min_row_counts = min_row_counts

    def _execute_write(self, sql: str, params: Row, error_factory: ErrorFactory | None) -> None:
        """Collect consecutive queries of `assert_row`, and run any other deferred statement."""
        if sql != self._asserted_select or len(self._asserted_params) >= _ASSERTION_BATCH_SIZE:
            self._flush_assertions()
        if sql.startswith("SELECT") and not self.use_savepoints:
            self._asserted_select = sql
            self._asserted_params.append(params)
        else:
            super()._execute_write(sql, params, error_factory)

    def _flush_assertions(self) -> None:
        rows, self._asserted_params = self._asserted_params, []
        if rows:
            sql = build_repeated_query(self._asserted_select, tuple(map(type, rows[0])))
            self._buffer_statement(build_statement(sql, (json_codec.encode(rows),)))
            self._min_row_counts[len(self._buffer) - 1] = len(rows)

    def _set_organization(self, organization: str) -> None:
        if organization != self._organization:
            self._flush_assertions()
            self._flush_appended_rows()
            self._flush_increments()
            self._organization = organization
            self.query_cache.clear()  # Row-level security shows other rows from here on.
            self._buffer_statement(build_statement(SET_ORGANIZATION_SQL, (organization,)))

    def _insert_rows(self, table: AppendOnlyTable, rows: list[Row]) -> None:
        """Insert `rows` with one statement, unless that would exceed `_MAX_ROUND_TRIP_BYTES`."""
        source = f"json_populate_recordset(NULL::{table.table}, ?)"
        sql = f"{table.insert_sql} SELECT {', '.join(table.columns)} FROM {source}"
        encoded = json_codec.encode([dict(zip(table.columns, row, strict=True)) for row in rows])
        bulk_insert = build_statement(sql, (encoded,))
        if bulk_insert.size <= _MAX_ROUND_TRIP_BYTES or len(rows) == 1:
            self._buffer_statement(bulk_insert)
        else:
            for row in rows:
                self._insert_rows(table, [row])

    def _buffer_statement(self, statement: Statement) -> None:
        self._prepare_for_statement(statement.sql)
        if self._buffered_bytes + statement.size > _MAX_ROUND_TRIP_BYTES:
            self._send_buffer()
            if self.use_savepoints:  # A failure must be seen by the operation that caused it.
                self.collect_results()
        self._buffer.append(statement)
        self._buffered_bytes += statement.size
