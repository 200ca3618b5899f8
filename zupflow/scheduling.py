"""Time slicing for CPU-bound work, so that no tenant's computation blocks the event loop.

A computation runs in a greenlet on the event loop's thread and is suspended at the preemption
points of `core.preemption`. A worker thread would instead make the loop wait for the GIL after
every SQLite statement and system call.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec, TypeVar

import outcome
import trio
from greenlet import getcurrent, greenlet  # type: ignore[import-untyped]

from zupflow.core.preemption import PREEMPTION_HOOK
from zupflow.core.scope import Scope

P = ParamSpec("P")
T = TypeVar("T")

SLICE_SECONDS = 0.02
_MAX_PASSES_BETWEEN_SLICES = 64


class _Worker(greenlet):  # type: ignore[misc]
    """A reusable greenlet, since creating one costs more than most computations."""

    deadline = 0.0


class _Computation:
    __slots__ = ("finished", "function", "result", "worker")

    finished: trio.Event  # created when it is queued

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.worker: _Worker | None = None  # set while it is suspended
        self.result: outcome.Outcome[Any] | None = None


class CpuScheduler:
    """Shares one time slice per scheduler pass among all computations of a node.

    Each tenant has a FIFO queue for each kind of work, and the queues take slices round-robin.
    """

    def __init__(self) -> None:
        self._queues: OrderedDict[tuple[str, str], deque[_Computation]] = OrderedDict()
        self._idle_dispatcher = trio.lowlevel.ParkingLot()
        self._idle_worker: _Worker | None = None
        self._used_seconds = 0.0  # of the slice for computations that run without queueing
        self._last_finished_at = 0.0

    async def run(
        self,
        scope: Scope,
        kind: str,
        function: Callable[P, T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Return `function(*args, **kwargs)` or raise its exception, charging `scope`'s tenant.

        `kind` selects the tenant's queue. If nothing is queued and the function ends within the
        slice, this is no trio checkpoint. Cancellation raises `GreenletExit` in the function.
        """
        computation = _Computation(partial(function, *args, **kwargs))
        if not self._queues:
            self._run_in_current_slice(computation)
        if computation.result is None:
            await self._wait_in_queue((scope.tenant, kind), computation)
        assert computation.result is not None
        value: T = computation.result.unwrap()
        return value

    async def dispatch_queued(self) -> None:
        """Run queued computations until cancelled, alternating with the node's other tasks."""
        while True:
            if not self._queues:
                await self._idle_dispatcher.park()
            await _yield_to_other_tasks()
            self._run_queued(trio.current_time() + SLICE_SECONDS)

    def _run_in_current_slice(self, computation: _Computation) -> None:
        """Run `computation` if the slice has time left. The slice refills as a leaky bucket."""
        started_at = trio.current_time()
        used_seconds = max(0, self._used_seconds - (started_at - self._last_finished_at))
        if used_seconds < SLICE_SECONDS / 2:
            self._resume(computation, started_at + SLICE_SECONDS - used_seconds)
            self._last_finished_at = trio.current_time()
            elapsed_seconds = self._last_finished_at - started_at
            self._used_seconds = min(used_seconds + elapsed_seconds, SLICE_SECONDS)

    async def _wait_in_queue(self, queue_key: tuple[str, str], computation: _Computation) -> None:
        queue = self._queues.setdefault(queue_key, deque())
        computation.finished = trio.Event()
        queue.append(computation)
        self._idle_dispatcher.unpark()
        try:
            await computation.finished.wait()
        finally:
            if computation.result is None:
                queue.remove(computation)
                if not queue:
                    del self._queues[queue_key]
                if computation.worker is not None:
                    computation.worker.parent = getcurrent()
                    computation.worker.throw()

    def _run_queued(self, deadline: float) -> None:
        while self._queues and trio.current_time() < deadline:
            queue_key, queue = next(iter(self._queues.items()))
            while queue and trio.current_time() < deadline:
                self._resume(queue[0], deadline)
                if queue[0].result is not None:
                    queue.popleft().finished.set()
            if queue:
                self._queues.move_to_end(queue_key)
            else:
                del self._queues[queue_key]

    def _resume(self, computation: _Computation, deadline: float) -> None:
        """Run `computation` until it ends or reaches a preemption point after `deadline`."""
        worker = computation.worker
        if worker is None:
            worker, self._idle_worker = self._idle_worker or _Worker(_run_worker), None
        worker.parent, worker.deadline = getcurrent(), deadline
        computation.result = worker.switch(computation.function)
        if computation.result is None:
            computation.worker = worker
        else:
            computation.worker, self._idle_worker = None, worker


def _run_worker(function: Callable[[], Any]) -> None:
    PREEMPTION_HOOK.set(_suspend_if_slice_expired)
    while True:
        results = [outcome.capture(function)]
        del function  # An idle worker must keep neither arguments nor results alive.
        function = _switch_to_scheduler(results)


def _suspend_if_slice_expired() -> None:
    worker = getcurrent()
    if isinstance(worker, _Worker) and trio.current_time() >= worker.deadline:
        _switch_to_scheduler([None])


def _switch_to_scheduler(results: list[Any]) -> Any:
    parent = getcurrent().parent
    assert parent is not None
    return parent.switch(results.pop())


async def _yield_to_other_tasks() -> None:
    """Let other tasks run for several scheduler passes.

    A request needs tens of passes, so one pass per slice would multiply its latency. Empty passes
    take microseconds. Unlike a sleep, they also end under a stopped test clock.
    """
    deadline = trio.current_time() + SLICE_SECONDS
    for _ in range(_MAX_PASSES_BETWEEN_SLICES):
        await trio.lowlevel.checkpoint()
        if trio.current_time() >= deadline:
            return
