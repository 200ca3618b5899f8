"""Reading the other runs of a run's session."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

from zupflow.adapters.sql.engine.records import IN_SCOPE
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.runs import event_rows, run_steps, snapshot_codec
from zupflow.adapters.sql.runs.event_rows import SELECT_OF_RUN, decode_rows
from zupflow.core import limits
from zupflow.core.runs.context.stored_results import ResultLocation
from zupflow.core.runs.records import Run, Snapshot, StoredEvent
from zupflow.core.runs.transcript import (
    RESULT_EVENTS,
    SUMMARIZED_EVENT,
    EarlierRun,
    SessionHistory,
    Summary,
    read_summary,
)
from zupflow.core.scope import Scope

_BATCH_CHARACTERS = 4_000_000
_DIALOGUE_FACTOR = 3
_ERASED_SUMMARY_MESSAGE = "This summary was erased together with an earlier run of the session."
_SELECT_EVENT = f"{SELECT_OF_RUN} AND sequence = ?"
_SELECT_WITH_PRIVATE = f"{SELECT_OF_RUN} AND private IS NOT NULL"
# Every event with a short result is within this length, even if all its text is escaped.
_SHORT_EVENT_CHARACTERS = 4000
# The input, the answers, the compactions and all short events: everything but long results.
_WITHOUT_LONG_RESULTS = (
    f" AND (sequence = 1 OR private IS NOT NULL OR length(body) <= {_SHORT_EVENT_CHARACTERS})"
)


def load_history(
    tx: Transaction, scope: Scope, snapshot: Snapshot, max_characters: int
) -> SessionHistory:
    """Return what precedes `snapshot`'s run, as `RunStore.load_history` specifies."""
    if not max_characters:
        return SessionHistory()
    rows = _list_earlier_runs(tx, scope, snapshot)
    summary = _load_latest_summary(tx, scope, rows)
    rows = [row for row in rows if not summary or row[1] >= summary.end[0]]
    # More is loaded than a request holds, so that the excess can be summarized.
    max_dialogue_size = _DIALOGUE_FACTOR * max_characters
    runs: list[EarlierRun] = []
    dialogue_size = 0
    for batch, condition in _split_batches(rows, max_characters):
        if dialogue_size >= max_dialogue_size:
            break
        entries_by_run = _load_entries(tx, scope, [row[0] for row in batch], condition)
        for run_id, position, *_ in batch:
            entries = entries_by_run[run_id]
            size = sum(
                len(entry.event.data.get("input") or entry.event.data.get("text") or "")
                for entry in entries
                if entry.event.type != SUMMARIZED_EVENT
            )
            is_oversized = size > max_dialogue_size
            dialogue_size += 0 if is_oversized else size
            runs.append(EarlierRun(position, [] if is_oversized else entries))
    nears_load_limit = (
        len(rows) > limits.MAX_HISTORY_RUNS * 3 // 4
        or sum(row[2] for row in rows) > limits.MAX_HISTORY_SCAN_CHARACTERS // 2
    )
    return SessionHistory(runs[::-1], summary, nears_load_limit)


def _list_earlier_runs(tx: Transaction, scope: Scope, snapshot: Snapshot) -> list[Row]:
    """Return the id, position, size and summary sequence of the earlier runs, newest first."""
    select = (
        "SELECT id, position, size, summary_sequence, CASE WHEN size = 0 THEN body END FROM runs "
        f"WHERE {IN_SCOPE} AND session_id = ? AND position < ? "
        "AND (size > 0 OR status = 'failed') "
        f"ORDER BY position DESC LIMIT {limits.MAX_HISTORY_RUNS}"
    )
    rows = tx.fetch_all(select, (*scope.row, snapshot.run.session_id, snapshot.position))
    earlier_ids = {snapshot.run.id, *(row[0] for row in rows)}
    visible_rows = []
    for run_id, position, size, summary_sequence, body in rows:
        failed = snapshot_codec.decode_snapshot(body) if body else None
        # A retry replaces a failed run, but the runs before that retry saw the failed one.
        if failed and failed.run.started_at and failed.run.retried_as not in {None, *earlier_ids}:
            is_retry_stored = tx.fetch_one(
                f"SELECT 1 FROM runs WHERE id = ? AND {IN_SCOPE} AND position > ?",
                (failed.run.retried_as, *scope.row, snapshot.position),
            )
            size = failed.size if is_retry_stored else 0
        if size:
            visible_rows.append((run_id, position, size, summary_sequence))
    return visible_rows


def _load_latest_summary(tx: Transaction, scope: Scope, rows: Sequence[Row]) -> Summary | None:
    for run_id, _, _, sequence in rows:
        if sequence and (row := tx.fetch_one(_SELECT_EVENT, (run_id, *scope.row, sequence))):
            return read_summary(decode_rows([row])[0])
    return None


def find_tool_result(
    tx: Transaction, scope: Scope, run_id: str, location: ResultLocation
) -> str | None:
    """Return the result at `location` in the session of `run_id`, or None if there is none."""
    snapshot = run_steps.get_snapshot(tx, scope, run_id)
    if location.position != snapshot.position:
        run_id = tx.fetch_value(
            f"SELECT id FROM runs WHERE {IN_SCOPE} AND session_id = ? AND position = ?",
            (*scope.row, snapshot.run.session_id, location.position),
        )
    # Only the turn's own events are read, since the run's other results may be large.
    entries = decode_rows(tx.fetch_all(_SELECT_WITH_PRIVATE, (run_id, *scope.row)))
    turns = {
        entry.event.data["turn"]: entry.event
        for entry in entries
        if entry.event.type == "message.assistant"
    }
    turn, next_turn = turns.get(location.turn), turns.get(location.turn + 1)
    if not turn or location.index >= len(turn.data["calls"]):
        return None
    call_id = turn.data["calls"][location.index]["call_id"]
    rows = tx.fetch_all(
        f"{SELECT_OF_RUN} AND sequence >= ? AND sequence < ?",
        (run_id, *scope.row, turn.sequence, next_turn.sequence if next_turn else 2**31 - 1),
    )
    for entry in decode_rows(rows):
        if entry.event.type in RESULT_EVENTS and entry.event.data["call_id"] == call_id:
            return str(entry.event.data["result"])
    return None


def erase_later_summaries(tx: Transaction, scope: Scope, run_ids: Sequence[str]) -> None:
    """Erase the summaries that may repeat `run_ids`, which later runs of their sessions wrote.

    An unfinished run may have loaded one of them, so no other run will use a summary of its own.
    A run without events is ignored, since its summaries were erased with those.
    """
    rows = tx.fetch_all(
        f"SELECT session_id, position FROM runs WHERE id IN ({', '.join('?' * len(run_ids))}) "
        f"AND {IN_SCOPE} AND EXISTS (SELECT 1 FROM run_events WHERE run_id = runs.id)",
        (*run_ids, *scope.row),
    )
    first_positions = {row[0]: row[1] for row in sorted(filter(itemgetter(0), rows), reverse=True)}
    for session_id, position in first_positions.items():
        _erase_summaries_after(tx, scope, session_id, position)


def _erase_summaries_after(tx: Transaction, scope: Scope, session_id: str, position: int) -> None:
    condition = (
        f"{IN_SCOPE} AND session_id = ? AND position > ? "
        "AND (summary_sequence IS NOT NULL OR ended_at IS NULL)"
    )
    for (run_id,) in tx.fetch_all(
        f"UPDATE runs SET summary_sequence = 0 WHERE {condition} RETURNING id",
        (*scope.row, session_id, position),
    ):
        for row in tx.fetch_all(_SELECT_WITH_PRIVATE, (run_id, *scope.row)):
            entries = decode_rows([row])
            if (event := entries[0].event).type == SUMMARIZED_EVENT and event.data["text"]:
                event.data |= {"text": "", "first_message": "", "message": _ERASED_SUMMARY_MESSAGE}
                event_rows.update_row(tx, scope, run_id, entries)


def _split_batches(rows: Sequence[Row], max_characters: int) -> Iterator[tuple[list[Row], str]]:
    """Yield runs to load together, newest first, with the condition that selects their events."""
    batch: list[Row] = []
    batch_size = total_size = 0
    condition = ""
    for row in rows:
        size = row[2]
        # Results that lie behind `max_characters` of newer history cannot be sent.
        is_old = total_size > max_characters or size > _BATCH_CHARACTERS
        if batch and ((is_old and not condition) or batch_size + size > _BATCH_CHARACTERS):
            yield batch, condition
            batch, batch_size = [], 0
        if total_size > limits.MAX_HISTORY_SCAN_CHARACTERS:
            break
        condition = _WITHOUT_LONG_RESULTS if is_old else condition
        batch.append(row)
        batch_size, total_size = batch_size + size, total_size + size
    if batch:
        yield batch, condition


def _load_entries(
    tx: Transaction, scope: Scope, run_ids: list[str], condition: str
) -> dict[str, list[StoredEvent]]:
    entries_by_run: dict[str, list[StoredEvent]] = {run_id: [] for run_id in run_ids}
    for row in tx.fetch_all(
        f"SELECT {event_rows.COLUMNS} FROM run_events WHERE {IN_SCOPE} "
        f"AND run_id IN ({', '.join('?' * len(run_ids))}){condition} ORDER BY run_id, sequence",
        (*scope.row, *run_ids),
    ):
        entries_by_run[row[0]] += decode_rows([row])
    return entries_by_run


def lock_later_runs(tx: Transaction, scope: Scope, snapshot: Snapshot) -> tuple[list[Run], int]:
    """Lock the session against new runs, and return its runs after `snapshot`'s and their count.

    The list is shorter than the count if runs were deleted, or beyond `MAX_HISTORY_RUNS`.
    """
    session_key = (*scope.row, snapshot.run.session_id)
    length = tx.fetch_value(
        f"SELECT length FROM sessions WHERE {IN_SCOPE} AND id = ?{tx.for_update}", session_key
    )
    rows = tx.fetch_all(
        f"SELECT body FROM runs WHERE {IN_SCOPE} AND session_id = ? AND position > ? "
        f"ORDER BY position LIMIT {limits.MAX_HISTORY_RUNS}",
        (*session_key, snapshot.position),
    )
    later_count = (length or 0) - snapshot.position
    return [snapshot_codec.decode_snapshot(body).run for (body,) in rows], later_count
