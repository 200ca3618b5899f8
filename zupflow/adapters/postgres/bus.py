"""The event bus and the cache invalidation that span nodes, over LISTEN and NOTIFY."""

import base64
import os
import zlib
from collections.abc import Awaitable, Callable, Collection
from contextlib import closing, suppress

import greenback
import msgspec
import psycopg
import trio

from zupflow import logs
from zupflow.adapters.local.cache import MemoryCache
from zupflow.adapters.local.events import InProcessEventBus
from zupflow.adapters.postgres.connection import PostgresConnectionPool, PostgresServer
from zupflow.adapters.postgres.dialect import build_statement
from zupflow.core.scope import SYSTEM, Scope
from zupflow.ports.clock import Clock

Notification = tuple[tuple[str, str, str], str, bytes]

CHANNEL = "zupflow"
_MAX_CHUNK_CHARACTERS = 7900  # PostgreSQL limits a payload to under 8,000 bytes.
_MAX_PENDING_BYTES = 8 * 1024 * 1024
_NOTIFICATION_OVERHEAD_BYTES = 200  # the memory of a notification, excluding its payload
_BATCH_INTERVAL_SECONDS = 0.01
_SEND_TIMEOUT_SECONDS = 10
_RECONNECT_DELAY_SECONDS = 0.5
_MAX_STALE_SECONDS = 5
_CACHE_DELETION_TOPIC = "cache"

_decode_notifications = msgspec.msgpack.Decoder(list[Notification]).decode
_decode_deletion = msgspec.json.Decoder(tuple[Scope, str | None]).decode


class PostgresEventBus(InProcessEventBus):
    """Delivers on this node immediately, and to other nodes in batches.

    Batches are sent outside write transactions, since NOTIFY holds a server-wide lock while it
    commits. `local_topics` are not sent to other nodes.
    """

    def __init__(self, server: PostgresServer, local_topics: Collection[str] = ()) -> None:
        super().__init__()
        self._server = server
        self._local_topics = local_topics
        self._pool = PostgresConnectionPool(server)
        self._sender_id = os.urandom(8).hex()
        self._pending: list[Notification] = []
        self._pending_bytes = 0
        self._wakeup = trio.Event()

    def publish(self, scope: Scope, topic: str, payload: bytes) -> None:
        if topic not in self._local_topics and self._pending_bytes < _MAX_PENDING_BYTES:
            self._pending.append((scope.row, topic, payload))
            self._pending_bytes += len(payload) + _NOTIFICATION_OVERHEAD_BYTES
            self._wakeup.set()
        super().publish(scope, topic, payload)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Send and receive until cancelled. Reports started after the first attempt to listen."""
        first_attempt_done = trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run_send_loop)
            nursery.start_soon(self._run_listen_loop, first_attempt_done)
            await first_attempt_done.wait()
            task_status.started()

    async def _run_send_loop(self) -> None:
        with closing(self._pool):
            try:
                while True:
                    await self._wakeup.wait()
                    await self._flush_pending(_SEND_TIMEOUT_SECONDS)
                    await trio.sleep(_BATCH_INTERVAL_SECONDS)
            finally:  # Send what a command or a stopping node published just before it exits.
                await self._flush_pending(1)

    async def _flush_pending(self, timeout: float) -> None:
        notifications, self._pending, self._pending_bytes = self._pending, [], 0
        self._wakeup = trio.Event()
        with trio.move_on_after(timeout, shield=True), suppress(psycopg.Error):
            if notifications:
                await greenback.with_portal_run_sync(self._send_notifications, notifications)

    def _send_notifications(self, notifications: list[Notification]) -> None:
        encoded_batch = base64.b64encode(
            zlib.compress(msgspec.msgpack.encode(notifications), 1)
        ).decode()
        offsets = range(0, len(encoded_batch), _MAX_CHUNK_CHARACTERS)
        # One transaction's notifications arrive together and in order, or not at all.
        statements = [build_statement("SELECT set_config('synchronous_commit', 'off', true)")]
        for index, offset in enumerate(offsets, 1):
            chunk = (
                f"{self._sender_id} {len(offsets) - index} "
                + encoded_batch[offset : offset + _MAX_CHUNK_CHARACTERS]
            )
            statements.append(build_statement("SELECT pg_notify(?, ?)", (CHANNEL, chunk)))
        try:
            with self._pool.acquire_connection() as connection:
                connection.execute_pipeline(statements)
        except psycopg.OperationalError:  # The server may have restarted since the last batch.
            with self._pool.acquire_connection() as connection:
                connection.execute_pipeline(statements)

    async def _run_listen_loop(self, first_attempt_done: trio.Event) -> None:
        while True:
            with suppress(psycopg.Error):
                await greenback.with_portal_run_sync(
                    self._receive_notifications, first_attempt_done
                )
            first_attempt_done.set()
            await trio.sleep(_RECONNECT_DELAY_SECONDS)

    def _receive_notifications(self, listening: trio.Event) -> None:
        with closing(self._server.open_pipeline_connection()) as connection:
            connection.execute_pipeline([build_statement(f"LISTEN {CHANNEL}")])
            listening.set()
            chunks: list[bytes] = []
            for payload in connection.iterate_notifications():
                try:
                    sender_id, remaining_count, chunk = payload.split(b" ")
                    chunks += [] if sender_id.decode() == self._sender_id else [chunk]
                    if remaining_count == b"0" and chunks:
                        self._dispatch_batch(b"".join(chunks))
                        chunks.clear()
                except (ValueError, zlib.error, msgspec.DecodeError):
                    logs.warning("notice.unreadable")
                    chunks.clear()

    def _dispatch_batch(self, encoded_batch: bytes) -> None:
        for scope, topic, payload in _decode_notifications(
            zlib.decompress(base64.b64decode(encoded_batch))
        ):
            super().publish(Scope(*scope), topic, payload)


class NodeCache(MemoryCache):
    """One node's cache, whose deletions are broadcast to all nodes."""

    def __init__(self, clock: Clock, bus: PostgresEventBus) -> None:
        super().__init__(clock)
        self._bus = bus
        self._subscription = bus.subscribe(SYSTEM, _CACHE_DELETION_TOPIC, self._on_deletion)
        self._subscription.__enter__()  # It lasts as long as the cache and the bus.

    async def fetch(
        self, scope: Scope, key: str, ttl: float, load: Callable[[], Awaitable[bytes | None]]
    ) -> bytes | None:
        """Cap `ttl` at `_MAX_STALE_SECONDS`, since the notification of a deletion can be lost."""
        return await super().fetch(scope, key, min(ttl, _MAX_STALE_SECONDS), load)

    async def delete(self, scope: Scope, key: str) -> None:
        self._bus.publish(SYSTEM, _CACHE_DELETION_TOPIC, msgspec.json.encode((scope, key)))

    async def delete_scope(self, scope: Scope) -> None:
        self._bus.publish(SYSTEM, _CACHE_DELETION_TOPIC, msgspec.json.encode((scope, None)))

    def _on_deletion(self, payload: bytes) -> None:
        scope, key = _decode_deletion(payload)
        if key is None:
            self._evict_scope(scope)
        else:
            self._evict_key((scope, key))
