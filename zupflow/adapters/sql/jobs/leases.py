"""Lease extension, in which a lock on one tenant's jobs does not delay other tenants' leases."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import trio

from zupflow.adapters.sql.engine.database import Database
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.errors import UnavailableError
from zupflow.core.ids import JobId
from zupflow.core.jobs import Job
from zupflow.core.scope import Scope

_ID_BATCH_SIZE = 500
_LOCK_WAIT_FRACTION = 0.1  # of the lease


async def extend_across_tenants(
    database: Database, batch: Sequence[Job], lease_seconds: float
) -> dict[JobId, int | None]:
    """Implement `JobQueue.extend_many`: one write for all unlocked rows, then one per tenant."""

    def extend_unlocked(tx: Transaction) -> tuple[dict[JobId, int], bool]:
        can_skip = bool(tx.skip_locked)
        return _extend_in_transaction(tx, batch, lease_seconds, skip_locked=can_skip), can_skip

    extended, may_have_skipped = await database.write(extend_unlocked, None, urgent=True)
    wake_counts = dict[JobId, int | None](extended)
    if not may_have_skipped:
        return wake_counts
    skipped_jobs: dict[Scope, list[Job]] = defaultdict(list)
    for job in batch:
        if job.id not in extended:
            skipped_jobs[job.scope].append(job)
            wake_counts[job.id] = None

    async def extend_skipped(scope: Scope, jobs: list[Job]) -> None:
        with suppress(UnavailableError):
            still_leased = await _extend_for_tenant(database, scope, jobs, lease_seconds)
            for job in jobs:
                wake_counts.pop(job.id, None)
            wake_counts.update(still_leased)

    with trio.move_on_after(lease_seconds * _LOCK_WAIT_FRACTION):
        async with trio.open_nursery() as writes:
            for scope, jobs in skipped_jobs.items():
                writes.start_soon(extend_skipped, scope, jobs)
    return wake_counts


async def _extend_for_tenant(
    database: Database, scope: Scope, batch: Sequence[Job], lease_seconds: float
) -> dict[JobId, int]:
    """Like `_extend_in_transaction` for jobs of `scope`, in a write that waits for row locks."""
    return await database.write(
        lambda tx: _extend_in_transaction(tx, batch, lease_seconds),
        scope.organization_id,
        workspace_id=scope.workspace_id,
        urgent=True,
    )


def _extend_in_transaction(
    tx: Transaction, batch: Sequence[Job], lease_seconds: float, *, skip_locked: bool = False
) -> dict[JobId, int]:
    """Extend each valid lease of `batch` to `lease_seconds` from now.

    With `skip_locked`, rows that another transaction has locked are left unchanged.

    Returns:
        The wake count of each job that was extended.
    """
    wake_counts: dict[JobId, int] = {}
    ordered = sorted(batch, key=lambda job: job.id)
    for start in range(0, len(ordered), _ID_BATCH_SIZE):
        chunk = ordered[start : start + _ID_BATCH_SIZE]
        placeholders = ", ".join("?" * len(chunk))
        condition = f"id IN ({placeholders}) AND id || lease IN ({placeholders}) AND run_at > ?"
        if skip_locked:
            condition = f"id {tx.build_unlocked_filter(f'SELECT id FROM jobs WHERE {condition}')}"
        rows = tx.fetch_all(
            f"UPDATE jobs SET run_at = ? WHERE {condition} RETURNING id, wakes",
            (
                tx.now + lease_seconds,
                *[job.id for job in chunk],
                *[job.id + job.lease for job in chunk],
                tx.now,
            ),
        )
        wake_counts.update(rows)
    return wake_counts
