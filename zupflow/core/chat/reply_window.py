"""The reply window: the time after a contact's message in which free-form messages may be sent."""

from datetime import UTC, datetime

from msgspec import Struct

from zupflow.core.chat.connections import Connection
from zupflow.core.chat.contacts import Contact

HOLD_SECONDS = 7 * 24 * 3600
WINDOW_CLOSED_REASON = (
    "The contact has not written in the last 24 hours, so only a template can be sent."
)
NO_TEMPLATE_REASON = f"{WINDOW_CLOSED_REASON} The connection has no reopen_template."
NO_TEMPLATE_SUPPORT_REASON = "This channel has no message templates."
HELD_REASON = "The reply window is closed. The message is sent when the contact writes."
HOLD_EXPIRED_REASON = "The contact did not write within 7 days, so the message was not sent."


class Recipient(Struct, frozen=True):
    """The current state of the contact to whom an outbox item is addressed."""

    chat_id: str  # their current ID at the provider
    is_window_open: bool
    has_earlier_item: bool  # a held reply has returned to the front of the item's queue


def is_window_open(connection: Connection, contact: Contact | None, now: float) -> bool:
    """Return whether `connection` may send a free-form message to `contact` at `now`."""
    return not connection.reply_window_seconds or has_open_window(contact, now)


def has_open_window(contact: Contact | None, now: float) -> bool:
    """Return whether `contact` exists and has a reply window that ends after `now`."""
    return bool(contact and contact.window_ends_at and contact.window_ends_at.timestamp() > now)


def extend_window(connection: Connection, contact: Contact, sent_at: float) -> None:
    """Extend the window of `contact` for a message that they sent at the Unix time `sent_at`."""
    ends_at = datetime.fromtimestamp(sent_at + connection.reply_window_seconds, UTC)
    contact.window_ends_at = max(ends_at, contact.window_ends_at or ends_at)
