"""The ports for broadcasts and their delivery."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from zupflow.core.broadcasts.outcomes import RecipientOutcome
from zupflow.core.broadcasts.recipients import BroadcastRecipient, RecipientQuery
from zupflow.core.broadcasts.records import (
    Broadcast,
    BroadcastChange,
    BroadcastId,
    BroadcastQuery,
    NewBroadcast,
    NewTestBroadcast,
)
from zupflow.core.chat.channels import Address
from zupflow.core.chat.contacts import Contact
from zupflow.core.chat.conversations import OutboxItem
from zupflow.core.jobs import Job
from zupflow.core.records import Page
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

PostDecision = Literal["send", "wait", "paused", "excluded", "cancelled"]


class BroadcastStore(Protocol):
    """Broadcasts. A change that the broadcast's status does not allow raises `Conflict`."""

    async def create_broadcast(
        self, caller: Caller, new: NewBroadcast | NewTestBroadcast
    ) -> Broadcast:
        """Store `new`, whose content the caller has validated, and enqueue its job.

        Raises `NotFound` for an unknown reference, and `Conflict` if it would start immediately
        with a connection or a flow that is not usable.
        """

    async def get_broadcast(self, scope: Scope, broadcast_id: BroadcastId) -> Broadcast:
        """Return the broadcast `broadcast_id` with its current counts."""

    async def list_broadcasts(self, scope: Scope, query: BroadcastQuery) -> Page[Broadcast]:
        """Return a page of broadcasts, newest first."""

    async def list_recipients(
        self, scope: Scope, broadcast_id: BroadcastId, query: RecipientQuery
    ) -> Page[BroadcastRecipient]:
        """Return a page of the recipients of `broadcast_id`."""

    async def update_broadcast(
        self, caller: Caller, broadcast_id: BroadcastId, edit: BroadcastChange
    ) -> Broadcast:
        """Apply `edit`. Once the broadcast has started, only its name can change."""

    async def pause_broadcast(self, caller: Caller, broadcast_id: BroadcastId) -> Broadcast:
        """Stop sending `broadcast_id` until it is resumed."""

    async def resume_broadcast(self, caller: Caller, broadcast_id: BroadcastId) -> Broadcast:
        """Continue the paused broadcast `broadcast_id`."""

    async def cancel_broadcast(self, caller: Caller, broadcast_id: BroadcastId) -> Broadcast:
        """End `broadcast_id`, so that its remaining recipients receive nothing."""

    async def delete_broadcast(self, caller: Caller, broadcast_id: BroadcastId) -> None:
        """Delete `broadcast_id`, which also stops it. Its job then deletes its recipients."""


class BroadcastWork(Struct, kw_only=True):
    """What the job of a broadcast has to do next."""

    broadcast: Broadcast | None  # None if it was deleted
    is_workspace_paused: bool = False
    needs_transition: bool = False  # whether `update_status` would change it
    due_in_seconds: float = 0  # until the `send_at` of a scheduled broadcast
    audience_cursor: str | None = None  # None once all recipients are stored
    due_contacts: list[Contact] = []  # the recipients that may be admitted
    group_contact_ids: set[str] = set()  # those of them who have written only in groups


class BroadcastDeliveryStore(Protocol):
    """The progress of broadcasts. A write raises `LeaseLostError` if `job` has lost its lease."""

    async def find_broadcast(self, scope: Scope, broadcast_id: str) -> Broadcast | None:
        """Return `broadcast_id` without its counts, or None."""

    async def load_work(self, job: Job) -> BroadcastWork:
        """Return the pending work of the job's broadcast."""

    async def update_status(self, job: Job) -> None:
        """Start or complete the job's broadcast if that is due, or stop it if it cannot send."""

    async def add_recipients(
        self, job: Job, contacts: Sequence[Contact], next_cursor: str | None
    ) -> None:
        """Store `contacts` as pending recipients, and `next_cursor` as the audience's cursor."""

    async def admit_recipients(
        self, job: Job, targets: Mapping[str, Address | RecipientOutcome | None]
    ) -> None:
        """Signal the conversation of each pending recipient in `targets`, or record its outcome.

        `targets` maps a contact ID to the address of a new private chat, to None for the contact's
        existing one, or to an outcome. After `MAX_CONSECUTIVE_FAILURES`, it pauses instead.
        """

    async def recover_recipients(self, job: Job) -> None:
        """Requeue paused messages, and end the recipients whose signal or message was erased."""

    async def delete_recipients(self, job: Job) -> bool:
        """Delete a batch of the rows of a deleted broadcast. Return whether more may remain."""

    async def claim_post(self, job: Job, outgoing: OutboxItem) -> PostDecision:
        """Decide whether the next part of the broadcast message `outgoing` may be posted.

        `job` is the connection's sender job. With `send`, the item is stored as in flight. `wait`
        means that the contact has unprocessed input, and `paused` that the item has left its queue
        until the broadcast resumes. Raises `NotFound` if it was erased.
        """

    async def list_sent_texts(
        self, scope: Scope, conversation_id: str, message_ids: Sequence[str]
    ) -> list[str]:
        """Return the texts of those of `message_ids` that may have reached the contact."""
