"""Run statistics, aggregated into duration buckets so that their size is bounded."""

import math

from msgspec import Struct

HOUR_SECONDS = 3600
RETENTION_HOURS = 35 * 24
MAX_COUNTED_RUNS = 10_000

_BUCKET_RATIO = 1.5
_MIN_DURATION_SECONDS = 0.01


def get_duration_bucket(seconds: float) -> int:
    """Return the index of the logarithmic bucket for a duration of `seconds`."""
    return int(math.log(max(seconds, _MIN_DURATION_SECONDS) / _MIN_DURATION_SECONDS, _BUCKET_RATIO))


class RunCounts(Struct, frozen=True):
    """Totals of the runs in one duration bucket (`band`) that ended in one period."""

    period: int  # index, from the first requested period
    band: int
    runs: int
    failed: int
    tokens: int
    seconds: float  # queued or running, but not waiting for approval
    queued_seconds: float


class RunBacklog(Struct, frozen=True):
    """Counts of unfinished runs, capped at `MAX_COUNTED_RUNS`."""

    queued: int
    running: int
    waiting_for_approval: int


def estimate_percentile(run_counts: list[RunCounts], quantile: float) -> float | None:
    """Return the mean duration of the bucket that contains `quantile`, or None without runs."""
    rank = quantile * sum(counts.runs for counts in run_counts)
    for counts in sorted(run_counts, key=lambda counts: counts.band):
        rank -= counts.runs
        if rank <= 0:
            bucket_counts = [other for other in run_counts if other.band == counts.band]
            return sum(item.seconds for item in bucket_counts) / sum(
                item.runs for item in bucket_counts
            )
    return None
