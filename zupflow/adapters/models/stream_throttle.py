"""Batches the reads of a node's slow model streams, and bounds the parsing of its fast ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import trio

UNQUEUED_EVENT_COUNT = 16
QUEUED_EVENT_COUNT = 64
_SUSPENSION_SECONDS = 0.001
_TICK_SECONDS = 0.01
_STREAMS_PER_TICK = 8  # Each such number of open streams adds a tick to the batch interval.
_MAX_BATCH_TICKS = 6  # A garbage collection on top of this must still fit in 100 ms.
_TIME_SLICE_SECONDS = 0.02
_STEPS_PER_TIME_CHECK = 8


PollSteps = tuple[Callable[[], bool], Callable[[], bool], Callable[[], bool]]
"""The functions that read, parse and publish one batch. Each returns whether polling continues."""


@dataclass(slots=True, eq=False)
class _PolledStream:
    steps: PollSteps
    opened_tick: int
    stopped: trio.Event
    is_stopped: bool = False
    error: Exception | None = None

    def run_step(self, step_index: int) -> None:
        try:
            if not (self.is_stopped or self.steps[step_index]()):
                self.stop()
        except Exception as error:
            self.error = error
            self.stop()

    def stop(self) -> None:
        self.is_stopped = True
        self.stopped.set()


class StreamScheduler:
    """The state that the throttles of one node share.

    One task polls all batched streams, because resuming a run's task costs more than parsing its
    tokens. That task exists only while there are such streams.
    """

    def __init__(self) -> None:
        self.queue_lock = trio.Lock()  # the FIFO queue of fast streams
        self.stream_count = 0
        self._streams_by_tick: dict[int, list[_PolledStream]] = {}
        self._is_running = False
        self._slice_end = 0.0

    async def poll_in_batches(self, steps: PollSteps, opened_tick: int) -> bool:
        """Call `steps` periodically until one returns False. Return False if none was called.

        Tokens accumulate in the socket meanwhile, and relaying several costs little more than one.
        An exception of a step is raised here.
        """
        tick = _get_current_tick()
        if not (tick_count := self._compute_interval(tick - opened_tick)):
            return False
        stream = _PolledStream(steps, opened_tick, trio.Event())
        self._streams_by_tick.setdefault(tick + tick_count, []).append(stream)
        if not self._is_running:
            self._is_running = True
            trio.lowlevel.spawn_system_task(self._run_ticks, tick + 1)
        try:
            await stream.stopped.wait()
        finally:
            stream.is_stopped = True
        if stream.error:
            raise stream.error
        return True

    def _compute_interval(self, age_ticks: int) -> int:
        """Return the ticks between two reads, which grow with the number of open streams.

        They never exceed the stream's age, so that a short answer is not held up.
        """
        return min(self.stream_count // _STREAMS_PER_TICK, age_ticks, _MAX_BATCH_TICKS)

    async def _run_ticks(self, tick: int) -> None:
        try:
            while self._streams_by_tick:
                await trio.sleep_until(tick * _TICK_SECONDS)
                self._slice_end = trio.current_time() + _TIME_SLICE_SECONDS
                last_due_tick = max(tick, _get_current_tick())
                for due_tick in sorted(self._streams_by_tick):
                    if due_tick > last_due_tick:
                        break
                    streams = self._streams_by_tick.pop(due_tick)
                    await self._poll_streams(streams)
                    for stream in streams:
                        self._reschedule_stream(stream, due_tick, last_due_tick)
                tick = last_due_tick + 1
        finally:
            self._is_running = False

    async def _poll_streams(self, streams: list[_PolledStream]) -> None:
        """Run each step for all `streams` in turn, which keeps its code in the CPU's caches."""
        for step_index in range(len(streams[0].steps)):
            for count, stream in enumerate(streams):
                if not count % _STEPS_PER_TIME_CHECK and trio.current_time() > self._slice_end:
                    await trio.lowlevel.checkpoint()
                    self._slice_end = trio.current_time() + _TIME_SLICE_SECONDS
                stream.run_step(step_index)

    def _reschedule_stream(self, stream: _PolledStream, due_tick: int, current_tick: int) -> None:
        tick_count = self._compute_interval(due_tick - stream.opened_tick)
        if stream.is_stopped or not tick_count:
            stream.stop()
            return
        # A late stream keeps its phase. Otherwise, all streams would converge on the same tick.
        next_tick = current_tick + tick_count - (current_tick - due_tick) % tick_count
        self._streams_by_tick.setdefault(next_tick, []).append(stream)


def _get_current_tick() -> int:
    return int(trio.current_time() / _TICK_SECONDS)


class StreamThrottle:
    """The throttle of one stream, which counts as open while this context manager is entered.

    One socket read can buffer hundreds of events, and reading those reaches no checkpoint.
    A stream may parse `UNQUEUED_EVENT_COUNT` events after each wait for the network, so one that
    arrives at a model's speed never queues. Beyond that, one stream in each pass gets the lock,
    and with it `QUEUED_EVENT_COUNT` more events.
    """

    def __init__(self, scheduler: StreamScheduler) -> None:
        self._scheduler = scheduler
        self.is_batching = False  # whether the latest `poll_in_batches` delayed the stream
        self._remaining_count = UNQUEUED_EVENT_COUNT
        self._opened_tick, self._charged_at = _get_current_tick(), trio.current_time()

    def __enter__(self) -> Self:
        self._scheduler.stream_count += 1
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._scheduler.stream_count -= 1

    def charge_events(self, event_count: int) -> bool:
        """Count `event_count` parsed events, and return whether the stream must queue."""
        now = trio.current_time()
        if now - self._charged_at > _SUSPENSION_SECONDS:
            self._remaining_count = UNQUEUED_EVENT_COUNT
        self._remaining_count -= event_count
        self._charged_at = now
        return self._remaining_count < 0

    async def wait_in_queue(self) -> None:
        """Wait for a scheduler pass in which this stream may parse more events."""
        async with self._scheduler.queue_lock:  # Acquiring is always a checkpoint.
            self._remaining_count = QUEUED_EVENT_COUNT
        self._charged_at = trio.current_time()

    async def poll_in_batches(self, steps: PollSteps) -> None:
        """If the node has many streams, let its scheduler call `steps` until one returns False."""
        self.is_batching = await self._scheduler.poll_in_batches(steps, self._opened_tick)
