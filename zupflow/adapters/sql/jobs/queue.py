"""The job queue, in the same database as the stores."""

import math
from collections.abc import Sequence

from zupflow import logs
from zupflow.adapters.sql.engine.database import Database
from zupflow.adapters.sql.engine.decorators import SqlStore, write, write_across_tenants
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Params, Transaction
from zupflow.adapters.sql.jobs import dead_letters, job_rows, leases
from zupflow.adapters.sql.jobs.finders import HAS_DEADLINE, BoundedJobFinder, JobFinder
from zupflow.adapters.sql.jobs.job_rows import LEASE_IS_VALID, get_lease_params
from zupflow.core.errors import LeaseLostError, UnavailableError
from zupflow.core.ids import JobId, LeaseToken
from zupflow.core.jobs import Claim, Demand, Job, JobNotice, NewJob, compute_fair_share
from zupflow.core.scope import Scope

_PROMOTION_BATCH_SIZE = 1000
_ID_BATCH_SIZE = 500
_SELECT_OLDEST_READY = """
    SELECT id FROM jobs WHERE state = 'ready' AND kind = ? AND tenant = ? AND run_at >= ?
    ORDER BY run_at, id LIMIT ?"""
_SELECT_DUE = f"""
    SELECT id FROM jobs WHERE {HAS_DEADLINE} AND run_at >= ? AND run_at <= ?
    ORDER BY run_at LIMIT ?"""


class SqlJobQueue(SqlStore):
    """The SQL implementation of `JobQueue`."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        bus = database.dependencies.bus
        self._finder = BoundedJobFinder(bus) if database.needs_bounded_claims else JobFinder()

    async def enqueue(self, job: NewJob) -> JobId:
        return await self.database.write(
            lambda tx: job_rows.enqueue_job(tx, job), job.scope.organization_id
        )

    @write_across_tenants
    def claim(self, tx: Transaction, demands: Sequence[Demand], lease: float) -> Claim:
        claim = Claim([], [], _promote_due_jobs(tx, self._finder))
        for demand in demands:
            claimed, has_more = _claim_kind(tx, self._finder, demand, lease)
            claim.jobs += claimed
            if has_more:
                claim.backlog.append(demand.kind)
        return claim

    @write_across_tenants
    def claim_by_id(self, tx: Transaction, job_ids: Sequence[JobId], lease: float) -> list[Job]:
        claimed: list[Job] = []
        for start in range(0, len(job_ids), _ID_BATCH_SIZE):
            batch = job_ids[start : start + _ID_BATCH_SIZE]
            # As an expression, the state cannot lead the planner away from the primary key.
            select = (
                f"SELECT id FROM jobs WHERE id IN ({', '.join('?' * len(batch))}) "
                "AND state || '' IN ('ready', 'scheduled')"
            )
            claimed += _lease_jobs(tx, self._finder, select, batch, lease)
        return claimed

    @write
    def complete(self, tx: Transaction, job: Job) -> None:
        job_rows.complete_job(tx, job)

    @write
    def retry(self, tx: Transaction, job: Job, after: float, reason: str) -> None:
        tx.execute_or_raise(
            "UPDATE jobs SET state = 'scheduled', lease = NULL, attempts = attempts + 1, "
            f"run_at = ?, error = ? WHERE {LEASE_IS_VALID}",
            (tx.now + after, reason, *get_lease_params(tx, job)),
            LeaseLostError,
        )
        job_rows.announce_release(tx, job, tx.now + after)

    @write
    def postpone(
        self, tx: Transaction, job: Job, after: float | None, *, progressed: bool = False
    ) -> None:
        job_rows.release_lease(
            tx, job, None if after is None else tx.now + after, progressed=progressed
        )

    async def dead_letter_job(self, job: Job, reason: str) -> None:
        try:
            await self._mark_dead(job, reason, dead_letters.HANDLERS.get(job.kind))
        except (LeaseLostError, UnavailableError):
            raise
        except Exception as error:  # A bad record that crashed the job may crash its handler too.
            logs.log_crash("dead_letter.crashed", error, job_id=job.id)
            await self._mark_dead(job, reason, None)

    @write
    def _mark_dead(
        self, tx: Transaction, job: Job, reason: str, handler: dead_letters.DeadLetterHandler | None
    ) -> None:
        if handler:
            handler.fail(tx, job, reason)
        dead_letters.report_dead_job(tx, job, reason)
        tx.execute_or_raise(
            "UPDATE jobs SET state = 'dead', was_dead = 1, lease = NULL, run_at = NULL, error = ? "
            f"WHERE {LEASE_IS_VALID}",
            (reason, *get_lease_params(tx, job)),
            LeaseLostError,
        )

    @write
    def recover(self, tx: Transaction, job: Job) -> None:
        dead_letters.HANDLERS[job.kind].recover(tx, job)
        tx.execute_or_raise(
            f"UPDATE jobs SET was_dead = 0 WHERE {LEASE_IS_VALID}",
            get_lease_params(tx, job),
            LeaseLostError,
        )

    def check_dead_letter_handler(self, kind: str) -> None:
        if kind not in dead_letters.HANDLERS:
            raise ValueError(f"Job kind {kind!r} has no entry in dead_letters.HANDLERS.")

    async def extend_many(self, batch: Sequence[Job], lease: float) -> dict[JobId, int | None]:
        return await leases.extend_across_tenants(self.database, batch, lease)

    @write_across_tenants
    def refund_attempts(self, tx: Transaction, batch: Sequence[Job]) -> None:
        sql = "UPDATE jobs SET attempts = attempts - 1 WHERE id = ? AND (lease = ? OR attempts > 0)"
        tx.execute_many(sql, sorted((job.id, job.lease) for job in batch))

    @write_across_tenants
    def expire_leases(self, tx: Transaction) -> None:
        tx.execute(
            f"UPDATE jobs SET run_at = ? WHERE {HAS_DEADLINE} AND lease IS NOT NULL", (tx.now,)
        )
        self._finder.add_deadline(tx.now)


def _promote_due_jobs(tx: Transaction, finder: JobFinder) -> float | None:
    """Make due timers and expired leases ready. Return the seconds until the next check."""
    earliest = finder.find_earliest_deadline(tx)
    if earliest > tx.now:
        return None if earliest == math.inf else earliest - tx.now
    rows = tx.fetch_all(
        f"""UPDATE jobs SET state = 'ready', lease = NULL,
            attempts = attempts + CASE WHEN state = 'leased' THEN 1 ELSE 0 END
        WHERE id {tx.build_unlocked_filter(_SELECT_DUE)} RETURNING kind, tenant""",
        (earliest, tx.now, _PROMOTION_BATCH_SIZE),
    )
    for kind, tenant in sorted(set(rows)):
        notice = JobNotice(kind, tenant=tenant, ready_at=earliest)
        finder.add_notice(notice)  # for the claim in this transaction
        job_rows.publish_notice(tx, notice)
    return 0 if rows else 0.05  # If none was promoted, another node is promoting them.


def _claim_kind(
    tx: Transaction, finder: JobFinder, demand: Demand, lease_seconds: float
) -> tuple[list[Job], bool]:
    """Lease a fair share of each tenant's ready jobs. Also return whether more may be ready."""
    requested_count = min(demand.free, demand.limit)
    tenants = finder.list_ready_tenants(tx, demand, requested_count + len(demand.held) + 1)
    claimed: list[Job] = []
    has_more = False
    for index, (tenant, min_run_at) in enumerate(tenants.items()):
        remaining_count = requested_count - len(claimed)
        share = compute_fair_share(demand.held.get(tenant, 0), demand.free - len(claimed))
        quota = min(remaining_count, share, max(1, remaining_count // (len(tenants) - index)))
        params = demand.kind, tenant, min_run_at, quota
        leased = (
            _lease_jobs(tx, finder, _SELECT_OLDEST_READY, params, lease_seconds) if quota else []
        )
        has_more = has_more or len(leased) == quota
        claimed += leased
    return claimed, has_more


def _lease_jobs(
    tx: Transaction, finder: JobFinder, select: str, params: Params, lease_seconds: float
) -> list[Job]:
    token = tx.new_id(LeaseToken)
    rows = tx.fetch_all(
        f"""UPDATE jobs SET state = 'leased', lease = ?, run_at = ?
        WHERE id {tx.build_unlocked_filter(select)}
        RETURNING id, kind, key, payload, attempts, wakes, was_dead, {SCOPE_COLUMNS}""",
        (token, tx.now + lease_seconds, *params),
    )
    if rows:
        finder.add_deadline(tx.now + lease_seconds)
    return [
        Job(
            job_id, Scope(*scope), kind, key, payload, token, max(attempts, 0), wakes, was_dead == 1
        )
        for job_id, kind, key, payload, attempts, wakes, was_dead, *scope in sorted(rows)
    ]
