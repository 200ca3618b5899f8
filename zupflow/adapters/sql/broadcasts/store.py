"""The broadcast store."""

from collections.abc import Sequence

from msgspec import UNSET

from zupflow.adapters.sql.broadcasts import transitions
from zupflow.adapters.sql.broadcasts.delivery import insert_recipients
from zupflow.adapters.sql.broadcasts.rows import BROADCASTS, OF_BROADCAST, attach_counts
from zupflow.adapters.sql.chat.chat_tables import CONTACTS
from zupflow.adapters.sql.chat.connections import CONNECTIONS
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
)
from zupflow.adapters.sql.engine.records import paginate, with_shared
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.files import file_rows
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.segments.store import SEGMENTS
from zupflow.adapters.sql.tables import FLOWS
from zupflow.core.broadcasts.recipients import BroadcastRecipient, RecipientQuery, get_skip_reason
from zupflow.core.broadcasts.records import (
    BROADCAST_JOB,
    Broadcast,
    BroadcastChange,
    BroadcastId,
    BroadcastQuery,
    NewBroadcast,
    NewTestBroadcast,
    validate_send_at,
)
from zupflow.core.chat.connections import Connection
from zupflow.core.errors import Conflict, ValidationError
from zupflow.core.records import Page, apply_patch, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.ports.clock import to_datetime

_RECIPIENT_COLUMNS = "name, status, reason, error, conversation_id, message_id, updated_at"


class SqlBroadcastStore(SqlStore):
    @audited_write("broadcast.created", target=AuditTarget.RESULT)
    def create_broadcast(
        self, tx: Transaction, caller: Caller, new: NewBroadcast | NewTestBroadcast
    ) -> Broadcast:
        scope, is_test = caller.scope, isinstance(new, NewTestBroadcast)
        broadcast = build_record(
            Broadcast,
            new,
            id=tx.new_id(BroadcastId),
            workspace_id=scope.workspace_id,
            is_test=is_test,
            status="scheduled",
            created_at=tx.now_datetime,
        )
        connection = CONNECTIONS.get(tx, scope, new.connection_id)
        if new.flow_id:
            FLOWS.get(tx, scope, new.flow_id, with_shared)
        if broadcast.segment_id:
            SEGMENTS.get(tx, scope, broadcast.segment_id)
        _attach_files(tx, scope, new.file_ids)
        if broadcast.send_at:
            broadcast.send_at = validate_send_at(broadcast.send_at, tx.now_datetime)
        BROADCASTS.insert(tx, scope, broadcast, audience_cursor=None if is_test else "")
        if isinstance(new, NewTestBroadcast):
            _add_test_recipient(tx, scope, broadcast, connection, new.contact_id)
        return _activate_broadcast(tx, scope, broadcast)

    @read
    def get_broadcast(self, tx: Transaction, scope: Scope, broadcast_id: BroadcastId) -> Broadcast:
        return attach_counts(tx, scope, BROADCASTS.get(tx, scope, broadcast_id))

    @long_read
    def list_broadcasts(
        self, tx: Transaction, scope: Scope, query: BroadcastQuery
    ) -> Page[Broadcast]:
        page = BROADCASTS.list_page(
            tx, scope, query, connection_id=query.connection_id, status=query.status
        )
        return Page([attach_counts(tx, scope, item) for item in page.data], page.next_cursor)

    @long_read
    def list_recipients(
        self, tx: Transaction, scope: Scope, broadcast_id: BroadcastId, query: RecipientQuery
    ) -> Page[BroadcastRecipient]:
        # A cancellation does not rewrite the pending rows, of which there may be millions.
        is_cancelled = BROADCASTS.get(tx, scope, broadcast_id).status == "cancelled"
        if is_cancelled and query.status == "pending":
            return Page([])
        condition, params = OF_BROADCAST, [*scope.row, broadcast_id]
        if query.status:
            includes_pending = is_cancelled and query.status == "cancelled"
            condition += " AND status IN (?, ?)"
            params += [query.status, "pending" if includes_pending else query.status]

        def build_recipient(row: Row) -> BroadcastRecipient:
            name, status, reason, error, conversation_id, message_id, updated_at, contact_id = row
            if is_cancelled and status == "pending":
                status, reason = "cancelled", None
            return BroadcastRecipient(
                contact_id=contact_id,
                name=name,
                status=status,
                reason=reason,
                error=error,
                conversation_id=conversation_id,
                message_id=message_id,
                updated_at=to_datetime(updated_at),
            )

        return paginate(
            tx,
            "broadcast_recipients",
            (condition, params),
            query,
            build_recipient,
            columns=_RECIPIENT_COLUMNS,
            key="contact_id",
            ascending=True,
        )

    @audited_write("broadcast.updated", target=AuditTarget.RESULT)
    def update_broadcast(
        self, tx: Transaction, caller: Caller, broadcast_id: BroadcastId, edit: BroadcastChange
    ) -> Broadcast:
        scope = caller.scope
        old = BROADCASTS.get(tx, scope, broadcast_id, lock=True)
        new = apply_patch(old, edit)
        if (old.started_at or old.ended_at) and new != apply_patch(old, BroadcastChange(new.name)):
            raise Conflict("The broadcast has started or ended, so only its name can change.")
        if new.segment_id and new.segment_id != old.segment_id:
            SEGMENTS.get(tx, scope, new.segment_id)
        if edit.send_at is not UNSET and edit.send_at != old.send_at:
            new.send_at = validate_send_at(edit.send_at, tx.now_datetime)
            job_rows.wake_job(tx, scope, BROADCAST_JOB, broadcast_id)
        return attach_counts(tx, scope, BROADCASTS.update(tx, scope, new))

    @audited_write("broadcast.paused", target=AuditTarget.RESULT)
    def pause_broadcast(
        self, tx: Transaction, caller: Caller, broadcast_id: BroadcastId
    ) -> Broadcast:
        broadcast = _lock_unfinished(tx, caller.scope, broadcast_id)
        if broadcast.status == "paused":
            return attach_counts(tx, caller.scope, broadcast)
        return transitions.set_status(tx, caller.scope, broadcast, "paused")

    @audited_write("broadcast.resumed", target=AuditTarget.RESULT)
    def resume_broadcast(
        self, tx: Transaction, caller: Caller, broadcast_id: BroadcastId
    ) -> Broadcast:
        broadcast = _lock_unfinished(tx, caller.scope, broadcast_id)
        return _activate_broadcast(tx, caller.scope, broadcast)

    @audited_write("broadcast.cancelled", target=AuditTarget.RESULT)
    def cancel_broadcast(
        self, tx: Transaction, caller: Caller, broadcast_id: BroadcastId
    ) -> Broadcast:
        broadcast = BROADCASTS.get(tx, caller.scope, broadcast_id, lock=True)
        if broadcast.status == "cancelled":
            return attach_counts(tx, caller.scope, broadcast)
        _require_unfinished(broadcast)
        return transitions.set_status(tx, caller.scope, broadcast, "cancelled")

    @audited_write("broadcast.deleted", target="broadcast_id")
    def delete_broadcast(self, tx: Transaction, caller: Caller, broadcast_id: BroadcastId) -> None:
        broadcast = BROADCASTS.get(tx, caller.scope, broadcast_id, lock=True)
        BROADCASTS.delete(tx, caller.scope, broadcast_id)
        transitions.requeue_paused_messages(tx, caller.scope, broadcast)
        job_rows.wake_job(tx, caller.scope, BROADCAST_JOB, broadcast_id)


def _lock_unfinished(tx: Transaction, scope: Scope, broadcast_id: str) -> Broadcast:
    broadcast = BROADCASTS.get(tx, scope, broadcast_id, lock=True)
    _require_unfinished(broadcast)
    return broadcast


def _require_unfinished(broadcast: Broadcast) -> None:
    if broadcast.ended_at:
        raise Conflict(f"Broadcast {broadcast.id!r} is already {broadcast.status}.")


def _activate_broadcast(tx: Transaction, scope: Scope, broadcast: Broadcast) -> Broadcast:
    """Make `broadcast` scheduled or sending. Raises `Conflict` if it is due and cannot send."""
    status = transitions.compute_active_status(tx, broadcast)
    if status == "sending" and (blocker := transitions.find_blocker(tx, scope, broadcast)):
        raise Conflict(blocker)
    return transitions.set_status(tx, scope, broadcast, status)


def _attach_files(tx: Transaction, scope: Scope, file_ids: Sequence[str]) -> None:
    """Mark `file_ids` as shared. Raises `ValidationError` for a file that belongs to a user."""
    for file_id in file_ids:
        if file_rows.FILES.get(tx, scope, file_id).user:
            raise ValidationError.from_field(
                "file_ids", f"{file_id} belongs to a user. Upload a file without a user."
            )
    file_rows.attach_to_message(tx, scope, file_ids)


def _add_test_recipient(
    tx: Transaction, scope: Scope, broadcast: Broadcast, connection: Connection, contact_id: str
) -> None:
    contact = CONTACTS.get(tx, scope, contact_id, lock=True)
    if contact.connection_id != connection.id:
        raise ValidationError.from_field("contact_id", "Name a contact of this connection.")
    if reason := get_skip_reason(connection, contact):
        raise Conflict(f"Contact {contact_id!r} cannot receive broadcasts ({reason}).")
    insert_recipients(tx, scope, broadcast.id, [contact])
