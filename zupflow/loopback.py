"""An HTTP server for auxiliary ASGI apps, such as tool servers and test doubles."""

from typing import Any

import hypercorn.trio
import trio

from zupflow.core import limits


async def serve_app(
    app: Any,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve the ASGI `app` until cancelled, and pass its URL to `task_status`.

    The default `port` of 0 selects a free port.
    """
    config = hypercorn.Config()
    config.bind, config.backlog = [f"{host}:{port}"], 2048
    config.errorlog, config.graceful_timeout = None, 0
    # Hypercorn's default of 5 s can expire under load while a request is unread, which leaves the
    # caller unable to tell whether its call executed.
    config.keep_alive_timeout = limits.IDLE_TIMEOUT_SECONDS
    async with trio.open_nursery() as nursery:
        urls = await nursery.start(hypercorn.trio.serve, app, config)
        task_status.started(urls[0])
