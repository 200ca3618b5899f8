"""Enqueueing and claiming jobs in tests that take the place of the supervisor."""

from collections.abc import Iterable

from zupflow.core.jobs import Demand, Job, JobId, NewJob
from zupflow.ports.jobs import JobQueue


async def enqueue_jobs(queue: JobQueue, jobs: Iterable[NewJob]) -> list[JobId]:
    """Enqueue `jobs` in order, and return their IDs."""
    return [await queue.enqueue(job) for job in jobs]


async def claim_job(queue: JobQueue, kind: str, lease_seconds: float = 30) -> Job | None:
    """Lease and return the next ready job of `kind`, or None if there is none."""
    claim = await queue.claim([Demand(kind, free=1)], lease_seconds)
    return next(iter(claim.jobs), None)
