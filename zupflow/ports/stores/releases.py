"""The ports for agents' drafts and rollouts, and for feedback on runs."""

from collections.abc import Collection
from typing import Protocol

from zupflow.core.agents.records import Agent, AgentChange
from zupflow.core.agents.releases import (
    AgentDraft,
    DraftPublication,
    RolloutChange,
    VersionResults,
)
from zupflow.core.chat.channels import Reaction
from zupflow.core.feedback import (
    Feedback,
    FeedbackId,
    FeedbackQuery,
    NewFeedback,
    Rating,
    VisitorFeedback,
)
from zupflow.core.ids import AgentId, RunId
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class ReleaseStore(Protocol):
    """Drafts and rollouts. Each edit of a draft is an immutable version with a new number."""

    async def get_draft(self, scope: Scope, agent_id: AgentId) -> AgentDraft:
        """Return the draft of `agent_id`. Raises `NotFound` if it has none."""

    async def update_draft(
        self, caller: Caller, agent_id: AgentId, edit: AgentChange
    ) -> AgentDraft:
        """Rebase the draft on the live version or create it, apply `edit`, and return it."""

    async def delete_draft(self, caller: Caller, agent_id: AgentId) -> None:
        """Discard the draft of `agent_id`, and end its rollout."""

    async def publish_draft(
        self, caller: Caller, agent_id: AgentId, publication: DraftPublication
    ) -> Agent:
        """Make the draft live under its own number, end the rollout, and return the agent.

        Raises `Conflict` if the draft is not `publication.version`, or its base is not live.
        """

    async def set_rollout(self, caller: Caller, agent_id: AgentId, change: RolloutChange) -> Agent:
        """Roll the draft out to `change.percent` of sessions. Raises like `publish_draft`."""

    async def list_results(
        self, scope: Scope, agent_id: AgentId, query: PageQuery
    ) -> Page[VersionResults]:
        """Return the totals in `scope` and its workspaces, newest version first."""


class FeedbackStore(Protocol):
    """Ratings of runs. They are erased with their run's transcript, and with their user."""

    async def save_feedback(self, caller: Caller, run_id: RunId, new: NewFeedback) -> Feedback:
        """Store and return `new`, in place of the same user's earlier rating of `run_id`.

        Raises `Conflict` for a replay.
        """

    async def list_run_feedback(
        self, scope: Scope, run_id: RunId, query: PageQuery
    ) -> Page[Feedback]:
        """Return a page of the ratings of `run_id`."""

    async def list_feedback(self, scope: Scope, query: FeedbackQuery) -> Page[Feedback]:
        """Return a page of the ratings in `scope` and its workspaces."""

    async def get_feedback(self, scope: Scope, feedback_id: FeedbackId) -> Feedback:
        """Return the rating `feedback_id`."""

    async def delete_feedback(self, caller: Caller, feedback_id: FeedbackId) -> None:
        """Withdraw the rating `feedback_id`."""

    async def save_reaction(self, scope: Scope, connection_id: str, reaction: Reaction) -> None:
        """Apply `reaction` once, if it is on an agent's answer to its author."""

    async def find_ratings(
        self, scope: Scope, user: str, run_ids: Collection[str]
    ) -> dict[str, Rating]:
        """Return the ratings that `user` gave to any of `run_ids`, by run ID."""

    async def save_visitor_feedback(
        self, scope: Scope, conversation_id: str, new: VisitorFeedback
    ) -> None:
        """Apply `new`. Raises `NotFound` unless it names an agent's answer in `conversation_id`."""
