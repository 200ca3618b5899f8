"""Claims and counters while another session's snapshot retains every deleted row."""

from functools import partial

import psycopg
import pytest

from conformance.jobs import enqueue_jobs
from tests.support.nodes import run_concurrently, start_first_node
from zupflow.adapters.postgres.snapshots import SnapshotMonitor
from zupflow.adapters.sql.jobs import finders, job_rows
from zupflow.core.errors import LeaseLostError
from zupflow.core.jobs import Demand, NewJob

KIND, LEASE_SECONDS = "example", 3600
DEMANDS = [Demand(KIND, free=1000, limit=1000)]
COUNT_INDEX_ENTRIES = """
    SELECT pg_stat_get_xact_tuples_returned('jobs_ready'::regclass)
        + pg_stat_get_xact_tuples_returned('jobs_timed'::regclass)"""


@pytest.fixture
async def zf(postgres_url, monkeypatch):
    """A node that makes only one full scan, beside a session with an open snapshot."""
    monkeypatch.setattr(finders, "_MIN_FULL_SCAN_INTERVAL_SECONDS", 3600)
    monkeypatch.setattr(finders, "_MAX_FULL_SCAN_INTERVAL_SECONDS", 3600)
    async with start_first_node(postgres_url) as harness:
        with psycopg.connect(postgres_url, autocommit=True) as session:
            session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 FROM jobs")
            assert await claim_jobs(harness) == []
            yield harness


async def claim_jobs(zf, lease_seconds=LEASE_SECONDS):
    return (await zf.services.queue.claim(DEMANDS, lease_seconds)).jobs


async def test_claim_does_not_visit_the_index_entries_of_finished_jobs(zf):
    queue = zf.services.queue
    await enqueue_jobs(queue, [NewJob(zf.scope, KIND)] * 200)
    while jobs := await claim_jobs(zf):
        await run_concurrently([partial(queue.complete, job) for job in jobs])
    job_id = await queue.enqueue(NewJob(zf.scope, KIND))

    def claim_and_count(tx):
        initial_count = tx.fetch_value(COUNT_INDEX_ENTRIES)
        claim = queue.claim.__wrapped__(queue, tx, DEMANDS, LEASE_SECONDS)
        return claim.jobs, tx.fetch_value(COUNT_INDEX_ENTRIES) - initial_count

    jobs, entry_count = await zf.node.database.write(claim_and_count, None)
    assert [job.id for job in jobs] == [job_id]
    assert 0 < entry_count < 10


async def test_job_is_claimed_after_each_way_of_becoming_ready_without_a_full_scan(zf):
    queue, new_job = zf.services.queue, NewJob(zf.scope, KIND, key="a")
    await queue.enqueue(NewJob(zf.scope, KIND, key="a", delay=600))
    claim = await queue.claim(DEMANDS, LEASE_SECONDS)
    assert claim.jobs == [] and claim.next_due <= 601
    await queue.enqueue(new_job)
    [job] = await claim_jobs(zf)
    await queue.retry(job, -1, "failed")
    [job] = await claim_jobs(zf)
    await queue.postpone(job, -1)
    [job] = await claim_jobs(zf)
    await queue.enqueue(new_job)
    await queue.complete(job)
    [job] = await claim_jobs(zf, lease_seconds=-1)
    [job] = await claim_jobs(zf)
    await queue.postpone(job, -100)
    await queue.enqueue(new_job)
    assert len(await claim_jobs(zf)) == 1


async def test_jobs_whose_notices_are_lost_are_claimed_by_the_next_full_scan(zf, monkeypatch):
    queue = zf.services.queue
    monkeypatch.setattr(job_rows, "publish_notice", lambda tx, notice: None)
    job_ids = await enqueue_jobs(queue, [NewJob(zf.scope, KIND), NewJob(zf.scope, KIND, delay=600)])
    assert await claim_jobs(zf) == []

    def claim_after_the_scan_interval(tx):
        with monkeypatch.context() as patch:
            patch.setattr(tx, "now", tx.now + 3601)
            return queue.claim.__wrapped__(queue, tx, DEMANDS, LEASE_SECONDS).jobs

    jobs = await zf.node.database.write(claim_after_the_scan_interval, None)
    assert [job.id for job in jobs] == job_ids


async def test_one_lost_lease_in_a_batch_of_checks_fails_only_its_own_write(zf):
    await enqueue_jobs(zf.services.queue, [NewJob(zf.scope, KIND)] * 3)
    jobs = []
    while claimed_jobs := await claim_jobs(zf):
        jobs += claimed_jobs
    await zf.services.queue.complete(jobs[1])

    def check_lease(job):
        return lambda: zf.node.database.write(
            lambda tx: job_rows.assert_lease(tx, job), zf.scope.organization_id
        )

    first, second, third = await run_concurrently([check_lease(job) for job in jobs])
    assert (first, type(second), third) == (None, LeaseLostError, None)


async def test_usage_is_summed_over_the_shards_that_an_open_snapshot_causes(zf):
    agent, database = await zf.agent(), zf.node.database
    monitor = SnapshotMonitor(database)
    for _ in range(3):
        await monitor.check_snapshots()
        run = await zf.ws.post(f"/agents/{agent['id']}/runs?wait=55", input="Hello")
        assert run["status"] == "completed"
    rows = await database.read(lambda tx: tx.fetch_all("SELECT shard FROM token_usage"), None)
    assert len(set(rows)) > 1
    assert sum(item["turns"] for item in (await zf.ws.get("/usage"))["data"]) == 3
