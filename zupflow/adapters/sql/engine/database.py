"""The `Database` base class, with the group commit that SQLite and PostgreSQL share."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import trio

from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.errors import UnavailableError
from zupflow.core.ids import IdGenerator
from zupflow.core.scope import Scope
from zupflow.ports.cache import Cache
from zupflow.ports.clock import Clock
from zupflow.ports.events import EventBus

T = TypeVar("T")

MAX_WAITING_OPERATIONS = 10_000
OPERATION_BATCH_SIZE = 256


@dataclass(frozen=True)
class DatabaseDependencies:
    """The services that a `Database` needs from its node."""

    clock: Clock
    ids: IdGenerator
    bus: EventBus
    cache: Cache
    inline: bool = False
    """Use no threads, since a virtual clock treats a wait for a thread as idle time."""


class WriteOperation:
    """One call of `Database.write`, with the outcome of its latest attempt."""

    def __init__(
        self, function: Callable[[Transaction], Any], organization_id: str | None, workspace_id: str
    ) -> None:
        self.function = function
        self.organization_id = organization_id  # None if the operation crosses tenants
        self.lock_order = organization_id or "", workspace_id
        self.done = trio.Event()
        self.result: Any = None
        self.error: Exception | None = None
        self.notifications: list[tuple[Scope, str, bytes]] = []
        self.invalidations: list[tuple[Scope, str]] = []

    def run(self, tx: Transaction) -> None:
        """Run the function in `tx`, replacing the outcome of any earlier attempt."""
        self.error = None
        tx.begin_operation(self.organization_id)
        self.notifications, self.invalidations = tx.notifications, tx.invalidations
        self.result = self.function(tx)


class Database(ABC):
    """Runs functions over a `Transaction`. Concurrent writes share one commit."""

    exclusive: bool
    """Whether only one server at a time can have the database open."""

    needs_bounded_claims = False
    """Whether index scans visit deleted rows, and notices can tell a claim where to start."""

    shard_suffix = ""
    """The end of this node's shard in tables of counters. A new value selects new rows."""

    def __init__(self, dependencies: DatabaseDependencies) -> None:
        self.dependencies = dependencies
        # Lists, since a channel would cost more per operation than most statements do.
        self._waiting: list[WriteOperation] = []
        self._urgent: list[WriteOperation] = []
        self._idle_writer = trio.lowlevel.ParkingLot()
        self._blocked_callers = trio.lowlevel.ParkingLot()

    @abstractmethod
    async def read(
        self,
        function: Callable[[Transaction], T],
        organization_id: str | None,
        *,
        long: bool = False,
    ) -> T:
        """Run `function` and return its result. It sees every write that has returned.

        Args:
            organization_id: The organization whose rows are visible, or None for all.
            long: Run on a separate connection, so that a slow query delays nothing else.

        Raises:
            UnavailableError: The database cannot be read.
        """

    @abstractmethod
    async def _commit_batch(self, batch: list[WriteOperation]) -> None:
        """Run the operations of `batch` so that each fails independently, then commit and sync.

        Raises:
            UnavailableError: The whole batch failed.
        """

    async def reclaim_space(self) -> None:  # noqa: B027 (PostgreSQL has autovacuum)
        """Return the disk space of deleted rows to the file system."""

    def get_free_bytes(self) -> int | None:
        """Return the free space on the database's disk, or None if the disk is not local."""
        return None

    async def write(
        self,
        function: Callable[[Transaction], T],
        organization_id: str | None,
        *,
        workspace_id: str = "",
        urgent: bool = False,
    ) -> T:
        """Run `function` in the next batch, and return its result once the commit is synced.

        `function` may run more than once. An exception that it raises undoes only its own changes
        and is raised here. Cancelling the caller does not cancel a queued operation.

        Args:
            organization_id: The organization whose rows are accessible, or None for all.
            workspace_id: With `organization_id`, orders operations to avoid deadlocks.
            urgent: Run ahead of the queue, and regardless of `MAX_WAITING_OPERATIONS`.

        Raises:
            UnavailableError: The commit failed, or its outcome is unknown.
        """
        operation = WriteOperation(function, organization_id, workspace_id)
        while not urgent and len(self._waiting) >= MAX_WAITING_OPERATIONS:
            await self._blocked_callers.park()
        (self._urgent if urgent else self._waiting).append(operation)
        if self._idle_writer:
            self._idle_writer.unpark()
        await operation.done.wait()
        if operation.error:
            raise operation.error
        result: T = operation.result
        return result

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Run the writer loop: commit the queued operations, never waiting to fill a batch."""
        task_status.started()
        while True:
            await self._process_batch(await self._take_batch())

    async def _process_batch(self, batch: list[WriteOperation]) -> None:
        await self._commit_and_notify(batch, self._commit_batch)

    async def _commit_and_notify(
        self, batch: list[WriteOperation], commit: Callable[[list[WriteOperation]], Awaitable[None]]
    ) -> None:
        """Wake each caller, unless `commit` raises an exception other than `UnavailableError`."""
        with trio.CancelScope(shield=True):
            try:
                await commit(batch)
            except UnavailableError as error:
                for operation in batch:
                    operation.error = UnavailableError(error.message, retry_after=1)
            await self._notify_callers(batch)

    async def _take_batch(self) -> list[WriteOperation]:
        if self._urgent or self._waiting:
            await trio.lowlevel.checkpoint()
        else:
            await self._idle_writer.park()
        batch, self._urgent = self._urgent + self._waiting[:OPERATION_BATCH_SIZE], []
        del self._waiting[:OPERATION_BATCH_SIZE]
        self._blocked_callers.unpark(count=MAX_WAITING_OPERATIONS - len(self._waiting))
        return batch

    async def _notify_callers(self, batch: list[WriteOperation]) -> None:
        cache, bus = self.dependencies.cache, self.dependencies.bus
        for operation in batch:
            # Also after a failure, since a commit that was reported as failed may have succeeded.
            for scope, key in operation.invalidations:
                await cache.delete(scope, key)
            if not operation.error:
                for notification in operation.notifications:
                    bus.publish(*notification)
            operation.done.set()
