"""Scoped queries and pagination for the tables that store records as JSON."""

import re
from collections.abc import Callable, Sequence, Sized
from typing import Any, Generic, TypeVar

import msgspec

from zupflow.adapters.sql.engine.transaction import Params, Row, Transaction
from zupflow.core.errors import NotFound, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.records import BoundedPageQuery, Page, PageQuery
from zupflow.core.scope import Scope

R = TypeVar("R")
Where = tuple[str, Params]
ScopeFilter = Callable[[Scope], Where]

SCOPE_COLUMNS = "organization_id, environment, workspace_id"
IN_SCOPE = "organization_id = ? AND environment = ? AND workspace_id = ?"
IN_SCOPE_OR_SHARED = "organization_id = ? AND environment = ? AND workspace_id IN (?, '')"
IN_ENVIRONMENT = "organization_id = ? AND environment = ?"
MATCHES_PATTERN = "LIKE ? ESCAPE '!'"

MAX_PAGE_BYTES = 4 * 1024 * 1024
_DOCUMENT_COLUMN = re.compile(r"\b(?:body|payload)\b")


def in_scope(scope: Scope) -> Where:
    """Return the condition for the rows of exactly `scope`."""
    return IN_SCOPE, scope.row


def with_shared(scope: Scope) -> Where:
    """Return the condition for the rows of `scope` and those that its environment shares."""
    return IN_SCOPE_OR_SHARED, scope.row


def with_workspaces(scope: Scope) -> Where:
    """Return the condition for the rows of `scope` and, for an environment, of its workspaces."""
    return in_scope(scope) if scope.workspace_id else (IN_ENVIRONMENT, scope.row[:2])


def add_filters(where: Where, **filters: object) -> Where:
    """Return `where` with `column = value` added for each of `filters` that is not None."""
    provided_filters = {column: value for column, value in filters.items() if value is not None}
    return where[0] + "".join(f" AND {column} = ?" for column in provided_filters), (
        *where[1],
        *provided_filters.values(),
    )


def format_placeholders(values: Sized) -> str:
    """Return one placeholder for each of `values`, separated by commas."""
    return ", ".join("?" * len(values))


def build_search_text(*parts: object) -> str:
    """Return the value of a `search` column: the non-empty `parts`, joined and case-folded."""
    return " ".join(str(part) for part in parts if part).casefold()


def build_word_pattern(word: str) -> str:
    """Return the parameter with which `MATCHES_PATTERN` selects text that contains `word`."""
    return "%{}%".format(word.replace("!", "!!").replace("%", "!%").replace("_", "!_"))


def fetch_page_rows(
    tx: Transaction, sql: str, params: Params, size_column: str
) -> tuple[list[Row], bool]:
    """Return the leading rows of `sql` whose `size_column` fits `MAX_PAGE_BYTES`, at least one.

    The second result is whether the byte limit was reached, so that more rows may follow.
    """
    sized_rows = tx.fetch_with_sizes(sql, params, size_column, MAX_PAGE_BYTES)
    is_full = bool(sized_rows) and sized_rows[-1][-1] > MAX_PAGE_BYTES
    if is_full and len(sized_rows) > 1:
        sized_rows.pop()
    return [row[:-1] for row in sized_rows], is_full


def paginate(
    tx: Transaction,
    table: str,
    where: Where,
    query: PageQuery,
    build_record: Callable[[Row], R],
    *,
    columns: str = "body",
    key: str = "id",
    numeric: bool = False,
    ascending: bool = False,
) -> Page[R]:
    """Return the page of `table` that `where` and `query` select.

    Args:
        build_record: Converts a row of `columns` followed by `key`.
        columns: The SELECT list. If it has `body` or `payload`, `MAX_PAGE_BYTES` also limits the
            page.
        key: The unique column that orders the rows and serves as the cursor.
        numeric: Whether `key` is an integer column.

    Raises:
        ValidationError: `numeric` is true and `query.cursor` is not a number.
    """
    condition, params = where[0], list(where[1])
    if query.cursor:
        if numeric and not re.fullmatch("[0-9]{1,9}", query.cursor):
            raise ValidationError.from_field("cursor", "Pass next_cursor back unchanged.")
        condition += f" AND {key} {'>' if ascending else '<'} ?"
        params.append(int(query.cursor) if numeric else query.cursor)
    for word in query.q.casefold().split():
        condition += f" AND search {MATCHES_PATTERN}"
        params.append(build_word_pattern(word))
    sql = (
        f"SELECT {columns}, {key} FROM {table} WHERE {condition} "
        f"ORDER BY {key} {'ASC' if ascending else 'DESC'} LIMIT ?"
    )
    params.append(query.limit + 1)
    if document_column := _DOCUMENT_COLUMN.search(columns):
        rows, is_full = fetch_page_rows(tx, sql, params, document_column[0])
    else:
        rows, is_full = tx.fetch_all(sql, params), False
    visible_rows = rows[: query.limit]
    has_more = is_full or len(rows) > len(visible_rows)
    return Page(
        [build_record(row) for row in visible_rows], str(visible_rows[-1][-1]) if has_more else None
    )


def paginate_bounded(
    tx: Transaction,
    table: str,
    index_condition: Where,
    query: BoundedPageQuery,
    build_record: Callable[[Row], R],
    *,
    columns: str = "body",
    **filters: object,
) -> Page[R]:
    """Return a page like `paginate`, examining at most `query.scan_limit` rows.

    The page may be short or empty and still have a `next_cursor`.

    Args:
        index_condition: The condition that an index serves. Its rows count toward the limit.
        filters: Column values that each examined row must have. None matches every row.
    """
    min_id, where = None, add_filters(index_condition, **filters)
    if query.scan_limit:
        condition, params = index_condition
        if query.cursor:
            condition, params = f"{condition} AND id < ?", (*params, query.cursor)
        sql = f"SELECT id FROM {table} WHERE {condition} ORDER BY id DESC LIMIT 1 OFFSET ?"
        min_id = tx.fetch_value(sql, (*params, query.scan_limit - 1))
    if min_id:
        where = f"{where[0]} AND id >= ?", (*where[1], min_id)
    page = paginate(tx, table, where, query, build_record, columns=columns)
    return Page(page.data, page.next_cursor or min_id)


def hint_workspace_index(tx: Transaction, table: str, scope: Scope) -> str:
    """Return a FROM item for `table` that uses its workspace index if `scope` is a workspace.

    Without the hint, SQLite scans the rows of the whole environment.
    """
    return tx.hint_index(table, f"{table}_of_workspace") if scope.workspace_id else table


class RecordTable(Generic[R]):
    """A table with scope columns, `id`, `search`, `body`, and columns that repeat record fields."""

    def __init__(
        self,
        table: str,
        record_type: type[R],
        resource_name: str,
        *,
        columns: Sequence[str] = (),
        search: Sequence[str] = ("id", "name"),
    ) -> None:
        """Describe `table`, whose `body` column holds a `record_type` as JSON.

        Args:
            resource_name: The name of the resource in a `NotFound` message.
            columns: The record fields that are also stored in columns of the same name.
            search: The record fields from which the `search` column is built.
        """
        self.table = table
        self.resource_name = resource_name
        self.decode = msgspec.json.Decoder(record_type).decode
        self._columns = columns
        self._search_fields = search

    def find(
        self,
        tx: Transaction,
        scope: Scope,
        record_id: str,
        scope_filter: ScopeFilter = in_scope,
        *,
        lock: bool = False,
    ) -> R | None:
        """Return the record `record_id` within `scope`, or None. `lock` locks its row."""
        condition, params = scope_filter(scope)
        sql = f"SELECT body FROM {self.table} WHERE id = ? AND {condition}"
        body = tx.fetch_value(sql + (tx.for_update if lock else ""), (record_id, *params))
        return None if body is None else self.decode(body)

    def get(
        self,
        tx: Transaction,
        scope: Scope,
        record_id: str,
        scope_filter: ScopeFilter = in_scope,
        *,
        lock: bool = False,
    ) -> R:
        """Return a record like `find`, but raise `NotFound` if `scope` has no `record_id`."""
        record = self.find(tx, scope, record_id, scope_filter, lock=lock)
        if record is None:
            raise NotFound(self.resource_name, record_id, scope)
        return record

    def list_records(
        self, tx: Transaction, scope: Scope, scope_filter: ScopeFilter = in_scope, **filters: object
    ) -> list[R]:
        """Return all records of `scope` that match `filters`, by id. Use only for bounded sets."""
        condition, params = add_filters(scope_filter(scope), **filters)
        # With ORDER BY, the planner may prefer an ordered index to a selective one.
        rows = tx.fetch_all(f"SELECT id, body FROM {self.table} WHERE {condition}", params)
        return [self.decode(body) for _, body in sorted(rows)]

    def exists(
        self, tx: Transaction, scope: Scope, scope_filter: ScopeFilter = in_scope, **filters: object
    ) -> bool:
        """Return whether any record of `scope` matches `filters`."""
        condition, params = add_filters(scope_filter(scope), **filters)
        return bool(tx.fetch_one(f"SELECT 1 FROM {self.table} WHERE {condition} LIMIT 1", params))

    def list_page(
        self,
        tx: Transaction,
        scope: Scope,
        query: PageQuery,
        scope_filter: ScopeFilter = in_scope,
        **filters: object,
    ) -> Page[R]:
        """Return the page `query` of the records of `scope` that match `filters`, newest first."""
        where = add_filters(scope_filter(scope), **filters)
        return paginate(tx, self.table, where, query, lambda row: self.decode(row[0]))

    def insert(self, tx: Transaction, scope: Scope, record: R, **extra_columns: object) -> R:
        """Insert and return `record`. `extra_columns` sets columns that are not record fields."""
        values = self._build_column_values(record) | extra_columns
        tx.execute(
            f"INSERT INTO {self.table} ({SCOPE_COLUMNS}, id, {', '.join(values)}) "
            f"VALUES (?, ?, ?, ?{', ?' * len(values)})",
            (*scope.row, record.id, *values.values()),  # type: ignore[attr-defined]
        )
        return record

    def update(self, tx: Transaction, scope: Scope, record: R) -> R:
        """Overwrite the row of `record` in `scope`, and return `record`."""
        values = self._build_column_values(record)
        tx.execute(
            f"UPDATE {self.table} SET {' = ?, '.join(values)} = ? WHERE id = ? AND {IN_SCOPE}",
            (*values.values(), record.id, *scope.row),  # type: ignore[attr-defined]
        )
        return record

    def delete(self, tx: Transaction, scope: Scope, record_id: str) -> None:
        """Erase the record `record_id`, or fail with `NotFound` if it is not in `scope`."""
        sql = f"DELETE FROM {self.table} WHERE id = ? AND {IN_SCOPE}"
        tx.execute_or_raise(
            sql, (record_id, *scope.row), lambda: NotFound(self.resource_name, record_id, scope)
        )
        tx.record_erasure()

    def _build_column_values(self, record: R) -> dict[str, Any]:
        values = {column: getattr(record, column) for column in self._columns}
        values["search"] = build_search_text(
            *[getattr(record, field) for field in self._search_fields]
        )
        values["body"] = json_codec.encode(record)
        return values
