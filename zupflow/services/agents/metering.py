"""Budgets, prices and usage for a request to a model provider that is not a turn of a run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from msgspec.structs import replace

from zupflow.core.agents.models import Model, get_output_limit
from zupflow.core.agents.prices import apply_cache_duration, price_usage
from zupflow.core.agents.turns import Completion, Turn, Usage, estimate_request_bytes
from zupflow.core.ids import RunId
from zupflow.core.scope import Scope
from zupflow.core.tenancy.budgets import BudgetError, ReservationRequest
from zupflow.core.tenancy.usage import Charge, Meter, estimate_usage
from zupflow.ports.models import ProviderAccess
from zupflow.services.context import Services

_MAX_WAIT_SECONDS = 5
_RESERVATION_SECONDS = 900


class MeteredRequest:
    """The request inside a `meter_request` block.

    Attributes:
        output_tokens: The output limit to send to the provider. A budget may have lowered it.
        usage: The priced usage, once `record` has been called.
    """

    def __init__(self, request: ReservationRequest, output_tokens: int) -> None:
        self._request = request
        self.output_tokens = output_tokens
        self.usage: Usage | None = None

    def record(self, usage: Usage, output_bytes: int = 0) -> Usage:
        """Set and return the priced `usage`. If it has no tokens, it is estimated from sizes."""
        if not usage.total_tokens:
            usage = estimate_usage(self._request.input_tokens, output_bytes)
        self.usage = price_usage(usage, self._request.meter.prices)
        return self.usage


@asynccontextmanager
async def meter_request(
    services: Services,
    scope: Scope,
    model: Model,
    subject_id: str,
    user: str | None = None,
    *,
    input_tokens: int,
    output_tokens: int = 0,
) -> AsyncIterator[MeteredRequest]:
    """Reserve budget for one request to `model`, and charge its usage when the block ends.

    A block that raises before it calls `record` is not charged. One that is cancelled, or whose
    node dies while it has a reservation, is charged its estimated input. No budget applies to an
    environment's own `scope`.

    Args:
        subject_id: The `agent_id` of the usage rows, such as the id of a flow.
        input_tokens: An upper bound, such as the size of the input in bytes.
        output_tokens: The output limit of the request.

    Raises:
        BudgetError: Its code is `budget_exceeded`, `model_not_priced`, or `budget_reserved` if
            other requests kept the remaining budget reserved, so that a retry can succeed.
    """
    prices = apply_cache_duration(model.prices, model.options)
    store, meter = services.stores.usage, Meter(subject_id, user, model.name, prices)
    request = ReservationRequest(meter, input_tokens, output_tokens)
    reservation_id = None
    if scope.workspace_id and await store.has_budget(scope):
        reservation_id = f"request/{services.ids.generate_id(RunId)}"
        output_tokens = await _wait_for_reservation(services, scope, reservation_id, request)
    metered_request = MeteredRequest(request, output_tokens)
    try:
        yield metered_request
    except trio.Cancelled:
        metered_request.record(metered_request.usage or Usage())
        raise
    finally:
        # These writes complete even if this task has been cancelled.
        if usage := metered_request.usage:
            await store.charge_request(scope, Charge(meter, usage, reservation_id))
        elif reservation_id:
            await store.release_request(scope, reservation_id)


async def complete_metered(
    services: Services,
    scope: Scope,
    model: Model,
    access: ProviderAccess,
    turn: Turn,
    subject_id: str,
    user: str | None = None,
) -> Completion:
    """Return the completion of `turn` with its priced usage, under `meter_request`.

    Raises `BudgetError` or `ProviderError`.
    """
    input_tokens, output_tokens = estimate_request_bytes(turn), get_output_limit(turn)
    async with meter_request(
        services,
        scope,
        model,
        subject_id,
        user,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
    ) as request:
        capped_turn = replace(turn, max_output_tokens=request.output_tokens)
        completion = await services.model.complete(access, capped_turn, lambda _text: None)
        usage = request.record(completion.usage, len(completion.text.encode()))
    return replace(completion, usage=usage)


async def _wait_for_reservation(
    services: Services, scope: Scope, reservation_id: str, request: ReservationRequest
) -> int:
    """Return the granted output limit, or raise `BudgetError`."""
    deadline = trio.current_time() + _MAX_WAIT_SECONDS
    while trio.current_time() < deadline:
        reservation = await services.stores.usage.reserve_request(
            scope, reservation_id, request, _RESERVATION_SECONDS
        )
        if reservation.outcome == "granted":
            return reservation.output_tokens
        if reservation.outcome != "wait":
            raise BudgetError(reservation.message, code=reservation.outcome)
        await trio.sleep(0.25 + services.random.random())
    raise BudgetError(
        f"Other requests kept the remaining budget reserved for {_MAX_WAIT_SECONDS} s. Try again.",
        code="budget_reserved",
        retry_after=_MAX_WAIT_SECONDS,
    )
