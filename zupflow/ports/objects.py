"""The object storage port."""

from collections.abc import AsyncGenerator, AsyncIterable
from typing import Protocol

from zupflow.core.scope import Scope

OBJECT_KEY_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,149}"


class StorageError(Exception):
    """The object is missing, or the store is full or unavailable. The message states which.

    `is_permanent` means that a retry cannot succeed until the configuration changes.
    """

    def __init__(self, message: str = "", *, is_permanent: bool = False) -> None:
        super().__init__(message)
        self.is_permanent = is_permanent


class ObjectStore(Protocol):
    """Stores objects of any size. Keys are per scope.

    Every method can raise `StorageError`. A key that does not match `OBJECT_KEY_PATTERN` raises
    `ValueError`.
    """

    async def put(self, scope: Scope, key: str, chunks: AsyncIterable[bytes]) -> int:
        """Store `chunks` under `key` atomically, and return the byte count once it is durable."""

    async def size(self, scope: Scope, key: str) -> int | None:
        """Return the size of the object `key` in bytes, or None if it does not exist."""

    def read(self, scope: Scope, key: str) -> AsyncGenerator[bytes, None]:
        """Yield the content of the object `key` in chunks."""

    async def delete(self, scope: Scope, key: str) -> None:
        """Delete the object `key` if it exists."""

    async def delete_scope(self, scope: Scope) -> None:
        """Delete every object of `scope`."""
