"""Loading a workspace's controls, and enforcing its limit on queued runs."""

import msgspec
from cachetools import LRUCache

from zupflow.adapters.sql.engine.records import IN_SCOPE, IN_SCOPE_OR_SHARED
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.errors import RateLimited
from zupflow.core.scope import Scope
from zupflow.core.tenancy.controls import ControlSettings, Limits

_decode_controls = msgspec.json.Decoder(ControlSettings).decode
_EMPTY_CONTROLS = ControlSettings()
_DEFAULT_LIMITS = Limits()
_MAX_UNCACHED_QUEUE_LIMIT = 1000


def load_controls(
    tx: Transaction, scope: Scope, *, cached: bool = False
) -> tuple[ControlSettings, ControlSettings]:
    """Return the controls set on `scope` itself, and those set on its environment.

    With `cached`, the transaction's query cache may supply them.
    """
    sql = f"SELECT workspace_id, body FROM controls WHERE {IN_SCOPE_OR_SHARED}"
    rows = (tx.fetch_cached if cached else tx.fetch_all)(sql, scope.row)
    controls_by_workspace = {workspace_id: _decode_controls(body) for workspace_id, body in rows}
    own = controls_by_workspace.get(scope.workspace_id, _EMPTY_CONTROLS)
    return own, controls_by_workspace.get("", _EMPTY_CONTROLS)


class AdmissionController:
    """Enforces `max_queued_runs` without counting the queue for every run.

    Counting a long queue is slow, so each count admits a tenth of the remaining capacity. That
    keeps the limit exact on up to ten nodes.
    """

    def __init__(self) -> None:
        self._remaining_capacity = LRUCache[tuple[Scope, int], int](10_000)
        self._full_until = LRUCache[tuple[Scope, int], float](10_000)

    def admit_run(self, tx: Transaction, scope: Scope) -> None:
        """Reserve capacity for one run in `scope`, or raise `RateLimited`."""
        own, shared = load_controls(tx, scope, cached=True)
        limit = (own.limits or shared.limits or _DEFAULT_LIMITS).max_queued_runs
        key = scope, limit
        remaining_capacity = self._remaining_capacity.get(key, 0)
        if not remaining_capacity and self._full_until.get(key, 0) <= tx.now:
            remaining_capacity = -(-max(0, limit - _count_queued(tx, scope)) // 10)
            if not remaining_capacity and limit > _MAX_UNCACHED_QUEUE_LIMIT:
                self._full_until[key] = tx.now + 1
        if not remaining_capacity:
            raise RateLimited(
                f"This workspace has {limit} runs queued. Try again when some have started, or "
                "raise its max_queued_runs.",
                code="too_many_queued_runs",
                retry_after=1,
            )
        self._remaining_capacity[key] = remaining_capacity - 1


def _count_queued(tx: Transaction, scope: Scope) -> int:
    tx.acquire_lock(f"queued runs/{scope.tenant}")
    sql = f"SELECT COUNT(*) FROM runs WHERE {IN_SCOPE} AND status = ? AND status <> 'completed'"
    return int(tx.fetch_value(sql, (*scope.row, "queued")))
