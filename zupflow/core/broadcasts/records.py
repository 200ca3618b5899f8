"""Broadcast records and requests."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, ClassVar, Literal, NewType

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from zupflow.core import ids
from zupflow.core.chat.channels import Media
from zupflow.core.chat.conversations import TextFormat
from zupflow.core.chat.message_templates import MessageTemplate
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import FileIds
from zupflow.core.records import ApiInput, Name, PageQuery
from zupflow.core.schedules import Instant

BroadcastId = NewType("BroadcastId", str)
ids.register_prefix(BroadcastId, "bcast")

BROADCAST_JOB = "broadcast"
BROADCAST_TRIGGER = "broadcast"
"""The `trigger` of the flow sessions that a broadcast starts."""
MAX_IN_FLIGHT_RECIPIENTS = 16
"""Recipients that a connection's broadcasts may have in its inboxes and its outbox at once."""
MAX_CONSECUTIVE_FAILURES = 50
MAX_TRANSLATIONS = 50

_CLOCK_SKEW = timedelta(minutes=1)
_MAX_SCHEDULING_DAYS = 3660

BroadcastStatus = Literal["scheduled", "sending", "paused", "completed", "cancelled"]
BroadcastText = str | Annotated[dict[str, str], Meta(max_length=MAX_TRANSLATIONS)]
"""A template over `contact`, or one for each language code. The first is the default."""


class BroadcastContent(ApiInput):
    """What a broadcast sends, and through which connection."""

    audit: ClassVar[tuple[str, ...]] = ("connection_id", "flow_id")

    connection_id: Name
    text: BroadcastText | None = None
    format: TextFormat = "markdown"
    media: Media | None = None
    file_ids: FileIds = []
    flow_id: Name | None = None
    template: MessageTemplate | None = None


class NewBroadcast(BroadcastContent, kw_only=True):
    audit = (*BroadcastContent.audit, "segment_id", "send_at")

    name: Name | None = None
    segment_id: Name | None = None
    send_at: Instant | None = None


class NewTestBroadcast(BroadcastContent, kw_only=True):
    contact_id: Name


class BroadcastChange(ApiInput):
    audit = ("segment_id", "send_at")

    name: Name | UnsetType | None = UNSET
    text: BroadcastText | UnsetType | None = UNSET
    segment_id: Name | UnsetType | None = UNSET
    send_at: Instant | UnsetType = UNSET


class BroadcastCounts(Struct, kw_only=True):
    """The number of recipients in each status. They add up to `total`."""

    total: int = 0
    pending: int = 0
    sending: int = 0
    sent: int = 0
    failed: int = 0
    unknown: int = 0
    skipped: int = 0
    cancelled: int = 0


class Broadcast(Struct, kw_only=True):
    id: BroadcastId
    workspace_id: str
    connection_id: str
    name: str | None = None
    text: BroadcastText | None
    format: TextFormat
    media: Media | None
    file_ids: list[str]
    flow_id: str | None
    template: MessageTemplate | None
    segment_id: str | None = None
    send_at: datetime | None = None
    is_test: bool = False
    status: BroadcastStatus
    error: str | None = None  # why Zupflow paused or cancelled it
    counts: BroadcastCounts = msgspec.field(default_factory=BroadcastCounts)  # set on read
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None


class BroadcastQuery(PageQuery):
    connection_id: Name | None = None
    status: BroadcastStatus | None = None


class BroadcastSample(Struct, kw_only=True):
    """A broadcast's content for one contact, or the `error` that prevents its rendering."""

    contact_id: str
    name: str
    language: str
    text: str | None = None
    error: str | None = None


class BroadcastPreview(Struct, kw_only=True):
    recipient_count: int = 0  # the contacts that the broadcast would be sent to
    skipped_count: int = 0  # those in the audience who have opted out, or are otherwise excluded
    samples: list[BroadcastSample] = []  # one for each of the first few languages


def validate_send_at(send_at: datetime, now: datetime) -> datetime:
    """Return `send_at` in UTC. Raises `ValidationError` if it has passed or is too distant."""
    if send_at < now - _CLOCK_SKEW:
        raise ValidationError.from_field(
            "send_at", "This time has passed. Choose a future time, or omit it to send now."
        )
    if send_at > now + timedelta(days=_MAX_SCHEDULING_DAYS):
        raise ValidationError.from_field(
            "send_at", f"Choose a time within {_MAX_SCHEDULING_DAYS} days."
        )
    return send_at.astimezone(UTC)
