"""The store of conversations and their transcripts."""

from collections.abc import Sequence

from msgspec.structs import replace

from zupflow.adapters.sql.chat import chat_erasure, chat_steps, inbox
from zupflow.adapters.sql.chat.chat_tables import CONVERSATIONS, decode_message
from zupflow.adapters.sql.engine.decorators import SqlStore, audited_write, long_read, read, write
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    add_filters,
    in_scope,
    paginate,
    with_shared,
)
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.tables import AGENTS
from zupflow.core.chat.conversations import (
    ChatMessage,
    Conversation,
    ConversationId,
    ConversationQuery,
    TranscriptQuery,
)
from zupflow.core.chat.reply_window import HOLD_EXPIRED_REASON
from zupflow.core.chat.routing import Candidate
from zupflow.core.chat.step import ChatStep, ConversationState
from zupflow.core.jobs import Job
from zupflow.core.records import Page
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

_COLUMNS_WITH_PENDING = """body, (
    SELECT 1 FROM outgoing WHERE outgoing.workspace_id = messages.workspace_id
    AND outgoing.id = messages.id AND outgoing.connection_id = (
        SELECT connection_id FROM conversations c WHERE c.id = messages.conversation_id))"""

_MAX_NEXT_MESSAGES = 5
_MAX_LABEL_SEARCH_MESSAGES = 500
_SELECT_MESSAGES_WITH_BUTTONS = f"""
    SELECT body FROM (
        SELECT id, has_buttons, body FROM messages WHERE {IN_SCOPE} AND conversation_id = ?
        ORDER BY id DESC LIMIT {_MAX_LABEL_SEARCH_MESSAGES}) AS recent
    WHERE has_buttons = 1 ORDER BY id DESC"""


class SqlConversationStore(SqlStore):
    @read
    def get_conversation(
        self, tx: Transaction, scope: Scope, conversation_id: ConversationId
    ) -> Conversation:
        return CONVERSATIONS.get(tx, scope, conversation_id)

    @long_read
    def list_conversations(
        self, tx: Transaction, scope: Scope, query: ConversationQuery
    ) -> Page[Conversation]:
        condition, params = add_filters(in_scope(scope), connection_id=query.connection_id)
        if query.contact_id:
            participant_sql = (
                f"SELECT conversation_id FROM seats WHERE {IN_SCOPE} AND contact_id = ?"
            )
            condition += f" AND id IN ({participant_sql})"
            params = (*params, *scope.row, query.contact_id)
        where = condition, params
        return paginate(
            tx,
            "conversations",
            where,
            query,
            lambda row: CONVERSATIONS.decode(row[0]),
            key="recency",
        )

    @long_read
    def list_messages(
        self, tx: Transaction, scope: Scope, conversation_id: ConversationId, query: TranscriptQuery
    ) -> Page[ChatMessage]:
        CONVERSATIONS.get(tx, scope, conversation_id)
        return _paginate_messages(tx, scope, conversation_id, query)

    @read
    def list_next_messages(
        self, tx: Transaction, scope: Scope, conversation_id: ConversationId, cursor: str | None
    ) -> Page[ChatMessage]:
        query = TranscriptQuery(cursor=cursor, limit=_MAX_NEXT_MESSAGES)
        return _paginate_messages(tx, scope, conversation_id, query)

    @read
    def find_button_label(
        self, tx: Transaction, scope: Scope, conversation_id: ConversationId, value: str
    ) -> str | None:
        rows = tx.fetch_all(_SELECT_MESSAGES_WITH_BUTTONS, (*scope.row, conversation_id))
        buttons = (button for (body,) in rows for button in decode_message(body).buttons)
        return next((button.label for button in buttons if button.value == value), None)

    @read
    def has_message(
        self, tx: Transaction, scope: Scope, conversation_id: ConversationId, message_id: str
    ) -> bool:
        sql = f"SELECT 1 FROM messages WHERE {IN_SCOPE} AND conversation_id = ? AND id = ?"
        # A deleted conversation's messages remain until the erasure job reaches them.
        return bool(
            tx.fetch_one(sql, (*scope.row, conversation_id, message_id))
            and CONVERSATIONS.find(tx, scope, conversation_id)
        )

    @audited_write("conversation.deleted", target="conversation_id")
    def delete_conversation(
        self, tx: Transaction, caller: Caller, conversation_id: ConversationId
    ) -> None:
        conversation = CONVERSATIONS.get(tx, caller.scope, conversation_id, lock=True)
        chat_erasure.erase_conversation(tx, caller.scope, conversation)

    @read
    def load_state(self, tx: Transaction, job: Job, limit: int) -> ConversationState:
        return chat_steps.load_state(tx, job, limit)

    @read
    def list_candidates(
        self, tx: Transaction, scope: Scope, agent_ids: Sequence[str]
    ) -> list[Candidate]:
        agents = (AGENTS.find(tx, scope, agent_id, with_shared) for agent_id in agent_ids)
        return [Candidate(agent.id, agent.name) for agent in agents if agent]

    @write
    def commit_step(self, tx: Transaction, job: Job, step: ChatStep) -> None:
        chat_steps.commit_step(tx, job, step)

    @write
    def discard_items(self, tx: Transaction, job: Job, state: ConversationState) -> None:
        if state.items:
            inbox.delete_items(tx, job.scope, job.key, state.items[-1].position)
        if state.has_more_items:
            job_rows.assert_lease(tx, job)
        else:
            job_rows.complete_job(tx, replace(job, wakes=state.wakes))


def _build_message(row: Row, now: float) -> ChatMessage:
    message = decode_message(row[0])
    if message.held_until and message.held_until.timestamp() <= now:
        return replace(message, status="failed", reason=HOLD_EXPIRED_REASON)
    return replace(message, status="pending") if row[1] else message


def _paginate_messages(
    tx: Transaction, scope: Scope, conversation_id: ConversationId, query: TranscriptQuery
) -> Page[ChatMessage]:
    where = add_filters(in_scope(scope), conversation_id=conversation_id)
    oldest_first = query.order == "oldest"
    return paginate(
        tx,
        "messages",
        where,
        query,
        lambda row: _build_message(row, tx.now),
        columns=_COLUMNS_WITH_PENDING,
        ascending=oldest_first,
    )
