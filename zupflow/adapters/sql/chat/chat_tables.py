"""The tables of contacts and conversations, which several stores read."""

import msgspec

from zupflow.adapters.sql.engine.records import RecordTable, build_search_text
from zupflow.core.chat.contacts import Contact
from zupflow.core.chat.conversations import ChatMessage, Conversation, ParticipantState

CONTACTS = RecordTable("contacts", Contact, "contact")
CONVERSATIONS = RecordTable("conversations", Conversation, "conversation")

decode_message = msgspec.json.Decoder(ChatMessage).decode
decode_participant = msgspec.json.Decoder(ParticipantState).decode


def build_contact_search_text(contact: Contact) -> str:
    """Return the `search` column of `contact`."""
    attributes = contact.list_identity_attributes() if contact.attributes else ()
    return build_search_text(
        contact.id, contact.external_id, contact.name, contact.username, *contact.tags, *attributes
    )
