"""The JSON-RPC messages of a stateless MCP server that offers only tools."""

import msgspec

import zupflow
from zupflow.core.records import Json
from zupflow.core.tools.outcomes import ToolResult

RequestId = int | str | None

INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32600, -32601, -32602

_STATELESS_VERSION = "2026-07-28"
_HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18")
_CAPABILITIES: Json = {"capabilities": {"tools": {}}}
_NO_CACHE_FIELDS = {"ttlMs": 0, "cacheScope": "private"}


class McpParams(msgspec.Struct):
    name: str = ""
    arguments: Json | None = None
    protocol_version: str = msgspec.field(default="", name="protocolVersion")
    meta: Json = msgspec.field(default={}, name="_meta")


class McpRequest(msgspec.Struct):
    """A JSON-RPC request, or a notification if it has no `id`."""

    method: str
    id: RequestId = None
    params: McpParams = msgspec.field(default_factory=McpParams)

    @property
    def is_stateless(self) -> bool:
        """Whether the client uses revision 2026-07-28 or later, which has no handshake."""
        return "io.modelcontextprotocol/protocolVersion" in self.params.meta


def answer_lifecycle_request(request: McpRequest, server_name: str) -> Json | None:
    """Return the result of a discovery, handshake or ping `request`, or None for another method."""
    match request.method:
        case "server/discover":
            versions = [_STATELESS_VERSION, *_HANDSHAKE_VERSIONS]
            return {"supportedVersions": versions, **_CAPABILITIES, **_NO_CACHE_FIELDS}
        case "initialize":
            requested = request.params.protocol_version
            version = requested if requested in _HANDSHAKE_VERSIONS else _HANDSHAKE_VERSIONS[0]
            server = {"name": server_name, "version": zupflow.__version__}
            return {"protocolVersion": version, "serverInfo": server, **_CAPABILITIES}
        case "ping":
            return {}
    return None


def format_tool(name: str, description: str, input_schema: Json) -> Json:
    """Return one entry of a tool list."""
    return {"name": name, "description": description, "inputSchema": input_schema}


def format_tool_list(tools: list[Json]) -> Json:
    """Return the result of `tools/list`."""
    return {"tools": tools, **_NO_CACHE_FIELDS}


def format_tool_result(result: ToolResult) -> Json:
    """Return the result of `tools/call`."""
    body: Json = {"content": [{"type": "text", "text": result.content}], "isError": result.is_error}
    return body if result.structured is None else body | {"structuredContent": result.structured}


def build_result_message(request_id: RequestId, result: Json) -> Json:
    """Return the successful response to the request `request_id`."""
    return {"jsonrpc": "2.0", "id": request_id, "result": {"resultType": "complete", **result}}


def build_error_message(request_id: RequestId, code: int, message: str) -> Json:
    """Return the error response to the request `request_id`."""
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}


def reject_method(request: McpRequest) -> tuple[Json, int]:
    """Return the response and the HTTP status for a `request` whose method is not supported."""
    status = 404 if request.is_stateless else 200  # To other clients, 404 ends the session.
    return build_error_message(request.id, METHOD_NOT_FOUND, "No such method."), status
