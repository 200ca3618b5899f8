"""`CallTracker`, the in-memory state of a run's tool calls."""

import trio
from cachetools import LRUCache

from zupflow.core.runs.records import PendingCall, Run
from zupflow.core.runs.reducer import SendAttempt
from zupflow.core.runs.setup import GrantedTool, RunSetup
from zupflow.core.tools.outcomes import Outcome, ToolResult
from zupflow.services.context import Services
from zupflow.services.runs.builtin_tools import BuiltinTool
from zupflow_actors.runs.call_tasks import (
    CallFinished,
    ReservationEnded,
    SlotFailed,
    SlotGranted,
    SlotReservation,
    execute_call,
    wait_for_reservation,
)
from zupflow_actors.runtime.job_context import JobContext
from zupflow_actors.tools.builtin_executor import BuiltinSlot
from zupflow_actors.tools.executor import Blocker, CallSlot, CallTicketKey, ExecutorSelector

_MAX_UNRECORDED_CHARACTERS = 64_000_000

Outcomes = dict[SendAttempt, tuple[Outcome, float]]


class UnrecordedOutcomes(LRUCache[str, Outcomes]):
    """By run ID, outcomes whose owner lost its lease, as in an outage, before committing them.

    The run's next owner on this node commits them, instead of recording them as `unknown`.
    """

    def __init__(self) -> None:
        super().__init__(_MAX_UNRECORDED_CHARACTERS, _count_characters)


def _count_characters(outcomes: Outcomes) -> int:
    sizes = [
        len(outcome.content) for outcome, _ in outcomes.values() if isinstance(outcome, ToolResult)
    ]
    return min(_MAX_UNRECORDED_CHARACTERS, 1000 + sum(sizes))


class CallTracker:
    """Starts a run's call tasks and applies their messages. Only the run's task may use it.

    An attempt moves from `ready` to `in_flight` to `outcomes`, and never back. `unreachable` has
    the reason, by call ID, why a call can get no slot. These four are inputs of the reducer.
    """

    def __init__(
        self,
        services: Services,
        select_executor: ExecutorSelector,
        job_context: JobContext,
        nursery: trio.Nursery,
    ) -> None:
        self._services = services
        self._select_executor = select_executor
        self._job_context = job_context
        self._nursery = nursery
        self._reservations: dict[str, SlotReservation] = {}
        self._delayed_attempts: set[SendAttempt] = set()  # resends whose delay has elapsed
        self.ready: dict[SendAttempt, CallSlot] = {}
        self.in_flight: dict[SendAttempt, trio.CancelScope] = {}
        self.outcomes: Outcomes = {}
        self.unreachable: dict[str, str] = {}

    def is_waiting(self, call: PendingCall) -> bool:
        """Return whether a call task is waiting for the slot of `call`."""
        return call.id in self._reservations

    def has_reservation(self, call: PendingCall) -> bool:
        """Return whether the next attempt at `call` has a slot or is waiting for one."""
        return call.id in self._reservations or (call.id, call.sends + 1) in self.ready

    async def reserve_slot(self, call: PendingCall, tool: GrantedTool | BuiltinTool) -> None:
        """Add the next attempt at `call` to `ready`, or start a call task that waits for it."""
        if self.has_reservation(call) or call.id in self.unreachable:
            return
        attempt = call.id, call.sends + 1
        if call.sends and attempt not in self._delayed_attempts:
            self._start_reservation(SlotReservation(attempt, trio.CancelScope()))
            return
        result = await self._request_slot(call, tool)
        if isinstance(result, Blocker):
            self._start_reservation(SlotReservation(attempt, trio.CancelScope(), blocker=result))
        elif result.is_prepared:
            self.ready[attempt] = result
        else:
            self._start_reservation(SlotReservation(attempt, trio.CancelScope(), slot=result))

    async def _request_slot(
        self, call: PendingCall, tool: GrantedTool | BuiltinTool
    ) -> CallSlot | Blocker:
        if isinstance(tool, BuiltinTool):
            return BuiltinSlot(self._services, self._job_context.job.scope, tool)
        return await self._select_executor(tool).request_slot(self._job_context, call, tool)

    def _start_reservation(self, reservation: SlotReservation) -> None:
        self._reservations[reservation.attempt[0]] = reservation
        self._nursery.start_soon(wait_for_reservation, self._job_context, reservation)

    def end_reservation(self, message: ReservationEnded) -> None:
        """Apply `message`, unless its reservation was cancelled after it was sent."""
        reservation = message.reservation
        call_id = reservation.attempt[0]
        if self._reservations.get(call_id) is not reservation:
            return
        del self._reservations[call_id]
        self._delayed_attempts.add(reservation.attempt)
        if isinstance(message, SlotGranted):
            self.ready[reservation.attempt] = message.slot
        elif reservation.slot:
            reservation.slot.release()
        if isinstance(message, SlotFailed) and not message.failure.transient:
            self.unreachable[call_id] = message.failure.reason

    def send_call(self, run: Run, call: PendingCall, setup: RunSetup, deadline: float) -> None:
        """Start executing `call` until `deadline`, if this owner has just committed its intent."""
        attempt = call.id, call.sends
        if slot := self.ready.pop(attempt, None):
            scope = self.in_flight[attempt] = trio.CancelScope(deadline=deadline)
            self._nursery.start_soon(
                execute_call, self._services, self._job_context, slot, run, call, setup, scope
            )

    def finish_call(self, message: CallFinished) -> None:
        """Move the attempt of `message` from `in_flight` to `outcomes`."""
        del self.in_flight[message.attempt]
        self.outcomes[message.attempt] = message.outcome, message.seconds

    def shorten_deadlines(self, seconds: float) -> None:
        """Cancel the calls in flight after at most `seconds`."""
        for scope in self.in_flight.values():
            scope.deadline = min(scope.deadline, trio.current_time() + seconds)

    def get_blockers(self) -> list[Blocker]:
        """Return what the calls wait for, or an empty list if any of them can make progress."""
        blockers = [entry.blocker for entry in self._reservations.values() if entry.blocker]
        can_progress = self.in_flight or self.ready or len(blockers) < len(self._reservations)
        return [] if can_progress else blockers

    def abandon_blocked_calls(self, reason: str) -> None:
        """Mark every waiting call as unreachable with `reason`."""
        self.unreachable |= dict.fromkeys(self._reservations, reason)
        self._cancel_reservations()

    def discard_reservations(self, calls: list[PendingCall]) -> None:
        """Give up every slot except those of `calls` with a committed intent.

        A slot from an earlier setup revision could use an outdated URL or bypass a pause.
        """
        self._cancel_reservations()
        self._keep_slots({(call.id, call.sends) for call in calls if call.status == "sent"})

    def _cancel_reservations(self) -> None:
        while self._reservations:
            reservation = self._reservations.popitem()[1]
            reservation.cancel_scope.cancel()
            if reservation.slot:
                reservation.slot.release()

    def release_unneeded(self, calls: list[PendingCall]) -> None:
        """Release the tickets, slots and outcomes that the pending `calls` no longer need."""
        for key in list(self._job_context.tickets):
            if isinstance(key, CallTicketKey) and key.call_id not in self._reservations:
                self._job_context.release_ticket(key)
        if self.ready:
            self._keep_slots({(call.id, call.sends + (call.status == "new")) for call in calls})
        if not calls:
            self.outcomes, self.unreachable, self._delayed_attempts = {}, {}, set()

    def _keep_slots(self, needed_attempts: set[SendAttempt]) -> None:
        for attempt in [attempt for attempt in self.ready if attempt not in needed_attempts]:
            self.ready.pop(attempt).release()

    def release_slots(self) -> None:
        """Release all slots as the run's actor exits. Blocked calls keep their tickets."""
        self.release_unneeded([])
        self._cancel_reservations()
