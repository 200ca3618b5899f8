"""An event that resets when its waiter wakes."""

import math
from collections.abc import Awaitable

import trio

from zupflow.timers import Timer


class AutoResetEvent:
    """An event for one waiter. `set` never blocks, and repeated calls are coalesced."""

    __slots__ = ("_is_set", "_waiter")

    def __init__(self) -> None:
        self._is_set = False
        self._waiter: trio.lowlevel.Task | None = None

    @property
    def has_waiter(self) -> bool:
        """Whether a task is waiting, and has not been woken or cancelled."""
        return self._waiter is not None

    def set(self) -> None:
        """Wake the waiter, or make its next `wait` return immediately."""
        self._is_set = True
        self._wake_waiter()

    async def wait(self, timeout_seconds: float = math.inf) -> bool:
        """Wait until the event is set, and clear it. Return False after `timeout_seconds`."""
        if self._is_set:
            await trio.lowlevel.checkpoint()
        elif timeout_seconds == math.inf:
            await self._suspend_task()
        else:
            with Timer(trio.current_time() + timeout_seconds, self._wake_waiter):
                await self._suspend_task()
        was_set, self._is_set = self._is_set, False
        return was_set

    def _suspend_task(self) -> Awaitable[object]:
        self._waiter = trio.lowlevel.current_task()
        return trio.lowlevel.wait_task_rescheduled(self._abort_wait)

    def _wake_waiter(self) -> None:
        if self._waiter:
            trio.lowlevel.reschedule(self._waiter)
            self._waiter = None

    def _abort_wait(self, raise_cancel: object) -> trio.lowlevel.Abort:
        self._waiter = None
        return trio.lowlevel.Abort.SUCCEEDED
