"""`ToolServer`, which serves Python functions as MCP tools."""

import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal

import httpx2
import pytest
import trio
import trio.testing
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

import zupflow
from tests.support.loopback import reserve_port
from tests.support.mcp_sessions import create_mcp_session
from zupflow.adapters.outbound.pool import MAX_IDLE_SECONDS
from zupflow.core.formats.schemas import Schema
from zupflow.ports.tools import ToolRequest
from zupflow.testing import call
from zupflow.toolserver import ToolServer


@dataclass
class OrderItem:
    sku: str
    count: int = 1


@zupflow.tool(name="order", level="allow")
def place_order(
    who: zupflow.ToolContext,
    lines: list[OrderItem],
    due: date,
    speed: Literal["slow", "fast"] = "slow",
):
    """Place an order."""
    return {"for": who.user, "total": Decimal("9.90") * lines[0].count, "year": due.year}


ORDER = {"lines": [{"sku": "a", "count": 2}], "due": "2030-01-02"}


@pytest.fixture
async def tool_server(nursery):
    server = ToolServer([place_order])
    url = await nursery.start(server.serve)
    return create_mcp_session(nursery, url), server.token, url


async def test_schema_is_derived_from_type_annotations(tool_server):
    session, token, _ = tool_server
    (tool,) = await session.list_tools(token)
    assert (tool.name, tool.description) == ("order", "Place an order.")
    assert list(tool.input_schema["properties"]) == ["lines", "due", "speed"]
    schema = Schema(tool.input_schema)
    assert schema.find_error(ORDER) is None
    assert schema.find_error(ORDER | {"speed": "warp"}) and schema.find_error(
        ORDER | {"lines": [{}]}
    )


async def test_function_receives_typed_arguments_and_unforgeable_context(tool_server):
    session, token, _ = tool_server
    request = ToolRequest(name="order", arguments=ORDER, meta={"zupflow/user": "u-7"})
    result = await session.call(request, token)
    assert result.structured == {"for": "u-7", "total": "19.80", "year": 2030}
    forged = await session.call(ToolRequest(name="order", arguments=ORDER | {"who": [{}]}), token)
    assert forged.is_error and "who" in forged.content


@pytest.mark.parametrize("token", [None, "wrong"])
async def test_call_without_valid_token_is_unauthorized(tool_server, token):
    assert (
        await tool_server[0].call(ToolRequest(name="order", arguments=ORDER), token)
    ).unauthorized


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_official_client_lists_and_calls_tools(tool_server, mode):
    _, token, url = tool_server
    async with (
        httpx2.AsyncClient(
            headers={"authorization": f"Bearer {token}"}, trust_env=False, timeout=60
        ) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        assert [tool.name for tool in (await client.list_tools()).tools] == ["order"]
        assert (await client.call_tool("order", ORDER)).structured_content["year"] == 2030


async def test_harness_uses_the_same_schema_conversion_context_and_level(zf):
    @zupflow.tool
    def cancel_order(): ...

    app = await zf.app(place_order, cancel_order, shared=True)
    tools = {tool["name"]: tool for tool in (await zf.org.get(f"/apps/{app['id']}/tools"))["data"]}
    assert tools["order"]["input_schema"]["required"] == ["lines", "due"]
    assert (tools["order"]["level"], tools["cancel_order"]["level"]) == ("allow", "approve")
    zf.model.script(call("order", **ORDER), "Done.")
    await zf.run(await zf.agent(app), user="u-7")
    assert zf.model.turns[-1].messages[-1].content == '{"for":"u-7","total":"19.80","year":2030}'


async def test_server_listens_on_configured_port_and_reports_declared_levels(nursery, caplog):
    port = reserve_port()
    server = ToolServer([place_order], host="127.0.0.1", port=port)
    assert await nursery.start(server.serve) == f"http://127.0.0.1:{port}/mcp"
    assert server.tool_levels == {"levels": {"order": "allow"}, "repeatable": []}
    assert '{"levels":{"order":"allow"},"repeatable":[]}' in caplog.text


def test_invalid_tool_error_names_the_function():
    def spread(*things): ...

    with pytest.raises(TypeError, match=r"spread.*\*things"):
        ToolServer([spread])
    with pytest.raises(ValueError, match="Two tools are named order"):
        ToolServer([place_order, place_order])


def test_tool_decorator_imports_no_server_modules():
    code = "import sys, zupflow; zupflow.tool(lambda: 1); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"trio", "quart", "msgspec"} & set(modules)


async def test_idle_connection_stays_open_longer_than_zupflow_reuses_it(clock, nursery):
    port = httpx2.URL(await nursery.start(ToolServer([place_order]).serve)).port
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        await trio.testing.wait_all_tasks_blocked()
        clock.jump(2 * MAX_IDLE_SECONDS)
        await trio.testing.wait_all_tasks_blocked()
        await stream.send_all(b"POST /mcp HTTP/1.1\r\nhost: tools\r\n\r\n")
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 401")
