"""Backup, restore and compaction of a SQLite database file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from zupflow.adapters.local.files import rename_durably
from zupflow.adapters.sqlite import stored_files
from zupflow.adapters.sqlite.connection import create_private_file, lock_database_file
from zupflow.adapters.sqlite.copies import (
    create_temporary_copy_path,
    remove_abandoned_copies,
    remove_snapshots,
)
from zupflow.core.errors import StartupError


def back_up_database(database: Path, objects_directory: Path, destination: Path) -> int:
    """Write a snapshot of `database` to `destination`, without deleted rows or blocking writers.

    The snapshot includes the stored files. Return how many of them `objects_directory` lacks.

    Raises:
        StartupError: `destination` exists, or the copy failed.
    """
    if destination.exists():
        raise StartupError(f"{destination} exists. Name a new file.")
    with (
        _translate_errors(f"Cannot back up to {destination}"),
        create_temporary_copy_path(database, destination) as temporary_path,
    ):
        _copy_database_file(database, temporary_path)
        missing_count = stored_files.embed_files(temporary_path, objects_directory)
        rename_durably(temporary_path, destination)
    return missing_count


@contextmanager
def restore_database(backup: Path, database: Path, objects_directory: Path) -> Iterator[Path]:
    """Yield the path of a verified copy of `backup`, which replaces `database` after the block.

    No server sees the copy before the block has prepared it, and a failure leaves `database`
    unchanged. The stored files of `backup` are written to `objects_directory`.

    Raises:
        StartupError: A server is using `database`, or `backup` is unreadable or damaged.
    """
    with (
        _translate_errors(f"Cannot restore {backup}"),
        lock_database_file(database),
        create_temporary_copy_path(database, database) as temporary_path,
    ):
        _copy_database_file(backup, temporary_path)
        if not _passes_integrity_check(temporary_path):
            raise StartupError(f"{backup} is damaged, or is no Zupflow database.")
        stored_files.extract_files(temporary_path, objects_directory)
        yield temporary_path
        replaced_database = _rename_replaced_database(database)
        rename_durably(temporary_path, database)
        stored_files.move_replaced_files(replaced_database, database, objects_directory)


def compact_database(database: Path) -> None:
    """Rebuild `database` from its live rows. Raises `StartupError` if a server is using it."""
    with (
        _translate_errors(f"Cannot compact {database}"),
        lock_database_file(database),
        closing(sqlite3.connect(database)) as connection,
    ):
        # The exclusive lock keeps commands out too, until the WAL is checkpointed and deleted.
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; VACUUM;")
        remove_abandoned_copies(database)
        remove_snapshots(database)


def _copy_database_file(source: Path, temporary_path: Path) -> None:
    create_private_file(temporary_path)
    with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=rw", uri=True)) as connection:
        connection.execute("VACUUM INTO ?", (str(temporary_path),))


def _passes_integrity_check(path: Path) -> bool:
    with closing(sqlite3.connect(path)) as connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'secrets'").fetchone():
            return False
        # SQLite 3.40 falsely reports NULL values in some tables WITHOUT ROWID.
        integrity_rows = connection.execute("PRAGMA integrity_check(2000000000)")
        return all(text == "ok" or text.startswith("NULL value in") for (text,) in integrity_rows)


def _rename_replaced_database(database: Path) -> Path:
    """Rename `database` with its WAL, which would corrupt the restored file. Return the path."""
    suffix = f".replaced-{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
    for file_suffix in ("", "-wal", "-shm"):
        if (path := Path(f"{database}{file_suffix}")).exists():
            path.replace(f"{database}{suffix}{file_suffix}")
    return Path(f"{database}{suffix}")


@contextmanager
def _translate_errors(message_prefix: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise StartupError(
            f"{message_prefix}: {getattr(error, 'strerror', None) or error}."
        ) from error
