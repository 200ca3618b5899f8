"""The store of web visitors' daily quotas and conversation status."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from zupflow.adapters.sql.chat.chat_tables import CONVERSATIONS, decode_message, decode_participant
from zupflow.adapters.sql.engine.decorators import SqlStore, long_read, read, write
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.runs import run_steps
from zupflow.core.chat.approvals import build_approval_key
from zupflow.core.chat.web_chat import (
    OPENING_PREFIX,
    PRESS_PREFIX,
    ChatThread,
    ConversationStatus,
    MessageQuota,
    ThreadListQuery,
    ToolActivity,
    VisitorRuns,
)
from zupflow.core.errors import NotFound, RateLimited
from zupflow.core.records import Page
from zupflow.core.scope import Scope

_DAY_SECONDS = 24 * 3600
_MAX_TITLE_CHARACTERS = 80

_SELECT_INBOX_KEY = f"""
    SELECT 1 FROM inbox_keys
    WHERE {IN_SCOPE} AND connection_id = ? AND key = ? AND expires_at > ?"""
_INCREMENT_QUOTA = f"""
    INSERT INTO web_allowances AS a ({SCOPE_COLUMNS}, connection_id, holder, used, expires_at)
    VALUES (?, ?, ?, ?, ?, 1, ?)
    ON CONFLICT (workspace_id, connection_id, holder) DO UPDATE SET
        used = CASE WHEN a.expires_at > ? THEN a.used + 1 ELSE 1 END,
        expires_at = CASE WHEN a.expires_at > ? THEN a.expires_at ELSE excluded.expires_at END
    RETURNING used, expires_at"""
_SELECT_PARTICIPANT = (
    f"SELECT body FROM seats WHERE {IN_SCOPE} AND contact_id = ? AND conversation_id = ?"
)
# Only the subquery has the scope, or SQLite would scan the workspace's conversations.
_SELECT_THREADS = f"""
    SELECT recency, body FROM conversations WHERE recency < ?
    AND id IN (SELECT conversation_id FROM seats WHERE {IN_SCOPE} AND contact_id = ?)
    ORDER BY recency DESC LIMIT ?"""
_SELECT_FIRST_MESSAGES = f"""
    SELECT body FROM messages WHERE {IN_SCOPE} AND conversation_id = ? ORDER BY id LIMIT 10"""


class SqlWebChatStore(SqlStore):
    @write
    def consume_quotas(
        self,
        tx: Transaction,
        scope: Scope,
        connection_id: str,
        key: str,
        quotas: Sequence[MessageQuota],
    ) -> None:
        connection_key = (*scope.row, connection_id)
        if tx.fetch_one(_SELECT_INBOX_KEY, (*connection_key, key, tx.now)):
            return
        for quota in quotas:
            times = (tx.now + _DAY_SECONDS, tx.now, tx.now)
            [(used_count, ends_at)] = tx.fetch_all(
                _INCREMENT_QUOTA, (*connection_key, quota.holder, *times)
            )
            if used_count > quota.messages:
                raise RateLimited(
                    "This chat has taken all the messages that it can for today.",
                    retry_after=ends_at - tx.now,
                )

    @long_read
    def count_exhausted(
        self, tx: Transaction, scope: Scope, connection_id: str, holder_prefix: str, limit: int
    ) -> tuple[int, datetime | None]:
        [(count, resets_at)] = tx.fetch_all(
            f"SELECT COUNT(*), MIN(expires_at) FROM web_allowances WHERE {IN_SCOPE} "
            "AND connection_id = ? AND holder LIKE ? AND used >= ? AND expires_at > ?",
            (*scope.row, connection_id, f"{holder_prefix}%", limit, tx.now),
        )
        return count, datetime.fromtimestamp(resets_at, UTC) if count else None

    @read
    def get_conversation_status(
        self, tx: Transaction, scope: Scope, conversation_id: str, contact_id: str
    ) -> ConversationStatus:
        body = tx.fetch_value(_SELECT_PARTICIPANT, (*scope.row, contact_id, conversation_id))
        if not body:
            return ConversationStatus()
        participant, runs, activity = decode_participant(body), [], []
        for active_run in participant.runs:
            with suppress(NotFound):
                snapshot = run_steps.get_snapshot(tx, scope, active_run.id)
                runs.append(snapshot.run)
                activity += [
                    ToolActivity(call.id, call.tool)
                    for call in snapshot.calls
                    if call.status == "sent" and not active_run.scripted
                ]
        working = any(run.status != "waiting_for_approval" for run in runs)
        return ConversationStatus(
            working=working if runs else participant.held,
            runs=tuple(run.id for run in runs),
            approvals=tuple(pending.call_id for run in runs for pending in run.pending_approvals),
            activity=tuple(activity),
            tool_calls=tuple(pending for run in runs for pending in run.pending_tool_calls),
        )

    @read
    def get_visitor_runs(
        self, tx: Transaction, scope: Scope, conversation_id: str, contact_id: str
    ) -> VisitorRuns:
        body = tx.fetch_value(_SELECT_PARTICIPANT, (*scope.row, contact_id, conversation_id))
        if not body:
            return VisitorRuns()
        participant, runs = decode_participant(body), []
        is_settled = bool(participant.runs) or not (participant.held or participant.waiting)
        for active_run in participant.runs:
            with suppress(NotFound):
                run = run_steps.get_run(tx, scope, active_run.id)
                runs.append(run)
                is_settled &= run.status in ("waiting_for_approval", "waiting_for_client") and all(
                    build_approval_key(pending) in active_run.asked
                    for pending in run.pending_approvals
                )
        return VisitorRuns(runs, is_settled)

    @long_read
    def list_threads(
        self, tx: Transaction, scope: Scope, contact_id: str, query: ThreadListQuery
    ) -> Page[ChatThread]:
        upper_bound = query.cursor or "z"  # A `recency` is a message ID.
        rows = tx.fetch_all(_SELECT_THREADS, (upper_bound, *scope.row, contact_id, query.limit + 1))
        threads = [
            ChatThread(
                conversation.address.thread_id or None,
                _read_title(tx, scope, conversation.id),
                conversation.updated_at,
            )
            for conversation in (CONVERSATIONS.decode(row[1]) for row in rows[: query.limit])
        ]
        return Page(threads, rows[query.limit - 1][0] if len(rows) > query.limit else None)


def _read_title(tx: Transaction, scope: Scope, conversation_id: str) -> str:
    """Return the start of the visitor's first message. A stored title would outlive retention."""
    for (body,) in tx.fetch_all(_SELECT_FIRST_MESSAGES, (*scope.row, conversation_id)):
        message = decode_message(body)
        key = message.external_id or ""
        is_stale_press = key.startswith(PRESS_PREFIX) and message.status != "accepted"
        if message.role == "contact" and not (is_stale_press or key.startswith(OPENING_PREFIX)):
            return " ".join(message.text[: 4 * _MAX_TITLE_CHARACTERS].split())[
                :_MAX_TITLE_CHARACTERS
            ]
    return ""
