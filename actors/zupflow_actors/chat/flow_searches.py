"""The job of a `search_knowledge` node, so that the conversation never waits for a provider."""

import msgspec

from zupflow.core.flows.handlers import Finished, Problem
from zupflow.core.flows.records import SearchTask
from zupflow.core.knowledge.records import SearchRequest
from zupflow.services.context import Services
from zupflow.services.knowledge.search import search_targets
from zupflow_actors.chat.flow_calls import find_waiting_session
from zupflow_actors.runtime.job_context import JobContext, JobDone, JobResult, Released

_BASE_DELETED = Problem(
    "knowledge_base_deleted", "The knowledge base was deleted. Publish the flow with another."
)


async def search_for_flow(services: Services, job_context: JobContext) -> JobResult:
    """Run the job's search, and resume its session with the passages."""
    job, sessions = job_context.job, services.stores.flow_sessions
    task = msgspec.json.decode(job.payload, type=SearchTask)
    if not (session := await find_waiting_session(services, job.scope, task)):
        return JobDone()
    search = task.search
    targets = await services.stores.search.find_targets(
        job.scope, [task.base_id], include_workspace=search.include_workspace
    )
    finished = Finished(problem=_BASE_DELETED)
    if task.base_id in {target.base.id for target in targets}:
        request = SearchRequest(search.query, search.limit, search.filter)
        results = await search_targets(services, job.scope, targets, request)
        finished = Finished(msgspec.to_builtins(results.data))
    await sessions.finish_call(job, session, finished)
    return Released()
