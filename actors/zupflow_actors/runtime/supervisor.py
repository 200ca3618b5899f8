"""The supervisor actor, which claims jobs within each kind's capacity and starts their tasks."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import trio

from zupflow import logs
from zupflow.core import jobs
from zupflow.core.errors import UnavailableError
from zupflow.core.ids import JobId
from zupflow.core.jobs import Demand, Job, JobNotice
from zupflow.core.scope import SYSTEM
from zupflow.services.context import Services
from zupflow.services.outages import OUTAGE_RETRY_SECONDS
from zupflow_actors.runtime.heartbeat import Heartbeat, JobsClaimed
from zupflow_actors.runtime.job_context import SHUTDOWN, WAKE, JobContext, JobKind, Shutdown
from zupflow_actors.runtime.job_runner import JobRunner
from zupflow_actors.runtime.mailbox import Mailbox
from zupflow_actors.runtime.supervisor_messages import (
    DatabaseStatus,
    JobEnded,
    JobRevoked,
    JobsDue,
    SupervisorMessage,
    TicketGranted,
)
from zupflow_actors.runtime.suspended_jobs import MAX_SUSPENDED_JOBS, SuspendedJobs

_decode_notice = msgspec.json.Decoder(JobNotice).decode


@dataclass
class _JobKindState:
    """The slots of one job kind on this node."""

    kind: JobKind
    free_slots: int
    leased_by_tenant: Counter[str] = field(default_factory=Counter)
    last_served_tenant: str = ""
    claim_due: bool = True  # Include this kind in the next claim.
    has_backlog: bool = False  # Claim again when a slot is freed.


class Supervisor:
    """Owns a node's job slots, and sends `Wake` and `Shutdown` to the owners of its jobs."""

    _nursery: trio.Nursery

    def __init__(self, services: Services, kinds: Sequence[JobKind]) -> None:
        self._services = services
        self._queue = services.queue
        for kind in kinds:
            self._queue.check_dead_letter_handler(kind.name)
        self._lease_seconds = services.settings.lease_seconds
        self._kind_states = {kind.name: _JobKindState(kind, kind.capacity) for kind in kinds}
        # A running job sends one `JobEnded`, and a suspended one causes up to two hints.
        capacity = sum(kind.capacity for kind in kinds) + 2 * MAX_SUSPENDED_JOBS
        self._mailbox = Mailbox[SupervisorMessage](capacity)
        self._job_contexts: dict[str, JobContext] = {}
        self._successors: dict[JobContext, JobContext] = {}  # Each starts when its key has ended.
        self._suspended = SuspendedJobs(self._mailbox)
        self._runner = JobRunner(services, self._mailbox)
        self._heartbeat = Heartbeat(services, self._job_contexts, self._mailbox)
        self._expired_in_outage: list[Job] = []
        self._in_outage = False
        self._is_stopping = False
        self._should_claim = False
        self._next_poll_at = -math.inf

    def count_active_jobs(self) -> dict[str, int]:
        """Return the number of slots in use, by job kind."""
        return {
            name: kind_state.kind.capacity - kind_state.free_slots
            for name, kind_state in self._kind_states.items()
        }

    def stop(self) -> None:
        """Stop claiming. `run` returns once every running job has finished or been released."""
        self._mailbox.post(SHUTDOWN)

    async def run(self) -> None:
        """Claim and run jobs until `stop` is called, and then shut their owners down."""
        with self._services.bus.subscribe(SYSTEM, jobs.JOBS_TOPIC, self._forward_notice):
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._heartbeat.run)
                await self._claim_until_stopped()
                await self._shut_down_jobs()
                self._nursery.cancel_scope.cancel()

    def _forward_notice(self, payload: bytes) -> None:
        """Turn a notice into messages. This runs in the publisher's task, so it writes no state."""
        notice = _decode_notice(payload)
        job_context = self._job_contexts.get(notice.job_id)
        if notice.revoked:
            if job_context:
                job_context.cancel_scope.cancel()
            self._mailbox.post_hint(JobRevoked(JobId(notice.job_id)))
        else:
            if job_context:
                job_context.mailbox.post_hint(WAKE)
            self._mailbox.post_hint(JobsDue(notice.kind))

    async def _claim_until_stopped(self) -> None:
        self._handle_messages(self._mailbox.receive_nowait())
        while not self._is_stopping:
            self._should_claim, has_failed = False, False
            try:
                next_claim_at = await self._claim_jobs()
            except Exception as error:
                if isinstance(error, UnavailableError):
                    self._in_outage = True
                else:
                    logs.log_crash("claim.crashed", error)
                self._next_poll_at, has_failed = -math.inf, True
                next_claim_at = trio.current_time() + OUTAGE_RETRY_SECONDS
            if self._should_claim and not has_failed:
                await trio.lowlevel.checkpoint()
                self._handle_messages(self._mailbox.receive_nowait())
                continue
            with trio.move_on_at(next_claim_at):
                while not self._is_stopping and (has_failed or not self._should_claim):
                    self._handle_messages(await self._mailbox.receive())

    async def _shut_down_jobs(self) -> None:
        for job_context in self._job_contexts.values():
            job_context.mailbox.post_hint(SHUTDOWN)
        with trio.move_on_after(self._services.settings.shutdown_seconds):
            await self._wait_for_jobs()
        for job_context in self._job_contexts.values():
            job_context.cancel_scope.cancel()
        await self._wait_for_jobs()

    async def _wait_for_jobs(self) -> None:
        while self._job_contexts:
            self._handle_messages(await self._mailbox.receive())

    def _handle_messages(self, messages: list[SupervisorMessage]) -> None:
        for message in messages:
            match message:
                case JobEnded():
                    self._end_job(message)
                case JobsDue(kind) if kind in self._kind_states:
                    self._kind_states[kind].claim_due = self._should_claim = True
                case TicketGranted(job_id):
                    self._suspended.mark_resumable(job_id)
                    self._should_claim = True
                case JobRevoked(job_id):
                    self._suspended.discard_job(job_id)
                case DatabaseStatus(is_available):
                    self._in_outage = not is_available
                case Shutdown():
                    self._is_stopping = True

    async def _claim_jobs(self) -> float:
        """Claim and start due jobs. Return the time of the next timer or poll, on trio's clock."""
        if (now := trio.current_time()) >= self._next_poll_at:
            self._next_poll_at = now + self._services.settings.poll_seconds
            for kind_state in self._kind_states.values():
                kind_state.claim_due = True
        if self._expired_in_outage:
            await self._queue.refund_attempts(list(self._expired_in_outage))
            self._expired_in_outage.clear()
        if self._suspended.has_resumable:
            await self._resume_jobs()
        due_states = [
            state for state in self._kind_states.values() if state.claim_due and state.free_slots
        ]
        demands = [
            Demand(
                state.kind.name,
                state.free_slots,
                dict(state.leased_by_tenant),
                state.last_served_tenant,
            )
            for state in due_states
        ]
        deadline = trio.current_time() + self._lease_seconds
        claim = await self._queue.claim(demands, self._lease_seconds)
        claimed_kinds = {job.kind for job in claim.jobs}
        for state in due_states:
            state.has_backlog = state.kind.name in claim.backlog
            state.claim_due = state.has_backlog and state.kind.name in claimed_kinds
            self._should_claim |= state.claim_due
        self._register_jobs(claim.jobs, deadline)
        # One extra millisecond makes the timer due on the database's clock as well.
        seconds = math.inf if claim.next_due is None else claim.next_due and claim.next_due + 0.001
        if claim.jobs:
            seconds = min(seconds, self._lease_seconds)
        return min(trio.current_time() + seconds, self._next_poll_at)

    async def _resume_jobs(self) -> None:
        """Claim suspended jobs that were granted a ticket, within their tenants' shares."""
        job_ids: list[JobId] = []
        by_kind, by_tenant = Counter[str](), Counter[tuple[str, str]]()
        for job_id, kind, tenant in self._suspended.list_resumable():
            kind_state = self._kind_states[kind]
            if jobs.compute_fair_share(
                kind_state.leased_by_tenant[tenant] + by_tenant[kind, tenant],
                kind_state.free_slots - by_kind[kind],
            ):
                job_ids.append(job_id)
                by_kind[kind] += 1
                by_tenant[kind, tenant] += 1
        if not job_ids:
            return
        deadline = trio.current_time() + self._lease_seconds
        claimed_jobs = await self._queue.claim_by_id(job_ids, self._lease_seconds)
        self._register_jobs(claimed_jobs, deadline)
        for job_id in job_ids:  # A claimed job has taken its tickets, so this skips it.
            self._suspended.discard_job(job_id)

    def _register_jobs(self, claimed_jobs: Sequence[Job], deadline: float) -> None:
        """Give each of `claimed_jobs` a slot and a task, under a lease that ends at `deadline`."""
        # Jobs that ended during the claim may be among those claimed, or have expired in an outage.
        self._handle_messages(self._mailbox.receive_nowait())
        self._in_outage = False
        for job in claimed_jobs:
            predecessor = self._job_contexts.get(job.id)
            job_context = self._job_contexts[job.id] = JobContext(job, deadline)
            kind_state, tenant = self._kind_states[job.kind], job.scope.tenant
            kind_state.free_slots -= 1
            kind_state.leased_by_tenant[tenant] += 1
            kind_state.last_served_tenant = tenant
            if predecessor:  # Its lease has ended. An entity never has two owners in one process.
                predecessor.cancel_scope.cancel()
                self._successors[predecessor] = job_context
            else:
                self._start_job(job_context)
        if claimed_jobs:
            self._heartbeat.mailbox.post_hint(JobsClaimed())

    def _start_job(self, job_context: JobContext) -> None:
        job = job_context.job
        job_context.tickets = self._suspended.pop_tickets(job.id)
        self._nursery.start_soon(
            self._runner.run_job, self._kind_states[job.kind].kind, job_context
        )

    def _end_job(self, message: JobEnded) -> None:
        job_context = message.job_context
        job = job_context.job
        if message.suspension:
            self._suspended.add_job(job_context, message.suspension)
        if message.was_cancelled and self._in_outage:
            self._expired_in_outage.append(job)
        if successor := self._successors.pop(job_context, None):
            self._start_job(successor)
        else:
            del self._job_contexts[job.id]
        kind_state, tenant = self._kind_states[job.kind], job.scope.tenant
        kind_state.free_slots += 1
        kind_state.leased_by_tenant[tenant] -= 1
        if not kind_state.leased_by_tenant[tenant]:
            del kind_state.leased_by_tenant[tenant]
        kind_state.claim_due |= kind_state.has_backlog
        self._should_claim |= kind_state.claim_due or self._suspended.has_resumable
