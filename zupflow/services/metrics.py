"""Rendering metrics in Prometheus's text format, for the node or for one environment."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, zip_longest

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from zupflow.core.maintenance import QueueDepth
from zupflow.core.scope import Scope
from zupflow.ports.metrics import LIVE_ACTORS, MetricsSnapshot, Series
from zupflow.services.context import Services
from zupflow.services.loop_lag import BUCKET_SECONDS

_LABELS = ("organization", "environment", "kind")


def take_snapshot(services: Services) -> MetricsSnapshot:
    """Return the metrics of this process."""
    lag = services.loop_lag
    return MetricsSnapshot(
        _sum_series(services.metrics.series()),
        dict(services.metrics.levels(LIVE_ACTORS)),
        list(lag.bucket_counts),
        lag.total_seconds,
        lag.max_seconds,
    )


def sum_snapshots(snapshots: Sequence[MetricsSnapshot]) -> MetricsSnapshot:
    """Return the combined metrics of the processes that took `snapshots`."""
    live_actors = Counter[str]()
    for snapshot in snapshots:
        live_actors.update(snapshot.live_actors)
    buckets = zip_longest(*(snapshot.lag_bucket_counts for snapshot in snapshots), fillvalue=0)
    return MetricsSnapshot(
        _sum_series(series for snapshot in snapshots for series in snapshot.series),
        dict(live_actors),
        [sum(counts) for counts in buckets],
        sum(snapshot.lag_total_seconds for snapshot in snapshots),
        max(snapshot.lag_max_seconds for snapshot in snapshots),
    )


def _sum_series(samples: Iterable[Series]) -> list[Series]:
    totals: dict[tuple[Scope, str, str], Series] = {}
    for sample in samples:
        key = sample.scope.shared, sample.name, sample.label
        total = totals.setdefault(key, Series(*key))
        total.count += sample.count
        total.seconds += sample.seconds
    return list(totals.values())


async def render_metrics(services: Services, environment: Scope | None) -> bytes:
    """Return the metrics of `environment`, or of the whole server if it is None."""
    depths = await services.stores.maintenance.get_queue_depths(environment)
    collect_metrics = services.collect_metrics
    snapshot = await collect_metrics() if collect_metrics else take_snapshot(services)
    series = [sample for sample in snapshot.series if environment in (None, sample.scope)]
    if environment:  # A node's actors serve every tenant, so count this tenant's leased jobs.
        actor_counts = {depth.kind: depth.jobs for depth in depths if depth.state == "leased"}
    else:
        actor_counts = snapshot.live_actors
    families = [
        *_build_queue_metrics(depths),
        _build_actor_metric(actor_counts),
        *_build_counter_metrics(series),
    ]
    if not environment:
        families += [*_build_loop_lag_metrics(snapshot), *_build_worker_metrics(snapshot)]
    if (free_bytes := services.stores.maintenance.get_free_bytes()) is not None:
        families.append(
            GaugeMetricFamily(
                "zupflow_disk_free_bytes", "Free disk space for the database.", free_bytes
            )
        )
    return generate_latest(_StaticCollector(families))


class _StaticCollector(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _build_queue_metrics(depths: Sequence[QueueDepth]) -> Iterator[Metric]:
    jobs = GaugeMetricFamily("zupflow_jobs", "Jobs in the database.", labels=["kind", "state"])
    for depth in depths:
        jobs.add_metric([depth.kind, depth.state], depth.jobs)
    yield jobs
    ready_count = sum(depth.jobs for depth in depths if depth.state == "ready")
    yield GaugeMetricFamily("zupflow_queue_depth", "Jobs that wait for a worker.", ready_count)
    oldest_age_seconds = max((depth.overdue_seconds for depth in depths), default=0)
    yield GaugeMetricFamily(
        "zupflow_oldest_job_age_seconds", "Longest wait of a ready job.", oldest_age_seconds
    )


def _build_actor_metric(counts: dict[str, int]) -> Metric:
    family = GaugeMetricFamily("zupflow_live_actors", "Running actors.", labels=["kind"])
    for kind, count in sorted(counts.items()):
        family.add_metric([kind], count)
    return family


def _build_loop_lag_metrics(snapshot: MetricsSnapshot) -> Iterator[Metric]:
    upper_bounds = [*(str(float(seconds)) for seconds in BUCKET_SECONDS), "+Inf"]
    yield HistogramMetricFamily(
        "zupflow_event_loop_lag_seconds",
        "Duration of each scheduler pass, during which no I/O or timer is served.",
        buckets=list(zip(upper_bounds, accumulate(snapshot.lag_bucket_counts), strict=True)),
        sum_value=snapshot.lag_total_seconds,
    )
    yield GaugeMetricFamily(
        "zupflow_event_loop_max_lag_seconds",
        "The longest scheduler pass since this node started.",
        snapshot.lag_max_seconds,
    )


def _build_worker_metrics(snapshot: MetricsSnapshot) -> Iterator[Metric]:
    if snapshot.worker_count:
        yield GaugeMetricFamily("zupflow_workers", "Ready workers.", snapshot.worker_count)
        yield CounterMetricFamily(
            "zupflow_worker_restarts", "Restarts of worker processes.", snapshot.restart_count
        )


def _build_counter_metrics(series: Sequence[Series]) -> Iterator[Metric]:
    groups: dict[str, dict[tuple[str, ...], Series]] = defaultdict(dict)
    for sample in series:
        groups[sample.name][*sample.scope.row[:2], sample.label] = sample
    for name, series_by_labels in sorted(groups.items()):
        counts = CounterMetricFamily(f"zupflow_{name}", "Count on this node.", labels=_LABELS)
        durations = CounterMetricFamily(
            f"zupflow_{name}_seconds", "Total duration.", labels=_LABELS
        )
        for labels, sample in sorted(series_by_labels.items()):
            counts.add_metric(labels, sample.count)
            if sample.seconds:
                durations.add_metric(labels, sample.seconds)
        yield from (family for family in (counts, durations) if family.samples)
