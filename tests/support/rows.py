"""Inspects stored rows and files, for tests of erasure and export."""

import io
import json
import zipfile
from pathlib import Path

from zupflow.adapters import postgres
from zupflow.adapters.sql.engine import catalog


async def count_rows(zf, table, condition="1 = 1", *params):
    sql = f"SELECT COUNT(*) FROM {table} WHERE {condition}"
    return await zf.node.database.read(lambda tx: tx.fetch_value(sql, params), None)


def list_workspace_tables():
    return [name for name, table in catalog.get_tables().items() if "workspace_id" in table.columns]


async def count_workspace_rows(zf, workspace_id):
    """Return the workspace's row count for each table in which it has rows."""
    tables = list_workspace_tables()
    counts = {name: await count_rows(zf, name, "workspace_id = ?", workspace_id) for name in tables}
    return {name: rows for name, rows in counts.items() if rows}


async def find_tables_containing(zf, word):
    """The names of the tables in which any column has the lower-case `word`, in any case."""

    def search_tables(tx):
        rows = {name: tx.fetch_all(f"SELECT * FROM {name}") for name in catalog.get_tables()}
        return {name for name in rows if word in str(rows[name]).lower()}

    return await zf.node.database.read(search_tables, None)


def find_files_containing(directory, word):
    """The relative paths of the files below `directory` whose bytes have `word`, in any case."""
    files = [path for path in Path(directory).rglob("*") if path.is_file()]
    return {str(f.relative_to(directory)) for f in files if word.encode() in f.read_bytes().lower()}


async def find_text(zf, word):
    """The tables that have `word` and, on SQLite, the files of the data directory that do."""
    locations = await find_tables_containing(zf, word)
    if not postgres.is_postgres_url(zf.settings.database):
        locations |= find_files_containing(Path(zf.settings.database).parent, word)
    return locations


def read_export_archive(data):
    """Return an export's records, by kind."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {
            name.removesuffix(".jsonl"): [json.loads(x) for x in archive.read(name).splitlines()]
            for name in archive.namelist()
        }


async def export_workspace(zf, workspace=None):
    workspace = workspace or zf.ws
    created = await workspace.post("/exports")
    await zf.settle()
    response = await workspace.request("GET", f"/exports/{created['id']}/download")
    assert response.status_code == 200, response.text
    return read_export_archive(response.content)
