"""The wall clock port."""

from datetime import UTC, datetime
from typing import Protocol


class Clock(Protocol):
    """Wall-clock time. Sleeps and timeouts use trio's clock, and tests advance both together."""

    def now(self) -> float:
        """Return the seconds since the Unix epoch."""


def to_datetime(seconds: float) -> datetime:
    """Convert `seconds` since the Unix epoch to a UTC datetime."""
    return datetime.fromtimestamp(seconds, UTC)
