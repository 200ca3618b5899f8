"""The records and requests of the operator inbox."""

from datetime import datetime
from typing import Annotated, Literal, NewType

from msgspec import UNSET, Meta, Struct, UnsetType

from zupflow.core import ids
from zupflow.core.chat.conversations import ConversationId, Role
from zupflow.core.formats import json_codec
from zupflow.core.records import ApiInput, Name, PageQuery
from zupflow.core.tools.outcomes import Effect

QueueId = NewType("QueueId", str)
SavedReplyId = NewType("SavedReplyId", str)
NoteId = NewType("NoteId", str)
ids.register_prefix(QueueId, "queue")
ids.register_prefix(SavedReplyId, "reply")
ids.register_prefix(NoteId, "note")

MAX_COUNT = 100
"""A count in `InboxSummary` stops here, so that its cost does not grow with the backlog."""
MAX_TEXT_CHARACTERS = 10_000
PREVIEW_CHARACTERS = 160

Text = Annotated[str, Meta(max_length=MAX_TEXT_CHARACTERS, pattern=json_codec.NOT_BLANK)]
Description = Annotated[str, Meta(max_length=1000)]


class NewQueue(ApiInput):
    name: Name  # by which flows and agents refer to it, so it cannot be changed
    description: Description = ""


class QueueChange(ApiInput):
    description: Description | UnsetType = UNSET


class Queue(Struct, kw_only=True):
    id: QueueId
    name: str
    description: str
    created_at: datetime


class NewSavedReply(ApiInput):
    name: Name
    text: Text


class SavedReplyChange(ApiInput):
    name: Name | UnsetType = UNSET
    text: Text | UnsetType = UNSET


class SavedReply(Struct, kw_only=True):
    id: SavedReplyId
    name: str
    text: str
    created_at: datetime


class NewNote(ApiInput):
    text: Text


class Note(Struct, kw_only=True):
    """An internal note. It is stored apart from the transcript, which contacts and models read."""

    id: NoteId
    conversation_id: str
    author_id: str  # a member, an API key, or the agent that handed off
    text: str
    created_at: datetime


class MessagePreview(Struct, kw_only=True):
    id: str
    role: Role
    text: str  # an excerpt
    created_at: datetime


class InboxEntry(Struct, kw_only=True):
    """A conversation as the inbox lists it."""

    id: ConversationId
    connection_id: str
    contact_id: str
    name: str  # the contact's name or email, or a group's title
    email: str | None
    direct: bool
    preview: MessagePreview | None  # the last message or, in a search, one that matches
    unread_count: int
    waiting_since: datetime | None  # set while the contact waits for an operator
    queue: str | None
    assignee_id: str | None
    updated_at: datetime


class PendingHandoff(Struct, kw_only=True):
    """A flow session that waits for an operator to hand it back."""

    session_id: str
    flow_id: str
    note: str
    outcomes: list[str]


class InboxQuery(PageQuery):
    status: Literal["waiting", "all"] = "all"
    queue: Name | None = None
    connection_id: Name | None = None
    assignee: Name | None = None  # an ID, `me` or `none`


class InboxSummary(Struct, kw_only=True):
    """The numbers of waiting conversations. Each stops at 100."""

    waiting_count: int
    unassigned_count: int
    assigned_to_me_count: int
    queue_counts: dict[str, int]  # by name, for the queues that have any
    newest: InboxEntry | None  # the last to begin waiting that is unassigned or the caller's


class AssignmentChange(ApiInput):
    audit = ("assignee_id", "queue")

    assignee_id: Name | UnsetType | None = UNSET
    queue: Name | UnsetType | None = UNSET


class NextClaim(ApiInput):
    queue: Name | None = None


class HandOffToOperator(Effect, frozen=True):
    reason: str
    queue: str | None
