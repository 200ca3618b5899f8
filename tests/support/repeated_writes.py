"""A test mode in which every write operation runs twice, as it does when its batch is rerun.

The first attempt is rolled back. An operation that mutates its arguments, consumes an iterator or
has a side effect outside the transaction then gives a wrong result in the second attempt.
"""

import sqlite3
from contextlib import suppress

import psycopg

from zupflow.adapters.postgres import database as postgres
from zupflow.adapters.postgres.dialect import build_statement
from zupflow.adapters.sqlite import database as sqlite

_LOCK_TIMEOUT_SECONDS = 0.02


def repeat_write_operations(monkeypatch):
    """Make both databases of this process run and roll back each batch before they commit it.

    The first attempt uses savepoints, so that a failing operation does not skip the later ones. A
    database error ends that attempt silently, and the second attempt handles it if it persists.
    """
    run_on_sqlite = sqlite.SqliteDatabase._run_transaction
    run_on_postgres = postgres.PostgresDatabase._commit_unless_contended

    async def run_twice_on_sqlite(database, batch):
        with suppress(sqlite3.Error):
            await sqlite._run_with_savepoints(database._begin_transaction(), batch)
        database._writer.rollback()
        return await run_on_sqlite(database, batch)

    def run_twice_on_postgres(database, batch, lock_timeouts):
        with (
            suppress(psycopg.Error),
            database._write_pool.acquire_connection() as connection,
            postgres._roll_back_on_error(connection),
        ):
            tx = database._begin_transaction(connection, _LOCK_TIMEOUT_SECONDS)
            postgres._run_with_savepoints(tx, batch)
            connection.execute_pipeline([build_statement("ROLLBACK")])
        return run_on_postgres(database, batch, lock_timeouts)

    monkeypatch.setattr(sqlite.SqliteDatabase, "_run_transaction", run_twice_on_sqlite)
    monkeypatch.setattr(
        postgres.PostgresDatabase, "_commit_unless_contended", run_twice_on_postgres
    )
