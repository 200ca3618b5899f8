"""The pool of idle connections, and the rule for reusing one.

A request on a connection that the peer is closing is indistinguishable from a crash after
execution. A request that is not repeatable therefore stays well within the peer's idle timeout.
The pool learns a lower bound of that timeout from idle connections that it finds still open.
TCP keepalive detects a peer that has disappeared without closing them.
"""

from collections import OrderedDict

import trio
from cachetools import LRUCache

from zupflow.adapters.outbound.connections import OutboundConnection
from zupflow.core.outbound import Origin

MAX_IDLE_SECONDS = 30
MAX_IDLE_CONNECTIONS = 1024
_ALWAYS_SAFE_IDLE_SECONDS = 1
_SAFE_FRACTION = 2 / 3  # of the longest idle time that an origin has been seen to permit
_MAX_TRACKED_ORIGINS = 10_000


class IdleConnectionPool:
    """A stack of idle connections per origin. Operations take amortized constant time."""

    def __init__(self) -> None:
        self._stacks: dict[Origin, OrderedDict[OutboundConnection, None]] = {}
        self._idle_since: OrderedDict[OutboundConnection, float] = OrderedDict()  # oldest first
        self._permitted_idle_seconds = LRUCache[Origin, float](_MAX_TRACKED_ORIGINS)
        self._not_empty = trio.Event()

    def acquire_connection(self, origin: Origin, is_repeatable: bool) -> OutboundConnection | None:
        """Take the newest open connection to `origin` that is safe for the request, or None."""
        while stack := self._stacks.get(origin):
            newest = next(reversed(stack))
            idle_seconds = trio.current_time() - self._idle_since[newest]
            if idle_seconds >= MAX_IDLE_SECONDS or not self._check_open(newest, idle_seconds):
                self._close_connection(newest)
            elif is_repeatable or self._is_within_idle_timeout(stack, idle_seconds):
                self._remove_connection(newest)
                newest.socket.set_keepalive(False)  # One lost probe must not fail a request.
                return newest
            else:
                # The caller opens a replacement. Only the oldest is retained, to be observed.
                if len(stack) > 1:
                    self._close_connection(newest)
                break
        return None

    def release_connection(self, connection: OutboundConnection) -> None:
        """Add `connection` to the pool, closing the oldest beyond `MAX_IDLE_CONNECTIONS`."""
        connection.body_chunks.clear()
        connection.socket.set_keepalive(True)
        self._stacks.setdefault(connection.origin, OrderedDict())[connection] = None
        self._idle_since[connection] = trio.current_time()
        self._not_empty.set()
        if len(self._idle_since) > MAX_IDLE_CONNECTIONS:
            self._close_connection(next(iter(self._idle_since)))

    async def run_expiry_loop(self) -> None:
        """Close connections idle for `MAX_IDLE_SECONDS`, and all connections when cancelled."""
        try:
            while True:
                if not self._idle_since:
                    self._not_empty = trio.Event()
                    await self._not_empty.wait()
                    continue
                oldest, idle_since = next(iter(self._idle_since.items()))
                if idle_since + MAX_IDLE_SECONDS > trio.current_time():
                    await trio.sleep_until(idle_since + MAX_IDLE_SECONDS)
                else:
                    self._check_open(oldest, MAX_IDLE_SECONDS)
                    self._close_connection(oldest)
        finally:
            for connection in list(self._idle_since):
                self._close_connection(connection)

    def _is_within_idle_timeout(
        self, stack: OrderedDict[OutboundConnection, None], idle_seconds: float
    ) -> bool:
        if idle_seconds < _ALWAYS_SAFE_IDLE_SECONDS:
            return True
        oldest = next(iter(stack))
        oldest_idle_seconds = trio.current_time() - self._idle_since[oldest]
        if len(stack) > 1 and not self._check_open(oldest, oldest_idle_seconds):
            self._close_connection(oldest)
        return idle_seconds < _SAFE_FRACTION * self._permitted_idle_seconds.get(oldest.origin, 0)

    def _check_open(self, connection: OutboundConnection, idle_seconds: float) -> bool:
        """Return whether `connection` is open, and record what that shows about its origin."""
        is_open, origin = not connection.is_closed_by_peer(), connection.origin
        if idle_seconds >= _ALWAYS_SAFE_IDLE_SECONDS or not is_open:
            permitted_seconds = self._permitted_idle_seconds.get(origin, 0)
            if is_open and idle_seconds > permitted_seconds:
                self._permitted_idle_seconds[origin] = min(idle_seconds, MAX_IDLE_SECONDS)
            elif not is_open and idle_seconds <= permitted_seconds:  # The server has changed.
                self._permitted_idle_seconds.pop(origin, None)
        return is_open

    def _close_connection(self, connection: OutboundConnection) -> None:
        self._remove_connection(connection)
        connection.close()

    def _remove_connection(self, connection: OutboundConnection) -> None:
        stack = self._stacks[connection.origin]
        del stack[connection], self._idle_since[connection]
        if not stack:
            del self._stacks[connection.origin]
