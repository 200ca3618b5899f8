"""Sending live text and heartbeats without resuming the task of the stream."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class BatchRelay(Generic[T]):
    """The synchronous alternative to yielding a batch, at a fraction of the CPU time.

    A generator's callback may call `send` only if `is_ready` returns True, and the generator is
    waiting with nothing to yield, which keeps batches in order. An empty batch is a heartbeat.
    """

    is_ready: Callable[[], bool]
    send: Callable[[list[T]], None]
