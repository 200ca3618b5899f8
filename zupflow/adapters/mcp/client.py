"""`ToolPort` over MCP: protocol version negotiation, tool listing and tool calls."""

from collections.abc import Mapping
from contextlib import suppress

import trio

from zupflow.adapters.mcp import classification, headers, messages
from zupflow.adapters.mcp.messages import CallResult, ProtocolVersions, ToolPage, convert_or_none
from zupflow.adapters.mcp.transport import (
    CLIENT_INFO,
    STATELESS_VERSION,
    McpHandshake,
    McpRequestContext,
    McpResponse,
    McpTransport,
)
from zupflow.core import limits
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.core.tools.apps import Target, ToolDefinition
from zupflow.core.tools.outcomes import NotExecuted, Outcome, OutcomeLost
from zupflow.ports.outbound import OutboundError, OutboundHttp
from zupflow.ports.tools import ToolRequest, ToolServerError
from zupflow.trace_context import current_trace

_HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_HANDSHAKE_TIMEOUT_SECONDS = 30
_LISTING_TIMEOUT_SECONDS = 120
_MAX_LISTING_CHARACTERS = 16 * 1024 * 1024
_MAX_INPUT_ROUNDS = 8
_INPUT_ROUND_DELAY_SECONDS = 0.1


class McpTools:
    """Creates an `McpSession` for each installation."""

    def __init__(self, outbound: OutboundHttp) -> None:
        self._outbound = outbound

    def session(self, target: Target) -> "McpSession":
        return McpSession(McpTransport(self._outbound, target.app.server_url), target.app.name)


class McpSession:
    """The session with one MCP server. It performs the handshake on demand and caches it."""

    def __init__(self, transport: McpTransport, app_name: str) -> None:
        self._transport = transport
        self._app_name = app_name
        self._handshake: McpHandshake | None = None
        self._handshake_lock = trio.Lock()

    async def open(self, token: str | None) -> None:
        await self._ensure_handshake(
            McpRequestContext(token, trio.current_time() + _HANDSHAKE_TIMEOUT_SECONDS)
        )

    async def list_tools(self, token: str | None) -> list[ToolDefinition]:
        return await self._fetch_tools(
            McpRequestContext(token, trio.current_time() + _LISTING_TIMEOUT_SECONDS)
        )

    async def call(self, request: ToolRequest, token: str | None) -> Outcome:
        context = McpRequestContext(
            token, trio.current_time() + request.timeout, request.repeatable, request.on_progress
        )
        try:
            return await self._call_tool(request, context)
        except ToolServerError as error:
            return error.as_outcome()
        except OutboundError as error:
            if error.sent:
                return OutcomeLost(f"No result came from {self._app_name}. {error.message}")
            return classification.classify_outbound_error(self._app_name, error).as_outcome()

    async def close(self, token: str | None) -> None:
        handshake, self._handshake = self._handshake, None
        if handshake and handshake.session_id:
            await self._transport.send_best_effort(handshake, token, "DELETE", None)

    async def _call_tool(self, request: ToolRequest, context: McpRequestContext) -> Outcome:
        initial_params: Json = {"name": request.name, "arguments": request.arguments}
        if request.meta:
            initial_params["_meta"] = request.meta
        if trace := current_trace.get():
            initial_params["_meta"] = {
                **(request.meta or {}),
                "traceparent": trace.format_traceparent(),
            }
        params, schema, has_refreshed_schema = initial_params, request.input_schema, False
        for round_index in range(_MAX_INPUT_ROUNDS):
            routing_headers = headers.build_parameter_headers(schema, request.arguments)
            routing_headers["mcp-name"] = headers.encode_header_value(request.name)
            response = await self._send_request(context, "tools/call", params, routing_headers)
            if classification.is_header_mismatch(response) and not has_refreshed_schema:
                schema, has_refreshed_schema = (
                    await self._refresh_header_annotations(request, context),
                    True,
                )
                continue
            result = convert_or_none(response.result, CallResult)
            if not result or result.result_type not in (None, "complete", "input_required"):
                return classification.classify_failed_call(self._app_name, response)
            if result.result_type != "input_required":
                return messages.build_tool_result(result, response.result or {})
            params = initial_params | self._build_input_responses(result)
            await trio.sleep(_INPUT_ROUND_DELAY_SECONDS * round_index)
        return NotExecuted(
            f"{self._app_name} still required input after {_MAX_INPUT_ROUNDS} rounds.",
            transient=False,
        )

    def _build_input_responses(self, result: CallResult) -> Json:
        requested_methods = {
            key: request.method or "" for key, request in (result.input_requests or {}).items()
        }
        if not messages.DEFAULT_RESPONSES.keys() >= set(requested_methods.values()):
            reason = f"{self._app_name} needs input, such as sampling, that Zupflow does not give."
            raise ToolServerError(reason, transient=False)
        responses = {
            key: messages.DEFAULT_RESPONSES[method] for key, method in requested_methods.items()
        }
        input_params = {"inputResponses": responses or None, "requestState": result.request_state}
        return {name: value for name, value in input_params.items() if value is not None}

    async def _refresh_header_annotations(
        self, request: ToolRequest, context: McpRequestContext
    ) -> Json:
        """Return the tool's current schema.

        Raise `ToolServerError` unless only annotations changed.
        """
        pinned_schema = headers.strip_annotations(request.input_schema)
        for tool in await self._fetch_tools(context):
            if (tool.name, headers.strip_annotations(tool.input_schema)) == (
                request.name,
                pinned_schema,
            ):
                return tool.input_schema
        reason = (
            f"{self._app_name} has changed this tool. It must be discovered and reviewed again."
        )
        raise ToolServerError(reason, transient=False)

    async def _fetch_tools(self, context: McpRequestContext) -> list[ToolDefinition]:
        raw_tools: list[object] = []
        params: Json = {}
        character_count = 0
        for _ in range(limits.MAX_TOOLS_PER_APP):
            page = await self._fetch_tool_page(context, params)
            tools = page.tools or []
            # An empty cursor is valid, but some servers end with it and restart the list.
            is_repeated_page = params.get("cursor") == "" and tools == raw_tools[: len(tools)]
            is_repeated_page = is_repeated_page and (bool(tools) or not page.next_cursor)
            raw_tools += [] if is_repeated_page else tools
            character_count += len(json_codec.encode(page))
            if (
                len(raw_tools) > limits.MAX_TOOLS_PER_APP
                or character_count > _MAX_LISTING_CHARACTERS
            ):
                break
            if is_repeated_page or page.next_cursor is None:
                mirrors_headers = bool(self._handshake and self._handshake.is_stateless)
                definitions = (
                    messages.parse_tool_definition(tool, mirrors_headers=mirrors_headers)
                    for tool in raw_tools
                )
                return [definition for definition in definitions if definition]
            params = {"cursor": page.next_cursor}
        reason = (
            f"{self._app_name} lists more than {limits.MAX_TOOLS_PER_APP} tools, or 16 MiB of them."
        )
        raise ToolServerError(reason, transient=False)

    async def _fetch_tool_page(self, context: McpRequestContext, params: Json) -> ToolPage:
        try:
            response = await self._send_request(context, "tools/list", params)
        except OutboundError as error:
            raise classification.classify_outbound_error(self._app_name, error) from None
        if page := convert_or_none(response.result, ToolPage):
            return page
        self._handshake = None  # The server may now use another protocol version.
        raise classification.classify_error_response(self._app_name, response)

    async def _send_request(
        self,
        context: McpRequestContext,
        method: str,
        params: Json,
        routing_headers: Mapping[str, str] | None = None,
    ) -> McpResponse:
        """Send `method`, and retry once if the session or protocol version was rejected."""
        for _ in range(2):
            handshake = await self._ensure_handshake(context)
            extra_headers = routing_headers if handshake.is_stateless else None
            response = await self._transport.send_request(
                handshake, context, method, params, extra_headers
            )
            is_stale = classification.is_handshake_stale(handshake, response)
            may_be_stale = response.status in (400, 404) and not response.has_matching_id
            if (is_stale or may_be_stale) and self._handshake is handshake:
                self._handshake = None
            if not is_stale:
                break
        return response

    async def _ensure_handshake(self, context: McpRequestContext) -> McpHandshake:
        """Return the handshake, which concurrent callers share, or raise `ToolServerError`."""
        if self._handshake:
            return self._handshake
        timeout = max(0, min(context.deadline - trio.current_time(), _HANDSHAKE_TIMEOUT_SECONDS))
        try:
            with trio.move_on_after(timeout):
                async with self._handshake_lock:
                    self._handshake = self._handshake or await self._perform_handshake(context)
                    return self._handshake
        except OutboundError as error:
            raise classification.classify_outbound_error(self._app_name, error) from None
        raise ToolServerError(f"{self._app_name} did not answer within {timeout:.0f} s.")

    async def _perform_handshake(self, context: McpRequestContext) -> McpHandshake:
        handshake = McpHandshake(STATELESS_VERSION)
        try:
            response = await self._transport.send_request(handshake, context, "server/discover", {})
        except OutboundError as error:
            if error.failure == "broken":  # An older server may crash on the unknown method.
                with suppress(ToolServerError):
                    return await self._initialize_session(context)
            raise
        if response.status in (401, 403):
            raise classification.classify_error_response(self._app_name, response)
        if STATELESS_VERSION in _parse_versions(response.result).supported_versions:
            return handshake
        if response.error and response.error.code == messages.UNSUPPORTED_VERSION:
            supported_versions = _parse_versions(response.error.data).supported
            if STATELESS_VERSION in supported_versions:
                return handshake
            if supported_versions and not set(supported_versions) & set(_HANDSHAKE_VERSIONS):
                raise self._build_version_error()
        return await self._initialize_session(context)

    async def _initialize_session(self, context: McpRequestContext) -> McpHandshake:
        params = {
            "protocolVersion": _HANDSHAKE_VERSIONS[0],
            "capabilities": {},
            "clientInfo": CLIENT_INFO,
        }
        response = await self._transport.send_request(McpHandshake(), context, "initialize", params)
        version = _parse_versions(response.result).protocol_version
        if not version:
            raise classification.classify_error_response(self._app_name, response)
        if version not in _HANDSHAKE_VERSIONS:
            raise self._build_version_error()
        handshake = McpHandshake(version, response.headers.get("mcp-session-id"))
        await self._transport.send_message(
            handshake, context, {"method": "notifications/initialized"}
        )
        return handshake

    def _build_version_error(self) -> ToolServerError:
        reason = f"{self._app_name} supports no MCP revision that Zupflow implements."
        return ToolServerError(reason, transient=False)


def _parse_versions(value: object) -> ProtocolVersions:
    return convert_or_none(value, ProtocolVersions) or ProtocolVersions()
