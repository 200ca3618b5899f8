"""The listener actor: registers a connection's webhook or, without a public URL, long-polls."""

from functools import partial

import trio

from zupflow.core import jobs
from zupflow.core.chat.channels import ChannelError, Polled
from zupflow.services.chat import connections
from zupflow.services.chat.connection_cache import ResolvedConnection
from zupflow.services.context import Services
from zupflow.services.outages import retry_during_outage
from zupflow_actors.runtime.job_context import (
    WAKE,
    JobContext,
    JobDone,
    JobMessage,
    JobResult,
    Reschedule,
)

POLL_TIMEOUT_SECONDS = 25
_MIN_POLL_SECONDS = 0.25


class PollFinished(JobMessage, frozen=True):
    """From the listener's poll task."""

    result: Polled | ChannelError


class ConnectionListener:
    """Only the holder of the lease polls, since a provider rejects a second poller."""

    def __init__(self, services: Services, job_context: JobContext) -> None:
        self._services = services
        self._job_context = job_context
        self._public_url = services.settings.public_url
        self._failure_count = 0
        self._cursor = ""
        self._webhook_removed = False
        self._needs_reload = False  # whether the connection has changed since it was read

    async def run(self) -> JobResult:
        """Register the webhook and return, or poll until shutdown or revocation."""
        services, job_context = self._services, self._job_context
        while not job_context.is_stopping:
            self._handle_messages(job_context.receive_pending_messages())
            if self._needs_reload:
                self._needs_reload = self._webhook_removed = False
            resolved = await services.connection_cache.get(
                job_context.job.scope, job_context.job.key, bypass_cache=True
            )
            if not resolved or resolved.connection.status == "revoked":
                return JobDone()
            try:
                if self._public_url:
                    return await self._register_webhook(resolved, self._public_url)
                await self._poll_until_woken(resolved)
            except ChannelError as error:
                await self._handle_error(resolved, error)
        return Reschedule(0, progressed=True)

    def _handle_messages(self, messages: list[JobMessage]) -> Polled | ChannelError | None:
        """Apply `messages`, and return the result of a `PollFinished` among them."""
        self._needs_reload |= WAKE in messages
        results = (message.result for message in messages if isinstance(message, PollFinished))
        return next(results, None)

    async def _wait_for_message(self, timeout_seconds: float) -> None:
        if not (self._needs_reload or self._job_context.is_stopping):
            self._handle_messages(await self._job_context.receive_messages(timeout_seconds))

    async def _register_webhook(self, resolved: ResolvedConnection, public_url: str) -> JobResult:
        url = public_url.rstrip("/") + resolved.connection.webhook_path
        provider = self._services.channels[resolved.connection.provider]
        await provider.register_webhook(resolved.token, url, resolved.secret)
        await self._record_status(None)
        return JobDone()

    async def _poll_until_woken(self, resolved: ResolvedConnection) -> None:
        job_context = self._job_context
        # Remove it only once: a webhook that is registered later belongs to another server.
        if not self._webhook_removed:
            await self._services.channels[resolved.connection.provider].remove_webhook(
                resolved.token
            )
            self._webhook_removed = True
        if not self._failure_count:
            await self._record_status(None)
        while not (job_context.is_stopping or self._needs_reload):
            started_at = trio.current_time()
            if poll_result := await self._poll_once(resolved):
                await connections.receive_deliveries(
                    self._services, resolved, poll_result.deliveries
                )
                if self._failure_count:
                    self._failure_count = 0
                    await self._record_status(None)
                if poll_result.cursor == self._cursor:
                    await self._wait_for_message(
                        started_at + _MIN_POLL_SECONDS - trio.current_time()
                    )
                self._cursor = poll_result.cursor

    async def _poll_once(self, resolved: ResolvedConnection) -> Polled | None:
        """Return the updates, or `None` if `Wake` or `Shutdown` arrived first.

        Cancelling a poll loses nothing, since only the next poll confirms its updates.
        """
        self._job_context.check_lease()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run_poll, resolved)
            messages = await self._job_context.receive_messages()
            nursery.cancel_scope.cancel()
        result = self._handle_messages(messages + self._job_context.receive_pending_messages())
        if isinstance(result, ChannelError):
            raise result
        return result

    async def _run_poll(self, resolved: ResolvedConnection) -> None:
        provider = self._services.channels[resolved.connection.provider]
        # After a failure, a short timeout detects the recovery sooner.
        timeout = 1 if self._failure_count else POLL_TIMEOUT_SECONDS
        result: Polled | ChannelError
        try:
            result = await provider.poll(
                resolved.token, resolved.connection.bot, self._cursor, timeout
            )
        except ChannelError as error:
            result = error
        self._job_context.mailbox.post(PollFinished(result))

    async def _handle_error(self, resolved: ResolvedConnection, error: ChannelError) -> None:
        if error.failure == "revoked":
            return await connections.mark_revoked(self._services, resolved, error.message)
        self._failure_count += 1
        await self._record_status(error.message)
        backoff_seconds = jobs.compute_backoff(
            self._failure_count, self._services.random.random(), max_seconds=60
        )
        await self._wait_for_message(max(backoff_seconds, error.retry_after))
        return None

    async def _record_status(self, error: str | None) -> None:
        store = self._services.stores.connections
        await store.record_listener_status(self._job_context.job, self._public_url, error)


async def reregister_webhooks(services: Services) -> None:
    """Wake the listeners whose webhook was registered under another `public_url`, at startup."""
    store, public_url = services.stores.connections, services.settings.public_url
    await retry_during_outage(partial(store.wake_outdated_listeners, public_url))
