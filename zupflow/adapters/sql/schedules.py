"""The schedule store. A tick commits with the run or session it starts, so it happens once."""

from msgspec.structs import replace

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.agents.store import get_live_version
from zupflow.adapters.sql.chat.chat_tables import CONTACTS, CONVERSATIONS
from zupflow.adapters.sql.engine.database import Database
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import IN_SCOPE, RecordTable, with_shared, with_workspaces
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.flows import flow_sessions
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.runs import run_steps
from zupflow.adapters.sql.tables import FLOWS
from zupflow.adapters.sql.tenancy import audit_log, pauses
from zupflow.adapters.sql.tenancy.admission import AdmissionController
from zupflow.core import schedules
from zupflow.core.errors import Conflict, NotFound, ZupflowError
from zupflow.core.jobs import Job, NewJob, format_dead_letter_error, is_dead_letter_error
from zupflow.core.records import Page, PageQuery, apply_patch, build_record
from zupflow.core.schedules import NewSchedule, Schedule, ScheduleChange, ScheduleId, Tick
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

SCHEDULES = RecordTable(
    "schedules", Schedule, "schedule", search=["id", "name", "agent_id", "flow_id", "contact_id"]
)
_TARGET_DELETED_REASON = "Its agent, flow or conversation has been deleted."


class SqlScheduleStore(SqlStore):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._admission = AdmissionController()

    @audited_write("schedule.created", target=AuditTarget.RESULT)
    def create_schedule(self, tx: Transaction, caller: Caller, new: NewSchedule) -> Schedule:
        scope, limit = caller.scope, schedules.MAX_SCHEDULES_PER_WORKSPACE
        tx.acquire_lock(f"schedules/{scope.tenant}")
        if tx.fetch_value(f"SELECT COUNT(*) FROM schedules WHERE {IN_SCOPE}", scope.row) >= limit:
            raise Conflict(f"A workspace has at most {limit} schedules. Delete one first.")
        generated_fields = {"id": tx.new_id(ScheduleId), "workspace_id": scope.workspace_id}
        schedule = schedules.validate_schedule(
            build_record(Schedule, new, created_at=tx.now_datetime, **generated_fields),
            tx.now_datetime,
        )
        _validate_target(tx, scope, schedule)
        return SCHEDULES.insert(tx, scope, _schedule_next_tick(tx, scope, schedule))

    @read
    def get_schedule(self, tx: Transaction, scope: Scope, schedule_id: ScheduleId) -> Schedule:
        return SCHEDULES.get(tx, scope, schedule_id)

    @long_read
    def list_schedules(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Schedule]:
        return SCHEDULES.list_page(tx, scope, query, with_workspaces)

    @audited_write("schedule.updated", target=AuditTarget.RESULT)
    def update_schedule(
        self, tx: Transaction, caller: Caller, schedule_id: ScheduleId, edit: ScheduleChange
    ) -> Schedule:
        old = SCHEDULES.get(tx, caller.scope, schedule_id, lock=True)
        new = schedules.validate_schedule(apply_patch(old, edit), tx.now_datetime)
        if new.enabled and not old.enabled:
            _validate_target(tx, caller.scope, new)
        # Only a timing change replaces a tick that is already due.
        if new.timing != old.timing:
            new = _schedule_next_tick(tx, caller.scope, replace(new, disabled_reason=None))
        return SCHEDULES.update(tx, caller.scope, new)

    @audited_write("schedule.deleted", target="schedule_id")
    def delete_schedule(self, tx: Transaction, caller: Caller, schedule_id: ScheduleId) -> None:
        SCHEDULES.delete(tx, caller.scope, schedule_id)
        job_rows.revoke_job(tx, caller.scope, schedules.SCHEDULE_JOB, schedule_id)

    @write
    def process_tick(
        self, tx: Transaction, job: Job, rejection_reason: ZupflowError | None = None
    ) -> None:
        scope = job.scope
        schedule = SCHEDULES.find(tx, scope, job.key, lock=True)
        if schedule and schedule.next_tick_at and schedule.next_tick_at <= tx.now_datetime:
            if pauses.is_paused(tx, scope):
                return pauses.suspend_job(tx, job)
            schedule = self._execute_tick(tx, scope, schedule, rejection_reason)
            schedule.next_tick_at = schedules.compute_next_tick(schedule, tx.now_datetime)
            SCHEDULES.update(tx, scope, schedule)
        if schedule and schedule.next_tick_at:
            return job_rows.release_lease(
                tx, job, schedule.next_tick_at.timestamp(), progressed=True
            )
        return job_rows.complete_job(tx, job)

    def _execute_tick(
        self,
        tx: Transaction,
        scope: Scope,
        schedule: Schedule,
        rejection_reason: ZupflowError | None,
    ) -> Schedule:
        due_at = schedule.next_tick_at
        assert due_at
        if rejection_reason:
            schedule = replace(
                schedule, last_tick=Tick(due_at, "refused", rejection_reason.message)
            )
            return (
                _disable_schedule(tx, scope, schedule, _TARGET_DELETED_REASON)
                if isinstance(rejection_reason, NotFound)
                else schedule
            )
        if schedules.is_missed(schedule, tx.now_datetime):
            return replace(schedule, last_tick=Tick(due_at, "missed"))
        if schedule.overlap == "skip" and _has_unfinished_work(tx, scope, schedule):
            return replace(schedule, last_tick=Tick(due_at, "overlapped"))
        return replace(self._start_target(tx, scope, schedule), last_tick=Tick(due_at, "started"))

    def _start_target(self, tx: Transaction, scope: Scope, schedule: Schedule) -> Schedule:
        caller = Caller(scope, schedule.id)
        if schedule.agent_id:
            self._admission.admit_run(tx, scope)
            run = run_steps.start_run(tx, scope, schedule.agent_id, schedule.new_run)
            audit_log.write_entry(tx, caller, "run.created", run.id)
            return replace(schedule, last_run_id=run.id)
        assert schedule.flow_id
        session = flow_sessions.start_session(
            tx, scope, schedule.flow_id, schedule.addressee, "schedule", schedule.variables or {}
        )
        audit_log.write_entry(tx, caller, "flow_session.started", session.id)
        return replace(schedule, last_flow_session_id=session.id)


def erase_contact_schedules(tx: Transaction, scope: Scope, contact_id: str) -> list[str]:
    """Delete the schedules of `contact_id`, and return their IDs.

    They hold the contact's data, and would apply again if the contact returned under the same ID.
    """
    sql = f"DELETE FROM schedules WHERE {IN_SCOPE} AND search LIKE ? RETURNING id"
    # The contact's id comes last in `search`.
    schedule_ids = sorted(
        schedule_id for (schedule_id,) in tx.fetch_all(sql, (*scope.row, f"% {contact_id}"))
    )
    for schedule_id in schedule_ids:
        job_rows.revoke_job(tx, scope, schedules.SCHEDULE_JOB, schedule_id)
    return schedule_ids


def erase_user_schedules(tx: Transaction, scope: Scope, user: str) -> list[str]:
    """Delete the schedules that start runs for `user`, and return their ids."""
    schedule_ids: list[str] = [
        schedule.id for schedule in SCHEDULES.list_records(tx, scope) if schedule.user == user
    ]
    for schedule_id in schedule_ids:
        SCHEDULES.delete(tx, scope, schedule_id)
        job_rows.revoke_job(tx, scope, schedules.SCHEDULE_JOB, schedule_id)
    return schedule_ids


def disable_dead_schedule(tx: Transaction, job: Job, reason: str) -> None:
    """Disable the schedule of the dead-lettered `job`, citing `reason`, since it cannot tick."""
    schedule = SCHEDULES.find(tx, job.scope, job.key, lock=True)
    if schedule and schedule.enabled:
        message = format_dead_letter_error(job.kind, reason)
        SCHEDULES.update(tx, job.scope, _disable_schedule(tx, job.scope, schedule, message))


def resume_dead_schedule(tx: Transaction, job: Job) -> None:
    """Enable a schedule that `disable_dead_schedule` disabled. The tick that failed is due."""
    schedule = SCHEDULES.find(tx, job.scope, job.key, lock=True)
    if schedule and is_dead_letter_error(schedule.disabled_reason, job.kind):
        enabled = replace(schedule, enabled=True, disabled_reason=None)
        since = schedule.last_tick.due_at if schedule.last_tick else schedule.created_at
        enabled.next_tick_at = schedules.compute_next_tick(enabled, since)
        SCHEDULES.update(tx, job.scope, enabled)


def _validate_target(tx: Transaction, scope: Scope, schedule: Schedule) -> None:
    """Raise `NotFound` for a missing target. An unpublished flow passes; its ticks are rejected."""
    if schedule.agent_id:
        get_live_version(tx, scope, schedule.agent_id)
    if schedule.flow_id:
        FLOWS.get(tx, scope, schedule.flow_id, with_shared)
    if schedule.contact_id:
        CONTACTS.get(tx, scope, schedule.contact_id)
    if schedule.conversation_id:
        CONVERSATIONS.get(tx, scope, schedule.conversation_id)


def _schedule_next_tick(tx: Transaction, scope: Scope, schedule: Schedule) -> Schedule:
    """Return `schedule` with its next tick from now. A job that is due too early is postponed."""
    schedules.require_future_run_at(schedule, tx.now_datetime)
    due_at = schedules.compute_next_tick(schedule, tx.now_datetime)
    delay = (due_at - tx.now_datetime).total_seconds() if due_at else 0
    job_rows.enqueue_job(tx, NewJob(scope, schedules.SCHEDULE_JOB, key=schedule.id, delay=delay))
    return replace(schedule, next_tick_at=due_at, enabled=due_at is not None)


def _has_unfinished_work(tx: Transaction, scope: Scope, schedule: Schedule) -> bool:
    if schedule.last_flow_session_id:
        session = flow_sessions.SESSIONS.find(tx, scope, schedule.last_flow_session_id)
        return bool(session and not session.ended_at)
    sql = f"SELECT 1 FROM runs WHERE id = ? AND {IN_SCOPE} AND ended_at IS NULL"
    return bool(schedule.last_run_id and tx.fetch_one(sql, (schedule.last_run_id, *scope.row)))


def _disable_schedule(tx: Transaction, scope: Scope, schedule: Schedule, reason: str) -> Schedule:
    schedule = replace(schedule, enabled=False, next_tick_at=None, disabled_reason=reason)
    outbox.enqueue_webhook_event(tx, scope, "schedule.disabled", schedule.id, schedule)
    return schedule
