"""The discovery job: lists an installation's tools when it is created, and then periodically."""

import trio

from zupflow.core.errors import NotFound, UnavailableError
from zupflow.core.ids import InstallationId
from zupflow.core.jobs import get_recheck_seconds
from zupflow.core.tools.apps import ToolDefinition
from zupflow.ports.tools import ToolServerError
from zupflow.services.context import Services
from zupflow_actors.runtime.job_context import (
    JobContext,
    JobDone,
    JobResult,
    Reschedule,
    Retry,
    Suspended,
)
from zupflow_actors.tools.app_executor import list_tools
from zupflow_actors.tools.installation import InstallationActor, InstallationActors

_MAX_QUICK_RETRIES = 8


async def discover_tools(
    services: Services, installations: InstallationActors, job_context: JobContext
) -> JobResult:
    """List the tools of the job's installation, and record them or the failure."""
    stores, scope = services.stores, job_context.job.scope
    try:
        target = await stores.installations.get_target(scope, InstallationId(job_context.job.key))
    except NotFound:
        return JobDone()
    slots = installations.listing_slots
    ticket = job_context.get_ticket("listing", slots, lambda: slots.request_ticket(target.app.id))
    if not ticket.granted:
        waited_seconds = trio.current_time() - ticket.requested_at
        return Suspended((ticket,), get_recheck_seconds(waited_seconds, services.random.random()))
    listing = await _list_unless_closing(services, installations.get_actor(target))
    if listing is None:
        return Reschedule(0)
    if isinstance(listing, ToolServerError):
        installation, error = target.installation, listing
        await stores.installations.record_failure(
            scope, installation, error.reason, error.unauthorized
        )
        if error.transient and not error.unauthorized and job_context.attempts < _MAX_QUICK_RETRIES:
            return Retry("unreachable")
        return Reschedule(_compute_interval(services))
    await stores.tools.record_discovery(scope, target.installation, listing)
    return Reschedule(_compute_interval(services), progressed=True)


async def _list_unless_closing(
    services: Services, actor: InstallationActor
) -> list[ToolDefinition] | ToolServerError | None:
    """Return the listing or its error, or `None` at shutdown: a listing is safe to cancel."""
    listing: list[ToolDefinition] | ToolServerError | UnavailableError | None = None

    async def cancel_on_shutdown() -> None:
        await services.closing.wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(cancel_on_shutdown)
        try:
            listing = await list_tools(services, actor)
        except (ToolServerError, UnavailableError) as error:
            listing = error
        nursery.cancel_scope.cancel()
    if isinstance(listing, UnavailableError):
        raise listing  # Outside the nursery, so that it is not wrapped in an `ExceptionGroup`.
    return listing


def _compute_interval(services: Services) -> float:
    """Return `discovery_seconds` with jitter, so that listings do not stay synchronized."""
    return services.settings.discovery_seconds * (1 - services.random.random() / 5)
