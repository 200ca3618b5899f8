"""Schedules, which start an agent's run or a flow once or at each tick of a cron expression."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, NewType

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from zupflow.core import ids
from zupflow.core.errors import ValidationError
from zupflow.core.flows.records import MAX_VARIABLES_BYTES, ContactTarget, check_size
from zupflow.core.formats import cron
from zupflow.core.records import ApiInput, Json, Name
from zupflow.core.runs.records import NewRun

ScheduleId = NewType("ScheduleId", str)
ids.register_prefix(ScheduleId, "sched")

SCHEDULE_JOB = "schedule"
MAX_SCHEDULES_PER_WORKSPACE = 200

_MISFIRE_GRACE_PERIOD = timedelta(minutes=5)
_AGENT_FIELDS = ("input", "session_id", "user", "context")
_FLOW_FIELDS = ("contact_id", "conversation_id", "variables")

Text = Annotated[str, Meta(min_length=1, max_length=100_000)]
Instant = Annotated[datetime, Meta(tz=True)]
MissedTickPolicy = Literal["run_once", "skip"]
OverlapPolicy = Literal["skip", "allow"]


class NewSchedule(ApiInput):
    audit = ("cron", "run_at", "timezone", "agent_id", "flow_id")

    cron: Name | None = None
    timezone: Name = "UTC"
    name: Name | None = None
    enabled: bool = True
    missed: MissedTickPolicy = "run_once"
    overlap: OverlapPolicy = "skip"
    agent_id: Name | None = None
    input: Text | None = None
    session_id: Name | None = None
    user: Name | None = None
    context: Json | None = None
    flow_id: Name | None = None
    contact_id: Name | None = None
    conversation_id: Name | None = None
    variables: Json | None = None
    run_at: Instant | None = None


class ScheduleChange(ApiInput):
    audit = ("cron", "run_at", "timezone", "enabled")

    cron: Name | UnsetType | None = UNSET
    timezone: Name | UnsetType = UNSET
    name: Name | UnsetType | None = UNSET
    enabled: bool | UnsetType = UNSET
    missed: MissedTickPolicy | UnsetType = UNSET
    overlap: OverlapPolicy | UnsetType = UNSET
    input: Text | UnsetType = UNSET
    session_id: Name | UnsetType | None = UNSET
    user: Name | UnsetType | None = UNSET
    context: Json | UnsetType | None = UNSET
    variables: Json | UnsetType | None = UNSET
    run_at: Instant | UnsetType | None = UNSET


class Tick(Struct, frozen=True):
    due_at: datetime
    outcome: Literal["started", "missed", "overlapped", "refused"]
    error: str | None = None


class Schedule(Struct, kw_only=True):
    id: ScheduleId
    workspace_id: str
    name: str | None
    cron: str | None  # null for a one-time schedule
    run_at: datetime | None = None
    timezone: str
    enabled: bool
    disabled_reason: str | None = None
    missed: MissedTickPolicy
    overlap: OverlapPolicy
    agent_id: str | None
    input: str | None
    session_id: str | None
    user: str | None
    context: Json | None
    flow_id: str | None
    contact_id: str | None
    conversation_id: str | None
    variables: Json | None
    next_tick_at: datetime | None = None
    last_tick: Tick | None = None
    last_run_id: str | None = None
    last_flow_session_id: str | None = None
    created_at: datetime

    @property
    def timing(self) -> tuple[object, ...]:
        """The fields that determine the schedule's tick times."""
        return self.enabled, self.run_at or (self.cron, self.timezone)

    @property
    def new_run(self) -> NewRun:
        """The run that an agent schedule starts."""
        return NewRun(self.input or "", self.session_id, self.user, self.context)

    @property
    def addressee(self) -> ContactTarget:
        """The contact for whom a flow schedule starts its flow."""
        return ContactTarget(contact_id=self.contact_id, conversation_id=self.conversation_id)


def validate_schedule(schedule: Schedule, now: datetime) -> Schedule:
    """Return `schedule` with `cron`, `run_at` and `timezone` normalized for storage.

    Raises:
        ValidationError: A field is invalid, or `cron` matches no time after `now`.
    """
    _validate_fields(schedule)
    return replace(
        schedule,
        cron=schedule.cron and cron.validate_expression(schedule.cron, now),
        run_at=schedule.run_at and _convert_to_utc(schedule.run_at),
        timezone=cron.validate_timezone(schedule.timezone),
    )


def _convert_to_utc(run_at: datetime) -> datetime:
    if not 1970 < run_at.year < 3000:
        raise ValidationError.from_field(
            "run_at", f"The year {run_at.year} is out of range. Choose a year from 1971 to 2999."
        )
    return run_at.astimezone(UTC)


def require_future_run_at(schedule: Schedule, now: datetime) -> None:
    """Raise `ValidationError` for an enabled one-time `schedule` with no tick after `now`."""
    if schedule.run_at and schedule.enabled and not compute_next_tick(schedule, now):
        raise ValidationError.from_field(
            "run_at",
            f"{schedule.run_at:%Y-%m-%d %H:%M:%S %Z} has passed. Choose a time in the future.",
        )


def _validate_fields(schedule: Schedule) -> None:
    if bool(schedule.cron) == bool(schedule.run_at):
        raise ValidationError.from_field("cron", "Give either cron or run_at, but not both.")
    if bool(schedule.agent_id) == bool(schedule.flow_id):
        raise ValidationError.from_field("agent_id", "Give either agent_id or flow_id.")
    for name in _FLOW_FIELDS if schedule.agent_id else _AGENT_FIELDS:
        if getattr(schedule, name) is not None:
            other = "a flow" if schedule.agent_id else "an agent"
            raise ValidationError.from_field(
                name, f"This is only for a schedule that starts {other}."
            )
    if schedule.agent_id:
        schedule.new_run.validate_fields()
    elif schedule.conversation_id and not schedule.contact_id:
        raise ValidationError.from_field("contact_id", "Required with conversation_id.")
    check_size("variables", schedule.variables or {}, MAX_VARIABLES_BYTES)


def compute_next_tick(schedule: Schedule, now: datetime) -> datetime | None:
    """Return the first tick of `schedule` after `now`, or None if it has none or is disabled.

    A tick that was already handled is never returned, even if the clock has been set back.
    """
    if not schedule.enabled:
        return None
    after = max(now, schedule.last_tick.due_at) if schedule.last_tick else now
    if schedule.cron:
        return next(cron.iterate_ticks(schedule.cron, schedule.timezone, after), None)
    return schedule.run_at if schedule.run_at and schedule.run_at > after else None


def is_missed(schedule: Schedule, now: datetime) -> bool:
    """Return whether the due `schedule` skips its tick because `now` is past the grace period."""
    if schedule.missed != "skip":
        return False
    assert schedule.next_tick_at
    if now - schedule.next_tick_at < _MISFIRE_GRACE_PERIOD:
        return False
    if not schedule.cron:
        return True
    return (
        next(cron.iterate_ticks(schedule.cron, schedule.timezone, now - _MISFIRE_GRACE_PERIOD))
        > now
    )
