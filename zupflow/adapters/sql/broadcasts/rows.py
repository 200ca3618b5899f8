"""Operations on broadcasts and recipients that other stores make in their transactions."""

from msgspec.structs import replace

from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS, RecordTable
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.core.broadcasts.outcomes import RecipientOutcome, RecipientStatus
from zupflow.core.broadcasts.records import BROADCAST_JOB, Broadcast, BroadcastCounts
from zupflow.core.chat.conversations import ChatMessage, OutboxItem
from zupflow.core.scope import Scope

BROADCASTS = RecordTable(
    "broadcasts", Broadcast, "broadcast", columns=["connection_id", "status"], search=["id", "name"]
)
OF_BROADCAST = f"{IN_SCOPE} AND broadcast_id = ?"

DEFERRAL_SECONDS = 60
MAX_DEFERRALS = 60

_ADD_COUNT = f"""
    INSERT INTO broadcast_counts ({SCOPE_COLUMNS}, broadcast_id, status, recipient_count)
    VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (workspace_id, broadcast_id, status) DO UPDATE
    SET recipient_count = broadcast_counts.recipient_count + excluded.recipient_count"""
_UPDATE_RECIPIENT = f"""
    UPDATE broadcast_recipients SET status = ?, reason = ?, error = ?, updated_at = ?,
        message_id = COALESCE(?, message_id), conversation_id = COALESCE(?, conversation_id)
    WHERE {OF_BROADCAST} AND contact_id = ? AND status = ? RETURNING deferral_count"""
_DEFER_RECIPIENT = f"""
    UPDATE broadcast_recipients SET due_at = ?, deferral_count = deferral_count + 1
    WHERE {OF_BROADCAST} AND contact_id = ?"""


def add_count(
    tx: Transaction, scope: Scope, broadcast_id: str, status: RecipientStatus, amount: int
) -> None:
    """Add `amount` to the number of recipients of `broadcast_id` that have `status`."""
    tx.increment_counters(_ADD_COUNT, (*scope.row, broadcast_id, status), (amount,))


def attach_counts(tx: Transaction, scope: Scope, broadcast: Broadcast) -> Broadcast:
    """Return `broadcast` with its counts. After a cancellation, `pending` counts as `cancelled`."""
    sql = f"SELECT status, recipient_count FROM broadcast_counts WHERE {OF_BROADCAST}"
    amounts = {row[0]: row[1] for row in tx.fetch_all(sql, (*scope.row, broadcast.id))}
    counts = BroadcastCounts(total=sum(amounts.values()), **amounts)
    if broadcast.status == "cancelled":
        counts.cancelled, counts.pending = counts.cancelled + counts.pending, 0
    return replace(broadcast, counts=counts)


def update_recipient(
    tx: Transaction,
    scope: Scope,
    broadcast_id: str,
    contact_id: str,
    outcome: RecipientOutcome,
    *,
    old_status: RecipientStatus = "sending",
    conversation_id: str | None = None,
) -> bool:
    """Apply `outcome` to a recipient, and return False if it does not have `old_status`.

    A recipient that has been deferred `MAX_DEFERRALS` times for a reason is skipped instead.
    """
    key = (*scope.row, broadcast_id, contact_id)
    values = (outcome.status, outcome.reason, outcome.error, tx.now, outcome.message_id)
    if not (row := tx.fetch_one(_UPDATE_RECIPIENT, (*values, conversation_id, *key, old_status))):
        return False
    add_count(tx, scope, broadcast_id, old_status, -1)
    add_count(tx, scope, broadcast_id, outcome.status, 1)
    if outcome.status == "pending" and outcome.reason:
        tx.execute(_DEFER_RECIPIENT, (tx.now + DEFERRAL_SECONDS, *key))
        if row[0] >= MAX_DEFERRALS:
            skipped = replace(outcome, status="skipped")
            update_recipient(tx, scope, broadcast_id, contact_id, skipped, old_status="pending")
    if old_status == "sending":
        job_rows.wake_job_deferred(tx, scope, BROADCAST_JOB, broadcast_id)
    return True


def record_send_result(
    tx: Transaction, scope: Scope, outgoing: OutboxItem, error: str | None
) -> None:
    """Record that the broadcast message `outgoing` was sent or, with `error`, was not."""
    assert outgoing.broadcast
    if outgoing.is_in_flight:
        outcome = RecipientOutcome("unknown", "interrupted", error, outgoing.id)
    elif error:
        outcome = RecipientOutcome("failed", "send_failed", error, outgoing.id)
    else:
        outcome = RecipientOutcome("sent", message_id=outgoing.id)
    update_recipient(tx, scope, outgoing.broadcast.id, outgoing.contact_id, outcome)


def record_delivery_report(
    tx: Transaction, scope: Scope, message: ChatMessage, error: str | None
) -> None:
    """Update a recipient after a report that `message` was delivered, or failed with `error`."""
    assert message.broadcast_id
    key = (message.broadcast_id, message.contact_id)
    old_status = tx.fetch_value(
        f"SELECT status FROM broadcast_recipients WHERE {OF_BROADCAST} AND contact_id = ? "
        "AND message_id = ?",
        (*scope.row, *key, message.id),
    )
    outcome = (
        RecipientOutcome("failed", "send_failed", error) if error else RecipientOutcome("sent")
    )
    if old_status not in (None, outcome.status):
        update_recipient(tx, scope, *key, outcome, old_status=old_status)


def erase_contact_recipients(tx: Transaction, scope: Scope, contact_id: str) -> None:
    """Delete the recipient rows of `contact_id`. Those without an outcome count as skipped."""
    table = tx.hint_index("broadcast_recipients", "broadcast_recipients_of_contact")
    sql = f"DELETE FROM {table} WHERE {IN_SCOPE} AND contact_id = ? RETURNING broadcast_id, status"
    for broadcast_id, status in sorted(tx.fetch_all(sql, (*scope.row, contact_id))):
        if status in ("pending", "sending"):
            add_count(tx, scope, broadcast_id, status, -1)
            add_count(tx, scope, broadcast_id, "skipped", 1)
            job_rows.wake_job_deferred(tx, scope, BROADCAST_JOB, broadcast_id)
