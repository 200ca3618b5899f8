"""Whether and when to retry an HTTP request, by its response's status and headers."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime


def is_transient_status(status: int) -> bool:
    """Return whether a request that got `status` may succeed if it is repeated."""
    return status in (408, 429) or status >= 500


def parse_retry_after(headers: Mapping[str, str], now: float | None = None) -> float | None:
    """Return the delay in seconds that `headers` request, or None. The caller must cap it.

    An HTTP date is used only if `now` is provided.
    """
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) * unit) < math.inf:
                return seconds
    if now is not None:
        with suppress(KeyError, ValueError, OverflowError):
            date = parsedate_to_datetime(headers["retry-after"])
            return max(0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now)
    return None
