"""Routes for agents and their versions."""

from typing import TypeVar

from msgspec.structs import replace

from zupflow.api.framework.routing import Routes, get_org_and_workspace_paths
from zupflow.core.agents.records import Agent, AgentChange, NewAgent, Rollback
from zupflow.core.ids import AgentId
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.services.agents.output_schemas import validate_output_schema
from zupflow.services.context import Services
from zupflow.services.runs.run_context import validate_template

AgentT = TypeVar("AgentT", bound=Agent)

routes = Routes("agents")


@routes.post(*get_org_and_workspace_paths("/agents"), role="developer", status=201)
async def create_agent(services: Services, caller: Caller, body: NewAgent) -> Agent:
    """Create an agent. One that is created under the organization is shared by all workspaces."""
    await validate_template(services, caller.scope, body.context_template)
    await validate_output_schema(services, caller.scope, body.output_schema)
    return await services.stores.agents.create_agent(caller, body)


@routes.get(*get_org_and_workspace_paths("/agents"), role="viewer")
async def list_agents(services: Services, caller: Caller, query: PageQuery) -> Page[Agent]:
    """List agents. A workspace's list includes the shared ones."""
    return _redact_agent_page(caller, await services.stores.agents.list_agents(caller.scope, query))


@routes.get(*get_org_and_workspace_paths("/agents/{agent_id}"), role="viewer")
async def get_agent(services: Services, caller: Caller, agent_id: AgentId) -> Agent:
    """Return an agent. A workspace-limited key gets empty `instructions` for a shared agent."""
    return redact_agent(caller, await services.stores.agents.get_agent(caller.scope, agent_id))


@routes.patch(*get_org_and_workspace_paths("/agents/{agent_id}"), role="developer")
async def update_agent(
    services: Services, caller: Caller, agent_id: AgentId, body: AgentChange
) -> Agent:
    """Update an agent, which creates a new version. Existing runs keep their version."""
    await validate_change(services, caller, body)
    return await services.stores.agents.update_agent(caller, agent_id, body)


@routes.delete(*get_org_and_workspace_paths("/agents/{agent_id}"), role="developer")
async def delete_agent(services: Services, caller: Caller, agent_id: AgentId) -> None:
    """Delete an agent."""
    await services.stores.agents.delete_agent(caller, agent_id)


@routes.get(*get_org_and_workspace_paths("/agents/{agent_id}/versions"), role="viewer")
async def list_agent_versions(
    services: Services, caller: Caller, agent_id: AgentId, query: PageQuery
) -> Page[Agent]:
    """List an agent's versions, newest first."""
    page = await services.stores.agents.list_versions(caller.scope, agent_id, query)
    if page.data and not caller.can_inspect(page.data[0].workspace_id):
        live = await services.stores.agents.get_agent(caller.scope, agent_id)
        page.data[:] = [
            agent
            for agent in page.data
            if agent.version <= live.version and agent.version != live.draft_version
        ]
    return _redact_agent_page(caller, page)


@routes.post(*get_org_and_workspace_paths("/agents/{agent_id}/rollback"), role="developer")
async def roll_back_agent(
    services: Services, caller: Caller, agent_id: AgentId, body: Rollback
) -> Agent:
    """Restore the settings and instructions of the agent's earlier `version`."""
    return await services.stores.agents.roll_back_agent(caller, agent_id, body.version)


async def validate_change(services: Services, caller: Caller, change: AgentChange) -> None:
    """Raise `ValidationError` if the template or the schema in `change` is invalid."""
    await validate_template(services, caller.scope, change.context_template or None)
    await validate_output_schema(services, caller.scope, change.output_schema)


def redact_agent(caller: Caller, agent: AgentT) -> AgentT:
    """Return `agent` without the fields that `caller` may not read."""
    if caller.can_inspect(agent.workspace_id):
        return agent
    return replace(agent, instructions="", context_template=None)


def _redact_agent_page(caller: Caller, page: Page[Agent]) -> Page[Agent]:
    return Page([redact_agent(caller, agent) for agent in page.data], page.next_cursor)
