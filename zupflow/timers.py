"""Timeouts for waits that almost never time out, at a fraction of a cancel scope's cost.

All timers of one `trio.run` share a task, whose cancel scope has the earliest deadline. Stopping a
timer does not touch that scope, so the task may wake and find nothing to do.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import trio


class Timer:
    """Calls `callback` at `deadline`, unless its `with` block has ended by then.

    `callback` runs in another task. It must not raise, or start a timer.
    """

    __slots__ = ("_bucket", "callback", "deadline")

    def __init__(self, deadline: float, callback: Callable[[], object]) -> None:
        self.deadline, self.callback = deadline, callback

    def __enter__(self) -> None:
        if not (schedule := _current_schedule.get(None)):
            _current_schedule.set(schedule := _TimerSchedule())
        self._bucket = schedule.add_timer(self)

    def __exit__(self, *exc_info: object) -> None:
        self._bucket.pop(self, None)


class _TimerSchedule:
    """Groups timers by the second of their deadline, so that an expiry scans only one bucket."""

    def __init__(self) -> None:
        self._buckets = defaultdict[int, dict[Timer, None]](dict)
        self._wakeup_time = math.inf
        self._sleep_scope = trio.CancelScope()
        trio.lowlevel.spawn_system_task(self._run_timers)

    def add_timer(self, timer: Timer) -> dict[Timer, None]:
        """Schedule `timer`, and return the bucket from which it must be removed to stop it."""
        if (deadline := timer.deadline) == math.inf:
            return {}
        if deadline < self._wakeup_time:
            self._sleep_scope.deadline = self._wakeup_time = deadline
        bucket = self._buckets[math.floor(deadline)]
        bucket[timer] = None
        return bucket

    async def _run_timers(self) -> None:
        while True:
            with self._sleep_scope:
                await trio.sleep_forever()
            self._wakeup_time = self._fire_due_timers(trio.current_time())
            self._sleep_scope = trio.CancelScope(deadline=self._wakeup_time)

    def _fire_due_timers(self, now: float) -> float:
        """Call the timers that are due at `now`, and return the next deadline."""
        for second in sorted(self._buckets):
            bucket = self._buckets[second]
            for timer in [timer for timer in bucket if timer.deadline <= now]:
                del bucket[timer]
                timer.callback()
            if bucket:
                return min(timer.deadline for timer in bucket)
            del self._buckets[second]
        return math.inf


_current_schedule = trio.lowlevel.RunVar[_TimerSchedule | None]("timer_schedule")
