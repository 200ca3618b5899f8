"""A non-blocking TCP or TLS socket that suspends its task only when an operation would block.

It replaces trio's streams, whose locks and checkpoints cost more than a typical request's I/O.
"""

import select
import socket
import ssl
import sys

import trio

from zupflow.timers import Timer

_RECEIVE_BYTES = 64 * 1024
_SEND_BYTES_PER_CHECKPOINT = 256 * 1024
if sys.platform == "darwin":
    _TCP_KEEPIDLE = socket.TCP_KEEPALIVE
else:
    _TCP_KEEPIDLE = socket.TCP_KEEPIDLE


class OutboundSocket:
    """A connected socket. Methods raise `OSError`, or `trio.TooSlowError` at their `deadline`."""

    def __init__(self, stream: trio.SocketStream) -> None:
        """Take ownership of the file descriptor of `stream`."""
        self._socket = socket.socket(fileno=stream.socket.detach())
        self._socket.setblocking(False)
        self._is_tls = False
        self._input_poller = select.poll()  # A poll costs less than a read that raises an error.
        self._input_poller.register(self._socket, select.POLLIN)
        self._deferred_error: OSError | None = None  # It followed data that was returned first.
        for option in (_TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
            self._socket.setsockopt(socket.IPPROTO_TCP, option, 1)

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """Perform the TLS handshake, which verifies the certificate for `host`."""
        self._socket = tls_socket = context.wrap_socket(
            self._socket, server_hostname=host, do_handshake_on_connect=False
        )
        self._is_tls = True
        while True:
            try:
                return tls_socket.do_handshake()
            except ssl.SSLWantReadError:
                await trio.lowlevel.wait_readable(tls_socket)
            except ssl.SSLWantWriteError:
                await trio.lowlevel.wait_writable(tls_socket)

    async def send_all(self, data: bytes, deadline: float) -> None:
        """Send `data`. This is not a checkpoint if the socket's buffer has room for it."""
        view, checkpoint_offset, offset = memoryview(data), _SEND_BYTES_PER_CHECKPOINT, 0
        while offset < len(data):
            wait = trio.lowlevel.wait_writable
            try:
                offset += self._socket.send(view[offset:])
                if offset < checkpoint_offset:
                    continue
            except (BlockingIOError, ssl.SSLWantWriteError):
                pass
            except ssl.SSLWantReadError:
                wait = trio.lowlevel.wait_readable
            checkpoint_offset = offset + _SEND_BYTES_PER_CHECKPOINT
            with trio.fail_at(deadline):
                await wait(self._socket)

    def is_readable(self) -> bool:
        """Return whether `receive_nowait` may have a result."""
        return bool(self._deferred_error or self._input_poller.poll(0))

    def receive_nowait(self) -> bytes | None:
        """Return the available data, `b""` at the end of the stream, or None if there is none."""
        if self._deferred_error:
            raise self._deferred_error
        try:
            data = self._socket.recv(_RECEIVE_BYTES)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return None
        if not (self._is_tls and data):
            return data
        records = bytearray(data)  # Each call returns one TLS record.
        try:
            while data and len(records) < _RECEIVE_BYTES and self._input_poller.poll(0):
                records += (data := self._socket.recv(_RECEIVE_BYTES))
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass
        except OSError as error:
            self._deferred_error = error
        return bytes(records)

    async def wait_readable(self, deadline: float) -> None:
        """Wait until `receive_nowait` may have a result."""
        try:
            with Timer(deadline, self._interrupt_wait):
                await trio.lowlevel.wait_readable(self._socket)
        except trio.ClosedResourceError:
            raise trio.TooSlowError from None

    def set_keepalive(self, is_enabled: bool) -> None:
        """Switch TCP keepalive, which fails the socket within 2 s of its peer's disappearance."""
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, is_enabled)

    def close(self) -> None:
        """Close the socket immediately."""
        self._socket.close()

    def _interrupt_wait(self) -> None:
        """Make `trio.lowlevel.wait_readable` raise `trio.ClosedResourceError`."""
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
