"""Conversation records: one chat or thread, with its inbox, transcript and outbox."""

from datetime import datetime
from typing import Annotated, Literal, NewType

from msgspec import Meta, Struct

from zupflow.core import ids
from zupflow.core.chat.channels import (
    Address,
    Blocked,
    Button,
    ButtonPress,
    Media,
    Message,
    OptOut,
    OutgoingMessage,
)
from zupflow.core.chat.contacts import ContactId, derive_id
from zupflow.core.chat.message_templates import MessageTemplate
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import FileIds, FileReference
from zupflow.core.flows.sessions import FlowSessionState
from zupflow.core.records import ApiInput, Json, Name, PageQuery

ConversationId = NewType("ConversationId", str)
MessageId = NewType("MessageId", str)
SessionId = NewType("SessionId", str)
ids.register_prefix(MessageId, "msg")
ids.register_prefix(SessionId, "chat")

MAX_MESSAGE_CHARACTERS = 100_000
REPLY_TAKE_OVER_SECONDS = 24 * 3600

TAKEN_OVER_MESSAGE = "A person has taken the conversation over."

Role = Literal["contact", "agent", "flow", "person", "system"]
TextFormat = Literal["markdown", "plain"]
Status = Literal[
    "accepted", "ignored", "refused", "pending", "held", "sent", "delivered", "read", "failed"
]


def derive_conversation_id(connection_id: str, address: Address) -> ConversationId:
    """Return the ID of the conversation at `address` on `connection_id`."""
    return ConversationId(derive_id("conv", connection_id, address.chat_id, address.thread_id))


class Conversation(Struct, kw_only=True):
    """Each commit that adds to its transcript publishes a notice with its id as the topic."""

    id: ConversationId
    connection_id: str
    address: Address
    direct: bool
    title: str = ""
    contact_id: ContactId  # the contact who started it
    status: Literal["active", "blocked"] = "active"  # blocked: the bot may not write there
    agent_id: str | None = None  # the agent that was addressed last
    answering: str = ""  # the provider's id for the last message that was accepted
    taken_over_by: str | None = None  # While it is set, messages start no agent or flow.
    taken_over_until: datetime | None = None  # set if an operator's reply took it over
    bot_streak: int = 0  # messages from bots since the last from a person
    last_message_id: str = ""
    error: str | None = None  # set while the job that handles its messages is dead
    created_at: datetime
    updated_at: datetime

    @property
    def is_suspended(self) -> bool:
        """Whether it is taken over explicitly, which also defers timers and refuses flow starts."""
        return bool(self.taken_over_by) and self.taken_over_until is None


class ChatMessage(Struct, kw_only=True):
    """A message in a transcript. Ids increase in transcript order."""

    id: MessageId
    conversation_id: ConversationId
    contact_id: ContactId  # who wrote it, or whom it answers
    role: Role
    text: str
    format: TextFormat | None = None  # of `text` in a reply; null means Markdown
    status: Status
    reason: str | None = None  # why it was ignored or refused, or why it or one of its files failed
    buttons: tuple[Button, ...] = ()
    media: Media | None = None
    files: tuple[FileReference, ...] = ()
    external_id: str | None = None  # the provider's ID for a contact's message
    run_id: str | None = None
    input_kind: str | None = None  # the `kind` of the flow's `input` node that it asks for
    approver: str | None = None  # set if it was sent privately to this approver
    broadcast_id: str | None = None
    template: MessageTemplate | None = None
    held_until: datetime | None = None  # when a `held` message fails, unless the contact writes
    created_at: datetime


class Signal(Struct, frozen=True, tag="signal"):
    """An inbox item that comes from Zupflow and not from a provider."""

    kind: str
    data: Json = {}


SEND_MESSAGE_SIGNAL = "say"
"""A signal with an operator's `text`, `format` and `files`. With `by`, the reply takes over."""
TAKE_OVER_SIGNAL = "take_over"
"""A signal whose `by` is the operator who takes the conversation over, or None to release it."""
AGENT_HANDOFF_SIGNAL = "agent_handoff"
"""A signal that the agent `by` hands the conversation to the operators of `queue`."""
MOVED_SIGNAL = "moved"
"""A signal with the chat's new `chat_id`."""
UNREACHABLE_SIGNAL = "unreachable"
"""A signal that the provider rejects posts to this chat."""
OPTED_OUT_SIGNAL = "opted_out"
"""A signal that the provider rejected a post because the contact has opted out."""
INVITATION_SIGNAL = "invitation"
"""A signal to send the connection's `reopen_template` to the contact, or to its `approver`."""
BROADCAST_SIGNAL = "broadcast"
"""A signal to deliver `broadcast_id`. Its `address` is set if the conversation may not exist."""

InboundMessage = Message | ButtonPress


class InboxItem(Struct, frozen=True):
    position: int
    contact_id: ContactId
    connection_id: str
    received_at: float
    content: Message | ButtonPress | Blocked | OptOut | Signal


class WaitingMessage(Struct):
    """An accepted message that no agent or flow has handled yet."""

    said: InboundMessage
    received_at: float
    agent_ids: list[str] | None = None  # None until the message handler has been called


class ActiveRun(Struct, omit_defaults=True):
    id: str
    scripted: bool = False  # its result goes to a flow, and not to the chat
    asked: list[str] = []  # keys of the approvals that have been requested
    delay_notified: bool = False


class ParticipantState(Struct, omit_defaults=True):
    """The state of one contact in one conversation. Participants do not block each other."""

    contact_id: ContactId
    session: str = ""  # the prefix of its runs' session IDs
    shared_session_id: str = ""  # the session that its agents share, once one has been addressed
    runs: list[ActiveRun] = []
    flows: list[FlowSessionState] = []  # the active sessions
    held: bool = False  # true while a flow is busy with something other than a run
    waiting: list[WaitingMessage] = []
    wake_at: float | None = None  # a flow's timer
    review_at: float | None = None  # when to re-examine `waiting`
    told_busy: bool = False
    token_context: Json | None = None  # from the chat token of their latest message
    is_team_member: bool = False  # A delivery here has shown them to be in the bot's organization.
    broadcast_message_ids: list[str] = []  # of the latest broadcasts, for agents' context

    @property
    def is_busy(self) -> bool:
        """Whether new messages must wait for a run or a flow."""
        return self.held or bool(self.runs)

    @property
    def due_at(self) -> float | None:
        """The earlier of `wake_at` and `review_at`, or None if neither is set."""
        if self.wake_at is None or self.review_at is None:
            return self.review_at if self.wake_at is None else self.wake_at
        return min(self.wake_at, self.review_at)


class OutgoingPost(Struct, frozen=True, tag="post", omit_defaults=True):
    message: OutgoingMessage
    to_person: str = ""  # the user to send it to privately, instead of to the conversation
    run_id: str = ""  # set for an agent's answer, which a reaction can rate


class PressAcknowledgement(Struct, frozen=True, tag="receipt", omit_defaults=True):
    """The response to a button press."""

    press: ButtonPress
    text: str = ""
    replacement: str = ""  # new text for the post that had the button


class TrackedPost(Struct, frozen=True):
    """The latest attempt to post a part, with a provider that reports deliveries."""

    part_index: int
    post_id: str = ""  # empty until the provider has confirmed it


class Resend(Struct, frozen=True):
    """Another attempt at the parts that a provider accepted, and later reported as failed."""

    attempt: int  # from 1
    part_indexes: tuple[int, ...]  # in ascending order
    due_at: float


class BroadcastOrigin(Struct, frozen=True):
    """The broadcast that an outbox item belongs to."""

    id: str
    is_flow: bool


class OutboxItem(Struct, kw_only=True, omit_defaults=True):
    """A post or acknowledgement that has not been sent to the provider yet."""

    id: MessageId
    conversation_id: ConversationId
    contact_id: ContactId
    address: Address
    direct: bool
    content: OutgoingPost | PressAcknowledgement
    created_at: float
    moved_to: str = ""  # the chat's new ID; `address` stays, since `queue_key` uses it
    parts_sent: int = 0
    post_ids: tuple[str, ...] = ()  # the provider's IDs of the sent parts
    file_error: str = ""  # why one of its files was not sent
    upload_id: str = ""  # the provider's ID for the next file, if it may have been shared
    tried_at: float | None = None  # set while the next part may or may not have been posted
    tracked_post: TrackedPost | None = None
    resend: Resend | None = None
    broadcast: BroadcastOrigin | None = None
    is_in_flight: bool = False  # of a broadcast: the next part must never be posted again

    @property
    def attempt(self) -> int:
        """How often delivery reports have returned it to the outbox."""
        return self.resend.attempt if self.resend else 0

    def build_callback_id(self, part_index: int) -> str:
        """Return the ID by which delivery reports name this attempt at the part `part_index`."""
        return f"{self.id}.{part_index}.{self.attempt}"

    @property
    def can_be_held(self) -> bool:
        """Whether it may wait for the reply window, instead of failing when that is closed."""
        is_post = isinstance(self.content, OutgoingPost) and not self.content.message.template
        return is_post and not self.broadcast

    @property
    def queue_key(self) -> str:
        """Items with the same key are sent in order. Replies do not wait for a broadcast's text."""
        if self.broadcast and not self.broadcast.is_flow:
            return f"broadcast/{self.address.chat_id}"
        return self.chat_key

    @property
    def chat_key(self) -> str:
        """Items with the same key share a rate limit. Acknowledgements have one of their own."""
        if isinstance(self.content, PressAcknowledgement):
            return f"receipts/{self.address.chat_id}"
        user_id = self.content.to_person
        return f"person/{user_id}" if user_id else f"chat/{self.address.chat_id}"


class ConversationQuery(PageQuery):
    connection_id: Name | None = None
    contact_id: Name | None = None


class TranscriptQuery(PageQuery):
    order: Literal["oldest", "newest"] = "oldest"


class NewChatMessage(ApiInput):
    text: Annotated[str, Meta(max_length=MAX_MESSAGE_CHARACTERS)] = ""
    contact_id: Name | None = None  # in a group, whom it answers
    format: TextFormat = "markdown"  # `plain` sends `text` verbatim
    take_over: bool = False  # for 24 hours, unless the contact is in a handoff
    file_ids: FileIds = []
    template: MessageTemplate | None = None  # instead of `text` and `file_ids`

    def validate_fields(self) -> None:
        """Raise `ValidationError` unless there is either a template, or text or a file."""
        has_content = self.file_ids or self.text.strip()
        if self.template and has_content:
            raise ValidationError.from_field("template", "Send it without text and file_ids.")
        if not (self.template or has_content):
            raise ValidationError.from_field("text", "Must not be blank.")
