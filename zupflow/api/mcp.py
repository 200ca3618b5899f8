"""The MCP server that offers each of a workspace's agents as a tool."""

from collections.abc import AsyncGenerator
from urllib.parse import quote, unquote_to_bytes

from quart import Response, request

from zupflow.api.framework import sse
from zupflow.api.framework.routing import WS, Routes, build_json_response
from zupflow.core.errors import UnavailableError, ZupflowError
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.core.runs.agent_tools import McpQuery, format_agent_tool, format_run_result
from zupflow.core.runs.records import SETTLED_STATUSES, Run
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools import mcp_server
from zupflow.core.tools.mcp_server import McpRequest, RequestId
from zupflow.core.tools.outcomes import ToolResult
from zupflow.services.context import Services
from zupflow.services.runs import agent_tools, watching

routes = Routes("mcp")
WAIT_SECONDS = 50  # below the 60 s after which many MCP clients abandon a call
RECONNECT_MILLISECONDS = 3000  # Clients try twice, so this must cover half of a restart.


@routes.post(f"{WS}/mcp", role="developer")
async def handle_mcp_request(
    services: Services, caller: Caller, body: McpRequest, query: McpQuery
) -> Json | Response:
    """Answer one MCP message. Each agent is a tool, and a call starts a run for `user`."""
    if body.id is None:
        return Response(b"", 202)
    if body.method == "tools/call":
        return await _call_agent(services, caller, body, query.user)
    result = mcp_server.answer_lifecycle_request(body, "zupflow")
    if body.method == "tools/list":
        agents = await agent_tools.list_agent_tools(services, caller.scope)
        result = mcp_server.format_tool_list([format_agent_tool(*item) for item in agents.items()])
    if result is not None:
        return mcp_server.build_result_message(body.id, result)
    return build_json_response(*mcp_server.reject_method(body))


@routes.get(f"{WS}/mcp", role="developer")
async def resume_mcp_call(services: Services, caller: Caller, query: McpQuery) -> Response:
    """Resume the response to an MCP tool call after `Last-Event-ID`. Without it, respond 405."""
    run_id, _, encoded_request_id = request.headers.get("last-event-id", "").partition("/")
    if not encoded_request_id:
        return Response(b"", 405, {"Allow": "POST"})
    request_id: RequestId = json_codec.decode(unquote_to_bytes(encoded_request_id), RequestId)  # type: ignore[arg-type]
    run = await agent_tools.get_run(services, caller.scope, run_id, query.user)
    return sse.build_caller_response(
        services, caller, _stream_result(services, caller.scope, run, request_id)
    )


async def _call_agent(
    services: Services, caller: Caller, message: McpRequest, user: str | None
) -> Json | Response:
    agent = (await agent_tools.list_agent_tools(services, caller.scope)).get(message.params.name)
    if not agent:
        text = "No agent has this tool name. List the tools again."
        return mcp_server.build_error_message(message.id, mcp_server.INVALID_PARAMS, text)
    try:
        run = await agent_tools.start_run(services, caller, agent, message.params, user)
    except UnavailableError:
        raise
    except ZupflowError as error:  # As a tool result, it reaches the calling model.
        result = mcp_server.format_tool_result(ToolResult(error.message, is_error=True))
        return mcp_server.build_result_message(message.id, result)
    if sse.is_stream_requested() and not message.is_stateless:
        return sse.build_caller_response(
            services, caller, _stream_result(services, caller.scope, run, message.id)
        )
    run = await _wait_for_run(services, caller.scope, run)
    return mcp_server.build_result_message(message.id, format_run_result(run))


async def _stream_result(
    services: Services, scope: Scope, run: Run, request_id: RequestId
) -> AsyncGenerator[bytes, None]:
    """Yield an event ID from which any node can resume the call, and then the response."""
    event_id = f"{run.id}/{quote(json_codec.encode(request_id))}"
    yield f"id: {event_id}\nretry: {RECONNECT_MILLISECONDS}\ndata:\n\n".encode()
    run = await _wait_for_run(services, scope, run)
    if run.status in SETTLED_STATUSES or not services.closing.is_set():
        response = mcp_server.build_result_message(request_id, format_run_result(run))
        yield sse.encode_frame("message", response)


async def _wait_for_run(services: Services, scope: Scope, run: Run) -> Run:
    try:
        return await watching.wait_for_run(services, scope, run.id, WAIT_SECONDS)
    except UnavailableError:
        return run  # After a 503, the client might start the run again.
