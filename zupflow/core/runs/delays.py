"""A run's wait for a model provider or an app."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

DelayCause = Literal["rate_limited", "provider_error", "model_busy", "app"]


class Delay(Struct, frozen=True):
    """A wait that began at `since`. The waiting turn or call fails at `deadline`."""

    cause: DelayCause
    since: datetime
    deadline: datetime

    @property
    def is_failure(self) -> bool:
        """Whether it is anything but a wait in a healthy model's queue."""
        return self.cause != "model_busy"


def create_delay(cause: DelayCause, now: datetime, max_wait_seconds: float) -> Delay:
    """Return a delay for `cause` that starts at `now` and expires after `max_wait_seconds`."""
    return Delay(cause, now, now + timedelta(seconds=max_wait_seconds))
