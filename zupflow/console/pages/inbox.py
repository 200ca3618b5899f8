"""Pages for the operator inbox, its queues and its saved replies."""

from quart import Response

from zupflow.api.chat import inbox
from zupflow.api.framework.routing import build_json_response
from zupflow.console.formats import format_count
from zupflow.console.names import resolve_names
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import Pages
from zupflow.core.records import Json

pages = Pages()

_QUERIES_BY_VIEW: dict[str, Json] = {
    "waiting": {"status": "waiting"},
    "unassigned": {"status": "waiting", "assignee": "none"},
    "mine": {"assignee": "me"},
    "all": {},
}


@pages("/inbox")
async def show_inbox(context: RequestContext) -> Json:
    """Show the selected view. By default it is the waiting conversations, if there are any."""
    args, summary = context.args, await context.call(inbox.get_inbox_summary)
    view = args.get("view", "")
    if view not in _QUERIES_BY_VIEW:
        is_filtered = args.keys() & {"q", "connection_id"}
        view = "waiting" if summary.waiting_count and not is_filtered else "all"
    query = {name: args[name] for name in ("q", "cursor", "queue", "connection_id") if name in args}
    page = await context.call(inbox.list_inbox, query=query | _QUERIES_BY_VIEW[view])
    queue_names = {queue.name for queue in await context.list_all(inbox.list_queues)}
    ids = [id_ for entry in page.data for id_ in (entry.connection_id, entry.assignee_id)]
    store = context.services.stores.operator_inbox
    return {
        "page": page,
        "view": view,
        "summary": summary,
        "queue_names": sorted(queue_names | summary.queue_counts.keys()),
        "is_indexing": "q" in args and await store.has_unindexed(context.scope),
        "now": context.services.clock.now(),
        "names": await resolve_names(context, ((None, record_id) for record_id in ids)),
    }


show_inbox.offers(inbox.claim_next_conversation, next_path="/conversations/{0.id}")


@pages("/inbox/status")
async def get_inbox_status(context: RequestContext) -> Response:
    """Return the sidebar's badge and the conversation to announce, as JSON for `inbox.js`."""
    summary = await context.call(inbox.get_inbox_summary)
    newest = None
    if (entry := summary.newest) and entry.waiting_since:
        newest = {
            "since": entry.waiting_since.timestamp(),
            "name": entry.name,
            "text": entry.preview.text if entry.preview else "",
            "url": context.build_url(f"/conversations/{entry.id}"),
        }
    return build_json_response({"badge": format_count(summary.waiting_count), "newest": newest})


@pages("/inbox/settings")
async def show_inbox_settings(context: RequestContext) -> Json:
    """Show the queues and a page of saved replies."""
    return {
        "queues": await context.list_all(inbox.list_queues),
        "replies": await context.list_page(inbox.list_saved_replies),
    }


show_inbox_settings.offers(inbox.create_queue, "The queue is created.")
show_inbox_settings.offers(inbox.update_queue, "The queue is saved.")
show_inbox_settings.offers(inbox.delete_queue, "The queue is deleted.")
show_inbox_settings.offers(inbox.create_saved_reply, "The reply is saved.")
show_inbox_settings.offers(inbox.update_saved_reply, "The reply is saved.")
show_inbox_settings.offers(inbox.delete_saved_reply, "The reply is deleted.")
