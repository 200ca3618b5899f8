"""How a claim finds the tenants that have ready jobs, and the earliest timer or lease deadline."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec

from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.formats import json_codec
from zupflow.core.jobs import JOBS_TOPIC, Demand, JobNotice
from zupflow.core.scope import SYSTEM
from zupflow.ports.events import EventBus

HAS_DEADLINE = "state IN ('scheduled', 'leased')"

_MIN_FULL_SCAN_INTERVAL_SECONDS = 0.9  # just below the default poll interval
_MAX_FULL_SCAN_INTERVAL_SECONDS = 5
_FULL_SCAN_INTERVAL_FACTOR = 20  # times the duration of the previous one
_MAX_TRACKED_TENANTS = 1000  # for each kind, since a node may never claim that kind
_SELECT_EARLIEST_DEADLINE = f"""
    SELECT run_at FROM jobs WHERE {HAS_DEADLINE} AND run_at >= ? ORDER BY run_at LIMIT 1"""
# A loose index scan: its cost depends on the number of tenants, not on their queue lengths.
_SELECT_READY_TENANTS = """
    WITH RECURSIVE hop (tenant, n) AS (
        SELECT (SELECT MIN(tenant) FROM jobs WHERE state = 'ready' AND kind = ? AND tenant > ?), 1
        UNION ALL
        SELECT (SELECT MIN(tenant) FROM jobs
                WHERE state = 'ready' AND kind = ? AND tenant > hop.tenant), n + 1
        FROM hop WHERE tenant IS NOT NULL AND n < ?
    )
    SELECT tenant FROM hop WHERE tenant IS NOT NULL"""
_SELECT_OLDEST_READY_TIMES = """
    SELECT bound.key, (
        SELECT run_at FROM jobs WHERE state = 'ready' AND kind = ? AND tenant = bound.key
        AND run_at >= CAST(bound.value AS DOUBLE PRECISION) ORDER BY run_at LIMIT 1)
    FROM json_each_text(?) AS bound"""
_decode_notice = msgspec.json.Decoder(JobNotice).decode


class JobFinder:
    """Reads the queue's indexes from their beginning, and keeps no state."""

    def find_earliest_deadline(self, tx: Transaction) -> float:
        """Return a lower bound of all deadlines, which is exact if it is due, or infinity."""
        return _select_earliest_deadline(tx, -math.inf)

    def list_ready_tenants(self, tx: Transaction, demand: Demand, limit: int) -> dict[str, float]:
        """Return up to `limit` tenants with ready jobs for `demand`, in round-robin order.

        Each value is a lower bound of the `run_at` of that tenant's ready jobs.
        """

        def list_tenants_after(tenant: str) -> list[str]:
            params = demand.kind, tenant, demand.kind, limit
            return [row[0] for row in tx.fetch_all(_SELECT_READY_TENANTS, params)]

        tenants = list_tenants_after("")
        if len(tenants) < limit:  # The list is complete, so no second query is needed.
            tenants = _sort_round_robin(tenants, demand)
        else:
            tenants = list(dict.fromkeys(list_tenants_after(demand.after) + tenants))[:limit]
        return dict.fromkeys(tenants, -math.inf)

    def add_deadline(self, deadline: float) -> None:
        """Record that a timer or a lease may end at `deadline`."""

    def add_notice(self, notice: JobNotice) -> None:
        """Record the change that `notice` announces."""


@dataclass
class _FullScanSchedule:
    due_at: float = -math.inf

    @contextmanager
    def track_scan(self, now: float) -> Iterator[None]:
        """Schedule the next full scan, unless this one fails or a notice requests another."""
        self.due_at, started_at = math.inf, time.monotonic()
        interval = -math.inf
        try:
            yield
            interval = (time.monotonic() - started_at) * _FULL_SCAN_INTERVAL_FACTOR
            interval = max(interval, _MIN_FULL_SCAN_INTERVAL_SECONDS)
        finally:
            self.due_at = min(self.due_at, now + min(interval, _MAX_FULL_SCAN_INTERVAL_SECONDS))


@dataclass
class _ReadyBounds:
    """For one kind of job, the tenants that may have ready jobs, with a lower bound of `run_at`."""

    by_tenant: dict[str, float] = field(default_factory=dict)
    full_scans: _FullScanSchedule = field(default_factory=_FullScanSchedule)

    def add_bound(self, tenant: str, run_at: float) -> None:
        self.by_tenant[tenant] = min(run_at, self.by_tenant.get(tenant, run_at))


class BoundedJobFinder(JobFinder):
    """Starts each index scan at a lower bound that it keeps in memory. It needs PostgreSQL.

    While any snapshot is open, PostgreSQL keeps the index entries of finished jobs, and a scan from
    the beginning visits them all. Notices lower the bounds. Since a notice can be lost, a full scan
    still runs about once a second.
    """

    def __init__(self, bus: EventBus) -> None:
        self._ready = defaultdict[str, _ReadyBounds](_ReadyBounds)
        self._earliest_deadline = -math.inf
        self._deadline_scans = _FullScanSchedule()
        self._subscription = bus.subscribe(
            SYSTEM, JOBS_TOPIC, lambda payload: self.add_notice(_decode_notice(payload))
        )
        self._subscription.__enter__()  # It lasts as long as the queue and the bus.

    def find_earliest_deadline(self, tx: Transaction) -> float:
        if tx.now >= self._deadline_scans.due_at:
            with self._deadline_scans.track_scan(tx.now):
                self._earliest_deadline = -math.inf
                self._refresh_deadline(tx)
        elif self._earliest_deadline <= tx.now:
            self._refresh_deadline(tx)
        return self._earliest_deadline

    def list_ready_tenants(self, tx: Transaction, demand: Demand, limit: int) -> dict[str, float]:
        bounds = self._ready[demand.kind]
        if tx.now >= bounds.full_scans.due_at or len(bounds.by_tenant) >= limit:
            with bounds.full_scans.track_scan(tx.now):
                bounds.by_tenant = {}
                tenants = super().list_ready_tenants(tx, demand, limit)
            if len(tenants) >= limit:  # There may be more, which only another full scan finds.
                bounds.full_scans.due_at = -math.inf
                return tenants
            bounds.by_tenant |= tenants
        if not bounds.by_tenant:
            return {}
        # Notices that arrive during the query are collected in the new dictionary.
        previous_bounds, bounds.by_tenant = bounds.by_tenant, {}
        try:
            texts = {tenant: repr(run_at) for tenant, run_at in previous_bounds.items()}
            params = demand.kind, json_codec.encode(texts)  # JSON has no number for infinity.
            rows = tx.fetch_all(_SELECT_OLDEST_READY_TIMES, params)
            previous_bounds = {tenant: run_at for tenant, run_at in rows if run_at is not None}
        finally:
            for tenant, run_at in previous_bounds.items():
                bounds.add_bound(tenant, run_at)
        tenants_in_order = _sort_round_robin(previous_bounds, demand)[:limit]
        return {tenant: previous_bounds[tenant] for tenant in tenants_in_order}

    def add_deadline(self, deadline: float) -> None:
        self._earliest_deadline = min(self._earliest_deadline, deadline)

    def add_notice(self, notice: JobNotice) -> None:
        if notice.revoked:
            return
        bounds = self._ready[notice.kind]
        if notice.ready_at is None or len(bounds.by_tenant) >= _MAX_TRACKED_TENANTS:
            bounds.full_scans.due_at = -math.inf
        else:
            bounds.add_bound(notice.tenant, notice.ready_at)
        if notice.deadline is not None:
            self.add_deadline(notice.deadline)

    def _refresh_deadline(self, tx: Transaction) -> None:
        deadline, self._earliest_deadline = self._earliest_deadline, math.inf
        try:
            deadline = _select_earliest_deadline(tx, deadline)
        finally:
            self.add_deadline(deadline)


def _select_earliest_deadline(tx: Transaction, lower_bound: float) -> float:
    row = tx.fetch_one(_SELECT_EARLIEST_DEADLINE, (lower_bound,))
    return float(row[0]) if row else math.inf


def _sort_round_robin(tenants: Iterable[str], demand: Demand) -> list[str]:
    return sorted(tenants, key=lambda tenant: (tenant <= demand.after, tenant))
