"""Replies that wait for a contact to reopen the reply window."""

from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql.chat import contact_aliases, inbox, message_rows
from zupflow.adapters.sql.chat.chat_tables import CONTACTS
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.core.chat import reply_window
from zupflow.core.chat.contacts import Contact, ContactId, derive_contact_id
from zupflow.core.chat.conversations import INVITATION_SIGNAL, ChatMessage, OutboxItem, OutgoingPost
from zupflow.core.formats import json_codec
from zupflow.core.scope import Scope

_decode_outgoing = msgspec.json.Decoder(OutboxItem).decode

_MIN_INVITATION_RETRY_SECONDS = 3600
_WHERE_RECIPIENT = f"WHERE {IN_SCOPE} AND recipient_id = ?"


def resolve_recipient_id(
    tx: Transaction, scope: Scope, connection_id: str, outgoing: OutboxItem
) -> ContactId:
    """Return the ID of the contact who receives `outgoing`. An approver may not be stored yet."""
    approver = outgoing.content.to_person if isinstance(outgoing.content, OutgoingPost) else None
    return _resolve_approver_id(tx, scope, connection_id, approver) or outgoing.contact_id


def _resolve_approver_id(
    tx: Transaction, scope: Scope, connection_id: str, approver: str | None
) -> ContactId | None:
    if not approver:
        return None
    return contact_aliases.resolve_contact_id(tx, scope, connection_id, approver.lstrip("+"))


def close_window(tx: Transaction, scope: Scope, contact_id: str, max_window_end: float) -> None:
    """End the window of `contact_id` now, unless a message extended it past `max_window_end`."""
    contact = CONTACTS.find(tx, scope, contact_id, lock=True)
    if not contact or not contact.window_ends_at:
        return
    if tx.now < contact.window_ends_at.timestamp() <= max_window_end:
        # A second earlier, so that a node whose clock is behind also finds it closed.
        contact.window_ends_at = datetime.fromtimestamp(tx.now - 1, UTC)
        contact_aliases.save_contact(tx, scope, contact)


def hold_reply(
    tx: Transaction, scope: Scope, connection_id: str, outgoing: OutboxItem, recipient_id: str
) -> None:
    """Store `outgoing`, which has left the outbox, and invite `recipient_id` unless invited."""
    has_failed_invitation = _cancel_invitation_retry(tx, scope, recipient_id)
    has_held_reply = tx.fetch_one(
        f"SELECT 1 FROM held_replies {_WHERE_RECIPIENT} AND expires_at > ? LIMIT 1",
        (*scope.row, recipient_id, tx.now),
    )
    expires_at = tx.now + reply_window.HOLD_SECONDS
    tx.execute(
        f"INSERT INTO held_replies ({SCOPE_COLUMNS}, id, connection_id, conversation_id, "
        "contact_id, recipient_id, expires_at, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(*scope.row, outgoing.id, connection_id, outgoing.conversation_id),
            *(outgoing.contact_id, recipient_id, expires_at, json_codec.encode(outgoing)),
        ),
    )
    message_rows.update_message(
        tx,
        scope,
        outgoing.conversation_id,
        outgoing.id,
        status="held",
        reason=reply_window.HELD_REASON,
        held_until=datetime.fromtimestamp(expires_at, UTC),
    )
    if has_failed_invitation or not has_held_reply:
        _request_invitation(tx, scope, outgoing)


def track_invitation(
    tx: Transaction, scope: Scope, connection_id: str, message: ChatMessage
) -> None:
    """If `message` is an invitation, schedule another when it has failed, or else cancel that.

    The delay is the age of the newest held reply, so it doubles with each failure.
    """
    if not (message.template and message.role == "system"):
        return
    recipient_id = _resolve_approver_id(tx, scope, connection_id, message.approver)
    recipient_id = recipient_id or message.contact_id
    if message.status != "failed":
        _cancel_invitation_retry(tx, scope, recipient_id)
        return
    params = *scope.row, recipient_id
    sql = f"SELECT MAX(expires_at) FROM held_replies {_WHERE_RECIPIENT}"
    if expires_at := tx.fetch_value(sql, params):
        age_seconds = tx.now - (expires_at - reply_window.HOLD_SECONDS)
        invite_at = tx.now + max(age_seconds, _MIN_INVITATION_RETRY_SECONDS)
        sql = f"UPDATE held_replies SET invite_at = ? {_WHERE_RECIPIENT}"
        tx.execute(sql, (invite_at, *params))


def retry_invitations(tx: Transaction, recipient_rows: list[Row]) -> None:
    """Request an invitation for each scope and recipient ID in `recipient_rows`."""
    for row in recipient_rows:
        scope = Scope(*row[:3])
        if replies := _cancel_invitation_retry(tx, scope, row[3]):
            _request_invitation(tx, scope, max(replies, key=lambda reply: reply.id))


def _cancel_invitation_retry(tx: Transaction, scope: Scope, recipient_id: str) -> list[OutboxItem]:
    """Clear `invite_at`, and return the unexpired replies of `recipient_id` that had one."""
    rows = tx.fetch_all(
        f"UPDATE held_replies SET invite_at = NULL {_WHERE_RECIPIENT} AND invite_at IS NOT NULL "
        "RETURNING body, expires_at",
        (*scope.row, recipient_id),
    )
    return [_decode_outgoing(body) for body, expires_at in rows if expires_at > tx.now]


def _request_invitation(tx: Transaction, scope: Scope, reply: OutboxItem) -> None:
    assert isinstance(reply.content, OutgoingPost)
    data = {"approver": reply.content.to_person}
    inbox.send_signal(tx, scope, reply.conversation_id, reply.contact_id, INVITATION_SIGNAL, data)


def release_replies(tx: Transaction, scope: Scope, contact: Contact) -> None:
    """Return the unexpired replies that are held for `contact` to the outbox, in their order."""
    # An approver who had never written was known only by the configured phone number.
    phone_contact_id = derive_contact_id(contact.connection_id, contact.phone_number)
    rows = tx.fetch_all(
        f"DELETE FROM held_replies WHERE {IN_SCOPE} AND recipient_id IN (?, ?) AND expires_at > ? "
        "RETURNING body",
        (*scope.row, contact.id, phone_contact_id, tx.now),
    )
    for (body,) in rows:
        outgoing = replace(_decode_outgoing(body), created_at=tx.now)
        message_rows.requeue_outgoing(tx, scope, contact.connection_id, outgoing)
        message_rows.update_message(
            tx,
            scope,
            outgoing.conversation_id,
            outgoing.id,
            status="sent",
            reason=None,
            held_until=None,
        )
