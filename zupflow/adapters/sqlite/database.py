"""The `Database` for SQLite: one server per file, in WAL mode, with every commit synced."""

import math
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from zupflow import logs
from zupflow.adapters.sql.engine.database import Database, DatabaseDependencies, WriteOperation
from zupflow.adapters.sql.engine.migrate import MIGRATIONS_TABLE, list_pending_migrations
from zupflow.adapters.sql.engine.transaction import (
    Transaction,
)
from zupflow.adapters.sqlite import copies
from zupflow.adapters.sqlite.connection import (
    build_unavailable_error,
    create_private_file,
    is_outage,
    lock_database_file,
    open_connection,
    raise_if_outage,
)
from zupflow.adapters.sqlite.threads import is_event_loop_busy, run_in_thread
from zupflow.adapters.sqlite.transaction import SqliteTransaction
from zupflow.adapters.sqlite.wal import WriteLock, truncate_wal
from zupflow.core.errors import StartupError, UnavailableError
from zupflow.tasks import open_background_nursery

T = TypeVar("T")

_MAX_LONG_READERS = 4
_READER_CACHE_KIB = 2000  # Each commit empties a reader's cache, so a larger one is mostly waste.
_VACUUM_PAGE_BATCH_SIZE = 256
_FAST_SYNC_THRESHOLD_SECONDS = 0.001
_BATCH_SLICE_SECONDS = 0.03
_PURGE_INTERVAL_SECONDS = 1
_COMPACTION_DELAY_SECONDS = 3600
_MAX_COMPACTION_BYTES = 64 * 1024 * 1024  # Writes wait for VACUUM, which uses memory here.


class SqliteDatabase(Database):
    """Runs statements on the event loop, and only syncs, purges and long reads in threads.

    `sqlite3` releases the GIL in every statement, and a thread would have to wait for it each time.
    """

    exclusive = True

    def __init__(self, path: Path, dependencies: DatabaseDependencies) -> None:
        super().__init__(dependencies)
        self.path = path
        self._writer = open_connection(path)
        self._reader = open_connection(path, _READER_CACHE_KIB)
        self._average_sync_seconds = 0.0
        self._is_writing = False
        self._long_readers: list[sqlite3.Connection] = []
        self._long_read_limiter = trio.CapacityLimiter(_MAX_LONG_READERS)
        self._write_lock = WriteLock(path)
        self._purge_postponed = trio.Event()
        self._next_purge_time = -math.inf
        self._compaction_requested = trio.Event()
        self._is_compaction_due = False

    def close(self) -> None:
        """Close all connections and the write lock."""
        for connection in (*self._long_readers, self._reader, self._writer):
            connection.close()
        self._write_lock.close()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with open_background_nursery() as nursery:
            nursery.start_soon(self._retry_postponed_purges)
            nursery.start_soon(self._schedule_compactions)
            await super().run(task_status=task_status)

    async def read(
        self,
        function: Callable[[Transaction], T],
        organization_id: str | None,
        *,
        long: bool = False,
    ) -> T:
        if not long or self.dependencies.inline:
            # The writer's page cache is warm, while each commit empties the reader's cache.
            return self._run_read(self._reader if self._is_writing else self._writer, function)
        async with self._long_read_limiter:
            try:
                connection = (
                    self._long_readers.pop()
                    if self._long_readers
                    else open_connection(self.path, _READER_CACHE_KIB)
                )
            except sqlite3.Error as error:
                raise_if_outage(error)
                raise
            try:
                return await trio.to_thread.run_sync(self._run_read, connection, function)
            finally:
                self._long_readers.append(connection)

    async def reclaim_space(self) -> None:
        while await self.write(_drop_free_pages, None):
            pass
        await self.write(Transaction.record_erasure, None)  # The file shrinks only at a checkpoint.

    def resume_compaction(self) -> None:
        """Compact at the next purge if another process erased rows and exited before compacting."""
        if _is_compaction_pending(self._writer):
            self._is_compaction_due = True
            self._purge_postponed.set()

    def get_free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def _run_read(self, connection: sqlite3.Connection, function: Callable[[Transaction], T]) -> T:
        connection.execute("BEGIN")
        try:
            return function(SqliteTransaction(connection, self.dependencies))
        except sqlite3.Error as error:
            raise_if_outage(error)
            raise
        finally:
            connection.rollback()

    async def _commit_batch(self, batch: list[WriteOperation]) -> None:
        async with self._write_lock:
            self._is_writing = True
            try:
                if (await self._run_transaction(batch)).has_erased:
                    await self._purge_or_postpone()
            finally:
                self._is_writing = False

    async def _run_transaction(self, batch: list[WriteOperation]) -> Transaction:
        try:
            if not await self._run_without_savepoints(tx := self._begin_transaction(), batch):
                self._writer.rollback()
                await _run_with_savepoints(tx := self._begin_transaction(), batch)
            if tx.has_erased and not _is_compaction_pending(self._writer):
                self._writer.execute("PRAGMA user_version = 1")
            await self._commit_durably()
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):
                self._writer.rollback()
            raise build_unavailable_error(error) from error
        return tx

    async def _purge_or_postpone(self) -> None:
        """Purge at once, unless a recent purge failed or delayed other writes."""
        is_purged = False
        if not self._is_compaction_due:
            self._compaction_requested.set()
        if trio.current_time() >= self._next_purge_time:
            purge = partial(self._purge_erased_data, compact=self._is_compaction_due)
            self._is_compaction_due = False
            is_purged = purge() if self.dependencies.inline else await run_in_thread(purge)
            if self._waiting or not is_purged:
                self._next_purge_time = trio.current_time() + _PURGE_INTERVAL_SECONDS
        if not is_purged:
            self._purge_postponed.set()
        elif self._purge_postponed.is_set():
            self._purge_postponed = trio.Event()

    def _purge_erased_data(self, *, compact: bool) -> bool:
        """Remove erased rows from the WAL and from temporary copies. False if the WAL is in use."""
        if compact:
            _compact_small_database(self._writer)
        is_truncated = truncate_wal(self._writer)
        _remove_temporary_copies(self.path)
        return is_truncated

    async def _retry_postponed_purges(self) -> None:
        while True:
            await self._purge_postponed.wait()
            await trio.sleep(_PURGE_INTERVAL_SECONDS)
            with suppress(UnavailableError):
                await self.write(Transaction.record_erasure, None)

    async def _schedule_compactions(self) -> None:
        """`secure_delete` misses the copies of a row that a page split left in unused space."""
        while True:
            await self._compaction_requested.wait()
            await trio.sleep(_COMPACTION_DELAY_SECONDS)
            self._is_compaction_due, self._compaction_requested = True, trio.Event()
            self._purge_postponed.set()

    def _begin_transaction(self) -> Transaction:
        tx = SqliteTransaction(self._writer, self.dependencies)
        tx.execute("BEGIN IMMEDIATE")
        return tx

    async def _run_without_savepoints(self, tx: Transaction, batch: list[WriteOperation]) -> bool:
        """Run `batch`, and return False if a failed operation's changes must be rolled back.

        Savepoints are avoided because each one copies the pages that are changed under it.
        """
        slice_end = trio.current_time() + _BATCH_SLICE_SECONDS
        try:
            for operation in batch:
                if trio.current_time() >= slice_end:
                    slice_end = await _start_next_slice()
                initial_change_count = self._writer.total_changes
                try:
                    operation.run(tx)
                except Exception as error:
                    has_written = (
                        tx.has_written or self._writer.total_changes != initial_change_count
                    )
                    if has_written or isinstance(error, sqlite3.Error):
                        raise
                    operation.error = error
            tx.flush_buffers()
        except Exception as error:
            if is_outage(error):
                raise
            return False
        return True

    async def _commit_durably(self) -> None:
        """Commit, in a thread if other tasks are runnable or the disk is slow."""
        is_fast = self._average_sync_seconds < _FAST_SYNC_THRESHOLD_SECONDS
        if self.dependencies.inline or (is_fast and not is_event_loop_busy()):
            self._commit_and_measure()
        else:
            await run_in_thread(self._commit_and_measure)

    def _commit_and_measure(self) -> None:
        start_time = time.perf_counter()
        self._writer.commit()
        # A moving average, in which one checkpoint does not make the disk look slow for long.
        self._average_sync_seconds += (
            time.perf_counter() - start_time - self._average_sync_seconds
        ) / 4


async def _run_with_savepoints(tx: Transaction, batch: list[WriteOperation]) -> None:
    tx.use_savepoints = True
    slice_end = trio.current_time() + _BATCH_SLICE_SECONDS
    for operation in batch:
        if trio.current_time() >= slice_end:
            slice_end = await _start_next_slice()
        tx.execute("SAVEPOINT operation")
        try:
            operation.run(tx)
            tx.flush_buffers()
        except Exception as error:
            if is_outage(error):
                raise  # It may have rolled back the whole transaction, including its savepoints.
            operation.error = error
            tx.execute("ROLLBACK TO operation")
            tx.discard_buffers()
        tx.execute("RELEASE operation")


async def _start_next_slice() -> float:
    """Yield to other tasks, and return the time at which the new slice ends."""
    await trio.lowlevel.checkpoint()
    return trio.current_time() + _BATCH_SLICE_SECONDS


def _drop_free_pages(tx: Transaction) -> bool:
    """Release one batch of free pages, and return whether more remain."""
    initial_free_page_count = tx.fetch_value("PRAGMA freelist_count")
    for _ in range(min(initial_free_page_count, _VACUUM_PAGE_BATCH_SIZE)):
        # `sqlite3` would stop a larger count after one page.
        tx.fetch_all("PRAGMA incremental_vacuum(1)")
    return bool(0 < tx.fetch_value("PRAGMA freelist_count") < initial_free_page_count)


def _is_compaction_pending(connection: sqlite3.Connection) -> bool:
    """The header's `user_version` is 1 from the commit of an erasure until the next VACUUM."""
    return connection.execute("PRAGMA user_version").fetchall() == [(1,)]


def _compact_small_database(connection: sqlite3.Connection) -> None:
    sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    try:
        if connection.execute(sql).fetchall()[0][0] <= _MAX_COMPACTION_BYTES:
            connection.executescript("VACUUM; PRAGMA user_version = 0;")
    except sqlite3.Error as error:
        logs.warning("database.compaction_failed", code=error.sqlite_errorname)


def _remove_temporary_copies(path: Path) -> None:
    copies.remove_abandoned_copies(path)
    try:
        copies.remove_snapshots(path)
    except OSError as error:
        logs.warning("database.snapshot_not_removed", reason=error.strerror)


@contextmanager
def open_sqlite(
    path: Path, dependencies: DatabaseDependencies, *, is_server: bool
) -> Iterator[SqliteDatabase]:
    """Create or migrate the database file `path`, and yield it.

    With `is_server`, it holds the server lock. Commands may open the file while a server runs.

    Raises:
        StartupError: The file cannot be opened or migrated, or another server holds the lock.
    """
    with ExitStack() as stack:
        try:
            if is_server:
                stack.enter_context(lock_database_file(path))
            if not path.exists():
                create_private_file(path)
            apply_migrations(path, is_locked=is_server)
            database = stack.enter_context(closing(SqliteDatabase(path, dependencies)))
            if is_server:
                database.resume_compaction()
        except (OSError, sqlite3.Error) as error:
            raise StartupError(f"ZUPFLOW_DATABASE: cannot open {path}: {error}.") from error
        yield database


def apply_migrations(path: Path, *, is_locked: bool) -> None:
    """Apply the pending migrations to `path`. Takes the server lock unless `is_locked`."""
    with closing(open_connection(path)) as connection, ExitStack() as stack:
        connection.execute(MIGRATIONS_TABLE)
        applied_numbers = [
            number for (number,) in connection.execute("SELECT number FROM migrations")
        ]
        pending = list_pending_migrations(applied_numbers)
        if not pending:
            if is_locked:  # The last server may have died between an erasure and its purge.
                _remove_temporary_copies(path)
            return
        if not is_locked:
            stack.enter_context(lock_database_file(path))
        if applied_numbers:
            snapshot = copies.get_snapshot_path(path, pending[0].number)
            create_private_file(snapshot)
            with closing(sqlite3.connect(snapshot)) as snapshot_connection:
                connection.backup(snapshot_connection)
        scripts = [
            f"{migration.script}\nINSERT INTO migrations VALUES ({migration.number});"
            for migration in pending
        ]
        connection.executescript("\n".join(["BEGIN IMMEDIATE;", *scripts, "COMMIT;"]))
