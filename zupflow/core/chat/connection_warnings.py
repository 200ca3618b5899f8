"""Conditions under which a connection leaves messages unanswered."""

from datetime import datetime
from typing import Literal

from msgspec import Struct


class ConnectionWarning(Struct, frozen=True):
    code: Literal[
        "no_origin",
        "no_responder",
        "agent_deleted",
        "flow_deleted",
        "flow_unpublished",
        "flow_disabled",
        "anonymous_limit_reached",
        "address_limit_reached",
    ]
    message: str
    resets_at: datetime | None = None  # set for a daily limit, and null for a setup problem
