"""The port for webhooks and their deliveries."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.jobs import Job
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.webhooks import (
    Delivery,
    DeliveryOutcome,
    DeliveryQuery,
    DueDelivery,
    EventId,
    NewWebhook,
    SecretRotation,
    SigningSecretId,
    Webhook,
    WebhookChange,
    WebhookId,
)


class WebhookBacklog(Struct):
    """The pending deliveries of one webhook."""

    webhook: Webhook
    secrets: list[EncryptedSecret] = []  # all that have not expired
    due: list[DueDelivery] = []
    wait_seconds: float | None = None  # if `due` is empty, the time until the next delivery
    paused: bool = False  # deliveries are due, but the environment is paused


class WebhookStore(Protocol):
    """An environment's webhooks. A delivery commits with the change that it reports."""

    async def create_webhook(
        self,
        caller: Caller,
        webhook_id: WebhookId,
        new: NewWebhook,
        secret_id: SigningSecretId,
        secret: EncryptedSecret,
    ) -> Webhook:
        """Store and return `new` as `webhook_id`, with the signing `secret` called `secret_id`.

        Raises `Conflict` at `MAX_WEBHOOKS_PER_ENVIRONMENT`, and `ValidationError` for an unknown
        event type.
        """

    async def get_webhook(self, scope: Scope, webhook_id: WebhookId) -> Webhook:
        """Return the webhook `webhook_id`."""

    async def list_webhooks(self, scope: Scope, query: PageQuery) -> Page[Webhook]:
        """Return a page of the environment's webhooks."""

    async def update_webhook(
        self, caller: Caller, webhook_id: WebhookId, edit: WebhookChange
    ) -> Webhook:
        """Apply `edit` and return the webhook.

        A disabled webhook gets no new deliveries, and its pending ones wait.
        """

    async def rotate_secret(
        self,
        caller: Caller,
        webhook_id: WebhookId,
        rotation: SecretRotation,
        secret_id: SigningSecretId,
        secret: EncryptedSecret,
    ) -> Webhook:
        """Make `secret` the current signing secret, and return the webhook.

        Earlier secrets also sign for `rotation.overlap_seconds`. Raises `Conflict` if that would
        exceed `MAX_SECRETS_PER_WEBHOOK`.
        """

    async def delete_webhook(self, caller: Caller, webhook_id: WebhookId) -> None:
        """Delete `webhook_id` and its secrets. Its job then erases its deliveries."""

    async def send_test_event(self, caller: Caller, webhook_id: WebhookId) -> Delivery:
        """Enqueue and return a test delivery. Raises `Conflict` if `webhook_id` is disabled."""

    async def list_deliveries(
        self, scope: Scope, webhook_id: WebhookId, query: DeliveryQuery
    ) -> Page[Delivery]:
        """Return a page of the deliveries of `webhook_id` that match `query`."""

    async def get_delivery(
        self, scope: Scope, webhook_id: WebhookId, event_id: EventId
    ) -> Delivery:
        """Return the delivery of `event_id` to `webhook_id`."""

    async def resend_delivery(
        self, caller: Caller, webhook_id: WebhookId, event_id: EventId
    ) -> Delivery:
        """Make the delivery of `event_id` due now with its retries reset, and return it.

        Raises `Conflict` if the webhook is disabled.
        """

    async def get_backlog(self, job: Job, limit: int) -> WebhookBacklog | None:
        """Return up to `limit` due deliveries of the job's webhook, or None if it was deleted."""

    async def record_outcomes(self, job: Job, outcomes: Sequence[DeliveryOutcome]) -> None:
        """Log `outcomes`, schedule retries, and disable the webhook if it keeps failing.

        Raises `LeaseLostError` unless the lease of `job` is valid.
        """

    async def erase_delivery_batch(self, job: Job) -> bool:
        """Erase a batch of a deleted webhook's deliveries, and return whether there were any."""
