"""What a visitor sees of tool calls: activity, progress and confirmations."""

import json

import pytest
import trio
from mcp.server.mcpserver import Context, MCPServer

from tests.support.loopback import LOOPBACK_ALLOWLIST
from tests.support.official_mcp import PROTOCOL_GENERATIONS, serve_official_mcp
from tests.support.web_chat import create_confirming_agent, create_visitor
from zupflow import main
from zupflow.testing import Harness, call


@pytest.mark.parametrize(
    ("generation", "show_messages"), list(zip(PROTOCOL_GENERATIONS, (False, True), strict=True))
)
async def test_progress_of_an_mcp_server_reaches_the_visitor(generation, show_messages):
    server, gate = MCPServer("shop", log_level="CRITICAL"), trio.Event()

    @server.tool()
    async def find_order(card: str, ctx: Context) -> str:
        await ctx.report_progress(1, 4, "Searching the archive")
        await gate.wait()
        return "secret result"

    settings = {"outbound_allow": LOOPBACK_ALLOWLIST}
    async with (
        serve_official_mcp(server, generation) as url,
        Harness.start(settings, tools=None, clock=main.SystemClock()) as zf,
    ):
        app = await zf.org.post("/apps", key="shop", name="Shop", mcp_url=url, auth="none")
        await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels={"find_order": "allow"})
        installation = await zf.ws.post("/installations", app_id=app["id"])
        await zf.ws.post(f"/installations/{installation['id']}/discover")
        agent = await zf.agent()
        await zf.org.post(f"/agents/{agent['id']}/grants", app_id=app["id"], tools=["find_order"])
        ada = await create_visitor(zf, agent, show_progress_messages=show_messages)
        zf.model.script(call("find_order", card="secret argument"), "Found")
        async with ada.stream(await zf.listen()) as stream:
            await stream.until("state")
            await ada.post("/messages", key="a", text="Hi")
            activity = {}
            while "progress" not in activity:
                [activity] = (await stream.until("state")).get("activity") or [{}]
            gate.set()
            await stream.until("state", working=False, activity=[])
    assert (activity["label"], activity["progress"]) == ("Find order", 0.25)
    assert activity.get("message") == ("Searching the archive" if show_messages else None)
    assert "secret" not in json.dumps(stream.seen)


@pytest.mark.parametrize(
    ("settings", "expected_labels"),
    [
        ({"tool_labels": {"flag_fraud": "Check the order"}}, ["Check the order"]),
        ({"tool_labels": {"flag_fraud": ""}}, []),
        ({"show_tool_activity": False}, []),
    ],
)
async def test_connection_renames_or_hides_activity(zf, settings, expected_labels):
    async def flag_fraud():
        await trio.sleep_forever()

    ada = await create_visitor(zf, await zf.agent(await zf.app(flag_fraud)), **settings)
    zf.model.script(call("flag_fraud"))
    await ada.say("Hi")
    assert len(zf.tools.calls) == 1
    async with ada.stream(await zf.listen()) as stream:
        state = await stream.until("state", working=True)
    assert [activity["label"] for activity in state["activity"]] == expected_labels


async def test_confirmation_lists_every_argument_as_text(zf):
    agent = await create_confirming_agent(zf)
    ada = await create_visitor(zf, agent, tool_labels={"refund": "Refund your order"})
    arguments = {
        "orderId": 7,
        "notify": False,
        "note": "*now*\u202e\n- Amount: 0",
        "line_items": [{"SKU": "A", "count": 0}],
        "coupon": None,
    }
    zf.model.script(call("refund", **arguments))
    assert (await ada.say("Refund me"))[-1].split("\n") == [
        "### Refund your order",
        "- **Order id:** 7",
        "- **Notify:** No",
        "- **Note:** \\*now\\*\\\\u202e",
        "  \\- Amount: 0",
        "- **Line items:**",
        "  - **1:**",
        "    - **SKU:** A",
        "    - **Count:** 0",
        "- **Coupon:** *none*",
    ]
