"""The in-memory cache."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable

from zupflow.core.scope import Scope
from zupflow.ports.clock import Clock

CacheKey = tuple[Scope, str]
_ENTRY_OVERHEAD_BYTES = 300  # the memory of an entry, excluding its value


class MemoryCache:
    """An LRU `Cache` that holds at most `max_bytes`."""

    def __init__(self, clock: Clock, max_bytes: int = 64 * 1024 * 1024) -> None:
        self._clock = clock
        self._remaining_bytes = max_bytes
        self._entries: OrderedDict[CacheKey, tuple[bytes, float]] = OrderedDict()
        self._load_tokens: dict[CacheKey, object] = {}

    async def get(self, scope: Scope, key: str) -> bytes | None:
        return self.get_nowait(scope, key)

    def get_nowait(self, scope: Scope, key: str) -> bytes | None:
        entry = self._entries.get((scope, key))
        if entry is None or entry[1] <= self._clock.now():
            return None
        self._entries.move_to_end((scope, key))
        return entry[0]

    async def put(self, scope: Scope, key: str, value: bytes, ttl: float) -> None:
        self._evict_key((scope, key))
        self._entries[scope, key] = value, self._clock.now() + ttl
        self._remaining_bytes -= len(value) + _ENTRY_OVERHEAD_BYTES
        while self._remaining_bytes < 0:
            self._evict_key(next(iter(self._entries)))

    async def fetch(
        self, scope: Scope, key: str, ttl: float, load: Callable[[], Awaitable[bytes | None]]
    ) -> bytes | None:
        if (value := self.get_nowait(scope, key)) is not None:
            return value
        # A deletion removes `load_token`, so that a value loaded concurrently is not cached.
        load_token = self._load_tokens.setdefault((scope, key), object())
        try:
            value = await load()
            if value is not None and self._load_tokens.get((scope, key)) is load_token:
                await self.put(scope, key, value, ttl)
            return value
        finally:
            if self._load_tokens.get((scope, key)) is load_token:
                del self._load_tokens[scope, key]

    async def delete(self, scope: Scope, key: str) -> None:
        self._evict_key((scope, key))

    async def delete_scope(self, scope: Scope) -> None:
        self._evict_scope(scope)

    def _evict_scope(self, scope: Scope) -> None:
        for key in [key for key in (*self._entries, *self._load_tokens) if key[0] == scope]:
            self._evict_key(key)

    def _evict_key(self, key: CacheKey) -> None:
        self._load_tokens.pop(key, None)
        if entry := self._entries.pop(key, None):
            self._remaining_bytes += len(entry[0]) + _ENTRY_OVERHEAD_BYTES
