import pytest
from mcp.server.mcpserver import MCPServer

from conformance.tools import TOKEN, ToolPortSuite
from tests.support.mcp_sessions import build_target, create_mcp_session
from tests.support.official_mcp import PROTOCOL_GENERATIONS, serve_official_mcp
from zupflow.testing.tools import FakeTools
from zupflow.toolserver import ToolServer


class TestFakeTools(ToolPortSuite):
    @pytest.fixture
    def session(self, desk):
        tools = FakeTools()
        for function in desk.functions:
            tools.add("shop", function)
        return tools.session(build_target())


class TestMcpWithTheOfficialServer(ToolPortSuite):
    @pytest.fixture(
        params=[
            (generation, plain) for generation in PROTOCOL_GENERATIONS for plain in (False, True)
        ],
        ids=str,
    )
    async def session(self, request, desk, nursery):
        generation, plain = request.param
        server = MCPServer("shop", log_level="CRITICAL")
        for function in desk.functions:
            server.add_tool(function)
        async with serve_official_mcp(server, generation, json_response=plain) as url:
            yield create_mcp_session(nursery, url)


class TestMcpWithOurServer(ToolPortSuite):
    @pytest.fixture
    async def session(self, desk, nursery):
        return create_mcp_session(
            nursery, await nursery.start(ToolServer(desk.functions, TOKEN).serve)
        )
