"""The writes of delegation: creating a child run, and handing a session to another agent."""

import msgspec

from zupflow.adapters.sql.agents.store import get_live_version
from zupflow.adapters.sql.engine.records import IN_SCOPE
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.runs import run_steps, snapshot_codec
from zupflow.core.runs.delegation import HandOffSession, StartChildRun
from zupflow.core.runs.records import NewRun, Run
from zupflow.core.runs.step import RunStep
from zupflow.core.scope import Scope
from zupflow.core.tracing.context import build_delegation_key

_SELECT_QUEUED_PRIVATE = (
    f"SELECT private FROM run_events WHERE run_id = ? AND {IN_SCOPE} AND sequence = 1"
)
_SET_ACTIVE_AGENT = f"""
    UPDATE sessions SET active_agent_id = NULLIF(?, agent_id) WHERE {IN_SCOPE} AND id = ?
    RETURNING agent_id"""
_SELECT_QUEUED_RUNS = f"""
    SELECT body FROM runs WHERE {IN_SCOPE} AND session_id = ? AND position > ?
    AND ended_at IS NULL AND agent_id = ? ORDER BY position"""


def insert_child_run(tx: Transaction, scope: Scope, parent: Run, effect: StartChildRun) -> None:
    """Queue the child run of `effect`, for the user and context of `parent`."""
    new = NewRun(effect.input, user=parent.user, context=parent.context)
    step = run_steps.build_first_step(
        tx, scope, effect.agent_id, new, parent.conversation_id, run_id=effect.run_id
    )
    step.run.parent_run_id, step.run.root_run_id = parent.id, parent.root_run_id or parent.id
    version, rollout = get_live_version(tx, scope, effect.agent_id)
    if rollout:  # A child has no session of its own, so it follows the root's.
        root = run_steps.get_run(tx, scope, step.run.root_run_id)
        step.run.agent_version = rollout.select_version(effect.agent_id, version, root.rollout_key)
    step.run.trace = parent.trace and parent.trace.derive_child(build_delegation_key(step.run.id))
    if effect.files:  # The runs that received these files keep their references.
        step.entries[0].event.data["files"] = msgspec.to_builtins(effect.files)
    snapshot = step.after
    snapshot.parent, snapshot.uncertain = effect.parent, effect.uncertain
    snapshot.restored = effect.restored
    # It holds the chat contact, which the child's context shows.
    if private := tx.fetch_value(_SELECT_QUEUED_PRIVATE, (parent.id, *scope.row)):
        step.entries[0].private = msgspec.json.decode(private)
    run_steps.insert_run(tx, scope, step)


def hand_off_session(tx: Transaction, scope: Scope, run: Run, effect: HandOffSession) -> None:
    """Make the agent of `run` answer the later runs of its session, including the queued ones."""
    if not run.session_id:
        return
    session_key = (*scope.row, run.session_id)
    session_agent_id = tx.fetch_value(_SET_ACTIVE_AGENT, (run.agent_id, *session_key))
    params = (*session_key, effect.position, effect.previous_agent_id)
    for (body,) in tx.fetch_all(_SELECT_QUEUED_RUNS + tx.for_update, params):
        step = RunStep(snapshot_codec.decode_snapshot(body), tx.now_datetime)
        step.run.agent_id, step.run.agent_version = run.agent_id, run.agent_version
        step.after.session_agent_id = "" if session_agent_id == run.agent_id else session_agent_id
        step.after.toolset = ""
        run_steps.save_step(tx, scope, step)
