"""A lock on one tenant's rows must delay no other tenant."""

from contextlib import contextmanager
from functools import partial

import pytest
import trio

from tests.support.nodes import start_first_node, wait_until
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.jobs import Demand, NewJob
from zupflow.core.scope import Scope

_INCREMENT = (
    "UPDATE revisions SET revision = revision + 1 WHERE workspace_id = ? RETURNING revision"
)


@pytest.fixture
async def node(postgres_url):
    async with start_first_node(postgres_url) as zf:
        insert = "INSERT INTO revisions VALUES ('o', '', ?, 0)"
        rows = [(f"w{index}",) for index in range(8)]
        await zf.node.database.write(lambda tx: tx.execute_many(insert, rows), "o")
        yield zf


@contextmanager
def lock_rows(cluster, node, table, workspace_ids):
    with cluster.connect_as_superuser(node.settings.database) as session, session.transaction():
        sql = f"SELECT FROM {table} WHERE workspace_id = ANY(%s) FOR UPDATE"
        session.execute(sql, (workspace_ids,))
        yield session


async def wait_until_blocked(session):
    async def is_blocked():
        return session.execute("SELECT COUNT(*) FROM pg_locks WHERE NOT granted").fetchone()[0]

    await wait_until(is_blocked)


@pytest.mark.parametrize(("tenant_count", "organization_id"), [(1, "o"), (8, "o"), (1, None)])
async def test_run_completes_while_other_writes_wait_for_a_lock(
    node, cluster, tenant_count, organization_id
):
    agent, revisions = await node.agent(), []
    workspace_ids = [f"w{index}" for index in range(tenant_count)]

    async def increment_revision(workspace_id):
        operation = partial(Transaction.fetch_value, sql=_INCREMENT, params=(workspace_id,))
        write = node.node.database.write
        revisions.append(await write(operation, organization_id, workspace_id=workspace_id))

    async with trio.open_nursery() as writers:
        with lock_rows(cluster, node, "revisions", workspace_ids) as session:
            for _ in range(2):
                for workspace_id in workspace_ids:
                    writers.start_soon(increment_revision, workspace_id)
                await wait_until_blocked(session)
            run = await node.ws.post(f"/agents/{agent['id']}/runs?wait=30", input="Hi")
            assert (run["status"], revisions) == ("completed", [])
    assert sorted(revisions) == [1] * tenant_count + [2] * tenant_count


async def test_locked_job_does_not_block_other_tenants_lease_extension(node, cluster):
    queue = node.services.queue
    for workspace_id in "w0", "w1", "w2":
        await queue.enqueue(NewJob(Scope("o", "sandbox", workspace_id), "test"))
    claimed = (await queue.claim([Demand("test", free=100)], 30)).jobs
    locked, unlocked, completed = sorted(claimed, key=lambda job: job.scope.workspace_id)
    await queue.complete(completed)
    with lock_rows(cluster, node, "jobs", ["w0"]):
        assert await queue.extend_many(claimed, 10) == {locked.id: None, unlocked.id: 0}
    assert await queue.extend_many(claimed, 30) == {locked.id: 0, unlocked.id: 0}
