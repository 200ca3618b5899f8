"""The export store: export records, and iteration over all of a workspace's data."""

from collections.abc import AsyncGenerator
from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.engine import catalog
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import RecordTable
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.maintenance.export_readers import ROW_BATCH_SIZE
from zupflow.adapters.sql.maintenance.policies import TABLE_POLICIES
from zupflow.core import maintenance
from zupflow.core.errors import Conflict
from zupflow.core.jobs import Job, NewJob, format_dead_letter_error
from zupflow.core.maintenance import Export, ExportId
from zupflow.core.records import Json, Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

EXPORTS = RecordTable("exports", Export, "export", search=["id"])

_INVALIDATED_ERROR = (
    "Data was erased from this workspace after the export was written, so its file was deleted. "
    "Export again."
)


class SqlExportStore(SqlStore):
    """The SQL implementation of `ExportStore`."""

    @audited_write("export.created", target=AuditTarget.RESULT)
    def create_export(self, tx: Transaction, caller: Caller) -> Export:
        scope, limit = caller.scope, maintenance.MAX_EXPORTS_PER_WORKSPACE
        _lock_exports(tx, scope)
        if len(EXPORTS.list_records(tx, scope)) >= limit:
            raise Conflict(f"A workspace keeps at most {limit} exports. Delete one first.")
        export = Export(
            id=tx.new_id(ExportId),
            workspace_id=scope.workspace_id,
            created_at=tx.now_datetime,
            expires_at=tx.now_datetime + timedelta(days=maintenance.EXPORT_RETENTION_DAYS),
        )
        job_rows.wake_job(tx, scope, maintenance.EXPORT_JOB, export.id)
        return EXPORTS.insert(tx, scope, export)

    @read
    def get_export(self, tx: Transaction, scope: Scope, export_id: ExportId) -> Export:
        return EXPORTS.get(tx, scope, export_id)

    @long_read
    def list_exports(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Export]:
        return EXPORTS.list_page(tx, scope, query)

    @audited_write("export.downloaded", target="export_id")
    def record_download(self, tx: Transaction, caller: Caller, export_id: ExportId) -> None:
        EXPORTS.get(tx, caller.scope, export_id)

    @audited_write("export.deleted", target="export_id")
    def delete_export(self, tx: Transaction, caller: Caller, export_id: ExportId) -> None:
        EXPORTS.delete(tx, caller.scope, export_id)
        # The job deletes the archive.
        job_rows.wake_job(tx, caller.scope, maintenance.EXPORT_JOB, export_id)

    @write
    def finish_export(self, tx: Transaction, job: Job, size: int | None, error: str | None) -> None:
        _lock_exports(tx, job.scope)
        job_rows.assert_lease(tx, job)
        sql = f"SELECT 1 FROM jobs WHERE {job_rows.LEASE_IS_VALID} AND wakes = ?"
        if tx.fetch_one(sql, (*job_rows.get_lease_params(tx, job), job.wakes)):
            _finish_export(tx, job, size, error)

    async def iterate_records(self, scope: Scope) -> AsyncGenerator[tuple[str, list[Json]], None]:
        await catalog.preload_tables(inline=self.database.dependencies.inline)
        for name, table in catalog.get_tables().items():
            if not (read_batch := TABLE_POLICIES[name].export):
                continue
            position: Row = ()
            while True:
                records, position = await self.database.read(
                    partial(read_batch, table, scope, position), scope.organization_id, long=True
                )
                if records:
                    yield name, records
                if len(records) < ROW_BATCH_SIZE:
                    break


def invalidate_exports(tx: Transaction, scope: Scope) -> None:
    """Discard the workspace's archives, which may contain rows that this transaction erases.

    A completed export fails, and its job deletes the file. A pending one is written again.
    """
    _lock_exports(tx, scope)
    for export in EXPORTS.list_records(tx, scope):
        if export.status == "completed":
            EXPORTS.update(
                tx, scope, replace(export, status="failed", size=None, error=_INVALIDATED_ERROR)
            )
        if export.status != "failed":
            job_rows.wake_job(tx, scope, maintenance.EXPORT_JOB, export.id)


def fail_dead_export(tx: Transaction, job: Job, reason: str) -> None:
    """Fail the pending export of `job`, and enqueue a job to delete its partial archive."""
    export = EXPORTS.find(tx, job.scope, job.key, lock=True)
    if export and export.status == "pending":
        _finish_export(tx, job, None, format_dead_letter_error(job.kind, reason))
        job_rows.enqueue_job(tx, NewJob(job.scope, job.kind, payload=export.id.encode()))


def _lock_exports(tx: Transaction, scope: Scope) -> None:
    tx.acquire_lock(f"exports/{scope.tenant}")


def _finish_export(tx: Transaction, job: Job, size: int | None, error: str | None) -> None:
    if export := EXPORTS.find(tx, job.scope, job.key, lock=True):
        export = replace(export, status="failed" if error else "completed", size=size, error=error)
        EXPORTS.update(tx, job.scope, export)
        if not error:
            outbox.enqueue_webhook_event(tx, job.scope, "export.completed", export.id, export)
