"""The in-process event bus."""

from dataclasses import dataclass

from zupflow import logs
from zupflow.core.scope import Scope
from zupflow.ports.events import EventListener


class InProcessEventBus:
    """An `EventBus` that calls listeners synchronously and logs their exceptions."""

    def __init__(self) -> None:
        self._listeners: dict[tuple[Scope, str], dict[object, EventListener]] = {}

    def publish(self, scope: Scope, topic: str, payload: bytes) -> None:
        if listeners := self._listeners.get((scope, topic)):
            for listener in list(listeners.values()):
                try:
                    listener(payload)
                except Exception as error:
                    logs.log_crash("listener.crashed", error)

    def subscribe(self, scope: Scope, topic: str, listener: EventListener) -> "_Subscription":
        return _Subscription(self._listeners, (scope, topic), listener)


@dataclass(slots=True, eq=False)
class _Subscription:
    listeners_by_topic: dict[tuple[Scope, str], dict[object, EventListener]]
    key: tuple[Scope, str]
    listener: EventListener

    def __enter__(self) -> None:
        self.listeners_by_topic.setdefault(self.key, {})[self] = self.listener

    def __exit__(self, *exc_info: object) -> None:
        listeners = self.listeners_by_topic[self.key]
        del listeners[self]
        if not listeners:
            del self.listeners_by_topic[self.key]
