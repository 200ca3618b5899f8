"""The feedback table, and the erasure of its rows."""

from collections.abc import Sequence
from typing import Literal

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    SCOPE_COLUMNS,
    RecordTable,
    add_filters,
    in_scope,
    paginate,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.feedback import Feedback
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope

FEEDBACK = RecordTable(
    "feedback",
    Feedback,
    "feedback",
    columns=["run_id", "agent_id", "agent_version", "rating"],
    search=["id", "run_id", "user", "comment"],
)
# Without a hint, SQLite prefers `feedback_of_environment` to these.
_INDEXES_BY_COLUMN = {"run_id": "feedback_of_run", "user_id": "feedback_of_user"}


def list_run_feedback(
    tx: Transaction, scope: Scope, run_id: str, query: PageQuery, rating: str | None = None
) -> Page[Feedback]:
    """Return the page `query` of the feedback on `run_id`, optionally only that with `rating`."""
    where = add_filters(in_scope(scope), run_id=run_id, rating=rating)
    table = tx.hint_index("feedback", "feedback_of_run")
    return paginate(tx, table, where, query, lambda row: FEEDBACK.decode(row[0]))


def erase_feedback(
    tx: Transaction, scope: Scope, column: Literal["id", "run_id", "user_id"], values: Sequence[str]
) -> int:
    """Delete the feedback whose `column` is in `values`, with its deliveries. Return its count."""
    condition = f"{IN_SCOPE} AND {column} IN ({', '.join('?' * len(values))})"
    index = _INDEXES_BY_COLUMN.get(column)
    table = tx.hint_index("feedback", index) if index else "feedback"
    sql = f"DELETE FROM {table} WHERE {condition} RETURNING id"
    if rows := tx.fetch_all(sql, (*scope.row, *values)):
        outbox.erase_deliveries(tx, scope, [feedback_id for (feedback_id,) in rows])
    return len(rows)


def record_posts(
    tx: Transaction,
    scope: Scope,
    run_id: str,
    connection_id: str,
    chat_id: str,
    post_ids: Sequence[str],
) -> None:
    """Record that `post_ids` in `chat_id` hold the answer of `run_id`, unless it is erased."""
    for post_id in post_ids:
        tx.execute(
            f"INSERT INTO answer_posts ({SCOPE_COLUMNS}, run_id, connection_id, chat_id, post_id) "
            f"SELECT {SCOPE_COLUMNS}, id, ?, ?, ? FROM runs WHERE id = ? AND {IN_SCOPE} "
            "ON CONFLICT DO NOTHING",
            (connection_id, chat_id, post_id, run_id, *scope.row),
        )
