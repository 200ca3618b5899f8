"""In-process metrics."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from zupflow.core.scope import SYSTEM, Scope
from zupflow.ports.metrics import Series


class InProcessMetrics:
    """In-memory `Metrics`. Beyond `max_series`, new series are summed into one per name."""

    def __init__(self, max_series: int = 10_000) -> None:
        self._max_series = max_series
        self._series: dict[tuple[Scope, str, str], Series] = {}
        self._gauge_readers: dict[str, Callable[[], Mapping[str, int]]] = {}

    def record(self, scope: Scope, name: str, label: str = "", seconds: float = 0) -> None:
        series = self._series.get((scope, name, label))
        if series is None:
            is_full = len(self._series) >= self._max_series
            key = (SYSTEM, name, "overflow") if is_full else (scope, name, label)
            series = self._series.setdefault(key, Series(*key))
        series.count += 1
        series.seconds += seconds

    def series(self) -> list[Series]:
        return [replace(series) for series in self._series.values()]

    def watch(self, name: str, read: Callable[[], Mapping[str, int]]) -> None:
        self._gauge_readers[name] = read

    def levels(self, name: str) -> Mapping[str, int]:
        return self._gauge_readers.get(name, dict)()
