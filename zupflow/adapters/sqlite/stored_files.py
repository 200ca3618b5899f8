"""The content of stored files in a backup, where it is held in the table `object_parts`.

A SQLite server keeps content in a directory, so that table is otherwise empty.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from zupflow.adapters.local.files import open_private_file, rename_durably
from zupflow.adapters.sql import objects
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Row
from zupflow.core.files.records import list_object_keys
from zupflow.core.scope import Scope

PART_COLUMNS = f"{SCOPE_COLUMNS}, key, upload, start, data"


def list_stored_files(connection: sqlite3.Connection) -> list[tuple[Scope, str]]:
    """Return the scope and the object key of each file record. An older database has none."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'files'").fetchone():
        return []
    rows = connection.execute(f"SELECT id, {SCOPE_COLUMNS} FROM files")
    return [(Scope(*scope), file_id) for file_id, *scope in rows]


def read_object_parts(objects_directory: Path, scope: Scope, key: str) -> Iterator[Row]:
    """Yield the object `key` as rows of `PART_COLUMNS`. Raises `OSError` if it is unreadable."""
    with (objects_directory / scope.storage_prefix / key).open("rb") as file:
        start = 0
        while data := file.read(objects.PART_BYTES):
            yield *scope.row, key, "copied", start, data
            start += len(data)


def embed_files(backup: Path, objects_directory: Path) -> int:
    """Copy the content of each file record of `backup` into it. Return how many have none."""
    missing_count = 0
    sql = f"INSERT OR REPLACE INTO object_parts ({PART_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
    with closing(sqlite3.connect(backup)) as connection, connection:
        for scope, key in list_stored_files(connection):
            try:
                connection.executemany(sql, read_object_parts(objects_directory, scope, key))
            except FileNotFoundError:
                missing_count += 1
    return missing_count


def extract_files(database: Path, objects_directory: Path) -> None:
    """Move the content that `embed_files` put into `database` to `objects_directory`."""
    select_sql = f"SELECT data FROM object_parts WHERE {IN_SCOPE} AND key = ? ORDER BY start"
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        if not list_stored_files(connection):
            return
        objects_directory.mkdir(0o700, parents=True, exist_ok=True)
        for key, *scope in connection.execute(
            f"SELECT key, {SCOPE_COLUMNS} FROM object_parts WHERE start = 0"
        ).fetchall():
            path = objects_directory / Scope(*scope).storage_prefix / key
            path.parent.mkdir(parents=True, exist_ok=True)
            with open_private_file(temporary_path := path.with_name(f"{key}~restored")) as file:
                file.writelines(data for (data,) in connection.execute(select_sql, (*scope, key)))
            rename_durably(temporary_path, path)
        connection.executescript("DELETE FROM object_parts; VACUUM;")


def move_replaced_files(replaced_database: Path, database: Path, objects_directory: Path) -> None:
    """Move the files that only `replaced_database` has to that database's own objects directory.

    No erasure would find them in `objects_directory`, since `database` has no record of them.
    """
    replaced_files: set[tuple[Scope, str]] = set()
    uri = f"{replaced_database.resolve().as_uri()}?mode=ro"
    # The replaced database may be missing or damaged, which is often the reason for a restore.
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as connection:
        replaced_files.update(list_stored_files(connection))
    with closing(sqlite3.connect(database)) as connection:
        replaced_files.difference_update(list_stored_files(connection))
    target_directory = Path(f"{replaced_database}.objects")
    for scope, file_id in replaced_files:
        target_directory.mkdir(0o700, exist_ok=True)
        (target_directory / scope.storage_prefix).mkdir(parents=True, exist_ok=True)
        for key in list_object_keys(file_id):
            path = Path(scope.storage_prefix, key)
            with suppress(FileNotFoundError):
                shutil.move(objects_directory / path, target_directory / path)
