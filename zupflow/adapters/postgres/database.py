"""The `Database` for PostgreSQL: group commits and reads, concurrent with other nodes."""

import random
import time
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import greenback
import psycopg
import trio

from zupflow import logs
from zupflow.adapters.postgres import schema
from zupflow.adapters.postgres.blocked_writes import BlockedWrites, build_busy_error, get_queue_key
from zupflow.adapters.postgres.bus import NodeCache, PostgresEventBus
from zupflow.adapters.postgres.connection import (
    PipelineConnection,
    PostgresConnectionPool,
    PostgresServer,
    is_contention,
    is_outage,
)
from zupflow.adapters.postgres.dialect import build_statement
from zupflow.adapters.postgres.reads import PostgresReadTransaction, ReadBatcher
from zupflow.adapters.postgres.snapshots import SnapshotMonitor
from zupflow.adapters.postgres.transactions import (
    STATEMENT_TIMEOUT_SECONDS,
    BatchAbortedError,
    DatabaseClock,
    PostgresWriteTransaction,
)
from zupflow.adapters.sql.engine.database import Database, DatabaseDependencies, WriteOperation
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.errors import UnavailableError

T = TypeVar("T")

_MAX_LONG_READERS = 3
_SHORT_READ_TIMEOUT_SECONDS = 10
# For two batches that lock rows in opposite orders, a short lock timeout is faster than the
# server's deadlock detection, which starts after one second.
_BATCH_LOCK_TIMEOUTS_SECONDS = 0.1, 0.3, 0.9  # one for each attempt
_MIN_LOCK_TIMEOUT_SECONDS = 0.02
# The main writer's lock timeouts delay every tenant: one for a batch, then one for each tenant.
_MAIN_LOCK_TIMEOUT_SECONDS = 0.06
_TENANT_LOCK_TIMEOUT_SECONDS = 0.005


class _LockTimeoutError(Exception):
    """The batch was rolled back, and its callers are still waiting."""


class _OutageTranslator:
    """A reusable context that raises `UnavailableError` on an outage or a timeout.

    It logs the start and the end of each outage.
    """

    def __init__(self) -> None:
        self._is_unavailable = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            if self._is_unavailable:
                self._is_unavailable = False
                logs.info("database.available")
        elif (
            isinstance(error, trio.TooSlowError | UnavailableError)
            or is_outage(error)
            or is_contention(error)
        ):
            if not self._is_unavailable:
                cause = error.__cause__ if isinstance(error, UnavailableError) else error
                code = getattr(cause, "sqlstate", None) or type(cause).__name__
                logs.warning("database.unavailable", code=code)
            self._is_unavailable = True
            raise _build_unavailable_error() from error


class PostgresDatabase(Database):
    """Retries a batch after contention, and moves blocked tenants' writes to `BlockedWrites`."""

    exclusive = False
    _blocked_writes: BlockedWrites

    def __init__(
        self,
        server: PostgresServer,
        dependencies: DatabaseDependencies,
        now: float,
        lease_seconds: float,
    ) -> None:
        super().__init__(dependencies)
        self.needs_bounded_claims = not dependencies.inline  # Inline, notices stay on their node.
        self._clock = DatabaseClock(dependencies, now)
        self._write_pool = PostgresConnectionPool(server)
        self._read_pool = PostgresConnectionPool(server)
        self._read_batcher = ReadBatcher(self._read_pool, self._clock)
        self._long_read_semaphore = trio.Semaphore(_MAX_LONG_READERS)
        # A stalled node's locks must be released before the leases of blocked nodes expire.
        self._idle_timeout = min(max(lease_seconds / 6, 1), 5)
        self._outage_translator = _OutageTranslator()
        self._snapshot_monitor = SnapshotMonitor(self)

    def close(self) -> None:
        """Close the pooled connections."""
        self._write_pool.close()
        self._read_pool.close()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as nursery:
            if isinstance(self.dependencies.bus, PostgresEventBus):
                await nursery.start(self.dependencies.bus.run)
                nursery.start_soon(self._snapshot_monitor.run)
            self._read_batcher.start_workers(nursery)
            self._blocked_writes = BlockedWrites(nursery, super()._process_batch)
            await super().run(task_status=task_status)

    async def read(
        self,
        function: Callable[[Transaction], T],
        organization_id: str | None,
        *,
        long: bool = False,
    ) -> T:
        inline, batcher = self.dependencies.inline, self._read_batcher
        timeout = STATEMENT_TIMEOUT_SECONDS if long else _SHORT_READ_TIMEOUT_SECONDS
        execute_query = batcher.execute_unbatched if long or inline else batcher.execute_batched
        deadline = trio.current_time() + timeout

        def run_read() -> T:
            now, ids = self._clock.now(), self.dependencies.ids
            return function(
                PostgresReadTransaction(execute_query, now, ids, organization_id, deadline)
            )

        with self._outage_translator:
            if inline:
                return run_read()
            if not long:
                return await batcher.run_batched(run_read)
            with trio.fail_at(deadline):
                async with self._long_read_semaphore:
                    return await greenback.with_portal_run_sync(run_read)

    async def _process_batch(self, batch: list[WriteOperation]) -> None:
        """Commit what needs no long wait for a lock, and leave the rest to `BlockedWrites`."""
        if self.dependencies.inline:  # Any wait blocks the thread, on whichever connection.
            await super()._process_batch(batch)
            return
        batch = self._blocked_writes.divert_blocked(batch)
        if not batch or await self._try_commit(
            batch, _MAIN_LOCK_TIMEOUT_SECONDS * random.uniform(0.5, 1)
        ):
            return
        groups: dict[Hashable, list[WriteOperation]] = {}
        for operation in batch:
            groups.setdefault(get_queue_key(operation), []).append(operation)
        for group in groups.values():
            if len(groups) == 1 or not await self._try_commit(group, _TENANT_LOCK_TIMEOUT_SECONDS):
                for operation in group:
                    self._blocked_writes.enqueue(operation)

    async def _try_commit(self, batch: list[WriteOperation], lock_timeout: float) -> bool:
        """Return False, with the callers still waiting, on a deadlock or after `lock_timeout`."""
        try:
            await self._commit_and_notify(batch, partial(self._commit_once, lock_timeout))
        except _LockTimeoutError:
            return False
        return True

    async def _commit_once(self, lock_timeout: float, batch: list[WriteOperation]) -> None:
        with self._outage_translator, trio.fail_after(STATEMENT_TIMEOUT_SECONDS):
            if not await greenback.with_portal_run_sync(
                self._commit_unless_contended, _sort_by_tenant(batch), iter([lock_timeout])
            ):
                raise _LockTimeoutError

    async def _commit_batch(self, batch: list[WriteOperation]) -> None:
        sorted_batch = _sort_by_tenant(batch)
        with self._outage_translator:
            if self.dependencies.inline:
                self._commit_or_split(sorted_batch)
                return
            with trio.fail_after(STATEMENT_TIMEOUT_SECONDS):
                await greenback.with_portal_run_sync(self._commit_or_split, sorted_batch)

    def _commit_or_split(self, batch: list[WriteOperation]) -> None:
        if len(batch) > 1:
            lock_timeouts = (
                seconds * random.uniform(0.5, 1) for seconds in _BATCH_LOCK_TIMEOUTS_SECONDS
            )
            if self._commit_unless_contended(batch, lock_timeouts):
                return
            logs.warning("database.contended", operations=len(batch))
        # The shared deadline outlasts one stalled node only, since leases must be extended.
        deadline = time.monotonic() + self._idle_timeout + 0.5
        for operation in batch:
            if not self._commit_unless_contended([operation], _generate_lock_timeouts(deadline)):
                operation.error = build_busy_error()

    def _commit_unless_contended(
        self, batch: list[WriteOperation], lock_timeouts: Iterator[float]
    ) -> bool:
        """Try to commit `batch` once for each of `lock_timeouts`. Return whether it committed.

        It starts without savepoints, so that the whole batch needs only a few round trips.
        """
        run_batch, has_reconnected = _run_without_savepoints, False
        lock_timeout = next(lock_timeouts)
        while lock_timeout:
            is_committing = False
            try:
                with (
                    self._write_pool.acquire_connection() as connection,
                    _roll_back_on_error(connection),
                ):
                    run_batch(self._begin_transaction(connection, lock_timeout), batch)
                    is_committing = True
                    connection.execute_pipeline([build_statement("COMMIT")])
                self._snapshot_monitor.commit_count += 1
                return True
            except BatchAbortedError:
                run_batch = _run_with_savepoints
            except psycopg.Error as error:
                if is_contention(error):
                    lock_timeout = next(lock_timeouts, 0)
                elif is_committing or has_reconnected:  # A COMMIT that was sent may have succeeded.
                    raise _build_unavailable_error() from error
                else:
                    has_reconnected = True
        return False

    def _begin_transaction(
        self, connection: PipelineConnection, lock_timeout: float
    ) -> PostgresWriteTransaction:
        return PostgresWriteTransaction(
            connection,
            self.dependencies,
            self._clock,
            lock_timeout=lock_timeout,
            idle_timeout=self._idle_timeout,
        )


def _sort_by_tenant(batch: list[WriteOperation]) -> list[WriteOperation]:
    """Sort `batch`, so that all nodes lock tenants' rows in the same order."""
    return sorted(batch, key=lambda operation: operation.lock_order)


def _generate_lock_timeouts(deadline: float) -> Iterator[float]:
    yield max(deadline - time.monotonic(), _MIN_LOCK_TIMEOUT_SECONDS)
    while (remaining_seconds := deadline - time.monotonic()) > _MIN_LOCK_TIMEOUT_SECONDS:
        yield remaining_seconds


def _run_without_savepoints(tx: PostgresWriteTransaction, batch: list[WriteOperation]) -> None:
    try:
        for operation in batch:
            try:
                operation.run(tx)
            except Exception as error:
                if tx.has_written or isinstance(error, BatchAbortedError | psycopg.Error):
                    raise
                operation.error = error
        tx.flush_buffers()
    except Exception as error:
        if is_outage(error) or is_contention(error):
            raise
        # A persistent error recurs in the next attempt.
        with suppress(BatchAbortedError, psycopg.Error):
            tx.collect_results()
        raise BatchAbortedError from error


def _run_with_savepoints(tx: PostgresWriteTransaction, batch: list[WriteOperation]) -> None:
    for operation in batch:
        tx.create_savepoint(operation.organization_id)
        try:
            operation.run(tx)
            tx.flush_buffers()
        except Exception as error:
            if is_outage(error) or is_contention(error):
                raise
            operation.error = error
        tx.release_savepoint(roll_back=operation.error is not None)
    tx.flush()


@contextmanager
def _roll_back_on_error(connection: PipelineConnection) -> Iterator[None]:
    try:
        yield
    except Exception:
        if connection.in_transaction:
            connection.execute_pipeline([build_statement("ROLLBACK")])
        raise


def _build_unavailable_error() -> UnavailableError:
    return UnavailableError("The database cannot be used now. Try again.", retry_after=1)


@contextmanager
def open_postgres(
    url: str,
    dependencies: DatabaseDependencies,
    lease_seconds: float,
    local_topics: Collection[str],
) -> Iterator[PostgresDatabase]:
    """Apply pending migrations to the database at `url`, and yield it.

    Unless `dependencies.inline` is set, its bus and cache are replaced with ones that span nodes.

    Args:
        lease_seconds: The duration of job leases, from which the idle transaction timeout is
            derived.
        local_topics: The topics that are not sent to other nodes.

    Raises:
        StartupError: `url` is not valid, or the database is unreachable or cannot be migrated.
    """
    server = PostgresServer(url, inline=dependencies.inline)
    with server.open_transaction() as session:
        schema.apply_migrations(session)
        schema.warn_if_row_security_bypassed(session)
        [(now,)] = session.execute("SELECT date_part('epoch', clock_timestamp())")
    if not dependencies.inline:  # A virtual clock cannot wait for a notification.
        bus = PostgresEventBus(server, local_topics)
        dependencies = replace(dependencies, bus=bus, cache=NodeCache(dependencies.clock, bus))
    with closing(PostgresDatabase(server, dependencies, now, lease_seconds)) as database:
        yield database
