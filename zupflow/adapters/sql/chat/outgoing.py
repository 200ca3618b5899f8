"""The store of connections' unsent messages."""

from collections.abc import Collection, Sequence

import msgspec

from zupflow.adapters.sql.broadcasts import rows as broadcast_rows
from zupflow.adapters.sql.chat import (
    contact_aliases,
    held_replies,
    inbox,
    message_rows,
    tracked_posts,
)
from zupflow.adapters.sql.chat.chat_tables import CONTACTS, CONVERSATIONS
from zupflow.adapters.sql.engine.decorators import SqlStore, read, write
from zupflow.adapters.sql.engine.records import IN_SCOPE
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.runs.feedback_rows import record_posts
from zupflow.adapters.sql.tenancy import pauses
from zupflow.core.chat.channels import ChannelLimits, DeliveryReport
from zupflow.core.chat.conversations import (
    OPTED_OUT_SIGNAL,
    UNREACHABLE_SIGNAL,
    OutboxItem,
    OutgoingPost,
)
from zupflow.core.chat.reply_window import Recipient, has_open_window
from zupflow.core.errors import NotFound
from zupflow.core.formats import json_codec
from zupflow.core.jobs import Job
from zupflow.core.scope import Scope
from zupflow.ports.stores.channels import OutgoingBacklog

_decode_outgoing = msgspec.json.Decoder(OutboxItem).decode

_WHERE_CONNECTION = f"WHERE {IN_SCOPE} AND connection_id = ?"
_OUTGOING_BATCH_SIZE = 256
_WORKING_BATCH_SIZE = 50
_MAX_WORKING_SECONDS = 600


class SqlOutgoingStore(SqlStore):
    @read
    def get_backlog(
        self, tx: Transaction, job: Job, busy_queue_keys: Collection[str]
    ) -> OutgoingBacklog:
        connection_key = (*job.scope.row, job.key)
        unsent_rows = tx.fetch_all(
            f"SELECT body FROM outgoing {_WHERE_CONNECTION} "
            f"AND lane NOT IN (''{', ?' * len(busy_queue_keys)}) "
            f"ORDER BY id LIMIT {_OUTGOING_BATCH_SIZE}",
            (*connection_key, *busy_queue_keys),
        )
        working_rows = tx.fetch_all(
            f"SELECT body FROM conversations {_WHERE_CONNECTION} AND working_since > ? "
            f"ORDER BY working_since LIMIT {_WORKING_BATCH_SIZE}",
            (*connection_key, tx.now - _MAX_WORKING_SECONDS),
        )
        return OutgoingBacklog(
            pauses.is_paused(tx, job.scope),
            [_decode_outgoing(body) for (body,) in unsent_rows],
            len(unsent_rows) == _OUTGOING_BATCH_SIZE,
            [CONVERSATIONS.decode(body) for (body,) in working_rows],
        )

    @write
    def save_progress(self, tx: Transaction, job: Job, outgoing: OutboxItem) -> None:
        params = (json_codec.encode(outgoing), *job.scope.row, job.key, outgoing.id)
        sql = f"UPDATE outgoing SET body = ? {_WHERE_CONNECTION} AND id = ?"
        tx.execute_grouped("outgoing", sql, params, lambda: NotFound("message"))
        if outgoing.tracked_post:
            tracked_posts.save_post(tx, job.scope, job.key, outgoing)
        job_rows.assert_lease(tx, job)

    @write
    def finish_message(
        self,
        tx: Transaction,
        job: Job,
        outgoing: OutboxItem,
        error: str | None = None,
        *,
        opted_out: bool = False,
    ) -> None:
        _dequeue_message(tx, job, outgoing)
        if outgoing.broadcast and not (error or outgoing.file_error):
            broadcast_rows.record_send_result(tx, job.scope, outgoing, None)
        if isinstance(outgoing.content, OutgoingPost) and outgoing.content.run_id:
            chat_id = outgoing.moved_to or outgoing.address.chat_id
            record_posts(
                tx, job.scope, outgoing.content.run_id, job.key, chat_id, outgoing.post_ids
            )
        if error := error or outgoing.file_error:
            _mark_failed(tx, job, outgoing, error)
        elif outgoing.tracked_post:
            tracked_posts.save_post(tx, job.scope, job.key, outgoing)
            tracked_posts.update_message_status(
                tx, job.scope, job.key, outgoing.conversation_id, outgoing.id
            )
        if opted_out:
            inbox.send_signal(
                tx, job.scope, outgoing.conversation_id, outgoing.contact_id, OPTED_OUT_SIGNAL
            )
        job_rows.assert_lease(tx, job)

    @write
    def fail_queue(self, tx: Transaction, job: Job, outgoing: OutboxItem, error: str) -> None:
        sql = f"DELETE FROM outgoing {_WHERE_CONNECTION} AND lane = ? RETURNING body"
        for (body,) in tx.fetch_all(sql, (*job.scope.row, job.key, outgoing.queue_key)):
            _mark_failed(tx, job, _decode_outgoing(body), error)
        if isinstance(outgoing.content, OutgoingPost) and not outgoing.content.to_person:
            inbox.send_signal(
                tx, job.scope, outgoing.conversation_id, outgoing.contact_id, UNREACHABLE_SIGNAL
            )
        job_rows.assert_lease(tx, job)

    @read
    def get_recipient(self, tx: Transaction, job: Job, outgoing: OutboxItem) -> Recipient:
        contact_id = held_replies.resolve_recipient_id(tx, job.scope, job.key, outgoing)
        contact = CONTACTS.find(tx, job.scope, contact_id)
        # Read after the contact, since one commit opens the window and releases held replies.
        earlier_item = tx.fetch_one(
            f"SELECT 1 FROM outgoing {_WHERE_CONNECTION} AND id < ? AND lane = ? LIMIT 1",
            (*job.scope.row, job.key, outgoing.id, outgoing.queue_key),
        )
        chat_id = contact_aliases.get_chat_id(tx, job.scope, contact) if contact else ""
        return Recipient(chat_id, has_open_window(contact, tx.now), bool(earlier_item))

    @write
    def hold_message(
        self, tx: Transaction, job: Job, outgoing: OutboxItem, max_window_end: float = 0
    ) -> None:
        contact_id = held_replies.resolve_recipient_id(tx, job.scope, job.key, outgoing)
        held_replies.close_window(tx, job.scope, contact_id, max_window_end)
        # The lock orders this with the step that opens the window.
        if not has_open_window(CONTACTS.find(tx, job.scope, contact_id, lock=True), tx.now):
            _dequeue_message(tx, job, outgoing)
            held_replies.hold_reply(tx, job.scope, job.key, outgoing, contact_id)
        job_rows.assert_lease(tx, job)

    @read
    def find_reported_post_id(self, tx: Transaction, job: Job, callback_id: str) -> str | None:
        return tracked_posts.find_reported_post_id(tx, job.scope, job.key, callback_id)

    @write
    def apply_reports(
        self,
        tx: Transaction,
        scope: Scope,
        connection_id: str,
        reports: Sequence[DeliveryReport],
        limits: ChannelLimits,
    ) -> None:
        for report in reports:
            tracked_posts.apply_report(tx, scope, connection_id, report, limits)


def _dequeue_message(tx: Transaction, job: Job, outgoing: OutboxItem) -> None:
    sql = f"DELETE FROM outgoing {_WHERE_CONNECTION} AND id = ?"
    params = (*job.scope.row, job.key, outgoing.id)
    tx.execute_grouped("outgoing", sql, params, lambda: NotFound("message"))


def _mark_failed(tx: Transaction, job: Job, outgoing: OutboxItem, error: str) -> None:
    scope = job.scope
    if outgoing.broadcast:
        broadcast_rows.record_send_result(tx, scope, outgoing, error)
    if outgoing.tracked_post or outgoing.resend:  # Another part's report must not hide `error`.
        tracked_posts.delete_posts(tx, scope, outgoing)
    if message := message_rows.update_message(
        tx, scope, outgoing.conversation_id, outgoing.id, status="failed", reason=error
    ):
        held_replies.track_invitation(tx, scope, job.key, message)
