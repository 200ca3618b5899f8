"""Computing and verifying Slack's request signatures."""

import hmac
import re
from collections.abc import Mapping

TIMESTAMP_HEADER, SIGNATURE_HEADER = HEADERS = ("x-slack-request-timestamp", "x-slack-signature")
_TOLERANCE_SECONDS = 300
_TIMESTAMP_PATTERN = re.compile(r"[0-9]{1,12}")


def compute_signature(timestamp: str, body: bytes, secret: str) -> str:
    """Return the v0 signature of `timestamp` and `body` under `secret`."""
    return "v0=" + hmac.digest(secret.encode(), f"v0:{timestamp}:".encode() + body, "sha256").hex()


def is_fresh(headers: Mapping[str, str], now: float) -> bool:
    """Return whether the timestamp in `headers` is within five minutes of `now`."""
    timestamp = _TIMESTAMP_PATTERN.fullmatch(headers.get(TIMESTAMP_HEADER, ""))
    return timestamp is not None and abs(now - int(timestamp[0])) <= _TOLERANCE_SECONDS


def verify_signature(headers: Mapping[str, str], body: bytes, secret: str) -> bool:
    """Return whether `headers` has the signature of `body`. An empty `secret` never matches."""
    expected = compute_signature(headers.get(TIMESTAMP_HEADER, ""), body, secret).encode()
    return bool(secret) and hmac.compare_digest(
        expected, headers.get(SIGNATURE_HEADER, "").encode()
    )
