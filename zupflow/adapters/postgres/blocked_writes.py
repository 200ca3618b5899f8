"""Per-tenant queues of writes that wait for a lock, so that the main writer does not wait."""

from collections.abc import Awaitable, Callable, Hashable

import trio

from zupflow.adapters.sql.engine.database import (
    MAX_WAITING_OPERATIONS,
    OPERATION_BATCH_SIZE,
    WriteOperation,
)
from zupflow.core.errors import UnavailableError

MAX_CONNECTIONS = 4


def get_queue_key(operation: WriteOperation) -> Hashable:
    """Return the key of the queue for `operation`: its tenant, or itself if it crosses tenants."""
    return operation if operation.organization_id is None else operation.lock_order


def build_busy_error() -> UnavailableError:
    """Return the error for a write that was not committed because of a lock."""
    return UnavailableError("The database is busy. Try again.", retry_after=1)


class BlockedWrites:
    """One queue and one task for each blocked tenant, until that tenant's queue is empty."""

    def __init__(
        self, nursery: trio.Nursery, commit: Callable[[list[WriteOperation]], Awaitable[None]]
    ) -> None:
        self._nursery = nursery
        self._commit = commit
        self._queues: dict[Hashable, list[WriteOperation]] = {}
        self._queued_count = 0
        self._connection_limiter = trio.CapacityLimiter(MAX_CONNECTIONS)

    def divert_blocked(self, batch: list[WriteOperation]) -> list[WriteOperation]:
        """Queue the operations of `batch` whose tenants are blocked, and return the others."""
        if not self._queues:
            return batch
        unblocked = []
        for operation in batch:
            if get_queue_key(operation) in self._queues:
                self.enqueue(operation)
            else:
                unblocked.append(operation)
        return unblocked

    def enqueue(self, operation: WriteOperation) -> None:
        """Commit `operation` after its tenant's earlier ones. Fails it if the queues are full."""
        if self._queued_count >= MAX_WAITING_OPERATIONS:
            operation.error = build_busy_error()
            operation.done.set()
            return
        key = get_queue_key(operation)
        if key not in self._queues:
            self._queues[key] = []
            self._nursery.start_soon(self._drain_queue, key)
        self._queues[key].append(operation)
        self._queued_count += 1

    async def _drain_queue(self, key: Hashable) -> None:
        queue = self._queues[key]
        while queue:
            async with self._connection_limiter:
                batch = queue[:OPERATION_BATCH_SIZE]
                del queue[:OPERATION_BATCH_SIZE]
                self._queued_count -= len(batch)
                await self._commit(batch)
        del self._queues[key]
