"""The MCP client against a server built with the official package."""

from typing import Annotated

import pytest
import trio
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

from tests.support.loopback import LOOPBACK_ALLOWLIST
from tests.support.mcp_sessions import create_mcp_session
from tests.support.official_mcp import PROTOCOL_GENERATIONS, serve_official_mcp
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.core.tools.outcomes import NotExecuted
from zupflow.ports.outbound import Request
from zupflow.ports.tools import ToolRequest


@pytest.fixture
def shop():
    return MCPServer("shop", log_level="CRITICAL")


def build_mirrored_type(kind, name):
    return Annotated[kind, Field(json_schema_extra={"x-mcp-header": name})]


@pytest.mark.parametrize("zone", ["eu west", "", " padded", "Zürich\n", "=?base64?eA==?="])
async def test_annotated_arguments_are_mirrored_in_headers(shop, nursery, zone):
    @shop.tool()
    async def route(
        zone: build_mirrored_type(str, "Zone"),
        fast: build_mirrored_type(bool, "Fast"),
        tries: build_mirrored_type(int, "Tries") = 1,
    ) -> str:
        return zone

    async with serve_official_mcp(shop, "2026", requests := []) as url:
        session = create_mcp_session(nursery, url)
        (tool,) = await session.list_tools(None)
        arguments = {"zone": zone, "fast": True}
        request = ToolRequest(name="route", arguments=arguments, input_schema=tool.input_schema)
        assert (await session.call(request, None)).content == zone
    assert len(requests) == 3
    assert requests[-1][1]["mcp-param-fast"] == "true" and "mcp-param-tries" not in requests[-1][1]


@pytest.mark.parametrize("generation", PROTOCOL_GENERATIONS)
async def test_meta_is_sent_and_notifications_may_precede_result(shop, nursery, generation):
    @shop.tool()
    async def whoami(ctx: Context) -> str:
        await ctx.report_progress(1, 2)
        return ctx.request_context.meta["zupflow/user"]

    async with serve_official_mcp(shop, generation) as url:
        meta = {"zupflow/user": "u-7", "progressToken": 1}
        request = ToolRequest(name="whoami", arguments={}, meta=meta)
        assert (await create_mcp_session(nursery, url).call(request, None)).content == "u-7"


async def test_expired_session_is_reopened_once_for_concurrent_calls(shop, nursery):
    runs = []

    @shop.tool()
    async def count() -> None:
        runs.append(1)

    async with serve_official_mcp(shop, "2025", requests := []) as url:
        session = create_mcp_session(nursery, url)
        await session.open(None)
        delete_request = Request(
            "DELETE", url, {"mcp-session-id": requests[-1][1]["mcp-session-id"]}
        )
        assert (await SafeHttpClient(LOOPBACK_ALLOWLIST).send(delete_request)).status == 200
        async with trio.open_nursery() as callers:
            for _ in range(5):
                callers.start_soon(session.call, ToolRequest(name="count", arguments={}), None)
    assert len(runs) == 5
    assert len({headers.get("mcp-session-id") for _, headers in requests} - {None}) == 2


@pytest.mark.parametrize("generation", PROTOCOL_GENERATIONS)
async def test_cancelling_a_call_stops_the_tool(shop, nursery, generation):
    stopped, caller = trio.Event(), trio.CancelScope()

    @shop.tool()
    async def hang() -> None:
        try:
            caller.cancel()
            await trio.sleep_forever()
        finally:
            stopped.set()

    async with serve_official_mcp(shop, generation) as url:
        with caller:
            await create_mcp_session(nursery, url).call(
                ToolRequest(name="hang", arguments={}), None
            )
        await stopped.wait()


async def test_unreachable_server_yields_transient_not_executed(nursery):
    with trio.socket.socket() as unlistening_socket:
        await unlistening_socket.bind(("127.0.0.1", 0))
        session = create_mcp_session(
            nursery, f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}/mcp"
        )
        outcome = await session.call(ToolRequest(name="any", arguments={}), None)
    assert isinstance(outcome, NotExecuted) and outcome.transient
