"""Webhook URLs that several bots share, as the phone numbers of one Meta app do."""

from collections.abc import Mapping

from zupflow import logs
from zupflow.services.chat import connections
from zupflow.services.chat.connection_cache import ResolvedConnection
from zupflow.services.context import Services


async def forward_deliveries(
    services: Services,
    receiver: ResolvedConnection,
    bot_id: str,
    headers: Mapping[str, str],
    body: bytes,
) -> None:
    """Store the deliveries for `bot_id` in a `body` that arrived at the URL of `receiver`.

    They go to one connection to `bot_id`, of any tenant, whose own secret must verify `headers`.
    Without such a connection they are dropped.
    """
    name = receiver.connection.provider
    provider = services.channels[name]
    store = services.stores.connections
    for public_hash in await store.list_bot_hashes(receiver.scope, name, bot_id):
        target = await services.connection_cache.get_by_hash(public_hash)
        if target and provider.verify(headers, body, target.secret):
            delivery = provider.read(body, target.connection.bot)
            deliveries = delivery if isinstance(delivery, tuple) else (delivery,)
            await connections.receive_deliveries(services, target, deliveries)
            return
    logs.warning("webhook.unknown_bot", connection_id=receiver.connection.id, bot_id=bot_id[:100])
