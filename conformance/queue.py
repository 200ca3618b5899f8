"""The suite for `JobQueue`. It uses the queue of the `zf` fixture."""

from collections import Counter

import pytest

from conformance.jobs import claim_job, enqueue_jobs
from zupflow.core.errors import LeaseLostError
from zupflow.core.jobs import Demand, NewJob

KIND = "test_job"


class JobQueueSuite:
    @pytest.fixture
    async def queue(self, zf):
        return zf.services.queue

    async def test_job_survives_a_restart_and_is_deleted_on_completion(self, zf, queue):
        job_id = await queue.enqueue(NewJob(zf.scope, KIND, b"\x00payload"))
        await zf.restart()
        queue = zf.services.queue
        assert await claim_job(queue, "other") is None
        job = await claim_job(queue, KIND)
        assert (job.id, job.scope, job.payload) == (job_id, zf.scope, b"\x00payload")
        assert await claim_job(queue, KIND) is None
        await queue.complete(job)
        await zf.advance(60)
        assert await claim_job(queue, KIND) is None

    async def test_delayed_job_is_not_claimed_early(self, zf, queue):
        await queue.enqueue(NewJob(zf.scope, KIND, delay=10))
        await zf.advance(9)
        assert await claim_job(queue, KIND) is None
        await zf.advance(2)
        assert await claim_job(queue, KIND)

    async def test_expired_lease_is_rejected_by_every_operation(self, zf, queue):
        await queue.enqueue(NewJob(zf.scope, KIND))
        stale = await claim_job(queue, KIND)
        await zf.advance(31)
        fresh = await claim_job(queue, KIND)
        assert (fresh.id, fresh.attempts) == (stale.id, 1)
        for operation, *arguments in [
            (queue.complete,),
            (queue.retry, 0, "failed"),
            (queue.postpone, 0),
            (queue.dead_letter_job, "failed"),
        ]:
            with pytest.raises(LeaseLostError):
                await operation(stale, *arguments)
        assert await queue.extend_many([stale], 30) == {}
        await queue.complete(fresh)

    async def test_extended_lease_stays_valid(self, zf, queue):
        await queue.enqueue(NewJob(zf.scope, KIND))
        job = await claim_job(queue, KIND)
        for _ in range(3):
            await zf.advance(20)
            assert list(await queue.extend_many([job], 30)) == [job.id]
        assert await claim_job(queue, KIND) is None

    async def test_only_retry_counts_an_attempt_and_progress_resets_attempts(self, zf, queue):
        await queue.enqueue(NewJob(zf.scope, KIND))
        await queue.retry(await claim_job(queue, KIND), 5, "failed")
        assert await claim_job(queue, KIND) is None
        await zf.advance(6)
        await queue.postpone(await claim_job(queue, KIND), 0)
        job = await claim_job(queue, KIND)
        assert job.attempts == 1
        await queue.postpone(job, 0, progressed=True)
        assert (await claim_job(queue, KIND)).attempts == 0

    async def test_refunded_lease_expiry_counts_no_attempt(self, zf, queue):
        await queue.enqueue(NewJob(zf.scope, KIND))
        job = await claim_job(queue, KIND)
        await zf.advance(31)
        await queue.refund_attempts([job])
        assert (await claim_job(queue, KIND)).attempts == 0

    async def test_dead_lettered_job_is_never_claimed(self, zf, queue):
        await queue.enqueue(NewJob(zf.scope, KIND))
        await queue.dead_letter_job(await claim_job(queue, KIND), "hopeless")
        await zf.advance(hours=1)
        assert await claim_job(queue, KIND) is None

    async def test_keyed_job_is_unique_and_loses_no_wakeup(self, zf, queue):
        wake = NewJob(zf.scope, KIND, key="entity")
        assert len(set(await enqueue_jobs(queue, [wake, wake]))) == 1
        for release_job in (queue.complete, lambda job: queue.postpone(job, None)):
            job = await claim_job(queue, KIND)
            await queue.enqueue(wake)
            assert await claim_job(queue, KIND) is None
            await release_job(job)
        await queue.postpone(await claim_job(queue, KIND), None)
        assert await claim_job(queue, KIND) is None
        await queue.enqueue(wake)
        assert await claim_job(queue, KIND)

    async def test_batch_extension_returns_only_leased_jobs(self, zf, queue):
        await enqueue_jobs(queue, [NewJob(zf.scope, KIND)] * 3)
        lost, *leased = (await queue.claim([Demand(KIND, free=10)], 30)).jobs
        await queue.dead_letter_job(lost, "hopeless")
        ids = {job.id for job in leased}
        assert len(ids) == 2
        assert set(await queue.extend_many([lost, *leased], 30)) == ids
        for job in leased:
            await queue.complete(job)
        await zf.advance(60)
        assert await claim_job(queue, KIND) is None

    async def test_claim_by_id_leases_postponed_jobs_and_skips_others(self, zf, queue):
        await enqueue_jobs(queue, [NewJob(zf.scope, KIND)] * 4)
        jobs = (await queue.claim([Demand(KIND, free=10)], 30)).jobs
        postponed, dead, completed, _leased = jobs
        await queue.postpone(postponed, 3600)
        await queue.dead_letter_job(dead, "hopeless")
        await queue.complete(completed)
        (claimed,) = await queue.claim_by_id([job.id for job in jobs], 30)
        assert (claimed.id, claimed.kind, claimed.attempts) == (postponed.id, KIND, 0)
        await queue.complete(claimed)

    async def test_busy_workspace_cannot_claim_every_slot(self, zf, queue):
        busy, quiet = zf.scope, zf.scope.workspace("ws_quiet")
        await enqueue_jobs(queue, [NewJob(busy, KIND)] * 200)
        first = await queue.claim([Demand(KIND, free=50)], 30)
        assert (len(first.jobs), first.backlog) == (40, [KIND])
        await queue.enqueue(NewJob(quiet, KIND))
        second = await queue.claim([Demand(KIND, free=10, held={busy.tenant: 40})], 30)
        assert [job.scope for job in second.jobs] == [quiet]

    async def test_workspaces_are_served_round_robin(self, zf, queue):
        scopes = [zf.scope.workspace(f"ws_{number}") for number in range(5)]
        await enqueue_jobs(queue, [NewJob(scope, KIND) for scope in scopes for _ in range(9)])
        served, last = Counter(), ""
        for _ in range(10):
            (job,) = (await queue.claim([Demand(KIND, free=1, after=last)], 30)).jobs
            served[job.scope] += 1
            last = job.scope.tenant
        assert served == dict.fromkeys(scopes, 2)
