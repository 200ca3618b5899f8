"""Budget operations within a transaction: reserving, charging, and the webhook events of limits."""

from datetime import UTC, date, datetime, time

import msgspec

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS, add_filters, in_scope
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.tenancy import usage_rows
from zupflow.adapters.sql.tenancy.admission import load_controls
from zupflow.core.agents.prices import price_usage
from zupflow.core.agents.turns import Usage
from zupflow.core.formats import json_codec
from zupflow.core.formats.money import UNITS_PER_MICRODOLLAR, format_amount
from zupflow.core.records import build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy import budgets
from zupflow.core.tenancy.budgets import (
    Budget,
    BudgetBalance,
    BudgetLimit,
    BudgetStatus,
    Reservation,
    ReservationRequest,
)
from zupflow.core.tenancy.usage import Charge, Meter, estimate_usage


def lock_budget(tx: Transaction, scope: Scope) -> None:
    """Serialize the budget decisions of `scope`, and make buffered charges visible to reads."""
    tx.acquire_lock(f"budget/{scope.tenant}")


def find_budget(tx: Transaction, scope: Scope) -> Budget | None:
    """Return the budget of `scope` or, if it has none, of its environment."""
    own, shared = load_controls(tx, scope)
    return own.budget or shared.budget


def get_budget_status(tx: Transaction, scope: Scope) -> BudgetStatus:
    """Return the budget that applies to `scope`, with its spent and reserved amounts."""
    own, shared = load_controls(tx, scope)
    if not (budget := own.budget or shared.budget):
        return BudgetStatus()
    return build_record(
        BudgetStatus,
        load_balance(tx, scope, budget, None),
        user_tokens=budget.user_tokens,
        user_cost=budget.user_cost,
        thresholds=budget.thresholds,
        inherited=not own.budget,
    )


def load_balance(tx: Transaction, scope: Scope, budget: Budget, user: str | None) -> BudgetBalance:
    """Return the balance of `user` under `budget` or, with None, that of the workspace."""
    today = tx.now_datetime.date()
    condition, params = add_filters(in_scope(scope), user_id=user)
    # One statement, so that a request which settles meanwhile is counted on exactly one side.
    [totals] = tx.fetch_all(
        f"""SELECT * FROM
            (SELECT SUM(input_tokens + output_tokens) AS tokens, SUM(cost_micros) AS micros,
                SUM(cost_remainder) AS remainder
             FROM {usage_rows.get_table(user)} WHERE {condition} AND day >= ?) AS spent,
            (SELECT SUM(tokens) AS tokens, SUM(cost_micros) AS micros
             FROM reservations WHERE {condition}) AS reserved""",
        (*params, str(budgets.get_period_start(budget.period, today)), *params),
    )
    spent, micros, remainder, reserved, reserved_micros = (int(total or 0) for total in totals)
    return BudgetBalance(
        user=user,
        tokens=budget.user_tokens if user else budget.tokens,
        cost=budget.user_cost if user else budget.cost,
        period=budget.period,
        spent=spent,
        reserved=reserved,
        spent_cost=format_amount(micros * UNITS_PER_MICRODOLLAR + remainder),
        reserved_cost=format_amount(reserved_micros * UNITS_PER_MICRODOLLAR),
        resets_on=budgets.get_period_end(budget.period, today),
    )


def reserve_budget(
    tx: Transaction,
    scope: Scope,
    reservation_id: str,
    request: ReservationRequest,
    expires_at: float | None = None,
) -> Reservation:
    """Decide on `request`, and store it as `reservation_id` if granted. Needs `lock_budget`.

    An earlier reservation with that id, and those past their `expires_at`, are charged first.
    """
    if _charge_reservations(tx, scope, "(run_id = ? OR expires_at <= ?)", reservation_id, tx.now):
        lock_budget(tx, scope)
    budget, meter = find_budget(tx, scope), request.meter
    reservation = budgets.decide_reservation(_load_limits(tx, scope, budget, meter.user), request)
    if limit := reservation.exceeded_limit:
        _enqueue_event_once(tx, scope, budgets.EXCEEDED_EVENT, limit)
    if reservation.outcome == "granted":
        cost = request.compute_amount("cost", reservation.output_tokens)
        tx.execute(
            f"INSERT INTO reservations ({SCOPE_COLUMNS}, run_id, user_id, tokens, cost_micros, "
            "input_tokens, meter, expires_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(*scope.row, reservation_id, meter.user),
                request.input_tokens + reservation.output_tokens,
                -(-cost // UNITS_PER_MICRODOLLAR),  # rounded up
                estimate_usage(request.input_tokens).input_tokens,
                json_codec.encode(meter),
                expires_at,
            ),
        )
    return reservation


def apply_charge(tx: Transaction, scope: Scope, charge: Charge, shard: str) -> None:
    """Record `charge` in `shard`. If it has a reservation, release that and check thresholds."""
    usage_rows.record_usage(tx, scope, charge.meter, charge.usage, shard)
    if not charge.reservation_id:
        return
    lock_budget(tx, scope)
    release_reservation(tx, scope, charge.reservation_id)
    if (budget := find_budget(tx, scope)) and budget.thresholds:
        for limit in _load_limits(tx, scope, budget, charge.meter.user):
            for threshold in sorted(budget.thresholds):
                if limit.spent * 100 >= limit.limit * threshold:
                    _enqueue_event_once(tx, scope, budgets.THRESHOLD_EVENT, limit, threshold)


def release_reservation(tx: Transaction, scope: Scope, reservation_id: str) -> None:
    """Delete the reservation `reservation_id` without charging it."""
    sql = f"DELETE FROM reservations WHERE {IN_SCOPE} AND run_id = ?"
    tx.execute(sql, (*scope.row, reservation_id))


def charge_unsettled_turn(tx: Transaction, scope: Scope, run_id: str) -> None:
    """Remove a reservation that its run did not settle, and charge the turn's estimated input."""
    _charge_reservations(tx, scope, "run_id = ?", run_id)


def erase_user_usage(tx: Transaction, scope: Scope, user: str) -> bool:
    """Erase what attributes usage to `user`, and return whether any existed.

    The workspace's totals keep that usage.
    """
    lock_budget(tx, scope)
    condition, params = add_filters(in_scope(scope), user_id=user)
    has_usage = tx.fetch_one(f"SELECT 1 FROM user_usage WHERE {condition} LIMIT 1", params)
    for table in ("user_usage", "budget_events", "reservations"):
        tx.execute(f"DELETE FROM {table} WHERE {condition}", params)
    outbox.erase_deliveries(tx, scope, [_build_subject_id(scope, user)])
    return bool(has_usage)


def _charge_reservations(tx: Transaction, scope: Scope, condition: str, *params: object) -> bool:
    """A provider also bills a request whose node died. Return whether any was charged."""
    rows = tx.fetch_all(
        f"DELETE FROM reservations WHERE {IN_SCOPE} AND {condition} "
        "RETURNING run_id, input_tokens, meter",
        (*scope.row, *params),
    )
    for reservation_id, input_tokens, encoded_meter in rows:
        if encoded_meter:  # An earlier release's reservation has none.
            meter = msgspec.json.decode(encoded_meter, type=Meter)
            usage = price_usage(Usage(int(input_tokens)), meter.prices)
            usage_rows.record_usage(tx, scope, meter, usage, reservation_id[-1])
    return bool(rows)


def _load_limits(
    tx: Transaction, scope: Scope, budget: Budget | None, user: str | None
) -> list[BudgetLimit]:
    balances = []
    if budget and (budget.tokens, budget.cost) != (None, None):
        balances.append(load_balance(tx, scope, budget, None))
    if budget and user and (budget.user_tokens, budget.user_cost) != (None, None):
        balances.append(load_balance(tx, scope, budget, user))
    return [limit for balance in balances for limit in budgets.iterate_limits(balance)]


def _enqueue_event_once(
    tx: Transaction, scope: Scope, event_type: str, limit: BudgetLimit, threshold: int | None = None
) -> None:
    """Enqueue `event_type` once for each period, user, value of `limit` and `threshold`."""
    balance = limit.balance
    resets_on = balance.resets_on or date.max
    key = f"{balance.period} {resets_on} {limit.unit} {limit.limit} {threshold or event_type}"
    expires_at = datetime.combine(resets_on, time.min, UTC).timestamp()
    if tx.fetch_one(
        f"INSERT INTO budget_events ({SCOPE_COLUMNS}, user_id, key, expires_at) "
        "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1",
        (*scope.row, balance.user or "", key, expires_at),
    ):
        data = limit.build_event_data() | ({"threshold": threshold} if threshold else {})
        subject_id = _build_subject_id(scope, balance.user)
        outbox.enqueue_webhook_event(tx, scope, event_type, subject_id, data)


def _build_subject_id(scope: Scope, user: str | None) -> str:
    return f"budget/{user}" if user else scope.workspace_id
