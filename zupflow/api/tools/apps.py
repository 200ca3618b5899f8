"""Routes for apps, their tools and tool policies, and their installations."""

from zupflow.api.framework.routing import ORG, WS, Routes, get_org_and_workspace_paths
from zupflow.core.ids import AppId, InstallationId
from zupflow.core.openapi.operations import AppDocument, AppOperation, AppOperationQuery
from zupflow.core.policy import ToolLevelsChange, ToolPolicy, find_rule_warnings
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools.apps import (
    App,
    AppChange,
    Installation,
    InstallationChange,
    NewApp,
    NewInstallation,
    Tool,
    ToolReview,
)
from zupflow.services.context import Services
from zupflow.services.tools import apps

routes = Routes("apps")
APP = f"{ORG}/apps/{{app_id}}"
INSTALLATION = f"{WS}/installations/{{installation_id}}"
SHARED_INSTALLATION = f"{ORG}/installations/{{installation_id}}"


@routes.post(f"{ORG}/apps", role="admin", status=201)
async def create_app(services: Services, caller: Caller, body: NewApp) -> App:
    """Register an MCP server, or a REST API with its OpenAPI document, as an app."""
    return await apps.create_app(services, caller, body)


@routes.get(f"{ORG}/apps", role="viewer")
async def list_apps(services: Services, caller: Caller, query: PageQuery) -> Page[App]:
    """List the organization's apps."""
    return await services.stores.apps.list_apps(caller.scope, query)


@routes.get(APP, role="viewer")
async def get_app(services: Services, caller: Caller, app_id: AppId) -> App:
    """Return an app."""
    return await services.stores.apps.get_app(caller.scope, app_id)


@routes.patch(APP, role="admin")
async def update_app(services: Services, caller: Caller, app_id: AppId, body: AppChange) -> App:
    """Update the fields of an app that the body contains."""
    return await apps.update_app(services, caller, app_id, body)


@routes.delete(APP, role="admin")
async def delete_app(services: Services, caller: Caller, app_id: AppId) -> None:
    """Delete an app."""
    await services.stores.apps.delete_app(caller, app_id)


@routes.get(f"{APP}/operations", role="viewer")
async def list_app_operations(
    services: Services, caller: Caller, app_id: AppId, query: AppOperationQuery
) -> Page[AppOperation]:
    """List the operations of an app's OpenAPI document, with a reason for each that is no tool."""
    return await services.stores.apps.list_operations(caller.scope, app_id, query)


@routes.get(f"{APP}/document", role="viewer")
async def get_app_document(services: Services, caller: Caller, app_id: AppId) -> AppDocument:
    """Return the OpenAPI document that was uploaded for an app."""
    return await services.stores.apps.get_document(caller.scope, app_id)


@routes.get(f"{APP}/tool-levels", role="viewer")
async def get_tool_levels(services: Services, caller: Caller, app_id: AppId) -> ToolPolicy:
    """Return the app's tool policy. `warnings` lists rules that cannot work with its tools."""
    policy = await services.stores.tool_policies.get_policy(caller.scope, app_id)
    return await _add_rule_warnings(services, caller, app_id, policy)


@routes.patch(f"{APP}/tool-levels", role="admin")
async def update_tool_levels(
    services: Services, caller: Caller, app_id: AppId, body: ToolLevelsChange
) -> ToolPolicy:
    """Set the levels of the named tools and keep the others. The default level is `approve`.

    A rule that cannot work with the app's current tools is saved, and listed in `warnings`.
    """
    policy = await services.stores.tool_policies.update_policy(caller, app_id, body)
    return await _add_rule_warnings(services, caller, app_id, policy)


async def _add_rule_warnings(
    services: Services, caller: Caller, app_id: AppId, policy: ToolPolicy
) -> ToolPolicy:
    if policy.rules:
        current = await services.stores.tools.get_current_tools(caller.scope, app_id)
        policy.warnings = find_rule_warnings(policy.rules, current.tools)
    return policy


@routes.get(f"{APP}/tools", role="viewer")
async def list_app_tools(
    services: Services, caller: Caller, app_id: AppId, query: PageQuery
) -> Page[Tool]:
    """List every tool definition that any of the app's installations has reported."""
    return await services.stores.tools.list_app_tools(caller.scope, app_id, query)


@routes.post(f"{APP}/tool-reviews", role="admin")
async def review_tool(services: Services, caller: Caller, app_id: AppId, body: ToolReview) -> Tool:
    """Accept the changed tool definition that has `hash`, for all installations."""
    return await services.stores.tools.review_tool(caller, app_id, body.hash)


@routes.post(f"{WS}/installations", role="developer", status=201)
async def create_installation(
    services: Services, caller: Caller, body: NewInstallation
) -> Installation:
    """Install an app in the workspace."""
    return await apps.create_installation(services, caller, body)


@routes.get(*get_org_and_workspace_paths("/installations"), role="viewer")
async def list_installations(
    services: Services, caller: Caller, query: PageQuery
) -> Page[Installation]:
    """List app installations."""
    return await services.stores.installations.list_installations(caller.scope, query)


@routes.get(INSTALLATION, SHARED_INSTALLATION, role="viewer")
async def get_installation(
    services: Services, caller: Caller, installation_id: InstallationId
) -> Installation:
    """Return an installation and its status."""
    return await services.stores.installations.get_installation(caller.scope, installation_id)


@routes.patch(INSTALLATION, role="developer")
async def update_installation(
    services: Services, caller: Caller, installation_id: InstallationId, body: InstallationChange
) -> Installation:
    """Update the fields of an installation that the body contains."""
    return await apps.update_installation(services, caller, installation_id, body)


@routes.delete(INSTALLATION, role="developer")
async def delete_installation(
    services: Services, caller: Caller, installation_id: InstallationId
) -> None:
    """Remove an installation from the workspace."""
    await services.stores.installations.delete_installation(caller, installation_id)


@routes.get(f"{INSTALLATION}/tools", f"{SHARED_INSTALLATION}/tools", role="viewer")
async def list_installation_tools(
    services: Services, caller: Caller, installation_id: InstallationId, query: PageQuery
) -> Page[Tool]:
    """List the tools that an installation provides."""
    return await services.stores.tools.list_installation_tools(caller.scope, installation_id, query)


@routes.post(
    f"{INSTALLATION}/discover", f"{SHARED_INSTALLATION}/discover", role="developer", status=202
)
async def discover_tools(
    services: Services, caller: Caller, installation_id: InstallationId
) -> Installation:
    """Queue a refresh of the installation's tool list, ahead of the periodic one."""
    return await services.stores.installations.request_discovery(caller, installation_id)
