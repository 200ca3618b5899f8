"""Job operations inside a transaction, so that a change and its jobs commit together."""

import msgspec

from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Params, Transaction
from zupflow.core.errors import LeaseLostError
from zupflow.core.ids import JobId
from zupflow.core.jobs import JOBS_TOPIC, Job, JobNotice, NewJob
from zupflow.core.scope import SYSTEM, Scope

LEASE_IS_VALID = "id = ? AND organization_id = ? AND lease = ? AND run_at > ?"

_INSERT = f"INSERT INTO jobs ({SCOPE_COLUMNS}, id, tenant, kind, key, state, run_at, payload)"
_ON_CONFLICT_WAKE = """
    ON CONFLICT (id) DO UPDATE SET
        wakes = jobs.wakes + 1,
        attempts = CASE WHEN jobs.state = 'dead' THEN 0 ELSE jobs.attempts END,
        state = CASE WHEN jobs.state IN ('leased', 'ready') THEN jobs.state ELSE excluded.state END,
        run_at = CASE WHEN jobs.state = 'leased' OR jobs.run_at < excluded.run_at
                AND (jobs.state = 'ready' OR excluded.state = 'scheduled')
            THEN jobs.run_at ELSE excluded.run_at END
    WHERE jobs.tenant = excluded.tenant"""
_ENQUEUE = f"{_INSERT} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) {_ON_CONFLICT_WAKE}"

_SELECT_LEASED = f"SELECT 1 FROM jobs WHERE {LEASE_IS_VALID}"
_RESET_ATTEMPTS = f"UPDATE jobs SET attempts = 0 WHERE {LEASE_IS_VALID}"
_RELEASE = f"""
    UPDATE jobs SET lease = NULL, attempts = CASE WHEN ? = 1 THEN 0 ELSE attempts END,
        state = CASE WHEN wakes = ? THEN ? ELSE 'ready' END,
        run_at = CASE WHEN wakes = ? THEN CAST(? AS DOUBLE PRECISION) ELSE ? END
    WHERE {LEASE_IS_VALID}"""


def get_lease_params(tx: Transaction, job: Job) -> tuple[str, str, str, float]:
    """Return the parameters of `LEASE_IS_VALID` for `job`."""
    return job.id, job.scope.organization_id, job.lease, tx.now


def build_job_id(kind: str, key: str) -> JobId:
    """Return the id of the one job of `kind` that the entity `key` can have."""
    return JobId(f"job_{kind}_{key}")


def publish_notice(tx: Transaction, notice: JobNotice) -> None:
    """Publish `notice` to the supervisors after the commit."""
    tx.publish_on_commit(SYSTEM, JOBS_TOPIC, msgspec.json.encode(notice))


def announce_release(tx: Transaction, job: Job, deadline: float | None) -> None:
    """Publish that the released `job` is ready, or else scheduled for `deadline` if that is set."""
    notice = JobNotice(job.kind, tenant=job.scope.tenant, ready_at=tx.now, deadline=deadline)
    publish_notice(tx, notice)


def enqueue_job(tx: Transaction, new_job: NewJob, *, deferred: bool = False) -> JobId:
    """Insert `new_job` and return its id.

    If its entity already has a job, that job is woken instead, and is due at the earlier of the two
    times. With `deferred`, the statement runs at the end of the batch.
    """
    job_id = build_job_id(new_job.kind, new_job.key) if new_job.key else tx.new_id(JobId)
    state = "scheduled" if new_job.delay > 0 else "ready"
    tenant, run_at = new_job.scope.tenant, tx.now + new_job.delay
    job = job_id, tenant, new_job.kind, new_job.key or "", state, run_at
    row = (*new_job.scope.row, *job, new_job.payload)
    if not deferred:
        tx.execute_grouped("jobs", _ENQUEUE, row)
    elif not tx.execute_deferred(job_id, _ENQUEUE, row):
        return job_id  # The operation that deferred the same statement publishes the notice.
    deadline = run_at if new_job.delay > 0 else None
    woken_id = job_id if new_job.key else ""
    publish_notice(tx, JobNotice(new_job.kind, woken_id, False, tenant, tx.now, deadline))
    return job_id


def wake_job(tx: Transaction, scope: Scope, kind: str, key: str) -> None:
    """Wake the job of `kind` for the entity `key`, creating the job if there is none."""
    enqueue_job(tx, NewJob(scope, kind, key=key))


def wake_selected_jobs(
    tx: Transaction, kind: str, tenant: str, select: str, params: Params
) -> None:
    """Wake the job of `kind` for each row of `select`, which has scope columns and `key`."""
    id_prefix = build_job_id(kind, "")
    sql = (
        f"{_INSERT} SELECT {SCOPE_COLUMNS}, ? || key, ?, ?, key, 'ready', ?, ? "
        f"FROM ({select}) AS chosen ORDER BY key {_ON_CONFLICT_WAKE}"
    )
    tx.execute_deferred(id_prefix, sql, (id_prefix, tenant, kind, tx.now, b"", *params))
    publish_notice(tx, JobNotice(kind, tenant=tenant, ready_at=tx.now))


def wake_job_deferred(tx: Transaction, scope: Scope, kind: str, key: str) -> None:
    """Like `wake_job`, but lock the row only at the commit. Use it for a contended job."""
    enqueue_job(tx, NewJob(scope, kind, key=key), deferred=True)


def revoke_job(tx: Transaction, scope: Scope, kind: str, key: str) -> None:
    """Delete the job of `kind` for the entity `key`, and stop the worker that holds its lease."""
    job_id = build_job_id(kind, key)
    tx.execute(f"DELETE FROM jobs WHERE id = ? AND {IN_SCOPE}", (job_id, *scope.row))
    publish_notice(tx, JobNotice(kind, job_id, revoked=True))


def revoke_all_jobs(tx: Transaction, scope: Scope) -> None:
    """Delete every job of `scope`, and stop the workers that hold their leases.

    This scans the queue. An index by workspace would cost more, since every job would update it.
    """
    sql = f"DELETE FROM jobs WHERE {IN_SCOPE} RETURNING id, kind, state"
    for job_id, kind, state in tx.fetch_all(sql, scope.row):
        if state == "leased":
            publish_notice(tx, JobNotice(kind, job_id, revoked=True))


def assert_lease(tx: Transaction, job: Job) -> None:
    """Fail the operation with `LeaseLostError` unless the lease of `job` is valid.

    This resets the attempt count. The check may be deferred to the commit, so it is not a lock.
    """
    params = get_lease_params(tx, job)
    if job.attempts:
        tx.execute_deferred(job.id, _RESET_ATTEMPTS, params, LeaseLostError)
    else:
        tx.assert_row(job.id, _SELECT_LEASED + tx.for_update, params, LeaseLostError)


def delete_leased_job(tx: Transaction, job: Job) -> None:
    """Delete `job`, whose entity is finished. Fails with `LeaseLostError` if its lease is lost."""
    tx.execute_or_raise(
        f"DELETE FROM jobs WHERE {LEASE_IS_VALID}", get_lease_params(tx, job), LeaseLostError
    )


def complete_job(tx: Transaction, job: Job) -> None:
    """Delete `job`, or make it ready again if it was woken since `job.wakes` was read.

    Fails with `LeaseLostError` if its lease is lost.
    """
    sql = f"DELETE FROM jobs WHERE {LEASE_IS_VALID} AND wakes = ?"
    if not tx.try_execute(sql, (*get_lease_params(tx, job), job.wakes)):
        release_lease(tx, job, None, progressed=True)


def release_lease(tx: Transaction, job: Job, until: float | None, *, progressed: bool) -> None:
    """Release the lease of `job` until the time `until` or, if that is None, until it is woken.

    A job that was woken since `job.wakes` was read is ready at once. `progressed` resets the
    attempt count. Fails with `LeaseLostError` if the lease is lost.
    """
    state = "waiting" if until is None else "scheduled"
    params = (
        int(progressed),
        job.wakes,
        state,
        job.wakes,
        until,
        tx.now,
        *get_lease_params(tx, job),
    )
    tx.execute_grouped("jobs", _RELEASE, params, LeaseLostError)
    announce_release(tx, job, until)
