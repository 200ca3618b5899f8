"""One HTTP/1.1 connection, whose responses httptools parses."""

import re

import httptools
import trio

from zupflow.adapters.outbound.sockets import OutboundSocket
from zupflow.core.outbound import Origin

_MAX_HEADER_BYTES = 100 * 1024  # also bounds interim responses, chunk extensions and trailers
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length:([^\r\n]*)", re.IGNORECASE)


class MalformedResponseError(Exception):
    """The response violates HTTP/1.1, or the connection ended before it did."""


class OutboundConnection:
    """One connection to `origin`. The attributes describe the response to the latest request.

    The `on_*` methods are the parser's callbacks.
    """

    def __init__(self, origin: Origin, socket: OutboundSocket) -> None:
        self.origin = origin
        self.socket = socket
        self._parser = self._create_parser()
        self._reset_response(is_head_request=False)

    def _create_parser(self) -> httptools.HttpResponseParser:
        parser = httptools.HttpResponseParser(self)
        parser.set_dangerous_leniencies(  # what RFC 9112 lets a client accept
            lenient_chunked_length=True,
            lenient_headers=True,
            lenient_keep_alive=True,  # The final response follows even an interim one with `close`.
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        return parser

    def _reset_response(self, is_head_request: bool) -> None:
        self.status = 0  # until the final response's headers are complete
        self.headers: list[tuple[bytes, bytes]] = []
        self.body_chunks: list[bytes] = []  # received, and not yet removed by the reader
        self.is_complete = False
        self._is_head_request = is_head_request
        self._can_keep_alive = not is_head_request  # The parser would await that response's body.
        self._is_malformed = False
        self._received_head = b""  # the input while there is no `status`
        self._framing_bytes = 0  # received since the last byte of the body

    async def send_request(self, data: bytes, deadline: float) -> None:
        """Send the encoded request `data`, and receive until the response has a `status`."""
        self._reset_response(data.startswith(b"HEAD "))
        try:
            await self.socket.send_all(data, deadline)
        except OSError:
            # A peer may respond, for example with 413, and close before reading the whole body.
            self._can_keep_alive = False
        await self.socket.wait_readable(deadline)
        self._parse_data(self.socket.receive_nowait())
        while not self.status:
            await self.receive_more(deadline)

    async def receive_more(self, deadline: float) -> None:
        """Receive and parse more of an incomplete response. This is always a checkpoint.

        Raises:
            MalformedResponseError: Everything valid has been parsed by an earlier call.
            OSError: The connection failed.
            trio.TooSlowError: `deadline` has passed.
        """
        if self.receive_nowait(deadline):
            await trio.lowlevel.checkpoint()
        else:
            await self.socket.wait_readable(deadline)
            self._parse_data(self.socket.receive_nowait())

    def receive_nowait(self, deadline: float) -> bool:
        """Like `receive_more`, but return False instead of waiting for input."""
        if self._is_malformed:
            raise MalformedResponseError
        if trio.current_time() >= deadline:
            raise trio.TooSlowError
        self._parse_data(data := self.socket.receive_nowait())
        return data is not None

    def is_reusable(self) -> bool:
        """Return whether exactly one whole response was received, and permits another request."""
        return self.is_complete and self._can_keep_alive and not self._is_malformed

    def is_closed_by_peer(self) -> bool:
        """Return whether this idle connection has ended, failed or received unsolicited data."""
        try:
            return self.socket.is_readable() and self.socket.receive_nowait() is not None
        except OSError:
            return True

    def close(self) -> None:
        """Close the socket immediately."""
        self.socket.close()

    def _parse_data(self, data: bytes | None) -> None:
        if data:
            chunk_count = len(self.body_chunks)
            self._feed_parser(data)
            has_progress = len(self.body_chunks) > chunk_count
            self._framing_bytes = 0 if has_progress else self._framing_bytes + len(data)
            self._is_malformed |= self._framing_bytes > _MAX_HEADER_BYTES
        elif data is not None:
            self._is_malformed = True
            self.is_complete = bool(self.status) and not any(
                name in (b"content-length", b"transfer-encoding") for name, _ in self.headers
            )

    def _feed_parser(self, data: bytes) -> None:
        previous_head = self._received_head
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            if not self.status and (merged := _merge_content_lengths(previous_head + data)):
                self._parser, self._received_head = self._create_parser(), b""
                self._feed_parser(merged)
            else:
                self._is_malformed = True
        else:
            self._received_head = b"" if self.status else previous_head + data

    def on_message_begin(self) -> None:
        if self.status:
            raise MalformedResponseError  # a second response
        self.headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Trailers are ignored.
            name, value = name.lower(), value.rstrip(b" \t")
            if name == b"transfer-encoding" and value.lower() != b"chunked":
                raise MalformedResponseError
            self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self.is_complete = status, self._is_head_request
            self._can_keep_alive &= self._parser.should_keep_alive()

    def on_body(self, chunk: bytes) -> None:
        if not self.is_complete:
            self.body_chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.is_complete = bool(self.status)


def _merge_content_lengths(response: bytes) -> bytes | None:
    """Return `response` with one `Content-Length`, or None unless it repeats a single value.

    Some proxies repeat the header. RFC 9110 lets a client accept that, but httptools does not.
    """
    head, terminator, body = response.partition(b"\r\n\r\n")
    lengths = b",".join(_CONTENT_LENGTH.findall(head)).split(b",")
    if not terminator or len(lengths) == 1 or len(set(map(bytes.strip, lengths))) > 1:
        return None
    return _CONTENT_LENGTH.sub(b"", head) + b"\r\ncontent-length:" + lengths[0] + terminator + body
