"""The timers, polls and run feeds that a node's streams share. An idle stream has no timer."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import trio

from zupflow.core.scope import Scope
from zupflow.ports.events import EventBus
from zupflow.ports.stores.versions import UNSETTLED_VERSION, VersionStore
from zupflow.services.streams.polling import VersionPoller, Watch, WatchSchedule
from zupflow.services.streams.run_feeds import RunFeed, UpdateQueue

HEARTBEAT_SECONDS = 15
_KEY_POLL_SECONDS = 3


class StreamHub:
    """`start` must be called before a stream uses it."""

    _nursery: trio.Nursery

    def __init__(self, bus: EventBus, store: VersionStore, poll_seconds: float) -> None:
        self._bus = bus
        self._feeds: dict[tuple[Scope, str], RunFeed] = {}
        self.heartbeats = WatchSchedule(HEARTBEAT_SECONDS)
        poll_seconds = min(poll_seconds, HEARTBEAT_SECONDS)
        self.runs = VersionPoller(poll_seconds, store.get_run_versions)
        self._settled_runs = VersionPoller(poll_seconds, store.get_settled_run_versions)
        self.conversations = VersionPoller(HEARTBEAT_SECONDS, store.get_conversation_versions)
        self._key_watches: dict[str, Watch] = {}
        self._key_stream_counts = Counter[str]()
        self._api_keys = VersionPoller(_KEY_POLL_SECONDS, store.get_active_key_versions)

    def start(self, nursery: trio.Nursery) -> None:
        """Run the schedules, and later the batched deliveries, in `nursery`."""
        self._nursery = nursery
        pollers = self.runs, self._settled_runs, self.conversations, self._api_keys
        for schedule in (self.heartbeats, *pollers):
            nursery.start_soon(schedule.run)

    def watch_settlement(self, run_id: str, callback: Callable[[], None]) -> Watch:
        """Return a watch that calls `callback` if the run settles, changes then, or is deleted."""
        watch = self._settled_runs.create_watch(callback, run_id)
        watch.version = UNSETTLED_VERSION
        return watch

    @contextmanager
    def watch_api_key(self, key_id: str) -> Iterator[Watch]:
        """Yield the key's shared watch, whose `version` is None once it is revoked or expired."""
        if key_id not in self._key_watches:
            self._key_watches[key_id] = self._api_keys.create_watch(lambda: None, key_id)
            self._api_keys.add_watch(self._key_watches[key_id])
        self._key_stream_counts[key_id] += 1
        try:
            yield self._key_watches[key_id]
        finally:
            self._key_stream_counts[key_id] -= 1
            if not self._key_stream_counts[key_id]:
                del self._key_stream_counts[key_id]
                self._api_keys.remove_watch(self._key_watches.pop(key_id))

    @asynccontextmanager
    async def follow_run(self, scope: Scope, run_id: str) -> AsyncIterator[UpdateQueue]:
        """Yield a queue that receives every update of `run_id` after this block is entered."""
        key, queue = (scope, run_id), UpdateQueue()
        version = None if key in self._feeds else await self.runs.read_version(run_id)
        if not (feed := self._feeds.get(key)):
            feed = self._feeds[key] = RunFeed(self._bus, self.runs, self._nursery, scope, run_id)
            feed.watch.version = version
        feed.queues[queue] = None
        try:
            yield queue
        finally:
            del feed.queues[queue]
            queue.relay_delta = None  # It forms a reference cycle with the reader.
            if not feed.queues:
                self._feeds.pop(key).close()
