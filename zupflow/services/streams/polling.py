"""Periodic work for any number of streams, with one timer and one query for each batch."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping
from typing import Self

import trio

from zupflow import logs
from zupflow.core.errors import UnavailableError

VersionReader = Callable[[Collection[str]], Awaitable[Mapping[str, Hashable]]]

WAKEUPS_PER_CHECKPOINT = 25
_MAX_BATCH_WINDOW_SECONDS = 1
_MAX_POLLED_RECORDS = 500  # in one batch, which bounds the cost of polling
_UNKNOWN_VERSION = object()


class Watch:
    """A callback that is scheduled while this context manager is entered."""

    __slots__ = ("_schedule", "callback", "record_id", "version")

    def __init__(
        self, schedule: "WatchSchedule", callback: Callable[[], None], record_id: str
    ) -> None:
        self._schedule, self.callback, self.record_id = schedule, callback, record_id
        self.version: object = _UNKNOWN_VERSION  # None once a poll has not found the record

    def __enter__(self) -> Self:
        self._schedule.add_watch(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._schedule.remove_watch(self)


class WatchSchedule:
    """Calls each watch every `interval_seconds`, or up to a second early to join a batch."""

    _max_batch_size: int | None = None

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._due_times: OrderedDict[Watch, float] = OrderedDict()  # earliest first
        self._not_empty = trio.Event()

    def create_watch(self, callback: Callable[[], None], record_id: str = "") -> Watch:
        """Return the context manager that schedules `callback`."""
        return Watch(self, callback, record_id)

    def add_watch(self, watch: Watch) -> None:
        """Make `watch` due after one interval."""
        self._due_times[watch] = trio.current_time() + self._interval_seconds
        self._not_empty.set()

    def remove_watch(self, watch: Watch) -> None:
        """Unschedule `watch`."""
        del self._due_times[watch]

    async def run(self) -> None:
        """Process the watches that are due, until cancelled."""
        window_seconds = min(self._interval_seconds, _MAX_BATCH_WINDOW_SECONDS)
        window_end = trio.current_time()
        while True:
            while not self._due_times:
                self._not_empty = trio.Event()
                await self._not_empty.wait()
            await trio.sleep_until(max(window_end, next(iter(self._due_times.values()))))
            window_end = trio.current_time() + window_seconds
            if due_watches := self._take_due_watches(window_end):
                for count, watch in enumerate(await self._filter_watches(due_watches), 1):
                    watch.callback()
                    if not count % WAKEUPS_PER_CHECKPOINT:
                        await trio.lowlevel.checkpoint()

    def _take_due_watches(self, window_end: float) -> list[Watch]:
        due_watches: list[Watch] = []
        for watch, due_time in self._due_times.items():
            if due_time >= window_end or len(due_watches) == self._max_batch_size:
                break
            due_watches.append(watch)
        next_due_time = trio.current_time() + self._interval_seconds
        for watch in due_watches:
            self._due_times[watch] = next_due_time
            self._due_times.move_to_end(watch)
        return due_watches

    async def _filter_watches(self, due_watches: list[Watch]) -> list[Watch]:
        return due_watches


class VersionPoller(WatchSchedule):
    """Calls a watch only if its record may have changed, which covers lost notifications.

    Beyond `_MAX_POLLED_RECORDS` due watches, they are polled in rotation and so less often.
    """

    _max_batch_size = _MAX_POLLED_RECORDS

    def __init__(self, interval_seconds: float, read_versions: VersionReader) -> None:
        super().__init__(interval_seconds)
        self._read_versions = read_versions

    async def read_version(self, record_id: str) -> object:
        """Return the `version` for a new watch, whose owner must read the record afterwards.

        Without one, the first poll calls the watch.
        """
        return (await self._read_versions([record_id])).get(record_id)

    async def _filter_watches(self, due_watches: list[Watch]) -> list[Watch]:
        try:
            versions = await self._read_versions({watch.record_id for watch in due_watches})
        except Exception as error:  # Each owner then reads its record, and handles the failure.
            if not isinstance(error, UnavailableError):
                logs.log_crash("poll.crashed", error)
            return due_watches
        changed = [watch for watch in due_watches if watch.version != versions.get(watch.record_id)]
        for watch in changed:
            watch.version = versions.get(watch.record_id)
        return changed
