"""The store that lists, requeues and discards dead jobs."""

from zupflow.adapters.sql.engine.decorators import SqlStore, audited_write, long_read
from zupflow.adapters.sql.engine.records import paginate, with_workspaces
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.core.errors import Conflict, NotFound
from zupflow.core.jobs import REPLAY_JOB, RUN_JOB, JobNotice
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.controls import DeadJob

_DEAD_JOBS_SUBQUERY = (
    "(SELECT *, id || ' ' || kind || ' ' || error AS search FROM jobs WHERE state = 'dead') AS dead"
)


class SqlDeadJobStore(SqlStore):
    """The SQL implementation of `DeadJobStore`."""

    @long_read
    def list_dead_jobs(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[DeadJob]:
        columns = "workspace_id, kind, key, attempts, error"
        return paginate(
            tx, _DEAD_JOBS_SUBQUERY, with_workspaces(scope), query, _build_dead_job, columns=columns
        )

    @audited_write("job.requeued", target="job_id")
    def requeue_job(self, tx: Transaction, caller: Caller, job_id: str) -> None:
        condition, params = with_workspaces(caller.scope)
        kind = tx.fetch_value(
            "UPDATE jobs SET state = 'ready', attempts = 0, run_at = ? "
            f"WHERE id = ? AND state = 'dead' AND {condition} RETURNING kind",
            (tx.now, job_id, *params),
        )
        if kind is None:
            raise NotFound("dead job", job_id, caller.scope)
        if kind in (RUN_JOB, REPLAY_JOB):
            raise Conflict("This job's run has failed. Retry the run, and discard the job.")
        job_rows.publish_notice(tx, JobNotice(kind))

    @audited_write("job.discarded", target="job_id")
    def discard_job(self, tx: Transaction, caller: Caller, job_id: str) -> None:
        condition, params = with_workspaces(caller.scope)
        sql = f"DELETE FROM jobs WHERE id = ? AND state = 'dead' AND {condition}"
        tx.execute_or_raise(
            sql, (job_id, *params), lambda: NotFound("dead job", job_id, caller.scope)
        )


def _build_dead_job(row: Row) -> DeadJob:
    workspace_id, kind, key, attempts, error, job_id = row
    return DeadJob(job_id, workspace_id or None, kind, key or None, attempts, error)
