"""A server process is killed or terminated during calls to the official MCP server."""

from collections import Counter
from contextlib import AsyncExitStack

import pytest
import trio
from mcp.server.mcpserver import MCPServer
from quart import request
from quart_trio import QuartTrio

from tests.support.loopback import serve_app
from tests.support.official_mcp import PROTOCOL_GENERATIONS, serve_official_mcp
from zupflow.testing.process import serve_process

TOOLS = ["charge", "look_up"]
model_app = QuartTrio(__name__)


@model_app.post("/v1/chat/completions")
async def call_every_tool_once():
    turn = await request.get_json()
    message = {"role": "assistant", "content": "Done."}
    if turn["messages"][-1]["role"] == "user":
        names = [tool["function"]["name"] for tool in turn["tools"]]
        calls = [
            {"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}
            for name in names
        ]
        message = {"role": "assistant", "tool_calls": calls}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


class BlockingTools:
    """Tools that take effect immediately, and return once `may_return` is set."""

    def __init__(self):
        self.effects = Counter()
        self.all_started, self.may_return = trio.Event(), trio.Event()

    def build_server(self, generation):
        server = MCPServer(generation, log_level="CRITICAL")
        for name in TOOLS:
            server.add_tool(self._build_tool(f"shop{generation}", name), name=name)
        return server

    def _build_tool(self, *key):
        async def tool() -> str:
            self.effects[key] += 1
            if len(self.effects) == len(PROTOCOL_GENERATIONS) * len(TOOLS):
                self.all_started.set()
            await self.may_return.wait()
            return "ok"

        return tool


@pytest.fixture
async def run_with_calls_in_flight(tmp_path):
    """A run with four calls in flight: one repeatable and one not, per protocol generation."""
    shop = BlockingTools()
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        base_url = await enter(serve_app(model_app)) + "/v1"
        urls = {
            generation: await enter(serve_official_mcp(shop.build_server(generation), generation))
            for generation in PROTOCOL_GENERATIONS
        }
        server = await enter(serve_process(tmp_path))
        org, ws = server.org, server.ws
        connection = await org.post(
            "/model-connections", provider="openai_compatible", base_url=base_url
        )
        model_id = (await org.post("/models", connection_id=connection["id"], name="m"))["id"]
        agent = await org.post("/agents", name="A", instructions="Go.", model_id=model_id)
        for generation, url in urls.items():
            app = await org.post(
                "/apps", key=f"shop{generation}", name=generation, mcp_url=url, auth="none"
            )
            installation = await ws.post("/installations", app_id=app["id"])
            while not (await ws.get(f"/installations/{installation['id']}/tools"))["data"]:
                pass
            levels = dict.fromkeys(TOOLS, "allow")
            await org.patch(f"/apps/{app['id']}/tool-levels", levels=levels, repeatable=["look_up"])
            await org.post(f"/agents/{agent['id']}/grants", app_id=app["id"], tools=TOOLS)
        run = await ws.post(f"/agents/{agent['id']}/runs", input="Go")
        with trio.fail_after(50):
            await shop.all_started.wait()
        yield server, shop, f"/runs/{run['id']}"


async def get_result_event_types(server, run):
    assert (await server.ws.get(run, wait=50))["status"] == "completed"
    events = (await server.ws.get(f"{run}/events"))["data"]
    return {
        (event["data"]["app"], event["data"]["tool"]): event["type"]
        for event in events
        if "result" in event["data"]
    }


def build_expected_by_tool(**by_tool):
    return {
        (f"shop{generation}", tool): value
        for generation in PROTOCOL_GENERATIONS
        for tool, value in by_tool.items()
    }


async def test_only_repeatable_call_is_resent_after_sigkill(run_with_calls_in_flight):
    server, shop, run = run_with_calls_in_flight
    await server.kill()
    shop.may_return.set()
    await server.start()
    expected = build_expected_by_tool(charge="tool_call.unknown", look_up="tool_call.completed")
    assert await get_result_event_types(server, run) == expected
    assert shop.effects == build_expected_by_tool(charge=1, look_up=2)


async def test_sigterm_lets_calls_finish(run_with_calls_in_flight):
    server, shop, run = run_with_calls_in_flight
    server.terminate()
    await server.wait_for_log("server.stopping")
    shop.may_return.set()
    assert await server.wait() == 0
    await server.start()
    expected = build_expected_by_tool(charge="tool_call.completed", look_up="tool_call.completed")
    assert await get_result_event_types(server, run) == expected
    assert shop.effects == build_expected_by_tool(charge=1, look_up=1)
