"""The store of wait reasons. They are derived on request, so they add no cost to runs."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cache

from zupflow.adapters.sql.engine.decorators import SqlStore, long_read
from zupflow.adapters.sql.engine.records import IN_SCOPE
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.runs import run_steps, setups, snapshot_codec
from zupflow.adapters.sql.tenancy import budgets, pauses
from zupflow.core.ids import RunId
from zupflow.core.runs import wait_reasons
from zupflow.core.runs.records import SETTLED_STATUSES, Run, Snapshot
from zupflow.core.runs.wait_reasons import Holdup, RunSchedulingState
from zupflow.core.scope import Scope
from zupflow.core.tools.apps import Target


class SqlWaitReasonStore(SqlStore):
    @long_read
    def get_wait_reasons(
        self, tx: Transaction, scope: Scope, run_ids: Sequence[RunId]
    ) -> dict[str, list[Holdup]]:
        @cache
        def list_targets(agent_id: str) -> list[Target]:
            return [target for target, _ in setups.list_granted_targets(tx, scope, agent_id)]

        paused_app_ids, budget = (
            pauses.get_paused_app_ids(tx, scope),
            budgets.get_budget_status(tx, scope),
        )
        reasons_by_run: dict[str, list[Holdup]] = {}
        for run_id in run_ids:
            snapshot = run_steps.get_snapshot(tx, scope, run_id)
            run = snapshot.run
            reasons_by_run[run_id] = []
            if run.status not in SETTLED_STATUSES:
                sql = f"SELECT state, attempts, error, run_at FROM jobs WHERE id = ? AND {IN_SCOPE}"
                job = tx.fetch_one(sql, (job_rows.build_job_id(run.job_kind, run_id), *scope.row))
                state, attempts, error, due_at = job or (None, 0, None, None)
                scheduling_state = RunSchedulingState(
                    state=state,
                    attempts=attempts,
                    error=error,
                    due=due_at and tx.now_datetime + timedelta(seconds=round(due_at - tx.now, 3)),
                    earlier=None if job else _find_blocking_run(tx, scope, snapshot),
                    paused=paused_app_ids,
                    budget=budget,
                )
                reasons_by_run[run_id] += wait_reasons.list_wait_reasons(
                    snapshot, scheduling_state, list_targets(run.agent_id)
                )
            reasons_by_run[run_id] += wait_reasons.list_missing_tool_reasons(
                run, list_targets(run.agent_id)
            )
        return reasons_by_run


def _find_blocking_run(tx: Transaction, scope: Scope, snapshot: Snapshot) -> Run | None:
    row = tx.fetch_one(
        f"SELECT body FROM runs WHERE {IN_SCOPE} AND session_id = ? AND position < ? "
        "AND ended_at IS NULL ORDER BY position LIMIT 1",
        (*scope.row, snapshot.run.session_id, snapshot.position),
    )
    return snapshot_codec.decode_snapshot(row[0]).run if row else None
