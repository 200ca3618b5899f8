"""Pipelined connections, which send many statements in one round trip and wait under trio.

Stores are synchronous functions, and psycopg has no trio mode. So they run under `greenback`, which
lets a synchronous function wait for a socket on the event loop. Threads would contend for the GIL
at every round trip, and could not be cancelled.
"""

import hashlib
import math
import os
import select
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import greenback
import psycopg
import trio
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ConnStatus, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from zupflow.adapters.postgres.dialect import (
    LOADERS,
    Statement,
    build_statement,
    number_placeholders,
)
from zupflow.adapters.sql.engine.transaction import Row
from zupflow.core.errors import StartupError

_DEFAULT_OPTIONS = {
    "fallback_application_name": "zupflow",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
_CONNECT_TIMEOUT_SECONDS = 5
_CONNECT_BACKOFF_SECONDS = 0.25
_INLINE_TIMEOUT_MILLISECONDS = 30_000
_MAX_STATEMENTS_PER_PLAN = 20_000
_MAX_PREPARED_STATEMENTS = 1000
_MAX_PREPARED_PARAMETERS = 40  # More indicates a list of ids, whose length varies.
_PREPARED_STATEMENT_ERRORS = (
    psycopg.errors.InvalidSqlStatementName,
    psycopg.errors.DuplicatePreparedStatement,
)


_StatementKey = tuple[str, tuple[int, ...]]  # a statement's text and the types of its parameters


class PostgresServer:
    """The connection options of a server, and what its connections have detected about it."""

    def __init__(self, url: str, *, inline: bool = False, setting_name: str = "ZUPFLOW_DATABASE"):
        """Parse `url`. Raises `StartupError`, naming `setting_name`, if it is not valid."""
        try:
            url_options = conninfo_to_dict(url)
            # An unescaped @ or / moves part of the password into what error messages quote.
            if "@" in "".join(
                str(url_options.get(option_name)) for option_name in ("host", "port", "dbname")
            ):
                raise ValueError
        except (psycopg.Error, ValueError):
            raise StartupError(
                f"{setting_name} is not valid. Use postgresql://user:password@host:port/database, "
                "with any @, /, % or space in the password percent-encoded."
            ) from None
        timeout_option = {
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_TIMEOUT_SECONDS)
        }
        self._options: dict[str, Any] = {**_DEFAULT_OPTIONS, **timeout_option, **url_options}
        self._options["client_encoding"] = "UTF8"
        self._setting_name = setting_name
        self._failed_at = -math.inf
        self.inline = inline
        self.supports_prepared_statements = True

    def connect(self) -> psycopg.Connection[Row]:
        """Open a blocking connection. Raises `psycopg.Error`."""
        return psycopg.connect(**self._options, prepare_threshold=None)

    @contextmanager
    def open_transaction(self) -> Iterator[psycopg.Connection[Row]]:
        """Yield a blocking transaction over all organizations, for startup or a command.

        Raises:
            StartupError: The connection or a statement failed.
        """
        try:
            with self.connect() as session:
                session.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
                session.execute("SET LOCAL zupflow.organization = '*'")
                yield session
        except psycopg.Error as error:
            reason = error.diag.message_primary or str(error).partition("\n")[0]
            raise StartupError(
                f"{self._setting_name}: PostgreSQL cannot be used: {reason}"
            ) from None

    def open_pipeline_connection(self) -> "PipelineConnection":
        """Connect without blocking the event loop. Raises `psycopg.Error`.

        For `_CONNECT_BACKOFF_SECONDS` after a failure it fails immediately, so that queued callers
        drain quickly.
        """
        if self.inline:
            return PipelineConnection(self, self.connect())
        if time.monotonic() < self._failed_at + _CONNECT_BACKOFF_SECONDS:
            raise psycopg.OperationalError("The last attempt to connect has just failed.")
        try:
            connect_coroutine = trio.to_thread.run_sync(
                self.connect, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
            )
            return PipelineConnection(self, greenback.await_(connect_coroutine))
        except psycopg.Error:
            self._failed_at = time.monotonic()
            raise


class PostgresConnectionPool:
    """Idle connections. The caller limits how many are acquired at once."""

    def __init__(self, server: PostgresServer) -> None:
        self._server = server
        self._idle: list[PipelineConnection] = []

    @contextmanager
    def acquire_connection(self) -> Iterator["PipelineConnection"]:
        """Yield an idle or a new connection. It returns to the pool only if it is left idle."""
        connection = self._idle.pop() if self._idle else self._server.open_pipeline_connection()
        try:
            yield connection
        except psycopg.Error as error:
            if is_outage(error):
                connection.close()  # Its server may no longer be the primary.
                self.close()
            raise
        finally:
            if connection.is_idle:
                self._idle.append(connection)
            else:
                connection.close()

    def close(self) -> None:
        """Close the idle connections. The pool remains usable."""
        while self._idle:
            self._idle.pop().close()


class PipelineConnection:
    """A connection in libpq's pipeline mode, with its own cache of prepared statements."""

    def __init__(self, server: PostgresServer, session: psycopg.Connection[Row]) -> None:
        self._server = server
        self._session = session
        self._pq = session.pgconn
        self._prepared: dict[_StatementKey, bytes] = {}
        self._pending_prepares: dict[int, _StatementKey] = {}
        self._loader = Transformer(LOADERS)
        self._is_synchronized = True
        self._statement_count, self._plan_expiry_count = 0, 500
        self._pq.enter_pipeline_mode()

    @property
    def is_idle(self) -> bool:
        """Whether no transaction is open and no round trip is in flight."""
        return self._is_synchronized and self._pq.transaction_status == TransactionStatus.IDLE

    @property
    def in_transaction(self) -> bool:
        """Whether a transaction is open and no round trip is in flight."""
        open_states = TransactionStatus.INTRANS, TransactionStatus.INERROR
        return self._is_synchronized and self._pq.transaction_status in open_states

    def close(self) -> None:
        """Close the connection, which rolls back any open transaction."""
        self._session.close()

    def execute_pipeline(self, statements: Sequence[Statement]) -> list[PGresult]:
        """Run `statements` in one round trip, and return their results or raise the first error.

        They form one transaction, unless a transaction is already open.
        """
        self.send_statements(statements)
        return self.collect_results()

    def send_statements(self, statements: Sequence[Statement]) -> None:
        """Start a round trip with `statements`. Call `collect_results` before sending more."""
        if self._should_discard_plans(len(statements)):
            self.execute_pipeline([build_statement("DISCARD PLANS")])
        self._is_synchronized = False
        self._pending_prepares = self._write_statements(statements)

    def poll_results(self) -> bool:
        """Return, without waiting, whether the server has answered the round trip in flight.

        In inline mode it always returns True, so that a simulation does not depend on timing.
        """
        self._pq.consume_input()
        return self._server.inline or not self._pq.is_busy()

    def collect_results(self) -> list[PGresult]:
        """Wait for the round trip in flight, and return its results or raise the first error."""
        results, pending_prepares = self._receive_results(), self._pending_prepares
        self._is_synchronized = True
        for index in reversed(pending_prepares):
            if results[index].status == ExecStatus.COMMAND_OK:
                del results[index]
            else:
                del self._prepared[pending_prepares[index]]
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                error = psycopg.errors.error_from_result(result)
                if isinstance(error, _PREPARED_STATEMENT_ERRORS):
                    self._server.supports_prepared_statements = False
                    raise psycopg.OperationalError(
                        "A prepared statement failed because a connection pooler switched the "
                        "server session."
                    )
                raise error
        return results

    def load_rows(self, result: PGresult) -> list[Row]:
        """Convert `result` to tuples of Python values."""
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def iterate_notifications(self) -> Iterator[bytes]:
        """Yield each payload that arrives after `LISTEN`, indefinitely."""
        while True:
            while notification := self._pq.notifies():
                yield notification.extra
            self._read_socket()

    def _should_discard_plans(self, statement_count: int) -> bool:
        """Replan periodically: a plan for a nearly empty table may use a poor index."""
        self._statement_count += statement_count
        if self._statement_count < self._plan_expiry_count or not self.is_idle:
            return False
        self._plan_expiry_count = self._statement_count + min(
            self._statement_count, _MAX_STATEMENTS_PER_PLAN
        )
        return True

    def _write_statements(self, statements: Sequence[Statement]) -> dict[int, _StatementKey]:
        """Send `statements`. Return the keys of those being prepared, by their result index."""
        pq, pending_prepares = self._pq, dict[int, _StatementKey]()
        prepared = self._prepared if self._server.supports_prepared_statements else {}
        for index, (sql, types, values, _) in enumerate(statements):
            name = prepared.get((sql, types))
            if not name and self._can_prepare(types):
                # A hash of the text, so that the name is unambiguous behind a pooler.
                name = hashlib.sha256(f"{sql}{types}".encode()).hexdigest()[:32].encode()
                pq.send_prepare(name, number_placeholders(sql), types)
                prepared[sql, types] = name
                pending_prepares[index + len(pending_prepares)] = sql, types
            if name:
                pq.send_query_prepared(name, values)
            else:
                pq.send_query_params(number_placeholders(sql), values, types)
        pq.pipeline_sync()
        while pq.flush():
            self._wait_until_writable()
        return pending_prepares

    def _can_prepare(self, types: tuple[int, ...]) -> bool:
        """Exclude parameterless statements, so that COMMIT cannot fail on a pooler's lost name."""
        has_capacity = len(self._prepared) < _MAX_PREPARED_STATEMENTS
        return (
            has_capacity
            and 0 < len(types) <= _MAX_PREPARED_PARAMETERS
            and self._server.supports_prepared_statements
        )

    def _receive_results(self) -> list[PGresult]:
        pq = self._pq
        results: list[PGresult] = []
        while True:
            while pq.is_busy():
                self._read_socket()
            if result := pq.get_result():
                if result.status == ExecStatus.PIPELINE_SYNC:
                    break
                results.append(result)
            elif pq.status != ConnStatus.OK:
                raise psycopg.OperationalError("The connection is lost.")
        while pq.notifies():  # Drop notifications that a pooler forwards for another client.
            pass
        return results

    def _read_socket(self) -> None:
        if not self._server.inline:
            greenback.await_(trio.lowlevel.wait_readable(self._pq.socket))
        elif not self._poll_socket(select.POLLIN, _INLINE_TIMEOUT_MILLISECONDS):
            raise psycopg.OperationalError(
                f"PostgreSQL did not respond within {_INLINE_TIMEOUT_MILLISECONDS} ms."
            )
        self._pq.consume_input()

    def _wait_until_writable(self) -> None:
        if self._server.inline:
            self._poll_socket(select.POLLIN | select.POLLOUT, _INLINE_TIMEOUT_MILLISECONDS)
        else:
            with trio.move_on_after(0.01):  # The server may be blocked on sending.
                greenback.await_(trio.lowlevel.wait_writable(self._pq.socket))
        self._pq.consume_input()

    def _poll_socket(self, events: int, timeout_milliseconds: int) -> bool:
        poll = select.poll()
        poll.register(self._pq.socket, events)
        return bool(poll.poll(timeout_milliseconds))


def is_contention(error: BaseException) -> bool:
    """Return whether `error` is a deadlock, a serialization failure or a lock timeout."""
    return getattr(error, "sqlstate", None) in ("40P01", "40001", "55P03")


def is_outage(error: BaseException) -> bool:
    """Return whether `error` means that the server is unreachable, full, stopping or read-only."""
    if not isinstance(error, psycopg.Error):
        return False
    if not error.sqlstate:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(("08", "53", "57", "58", "25006", "25P03"))
