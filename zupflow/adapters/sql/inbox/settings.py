"""The store of queues and saved replies."""

from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
)
from zupflow.adapters.sql.engine.records import RecordTable
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.errors import Conflict
from zupflow.core.inbox.records import (
    NewQueue,
    NewSavedReply,
    Queue,
    QueueChange,
    QueueId,
    SavedReply,
    SavedReplyChange,
    SavedReplyId,
)
from zupflow.core.records import Page, PageQuery, apply_patch, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

QUEUES = RecordTable("queues", Queue, "queue", columns=["name"])
SAVED_REPLIES = RecordTable(
    "saved_replies", SavedReply, "saved reply", columns=["name"], search=["id", "name", "text"]
)


class SqlInboxSettingsStore(SqlStore):
    """The SQL implementation of `InboxSettingsStore`."""

    @audited_write("queue.created", target=AuditTarget.RESULT)
    def create_queue(self, tx: Transaction, caller: Caller, new: NewQueue) -> Queue:
        _reserve_name(tx, caller.scope, QUEUES, new.name)
        queue = build_record(Queue, new, id=tx.new_id(QueueId), created_at=tx.now_datetime)
        return QUEUES.insert(tx, caller.scope, queue)

    @read
    def get_queue(self, tx: Transaction, scope: Scope, queue_id: str) -> Queue:
        return QUEUES.get(tx, scope, queue_id)

    @long_read
    def list_queues(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Queue]:
        return QUEUES.list_page(tx, scope, query)

    @audited_write("queue.updated", target=AuditTarget.RESULT)
    def update_queue(
        self, tx: Transaction, caller: Caller, queue_id: str, edit: QueueChange
    ) -> Queue:
        queue = QUEUES.get(tx, caller.scope, queue_id, lock=True)
        return QUEUES.update(tx, caller.scope, apply_patch(queue, edit))

    @audited_write("queue.deleted", target="queue_id")
    def delete_queue(self, tx: Transaction, caller: Caller, queue_id: str) -> None:
        QUEUES.delete(tx, caller.scope, queue_id)

    @audited_write("saved_reply.created", target=AuditTarget.RESULT)
    def create_saved_reply(self, tx: Transaction, caller: Caller, new: NewSavedReply) -> SavedReply:
        _reserve_name(tx, caller.scope, SAVED_REPLIES, new.name)
        reply_id = tx.new_id(SavedReplyId)
        reply = build_record(SavedReply, new, id=reply_id, created_at=tx.now_datetime)
        return SAVED_REPLIES.insert(tx, caller.scope, reply)

    @read
    def get_saved_reply(self, tx: Transaction, scope: Scope, reply_id: str) -> SavedReply:
        return SAVED_REPLIES.get(tx, scope, reply_id)

    @long_read
    def list_saved_replies(
        self, tx: Transaction, scope: Scope, query: PageQuery
    ) -> Page[SavedReply]:
        return SAVED_REPLIES.list_page(tx, scope, query)

    @audited_write("saved_reply.updated", target=AuditTarget.RESULT)
    def update_saved_reply(
        self, tx: Transaction, caller: Caller, reply_id: str, edit: SavedReplyChange
    ) -> SavedReply:
        stored = SAVED_REPLIES.get(tx, caller.scope, reply_id, lock=True)
        reply = apply_patch(stored, edit)
        if reply.name != stored.name:
            _reserve_name(tx, caller.scope, SAVED_REPLIES, reply.name)
        return SAVED_REPLIES.update(tx, caller.scope, reply)

    @audited_write("saved_reply.deleted", target="reply_id")
    def delete_saved_reply(self, tx: Transaction, caller: Caller, reply_id: str) -> None:
        SAVED_REPLIES.delete(tx, caller.scope, reply_id)


def _reserve_name(
    tx: Transaction, scope: Scope, table: RecordTable[Queue] | RecordTable[SavedReply], name: str
) -> None:
    """Raise `Conflict` if `table` has `name` in `scope`. The lock is held until the commit."""
    tx.acquire_lock(f"{table.table}/{scope.workspace_id}")
    if table.exists(tx, scope, name=name):
        raise Conflict(f"A {table.resource_name} with the name {name!r} already exists.")
