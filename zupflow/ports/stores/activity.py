"""The port for run statistics."""

from typing import Protocol

from zupflow.core.runs.activity import RunBacklog, RunCounts
from zupflow.core.scope import Scope


class ActivityStore(Protocol):
    """Run statistics. The commit that ends a run counts it in its workspace and environment."""

    async def list_run_counts(
        self, scope: Scope, first_hour: int, period_hours: int
    ) -> list[RunCounts]:
        """Return run counts from `first_hour` (hours since the epoch), per `period_hours`."""

    async def get_backlog(self, scope: Scope) -> RunBacklog:
        """Count the unfinished runs of `scope` by status, each up to `MAX_COUNTED_RUNS`."""
