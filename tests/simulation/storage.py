"""A node's connection to the shared database, with injected database faults."""

import sqlite3
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import trio

from tests.simulation.process import NodeProcess
from zupflow.adapters.sql.engine.database import Database, DatabaseDependencies, WriteOperation
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sqlite.database import SqliteDatabase
from zupflow.core.errors import UnavailableError

T = TypeVar("T")


class _SharedSqliteEngine(SqliteDatabase):
    """The real transactions, on a connection that all nodes share. It never yields in one."""

    def __init__(self, process: NodeProcess, dependencies: DatabaseDependencies) -> None:
        Database.__init__(self, dependencies)
        self._process = process
        self._reader = self._writer = process.cluster.connection
        self._is_writing = False

    async def _commit_durably(self) -> None:
        if self._process.simulator.should_inject("failed commit", self._process):
            error = sqlite3.OperationalError("database or disk is full")
            error.sqlite_errorname = "SQLITE_FULL"
            raise error
        self._writer.commit()


class NodeDatabase(Database):
    """A database with network latency and its own clock, like a database server."""

    exclusive = False

    def __init__(self, process: NodeProcess, dependencies: DatabaseDependencies) -> None:
        super().__init__(dependencies)
        self._process, self._simulator = process, process.simulator
        self._engine = _SharedSqliteEngine(process, replace(dependencies, clock=process.simulator))

    async def read(
        self,
        function: Callable[[Transaction], T],
        organization_id: str | None,
        *,
        long: bool = False,
    ) -> T:
        if not self._reachable or self._simulator.should_inject("failed read", self._process):
            await trio.lowlevel.checkpoint()
            raise _create_unavailable_error()
        try:
            return await self._engine.read(function, organization_id)
        finally:  # What was read may be out of date by the time it arrives.
            await trio.sleep(
                self._simulator.draw_seconds(0.05) if self._simulator.draw_boolean(0.1) else 0
            )

    async def _commit_batch(self, batch: list[WriteOperation]) -> None:
        process, simulator = self._process, self._simulator
        slow = simulator.should_inject("slow commit", process)
        await trio.sleep(
            0.0001 + simulator.draw_seconds(3 if slow else process.cluster.commit_seconds)
        )
        # Most commits are empty claims, so faults are concentrated on the others.
        injects_faults = any(
            operation.organization_id for operation in batch
        ) or simulator.draw_boolean(0.2)
        if injects_faults:
            await process.inject_fault_at("before commit")
        process.inject_background_faults()
        if not self._reachable:
            raise _create_unavailable_error()
        await self._engine._run_transaction(batch)
        simulator.counts["commits"] += 1
        if injects_faults:
            await process.inject_fault_at("after commit")
        if process.dead or simulator.should_inject("commit's answer lost", process):
            raise _create_unavailable_error()

    @property
    def _reachable(self) -> bool:
        return not self._process.dead and trio.current_time() >= self._process.cluster.outage_until


def _create_unavailable_error() -> UnavailableError:
    return UnavailableError("The database cannot be reached.", retry_after=1)
