"""The rows of the index's segments, and their invalidation when a run changes.

A segment covers an environment's runs with `start_id <= id < end_id`. Its state is `building`,
then `active`, then `obsolete` until it is deleted. Active segments do not overlap.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from zupflow.adapters.sql.engine.records import IN_ENVIRONMENT
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core import ids
from zupflow.core.ids import RunId
from zupflow.core.scope import Scope

ERASURE_DELAY_SECONDS = 600
"""How long a segment keeps the hashes of an erased run, so that erasures share one rebuild."""

_LATE_INSERT_SECONDS = 5
MIN_INDEXED_AGE_SECONDS = _LATE_INSERT_SECONDS + 35  # longer than any transaction lasts


class Segment(NamedTuple):
    """A range of run IDs. `id` is empty for a range that is not indexed."""

    id: str
    start_id: str
    end_id: str


def get_horizon(now: float) -> str:
    """Return the ID below which runs may be indexed at `now`, since only late inserts add one."""
    return ids.get_id_lower_bound(RunId, now - MIN_INDEXED_AGE_SECONDS)


def lock_index(tx: Transaction, scope: Scope) -> None:
    """Order the creation of segments in the environment of `scope` with their invalidation."""
    tx.acquire_lock(f"run search/{scope.shared.tenant}")


def record_insert(tx: Transaction, scope: Scope, run_id: str) -> None:
    """If the new run `run_id` has an old ID, stop using the segment that should include it."""
    if run_id < ids.get_id_lower_bound(RunId, tx.now - _LATE_INSERT_SECONDS):
        tx.execute_many(
            "UPDATE run_search_segments SET is_complete = 0, rebuild_at = ? WHERE id = ?",
            [(tx.now, segment_id) for segment_id in _find_covering_ids(tx, scope, [run_id])],
        )


def record_erasure(tx: Transaction, scope: Scope, run_ids: Sequence[str]) -> None:
    """Schedule a rebuild of the segments that have hashes of `run_ids`. They remain usable."""
    tx.execute_many(
        "UPDATE run_search_segments SET rebuild_at = COALESCE(rebuild_at, ?) WHERE id = ?",
        [
            (tx.now + ERASURE_DELAY_SECONDS, segment_id)
            for segment_id in _find_covering_ids(tx, scope, sorted(run_ids))
        ],
    )


def _find_covering_ids(tx: Transaction, scope: Scope, sorted_run_ids: Sequence[str]) -> list[str]:
    """Lock the index, and return the IDs of the segments that cover one of `sorted_run_ids`."""
    lock_index(tx, scope)
    rows = tx.fetch_all(
        f"SELECT id, start_id, end_id FROM run_search_segments WHERE {IN_ENVIRONMENT} "
        "AND end_id > ? AND start_id <= ?",
        (*scope.row[:2], sorted_run_ids[0], sorted_run_ids[-1]),
    )
    return [
        segment_id
        for segment_id, start_id, end_id in rows
        if bisect_left(sorted_run_ids, start_id) < bisect_left(sorted_run_ids, end_id)
    ]
