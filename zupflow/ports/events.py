"""The event bus port."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from zupflow.core.scope import Scope

EventListener = Callable[[bytes], None]


class EventBus(Protocol):
    """Best-effort notifications by scope and topic.

    Listeners read the current state from a store, so a lost notification only causes a delay. One
    publisher's notifications arrive in order, and only at listeners of exactly that scope and
    topic.
    """

    def publish(self, scope: Scope, topic: str, payload: bytes) -> None:
        """Send `payload` to the listeners of `scope` and `topic`. Never blocks or raises."""

    def subscribe(
        self, scope: Scope, topic: str, listener: EventListener
    ) -> AbstractContextManager[None]:
        """Return a context manager within which `listener` receives each payload of `topic`.

        `listener` must not block.
        """
