"""Verification of webhook signatures."""

import hmac
import re
import time
from collections.abc import Iterable
from typing import Protocol

from zupflow.client.decoding import decode_response
from zupflow.core.errors import Unauthenticated
from zupflow.core.webhooks import WebhookEnvelope, compute_signature

TOLERANCE_SECONDS = 300


class BadSignature(Unauthenticated):
    """The delivery's signature or timestamp is invalid."""

    code = "bad_signature"


class Headers(Protocol):
    """The request headers of any web framework."""

    def items(self) -> Iterable[tuple[str, str]]: ...


def verify_webhook(
    secret: str, headers: Headers, body: bytes, *, now: float | None = None
) -> WebhookEnvelope:
    """Verify a webhook delivery and return its event.

    Args:
        secret: The webhook's signing secret.
        headers: The request's headers.
        body: The request's raw bytes.
        now: The current Unix time. Defaults to the system clock.

    Raises:
        BadSignature: The signature is wrong, or the timestamp is outside `TOLERANCE_SECONDS`.
        ValueError: `secret` is malformed.
    """
    if not re.fullmatch(r"whsec_[A-Za-z0-9+/]{22,}={0,2}", secret := secret.strip()):
        raise ValueError("secret must be the webhook's secret, which begins with whsec_.")
    normalized_headers = {name.lower(): value for name, value in headers.items()}
    timestamp, now = (
        normalized_headers.get("webhook-timestamp", ""),
        time.time() if now is None else now,
    )
    if not re.fullmatch("[0-9]{1,12}", timestamp) or abs(now - int(timestamp)) > TOLERANCE_SECONDS:
        raise BadSignature(
            f"webhook-timestamp is missing, or over {TOLERANCE_SECONDS} seconds from now."
        )
    event_id, provided_signatures = (
        normalized_headers.get("webhook-id", ""),
        normalized_headers.get("webhook-signature", ""),
    )
    if (event_id + provided_signatures).isascii():
        expected = compute_signature([secret], event_id, int(timestamp), body)
        if any(
            hmac.compare_digest(expected, candidate) for candidate in provided_signatures.split()
        ):
            return decode_response(body, WebhookEnvelope)
    raise BadSignature("The signature is wrong. Check the secret, and pass the raw body.")
