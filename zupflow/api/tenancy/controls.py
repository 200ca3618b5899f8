"""Routes for limits, pauses and dead jobs."""

from zupflow.api.framework.routing import ORG, Routes, get_org_and_workspace_paths
from zupflow.core.ids import AppId
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.controls import (
    DeadJob,
    Limits,
    Pause,
)
from zupflow.services.context import Services

routes = Routes("controls")


@routes.get(*get_org_and_workspace_paths("/limits"), role="viewer")
async def get_limits(services: Services, caller: Caller) -> Limits:
    """Return the limits that are in effect."""
    return await services.rate_limiter.get_limits(caller.scope)


@routes.put(*get_org_and_workspace_paths("/limits"), role="admin")
async def set_limits(services: Services, caller: Caller, body: Limits) -> Limits:
    """Set the limits. Under the organization, this sets the defaults for its workspaces."""
    await services.stores.controls.set_limits(caller, body)
    return body


@routes.delete(*get_org_and_workspace_paths("/limits"), role="admin")
async def delete_limits(services: Services, caller: Caller) -> None:
    """Remove the limits that were set at this level, so that the defaults apply."""
    await services.stores.controls.delete_limits(caller)


@routes.get(*get_org_and_workspace_paths("/pauses"), role="viewer")
async def list_pauses(services: Services, caller: Caller, query: PageQuery) -> Page[Pause]:
    """List the pauses that are in effect."""
    return await services.stores.controls.list_pauses(caller.scope, query)


@routes.post(*get_org_and_workspace_paths("/pause"), role="admin")
async def pause(services: Services, caller: Caller) -> Pause:
    """Pause work. New runs and messages are accepted and queued, and calls in flight finish."""
    return await services.stores.controls.create_pause(caller, "")


@routes.post(*get_org_and_workspace_paths("/resume"), role="admin")
async def resume(services: Services, caller: Caller) -> None:
    """Remove the pause at this level, so that queued work continues."""
    await services.stores.controls.delete_pause(caller, "")


@routes.post(f"{ORG}/apps/{{app_id}}/pause", role="admin")
async def pause_app(services: Services, caller: Caller, app_id: AppId) -> Pause:
    """Pause an app. Tool calls to it wait, in every workspace."""
    return await services.stores.controls.create_pause(caller, app_id)


@routes.post(f"{ORG}/apps/{{app_id}}/resume", role="admin")
async def resume_app(services: Services, caller: Caller, app_id: AppId) -> None:
    """Resume a paused app, so that waiting tool calls continue."""
    await services.stores.controls.delete_pause(caller, app_id)


@routes.get(*get_org_and_workspace_paths("/dead-jobs"), role="viewer")
async def list_dead_jobs(services: Services, caller: Caller, query: PageQuery) -> Page[DeadJob]:
    """List the jobs that were dead-lettered after repeated failures."""
    return await services.stores.dead_jobs.list_dead_jobs(caller.scope, query)


@routes.post(*get_org_and_workspace_paths("/dead-jobs/{job_id}/requeue"), role="admin")
async def requeue_dead_job(services: Services, caller: Caller, job_id: str) -> None:
    """Queue a dead job for another attempt."""
    await services.stores.dead_jobs.requeue_job(caller, job_id)


@routes.delete(*get_org_and_workspace_paths("/dead-jobs/{job_id}"), role="admin")
async def discard_dead_job(services: Services, caller: Caller, job_id: str) -> None:
    """Discard a dead job without running it."""
    await services.stores.dead_jobs.discard_job(caller, job_id)
