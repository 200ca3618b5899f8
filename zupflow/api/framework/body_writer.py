"""The ASGI extension through which a callback adds to a streamed response body."""

from typing import Protocol

BODY_WRITER_EXTENSION = "zupflow.body_writer"


class BodyWriter(Protocol):
    """It may be used only while the response's task is waiting for its body's next chunk."""

    def is_writable(self) -> bool:
        """Return whether the response is chunked, and its socket has accepted all earlier data."""

    def write_nowait(self, data: bytes) -> None:
        """Send the non-empty `data`. What the socket does not accept precedes the next chunk."""
