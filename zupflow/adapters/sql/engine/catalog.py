"""The tables that the migrations create, with their columns, primary keys and indexes."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import cache, cached_property

import trio

from zupflow.adapters.sql.engine.migrate import load_migrations
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS, Where, in_scope
from zupflow.core.scope import Scope

Columns = tuple[str, ...]

_SCOPE_COLUMNS = tuple(SCOPE_COLUMNS.split(", "))
_WORKSPACE_COLUMNS = ("workspace_id",)
_LIST_TABLES_SQL = """
    SELECT name FROM pragma_table_list
    WHERE schema = 'main' AND type = 'table' AND name <> 'migrations' AND name NOT LIKE 'sqlite%'
    ORDER BY name"""


@dataclass(frozen=True)
class TableSchema:
    """An ordinary table. `columns` has its stored columns, and no generated ones."""

    name: str
    columns: Columns
    primary_key: Columns
    indexes: list[Columns]  # excludes partial indexes; those with no nullable column are first

    @cached_property
    def workspace_index(self) -> Columns | None:
        """The columns of the first index that can select one workspace's rows, if there is one."""
        matching_indexes = (
            index
            for index in self.indexes
            if index[:1] == _WORKSPACE_COLUMNS or index[:3] == _SCOPE_COLUMNS
        )
        return next(matching_indexes, None)

    @cached_property
    def workspace_order(self) -> Columns:
        """The columns that totally order a workspace's rows, in the order of `workspace_index`."""
        columns = dict.fromkeys((*(self.workspace_index or ()), *self.primary_key))
        return tuple(column for column in columns if column not in _SCOPE_COLUMNS)

    def build_workspace_condition(self, scope: Scope) -> Where:
        """Return a condition that selects the rows of the workspace `scope` through an index."""
        assert scope.workspace_id
        # Given the whole scope, SQLite may scan an index of the environment instead.
        if self.workspace_index and self.workspace_index[:1] == _WORKSPACE_COLUMNS:
            return "workspace_id = ?", (scope.workspace_id,)
        return in_scope(scope)

    @property
    def key_condition(self) -> str:
        """A condition with one placeholder for each column of the primary key."""
        return " AND ".join(f"{column} = ?" for column in self.primary_key)


@cache
def get_tables() -> dict[str, TableSchema]:
    """Return every ordinary table by name, in alphabetical order.

    Both databases have the same ordinary tables, so an in-memory SQLite database describes either.
    Virtual tables and their shadow tables hold derived data and are left out.
    """
    with closing(sqlite3.connect(":memory:")) as connection:
        for migration in load_migrations():
            connection.executescript(migration.script)
        names = connection.execute(_LIST_TABLES_SQL).fetchall()
        return {name: _describe_table(connection, name) for (name,) in names}


async def preload_tables(*, inline: bool) -> None:
    """Fill the cache of `get_tables`, in a thread unless `inline`: it runs every migration."""
    if not (inline or get_tables.cache_info().currsize):
        await trio.to_thread.run_sync(get_tables)


def _describe_table(connection: sqlite3.Connection, table: str) -> TableSchema:
    def query_names(query: str, object_name: str = table) -> Columns:
        return tuple(
            name for (name,) in connection.execute(f"SELECT name FROM {query}", (object_name,))
        )

    nullable = set(query_names('pragma_table_info(?) WHERE NOT "notnull" AND NOT pk'))
    indexes = [
        query_names("pragma_index_info(?) ORDER BY seqno", index)
        for index in query_names(
            "pragma_index_list(?) WHERE NOT partial ORDER BY origin <> 'pk', name"
        )
    ]
    return TableSchema(
        name=table,
        columns=query_names("pragma_table_info(?)"),
        primary_key=query_names("pragma_table_info(?) WHERE pk ORDER BY pk"),
        indexes=sorted(indexes, key=lambda index: not nullable.isdisjoint(index)),
    )
