"""A small MCP server for plain Python functions."""

import hmac
import logging
import secrets
from collections.abc import Callable, Iterable
from typing import Any

import trio
from quart import Response, request
from quart_trio import QuartTrio

from zupflow import loopback
from zupflow.core import limits
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.core.tools import mcp_server
from zupflow.core.tools.mcp_server import McpParams, McpRequest
from zupflow.core.tools.outcomes import ToolResult
from zupflow.function_tool import (
    FunctionTool,
    build_tool_levels,
    encode_exception,
    encode_result,
    index_tools,
)

_logger = logging.getLogger(__name__)


class ToolServer:
    """An MCP server. Synchronous functions run in threads, and `async` functions on trio.

    Args:
        functions: The tools.
        token: The bearer token that callers must send. By default it is generated.
        host: The address to listen on.
        port: The port to listen on. 0 selects a free one.
    """

    def __init__(
        self,
        functions: Iterable[Callable[..., Any]],
        token: str | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
    ) -> None:
        self.host, self.port = host, port
        self.token = token or secrets.token_urlsafe(32)
        self.tools = index_tools(functions)
        self.app = QuartTrio(__name__)
        self.app.config["MAX_CONTENT_LENGTH"] = limits.MAX_REQUEST_BYTES
        self.app.post("/mcp")(self._handle_request)

    @property
    def tool_levels(self) -> Json:
        """The decorators' `level` and `repeatable`, as a body for `PATCH …/tool-levels`."""
        return build_tool_levels(self.tools)

    async def serve(self, *, task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED) -> None:
        """Serve until cancelled, and pass the `mcp_url` to `task_status`."""
        self._warn_about_levels()
        async with trio.open_nursery() as nursery:
            url = await nursery.start(loopback.serve_app, self.app, self.host, self.port)
            task_status.started(f"{url}/mcp")

    def _warn_about_levels(self) -> None:
        """Warn that the decorators' levels need an admin: a tool server cannot relax policy."""
        options = {name: tool.options for name, tool in self.tools.items()}
        if names := [
            name
            for name, tool_options in options.items()
            if tool_options.level == "allow" or tool_options.repeatable
        ]:
            _logger.warning(
                "The `level` and `repeatable` of %s apply only once an admin sets them. "
                "Send this to PATCH /v1/organizations/{id}/apps/{id}/tool-levels: %s",
                ", ".join(names),
                json_codec.encode(self.tool_levels),
            )

    async def _handle_request(self) -> Response:
        authorization = request.headers.get("authorization", "")
        if not hmac.compare_digest(authorization.encode(), f"Bearer {self.token}".encode()):
            return Response("", 401, {"www-authenticate": "Bearer"})
        try:
            message = json_codec.decode(await request.data, McpRequest)
        except ValidationError as error:
            body = mcp_server.build_error_message(None, mcp_server.INVALID_REQUEST, error.message)
            return _build_response(body, 400)
        if message.id is None:
            return Response("", 202)
        result = mcp_server.answer_lifecycle_request(message, "zupflow-tools")
        if message.method == "tools/list":
            result = mcp_server.format_tool_list(list(map(_format_tool, self.tools.values())))
        elif message.method == "tools/call":
            if not (tool := self.tools.get(message.params.name)):
                code, text = mcp_server.INVALID_PARAMS, f"No tool {message.params.name}."
                return _build_response(mcp_server.build_error_message(message.id, code, text))
            result = mcp_server.format_tool_result(await _call_tool(tool, message.params))
        if result is None:
            return _build_response(*mcp_server.reject_method(message))
        return _build_response(mcp_server.build_result_message(message.id, result))


async def _call_tool(tool: FunctionTool, params: McpParams) -> ToolResult:
    try:
        invoke = tool.bind_arguments(params.arguments or {}, params.meta)
    except ValidationError as error:
        return ToolResult(error.message, is_error=True)
    try:
        if tool.is_async:
            return encode_result(await invoke())
        return encode_result(await trio.to_thread.run_sync(invoke, abandon_on_cancel=True))
    except Exception as error:
        _logger.warning("The tool %s raised an exception.", tool.name, exc_info=error)
        return encode_exception(error)


def _format_tool(tool: FunctionTool) -> Json:
    definition = tool.definition
    return mcp_server.format_tool(tool.name, definition.description, definition.input_schema)


def _build_response(body: Json, status: int = 200) -> Response:
    return Response(json_codec.encode(body), status, content_type="application/json")
