"""`BroadcastGate`, which decides when and whether each post of a broadcast is made."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio

from zupflow.core.broadcasts.outcomes import UNKNOWN_OUTCOME_MESSAGE
from zupflow.core.chat.channels import ChannelError
from zupflow.core.chat.conversations import OutboxItem
from zupflow.core.errors import ZupflowError
from zupflow.services.context import Services
from zupflow.services.outages import retry_during_outage
from zupflow_actors.runtime.job_context import JobContext

RATE_SHARE = 0.8
"""Broadcasts post only while a connection has used less than this share of its rate limit."""
_BURST_SECONDS = 0.1
_INPUT_POLL_SECONDS = 1
_MAX_PAUSE_SECONDS = 60
_ERRORS_BY_DECISION = {
    "excluded": "The contact has opted out of broadcasts, or may not receive them.",
    "cancelled": "The broadcast was cancelled.",
}


class BroadcastPausedError(ZupflowError):
    """The message has left its queue until its broadcast is resumed."""


class BroadcastGate:
    """Gives broadcasts the capacity that live replies leave, and at-most-once delivery.

    Args:
        send_times: The times of the connection's latest posts, which its rate limiter maintains.
        sleep: Sleeps without a send permit, and raises if the actor is stopping.
    """

    def __init__(
        self,
        services: Services,
        job_context: JobContext,
        posts_per_second: float,
        send_times: Sequence[float],
        sleep: Callable[[float], Awaitable[None]],
    ) -> None:
        self._stores = services.stores
        self._job = job_context.job
        self._send_times = send_times
        self._sleep = sleep
        self._max_recent_posts = max(1, int(posts_per_second * RATE_SHARE))
        self._interval = 1 / (posts_per_second * RATE_SHARE)
        self._next_post_at = self._paused_until = float("-inf")

    async def claim_post(
        self, outgoing: OutboxItem, wait_for_rate_limit: Callable[[], Awaitable[None]]
    ) -> None:
        """Wait for spare capacity, and commit the intent to post the next part of `outgoing`.

        Raises:
            BroadcastPausedError: The broadcast is paused.
            ChannelError: The part must not be posted, or may have been posted already.
        """
        if outgoing.is_in_flight:
            raise ChannelError("rejected", UNKNOWN_OUTCOME_MESSAGE)
        claim = partial(self._stores.broadcast_deliveries.claim_post, self._job, outgoing)
        while True:
            await self._wait_for_capacity()
            await wait_for_rate_limit()
            if (decision := await retry_during_outage(claim)) != "wait":
                break
            await self._sleep(_INPUT_POLL_SECONDS)
        if decision == "paused":
            raise BroadcastPausedError("The broadcast is paused.")
        if decision != "send":
            raise ChannelError("rejected", _ERRORS_BY_DECISION[decision])
        outgoing.is_in_flight = True

    async def record_failure(self, outgoing: OutboxItem, error: Exception) -> None:
        """Withdraw a broadcast's intent to post `outgoing`, unless `error` leaves that unknown."""
        if not outgoing.broadcast or (isinstance(error, ChannelError) and error.failure == "lost"):
            return
        if isinstance(error, ChannelError) and error.failure == "rate_limited":
            self._paused_until = trio.current_time() + min(error.retry_after, _MAX_PAUSE_SECONDS)
        outgoing.is_in_flight = False
        await retry_during_outage(partial(self._stores.outgoing.save_progress, self._job, outgoing))

    async def _wait_for_capacity(self) -> None:
        """Sleep until a post is within `RATE_SHARE`. Even spacing keeps the rest available."""
        while True:
            now, send_times = trio.current_time(), self._send_times
            post_at = max(self._next_post_at - _BURST_SECONDS, self._paused_until)
            if len(send_times) >= self._max_recent_posts:
                post_at = max(post_at, send_times[-self._max_recent_posts] + 1)
            if post_at <= now:
                self._next_post_at = max(self._next_post_at, now) + self._interval
                return
            await self._sleep(max(post_at - now, self._interval))
