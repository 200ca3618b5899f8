"""The ports for chat connections, inboxes, conversations, contacts and outgoing messages."""

from collections.abc import Collection, Sequence
from typing import Protocol

from msgspec import Struct

from zupflow.core.chat.channels import ChannelLimits, DeliveryReport, InboxDelivery
from zupflow.core.chat.connections import (
    BotCredentials,
    Connection,
    ConnectionChange,
    ConnectionId,
    EncryptedConnection,
    NewConnection,
)
from zupflow.core.chat.contacts import Contact, ContactChange, ContactId, ContactScanQuery
from zupflow.core.chat.conversations import (
    ChatMessage,
    Conversation,
    ConversationId,
    ConversationQuery,
    NewChatMessage,
    OutboxItem,
    TranscriptQuery,
)
from zupflow.core.chat.reply_window import Recipient
from zupflow.core.chat.routing import Candidate
from zupflow.core.chat.step import ChatStep, ConversationState
from zupflow.core.jobs import Job
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class ConnectionStore(Protocol):
    """Chat connections. A change invalidates the cached connection and wakes its jobs."""

    async def create_connection(
        self,
        caller: Caller,
        connection_id: ConnectionId,
        new: NewConnection,
        access: BotCredentials,
        public_hash: str,
    ) -> Connection:
        """Store and return `new` as `connection_id`, with the credentials in `access`.

        `public_hash` identifies it in webhook URLs. Raises `Conflict` if another connection has
        `access.token_digest`, and `ValidationError` for an unknown agent or flow.
        """

    async def get_connection(self, scope: Scope, connection_id: ConnectionId) -> Connection:
        """Return the connection `connection_id`."""

    async def list_connections(self, scope: Scope, query: PageQuery) -> Page[Connection]:
        """Return a page of the workspace's connections."""

    async def update_connection(
        self,
        caller: Caller,
        connection_id: ConnectionId,
        edit: ConnectionChange,
        access: BotCredentials | None,
    ) -> Connection:
        """Apply `edit` and return the connection, validating as `create_connection` does.

        A new token in `access` reactivates a revoked connection.
        """

    async def require_unused_bot(self, connection_id: ConnectionId, access: BotCredentials) -> None:
        """Raise `Conflict` if another connection, of any tenant, has `access.token_digest`."""

    async def rotate_public_hash(
        self, caller: Caller, connection_id: ConnectionId, public_hash: str
    ) -> Connection:
        """Replace the hash of `connection_id` with `public_hash`, and return the connection."""

    async def delete_connection(self, caller: Caller, connection_id: ConnectionId) -> None:
        """Delete `connection_id`. A job then erases its contacts and conversations."""

    async def find_encrypted_connection(
        self, scope: Scope, connection_id: str
    ) -> EncryptedConnection | None:
        """Return `connection_id` with its encrypted credentials, or None."""

    async def find_by_public_hash(self, public_hash: str) -> EncryptedConnection | None:
        """Return the connection of any tenant that has `public_hash`, or None."""

    async def list_bot_hashes(self, scope: Scope, provider: str, bot_id: str) -> list[str]:
        """Return the public hashes of the connections to `bot_id`, across tenants.

        They are ordered by a match with the workspace, organization and environment of `scope`, and
        then oldest first.
        """

    async def mark_revoked(self, scope: Scope, connection_id: str, error: str) -> None:
        """Mark `connection_id` as revoked with `error`, unless it is revoked or deleted."""

    async def record_listener_status(
        self, job: Job, public_url: str | None, error: str | None
    ) -> None:
        """Record the listener's `public_url` (None if it polls) and its `error`, if any.

        Raises `LeaseLostError` unless the lease of `job` is valid.
        """

    async def wake_outdated_listeners(self, public_url: str | None) -> None:
        """Across tenants, wake each listener whose webhook is not registered at `public_url`."""


class InboxStore(Protocol):
    """Each conversation's queue of inbound messages and signals, in commit order."""

    async def accept_deliveries(
        self,
        scope: Scope,
        connection_id: str,
        deliveries: Sequence[InboxDelivery],
        limits: ChannelLimits | None = None,
    ) -> int:
        """Enqueue `deliveries` with their conversations' jobs, and return how many were new.

        A delivery's key is deduplicated for as long as `limits` says, by default 72 hours. A
        deleted connection accepts nothing.
        """

    async def move_conversation(
        self, scope: Scope, connection_id: str, chat_id: str, new_chat_id: str
    ) -> None:
        """Continue the conversation of the group `chat_id`, if it has one, in `new_chat_id`."""

    async def send_operator_message(
        self, caller: Caller, conversation_id: ConversationId, new: NewChatMessage
    ) -> None:
        """Enqueue the operator's reply `new` in the inbox of `conversation_id`.

        Raises `ValidationError` if its contact is not one of the conversation's connection.
        """

    async def take_over_conversation(self, caller: Caller, conversation_id: ConversationId) -> None:
        """Enqueue a signal that assigns `conversation_id` to `caller`."""

    async def release_conversation(self, caller: Caller, conversation_id: ConversationId) -> None:
        """Enqueue a signal that ends the take-over of `conversation_id`."""


class ConversationStore(Protocol):
    """Conversations, their transcripts and the commits of their steps."""

    async def get_conversation(self, scope: Scope, conversation_id: ConversationId) -> Conversation:
        """Return the conversation `conversation_id`."""

    async def list_conversations(
        self, scope: Scope, query: ConversationQuery
    ) -> Page[Conversation]:
        """Return a page of conversations, most recently active first."""

    async def list_messages(
        self, scope: Scope, conversation_id: ConversationId, query: TranscriptQuery
    ) -> Page[ChatMessage]:
        """Return a page of the transcript of `conversation_id`. Any message ID is a cursor."""

    async def list_next_messages(
        self, scope: Scope, conversation_id: ConversationId, cursor: str | None
    ) -> Page[ChatMessage]:
        """Return a few messages after `cursor`, in a cheaper read than `list_messages`.

        The page is empty if `conversation_id` is not in `scope`.
        """

    async def find_button_label(
        self, scope: Scope, conversation_id: ConversationId, value: str
    ) -> str | None:
        """Return the label of the button with `value` in the latest 500 messages, or None."""

    async def has_message(
        self, scope: Scope, conversation_id: ConversationId, message_id: str
    ) -> bool:
        """Return whether the conversation exists and its transcript contains `message_id`."""

    async def delete_conversation(self, caller: Caller, conversation_id: ConversationId) -> None:
        """Delete `conversation_id`. Jobs then erase its messages, runs and flow sessions."""

    async def load_state(self, job: Job, limit: int) -> ConversationState:
        """Return the state of the job's conversation, with up to `limit` inbox items.

        The items are in commit order. Raises `LeaseLostError` unless the lease of `job` is valid.
        """

    async def list_candidates(self, scope: Scope, agent_ids: Sequence[str]) -> list[Candidate]:
        """Return the agents of `agent_ids` that still exist, in that order."""

    async def commit_step(self, job: Job, step: ChatStep) -> None:
        """Commit `step` atomically, and release `job` unless `step.state.has_more_items` is true.

        Raises `StaleRevisionError` if a contact, an agent or an approval has changed since it was
        read, and `LeaseLostError` unless the lease is valid.
        """

    async def discard_items(self, job: Job, state: ConversationState) -> None:
        """Delete the inbox items in `state` for a deleted conversation.

        Completes `job` unless `state.has_more_items` is true. Raises `LeaseLostError` unless its
        lease is valid.
        """


class ContactStore(Protocol):
    """Chat contacts, and the erasure of their data."""

    async def get_contact(self, scope: Scope, contact_id: ContactId) -> Contact:
        """Return the contact `contact_id`."""

    async def list_contacts(self, scope: Scope, query: ContactScanQuery) -> Page[Contact]:
        """Return a page of the workspace's contacts."""

    async def update_contact(
        self, caller: Caller, contact_id: ContactId, edit: ContactChange
    ) -> Contact:
        """Apply `edit` and return the contact. Raises `ValidationError` for an invalid field."""

    async def delete_contact(self, caller: Caller, contact_id: ContactId) -> None:
        """Delete `contact_id`. A job then erases its messages and runs."""

    async def erase_batch(self, job: Job) -> None:
        """Erase one batch, delete `job`, and enqueue another job if more data remains."""


class OutgoingBacklog(Struct):
    """The pending work of one connection's sender."""

    paused: bool
    unsent: list[OutboxItem]  # oldest first
    has_more: bool  # whether `unsent` may be incomplete
    working_conversations: list[Conversation]  # those in which a reply is being prepared


class OutgoingStore(Protocol):
    """The unsent messages of a connection.

    `job` is the connection's sender job. A write raises `LeaseLostError` unless its lease is valid.
    """

    async def get_backlog(self, job: Job, busy_queue_keys: Collection[str]) -> OutgoingBacklog:
        """Return the pending work, without the messages of the queues in `busy_queue_keys`."""

    async def save_progress(self, job: Job, outgoing: OutboxItem) -> None:
        """Store the sending progress of `outgoing`. Raises `NotFound` if it was erased."""

    async def finish_message(
        self, job: Job, outgoing: OutboxItem, error: str | None = None, *, opted_out: bool = False
    ) -> None:
        """Dequeue `outgoing`. With `error`, mark it as failed in the transcript.

        `opted_out` also records that the contact has opted out. Raises `NotFound` if it was erased.
        """

    async def fail_queue(self, job: Job, outgoing: OutboxItem, error: str) -> None:
        """Fail every message in the queue of `outgoing` with `error`.

        If `outgoing` is a post to the chat, also signal its conversation that the chat is
        unreachable.
        """

    async def get_recipient(self, job: Job, outgoing: OutboxItem) -> Recipient:
        """Return the current address and reply window of the contact who receives `outgoing`."""

    async def hold_message(self, job: Job, outgoing: OutboxItem, max_window_end: float = 0) -> None:
        """Hold `outgoing` until its recipient writes, unless their reply window is open.

        If the provider rejected it, a window that ends by `max_window_end` is closed first. Raises
        `NotFound` if it was erased.
        """

    async def find_reported_post_id(self, job: Job, callback_id: str) -> str | None:
        """Return the provider's ID for `callback_id`, or None if no report has named it."""

    async def apply_reports(
        self,
        scope: Scope,
        connection_id: str,
        reports: Sequence[DeliveryReport],
        limits: ChannelLimits,
    ) -> None:
        """Advance the statuses of the messages in `reports`. Unknown posts are ignored."""
