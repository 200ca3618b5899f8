"""Incremental parsing of HTTP/1.1 requests from a connection's input buffer, without I/O."""

import re

import h11
import httptools

from zupflow.core import limits

_HEAD_TERMINATOR = b"\r\n\r\n"
_MAX_LENGTH_DIGITS = 20
_ORIGIN = re.compile(rb"^https?://[^/?]*", re.IGNORECASE)
_VERSIONS = {b" HTTP/1.1": "1.1", b" HTTP/1.0": "1.0"}
_CHUNKED_REQUEST_HEAD = b"POST / HTTP/1.1\r\nhost: -\r\ntransfer-encoding: chunked\r\n\r\n"


class MalformedRequestError(Exception):
    """The request cannot be parsed. `status` is that of the response, which ends the connection."""

    def __init__(self, status: int = 400) -> None:
        self.status = status


class RequestParser:
    """Parses one request, and removes exactly its bytes from `buffer`.

    httptools parses only the head, because it skips the body of a request that has an `Upgrade`
    header and does not report where a message ends. Upgrades are ignored, as HTTP permits.
    """

    def __init__(self, buffer: bytearray) -> None:
        self.method = self.http_version = ""
        self.target = b""
        self.headers: list[tuple[bytes, bytes]] = []
        self.keep_alive = self.expects_continue = False
        self.is_body_complete = False
        self._buffer = buffer
        self._head_parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._parsed_head_bytes = self._remaining_body_bytes = 0
        self._chunk_parser: h11.Connection | None = None

    def on_url(self, fragment: bytes) -> None:
        """The httptools callback for a part of the request target."""
        self.target += fragment

    def on_header(self, name: bytes, value: bytes) -> None:
        """The httptools callback for a complete header."""
        self.headers.append((name.lower(), value.rstrip(b" \t")))

    def parse_head(self) -> bool:
        """Return whether the head is complete. Raises `MalformedRequestError`."""
        buffer, start, parser = self._buffer, self._parsed_head_bytes, self._head_parser
        assert parser, "The head is parsed once."
        if not start and buffer.startswith((b"\r", b"\n")):  # Some clients end a body with CRLF.
            buffer[:] = buffer.lstrip(b"\r\n")
        terminator_index = buffer.find(_HEAD_TERMINATOR, max(0, start - len(_HEAD_TERMINATOR)))
        end = len(buffer) if terminator_index < 0 else terminator_index + len(_HEAD_TERMINATOR)
        if end > limits.MAX_HEADER_BYTES:
            raise MalformedRequestError(431)
        try:
            parser.feed_data(buffer[start:end])
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError:
            raise MalformedRequestError from None
        self._parsed_head_bytes = end
        if terminator_index < 0:
            return False
        self._head_parser = None  # It references this object, and the cycle would delay freeing.
        self.method = parser.get_method().decode()
        self._validate_request_line(bytes(buffer[: buffer.find(b"\r\n")]))
        self._apply_headers()
        del buffer[:end]
        return True

    def parse_body(self) -> bytes | None:
        """Return the body's next part, or None without input. Raises `MalformedRequestError`."""
        if self._chunk_parser:
            return self._parse_chunk(self._chunk_parser)
        data = bytes(self._buffer[: self._remaining_body_bytes])
        del self._buffer[: len(data)]
        self._remaining_body_bytes -= len(data)
        self.is_body_complete = not self._remaining_body_bytes
        return data if data or self.is_body_complete else None

    def is_body_buffered(self) -> bool:
        """Return whether the body has a known length, and its remainder is in the buffer."""
        return not self._chunk_parser and self._remaining_body_bytes <= len(self._buffer)

    def discard_buffered_body(self) -> None:
        """Skip an unread body that has arrived whole, so that the connection can be reused."""
        if self.is_body_buffered():
            del self._buffer[: self._remaining_body_bytes]
            self._remaining_body_bytes, self.is_body_complete = 0, True

    def _validate_request_line(self, line: bytes) -> None:
        self.http_version = _VERSIONS.get(line[-len(b" HTTP/1.1") :], "")
        if not self.http_version or not self.target.isascii():
            raise MalformedRequestError
        if not self.target.startswith(b"/"):
            self.target = b"/" + _ORIGIN.sub(b"", self.target).removeprefix(b"/")

    def _apply_headers(self) -> None:
        self.keep_alive = is_http11 = self.http_version == "1.1"
        host_count = 0
        for name, value in self.headers:
            if name == b"host":
                host_count += 1
            elif name == b"content-length":  # httptools rejects duplicates and other syntax.
                if len(value) > _MAX_LENGTH_DIGITS:
                    raise MalformedRequestError
                self._remaining_body_bytes = int(value)
            elif name == b"transfer-encoding":
                if self._chunk_parser or value.lower() != b"chunked":
                    raise MalformedRequestError(501)
                self._chunk_parser = _create_chunk_parser()
            elif name == b"connection" and b"close" in value.lower():
                self.keep_alive = False
            elif name == b"expect":
                self.expects_continue = is_http11 and value.lower() == b"100-continue"
        if host_count > 1 or (is_http11 and not host_count):
            raise MalformedRequestError

    def _parse_chunk(self, parser: h11.Connection) -> bytes | None:
        try:
            event = parser.next_event()
            if event is h11.NEED_DATA and self._buffer:
                parser.receive_data(bytes(self._buffer))
                self._buffer.clear()
                event = parser.next_event()
        except h11.RemoteProtocolError as error:
            raise MalformedRequestError(error.error_status_hint) from None
        if isinstance(event, h11.EndOfMessage):
            self._buffer[:0] = parser.trailing_data[0]
            self._chunk_parser, self.is_body_complete = None, True
            return b""
        return bytes(event.data) if isinstance(event, h11.Data) else None


def _create_chunk_parser() -> h11.Connection:
    """Return an h11 connection whose next input is a chunked body."""
    parser = h11.Connection(h11.SERVER, limits.MAX_HEADER_BYTES)
    parser.receive_data(_CHUNKED_REQUEST_HEAD)
    parser.next_event()
    return parser
