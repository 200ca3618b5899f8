"""Running a blocking call in a thread while the event loop is busy."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import trio
from outcome import Outcome
from trio._core._run import GLOBAL_RUN_CONTEXT

T = TypeVar("T")

_THREAD_POLL_SECONDS = 0.003
_GIL_RELEASE_SECONDS = 0.0001
_BUSY_TASK_THRESHOLD = 8


def is_event_loop_busy() -> bool:
    """Return whether more than `_BUSY_TASK_THRESHOLD` tasks are runnable."""
    # The public `current_statistics` also visits every socket: milliseconds with many streams.
    return len(GLOBAL_RUN_CONTEXT.runner.runq) > _BUSY_TASK_THRESHOLD


async def run_in_thread(function: Callable[[], T]) -> T:
    """Return the result of `function`, run outside trio's limiter, which DNS lookups can exhaust.

    A busy event loop can keep the GIL from a thread for seconds, so the loop blocks to release it:
    until the thread has started, and briefly whenever the result is overdue.
    """
    trio_token, wakeup = trio.lowlevel.current_trio_token(), trio.Event()
    started, finished = threading.Event(), threading.Event()
    results: list[Outcome[T]] = []

    def deliver_result(result: Outcome[T]) -> None:
        results.append(result)
        finished.set()
        with suppress(trio.RunFinishedError):
            trio_token.run_sync_soon(wakeup.set)

    def run_function() -> T:
        started.set()
        return function()

    trio.lowlevel.start_thread_soon(run_function, deliver_result)
    started.wait()
    while not finished.is_set():
        with trio.move_on_after(_THREAD_POLL_SECONDS) as cancel_scope:
            await wakeup.wait()
        if cancel_scope.cancelled_caught:
            finished.wait(_GIL_RELEASE_SECONDS)
    return results[0].unwrap()
