"""The maintenance store: workspace erasure, the retention sweep and queue statistics."""

from zupflow.adapters.sql.chat import held_replies
from zupflow.adapters.sql.engine import catalog
from zupflow.adapters.sql.engine.catalog import TableSchema
from zupflow.adapters.sql.engine.decorators import (
    SqlStore,
    long_read,
    long_read_across_tenants,
    write,
)
from zupflow.adapters.sql.engine.records import (
    IN_ENVIRONMENT,
    IN_SCOPE,
    SCOPE_COLUMNS,
    hint_workspace_index,
)
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.maintenance.cleanup import (
    ROW_BATCH_SIZE,
    RUN_BATCH_SIZE,
    CleanupTask,
    build_delete_task,
)
from zupflow.adapters.sql.maintenance.policies import TABLE_POLICIES, Erasure
from zupflow.adapters.sql.runs.search import segments
from zupflow.adapters.sql.runs.search.indexer import RunSearchIndexer
from zupflow.adapters.sql.tenancy import audit_log
from zupflow.core.jobs import Job
from zupflow.core.maintenance import QueueDepth, Retention
from zupflow.core.scope import Scope
from zupflow.core.tenancy.tenants import AuditEntry, redact_details

_CLAIMABLE_STATES = ("ready", "scheduled")


class SqlMaintenanceStore(SqlStore):
    """The SQL implementation of `MaintenanceStore`."""

    async def erase_workspace(self, job: Job) -> None:
        await catalog.preload_tables(inline=self.database.dependencies.inline)
        scope = job.scope.workspace(job.key)
        await self._run_cleanup_tasks(build_workspace_cleanup_tasks(scope), scope.organization_id)
        await self._redact_audit_log(scope)
        await self.database.write(
            lambda tx: job_rows.revoke_all_jobs(tx, scope), scope.organization_id
        )

    async def _redact_audit_log(self, scope: Scope) -> None:
        last_id = ""
        while entries := await self._get_entries_with_details(scope, last_id):
            await self._redact_entries(scope, entries)
            last_id = entries[-1].id

    @long_read
    def _get_entries_with_details(
        self, tx: Transaction, scope: Scope, after_id: str
    ) -> list[AuditEntry]:
        rows = tx.fetch_all(
            f"SELECT {audit_log.COLUMNS} FROM {hint_workspace_index(tx, 'audit', scope)} "
            f"WHERE {IN_SCOPE} AND id > ? AND has_details = 1 ORDER BY id LIMIT {ROW_BATCH_SIZE}",
            (*scope.row, after_id),
        )
        return [audit_log.decode_entry(row) for row in rows]

    @write
    def _redact_entries(self, tx: Transaction, scope: Scope, entries: list[AuditEntry]) -> None:
        for entry in entries:
            audit_log.update_details(tx, scope, entry, redact_details(entry.details))

    async def delete_expired_rows(self, retention: Retention) -> int:
        await catalog.preload_tables(inline=self.database.dependencies.inline)
        now = self.database.dependencies.clock.now()
        return await self._run_cleanup_tasks(build_retention_tasks(retention, now), None)

    async def retry_invitations(self) -> None:
        select = (
            f"SELECT {SCOPE_COLUMNS}, recipient_id FROM held_replies "
            f"WHERE invite_at <= ? LIMIT {RUN_BATCH_SIZE}"
        )
        now = self.database.dependencies.clock.now()
        task = CleanupTask(select, [now], held_replies.retry_invitations)
        await self._run_cleanup_tasks([task], None)

    async def index_runs(self) -> None:
        await RunSearchIndexer(self.database).index_pending_runs()

    async def reclaim_space(self) -> None:
        await self.database.reclaim_space()

    def get_free_bytes(self) -> int | None:
        return self.database.get_free_bytes()

    @long_read_across_tenants
    def get_queue_depths(self, tx: Transaction, scope: Scope | None) -> list[QueueDepth]:
        where, params = (f"WHERE {IN_ENVIRONMENT}", scope.row[:2]) if scope else ("", ())
        rows = tx.fetch_all(
            f"SELECT kind, state, COUNT(*), MIN(run_at) FROM jobs {where} GROUP BY kind, state",
            params,
        )
        return [
            QueueDepth(
                kind, state, count, max(0, tx.now - due_at) if state in _CLAIMABLE_STATES else 0
            )
            for kind, state, count, due_at in sorted(rows)
        ]

    async def _run_cleanup_tasks(
        self, tasks: list[CleanupTask], organization_id: str | None
    ) -> int:
        # One read finds the tasks that have rows to remove. Usually none has.
        probe_sql = "SELECT " + ", ".join(f"EXISTS ({task.select})" for task in tasks)
        params = [param for task in tasks for param in task.params]
        probe_rows = await self.database.read(
            lambda tx: tx.fetch_all(probe_sql, params), organization_id, long=True
        )
        removed_count = 0
        for task, has_work in zip(tasks, probe_rows[0], strict=True):
            while has_work and (
                count := await self.database.write(task.run_batch, organization_id)
            ):
                removed_count += count
        return removed_count


def build_workspace_cleanup_tasks(scope: Scope) -> list[CleanupTask]:
    """Return the tasks that delete the rows of the workspace `scope`, by each table's policy."""

    def delete_runs(tx: Transaction, run_ids: list[Row]) -> None:
        for table in _list_tables(Erasure.WITH_RUNS):
            column = "id" if table.name == "runs" else "run_id"
            tx.execute_many(f"DELETE FROM {table.name} WHERE {column} = ?", run_ids)
        segments.record_erasure(tx, scope, [run_id for (run_id,) in run_ids])

    select_runs = f"SELECT id FROM runs WHERE workspace_id = ? LIMIT {RUN_BATCH_SIZE}"
    return [
        *(
            build_delete_task(table, table.build_workspace_condition(scope))
            for table in _list_tables(Erasure.DELETE)
        ),
        CleanupTask(select_runs, [scope.workspace_id], delete_runs),
    ]


def build_retention_tasks(retention: Retention, now: float) -> list[CleanupTask]:
    """Return the tasks that remove the rows which `retention` does not keep at the time `now`."""
    tables = catalog.get_tables()
    return [
        rule.build_task(tables[name], cutoff, now)
        for name, policy in TABLE_POLICIES.items()
        if (rule := policy.retention)
        and (cutoff := rule.compute_cutoff(retention, now)) is not None
    ]


def _list_tables(erasure: Erasure) -> list[TableSchema]:
    tables = catalog.get_tables()
    return [
        tables[name] for name in sorted(TABLE_POLICIES) if TABLE_POLICIES[name].erasure is erasure
    ]
