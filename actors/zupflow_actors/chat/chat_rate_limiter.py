"""The rate limit for each chat, for providers that allow a burst of posts."""

from collections import OrderedDict

import trio

from zupflow.core.chat.channels import ChannelLimits


class ChatRateLimiter:
    """A token bucket for each chat. It outlives connection actors, which exit when idle."""

    def __init__(self) -> None:
        # When each bucket is full again, by connection ID and queue key, least recently used first.
        self._refill_times: OrderedDict[tuple[str, str], float] = OrderedDict()

    def reserve_post(self, connection_id: str, queue_key: str, limits: ChannelLimits) -> float:
        """Take a token for one post to `queue_key`, and return the seconds to wait before it."""
        now, refill_times = trio.current_time(), self._refill_times
        while refill_times and next(iter(refill_times.values())) <= now:
            refill_times.popitem(last=False)
        key = connection_id, queue_key
        refill_times[key] = max(refill_times.pop(key, now), now) + limits.chat_interval
        return max(0, refill_times[key] - now - limits.chat_burst * limits.chat_interval)
