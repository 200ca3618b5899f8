"""The delivery status of each post, and the status of its message that follows from them."""

from typing import NamedTuple

from msgspec.structs import replace

from zupflow.adapters.sql.broadcasts import rows as broadcast_rows
from zupflow.adapters.sql.chat import held_replies, inbox, message_rows
from zupflow.adapters.sql.chat.chat_tables import CONVERSATIONS
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.chat.channels import ChannelLimits, DeliveryReport, OutgoingMessage
from zupflow.core.chat.conversations import (
    OPTED_OUT_SIGNAL,
    ChatMessage,
    OutboxItem,
    OutgoingPost,
    Resend,
    Status,
)
from zupflow.core.scope import Scope

MAX_RESENDS = 8
"""How often a message is sent again after reports of a transient failure."""
_FIRST_RESEND_SECONDS = 6  # The delay doubles with each attempt.
_TRANSIENT_FAILURES = ("rate_limited", "unavailable", "lost")
_TRACKING_SECONDS = 30 * 24 * 3600  # WhatsApp keeps an undelivered message for this long.
# A post's status only moves to the right. It can fail on one device and reach another.
_FAILURE_STATUSES = ("transient_failure", "window_closed", "failed")
_STATUS_ORDER = ("unconfirmed", "sent", *_FAILURE_STATUSES, "delivered", "read")
_WHERE_CONNECTION = f"WHERE {IN_SCOPE} AND connection_id = ?"
_WHERE_MESSAGE = f"WHERE {IN_SCOPE} AND conversation_id = ? AND message_id = ?"

_UPSERT_POST = f"""
    INSERT INTO tracked_posts (
        {SCOPE_COLUMNS}, connection_id, callback_id, conversation_id, message_id, contact_id,
        recipient_id, part_index, attempt, post_id, is_resendable, status, error, expires_at)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'unconfirmed', '', ?)
    ON CONFLICT (workspace_id, connection_id, callback_id) DO UPDATE
    SET post_id = COALESCE(excluded.post_id, tracked_posts.post_id)"""


class _LockedPost(NamedTuple):
    callback_id: str
    conversation_id: str
    message_id: str
    contact_id: str
    recipient_id: str
    status: str
    expires_at: float


class _PostOutcome(NamedTuple):
    status: str
    error: str
    part_index: int
    attempt: int
    is_resendable: int


def save_post(tx: Transaction, scope: Scope, connection_id: str, outgoing: OutboxItem) -> None:
    """Record `outgoing.tracked_post`, so that delivery reports can find its message."""
    post = outgoing.tracked_post
    assert post
    recipient_id = held_replies.resolve_recipient_id(tx, scope, connection_id, outgoing)
    tx.execute(
        _UPSERT_POST,
        (
            *(*scope.row, connection_id, outgoing.build_callback_id(post.part_index)),
            *(outgoing.conversation_id, outgoing.id, outgoing.contact_id, recipient_id),
            *(post.part_index, outgoing.attempt, post.post_id or None),
            *(int(not outgoing.broadcast), tx.now + _TRACKING_SECONDS),
        ),
    )


def find_reported_post_id(
    tx: Transaction, scope: Scope, connection_id: str, callback_id: str
) -> str | None:
    """Return the provider's ID for `callback_id`, or None if no report has named it."""
    post_id: str | None = tx.fetch_value(
        f"SELECT post_id FROM tracked_posts {_WHERE_CONNECTION} AND callback_id = ?",
        (*scope.row, connection_id, callback_id),
    )
    return post_id


def delete_posts(tx: Transaction, scope: Scope, outgoing: OutboxItem) -> None:
    """Stop tracking the parts of `outgoing`."""
    params = *scope.row, outgoing.conversation_id, outgoing.id
    tx.execute(f"DELETE FROM tracked_posts {_WHERE_MESSAGE}", params)


def apply_report(
    tx: Transaction, scope: Scope, connection_id: str, report: DeliveryReport, limits: ChannelLimits
) -> None:
    """Advance the status of the post that `report` names. An unknown post is ignored."""
    column = "callback_id" if report.callback_id else "post_id"
    rows = tx.fetch_all(
        f"UPDATE tracked_posts SET post_id = COALESCE(post_id, ?) {_WHERE_CONNECTION} "
        f"AND {column} = ? RETURNING {', '.join(_LockedPost._fields)}",
        (report.post_id, *scope.row, connection_id, report.callback_id or report.post_id),
    )
    if not rows:
        return
    post = _LockedPost(*rows[0])
    status = _classify_report(report)
    if _STATUS_ORDER.index(status) <= _STATUS_ORDER.index(post.status):
        return
    if status == "window_closed":
        posted_at = post.expires_at - _TRACKING_SECONDS
        max_window_end = posted_at + limits.reply_window_seconds
        held_replies.close_window(tx, scope, post.recipient_id, max_window_end)
    elif report.failure == "opted_out" and post.recipient_id == post.contact_id:
        inbox.send_signal(tx, scope, post.conversation_id, post.contact_id, OPTED_OUT_SIGNAL)
    tx.execute(
        f"UPDATE tracked_posts SET status = ?, error = ? {_WHERE_CONNECTION} AND callback_id = ?",
        (status, report.error, *scope.row, connection_id, post.callback_id),
    )
    update_message_status(tx, scope, connection_id, post.conversation_id, post.message_id)


def _classify_report(report: DeliveryReport) -> str:
    if report.failure in _TRANSIENT_FAILURES:
        return "transient_failure"
    return "window_closed" if report.failure == "window_closed" else report.status


def update_message_status(
    tx: Transaction, scope: Scope, connection_id: str, conversation_id: str, message_id: str
) -> None:
    """Give a completely sent message the status of its least advanced post.

    Parts that met a closed reply window or a transient failure return to the outbox.
    """
    message = message_rows.lock_message(tx, scope, conversation_id, message_id)
    pending_sql = f"SELECT 1 FROM outgoing {_WHERE_CONNECTION} AND id = ?"
    if (
        not message
        or message.status == "held"
        or tx.fetch_one(pending_sql, (*scope.row, connection_id, message_id))
    ):
        return
    rows = tx.fetch_all(
        f"SELECT {', '.join(_PostOutcome._fields)} FROM tracked_posts {_WHERE_MESSAGE} "
        "ORDER BY part_index",
        (*scope.row, conversation_id, message_id),
    )
    posts = [_PostOutcome(*row) for row in rows]
    failures = [post for post in posts if post.status in _FAILURE_STATUSES]
    status: Status = "sent"
    reason = None
    if resent_posts := [post for post in failures if _can_resend(post, message)]:
        _requeue_message(tx, scope, connection_id, message, resent_posts)
    elif failures:
        status, reason = "failed", failures[0].error
    elif all(post.status == "read" for post in posts):
        status = "read"
    elif all(post.status in ("delivered", "read") for post in posts):
        status = "delivered"
    if posts and (status, reason) != (message.status, message.reason):
        updated_message = replace(message, status=status, reason=reason)
        message_rows.save_message(tx, scope, updated_message)
        held_replies.track_invitation(tx, scope, connection_id, updated_message)
        if message.broadcast_id:
            broadcast_rows.record_delivery_report(tx, scope, message, reason)


def _can_resend(post: _PostOutcome, message: ChatMessage) -> bool:
    if post.status == "window_closed":
        return bool(post.is_resendable) and not message.template
    is_transient = post.status == "transient_failure"
    return bool(post.is_resendable) and is_transient and post.attempt < MAX_RESENDS


def _requeue_message(
    tx: Transaction,
    scope: Scope,
    connection_id: str,
    message: ChatMessage,
    posts: list[_PostOutcome],
) -> None:
    if not (conversation := CONVERSATIONS.find(tx, scope, message.conversation_id)):
        return
    content = OutgoingMessage(
        message.id,
        message.text,
        message.format or "markdown",
        message.buttons,
        message.media,
        message.files,
        message.template,
    )
    attempt, part_indexes = max(post.attempt for post in posts), [post.part_index for post in posts]
    is_window_closed = posts[0].status == "window_closed"
    due_at = tx.now + (0 if is_window_closed else _FIRST_RESEND_SECONDS * 2**attempt)
    run_id = message.run_id or "" if message.role == "agent" else ""
    outgoing = OutboxItem(
        id=message.id,
        conversation_id=conversation.id,
        contact_id=message.contact_id,
        address=conversation.address,
        direct=conversation.direct,
        content=OutgoingPost(content, message.approver or "", run_id),
        created_at=tx.now,
        resend=Resend(attempt + 1, tuple(part_indexes), due_at),
    )
    # The next attempt has other callback IDs, so a repeated report matches nothing.
    tx.execute_many(
        f"DELETE FROM tracked_posts {_WHERE_MESSAGE} AND part_index = ?",
        [(*scope.row, conversation.id, message.id, index) for index in part_indexes],
    )
    message_rows.requeue_outgoing(tx, scope, connection_id, outgoing)
