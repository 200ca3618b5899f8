"""Queries on the graph that the current versions of agents form through their sub-agents."""

from functools import cache, partial

from zupflow.adapters.sql.engine.records import IN_SCOPE_OR_SHARED, with_shared
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.tables import AGENTS
from zupflow.core.agents import sub_agents
from zupflow.core.agents.records import Agent
from zupflow.core.errors import ValidationError
from zupflow.core.scope import Scope

SELECT_VERSION = (
    f"SELECT body FROM agent_versions WHERE agent_id = ? AND version = ? AND {IN_SCOPE_OR_SHARED}"
)


def validate_sub_agents(tx: Transaction, scope: Scope, agent: Agent) -> None:
    """Validate the sub-agents of `agent`, which is about to become current in `scope`.

    Raises:
        NotFound: A new sub-agent does not exist in `scope`. One that was deleted may stay listed.
        ValidationError: A name is repeated, or a sub-agent leads back to `agent`.
    """
    sub_agents.validate_names([sub_agent.name for sub_agent in agent.sub_agents])
    list_successors = cache(partial(_list_sub_agent_ids, tx, scope))
    for sub_agent in agent.sub_agents:
        if sub_agent.agent_id not in list_successors(agent.id):
            AGENTS.get(tx, scope, sub_agent.agent_id, with_shared)
    start_ids = [sub_agent.agent_id for sub_agent in agent.sub_agents]
    if path := sub_agents.find_path(start_ids, agent.id, list_successors):
        names = [AGENTS.get(tx, scope, agent_id, with_shared).name for agent_id in path[:-1]]
        cycle = " → ".join([agent.name, *names, agent.name])
        raise ValidationError.from_field("sub_agents", f"They form a cycle: {cycle}.")


def find_handoff_target(
    tx: Transaction, scope: Scope, agent_id: str, target_id: str
) -> Agent | None:
    """Return the agent `target_id` if it exists, and handoffs still lead to it from `agent_id`."""
    if not sub_agents.find_path([agent_id], target_id, partial(_list_handoff_ids, tx, scope)):
        return None
    return AGENTS.find(tx, scope, target_id, with_shared)


def _list_handoff_ids(tx: Transaction, scope: Scope, agent_id: str) -> list[str]:
    """Return the handoff targets of the live version of `agent_id`, and of a rolled-out one."""
    agent = AGENTS.find(tx, scope, agent_id, with_shared)
    items = [*agent.sub_agents] if agent else []
    if agent and agent.rollout:
        body = tx.fetch_value(SELECT_VERSION, (agent_id, agent.rollout.version, *scope.row))
        items += AGENTS.decode(body).sub_agents
    return [item.agent_id for item in items if item.mode == "handoff"]


def _list_sub_agent_ids(tx: Transaction, scope: Scope, agent_id: str) -> list[str]:
    agent = AGENTS.find(tx, scope, agent_id, with_shared)
    return [item.agent_id for item in agent.sub_agents] if agent else []
