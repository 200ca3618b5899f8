"""Pauses, and the jobs that wait for them to end."""

from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    IN_SCOPE_OR_SHARED,
    SCOPE_COLUMNS,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.runs import revisions
from zupflow.core.errors import LeaseLostError
from zupflow.core.formats import json_codec
from zupflow.core.jobs import Job, JobNotice
from zupflow.core.scope import Scope
from zupflow.core.tenancy.controls import Pause


def get_paused_app_ids(tx: Transaction, scope: Scope) -> frozenset[str]:
    """Return the IDs of the apps paused in `scope`, including '' if the whole scope is paused."""
    rows = tx.fetch_all(f"SELECT app_id FROM pauses WHERE {IN_SCOPE_OR_SHARED}", scope.row)
    return frozenset(app_id for (app_id,) in rows)


def is_paused(tx: Transaction, scope: Scope) -> bool:
    """Return whether all of `scope`, or of its environment, is paused."""
    return "" in get_paused_app_ids(tx, scope)


def suspend_job(tx: Transaction, job: Job, app_id: str = "") -> None:
    """Implement `ControlStore.suspend_job` in `tx`."""
    revisions.lock_setup(tx, job.scope)  # Otherwise a concurrent resume could miss this job.
    if not get_paused_app_ids(tx, job.scope) & {"", app_id}:
        job_rows.release_lease(tx, job, tx.now, progressed=False)
        return
    tx.execute_or_raise(
        "UPDATE jobs SET lease = NULL, state = CASE WHEN wakes = ? THEN 'paused' ELSE 'ready' END, "
        f"run_at = ? WHERE {job_rows.LEASE_IS_VALID}",
        (job.wakes, tx.now, *job_rows.get_lease_params(tx, job)),
        LeaseLostError,
    )
    job_rows.publish_notice(tx, JobNotice(job.kind))


def create_pause(tx: Transaction, scope: Scope, app_id: str, actor: str) -> Pause:
    """Store and return a pause by `actor` of `app_id`, or of all of `scope` if it is empty."""
    pause = Pause(
        workspace_id=scope.workspace_id or None,
        app_id=app_id or None,
        paused_by=actor,
        paused_at=tx.now_datetime,
    )
    tx.execute(
        f"INSERT INTO pauses ({SCOPE_COLUMNS}, app_id, body) VALUES (?, ?, ?, ?, ?) "
        f"ON CONFLICT ({SCOPE_COLUMNS}, app_id) DO UPDATE SET body = excluded.body",
        (*scope.row, app_id, json_codec.encode(pause)),
    )
    return pause


def delete_pause(tx: Transaction, scope: Scope, app_id: str) -> None:
    """End the pause of `app_id` and wake all paused jobs. Those still paused suspend again."""
    tx.execute(f"DELETE FROM pauses WHERE {IN_SCOPE} AND app_id = ?", (*scope.row, app_id))
    condition, params = with_workspaces(scope)
    sql = f"UPDATE jobs SET state = 'ready' WHERE state = 'paused' AND {condition} RETURNING kind"
    for (kind,) in sorted(set(tx.fetch_all(sql, params))):
        job_rows.publish_notice(tx, JobNotice(kind))
