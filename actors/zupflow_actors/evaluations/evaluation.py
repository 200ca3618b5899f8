"""The job of an evaluation. The end of each of its runs wakes it."""

import trio

from zupflow.core.evaluations.records import Evaluation
from zupflow.ports.stores.evaluations import UngradedRun
from zupflow.services.context import Services
from zupflow.services.evaluations.grading import grade_run
from zupflow_actors.runtime.job_context import JobContext, JobResult, Paused, Released, Reschedule


async def advance_evaluation(services: Services, job_context: JobContext) -> JobResult:
    """Grade the runs that have ended, start further ones, and release the job."""
    job, store = job_context.job, services.stores.evaluation_jobs
    evaluation, ungraded_runs = await store.load_ungraded_runs(job)
    if evaluation and await services.stores.controls.is_paused(job.scope):
        return Paused()

    async def grade_and_save(evaluation: Evaluation, ungraded: UngradedRun) -> None:
        await store.save_grade(job, await grade_run(services, job.scope, evaluation, ungraded))

    async with trio.open_nursery() as nursery:
        for ungraded in ungraded_runs:
            assert evaluation
            nursery.start_soon(grade_and_save, evaluation, ungraded)
    while not job_context.is_stopping:
        if not await store.advance_evaluation(job):
            return Released()
    return Reschedule(0)
