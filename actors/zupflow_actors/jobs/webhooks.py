"""Webhook delivery. Each endpoint has its own job, so a slow one delays no other."""

import trio

from zupflow.core.webhooks import DeliveryOutcome, DueDelivery
from zupflow.ports.stores.webhooks import WebhookBacklog
from zupflow.services.context import Services
from zupflow.services.webhooks import attempt_delivery
from zupflow_actors.runtime.job_context import JobContext, JobDone, JobResult, Paused, Reschedule

_DELIVERY_BATCH_SIZE = 16
_MAX_BATCHES_PER_CLAIM = 64


async def deliver_webhooks(services: Services, job_context: JobContext) -> JobResult:
    """Send the endpoint's due deliveries in batches, or erase those of a deleted endpoint."""
    store, job = services.stores.webhooks, job_context.job
    for _ in range(_MAX_BATCHES_PER_CLAIM):
        if job_context.is_stopping:
            break
        backlog = await store.get_backlog(job, _DELIVERY_BATCH_SIZE)
        if backlog is None:
            if not await store.erase_delivery_batch(job):
                return JobDone()
        elif backlog.paused:
            return Paused()
        elif backlog.due:
            await store.record_outcomes(job, await _send_batch(services, job_context, backlog))
        else:
            return (
                JobDone()
                if backlog.wait_seconds is None
                else Reschedule(backlog.wait_seconds, progressed=True)
            )
    return Reschedule(0, progressed=True)


async def _send_batch(
    services: Services, job_context: JobContext, backlog: WebhookBacklog
) -> list[DeliveryOutcome]:
    secrets = [
        await services.vault.decrypt(encrypted_secret) for encrypted_secret in backlog.secrets
    ]
    outcomes: list[DeliveryOutcome] = []

    async def send_delivery(delivery: DueDelivery) -> None:
        result = await attempt_delivery(services, backlog.webhook.url, secrets, delivery)
        outcomes.append(
            DeliveryOutcome(delivery, result, services.random.random(), backlog.webhook.url)
        )
        label = "succeeded" if result.succeeded else "failed"
        services.metrics.record(job_context.job.scope, "webhook_attempts", label, result.seconds)

    job_context.check_lease()
    async with trio.open_nursery() as nursery:
        for delivery in backlog.due:
            nursery.start_soon(send_delivery, delivery)
    return outcomes
