"""One HTTP/1.1 connection: its timeouts, flow control and response framing.

It calls an ASGI application for each request. The application runs in the connection's task and
reads the body on demand, so a short request needs no other task and one write.
"""

import functools
import os
import re
import time
from typing import Any, NoReturn
from urllib.parse import unquote
from wsgiref.handlers import format_date_time

import trio
from hypercorn.utils import parse_socket_addr, suppress_body

from zupflow import logs
from zupflow.api.framework.asgi import BUFFERED_BODY_EXTENSION, SEND_CHUNK_BYTES
from zupflow.api.framework.body_writer import BODY_WRITER_EXTENSION
from zupflow.api.framework.request_parsing import MalformedRequestError, RequestParser
from zupflow.core import limits
from zupflow.timers import Timer

_CHUNK_BYTES = 64 * 1024
_LINGER_SECONDS = 2
_WRITES_PER_CHECKPOINT = 16
_HEADER_LINES = re.compile(rb"(?:[-!#$%&'*+.^_`|~0-9a-z]+: [^\x00\n\x0b\x0c\r]*\r\n)*")
_EMPTY_RESPONSE = b"HTTP/1.1 %d \r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class HttpConnection:
    """Serves the requests of `stream` in order. A disconnect cancels the application."""

    def __init__(self, stream: trio.SocketStream, app: Any) -> None:
        self.app = app
        self.buffer = bytearray()
        self.is_closing = self.has_received_eof = False
        self._stream, self._descriptor = stream, stream.socket.fileno()
        self._cancel_scope = trio.CancelScope()
        self._is_idle, self._should_linger = True, False
        self._write_count = 0
        self.unsent_data = b""  # what `send_nowait` could not write

    async def run(self) -> None:
        """Serve requests until the connection closes or times out."""
        socket = self._stream.socket
        try:
            endpoints = socket.getpeername(), socket.getsockname()
        except OSError:
            return
        client, server = (parse_socket_addr(socket.family, endpoint) for endpoint in endpoints)
        task = trio.lowlevel.current_task()
        initial_context = task.context.copy()
        with self._cancel_scope:
            while not self.is_closing:
                task.context = initial_context.copy()  # Requests share no context variables.
                request = await self._receive_head()
                self.is_closing |= not await _Exchange(self, request).run(client, server)
            self._should_linger = True
        if self._should_linger:
            await self._drain_input()

    def close_when_idle(self) -> None:
        """Close the connection now, or after the request that is in progress."""
        self.is_closing = True
        if self._is_idle:
            self._cancel_scope.cancel()

    async def abort(self) -> NoReturn:
        """Close the connection, and cancel the request that is in progress."""
        self._cancel_scope.cancel()
        await trio.sleep_forever()

    async def reject(self, status: int) -> NoReturn:
        """Send an empty response with `status`, and close the connection."""
        await self.send(_EMPTY_RESPONSE % status)
        self._should_linger = True
        await self.abort()

    async def receive(self) -> bool:
        """Wait for input and append it to `buffer`. Return False at the end of the input."""
        while not self.has_received_eof:
            await trio.lowlevel.wait_readable(self._descriptor)
            if await self.poll_input():
                return True
        return False

    async def poll_input(self) -> bool:
        """Append the input that has arrived to `buffer`, and return whether there was any."""
        try:
            data = os.read(self._descriptor, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            await self.abort()
        self.buffer += data
        self.has_received_eof = not data
        return bool(data)

    def send_nowait(self, data: bytes) -> None:
        """Write as much of `data` as possible, and leave the remainder to the next `send`."""
        data = self.unsent_data + data
        try:
            self.unsent_data = data[os.write(self._descriptor, data) :]
        except OSError:  # If the connection has failed, `send` gets an error too.
            self.unsent_data = data

    async def send(self, data: bytes) -> None:
        """Write `data`. It waits only for a slow client, and periodically for other tasks."""
        self.send_nowait(data)
        data, self.unsent_data = self.unsent_data, b""
        for start in range(0, len(data), SEND_CHUNK_BYTES):
            try:
                with trio.fail_after(limits.SEND_TIMEOUT_SECONDS):
                    await self._stream.send_all(memoryview(data)[start : start + SEND_CHUNK_BYTES])
            except (trio.BrokenResourceError, trio.TooSlowError):
                await self.abort()
        self._write_count += 1
        if self._write_count >= _WRITES_PER_CHECKPOINT:
            self._write_count = 0
            await trio.lowlevel.checkpoint()

    async def _receive_head(self) -> RequestParser:
        self._is_idle, self._write_count = True, 0
        deadline = trio.current_time() + limits.IDLE_TIMEOUT_SECONDS
        request = RequestParser(self.buffer)
        if self.buffer:  # a pipelined request
            await trio.lowlevel.checkpoint()
        try:
            with Timer(deadline, self._cancel_scope.cancel):
                while not (self.buffer and request.parse_head()):
                    if not await self.receive():
                        await self.abort()
        except MalformedRequestError as error:
            await self.reject(error.status)
        self._is_idle = False
        return request

    async def _drain_input(self) -> None:
        """Discard unread input.

        Closing without that resets the connection, and the client loses the error response.
        """
        with trio.move_on_after(_LINGER_SECONDS):
            try:
                await self._stream.send_eof()
                while await self._stream.receive_some(_CHUNK_BYTES):
                    pass
            except trio.BrokenResourceError:
                return


class _Exchange:
    """One request and its response. It provides the ASGI `receive` and `send` callables."""

    def __init__(self, connection: HttpConnection, request: RequestParser) -> None:
        self._connection, self._request = connection, request
        self._has_delivered_body = False
        self._has_response_started = self._is_response_complete = False
        self._has_response_body = self._is_chunked = self._ends_at_eof = False
        self._unsent_head = b""  # held back to share a packet with the body
        self._remaining_response_bytes: int | None = None

    async def run(self, client: Any, server: Any) -> bool:
        """Serve the request, and return whether the connection can be reused."""
        scope = self._build_scope(client, server)
        try:
            await self._connection.app(scope, self._receive_message, self._send_message)
        except Exception as error:
            logs.log_crash("response.crashed", error)
        if not self._has_response_started:
            await self._connection.reject(500)
        return self._request.keep_alive and self._is_response_complete

    def is_writable(self) -> bool:
        """Implement `BodyWriter`."""
        return self._is_chunked and not self._connection.unsent_data

    def write_nowait(self, data: bytes) -> None:
        """Implement `BodyWriter`."""
        self._connection.send_nowait(_encode_chunk(data))

    def _build_scope(self, client: Any, server: Any) -> dict[str, Any]:
        request = self._request
        path, _, query_string = request.target.partition(b"?")
        extensions: dict[str, object] = {BODY_WRITER_EXTENSION: self}
        if request.is_body_buffered():
            extensions[BUFFERED_BODY_EXTENSION] = {}
        return {
            "type": "http",
            "asgi": {"spec_version": "2.1", "version": "3.0"},
            "http_version": request.http_version,
            "method": request.method,
            "scheme": "http",
            "path": unquote(path.decode("ascii")),
            "raw_path": path,
            "query_string": query_string,
            "root_path": "",
            "headers": request.headers,
            "client": client,
            "server": server,
            "extensions": extensions,
        }

    async def _receive_message(self) -> dict[str, Any]:
        request, connection = self._request, self._connection
        if self._has_delivered_body:
            await self._wait_for_disconnect()
        try:
            while (data := request.parse_body()) is None:
                if request.expects_continue and not self._has_response_started:
                    request.expects_continue = False
                    await connection.send(b"HTTP/1.1 100 \r\n\r\n")
                if not await connection.receive():
                    await connection.abort()
        except MalformedRequestError as error:
            if self._has_response_started:
                await connection.abort()
            await connection.reject(error.status)
        self._has_delivered_body = request.is_body_complete
        if not request.is_body_complete:  # One read can hold thousands of chunks.
            await trio.lowlevel.checkpoint()
        return {"type": "http.request", "body": data, "more_body": not request.is_body_complete}

    async def _wait_for_disconnect(self) -> NoReturn:
        """A client may close its sending side after a complete request, and await the response.

        TCP reports that like a disconnect. It counts as one only if it interrupts an event stream,
        which would otherwise stay open until its next write.
        """
        connection = self._connection
        while len(connection.buffer) < _CHUNK_BYTES and await connection.receive():
            pass
        if connection.has_received_eof and self._ends_at_eof:
            await connection.abort()
        await trio.sleep_forever()

    async def _send_message(self, message: dict[str, Any]) -> None:
        expected_type = (
            "http.response.body" if self._has_response_started else "http.response.start"
        )
        if message["type"] != expected_type or self._is_response_complete:
            raise ValueError(f"The ASGI message {message['type']} is out of order.")
        if not self._has_response_started:
            await self._start_response(message["status"], message["headers"])
            return
        if self._has_response_body and (data := message.get("body")):
            await self._send_body(data)
        if not message.get("more_body"):
            if self._remaining_response_bytes:
                raise ValueError("The response body is shorter than its Content-Length.")
            if data := b"0\r\n\r\n" if self._is_chunked else self._unsent_head:
                await self._connection.send(data)
            self._is_response_complete = True

    async def _start_response(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        request, connection, fields = self._request, self._connection, dict(headers)
        lines = b"".join([b"%s: %s\r\n" % header for header in headers])
        if not _HEADER_LINES.fullmatch(lines) or lines.count(b"\n") != len(headers):
            raise ValueError("A response header has a character that HTTP does not allow.")
        self._has_response_started = True
        request.discard_buffered_body()
        if connection.is_closing or not request.is_body_complete or b"connection" in fields:
            request.keep_alive = False
        if not request.keep_alive and b"connection" not in fields:
            lines += b"connection: close\r\n"
        self._has_response_body = has_body = not suppress_body(request.method, status)
        is_streamed = has_body and b"content-length" not in fields
        if is_streamed and request.http_version == "1.1":
            self._is_chunked = True
            lines += b"transfer-encoding: chunked\r\n"
        date = _format_date(int(time.time()))
        head = b"HTTP/1.1 %d \r\n%sdate: %s\r\n\r\n" % (status, lines, date)
        if is_streamed:
            if fields.get(b"content-type", b"").startswith(b"text/event-stream"):
                await connection.poll_input()
                self._ends_at_eof = not connection.has_received_eof
            await connection.send(head)
        else:
            self._unsent_head = head
            self._remaining_response_bytes = int(fields[b"content-length"]) if has_body else 0

    async def _send_body(self, data: bytes) -> None:
        if self._is_chunked:
            data = _encode_chunk(data)
        elif self._remaining_response_bytes is not None:
            self._remaining_response_bytes -= len(data)
            if self._remaining_response_bytes < 0:
                raise ValueError("The response body is longer than its Content-Length.")
            data, self._unsent_head = self._unsent_head + data, b""
        await self._connection.send(data)


@functools.lru_cache(1)
def _format_date(unix_seconds: int) -> bytes:
    return format_date_time(unix_seconds).encode()


def _encode_chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)
