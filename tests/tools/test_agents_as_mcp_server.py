"""A workspace's agents as an MCP server, called by the official client over a socket."""

from contextlib import asynccontextmanager

import httpx2
import pytest
import trio
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.runs import Gate, refund
from zupflow.testing import Harness, call

parametrize_modes = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture
async def live():
    async with Harness.start() as zf:
        zf.url = await zf.listen()
        yield zf


@asynccontextmanager
async def connect_client(zf, mode="auto", user="u1"):
    headers = {"Authorization": f"Bearer {zf.ws.key}"}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
        url = f"{zf.url}{zf.ws.path}/mcp?user={user}"
        async with Client(streamable_http_client(url, http_client=http), mode=mode) as client:
            yield client


async def list_runs(zf):
    return (await zf.ws.get("/runs"))["data"]


@parametrize_modes
async def test_each_agent_is_a_tool_and_a_session_continues(live, mode):
    await live.agent(name="Order help", description="Answers questions about orders.")
    unnamed = [await live.agent(name=name) for name in ("客服", "a b", "a.b")]
    live.model.script(lambda turn: f"{len(turn.messages)} messages.")

    async with connect_client(live, mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        first = await client.call_tool("Order_help", {"input": "Hi", "session_id": ""})
        session_id = first.structured_content["session_id"]
        second = await client.call_tool("Order_help", {"input": "More", "session_id": session_id})

    assert set(tools) == {"Order_help", *(agent["id"] for agent in unnamed)}
    assert tools["Order_help"].description == "Answers questions about orders."
    assert (first.content[0].text, second.content[0].text) == ("1 messages.", "3 messages.")
    assert [(run["session_id"], run["user"]) for run in await list_runs(live)] == [
        (session_id, "u1")
    ] * 2


async def test_result_is_fetched_by_run_id_after_an_approval(live):
    live.model.script(call("refund", order=7), "Refunded.")
    await live.agent(await live.app(refund, level="approve"))

    async with connect_client(live) as client:
        waiting = await client.call_tool("Assistant", {"input": "Refund 7"})
        (run,) = await list_runs(live)
        assert "approval to use refund" in waiting.content[0].text
        await live.decide(run)
        result = await client.call_tool("Assistant", {"input": "-", "run_id": run["id"]})

    assert result.content[0].text == "Refunded."
    assert (len(live.tools.calls), len(await list_runs(live))) == (1, 1)


async def test_arguments_cannot_reach_another_users_or_the_apis_runs(live):
    agent = await live.agent()
    api_run = await live.run(agent, session_id="s1", user="u1")
    async with connect_client(live, user="u2") as client:
        other = (await client.call_tool("Assistant", {"input": "Hi"})).structured_content

    async with connect_client(live) as client:
        for arguments in (
            {"run_id": api_run["id"]},
            {"run_id": other["run_id"]},
            {"session_id": "s1"},
            {"session_id": other["session_id"]},
            {"user": "u2"},
            {"input": " "},
        ):
            assert (await client.call_tool("Assistant", {"input": "Hi"} | arguments)).is_error
    assert len(await list_runs(live)) == 2


async def test_repeated_call_id_returns_the_first_run_after_a_restart(live):
    await live.agent()
    results = []
    for _ in range(2):
        async with connect_client(live) as client:
            meta = {"zupflow/call_id": "c1"}
            results.append(await client.call_tool("Assistant", {"input": "Hi"}, meta=meta))
        await live.restart()
        live.url = await live.listen()
    assert results[0].structured_content == results[1].structured_content
    assert len(await list_runs(live)) == 1


@pytest.mark.parametrize("gracefully", [False, True])
async def test_handshake_client_resumes_a_call_across_a_restart(live, monkeypatch, gracefully):
    monkeypatch.setattr("zupflow.api.mcp.RECONNECT_MILLISECONDS", 0)
    gate, is_listening, stream_opened = Gate("Done."), trio.Event(), trio.Event()
    live.model.script(gate.slow, gate.slow)
    await live.agent()

    class RestartAwareTransport(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            if "last-event-id" in request.headers:
                await is_listening.wait()
                request.url = request.url.copy_with(port=httpx2.URL(live.url).port)
            response = await super().handle_async_request(request)
            if "event-stream" in response.headers.get("content-type", ""):
                stream_opened.set()
            return response

    async def restart_node():
        await stream_opened.wait()
        await live.settle()
        if gracefully:
            live.services.closing.set()
            await live.settle()
        await live.restart()
        gate.opened.set()
        live.url = await live.listen()
        is_listening.set()

    headers = {"Authorization": f"Bearer {live.ws.key}"}
    async with (
        httpx2.AsyncClient(headers=headers, transport=RestartAwareTransport()) as http,
        Client(
            streamable_http_client(f"{live.url}{live.ws.path}/mcp", http_client=http), mode="legacy"
        ) as client,
        trio.open_nursery() as nursery,
    ):
        await client.list_tools()
        nursery.start_soon(restart_node)
        result = await client.call_tool("Assistant", {"input": "Hi"})

    assert result.content[0].text == "Done."
    assert len(await list_runs(live)) == 1
