"""The memory store, and the writers of the memory tools' effects."""

from typing import Any

from msgspec.structs import replace

from zupflow.adapters.sql.chat.chat_tables import CONTACTS, CONVERSATIONS
from zupflow.adapters.sql.engine import idempotency
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
)
from zupflow.adapters.sql.engine.records import IN_SCOPE, RecordTable, add_filters, in_scope
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.agents.memories import (
    MAX_MEMORIES_PER_USER,
    DeleteMemory,
    Memory,
    MemoryChange,
    MemoryId,
    MemoryQuery,
    NewMemory,
    SaveMemory,
)
from zupflow.core.errors import Conflict
from zupflow.core.records import Page, apply_patch
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

MEMORIES = RecordTable(
    "memories", Memory, "memory", columns=["conversation_id", "contact_id"], search=["user", "text"]
)


class SqlMemoryStore(SqlStore):
    @audited_write("memory.created", target=AuditTarget.RESULT)
    def create_memory(self, tx: Transaction, caller: Caller, new: NewMemory) -> Memory:
        _lock_user(tx, caller.scope, new.user)
        if _count_memories(tx, caller.scope, new.user) >= MAX_MEMORIES_PER_USER:
            raise Conflict(f"A user has at most {MAX_MEMORIES_PER_USER} memories. Delete one.")
        return _insert_memory(tx, caller.scope, new.user, new.text)

    @read
    def get_memory(self, tx: Transaction, scope: Scope, memory_id: MemoryId) -> Memory:
        return MEMORIES.get(tx, scope, memory_id)

    @long_read
    def list_memories(self, tx: Transaction, scope: Scope, query: MemoryQuery) -> Page[Memory]:
        return MEMORIES.list_page(tx, scope, query, user_id=query.user)

    @audited_write("memory.updated", target=AuditTarget.RESULT)
    def update_memory(
        self, tx: Transaction, caller: Caller, memory_id: MemoryId, edit: MemoryChange
    ) -> Memory:
        memory = apply_patch(MEMORIES.get(tx, caller.scope, memory_id, lock=True), edit)
        return MEMORIES.update(tx, caller.scope, replace(memory, updated_at=tx.now_datetime))

    @audited_write("memory.deleted", target="memory_id")
    def delete_memory(self, tx: Transaction, caller: Caller, memory_id: MemoryId) -> None:
        MEMORIES.get(tx, caller.scope, memory_id, lock=True)
        erase_memories(tx, caller.scope, id=memory_id)

    @read
    def list_visible_memories(self, tx: Transaction, scope: Scope, run: Run) -> list[Memory]:
        return _list_visible_memories(tx, scope, run, _find_origin(tx, scope, run))

    @read
    def count_memories(self, tx: Transaction, scope: Scope, user: str) -> int:
        return _count_memories(tx, scope, user)


def write_saved_memory(tx: Transaction, scope: Scope, run: Run, effect: SaveMemory) -> None:
    """Store the memory of `effect` for the user of `run`, unless the run can see an equal one."""
    assert run.user
    _lock_user(tx, scope, run.user)
    origin = _find_origin(tx, scope, run)
    # The runs of an erased contact continue until a job erases them too.
    if run.conversation_id and not (
        CONVERSATIONS.find(tx, scope, run.conversation_id)
        and CONTACTS.find(tx, scope, origin["contact_id"] or "", lock=True)
    ):
        return
    visible_texts = {memory.text for memory in _list_visible_memories(tx, scope, run, origin)}
    if effect.text not in visible_texts:
        _insert_memory(tx, scope, run.user, effect.text, run_id=run.id, **origin)


def write_deleted_memory(tx: Transaction, scope: Scope, run: Run, effect: DeleteMemory) -> None:
    """Erase the memory of `effect`, if it still exists."""
    erase_memories(tx, scope, id=effect.memory_id)


def erase_memories(tx: Transaction, scope: Scope, **filters: str | None) -> int:
    """Erase the memories whose columns equal `filters`, and return their number."""
    condition, params = add_filters(in_scope(scope), **filters)
    rows = tx.fetch_all(f"DELETE FROM memories WHERE {condition} RETURNING id", params)
    for (memory_id,) in sorted(rows):
        idempotency.erase_results(tx, scope, memory_id)
    if rows:
        tx.record_erasure()
    return len(rows)


def _find_origin(tx: Transaction, scope: Scope, run: Run) -> dict[str, Any]:
    """Return the fields of `Memory` that describe the chat in which `run` answers, if any.

    A sub-agent's run and a retry have no `conversation_id`, but inherit the `context` that has it.
    """
    context = run.context or {}
    conversation_id = run.conversation_id or str(context.get("conversation_id", ""))
    conversation = CONVERSATIONS.find(tx, scope, conversation_id) if conversation_id else None
    if not conversation and not run.conversation_id:
        return {"private": True}
    return {
        "private": bool(conversation and conversation.direct),
        "conversation_id": conversation_id,
        "contact_id": str(context.get("contact_id", "")),
    }


def _list_visible_memories(
    tx: Transaction, scope: Scope, run: Run, origin: dict[str, Any]
) -> list[Memory]:
    assert run.user
    group_id = None if origin["private"] else origin["conversation_id"]
    return MEMORIES.list_records(tx, scope, user_id=run.user, conversation_id=group_id)


def _lock_user(tx: Transaction, scope: Scope, user: str) -> None:
    tx.acquire_lock(f"memories/{scope.tenant}/{user}")


def _count_memories(tx: Transaction, scope: Scope, user: str) -> int:
    sql = f"SELECT COUNT(*) FROM memories WHERE {IN_SCOPE} AND user_id = ?"
    return int(tx.fetch_value(sql, (*scope.row, user)))


def _insert_memory(tx: Transaction, scope: Scope, user: str, text: str, **origin: Any) -> Memory:
    now = tx.now_datetime
    memory = Memory(
        id=tx.new_id(MemoryId), user=user, text=text, created_at=now, updated_at=now, **origin
    )
    return MEMORIES.insert(tx, scope, memory, user_id=user)
