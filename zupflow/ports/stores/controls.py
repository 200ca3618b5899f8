"""The ports for budgets, limits, pauses, token usage and dead jobs."""

from collections.abc import Sequence
from datetime import date
from typing import Protocol

from zupflow.core.jobs import Job
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.budgets import (
    Budget,
    BudgetBalance,
    BudgetStatus,
    Reservation,
    ReservationRequest,
)
from zupflow.core.tenancy.controls import (
    ControlSettings,
    DeadJob,
    Limits,
    Pause,
)
from zupflow.core.tenancy.usage import Charge, UsageQuery, UsageRow


class ControlStore(Protocol):
    """Budgets, limits and pauses. A workspace-confined caller's write raises `Forbidden`."""

    async def get_controls(self, scope: Scope) -> ControlSettings:
        """Return the budget and limits set on `scope` itself, without inherited ones."""

    async def set_budget(self, caller: Caller, budget: Budget) -> BudgetStatus:
        """Set `budget` on the caller's scope, and return the resulting status."""

    async def delete_budget(self, caller: Caller) -> None:
        """Remove the budget of the caller's scope. A workspace then inherits its environment's."""

    async def set_limits(self, caller: Caller, limits: Limits) -> None:
        """Set `limits` on the caller's scope."""

    async def delete_limits(self, caller: Caller) -> None:
        """Remove the limits of the caller's scope. A workspace then inherits its environment's."""

    async def create_pause(self, caller: Caller, app_id: str) -> Pause:
        """Pause `app_id`, or the caller's whole scope if it is empty, and return the pause."""

    async def delete_pause(self, caller: Caller, app_id: str) -> None:
        """End the pause of `app_id`, or of the caller's scope if it is empty, and wake its jobs."""

    async def list_pauses(self, scope: Scope, query: PageQuery) -> Page[Pause]:
        """Return a page of the pauses that affect `scope`."""

    async def is_paused(self, scope: Scope) -> bool:
        """Return whether all of `scope`, or of its environment, is paused."""

    async def suspend_job(self, job: Job, app_id: str = "") -> None:
        """Release `job` until the next resume, or as ready if neither it nor `app_id` is paused.

        Raises `LeaseLostError` unless its lease is valid.
        """

    async def pause_after_restore(self) -> None:
        """Pause every environment, and make unfinished runs need approval for further calls."""

    async def resume_all_environments(self) -> int:
        """End every pause of a whole environment, and return their count."""


class UsageStore(Protocol):
    """Budgets and usage.

    The run step that stores a model turn also records its usage and settles its reservation.
    """

    async def reserve_turn(self, job: Job, request: ReservationRequest) -> Reservation:
        """Reserve `request` under the id of the run of `job`, and return the outcome.

        Spent plus reserved amounts never exceed a limit. An earlier reservation of the run is
        charged as a turn whose node died, and replaced. Raises `LeaseLostError` unless the lease of
        `job` is valid.
        """

    async def settle_abandoned_turn(self, job: Job, charge: Charge | None) -> None:
        """Settle the reservation of a turn that gave no response, and record any `charge`.

        If the lease of `job` is lost, only the output of a reserved turn is recorded, since the
        reservation is charged for the input.
        """

    async def reserve_request(
        self, scope: Scope, reservation_id: str, request: ReservationRequest, seconds: float
    ) -> Reservation:
        """Reserve `request` outside a run. Unless settled in `seconds`, its input is charged."""

    async def charge_request(self, scope: Scope, charge: Charge) -> None:
        """Record `charge` for a request outside a run, and settle its reservation."""

    async def release_request(self, scope: Scope, reservation_id: str) -> None:
        """Delete the reservation `reservation_id` without charging it."""

    async def has_budget(self, scope: Scope) -> bool:
        """Return whether a budget applies to `scope`."""

    async def get_budget_status(self, scope: Scope) -> BudgetStatus:
        """Return the budget that applies to `scope`, with its spent and reserved amounts."""

    async def get_user_balance(self, scope: Scope, user: str) -> BudgetBalance:
        """Return the limits on `user` in the workspace `scope`, and the amounts used."""

    async def list_usage(self, scope: Scope, query: UsageQuery) -> Page[UsageRow]:
        """Return a page of usage totals, grouped as `query` says."""

    async def get_external_ids(
        self, scope: Scope, workspace_ids: Sequence[str]
    ) -> dict[str, str | None]:
        """Return the `external_id` of each of `workspace_ids` that the environment has."""

    async def sum_usage(self, scope: Scope, since: date) -> UsageRow:
        """Return the usage from the UTC day `since` on, in all workspaces of `scope`."""


class DeadJobStore(Protocol):
    """Dead-lettered jobs. An environment's include its workspaces'."""

    async def list_dead_jobs(self, scope: Scope, query: PageQuery) -> Page[DeadJob]:
        """Return a page of the dead jobs of `scope`."""

    async def requeue_job(self, caller: Caller, job_id: str) -> None:
        """Make the dead job `job_id` ready, with no attempts. Raises `Conflict` for a run's job."""

    async def discard_job(self, caller: Caller, job_id: str) -> None:
        """Delete the dead job `job_id`."""
