"""The port for web chat quotas and conversation status."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from zupflow.core.chat.web_chat import (
    ChatThread,
    ConversationStatus,
    MessageQuota,
    ThreadListQuery,
    VisitorRuns,
)
from zupflow.core.records import Page
from zupflow.core.scope import Scope


class WebChatStore(Protocol):
    """Daily message quotas of web chat, and the status of its conversations."""

    async def consume_quotas(
        self, scope: Scope, connection_id: str, key: str, quotas: Sequence[MessageQuota]
    ) -> None:
        """Count one message against each of `quotas`, atomically.

        A quota's day begins with its first message. A `key` that the inbox has already accepted is
        not counted. Raises `RateLimited`, counting nothing, if any quota is exhausted.
        """

    async def count_exhausted(
        self, scope: Scope, connection_id: str, holder_prefix: str, limit: int
    ) -> tuple[int, datetime | None]:
        """Count the holders with `holder_prefix` that have sent `limit` messages in their day.

        Also returns when the first of those days ends, or None if the count is 0.
        """

    async def get_conversation_status(
        self, scope: Scope, conversation_id: str, contact_id: str
    ) -> ConversationStatus:
        """Return the active runs and approvals of `contact_id`, which need not exist yet.

        `activity` has the calls in flight outside flows, with the tool's name as the `label`.
        """

    async def get_visitor_runs(
        self, scope: Scope, conversation_id: str, contact_id: str
    ) -> VisitorRuns:
        """Return the active runs of `contact_id`, which need not exist yet.

        They are not settled until the conversation has posted their approval prompts.
        """

    async def list_threads(
        self, scope: Scope, contact_id: str, query: ThreadListQuery
    ) -> Page[ChatThread]:
        """Return a page of the conversations of `contact_id`, most recently active first."""
