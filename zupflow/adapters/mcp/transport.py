"""The Streamable HTTP transport: sends one JSON-RPC request and reads its response."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import trio

import zupflow
from zupflow.adapters.mcp import messages
from zupflow.adapters.mcp.messages import RpcError, RpcMessage
from zupflow.core.formats.sse import EventTooLargeError, SseParser
from zupflow.core.records import Json
from zupflow.ports.outbound import Credential, OutboundError, OutboundHttp, Request, Stream
from zupflow.ports.tools import ProgressCallback

STATELESS_VERSION = "2026-07-28"
CLIENT_INFO = {"name": "zupflow", "version": zupflow.__version__}

_STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
}
_BEST_EFFORT_TIMEOUT_SECONDS = 2
_DRAIN_TIMEOUT_SECONDS = 0.05
_MAX_FAILED_RESUMES = 3


@dataclass(frozen=True, eq=False)
class McpHandshake:
    """The negotiated protocol version and session id."""

    version: str | None = None
    session_id: str | None = None

    @property
    def is_stateless(self) -> bool:
        """Whether the version is the revision that has no sessions."""
        return self.version == STATELESS_VERSION


@dataclass(frozen=True)
class McpRequestContext:
    """The token, deadline and retry safety shared by all requests of one operation."""

    token: str | None = field(repr=False)
    deadline: float
    repeatable: bool = True
    on_progress: ProgressCallback | None = None


@dataclass
class McpResponse:
    """An HTTP response, with the JSON-RPC `result` or `error` that it carried."""

    status: int
    headers: Mapping[str, str]
    result: Json | None = None
    error: RpcError | None = None
    has_matching_id: bool = False  # whether it names the request's id


class McpTransport:
    """Sends JSON-RPC messages to the MCP endpoint at `url`."""

    def __init__(self, outbound: OutboundHttp, url: str) -> None:
        self.outbound = outbound
        self._url = url
        self._ids = itertools.count(1)

    async def send_request(
        self,
        handshake: McpHandshake,
        context: McpRequestContext,
        method: str,
        params: Json,
        headers: Mapping[str, str] | None = None,
    ) -> McpResponse:
        """Send `method` with `params` once, and return the response.

        Raises:
            OutboundError: The transport failed. Its `sent` refers to this request.
        """
        if handshake.is_stateless:
            params = params | {"_meta": params.get("_meta", {}) | _STATELESS_META}
            headers = {"mcp-method": method, **(headers or {})}
        request_id = next(self._ids)
        if context.on_progress and method == "tools/call":
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": request_id}}
        body = {"id": request_id, "method": method, "params": params}
        reader = _ResponseReader(self, handshake, context, request_id)
        try:
            return await reader.fetch_response(
                self.build_request(handshake, context, "POST", body, headers)
            )
        except (OutboundError, trio.Cancelled) as error:
            # Before 2026, disconnecting does not cancel the server's work.
            if handshake.version and not handshake.is_stateless and getattr(error, "sent", True):
                notification = {
                    "method": "notifications/cancelled",
                    "params": {"requestId": request_id},
                }
                with trio.CancelScope(shield=True):
                    await self.send_best_effort(handshake, context.token, "POST", notification)
            raise

    async def send_message(
        self, handshake: McpHandshake, context: McpRequestContext, message: Json
    ) -> None:
        """Send `message`, a notification or a response. Raise `OutboundError` on failure."""
        await self.outbound.send(self.build_request(handshake, context, "POST", message))

    async def send_best_effort(
        self, handshake: McpHandshake, token: str | None, http_method: str, body: Json | None
    ) -> None:
        """Send `body` with a short timeout, ignoring transport errors."""
        context = McpRequestContext(token, trio.current_time() + _BEST_EFFORT_TIMEOUT_SECONDS)
        with suppress(OutboundError):
            await self.outbound.send(self.build_request(handshake, context, http_method, body))

    def build_request(
        self,
        handshake: McpHandshake,
        context: McpRequestContext,
        http_method: str,
        body: Json | None,
        extra_headers: Mapping[str, str] | None = None,
    ) -> Request:
        """Return the HTTP request for the JSON-RPC `body`, with the headers of `handshake`."""
        headers = {
            "accept": "application/json, text/event-stream",
            "content-type": body and "application/json",
            "mcp-protocol-version": handshake.version,
            "mcp-session-id": handshake.session_id,
            **(extra_headers or {}),
        }
        return Request(
            http_method,
            self._url,
            {name: value for name, value in headers.items() if isinstance(value, str)},
            msgspec.json.encode({"jsonrpc": "2.0", **body}) if body else b"",
            Credential(context.token) if context.token else None,
            timeout=context.deadline - trio.current_time(),
            repeatable=context.repeatable,
        )


@dataclass
class _ResponseReader:
    """Reads the response to one request, resuming the stream if it is interrupted."""

    transport: McpTransport
    handshake: McpHandshake
    context: McpRequestContext
    request_id: int
    last_event_id: str | None = None
    retry_seconds: float = 1

    async def fetch_response(self, request: Request) -> McpResponse:
        message = None
        try:
            async with self.transport.outbound.stream(request) as stream:
                response = McpResponse(stream.status, stream.headers)
                # The response to `initialize` already belongs to the session.
                if not self.handshake.version:
                    self.handshake = McpHandshake(None, stream.headers.get("mcp-session-id"))
                message = await self._read_response(stream)
        except OutboundError as error:
            if error.failure != "broken" or not self._is_resumable:
                raise
        if not message and self._is_resumable:
            message = await self._resume_stream()
        if message:
            response.result, response.error = message.result, message.error
            response.has_matching_id = self._is_response(message)
        return response

    @property
    def _is_resumable(self) -> bool:
        return bool(self.last_event_id) and not self.handshake.is_stateless

    async def _resume_stream(self) -> RpcMessage:
        failure_count = 0
        while failure_count < _MAX_FAILED_RESUMES and trio.current_time() < self.context.deadline:
            resume_time = trio.current_time() + max(self.retry_seconds, 0.05)
            await trio.sleep_until(min(resume_time, self.context.deadline))
            extra_headers = {"last-event-id": self.last_event_id or ""}
            request = self.transport.build_request(
                self.handshake, self.context, "GET", None, extra_headers
            )
            failure_count += 1
            with suppress(OutboundError):
                async with self.transport.outbound.stream(request) as stream:
                    if stream.status == 200 and _is_event_stream(stream):
                        failure_count = 0
                        if message := await self._read_events(stream):
                            return message
        raise OutboundError("broken", "Its stream ended and could not be resumed.", sent=True)

    async def _read_response(self, stream: Stream) -> RpcMessage | None:
        if _is_event_stream(stream):
            return await self._read_events(stream)
        if stream.status in (401, 403):
            return None  # The status is sufficient, and the body may never arrive.
        parsed_messages = messages.parse_messages(await stream.read())
        return next(
            (message for message in parsed_messages if message.error or self._is_response(message)),
            None,
        )

    async def _read_events(self, stream: Stream) -> RpcMessage | None:
        parser = SseParser()
        async for chunk in stream:
            parsed_messages = _parse_event_messages(parser, chunk)
            self.last_event_id = parser.last_id or self.last_event_id
            self.retry_seconds = parser.retry_seconds or self.retry_seconds
            for message in parsed_messages:
                if self._is_response(message):
                    # The stream's end normally follows at once, and frees the connection.
                    with trio.move_on_after(_DRAIN_TIMEOUT_SECONDS), suppress(OutboundError):
                        await stream.read()
                    return message
                if message.method and message.id is not None:
                    await self._respond_to_server(message.id, message.method)
                elif message.method == "notifications/progress":
                    self._report_progress(message.params)
        # Some servers disconnect without the empty line that ends the last event.
        return next(filter(self._is_response, _parse_event_messages(parser, b"\n\n")), None)

    def _report_progress(self, params: object) -> None:
        progress = messages.convert_or_none(params, messages.ProgressParams)
        is_own = progress and str(progress.progress_token) == str(self.request_id)
        if progress and is_own and self.context.on_progress:
            self.context.on_progress(progress.fraction, progress.message)

    def _is_response(self, message: RpcMessage) -> bool:
        return message.id in (self.request_id, str(self.request_id)) and not message.method

    async def _respond_to_server(self, request_id: int | str, method: str) -> None:
        response: Json = {"error": {"code": messages.METHOD_NOT_FOUND, "message": "Not supported"}}
        if method in messages.DEFAULT_RESPONSES:
            response = {"result": messages.DEFAULT_RESPONSES[method]}
        # This failure must not be attributed to the original request, which was sent.
        with suppress(OutboundError):
            await self.transport.send_message(
                self.handshake, self.context, {"id": request_id, **response}
            )


def _parse_event_messages(parser: SseParser, chunk: bytes) -> list[RpcMessage]:
    try:
        return [
            message
            for event in parser.feed(chunk)
            for message in messages.parse_messages(event.data)
        ]
    except EventTooLargeError as error:
        raise OutboundError("too_large", str(error), sent=True) from None


def _is_event_stream(stream: Stream) -> bool:
    return stream.headers.get("content-type", "").lower().startswith("text/event-stream")
