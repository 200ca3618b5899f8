"""`zupflow serve --workers`: a parent process that supervises several nodes on one port.

The parent binds the port and migrates the database. Each worker inherits the listening socket, and
is otherwise an ordinary node.
"""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
import trio

from zupflow import logs, main
from zupflow.adapters import postgres
from zupflow.api.framework import serving
from zupflow.core.errors import StartupError, UnavailableError, ZupflowError
from zupflow.core.settings import Settings
from zupflow.main.worker_channel import (
    MetricsReply,
    MetricsRequest,
    WorkerChannel,
    WorkerFailed,
    WorkerMessage,
    WorkerReady,
)
from zupflow.ports.metrics import MetricsSnapshot
from zupflow.services import metrics
from zupflow.tasks import open_background_nursery

_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.5, 30
_BACKOFF_RESET_SECONDS = 60  # the uptime after which a worker's next restart is prompt again
_EXIT_TIMEOUT_SECONDS = 8  # after `shutdown_seconds`, before SIGKILL
_SNAPSHOT_TIMEOUT_SECONDS = 3


async def serve_workers(
    settings: Settings,
    role: str,
    worker_count: int,
    on_ready: Callable[[main.Node, str], Awaitable[object]] | None = None,
) -> None:
    """Run `worker_count` nodes until SIGTERM or SIGINT, then wait for them to drain.

    `on_ready` is awaited once, with a temporary node and the URL, when all workers listen.

    Raises:
        StartupError: The database or the listen address cannot be used, or a worker cannot start.
    """
    if not postgres.is_postgres_url(settings.database):
        raise StartupError(
            f"--workers {worker_count} needs PostgreSQL, because only one server process can use a "
            "SQLite file. Omit --workers, or set ZUPFLOW_DATABASE to a postgresql:// URL. "
            "`zupflow database copy` moves the data."
        )
    with (
        trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals,
        main.bind_listen_address(settings) as listening_socket,
    ):
        async with main.open_node(settings, role=None):  # It migrates, and validates the key.
            pass
        postgres.warn_if_connections_exceed_limit(settings.database, worker_count)
        pool = _WorkerPool(settings, role, worker_count, listening_socket)

        async def announce_start(url: str) -> None:
            await pool.started.wait()
            logs.info("server.started", url=url, role=role, workers=worker_count)
            if on_ready:
                async with main.open_node(settings, role=None) as node:
                    await on_ready(node, url)

        async with open_background_nursery() as nursery:
            nursery.start_soon(pool.run)
            nursery.start_soon(announce_start, serving.get_socket_url(listening_socket))
            await anext(signals)
            logs.info("server.stopping")
            nursery.cancel_scope.cancel()
            listening_socket.close()


class _WorkerPool:
    """Starts workers, restarts those that exit, and sums their metrics. Cancelling drains them."""

    _nursery: trio.Nursery

    def __init__(
        self, settings: Settings, role: str, worker_count: int, listening_socket: socket.socket
    ) -> None:
        self.started = trio.Event()  # set when all workers are first ready
        self._settings, self._role, self._worker_count = settings, role, worker_count
        self._listening_socket = listening_socket
        self._ready_channels: set[WorkerChannel] = set()
        # The last counters of exited workers, without which a total would decrease.
        self._exited_metrics = MetricsSnapshot()
        self._restart_count = 0

    async def run(self) -> None:
        """Supervise the workers. Raises `StartupError` if one exits before `started` is set."""
        async with trio.open_nursery() as self._nursery:
            for index in range(self._worker_count):
                self._nursery.start_soon(self._supervise_worker, index)

    async def _supervise_worker(self, index: int) -> None:
        backoff_seconds = _MIN_BACKOFF_SECONDS
        while True:
            started_at = trio.current_time()
            try:
                reason = await self._run_process(index)
            except* OSError as group:
                reason = f"A worker process cannot be started: {group.exceptions[0]}"
            if not self.started.is_set():
                raise StartupError(reason)
            if trio.current_time() - started_at > _BACKOFF_RESET_SECONDS:
                backoff_seconds = _MIN_BACKOFF_SECONDS
            logs.warning("worker.exited", worker=index, reason=reason, restart_in=backoff_seconds)
            await trio.sleep(backoff_seconds)
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
            self._restart_count += 1

    async def _run_process(self, index: int) -> str:
        """Run one worker process until it exits, and return the reason."""
        failure = ""

        def handle_message(message: WorkerMessage) -> None:
            nonlocal failure
            if isinstance(message, MetricsRequest):
                self._nursery.start_soon(self._reply_with_totals, channel)
            elif isinstance(message, WorkerFailed):
                failure = message.message
                channel_scope.cancel()
            else:
                logs.info("worker.started", worker=index, pid=process.pid)
                self._ready_channels.add(channel)
                if len(self._ready_channels) == self._worker_count:
                    self.started.set()

        parent_end, worker_end = socket.socketpair()
        channel = WorkerChannel(parent_end)
        async with trio.open_nursery() as nursery:
            with worker_end:
                process: trio.Process = await nursery.start(self._build_runner(worker_end))
            with trio.CancelScope() as channel_scope:
                await channel.run(handle_message)
            self._ready_channels.discard(channel)
            final_metrics = msgspec.structs.replace(channel.peer_snapshot, live_actors={})
            self._exited_metrics = metrics.sum_snapshots([self._exited_metrics, final_metrics])
        return failure or f"Worker process {process.pid} exited with status {process.returncode}."

    def _build_runner(self, worker_end: socket.socket) -> Callable[..., Awaitable[object]]:
        descriptors = self._listening_socket.fileno(), worker_end.fileno()
        arguments = ["serve", "--role", self._role, "--inherit", *map(str, descriptors)]
        return partial(
            trio.run_process,
            [sys.executable, "-P", "-m", "zupflow", *arguments],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            start_new_session=True,  # A terminal's Ctrl-C reaches only the parent.
            check=False,
            deliver_cancel=self._stop_process,
        )

    async def _stop_process(self, process: trio.Process) -> None:
        """Send SIGTERM, and then SIGKILL. trio cancels this when `process` exits."""
        process.terminate()
        await trio.sleep(self._settings.shutdown_seconds + _EXIT_TIMEOUT_SECONDS)
        logs.warning("worker.killed", pid=process.pid)
        process.kill()

    async def _reply_with_totals(self, requester: WorkerChannel) -> None:
        """A worker that does not respond in time is counted with its previous snapshot."""
        async with trio.open_nursery() as nursery:
            for channel in self._ready_channels:
                nursery.start_soon(channel.refresh_snapshot, _SNAPSHOT_TIMEOUT_SECONDS)
        snapshots = [channel.peer_snapshot for channel in self._ready_channels]
        totals = metrics.sum_snapshots([self._exited_metrics, *snapshots])
        totals.worker_count, totals.restart_count = len(snapshots), self._restart_count
        requester.post(MetricsReply(totals))


async def run_worker(settings: Settings, role: str, listener_fd: int, channel_fd: int) -> None:
    """Run a node on the inherited `listener_fd`. It drains when the parent closes `channel_fd`."""
    channel = WorkerChannel(socket.socket(fileno=channel_fd))
    node: main.Node

    async def report_ready(started_node: main.Node, url: str) -> None:
        nonlocal node
        node = started_node
        channel.post(WorkerReady())

    def reply_with_snapshot(request: WorkerMessage) -> None:
        channel.post(MetricsReply(metrics.take_snapshot(node.services)))

    async def collect_metrics() -> MetricsSnapshot:
        if not await channel.refresh_snapshot(2 * _SNAPSHOT_TIMEOUT_SECONDS):
            raise UnavailableError("The parent process did not report the workers' metrics.")
        return channel.peer_snapshot

    async def stop_after_parent() -> None:
        await channel.run(reply_with_snapshot)
        signal.raise_signal(signal.SIGTERM)

    async with open_background_nursery() as nursery:
        nursery.start_soon(stop_after_parent)
        try:
            parts = main.Parts(collect_metrics=collect_metrics)
            await main.serve(settings, role, parts, report_ready, listener_fd=listener_fd)
        except ZupflowError as error:
            channel.post(WorkerFailed(error.message))
            await trio.sleep_forever()
