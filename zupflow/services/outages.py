"""Retrying a database operation during an outage."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from zupflow.core.errors import UnavailableError

T = TypeVar("T")

OUTAGE_RETRY_SECONDS = 0.5


async def retry_during_outage(
    operation: Callable[[], Awaitable[T]], *, timeout_seconds: float | None = None
) -> T:
    """Call `operation` until it does not raise `UnavailableError`, and return its result.

    Args:
        operation: Must be safe to repeat, since a write that raised may have committed.
        timeout_seconds: No retry is scheduled later than this after the first failure. With
            `None`, only cancellation ends the retries, such as the expiry of a job's lease.

    Raises:
        UnavailableError: The outage lasted for `timeout_seconds`.
    """
    first_failure_at = None
    while True:
        try:
            return await operation()
        except UnavailableError:
            if first_failure_at is None:
                first_failure_at = trio.current_time()
            outage_seconds = trio.current_time() - first_failure_at
            if timeout_seconds is not None and outage_seconds >= timeout_seconds:
                raise
        await trio.sleep(OUTAGE_RETRY_SECONDS)
