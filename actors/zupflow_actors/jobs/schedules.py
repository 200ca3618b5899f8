"""The job handler that fires a schedule."""

from zupflow.core.errors import Conflict, NotFound, RateLimited, ValidationError
from zupflow.services.context import Services
from zupflow_actors.runtime.job_context import JobContext, JobResult, Released


async def run_schedule_tick(services: Services, job_context: JobContext) -> JobResult:
    """Process the schedule's due tick. If its target cannot start, record the error instead."""
    try:
        await services.stores.schedules.process_tick(job_context.job)
    except (NotFound, Conflict, ValidationError, RateLimited) as error:
        await services.stores.schedules.process_tick(job_context.job, error)
    return Released()
