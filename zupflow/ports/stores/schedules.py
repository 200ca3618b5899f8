"""The port for schedules."""

from typing import Protocol

from zupflow.core.errors import ZupflowError
from zupflow.core.jobs import Job
from zupflow.core.records import Page, PageQuery
from zupflow.core.schedules import NewSchedule, Schedule, ScheduleChange, ScheduleId
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class ScheduleStore(Protocol):
    """Schedules. An enabled schedule has one job, which is due at its next tick."""

    async def create_schedule(self, caller: Caller, new: NewSchedule) -> Schedule:
        """Store and return the schedule `new`.

        Raises `ValidationError` if it is invalid, and `Conflict` at `MAX_SCHEDULES_PER_WORKSPACE`.
        """

    async def get_schedule(self, scope: Scope, schedule_id: ScheduleId) -> Schedule:
        """Return the schedule `schedule_id`."""

    async def list_schedules(self, scope: Scope, query: PageQuery) -> Page[Schedule]:
        """Return a page of schedules. An environment's includes its workspaces'."""

    async def update_schedule(
        self, caller: Caller, schedule_id: ScheduleId, edit: ScheduleChange
    ) -> Schedule:
        """Apply `edit` and return the schedule. Raises `ValidationError` if it becomes invalid."""

    async def delete_schedule(self, caller: Caller, schedule_id: ScheduleId) -> None:
        """Delete `schedule_id` and its job."""

    async def process_tick(self, job: Job, rejection_reason: ZupflowError | None = None) -> None:
        """In one transaction, start the due run or flow, advance the tick and release `job`.

        If the start is rejected, it raises that `ZupflowError` and changes nothing. Called with
        that error as `rejection_reason`, it records the tick and starts nothing.
        """
