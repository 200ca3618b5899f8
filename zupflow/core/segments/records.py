"""Segment records. A segment is a named condition, so its members are computed on each use."""

from datetime import datetime
from typing import Annotated, NewType

from msgspec import UNSET, Meta, Struct, UnsetType

from zupflow.core import ids
from zupflow.core.chat.contacts import ContactScanQuery
from zupflow.core.formats import json_codec
from zupflow.core.records import ApiInput, Name

SegmentId = NewType("SegmentId", str)
ids.register_prefix(SegmentId, "seg")

MAX_CONDITION_CHARACTERS = 4000

ConditionSource = Annotated[
    str, Meta(min_length=1, max_length=MAX_CONDITION_CHARACTERS, pattern=json_codec.NOT_BLANK)
]


class Segment(Struct, kw_only=True):
    id: SegmentId
    name: str
    condition: str  # an expression over `contact`
    created_at: datetime


class NewSegment(ApiInput):
    name: Name
    condition: ConditionSource


class SegmentChange(ApiInput):
    name: Name | UnsetType = UNSET
    condition: ConditionSource | UnsetType = UNSET


class ContactQuery(ContactScanQuery):
    segment_id: Name | None = None


class SegmentCountQuery(ApiInput):
    connection_id: Name | None = None  # null counts the contacts of every connection


class ConditionCountRequest(SegmentCountQuery, kw_only=True):
    condition: ConditionSource


class SegmentCount(Struct):
    """The result of evaluating a condition for every contact."""

    count: int = 0  # the contacts that match
    total: int = 0  # all contacts
    unevaluated: int = 0  # the contacts for which the condition cannot be evaluated
    unevaluated_reason: str | None = None  # the cause for one of them
