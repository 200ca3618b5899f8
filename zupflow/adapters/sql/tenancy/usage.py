"""The store of usage: reserved before a request to a model, and recorded after it."""

from collections.abc import Sequence
from datetime import date

from msgspec.structs import replace

from zupflow.adapters.sql.engine.decorators import SqlStore, long_read, read, write
from zupflow.adapters.sql.engine.records import IN_ENVIRONMENT, IN_SCOPE
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.tenancy import budgets, usage_rows
from zupflow.core.agents.prices import price_usage
from zupflow.core.agents.turns import Usage
from zupflow.core.errors import LeaseLostError
from zupflow.core.jobs import Job
from zupflow.core.records import Page
from zupflow.core.scope import Scope
from zupflow.core.tenancy.budgets import (
    BudgetBalance,
    BudgetStatus,
    Reservation,
    ReservationRequest,
)
from zupflow.core.tenancy.usage import Charge, UsageQuery, UsageRow

_REQUEST_SHARD = "request"


class SqlUsageStore(SqlStore):
    @write
    def reserve_turn(self, tx: Transaction, job: Job, request: ReservationRequest) -> Reservation:
        budgets.lock_budget(tx, job.scope)
        # Locking the job's row also keeps a cancellation from missing this reservation.
        if not _lock_leased_job(tx, job):
            raise LeaseLostError
        return budgets.reserve_budget(tx, job.scope, job.key, request)

    @write
    def settle_abandoned_turn(self, tx: Transaction, job: Job, charge: Charge | None) -> None:
        scope, shard = job.scope, job.key[-1]
        budgets.lock_budget(tx, scope)
        if _lock_leased_job(tx, job):
            if charge:
                budgets.apply_charge(tx, scope, charge, shard)
            else:
                budgets.release_reservation(tx, scope, job.key)
        elif charge:
            meter, usage, turn_count = charge.meter, charge.usage, 1
            sql = f"SELECT 1 FROM runs WHERE id = ? AND {IN_SCOPE}"
            if not tx.fetch_one(sql, (job.key, *scope.row)):
                meter = replace(meter, user=None)  # The user may have been erased with the run.
            if charge.reservation_id:  # Whoever removes it charges the turn and its input.
                usage, turn_count = price_usage(Usage(0, usage.output_tokens), meter.prices), 0
            usage_rows.record_usage(tx, scope, meter, usage, shard, turn_count)

    @write
    def reserve_request(
        self,
        tx: Transaction,
        scope: Scope,
        reservation_id: str,
        request: ReservationRequest,
        seconds: float,
    ) -> Reservation:
        budgets.lock_budget(tx, scope)
        return budgets.reserve_budget(tx, scope, reservation_id, request, tx.now + seconds)

    @write
    def charge_request(self, tx: Transaction, scope: Scope, charge: Charge) -> None:
        budgets.apply_charge(tx, scope, charge, _REQUEST_SHARD)

    @write
    def release_request(self, tx: Transaction, scope: Scope, reservation_id: str) -> None:
        budgets.release_reservation(tx, scope, reservation_id)

    @read
    def has_budget(self, tx: Transaction, scope: Scope) -> bool:
        return budgets.find_budget(tx, scope) is not None

    @read
    def get_budget_status(self, tx: Transaction, scope: Scope) -> BudgetStatus:
        return budgets.get_budget_status(tx, scope)

    @read
    def get_user_balance(self, tx: Transaction, scope: Scope, user: str) -> BudgetBalance:
        budget = budgets.find_budget(tx, scope)
        return budgets.load_balance(tx, scope, budget, user) if budget else BudgetBalance(user=user)

    @long_read
    def list_usage(self, tx: Transaction, scope: Scope, query: UsageQuery) -> Page[UsageRow]:
        return usage_rows.list_usage(tx, scope, query)

    @long_read
    def sum_usage(self, tx: Transaction, scope: Scope, since: date) -> UsageRow:
        return usage_rows.sum_usage(tx, scope, UsageQuery(since=since))

    @long_read
    def get_external_ids(
        self, tx: Transaction, scope: Scope, workspace_ids: Sequence[str]
    ) -> dict[str, str | None]:
        if not workspace_ids:
            return {}
        rows = tx.fetch_all(
            f"SELECT id, external_id FROM workspaces WHERE {IN_ENVIRONMENT} "
            f"AND id IN ({', '.join('?' * len(workspace_ids))})",
            (*scope.row[:2], *workspace_ids),
        )
        return dict(rows)


def _lock_leased_job(tx: Transaction, job: Job) -> bool:
    sql = f"SELECT 1 FROM jobs WHERE {job_rows.LEASE_IS_VALID}{tx.for_update}"
    return bool(tx.fetch_one(sql, job_rows.get_lease_params(tx, job)))
