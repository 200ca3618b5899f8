"""A broadcast's recipients, and the rules that exclude a contact."""

from datetime import datetime

from msgspec import Struct

from zupflow.core.broadcasts.outcomes import RecipientReason, RecipientStatus
from zupflow.core.broadcasts.records import Broadcast, BroadcastContent
from zupflow.core.chat.channels import Author
from zupflow.core.chat.connections import Connection
from zupflow.core.chat.contacts import Contact
from zupflow.core.chat.reply_window import is_window_open
from zupflow.core.chat.routing import is_listed
from zupflow.core.records import PageQuery


class BroadcastRecipient(Struct, kw_only=True):
    """One contact of a broadcast's audience. With the status `unknown`, it may have been sent."""

    contact_id: str
    name: str
    status: RecipientStatus
    reason: RecipientReason | None
    error: str | None
    conversation_id: str | None
    message_id: str | None
    updated_at: datetime


class RecipientQuery(PageQuery):
    status: RecipientStatus | None = None


def get_skip_reason(connection: Connection, contact: Contact) -> RecipientReason | None:
    """Return why no broadcast of `connection` may be sent to `contact`, or None."""
    if contact.opted_out:
        return "opted_out"
    if contact.status == "blocked":
        return "blocked"
    author = Author(
        contact.external_id, username=contact.username, phone_number=contact.phone_number
    )
    if contact.banned or is_listed(author, connection.blocked_senders):
        return "banned"
    allowed_senders = connection.allowed_senders
    if allowed_senders is not None and not is_listed(author, allowed_senders):
        return "sender_not_allowed"
    return "bot" if contact.is_bot else None


def get_exclusion_reason(
    connection: Connection, content: BroadcastContent | Broadcast, contact: Contact, now: float
) -> RecipientReason | None:
    """Return `get_skip_reason`, or `window_closed` if `content` is a text that needs the window."""
    is_sendable = content.template or content.flow_id or is_window_open(connection, contact, now)
    return get_skip_reason(connection, contact) or (None if is_sendable else "window_closed")
