"""Webhook records, signatures, and the rules for retrying deliveries."""

import base64
import hmac
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Literal, NewType

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from zupflow.core import ids
from zupflow.core.errors import ValidationError
from zupflow.core.records import ApiInput, BoundedPageQuery, Json, Name, Url

WebhookId = NewType("WebhookId", str)
SigningSecretId = NewType("SigningSecretId", str)
EventId = NewType("EventId", str)
ids.register_prefix(WebhookId, "wh")
ids.register_prefix(SigningSecretId, "sec")
ids.register_prefix(EventId, "evt")

WEBHOOK_JOB = "webhook"

ALL_EVENTS = "*"
TEST_EVENT = "webhook.test"
EVENTS = (
    "run.completed",
    "run.failed",
    "run.cancelled",
    "approval.requested",
    "approval.resolved",
    "feedback.received",
    "feedback.deleted",
    "installation.created",
    "installation.active",
    "installation.unreachable",
    "installation.reconnect_required",
    "installation.tools_changed",
    "installation.deleted",
    "tool.changed",
    "connection.revoked",
    "contact.created",
    "conversation.handed_off",
    "flow.published",
    "flow.started",
    "flow.completed",
    "flow.failed",
    "flow.expired",
    "flow.cancelled",
    "flow.event",
    "handoff.requested",
    "handoff.message",
    "handoff.ended",
    "budget.threshold_reached",
    "budget.exceeded",
    "schedule.disabled",
    "broadcast.paused",
    "broadcast.completed",
    "broadcast.cancelled",
    "workspace.created",
    "workspace.deleted",
    "export.completed",
    "webhook.disabled",
    "job.dead",
)

MAX_WEBHOOKS_PER_ENVIRONMENT = 50
MAX_SECRETS_PER_WEBHOOK = 5
MAX_LOGGED_ATTEMPTS = 30
TIMEOUT_SECONDS = 15
SECRET_PREFIX = "whsec_"

_HOUR_SECONDS = 3600
_RETRY_DELAYS_SECONDS = (
    5,
    300,
    1800,
    2 * _HOUR_SECONDS,
    5 * _HOUR_SECONDS,
    10 * _HOUR_SECONDS,
    14 * _HOUR_SECONDS,
    20 * _HOUR_SECONDS,
    24 * _HOUR_SECONDS,
)
_MAX_FAILURE_DURATION = timedelta(days=3)
_OVERLOAD_STATUS_CODES = frozenset({429, 502, 503, 504})

Events = Annotated[list[Name], Meta(min_length=1, max_length=100)]
Description = Annotated[str, Meta(max_length=500)]
DeliveryStatus = Literal["pending", "delivered", "failed"]


class NewWebhook(ApiInput):
    audit = ("events",)

    url: Url
    events: Events
    description: Description = ""


class WebhookChange(ApiInput):
    audit = ("events", "enabled")

    url: Url | UnsetType = UNSET
    events: Events | UnsetType = UNSET
    description: Description | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET


class SecretRotation(ApiInput):
    audit = ("overlap_seconds",)

    overlap_seconds: Annotated[int, Meta(ge=0, le=7 * 24 * _HOUR_SECONDS)] = 24 * _HOUR_SECONDS


class Webhook(Struct, kw_only=True):
    id: WebhookId
    url: str
    events: list[str]
    description: str
    secret_id: SigningSecretId  # changes with each rotation
    enabled: bool = True
    disabled_reason: str | None = None
    error: str | None = None  # set while the job that sends its deliveries is dead
    failing_since: datetime | None = None
    resting_until: datetime | None = None  # the end of the backoff after an overload status
    created_at: datetime


class WebhookWithSecret(Webhook, kw_only=True):
    secret: str | None  # null when an Idempotency-Key replays the response


class WebhookEnvelope(Struct):
    """The body of a delivery."""

    id: EventId
    type: str
    timestamp: datetime
    organization_id: str
    environment: str
    workspace_id: str | None
    data: object


class DeliveryAttempt(Struct, frozen=True, kw_only=True):
    at: datetime
    seconds: float
    status_code: int | None = None
    error: str | None = None  # why there was no response
    retry_after: float | None = None

    @property
    def succeeded(self) -> bool:
        """Whether the endpoint returned a 2xx status."""
        return self.status_code is not None and 200 <= self.status_code < 300


class Delivery(Struct, kw_only=True):
    id: EventId  # sent as `webhook-id`, the same in every attempt
    webhook_id: WebhookId
    type: str
    status: DeliveryStatus
    next_attempt_at: datetime | None
    attempts: list[DeliveryAttempt]
    payload: Json


class DeliveryQuery(BoundedPageQuery):
    status: DeliveryStatus | None = None
    failing: bool = False  # only those that have been attempted and are not delivered
    type: Name | None = None


class DueDelivery(Struct, frozen=True):
    """A delivery that is due."""

    id: EventId
    payload: str
    due_at: float
    failures: int


class DeliveryOutcome(Struct, frozen=True):
    """The result of one `attempt` at the delivery `outgoing`."""

    outgoing: DueDelivery
    attempt: DeliveryAttempt
    jitter: float  # uniform in [0, 1)
    url: str  # the URL that the attempt was sent to

    @property
    def status(self) -> DeliveryStatus:
        """The delivery's status after the attempt."""
        if self.attempt.succeeded:
            return "delivered"
        return "pending" if self.outgoing.failures < len(_RETRY_DELAYS_SECONDS) else "failed"

    def compute_next_attempt_time(self, now: float) -> float | None:
        """Return the time of the retry that follows `now`, or None if there is none."""
        if self.status != "pending":
            return None
        return now + _RETRY_DELAYS_SECONDS[self.outgoing.failures] * (1 + self.jitter / 10)


def validate_events(names: Iterable[str]) -> list[str]:
    """Return `names` without duplicates. Raise `ValidationError` for an unknown event type."""
    events = list(dict.fromkeys(name.strip() for name in names))
    for name in events:
        if name not in (*EVENTS, ALL_EVENTS):
            hint = f'Use "{ALL_EVENTS}" for all, or any of: {", ".join(EVENTS)}.'
            raise ValidationError.from_field("events", f"There is no event `{name}`. {hint}")
    return [ALL_EVENTS] if ALL_EVENTS in events else events


def compute_signature(secrets: Iterable[str], event_id: str, timestamp: int, body: bytes) -> str:
    """Return the Standard Webhooks `webhook-signature` of `body`, with an entry per secret."""
    signed = f"{event_id}.{timestamp}.".encode() + body
    keys = (base64.b64decode(secret.removeprefix(SECRET_PREFIX)) for secret in secrets)
    digests = (hmac.digest(key, signed, "sha256") for key in keys)
    return " ".join(f"v1,{base64.b64encode(digest).decode()}" for digest in digests)


def apply_delivery_outcomes(
    webhook: Webhook, outcomes: Sequence[DeliveryOutcome], now: datetime
) -> Webhook:
    """Return `webhook` with its backoff and failure state updated for `outcomes` at `now`.

    It is disabled by a 410 status, or when a delivery finally fails after `_MAX_FAILURE_DURATION`
    without a success.
    """
    attempts = [outcome.attempt for outcome in outcomes]
    backoff_seconds = max(map(_get_backoff_seconds, attempts), default=0)
    failing_since = (
        None if any(attempt.succeeded for attempt in attempts) else webhook.failing_since or now
    )
    backoff_until = now + timedelta(seconds=backoff_seconds) if backoff_seconds else None
    webhook = replace(webhook, failing_since=failing_since, resting_until=backoff_until)
    if any(attempt.status_code == 410 for attempt in attempts):
        return replace(webhook, enabled=False, disabled_reason="The endpoint answered 410 Gone.")
    if (
        failing_since
        and now - failing_since >= _MAX_FAILURE_DURATION
        and any(outcome.status == "failed" for outcome in outcomes)
    ):
        reason = "Every attempt has failed for three days."
        return replace(webhook, enabled=False, disabled_reason=reason)
    return webhook


def _get_backoff_seconds(attempt: DeliveryAttempt) -> float:
    if attempt.status_code not in _OVERLOAD_STATUS_CODES:
        return 0
    return min(attempt.retry_after or _RETRY_DELAYS_SECONDS[0], _HOUR_SECONDS)
