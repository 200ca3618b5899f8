"""Metering: what a request to a model provider is charged to, and the reports of recorded usage."""

from datetime import date
from typing import Annotated, Literal

from msgspec import Meta, Struct

from zupflow.core.agents.prices import Prices
from zupflow.core.agents.turns import Usage
from zupflow.core.records import ApiInput, Name, PageQuery

BYTES_PER_TOKEN = 4  # on average; the minimum is one byte

UsageGroup = Literal["day", "workspace", "agent", "model", "user"]


class Meter(Struct, frozen=True):
    """The agent and user that a request is charged to, and its model's name and prices."""

    agent_id: str  # or the id of another resource that calls a model, such as a flow
    user: str | None
    model: str
    prices: Prices | None


class Charge(Struct, frozen=True):
    """The priced `usage` of one request. It settles the reservation `reservation_id`, if any."""

    meter: Meter
    usage: Usage
    reservation_id: str | None = None


def estimate_usage(input_bytes: int, output_bytes: int = 0) -> Usage:
    """Return the usage to record for a request whose provider reported none."""
    return Usage(input_bytes // BYTES_PER_TOKEN, output_bytes // BYTES_PER_TOKEN)


class UsageFilter(ApiInput):
    since: date | None = None
    until: date | None = None  # included
    agent_id: Name | None = None
    model: Name | None = None
    user: Name | None = None
    group_by: UsageGroup | None = None


class UsageQuery(PageQuery):
    cursor: Annotated[str, Meta(min_length=1, max_length=500)] | None = None
    since: date | None = None
    until: date | None = None  # included
    agent_id: Name | None = None
    model: Name | None = None
    user: Name | None = None
    group_by: UsageGroup | None = None


class UsageRow(Struct, kw_only=True):
    """Totals for a day, workspace, agent and model. With `group_by`, the other keys are null."""

    day: str | None = None
    workspace_id: str | None = None
    agent_id: str | None = None
    model: str | None = None
    user: str | None = None
    turns: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: str | None = None  # of the priced turns; null if there is none
    unpriced_turns: int = 0
