"""Applying migrations, and enabling row-level security on the tenant tables that they create."""

from collections.abc import Iterator
from contextlib import contextmanager

from psycopg import Connection
from psycopg.sql import SQL, Identifier

from zupflow import logs
from zupflow.adapters.postgres.dialect import translate_schema_script
from zupflow.adapters.sql.engine.migrate import MIGRATIONS_TABLE, list_pending_migrations
from zupflow.adapters.sql.engine.transaction import Row
from zupflow.core.errors import StartupError

_LIST_TENANT_TABLES_SQL = """
    SELECT class.oid, relname FROM pg_class class JOIN pg_attribute ON attrelid = class.oid
    WHERE relkind = 'r' AND attname = 'organization_id' AND pg_table_is_visible(class.oid)"""

# FORCE includes the owner. The system's own rows, such as sign-ins, have the organization ''.
_ENABLE_ROW_SECURITY_SQL = SQL("""
    ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE POLICY own_organization ON {table} USING (
        current_setting('zupflow.organization', true) IN (organization_id, '*')
    )""")


def apply_migrations(session: Connection[Row]) -> None:
    """Apply the pending migrations in the transaction of `session`.

    An advisory lock serializes nodes that start together.

    Raises:
        StartupError: The database's encoding is not UTF8, or its schema is from a newer release.
    """
    if session.info.parameter_status("server_encoding") != "UTF8":
        raise StartupError("The database's encoding is not UTF8. Create it with ENCODING 'UTF8'.")
    session.execute("SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '10min'")
    session.execute("SELECT pg_advisory_xact_lock(hashtextextended('migrations', 0))")
    # Row-level security would otherwise hide every row from a migration that changes data.
    session.execute("SELECT set_config('zupflow.organization', '*', true)")
    session.execute(MIGRATIONS_TABLE)
    applied_numbers = [number for (number,) in session.execute("SELECT number FROM migrations")]
    for migration in list_pending_migrations(applied_numbers):
        existing_oids = {oid for oid, _ in session.execute(_LIST_TENANT_TABLES_SQL)}
        if migration.postgres_script is None:
            session.execute(translate_schema_script(migration.script))
        else:
            session.execute(migration.postgres_script.encode())
        # Only the tables it created, since the database may hold another program's tables.
        for oid, table in session.execute(_LIST_TENANT_TABLES_SQL).fetchall():
            if oid not in existing_oids:
                session.execute(_ENABLE_ROW_SECURITY_SQL.format(table=Identifier(table)))
        session.execute("INSERT INTO migrations VALUES (%s)", (migration.number,))
        logs.info("database.migrated", number=migration.number)


def warn_if_row_security_bypassed(session: Connection[Row]) -> None:
    """Log a warning if the role of `session` is exempt from row-level security."""
    [(is_row_security_active,)] = session.execute("SELECT row_security_active('organizations')")
    if not is_row_security_active:
        hint = "Connect as a role that is no superuser and lacks BYPASSRLS."
        logs.warning("database.row_security_bypassed", remedy=hint)


@contextmanager
def suspend_row_security(session: Connection[Row], table: str) -> Iterator[None]:
    """Exempt the owner from row-level security on `table`, for COPY, in this transaction only."""
    [(is_row_security_active,)] = session.execute("SELECT row_security_active(%s)", (table,))
    if is_row_security_active:
        session.execute(SQL("ALTER TABLE {} NO FORCE ROW LEVEL SECURITY").format(Identifier(table)))
    yield
    if is_row_security_active:
        session.execute(SQL("ALTER TABLE {} FORCE ROW LEVEL SECURITY").format(Identifier(table)))
