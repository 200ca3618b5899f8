"""Communication between nodes, and their behavior when it fails."""

import os
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest
import trio

from conformance.jobs import claim_job
from tests.support.loopback import reserve_port
from tests.support.nodes import (
    run_concurrently,
    start_additional_node,
    start_first_node,
    wait_until,
)
from tests.support.postgres import UNPRIVILEGED
from tests.support.rows import count_rows, read_export_archive
from tests.support.runs import Gate, look_up, refund
from zupflow.core.jobs import NewJob
from zupflow.core.scope import SYSTEM
from zupflow.services.runs import watching
from zupflow.testing import call


@pytest.fixture
async def zf(postgres_url):
    """A node that polls once an hour, so that only a notification can wake another node."""
    async with start_first_node(postgres_url) as harness:
        yield harness


async def test_notifications_of_any_size_reach_other_nodes_once_and_in_order(zf):
    sent = [b"same", b"same", os.urandom(100_000), b"", *(b"%d" % n for n in range(2000)), b"end"]
    local_payloads, misrouted_payloads = [], []
    arrivals, arrived = trio.open_memory_channel(len(sent) + 1)
    async with start_additional_node(zf) as other:
        with ExitStack() as stack:
            for bus, scope, topic, listener in [
                (zf.services.bus, zf.scope, "topic", local_payloads.append),
                (other.services.bus, zf.scope, "topic", arrivals.send_nowait),
                (other.services.bus, zf.scope.shared, "topic", misrouted_payloads.append),
                (other.services.bus, SYSTEM, watching.CLOSING_TOPIC, misrouted_payloads.append),
            ]:
                stack.enter_context(bus.subscribe(scope, topic, listener))
            zf.services.bus.publish(SYSTEM, watching.CLOSING_TOPIC, b"")
            for payload in sent:
                zf.services.bus.publish(zf.scope, "topic", payload)
            assert local_payloads == sent
            assert [await arrived.receive() for _ in sent] == sent
            other.services.bus.publish(zf.scope, "topic", b"reply")

            async def has_reply():
                return b"reply" in local_payloads

            await wait_until(has_reply)
    assert (local_payloads, misrouted_payloads) == ([*sent, b"reply"], [])


async def test_cache_deletion_reaches_other_nodes(zf):
    async with start_additional_node(zf) as other:
        other_cache = other.services.cache
        for scope, key in (zf.scope, "gone"), (zf.scope, "kept"), (SYSTEM, "gone too"):
            await other_cache.put(scope, key, b"old", 3600)
        await zf.services.cache.delete(zf.scope, "gone")
        await zf.services.cache.delete_scope(SYSTEM)

        async def are_deleted():
            return not await other_cache.get(zf.scope, "gone") and not await other_cache.get(
                SYSTEM, "gone too"
            )

        await wait_until(are_deleted)
        assert await other_cache.get(zf.scope, "kept") == b"old"


async def test_api_node_wakes_streams_and_cancels_a_workers_run(zf):
    gate = Gate("A live answer.")
    agent = await zf.agent(await zf.app(refund, level="approve"))
    async with start_additional_node(zf, "api") as api:
        zf.model.script(call("refund", order=1), gate.slow)
        run = await api.ws.post(f"/agents/{agent['id']}/runs?wait=50", input="Hi")
        call_id = run["pending_approvals"][0]["call_id"]
        await api.ws.post(f"/runs/{run['id']}/approvals", call_id=call_id, decision="approved")
        streamed_events = []
        async for batch in watching.stream_run_events(api.services, zf.scope, run["id"], 0):
            streamed_events += batch
            gate.opened.set()
        assert "".join(getattr(event, "text", "") for event in streamed_events) == "A live answer."
        assert streamed_events[-1].type == "run.completed"

        gate = Gate()
        zf.model.script(gate.slow)
        run = await api.ws.post(f"/agents/{agent['id']}/runs", input="Hi")

        async def has_call_count(number):
            return gate.inside == number

        await wait_until(lambda: has_call_count(1))
        await api.ws.post(f"/runs/{run['id']}/cancel")
        await wait_until(lambda: has_call_count(0), 8)  # before the next lease extension


@pytest.mark.parametrize("role", ["api", "gateway", "worker"])
async def test_node_role_limits_its_routes_and_actors(zf, role):
    async with start_additional_node(zf, role) as node:
        paths = (await node.http.get("/openapi.json")).json()["paths"]
        assert (await node.http.get("/ready")).is_success
        assert (await node.ws.request("GET", "/runs")).is_success == (role == "api")
        assert any(path.startswith("/webhook/") for path in paths) == (role == "gateway")
        assert (node.node.actors is not None) == (role == "worker")


async def test_node_with_a_fast_clock_claims_no_valid_lease(zf):
    class FastClock:
        def now(self):
            return time.time() + 86_400

    await zf.services.queue.enqueue(NewJob(zf.scope, "test"))
    job = await claim_job(zf.services.queue, "test", 600)
    async with start_additional_node(zf, clock=FastClock()) as other:
        assert await claim_job(other.services.queue, "test", 600) is None
    await zf.services.queue.complete(job)


async def test_requests_get_503_during_an_outage_and_work_resumes_after_it(zf, cluster):
    gate = Gate()
    zf.model.script(call("slow"), "Done.")
    agent = await zf.agent(await zf.app(gate.slow))
    start = f"/agents/{agent['id']}/runs"
    run = await zf.ws.post(start, input="Hi")

    async def is_calling():
        return gate.inside

    async def is_ready():
        return (await zf.http.get("/ready")).is_success

    await wait_until(is_calling)
    async with start_additional_node(zf, "api") as api:
        await trio.to_thread.run_sync(cluster.stop)
        try:
            gate.opened.set()
            assert (await zf.http.get("/health")).status_code == 200
            for response in [
                await zf.http.get("/ready"),
                await zf.ws.request("GET", "/runs"),
                await zf.ws.request("POST", start, json={"input": "Hi"}),
            ]:
                assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
                assert cluster.password not in response.text
        finally:
            await trio.to_thread.run_sync(cluster.start)
        await wait_until(is_ready)
        assert (await zf.ws.get(f"/runs/{run['id']}", wait=50))["output"] == "Done."
        events = await zf.events(run)
        assert [event["type"] for event in events].count("tool_call.completed") == 1

        received = []

        async def is_notification_delivered():
            api.services.bus.publish(zf.scope, "topic", b"")
            return received

        with zf.services.bus.subscribe(zf.scope, "topic", received.append):
            await wait_until(is_notification_delivered)


async def test_terminated_idle_connections_fail_no_request(zf, cluster):
    await run_concurrently([lambda: zf.ws.get("/runs")] * 5)
    with cluster.connect_as_superuser(zf.settings.database) as session:
        session.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND usename = 'zupflow'"
        )
    assert (await zf.ws.get("/runs"))["data"] == []
    assert await zf.workspace()


@contextmanager
def start_transaction_pooler(cluster, url):
    """Run PgBouncer with a pool so small that clients keep switching server sessions."""
    program, port, directory = "/usr/sbin/pgbouncer", reserve_port(), cluster.directory
    if not os.path.exists(program):
        pytest.skip("PgBouncer is not installed. On Debian: apt install pgbouncer")
    (directory / "users").write_text(f'"zupflow" "{cluster.password}"\n')
    (directory / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={cluster.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
        "default_pool_size = 3\nserver_round_robin = 1\n"
        "log_connections = 0\nlog_disconnections = 0\n"
    )
    options = {"cwd": directory, "stderr": subprocess.PIPE, "text": True, **UNPRIVILEGED}
    with subprocess.Popen([program, "pgbouncer.ini"], **options) as pooler:
        try:
            assert any("process up" in line for line in pooler.stderr)
            yield url.replace(f":{cluster.port}/", f":{port}/")
        finally:
            pooler.kill()


async def test_runs_and_key_revocation_work_behind_a_transaction_pooler(cluster, postgres_url):
    with start_transaction_pooler(cluster, postgres_url) as url:
        async with (
            start_first_node(url, poll_seconds=0.1) as zf,
            start_additional_node(zf, "api") as api,
        ):
            zf.model.script(call("look_up", order=1), "Done.")
            agent = await zf.agent(await zf.app(look_up))
            path = f"/agents/{agent['id']}/runs?wait=50"
            runs = await run_concurrently([lambda: api.ws.post(path, input="Hi")] * 20)
            assert [run["output"] for run in runs] == ["Done."] * 20
            assert len(zf.tools.calls) == 20

            key = await zf.org.post("/api-keys", name="Brief", role="viewer")
            api.ws.key = key["secret"]
            await api.ws.get("/runs")
            await zf.org.delete(f"/api-keys/{key['id']}")

            async def is_unauthenticated():
                return (await api.ws.request("GET", "/runs")).status_code == 401

            await wait_until(is_unauthenticated, 15)


async def test_export_written_by_a_worker_is_downloadable_from_any_node(postgres_url):
    async with (
        start_first_node(postgres_url, objects_dir=None) as zf,
        start_additional_node(zf, "api") as api,
    ):
        path = f"/exports/{(await api.ws.post('/exports'))['id']}"

        async def is_written():
            return (await api.ws.get(path))["status"] == "completed"

        await wait_until(is_written)
        archive = await api.ws.request("GET", f"{path}/download")
        assert read_export_archive(archive.content)["workspaces"][0]["id"] == zf.scope.workspace_id
        assert await count_rows(zf, "object_parts") == 1
