"""The daily usage counters. `token_usage` has all usage, and `user_usage` that of each user.

A cost is stored in two integer columns, microdollars and the remainder, so that sums are exact and
do not overflow.
"""

from collections.abc import Sequence

from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS, add_filters, with_workspaces
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.core.agents.turns import Usage
from zupflow.core.errors import ValidationError
from zupflow.core.formats.money import UNITS_PER_MICRODOLLAR, format_amount, parse_amount
from zupflow.core.records import Json, Page
from zupflow.core.scope import Scope
from zupflow.core.tenancy.usage import Meter, UsageGroup, UsageQuery, UsageRow

_COUNTERS = (
    *("turns", "input_tokens", "output_tokens", "cached_tokens"),
    *("priced_turns", "cost_micros", "cost_remainder"),
)
_SUMS = ", ".join(f"SUM({counter})" for counter in _COUNTERS)
# Only the last column of a group may contain spaces, which separate the values of a cursor.
_GROUP_COLUMNS: dict[UsageGroup | None, tuple[str, ...]] = {
    None: ("day", "workspace_id", "agent_id", "model"),
    "day": ("day",),
    "workspace": ("workspace_id",),
    "agent": ("agent_id",),
    "model": ("model",),
    "user": ("workspace_id", "user_id"),
}


def _build_upsert(table: str, *keys: str) -> str:
    increments = (f"{counter} = {table}.{counter} + excluded.{counter}" for counter in _COUNTERS)
    return (
        f"INSERT INTO {table} ({SCOPE_COLUMNS}, {', '.join((*keys, *_COUNTERS))}) "
        f"VALUES (?, ?, ?{', ?' * (len(keys) + len(_COUNTERS))}) "
        f"ON CONFLICT (workspace_id, {', '.join(keys)}) DO UPDATE SET {', '.join(increments)}"
    )


_UPSERT_USAGE = _build_upsert("token_usage", "day", "agent_id", "model", "shard")
_UPSERT_USER_USAGE = _build_upsert("user_usage", "user_id", "day", "agent_id", "model", "shard")


def get_table(user: str | None) -> str:
    """Return the table that has the usage of `user` or, with None, of everybody."""
    return "user_usage" if user else "token_usage"


def record_usage(
    tx: Transaction, scope: Scope, meter: Meter, usage: Usage, shard: str, turn_count: int = 1
) -> None:
    """Add the priced `usage` and `turn_count` to today's counters for `meter` and `shard`."""
    key = str(tx.now_datetime.date()), meter.agent_id, meter.model, shard
    counts: Row = turn_count, usage.input_tokens, usage.output_tokens, usage.cached_tokens
    if usage.cost is None:
        counts += (0, 0, 0)
    else:
        counts += (turn_count, *divmod(parse_amount(usage.cost), UNITS_PER_MICRODOLLAR))
    tx.increment_counters(_UPSERT_USAGE, (*scope.row, *key), counts)
    if meter.user:
        tx.increment_counters(_UPSERT_USER_USAGE, (*scope.row, meter.user, *key), counts)


def list_usage(tx: Transaction, scope: Scope, query: UsageQuery) -> Page[UsageRow]:
    """Return the page `query` of the usage of `scope`, in descending order of its group's keys."""
    columns = _GROUP_COLUMNS[query.group_by]
    column_list = ", ".join(columns)
    source, params = _build_source(scope, query)
    if query.cursor:
        cursor_values = query.cursor.removeprefix(">").split(" ", len(columns) - 1)
        if len(cursor_values) != len(columns) or not query.cursor.startswith(">"):
            raise ValidationError.from_field("cursor", "Pass next_cursor back unchanged.")
        source += f" AND ({column_list}) < ({', '.join('?' * len(columns))})"
        params += cursor_values
    rows = tx.fetch_all(
        f"SELECT {column_list}, {_SUMS} FROM {source} GROUP BY {column_list} "
        f"ORDER BY {' DESC, '.join(columns)} DESC LIMIT ?",
        (*params, query.limit + 1),
    )
    visible_rows, key_count = rows[: query.limit], len(columns)
    cursor = f">{' '.join(visible_rows[-1][:key_count])}" if len(rows) > query.limit else None
    fields = ["user" if column == "user_id" else column for column in columns]
    return Page(
        [
            _build_row({"user": query.user} | dict(zip(fields, row, strict=False)), row[key_count:])
            for row in visible_rows
        ],
        cursor,
    )


def sum_usage(tx: Transaction, scope: Scope, query: UsageQuery) -> UsageRow:
    """Return the totals of the usage of `scope` that the filters of `query` select."""
    source, params = _build_source(scope, query)
    return _build_row({}, tx.fetch_all(f"SELECT {_SUMS} FROM {source}", params)[0])


def _build_source(scope: Scope, query: UsageQuery) -> tuple[str, list[object]]:
    condition, params = add_filters(
        with_workspaces(scope), agent_id=query.agent_id, model=query.model, user_id=query.user
    )
    table = "user_usage" if query.group_by == "user" else get_table(query.user)
    days = str(query.since or "0"), str(query.until or "9999-12-31")
    return f"{table} WHERE {condition} AND day >= ? AND day <= ?", [*params, *days]


def _build_row(keys: Json, sums: Sequence[int | None]) -> UsageRow:
    turns, input_tokens, output_tokens, cached_tokens, priced_turns, micros, remainder = (
        int(total or 0) for total in sums
    )
    cost = micros * UNITS_PER_MICRODOLLAR + remainder
    return UsageRow(
        **keys,
        turns=turns,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cached_tokens=cached_tokens,
        cost=format_amount(cost) if priced_turns or cost else None,
        unpriced_turns=turns - priced_turns,
    )
