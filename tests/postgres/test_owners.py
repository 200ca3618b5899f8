"""Only the lease holder has external effects, despite lost commits and competing nodes."""

from functools import partial

import psycopg
import pytest
import trio

from conformance.jobs import claim_job
from tests.support.connect import (
    CustomerBrowser,
    FakeOAuthProvider,
    create_connect_link,
    create_shop_app,
)
from tests.support.nodes import (
    run_concurrently,
    start_additional_node,
    start_first_node,
    wait_until,
)
from tests.support.runs import look_up
from zupflow.adapters.postgres.connection import PipelineConnection
from zupflow.adapters.sql.jobs import job_rows
from zupflow.core.errors import LeaseLostError
from zupflow.core.jobs import NewJob
from zupflow.services.tools import credentials
from zupflow.testing import call


@pytest.mark.parametrize("commit_arrives", [True, False])
async def test_commits_of_unknown_outcome_repeat_no_tool_call(
    postgres_url, monkeypatch, commit_arrives
):
    """The first attempt at every step of the run loses its connection at the commit."""
    send_statements, failing_connections, failed_revisions = (
        PipelineConnection.send_statements,
        set(),
        set(),
    )

    def send_and_drop_commit(connection, statements):
        for sql, _, values, _ in statements:
            if sql.startswith("UPDATE runs SET revision") and values[0] not in failed_revisions:
                failed_revisions.add(values[0])
                failing_connections.add(connection)
        if connection in failing_connections and statements[0].sql == "COMMIT":
            if commit_arrives:
                send_statements(connection, statements)
                connection.collect_results()
            raise psycopg.OperationalError("The connection is lost.")
        return send_statements(connection, statements)

    monkeypatch.setattr("zupflow.services.outages.OUTAGE_RETRY_SECONDS", 0.01)
    async with start_first_node(postgres_url, poll_seconds=0.1) as zf, start_additional_node(zf):
        zf.model.script(call("look_up", order=1), call("look_up", order=2), "Done.")
        agent = await zf.agent(await zf.app(look_up))
        monkeypatch.setattr(PipelineConnection, "send_statements", send_and_drop_commit)
        run = await zf.ws.post(f"/agents/{agent['id']}/runs", input="Hi")

        async def is_done():
            return (await zf.ws.get(f"/runs/{run['id']}"))["output"] == "Done."

        await wait_until(is_done)
        event_types = [event["type"] for event in await zf.events(run)]
    assert len(failed_revisions) >= 5
    assert len(zf.tools.calls) == event_types.count("tool_call.completed") == 2


async def test_lease_lost_during_a_transaction_commits_nothing(postgres_url):
    async with start_first_node(postgres_url) as zf, start_additional_node(zf) as other:
        await zf.services.queue.enqueue(NewJob(zf.scope, "test"))
        job = await claim_job(zf.services.queue, "test", 600)
        started, successors = trio.Event(), []

        def write_step(tx):
            tx.fetch_all(
                "INSERT INTO revisions VALUES (?, '', 'stale', 1) RETURNING 1", job.scope.row[:1]
            )
            job_rows.assert_lease(tx, job)  # The lease is still valid here.
            started.set()
            while not successors:
                tx.fetch_all("SELECT 1")

        async def take_over():
            await started.wait()
            await other.services.queue.expire_leases()
            successors.append(await claim_job(other.services.queue, "test", 600))

        write = partial(zf.node.database.write, write_step, zf.scope.organization_id)
        rejected, _ = await run_concurrently([write, take_over])
        assert isinstance(rejected, LeaseLostError) and successors[0].id == job.id
        sql = "SELECT 1 FROM revisions WHERE workspace_id = 'stale'"
        assert await zf.node.database.read(lambda tx: tx.fetch_all(sql), None) == []


async def test_nodes_use_a_rotating_refresh_token_once(postgres_url):
    provider = FakeOAuthProvider()
    async with (
        start_first_node(postgres_url, {"outbound": provider}) as zf,
        start_additional_node(zf) as other,
    ):
        await CustomerBrowser(zf).consent(
            await create_connect_link(zf, await create_shop_app(zf, "mcp_oauth")), provider
        )
        [installation] = (await zf.org.get("/installations"))["data"]
        target = await zf.services.stores.installations.get_target(zf.scope, installation["id"])
        provider.seconds = 0.05
        for renewals in 1, 2, 3:
            rejected = credentials.BearerCredential(provider.access_tokens[-1])
            bearers = await run_concurrently(
                [
                    partial(credentials.get_bearer, n.services, target, rejected)
                    for n in (zf, other) * 2
                ]
            )
            assert len(provider.refreshes) == renewals
            assert {bearer.token for bearer in bearers} == {provider.access_tokens[renewals]}
