"""`ActorRegistry`, which starts shared actors on demand and removes them when they are idle."""

from collections.abc import Callable, Hashable, Iterator
from typing import Generic, Protocol, TypeVar

import trio

from zupflow import logs
from zupflow.trace_context import current_trace


class Actor(Protocol):
    """An actor that is shared between jobs and owned by none."""

    async def run(self, unregister: Callable[[], None]) -> None:
        """Handle messages until idle, and then return.

        No checkpoint may lie between finding the mailbox empty and returning, or a message could
        be stranded. An actor that has asynchronous cleanup to do calls `unregister` before it.
        """


A = TypeVar("A", bound=Actor)


class ActorRegistry(Generic[A]):
    """The running actors of one type, by key."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._actors: dict[Hashable, A] = {}

    def __len__(self) -> int:
        return len(self._actors)

    def __iter__(self) -> Iterator[A]:
        return iter(list(self._actors.values()))

    def get_or_start(self, key: Hashable, create: Callable[[], A]) -> A:
        """Return the actor for `key`. If none is running, start the one that `create` returns."""
        actor = self._actors.get(key)
        if actor is None:
            actor = self._actors[key] = create()
            self._nursery.start_soon(self._run_actor, key, actor)
        return actor

    async def _run_actor(self, key: Hashable, actor: A) -> None:
        def unregister() -> None:
            if self._actors.get(key) is actor:
                del self._actors[key]

        current_trace.set(None)  # The actor serves more runs than the one that started it.
        try:
            await actor.run(unregister)
        except Exception as error:
            logs.log_crash("actor.crashed", error, actor=type(actor).__name__)
        finally:
            unregister()
