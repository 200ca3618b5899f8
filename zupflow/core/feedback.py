"""Ratings of runs. A run has at most one rating from each user."""

from datetime import datetime
from typing import Annotated, Literal, NewType

from msgspec import Meta, Struct

from zupflow.core import ids
from zupflow.core.records import ApiInput, BoundedPageQuery, Name, VersionNumber

FeedbackId = NewType("FeedbackId", str)
ids.register_prefix(FeedbackId, "fb")

MAX_COMMENT_CHARACTERS = 4000

Rating = Literal["up", "down"]
RATINGS_BY_EMOJI: dict[str, Rating] = {"👍": "up", "👎": "down"}
FeedbackSource = Literal["api", "member", "chat"]
Comment = Annotated[str, Meta(max_length=MAX_COMMENT_CHARACTERS)]


class NewFeedback(ApiInput):
    audit = ("rating",)

    rating: Rating
    comment: Comment | None = None
    user: Name | None = None  # who rates. By default the signed-in member, or else the run's user.


class Feedback(Struct, kw_only=True):
    id: FeedbackId
    workspace_id: str
    run_id: str
    agent_id: str
    agent_version: int
    rating: Rating
    comment: str | None
    user: str | None
    source: FeedbackSource
    created_at: datetime
    updated_at: datetime


class FeedbackQuery(BoundedPageQuery):
    rating: Rating | None = None
    agent_id: Name | None = None
    agent_version: VersionNumber | None = None


class VisitorFeedback(ApiInput):
    """A web chat visitor's rating of a reply. A null `rating` withdraws an earlier one."""

    message_id: Name
    rating: Rating | None
    comment: Comment | None = None
