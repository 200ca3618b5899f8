"""The page of a conversation: its transcript, replies, assignment and notes."""

from collections.abc import Iterable
from contextlib import suppress

from markupsafe import Markup
from quart import Response

from zupflow.api import flows
from zupflow.api.chat import conversations, inbox
from zupflow.api.tenancy import access
from zupflow.console.markdown import render_markdown
from zupflow.console.names import resolve_names
from zupflow.console.pages.contacts import build_form_values, offer_contact_actions
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import Pages
from zupflow.core import limits
from zupflow.core.chat.conversations import ChatMessage
from zupflow.core.chat.reply_window import has_open_window
from zupflow.core.errors import NotFound
from zupflow.core.flows.records import FlowSession
from zupflow.core.inbox.records import InboxEntry
from zupflow.core.records import Json
from zupflow.core.tenancy.access import has_role

pages = Pages()
_RECENT_SESSION_COUNT = 5


@pages("/conversations/<conversation_id>")
async def show_conversation(context: RequestContext, conversation_id: str) -> Json:
    """Show the transcript, contact and flow sessions of `conversation_id`."""
    conversation_record = await context.call(
        conversations.get_conversation, conversation_id=conversation_id
    )
    entry = await context.call(inbox.get_inbox_entry, conversation_id=conversation_id)
    if entry.unread_count and context.is_allowed(inbox.mark_conversation_read):
        await context.call(inbox.mark_conversation_read, conversation_id=conversation_id)
    handoffs = await context.call(inbox.list_pending_handoffs, conversation_id=conversation_id)
    note_query = {"cursor": context.args.get("note_cursor")}
    notes = await context.call(inbox.list_notes, query=note_query, conversation_id=conversation_id)
    context.args["order"] = "newest"
    messages = await context.list_page(
        conversations.list_messages, "order", conversation_id=conversation_id
    )
    sessions = await _list_sessions(context, conversation_id)
    contact = None
    with suppress(NotFound):  # The contact who began a group conversation may have been erased.
        contact = await context.call(
            conversations.get_contact, contact_id=conversation_record.contact_id
        )
    ids = [
        conversation_record.connection_id,
        conversation_record.taken_over_by,
        *(message.contact_id for message in messages.data),
    ]
    ids += [session.flow_id for session in sessions]
    ids += [handoff.flow_id for handoff in handoffs.data]
    ids += [entry.assignee_id, *(note.author_id for note in notes.data)]
    names = await resolve_names(context, ((None, record_id) for record_id in ids))
    replies = await context.list_all(inbox.list_saved_replies)
    # An operator may not read the connection, and needs only these two facts of it.
    resolved = await context.services.connection_cache.get(
        context.scope, conversation_record.connection_id
    )
    connection, now = resolved and resolved.connection, context.services.clock.now()
    return await _load_assignment_choices(context, entry, names) | {
        "has_templates": bool(connection and connection.reply_window_seconds),
        "holds_replies": bool(connection and connection.reopen_template),
        "is_window_open": has_open_window(contact, now),
        "entry": entry,
        "notes": notes,
        "saved_replies": sorted(replies, key=lambda reply: reply.name.casefold()),
        "contact_form": contact and build_form_values(contact),
        "conversation": conversation_record,
        "contact": contact,
        "messages": messages,
        "html_by_message_id": await context.services.cpu.run(
            context.scope, "markdown", _render_bot_messages, messages.data
        ),
        "sessions": sessions,
        "handoffs": handoffs.data,
        "names": names,
    }


def _render_bot_messages(messages: Iterable[ChatMessage]) -> dict[str, Markup]:
    """Return the HTML of the Markdown that agents and flows sent in `messages`, by message ID."""
    return {
        message.id: render_markdown(message.text)
        for message in messages
        if message.text and message.role in ("agent", "flow") and message.format != "plain"
    }


async def _load_assignment_choices(
    context: RequestContext, entry: InboxEntry, names: dict[str, str]
) -> Json:
    """Return the options of the assignment form, which include the current values of `entry`."""
    members = await context.list_all(access.list_members)
    assignees: dict[str, str] = {
        member.id: member.name for member in members if has_role(member.role, "operator")
    }
    if entry.assignee_id:
        assignees[entry.assignee_id] = names[entry.assignee_id]
    queue_names = {queue.name for queue in await context.list_all(inbox.list_queues)}
    queues = {name: name for name in sorted(filter(None, {*queue_names, entry.queue}))}
    return {"assignees": {"": "Nobody"} | assignees, "queues": {"": "None"} | queues}


@pages("/conversations/<conversation_id>/messages/<message_id>/files/<file_id>/download")
async def download_attachment(
    context: RequestContext, conversation_id: str, message_id: str, file_id: str
) -> Response:
    """Return the content of `file_id`, which is attached to `message_id`."""
    path = {"conversation_id": conversation_id, "message_id": message_id, "file_id": file_id}
    return await context.call(inbox.download_attachment, within=None, body=None, query=None, **path)


async def _list_sessions(context: RequestContext, conversation_id: str) -> list[FlowSession]:
    """Return the conversation's live flow sessions and its most recent ones, newest first."""
    if not context.is_allowed(flows.list_flow_sessions):
        return []
    sessions: dict[str, FlowSession] = {}
    for status in (None, "active", "handed_off"):
        limit = limits.MAX_PAGE_SIZE if status else _RECENT_SESSION_COUNT
        query = {"conversation_id": conversation_id, "status": status, "limit": limit}
        page = await context.call(flows.list_flow_sessions, query=query)
        sessions |= {session.id: session for session in page.data}
        if not status and not page.next_cursor:
            break
    return sorted(sessions.values(), key=lambda session: session.id, reverse=True)


show_conversation.offers(conversations.send_message)
show_conversation.offers(conversations.take_over_conversation)
show_conversation.offers(conversations.release_conversation)
show_conversation.offers(inbox.claim_conversation)
show_conversation.offers(inbox.assign_conversation)
show_conversation.offers(inbox.create_note)
show_conversation.offers(inbox.delete_note)
offer_contact_actions(show_conversation, "/inbox")
show_conversation.offers(
    conversations.delete_conversation, "The conversation is deleted.", "/inbox"
)
show_conversation.offers(flows.hand_back, "The flow goes on.")
