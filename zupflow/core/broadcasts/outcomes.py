"""The outcome of a broadcast for one recipient."""

from typing import Literal

from msgspec import Struct

UNKNOWN_OUTCOME_MESSAGE = "The message may or may not have been sent, so it is not sent again."

RecipientStatus = Literal["pending", "sending", "sent", "failed", "unknown", "skipped", "cancelled"]
RecipientReason = Literal[
    "opted_out",
    "blocked",
    "banned",
    "sender_not_allowed",
    "bot",
    "no_private_chat",
    "window_closed",
    "with_operator",
    "busy",
    "invalid_content",
    "flow_failed",
    "send_failed",
    "interrupted",
]


class RecipientOutcome(Struct, frozen=True):
    """The next state of a recipient. `pending` with a `reason` defers it."""

    status: RecipientStatus
    reason: RecipientReason | None = None
    error: str | None = None
    message_id: str | None = None
