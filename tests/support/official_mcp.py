"""Serves an MCP server from the official `mcp` package, with either protocol revision."""

from contextlib import asynccontextmanager

from starlette.responses import JSONResponse

from tests.support.loopback import serve_app

PROTOCOL_GENERATIONS = ("2026", "2025")


@asynccontextmanager
async def serve_official_mcp(server, era, recorded_requests=None, **options):
    """Serve an `MCPServer` and give its URL. `seen` gets each request's method and headers."""
    app = server.streamable_http_app(**options)

    async def handle_request(scope, receive, send):
        headers = {name.decode(): value.decode() for name, value in scope.get("headers", ())}
        if recorded_requests is not None and scope["type"] == "http":
            recorded_requests.append((scope["method"], headers))
        if era == "2025" and headers.get("mcp-protocol-version", "") >= "2026":
            # The package supports both revisions, so this imitates its older releases.
            error = {"code": -32600, "message": "Bad Request: Unsupported protocol version"}
            rejection = JSONResponse({"jsonrpc": "2.0", "id": "server-error", "error": error}, 400)
            return await rejection(scope, receive, send)
        return await app(scope, receive, send)

    async with serve_app(handle_request) as url:
        yield f"{url}/mcp"
