"""The `sub_agents` of a manifest's agents, which refer to other agents by name."""

from collections.abc import Mapping
from graphlib import TopologicalSorter
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import FieldInfo

from zupflow.core.agents import sub_agents
from zupflow.core.agents.sub_agents import SubAgent
from zupflow.core.errors import ValidationError
from zupflow.core.records import ApiInput, Key, Name, build_record
from zupflow.manifests.entries import ManifestEntry


class ManifestSubAgent(ApiInput):
    """A `SubAgent` with the manifest's name of its `agent` in place of an id."""

    agent: Name
    name: Key
    description: sub_agents.Description = ""
    mode: Literal["call", "handoff"] = "call"


SUB_AGENTS_FIELD = FieldInfo(
    "sub_agents",
    "sub_agents",
    Annotated[list[ManifestSubAgent], Meta(max_length=sub_agents.MAX_SUB_AGENTS)],
    default_factory=list,
)


def list_agent_names(entry: ManifestEntry | None) -> list[str]:
    """Return the manifest's names of the sub-agents of `entry`."""
    return [item.agent for item in entry.fields.get("sub_agents", ())] if entry else []


def validate_entry(entry: ManifestEntry, agents: Mapping[str, ManifestEntry]) -> None:
    """Raise `ValidationError` if the sub-agents of `entry` repeat a name or lead back to it."""
    sub_agents.validate_names([item.name for item in entry.fields.get("sub_agents", ())])
    if path := sub_agents.find_path(
        list_agent_names(entry), entry.name, lambda name: list_agent_names(agents.get(name))
    ):
        cycle = " → ".join([entry.name, *path])
        raise ValidationError.from_field("sub_agents", f"They form a cycle: {cycle}.")


def sort_agents(agents: Mapping[str, ManifestEntry]) -> dict[str, ManifestEntry]:
    """Return `agents` with each one after its sub-agents, and otherwise in the same order."""
    sorter = TopologicalSorter[str](dict.fromkeys(agents, ()))
    for name, entry in agents.items():
        sorter.add(name, *list_agent_names(entry))
    return {name: agents[name] for name in sorter.static_order()}


def resolve_sub_agents(
    items: list[ManifestSubAgent], ids: Mapping[tuple[str, str], str]
) -> list[SubAgent]:
    """Return `items` as the API takes them. `ids` is keyed by kind and name."""
    return [build_record(SubAgent, item, agent_id=ids["agent", item.agent]) for item in items]
