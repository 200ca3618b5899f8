"""The metrics port."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from msgspec import Struct

from zupflow.core.scope import Scope

LIVE_ACTORS = "live_actors"


class Series(Struct):
    """The event count and total duration for one scope, metric name and label."""

    scope: Scope
    name: str
    label: str
    count: int = 0
    seconds: float = 0


class MetricsSnapshot(Struct):
    """What one process has measured, or the sum over the workers of one server."""

    series: list[Series] = []  # summed over workspaces, to bound the label cardinality
    live_actors: dict[str, int] = {}
    lag_bucket_counts: list[int] = []
    lag_total_seconds: float = 0
    lag_max_seconds: float = 0
    worker_count: int = 0  # 0 without `--workers`
    restart_count: int = 0


MetricsCollector = Callable[[], Awaitable[MetricsSnapshot]]


class Metrics(Protocol):
    """Counters and timings. Recording never blocks or raises, and memory use is bounded."""

    def record(self, scope: Scope, name: str, label: str = "", seconds: float = 0) -> None:
        """Count one event of `name` that took `seconds`. `label` is a code, never user content."""

    def series(self) -> list[Series]:
        """Return a snapshot of every series."""

    def watch(self, name: str, read: Callable[[], Mapping[str, int]]) -> None:
        """Register the gauge `name`. `read` is called on demand for its values by label."""

    def levels(self, name: str) -> Mapping[str, int]:
        """Return the values of the gauge `name` by label, or an empty mapping if it is unknown."""
