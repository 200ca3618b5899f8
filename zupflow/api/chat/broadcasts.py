"""Routes for broadcasts."""

from zupflow.api.framework.routing import WS, Routes
from zupflow.core.broadcasts.recipients import BroadcastRecipient, RecipientQuery
from zupflow.core.broadcasts.records import (
    Broadcast,
    BroadcastChange,
    BroadcastId,
    BroadcastPreview,
    BroadcastQuery,
    NewBroadcast,
    NewTestBroadcast,
)
from zupflow.core.records import Page, apply_patch
from zupflow.core.tenancy.access import Caller
from zupflow.services.broadcasts import audiences
from zupflow.services.context import Services

routes = Routes("broadcasts")
BROADCASTS = f"{WS}/broadcasts"
BROADCAST = f"{BROADCASTS}/{{broadcast_id}}"


@routes.post(BROADCASTS, role="developer", status=201)
async def create_broadcast(services: Services, caller: Caller, body: NewBroadcast) -> Broadcast:
    """Send a text, a flow or a template to a connection's contacts, now or at `send_at`."""
    await audiences.validate_broadcast(services, caller.scope, body)
    return await services.stores.broadcasts.create_broadcast(caller, body)


@routes.post(f"{BROADCASTS}/test", role="developer", status=201)
async def send_test_broadcast(
    services: Services, caller: Caller, body: NewTestBroadcast
) -> Broadcast:
    """Send a broadcast's content to one contact, as a broadcast with `is_test`."""
    await audiences.validate_broadcast(services, caller.scope, body)
    return await services.stores.broadcasts.create_broadcast(caller, body)


@routes.post(f"{BROADCASTS}/preview", role="viewer")
async def preview_broadcast(
    services: Services, caller: Caller, body: NewBroadcast
) -> BroadcastPreview:
    """Count a broadcast's recipients and render samples of its content. Nothing is sent."""
    return await audiences.preview_broadcast(services, caller.scope, body)


@routes.get(BROADCASTS, role="viewer")
async def list_broadcasts(
    services: Services, caller: Caller, query: BroadcastQuery
) -> Page[Broadcast]:
    """List broadcasts."""
    return await services.stores.broadcasts.list_broadcasts(caller.scope, query)


@routes.get(BROADCAST, role="viewer")
async def get_broadcast(services: Services, caller: Caller, broadcast_id: BroadcastId) -> Broadcast:
    """Return a broadcast with its current counts."""
    return await services.stores.broadcasts.get_broadcast(caller.scope, broadcast_id)


@routes.get(f"{BROADCAST}/recipients", role="viewer")
async def list_broadcast_recipients(
    services: Services, caller: Caller, broadcast_id: BroadcastId, query: RecipientQuery
) -> Page[BroadcastRecipient]:
    """List a broadcast's recipients, each with its status and the reason for it."""
    return await services.stores.broadcasts.list_recipients(caller.scope, broadcast_id, query)


@routes.patch(BROADCAST, role="developer")
async def update_broadcast(
    services: Services, caller: Caller, broadcast_id: BroadcastId, body: BroadcastChange
) -> Broadcast:
    """Update a broadcast. Once it has started, only its name can change."""
    store = services.stores.broadcasts
    broadcast = await store.get_broadcast(caller.scope, broadcast_id)
    if (changed := apply_patch(broadcast, body)).text != broadcast.text:
        await audiences.validate_broadcast(services, caller.scope, changed)
    return await store.update_broadcast(caller, broadcast_id, body)


@routes.post(f"{BROADCAST}/pause", role="developer")
async def pause_broadcast(
    services: Services, caller: Caller, broadcast_id: BroadcastId
) -> Broadcast:
    """Stop sending a broadcast until it is resumed."""
    return await services.stores.broadcasts.pause_broadcast(caller, broadcast_id)


@routes.post(f"{BROADCAST}/resume", role="developer")
async def resume_broadcast(
    services: Services, caller: Caller, broadcast_id: BroadcastId
) -> Broadcast:
    """Continue a paused broadcast."""
    return await services.stores.broadcasts.resume_broadcast(caller, broadcast_id)


@routes.post(f"{BROADCAST}/cancel", role="developer")
async def cancel_broadcast(
    services: Services, caller: Caller, broadcast_id: BroadcastId
) -> Broadcast:
    """End a broadcast. Its remaining recipients receive nothing."""
    return await services.stores.broadcasts.cancel_broadcast(caller, broadcast_id)


@routes.delete(BROADCAST, role="developer")
async def delete_broadcast(services: Services, caller: Caller, broadcast_id: BroadcastId) -> None:
    """Stop and delete a broadcast. Its messages remain in the contacts' transcripts."""
    await services.stores.broadcasts.delete_broadcast(caller, broadcast_id)
