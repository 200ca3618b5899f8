"""Budgets in tokens and in money, and the rule for reserving part of them for a request."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from zupflow.core.agents.prices import get_max_input_price, get_token_price
from zupflow.core.errors import Conflict, ValidationError
from zupflow.core.formats.money import Amount, format_amount, parse_amount
from zupflow.core.records import ApiInput, Json
from zupflow.core.tenancy.usage import Meter

Period = Literal["day", "week", "month"]
BudgetUnit = Literal["tokens", "cost"]
Tokens = Annotated[int, Meta(ge=0, le=10**15)]
Thresholds = Annotated[list[Annotated[int, Meta(ge=1, le=100)]], Meta(max_length=10)]

THRESHOLD_EVENT, EXCEEDED_EVENT = "budget.threshold_reached", "budget.exceeded"


class Budget(ApiInput):
    """What a workspace, and each of its users, may use in each calendar period, in UTC."""

    audit = ("tokens", "cost", "user_tokens", "user_cost", "period")

    tokens: Tokens | None = None  # input and output
    period: Period = "month"
    cost: Amount | None = None
    user_tokens: Tokens | None = None
    user_cost: Amount | None = None
    # Percentages of each limit at which a webhook event is sent.
    thresholds: Thresholds = field(default_factory=lambda: [80, 100])

    def validate_fields(self) -> None:
        """Raise `ValidationError` if the budget sets no limit."""
        if {self.tokens, self.cost, self.user_tokens, self.user_cost} == {None}:
            raise ValidationError.from_field(
                "tokens", "Set at least one of tokens, cost, user_tokens and user_cost."
            )


def get_period_start(period: Period, today: date) -> date:
    """Return the first day of the `period` that contains `today`."""
    days = {"day": 0, "week": today.weekday(), "month": today.day - 1}
    return today - timedelta(days=days[period])


def get_period_end(period: Period, today: date) -> date:
    """Return the first day after the `period` that contains `today`."""
    days = {"day": 1, "week": 7, "month": 31}
    return get_period_start(period, get_period_start(period, today) + timedelta(days=days[period]))


class BudgetBalance(Struct, kw_only=True):
    """The limits of a workspace or a user, and the amounts used in the current period."""

    user: str | None = None  # null for the workspace
    tokens: int | None = None  # null when tokens are not limited
    cost: str | None = None  # null when cost is not limited
    period: Period | None = None  # null when there is no budget
    spent: int = 0
    reserved: int = 0
    spent_cost: str = "0"
    reserved_cost: str = "0"
    resets_on: date | None = None


class BudgetStatus(BudgetBalance, kw_only=True):
    user_tokens: int | None = None
    user_cost: str | None = None
    thresholds: list[int] = []
    inherited: bool = False  # from the environment


class BudgetLimit(Struct, frozen=True):
    """One limit of `balance`. Amounts are tokens, or the integer units of `money`."""

    balance: BudgetBalance
    unit: BudgetUnit
    limit: int
    spent: int
    reserved: int

    @property
    def remaining(self) -> int:
        """The amount that is not spent, including what is reserved."""
        return max(0, self.limit - self.spent)

    def build_event_data(self) -> Json:
        """Return the data of a webhook event about this limit."""
        balance, is_cost = self.balance, self.unit == "cost"
        return {
            "user": balance.user,
            "unit": self.unit,
            "limit": balance.cost if is_cost else balance.tokens,
            "spent": balance.spent_cost if is_cost else balance.spent,
            "period": balance.period,
            "resets_on": balance.resets_on,
        }


def iterate_limits(balance: BudgetBalance) -> Iterator[BudgetLimit]:
    """Yield the limits that `balance` sets."""
    if balance.tokens is not None:
        yield BudgetLimit(balance, "tokens", balance.tokens, balance.spent, balance.reserved)
    if balance.cost is not None:
        amounts = balance.cost, balance.spent_cost, balance.reserved_cost
        yield BudgetLimit(balance, "cost", *map(parse_amount, amounts))


class ReservationRequest(Struct, frozen=True):
    """The most input and output tokens that a request to the model of `meter` can use."""

    meter: Meter
    input_tokens: int
    output_tokens: int

    def compute_amount(self, unit: BudgetUnit, output_tokens: int) -> int:
        """Return the most that the input and `output_tokens` can use of a limit in `unit`."""
        input_rate, output_rate = self.get_rates(unit)
        return self.input_tokens * input_rate + output_tokens * output_rate

    def get_rates(self, unit: BudgetUnit) -> tuple[int, int]:
        """Return the most that one input token and one output token use of a limit in `unit`."""
        prices = self.meter.prices
        if unit == "tokens":
            return 1, 1
        return (get_max_input_price(prices), get_token_price(prices.output)) if prices else (0, 0)


class Reservation(Struct, frozen=True):
    """Whether a request may be sent. A refusal's `outcome` is also its error code."""

    outcome: Literal["granted", "wait", "budget_exceeded", "model_not_priced"]
    output_tokens: int = 0  # the request's output limit, if granted
    message: str = ""  # the reason for a refusal
    exceeded_limit: BudgetLimit | None = None


class BudgetError(Conflict):
    """A budget refused a request. Only the code `budget_reserved` is transient."""


def decide_reservation(limits: Sequence[BudgetLimit], request: ReservationRequest) -> Reservation:
    """Decide whether `request` fits within all of `limits`.

    Its output is lowered only to fit the unspent amounts. If it conflicts only with what other
    requests have reserved, it waits, because they will release most of their reservations.
    """
    if not request.meter.prices and any(limit.unit == "cost" for limit in limits):
        message = (
            f"The workspace has a budget in money, but the model {request.meter.model!r} has no "
            "prices. Set its prices, which may be 0, and retry."
        )
        return Reservation("model_not_priced", message=message)
    output_tokens = request.output_tokens
    for limit in limits:
        if request.compute_amount(limit.unit, min(1, output_tokens)) > limit.remaining:
            return Reservation("budget_exceeded", 0, _describe_refusal(limit, request), limit)
        if output_rate := request.get_rates(limit.unit)[1]:
            output_amount = limit.remaining - request.compute_amount(limit.unit, 0)
            output_tokens = min(output_tokens, output_amount // output_rate)
    for limit in limits:
        if request.compute_amount(limit.unit, output_tokens) > limit.remaining - limit.reserved:
            return Reservation("wait")
    return Reservation("granted", output_tokens)


def _describe_refusal(limit: BudgetLimit, request: ReservationRequest) -> str:
    owner = "workspace's" if limit.balance.user is None else "user's"
    kind, amounts = "token", (limit.remaining, request.compute_amount(limit.unit, 1))
    remaining, required = (f"{amount:,} tokens" for amount in amounts)
    if limit.unit == "cost":
        kind, (remaining, required) = "money", (f"${format_amount(amount)}" for amount in amounts)
    return (
        f"The {owner} {kind} budget has too little left for this request: {remaining} of the "
        f"{required} that it could use. Raise it, or wait until {limit.balance.resets_on}, and "
        "retry."
    )
