"""The store of executions, which hold the state of flow sessions without a contact."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.chat import inbox
from zupflow.adapters.sql.engine.decorators import SqlStore, read, write
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.flows import flow_sessions
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.runs import run_steps
from zupflow.adapters.sql.tenancy import pauses
from zupflow.core.errors import Conflict, LeaseLostError, NotFound, StaleRevisionError
from zupflow.core.flows import dispatching
from zupflow.core.flows.executions import ExecutionState, ExecutionStep
from zupflow.core.flows.handlers import Problem
from zupflow.core.flows.sessions import FlowSessionState
from zupflow.core.formats import json_codec
from zupflow.core.jobs import Job, format_dead_letter_error

_MAX_SIGNALS = 100
_FROM_EXECUTION = f"FROM flow_executions WHERE {IN_SCOPE} AND id = ?"
_UPSERT_EXECUTION = f"""
    INSERT INTO flow_executions ({SCOPE_COLUMNS}, id, body) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (workspace_id, id) DO UPDATE SET body = excluded.body"""
_decode_sessions = msgspec.json.Decoder(list[FlowSessionState]).decode


class SqlFlowExecutionStore(SqlStore):
    @read
    def load_state(self, tx: Transaction, job: Job) -> ExecutionState:
        scope = job.scope
        # The wake count is read first, so that any later change makes `job` ready again.
        wakes = tx.fetch_value(
            f"SELECT wakes FROM jobs WHERE {job_rows.LEASE_IS_VALID}",
            job_rows.get_lease_params(tx, job),
        )
        if wakes is None:
            raise LeaseLostError
        sessions, runs = _load_sessions(tx, job), {}
        for run_id in _list_awaited_run_ids(sessions):
            with suppress(NotFound):
                runs[run_id] = run_steps.get_run(tx, scope, run_id)
        return ExecutionState(
            now=tx.now,
            wakes=wakes,
            paused=pauses.is_paused(tx, scope),
            sessions=sessions,
            items=inbox.peek_items(tx, scope, job.key, _MAX_SIGNALS),
            runs=runs,
        )

    @write
    def commit_step(self, tx: Transaction, job: Job, step: ExecutionStep) -> None:
        scope, items = job.scope, step.state.items
        if items:
            inbox.delete_items(tx, scope, job.key, items[-1].position)
        if not step.sessions:
            tx.execute(f"DELETE {_FROM_EXECUTION}", (*scope.row, job.key))
        elif step.flow_transitions:
            tx.execute(_UPSERT_EXECUTION, (*scope.row, job.key, json_codec.encode(step.sessions)))
        try:
            for start in step.run_starts:
                first_step = run_steps.build_first_step(
                    tx,
                    scope,
                    start.agent_id,
                    start.new,
                    direct=start.direct,
                    run_id=start.id,
                )
                first_step.after.flow_execution_id = job.key
                run_steps.insert_run(tx, scope, first_step)
            for run_id in step.cancelled_run_ids:
                run_steps.cancel_run(tx, scope, run_id)
        except (NotFound, Conflict) as error:  # An agent was deleted, or a run was erased.
            raise StaleRevisionError from error
        flow_sessions.commit_step_writes(tx, step)
        job = replace(job, wakes=step.state.wakes)
        deadline = dispatching.get_next_deadline(step.sessions)
        if len(items) == _MAX_SIGNALS:
            job_rows.release_lease(tx, job, tx.now, progressed=True)
        elif deadline is None:
            job_rows.complete_job(tx, job)
        else:
            job_rows.release_lease(tx, job, deadline, progressed=True)


def fail_dead_execution(tx: Transaction, job: Job, reason: str) -> None:
    """Fail the unfinished sessions of the dead-lettered `job`, citing `reason`."""
    scope, states = job.scope, _load_sessions(tx, job)
    for run_id in _list_awaited_run_ids(states):
        with suppress(NotFound):
            run_steps.cancel_run(tx, scope, run_id)
    error = Problem("internal", format_dead_letter_error(job.kind, reason))
    for session_id in sorted({job.key, *(state.id for state in states)}):
        session = flow_sessions.SESSIONS.find(tx, scope, session_id)
        if session and not session.ended_at:
            session.status, session.error, session.ended_at = "failed", error, tx.now_datetime
            session.waiting_for = session.waiting_until = session.run_id = None
            flow_sessions.save_session(tx, scope, session)
            event_data = {
                "session_id": session.id,
                "flow_id": session.flow_id,
                "contact_id": None,
                "conversation_id": None,
                "outcome": None,
                "variables": session.variables,
                "error": error,
            }
            outbox.enqueue_webhook_event(tx, scope, "flow.failed", session.id, event_data)
    tx.execute(f"DELETE {_FROM_EXECUTION}", (*scope.row, job.key))
    tx.execute(f"DELETE FROM inbox WHERE {IN_SCOPE} AND conversation_id = ?", (*scope.row, job.key))


def _load_sessions(tx: Transaction, job: Job) -> list[FlowSessionState]:
    body = tx.fetch_value(f"SELECT body {_FROM_EXECUTION}", (*job.scope.row, job.key))
    return _decode_sessions(body) if body else []


def _list_awaited_run_ids(sessions: list[FlowSessionState]) -> list[str]:
    return [state.waiting.run_id for state in sessions if state.waiting and state.waiting.run_id]
