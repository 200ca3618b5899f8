"""The route that receives webhook deliveries from chat providers."""

from quart import Request, Response, request

from zupflow.api.framework.routing import Routes, build_json_response, read_body
from zupflow.core.chat.channels import Bot, Challenge, OtherBot
from zupflow.core.errors import Forbidden, NotFound, Unauthenticated
from zupflow.services.chat import channel_apps, connections, providers, shared_webhooks
from zupflow.services.context import Services

routes = Routes("ingress")


@routes.post("/webhook/{channel}/{public_hash}", role=None)
async def receive_delivery(services: Services, channel: str, public_hash: str) -> Response:
    """Receive a provider's signed delivery. It is acknowledged after it has been committed."""
    resolved_connection, provider = (
        await services.connection_cache.get_by_hash(public_hash),
        services.channels.get(channel),
    )
    if (
        not resolved_connection
        and provider
        and channel_apps.is_awaiting_install(services, public_hash)
    ):
        # A new app's URL is challenged before its secret is known. The echo discloses nothing.
        unverified_body = await read_body(request)
        unverified_delivery = provider.read(unverified_body, Bot("", ""))
        if isinstance(unverified_delivery, Challenge):
            return build_json_response({"challenge": unverified_delivery.challenge})
    if (
        not resolved_connection
        or not provider
        or resolved_connection.connection.provider != channel
    ):
        raise NotFound("webhook")
    http_request: Request = request._get_current_object()  # type: ignore[attr-defined]
    headers = {name: http_request.headers.get(name, "") for name in provider.signature_headers}
    body = await read_body(http_request)
    if not provider.is_fresh(headers, services.clock.now()):
        raise Unauthenticated("The delivery's timestamp is missing, or is not close to now.")
    if not provider.verify(headers, body, resolved_connection.secret):
        raise Unauthenticated("The signature is wrong. Check the connection's signing secret.")
    delivery = provider.read(body, resolved_connection.connection.bot)
    if isinstance(delivery, Challenge):
        return build_json_response({"challenge": delivery.challenge})
    deliveries = delivery if isinstance(delivery, tuple) else (delivery,)
    services.delivery_bursts.begin_delivery(resolved_connection.scope)
    try:
        await connections.receive_deliveries(services, resolved_connection, deliveries)
        for delivery in deliveries:
            if isinstance(delivery, OtherBot):
                await shared_webhooks.forward_deliveries(
                    services, resolved_connection, delivery.bot_id, headers, body
                )
    finally:
        services.delivery_bursts.end_delivery(resolved_connection.scope)
    return Response(b"")


@routes.get("/webhook/{channel}/{public_hash}", role=None)
async def answer_webhook_handshake(services: Services, channel: str, public_hash: str) -> Response:
    """The request with which some providers verify a webhook URL before they deliver to it."""
    resolved_connection = await services.connection_cache.get_by_hash(public_hash)
    provider = services.channels.get(channel)
    if (
        not resolved_connection
        or not provider
        or resolved_connection.connection.provider != channel
        or not providers.build_provider_spec(channel, provider).has_handshake
    ):
        raise NotFound("webhook")
    text = provider.answer_handshake(request.args.to_dict(), resolved_connection.secret)
    if text is None:
        raise Forbidden("The handshake was rejected. Check the connection's credentials.")
    return Response(text, content_type="text/plain", headers={"X-Content-Type-Options": "nosniff"})
