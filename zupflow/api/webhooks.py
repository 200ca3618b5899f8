"""Routes for outgoing webhooks and their deliveries."""

from zupflow.api.framework.routing import ORG, Routes
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.core.webhooks import (
    Delivery,
    DeliveryQuery,
    EventId,
    NewWebhook,
    SecretRotation,
    Webhook,
    WebhookChange,
    WebhookId,
    WebhookWithSecret,
)
from zupflow.services import webhooks
from zupflow.services.context import Services

routes = Routes("webhooks")
WEBHOOK = f"{ORG}/webhooks/{{webhook_id}}"
DELIVERY = f"{WEBHOOK}/deliveries/{{delivery_id}}"


@routes.post(f"{ORG}/webhooks", role="admin", status=201)
async def create_webhook(services: Services, caller: Caller, body: NewWebhook) -> WebhookWithSecret:
    """Create a webhook endpoint. Only this response contains its signing secret."""
    return await webhooks.create_webhook(services, caller, body)


@routes.get(f"{ORG}/webhooks", role="developer")
async def list_webhooks(services: Services, caller: Caller, query: PageQuery) -> Page[Webhook]:
    """List webhook endpoints."""
    return await services.stores.webhooks.list_webhooks(caller.scope, query)


@routes.get(WEBHOOK, role="developer")
async def get_webhook(services: Services, caller: Caller, webhook_id: WebhookId) -> Webhook:
    """Return a webhook endpoint, without its secret."""
    return await services.stores.webhooks.get_webhook(caller.scope, webhook_id)


@routes.patch(WEBHOOK, role="admin")
async def update_webhook(
    services: Services, caller: Caller, webhook_id: WebhookId, body: WebhookChange
) -> Webhook:
    """Update the fields of a webhook endpoint that the body contains."""
    return await webhooks.update_webhook(services, caller, webhook_id, body)


@routes.delete(WEBHOOK, role="admin")
async def delete_webhook(services: Services, caller: Caller, webhook_id: WebhookId) -> None:
    """Delete a webhook endpoint."""
    await services.stores.webhooks.delete_webhook(caller, webhook_id)


@routes.post(f"{WEBHOOK}/rotate-secret", role="admin")
async def rotate_webhook_secret(
    services: Services, caller: Caller, webhook_id: WebhookId, body: SecretRotation
) -> WebhookWithSecret:
    """Generate a new signing secret. The old one also signs deliveries for `overlap_seconds`."""
    return await webhooks.rotate_secret(services, caller, webhook_id, body)


@routes.post(f"{WEBHOOK}/test", role="developer", status=202)
async def send_test_delivery(services: Services, caller: Caller, webhook_id: WebhookId) -> Delivery:
    """Queue a test event for the endpoint."""
    return await services.stores.webhooks.send_test_event(caller, webhook_id)


@routes.get(f"{WEBHOOK}/deliveries", role="developer")
async def list_deliveries(
    services: Services, caller: Caller, webhook_id: WebhookId, query: DeliveryQuery
) -> Page[Delivery]:
    """List the endpoint's deliveries."""
    return await services.stores.webhooks.list_deliveries(caller.scope, webhook_id, query)


@routes.get(DELIVERY, role="developer")
async def get_delivery(
    services: Services, caller: Caller, webhook_id: WebhookId, delivery_id: EventId
) -> Delivery:
    """Return a delivery and its attempts."""
    return await services.stores.webhooks.get_delivery(caller.scope, webhook_id, delivery_id)


@routes.post(f"{DELIVERY}/resend", role="developer", status=202)
async def resend_delivery(
    services: Services, caller: Caller, webhook_id: WebhookId, delivery_id: EventId
) -> Delivery:
    """Queue a delivery again, with the same body and the same `webhook-id`."""
    return await services.stores.webhooks.resend_delivery(caller, webhook_id, delivery_id)
