"""The per-workspace request rate limit, which each node enforces independently."""

import msgspec
from cachetools import LRUCache

from zupflow.core.errors import RateLimited
from zupflow.core.scope import Scope
from zupflow.core.tenancy.controls import ControlSettings, Limits
from zupflow.ports.cache import Cache
from zupflow.ports.clock import Clock
from zupflow.ports.stores.controls import ControlStore

_CACHE_TTL_SECONDS = 3
_decode_controls = msgspec.json.Decoder(ControlSettings).decode


class RequestRateLimiter:
    """One token bucket per workspace, with a capacity of one second of requests."""

    def __init__(self, store: ControlStore, cache: Cache, clock: Clock) -> None:
        self._store = store
        self._cache = cache
        self._clock = clock
        self._buckets = LRUCache[Scope, tuple[float, float]](100_000)

    async def get_limits(self, scope: Scope) -> Limits:
        """Return the limits of `scope`, or else those of its environment, or else the defaults."""
        return (
            await self._load_configured_limits(scope)
            or await self._load_configured_limits(scope.shared)
            or Limits()
        )

    async def admit_request(self, scope: Scope) -> None:
        """Take one token from the bucket of `scope`, or raise `RateLimited`."""
        rate, now = (await self.get_limits(scope)).requests_per_second, self._clock.now()
        capacity = max(1, rate)
        tokens, refilled_at = self._buckets.get(scope, (capacity, now))
        tokens = min(capacity, tokens + max(0, now - refilled_at) * rate)
        if tokens < 1:
            raise RateLimited(
                f"This workspace may make {rate:g} requests a second. Slow down, or raise its "
                "requests_per_second.",
                retry_after=(1 - tokens) / rate,
            )
        self._buckets[scope] = tokens - 1, now

    async def _load_configured_limits(self, scope: Scope) -> Limits | None:
        async def load_controls() -> bytes:
            return msgspec.json.encode(await self._store.get_controls(scope))

        cached = await self._cache.fetch(scope, "controls", _CACHE_TTL_SECONDS, load_controls)
        return _decode_controls(cached or b"{}").limits
