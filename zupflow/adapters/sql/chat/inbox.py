"""The inbox: each conversation's queue of messages and signals, in commit order."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql.chat import contact_aliases
from zupflow.adapters.sql.chat.chat_tables import CONTACTS, CONVERSATIONS
from zupflow.adapters.sql.engine.decorators import SqlStore, audited_write, write
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.files import file_rows
from zupflow.adapters.sql.inbox import rows as inbox_rows
from zupflow.adapters.sql.jobs import job_rows
from zupflow.core.chat.channels import (
    DEDUPLICATION_SECONDS,
    Address,
    AuthorChanged,
    Blocked,
    ChannelLimits,
    InboxDelivery,
    OptOut,
)
from zupflow.core.chat.contacts import derive_contact_id
from zupflow.core.chat.conversations import (
    MOVED_SIGNAL,
    SEND_MESSAGE_SIGNAL,
    TAKE_OVER_SIGNAL,
    ConversationId,
    InboundMessage,
    InboxItem,
    NewChatMessage,
    Signal,
    derive_conversation_id,
)
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.jobs import CONVERSATION_JOB
from zupflow.core.records import Json
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

_decode_content = msgspec.json.Decoder(InboundMessage | Blocked | OptOut | Signal).decode
_FROM_CONVERSATION_INBOX = f"FROM inbox WHERE {IN_SCOPE} AND conversation_id = ?"

_CLAIM_KEY = f"""
    INSERT INTO inbox_keys ({SCOPE_COLUMNS}, connection_id, key, expires_at)
    SELECT {SCOPE_COLUMNS}, id, ?, ? FROM connections WHERE id = ? AND {IN_SCOPE}
    ON CONFLICT (workspace_id, connection_id, key) DO UPDATE SET expires_at = excluded.expires_at
    WHERE inbox_keys.expires_at <= ?"""

_INSERT_ITEM = f"""
    INSERT INTO inbox
        ({SCOPE_COLUMNS}, conversation_id, contact_id, connection_id, received_at, body,
        signal_kind, position)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?,
        COALESCE(
            (SELECT position {_FROM_CONVERSATION_INBOX} ORDER BY position DESC LIMIT 1), 0) + 1)"""


class SqlInboxStore(SqlStore):
    @write
    def accept_deliveries(
        self,
        tx: Transaction,
        scope: Scope,
        connection_id: str,
        deliveries: Sequence[InboxDelivery],
        limits: ChannelLimits | None = None,
    ) -> int:
        accepted_count = 0
        seconds = limits.deduplication_seconds if limits else DEDUPLICATION_SECONDS
        for delivery in deliveries:
            if not claim_key(tx, scope, connection_id, delivery.key, seconds):
                continue
            accepted_count += 1
            if isinstance(delivery, AuthorChanged):
                contact_aliases.change_author(tx, scope, connection_id, delivery)
            elif limits and limits.has_aliases:
                _append_with_current_ids(tx, scope, connection_id, delivery)
            else:
                conversation_id = _resolve_conversation_id(tx, scope, connection_id, delivery)
                contact_id = derive_contact_id(connection_id, delivery.author.id)
                append_item(tx, scope, conversation_id, contact_id, connection_id, delivery)
        return accepted_count

    @write
    def move_conversation(
        self, tx: Transaction, scope: Scope, connection_id: str, chat_id: str, new_chat_id: str
    ) -> None:
        old_conversation_id, new_conversation_id = (
            derive_conversation_id(connection_id, Address(chat)) for chat in (chat_id, new_chat_id)
        )
        sql = f"UPDATE conversations SET moved_to = ? WHERE id = ? AND {IN_SCOPE}"
        if tx.try_execute(sql, (new_conversation_id, old_conversation_id, *scope.row)):
            send_signal(tx, scope, old_conversation_id, "", MOVED_SIGNAL, {"chat_id": new_chat_id})

    @audited_write("conversation.replied", target="conversation_id")
    def send_operator_message(
        self, tx: Transaction, caller: Caller, conversation_id: ConversationId, new: NewChatMessage
    ) -> None:
        conversation = CONVERSATIONS.get(tx, caller.scope, conversation_id)
        contact = CONTACTS.find(tx, caller.scope, new.contact_id or conversation.contact_id)
        if not contact or contact.connection_id != conversation.connection_id:
            raise ValidationError.from_field(
                "contact_id", "Name a contact of this conversation's connection."
            )
        inbox_rows.claim_if_operator(tx, caller, conversation_id)
        operator = caller.actor if new.take_over else None
        data = build_message_data(tx, caller.scope, new) | {"by": operator}
        send_signal(tx, caller.scope, conversation_id, contact.id, SEND_MESSAGE_SIGNAL, data)

    @audited_write("conversation.taken_over", target="conversation_id")
    def take_over_conversation(
        self, tx: Transaction, caller: Caller, conversation_id: ConversationId
    ) -> None:
        inbox_rows.claim_if_operator(tx, caller, conversation_id)
        _assign_operator(tx, caller.scope, conversation_id, caller.actor)

    @audited_write("conversation.released", target="conversation_id")
    def release_conversation(
        self, tx: Transaction, caller: Caller, conversation_id: ConversationId
    ) -> None:
        inbox_rows.claim_if_operator(tx, caller, conversation_id)
        _assign_operator(tx, caller.scope, conversation_id, None)


def claim_key(
    tx: Transaction,
    scope: Scope,
    connection_id: str,
    key: str,
    seconds: float = DEDUPLICATION_SECONDS,
) -> bool:
    """Record `key` for `seconds`. Return whether it is new and the connection exists."""
    params = key, tx.now + seconds, connection_id, *scope.row, tx.now
    return tx.try_execute(_CLAIM_KEY, params)


def _append_with_current_ids(
    tx: Transaction, scope: Scope, connection_id: str, delivery: InboundMessage | Blocked | OptOut
) -> None:
    identity = contact_aliases.resolve_author(tx, scope, connection_id, delivery.author)
    author = replace(
        delivery.author,
        id=identity.external_id,
        phone_number=identity.phone_number,
        former_ids=identity.former_ids,
    )
    delivery = replace(delivery, author=author, address=Address(author.id))
    append_item(tx, scope, identity.conversation_id, identity.contact_id, connection_id, delivery)


def _resolve_conversation_id(
    tx: Transaction, scope: Scope, connection_id: str, delivery: InboundMessage | Blocked | OptOut
) -> str:
    default_id = derive_conversation_id(connection_id, delivery.address)
    if delivery.address.thread_id or (not isinstance(delivery, Blocked) and delivery.direct):
        return default_id  # Only a group without threads moves.
    sql = f"SELECT id FROM conversations WHERE moved_to = ? AND {IN_SCOPE}"
    return tx.fetch_value(sql, (default_id, *scope.row)) or default_id


def is_taken_over(tx: Transaction, scope: Scope, conversation_id: str) -> bool:
    """Return whether the conversation will be taken over when a signal sent now is processed.

    The inbox is read first, since a concurrent step moves its items into the conversation's row.
    """
    pending_body = tx.fetch_value(
        f"SELECT body {_FROM_CONVERSATION_INBOX} AND signal_kind = ? "
        "ORDER BY position DESC LIMIT 1",
        (*scope.row, conversation_id, TAKE_OVER_SIGNAL),
    )
    if pending_body:
        return bool(msgspec.json.decode(pending_body, type=Signal).data["by"])
    return CONVERSATIONS.get(tx, scope, conversation_id).is_suspended


def _assign_operator(
    tx: Transaction, scope: Scope, conversation_id: str, operator: str | None
) -> None:
    conversation = CONVERSATIONS.get(tx, scope, conversation_id)
    send_signal(
        tx, scope, conversation_id, conversation.contact_id, TAKE_OVER_SIGNAL, {"by": operator}
    )


def build_message_data(tx: Transaction, scope: Scope, new: NewChatMessage) -> Json:
    """Validate an operator's message `new`, and return the data of its `SEND_MESSAGE_SIGNAL`."""
    new.validate_fields()
    files = file_rows.attach_to_message(tx, scope, new.file_ids)
    return {"text": new.text, "format": new.format, "files": files, "template": new.template}


def send_signal(
    tx: Transaction,
    scope: Scope,
    conversation_id: str,
    contact_id: str,
    kind: str,
    data: Json | None = None,
) -> None:
    """Append a signal of `kind` with `data` to the inbox of `conversation_id`.

    The conversation and `contact_id` must exist. The signal is dropped if either is deleted before
    it is processed.
    """
    append_item(tx, scope, conversation_id, contact_id, "", Signal(kind, data or {}))


def peek_items(tx: Transaction, scope: Scope, conversation_id: str, limit: int) -> list[InboxItem]:
    """Return the oldest `limit` inbox items of `conversation_id`, without removing them."""
    rows = tx.fetch_all(
        f"SELECT position, contact_id, connection_id, received_at, body {_FROM_CONVERSATION_INBOX} "
        "ORDER BY position LIMIT ?",
        (*scope.row, conversation_id, limit),
    )
    return [InboxItem(row[0], row[1], row[2], row[3], _decode_content(row[4])) for row in rows]


def delete_items(tx: Transaction, scope: Scope, conversation_id: str, last_position: int) -> None:
    """Delete the inbox items of `conversation_id` up to and including `last_position`."""
    sql = f"DELETE {_FROM_CONVERSATION_INBOX} AND position <= ?"
    tx.execute_grouped("inbox", sql, (*scope.row, conversation_id, last_position))


def append_item(
    tx: Transaction,
    scope: Scope,
    conversation_id: str,
    contact_id: str,
    connection_id: str,
    content: object,
    job_kind: str = CONVERSATION_JOB,
) -> None:
    """Append `content` to the inbox of `conversation_id`, and wake its job of `job_kind`.

    A flow execution has an inbox too, under its own ID.
    """
    # Wake the job first: the lock on its row makes positions follow commit order.
    job_rows.wake_job(tx, scope, job_kind, conversation_id)
    conversation_key = (*scope.row, conversation_id)
    tx.execute_grouped(
        "inbox",
        _INSERT_ITEM,
        (
            *conversation_key,
            contact_id,
            connection_id,
            tx.now,
            json_codec.encode(content),
            content.kind if isinstance(content, Signal) else None,
            *conversation_key,
        ),
    )
