"""Concurrency limits, and the tickets by which jobs queue for them."""

from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import trio

from zupflow.core.jobs import compute_fair_share

R = TypeVar("R")
CRASH_RETRY_SECONDS = 1  # before the holder of a crashed actor's ticket requests another


class Ticket:
    """A request for `weight` units of `resource`, and once `granted` the right to use them.

    It needs no task, so it keeps its position in the queue while its job is suspended.
    `group` is the unit of fairness, such as a tenant or an app.
    """

    __slots__ = ("granted", "group", "on_granted", "released", "requested_at", "resource", "weight")

    def __init__(self, resource: Any, group: str, weight: int = 1) -> None:
        self.resource = resource  # has a method `release_ticket(ticket)`
        self.group = group
        self.weight = weight
        self.requested_at = trio.current_time()
        self.granted = self.released = False
        self.on_granted: Callable[[], None] | None = None

    async def wait_until_granted(self, deadline: float | None = None) -> bool:
        """Return whether the ticket was granted by `deadline`, a time on trio's clock."""
        if not self.granted:
            event = trio.Event()
            self.on_granted = event.set
            if deadline is None:
                await event.wait()
            else:
                with trio.move_on_at(deadline):
                    await event.wait()
        return self.granted

    def release(self) -> None:
        """Return the granted units, or leave the queue. Further calls do nothing."""
        if not self.released:
            self.released, self.on_granted = True, None
            self.resource.release_ticket(self)


class ActorTicket(Ticket, Generic[R]):
    """A ticket that an actor grants, and that is requested and released by message.

    Attributes:
        replied: Set once the actor has granted or queued the ticket.
        outcome: Set by the holder to what its request showed. `release` sends it to the actor.
    """

    __slots__ = ("outcome", "replied")

    def __init__(self, actor: Any, group: str) -> None:
        super().__init__(actor, group)
        self.replied = trio.Event()
        self.outcome: R | None = None

    def wake_holder(self) -> None:
        """End every wait for this ticket after its actor crashed. The holder must not use it."""
        self.granted = True
        self.replied.set()
        if self.on_granted:
            self.on_granted()


class Slots:
    """A concurrency limit. Waiting groups are served round-robin, and each in FIFO order.

    When `shared`, a group holds at most its fair share of `capacity`.
    """

    def __init__(self, capacity: int, *, shared: bool) -> None:
        self.capacity = capacity
        self.used = 0
        self._shared = shared
        self._used_by_group: Counter[str] = Counter()
        self._waiting: OrderedDict[str, OrderedDict[Ticket, None]] = OrderedDict()

    @property
    def has_waiters(self) -> bool:
        """Whether any ticket is queued."""
        return bool(self._waiting)

    @property
    def is_idle(self) -> bool:
        """Whether no ticket is granted or queued."""
        return not self.used and not self._waiting

    @property
    def has_majority_group(self) -> bool:
        """Whether one group holds more than half of the units in use."""
        return 2 * max(self._used_by_group.values(), default=0) > self.used

    def request_ticket(self, group: str, weight: int = 1) -> Ticket:
        """Return a ticket that is granted already if `weight` units are available."""
        ticket = Ticket(self, group, weight)
        self.enqueue_ticket(ticket)
        return ticket

    def enqueue_ticket(self, ticket: Ticket) -> None:
        """Grant `ticket` if its group is within its limit, or else queue it."""
        if ticket.group not in self._waiting and self._can_grant(ticket):
            self._grant_ticket(ticket)
        else:
            self._waiting.setdefault(ticket.group, OrderedDict())[ticket] = None

    def release_ticket(self, ticket: Ticket) -> None:
        """Free or dequeue `ticket`, exactly once. Holders call `Ticket.release` instead."""
        group = ticket.group
        if ticket.granted:
            self.used -= ticket.weight
            self._used_by_group[group] -= ticket.weight
            if not self._used_by_group[group]:
                del self._used_by_group[group]
        else:
            del self._waiting[group][ticket]
            if not self._waiting[group]:
                del self._waiting[group]
        if self._waiting:
            self._serve_waiting()

    def resize(self, capacity: int) -> None:
        """Set `capacity`. Granted tickets stay valid even if they exceed it."""
        self.capacity = capacity
        self._serve_waiting()

    def _can_grant(self, ticket: Ticket) -> bool:
        available = self.capacity - self.used
        if self._shared and (group_usage := self._used_by_group.get(ticket.group)):
            available = compute_fair_share(group_usage, available)
        return ticket.weight <= available

    def _grant_ticket(self, ticket: Ticket) -> None:
        self.used += ticket.weight
        self._used_by_group[ticket.group] += ticket.weight
        ticket.granted = True
        if ticket.on_granted:
            ticket.on_granted()

    def _serve_waiting(self) -> None:
        while self._waiting and self.used < self.capacity:
            heads = (next(iter(queue)) for queue in self._waiting.values())
            ticket = next(filter(self._can_grant, heads), None)
            if ticket is None:
                return
            queue = self._waiting.pop(ticket.group)
            del queue[ticket]
            if queue:
                self._waiting[ticket.group] = queue  # The group moves to the end.
            self._grant_ticket(ticket)
