"""Erasure of the data of a deleted user, contact, conversation or connection, one batch per job."""

from collections.abc import Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from zupflow.adapters.sql import outbox, schedules
from zupflow.adapters.sql.agents.memories import erase_memories
from zupflow.adapters.sql.broadcasts import rows as broadcast_rows
from zupflow.adapters.sql.chat.chat_tables import CONTACTS, CONVERSATIONS
from zupflow.adapters.sql.engine import idempotency
from zupflow.adapters.sql.engine.records import IN_SCOPE, add_filters, in_scope
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.evaluations.erasure import erase_copies, erase_user_cases
from zupflow.adapters.sql.files import file_rows
from zupflow.adapters.sql.flows import flow_sessions
from zupflow.adapters.sql.inbox import rows as inbox_rows
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.knowledge.rows import build_owner, erase_owned_documents
from zupflow.adapters.sql.maintenance import erasure, exports
from zupflow.adapters.sql.runs import snapshot_codec
from zupflow.adapters.sql.runs.feedback_rows import erase_feedback
from zupflow.adapters.sql.tenancy import budgets
from zupflow.core.chat.contacts import CHAT_ERASURE_JOB, Contact, derive_contact_id
from zupflow.core.chat.conversations import Conversation, MessageId
from zupflow.core.chat.web_chat import ERASED_NOTICE
from zupflow.core.flows.sessions import FlowSessionId
from zupflow.core.formats import json_codec
from zupflow.core.ids import RunId
from zupflow.core.jobs import CONVERSATION_JOB, Job, NewJob
from zupflow.core.scope import Scope

_ROW_BATCH_SIZE = 200
_CONTACT_BATCH_SIZE = 20


class _ContactErasure(Struct, frozen=True, tag="_OfContact"):
    """A task bounded by the IDs at deletion time, since the contact may return under its ID."""

    contact_id: str
    user: str
    before_message: str
    before_run: str
    before_session: str
    conversation_id: str | None = None  # limits the erasure to one conversation


class _ConnectionErasure(Struct, frozen=True, tag="_OfConnection"):
    connection_id: str


class _UserErasure(Struct, frozen=True, tag="_OfUser"):
    user: str
    before_run: str


_ErasureTask = _ContactErasure | _ConnectionErasure | _UserErasure
_decode_task = msgspec.json.Decoder(_ErasureTask).decode


def erase_user(tx: Transaction, scope: Scope, user: str) -> bool:
    """Erase the data of `user`, leaving further batches to jobs. Return whether any existed."""
    memory_count = erase_memories(tx, scope, user_id=user)
    contacts = _find_user_contacts(tx, scope, user)
    for contact in contacts:
        erase_contact(tx, scope, contact)
    schedule_ids = schedules.erase_user_schedules(tx, scope, user)
    outbox.erase_deliveries(tx, scope, schedule_ids)
    for schedule_id in schedule_ids:
        idempotency.erase_results(tx, scope, schedule_id)
    task = _UserErasure(user, _get_id_bound(tx, scope, "runs", RunId, user_id=user))
    run_count = _erase_user_runs(tx, scope, task)
    file_count = erase_owned_documents(tx, scope, "owner", build_owner(scope.workspace_id, user))
    file_count += file_rows.erase_user_files(tx, scope, user)
    run_count += erase_user_cases(tx, scope, user)
    run_count += erase_feedback(tx, scope, "user_id", [user])
    has_usage = budgets.erase_user_usage(tx, scope, user)
    return has_usage or bool(memory_count or contacts or schedule_ids or file_count or run_count)


def erase_contact(tx: Transaction, scope: Scope, contact: Contact) -> None:
    """Delete `contact` and its pending work, and enqueue the erasure of its history."""
    CONTACTS.delete(tx, scope, contact.id)
    where_clause, params = f"WHERE {IN_SCOPE} AND contact_id = ?", (*scope.row, contact.id)
    participant_rows = tx.fetch_all(
        f"DELETE FROM seats {where_clause} RETURNING conversation_id", params
    )
    for (conversation_id,) in sorted(participant_rows):
        conversation = CONVERSATIONS.find(tx, scope, conversation_id)
        if conversation and conversation.direct:
            _delete_conversation(tx, scope, conversation_id)
            job_rows.revoke_job(tx, scope, CONVERSATION_JOB, conversation_id)
            tx.publish_on_commit(scope, conversation_id, ERASED_NOTICE)
    for table in ("inbox", "contact_aliases"):
        hinted_table = tx.hint_index(table, f"{table}_of_contact")
        tx.execute(f"DELETE FROM {hinted_table} {where_clause}", params)
    delete_outgoing_sql = f"DELETE FROM outgoing {where_clause} AND connection_id = ?"
    tx.execute(delete_outgoing_sql, (*params, contact.connection_id))
    outbox.erase_deliveries(
        tx, scope, [contact.id, *schedules.erase_contact_schedules(tx, scope, contact.id)]
    )
    broadcast_rows.erase_contact_recipients(tx, scope, contact.id)
    idempotency.erase_results(tx, scope, contact.id)
    # A web chat's user may also have memories from the API or from other connections.
    origin_id = None if contact.user == contact.id else contact.id
    erase_memories(tx, scope, user_id=contact.user, contact_id=origin_id)
    erase_feedback(tx, scope, "user_id", [contact.id])  # its ratings of other users' runs
    erase_owned_documents(tx, scope, "contact_id", contact.id)
    erase_copies(tx, scope, "contact_id = ?", [contact.id])
    file_rows.erase_owned_files(tx, scope, "contact_id", [contact.id])
    exports.invalidate_exports(tx, scope)
    _enqueue_history_erasure(tx, scope, contact)


def erase_conversation(tx: Transaction, scope: Scope, conversation: Conversation) -> None:
    """Delete `conversation`, and enqueue the erasure of its history.

    Its contacts remain, and the next message in its chat creates it again.
    """
    _delete_conversation(tx, scope, conversation.id)
    job_rows.revoke_job(tx, scope, CONVERSATION_JOB, conversation.id)
    tx.publish_on_commit(scope, conversation.id, ERASED_NOTICE)
    idempotency.erase_results(tx, scope, conversation.id)
    erase_memories(tx, scope, conversation_id=conversation.id)
    erase_copies(tx, scope, "conversation_id = ?", [conversation.id])
    file_rows.erase_owned_files(tx, scope, "conversation_id", [conversation.id])
    exports.invalidate_exports(tx, scope)
    where_clause, params = (
        f"WHERE {IN_SCOPE} AND conversation_id = ?",
        (*scope.row, conversation.id),
    )
    tx.execute(f"DELETE FROM inbox {where_clause}", params)
    tx.execute(
        f"DELETE FROM outgoing WHERE {IN_SCOPE} AND connection_id = ? "
        f"AND EXISTS (SELECT 1 FROM messages {where_clause} AND messages.id = outgoing.id)",
        (*scope.row, conversation.connection_id, *params),
    )
    for (contact_id,) in sorted(
        tx.fetch_all(f"DELETE FROM seats {where_clause} RETURNING contact_id", params)
    ):
        if not (contact := CONTACTS.find(tx, scope, contact_id, lock=True)):
            continue
        _enqueue_history_erasure(tx, scope, contact, conversation.id)
        if contact.conversation_id == conversation.id:
            tx.execute(
                "UPDATE contacts SET body = ?, revision = revision + 1 "
                f"WHERE id = ? AND {IN_SCOPE}",
                (json_codec.encode(replace(contact, conversation_id=None)), contact.id, *scope.row),
            )


def enqueue_connection_erasure(tx: Transaction, scope: Scope, connection_id: str) -> None:
    """Enqueue the erasure of the contacts and conversations of `connection_id`."""
    _enqueue_task(tx, scope, _ConnectionErasure(connection_id))


def erase_batch(tx: Transaction, job: Job) -> None:
    """Erase one batch of the task in `job`, delete the job, and enqueue any remainder."""
    task = _decode_task(job.payload)
    next_task: _ErasureTask | None = None
    if isinstance(task, _UserErasure):
        _erase_user_runs(tx, job.scope, task)
    elif isinstance(task, _ConnectionErasure):
        next_task = task if _erase_connection_batch(tx, job.scope, task.connection_id) else None
    else:
        next_task = _erase_contact_runs(tx, job.scope, task)
        if task.user == task.contact_id and not (next_task or task.conversation_id):
            budgets.erase_user_usage(tx, job.scope, task.user)
        has_more_sessions = flow_sessions.erase_session_batch(
            tx, job.scope, task.contact_id, task.before_session, task.conversation_id
        )
        if _erase_messages(tx, job.scope, task) or has_more_sessions:
            next_task = next_task or replace(task, before_run="")
    if next_task:
        _enqueue_task(tx, job.scope, next_task)
    job_rows.delete_leased_job(tx, job)
    if next_task or not isinstance(
        task, _ConnectionErasure
    ):  # An unused connection had no chat data.
        exports.invalidate_exports(tx, job.scope)
    tx.record_erasure()


def _delete_conversation(tx: Transaction, scope: Scope, conversation_id: str) -> None:
    CONVERSATIONS.delete(tx, scope, conversation_id)
    inbox_rows.erase_notes_and_terms(tx, scope, conversation_id)
    for table in ("held_replies", "tracked_posts"):
        sql = f"DELETE FROM {table} WHERE {IN_SCOPE} AND conversation_id = ?"
        tx.execute(sql, (*scope.row, conversation_id))


def _enqueue_history_erasure(
    tx: Transaction, scope: Scope, contact: Contact, conversation_id: str | None = None
) -> None:
    id_bounds = (
        _get_id_bound(tx, scope, "messages", MessageId, contact_id=contact.id),
        _get_id_bound(tx, scope, "runs", RunId, user_id=contact.user),
        _get_id_bound(tx, scope, "flow_sessions", FlowSessionId, contact_id=contact.id),
    )
    _enqueue_task(tx, scope, _ContactErasure(contact.id, contact.user, *id_bounds, conversation_id))


def _get_id_bound(
    tx: Transaction, scope: Scope, table: str, id_type: Callable[[str], str], **filters: str
) -> str:
    """Return an ID above that of every matching row, even one from a node whose clock is ahead."""
    condition, params = add_filters(in_scope(scope), **filters)
    max_id = tx.fetch_value(
        f"SELECT id FROM {table} WHERE {condition} ORDER BY id DESC LIMIT 1", params
    )
    return max(tx.new_id(id_type), f"{max_id or ''}0")


def _enqueue_task(tx: Transaction, scope: Scope, task: _ErasureTask) -> None:
    job_rows.enqueue_job(tx, NewJob(scope, CHAT_ERASURE_JOB, msgspec.json.encode(task)))


def _find_user_contacts(tx: Transaction, scope: Scope, user: str) -> list[Contact]:
    """Lock and return the contacts of `user`, which is a contact ID or a web chat external ID."""
    rows = tx.fetch_all("SELECT id FROM connections WHERE workspace_id = ?", (scope.workspace_id,))
    contact_ids = [user, *(derive_contact_id(connection_id, user) for (connection_id,) in rows)]
    contacts = (
        CONTACTS.find(tx, scope, contact_id, lock=True) for contact_id in sorted(contact_ids)
    )
    return [contact for contact in contacts if contact and contact.user == user]


def _erase_user_runs(tx: Transaction, scope: Scope, task: _UserErasure) -> int:
    """Erase the newest batch, leave a job if there may be more, and return the batch's size."""
    rows = tx.fetch_all(
        f"SELECT id FROM runs WHERE {IN_SCOPE} AND user_id = ? AND id < ? "
        f"ORDER BY id DESC LIMIT {_ROW_BATCH_SIZE}",
        (*scope.row, task.user, task.before_run),
    )
    erasure.erase_runs(tx, scope, [run_id for (run_id,) in rows])
    if len(rows) == _ROW_BATCH_SIZE:
        _enqueue_task(tx, scope, task)
    return len(rows)


def _erase_contact_runs(
    tx: Transaction, scope: Scope, task: _ContactErasure
) -> _ContactErasure | None:
    """Erase a batch of the contact's runs, and return the task for the next batch, or None.

    The newest are erased first, since they may be active. The user's runs outside chat remain.
    """
    rows = tx.fetch_all(
        f"SELECT body FROM runs WHERE {IN_SCOPE} AND user_id = ? AND id < ? "
        f"ORDER BY id DESC LIMIT {_ROW_BATCH_SIZE}",
        (*scope.row, task.user, task.before_run),
    )
    runs = [snapshot_codec.decode_snapshot(body).run for (body,) in rows]
    run_ids = [
        run.id
        for run in runs
        if run.conversation_id
        and task.conversation_id in (None, run.conversation_id)
        # Retention may have erased the run's `context`, leaving only its `user`.
        and (not run.context or run.context["contact_id"] == task.contact_id)
    ]
    if run_ids:
        erasure.erase_runs(tx, scope, run_ids)
    return replace(task, before_run=runs[-1].id) if len(runs) == _ROW_BATCH_SIZE else None


def _erase_messages(tx: Transaction, scope: Scope, task: _ContactErasure) -> bool:
    condition, params = add_filters(
        in_scope(scope), contact_id=task.contact_id, conversation_id=task.conversation_id
    )
    from_clause = f"FROM messages WHERE {condition}"
    boundary_id = tx.fetch_value(
        f"SELECT id {from_clause} AND id < ? ORDER BY id LIMIT 1 OFFSET {_ROW_BATCH_SIZE}",
        (*params, task.before_message),
    )
    rows = tx.fetch_all(
        f"DELETE {from_clause} AND id < ? RETURNING conversation_id",
        (*params, boundary_id or task.before_message),
    )
    inbox_rows.erase_terms(tx, scope, (conversation_id for (conversation_id,) in rows))
    return boundary_id is not None


def _erase_connection_batch(tx: Transaction, scope: Scope, connection_id: str) -> bool:
    where_clause, params = f"WHERE {IN_SCOPE} AND connection_id = ?", (*scope.row, connection_id)
    if contacts := tx.fetch_all(
        f"SELECT body FROM contacts {where_clause} LIMIT {_CONTACT_BATCH_SIZE}", params
    ):
        for (body,) in contacts:
            erase_contact(tx, scope, CONTACTS.decode(body))
        return True
    tx.execute(f"DELETE FROM contact_aliases {where_clause}", params)
    conversations = tx.fetch_all(
        f"SELECT id FROM conversations {where_clause} LIMIT {_ROW_BATCH_SIZE}", params
    )
    for (conversation_id,) in conversations:
        _delete_conversation(tx, scope, conversation_id)
    return bool(conversations)
