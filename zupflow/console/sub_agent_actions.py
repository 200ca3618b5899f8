"""The form actions that edit an agent's sub-agents. Each saves a new version of the agent."""

import msgspec

from zupflow.api import agents
from zupflow.console.forms import read_form
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult
from zupflow.core.agents.sub_agents import SubAgent
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec


async def add_sub_agent(context: RequestContext, agent_id: str) -> ActionResult:
    """Append the posted sub-agent to those of `agent_id`."""
    current, added = await _load_sub_agents(context, agent_id), _read_sub_agent(context)
    if any(item.name == added.name for item in current):
        raise ValidationError.from_field("name", "Another sub-agent has this name.")
    await _save_sub_agents(context, agent_id, [*current, added])
    return ActionResult("The sub-agent is added.")


async def update_sub_agent(context: RequestContext, agent_id: str) -> ActionResult:
    """Replace the sub-agent of `agent_id` that has the posted name."""
    current, edited = await _load_sub_agents(context, agent_id), _read_sub_agent(context)
    sub_agents = [edited if item.name == edited.name else item for item in current]
    await _save_sub_agents(context, agent_id, sub_agents)
    return ActionResult("The sub-agent is saved.")


async def remove_sub_agent(context: RequestContext, agent_id: str) -> ActionResult:
    """Remove the sub-agent of `agent_id` that has the posted name."""
    current, name = await _load_sub_agents(context, agent_id), context.submission.get("name")
    await _save_sub_agents(context, agent_id, [item for item in current if item.name != name])
    return ActionResult("The sub-agent is removed.")


def _read_sub_agent(context: RequestContext) -> SubAgent:
    fields = read_form(context.submission, SubAgent) | {"agent_id": context.submission.get("agent")}
    return json_codec.convert(fields, SubAgent, from_text=True)


async def _load_sub_agents(context: RequestContext, agent_id: str) -> list[SubAgent]:
    return (await context.call(agents.get_agent, agent_id=agent_id)).sub_agents


async def _save_sub_agents(
    context: RequestContext, agent_id: str, sub_agents: list[SubAgent]
) -> None:
    body = {"sub_agents": msgspec.to_builtins(sub_agents)}
    await context.call(
        agents.update_agent, within=context.target_scope, body=body, agent_id=agent_id
    )
