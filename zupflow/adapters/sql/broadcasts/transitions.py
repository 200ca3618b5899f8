"""The status transitions of a broadcast, which its store and its job share."""

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.broadcasts.rows import BROADCASTS, attach_counts
from zupflow.adapters.sql.chat.connections import CONNECTIONS
from zupflow.adapters.sql.engine.records import IN_SCOPE, with_shared
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.segments.store import SEGMENTS
from zupflow.adapters.sql.tables import FLOWS
from zupflow.core.broadcasts.records import (
    BROADCAST_JOB,
    MAX_CONSECUTIVE_FAILURES,
    Broadcast,
    BroadcastStatus,
)
from zupflow.core.chat.connections import SENDER_JOB
from zupflow.core.chat.conversations import OutboxItem
from zupflow.core.formats import json_codec
from zupflow.core.jobs import Job, format_dead_letter_error, is_dead_letter_error
from zupflow.core.scope import Scope

PAUSED_QUEUE_KEY = ""
"""The `lane` of a message whose broadcast is paused. The sender does not load it."""
OF_CONNECTION = f"{IN_SCOPE} AND connection_id = ?"

decode_outgoing = msgspec.json.Decoder(OutboxItem).decode


def find_blocker(tx: Transaction, scope: Scope, broadcast: Broadcast) -> str | None:
    """Return why the connection, flow or segment of `broadcast` is not usable, or None."""
    connection = CONNECTIONS.find(tx, scope, broadcast.connection_id)
    if not connection:
        return "The broadcast's connection has been deleted."
    if connection.status == "revoked":
        return "The connection's token was revoked. Replace the token first."
    if not connection.enabled:
        return "The connection is disabled. Enable it first."
    if broadcast.flow_id:
        flow = FLOWS.find(tx, scope, broadcast.flow_id, with_shared)
        if not (flow and flow.live):
            return "The flow has no live version. Publish or enable it first."
    segment_id = broadcast.segment_id
    if segment_id and get_audience_cursor(tx, scope, broadcast.id) is not None:
        return None if SEGMENTS.find(tx, scope, segment_id) else "The segment has been deleted."
    return None


def get_audience_cursor(tx: Transaction, scope: Scope, broadcast_id: str) -> str | None:
    """Return where the listing of the audience of `broadcast_id` continues, or None at its end."""
    sql = f"SELECT audience_cursor FROM broadcasts WHERE id = ? AND {IN_SCOPE}"
    cursor: str | None = tx.fetch_value(sql, (broadcast_id, *scope.row))
    return cursor


def compute_active_status(tx: Transaction, broadcast: Broadcast) -> BroadcastStatus:
    """Return `scheduled` if `broadcast` has yet to reach its `send_at`, or else `sending`."""
    send_at = None if broadcast.started_at else broadcast.send_at
    return "scheduled" if send_at and send_at > tx.now_datetime else "sending"


def set_status(
    tx: Transaction,
    scope: Scope,
    broadcast: Broadcast,
    status: BroadcastStatus,
    error: str | None = None,
) -> Broadcast:
    """Store `status` and `error` in the locked `broadcast`, and return it with its counts."""
    broadcast = replace(broadcast, status=status, error=error)
    if status == "sending":
        broadcast.started_at = broadcast.started_at or tx.now_datetime
    elif status in ("completed", "cancelled"):
        broadcast.ended_at = tx.now_datetime
        sql = f"UPDATE broadcasts SET ended_at = ? WHERE id = ? AND {IN_SCOPE}"
        tx.execute(sql, (tx.now, broadcast.id, *scope.row))
    BROADCASTS.update(tx, scope, broadcast)
    if status in ("sending", "cancelled"):
        requeue_paused_messages(tx, scope, broadcast)
    job_rows.wake_job_deferred(tx, scope, BROADCAST_JOB, broadcast.id)
    broadcast = attach_counts(tx, scope, broadcast)
    if status in ("paused", "completed", "cancelled") and not broadcast.is_test:
        outbox.enqueue_webhook_event(tx, scope, f"broadcast.{status}", broadcast.id, broadcast)
    return broadcast


def pause_if_failing(tx: Transaction, scope: Scope, broadcast_id: str) -> bool:
    """Pause `broadcast_id` and return True after `MAX_CONSECUTIVE_FAILURES` with no success.

    Otherwise an outage or an invalid template would use up every recipient's one attempt.
    """
    broadcast = BROADCASTS.find(tx, scope, broadcast_id, lock=True)
    if not broadcast or broadcast.status != "sending":
        return False
    counts, key = attach_counts(tx, scope, broadcast).counts, (broadcast_id, *scope.row)
    failure_count, where = counts.failed + counts.unknown, f"WHERE id = ? AND {IN_SCOPE}"
    [(last_sent_count, last_failure_count)] = tx.fetch_all(
        f"SELECT last_sent_count, last_failure_count FROM broadcasts {where}", key
    )
    has_succeeded = counts.sent > last_sent_count
    is_failing = (
        not has_succeeded and failure_count - last_failure_count >= MAX_CONSECUTIVE_FAILURES
    )
    if is_failing or counts.sent != last_sent_count:
        sql = f"UPDATE broadcasts SET last_sent_count = ?, last_failure_count = ? {where}"
        tx.execute(sql, (counts.sent, failure_count, *key))
    if is_failing:
        error = f"{MAX_CONSECUTIVE_FAILURES} consecutive messages failed. See the recipients."
        set_status(tx, scope, broadcast, "paused", error)
    return is_failing


def requeue_paused_messages(tx: Transaction, scope: Scope, broadcast: Broadcast) -> None:
    """Return the paused messages of `broadcast` to their queues, with a new send timeout."""
    key = (*scope.row, broadcast.connection_id)
    sql = f"SELECT body FROM outgoing WHERE {OF_CONNECTION} AND lane = ?"
    for (body,) in tx.fetch_all(sql, (*key, PAUSED_QUEUE_KEY)):
        outgoing = decode_outgoing(body)
        if outgoing.broadcast and outgoing.broadcast.id == broadcast.id:
            outgoing.created_at = tx.now
            tx.execute(
                f"UPDATE outgoing SET lane = ?, body = ? WHERE {OF_CONNECTION} AND id = ? "
                "AND lane = ?",
                (
                    outgoing.queue_key,
                    json_codec.encode(outgoing),
                    *key,
                    outgoing.id,
                    PAUSED_QUEUE_KEY,
                ),
            )
            job_rows.wake_job_deferred(tx, scope, SENDER_JOB, broadcast.connection_id)


def pause_dead_broadcast(tx: Transaction, job: Job, reason: str) -> None:
    """Pause the broadcast of the dead-lettered `job`, citing `reason`."""
    broadcast = BROADCASTS.find(tx, job.scope, job.key, lock=True)
    if broadcast and broadcast.status in ("scheduled", "sending"):
        error = format_dead_letter_error(job.kind, reason)
        BROADCASTS.update(tx, job.scope, replace(broadcast, status="paused", error=error))


def resume_dead_broadcast(tx: Transaction, job: Job) -> None:
    """Resume a broadcast that `pause_dead_broadcast` paused."""
    broadcast = BROADCASTS.find(tx, job.scope, job.key, lock=True)
    if broadcast and is_dead_letter_error(broadcast.error, job.kind):
        set_status(tx, job.scope, broadcast, compute_active_status(tx, broadcast))
