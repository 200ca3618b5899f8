"""Waiting for runs and streaming their events. A disconnecting observer does not affect the run."""

from collections.abc import AsyncGenerator

import msgspec
import trio

from zupflow.core import limits
from zupflow.core.ids import RunId
from zupflow.core.runs.records import (
    SETTLED_STATUSES,
    TERMINAL_STATUSES,
    Delta,
    Event,
    Run,
    RunNotice,
)
from zupflow.core.scope import SYSTEM, Scope
from zupflow.services.auto_reset_event import AutoResetEvent
from zupflow.services.context import Services
from zupflow.services.streams.relays import BatchRelay
from zupflow.services.streams.run_feeds import RunChange, UpdateQueue

CLOSING_TOPIC = "closing"

_TERMINAL_EVENT_TYPES = frozenset(f"run.{status}" for status in TERMINAL_STATUSES)
_decode_notice = msgspec.json.Decoder(RunNotice).decode


async def wait_for_run(
    services: Services,
    scope: Scope,
    run_id: RunId,
    timeout_seconds: float,
    *,
    just_created: bool = False,
) -> Run:
    """Return the run once its status is settled, or as it is after `timeout_seconds`.

    It also returns at shutdown. `just_created` skips the first read. Raises `NotFound` if `run_id`
    is not in `scope`.
    """
    deadline, wakeup = trio.current_time() + timeout_seconds, AutoResetEvent()

    def on_notice(payload: bytes) -> None:
        if _decode_notice(payload).status in SETTLED_STATUSES:
            wakeup.set()

    with (
        services.bus.subscribe(scope, run_id, on_notice),
        services.bus.subscribe(SYSTEM, CLOSING_TOPIC, lambda _: wakeup.set()),
        services.streams.watch_settlement(run_id, wakeup.set),
    ):
        if just_created and not services.closing.is_set():  # There is nothing to read yet.
            await wakeup.wait(timeout_seconds)
        while True:
            run = await services.stores.runs.get_run(scope, run_id)
            remaining_seconds = deadline - trio.current_time()
            is_cancelling = run.cancel_requested and run.status not in TERMINAL_STATUSES
            if (
                (run.status in SETTLED_STATUSES and not is_cancelling)
                or remaining_seconds <= 0
                or services.closing.is_set()
            ):
                return run
            await wakeup.wait(remaining_seconds)


async def list_all_events(
    services: Services, scope: Scope, run_id: RunId, after_sequence: int = 0
) -> list[Event]:
    """Return the stored events of `run_id` after `after_sequence`."""
    events: list[Event] = []
    cursor: str | None = str(after_sequence)
    while cursor:
        page = await services.stores.runs.list_events(
            scope, run_id, int(cursor), limits.MAX_EVENT_PAGE_SIZE
        )
        events, cursor = events + page.data, page.next_cursor
    return events


async def stream_run_events(
    services: Services,
    scope: Scope,
    run_id: RunId,
    after_sequence: int,
    relay: BatchRelay[Event | Delta] | None = None,
) -> AsyncGenerator[list[Event | Delta], None]:
    """Yield batches of events after `after_sequence` and of live deltas, until the run ends.

    Items are in order. An empty batch is a heartbeat. A delta or heartbeat goes to `relay`
    instead whenever that is ready.
    """
    async with services.streams.follow_run(scope, run_id) as queue:
        reader = _RunEventReader(services, scope, run_id, after_sequence, queue, relay)
        queue.relay_delta = reader.relay_delta
        with (
            services.streams.heartbeats.create_watch(reader.send_heartbeat),
            services.bus.subscribe(SYSTEM, CLOSING_TOPIC, lambda _: reader.request_batch()),
        ):
            yield await reader.read_stored_events(RunChange())
            while not reader.has_ended and not services.closing.is_set():
                yield await reader.read_next_batch()


class _RunEventReader:
    def __init__(
        self,
        services: Services,
        scope: Scope,
        run_id: RunId,
        after_sequence: int,
        queue: UpdateQueue,
        relay: BatchRelay[Event | Delta] | None,
    ) -> None:
        self._relay = relay
        self._runs, self._scope, self._run_id = services.stores.runs, scope, run_id
        self._last_sequence = after_sequence
        self._last_completed_turn = 0
        self._updates, self._wakeup = queue.updates, queue.wakeup
        self._is_batch_requested = False
        self.has_ended = False

    def request_batch(self) -> None:
        """Make `read_next_batch` return, even with an empty batch."""
        self._is_batch_requested = True
        self._wakeup.set()

    def send_heartbeat(self) -> None:
        if not self._relay_batch([]):
            self.request_batch()

    def relay_delta(self, delta: Delta) -> bool:
        return delta.turn > self._last_completed_turn and self._relay_batch([delta])

    def _relay_batch(self, batch: list[Event | Delta]) -> bool:
        if not (self._relay and self._wakeup.has_waiter and self._relay.is_ready()):
            return False
        self._relay.send(batch)
        return True

    async def read_next_batch(self) -> list[Event | Delta]:
        batch: list[Event | Delta] = []
        while not (batch or self.has_ended):
            await self._wakeup.wait()
            for _ in range(len(self._updates)):
                update = self._updates.popleft()
                if self.has_ended:
                    break
                if isinstance(update, RunChange):
                    batch += await self.read_stored_events(update)
                elif update.turn > self._last_completed_turn:
                    batch.append(update)
            if self._is_batch_requested:
                break
        self._is_batch_requested = False
        return batch

    async def read_stored_events(self, change: RunChange) -> list[Event | Delta]:
        sequence = change.last_sequence
        if sequence is None:
            run = await change.read_once(self._runs.get_run, self._scope, self._run_id)
            sequence = run.last_sequence
            self.has_ended = run.status in TERMINAL_STATUSES and self._last_sequence >= sequence
        return await self._read_until(sequence, change)

    async def _read_until(self, sequence: int, change: RunChange) -> list[Event | Delta]:
        count = min(sequence - self._last_sequence, limits.MAX_EVENT_PAGE_SIZE)
        if count <= 0:
            return []
        page = await change.read_once(
            self._runs.list_events, self._scope, self._run_id, self._last_sequence, count
        )
        self._last_sequence = page.data[-1].sequence if page.data else self._last_sequence + count
        if self._last_sequence < sequence:
            self._updates.append(RunChange(sequence))
            self._wakeup.set()
        for event in page.data:
            self.has_ended = event.type in _TERMINAL_EVENT_TYPES
            if event.type == "message.assistant":
                self._last_completed_turn = event.data["turn"]
        return [*page.data]
