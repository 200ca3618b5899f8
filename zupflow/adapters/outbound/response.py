"""Reading an HTTP response within its size and time limits."""

import zlib
from collections.abc import Mapping
from typing import Self

import trio

from zupflow.adapters.outbound.connections import MalformedResponseError, OutboundConnection
from zupflow.adapters.outbound.scrubbing import Scrubber
from zupflow.ports.outbound import Failure, OutboundError, PollableStream, Request

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_TRANSFER_ERRORS = trio.TooSlowError, OSError, MalformedResponseError, zlib.error


class StreamingResponse(PollableStream):
    """A response whose body is decompressed, size-limited and redacted as it is read."""

    _scrubber: Scrubber

    def __init__(self, connection: OutboundConnection, request: Request, deadline: float) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.connection = connection
        self._request = request
        self._deadline = deadline
        self._decompressor: zlib._Decompress | None = None
        self._received_bytes = self._body_bytes = 0

    async def send_request(self, head: bytes) -> None:
        """Send `head` and the request body, and read the response's status and headers."""
        deadline = self._compute_read_deadline()
        try:
            await self.connection.send_request(head + self._request.body, deadline)
        except _TRANSFER_ERRORS as error:
            raise self._convert_error(error, deadline) from None
        self.status = self.connection.status
        secret = self._request.credential.secret if self._request.credential else ""
        self._scrubber = Scrubber(secret, is_error_response=self.status >= 400)
        headers: dict[str, str] = {}
        scrub = self._scrubber.scrub
        for raw_name, raw_value in self.connection.headers:
            name, value = scrub(raw_name).decode("latin-1"), scrub(raw_value).decode("latin-1")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        self.headers = headers
        if headers.get("content-encoding", "").lower() not in ("", "identity"):
            self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if chunk := await self._read_chunk():
            return chunk
        raise StopAsyncIteration

    async def read(self) -> bytes:
        """Return the remainder of the body."""
        chunks = []
        while not self.is_finished:
            chunks.append(await self._read_chunk())
        return b"".join(chunks)

    def read_nowait(self, max_bytes: int) -> bytes:
        """Return the body that has arrived, unless it is compressed or exceeds `max_bytes`."""
        connection = self.connection
        if self._decompressor or connection.is_complete or connection.body_chunks:
            return b""
        try:
            connection.receive_nowait(self._deadline)
        except _TRANSFER_ERRORS as error:
            raise self._convert_error(error, self._deadline) from None
        return self._take_chunk() if sum(map(len, connection.body_chunks)) <= max_bytes else b""

    async def _read_chunk(self) -> bytes:
        """Return all of the body that has arrived, waiting for some, or `b""` at its end."""
        connection, deadline = self.connection, self._deadline
        try:
            while not self.is_finished:
                if not (connection.body_chunks or connection.is_complete):
                    deadline = self._compute_read_deadline()
                    while not (connection.body_chunks or connection.is_complete):
                        await connection.receive_more(deadline)
                chunk = self._take_chunk()
                if connection.is_complete:
                    chunk += self._finish_body()
                if chunk:
                    return chunk
        except _TRANSFER_ERRORS as error:
            raise self._convert_error(error, deadline) from None
        return b""

    def _take_chunk(self) -> bytes:
        raw_chunk = b"".join(self.connection.body_chunks)
        self.connection.body_chunks.clear()
        limit = self._request.max_bytes
        data = (
            self._decompressor.decompress(raw_chunk, limit - self._body_bytes + 1)
            if self._decompressor
            else raw_chunk
        )
        self._received_bytes += len(raw_chunk)
        self._body_bytes += len(data)
        if self._received_bytes > limit or self._body_bytes > limit:
            raise self._build_error("too_large", f"sent a response of more than {limit} bytes")
        return self._scrubber.feed(data)

    def _finish_body(self) -> bytes:
        if self._decompressor and self._received_bytes and not self._decompressor.eof:
            raise self._build_error("broken", "sent a truncated response")
        self.is_finished = True
        return self._scrubber.flush()

    def _compute_read_deadline(self) -> float:
        if idle_timeout := self._request.idle_timeout:
            return min(self._deadline, trio.current_time() + idle_timeout)
        return self._deadline

    def _convert_error(self, error: Exception, read_deadline: float) -> OutboundError:
        """Return the error to raise without its cause, which may quote data from the peer."""
        if not isinstance(error, trio.TooSlowError):
            return self._build_error("broken", "closed the connection or sent a malformed response")
        request = self._request
        seconds = request.idle_timeout if read_deadline < self._deadline else request.timeout
        return self._build_error("timeout", f"did not answer within {seconds:g} s")

    def _build_error(self, failure: Failure, description: str) -> OutboundError:
        return OutboundError(failure, f"{self.connection.origin.host} {description}.", sent=True)
