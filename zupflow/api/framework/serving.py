"""The HTTP/1.1 server's accept loop, with per-connection error isolation and a graceful stop.

Hypercorn's accept loop is not used, because there an error on one connection closes all of them,
and a client that stops reading is never disconnected.
"""

import socket
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio
from hypercorn import Config
from hypercorn.utils import repr_socket_addr

from zupflow import logs
from zupflow.api.framework.connection import HttpConnection

_SHUTDOWN_TIMEOUT_SECONDS = 3
_BACKLOG = 2048


def open_listening_socket(address: str) -> socket.socket:
    """Listen on `address`, which is `host:port` or an inherited `fd://N`. Raises `OSError`."""
    config = Config()
    config.bind = [address]
    [listening_socket] = config.create_sockets().insecure_sockets
    listening_socket.set_inheritable(False)
    listening_socket.listen(_BACKLOG)
    return listening_socket


def get_socket_url(listening_socket: socket.socket) -> str:
    """Return the `http://` URL of the address that `listening_socket` is bound to."""
    return f"http://{repr_socket_addr(listening_socket.family, listening_socket.getsockname())}"


async def serve_app(
    app: Any,
    address: str,
    wait_for_shutdown: Callable[[], Awaitable[object]] = trio.sleep_forever,
    *,
    task_status: trio.TaskStatus[list[str]] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve the ASGI `app` until `wait_for_shutdown` returns, then drain the connections.

    Args:
        app: The ASGI application.
        address: As for `open_listening_socket`.
        wait_for_shutdown: Returns when the server should stop. Requests in progress then have
            `_SHUTDOWN_TIMEOUT_SECONDS` to finish.
        task_status: Receives the list of URLs once the server listens.

    Raises:
        OSError: `address` cannot be bound.
    """
    listening_socket = open_listening_socket(address)
    url = get_socket_url(listening_socket)
    listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening_socket))
    connections, is_closing = set[HttpConnection](), False

    async def handle_connection(stream: trio.SocketStream) -> None:
        connections.add(connection := HttpConnection(stream, app))
        try:
            if not is_closing:
                await connection.run()
        except Exception as error:
            logs.warning("connection.dropped", error=type(error).__name__)
        finally:
            connections.remove(connection)

    async with trio.open_nursery() as handler_nursery:
        async with trio.open_nursery() as accept_nursery:
            accept = partial(
                trio.serve_listeners, handle_connection, [listener], handler_nursery=handler_nursery
            )
            await accept_nursery.start(accept)
            task_status.started([url])
            await wait_for_shutdown()
            accept_nursery.cancel_scope.cancel()
        is_closing = True
        for connection in connections:
            connection.close_when_idle()
        handler_nursery.cancel_scope.relative_deadline = _SHUTDOWN_TIMEOUT_SECONDS
