"""Copying a SQLite deployment into an empty PostgreSQL database."""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from psycopg import Connection
from psycopg.sql import SQL, Identifier

from zupflow.adapters.postgres import schema
from zupflow.adapters.postgres.connection import PostgresServer
from zupflow.adapters.postgres.dialect import replace_nul_characters
from zupflow.adapters.sql.engine import catalog
from zupflow.adapters.sql.engine.migrate import list_pending_migrations
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Row
from zupflow.adapters.sqlite import stored_files
from zupflow.adapters.sqlite.connection import lock_database_file
from zupflow.core.errors import StartupError
from zupflow.core.maintenance import build_export_filename
from zupflow.core.scope import Scope

CopyProgressCallback = Callable[[int, int], None]
"""Called with the number of rows copied so far and the total number of rows."""

_ROW_BATCH_SIZE = 1000


def copy_database(
    source: Path, objects_directory: Path | None, target: str, on_progress: CopyProgressCallback
) -> dict[str, int]:
    """Copy the file `source` to the database at the URL `target`, in one transaction.

    `source` is not modified. Only the catalog's tables and stored columns are copied: PostgreSQL
    computes its own derived data, such as a generated `tsvector` column. The stored files and
    exports in `objects_directory`, if it is given, are copied into the database too.

    Returns:
        The number of rows copied, by table name.

    Raises:
        StartupError: `source` is unreadable, in use or not at this release's schema, or `target` is
            unreachable or not empty.
    """
    server = PostgresServer(target, setting_name="TARGET")
    if not source.is_file():
        raise StartupError(f"SOURCE: there is no file {source}.")
    try:
        with (
            lock_database_file(source),
            closing(sqlite3.connect(source)) as source_connection,
            server.open_transaction() as target_connection,
        ):
            source_connection.execute("BEGIN")  # Read one snapshot, even if a command writes.
            if list_pending_migrations(
                [number for (number,) in source_connection.execute("SELECT number FROM migrations")]
            ):
                raise StartupError(
                    "SOURCE is from an older release. Start this release on it once, stop it, "
                    "and copy again."
                )
            schema.apply_migrations(target_connection)
            row_counts = _copy_tables(source_connection, target_connection, on_progress)
            if objects_directory:
                _copy_objects(source_connection, objects_directory, target_connection)
            return row_counts
    except (OSError, sqlite3.Error) as error:
        raise StartupError(f"SOURCE: {source} is no readable Zupflow database: {error}.") from None


def _copy_tables(
    source_connection: sqlite3.Connection,
    target_connection: Connection[Row],
    on_progress: CopyProgressCallback,
) -> dict[str, int]:
    tables = catalog.get_tables()
    row_counts = {
        table: source_connection.execute(f'SELECT COUNT(*) FROM "{table}"').fetchone()[0]
        for table in tables
    }
    if any(_count_rows(target_connection, table) for table in tables):
        raise StartupError(
            "TARGET already holds Zupflow's data. Copy into a new database, before any node "
            "has been started on it."
        )
    copied_count, total_count = 0, sum(row_counts.values())
    for table in tables:
        cursor = source_connection.execute(
            f'SELECT {", ".join(tables[table].columns)} FROM "{table}"'
        )
        columns = SQL(", ").join(Identifier(column[0].lower()) for column in cursor.description)
        command = SQL("COPY {} ({}) FROM STDIN").format(Identifier(table), columns)
        with (
            schema.suspend_row_security(target_connection, table),
            target_connection.cursor().copy(command) as copy,
        ):
            while batch := cursor.fetchmany(_ROW_BATCH_SIZE):
                for row in batch:
                    copy.write_row(
                        [
                            replace_nul_characters(value) if isinstance(value, str) else value
                            for value in row
                        ]
                    )
                copied_count += len(batch)
                on_progress(copied_count, total_count)
        if (target_count := _count_rows(target_connection, table)) != row_counts[table]:
            raise StartupError(
                f"Only {target_count} of {row_counts[table]} rows of table {table} were copied. "
                "The copy was rolled back."
            )
        target_connection.execute(SQL("ANALYZE {}").format(Identifier(table)))
    return row_counts


def _copy_objects(
    source_connection: sqlite3.Connection,
    objects_directory: Path,
    target_connection: Connection[Row],
) -> None:
    """Copy the files and exports in `objects_directory` into the rows of `SqlObjectStore`.

    Raises `StartupError` if the content of a file is missing.
    """
    command = f"COPY object_parts ({stored_files.PART_COLUMNS}) FROM STDIN"
    exports = source_connection.execute(f"SELECT id, {SCOPE_COLUMNS} FROM exports").fetchall()
    with (
        schema.suspend_row_security(target_connection, "object_parts"),
        target_connection.cursor().copy(command) as copy,
    ):

        def copy_object(scope: Scope, key: str) -> None:
            for row in stored_files.read_object_parts(objects_directory, scope, key):
                copy.write_row(row)

        for export_id, *scope_row in exports:
            with suppress(FileNotFoundError):  # A pending or failed export has no archive.
                copy_object(Scope(*scope_row), build_export_filename(export_id))
        for scope, file_id in stored_files.list_stored_files(source_connection):
            try:
                copy_object(scope, file_id)
            except FileNotFoundError:
                raise StartupError(
                    f"The content of {file_id} is not in {objects_directory}. Put that directory "
                    "beside SOURCE, set ZUPFLOW_OBJECTS_DIR, or delete the file."
                ) from None


def _count_rows(session: Connection[Row], table: str) -> int:
    [(count,)] = session.execute(SQL("SELECT COUNT(*) FROM {}").format(Identifier(table)))
    return int(count)
