"""Writes to the inbox columns of conversations, which other stores make in their transactions."""

from collections.abc import Iterable, Sequence

from zupflow.adapters.sql.engine.records import IN_SCOPE, RecordTable
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.tenancy.roles import MEMBERS
from zupflow.core.errors import Conflict, NotFound
from zupflow.core.inbox.records import Note, NoteId
from zupflow.core.inbox.terms import AFTER_PROFILE_MARK
from zupflow.core.inbox.waiting import InboxUpdate
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

NOTES = RecordTable(
    "conversation_notes", Note, "note", columns=["conversation_id"], search=["id", "text"]
)
BY_ID = f"id = ? AND {IN_SCOPE}"
OF_CONVERSATION = f"{IN_SCOPE} AND conversation_id = ?"

_RESOLVE = f"""
    UPDATE conversations SET waiting_since = NULL, queue = NULL, assignee_id = NULL
    WHERE {BY_ID} AND NOT EXISTS (
        SELECT 1 FROM flow_sessions WHERE {OF_CONVERSATION} AND status = 'handed_off'
        AND CAST(? AS INTEGER) = 0)"""
_MARK_ANSWERED = f"UPDATE conversations SET waiting_since = NULL, unread_count = ? WHERE {BY_ID}"
_BEGIN_WAITING = f"""
    UPDATE conversations SET waiting_since = COALESCE(waiting_since, ?), queue = COALESCE(?, queue)
    WHERE {BY_ID}"""


def apply_update(tx: Transaction, scope: Scope, conversation_id: str, update: InboxUpdate) -> None:
    """Apply `update`, after the step has added `unread_count` and saved its flow sessions."""
    key = (conversation_id, *scope.row)
    if update.is_resolved:
        # A handoff that this step begins does not keep the conversation with its last assignee.
        tx.execute(_RESOLVE, (*key, *scope.row, conversation_id, int(update.is_waiting)))
    if update.is_answered:
        tx.execute(_MARK_ANSWERED, (update.unread_count, *key))
    if update.is_waiting:
        tx.execute(_BEGIN_WAITING, (tx.now, update.queue, *key))


def claim_conversation(tx: Transaction, caller: Caller, conversation_id: str) -> None:
    """Assign `conversation_id` to `caller`.

    Raises:
        Conflict: It is assigned to someone else.
        NotFound: It does not exist.
    """
    assignee_id = tx.fetch_value(
        "UPDATE conversations SET assignee_id = COALESCE(assignee_id, ?) "
        f"WHERE {BY_ID} RETURNING assignee_id",
        (caller.actor, conversation_id, *caller.scope.row),
    )
    if not assignee_id:
        raise NotFound("conversation", conversation_id, caller.scope)
    if assignee_id != caller.actor:
        member = MEMBERS.find(tx, caller.scope.organization, assignee_id)
        raise Conflict(
            f"This conversation is assigned to {member.name if member else assignee_id}. "
            "Assign it to yourself before you act on it."
        )


def claim_if_operator(tx: Transaction, caller: Caller, conversation_id: str) -> None:
    """Claim `conversation_id`, unless `caller` is an integration, which may act on any."""
    if caller.is_member or caller.role == "operator":
        claim_conversation(tx, caller, conversation_id)


def unassign_member(tx: Transaction, organization_id: str, member_id: str) -> None:
    """Unassign the conversations of `member_id` in every workspace of `organization_id`."""
    tx.execute(
        "UPDATE conversations SET assignee_id = NULL WHERE assignee_id = ? "
        "AND workspace_id IN (SELECT id FROM workspaces WHERE organization_id = ?)",
        (member_id, organization_id),
    )


def insert_note(
    tx: Transaction, scope: Scope, conversation_id: str, author_id: str, text: str
) -> Note | None:
    """Store and return a note, or return None if `conversation_id` does not exist."""
    sql = f"UPDATE conversations SET is_indexed = 0 WHERE {BY_ID} RETURNING 1"
    if not tx.fetch_one(sql, (conversation_id, *scope.row)):
        return None
    note = Note(
        id=tx.new_id(NoteId),
        conversation_id=conversation_id,
        author_id=author_id,
        text=text,
        created_at=tx.now_datetime,
    )
    return NOTES.insert(tx, scope, note)


def reindex_contact(tx: Transaction, scope: Scope, contact_id: str) -> None:
    """Mark the search terms of the conversations of `contact_id` as outdated."""
    tx.execute(
        "UPDATE conversations SET is_indexed = 0 "
        f"WHERE id IN (SELECT conversation_id FROM seats WHERE {IN_SCOPE} AND contact_id = ?)",
        (*scope.row, contact_id),
    )


def erase_terms(tx: Transaction, scope: Scope, conversation_ids: Iterable[str]) -> None:
    """Erase the search terms of `conversation_ids`. What remains of them is indexed again."""
    for conversation_id in sorted(set(conversation_ids)):
        # The update waits for an indexer that has read the erased text.
        tx.execute(
            f"UPDATE conversations SET is_indexed = 0, indexed_through = '' WHERE {BY_ID}",
            (conversation_id, *scope.row),
        )
        tx.execute(
            f"DELETE FROM conversation_terms WHERE {OF_CONVERSATION}", (*scope.row, conversation_id)
        )


def erase_notes_and_terms(tx: Transaction, scope: Scope, conversation_id: str) -> None:
    """Erase the notes and the search terms of the deleted conversation `conversation_id`."""
    for table in ("conversation_notes", "conversation_terms"):
        tx.execute(f"DELETE FROM {table} WHERE {OF_CONVERSATION}", (*scope.row, conversation_id))


def erase_notes(tx: Transaction, scope: Scope, note_ids: Sequence[str]) -> None:
    """Erase the notes `note_ids` and their search terms."""
    sql = f"DELETE FROM conversation_notes WHERE {BY_ID} RETURNING conversation_id"
    rows = [row for note_id in note_ids for row in tx.fetch_all(sql, (note_id, *scope.row))]
    erase_terms(tx, scope, (conversation_id for (conversation_id,) in rows))
    tx.record_erasure()


def erase_expired_terms(tx: Transaction, conversation_keys: Sequence[Row], before_id: str) -> None:
    """Erase the terms that occur only in messages before `before_id`.

    Each of `conversation_keys` is a workspace ID and a conversation ID.
    """
    tx.execute_many(
        "DELETE FROM conversation_terms "
        "WHERE workspace_id = ? AND conversation_id = ? AND term >= ? AND source_id < ?",
        [(*key, AFTER_PROFILE_MARK, before_id) for key in conversation_keys],
    )
