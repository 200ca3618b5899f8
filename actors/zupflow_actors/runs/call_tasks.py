"""A run's call tasks, and the messages that they send to the run. They write no run state."""

import trio
from msgspec import Struct

from zupflow.core.runs.records import PendingCall, Run
from zupflow.core.runs.reducer import SendAttempt
from zupflow.core.runs.setup import RunSetup
from zupflow.core.tools.outcomes import NotExecuted, Outcome, OutcomeLost, ToolResult
from zupflow.services.context import Services
from zupflow.services.files.inline import store_result_files
from zupflow.trace_context import current_trace
from zupflow_actors.runtime.job_context import JobContext, JobMessage
from zupflow_actors.tools.executor import Blocker, CallSlot

_RESEND_DELAY_SECONDS = 0.5
_ABANDONED = OutcomeLost("The run was stopped before the call had answered.")


class SlotReservation(Struct, frozen=True):
    """A call task that waits before `attempt`, and that `cancel_scope` cancels.

    It prepares `slot`, or waits for `blocker`, or with neither waits for the resend delay.
    """

    attempt: SendAttempt
    cancel_scope: trio.CancelScope
    slot: CallSlot | None = None
    blocker: Blocker | None = None


class ReservationEnded(JobMessage, frozen=True):
    """The base class of the messages that end `reservation`."""

    reservation: SlotReservation


class SlotGranted(ReservationEnded, frozen=True):
    """`slot` is prepared, so the run may commit the call's intent."""

    slot: CallSlot


class SlotFailed(ReservationEnded, frozen=True):
    """The reservation's slot could not be prepared."""

    failure: NotExecuted


class WaitEnded(ReservationEnded, frozen=True):
    """The blocker or the resend delay has ended, so the run may request a slot."""


class CallFinished(JobMessage, frozen=True):
    """`attempt` ended with `outcome` after `seconds`, and its slot has been released."""

    attempt: SendAttempt
    outcome: Outcome
    seconds: float


async def wait_for_reservation(job_context: JobContext, reservation: SlotReservation) -> None:
    """Do what `reservation` describes, and post a `ReservationEnded` unless it is cancelled."""
    slot, blocker = reservation.slot, reservation.blocker
    with reservation.cancel_scope:
        # If it was cancelled before this task started, another task may await the same ticket.
        await trio.lowlevel.checkpoint_if_cancelled()
        message: ReservationEnded = WaitEnded(reservation)
        if slot:
            failure = await slot.prepare()
            message = (
                SlotFailed(reservation, failure) if failure else SlotGranted(reservation, slot)
            )
        elif not blocker:
            await trio.sleep(_RESEND_DELAY_SECONDS)
        elif blocker.ticket:
            await blocker.ticket.wait_until_granted()
        else:
            await trio.sleep_until(blocker.retry_at)
        job_context.mailbox.post(message)


async def execute_call(
    services: Services,
    job_context: JobContext,
    slot: CallSlot,
    run: Run,
    call: PendingCall,
    setup: RunSetup,
    cancel_scope: trio.CancelScope,
) -> None:
    """Execute `call` within `cancel_scope`, release `slot`, and post `CallFinished`.

    Raises:
        LeaseLostError: The lease ended before the call was sent.
    """
    attempt, started_at = (call.id, call.sends), trio.current_time()
    outcome: Outcome = _ABANDONED
    if run.trace:
        current_trace.set(run.trace.derive_child(call.id))
    try:
        job_context.check_lease()
        with cancel_scope:
            outcome = await slot.execute(run, call, setup)
    finally:
        slot.release()
    seconds = trio.current_time() - started_at
    if isinstance(outcome, ToolResult) and outcome.inline_files:
        outcome = await store_result_files(services, job_context.job.scope, run, outcome)
    job_context.mailbox.post(CallFinished(attempt, outcome, seconds))
    services.metrics.record(job_context.job.scope, "tool_calls", type(outcome).__name__, seconds)
