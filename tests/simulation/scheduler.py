"""Seeded trio scheduling that can suspend a node. Only this module uses trio's internals."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from random import Random
from unittest import mock

from trio._core import _run
from trio.lowlevel import Task, current_root_task

_MAX_STEPS = 400_000


class SuspendableProcess:
    """The tasks of one node. While `frozen` is true, none of them is scheduled."""

    def __init__(self) -> None:
        self.frozen = False
        self.suspended_tasks: list[Task] = []

    def resume(self) -> None:
        _run.GLOBAL_RUN_CONTEXT.runner.runq.extend(self.suspended_tasks)
        self.frozen, self.suspended_tasks = False, []

    def count_tasks(self) -> Counter[str]:
        return Counter(
            t.name
            for t in _iter_descendants(current_root_task())
            if t.context.get(CURRENT_PROCESS) is self
        )


def _iter_descendants(task: Task | None) -> Iterator[Task]:
    for nursery in task.child_nurseries if task else ():
        for child in nursery.child_tasks:
            yield child
            yield from _iter_descendants(child)


CURRENT_PROCESS: ContextVar[SuspendableProcess | None] = ContextVar("process", default=None)


class SeededScheduler:
    """Replaces the random source with which trio orders each batch of runnable tasks."""

    def __init__(self, seed: int, on_livelock: Callable[[], None]) -> None:
        self.steps = 0
        self._random = Random(f"scheduler {seed}")
        self._on_livelock = on_livelock

    @contextmanager
    def install(self) -> Iterator[None]:
        with mock.patch.multiple(_run, _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=self):
            yield

    def shuffle(self, batch: list[Task]) -> None:
        if self.steps <= _MAX_STEPS < self.steps + len(batch):
            self._on_livelock()
        self.steps += len(batch)
        for task in list(batch):
            process = task.context.get(CURRENT_PROCESS)
            if process and process.frozen:
                process.suspended_tasks.append(task)
                batch.remove(task)
        if len(batch) > 1:
            self._random.shuffle(batch)
