"""Measuring how long the event loop runs tasks without polling for I/O and timers."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from zupflow import logs

BUCKET_SECONDS = (0.01, 0.05, 0.1, 0.25, 1, 5, 30)
STALL_SECONDS = 0.25


class LoopLagMonitor(trio.abc.Instrument):
    """A histogram of scheduler pass durations. It uses no timer, so an idle node stays idle."""

    def __init__(self) -> None:
        self.bucket_counts = [0] * (len(BUCKET_SECONDS) + 1)  # not cumulative; the last is +Inf
        self.total_seconds = 0.0
        self.max_seconds = 0.0
        self._pass_started_at: float | None = None

    @contextmanager
    def install(self) -> Iterator[None]:
        """Measure the current trio run for the duration of the block."""
        trio.lowlevel.add_instrument(self)
        try:
            yield
        finally:
            trio.lowlevel.remove_instrument(self)

    def after_io_wait(self, timeout: float) -> None:
        self._pass_started_at = trio.current_time()

    def before_io_wait(self, timeout: float) -> None:
        if self._pass_started_at is None:
            return
        seconds = trio.current_time() - self._pass_started_at
        self.bucket_counts[bisect_left(BUCKET_SECONDS, seconds)] += 1
        self.total_seconds += seconds
        if seconds > self.max_seconds:
            self.max_seconds = seconds
        if seconds > STALL_SECONDS:
            logs.warning("event_loop.stalled", seconds=round(seconds, 3))
