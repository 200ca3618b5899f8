"""Routes for chat connections and web chat tokens."""

from msgspec.structs import replace

from zupflow.api.framework.proxies import get_base_url
from zupflow.api.framework.routing import WS, Routes
from zupflow.core.chat.connection_warnings import ConnectionWarning
from zupflow.core.chat.connections import Connection, ConnectionChange, ConnectionId, NewConnection
from zupflow.core.chat.message_templates import TemplateDefinition
from zupflow.core.chat.providers import ChannelProviderSpec
from zupflow.core.chat.web_chat import ChatToken, NewChatToken
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.services.chat import (
    connection_warnings,
    connections,
    message_templates,
    providers,
    web_chat,
)
from zupflow.services.context import Services

routes = Routes("connections")
CONNECTION = f"{WS}/connections/{{connection_id}}"


@routes.get(f"{WS}/channel-providers", role="viewer")
async def list_channel_providers(services: Services) -> Page[ChannelProviderSpec]:
    """The values that a new connection's `provider` can have, with the credentials of each."""
    return Page(providers.list_provider_specs(services.channels))


@routes.post(f"{WS}/connections", role="developer", status=201)
async def create_connection(services: Services, caller: Caller, body: NewConnection) -> Connection:
    """Create a chat connection. A bot token is first verified with the provider."""
    return _add_public_urls(services, await connections.create_connection(services, caller, body))


@routes.get(f"{WS}/connections", role="viewer")
async def list_connections(
    services: Services, caller: Caller, query: PageQuery
) -> Page[Connection]:
    """List the workspace's chat connections."""
    page = await services.stores.connections.list_connections(caller.scope, query)
    return Page(
        [_add_public_urls(services, connection) for connection in page.data], page.next_cursor
    )


@routes.get(CONNECTION, role="viewer")
async def get_connection(
    services: Services, caller: Caller, connection_id: ConnectionId
) -> Connection:
    """Return a chat connection, with its status and public URLs."""
    return _add_public_urls(
        services, await services.stores.connections.get_connection(caller.scope, connection_id)
    )


@routes.get(f"{CONNECTION}/warnings", role="viewer")
async def list_connection_warnings(
    services: Services, caller: Caller, connection_id: ConnectionId
) -> Page[ConnectionWarning]:
    """List reasons why an `active` connection may not reply, such as an unpublished flow."""
    connection = await services.stores.connections.get_connection(caller.scope, connection_id)
    return Page(await connection_warnings.list_warnings(services, caller.scope, connection))


@routes.get(f"{CONNECTION}/templates", role="any")
async def list_connection_templates(
    services: Services, caller: Caller, connection_id: ConnectionId
) -> Page[TemplateDefinition]:
    """List a WhatsApp connection's message templates, as Meta has them. Others have none."""
    return Page(await message_templates.list_templates(services, caller.scope, connection_id))


@routes.patch(CONNECTION, role="developer")
async def update_connection(
    services: Services, caller: Caller, connection_id: ConnectionId, body: ConnectionChange
) -> Connection:
    """Update the fields of a chat connection that the body contains."""
    return _add_public_urls(
        services, await connections.update_connection(services, caller, connection_id, body)
    )


@routes.post(f"{CONNECTION}/rotate", role="developer")
async def rotate_connection_webhook(
    services: Services, caller: Caller, connection_id: ConnectionId
) -> Connection:
    """Generate a new `webhook_url`. The old one stops working immediately."""
    public_hash = services.connection_cache.generate_public_hash()
    rotated = await services.stores.connections.rotate_public_hash(
        caller, connection_id, public_hash
    )
    return _add_public_urls(services, rotated)


@routes.post(f"{CONNECTION}/tokens", role="developer", status=201)
async def create_chat_token(
    services: Services, caller: Caller, connection_id: ConnectionId, body: NewChatToken
) -> ChatToken:
    """Create a browser token that opens only one user's conversation on a web connection."""
    connection = await services.stores.connections.get_connection(caller.scope, connection_id)
    if connection.approvers_decide_shared and str(body.user) in connection.approvers:
        caller.require_unconfined("sign in as somebody who approves calls to shared apps")
    return web_chat.create_user_token(services, connection, body, get_base_url(services))


@routes.delete(CONNECTION, role="developer")
async def delete_connection(
    services: Services, caller: Caller, connection_id: ConnectionId
) -> None:
    """Delete a connection, and erase its contacts with their conversations and runs."""
    await connections.delete_connection(services, caller, connection_id)


def _add_public_urls(services: Services, connection: Connection) -> Connection:
    if connection.posts_replies:
        return replace(connection, webhook_url=get_base_url(services) + connection.webhook_path)
    chat_url = get_base_url(services) + connection.chat_path
    return replace(connection, chat_url=chat_url, webhook_url=f"{chat_url}/messages")
