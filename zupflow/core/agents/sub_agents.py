"""Sub-agents: the other agents that an agent may call or hand its session to."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from msgspec import Meta

from zupflow.core.errors import ValidationError
from zupflow.core.ids import AgentId
from zupflow.core.records import ApiInput, Key

MAX_SUB_AGENTS = 32
Description = Annotated[str, Meta(max_length=4000)]


class SubAgent(ApiInput):
    agent_id: AgentId
    name: Key  # The name of its tool ends with this.
    description: Description = ""  # tells the model when to use it
    mode: Literal["call", "handoff"] = "call"


SubAgents = Annotated[list[SubAgent], Meta(max_length=MAX_SUB_AGENTS)]


def validate_names(names: Sequence[str]) -> None:
    """Raise `ValidationError` if `names`, those of one agent's sub-agents, has a duplicate."""
    for index, name in enumerate(names):
        if name in names[:index]:
            message = f"An earlier sub-agent is also named {name}."
            raise ValidationError.from_field(f"sub_agents[{index}].name", message)


def find_path(
    start_ids: Sequence[str], target_id: str, list_successors: Callable[[str], Sequence[str]]
) -> list[str] | None:
    """Return the agent ids on a shortest path from one of `start_ids` to `target_id`, or None."""
    paths, visited_ids = deque([agent_id] for agent_id in start_ids), set(start_ids)
    while paths:
        path = paths.popleft()
        if path[-1] == target_id:
            return path
        for agent_id in list_successors(path[-1]):
            if agent_id not in visited_ids:
                visited_ids.add(agent_id)
                paths.append([*path, agent_id])
    return None
