"""The store of flow sessions and their step logs."""

from collections.abc import Sequence

import msgspec

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.chat import inbox
from zupflow.adapters.sql.chat.chat_tables import CONTACTS, CONVERSATIONS
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    SCOPE_COLUMNS,
    RecordTable,
    add_filters,
    build_search_text,
    fetch_page_rows,
    in_scope,
    paginate,
    with_shared,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import AppendOnlyTable, Transaction
from zupflow.adapters.sql.flows import analytics
from zupflow.adapters.sql.flows.store import list_triggered_flows
from zupflow.adapters.sql.inbox import rows as inbox_rows
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.maintenance import erasure
from zupflow.adapters.sql.tables import FLOWS
from zupflow.core.chat.conversations import (
    SEND_MESSAGE_SIGNAL,
    TAKEN_OVER_MESSAGE,
    NewChatMessage,
    Signal,
)
from zupflow.core.chat.step import StepWrites
from zupflow.core.errors import Conflict, LeaseLostError, ValidationError
from zupflow.core.flows import records
from zupflow.core.flows.definition import DEFAULT
from zupflow.core.flows.handlers import Finished
from zupflow.core.flows.records import (
    ContactTarget,
    FlowEvent,
    FlowSession,
    FlowSessionQuery,
    FlowSessionUpdate,
    HandBack,
    HttpTask,
    NewFlowSession,
)
from zupflow.core.flows.sessions import FlowSessionId, Step
from zupflow.core.formats import json_codec
from zupflow.core.jobs import Job
from zupflow.core.records import Json, Page
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

SESSIONS = RecordTable("flow_sessions", FlowSession, "flow session")
_decode_steps = msgspec.json.Decoder(list[Step]).decode

_UPSERT_SESSION = f"""
    INSERT INTO flow_sessions
        ({SCOPE_COLUMNS}, id, flow_id, contact_id, conversation_id, status, ended_at, search, body,
        version, active_node, has_answers)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (workspace_id, id) DO UPDATE
    SET status = excluded.status, ended_at = excluded.ended_at, body = excluded.body,
        active_node = excluded.active_node, has_answers = excluded.has_answers"""
_STEPS = AppendOnlyTable("flow_steps", f"{SCOPE_COLUMNS}, session_id, last_step, written_at, body")
_ERASURE_BATCH_SIZE = 200
_HANDOFF_INDEX = "flow_sessions_handed_off"


class SqlFlowSessionStore(SqlStore):
    @audited_write("flow_session.started", target=AuditTarget.RESULT)
    def start_session(
        self, tx: Transaction, caller: Caller, flow_id: str, new: NewFlowSession
    ) -> FlowSession:
        records.check_size("variables", new.variables, records.MAX_VARIABLES_BYTES)
        return start_session(tx, caller.scope, flow_id, new, "api", new.variables)

    @audited_write("flow_event.sent", target=AuditTarget.TENANT)
    def start_by_event(
        self, tx: Transaction, caller: Caller, event: FlowEvent
    ) -> list[FlowSession]:
        records.check_size("data", event.data, records.MAX_VARIABLES_BYTES)
        CONTACTS.get(tx, caller.scope, event.contact_id)
        if event.conversation_id:
            CONVERSATIONS.get(tx, caller.scope, event.conversation_id)
        return [
            start_session(tx, caller.scope, flow.id, event, f"event:{event.name}", event.data)
            for flow in list_triggered_flows(tx, caller.scope, event.name)
        ]

    @read
    def get_session(self, tx: Transaction, scope: Scope, session_id: str) -> FlowSession:
        return SESSIONS.get(tx, scope, session_id)

    @long_read
    def list_sessions(
        self, tx: Transaction, scope: Scope, query: FlowSessionQuery
    ) -> Page[FlowSession]:
        where = add_filters(
            in_scope(scope),
            flow_id=query.flow_id,
            contact_id=query.contact_id,
            conversation_id=query.conversation_id,
            status=query.status,
        )
        oldest_first = query.order == "oldest"
        return paginate(
            tx,
            "flow_sessions",
            where,
            query,
            lambda row: SESSIONS.decode(row[0]),
            ascending=oldest_first,
        )

    @long_read
    def count_handoffs(self, tx: Transaction, scope: Scope) -> dict[str, int]:
        condition, params = with_workspaces(scope)
        rows = tx.fetch_all(
            f"SELECT workspace_id, COUNT(*) FROM {tx.hint_index('flow_sessions', _HANDOFF_INDEX)} "
            f"WHERE {condition} AND status = 'handed_off' GROUP BY workspace_id",
            params,
        )
        return {row[0]: row[1] for row in rows}

    @long_read
    def list_steps(
        self, tx: Transaction, scope: Scope, session_id: str, after: int, limit: int
    ) -> Page[Step]:
        step_count = SESSIONS.get(tx, scope, session_id).steps
        rows, _ = fetch_page_rows(
            tx,
            f"SELECT body FROM flow_steps WHERE {IN_SCOPE} AND session_id = ? AND last_step > ? "
            "ORDER BY last_step LIMIT ?",
            (*scope.row, session_id, after, limit),
            "body",
        )
        remaining_steps = [
            step for (body,) in rows for step in _decode_steps(body) if step.number > after
        ]
        page_steps = remaining_steps[:limit]
        return Page(
            page_steps,
            str(page_steps[-1].number)
            if page_steps and page_steps[-1].number < step_count
            else None,
        )

    @audited_write("flow_session.cancelled", target=AuditTarget.RESULT)
    def cancel_session(self, tx: Transaction, caller: Caller, session_id: str) -> FlowSession:
        session = SESSIONS.get(tx, caller.scope, session_id)
        if not session.ended_at:
            send_signal(tx, caller.scope, session, records.CANCEL_SIGNAL, {})
        return session

    @audited_write("flow_session.replied", target=AuditTarget.RESULT)
    def send_reply(
        self, tx: Transaction, caller: Caller, session_id: str, new: NewChatMessage
    ) -> FlowSession:
        if new.contact_id not in (None, SESSIONS.get(tx, caller.scope, session_id).contact_id):
            raise ValidationError.from_field(
                "contact_id", f"Session {session_id!r} belongs to another contact. Omit contact_id."
            )
        message_data = inbox.build_message_data(tx, caller.scope, new)
        session = _get_handed_off_session(tx, caller.scope, session_id)
        send_signal(tx, caller.scope, session, SEND_MESSAGE_SIGNAL, message_data)
        return session

    @audited_write("flow_session.handed_back", target=AuditTarget.RESULT)
    def hand_back_session(
        self, tx: Transaction, caller: Caller, session_id: str, request: HandBack
    ) -> FlowSession:
        records.check_size("data", request.data, records.MAX_VARIABLES_BYTES)
        session = _get_handed_off_session(tx, caller.scope, session_id)
        outcomes = [DEFAULT, *(session.handoff or {}).get("outcomes", ())]
        if request.outcome not in outcomes:
            raise ValidationError.from_field("outcome", f"Choose one of {', '.join(outcomes)}.")
        if session.conversation_id:
            inbox_rows.claim_if_operator(tx, caller, session.conversation_id)
        data = {"outcome": request.outcome, "data": request.data, "steps": session.steps}
        send_signal(tx, caller.scope, session, records.HAND_BACK_SIGNAL, data)
        return session

    @write
    def save_call(self, tx: Transaction, job: Job, task: HttpTask) -> None:
        sql = f"UPDATE jobs SET payload = ? WHERE {job_rows.LEASE_IS_VALID}"
        tx.execute_or_raise(
            sql, (msgspec.json.encode(task), *job_rows.get_lease_params(tx, job)), LeaseLostError
        )

    @write
    def finish_call(
        self, tx: Transaction, job: Job, session: FlowSession, finished: Finished
    ) -> None:
        job_rows.delete_leased_job(tx, job)
        data = {"finished": finished, "steps": session.steps}
        send_signal(tx, job.scope, session, records.HTTP_DONE_SIGNAL, data)


def start_session(
    tx: Transaction,
    scope: Scope,
    flow_id: str,
    addressee: ContactTarget,
    trigger: str,
    variables: Json,
) -> FlowSession:
    """Queue and return a session of the live version of `flow_id` for `addressee`.

    `trigger` records what started it. Raises as `FlowSessionStore.start_session` does.
    """
    flow = FLOWS.get(tx, scope, flow_id, with_shared)
    if not flow.live:
        error_message = (
            f"Flow {flow.key!r} is disabled. Enable the flow first."
            if flow.version
            else f"Flow {flow.key!r} is a draft. Publish the flow first."
        )
        raise Conflict(error_message, code="flow_not_live")
    session_id, conversation_id = (
        tx.new_id(FlowSessionId),
        _find_conversation_id(tx, scope, addressee),
    )
    session = FlowSession(
        id=session_id,
        flow_id=flow.id,
        version=flow.live,
        contact_id=addressee.contact_id,
        conversation_id=conversation_id,
        root_session_id=None if conversation_id else session_id,
        trigger=trigger,
        status="queued",
        variables=variables,
        answers={},
        created_at=tx.now_datetime,
    )
    save_session(tx, scope, session)
    send_signal(tx, scope, session, records.START_SIGNAL, {"session": session})
    return session


def _find_conversation_id(tx: Transaction, scope: Scope, addressee: ContactTarget) -> str | None:
    """Return the conversation in which a session for `addressee` starts, or None for no contact."""
    if not addressee.contact_id:
        if addressee.conversation_id:
            raise ValidationError.from_field("contact_id", "Required with conversation_id.")
        return None
    # The lock keeps a concurrent erasure of the contact from missing this session.
    contact = CONTACTS.get(tx, scope, addressee.contact_id, lock=True)
    if contact.banned:
        raise Conflict(
            f"Contact {contact.id!r} is banned. Lift the ban first.", code="contact_banned"
        )
    conversation_id = addressee.conversation_id or contact.conversation_id
    if not conversation_id:
        raise ValidationError.from_field(
            "conversation_id",
            f"Contact {contact.id!r} has no private chat. Specify a conversation.",
        )
    if CONVERSATIONS.get(tx, scope, conversation_id).connection_id != contact.connection_id:
        raise ValidationError.from_field(
            "conversation_id",
            f"Conversation {conversation_id!r} belongs to another connection. Specify a "
            f"conversation of the contact's connection, {contact.connection_id!r}.",
        )
    if inbox.is_taken_over(tx, scope, conversation_id):
        raise Conflict(f"{TAKEN_OVER_MESSAGE} Release it first.", code="taken_over")
    return conversation_id


def commit_step_writes(tx: Transaction, step: StepWrites) -> None:
    """Store the session transitions, jobs and webhook events of `step`. Runs are not included."""
    scope = step.scope
    if step.flow_transitions:
        _commit_transitions(tx, scope, step.flow_transitions)
    for new_job in step.jobs:
        job_rows.enqueue_job(tx, new_job)
    for webhook_event in step.webhook_events:
        outbox.enqueue_webhook_event(tx, scope, *webhook_event)


def _commit_transitions(
    tx: Transaction, scope: Scope, transitions: Sequence[FlowSessionUpdate]
) -> None:
    steps: dict[str, list[Step]] = {}
    for transition in transitions:
        steps.setdefault(transition.session.id, []).extend(transition.steps)
    for latest in {transition.session.id: transition for transition in transitions}.values():
        session = latest.session
        save_session(tx, scope, session, latest.active_node)
        step_values = (session.id, session.steps, tx.now)
        tx.append_rows(_STEPS, [(*scope.row, *step_values, json_codec.encode(steps[session.id]))])
    analytics.record_node_counts(tx, scope, transitions)


def erase_session_batch(
    tx: Transaction, scope: Scope, contact_id: str, before_id: str, conversation_id: str | None
) -> bool:
    """Erase a batch of the sessions of `contact_id`, and return whether more may remain.

    Only sessions with an ID below `before_id`, and in `conversation_id` if given, are erased.
    """
    condition, params = add_filters(
        in_scope(scope), contact_id=contact_id, conversation_id=conversation_id
    )
    rows = tx.fetch_all(
        f"SELECT id FROM flow_sessions WHERE {condition} AND id < ? LIMIT ?",
        (*params, before_id, _ERASURE_BATCH_SIZE),
    )
    erasure.erase_flow_sessions(tx, scope, [session_id for (session_id,) in rows])
    return len(rows) == _ERASURE_BATCH_SIZE


def save_session(
    tx: Transaction, scope: Scope, session: FlowSession, active_node: str | None = None
) -> None:
    """Insert or update `session`, which analytics count as waiting at `active_node`."""
    id_values = session.id, session.flow_id, session.contact_id or "", session.conversation_id or ""
    ended_at = tx.now if session.ended_at else None
    state = (session.status, ended_at, build_search_text(*id_values), json_codec.encode(session))
    has_answers = int(session.answers != {})
    params = (*scope.row, *id_values, *state, session.version, active_node, has_answers)
    tx.execute_grouped("flow_sessions", _UPSERT_SESSION, params)


def _get_handed_off_session(tx: Transaction, scope: Scope, session_id: str) -> FlowSession:
    session = SESSIONS.get(tx, scope, session_id)
    if session.status != "handed_off":
        message = f"This session is {session.status}, and does not wait for a person."
        raise Conflict(message, code="not_handed_off")
    return session


def send_signal(tx: Transaction, scope: Scope, session: FlowSession, kind: str, data: Json) -> None:
    """Send a signal of `kind` with `data` to the conversation or execution that owns `session`."""
    data = {"session_id": session.id, **data}
    if session.conversation_id and session.contact_id:
        inbox.send_signal(tx, scope, session.conversation_id, session.contact_id, kind, data)
    elif session.root_session_id:
        inbox.append_item(
            tx, scope, session.root_session_id, "", "", Signal(kind, data), records.EXECUTION_JOB
        )
