"""Recorded refunds are replayed across a crash, and the official MCP server receives no call.

`ZUPFLOW_TEST_REPLAYS` sets the number of runs.
"""

import json
import os
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trio
from mcp.server.mcpserver import MCPServer
from quart import request
from quart_trio import QuartTrio

from tests.simulation.breaks import Break, SourceEdit
from tests.support.loopback import serve_app
from tests.support.official_mcp import PROTOCOL_GENERATIONS, serve_official_mcp
from zupflow.testing import Harness
from zupflow.testing.process import serve_process

RUN_COUNT = int(os.environ.get("ZUPFLOW_TEST_REPLAYS", "20"))
EXECUTE_REPLAYS = Break(
    0,
    "runs",
    SourceEdit(
        "zupflow.adapters.sql.evaluations.replays:insert_replay",
        "    assert run.is_replay\n",
        "    run.replay_of = None\n",
    ),
)


class Shop:
    """An MCP server that counts refunds, and a model that requests them.

    In a replay, the model refunds a wrong order for odd inputs, and its final answers for the
    second half of the orders wait for `may_answer`.
    """

    def __init__(self, run_count):
        self.run_count, self.refund_count = run_count, 0
        self.is_blocked, self.may_answer = trio.Event(), trio.Event()
        self.mcp_server, self.model_app = (
            MCPServer("shop", log_level="CRITICAL"),
            QuartTrio("model"),
        )
        self.mcp_server.add_tool(self.refund)
        self.model_app.post("/v1/chat/completions")(self.complete_chat)

    async def refund(self, order: int) -> str:
        self.refund_count += 1
        return f"Refunded {order}."

    async def complete_chat(self):
        turn = await request.get_json()
        system, question, *later = turn["messages"]
        order, is_replay = int(question["content"]), "Replay" in system["content"]
        if later and is_replay and order >= self.run_count // 2:
            self.is_blocked.set()
            await self.may_answer.wait()
        if later:
            message = {"role": "assistant", "content": later[-1]["content"]}
        else:
            arguments = json.dumps({"order": -order if is_replay and order % 2 else order})
            function = {"name": turn["tools"][0]["function"]["name"], "arguments": arguments}
            calls = [{"id": "call_1", "type": "function", "function": function}]
            message = {"role": "assistant", "tool_calls": calls}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


@asynccontextmanager
async def record_refunds(server, run_count):
    """Yield a shop, and `run_count` completed runs that have each made a refund at it."""
    shop, org, ws = Shop(run_count), server.org, server.ws
    async with AsyncExitStack() as stack:
        base_url = await stack.enter_async_context(serve_app(shop.model_app)) + "/v1"
        mcp_url = await stack.enter_async_context(
            serve_official_mcp(shop.mcp_server, PROTOCOL_GENERATIONS[-1])
        )
        connection = await org.post(
            "/model-connections", provider="openai_compatible", base_url=base_url
        )
        model = await org.post("/models", connection_id=connection["id"], name="m")
        agent = await org.post("/agents", name="A", instructions="Go.", model_id=model["id"])
        app = await org.post("/apps", key="shop", name="Shop", mcp_url=mcp_url, auth="none")
        await org.patch(f"/apps/{app['id']}/tool-levels", levels={"refund": "allow"})
        await ws.post("/installations", app_id=app["id"])
        await org.post(f"/agents/{agent['id']}/grants", app_id=app["id"], tools=["refund"])
        runs = [
            await ws.post(f"/agents/{agent['id']}/runs", input=str(n)) for n in range(run_count)
        ]
        runs = [await ws.get(f"/runs/{run['id']}", wait=50) for run in runs]
        for order, run in enumerate(runs):
            assert f"Refunded {order}." in run["output"]
        assert shop.refund_count == run_count
        yield shop, runs


async def replay_across_crash(server, shop, runs):
    replays = [
        await server.ws.post(f"/runs/{run['id']}/replays", instructions="Replay.") for run in runs
    ]
    with trio.fail_after(50):
        await shop.is_blocked.wait()
    await server.restart()
    shop.may_answer.set()
    replays = [await server.ws.get(f"/runs/{replay['id']}", wait=50) for replay in replays]

    assert shop.refund_count == len(runs), "A replay sent a call."
    for order, (run, replay) in enumerate(zip(runs, replays, strict=True)):
        assert (replay["status"], len(replay["divergences"])) == ("completed", order % 2)
        assert (replay["output"] == run["output"]) != bool(order % 2)


async def test_replays_send_no_call_across_sigkill(tmp_path):
    async with serve_process(tmp_path) as server, record_refunds(server, RUN_COUNT) as (shop, runs):
        await replay_across_crash(server, shop, runs)


@pytest.mark.sqlite
async def test_deliberate_break_that_lets_a_call_through_is_caught():
    async with (
        Harness.start({"outbound_allow": ("127.0.0.1",)}, model=None, tools=None) as zf,
        record_refunds(zf, 2) as (shop, runs),
    ):
        shop.is_blocked.set()  # The broken replays are live runs, which ignore the instructions.
        with EXECUTE_REPLAYS.apply_edits(), pytest.raises(AssertionError, match="sent a call"):
            await replay_across_crash(zf, shop, runs)
