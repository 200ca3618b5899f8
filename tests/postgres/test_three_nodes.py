"""Three server processes under load survive kills, stalls, restarts and a database outage."""

import itertools
import re
import signal
from collections import Counter
from contextlib import AsyncExitStack, suppress

import httpx
import msgspec
import pytest
import trio
from quart import request
from quart_trio import QuartTrio

from tests.support.loopback import serve_app
from tests.support.nodes import run_concurrently, wait_until
from tests.support.postgres import build_postgres_settings
from tests.support.slack import FakeSlackApi
from zupflow.adapters.sql.runs import event_rows
from zupflow.testing.process import serve_process
from zupflow.tools import ToolContext
from zupflow.toolserver import ToolServer

SESSIONS, CHATS = 14, 3
RUN_CAPACITY, RUNS_OF_ONE_WORKSPACE = 5, 4  # on each node
TIMEOUT_SECONDS = 60


class CountingTool:
    """A tool that counts its calls, and can block them so that they are in flight at a failure."""

    def __init__(self):
        self.call_counts, self.blocked_count, self._open = Counter(), 0, None

    async def charge(self, context: ToolContext) -> str:
        self.call_counts[context.run_id] += 1
        if self._open is not None:
            self.blocked_count += 1
            await self._open.wait()
        return "charged"

    async def block_calls_on_every_node(self):
        async def are_all_nodes_full():
            return self.blocked_count >= 3 * RUNS_OF_ONE_WORKSPACE

        self.blocked_count, self._open = 0, trio.Event()
        await wait_until(are_all_nodes_full, TIMEOUT_SECONDS)

    def release_calls(self):
        self._open.set()
        self._open = None


async def create_charging_agent(org, nursery, tools, model_url):
    """Serve `tools` in `nursery`, and return an agent that may call their `charge`."""
    mcp = {"mcp_url": await nursery.start(tools.serve), "auth": "token", "token": tools.token}
    app = await org.post("/apps", key="shop", name="Shop", shared=True, **mcp)
    await org.patch(f"/apps/{app['id']}/tool-levels", levels={"charge": "allow"})
    connection = await org.post(
        "/model-connections", provider="openai_compatible", base_url=f"{model_url}/v1"
    )
    model = await org.post("/models", connection_id=connection["id"], name="echo")
    agent = await org.post("/agents", name="Clerk", instructions="Sell.", model_id=model["id"])
    await org.post(f"/agents/{agent['id']}/grants", app_id=app["id"], tools=["charge"])
    return agent


def create_model_app():
    """Return a model server that calls the tool once, and then echoes the user's input."""
    app = QuartTrio("model")

    @app.post("/v1/chat/completions")
    async def complete():
        request_body = await request.get_json()
        messages, reason = request_body["messages"], "stop"
        reply = {"content": [m for m in messages if m["role"] == "user"][-1]["content"]}
        if messages[-1]["role"] == "user":
            function = {"name": request_body["tools"][0]["function"]["name"], "arguments": "{}"}
            reply = {"tool_calls": [{"id": "c", "type": "function", "function": function}]}
            reason = "tool_calls"
        return {"choices": [{"message": {"role": "assistant", **reply}, "finish_reason": reason}]}

    return app


class LoadGenerator:
    """Clients that retry on the next node until a request is acknowledged."""

    def __init__(self, nodes, slack, agent, connection):
        self.nodes, self.slack, self.agent = nodes, slack, agent
        self.webhook = f"/webhook/slack/{connection['public_hash']}"
        self.runs, self.ended = [], {}  # the ids acknowledged, and the runs seen to end
        self.sent_texts = {f"U{number}": [] for number in range(CHATS)}
        self.stopping = False
        self._node_cycle = itertools.cycle(nodes)

    async def send_request(self, method, path, **options):
        while True:
            with suppress(httpx.TransportError):
                node = next(self._node_cycle)
                headers = {"Authorization": f"Bearer {node.ws.key}", **options.get("headers", {})}
                reply = await node.http.request(
                    method, path, **options | {"headers": headers, "timeout": 2}
                )
                if reply.status_code != 503:
                    return reply.raise_for_status()
            await trio.sleep(0.1)

    async def run_session(self, name):
        ws = self.nodes[0].ws.path
        for number in itertools.takewhile(lambda _: not self.stopping, itertools.count()):
            created = await self.send_request(
                "POST",
                f"{ws}/agents/{self.agent['id']}/runs",
                json={"input": f"{name} {number}", "session_id": name},
                headers={"Idempotency-Key": f"{name}-{number}"},
            )
            self.runs.append((run := created.json())["id"])
            while run["status"] in ("queued", "running"):
                run = (await self.send_request("GET", f"{ws}/runs/{run['id']}?wait=1")).json()
            assert run["output"] == f"{name} {number}", run["error"]
            self.ended[run["id"]] = run
            await trio.sleep(0.2)

    async def run_chat(self, user):
        while not self.stopping:
            text = f"m{len(self.sent_texts[user])}"
            await self.send_request(
                "POST", self.webhook, **self.slack.request(self.slack.message(text, user))
            )
            self.sent_texts[user].append(text)
            await trio.sleep(1.2)  # Replies are limited to one per second.

    def list_replies(self, user):
        return re.findall(r"\bm\d+", " ".join(self.slack.texts(f"D{user}")))

    async def wait_until_processed(self):
        """Wait until every run and message acknowledged so far has been processed."""
        runs, sent_texts = (
            set(self.runs),
            {user: set(texts) for user, texts in self.sent_texts.items()},
        )

        async def is_done():
            chats = all(texts <= set(self.list_replies(user)) for user, texts in sent_texts.items())
            return chats and runs <= set(self.ended)

        await wait_until(is_done, TIMEOUT_SECONDS)


@pytest.fixture
async def deployment(postgres_url, tmp_path, nursery):
    tool = CountingTool()
    tools = ToolServer([tool.charge])
    async with (
        FakeSlackApi.serve() as slack,
        serve_app(create_model_app()) as model_url,
        AsyncExitStack() as stack,
    ):
        settings = build_postgres_settings(postgres_url) | {"slack_api_url": slack.url}
        settings |= {"lease_seconds": 2, "poll_seconds": 0.5, "run_capacity": RUN_CAPACITY}
        nodes = []
        for _ in range(3):
            created = nodes[0].credentials if nodes else None
            nodes.append(
                await stack.enter_async_context(
                    serve_process(tmp_path, credentials=created, **settings)
                )
            )
        agent = await create_charging_agent(nodes[0].org, nursery, tools, model_url)
        connection = await nodes[0].ws.post(
            "/connections", provider="slack", credentials=slack.credentials, agent_ids=[agent["id"]]
        )
        yield nodes, tool, LoadGenerator(nodes, slack, agent, connection)


@pytest.mark.timeout(300)
async def test_nothing_acknowledged_is_lost_repeated_or_reordered(deployment, cluster):
    nodes, tool, load = deployment
    async with trio.open_nursery() as clients:
        for number in range(SESSIONS):
            clients.start_soon(load.run_session, f"s{number}")
        for user in load.sent_texts:
            clients.start_soon(load.run_chat, user)

        await tool.block_calls_on_every_node()
        await nodes[0].kill()
        tool.release_calls()
        assert await run_concurrently([nodes[0].start, load.wait_until_processed]) == [None, None]

        await tool.block_calls_on_every_node()
        nodes[1].process.send_signal(signal.SIGSTOP)
        tool.release_calls()
        await load.wait_until_processed()  # This needs the stopped node's leases to expire.
        nodes[1].process.send_signal(signal.SIGCONT)

        for node in nodes:
            node.terminate()
            assert await node.wait() == 0
            await node.start()

        await tool.block_calls_on_every_node()
        await trio.to_thread.run_sync(cluster.stop)
        tool.release_calls()
        try:
            await nodes[2].wait_for_log("database.unavailable")
        finally:
            await trio.to_thread.run_sync(cluster.start)
        load.stopping = True
    await load.wait_until_processed()

    assert {user: load.list_replies(user) for user in load.sent_texts} == load.sent_texts
    assert set(tool.call_counts.values()) == {1}
    with cluster.connect_as_superuser(nodes[0].env["ZUPFLOW_DATABASE"]) as session:
        stored = session.execute("SELECT id FROM runs WHERE session_id ~ '^s[0-9]+$'").fetchall()
        rows = session.execute(
            f"SELECT {event_rows.COLUMNS} FROM run_events ORDER BY run_id, sequence"
        )
        histories = {
            run_id: [msgspec.to_builtins(entry.event) for entry in event_rows.decode_rows(group)]
            for run_id, group in itertools.groupby(rows, lambda row: row[0])
        }
    assert sorted(run_id for (run_id,) in stored) == sorted(load.runs)
    outcomes = Counter()
    for run_id, events in histories.items():
        assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
        event_counts = Counter(event["type"] for event in events)
        assert (
            event_counts["run.completed"] == 1
            and event_counts["tool_call.completed"] <= tool.call_counts[run_id]
        )
        outcomes += event_counts
    # The calls that were in flight on the killed node and the stopped node.
    assert outcomes["tool_call.unknown"] >= 2 * RUNS_OF_ONE_WORKSPACE
    assert [line for node in nodes for line in node.logs if line.get("level") == "error"] == []
