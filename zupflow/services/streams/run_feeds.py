"""The fan-out of one run's notifications to all of its readers on a node."""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from contextlib import ExitStack
from typing import Any, TypeVar

import msgspec
import trio

from zupflow.core.runs.drafts import merge_deltas
from zupflow.core.runs.records import Delta, RunNotice, build_delta_topic
from zupflow.core.scope import Scope
from zupflow.ports.events import EventBus
from zupflow.services.auto_reset_event import AutoResetEvent
from zupflow.services.streams.polling import WAKEUPS_PER_CHECKPOINT, VersionPoller

T = TypeVar("T")

MIN_BATCHED_READERS = 50
_BATCH_SECONDS_PER_READER = 0.00025
_MAX_BATCH_SECONDS = 0.25
_MAX_BUFFERED_UPDATES = 10_000
_decode_notice = msgspec.json.Decoder(RunNotice).decode
_decode_delta = msgspec.json.Decoder(Delta).decode


class RunChange:
    """A signal that the stored run has changed. Its readers share the reads that it causes."""

    __slots__ = ("_lock", "_results", "last_sequence")

    def __init__(self, last_sequence: int | None = None) -> None:
        self.last_sequence = last_sequence  # None if only the store can tell
        self._lock = trio.Lock()
        self._results: dict[Hashable, Any] = {}

    async def read_once(self, read: Callable[..., Awaitable[T]], *arguments: Hashable) -> T:
        """Return `read(*arguments)`, which is called once for all readers unless it raises."""
        key = read, arguments
        if key not in self._results:
            async with self._lock:
                if key not in self._results:
                    self._results[key] = await read(*arguments)
        result: T = self._results[key]
        return result


RunUpdate = RunChange | Delta


class UpdateQueue:
    """One reader's updates. A slow reader loses the oldest, and reads events from the store."""

    __slots__ = ("relay_delta", "updates", "wakeup")

    def __init__(self) -> None:
        self.updates: deque[RunUpdate] = deque(maxlen=_MAX_BUFFERED_UPDATES)
        self.wakeup = AutoResetEvent()
        self.relay_delta: Callable[[Delta], bool] | None = None  # It returns False to queue one.

    def deliver_update(self, update: RunUpdate) -> None:
        """Relay `update` if possible, or else queue it and wake the reader."""
        if not (isinstance(update, Delta) and self.relay_delta and self.relay_delta(update)):
            self.updates.append(update)
            self.wakeup.set()


class RunFeed:
    """Decodes each of a run's notifications once, and appends it to all `queues`.

    From `MIN_BATCHED_READERS` queues, deltas are merged and delivered at an interval that grows
    with their number, because each delivery costs every reader a write.
    """

    def __init__(
        self, bus: EventBus, poller: VersionPoller, nursery: trio.Nursery, scope: Scope, run_id: str
    ) -> None:
        self.queues: dict[UpdateQueue, None] = {}
        self._nursery = nursery
        self._pending: list[RunUpdate] = []
        self._is_batching = False
        self._urgent_update = AutoResetEvent()
        self._subscriptions = stack = ExitStack()
        stack.enter_context(bus.subscribe(scope, run_id, self._on_notice))
        stack.enter_context(bus.subscribe(scope, build_delta_topic(run_id), self._on_delta))
        self.watch = stack.enter_context(
            poller.create_watch(lambda: self._publish_update(RunChange()), run_id)
        )

    def close(self) -> None:
        """Stop following the run."""
        self._subscriptions.close()

    def _on_notice(self, payload: bytes) -> None:
        self._publish_update(RunChange(_decode_notice(payload).last_sequence))

    def _on_delta(self, payload: bytes) -> None:
        self._publish_update(_decode_delta(payload))

    def _publish_update(self, update: RunUpdate) -> None:
        if not self._is_batching and len(self.queues) < MIN_BATCHED_READERS:
            for queue in self.queues:
                queue.deliver_update(update)
            return
        last = self._pending[-1] if self._pending else None
        if not (isinstance(update, Delta) and update.offset):  # It is a change or a first token.
            self._pending.append(update)
            self._urgent_update.set()
        elif isinstance(last, Delta) and (merged := merge_deltas(last, update)):
            self._pending[-1] = merged
        else:
            self._pending.append(update)
        if not self._is_batching:
            self._is_batching = True
            self._nursery.start_soon(self._deliver_batches)

    async def _deliver_batches(self) -> None:
        while self._pending:
            updates, self._pending, self._urgent_update = self._pending, [], AutoResetEvent()
            interval_seconds = min(len(self.queues) * _BATCH_SECONDS_PER_READER, _MAX_BATCH_SECONDS)
            next_delivery_time = trio.current_time() + interval_seconds
            for count, queue in enumerate(list(self.queues), 1):
                for update in updates:
                    queue.deliver_update(update)
                if not count % WAKEUPS_PER_CHECKPOINT:
                    await trio.lowlevel.checkpoint()
            await self._urgent_update.wait(next_delivery_time - trio.current_time())
        self._is_batching = False
