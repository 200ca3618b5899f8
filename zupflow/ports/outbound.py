"""The outbound HTTP port."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from msgspec import Struct

Failure = Literal["refused", "dns", "connect", "tls", "timeout", "broken", "too_large"]


class Credential(Struct, frozen=True):
    """A secret that is added to the request last and redacted from the response."""

    secret: str
    header: str | None = "authorization"  # with None, it replaces `{credential}` in the URL's path
    prefix: str = "Bearer "
    query_parameter: str | None = None  # if set, it is sent under this name, and not in `header`

    def __repr__(self) -> str:
        return "Credential(...)"


class Request(Struct, frozen=True):
    """An outbound HTTP request and its limits."""

    method: str
    url: str
    headers: Mapping[str, str] = {}
    body: bytes = b""
    credential: Credential | None = None
    timeout: float = 30  # seconds for the whole exchange, including the response body
    idle_timeout: float | None = None  # seconds between two chunks of the response
    max_bytes: int = 16 * 1024 * 1024  # of the response body, after decompression
    repeatable: bool = True  # if False, it avoids a connection that the peer may be closing


class Response(Struct, frozen=True):
    """An HTTP response with its complete body."""

    status: int
    headers: Mapping[str, str]  # names in lower case
    body: bytes


class Stream(Protocol):
    """An HTTP response whose body is read by iterating over its chunks."""

    status: int
    headers: Mapping[str, str]

    def __aiter__(self) -> AsyncIterator[bytes]: ...

    async def read(self) -> bytes:
        """Return the remainder of the body."""


class PollableStream:
    """A base class for a `Stream` that can be read synchronously, which saves task switches."""

    is_finished = False  # True only if the whole body has been returned

    def read_nowait(self, max_bytes: int) -> bytes:
        """Return the next chunk if it has arrived and is within `max_bytes`, or else `b""`.

        Iteration yields whatever this leaves unread, and raises the same errors.
        """
        raise NotImplementedError


class OutboundError(Exception):
    """A failed request, classified by `failure`. `message` contains no secret or peer data."""

    def __init__(self, failure: Failure, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.failure = failure
        self.message = message
        self.sent = sent  # False only if no byte of the request can have been sent


class OutboundHttp(Protocol):
    """The HTTP client for all of the server's outbound requests.

    It uses HTTPS to public addresses only, except for the operator's allowlist. It connects to the
    same addresses that it validated, follows no redirect, never retries, and limits size and
    duration. Every method can raise `OutboundError`; no HTTP status is an error.
    """

    def check(self, url: str) -> None:
        """Raise `OutboundError` if `url` is malformed or can never be allowed. Performs no I/O."""

    async def send(self, request: Request) -> Response:
        """Send `request` and return the complete response."""

    def stream(self, request: Request) -> AbstractAsyncContextManager[Stream]:
        """Return a context manager that sends `request` and yields the streaming response."""
