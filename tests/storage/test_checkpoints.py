"""A checkpoint that overlaps another connection's commit can corrupt SQLite before 3.51.3."""

import sqlite3
import threading

import pytest
import trio

from zupflow.core.settings import Settings
from zupflow.main import open_node

pytestmark = pytest.mark.sqlite


@pytest.fixture
def settings(tmp_path):
    return Settings(database=str(tmp_path / "zupflow.db"))


class CheckpointGate:
    """Blocks the first explicit checkpoint, and records the statements that begin meanwhile."""

    def __init__(self, monkeypatch):
        self.entered, self.released = threading.Event(), threading.Event()
        self.overlapping_statements = []
        connect = sqlite3.connect

        def connect_with_trace(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.set_trace_callback(self.trace)
            return connection

        monkeypatch.setattr(sqlite3, "connect", connect_with_trace)

    def trace(self, statement):
        if self.entered.is_set():
            if not self.released.is_set():
                self.overlapping_statements.append(statement)
        elif "wal_checkpoint" in statement:
            self.entered.set()
            self.released.wait()


@pytest.mark.parametrize("writer", ["server", "command"])
async def test_no_write_begins_during_a_checkpoint(settings, monkeypatch, writer):
    gate = CheckpointGate(monkeypatch)
    async with open_node(settings, role="api") as server, open_node(settings, role=None) as command:
        stores = (server if writer == "server" else command).services.stores
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.services.stores.maintenance.reclaim_space)
            await trio.to_thread.run_sync(gate.entered.wait)
            nursery.start_soon(stores.organizations.create_organization, "Concurrent")
            await trio.testing.wait_all_tasks_blocked()
            gate.released.set()
        assert gate.overlapping_statements == []
        assert [record.name for record in await stores.members.list_organizations()] == [
            "Concurrent"
        ]


async def test_secure_delete_is_on_whatever_sqlite_was_compiled_with(settings, monkeypatch):
    connect = sqlite3.connect

    def connect_with_upstream_default(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA secure_delete = OFF")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_upstream_default)
    async with open_node(settings, role=None) as node:
        assert (
            await node.database.write(lambda tx: tx.fetch_value("PRAGMA secure_delete"), None) == 1
        )
