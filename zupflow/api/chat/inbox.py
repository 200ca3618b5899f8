"""Routes for the operator inbox: its entries, assignment, notes, queues and saved replies."""

from quart import Response

from zupflow.api.framework.downloads import build_download_response
from zupflow.api.framework.routing import WS, Routes
from zupflow.core.errors import NotFound
from zupflow.core.files.records import FileId
from zupflow.core.inbox.records import (
    AssignmentChange,
    InboxEntry,
    InboxQuery,
    InboxSummary,
    NewNote,
    NewQueue,
    NewSavedReply,
    NextClaim,
    Note,
    PendingHandoff,
    Queue,
    QueueChange,
    SavedReply,
    SavedReplyChange,
)
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services
from zupflow.services.inbox import search

routes = Routes("inbox")
ENTRY = f"{WS}/inbox/{{conversation_id}}"
CONVERSATION = f"{WS}/conversations/{{conversation_id}}"
QUEUE = f"{WS}/queues/{{queue_id}}"
SAVED_REPLY = f"{WS}/saved-replies/{{reply_id}}"


@routes.get(f"{WS}/inbox", role="any")
async def list_inbox(services: Services, caller: Caller, query: InboxQuery) -> Page[InboxEntry]:
    """List conversations, most recent first or, with `status=waiting`, longest-waiting first.

    `q` searches messages, notes and contacts, newest match first. A page of a search may be short
    and still have a `next_cursor`. `assignee` is an ID, `me` or `none`.
    """
    return await search.list_entries(services, caller, query)


@routes.get(f"{WS}/inbox-summary", role="any")
async def get_inbox_summary(services: Services, caller: Caller) -> InboxSummary:
    """Count the conversations that wait for an operator. Each count stops at 100."""
    return await services.stores.operator_inbox.get_summary(caller.scope, caller.actor)


@routes.post(f"{WS}/inbox-claims", role="operator")
async def claim_next_conversation(
    services: Services, caller: Caller, body: NextClaim
) -> InboxEntry:
    """Assign the longest-waiting unassigned conversation to the caller. 409 if there is none."""
    return await services.stores.operator_inbox.claim_next(caller, body)


@routes.get(ENTRY, role="any")
async def get_inbox_entry(services: Services, caller: Caller, conversation_id: str) -> InboxEntry:
    """Return a conversation's inbox entry."""
    return await services.stores.operator_inbox.get_entry(caller.scope, conversation_id)


@routes.post(f"{ENTRY}/claim", role="operator")
async def claim_conversation(
    services: Services, caller: Caller, conversation_id: str
) -> InboxEntry:
    """Assign a conversation to the caller. 409 if it is assigned to someone else."""
    return await services.stores.operator_inbox.claim_conversation(caller, conversation_id)


@routes.post(f"{ENTRY}/assign", role="operator")
async def assign_conversation(
    services: Services, caller: Caller, conversation_id: str, body: AssignmentChange
) -> InboxEntry:
    """Set a conversation's assignee or queue, whoever has it. Null clears a field."""
    return await services.stores.operator_inbox.assign_conversation(caller, conversation_id, body)


@routes.post(f"{ENTRY}/read", role="operator")
async def mark_conversation_read(services: Services, caller: Caller, conversation_id: str) -> None:
    """Set a conversation's unread count, which all operators share, to zero."""
    await services.stores.operator_inbox.mark_read(caller.scope, conversation_id)


@routes.get(f"{ENTRY}/handoffs", role="any")
async def list_pending_handoffs(
    services: Services, caller: Caller, conversation_id: str
) -> Page[PendingHandoff]:
    """List the flow sessions that wait for an operator in a conversation."""
    return Page(await services.stores.operator_inbox.list_handoffs(caller.scope, conversation_id))


@routes.post(f"{CONVERSATION}/notes", role="operator", status=201)
async def create_note(
    services: Services, caller: Caller, conversation_id: str, body: NewNote
) -> Note:
    """Add an internal note, which no contact or model receives."""
    return await services.stores.operator_inbox.create_note(caller, conversation_id, body)


@routes.get(f"{CONVERSATION}/notes", role="any")
async def list_notes(
    services: Services, caller: Caller, conversation_id: str, query: PageQuery
) -> Page[Note]:
    """List a conversation's internal notes, newest first."""
    return await services.stores.operator_inbox.list_notes(caller.scope, conversation_id, query)


@routes.delete(f"{CONVERSATION}/notes/{{note_id}}", role="operator")
async def delete_note(
    services: Services, caller: Caller, conversation_id: str, note_id: str
) -> None:
    """Erase a note. Erasing someone else's needs the developer role."""
    await services.stores.operator_inbox.delete_note(caller, conversation_id, note_id)


@routes.get(f"{CONVERSATION}/messages/{{message_id}}/files/{{file_id}}/download", role="any")
async def download_attachment(
    services: Services, caller: Caller, conversation_id: str, message_id: str, file_id: FileId
) -> Response:
    """Download a file that is attached to a message."""
    stores, scope = services.stores, caller.scope
    message = await stores.operator_inbox.get_message(scope, conversation_id, message_id)
    if file_id not in {file.id for file in message.files}:
        raise NotFound("file", file_id, scope)
    file = await stores.files.get_file(scope, file_id)
    return await build_download_response(services, scope, file)


@routes.post(f"{WS}/queues", role="developer", status=201)
async def create_queue(services: Services, caller: Caller, body: NewQueue) -> Queue:
    """Create a queue, to which operators can move conversations."""
    return await services.stores.inbox_settings.create_queue(caller, body)


@routes.get(f"{WS}/queues", role="any")
async def list_queues(services: Services, caller: Caller, query: PageQuery) -> Page[Queue]:
    """List queues."""
    return await services.stores.inbox_settings.list_queues(caller.scope, query)


@routes.get(QUEUE, role="any")
async def get_queue(services: Services, caller: Caller, queue_id: str) -> Queue:
    """Return a queue."""
    return await services.stores.inbox_settings.get_queue(caller.scope, queue_id)


@routes.patch(QUEUE, role="developer")
async def update_queue(
    services: Services, caller: Caller, queue_id: str, body: QueueChange
) -> Queue:
    """Update a queue's description."""
    return await services.stores.inbox_settings.update_queue(caller, queue_id, body)


@routes.delete(QUEUE, role="developer")
async def delete_queue(services: Services, caller: Caller, queue_id: str) -> None:
    """Delete a queue. Its conversations keep its name until they are resolved."""
    await services.stores.inbox_settings.delete_queue(caller, queue_id)


@routes.post(f"{WS}/saved-replies", role="developer", status=201)
async def create_saved_reply(services: Services, caller: Caller, body: NewSavedReply) -> SavedReply:
    """Create a text that operators can insert into a reply."""
    return await services.stores.inbox_settings.create_saved_reply(caller, body)


@routes.get(f"{WS}/saved-replies", role="any")
async def list_saved_replies(
    services: Services, caller: Caller, query: PageQuery
) -> Page[SavedReply]:
    """List saved replies."""
    return await services.stores.inbox_settings.list_saved_replies(caller.scope, query)


@routes.get(SAVED_REPLY, role="any")
async def get_saved_reply(services: Services, caller: Caller, reply_id: str) -> SavedReply:
    """Return a saved reply."""
    return await services.stores.inbox_settings.get_saved_reply(caller.scope, reply_id)


@routes.patch(SAVED_REPLY, role="developer")
async def update_saved_reply(
    services: Services, caller: Caller, reply_id: str, body: SavedReplyChange
) -> SavedReply:
    """Update the fields of a saved reply that the body contains."""
    return await services.stores.inbox_settings.update_saved_reply(caller, reply_id, body)


@routes.delete(SAVED_REPLY, role="developer")
async def delete_saved_reply(services: Services, caller: Caller, reply_id: str) -> None:
    """Delete a saved reply."""
    await services.stores.inbox_settings.delete_saved_reply(caller, reply_id)
