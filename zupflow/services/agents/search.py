"""Finding agents by name."""

from collections import defaultdict

from zupflow.core import limits
from zupflow.core.agents.records import Agent
from zupflow.core.records import PageQuery
from zupflow.core.scope import Scope
from zupflow.services.context import Services

MAX_LISTED_AGENTS = 1000


async def search_agents(
    services: Services, scope: Scope, search_text: str, limit: int
) -> list[Agent]:
    """Return up to `limit` agents visible in `scope` that match `search_text`, newest first."""
    agents: list[Agent] = []
    query = PageQuery(limit=limits.MAX_PAGE_SIZE, q=search_text)
    while len(agents) < limit:
        page = await services.stores.agents.list_agents(scope, query)
        agents += page.data
        if not page.next_cursor:
            break
        query.cursor = page.next_cursor
    return agents[:limit]


async def index_agents_by_name(services: Services, scope: Scope) -> dict[str, Agent]:
    """Return the agents of `scope`, keyed by name, or by ID if the name does not address them."""
    groups: dict[str, list[Agent]] = defaultdict(list)
    for agent in await search_agents(services, scope, "", MAX_LISTED_AGENTS):
        groups[agent.name.strip().casefold()].append(agent)
    index: dict[str, Agent] = {}
    for group in groups.values():
        preferred = [agent for agent in group if agent.workspace_id] or group
        index |= {agent.name if preferred == [agent] else agent.id: agent for agent in group}
    return dict(sorted(index.items()))
