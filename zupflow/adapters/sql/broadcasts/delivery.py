"""The store of a broadcast's progress: its recipients, and the intent before each post."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from zupflow.adapters.sql.broadcasts import rows, transitions
from zupflow.adapters.sql.broadcasts.rows import BROADCASTS, OF_BROADCAST
from zupflow.adapters.sql.broadcasts.transitions import OF_CONNECTION, PAUSED_QUEUE_KEY
from zupflow.adapters.sql.chat import inbox
from zupflow.adapters.sql.chat.chat_tables import CONTACTS, CONVERSATIONS, decode_message
from zupflow.adapters.sql.chat.connections import CONNECTIONS
from zupflow.adapters.sql.engine.decorators import SqlStore, read, write
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS, build_search_text
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.tenancy import pauses
from zupflow.core.broadcasts.outcomes import UNKNOWN_OUTCOME_MESSAGE, RecipientOutcome
from zupflow.core.broadcasts.recipients import get_skip_reason
from zupflow.core.broadcasts.records import MAX_IN_FLIGHT_RECIPIENTS, Broadcast, BroadcastStatus
from zupflow.core.chat.channels import Address
from zupflow.core.chat.contacts import Contact
from zupflow.core.chat.conversations import (
    BROADCAST_SIGNAL,
    OPTED_OUT_SIGNAL,
    OutboxItem,
    Signal,
    derive_conversation_id,
)
from zupflow.core.errors import NotFound
from zupflow.core.formats import json_codec
from zupflow.core.jobs import Job
from zupflow.core.scope import Scope
from zupflow.ports.stores.broadcasts import BroadcastWork, PostDecision

_DELETE_BATCH_SIZE = 500
_OPEN_INDEX = "broadcast_recipients_open"
_IS_OPEN = "status IN ('pending', 'sending')"  # the condition of `_OPEN_INDEX`

# Selecting from `contacts` omits a contact that was erased after it was listed.
_INSERT_RECIPIENT = f"""
    INSERT INTO broadcast_recipients
        ({SCOPE_COLUMNS}, contact_id, broadcast_id, name, search, updated_at, status)
    SELECT {SCOPE_COLUMNS}, id, ?, ?, ?, ?, 'pending' FROM contacts WHERE id = ? AND {IN_SCOPE}"""
_IS_INPUT_OF_CONTACT = f"""
    {IN_SCOPE} AND contact_id = ? AND (signal_kind IS NULL OR signal_kind = '{OPTED_OUT_SIGNAL}')"""
_SELECT_CONVERSATION_IDS = f"""
    SELECT conversation_id FROM seats WHERE {IN_SCOPE} AND contact_id = ? LIMIT 50"""


class SqlBroadcastDeliveryStore(SqlStore):
    @read
    def find_broadcast(self, tx: Transaction, scope: Scope, broadcast_id: str) -> Broadcast | None:
        return BROADCASTS.find(tx, scope, broadcast_id)

    @read
    def load_work(self, tx: Transaction, job: Job) -> BroadcastWork:
        scope = job.scope
        work = BroadcastWork(broadcast=(broadcast := BROADCASTS.find(tx, scope, job.key)))
        if not broadcast or broadcast.status not in ("scheduled", "sending"):
            return work
        work.is_workspace_paused = pauses.is_paused(tx, scope)
        work.needs_transition = _compute_next_status(tx, scope, broadcast)[0] != broadcast.status
        if broadcast.status == "scheduled" and broadcast.send_at:
            work.due_in_seconds = broadcast.send_at.timestamp() - tx.now
            return work
        work.audience_cursor = transitions.get_audience_cursor(tx, scope, broadcast.id)
        if work.audience_cursor is None:
            for contact_id in _list_due_contact_ids(tx, scope, broadcast):
                contact = CONTACTS.find(tx, scope, contact_id)
                work.due_contacts += [contact] if contact else []
                if contact and not contact.conversation_id and _is_group_only(tx, scope, contact):
                    work.group_contact_ids.add(contact_id)
        return work

    @write
    def update_status(self, tx: Transaction, job: Job) -> None:
        broadcast = BROADCASTS.find(tx, job.scope, job.key, lock=True)
        if broadcast and broadcast.status in ("scheduled", "sending"):
            status, error = _compute_next_status(tx, job.scope, broadcast)
            if status != broadcast.status:
                transitions.set_status(tx, job.scope, broadcast, status, error)
        job_rows.assert_lease(tx, job)

    @write
    def add_recipients(
        self, tx: Transaction, job: Job, contacts: Sequence[Contact], next_cursor: str | None
    ) -> None:
        sql = f"UPDATE broadcasts SET audience_cursor = ? WHERE id = ? AND {IN_SCOPE} RETURNING 1"
        if tx.fetch_one(sql, (next_cursor, job.key, *job.scope.row)) and contacts:
            insert_recipients(tx, job.scope, job.key, contacts)
        job_rows.assert_lease(tx, job)

    @write
    def admit_recipients(
        self, tx: Transaction, job: Job, targets: Mapping[str, Address | RecipientOutcome | None]
    ) -> None:
        is_paused = transitions.pause_if_failing(tx, job.scope, job.key)
        for contact_id, target in () if is_paused else sorted(targets.items()):
            if isinstance(target, RecipientOutcome):
                rows.update_recipient(
                    tx, job.scope, job.key, contact_id, target, old_status="pending"
                )
            # The lock keeps a concurrent erasure of the contact from missing the signal.
            elif contact := CONTACTS.find(tx, job.scope, contact_id, lock=True):
                _signal_conversation(tx, job, contact, target)
        job_rows.assert_lease(tx, job)

    @write
    def recover_recipients(self, tx: Transaction, job: Job) -> None:
        scope = job.scope
        if broadcast := BROADCASTS.find(tx, scope, job.key, lock=True):
            if broadcast.status != "paused":
                transitions.requeue_paused_messages(tx, scope, broadcast)
            sql = f"SELECT contact_id, conversation_id {_from_open(tx)} AND status = 'sending'"
            for contact_id, conversation_id in tx.fetch_all(sql, (*scope.row, job.key)):
                if not _is_queued(tx, scope, broadcast, contact_id, conversation_id):
                    outcome = RecipientOutcome("unknown", "interrupted", UNKNOWN_OUTCOME_MESSAGE)
                    rows.update_recipient(tx, scope, job.key, contact_id, outcome)
        job_rows.assert_lease(tx, job)

    @write
    def delete_recipients(self, tx: Transaction, job: Job) -> bool:
        key = (*job.scope.row, job.key)
        deleted_rows = tx.fetch_all(
            f"DELETE FROM broadcast_recipients WHERE {OF_BROADCAST} AND contact_id IN ("
            f"SELECT contact_id FROM broadcast_recipients WHERE {OF_BROADCAST} "
            f"LIMIT {_DELETE_BATCH_SIZE}) RETURNING 1",
            (*key, *key),
        )
        tx.execute(f"DELETE FROM broadcast_counts WHERE {OF_BROADCAST}", key)
        job_rows.assert_lease(tx, job)
        return bool(deleted_rows)

    @write
    def claim_post(self, tx: Transaction, job: Job, outgoing: OutboxItem) -> PostDecision:
        decision = _decide_post(tx, job.scope, job.key, outgoing)
        queue_key = PAUSED_QUEUE_KEY if decision == "paused" else outgoing.queue_key
        body = json_codec.encode(replace(outgoing, is_in_flight=decision == "send"))
        tx.execute_or_raise(
            f"UPDATE outgoing SET lane = ?, body = ? WHERE {OF_CONNECTION} AND id = ?",
            (queue_key, body, *job.scope.row, job.key, outgoing.id),
            lambda: NotFound("message"),
        )
        job_rows.assert_lease(tx, job)
        return decision

    @read
    def list_sent_texts(
        self, tx: Transaction, scope: Scope, conversation_id: str, message_ids: Sequence[str]
    ) -> list[str]:
        message_rows = tx.fetch_all(
            f"SELECT body FROM messages WHERE {IN_SCOPE} AND conversation_id = ? "
            f"AND id IN ({', '.join('?' * len(message_ids))}) ORDER BY id",
            (*scope.row, conversation_id, *message_ids),
        )
        return [
            message.text
            for message in (decode_message(body) for (body,) in message_rows)
            if message.status != "failed" or message.reason == UNKNOWN_OUTCOME_MESSAGE
        ]


def insert_recipients(
    tx: Transaction, scope: Scope, broadcast_id: str, contacts: Sequence[Contact]
) -> None:
    """Store `contacts` as pending recipients of `broadcast_id`, unless they already are."""
    sql = f"{_INSERT_RECIPIENT}{tx.for_update} ON CONFLICT DO NOTHING RETURNING 1"
    inserted_count = 0
    for contact in contacts:
        name = contact.display_name
        values = (broadcast_id, name, build_search_text(contact.id, name), tx.now)
        inserted_count += len(tx.fetch_all(sql, (*values, contact.id, *scope.row)))
    rows.add_count(tx, scope, broadcast_id, "pending", inserted_count)


def _from_open(tx: Transaction) -> str:
    """Return the FROM and WHERE clauses for a broadcast's recipients that have no outcome."""
    table = tx.hint_index("broadcast_recipients", _OPEN_INDEX)
    return f"FROM {table} WHERE {OF_BROADCAST} AND {_IS_OPEN}"


def _compute_next_status(
    tx: Transaction, scope: Scope, broadcast: Broadcast
) -> tuple[BroadcastStatus, str | None]:
    """Return the status that the scheduled or sending `broadcast` must have, and its `error`."""
    if transitions.compute_active_status(tx, broadcast) == "scheduled":
        return "scheduled", None
    is_listed = transitions.get_audience_cursor(tx, scope, broadcast.id) is None
    open_sql = f"SELECT 1 {_from_open(tx)} LIMIT 1"
    if is_listed and not tx.fetch_one(open_sql, (*scope.row, broadcast.id)):
        return "completed", None
    if blocker := transitions.find_blocker(tx, scope, broadcast):
        has_connection = CONNECTIONS.exists(tx, scope, id=broadcast.connection_id)
        return "paused" if has_connection else "cancelled", blocker
    return "sending", None


def _list_due_contact_ids(tx: Transaction, scope: Scope, broadcast: Broadcast) -> list[str]:
    """Return the due recipients that fit the broadcast's share of `MAX_IN_FLIGHT_RECIPIENTS`."""
    key = (*scope.row, broadcast.id)
    active_count = tx.fetch_value(
        f"SELECT COUNT(*) FROM broadcasts WHERE {OF_CONNECTION} AND status = 'sending'",
        (*scope.row, broadcast.connection_id),
    )
    share = max(1, MAX_IN_FLIGHT_RECIPIENTS // max(1, active_count))
    free_count = share - tx.fetch_value(
        f"SELECT COUNT(*) {_from_open(tx)} AND status = 'sending'", key
    )
    if free_count <= 0:
        return []
    sql = (
        f"SELECT contact_id {_from_open(tx)} AND status = 'pending' AND due_at <= ? "
        "ORDER BY due_at, contact_id LIMIT ?"
    )
    return [row[0] for row in tx.fetch_all(sql, (*key, tx.now, free_count))]


def _is_group_only(tx: Transaction, scope: Scope, contact: Contact) -> bool:
    # With a subquery for the IDs, SQLite would scan the workspace's conversations.
    id_rows = tx.fetch_all(_SELECT_CONVERSATION_IDS, (*scope.row, contact.id))
    records = (CONVERSATIONS.find(tx, scope, conversation_id) for (conversation_id,) in id_rows)
    conversations = [conversation for conversation in records if conversation]
    return bool(conversations) and not any(conversation.direct for conversation in conversations)


def _signal_conversation(
    tx: Transaction, job: Job, contact: Contact, address: Address | None
) -> None:
    conversation_id = contact.conversation_id or (
        address and derive_conversation_id(contact.connection_id, address)
    )
    if conversation_id and rows.update_recipient(
        tx,
        job.scope,
        job.key,
        contact.id,
        RecipientOutcome("sending"),
        old_status="pending",
        conversation_id=conversation_id,
    ):
        signal = Signal(BROADCAST_SIGNAL, {"broadcast_id": job.key, "address": address})
        inbox.append_item(tx, job.scope, conversation_id, contact.id, contact.connection_id, signal)


def _is_queued(
    tx: Transaction, scope: Scope, broadcast: Broadcast, contact_id: str, conversation_id: str
) -> bool:
    """Return whether a recipient has a signal or a message. A step turns one into the other."""
    sql = f"SELECT 1 FROM inbox WHERE {IN_SCOPE} AND conversation_id = ? AND signal_kind = ?"
    if tx.fetch_one(sql, (*scope.row, conversation_id, BROADCAST_SIGNAL)):
        return True
    sql = f"SELECT body FROM outgoing WHERE {OF_CONNECTION} AND contact_id = ?"
    bodies = tx.fetch_all(sql, (*scope.row, broadcast.connection_id, contact_id))
    origins = (transitions.decode_outgoing(body).broadcast for (body,) in bodies)
    return any(origin and origin.id == broadcast.id for origin in origins)


def _decide_post(
    tx: Transaction, scope: Scope, connection_id: str, outgoing: OutboxItem
) -> PostDecision:
    """Return the decision of `claim_post`, and record it for a recipient that gets no post."""
    origin, contact_id = outgoing.broadcast, outgoing.contact_id
    assert origin
    # The inbox is read first, since a concurrent step moves an opt-out from it to the contact.
    table = tx.hint_index("inbox", "inbox_of_contact")
    sql = f"SELECT 1 FROM {table} WHERE {_IS_INPUT_OF_CONTACT} LIMIT 1"
    if tx.fetch_one(sql, (*scope.row, contact_id)):
        return "wait"
    contact = CONTACTS.get(tx, scope, contact_id, lock=True)
    connection = CONNECTIONS.get(tx, scope, connection_id)
    if reason := get_skip_reason(connection, contact):
        outcome = RecipientOutcome("failed" if outgoing.parts_sent else "skipped", reason)
        rows.update_recipient(tx, scope, origin.id, contact_id, outcome)
        return "excluded"
    if origin.is_flow or outgoing.parts_sent:  # A contact is not left with half of the content.
        return "send"
    broadcast = BROADCASTS.find(tx, scope, origin.id)
    if not broadcast or broadcast.status == "cancelled":
        rows.update_recipient(tx, scope, origin.id, contact_id, RecipientOutcome("cancelled"))
        return "cancelled"
    if broadcast.status == "paused" or not connection.enabled or pauses.is_paused(tx, scope):
        return "paused"
    sql = f"SELECT status FROM broadcast_recipients WHERE {OF_BROADCAST} AND contact_id = ?"
    is_open = tx.fetch_value(sql, (*scope.row, origin.id, contact_id)) == "sending"
    return "send" if is_open else "excluded"
