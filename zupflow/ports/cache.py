"""The cache port."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from zupflow.core.scope import Scope


class Cache(Protocol):
    """A cache of values that can be rebuilt, so eviction is harmless. Keys are per scope."""

    async def get(self, scope: Scope, key: str) -> bytes | None:
        """Return the value of `key` in `scope`, or None if it is missing or expired."""

    def get_nowait(self, scope: Scope, key: str) -> bytes | None:
        """Like `get`, but return None unless this process has the value in memory."""

    async def put(self, scope: Scope, key: str, value: bytes, ttl: float) -> None:
        """Store `value` under `key` for `ttl` seconds, replacing any existing value."""

    async def fetch(
        self, scope: Scope, key: str, ttl: float, load: Callable[[], Awaitable[bytes | None]]
    ) -> bytes | None:
        """Return the value of `key`. On a miss, call `load` and cache its result for `ttl` seconds.

        A result is not cached if it is None, or if the key was deleted while `load` ran.
        """

    async def delete(self, scope: Scope, key: str) -> None:
        """Delete `key` from `scope` if it exists."""

    async def delete_scope(self, scope: Scope) -> None:
        """Delete every key of `scope`."""
