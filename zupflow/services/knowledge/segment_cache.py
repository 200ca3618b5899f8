"""The node's cache of segment indexes."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import trio
from cachetools import LRUCache

from zupflow.core.knowledge.indexing import SegmentInfo
from zupflow.core.scope import Scope
from zupflow.core.search.analysis import analyze_query
from zupflow.ports.stores.knowledge import SearchStore

if TYPE_CHECKING:
    from zupflow.core.knowledge.ranking import SegmentIndex

T = TypeVar("T")
_Key = tuple[Scope, str, int]

_MAX_INLINE_CHUNKS = 500  # Work on fewer takes about as long as a switch to a thread.
_MAX_LARGE_LOADS = 2
_MAX_THREADS = 4


class SegmentCache:
    """Holds the most recently searched segments, up to `max_bytes`.

    Each search reads the current revisions from the database, so nothing needs invalidation.
    With `inline`, no thread is used, as a virtual clock requires.
    """

    def __init__(self, store: SearchStore, max_bytes: int, *, inline: bool) -> None:
        self._store, self._inline = store, inline
        self._entries: LRUCache[_Key, tuple[int, SegmentIndex]] = LRUCache(
            max_bytes, lambda entry: entry[1].size_bytes
        )
        self._load_locks: WeakValueDictionary[_Key, trio.Lock] = WeakValueDictionary()
        self._large_loads = trio.Semaphore(_MAX_LARGE_LOADS)
        self._threads = trio.CapacityLimiter(_MAX_THREADS)
        self._has_libraries = inline

    async def import_libraries(self) -> None:
        """Import what indexing and search need in a thread, since that would stall the loop."""
        if not self._has_libraries:
            await trio.to_thread.run_sync(_import_libraries, limiter=self._threads)
            self._has_libraries = True

    def find_index(self, segment: SegmentInfo) -> "SegmentIndex | None":
        """Return the cached index of `segment`, unless it is older than `segment.revision`."""
        revision, index = self._entries.get(_build_key(segment)) or (0, None)
        return index if revision >= segment.revision else None

    async def load_index(self, segment: SegmentInfo) -> "SegmentIndex":
        """Return the index of `segment`. Concurrent callers share one read of the database."""
        key = _build_key(segment)
        async with self._load_locks.setdefault(key, trio.Lock()):
            if index := self.find_index(segment):
                return index
            self._entries.pop(key, None)
            if segment.chunk_count <= _MAX_INLINE_CHUNKS:
                index = await self._build_index(segment)
            else:
                async with self._large_loads:
                    index = await self._build_index(segment)
            if index.size_bytes <= self._entries.maxsize:
                self._entries[key] = segment.revision, index
            return index

    async def _build_index(self, segment: SegmentInfo) -> "SegmentIndex":
        from zupflow.core.knowledge.ranking import SegmentIndex

        documents = await self._store.load_segment(segment)
        return await self.compute(segment.chunk_count, SegmentIndex, segment.scope, documents)

    async def compute(self, chunk_count: int, function: Callable[..., T], *args: Any) -> T:
        """Return `function(*args)`, which runs in a thread unless `chunk_count` is small."""
        if self._inline or chunk_count <= _MAX_INLINE_CHUNKS:
            return function(*args)
        return await trio.to_thread.run_sync(function, *args, limiter=self._threads)

    def evict_scope(self, scope: Scope) -> None:
        """Drop the segments of `scope`."""
        for key in [key for key in self._entries if key[0] == scope]:
            del self._entries[key]


def _import_libraries() -> None:
    import_module("semantic_text_splitter")
    import_module("zupflow.core.knowledge.ranking")
    analyze_query("word", ())


def _build_key(segment: SegmentInfo) -> _Key:
    return segment.scope, segment.base_id, segment.number
