"""Quart's side of an ASGI request, in the server's task and with a body that is read on demand.

Quart's own connection class starts two tasks for each request, and buffers a body without
backpressure.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from functools import cached_property
from typing import Any

import trio
from quart import Quart, Response
from quart.utils import encode_headers
from quart.wrappers.response import DataBody
from quart_trio.wrappers import TrioRequest
from werkzeug.datastructures import Headers
from werkzeug.exceptions import ClientDisconnected, RequestEntityTooLarge

from zupflow.trace_context import current_trace

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]

BUFFERED_BODY_EXTENSION = "zupflow.buffered_body"  # present if the whole request body has arrived
SEND_CHUNK_BYTES = 64 * 1024  # The server gives a client a timeout to read each such chunk.


class RequestBody(AsyncIterator[bytes]):
    """The body of a request. Iterating and awaiting it enforce `max_length`."""

    receive: Receive

    def __init__(self, declared_length: int | None, max_length: int) -> None:
        self._declared_length, self._max_length = declared_length or 0, max_length
        self._received_length, self._is_complete = 0, False
        self._data = bytearray()

    async def read_chunk(self) -> bytes:
        """Return the next part without a size limit, or `b""` at the end."""
        while not self._is_complete:
            message = await self.receive()
            if message["type"] != "http.request":
                raise ClientDisconnected
            self._is_complete = not message.get("more_body")
            if chunk := message.get("body"):
                return bytes(chunk)
        return b""

    async def __anext__(self) -> bytes:
        if max(self._declared_length, self._received_length) > self._max_length:
            raise RequestEntityTooLarge
        if not (chunk := await self.read_chunk()):
            raise StopAsyncIteration
        self._received_length += len(chunk)
        return chunk

    def __await__(self) -> Generator[Any, None, bytes]:
        return self._read_all().__await__()

    def clear(self) -> None:
        """Free the data that awaiting the body has cached."""
        self._data.clear()

    async def _read_all(self) -> bytes:
        async for chunk in self:
            self._data += chunk
        return bytes(self._data)


class _RequestHeaders(Headers):
    """Indexes the first value of each header, since `Headers` scans and raises on each miss."""

    def __init__(self, items: list[tuple[str, str]]) -> None:
        """`items` has lower-case names, and the server has validated it."""
        self._list, self._first_values = items, dict(reversed(items))

    def get(self, key: str, default: Any = None, type: Any = None) -> Any:  # type: ignore[override]
        if type:
            return super().get(key, default, type)
        return self._first_values.get(key.lower(), default)

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._first_values


class _Request(TrioRequest):
    body_class: Any = RequestBody
    body: Any

    @cached_property
    def blueprints(self) -> list[str]:
        """Quart reads this for each kind of hook, after it has matched the route."""
        return super().blueprints


async def serve_request(app: Quart, scope: Any, receive: Receive, send: Send) -> None:
    """Handle the HTTP request of the ASGI `scope` with `app`, and send its response."""
    headers = [("remote-addr", (scope.get("client") or ["<local>"])[0])]
    headers += [
        (name.decode("latin-1").lower(), value.decode("latin-1"))
        for name, value in scope["headers"]
    ]
    request = _Request(
        scope["method"],
        scope["scheme"],
        scope["path"],
        scope["query_string"],
        _RequestHeaders(headers),
        "",
        scope["http_version"],
        scope,
        max_content_length=app.config["MAX_CONTENT_LENGTH"],
        body_timeout=app.config["BODY_TIMEOUT"],
        send_push_promise=_ignore_push_promise,
    )
    request.body.receive = receive
    trace_token = current_trace.set(None)
    try:
        response = await app.handle_request(request)
        assert isinstance(response, Response)
        sending = _send_response(response, request.method == "HEAD", receive, send)
        if isinstance(body := response.response, DataBody) and len(body.data) <= SEND_CHUNK_BYTES:
            await sending
            return
        timeout = app.config["RESPONSE_TIMEOUT"] if response.timeout is ... else response.timeout
        with trio.move_on_after(math.inf if timeout is None else timeout):
            await sending
    finally:
        current_trace.reset(trace_token)


async def _ignore_push_promise(path: str, headers: Headers) -> None:
    """HTTP/1.1 has no server push."""


async def _send_response(
    response: Response, is_head_request: bool, receive: Receive, send: Send
) -> None:
    status, headers, body = response.status_code, response.headers, response.response
    await send(
        {"type": "http.response.start", "status": status, "headers": encode_headers(headers)}
    )
    if isinstance(body, DataBody):
        await send({"type": "http.response.body", "body": body.data[body.begin : body.end]})
        return
    if is_head_request:  # The body may be a large file or an endless stream.
        async with body:
            await send({"type": "http.response.body", "body": b""})
        return

    async def cancel_on_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(cancel_on_disconnect)
        async with body as chunks:
            async for chunk in chunks:
                data = chunk.encode() if isinstance(chunk, str) else chunk
                await send({"type": "http.response.body", "body": data, "more_body": True})
        await send({"type": "http.response.body", "body": b""})
        nursery.cancel_scope.cancel()
