"""Servers on a loopback port, for the length of an `async with` block."""

import atexit
import socket
import sys
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio

from zupflow import loopback
from zupflow.tasks import open_background_nursery

LOOPBACK_ALLOWLIST = ("127.0.0.1",)  # as `outbound_allow`, it lets Zupflow reach these servers


@asynccontextmanager
async def serve_app(app):
    """Serve an ASGI app, such as a `QuartTrio`, and give its URL."""
    async with open_background_nursery() as nursery:
        yield await nursery.start(loopback.serve_app, app)


@asynccontextmanager
async def serve_raw(handler, tls=None):
    """Call `handler(stream)` for each connection, and give the URL. `tls` is an `SSLContext`."""

    async def handle_connection(stream):
        with suppress(trio.BrokenResourceError):
            await handler(trio.SSLStream(stream, tls, server_side=True) if tls else stream)

    async with open_background_nursery() as nursery:
        listeners = await nursery.start(
            partial(trio.serve_tcp, handle_connection, 0, host="127.0.0.1")
        )
        yield f"{'https' if tls else 'http'}://127.0.0.1:{listeners[0].socket.getsockname()[1]}"


async def read_request(stream):
    """Read one HTTP request from a raw stream. Return no bytes if the client disconnected."""
    data = b""
    while chunk := await stream.receive_some():
        data += chunk
        head, separator, body = data.partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].split(b"\r")[0]
        if separator and len(body) >= int(length or 0):
            return data
    return b""


def reserve_port():
    """Return a port that refuses connections until a server listens on it.

    The port stays bound, so Linux assigns it to no other test or outgoing connection, but a server
    can still bind it explicitly. Other systems would refuse that server, so there it is released.
    """
    bound_socket = socket.socket()
    bound_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound_socket.bind(("127.0.0.1", 0))
    port = bound_socket.getsockname()[1]
    if sys.platform == "linux":
        atexit.register(bound_socket.close)
    else:
        bound_socket.close()
    return port
