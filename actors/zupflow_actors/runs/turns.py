"""One model turn: the reservation, the request, its cost and the streamed text deltas."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec
import trio
from msgspec.structs import replace

from zupflow import logs
from zupflow.core.agents.models import get_output_limit
from zupflow.core.agents.prices import apply_cache_duration, price_usage
from zupflow.core.agents.turns import Completion, Turn, Usage, estimate_request_bytes
from zupflow.core.chat.web_chat import LiveChunk
from zupflow.core.errors import UnavailableError
from zupflow.core.formats import json_codec
from zupflow.core.runs.drafts import DeltaEncoder
from zupflow.core.runs.model_answers import ModelAnswer
from zupflow.core.runs.records import Run, RunError, build_delta_topic
from zupflow.core.tenancy.budgets import ReservationRequest
from zupflow.core.tenancy.usage import Charge, Meter, estimate_usage
from zupflow.core.tracing.context import build_turn_key
from zupflow.ports.models import ProviderError
from zupflow.services.chat.web_chat import find_live_topic
from zupflow.services.context import Services
from zupflow.services.runs.configuration import ModelTarget
from zupflow.trace_context import current_trace
from zupflow_actors.runtime.job_context import JobContext, Reschedule

_MAX_MODEL_NAME_LENGTH = 200


@dataclass(kw_only=True, slots=True)
class TurnRequest:
    """The `turn` that `run` sends to `target`. With `stream`, its watchers get the text."""

    run: Run
    target: ModelTarget
    turn: Turn
    is_budgeted: bool
    stream: bool


@dataclass(frozen=True)
class TurnFailure:
    """A failed request. `text_received` is true if the provider had begun to stream text."""

    error: ProviderError
    text_received: bool


TurnResult = ModelAnswer | TurnFailure | RunError | Reschedule


async def take_turn(
    services: Services,
    job_context: JobContext,
    request: TurnRequest,
    received_chunks: list[str] | None = None,
) -> Completion | TurnFailure:
    """Send `request` to the provider, and publish its text deltas if it streams.

    Each text chunk is also appended to `received_chunks`, if that is given.

    Returns:
        The completion, or a `TurnFailure` for a `ProviderError`.
    """
    run, access, turn = request.run, request.target.access, request.turn
    scope, encoder = job_context.job.scope, DeltaEncoder(run.turns + 1)
    topic, visitor_topic = build_delta_topic(run.id), find_live_topic(services, run)
    text_received = False

    def on_text(text: str) -> None:
        nonlocal text_received
        text_received = True
        if received_chunks is not None:
            received_chunks.append(text)
        if not request.stream or not (delta := encoder.encode_chunk(text)):
            return
        services.bus.publish(scope, topic, msgspec.json.encode(delta))
        if visitor_topic:
            services.bus.publish(
                scope, visitor_topic, msgspec.json.encode(LiveChunk(run.id, delta))
            )

    if run.trace:
        current_trace.set(run.trace.derive_child(build_turn_key(run.id, run.turns + 1)))
    started_at, outcome = trio.current_time(), "interrupted"
    try:
        completion = await services.model.complete(access, turn, on_text)
        outcome = "ok"
        return completion
    except ProviderError as error:
        outcome = error.code
        logs.warning("model.failed", run_id=run.id, code=error.code)
        return TurnFailure(error, text_received)
    finally:
        services.metrics.record(scope, "model_turns", outcome, trio.current_time() - started_at)


async def take_metered_turn(
    services: Services, job_context: JobContext, request: TurnRequest
) -> TurnResult:
    """Take a turn and price it. Under a budget, first reserve its maximum cost and cap its output.

    Returns:
        The answer, a `TurnFailure`, a `RunError` if the budget refuses the turn, or `Reschedule` if
        other runs have reserved the remaining budget.
    """
    run, model, turn = request.run, request.target.model, request.turn
    prices = apply_cache_duration(model.prices, model.options)
    meter, reservation_id = Meter(run.agent_id, run.user, model.name, prices), None
    if request.is_budgeted:
        reservation = await services.stores.usage.reserve_turn(
            job_context.job,
            ReservationRequest(meter, estimate_request_bytes(turn), get_output_limit(turn)),
        )
        if reservation.outcome == "wait":
            return Reschedule(0.25 + services.random.random())
        if reservation.outcome != "granted":
            return RunError(reservation.outcome, reservation.message)
        request.turn = replace(turn, max_output_tokens=reservation.output_tokens)
        reservation_id = run.id
    is_metered = bool(reservation_id or model.prices)
    received_chunks: list[str] = []
    result = None
    try:
        result = await take_turn(
            services, job_context, request, received_chunks if is_metered else None
        )
    finally:
        if is_metered and not isinstance(result, Completion):
            # A provider bills for an interrupted turn, but not for a rejected request.
            charge = None
            if (text := "".join(received_chunks)) or result is None:
                usage = price_usage(_estimate_usage(request.turn, text), model.prices)
                charge = Charge(meter, usage, reservation_id)
            if charge or reservation_id:
                # The write completes even if this task has been cancelled.
                with suppress(UnavailableError):
                    await services.stores.usage.settle_abandoned_turn(job_context.job, charge)
    if isinstance(result, TurnFailure):
        return result
    usage = result.usage
    if is_metered and not usage.total_tokens:
        # Without an estimate, a provider that reports no usage would be free.
        usage = _estimate_usage(request.turn, (result.text, result.calls))
    if result.model and result.model != model.name:
        meter = await _build_rerouted_meter(services, job_context, meter, result.model)
    usage = price_usage(usage, meter.prices)
    return ModelAnswer(replace(result, usage=usage), model.id, Charge(meter, usage, reservation_id))


async def _build_rerouted_meter(
    services: Services, job_context: JobContext, meter: Meter, model_name: str
) -> Meter:
    """Return `meter` for the model that a custom provider chose, at its prices if it has any."""
    name = json_codec.sanitize_text(model_name)[:_MAX_MODEL_NAME_LENGTH]
    prices = await services.stores.models.find_prices(job_context.job.scope, name)
    return replace(meter, model=name, prices=prices or meter.prices)


def _estimate_usage(turn: Turn, output: object) -> Usage:
    usage = estimate_usage(estimate_request_bytes(turn), json_codec.measure_size(output))
    output_limit = turn.max_output_tokens or usage.output_tokens
    return replace(usage, output_tokens=min(usage.output_tokens, output_limit))
