"""`zupflow serve --workers`, with real processes."""

import os
import signal
import socket
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import httpx
import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from tests.postgres.test_three_nodes import create_charging_agent, create_model_app
from tests.support.loopback import serve_app
from tests.support.nodes import wait_until
from tests.support.postgres import build_postgres_settings
from zupflow import main
from zupflow.adapters import postgres
from zupflow.core.errors import StartupError
from zupflow.core.settings import Settings
from zupflow.main.workers import serve_workers
from zupflow.services.runs.watching import list_all_events
from zupflow.services.tenancy.organizations import initialize_organization
from zupflow.tasks import open_background_nursery
from zupflow.testing.process import ServerProcess, serve_process
from zupflow.toolserver import ToolServer

METRICS_TOKEN = "metrics-token-for-tests"
TIMEOUT_SECONDS = 120


class TwoWorkers:
    """A server whose agent calls one tool, which `stop_during_tool_call` holds in flight."""

    def __init__(self, server, tool, services, agent):
        self.server, self.tool, self.services = server, tool, services
        self.runs_path = f"{server.ws.path}/agents/{agent['id']}/runs"

    async def start_run(self, http, wait):
        headers = {"Authorization": f"Bearer {self.server.ws.key}"}
        body, query = {"input": "Hello"}, {"wait": wait}
        return (await http.post(self.runs_path, json=body, params=query, headers=headers)).json()

    async def stop_during_tool_call(self, signal_number):
        """Assert that the port closes first, and that the call finishes before all workers exit."""
        server, self.tool.released = self.server, trio.Event()
        self.tool.started = trio.Event()
        async with httpx.AsyncClient(base_url=server.url, timeout=60, trust_env=False) as http:
            run = await self.start_run(http, 0)
        await self.tool.started.wait()
        server.process.send_signal(signal_number)
        await wait_until(partial(is_port_closed, server.url), TIMEOUT_SECONDS)
        self.tool.released.set()
        status = await server.wait()  # It returns when every process has closed the output pipe.
        scope = await self.services.stores.workspaces.find_scope(run["workspace_id"])
        events = await list_all_events(self.services, scope, run["id"])
        assert "tool_call.completed" in [event.type for event in events]
        assert not find_logs(server, "printed") and not find_logs(server, "worker.killed")
        return status


class BlockableTool:
    def __init__(self):
        self.started, self.released = trio.Event(), trio.Event()
        self.released.set()

    async def charge(self) -> str:
        self.started.set()
        await self.released.wait()
        return "charged"


@pytest.fixture
async def workers(tmp_path, postgres_url, nursery):
    settings, tool = build_postgres_settings(postgres_url), BlockableTool()
    async with (
        main.open_node(Settings(**settings), role=None) as node,
        serve_app(create_model_app()) as model_url,
        serve_process(
            *(tmp_path, "--workers", "2"),
            credentials=await initialize_organization(node.services, "sandbox"),
            metrics_token=METRICS_TOKEN,
            shutdown_seconds=TIMEOUT_SECONDS,
            **settings,
        ) as server,
    ):
        tools = ToolServer([tool.charge])
        agent = await create_charging_agent(server.org, nursery, tools, model_url)
        yield TwoWorkers(server, tool, node.services, agent)


def find_logs(server, action):
    return [record for record in server.logs if record["action"] == action]


def list_worker_pids(server):
    return [record["pid"] for record in find_logs(server, "worker.started")]


async def wait_for_log_count(server, action, count):
    async def has_count():
        return len(find_logs(server, action)) >= count

    await wait_until(has_count, TIMEOUT_SECONDS)


async def wait_for_metrics(http, **expected):
    async def has_expected_values():
        response = await http.get("/metrics", headers={"Authorization": f"Bearer {METRICS_TOKEN}"})
        families = text_string_to_metric_families(response.text if response.is_success else "")
        values = {sample.name: sample.value for family in families for sample in family.samples}
        return all(values.get(f"zupflow_{name}") == value for name, value in expected.items())

    await wait_until(has_expected_values, TIMEOUT_SECONDS)


@contextmanager
def suspend_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@asynccontextmanager
async def connect_to_other_worker(server, excluded_pid):
    """Yield a client whose one connection the worker `excluded_pid` cannot have accepted."""
    limits = httpx.Limits(max_connections=1, keepalive_expiry=None)
    async with httpx.AsyncClient(
        base_url=server.url, limits=limits, timeout=TIMEOUT_SECONDS, trust_env=False
    ) as http:
        with suspend_process(excluded_pid):
            assert (await http.get("/health")).is_success
        yield http


async def is_port_closed(url):
    try:
        socket.create_connection(("127.0.0.1", httpx.URL(url).port)).close()
    except ConnectionError:
        return True
    return False


@pytest.mark.timeout(300)
async def test_workers_share_a_port_sum_their_metrics_restart_and_drain(workers):
    server = workers.server
    pids = list_worker_pids(server)
    async with (
        connect_to_other_worker(server, pids[0]) as first_client,
        connect_to_other_worker(server, pids[1]) as second_client,
    ):
        for http in (first_client, second_client) * 3:
            assert (await workers.start_run(http, 55))["status"] == "completed"
        for http in (first_client, second_client):
            await wait_for_metrics(http, runs_total=6, workers=2, worker_restarts_total=0)

    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    await wait_for_log_count(server, "worker.exited", 2)
    async with httpx.AsyncClient(base_url=server.url, timeout=60, trust_env=False) as http:
        await wait_for_metrics(http, runs_total=6, workers=2, worker_restarts_total=2)

    assert await workers.stop_during_tool_call(signal.SIGINT) == 0
    assert [len(find_logs(server, f"server.{s}")) for s in ("started", "stopping")] == [1, 1]


@pytest.mark.timeout(300)
async def test_workers_drain_and_exit_when_their_parent_is_killed(workers):
    assert await workers.stop_during_tool_call(signal.SIGKILL) == -signal.SIGKILL


async def test_worker_that_cannot_start_fails_the_command_once(postgres_url, monkeypatch, capfd):
    monkeypatch.setenv("ZUPFLOW_DATABASE", postgres_url)
    monkeypatch.setenv("ZUPFLOW_SECRET_KEY", "")  # Only the workers read the environment.
    settings = Settings(**build_postgres_settings(postgres_url), listen="127.0.0.1:0")
    with pytest.raises(ExceptionGroup) as raised:
        await serve_workers(settings, "all", 2)
    assert raised.group_contains(StartupError, match="set ZUPFLOW_SECRET_KEY")
    assert capfd.readouterr().err == ""


async def test_workers_on_sqlite_are_rejected_before_anything_is_created(tmp_path):
    async with open_background_nursery() as nursery, httpx.AsyncClient() as http:
        server = ServerProcess(nursery, http, {"database": tmp_path / "zupflow.db"}, ())
        with pytest.raises(StartupError, match="Error: --workers 2 needs PostgreSQL"):
            await server.run_command("serve", "--workers", "2")
    assert not os.listdir(tmp_path)


def test_more_workers_than_the_database_has_connections_for_logs_a_warning(postgres_url, caplog):
    check = partial(postgres.warn_if_connections_exceed_limit, postgres_url)
    check(6)
    assert not caplog.records
    check(7)
    assert [record.fields["required"] for record in caplog.records] == [98]
