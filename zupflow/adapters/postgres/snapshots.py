"""Keeping counter updates fast while another session holds a snapshot open, as a backup does."""

from contextlib import suppress
from operator import methodcaller

import psycopg
import trio

from zupflow.adapters.sql.engine.database import Database
from zupflow.core.errors import UnavailableError

_CHECK_INTERVAL_SECONDS = 1
_MIN_COMMITS_PER_CHECK = 100
_SHARD_COUNT = 64  # Bounds the rows that a sum of counters reads.
# Autovacuum has no user, and retains no row versions. A standby's connection has no database.
_SELECT_OLDEST_SNAPSHOT = """
    SELECT CAST(backend_xmin AS TEXT) FROM pg_stat_activity
    WHERE backend_xmin IS NOT NULL AND usesysid IS NOT NULL
        AND (datname = current_database() OR datname IS NULL)
    ORDER BY age(backend_xmin) DESC LIMIT 1"""


class SnapshotMonitor:
    """Changes `database.shard_suffix` for as long as the oldest snapshot stays the same.

    That snapshot retains every later version of a counter's row, and each update visits them all.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._oldest_snapshot: str | None = None
        self._rotation_count = 0
        self.commit_count = 0  # since the previous check

    async def run(self) -> None:
        """Check periodically while the node writes, until cancelled."""
        while True:
            await trio.sleep(_CHECK_INTERVAL_SECONDS)
            if self.commit_count >= _MIN_COMMITS_PER_CHECK:
                self.commit_count = 0
                with suppress(UnavailableError, psycopg.errors.InsufficientPrivilege):
                    await self.check_snapshots()

    async def check_snapshots(self) -> None:
        """Select the next shard if the oldest snapshot is the one that the last check found."""
        fetch_snapshot = methodcaller("fetch_value", _SELECT_OLDEST_SNAPSHOT)
        snapshot = await self._database.read(fetch_snapshot, None)
        if snapshot and snapshot == self._oldest_snapshot:
            self._rotation_count += 1
            self._database.shard_suffix = f".{self._rotation_count % _SHARD_COUNT}"
        self._oldest_snapshot = snapshot
