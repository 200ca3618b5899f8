"""Checkpointing a SQLite write-ahead log (WAL) without racing a commit.

Before 3.51.3, SQLite can lose committed pages when one connection checkpoints while another
connection's commit resets the WAL (its "WAL-reset bug"). SQLite's own locks allow that overlap.
"""

import fcntl
import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

import trio

from zupflow.core.errors import UnavailableError

_LOCK_TIMEOUT_SECONDS = 5
_LOCK_POLL_SECONDS = 0.001
_READER_TIMEOUT_MILLISECONDS = 20


class WriteLock:
    """Held around every write transaction and every checkpoint, in all Zupflow processes.

    It covers the automatic checkpoint too, which SQLite runs inside COMMIT after it has released
    its own write lock.
    """

    def __init__(self, database: Path) -> None:
        path = f"{database.resolve()}.write-lock"
        self._descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)

    def close(self) -> None:
        """Close the lock file."""
        os.close(self._descriptor)

    async def __aenter__(self) -> None:
        """Take the lock, yielding only if it is held. Raises `UnavailableError` on timeout."""
        if not (self._try_acquire() or await trio.to_thread.run_sync(self._acquire_with_timeout)):
            raise UnavailableError(
                f"Another process has held the database's write lock for {_LOCK_TIMEOUT_SECONDS} "
                "seconds. Try again.",
                retry_after=1,
            )

    async def __aexit__(self, *_: object) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def _try_acquire(self) -> bool:
        with suppress(BlockingIOError):
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    def _acquire_with_timeout(self) -> bool:
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while not self._try_acquire():
            if time.monotonic() >= deadline:
                return False
            time.sleep(_LOCK_POLL_SECONDS)
        return True


def truncate_wal(connection: sqlite3.Connection) -> bool:
    """Copy the WAL into the database file and truncate it. The caller holds the `WriteLock`.

    Returns False if an open read transaction or an I/O error prevented it.
    """
    [(busy_timeout,)] = connection.execute("PRAGMA busy_timeout")
    connection.execute(f"PRAGMA busy_timeout = {_READER_TIMEOUT_MILLISECONDS}")
    try:
        [(is_blocked, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.Error:
        return False
    finally:
        connection.execute(f"PRAGMA busy_timeout = {busy_timeout}")
    return not is_blocked
