"""The run store."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time

from zupflow.adapters.sql.agents.store import find_version, validate_requested_version
from zupflow.adapters.sql.chat import chat_steps
from zupflow.adapters.sql.engine.database import Database
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    add_filters,
    hint_workspace_index,
    paginate_bounded,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.evaluations.rows import find_recording
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.runs import (
    effects,
    event_rows,
    revisions,
    run_history,
    run_steps,
    shared_calls,
    snapshot_codec,
)
from zupflow.adapters.sql.runs.search import pages
from zupflow.adapters.sql.tables import MODELS
from zupflow.adapters.sql.tenancy import budgets
from zupflow.adapters.sql.tenancy.admission import AdmissionController
from zupflow.core.errors import LeaseLostError, NotFound
from zupflow.core.ids import AgentId, RunId
from zupflow.core.jobs import RUN_JOB, Job
from zupflow.core.records import Page
from zupflow.core.runs import retries
from zupflow.core.runs.context.inspection import RunRecording
from zupflow.core.runs.context.stored_results import ResultLocation
from zupflow.core.runs.delegation import restore_agent_of_turn
from zupflow.core.runs.records import (
    ApprovalDecision,
    ClientToolOptions,
    ClientToolResult,
    Event,
    NewRun,
    Run,
    RunQuery,
    Snapshot,
)
from zupflow.core.runs.step import RunStep
from zupflow.core.runs.transcript import SessionHistory
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.ports.stores.runs import LoadedRun

# One statement, so that the run is read at an instant when the lease is valid.
_SELECT_RUN_WITH_EVENTS = f"""
    SELECT 0, body, NULL, {revisions.build_revision_sql("runs")},
        (SELECT wakes FROM jobs WHERE {job_rows.LEASE_IS_VALID})
    FROM runs WHERE id = ? AND {IN_SCOPE}
    UNION ALL
    SELECT sequence, body, private, NULL, NULL
    FROM run_events WHERE run_id = ? AND {IN_SCOPE} AND sequence > ?"""


class SqlRunStore(SqlStore):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._admission = AdmissionController()
        self._shard = database.dependencies.ids.generate_id(RunId)[-2:]

    @audited_write("run.created", target=AuditTarget.RESULT, load_result=run_steps.get_run)
    def create_run(self, tx: Transaction, caller: Caller, agent_id: AgentId, new: NewRun) -> Run:
        new.validate_fields()
        if new.agent_version:
            validate_requested_version(tx, caller, agent_id, new.agent_version)
        self._admission.admit_run(tx, caller.scope)
        return run_steps.start_run(tx, caller.scope, agent_id, new, trace=caller.trace)

    @audited_write("run.retried", target=AuditTarget.RESULT, load_result=run_steps.get_run)
    def retry_run(self, tx: Transaction, caller: Caller, run_id: RunId) -> Run:
        scope = caller.scope
        failed_snapshot = run_steps.get_snapshot(tx, scope, run_id, lock=True)
        new = retries.build_retry_request(
            failed_snapshot, past_entries := event_rows.load_entries(tx, scope, failed_snapshot.run)
        )
        if new.agent_version:
            validate_requested_version(tx, caller, failed_snapshot.run.agent_id, new.agent_version)
        if failed_snapshot.run.session_id:
            retries.check_later_runs(*run_history.lock_later_runs(tx, scope, failed_snapshot))
        self._admission.admit_run(tx, scope)
        step = run_steps.build_first_step(
            tx, scope, failed_snapshot.run.agent_id, new, failed_snapshot.run.conversation_id
        )
        step.run.trace = caller.trace
        if step.run.conversation_id:
            chat_steps.attach_retried_run(tx, scope, step.run)
        run_steps.save_step(
            tx, scope, retries.inherit_failed_run(step, failed_snapshot, past_entries)
        )
        # The new run repeats its messages, so the session's history must not have them twice.
        tx.execute(f"UPDATE runs SET size = 0 WHERE id = ? AND {IN_SCOPE}", (run_id, *scope.row))
        run_steps.insert_run(tx, scope, step)
        return step.run

    @read
    def get_run(self, tx: Transaction, scope: Scope, run_id: RunId) -> Run:
        return run_steps.get_run(tx, scope, run_id)

    @long_read
    def list_runs(self, tx: Transaction, scope: Scope, query: RunQuery) -> Page[Run]:
        table, index_condition = hint_workspace_index(tx, "runs", scope), with_workspaces(scope)
        filters = {
            "status": query.status,
            "agent_id": query.agent_id,
            "session_id": query.session_id,
            "user_id": query.user,
            "parent_run_id": query.parent_run_id,
            "root_run_id": query.root_run_id,
        }
        if query.replay_of:
            where = add_filters(index_condition, replay_source=query.replay_of, **filters)
            return pages.paginate_unindexed(tx, where, query, _decode_run)
        index_condition = f"{index_condition[0]} AND replay_source IS NULL", index_condition[1]
        if query.feedback:
            condition, params = with_workspaces(scope)
            rated = f"id IN (SELECT run_id FROM feedback WHERE {condition} AND rating = ?)"
            index_condition = (
                f"{index_condition[0]} AND {rated}",
                (*index_condition[1], *params, query.feedback),
            )
        if query.top_level:
            index_condition = f"{index_condition[0]} AND root_run_id IS NULL", index_condition[1]
        if (query.session_id and scope.workspace_id) or query.parent_run_id or query.root_run_id:
            where = add_filters(index_condition, **filters)
            return pages.paginate_unindexed(tx, where, query, _decode_run)
        if query.status and query.status != "completed":
            # The redundant last condition matches the partial index.
            table, index_condition = (
                "runs",
                add_filters(index_condition, status=filters.pop("status")),
            )
            index_condition = f"{index_condition[0]} AND status <> 'completed'", index_condition[1]
        elif query.user and scope.workspace_id:
            table = tx.hint_index("runs", "runs_of_user")
            index_condition = add_filters(index_condition, user_id=filters.pop("user_id"))
        if query.q:
            return pages.paginate_indexed(
                tx, scope, table, index_condition, query, _decode_run, **filters
            )
        return paginate_bounded(
            tx, table, index_condition, query, _decode_run, columns="body", **filters
        )

    @long_read
    def find_budget_refusal(self, tx: Transaction, scope: Scope, since: date) -> Run | None:
        # The redundant second status condition matches the partial index.
        row = tx.fetch_one(
            f"SELECT body FROM {tx.hint_index('runs', 'runs_by_status')} WHERE {IN_SCOPE} "
            "AND status = 'failed' AND status <> 'completed' AND ended_at >= ? "
            "AND error_code = 'budget_exceeded' ORDER BY id DESC LIMIT 1",
            (*scope.row, datetime.combine(since, time.min, UTC).timestamp()),
        )
        return _decode_run(row) if row else None

    @read
    def list_events(
        self, tx: Transaction, scope: Scope, run_id: RunId, after: int, limit: int
    ) -> Page[Event]:
        last_sequence = run_steps.get_run(tx, scope, run_id).last_sequence
        until = min(last_sequence, after + limit)
        events = event_rows.load_event_page(tx, scope, run_id, after, until)
        until = events[-1].sequence if events else until
        return Page(events, str(until) if until < last_sequence else None)

    @audited_write("approval.decided", target=AuditTarget.RESULT, load_result=run_steps.get_run)
    def decide_approval(
        self, tx: Transaction, caller: Caller, run_id: RunId, decision: ApprovalDecision
    ) -> Run:
        if caller.confined and decision.decision == "approved":
            run = run_steps.get_snapshot(tx, caller.scope, run_id, lock=True).run
            if decision.call_id in shared_calls.get_restricted_call_ids(tx, caller.scope, run):
                caller.require_unconfined("approve a call to a shared app")
        return run_steps.decide_approval(tx, caller.scope, run_id, decision, caller.actor)

    @audited_write(
        "run.tool_results_submitted", target=AuditTarget.RESULT, load_result=run_steps.get_run
    )
    def submit_tool_results(
        self,
        tx: Transaction,
        caller: Caller,
        run_id: RunId,
        results: Sequence[ClientToolResult],
        declaration: ClientToolOptions | None = None,
    ) -> Run:
        return run_steps.submit_tool_results(tx, caller.scope, run_id, results, declaration)

    @write
    def submit_visitor_results(
        self,
        tx: Transaction,
        scope: Scope,
        conversation_id: str,
        run_id: RunId,
        results: Sequence[ClientToolResult],
    ) -> Run:
        if run_steps.get_run(tx, scope, run_id).conversation_id != conversation_id:
            raise NotFound("run", run_id, scope)
        return run_steps.submit_tool_results(tx, scope, run_id, results, None)

    @audited_write("run.cancelled", target=AuditTarget.RESULT, load_result=run_steps.get_run)
    def cancel_run(self, tx: Transaction, caller: Caller, run_id: RunId) -> Run:
        return run_steps.cancel_run(tx, caller.scope, run_id)

    @read
    def load_run(self, tx: Transaction, job: Job, after: int) -> LoadedRun:
        run_key = job.key, *job.scope.row
        rows = sorted(
            tx.fetch_all(
                _SELECT_RUN_WITH_EVENTS,
                (*job_rows.get_lease_params(tx, job), *run_key, *run_key, after),
            )
        )
        if not rows or rows[0][4] is None:
            raise LeaseLostError
        (_, body, _, revision, wakes), *events = rows
        return LoadedRun(
            snapshot_codec.decode_snapshot(body),
            event_rows.decode_rows([(job.key, *row[:3]) for row in events]),
            int(revision),
            wakes,
        )

    @long_read
    def load_history(
        self, tx: Transaction, scope: Scope, snapshot: Snapshot, max_characters: int
    ) -> SessionHistory:
        return run_history.load_history(tx, scope, snapshot, max_characters)

    @long_read
    def load_recording(
        self, tx: Transaction, scope: Scope, run_id: RunId, turn: int
    ) -> RunRecording | None:
        snapshot = restore_agent_of_turn(run_steps.get_snapshot(tx, scope, run_id), turn)
        run = snapshot.run
        agent = find_version(tx, scope, run.agent_id, run.agent_version)
        if not (agent and snapshot.toolset and run.started_at and run.last_sequence):
            return None
        if run.is_replay and (replayed := find_recording(tx, scope, run_id)):
            history = replayed.history if agent.history_characters else SessionHistory()
            if replayed.overrides and not (run.handoffs and turn > run.handoffs[0].turn):
                agent = replayed.overrides.apply_to(agent)
        else:
            history = run_history.load_history(tx, scope, snapshot, agent.history_characters)
        model = MODELS.find(tx, scope.shared, snapshot.model_id or agent.model_id)
        return RunRecording(
            snapshot,
            event_rows.load_entries(tx, scope, run),
            history,
            agent,
            model.name if model else "",
        )

    @long_read
    def find_tool_result(
        self, tx: Transaction, scope: Scope, run_id: RunId, location: ResultLocation
    ) -> str | None:
        return run_history.find_tool_result(tx, scope, run_id, location)

    @write
    def commit_step(self, tx: Transaction, job: Job, step: RunStep, setup_revision: int) -> None:
        shard = self._shard + self.database.shard_suffix
        run_steps.save_step(tx, job.scope, step, setup_revision, shard)
        if step.effects and job.kind == RUN_JOB:
            effects.write_effects(tx, job.scope, step)
        for charge in step.charges:
            budgets.apply_charge(tx, job.scope, charge, shard)
        if step.run.status == "completed":
            budgets.release_reservation(tx, job.scope, job.key)
        elif step.has_ended:
            budgets.charge_unsettled_turn(tx, job.scope, job.key)
        if step.has_ended:
            job_rows.delete_leased_job(tx, job)
        elif step.is_handoff:  # The next actor loads the new agent's setup.
            job_rows.release_lease(tx, job, tx.now, progressed=True)
            job_rows.wake_job(tx, job.scope, job.kind, job.key)
        elif step.is_waiting:
            # Measured from the step's own time, since the database's clock may differ.
            until = None if (seconds := step.wait_seconds) is None else tx.now + seconds
            job_rows.release_lease(tx, job, until, progressed=True)
        else:
            job_rows.assert_lease(tx, job)

    @write
    def record_failed_attempt(self, tx: Transaction, job: Job, step: RunStep) -> None:
        run_steps.save_step(tx, job.scope, step)
        sql = f"UPDATE jobs SET attempts = attempts WHERE {job_rows.LEASE_IS_VALID}"
        tx.execute_or_raise(sql, job_rows.get_lease_params(tx, job), LeaseLostError)


def _decode_run(row: Row) -> Run:
    return snapshot_codec.decode_snapshot(row[0]).run
