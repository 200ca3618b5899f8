"""Loading the state for a conversation's step, and committing the step."""

from contextlib import suppress

from msgspec.structs import replace

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.broadcasts import rows as broadcast_rows
from zupflow.adapters.sql.chat import held_replies, inbox, message_rows
from zupflow.adapters.sql.chat.chat_tables import (
    CONTACTS,
    CONVERSATIONS,
    build_contact_search_text,
    decode_participant,
)
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    IN_SCOPE_OR_SHARED,
    SCOPE_COLUMNS,
    build_search_text,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.flows import flow_sessions
from zupflow.adapters.sql.inbox import rows as inbox_rows
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.runs import run_steps, shared_calls
from zupflow.core.chat import approvals
from zupflow.core.chat.connections import SENDER_JOB
from zupflow.core.chat.contacts import Contact, ContactId
from zupflow.core.chat.conversations import (
    TAKE_OVER_SIGNAL,
    ActiveRun,
    MessageId,
    ParticipantState,
    Signal,
)
from zupflow.core.chat.step import ChatStep, ConversationState
from zupflow.core.errors import Conflict, LeaseLostError, NotFound, StaleRevisionError
from zupflow.core.formats import json_codec
from zupflow.core.inbox.waiting import compute_inbox_update
from zupflow.core.jobs import CONVERSATION_JOB, Job
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope

_COUNT_PAUSES = f"SELECT COUNT(*) FROM pauses WHERE {IN_SCOPE_OR_SHARED} AND app_id = ''"

_SELECT_JOB_STATE = f"""
    SELECT wakes, ({_COUNT_PAUSES}), (SELECT body FROM conversations WHERE id = ? AND {IN_SCOPE})
    FROM jobs WHERE {job_rows.LEASE_IS_VALID}"""
_SELECT_ACTIVE_PARTICIPANTS = f"""
    SELECT contact_id, running, due_at FROM seats
    WHERE {IN_SCOPE} AND conversation_id = ? AND (running = 1 OR due_at IS NOT NULL)"""
_SELECT_CONTACT = f"""
    SELECT revision, body,
        (SELECT body FROM seats WHERE contact_id = ? AND {IN_SCOPE} AND conversation_id = ?)
    FROM contacts WHERE id = ? AND {IN_SCOPE}"""

_INSERT_CONTACT = f"""
    INSERT INTO contacts ({SCOPE_COLUMNS}, id, search, body, connection_id, recency, revision)
    SELECT {SCOPE_COLUMNS}, ?, ?, ?, id, ?, 1 FROM connections WHERE id = ? AND {IN_SCOPE}
    ON CONFLICT (id) DO NOTHING"""
_UPDATE_CONTACT = f"""
    UPDATE contacts SET search = ?, body = ?, revision = revision + 1
    WHERE id = ? AND {IN_SCOPE} AND revision = ?"""
_UPSERT_PARTICIPANT = f"""
    INSERT INTO seats ({SCOPE_COLUMNS}, contact_id, conversation_id, running, due_at, body)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (workspace_id, contact_id, conversation_id) DO UPDATE
    SET running = excluded.running, due_at = excluded.due_at, body = excluded.body"""
_UPSERT_CONVERSATION = f"""
    INSERT INTO conversations
        ({SCOPE_COLUMNS}, id, search, body, connection_id, recency, working_since, unread_count)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET search = excluded.search, body = excluded.body,
        recency = excluded.recency, working_since = excluded.working_since,
        unread_count = conversations.unread_count + excluded.unread_count, is_indexed = 0"""
_INSERT_MESSAGE = f"""
    INSERT INTO messages
        ({SCOPE_COLUMNS}, conversation_id, id, contact_id, has_buttons, search, body)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"""

_PARTICIPANT_BATCH_SIZE = 100


def load_state(tx: Transaction, job: Job, limit: int) -> ConversationState:
    """Implement `ConversationStore.load_state` in `tx`.

    The wake count is read first, so that any later change makes `job` ready again.
    """
    scope = job.scope
    job_row = tx.fetch_one(
        _SELECT_JOB_STATE, (*scope.row, job.key, *scope.row, *job_rows.get_lease_params(tx, job))
    )
    if not job_row:
        raise LeaseLostError
    items = inbox.peek_items(tx, scope, job.key, limit)
    contact_ids = dict.fromkeys(item.contact_id for item in items)
    due_times: list[float] = []
    # A take-over or a release concerns every contact that has a timer.
    has_take_over = any(
        isinstance(item.content, Signal) and item.content.kind == TAKE_OVER_SIGNAL for item in items
    )
    for contact_id, running, due_at in (
        tx.fetch_all(_SELECT_ACTIVE_PARTICIPANTS, (*scope.row, job.key)) if job_row[2] else ()
    ):
        is_due = has_take_over or (due_at is not None and due_at <= tx.now)
        if running or (is_due and len(contact_ids) < _PARTICIPANT_BATCH_SIZE):
            contact_ids[contact_id] = None
        elif contact_id not in contact_ids:
            due_times.append(due_at)
    state = ConversationState(
        now=tx.now,
        wakes=job_row[0],
        paused=bool(job_row[1]),
        conversation=CONVERSATIONS.decode(job_row[2]) if job_row[2] else None,
        items=items,
        has_more_items=len(items) == limit,
        contacts={},
        participants={},
        runs={},
        reserved_calls=set(),
        next_due=min(due_times, default=None),
        versions={},
    )
    for contact_id in contact_ids:
        _load_contact(tx, job, state, contact_id)
    run_ids = {run.id for participant in state.participants.values() for run in participant.runs}
    for item in items:
        if button_run_id := approvals.parse_run_id(item.content):
            run_ids.add(button_run_id)
    for run_id in run_ids:
        with suppress(NotFound):
            run = state.runs[run_id] = run_steps.get_run(tx, scope, run_id)
            state.reserved_calls |= shared_calls.get_restricted_call_ids(tx, scope, run)
    return state


def commit_step(tx: Transaction, job: Job, step: ChatStep) -> None:
    """Implement `ConversationStore.commit_step` in `tx`."""
    scope, state, conversation = job.scope, step.state, step.conversation
    if state.items:
        inbox.delete_items(tx, scope, job.key, state.items[-1].position)
    for contact_id, participant in sorted(state.participants.items()):
        _save_participant(tx, step, state.contacts[contact_id], participant)
    working = step.connection.posts_replies and step.is_working
    inbox_update = compute_inbox_update(step)
    tx.execute_grouped(
        "conversations",
        _UPSERT_CONVERSATION,
        (
            *(*scope.row, job.key, build_search_text(job.key, conversation.title)),
            *(json_codec.encode(conversation), conversation.connection_id),
            *(conversation.last_message_id or tx.new_id(MessageId), tx.now if working else None),
            inbox_update.unread_count,
        ),
    )
    _insert_messages(tx, step)
    for contact_id in step.reachable_contact_ids:
        held_replies.release_replies(tx, scope, state.contacts[contact_id])
    if step.outgoing or working:
        job_rows.wake_job_deferred(tx, scope, SENDER_JOB, conversation.connection_id)
    for broadcast_id, recipient_id, outcome in step.broadcast_outcomes:
        broadcast_rows.update_recipient(tx, scope, broadcast_id, recipient_id, outcome)
    _apply_run_commands(tx, scope, step)
    flow_sessions.commit_step_writes(tx, step)
    inbox_rows.apply_update(tx, scope, job.key, inbox_update)
    _release_job(tx, replace(job, wakes=state.wakes), step)


def attach_retried_run(tx: Transaction, scope: Scope, run: Run) -> None:
    """Make the retry `run` an active run of its conversation, which then posts its output.

    Raises `Conflict` if the conversation was deleted or reset, or is busy.
    """
    assert run.context and run.conversation_id
    key = (run.context["contact_id"], *scope.row)
    # A new revision makes a step that has already read the participant stale.
    tx.execute(f"UPDATE contacts SET revision = revision + 1 WHERE id = ? AND {IN_SCOPE}", key)
    row = tx.fetch_one(_SELECT_CONTACT, (*key, run.conversation_id, *key))
    conversation = CONVERSATIONS.find(tx, scope, run.conversation_id)
    participant = decode_participant(row[2]) if row and row[2] else None
    if not (
        conversation
        and participant
        and (run.session_id or "").startswith(f"{participant.session}.")
    ):
        raise Conflict(f"The conversation of run {run.id!r} has been deleted or reset.")
    if participant.is_busy or participant.flows or conversation.is_suspended:
        raise Conflict(
            f"Another run, a flow or an operator is handling conversation {conversation.id!r}. "
            "Retry afterwards."
        )
    participant.runs.append(ActiveRun(run.id, False))
    participant_values = (1, participant.due_at, json_codec.encode(participant))
    tx.execute(
        _UPSERT_PARTICIPANT,
        (*scope.row, participant.contact_id, conversation.id, *participant_values),
    )
    job_rows.wake_job(tx, scope, CONVERSATION_JOB, conversation.id)


def insert_contact(tx: Transaction, scope: Scope, contact: Contact) -> bool:
    """Insert `contact`. Return false if it already exists, or if its connection does not."""
    values = contact.id, build_contact_search_text(contact), json_codec.encode(contact)
    row = (*values, tx.new_id(MessageId), contact.connection_id, *scope.row)
    if not tx.try_execute(_INSERT_CONTACT, row):
        return False
    outbox.enqueue_webhook_event(tx, scope, "contact.created", contact.id, contact)
    return True


def _load_contact(
    tx: Transaction, job: Job, state: ConversationState, contact_id: ContactId
) -> None:
    key = (contact_id, *job.scope.row)
    if row := tx.fetch_one(_SELECT_CONTACT, (*key, job.key, *key)):
        state.versions[contact_id] = row
        state.contacts[contact_id] = CONTACTS.decode(row[1])
        if row[2]:
            state.participants[contact_id] = decode_participant(row[2])


def _save_participant(
    tx: Transaction, step: ChatStep, contact: Contact, participant: ParticipantState
) -> None:
    """Save `contact` and `participant`. The contact's revision keeps erased rows from returning."""
    scope, loaded_row = step.scope, step.state.versions.get(contact.id)
    contact_body, participant_body = json_codec.encode(contact), json_codec.encode(participant)
    if loaded_row is None:
        if not insert_contact(tx, scope, contact):
            raise StaleRevisionError
    elif loaded_row[1:] != (contact_body, participant_body) or any(
        message.contact_id == contact.id for message in step.messages
    ):
        search_text = build_contact_search_text(contact)
        params = (search_text, contact_body, contact.id, *scope.row, loaded_row[0])
        tx.execute_grouped("contacts", _UPDATE_CONTACT, params, StaleRevisionError)
    if loaded_row is None or loaded_row[2] != participant_body:
        participant_values = (int(bool(participant.runs)), participant.due_at, participant_body)
        row = (*scope.row, contact.id, step.conversation.id, *participant_values)
        tx.execute_grouped("seats", _UPSERT_PARTICIPANT, row)


def _insert_messages(tx: Transaction, step: ChatStep) -> None:
    scope, conversation = step.scope, step.conversation
    for message in step.messages:
        key = (*scope.row, conversation.id, message.id, message.contact_id)
        values = build_search_text(message.text), json_codec.encode(message)
        tx.execute_grouped("messages", _INSERT_MESSAGE, (*key, int(bool(message.buttons)), *values))
    # A web visitor is also notified when work starts and ends.
    if step.messages or not step.connection.posts_replies:
        tx.publish_on_commit(scope, conversation.id, conversation.last_message_id.encode())
    for outgoing in step.outgoing:
        message_rows.insert_outgoing(tx, scope, conversation.connection_id, outgoing)


def _apply_run_commands(tx: Transaction, scope: Scope, step: ChatStep) -> None:
    try:
        for start in step.run_starts:
            first_step = run_steps.build_first_step(
                tx, scope, start.agent_id, start.new, step.conversation.id, start.direct, start.id
            )
            first_step.entries[0].private = start.contact and {"contact": start.contact}
            run_steps.insert_run(tx, scope, first_step)
        for decision in step.decisions:
            run_steps.decide_approval(
                tx, scope, decision.run_id, decision.answer, decision.decided_by
            )
        for run_id in step.cancelled_run_ids:
            run_steps.cancel_run(tx, scope, run_id)
    except (NotFound, Conflict) as error:  # An agent was deleted, or the approval was decided.
        raise StaleRevisionError from error


def _release_job(tx: Transaction, job: Job, step: ChatStep) -> None:
    """Keep `job` if items remain, postpone it until the next timer, or else complete it."""
    if step.state.has_more_items:
        job_rows.assert_lease(tx, job)
    elif (due_at := step.next_due) is None:
        job_rows.complete_job(tx, job)
    else:
        job_rows.release_lease(tx, job, due_at, progressed=True)
