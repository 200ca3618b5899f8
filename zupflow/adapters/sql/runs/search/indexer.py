"""Building segments in the background, in short transactions that any node may run."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NewType

import trio

from zupflow.adapters.sql.engine.decorators import (
    SqlStore,
    long_read,
    long_read_across_tenants,
    write,
)
from zupflow.adapters.sql.engine.records import IN_ENVIRONMENT, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.runs.search import ngrams
from zupflow.adapters.sql.runs.search.segments import Segment, get_horizon, lock_index
from zupflow.core import ids
from zupflow.core.errors import LeaseLostError
from zupflow.core.scope import Scope

SMALL_SEGMENT_RUNS = 512
LARGE_SEGMENT_RUNS = 16_384  # Such a segment replaces the small ones in its range.
BLOCK_RUNS = 16

_SegmentId = NewType("_SegmentId", str)
ids.register_prefix(_SegmentId, "rss")

_LEASE_SECONDS = 120
_READ_BATCH_SIZE = 4096
_WRITE_BATCH_SIZE = 400
_PART_TABLES = {"run_search_blocks": "start_id, end_id", "run_search_buckets": "postings"}
_OF_ENVIRONMENT = (
    "organization_id = candidate.organization_id AND environment = candidate.environment"
)
_LIST_PENDING_ENVIRONMENTS = f"""
    SELECT organization_id, environment FROM (
        SELECT id AS organization_id, 'sandbox' AS environment FROM organizations
        UNION ALL SELECT id, 'production' FROM organizations
    ) AS candidate
    WHERE (
        SELECT id FROM runs WHERE {_OF_ENVIRONMENT} AND id < ? AND id >= (
            SELECT COALESCE(MAX(end_id), '') FROM run_search_segments
            WHERE {_OF_ENVIRONMENT} AND state = 'active')
        ORDER BY id LIMIT 1 OFFSET ?) IS NOT NULL
    UNION SELECT organization_id, environment FROM run_search_segments
    WHERE state <> 'active' OR rebuild_at <= ? OR end_id >= ?"""


class RunSearchIndexer(SqlStore):
    async def index_pending_runs(self) -> None:
        """Bring the index up to date. Environments take turns, one segment at a time."""
        scopes = await self._list_pending_environments()
        while scopes:
            scopes = [scope for scope in scopes if await self._update_environment(scope)]

    async def _update_environment(self, scope: Scope) -> bool:
        """Build one segment, and delete the obsolete ones. Return whether one was due."""
        if segment := await self._claim_segment(scope):
            with suppress(LeaseLostError):
                await self._build_segment(scope, segment)
        while await self._delete_obsolete_rows(scope):
            pass
        return segment is not None

    async def _build_segment(self, scope: Scope, segment: Segment) -> None:
        runs: list[Row] = []
        while batch := await self._load_runs(scope, segment, runs[-1][0] if runs else ""):
            runs += batch
        buckets: list[Row] = []
        if runs:
            build_parts = partial(_build_parts, segment, runs)
            is_inline = self.database.dependencies.inline
            blocks, buckets = (
                build_parts() if is_inline else await trio.to_thread.run_sync(build_parts)
            )
            for table, rows in zip(_PART_TABLES, (blocks, buckets), strict=True):
                for start in range(0, len(rows), _WRITE_BATCH_SIZE):
                    batch = rows[start : start + _WRITE_BATCH_SIZE]
                    await self._insert_parts(scope, segment, table, batch)
        await self._activate_segment(scope, segment, len(buckets))

    @long_read_across_tenants
    def _list_pending_environments(self, tx: Transaction) -> list[Scope]:
        horizon = get_horizon(tx.now)
        params = horizon, SMALL_SEGMENT_RUNS, tx.now, horizon
        return [Scope(*row) for row in sorted(tx.fetch_all(_LIST_PENDING_ENVIRONMENTS, params))]

    @write
    def _claim_segment(self, tx: Transaction, scope: Scope) -> Segment | None:
        """Insert and return the next segment to build, unless none is due or one is being built."""
        lock_index(tx, scope)
        environment = scope.row[:2]
        # A segment is beyond the horizon if the clock was set back, so it may lack new runs.
        tx.execute(
            f"UPDATE run_search_segments SET state = 'obsolete' WHERE {IN_ENVIRONMENT} "
            "AND (state = 'building' AND leased_until <= ? OR end_id >= ?)",
            (*environment, tx.now, get_horizon(tx.now)),
        )
        sql = f"SELECT 1 FROM run_search_segments WHERE {IN_ENVIRONMENT} AND state = 'building'"
        if tx.fetch_one(sql, environment) or not (planned_range := _plan_range(tx, scope)):
            return None
        segment_id = tx.new_id(_SegmentId)
        tx.execute(
            f"INSERT INTO run_search_segments ({SCOPE_COLUMNS}, id, start_id, end_id, is_large, "
            "state, leased_until) VALUES (?, ?, ?, ?, ?, ?, ?, 'building', ?)",
            (*scope.row, segment_id, *planned_range, tx.now + _LEASE_SECONDS),
        )
        return Segment(segment_id, *planned_range[:2])

    @long_read
    def _load_runs(
        self, tx: Transaction, scope: Scope, segment: Segment, last_id: str
    ) -> list[Row]:
        """Return the ID and the search text of the next runs of `segment` after `last_id`."""
        return tx.fetch_all(
            f"SELECT id, search FROM runs WHERE {IN_ENVIRONMENT} AND id >= ? AND id < ? "
            f"AND id <> ? ORDER BY id LIMIT {_READ_BATCH_SIZE}",
            (*scope.row[:2], last_id or segment.start_id, segment.end_id, last_id),
        )

    @write
    def _insert_parts(
        self, tx: Transaction, scope: Scope, segment: Segment, table: str, rows: Sequence[Row]
    ) -> None:
        _extend_lease(tx, segment)
        tx.execute_many(
            f"INSERT INTO {table} ({SCOPE_COLUMNS}, segment_id, number, {_PART_TABLES[table]}) "
            f"VALUES (?, ?, ?, ?{', ?' * len(rows[0])})",
            [(*scope.row, segment.id, *row) for row in rows],
        )

    @write
    def _activate_segment(
        self, tx: Transaction, scope: Scope, segment: Segment, bucket_count: int
    ) -> None:
        """Replace the segments that `segment` overlaps. An empty one becomes obsolete too."""
        lock_index(tx, scope)
        _extend_lease(tx, segment)
        tx.execute(
            f"UPDATE run_search_segments SET state = 'obsolete' WHERE {IN_ENVIRONMENT} "
            "AND end_id > ? AND start_id < ?",
            (*scope.row[:2], segment.start_id, segment.end_id),
        )
        if bucket_count:
            sql = "UPDATE run_search_segments SET state = 'active', bucket_count = ? WHERE id = ?"
            tx.execute(sql, (bucket_count, segment.id))

    @write
    def _delete_obsolete_rows(self, tx: Transaction, scope: Scope) -> bool:
        """Delete one batch of an obsolete segment's rows. Return False if there is none."""
        segment_row = tx.fetch_one(
            f"SELECT id, rebuild_at FROM run_search_segments WHERE {IN_ENVIRONMENT} "
            f"AND state = 'obsolete' LIMIT 1{tx.skip_locked}",
            scope.row[:2],
        )
        if not segment_row:
            return False
        segment_id, rebuild_at = segment_row
        is_empty = True
        for table in _PART_TABLES:
            sql = f"SELECT MAX(number) FROM {table} WHERE segment_id = ?"
            first_number = (tx.fetch_value(sql, (segment_id,)) or 0) - _WRITE_BATCH_SIZE
            sql = f"DELETE FROM {table} WHERE segment_id = ? AND number >= ?"
            tx.execute(sql, (segment_id, first_number))
            is_empty = is_empty and first_number <= 0
        if is_empty:
            tx.execute("DELETE FROM run_search_segments WHERE id = ?", (segment_id,))
            if rebuild_at is not None:
                tx.record_erasure()
        return True


def _plan_range(tx: Transaction, scope: Scope) -> Row | None:
    """Return the `start_id`, `end_id` and `is_large` of the next segment, if one is due."""
    environment = scope.row[:2]
    active = f"FROM run_search_segments WHERE {IN_ENVIRONMENT} AND state = 'active'"
    sql = f"SELECT start_id, end_id, is_large {active} AND rebuild_at <= ? LIMIT 1"
    if outdated_range := tx.fetch_one(sql, (*environment, tx.now)):
        return outdated_range
    for is_large, run_count in ((1, LARGE_SEGMENT_RUNS), (0, SMALL_SEGMENT_RUNS)):
        sql = f"SELECT MAX(end_id) {active} AND is_large >= ?"
        start_id = tx.fetch_value(sql, (*environment, is_large)) or ""
        if end_id := tx.fetch_value(
            f"SELECT id FROM runs WHERE {IN_ENVIRONMENT} AND id >= ? AND id < ? "
            "ORDER BY id LIMIT 1 OFFSET ?",
            (*environment, start_id, get_horizon(tx.now), run_count),
        ):
            return start_id, end_id, is_large
    return None


def _extend_lease(tx: Transaction, segment: Segment) -> None:
    tx.execute_or_raise(
        "UPDATE run_search_segments SET leased_until = ? WHERE id = ? AND state = 'building'",
        (tx.now + _LEASE_SECONDS, segment.id),
        LeaseLostError,
    )


def _build_parts(segment: Segment, runs: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Return the numbered blocks and the numbered buckets of `segment`, which has `runs`."""
    from zupflow.adapters.sql.runs.search.buckets import build_buckets

    block_size = max(BLOCK_RUNS, -(-len(runs) // ngrams.MAX_BLOCKS))
    start_ids = [run_id for run_id, _ in runs[::block_size]]
    end_ids = [*start_ids[1:], segment.end_id]
    blocks = [
        (number, *bounds) for number, bounds in enumerate(zip(start_ids, end_ids, strict=True))
    ]
    return blocks, list(enumerate(build_buckets(runs, block_size)))
