"""The ports of the operator inbox."""

from collections.abc import Sequence
from typing import Protocol

from zupflow.core.chat.conversations import ChatMessage
from zupflow.core.inbox.records import (
    AssignmentChange,
    InboxEntry,
    InboxQuery,
    InboxSummary,
    NewNote,
    NewQueue,
    NewSavedReply,
    NextClaim,
    Note,
    PendingHandoff,
    Queue,
    QueueChange,
    SavedReply,
    SavedReplyChange,
)
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class OperatorInboxStore(Protocol):
    """Conversations as operators see them. No read's cost grows with the number stored."""

    async def list_entries(self, scope: Scope, query: InboxQuery) -> Page[InboxEntry]:
        """Return a page for `query`, whose `assignee` is an ID or `none`.

        A search sees only what `index_conversations` has indexed. It examines a bounded number of
        conversations, so its page may be short and still have a `next_cursor`.
        """

    async def get_entry(self, scope: Scope, conversation_id: str) -> InboxEntry:
        """Return the entry of `conversation_id`."""

    async def count_waiting(self, scope: Scope) -> int:
        """Return the number of waiting conversations, up to `MAX_COUNT`."""

    async def get_summary(self, scope: Scope, operator_id: str) -> InboxSummary:
        """Return the counts of waiting conversations for `operator_id`."""

    async def list_handoffs(self, scope: Scope, conversation_id: str) -> list[PendingHandoff]:
        """Return the flow sessions of `conversation_id` that wait for an operator."""

    async def get_message(self, scope: Scope, conversation_id: str, message_id: str) -> ChatMessage:
        """Return the message `message_id` of `conversation_id`."""

    async def claim_conversation(self, caller: Caller, conversation_id: str) -> InboxEntry:
        """Assign `conversation_id` to `caller`. Raises `Conflict` if it is someone else's."""

    async def claim_next(self, caller: Caller, request: NextClaim) -> InboxEntry:
        """Assign the longest-waiting unassigned conversation to `caller`, or raise `Conflict`."""

    async def assign_conversation(
        self, caller: Caller, conversation_id: str, change: AssignmentChange
    ) -> InboxEntry:
        """Set the assignee and the queue of `conversation_id`, whoever has it."""

    async def mark_read(self, scope: Scope, conversation_id: str) -> None:
        """Set the unread count of `conversation_id` to zero."""

    async def create_note(self, caller: Caller, conversation_id: str, new: NewNote) -> Note:
        """Store and return the note `new`."""

    async def list_notes(self, scope: Scope, conversation_id: str, query: PageQuery) -> Page[Note]:
        """Return a page of the notes of `conversation_id`, newest first."""

    async def delete_note(self, caller: Caller, conversation_id: str, note_id: str) -> None:
        """Erase `note_id`. An operator may erase only their own notes."""

    async def has_unindexed(self, scope: Scope) -> bool:
        """Return whether `scope` has a conversation whose search terms are outdated."""

    async def list_unindexed_scopes(self) -> Sequence[Scope]:
        """Return the workspaces for which `has_unindexed` is true."""

    async def index_conversations(self, scope: Scope) -> bool:
        """Update one batch of search terms, newest first. Return whether more may remain."""


class InboxSettingsStore(Protocol):
    """A workspace's queues and saved replies. A duplicate name raises `Conflict`."""

    async def create_queue(self, caller: Caller, new: NewQueue) -> Queue:
        """Store and return the queue `new`."""

    async def get_queue(self, scope: Scope, queue_id: str) -> Queue:
        """Return the queue `queue_id`."""

    async def list_queues(self, scope: Scope, query: PageQuery) -> Page[Queue]:
        """Return a page of queues, newest first."""

    async def update_queue(self, caller: Caller, queue_id: str, edit: QueueChange) -> Queue:
        """Apply `edit` to `queue_id`, and return it."""

    async def delete_queue(self, caller: Caller, queue_id: str) -> None:
        """Delete `queue_id`. Its conversations keep its name until they are resolved."""

    async def create_saved_reply(self, caller: Caller, new: NewSavedReply) -> SavedReply:
        """Store and return the saved reply `new`."""

    async def get_saved_reply(self, scope: Scope, reply_id: str) -> SavedReply:
        """Return the saved reply `reply_id`."""

    async def list_saved_replies(self, scope: Scope, query: PageQuery) -> Page[SavedReply]:
        """Return a page of saved replies, newest first."""

    async def update_saved_reply(
        self, caller: Caller, reply_id: str, edit: SavedReplyChange
    ) -> SavedReply:
        """Apply `edit` to `reply_id`, and return it."""

    async def delete_saved_reply(self, caller: Caller, reply_id: str) -> None:
        """Delete `reply_id`."""
