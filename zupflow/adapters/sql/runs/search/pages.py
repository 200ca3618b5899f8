"""Pages of the runs that match `?q=`."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from zupflow.adapters.sql.engine.records import (
    MATCHES_PATTERN,
    Where,
    add_filters,
    build_word_pattern,
    paginate,
)
from zupflow.adapters.sql.engine.transaction import Params, Row, Transaction
from zupflow.adapters.sql.runs.search.candidates import IdRange, iterate_ranges
from zupflow.adapters.sql.runs.search.ngrams import ID_NGRAM_LENGTH
from zupflow.core.records import Page
from zupflow.core.runs.records import Run, RunQuery
from zupflow.core.scope import Scope


def paginate_unindexed(
    tx: Transaction, where: Where, query: RunQuery, decode_run: Callable[[Row], Run]
) -> Page[Run]:
    """Return the page `query` of the runs that match `where`, which selects few by an index."""
    # Ordered by the bare column, a planner may scan all the workspace's runs instead.
    where = _add_words(where, query.q.casefold().split())
    return paginate(tx, "runs", where, replace(query, q=""), decode_run, key="id || ''")


def paginate_indexed(
    tx: Transaction,
    scope: Scope,
    table: str,
    index_condition: Where,
    query: RunQuery,
    decode_run: Callable[[Row], Run],
    **filters: object,
) -> Page[Run]:
    """Return a page like `paginate_bounded`, reading only ranges where `query.q` can match."""
    words = query.q.casefold().split()
    where = _add_words(add_filters(index_condition, **filters), words)
    run_ids: list[str] = []
    scan_budget, min_id = query.scan_limit, None
    for id_ranges in iterate_ranges(tx, scope, words, query.cursor):
        if scan_budget:
            sql, params = _select_ids(table, index_condition, id_ranges, scan_budget)
            [(count, last_id)] = tx.fetch_all(f"SELECT COUNT(*), MIN(id) FROM ({sql}) AS s", params)
            scan_budget -= count
            if not scan_budget:
                min_id = last_id
                id_ranges = [(max(start_id, last_id), end_id) for start_id, end_id in id_ranges]
        rows = tx.fetch_all(*_select_ids(table, where, id_ranges, query.limit + 1 - len(run_ids)))
        run_ids += [run_id for (run_id,) in rows]
        if min_id or len(run_ids) > query.limit:
            break
    if not run_ids:
        return Page([], min_id)
    # The IDs are within the scope. Naming it again could lead a planner away from the primary key.
    by_id = f"id IN ({', '.join('?' * len(run_ids))})", run_ids
    page = paginate(tx, "runs", by_id, replace(query, q="", cursor=None), decode_run)
    may_have_more = len(run_ids) > query.limit  # A run may have been erased since it matched.
    return Page(page.data, page.next_cursor or (run_ids[-1] if may_have_more else min_id))


def _add_words(where: Where, words: Sequence[str]) -> Where:
    condition, params = where[0], [*where[1]]
    for word in words:
        columns = ("search", "id") if len(word) >= ID_NGRAM_LENGTH else ("search",)
        condition += f" AND ({' OR '.join(f'{column} {MATCHES_PATTERN}' for column in columns)})"
        params += [build_word_pattern(word)] * len(columns)
    return condition, params


def _select_ids(
    table: str, where: Where, id_ranges: Sequence[IdRange], limit: int
) -> tuple[str, Params]:
    """Return a query for the `limit` greatest IDs within `id_ranges` that match `where`."""
    order = "ORDER BY id DESC LIMIT ?"
    select = f"SELECT id FROM {table} WHERE {where[0]} AND id >= ? AND id < ? {order}"
    union = " UNION ALL ".join([f"SELECT id FROM ({select}) AS part"] * len(id_ranges))
    params = [value for bounds in id_ranges for value in (*where[1], *bounds, limit)]
    return f"{union} {order}", [*params, limit]
