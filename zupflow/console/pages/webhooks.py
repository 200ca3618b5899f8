"""Pages for webhook endpoints and their deliveries."""

from datetime import datetime

from zupflow.api import webhooks
from zupflow.console.formats import format_duration
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.records import Json
from zupflow.core.webhooks import ALL_EVENTS, EVENTS, Webhook
from zupflow.ports.clock import to_datetime

pages = Pages()

_EVENTS = {ALL_EVENTS: "Every event", **{name: name for name in EVENTS}}


@pages("/webhooks", "webhooks")
async def list_webhooks(context: RequestContext) -> Json:
    """Show a page of webhook endpoints with their states."""
    page = await context.list_page(webhooks.list_webhooks)
    states = {webhook.id: _get_state(context, webhook) for webhook in page.data}
    return {"page": page, "states": states, "events": _EVENTS}


def _get_backoff_end(context: RequestContext, webhook: Webhook) -> datetime | None:
    """Return the time until which nothing is sent to the endpoint, if that is in the future."""
    until = webhook.resting_until
    return (
        until
        if webhook.enabled and until and until > to_datetime(context.services.clock.now())
        else None
    )


def _get_state(context: RequestContext, webhook: Webhook) -> str:
    if not webhook.enabled:
        return "off"
    if _get_backoff_end(context, webhook):
        return "paused"
    return "failing" if webhook.failing_since or webhook.error else "active"


list_webhooks.offers(webhooks.create_webhook)


@pages("/webhooks/<webhook_id>")
async def show_webhook(context: RequestContext, webhook_id: str) -> Json:
    """Show the settings of `webhook_id` and a page of its deliveries."""
    endpoint = await context.call(webhooks.get_webhook, webhook_id=webhook_id)
    filter_name = "status"
    if context.args.get("status") == "failed":  # A delivery that awaits a retry has failed too.
        filter_name, context.args["failing"] = "failing", "true"
    return {
        "webhook": endpoint,
        "state": _get_state(context, endpoint),
        "backoff_end": _get_backoff_end(context, endpoint),
        "page": await context.search_page(
            webhooks.list_deliveries, filter_name, unindexed_filters=(), webhook_id=webhook_id
        ),
        "events": _EVENTS,
    }


show_webhook.offers(webhooks.update_webhook, "The webhook is saved.")
show_webhook.offers(webhooks.delete_webhook, "The webhook is deleted.", "/webhooks")
show_webhook.offers(webhooks.rotate_webhook_secret)


@show_webhook.register_action(webhooks.send_test_delivery)
async def send_test_delivery(context: RequestContext, webhook_id: str) -> ActionResult:
    """Queue a test event for `webhook_id`, and report when it will be sent."""
    await context.submit_form(webhooks.send_test_delivery, webhook_id=webhook_id)
    return ActionResult(f"A test event {await _describe_schedule(context, webhook_id)}")


@show_webhook.register_action(webhooks.resend_delivery)
async def resend_delivery(context: RequestContext, webhook_id: str) -> ActionResult:
    """Queue the posted delivery of `webhook_id` again, and report when it will be sent."""
    await context.submit_form(webhooks.resend_delivery, webhook_id=webhook_id)
    return ActionResult(f"The delivery {await _describe_schedule(context, webhook_id)}")


async def _describe_schedule(context: RequestContext, webhook_id: str) -> str:
    """Return the rest of a sentence that says when a delivery that is due will be sent."""
    if await context.services.stores.controls.is_paused(context.scope.shared):
        return "is queued until this environment is resumed."
    endpoint = await context.call(webhooks.get_webhook, webhook_id=webhook_id)
    if backoff_end := _get_backoff_end(context, endpoint):
        seconds = backoff_end.timestamp() - context.services.clock.now()
        return (
            f"is queued. It is sent when the webhook's pause ends, in {format_duration(seconds)}."
        )
    return "is queued, and is sent next."
