"""Giving webhook acknowledgements priority over a workspace's own conversations, during a burst.

A provider retries or drops a delivery that is acknowledged late, whereas a stored message can wait.
"""

from dataclasses import dataclass, field

import trio

from zupflow.core.scope import Scope
from zupflow.services.loop_lag import LoopLagMonitor

BURST_CONCURRENCY = 16
MAX_PRIORITY_SECONDS = 10
START_INTERVAL_SECONDS = 0.1
_MIN_LOOP_UTILIZATION = 0.5
_GAP_SECONDS = 0.25  # Conversations resume after this long below `BURST_CONCURRENCY`.
_RESET_SECONDS = 2  # After this long, the next burst has priority again.


@dataclass
class _Burst:
    started_at: float
    seen_at: float
    suspended_until: float = 0  # set when the event loop has capacity for both kinds of work
    waiters: trio.StrictFIFOLock = field(default_factory=trio.StrictFIFOLock)

    def has_priority(self, now: float) -> bool:
        ends_at = min(self.seen_at + _GAP_SECONDS, self.started_at + MAX_PRIORITY_SECONDS)
        return self.suspended_until <= now < ends_at


class DeliveryBursts:
    """Detects workspaces with `BURST_CONCURRENCY` unacknowledged deliveries on this node."""

    def __init__(self) -> None:
        self._pending_counts: dict[Scope, int] = {}
        self._bursts: dict[Scope, _Burst] = {}

    def begin_delivery(self, scope: Scope) -> None:
        """Count an unacknowledged delivery of `scope` until `end_delivery`."""
        count = self._pending_counts[scope] = self._pending_counts.get(scope, 0) + 1
        if count < BURST_CONCURRENCY:
            return
        now, burst = trio.current_time(), self._bursts.get(scope)
        if burst and now < burst.seen_at + _RESET_SECONDS:
            burst.seen_at = now
        else:
            self._bursts = {
                key: other
                for key, other in self._bursts.items()
                if now < other.seen_at + _RESET_SECONDS
            } | {scope: _Burst(now, now)}

    def end_delivery(self, scope: Scope) -> None:
        if count := self._pending_counts.pop(scope) - 1:
            self._pending_counts[scope] = count

    async def wait_for_turn(self, scope: Scope, loop_lag: LoopLagMonitor) -> None:
        """During a burst of `scope` on a busy loop, release one caller each interval, in order."""
        burst = self._bursts.get(scope)
        is_loop_measured = loop_lag.total_seconds > 0  # It is not under a virtual clock.
        if not (burst and is_loop_measured and burst.has_priority(trio.current_time())):
            return
        async with burst.waiters:
            if not burst.has_priority(started_at := trio.current_time()):
                return
            busy_seconds = loop_lag.total_seconds
            await trio.sleep(START_INTERVAL_SECONDS)
            now = trio.current_time()
            if loop_lag.total_seconds - busy_seconds < _MIN_LOOP_UTILIZATION * (now - started_at):
                burst.suspended_until = now + _GAP_SECONDS
