"""The store of hourly run statistics, which the Console's charts show."""

from zupflow.adapters.sql.engine.decorators import SqlStore, long_read
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS, with_workspaces
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.runs.activity import (
    HOUR_SECONDS,
    MAX_COUNTED_RUNS,
    RETENTION_HOURS,
    RunBacklog,
    RunCounts,
    get_duration_bucket,
)
from zupflow.core.runs.records import Snapshot
from zupflow.core.scope import Scope

_UPSERT_ACTIVITY = f"""
    INSERT INTO run_activity
        ({SCOPE_COLUMNS}, hour, band, shard, expires_at,
        runs, failed, tokens, seconds, queued_seconds)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT ({SCOPE_COLUMNS}, hour, band, shard) DO UPDATE SET
        runs = run_activity.runs + excluded.runs,
        failed = run_activity.failed + excluded.failed,
        tokens = run_activity.tokens + excluded.tokens,
        seconds = run_activity.seconds + excluded.seconds,
        queued_seconds = run_activity.queued_seconds + excluded.queued_seconds"""

_SELECT_RUN_COUNTS = f"""
    SELECT (hour - ?) / ?, band,
        SUM(runs), SUM(failed), SUM(tokens), SUM(seconds), SUM(queued_seconds)
    FROM run_activity WHERE {IN_SCOPE} AND hour >= ? GROUP BY 1, 2"""
# A root lists the approvals of its descendants, so they are not counted again.
_BACKLOG_FILTERS = {"waiting_for_approval": "AND root_run_id IS NULL"}


class SqlActivityStore(SqlStore):
    @long_read
    def list_run_counts(
        self, tx: Transaction, scope: Scope, first_hour: int, period_hours: int
    ) -> list[RunCounts]:
        rows = tx.fetch_all(_SELECT_RUN_COUNTS, (first_hour, period_hours, *scope.row, first_hour))
        return [RunCounts(*map(int, row[:5]), *row[5:]) for row in rows]

    @long_read
    def get_backlog(self, tx: Transaction, scope: Scope) -> RunBacklog:
        condition, params = with_workspaces(scope)
        counts = ", ".join(
            f"(SELECT COUNT(*) FROM (SELECT 1 FROM runs WHERE {condition} AND status = '{status}' "
            f"{_BACKLOG_FILTERS.get(status, '')} "
            "AND replay_source IS NULL "
            f"AND status <> 'completed' LIMIT {MAX_COUNTED_RUNS}) AS counted)"
            for status in RunBacklog.__struct_fields__
        )
        return RunBacklog(*tx.fetch_all(f"SELECT {counts}", [*params] * 3)[0])


def record_ended_run(tx: Transaction, scope: Scope, snapshot: Snapshot, shard: str) -> None:
    """Count the run in `snapshot` in its workspace and environment, in the counter row `shard`."""
    run, hour = snapshot.run, int(tx.now // HOUR_SECONDS)
    queued_seconds = max(
        0.0, ((run.started_at or tx.now_datetime) - run.created_at).total_seconds()
    )
    seconds = queued_seconds + snapshot.worked_seconds
    tokens = run.usage.input_tokens + run.usage.output_tokens
    counts = 1, int(run.status == "failed"), tokens, seconds, queued_seconds
    key = hour, get_duration_bucket(seconds), shard, float((hour + RETENTION_HOURS) * HOUR_SECONDS)
    tx.increment_counters(_UPSERT_ACTIVITY, (*scope.row, *key), counts)
    tx.increment_counters(_UPSERT_ACTIVITY, (*scope.shared.row, *key), counts)
