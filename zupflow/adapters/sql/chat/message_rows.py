"""Changes to the stored messages of a transcript, and to their rows in the outbox."""

from typing import Any

from msgspec.structs import replace

from zupflow.adapters.sql.chat.chat_tables import decode_message
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.core.chat.connections import SENDER_JOB
from zupflow.core.chat.conversations import ChatMessage, OutboxItem
from zupflow.core.formats import json_codec
from zupflow.core.scope import Scope

_INSERT_OUTGOING = f"""
    INSERT INTO outgoing ({SCOPE_COLUMNS}, connection_id, id, contact_id, lane, body)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
_WHERE_MESSAGE = f"WHERE {IN_SCOPE} AND conversation_id = ? AND id = ?"


def lock_message(
    tx: Transaction, scope: Scope, conversation_id: str, message_id: str
) -> ChatMessage | None:
    """Lock and return the message `message_id`, or return None if it was erased."""
    sql = f"UPDATE messages SET contact_id = contact_id {_WHERE_MESSAGE} RETURNING body"
    rows = tx.fetch_all(sql, (*scope.row, conversation_id, message_id))
    return decode_message(rows[0][0]) if rows else None


def save_message(tx: Transaction, scope: Scope, message: ChatMessage) -> None:
    """Replace the stored `message`, whose text and buttons must be unchanged."""
    params = json_codec.encode(message), *scope.row, message.conversation_id, message.id
    tx.execute(f"UPDATE messages SET body = ? {_WHERE_MESSAGE}", params)


def update_message(
    tx: Transaction, scope: Scope, conversation_id: str, message_id: str, **fields: Any
) -> ChatMessage | None:
    """Set `fields` on the message `message_id` and return it, or return None if it was erased."""
    if message := lock_message(tx, scope, conversation_id, message_id):
        message = replace(message, **fields)
        save_message(tx, scope, message)
    return message


def insert_outgoing(
    tx: Transaction, scope: Scope, connection_id: str, outgoing: OutboxItem
) -> None:
    """Add `outgoing` to the outbox of `connection_id`. The caller wakes its sender."""
    values = outgoing.id, outgoing.contact_id, outgoing.queue_key, json_codec.encode(outgoing)
    tx.execute_grouped("outgoing", _INSERT_OUTGOING, (*scope.row, connection_id, *values))


def requeue_outgoing(
    tx: Transaction, scope: Scope, connection_id: str, outgoing: OutboxItem
) -> None:
    """Return `outgoing` to the outbox of `connection_id`, and wake its sender."""
    insert_outgoing(tx, scope, connection_id, outgoing)
    job_rows.wake_job_deferred(tx, scope, SENDER_JOB, connection_id)
