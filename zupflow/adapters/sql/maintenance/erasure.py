"""Erasure of runs, flow sessions and deliveries. Pass at most a few hundred ids per call."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql.engine.records import IN_SCOPE, build_search_text
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.evaluations import rows as evaluation_rows
from zupflow.adapters.sql.files import file_rows
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.outbox import erase_deliveries
from zupflow.adapters.sql.runs import run_steps, sessions, snapshot_codec
from zupflow.adapters.sql.runs.feedback_rows import erase_feedback
from zupflow.adapters.sql.runs.search import segments
from zupflow.core.errors import NotFound
from zupflow.core.flows.records import HTTP_JOB, SEARCH_JOB, SessionTask
from zupflow.core.jobs import REPLAY_JOB, RUN_JOB
from zupflow.core.runs.records import TERMINAL_STATUSES
from zupflow.core.runs.step import RunStep
from zupflow.core.scope import Scope

_MAX_RETRY_DELAY_SECONDS = 300
_REPLAY_BATCH_SIZE = 200


def erase_runs(tx: Transaction, scope: Scope, run_ids: Sequence[str]) -> None:
    """Delete `run_ids`, finished or not, with their events, deliveries and emptied sessions.

    A root's descendants, and a run's replays, are deleted with it.
    """
    session_ids, run_ids = set(), _add_descendants(tx, scope, run_ids)
    for run_id in run_ids:
        sql = f"SELECT status, session_id, replay_source FROM runs WHERE id = ? AND {IN_SCOPE}"
        if not (row := tx.fetch_one(sql + tx.for_update, (run_id, *scope.row))):
            continue
        if row[0] not in TERMINAL_STATUSES:
            _end_run(tx, scope, run_id)
        if row[0] != "completed":
            # A failed run may have left a dead job.
            job_rows.revoke_job(tx, scope, REPLAY_JOB if row[2] else RUN_JOB, run_id)
        session_ids.add(row[1])
    keys = [(run_id, *scope.row) for run_id in run_ids]
    tx.execute_many(f"DELETE FROM runs WHERE id = ? AND {IN_SCOPE}", keys)
    tx.execute_many(f"DELETE FROM reservations WHERE run_id = ? AND {IN_SCOPE}", keys)
    _erase_content(tx, scope, run_ids)
    for session_id in sorted(session_ids - {None}):
        _erase_session_if_empty(tx, scope, session_id)


def erase_transcripts(tx: Transaction, scope: Scope, run_ids: Sequence[str]) -> None:
    """Erase the content of the finished runs `run_ids`. Their status, times and usage stay."""
    run_ids = _add_descendants(tx, scope, run_ids)
    for run_id in run_ids:
        try:
            before = run_steps.get_snapshot(tx, scope, run_id, lock=True)
        except NotFound:
            continue  # Another node has just erased the run.
        run = replace(before.run, summary="", context=None, output=None, last_sequence=0)
        run.output_json, run.citations = None, []
        if run.error and run.error.code == "invalid_output":  # Its message quotes the answer.
            run.error = replace(run.error, message="The model's answer does not fit output_schema.")
        after = replace(before, run=run, calls=[], passages=[], direct=None, size=0)
        tx.execute(
            f"UPDATE runs SET size = 0, search = ?, body = ? WHERE id = ? AND {IN_SCOPE}",
            (
                build_search_text(run.user, run.session_id),
                snapshot_codec.encode_snapshot(after),
                run_id,
                *scope.row,
            ),
        )
    _erase_content(tx, scope, run_ids)


def erase_flow_sessions(tx: Transaction, scope: Scope, session_ids: Sequence[str]) -> None:
    """Delete the flow sessions `session_ids` with their steps, deliveries and jobs."""
    keys = [(*scope.row, session_id) for session_id in session_ids]
    tx.execute_many(f"DELETE FROM flow_steps WHERE {IN_SCOPE} AND session_id = ?", keys)
    tx.execute_many(f"DELETE FROM flow_sessions WHERE {IN_SCOPE} AND id = ?", keys)
    erase_deliveries(tx, scope, session_ids)
    if session_ids:
        for kind in (HTTP_JOB, SEARCH_JOB):
            _erase_session_jobs(tx, scope, kind, set(session_ids))


def _add_descendants(tx: Transaction, scope: Scope, run_ids: Sequence[str]) -> list[str]:
    """Return `run_ids`, followed by the descendants of the roots among them."""
    if not run_ids:
        return []
    condition = f"root_run_id IN ({', '.join('?' * len(run_ids))}) AND {IN_SCOPE}"
    if tx.for_update:  # A tree that is locked at its root gains no further children.
        sql = f"SELECT 1 FROM runs WHERE id IN ({', '.join('?' * len(run_ids))}) AND {IN_SCOPE}"
        tx.fetch_all(sql + tx.for_update, (*run_ids, *scope.row))
    table = tx.hint_index("runs", "runs_of_root")
    rows = tx.fetch_all(f"SELECT id FROM {table} WHERE {condition}", (*run_ids, *scope.row))
    return list(dict.fromkeys([*run_ids, *sorted(run_id for (run_id,) in rows)]))


def _end_run(tx: Transaction, scope: Scope, run_id: str) -> None:
    """Cancel the run without waiting for calls in flight, and start its session's next run."""
    step = RunStep(run_steps.get_snapshot(tx, scope, run_id, lock=True), tx.now_datetime)
    step.end_run("cancelled")
    run_steps.save_step(tx, scope, step)


def _erase_session_jobs(
    tx: Transaction, scope: Scope, kind: str, session_ids: Collection[str]
) -> None:
    """Delete the sessions' jobs of `kind`, whose payloads hold rendered requests."""
    # Each part matches a partial index, so that the workspace's other jobs are not read.
    select = f"SELECT id, payload FROM jobs WHERE {IN_SCOPE} AND kind = ? AND"
    params = (*scope.row, kind)
    rows = tx.fetch_all(
        f"{select} state = 'dead' UNION ALL {select} state = 'paused' UNION ALL "
        f"{select} state = 'ready' AND tenant = ? UNION ALL "
        f"{select} state IN ('scheduled', 'leased') AND run_at <= ?",
        (*params, *params, *params, scope.tenant, *params, tx.now + _MAX_RETRY_DELAY_SECONDS),
    )
    for job_id, payload in sorted(rows):
        if msgspec.json.decode(payload, type=SessionTask).session_id in session_ids:
            tx.execute(f"DELETE FROM jobs WHERE id = ? AND {IN_SCOPE}", (job_id, *scope.row))


def _erase_content(tx: Transaction, scope: Scope, run_ids: Sequence[str]) -> None:
    keys = [(run_id, *scope.row) for run_id in run_ids]
    tx.execute_many(f"DELETE FROM run_events WHERE run_id = ? AND {IN_SCOPE}", keys)
    tx.execute_many(f"DELETE FROM answer_posts WHERE run_id = ? AND {IN_SCOPE}", keys)
    erase_deliveries(tx, scope, run_ids)
    file_rows.erase_run_files(tx, scope, run_ids)
    if run_ids:
        segments.record_erasure(tx, scope, run_ids)
        erase_feedback(tx, scope, "run_id", run_ids)
        evaluation_rows.erase_replay_content(tx, scope, run_ids)
        replay_ids = evaluation_rows.list_replay_ids(tx, scope, run_ids)
        for start in range(0, len(replay_ids), _REPLAY_BATCH_SIZE):
            erase_runs(tx, scope, replay_ids[start : start + _REPLAY_BATCH_SIZE])


def _erase_session_if_empty(tx: Transaction, scope: Scope, session_id: str) -> None:
    session_key = (*scope.row, session_id)
    sessions.lock_session(tx, scope, session_id)
    tx.execute(
        f"DELETE FROM sessions WHERE {IN_SCOPE} AND id = ? "
        f"AND NOT EXISTS (SELECT 1 FROM runs WHERE {IN_SCOPE} AND session_id = ?)",
        (*session_key, *session_key),
    )
