"""Routes for agents' drafts, rollouts and results, and for feedback on runs."""

from zupflow.api.agents import validate_change
from zupflow.api.framework.routing import WS, Routes, get_org_and_workspace_paths
from zupflow.core.agents.records import Agent, AgentChange
from zupflow.core.agents.releases import (
    AgentDraft,
    DraftPublication,
    RolloutChange,
    VersionResults,
)
from zupflow.core.feedback import Feedback, FeedbackId, FeedbackQuery, NewFeedback
from zupflow.core.ids import AgentId, RunId
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services

routes = Routes("releases")
_DRAFT_PATHS = get_org_and_workspace_paths("/agents/{agent_id}/draft")


@routes.get(*_DRAFT_PATHS, role="viewer")
async def get_agent_draft(services: Services, caller: Caller, agent_id: AgentId) -> AgentDraft:
    """Return an agent's draft."""
    draft = await services.stores.releases.get_draft(caller.scope, agent_id)
    if not draft.workspace_id:
        caller.require_unconfined("read the draft of a shared agent")
    return draft


@routes.patch(*_DRAFT_PATHS, role="developer")
async def update_agent_draft(
    services: Services, caller: Caller, agent_id: AgentId, body: AgentChange
) -> AgentDraft:
    """Create or update an agent's draft, as a new version that live traffic does not use."""
    await validate_change(services, caller, body)
    return await services.stores.releases.update_draft(caller, agent_id, body)


@routes.delete(*_DRAFT_PATHS, role="developer")
async def delete_agent_draft(services: Services, caller: Caller, agent_id: AgentId) -> None:
    """Discard an agent's draft, and end its rollout."""
    await services.stores.releases.delete_draft(caller, agent_id)


@routes.post(*get_org_and_workspace_paths("/agents/{agent_id}/publish"), role="developer")
async def publish_agent(
    services: Services, caller: Caller, agent_id: AgentId, body: DraftPublication
) -> Agent:
    """Make an agent's draft its live version, and end its rollout."""
    return await services.stores.releases.publish_draft(caller, agent_id, body)


@routes.post(*get_org_and_workspace_paths("/agents/{agent_id}/rollout"), role="developer")
async def set_agent_rollout(
    services: Services, caller: Caller, agent_id: AgentId, body: RolloutChange
) -> Agent:
    """Give `percent` of an agent's sessions its current draft. Later edits are not rolled out."""
    return await services.stores.releases.set_rollout(caller, agent_id, body)


@routes.get(*get_org_and_workspace_paths("/agents/{agent_id}/results"), role="viewer")
async def list_agent_results(
    services: Services, caller: Caller, agent_id: AgentId, query: PageQuery
) -> Page[VersionResults]:
    """List the outcomes, feedback and cost of each version of an agent that has run."""
    return await services.stores.releases.list_results(caller.scope, agent_id, query)


@routes.post(f"{WS}/runs/{{run_id}}/feedback", role="developer", status=201)
async def create_feedback(
    services: Services, caller: Caller, run_id: RunId, body: NewFeedback
) -> Feedback:
    """Rate a run. It replaces the same user's earlier rating of that run."""
    return await services.stores.feedback.save_feedback(caller, run_id, body)


@routes.get(f"{WS}/runs/{{run_id}}/feedback", role="viewer")
async def list_run_feedback(
    services: Services, caller: Caller, run_id: RunId, query: PageQuery
) -> Page[Feedback]:
    """List the ratings of a run."""
    return await services.stores.feedback.list_run_feedback(caller.scope, run_id, query)


@routes.get(*get_org_and_workspace_paths("/feedback"), role="viewer")
async def list_feedback(services: Services, caller: Caller, query: FeedbackQuery) -> Page[Feedback]:
    """List the ratings that match the query's filters."""
    return await services.stores.feedback.list_feedback(caller.scope, query)


@routes.get(f"{WS}/feedback/{{feedback_id}}", role="viewer")
async def get_feedback(services: Services, caller: Caller, feedback_id: FeedbackId) -> Feedback:
    """Return a rating."""
    return await services.stores.feedback.get_feedback(caller.scope, feedback_id)


@routes.delete(f"{WS}/feedback/{{feedback_id}}", role="developer")
async def delete_feedback(services: Services, caller: Caller, feedback_id: FeedbackId) -> None:
    """Withdraw a rating."""
    await services.stores.feedback.delete_feedback(caller, feedback_id)
