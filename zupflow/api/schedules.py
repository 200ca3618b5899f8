"""Routes for schedules."""

from zupflow.api.framework.routing import WS, Routes, get_org_and_workspace_paths
from zupflow.core.records import Page, PageQuery
from zupflow.core.schedules import NewSchedule, Schedule, ScheduleChange, ScheduleId
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services
from zupflow.services.flows.executions import require_no_chat_nodes

routes = Routes("schedules")
SCHEDULE = f"{WS}/schedules/{{schedule_id}}"


@routes.post(f"{WS}/schedules", role="developer", status=201)
async def create_schedule(services: Services, caller: Caller, body: NewSchedule) -> Schedule:
    """Schedule an agent or a flow, either once (`run_at`) or repeatedly (`cron`)."""
    if body.flow_id and not body.contact_id and not body.agent_id:
        await require_no_chat_nodes(services, caller.scope, body.flow_id)
    return await services.stores.schedules.create_schedule(caller, body)


@routes.get(*get_org_and_workspace_paths("/schedules"), role="viewer")
async def list_schedules(services: Services, caller: Caller, query: PageQuery) -> Page[Schedule]:
    """List schedules."""
    return await services.stores.schedules.list_schedules(caller.scope, query)


@routes.get(SCHEDULE, role="viewer")
async def get_schedule(services: Services, caller: Caller, schedule_id: ScheduleId) -> Schedule:
    """Return a schedule."""
    return await services.stores.schedules.get_schedule(caller.scope, schedule_id)


@routes.patch(SCHEDULE, role="developer")
async def update_schedule(
    services: Services, caller: Caller, schedule_id: ScheduleId, body: ScheduleChange
) -> Schedule:
    """Update the fields of a schedule that the body contains."""
    return await services.stores.schedules.update_schedule(caller, schedule_id, body)


@routes.delete(SCHEDULE, role="developer")
async def delete_schedule(services: Services, caller: Caller, schedule_id: ScheduleId) -> None:
    """Delete a schedule."""
    await services.stores.schedules.delete_schedule(caller, schedule_id)
