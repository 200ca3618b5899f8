"""The order of a session's runs, and the agent that answers them."""

from zupflow.adapters.sql.agents.sub_agents import find_handoff_target
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.core.errors import Conflict
from zupflow.core.jobs import RUN_JOB
from zupflow.core.runs.records import Snapshot
from zupflow.core.scope import Scope

_JOIN_SESSION = f"""
    INSERT INTO sessions ({SCOPE_COLUMNS}, id, agent_id, user_id, length)
    VALUES (?, ?, ?, ?, ?, ?, 1)
    ON CONFLICT (workspace_id, id) DO UPDATE SET length = sessions.length + 1
    RETURNING agent_id, active_agent_id, user_id, length"""
_SET_AGENT = f"UPDATE sessions SET agent_id = ?, active_agent_id = NULL WHERE {IN_SCOPE} AND id = ?"


def join_session(tx: Transaction, scope: Scope, snapshot: Snapshot, *, may_switch: bool) -> None:
    """Give the new run of `snapshot` its position and, after a handoff, the session's active agent.

    With `may_switch`, a run of another agent makes that agent the session's. Raises `Conflict` if
    the session belongs to another user or, without `may_switch`, to another agent.
    """
    run = snapshot.run
    session_key = (*scope.row, run.session_id)
    [(agent_id, active_agent_id, user, length)] = tx.fetch_all(
        _JOIN_SESSION, (*session_key, run.agent_id, run.user)
    )
    is_session_agent = run.agent_id in (agent_id, active_agent_id)
    if user != run.user or not (is_session_agent or may_switch):
        error_message = "This session belongs to another agent or user. Use a different session_id."
        raise Conflict(error_message, code="session_mismatch", fields={"session_id": error_message})
    snapshot.position = int(length)
    if not is_session_agent:
        tx.execute(_SET_AGENT, (run.agent_id, *session_key))
    elif active_agent_id and (agent := find_handoff_target(tx, scope, agent_id, active_agent_id)):
        run.agent_id, run.agent_version, snapshot.session_agent_id = (
            agent.id,
            agent.select_version(run.rollout_key),
            agent_id,
        )


def lock_session(tx: Transaction, scope: Scope, session_id: str | None) -> None:
    """Lock `session_id`, waiting for any run that is joining it, so that later reads see it."""
    if tx.for_update:
        sql = f"SELECT 1 FROM sessions WHERE {IN_SCOPE} AND id = ?{tx.for_update}"
        tx.fetch_all(sql, (*scope.row, session_id))


def has_unfinished_predecessor(tx: Transaction, scope: Scope, snapshot: Snapshot) -> bool:
    """Return whether an earlier run of the session is unfinished. Only the oldest has a job."""
    if snapshot.position <= 1:
        return False
    # Runs end in order unless they are cancelled, so the nearest uncancelled one decides.
    row = tx.fetch_one(
        f"SELECT ended_at FROM runs WHERE {IN_SCOPE} AND session_id = ? AND position < ? "
        "AND status <> 'cancelled' ORDER BY position DESC LIMIT 1",
        (*scope.row, snapshot.run.session_id, snapshot.position),
    )
    return bool(row and row[0] is None)


def start_next_session_run(tx: Transaction, scope: Scope, ended_snapshot: Snapshot) -> None:
    """Wake the job of the run that follows `ended_snapshot` in its session, if it is next."""
    session_key = (*scope.row, ended_snapshot.run.session_id)
    lock_session(tx, scope, ended_snapshot.run.session_id)
    if ended_snapshot.run.status == "cancelled" and has_unfinished_predecessor(
        tx, scope, ended_snapshot
    ):
        return
    next_run_id = tx.fetch_value(
        f"SELECT id FROM runs WHERE {IN_SCOPE} AND session_id = ? AND position > ? "
        "AND ended_at IS NULL ORDER BY position LIMIT 1",
        (*session_key, ended_snapshot.position),
    )
    if next_run_id:
        job_rows.wake_job(tx, scope, RUN_JOB, next_run_id)
