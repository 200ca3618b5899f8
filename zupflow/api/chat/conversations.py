"""Routes for contacts, conversations and operators' messages."""

from zupflow.api.framework.routing import WS, Routes
from zupflow.core.chat.contacts import Contact, ContactChange, ContactId
from zupflow.core.chat.conversations import (
    ChatMessage,
    Conversation,
    ConversationId,
    ConversationQuery,
    NewChatMessage,
    TranscriptQuery,
)
from zupflow.core.records import Page
from zupflow.core.segments.records import ContactQuery
from zupflow.core.tenancy.access import Caller
from zupflow.services.chat import message_templates
from zupflow.services.context import Services
from zupflow.services.segments.matching import list_segment_contacts

routes = Routes("conversations")
CONTACT = f"{WS}/contacts/{{contact_id}}"
CONVERSATION = f"{WS}/conversations/{{conversation_id}}"


@routes.get(f"{WS}/contacts", role="any")
async def list_contacts(services: Services, caller: Caller, query: ContactQuery) -> Page[Contact]:
    """List the workspace's chat contacts, or with `segment_id` those that match a segment."""
    if query.segment_id:
        return await list_segment_contacts(services, caller.scope, query)
    return await services.stores.contacts.list_contacts(caller.scope, query)


@routes.get(CONTACT, role="any")
async def get_contact(services: Services, caller: Caller, contact_id: ContactId) -> Contact:
    """Return a contact."""
    return await services.stores.contacts.get_contact(caller.scope, contact_id)


@routes.patch(CONTACT, role="operator")
async def update_contact(
    services: Services, caller: Caller, contact_id: ContactId, body: ContactChange
) -> Contact:
    """Update the fields of a contact that the body contains."""
    return await services.stores.contacts.update_contact(caller, contact_id, body)


@routes.delete(CONTACT, role="developer")
async def delete_contact(services: Services, caller: Caller, contact_id: ContactId) -> None:
    """Erase a contact, their private conversations and messages, and the runs that replied."""
    await services.stores.contacts.delete_contact(caller, contact_id)


@routes.get(f"{WS}/conversations", role="any")
async def list_conversations(
    services: Services, caller: Caller, query: ConversationQuery
) -> Page[Conversation]:
    """List conversations, most recently active first."""
    return await services.stores.conversations.list_conversations(caller.scope, query)


@routes.get(CONVERSATION, role="any")
async def get_conversation(
    services: Services, caller: Caller, conversation_id: ConversationId
) -> Conversation:
    """Return a conversation."""
    return await services.stores.conversations.get_conversation(caller.scope, conversation_id)


@routes.delete(CONVERSATION, role="developer")
async def delete_conversation(
    services: Services, caller: Caller, conversation_id: ConversationId
) -> None:
    """Erase a conversation with its transcript, runs and flow sessions. Its contacts are kept."""
    await services.stores.conversations.delete_conversation(caller, conversation_id)


@routes.get(f"{CONVERSATION}/messages", role="any")
async def list_messages(
    services: Services, caller: Caller, conversation_id: ConversationId, query: TranscriptQuery
) -> Page[ChatMessage]:
    """List the transcript. To get only new messages, pass the last message's ID as `cursor`."""
    return await services.stores.conversations.list_messages(caller.scope, conversation_id, query)


@routes.post(f"{CONVERSATION}/messages", role="operator")
async def send_message(
    services: Services, caller: Caller, conversation_id: ConversationId, body: NewChatMessage
) -> None:
    """Send a message as an operator. It is stored before the response, and delivered in order.

    If `take_over` is true, the contact's messages start no agent or flow for 24 hours.
    """
    if body.template:
        await message_templates.require_template_support(services, caller.scope, conversation_id)
    await services.stores.inbox.send_operator_message(caller, conversation_id, body)


@routes.post(f"{CONVERSATION}/take-over", role="operator")
async def take_over_conversation(
    services: Services, caller: Caller, conversation_id: ConversationId
) -> None:
    """Stop the conversation's runs and flows. Until release, messages get no automatic reply.

    Messages are still recorded. A flow that waits in a delay continues after the release.
    """
    await services.stores.inbox.take_over_conversation(caller, conversation_id)


@routes.post(f"{CONVERSATION}/release", role="operator")
async def release_conversation(
    services: Services, caller: Caller, conversation_id: ConversationId
) -> None:
    """End a take-over. Agents and flows reply again, starting with the next message.

    The conversation ceases to wait, and leaves its queue and its assignee.
    """
    await services.stores.inbox.release_conversation(caller, conversation_id)
