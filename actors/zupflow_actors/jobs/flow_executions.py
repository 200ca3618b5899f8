"""The job that advances flow sessions without a contact."""

from zupflow.core.errors import StaleRevisionError
from zupflow.core.flows.executions import ExecutionStep
from zupflow.services.context import Services
from zupflow.services.flows.executions import advance_execution
from zupflow_actors.runtime.job_context import JobContext, JobResult, Paused, Released, Retry


async def run_execution_step(services: Services, job_context: JobContext) -> JobResult:
    """Commit one step of the job's execution. The commit releases the job."""
    job, store = job_context.job, services.stores.flow_executions
    state = await store.load_state(job)
    if state.paused:
        return Paused()
    step = ExecutionStep(job.scope, services.ids, state)
    await advance_execution(services, step, job.key)
    try:
        await store.commit_step(job, step)
    except StaleRevisionError:
        return Retry("contended")
    return Released()
