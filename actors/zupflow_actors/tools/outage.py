"""`ServerOutage`, the backoff that all calls to an unreachable tool server share."""

import math

from msgspec import Struct

OUTAGE_TIMEOUT_SECONDS = 30
_MIN_RETRY_SECONDS = 1
_MAX_RETRY_SECONDS = 8


class ServerOutage(Struct, frozen=True):
    """The period for which a server has been unreachable. The default value means no outage.

    All times are on trio's clock. No call is attempted before `retry_at`.
    """

    started_at: float = -math.inf
    last_failure_at: float = -math.inf
    retry_at: float = -math.inf

    @property
    def timed_out(self) -> bool:
        """Whether the failures span `OUTAGE_TIMEOUT_SECONDS`, so that calls no longer wait."""
        return self.last_failure_at >= self.started_at + OUTAGE_TIMEOUT_SECONDS > -math.inf

    def add_failure(self, attempted_at: float, now: float) -> "ServerOutage":
        """Return the outage after an attempt that began at `attempted_at` and failed at `now`."""
        # After a long gap between attempts, the server may have been reachable in between.
        is_new = attempted_at > self.last_failure_at + 2 * _MAX_RETRY_SECONDS
        started_at = attempted_at if is_new else self.started_at
        outage = ServerOutage(started_at, now, self.retry_at)
        if now < self.retry_at or outage.timed_out:
            return outage
        backoff_seconds = min(_MAX_RETRY_SECONDS, max(_MIN_RETRY_SECONDS, now - started_at))
        return ServerOutage(started_at, now, now + backoff_seconds)
