"""`SendThrottle`, which makes a connection's queue tasks wait for rate limits and backoffs."""

from collections import deque
from contextlib import suppress

import trio

from zupflow.core.chat.channels import ChannelLimits
from zupflow_actors.chat.chat_rate_limiter import ChatRateLimiter
from zupflow_actors.runtime.job_context import JobContext, JobMessage


class SendPermitReleased(JobMessage, frozen=True):
    """From a queue's task that has begun to sleep, so that another queue may start."""


class ActorStoppingError(Exception):
    """The connection actor is exiting. Unsent items stay queued."""


class SendThrottle:
    """The rate limiters that queue tasks share. After `stop`, waits raise `ActorStoppingError`."""

    def __init__(
        self,
        job_context: JobContext,
        limits: ChannelLimits,
        send_permits: trio.Semaphore,
        chat_rate_limiter: ChatRateLimiter,
    ) -> None:
        self._job_context = job_context
        self._limits = limits
        self._send_permits = send_permits
        self._chat_rate_limiter = chat_rate_limiter
        self._stopping = trio.Event()
        self.send_times: deque[float] = deque(maxlen=max(1, int(limits.posts_per_second)))

    def stop(self) -> None:
        """Interrupt every current and future wait."""
        self._stopping.set()

    async def wait_for_chat_limit(self, chat_key: str) -> None:
        """Sleep until another post to `chat_key` stays within the provider's `chat_burst`."""
        connection_id = self._job_context.job.key
        seconds = self._chat_rate_limiter.reserve_post(connection_id, chat_key, self._limits)
        await self.sleep_without_permit(seconds)

    async def wait_for_connection_limit(self) -> None:
        """Sleep until another post stays within the provider's `posts_per_second`."""
        now, send_times = trio.current_time(), self.send_times
        send_at = max(now, send_times[0] + 1) if len(send_times) == send_times.maxlen else now
        send_times.append(send_at)
        await self._sleep_unless_stopping(send_at - now)

    async def sleep_without_permit(self, seconds: float) -> None:
        """Let another chat send while this one waits for its own rate limit or backoff."""
        if seconds > 0:
            self._send_permits.release()
            self._job_context.mailbox.post_hint(SendPermitReleased())
            with suppress(ActorStoppingError):
                await self._sleep_unless_stopping(seconds)
            await self._send_permits.acquire()
        await self._sleep_unless_stopping(0)

    async def _sleep_unless_stopping(self, seconds: float) -> None:
        if seconds > 0:
            with trio.move_on_after(seconds):
                await self._stopping.wait()
        if self._stopping.is_set():
            raise ActorStoppingError
