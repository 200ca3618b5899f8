"""Loading migrations, and migrations that have one variant for each database."""

import shutil
import sqlite3
from contextlib import closing

import psycopg
import pytest

from zupflow.adapters.postgres import schema
from zupflow.adapters.postgres.connection import PostgresServer
from zupflow.adapters.postgres.copying import copy_database
from zupflow.adapters.sql.engine import catalog, migrate
from zupflow.core.errors import StartupError
from zupflow.core.settings import Settings
from zupflow.main import open_node

SQLITE_VARIANT = """
    CREATE TABLE notes (organization_id TEXT NOT NULL, id INTEGER PRIMARY KEY, body TEXT NOT NULL,
        body_length INTEGER GENERATED ALWAYS AS (length(body)) STORED);
    CREATE VIRTUAL TABLE notes_index USING fts5 (body, content = notes, content_rowid = id);
    CREATE TRIGGER notes_inserted AFTER INSERT ON notes BEGIN
        INSERT INTO notes_index (rowid, body) VALUES (new.id, new.body);
    END;"""
POSTGRES_VARIANT = """
    CREATE TABLE notes (organization_id TEXT COLLATE "C" NOT NULL, id BIGINT PRIMARY KEY,
        body TEXT COLLATE "C" NOT NULL,
        lexemes tsvector GENERATED ALWAYS AS (to_tsvector('simple', body)) STORED);
    CREATE INDEX notes_index ON notes USING gin (lexemes);"""
LIST_POSTGRES_COLUMNS = """
    SELECT table_name, column_name, data_type = 'text' AND collation_name IS DISTINCT FROM 'C'
    FROM information_schema.columns
    WHERE table_schema = current_schema AND table_name <> 'migrations' AND is_generated = 'NEVER'"""


@pytest.fixture
def migrations_directory(tmp_path, monkeypatch):
    """A temporary copy of the migrations, from which the runner and the catalog load."""
    directory = shutil.copytree(migrate.MIGRATIONS_DIRECTORY, tmp_path / "migrations")
    monkeypatch.setattr(migrate, "MIGRATIONS_DIRECTORY", directory)
    catalog.get_tables.cache_clear()
    yield directory
    catalog.get_tables.cache_clear()


def assert_postgres_schema_matches_catalog(url):
    with PostgresServer(url).open_transaction() as session:
        schema.apply_migrations(session)
        columns = session.execute(LIST_POSTGRES_COLUMNS).fetchall()
    tables = catalog.get_tables().values()
    expected = {(table.name, column) for table in tables for column in table.columns}
    assert {(table, column) for table, column, _ in columns} == expected
    assert [(table, column) for table, column, lacks_collation in columns if lacks_collation] == []


def test_migrations_are_numbered_from_one_with_no_gap_or_repeat():
    numbers = [migration.number for migration in migrate.load_migrations()]
    assert numbers == list(range(1, len(numbers) + 1))


def test_both_databases_have_the_same_tables_and_stored_columns(postgres_url):
    assert_postgres_schema_matches_catalog(postgres_url)


@pytest.mark.parametrize(
    "filenames",
    [
        ["9000_notes.sqlite.sql"],
        ["9000_notes.postgres.sql"],
        ["9000_notes.mysql.sql"],
        ["9000_notes.sql", "9000_notes.sqlite.sql"],
        ["9000_notes.sql", "9000_other.sql"],
        ["9000_notes.postgres.sql", "9000_other.sqlite.sql"],
    ],
    ids=" ".join,
)
def test_incomplete_or_ambiguous_migration_is_rejected(migrations_directory, filenames):
    for filename in filenames:
        (migrations_directory / filename).write_text("SELECT 1;")
    with pytest.raises(StartupError, match=f"Migration 9000 has the files {filenames[0]}"):
        migrate.load_migrations()


async def test_each_database_runs_its_variant_and_copy_rebuilds_derived_data(
    migrations_directory, tmp_path, postgres_url
):
    (migrations_directory / "9000_notes.sqlite.sql").write_text(SQLITE_VARIANT)
    (migrations_directory / "9000_notes.postgres.sql").write_text(POSTGRES_VARIANT)
    path = tmp_path / "zupflow.db"
    async with open_node(Settings(database=str(path))):
        pass
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("INSERT INTO notes VALUES ('o', 7, 'refund policy')")
        assert connection.execute("SELECT rowid FROM notes_index('refund')").fetchall() == [(7,)]

    row_counts = copy_database(path, None, postgres_url, lambda copied_count, total_count: None)

    assert {name: row_counts[name] for name in row_counts if name.startswith("notes")} == {
        "notes": 1
    }
    assert catalog.get_tables()["notes"].columns == ("organization_id", "id", "body")
    assert_postgres_schema_matches_catalog(postgres_url)
    search_sql = "SELECT id FROM notes WHERE lexemes @@ to_tsquery('simple', 'refund')"
    with psycopg.connect(postgres_url) as session:
        assert session.execute(search_sql).fetchall() == []  # Row-level security hides the row.
        session.execute("SET zupflow.organization = 'o'")
        assert session.execute(search_sql).fetchall() == [(7,)]
