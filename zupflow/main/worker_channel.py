"""Messages between the parent of `zupflow serve --workers` and one worker, over a socket pair."""

import socket
from collections.abc import Callable
from contextlib import suppress

import msgspec
import trio
from msgspec import Struct

from zupflow.ports.metrics import MetricsSnapshot
from zupflow.tasks import open_background_nursery

_LENGTH_BYTES = 4
_MAX_UNSENT_MESSAGES = 16


class WorkerReady(Struct, frozen=True, tag=True):
    """The worker accepts connections."""


class WorkerFailed(Struct, frozen=True, tag=True):
    """The worker cannot start. It exits when the parent closes the channel."""

    message: str


class MetricsRequest(Struct, frozen=True, tag=True):
    """Asks a worker for its own metrics, or the parent for those of all workers."""


class MetricsReply(Struct, frozen=True, tag=True):
    snapshot: MetricsSnapshot


WorkerMessage = WorkerReady | WorkerFailed | MetricsRequest | MetricsReply
_decode_message = msgspec.msgpack.Decoder(WorkerMessage).decode


class WorkerChannel:
    """One end of the socket pair. It closes when either process exits, even by SIGKILL."""

    def __init__(self, endpoint: socket.socket) -> None:
        self.peer_snapshot = MetricsSnapshot()  # from the latest `MetricsReply`
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(endpoint))
        self._sender, self._unsent = trio.open_memory_channel[WorkerMessage](_MAX_UNSENT_MESSAGES)
        self._reply_received: trio.Event | None = None
        self._is_closed = False

    def post(self, message: WorkerMessage) -> None:
        """Queue `message`. It is dropped if the peer has stopped reading."""
        with suppress(trio.WouldBlock):
            self._sender.send_nowait(message)

    async def refresh_snapshot(self, timeout_seconds: float) -> bool:
        """Return whether a new `peer_snapshot` arrived in time. Callers share one request."""
        if self._is_closed:
            return False
        if self._reply_received is None:
            self._reply_received = trio.Event()
            self.post(MetricsRequest())
        with trio.move_on_after(timeout_seconds) as timeout_scope:
            await self._reply_received.wait()
        return not (timeout_scope.cancelled_caught or self._is_closed)

    async def run(self, handle_message: Callable[[WorkerMessage], None]) -> None:
        """Send queued messages and pass received ones to `handle_message`, until it closes."""
        try:
            async with self._stream, open_background_nursery() as nursery:
                nursery.start_soon(self._send_messages)
                with suppress(trio.BrokenResourceError):
                    await self._receive_messages(handle_message)
        finally:
            self._is_closed = True
            self._wake_callers()

    async def _send_messages(self) -> None:
        with suppress(trio.BrokenResourceError):
            async for message in self._unsent:
                payload = msgspec.msgpack.encode(message)
                await self._stream.send_all(len(payload).to_bytes(_LENGTH_BYTES) + payload)

    async def _receive_messages(self, handle_message: Callable[[WorkerMessage], None]) -> None:
        buffer = bytearray()
        async for chunk in self._stream:
            buffer += chunk
            while len(buffer) >= (end := _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES])):
                message = _decode_message(buffer[_LENGTH_BYTES:end])
                del buffer[:end]
                if isinstance(message, MetricsReply):
                    self.peer_snapshot = message.snapshot
                    self._wake_callers()
                else:
                    handle_message(message)

    def _wake_callers(self) -> None:
        if self._reply_received is not None:
            self._reply_received.set()
            self._reply_received = None
