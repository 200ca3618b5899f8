"""Cleanup tasks, which delete rows in batches, and the retention rules that build them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Literal

from zupflow.adapters.sql.engine.catalog import TableSchema
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS, Where
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.files import file_rows
from zupflow.adapters.sql.inbox import rows as inbox_rows
from zupflow.adapters.sql.maintenance import erasure
from zupflow.adapters.sql.runs import run_history
from zupflow.core import ids
from zupflow.core.chat.conversations import MessageId
from zupflow.core.files.records import FileId
from zupflow.core.ids import AuditId, RunId
from zupflow.core.inbox.records import NoteId
from zupflow.core.maintenance import DAY_SECONDS, Retention
from zupflow.core.scope import Scope
from zupflow.core.webhooks import EventId
from zupflow.ports.clock import to_datetime

ROW_BATCH_SIZE = 500
RUN_BATCH_SIZE = 50
_IS_ROOT = "root_run_id IS NULL"  # A child run is retained for as long as its root.
_PENDING_DELIVERY_DAYS = 30
_MAX_BUDGET_PERIOD_DAYS = 31

_EraseFunction = Callable[[Transaction, Scope, list[str]], object]


@dataclass(frozen=True)
class CleanupTask:
    """A query that selects one batch of rows through an index, and a function that removes them."""

    select: str
    params: Sequence[object]
    remove_rows: Callable[[Transaction, list[Row]], None]

    def run_batch(self, tx: Transaction) -> int:
        """Remove one batch of rows, and return their number. Zero means that none is left."""
        if rows := tx.fetch_all(self.select, self.params):
            self.remove_rows(tx, rows)
        return len(rows)


@dataclass(frozen=True)
class RetentionRule:
    """When the periodic sweep removes the rows of a table.

    Attributes:
        setting: The field of `Retention` that gives the maximum age, or None for an age of zero.
        build_task: Takes the table, the cutoff time and the current time.
    """

    setting: Literal["runs", "transcripts", "audit", "deliveries"] | None
    build_task: Callable[[TableSchema, float, float], CleanupTask]

    def compute_cutoff(self, retention: Retention, now: float) -> float | None:
        """Return the time before which rows are removed, or None if `retention` keeps them all."""
        if self.setting is None:
            return now
        days: float | None = getattr(retention, self.setting)
        return now - days * DAY_SECONDS if days else None


def build_delete_task(table: TableSchema, where: Where) -> CleanupTask:
    """Return a task that deletes the rows of `table` that match `where`."""
    condition, params = where

    def delete_rows(tx: Transaction, keys: list[Row]) -> None:
        # Check the condition again, since another node may have renewed the row.
        sql = f"DELETE FROM {table.name} WHERE {table.key_condition} AND {condition}"
        tx.execute_many(sql, [(*key, *params) for key in keys])

    columns = ", ".join(table.primary_key)
    select = f"SELECT {columns} FROM {table.name} WHERE {condition} LIMIT {ROW_BATCH_SIZE}"
    return CleanupTask(select, params, delete_rows)


def delete_where(condition: str) -> Callable[[TableSchema, float, float], CleanupTask]:
    """Return a `build_task` that deletes by `condition`, whose one parameter is the cutoff."""
    return lambda table, cutoff, now: build_delete_task(table, (condition, [cutoff]))


def build_user_usage_task(table: TableSchema, cutoff: float, now: float) -> CleanupTask:
    """Return a task that deletes users' usage from before `cutoff` that no budget period has."""
    cutoff_day = to_datetime(min(cutoff, now - _MAX_BUDGET_PERIOD_DAYS * DAY_SECONDS)).date()
    return build_delete_task(table, ("day < ?", [str(cutoff_day)]))


# Ids sort by creation time, so the tasks below find old rows by id range, with no extra index.


def build_run_task(table: TableSchema, cutoff: float, now: float) -> CleanupTask:
    """Return a task that erases the runs that ended before `cutoff`, with their dependent rows."""
    select = f"SELECT {SCOPE_COLUMNS}, id FROM runs WHERE id < ? AND ended_at < ? AND {_IS_ROOT}"
    params = ids.get_id_lower_bound(RunId, cutoff), cutoff
    return _build_erasure_task(select, params, partial(_expire_runs, erasure.erase_runs))


def build_transcript_task(table: TableSchema, cutoff: float, now: float) -> CleanupTask:
    """Return a task that erases the transcripts of the runs that ended before `cutoff`."""
    select = (
        f"SELECT {SCOPE_COLUMNS}, run_id FROM run_events WHERE run_id < ? AND sequence = 1 "
        f"AND (SELECT ended_at FROM runs WHERE id = run_events.run_id AND {_IS_ROOT}) < ?"
    )
    params = ids.get_id_lower_bound(RunId, cutoff), cutoff
    return _build_erasure_task(select, params, partial(_expire_runs, erasure.erase_transcripts))


def build_message_task(table: TableSchema, cutoff: float, now: float) -> CleanupTask:
    """Return a task that deletes the chat messages created before `cutoff`, and their terms."""
    id_bound = ids.get_id_lower_bound(MessageId, cutoff)
    task = build_delete_task(table, ("id < ?", [id_bound]))

    def delete_messages(tx: Transaction, keys: list[Row]) -> None:
        task.remove_rows(tx, keys)
        inbox_rows.erase_expired_terms(tx, sorted({key[:2] for key in keys}), id_bound)

    return CleanupTask(task.select, task.params, delete_messages)


def build_note_task(table: TableSchema, cutoff: float, now: float) -> CleanupTask:
    """Return a task that erases the internal notes created before `cutoff`."""
    select = f"SELECT {SCOPE_COLUMNS}, id FROM conversation_notes WHERE id < ?"
    params = [ids.get_id_lower_bound(NoteId, cutoff)]
    return _build_erasure_task(select, params, inbox_rows.erase_notes)


def build_file_task(table: TableSchema, cutoff: float, now: float) -> CleanupTask:
    """Return a task that erases the files that chats and runs created before `cutoff`."""
    select = f"SELECT {SCOPE_COLUMNS}, id FROM files WHERE source <> 'upload' AND id < ?"
    params = [ids.get_id_lower_bound(FileId, cutoff)]
    return _build_erasure_task(select, params, file_rows.erase_files)


def build_flow_session_task(table: TableSchema, cutoff: float, now: float) -> CleanupTask:
    """Return a task that erases the flow sessions that ended before `cutoff`."""
    select = f"SELECT {SCOPE_COLUMNS}, id FROM flow_sessions WHERE ended_at < ?"
    return _build_erasure_task(select, [cutoff], erasure.erase_flow_sessions)


def build_audit_task(table: TableSchema, cutoff: float, now: float) -> CleanupTask:
    """Return a task that deletes the audit entries created before `cutoff`."""
    condition = (
        "organization_id IN (SELECT id FROM organizations) "
        "AND environment IN ('', 'sandbox', 'production') AND id < ?"
    )
    return build_delete_task(table, (condition, [ids.get_id_lower_bound(AuditId, cutoff)]))


def build_delivery_task(table: TableSchema, cutoff: float, now: float) -> CleanupTask:
    """Return a task that deletes the webhook deliveries created before `cutoff`.

    A delivery that is still due is kept until it is `_PENDING_DELIVERY_DAYS` old.
    """
    cutoffs = cutoff, now - _PENDING_DELIVERY_DAYS * DAY_SECONDS
    id_bounds = [ids.get_id_lower_bound(EventId, timestamp) for timestamp in cutoffs]
    return build_delete_task(table, ("id < ? AND (due_at IS NULL OR id < ?)", id_bounds))


def _expire_runs(erase: _EraseFunction, tx: Transaction, scope: Scope, run_ids: list[str]) -> None:
    run_history.erase_later_summaries(tx, scope, run_ids)
    erase(tx, scope, run_ids)


def _build_erasure_task(
    select: str, params: Sequence[object], erase: _EraseFunction
) -> CleanupTask:
    return CleanupTask(f"{select} LIMIT {RUN_BATCH_SIZE}", params, partial(_erase_by_scope, erase))


def _erase_by_scope(erase: _EraseFunction, tx: Transaction, rows: list[Row]) -> None:
    for scope, scope_rows in groupby(sorted(rows), key=lambda row: Scope(*row[:3])):
        erase(tx, scope, [row[3] for row in scope_rows])
