"""An agent's draft, its rollout, and the results of its versions."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from zupflow.core.agents.records import Agent, AgentChange
from zupflow.core.records import ApiInput, VersionNumber


class AgentDraft(Agent, kw_only=True):
    """A version that only a rollout, or a request that names its `version`, runs."""

    base_version: int  # the live version that it was derived from


class DraftPublication(ApiInput):
    audit = ("version",)

    version: VersionNumber | None = None  # refuses a draft that has been edited since this one


class RolloutChange(DraftPublication, kw_only=True):
    audit = ("version", "percent")  # type: ignore[assignment]

    percent: Annotated[int, Meta(ge=0, le=100)]  # of sessions. 0 ends the rollout.


class VersionResults(Struct, kw_only=True):
    """The totals of the ended runs of one agent version. Replays are not counted."""

    version: int
    runs: int
    completed: int
    failed: int
    cancelled: int
    feedback_up: int
    feedback_down: int
    tokens: int
    cost: str | None  # in USD; null if any of the tokens had no price
    seconds: float  # excludes time in the queue and waiting for approval


def list_changed_fields(before: Agent, after: Agent) -> list[str]:
    """Return the names of the editable fields that differ between `before` and `after`."""
    names = AgentChange.__struct_fields__
    return [name for name in names if getattr(before, name) != getattr(after, name)]


def rebase_draft(draft: Agent, base: Agent, live: Agent) -> Agent:
    """Return `live` with the fields in which `draft` differs from its `base` version."""
    changes = {name: getattr(draft, name) for name in list_changed_fields(base, draft)}
    return replace(live, **changes)
