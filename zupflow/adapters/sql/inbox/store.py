"""The store of the operator inbox."""

from collections.abc import Sequence

from msgspec import UNSET

from zupflow.adapters.sql.chat.chat_tables import CONVERSATIONS
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    long_read_across_tenants,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.flows.flow_sessions import SESSIONS
from zupflow.adapters.sql.inbox import entries, rows, search_index
from zupflow.adapters.sql.inbox.rows import BY_ID, NOTES
from zupflow.adapters.sql.inbox.settings import QUEUES
from zupflow.adapters.sql.maintenance import exports
from zupflow.adapters.sql.tenancy.roles import MEMBERS
from zupflow.core.chat.conversations import ChatMessage
from zupflow.core.errors import Conflict, NotFound, ValidationError
from zupflow.core.inbox.records import (
    MAX_COUNT,
    AssignmentChange,
    InboxEntry,
    InboxQuery,
    InboxSummary,
    NewNote,
    NextClaim,
    Note,
    PendingHandoff,
)
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller, has_role, require_role

_MAX_COUNTED_QUEUES = 50


class SqlOperatorInboxStore(SqlStore):
    """The SQL implementation of `OperatorInboxStore`."""

    @long_read
    def list_entries(self, tx: Transaction, scope: Scope, query: InboxQuery) -> Page[InboxEntry]:
        list_page = entries.search_entries if query.q.strip() else entries.list_entries
        return list_page(tx, scope, query)

    @read
    def get_entry(self, tx: Transaction, scope: Scope, conversation_id: str) -> InboxEntry:
        return entries.get_entry(tx, scope, conversation_id)

    @read
    def count_waiting(self, tx: Transaction, scope: Scope) -> int:
        return _count_waiting(tx, scope)

    @long_read
    def get_summary(self, tx: Transaction, scope: Scope, operator_id: str) -> InboxSummary:
        source, params = entries.build_source(tx, scope, InboxQuery(status="waiting"))
        newest_id = tx.fetch_value(
            f"SELECT id FROM {source} AND COALESCE(assignee_id, ?) = ? "
            "ORDER BY waiting_since DESC, id DESC LIMIT 1",
            (*params, operator_id, operator_id),
        )
        return InboxSummary(
            waiting_count=_count_waiting(tx, scope),
            unassigned_count=_count_waiting(tx, scope, assignee="none"),
            assigned_to_me_count=_count_waiting(tx, scope, assignee=operator_id),
            queue_counts={
                name: _count_waiting(tx, scope, queue=name)
                for name in _list_waiting_queues(tx, scope)
            },
            newest=entries.find_entry(tx, scope, newest_id) if newest_id else None,
        )

    @read
    def list_handoffs(
        self, tx: Transaction, scope: Scope, conversation_id: str
    ) -> list[PendingHandoff]:
        CONVERSATIONS.get(tx, scope, conversation_id)
        sessions = SESSIONS.list_records(
            tx, scope, conversation_id=conversation_id, status="handed_off"
        )
        return [
            PendingHandoff(
                session_id=session.id,
                flow_id=session.flow_id,
                note=session.handoff["note"],
                outcomes=session.handoff["outcomes"],
            )
            for session in sessions
            if session.handoff
        ]

    @read
    def get_message(
        self, tx: Transaction, scope: Scope, conversation_id: str, message_id: str
    ) -> ChatMessage:
        CONVERSATIONS.get(tx, scope, conversation_id)
        if not (message := entries.find_message(tx, scope, conversation_id, message_id)):
            raise NotFound("message", message_id, scope)
        return message

    @audited_write("conversation.claimed", target=AuditTarget.RESULT, load_result=entries.get_entry)
    def claim_conversation(
        self, tx: Transaction, caller: Caller, conversation_id: str
    ) -> InboxEntry:
        rows.claim_conversation(tx, caller, conversation_id)
        return entries.get_entry(tx, caller.scope, conversation_id)

    @audited_write("conversation.claimed", target=AuditTarget.RESULT, load_result=entries.get_entry)
    def claim_next(self, tx: Transaction, caller: Caller, request: NextClaim) -> InboxEntry:
        query = InboxQuery(status="waiting", assignee="none", queue=request.queue)
        source, params = entries.build_source(tx, caller.scope, query)
        # PostgreSQL checks a locked row again, and moves to the next if it has been claimed.
        sql = f"SELECT id FROM {source} ORDER BY waiting_since, id LIMIT 1{tx.for_update}"
        if not (conversation_id := tx.fetch_value(sql, params)):
            raise Conflict("No unassigned conversation is waiting.")
        rows.claim_conversation(tx, caller, conversation_id)
        return entries.get_entry(tx, caller.scope, conversation_id)

    @audited_write(
        "conversation.assigned", target=AuditTarget.RESULT, load_result=entries.get_entry
    )
    def assign_conversation(
        self, tx: Transaction, caller: Caller, conversation_id: str, change: AssignmentChange
    ) -> InboxEntry:
        scope = caller.scope
        entry = entries.get_entry(tx, scope, conversation_id)
        if change.assignee_id and change.assignee_id not in (entry.assignee_id, caller.actor):
            member = MEMBERS.find(tx, scope.organization, change.assignee_id)
            if not (member and has_role(member.role, "operator")):
                message = "Name a member with the operator, developer, admin or owner role."
                raise ValidationError.from_field("assignee_id", message)
        is_new_queue = change.queue and change.queue != entry.queue
        if is_new_queue and not QUEUES.exists(tx, scope, name=change.queue):
            raise ValidationError.from_field("queue", "Name a queue of this workspace.")
        for column in ("assignee_id", "queue"):
            if (value := getattr(change, column)) is not UNSET:
                sql = f"UPDATE conversations SET {column} = ? WHERE {BY_ID}"
                tx.execute(sql, (value, conversation_id, *scope.row))
        return entries.get_entry(tx, scope, conversation_id)

    @write
    def mark_read(self, tx: Transaction, scope: Scope, conversation_id: str) -> None:
        tx.execute_or_raise(
            f"UPDATE conversations SET unread_count = 0 WHERE {BY_ID}",
            (conversation_id, *scope.row),
            lambda: NotFound("conversation", conversation_id, scope),
        )

    @audited_write("note.created", target=AuditTarget.RESULT, load_result=NOTES.get)
    def create_note(
        self, tx: Transaction, caller: Caller, conversation_id: str, new: NewNote
    ) -> Note:
        if note := rows.insert_note(tx, caller.scope, conversation_id, caller.actor, new.text):
            return note
        raise NotFound("conversation", conversation_id, caller.scope)

    @long_read
    def list_notes(
        self, tx: Transaction, scope: Scope, conversation_id: str, query: PageQuery
    ) -> Page[Note]:
        CONVERSATIONS.get(tx, scope, conversation_id)
        return NOTES.list_page(tx, scope, query, conversation_id=conversation_id)

    @audited_write("note.deleted", target="note_id")
    def delete_note(
        self, tx: Transaction, caller: Caller, conversation_id: str, note_id: str
    ) -> None:
        note = NOTES.get(tx, caller.scope, note_id)
        if note.conversation_id != conversation_id:
            raise NotFound("note", note_id, caller.scope)
        if note.author_id != caller.actor:
            require_role(caller.role, "developer")
        rows.erase_notes(tx, caller.scope, [note_id])
        exports.invalidate_exports(tx, caller.scope)

    @read
    def has_unindexed(self, tx: Transaction, scope: Scope) -> bool:
        table = tx.hint_index("conversations", "conversations_unindexed")
        sql = f"SELECT 1 FROM {table} WHERE {IN_SCOPE} AND is_indexed = 0 LIMIT 1"
        return bool(tx.fetch_one(sql, scope.row))

    @long_read_across_tenants
    def list_unindexed_scopes(self, tx: Transaction) -> Sequence[Scope]:
        table = tx.hint_index("conversations", "conversations_unindexed")
        sql = f"SELECT DISTINCT {SCOPE_COLUMNS} FROM {table} WHERE is_indexed = 0"
        return [Scope(*row) for row in sorted(tx.fetch_all(sql))]

    @write
    def index_conversations(self, tx: Transaction, scope: Scope) -> bool:
        # A deleted workspace's tables are erased one after another, and must not be refilled.
        exists = tx.fetch_one("SELECT 1 FROM workspaces WHERE id = ?", (scope.workspace_id,))
        return bool(exists) and search_index.index_batch(tx, scope)


def _count_waiting(
    tx: Transaction, scope: Scope, *, queue: str | None = None, assignee: str | None = None
) -> int:
    query = InboxQuery(status="waiting", queue=queue, assignee=assignee)
    source, params = entries.build_source(tx, scope, query)
    sql = f"SELECT COUNT(*) FROM (SELECT 1 FROM {source} LIMIT {MAX_COUNT}) AS waiting"
    return int(tx.fetch_value(sql, params))


def _list_waiting_queues(tx: Transaction, scope: Scope) -> list[str]:
    """Return the names of the queues with a waiting conversation, with one index seek for each."""
    sql = (
        f"SELECT queue FROM {tx.hint_index('conversations', 'conversations_waiting_in_queue')} "
        f"WHERE {IN_SCOPE} AND waiting_since IS NOT NULL AND queue > ? ORDER BY queue LIMIT 1"
    )
    names = [""]
    while len(names) <= _MAX_COUNTED_QUEUES and (
        name := tx.fetch_value(sql, (*scope.row, names[-1]))
    ):
        names.append(name)
    return names[1:]
