"""The port for the queue of runs whose spans await export."""

from collections.abc import Sequence
from typing import Protocol

from zupflow.core.tracing.spans import EndedRun


class TraceStore(Protocol):
    """The commit that ends an exported run queues it, for at most a day. It spans all tenants."""

    async def has_due_runs(self) -> bool:
        """Return whether `claim_runs` would find a run, without writing."""

    async def claim_runs(self, limit: int, lease_seconds: float) -> list[str]:
        """Return the IDs of up to `limit` queued runs, and hide them for `lease_seconds`.

        It returns fewer if their events are large.
        """

    async def load_runs(self, run_ids: Sequence[str]) -> list[EndedRun]:
        """Return those of `run_ids` that have not been erased."""

    async def remove_runs(self, run_ids: Sequence[str]) -> None:
        """Remove `run_ids` from the queue."""
