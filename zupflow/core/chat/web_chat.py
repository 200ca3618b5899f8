"""Web chat records: visitors, their requests, and everything that is shown to them."""

import json
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from zupflow.core import limits
from zupflow.core.chat.channels import MAX_BUTTON_VALUE_BYTES, Button, Location, Media
from zupflow.core.chat.contacts import Language, derive_id
from zupflow.core.chat.conversations import MAX_MESSAGE_CHARACTERS, TextFormat
from zupflow.core.errors import ValidationError
from zupflow.core.feedback import Rating
from zupflow.core.files.records import FileIds, FileName, FileReference
from zupflow.core.formats import json_codec
from zupflow.core.records import ApiInput, Json, Name
from zupflow.core.runs.records import ClientTools, Delta, PendingApproval, PendingToolCall, Run

ANONYMOUS_PREFIX = "anonymous:"
"""The prefix of anonymous visitors' IDs, which signed-in users' IDs may not have."""
MAX_ANONYMOUS_CHARACTERS = 4000
MAX_VISITOR_TOOL_BYTES = 32 * 1024  # of the client tools of one message
MAX_TOKEN_CONTEXT_BYTES = 4096
ANONYMOUS_TOKEN_SECONDS = 30 * 24 * 3600
ADDRESS_HOLDER_PREFIX = "address:"
"""The prefix of a `MessageQuota.holder` that stands for a network address."""
ERASED_NOTICE = b"erased"
"""The payload that is published on a conversation's topic when it is deleted."""
PRESS_PREFIX = "press:"
"""The prefix that distinguishes the ID of a button press from that of a message."""
OPENING_PREFIX = "opening:"
"""The prefix of the ID of a `ButtonPress` that stands for opening an empty conversation."""
OPENING_NOTE = "[Opened the chat]"
_RESERVED_CONTEXT_KEYS = frozenset(
    {"channel", "connection_id", "conversation_id", "contact_id", "flow_session_id"}
)

DuplicateKey = Annotated[
    str,
    Meta(
        pattern=json_codec.register_pattern(
            r"^[A-Za-z0-9_.-]{1,100}$(?!\n)", "Use up to 100 ASCII letters, digits, dots, - and _."
        )
    ),
]


class Visitor(Struct, frozen=True, omit_defaults=True):
    """The claims of a chat token. `until` is its expiry as Unix time."""

    user: str
    until: float
    name: str = ""
    language: str = ""
    timezone: str = ""
    context: Json | None = None

    @property
    def is_anonymous(self) -> bool:
        """Whether the visitor has not signed in."""
        return self.user.startswith(ANONYMOUS_PREFIX)

    def derive_deduplication_key(self, key: str) -> str:
        """Return `key` scoped to this visitor, so that visitors' keys cannot collide."""
        return derive_id("web", self.user, key)


class NewChatToken(ApiInput):
    user: Name | Annotated[int, Meta(ge=0, le=2**63 - 1)]
    name: Annotated[str, Meta(max_length=200)] | None = None
    language: Language | None = None
    timezone: Name | None = None  # an IANA name, for the date that agents are told
    context: Json | None = None  # added to the `context` of the user's runs
    expires_in: Annotated[int, Meta(ge=60, le=3600)] = 900

    def validate_fields(self) -> None:
        """Raise `ValidationError` for an anonymous visitor's `user`, or an invalid `context`."""
        if str(self.user).casefold().startswith(ANONYMOUS_PREFIX):
            raise ValidationError.from_field(
                "user", f"Only anonymous visitors' ids begin with {ANONYMOUS_PREFIX}"
            )
        if not self.context:
            return
        if reserved_keys := sorted(_RESERVED_CONTEXT_KEYS.intersection(self.context)):
            raise ValidationError.from_field(
                f"context.{reserved_keys[0]}", "Zupflow sets this key. Use another name."
            )
        # The token's JSON escapes all that is not ASCII, and proxies limit a header to 8 KiB.
        if json_codec.is_too_deep(self.context) or (
            len(json.dumps(self.context, separators=(",", ":"))) > MAX_TOKEN_CONTEXT_BYTES
        ):
            raise ValidationError.from_field(
                "context",
                f"Exceeds the limit of {MAX_TOKEN_CONTEXT_BYTES} bytes "
                f"or {limits.MAX_JSON_DEPTH} nesting levels.",
            )


class NewVisitor(ApiInput):
    language: Language = ""
    timezone: Annotated[str, Meta(max_length=200)] = ""  # ignored unless it is an IANA name


class ChatToken(Struct):
    token: str
    user: str
    chat_url: str
    expires_at: datetime


class VisitorText(ApiInput):
    key: DuplicateKey
    text: Annotated[str, Meta(max_length=MAX_MESSAGE_CHARACTERS)] = ""
    client_tools: ClientTools = []
    file_ids: FileIds = []
    location: Location | None = None

    def validate_fields(self) -> None:
        """Raise `ValidationError` if there is no text, file or location."""
        if not (self.text.strip() or self.file_ids or self.location):
            raise ValidationError.from_field("text", "Must not be blank.")


class VisitorPress(ApiInput):
    key: DuplicateKey
    message_id: Name
    value: Annotated[str, Meta(min_length=1, max_length=MAX_BUTTON_VALUE_BYTES)]


class VisitorOpening(ApiInput):
    key: DuplicateKey


class VisitorDelivery(Struct, frozen=True):
    """A request's body, with the visitor that its token identifies."""

    visitor: Visitor
    text: VisitorText | None = None
    press: VisitorPress | None = None
    opening: VisitorOpening | None = None
    thread: str = ""
    files: list[FileReference] = []  # those of `text.file_ids`


class MessageQuota(Struct, frozen=True):
    """The number of `messages` that `holder`, a visitor or a group of them, may send per day."""

    holder: str
    messages: int


class ThreadQuery(ApiInput):
    """`thread` is the client's name for one of the visitor's conversations. Null is the first."""

    thread: DuplicateKey | None = None


class VisitorUploadQuery(ThreadQuery, kw_only=True):
    name: FileName


class ThreadListQuery(ApiInput):
    cursor: Name | None = None
    limit: Annotated[int, Meta(ge=1, le=50)] = 20


class ChatThread(Struct):
    thread: str | None
    title: str  # the start of the visitor's first message
    updated_at: datetime


class ChatSettings(Struct):
    """The connection's settings that a client needs."""

    greeting: str
    suggested_prompts: list[str]
    has_opening_flow: bool
    allow_threads: bool
    allow_uploads: bool
    allow_client_tools: bool


class HistoryQuery(ThreadQuery):
    cursor: Name | None = None
    limit: Annotated[int, Meta(ge=1, le=limits.MAX_PAGE_SIZE)] = 50


class StreamQuery(ThreadQuery):
    after: Name | None = None


class ShownMessage(Struct, kw_only=True, omit_defaults=True):
    id: str
    role: Literal["visitor", "agent", "person", "system"]
    text: str  # a visitor's is plain, and any other is in `format`
    format: TextFormat = "markdown"
    created_at: datetime
    buttons: tuple[Button, ...] = ()
    media: Media | None = None
    files: tuple[FileReference, ...] = ()  # each `id` is for the download route
    key: str | None = None  # the deduplication key that the visitor sent
    skipped: bool = False  # it was received, but will not be handled
    run_id: str | None = None  # the run whose draft it replaces
    approval: str | None = None  # its buttons work while it is in `ConversationStatus.approvals`
    input_kind: str | None = None  # the `kind` of the flow's `input` node that it asks for
    rating: Rating | None = None  # the visitor's rating of an agent's answer, when listed


class ToolActivity(Struct, frozen=True, omit_defaults=True):
    """A tool call in flight."""

    call_id: str
    label: str
    progress: float | None = None  # from 0 to 1
    message: str | None = None


class ConversationStatus(Struct, frozen=True):
    working: bool = False
    runs: tuple[str, ...] = ()  # the draft of any other run must be discarded
    approvals: tuple[str, ...] = ()
    activity: tuple[ToolActivity, ...] = ()
    tool_calls: tuple[PendingToolCall, ...] = ()  # that the page must execute


class VisitorRuns(Struct, frozen=True):
    """A visitor's active runs. It `is_settled` if only a decision or a result can change them."""

    runs: list[Run] = []
    is_settled: bool = True

    @property
    def approvals(self) -> list[PendingApproval]:
        """The pending approvals of all `runs`, whoever may decide them."""
        return [pending for run in self.runs for pending in run.pending_approvals]


class TranscriptReset(Struct, frozen=True):
    """Every message that the client has received so far is erased, and must be removed."""


class Draft(Struct, frozen=True):
    """A chunk of a reply that is still being generated."""

    run_id: str
    text: str
    restart: bool  # it replaces the run's draft so far


class LiveChunk(Struct, frozen=True, array_like=True):
    run_id: str
    delta: Delta


def build_live_topic(conversation_id: str) -> str:
    """Return the bus topic for the `LiveChunk` messages of `conversation_id`."""
    return f"{conversation_id}/live"
