"""Maintenance: the export and workspace erasure jobs, the retention sweep and run indexing."""

import trio
from msgspec.structs import astuple

from zupflow import logs
from zupflow.core.errors import NotFound, UnavailableError
from zupflow.core.maintenance import DAY_SECONDS, ExportId, Retention, build_export_filename
from zupflow.core.tenancy.access import Caller
from zupflow.ports.objects import StorageError
from zupflow.services import exports
from zupflow.services.context import Services
from zupflow_actors.runtime.job_context import JobContext, JobDone, JobResult, Reschedule, Retry

_FIRST_SWEEP_SECONDS = 60
_SWEEP_INTERVAL_SECONDS = 3600
_MIN_INDEXING_INTERVAL_SECONDS = 15
_LATE_WRITE_SECONDS = 120


async def handle_export_job(services: Services, job_context: JobContext) -> JobResult:
    """Write an export's file, and delete it when the export expires or fails.

    If the job is dead-lettered, a cleanup job replaces it. That job has no key, and its payload is
    the export ID.
    """
    try:
        return await _reconcile_export(services, job_context)
    except StorageError as error:
        return Retry(str(error))


async def _reconcile_export(services: Services, job_context: JobContext) -> JobResult:
    store, job = services.stores.exports, job_context.job
    export_id = ExportId(job.key or job.payload.decode())
    filename = build_export_filename(export_id)
    try:
        record = await store.get_export(job.scope, export_id)
    except NotFound:
        await services.objects.delete(job.scope, filename)
        return JobDone()
    is_expired = record.expires_at.timestamp() <= services.clock.now()
    if not job.key or (record.status == "failed" and not is_expired):
        await services.objects.delete(job.scope, filename)
    elif record.status == "pending":
        try:
            job_context.check_lease()
            await services.objects.delete(job.scope, filename)  # and any partial file
            await store.finish_export(
                job, await exports.write_export(services, job.scope, record), None
            )
        except StorageError as error:
            if not error.is_permanent:
                raise
            await store.finish_export(job, None, str(error))
    remaining_seconds = record.expires_at.timestamp() - services.clock.now()
    if remaining_seconds <= 0:
        await store.delete_export(Caller(job.scope), record.id)
    return Reschedule(max(remaining_seconds, 0), progressed=True)


async def erase_workspace(services: Services, job_context: JobContext) -> JobResult:
    """Erase a deleted workspace's rows, cache entries and files.

    This repeats `_LATE_WRITE_SECONDS` after the deletion, to remove writes that were in flight.
    """
    job = job_context.job
    scope = job.scope.workspace(job.key)
    wait_seconds = float(job.payload) + _LATE_WRITE_SECONDS - services.clock.now()
    await services.stores.maintenance.erase_workspace(job)
    await services.cache.delete_scope(scope)
    services.segments.evict_scope(scope)
    await services.objects.delete_scope(scope)
    await services.stores.maintenance.reclaim_space()
    if wait_seconds > 0:
        return Reschedule(wait_seconds, progressed=True)
    logs.info("workspace.erased", workspace_id=job.key)
    return JobDone()


async def sweep_hourly(services: Services) -> None:
    """Delete expired rows and retry failed invitations periodically, until cancelled.

    This is not a job: it needs no exclusive owner, and so a sweep without work writes nothing.
    """
    settings = services.settings
    retention = Retention(
        runs=settings.retain_runs_days,
        transcripts=settings.retain_transcripts_days,
        audit=settings.retain_audit_days,
        deliveries=settings.retain_deliveries_days,
    )
    # A retention period of less than an hour shortens the interval.
    retention_seconds = [days * DAY_SECONDS for days in astuple(retention) if days]
    interval = max(1, min(_SWEEP_INTERVAL_SECONDS, *retention_seconds))
    await trio.sleep(min(_FIRST_SWEEP_SECONDS, interval))
    while True:
        try:
            if removed_count := await services.stores.maintenance.delete_expired_rows(retention):
                await services.stores.maintenance.reclaim_space()
                logs.info("sweep.finished", removed=removed_count)
            await services.stores.maintenance.retry_invitations()
        except UnavailableError:
            logs.warning("sweep.postponed")
        except Exception as error:
            logs.log_crash("sweep.crashed", error)
        await trio.sleep(interval)


async def index_runs_periodically(services: Services) -> None:
    """Update the search index of runs, until cancelled. A search reads unindexed runs itself."""
    while True:
        try:
            await services.stores.maintenance.index_runs()
        except UnavailableError:
            logs.warning("runs.indexing_postponed")
        except Exception as error:
            logs.log_crash("runs.indexing_crashed", error)
        await trio.sleep(max(_MIN_INDEXING_INTERVAL_SECONDS, services.settings.poll_seconds))
