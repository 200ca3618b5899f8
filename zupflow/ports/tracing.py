"""The port for sending spans to a collector."""

from collections.abc import Sequence
from typing import Protocol

from zupflow.core.tracing.spans import Span


class SpanExportError(Exception):
    """The collector did not accept the spans. If `transient`, it may accept them later."""

    def __init__(self, reason: str, *, transient: bool) -> None:
        super().__init__(reason)
        self.reason, self.transient = reason, transient


class SpanExporter(Protocol):
    """Sends spans to a tracing backend."""

    def encode_spans(self, spans: Sequence[Span]) -> bytes:
        """Return the request body for `spans`. It does no I/O, and allows preemption."""

    async def send_spans(self, body: bytes) -> None:
        """Send the encoded `body` once. Raises `SpanExportError`."""
