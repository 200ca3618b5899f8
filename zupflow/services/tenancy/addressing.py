"""Resolving the names that a path may contain in place of IDs."""

from zupflow.core.errors import NotFound, ValidationError
from zupflow.core.ids import AgentId, WorkspaceId, is_id
from zupflow.core.scope import Scope
from zupflow.services.context import Services

_MAX_LISTED_MATCHES = 5


async def resolve_workspace_id(
    services: Services, environments: list[Scope], external_id: str
) -> WorkspaceId:
    """Return the ID of the workspace that has `external_id` in one of `environments`.

    The result is not cached, because an `external_id` can move to another workspace.

    Raises:
        NotFound: No workspace has it.
        ValidationError: Workspaces of several organizations have it.
    """
    find_workspace_id = services.stores.workspaces.find_workspace_id
    matches = [
        workspace_id
        for scope in environments
        if (workspace_id := await find_workspace_id(scope, external_id))
    ]
    if not matches:
        raise NotFound("workspace", external_id)
    if len(matches) > 1:
        raise ValidationError.from_field(
            "workspace_id", "Several of your organizations use this external_id. Use an id."
        )
    return matches[0]


async def resolve_agent_id(
    services: Services, scope: Scope, id_or_name: str, field: str = "agent_id"
) -> AgentId:
    """Return `id_or_name` if it has the form of an ID, or else the ID of the agent of that name.

    Case and surrounding whitespace are ignored. A workspace's own agent hides a shared one.

    Raises:
        NotFound: No agent in `scope` has the name.
        ValidationError: Several agents have it. The error is reported for `field`.
    """
    if is_id(AgentId, id_or_name):
        return AgentId(id_or_name)
    matches = await services.stores.agents.find_agent_ids(scope, id_or_name)
    if not matches:
        raise NotFound("agent", id_or_name, scope)
    if len(matches) > 1:
        listed_ids = ", ".join(matches[:_MAX_LISTED_MATCHES])
        raise ValidationError.from_field(
            field, f"Several agents have this name. Use an id: {listed_ids}."
        )
    return matches[0]
