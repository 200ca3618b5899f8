"""Routes for Connect settings, Connect links and OAuth clients."""

from zupflow.api.framework.proxies import get_base_url
from zupflow.api.framework.routing import ORG, WS, Routes
from zupflow.core.ids import AppId
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools.connect import (
    ConnectLink,
    ConnectLinkId,
    ConnectSettings,
    CreatedConnectLink,
    NewConnectLink,
    NewOAuthClient,
    OAuthClient,
)
from zupflow.services.context import Services
from zupflow.services.tools import connect, oauth_clients

routes = Routes("connect")
LINKS, SHARED_LINKS = f"{WS}/connect-links", f"{ORG}/connect-links"
LINK, SHARED_LINK = f"{LINKS}/{{link_id}}", f"{SHARED_LINKS}/{{link_id}}"
CLIENT = f"{ORG}/apps/{{app_id}}/oauth-client"


@routes.get(f"{ORG}/connect", role="viewer")
async def get_connect_settings(services: Services, caller: Caller) -> ConnectSettings:
    """Return the Connect settings, which list the allowed return URLs."""
    return await services.stores.connect.get_settings(caller.scope)


@routes.put(f"{ORG}/connect", role="admin")
async def set_connect_settings(
    services: Services, caller: Caller, body: ConnectSettings
) -> ConnectSettings:
    """Replace the Connect settings. A link's `return_url` must equal one of `return_urls`."""
    return await services.stores.connect.save_settings(caller, body)


@routes.post(LINKS, role="developer", status=201)
@routes.post(SHARED_LINKS, role="admin", status=201)
async def create_connect_link(
    services: Services, caller: Caller, body: NewConnectLink
) -> CreatedConnectLink:
    """Create a single-use Connect link. Only this response contains its `url`.

    Create the link for a shared app under the organization.
    """
    return await connect.create_link(services, caller, body, get_base_url(services))


@routes.get(LINKS, SHARED_LINKS, role="viewer")
async def list_connect_links(
    services: Services, caller: Caller, query: PageQuery
) -> Page[ConnectLink]:
    """List Connect links, without their URLs."""
    return await services.stores.connect.list_links(caller.scope, query)


@routes.get(LINK, SHARED_LINK, role="viewer")
async def get_connect_link(
    services: Services, caller: Caller, link_id: ConnectLinkId
) -> ConnectLink:
    """Return a Connect link and its status, without its URL."""
    return await services.stores.connect.get_link(caller.scope, link_id)


@routes.delete(LINK, role="developer")
@routes.delete(SHARED_LINK, role="admin")
async def revoke_connect_link(services: Services, caller: Caller, link_id: ConnectLinkId) -> None:
    """Revoke a Connect link, so that it can no longer be used."""
    await services.stores.connect.revoke_link(caller, link_id)


@routes.get(CLIENT, role="viewer")
async def get_oauth_client(services: Services, caller: Caller, app_id: AppId) -> OAuthClient:
    """Return the app's OAuth client, without its secret."""
    return await oauth_clients.get_client(services, caller.scope, app_id)


@routes.put(CLIENT, role="admin")
async def set_oauth_client(
    services: Services, caller: Caller, app_id: AppId, body: NewOAuthClient
) -> OAuthClient:
    """Replace the app's OAuth client, including its secret. An `mcp_oauth` app rarely needs one."""
    return await oauth_clients.configure_client(services, caller, app_id, body)


@routes.delete(CLIENT, role="admin")
async def delete_oauth_client(services: Services, caller: Caller, app_id: AppId) -> None:
    """Delete the OAuth client that was configured for the app."""
    await services.stores.oauth_clients.delete_configured_client(caller, app_id)
