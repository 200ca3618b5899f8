"""Opening and locking a SQLite file, and classifying its errors."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zupflow import logs
from zupflow.core.errors import StartupError, UnavailableError

_OUTAGE_ERROR_CODES = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
}


def raise_if_outage(error: sqlite3.Error) -> None:
    """Raise `UnavailableError` if `error` is an outage."""
    if is_outage(error):
        raise build_unavailable_error(error) from error


def is_outage(error: Exception) -> bool:
    """Return whether the cause of `error` is the disk, memory or a lock, not a statement."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _OUTAGE_ERROR_CODES


def build_unavailable_error(error: sqlite3.Error) -> UnavailableError:
    """Log the outage `error`, and return the exception for callers."""
    logs.warning("database.unavailable", code=error.sqlite_errorname)
    return UnavailableError(f"The database cannot be used now ({error}). Try again.", retry_after=1)


def open_connection(path: Path, cache_kib: int = 16_000) -> sqlite3.Connection:
    """Open `path` in autocommit mode, with a WAL, synced commits and secure deletion."""
    connection = sqlite3.connect(
        path, isolation_level=None, check_same_thread=False, cached_statements=512
    )
    # Setting `auto_vacuum` is a write, which a reader must avoid, and affects only a new file.
    if connection.execute("PRAGMA page_count").fetchall() == [(0,)]:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    connection.executescript(
        f"""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;
        PRAGMA secure_delete = ON;
        PRAGMA temp_store = MEMORY;
        PRAGMA cache_size = -{cache_kib};
        PRAGMA wal_autocheckpoint = 4000;
        PRAGMA journal_size_limit = 67108864;
        """
    )
    return connection


def create_private_file(path: Path) -> None:
    """Create `path`, if it does not exist, with access for its owner only."""
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))


@contextmanager
def lock_database_file(path: Path) -> Iterator[None]:
    """Hold the server lock of the database `path`. Raises `StartupError` if it is taken."""
    # A separate file, since closing any descriptor of the database drops SQLite's locks on it.
    with open(f"{path.resolve()}.lock", "a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(
                f"Another Zupflow server is using {path}. Stop it first, or use PostgreSQL to run "
                "several."
            ) from None
        yield
