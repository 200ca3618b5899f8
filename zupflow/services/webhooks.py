"""Creating webhooks and their signing secrets, and attempting deliveries."""

import base64
import os
from collections.abc import Sequence

from msgspec.structs import replace

from zupflow.core import webhooks
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.records import build_record
from zupflow.core.retry_after import parse_retry_after
from zupflow.core.tenancy.access import Caller
from zupflow.core.webhooks import (
    DeliveryAttempt,
    DueDelivery,
    NewWebhook,
    SecretRotation,
    SigningSecretId,
    Webhook,
    WebhookChange,
    WebhookId,
    WebhookWithSecret,
)
from zupflow.ports.clock import to_datetime
from zupflow.ports.outbound import OutboundError, Request
from zupflow.services.context import Services
from zupflow.services.urls import check_url

_MAX_RESPONSE_BYTES = 1024 * 1024


async def create_webhook(
    services: Services, caller: Caller, new_webhook: NewWebhook
) -> WebhookWithSecret:
    """Store `new_webhook` and return it with its secret, which an idempotent replay omits.

    Raises `ValidationError` if the outbound rules forbid its URL.
    """
    new_webhook, webhook_id = (
        replace(new_webhook, url=new_webhook.url.strip()),
        services.ids.generate_id(WebhookId),
    )
    check_url(services, "url", new_webhook.url)
    secret_id, secret, encrypted = await _generate_secret(services, caller, webhook_id)
    webhook = await services.stores.webhooks.create_webhook(
        caller, webhook_id, new_webhook, secret_id, encrypted
    )
    return _attach_secret(webhook, secret_id, secret)


async def update_webhook(
    services: Services, caller: Caller, webhook_id: WebhookId, change: WebhookChange
) -> Webhook:
    """Apply `change` to `webhook_id`. Raises `ValidationError` for a forbidden URL."""
    if isinstance(change.url, str):
        check_url(services, "url", change.url.strip())
        change = replace(change, url=change.url.strip())
    return await services.stores.webhooks.update_webhook(caller, webhook_id, change)


async def rotate_secret(
    services: Services, caller: Caller, webhook_id: WebhookId, rotation: SecretRotation
) -> WebhookWithSecret:
    """Add a signing secret to `webhook_id`, and expire the others as `rotation` specifies."""
    secret_id, secret, encrypted = await _generate_secret(services, caller, webhook_id)
    webhook = await services.stores.webhooks.rotate_secret(
        caller, webhook_id, rotation, secret_id, encrypted
    )
    return _attach_secret(webhook, secret_id, secret)


async def attempt_delivery(
    services: Services, url: str, secrets: Sequence[str], outgoing: DueDelivery
) -> DeliveryAttempt:
    """POST `outgoing` to `url` once, signed with each of `secrets`, and return the outcome.

    The response's body is discarded. A network failure is recorded in the result's `error`.
    """
    body, started_at = outgoing.payload.encode(), services.clock.now()
    headers = {
        "content-type": "application/json",
        "webhook-id": outgoing.id,
        "webhook-timestamp": str(int(started_at)),
        "webhook-signature": webhooks.compute_signature(
            secrets, outgoing.id, int(started_at), body
        ),
    }
    request = Request(
        "POST", url, headers, body, timeout=webhooks.TIMEOUT_SECONDS, max_bytes=_MAX_RESPONSE_BYTES
    )
    result = DeliveryAttempt(at=to_datetime(started_at), seconds=0)
    try:
        async with services.outbound.stream(request) as response:
            retry_after_seconds = parse_retry_after(response.headers, services.clock.now())
            result = replace(result, status_code=response.status, retry_after=retry_after_seconds)
            await response.read()  # so that the connection can be used again
    except OutboundError as error:
        if result.status_code is None:
            result = replace(result, error=error.message)
    return replace(result, seconds=round(services.clock.now() - started_at, 3))


async def _generate_secret(
    services: Services, caller: Caller, webhook_id: WebhookId
) -> tuple[SigningSecretId, str, EncryptedSecret]:
    secret_id = services.ids.generate_id(SigningSecretId)
    secret = webhooks.SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode()
    encrypted = await services.vault.encrypt(caller.scope, f"{webhook_id}/{secret_id}", secret)
    return secret_id, secret, encrypted


def _attach_secret(webhook: Webhook, secret_id: SigningSecretId, secret: str) -> WebhookWithSecret:
    is_replay = webhook.secret_id != secret_id
    return build_record(WebhookWithSecret, webhook, secret=None if is_replay else secret)
