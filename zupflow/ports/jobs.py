"""The job queue port."""

from collections.abc import Sequence
from typing import Protocol

from zupflow.core.ids import JobId
from zupflow.core.jobs import Claim, Demand, Job, NewJob


class JobQueue(Protocol):
    """Background jobs: durable once `enqueue` returns, leased, and executed at least once.

    An operation on a job whose lease has expired raises `LeaseLostError` and changes nothing. A
    job that was woken while leased is ready again once it is completed or postponed, so no wakeup
    is lost. Every `lease` and `after` argument is in seconds.
    """

    async def enqueue(self, job: NewJob) -> JobId:
        """Store `job` and return its ID."""

    async def claim(self, demands: Sequence[Demand], lease: float) -> Claim:
        """Lease ready jobs for `demands`, round-robin by tenant, up to a fair share each."""

    async def claim_by_id(self, job_ids: Sequence[JobId], lease: float) -> list[Job]:
        """Lease those of `job_ids` that are ready or postponed with a timer, even if not yet due.

        Returns the leased jobs. One that is missing, leased, paused or dead is left out.
        """

    async def complete(self, job: Job) -> None:
        """Mark the leased `job` as finished."""

    async def retry(self, job: Job, after: float, reason: str) -> None:
        """Record a failed attempt with `reason`, and make `job` ready again in `after` seconds."""

    async def postpone(self, job: Job, after: float | None, *, progressed: bool = False) -> None:
        """Release `job` for `after` seconds without counting an attempt.

        If `after` is None, the job waits until it is woken. `progressed` resets its attempt count.
        """

    async def dead_letter_job(self, job: Job, reason: str) -> None:
        """Mark `job` as dead with `reason`, report it, and fail its entity in the same commit."""

    async def recover(self, job: Job) -> None:
        """Clear what `dead_letter_job` recorded on the entity of a job whose `was_dead` is true."""

    def check_dead_letter_handler(self, kind: str) -> None:
        """Raise `ValueError` unless `dead_letter_job` can fail the entity of a job of `kind`."""

    async def extend_many(self, batch: Sequence[Job], lease: float) -> dict[JobId, int | None]:
        """Extend leases to `lease` seconds from now, ahead of other writes.

        Returns the wake count of each extended job, and omits each job whose lease is lost. The
        value is None if the job's row stayed locked, so that only its earlier expiry is certain.
        """

    async def refund_attempts(self, batch: Sequence[Job]) -> None:
        """Refund the attempt that each job of `batch` loses if its lease expires in an outage."""

    async def expire_leases(self) -> None:
        """Expire all leases at startup. Call only when `database.exclusive` is true."""
