"""The model connection actor: the rate-limit pause, concurrency limit and circuit breaker."""

from collections.abc import Callable
from weakref import WeakValueDictionary

import trio
from msgspec import Struct

from zupflow import logs
from zupflow.core.agents.model_capacity import RAMP_INTERVAL_SECONDS, ModelCapacity, RequestOutcome
from zupflow.core.agents.models import Model
from zupflow.core.ids import ModelConnectionId
from zupflow.ports.models import ProviderAccess
from zupflow.services.context import Services
from zupflow_actors.runtime.mailbox import Mailbox
from zupflow_actors.runtime.registry import ActorRegistry
from zupflow_actors.runtime.slots import ActorTicket, Slots
from zupflow_actors.runtime.suspended_jobs import MAX_SUSPENDED_JOBS

_IDLE_SECONDS = 120

Permit = ActorTicket[RequestOutcome]
"""The right to send one model request."""


class AcquirePermit(Struct, frozen=True):
    """Grant or queue `permit`. The reply is `permit.replied`."""

    permit: Permit


class ReportOutcome(Struct, frozen=True):
    """Return `permit`. `outcome` is `None` if no request was sent, or if it was cancelled."""

    permit: Permit
    outcome: RequestOutcome | None


class ModelConnectionActor:
    """Grants permits for one model of a connection to tenants round-robin.

    Providers apply rate limits, and are overloaded, for each model separately. Requests are sent by
    the runs' own tasks. `siblings` holds the running actors of the connection.
    """

    def __init__(
        self, services: Services, model: Model, siblings: list["ModelConnectionActor"]
    ) -> None:
        run_capacity = services.settings.run_capacity
        # An active run, or a granted permit, has at most two messages outstanding. A workspace's
        # deletion releases the permits of all its suspended runs in one scheduler pass.
        mailbox_capacity = 4 * run_capacity + MAX_SUSPENDED_JOBS
        self._mailbox = Mailbox[AcquirePermit | ReportOutcome](mailbox_capacity)
        self.capacity = ModelCapacity(run_capacity, trio.current_time())  # read-only for others
        self._services = services
        self._model = model
        self._siblings = siblings
        self._slots = Slots(run_capacity, shared=False)
        self.has_crashed = False
        # Senders register here, so that a crash can wake them wherever their message was.
        self._open_permits: dict[Permit, None] = {}

    @property
    def has_waiters(self) -> bool:
        """Whether a request is queued for a permit."""
        return self._slots.has_waiters

    def request_permit(self, tenant: str) -> Permit:
        """Send `AcquirePermit`, and return the permit, which is not granted yet."""
        permit: Permit = ActorTicket(self, tenant)
        self._open_permits[permit] = None
        self._mailbox.post(AcquirePermit(permit))
        return permit

    def release_ticket(self, permit: Permit) -> None:
        """Send `ReportOutcome`. Holders call `Ticket.release` instead."""
        del self._open_permits[permit]
        self._mailbox.post(ReportOutcome(permit, permit.outcome))

    async def run(self, unregister: Callable[[], None]) -> None:
        """Handle messages until no permit has been in use for `_IDLE_SECONDS`."""
        self._siblings.append(self)
        try:
            await self._receive_messages()
        except Exception:
            self.has_crashed = True
            for permit in list(self._open_permits):
                permit.wake_holder()
            raise
        finally:
            self._siblings.remove(self)

    async def _receive_messages(self) -> None:
        last_message_at = trio.current_time()
        while True:
            now = trio.current_time()
            idle_at = (last_message_at if self._slots.is_idle else now) + _IDLE_SECONDS
            with trio.move_on_at(self._get_update_time(now) or idle_at) as timer:
                while True:  # One timer serves many messages.
                    messages = await self._mailbox.receive()
                    last_message_at = trio.current_time()
                    self._handle_messages(messages, last_message_at)
                    if update_at := self._get_update_time(last_message_at):
                        timer.deadline = update_at
            now, messages = trio.current_time(), self._mailbox.receive_nowait()
            if messages or self.capacity.state == "open":
                last_message_at = now
            elif self._slots.is_idle and now >= last_message_at + _IDLE_SECONDS:
                return
            self._handle_messages(messages, now)

    def _get_update_time(self, now: float) -> float | None:
        """Return the time at which the limit can change without a message, if it can."""
        if self.capacity.state == "open":
            return max(now + 0.001, self.capacity.paused_until)
        return now + RAMP_INTERVAL_SECONDS if self._slots.has_waiters else None

    def _handle_messages(self, messages: list[AcquirePermit | ReportOutcome], now: float) -> None:
        self._update_limit(now)
        for message in messages:
            match message:
                case AcquirePermit(permit):
                    self._slots.enqueue_ticket(permit)
                    permit.replied.set()
                case ReportOutcome(permit, outcome):
                    if outcome:
                        self._record_outcome(outcome, now)
                    self._slots.release_ticket(permit)
        self._update_limit(now)

    def _record_outcome(self, outcome: RequestOutcome, now: float) -> None:
        capacity = self.capacity
        was_closed = capacity.state == "closed"
        jitter = 0 if outcome.kind == "answered" else self._services.random.random()
        capacity.record_outcome(outcome, now, self._slots.used, jitter)
        if capacity.state == "open":
            self._slots.resize(0)
            if was_closed:
                logs.warning(
                    "model.paused",
                    connection_id=self._model.connection_id,
                    model_id=self._model.id,
                    cause=outcome.kind,
                )

    def _update_limit(self, now: float) -> None:
        slots = self._slots
        self.capacity.advance_time(now, has_waiters=slots.has_waiters)
        stalled_count = sum(
            sibling._slots.used
            for sibling in self._siblings
            if sibling is not self and not sibling.capacity.is_answering(now)
        )
        is_monopolized = slots.has_waiters and slots.has_majority_group
        slots.resize(self.capacity.get_limit(now, stalled_count, is_monopolized=is_monopolized))


class _Siblings(list[ModelConnectionActor]):
    """A list that can be weakly referenced, so that it is freed with its last actor."""


class ModelConnectionActors:
    """A node's model connection actors."""

    def __init__(self, services: Services, nursery: trio.Nursery) -> None:
        self._services = services
        self.registry = ActorRegistry[ModelConnectionActor](nursery)
        self._siblings = WeakValueDictionary[ModelConnectionId, _Siblings]()

    def get_actor(self, model: Model, access: ProviderAccess) -> ModelConnectionActor:
        """Return the actor of `model`. A new API key or URL gets a new, unpaused actor."""

        def create_actor() -> ModelConnectionActor:
            siblings = self._siblings.setdefault(model.connection_id, _Siblings())
            return ModelConnectionActor(self._services, model, siblings)

        return self.registry.get_or_start((model.connection_id, model.name, access), create_actor)
