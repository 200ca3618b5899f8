"""Routes for the organization, its workspaces and the audit log."""

from msgspec import UNSET
from msgspec.structs import replace

from zupflow.api.framework.routing import ORG, WS, Routes, get_org_and_workspace_paths
from zupflow.core.ids import WorkspaceId
from zupflow.core.records import Page
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.tenants import (
    AuditEntry,
    AuditQuery,
    NewWorkspace,
    Organization,
    OrganizationChange,
    Workspace,
    WorkspaceChange,
    WorkspaceQuery,
)
from zupflow.services.context import Services

routes = Routes("tenants")


@routes.get(ORG, role="viewer")
async def get_organization(services: Services, caller: Caller) -> Organization:
    """Return the organization."""
    return await services.stores.organizations.get_organization(caller.scope)


@routes.patch(ORG, role="admin")
async def update_organization(
    services: Services, caller: Caller, body: OrganizationChange
) -> Organization:
    """Update the fields of the organization that the body contains."""
    return await services.stores.organizations.update_organization(caller, body)


@routes.post(f"{ORG}/workspaces", role="developer", status=201)
async def create_workspace(services: Services, caller: Caller, body: NewWorkspace) -> Workspace:
    """Create a workspace in the caller's environment."""
    return await services.stores.workspaces.create_workspace(caller, body)


@routes.get(f"{ORG}/workspaces", role="any")
async def list_workspaces(
    services: Services, caller: Caller, query: WorkspaceQuery
) -> Page[Workspace]:
    """List the workspaces of the caller's environment."""
    return await services.stores.workspaces.list_workspaces(caller.scope, query)


@routes.get(WS, role="any")
async def get_workspace(services: Services, caller: Caller) -> Workspace:
    """Return a workspace."""
    return await services.stores.workspaces.get_workspace(caller.scope)


@routes.patch(WS, role="developer")
async def update_workspace(services: Services, caller: Caller, body: WorkspaceChange) -> Workspace:
    """Update a workspace. A workspace-limited key cannot change `external_id`."""
    if body.external_id is not UNSET:
        # Shared apps rely on `external_id` to identify the calling customer.
        caller.require_unconfined("change its external_id")
    return await services.stores.workspaces.update_workspace(caller, body)


@routes.delete(WS, role="admin")
async def delete_workspace(services: Services, caller: Caller, workspace_id: WorkspaceId) -> None:
    """Delete a workspace and stop its work immediately. Its data is then erased permanently."""
    caller.require_unconfined("delete it")
    # Use the environment's scope, because the workspace's audit log is erased with it.
    await services.stores.workspaces.delete_workspace(
        replace(caller, scope=caller.scope.shared), workspace_id
    )


@routes.get(*get_org_and_workspace_paths("/audit"), role="admin")
async def search_audit(services: Services, caller: Caller, query: AuditQuery) -> Page[AuditEntry]:
    """Search the audit log. A workspace-limited key can neither see nor search actors' names."""
    return await services.stores.audit.list_entries(
        caller.scope, query, with_names=not caller.confined
    )
