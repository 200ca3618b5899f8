"""The event bus and cache of a simulated node, whose notifications can be lost or delayed."""

from collections.abc import Awaitable, Callable
from functools import partial

import trio

from tests.simulation.simulator import Simulator
from zupflow.adapters.local.cache import MemoryCache
from zupflow.adapters.local.events import InProcessEventBus
from zupflow.core.scope import Scope
from zupflow.ports.clock import Clock
from zupflow.services.auto_reset_event import AutoResetEvent
from zupflow.services.runs.watching import CLOSING_TOPIC

_MAX_STALE_SECONDS = 5  # as on PostgreSQL


class NodeBus(InProcessEventBus):
    """Delivers to other nodes after a delay. Any notification, even a local one, may be lost."""

    def __init__(self, simulator: Simulator, list_reachable: Callable[[], list["NodeBus"]]) -> None:
        super().__init__()
        self._simulator, self._list_reachable = simulator, list_reachable
        self._pending_deliveries: list[Callable[[], None]] = []
        self._wakeup = AutoResetEvent()

    def publish(self, scope: Scope, topic: str, payload: bytes) -> None:
        if topic == CLOSING_TOPIC:
            return super().publish(scope, topic, payload)
        for bus in self._list_reachable():
            if (scope, topic) in bus._listeners:
                deliver = partial(InProcessEventBus.publish, bus, scope, topic, payload)
                bus.transmit_notice(self, deliver)
        return None

    def transmit_notice(self, sender: "NodeBus", deliver: Callable[[], None]) -> None:
        simulator = self._simulator
        if simulator.should_inject("notice lost"):
            return
        if simulator.should_inject("notice late"):
            simulator.spawn_task(self._enqueue_delivery_after, deliver, simulator.draw_seconds(5))
        elif sender is self:
            deliver()
        else:
            self._enqueue_delivery(deliver)

    async def run(self) -> None:
        while True:
            await self._wakeup.wait()
            await trio.sleep(self._simulator.draw_seconds(0.05))
            deliveries, self._pending_deliveries = self._pending_deliveries, []
            for deliver in deliveries:
                deliver()

    def _enqueue_delivery(self, deliver: Callable[[], None]) -> None:
        self._pending_deliveries.append(deliver)
        self._wakeup.set()

    async def _enqueue_delivery_after(self, deliver: Callable[[], None], seconds: float) -> None:
        await trio.sleep(seconds)
        self._enqueue_delivery(deliver)


class NodeCache(MemoryCache):
    def __init__(
        self, clock: Clock, bus: NodeBus, list_reachable: Callable[[], list["NodeCache"]]
    ) -> None:
        super().__init__(clock)
        self._bus, self._list_reachable = bus, list_reachable

    async def fetch(
        self, scope: Scope, key: str, ttl: float, load: Callable[[], Awaitable[bytes | None]]
    ) -> bytes | None:
        return await super().fetch(scope, key, min(ttl, _MAX_STALE_SECONDS), load)

    async def delete(self, scope: Scope, key: str) -> None:
        self._evict_key((scope, key))
        for cache in self._list_reachable():
            if cache is not self:
                cache._bus.transmit_notice(self._bus, partial(cache._evict_key, (scope, key)))
