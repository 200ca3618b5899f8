"""The installation actor: one installation's credential, concurrency limit and backoff."""

from collections.abc import Callable
from typing import Literal

import trio
from msgspec import Struct

from zupflow.core.limits import MAX_CALLS_PER_TURN
from zupflow.core.tools.apps import Target
from zupflow.ports.tools import ToolServerError
from zupflow.services.context import Services
from zupflow.services.tools.credentials import BearerCredential
from zupflow_actors.runtime.mailbox import Mailbox
from zupflow_actors.runtime.registry import ActorRegistry
from zupflow_actors.runtime.slots import ActorTicket, Slots
from zupflow_actors.runtime.suspended_jobs import MAX_SUSPENDED_JOBS
from zupflow_actors.tools.outage import ServerOutage
from zupflow_actors.tools.session_opener import RefreshResult, RejectionState, SessionOpener

_IDLE_SECONDS = 120
_CLOSE_TIMEOUT_SECONDS = 2
MAX_LISTINGS = 256
_CRASH_REASON = "An internal error occurred before the request was sent. See the server log."


class RequestReport(Struct, frozen=True):
    """What a request that was sent with `bearer` showed about the server and the credential.

    `kind` is `answered` for a tool result, `authorized` for any other end that does not count
    against the credential, `rejected` for a 401, and `unreachable` for a transient failure.
    """

    kind: Literal["answered", "authorized", "rejected", "unreachable"]
    bearer: BearerCredential
    attempted_at: float


SlotTicket = ActorTicket[RequestReport]


class AcquireSlot(Struct, frozen=True):
    """Grant or queue `ticket`. The reply is `ticket.replied`."""

    ticket: SlotTicket


class ReleaseSlot(Struct, frozen=True):
    """Return `ticket`. `report` is `None` if no request was completed with it."""

    ticket: SlotTicket
    report: RequestReport | None


class RefreshCredential(Struct, frozen=True):
    """Post a valid credential, or the error, to `reply_to`, opening the session if needed."""

    reply_to: Mailbox[RefreshResult]


class RefreshFinished(Struct, frozen=True):
    """From the actor's refresh task, which started at `attempted_at`."""

    result: RefreshResult
    rejection: RejectionState
    attempted_at: float


InstallationMessage = AcquireSlot | ReleaseSlot | RefreshCredential | RefreshFinished


class InstallationActor:
    """Grants slots and refreshes the credential. Requests are sent by the slot holders' tasks.

    Concurrent callers share one refresh, which no caller's cancellation can interrupt. Other tasks
    may read the public attributes, but never assign them.
    """

    def __init__(self, services: Services, target: Target) -> None:
        self.target = target
        self.session = services.tools.session(target)
        self.outage = ServerOutage()
        self.credential_lock = trio.Lock()  # held until a renewed token has been stored
        self._services = services
        # Each call of an active or suspended run has at most three messages outstanding.
        job_count = services.settings.run_capacity + MAX_SUSPENDED_JOBS
        self._mailbox = Mailbox[InstallationMessage](3 * MAX_CALLS_PER_TURN * job_count)
        self._slots = Slots(target.app.max_concurrency, shared=target.app.shared)
        self._bearer: BearerCredential | None = None
        self._rejection = RejectionState()
        self._refresh_waiters: list[Mailbox[RefreshResult]] = []
        self.has_crashed = False
        # Senders register here, so that a crash can wake them wherever their message was.
        self._open_tickets: dict[SlotTicket, None] = {}
        self._open_replies: dict[Mailbox[RefreshResult], None] = {}

    def request_slot(self, tenant: str) -> SlotTicket:
        """Send `AcquireSlot` for one of the app's `max_concurrency` slots. Return its ticket."""
        ticket: SlotTicket = ActorTicket(self, tenant)
        self._open_tickets[ticket] = None
        self._mailbox.post(AcquireSlot(ticket))
        return ticket

    def release_ticket(self, ticket: SlotTicket) -> None:
        """Send `ReleaseSlot`. Holders call `Ticket.release` instead."""
        del self._open_tickets[ticket]
        self._mailbox.post(ReleaseSlot(ticket, ticket.outcome))

    def get_valid_bearer(self) -> BearerCredential | None:
        """Return the credential if it has not expired and the session is open."""
        bearer = self._bearer
        return bearer if bearer and bearer.valid_until > self._services.clock.now() else None

    async def obtain_bearer(self) -> BearerCredential:
        """Send `RefreshCredential` and return the reply. The caller must hold a slot.

        Raises:
            ToolServerError: The credential could not be renewed, the session was not opened, or
                the actor has crashed.
            UnavailableError: The database is unavailable.
        """
        if self.has_crashed:
            raise ToolServerError(_CRASH_REASON)
        reply_to = Mailbox[RefreshResult](1)
        self._open_replies[reply_to] = None
        try:
            self._mailbox.post(RefreshCredential(reply_to))
            result = (await reply_to.receive())[0]
        finally:
            del self._open_replies[reply_to]
        if isinstance(result, Exception):
            raise result
        return result

    async def run(self, unregister: Callable[[], None]) -> None:
        """Handle messages until no slot has been in use for `_IDLE_SECONDS`."""
        try:
            async with trio.open_nursery() as nursery:
                await self._receive_until_idle(nursery)
                unregister()
        except Exception:
            self._wake_senders()
            raise
        finally:
            unregister()
            if self._bearer:
                with trio.move_on_after(_CLOSE_TIMEOUT_SECONDS, shield=True):
                    await self.session.close(self._bearer.token)

    def _wake_senders(self) -> None:
        """End every wait for this actor. A woken sender finds `has_crashed` set."""
        self.has_crashed, self._bearer = True, None
        for reply_to in self._open_replies:
            reply_to.post(ToolServerError(_CRASH_REASON))
        for ticket in list(self._open_tickets):
            ticket.wake_holder()

    async def _receive_until_idle(self, nursery: trio.Nursery) -> None:
        idle_at = trio.current_time() + _IDLE_SECONDS
        while True:
            with trio.move_on_at(idle_at):  # One timer serves many messages.
                while True:
                    self._handle_messages(nursery, await self._mailbox.receive())
                    idle_at = trio.current_time() + _IDLE_SECONDS
            messages = self._mailbox.receive_nowait()
            self._handle_messages(nursery, messages)
            if messages or self._refresh_waiters or not self._slots.is_idle:
                idle_at = trio.current_time() + _IDLE_SECONDS
            elif trio.current_time() >= idle_at:
                return

    def _handle_messages(self, nursery: trio.Nursery, messages: list[InstallationMessage]) -> None:
        for message in messages:
            match message:
                case AcquireSlot(ticket):
                    self._slots.enqueue_ticket(ticket)
                    ticket.replied.set()
                case ReleaseSlot(ticket, report):
                    if report:
                        self._apply_report(report)
                    self._slots.release_ticket(ticket)
                case RefreshCredential(reply_to):
                    self._join_refresh(nursery, reply_to)
                case RefreshFinished():
                    self._finish_refresh(message)

    def _apply_report(self, report: RequestReport) -> None:
        if report.kind == "unreachable":
            self.outage = self.outage.add_failure(report.attempted_at, trio.current_time())
            return
        if report.kind == "answered":
            self.outage = ServerOutage()
        if report.bearer is not self._bearer:
            return  # The credential has been replaced since.
        if report.kind == "rejected":
            self._bearer = None
            self._rejection = RejectionState(report.bearer, self._rejection.unverified_until)
        else:
            self._rejection = RejectionState()

    def _join_refresh(self, nursery: trio.Nursery, reply_to: Mailbox[RefreshResult]) -> None:
        if bearer := self.get_valid_bearer():
            reply_to.post(bearer)
            return
        if not self._refresh_waiters:
            self._bearer = None
            nursery.start_soon(self._run_refresh, self._rejection)
        self._refresh_waiters.append(reply_to)

    async def _run_refresh(self, rejection: RejectionState) -> None:
        """Run as a child task, so that the actor keeps granting slots during the requests."""
        attempted_at = trio.current_time()
        opener = SessionOpener(
            self._services, self.target, self.session, self.credential_lock, rejection
        )
        result = await opener.open_session()
        self._mailbox.post(RefreshFinished(result, opener.rejection, attempted_at))

    def _finish_refresh(self, message: RefreshFinished) -> None:
        result, self._rejection = message.result, message.rejection
        if isinstance(result, BearerCredential):
            self._bearer, self.outage = result, ServerOutage()
        elif isinstance(result, ToolServerError) and result.transient:
            self.outage = self.outage.add_failure(message.attempted_at, trio.current_time())
        for reply_to in self._refresh_waiters:
            reply_to.post(result)
        self._refresh_waiters.clear()


class InstallationActors:
    """A node's installation actors, and the limits that they share."""

    def __init__(self, services: Services, nursery: trio.Nursery) -> None:
        self._services = services
        self.registry = ActorRegistry[InstallationActor](nursery)
        # Both are grouped by app ID, so that one hung server cannot take all of a job kind's slots.
        self.call_slots = Slots(services.settings.run_capacity, shared=True)
        self.listing_slots = Slots(MAX_LISTINGS, shared=True)

    def get_actor(self, target: Target) -> InstallationActor:
        """Return the actor for `target`. A new credential, setting or limit gets a new actor."""
        installation, app = target.installation, target.app
        key = (
            installation.id,
            installation.credential_version,
            app.session_settings,
            app.max_concurrency,
        )
        return self.registry.get_or_start(key, lambda: InstallationActor(self._services, target))

    async def finish_renewals(self) -> None:
        """Wait at shutdown for renewals in progress, since an unstored rotated token is lost."""
        with trio.move_on_after(self._services.settings.shutdown_seconds):
            for actor in self.registry:
                async with actor.credential_lock:
                    pass
