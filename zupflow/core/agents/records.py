"""Agents, and the grants that list the tools they may call."""

from datetime import datetime
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from zupflow.core import limits
from zupflow.core.agents.output_schemas import OutputRetries
from zupflow.core.agents.rollouts import Rollout
from zupflow.core.agents.sub_agents import SubAgents
from zupflow.core.errors import ValidationError
from zupflow.core.formats.templates import MAX_SOURCE_CHARACTERS
from zupflow.core.ids import AgentId, AppId, GrantId, InstallationId, ModelId, WorkspaceId
from zupflow.core.knowledge.records import KnowledgeBaseId
from zupflow.core.policy import ToolNames
from zupflow.core.records import ApiInput, Json, Name, VersionNumber
from zupflow.core.tools.apps import Installation

Instructions = Annotated[str, Meta(max_length=limits.MAX_INSTRUCTION_CHARACTERS)]
Description = Annotated[str, Meta(max_length=1000)]
ContextTemplate = Annotated[str, Meta(max_length=MAX_SOURCE_CHARACTERS)]
KnowledgeBaseIds = Annotated[list[KnowledgeBaseId], Meta(max_length=20)]
Turns = Annotated[int, Meta(ge=1, le=999)]
Seconds = Annotated[float, Meta(ge=1, le=30 * 24 * 3600)]
Characters = Annotated[int, Meta(ge=0, le=4_000_000)]
FallbackModelIds = Annotated[list[ModelId], Meta(max_length=limits.MAX_FALLBACK_MODELS)]
FallbackSeconds = Annotated[float, Meta(ge=1, le=600)]


class RunLimits(ApiInput, kw_only=True):
    max_turns: Turns = 25
    max_seconds: Seconds = 900  # excludes time in the queue and waiting for approval
    approval_seconds: Seconds = 24 * 3600
    history_characters: Characters = 200_000
    result_characters: Characters = 50_000
    output_retries: OutputRetries = 2  # after an answer that violates the output schema


class NewAgent(RunLimits, kw_only=True):
    name: Name
    description: Description = ""  # tells MCP clients what the agent is for
    instructions: Instructions
    model_id: ModelId
    fallback_model_ids: FallbackModelIds = []  # tried in order
    fallback_after_seconds: FallbackSeconds = 15  # for a model's response to begin
    transcription_model_id: ModelId | None = None  # for the audio files of its runs
    output_schema: Json | None = None
    context_template: ContextTemplate | None = None  # null selects the default, and "" none
    sub_agents: SubAgents = []
    knowledge_base_ids: KnowledgeBaseIds = []
    memory: bool = False  # whether it saves and is given facts about the run's user
    operator_handoff: bool = False  # whether it can hand a chat to an operator
    operator_queue: Name | None = None  # the inbox queue of those chats


class AgentChange(ApiInput):
    name: Name | UnsetType = UNSET
    description: Description | UnsetType = UNSET
    instructions: Instructions | UnsetType = UNSET
    model_id: ModelId | UnsetType = UNSET
    fallback_model_ids: FallbackModelIds | UnsetType = UNSET
    fallback_after_seconds: FallbackSeconds | UnsetType = UNSET
    transcription_model_id: ModelId | UnsetType | None = UNSET
    output_schema: Json | UnsetType | None = UNSET
    output_retries: OutputRetries | UnsetType = UNSET
    context_template: ContextTemplate | UnsetType | None = UNSET
    sub_agents: SubAgents | UnsetType = UNSET
    knowledge_base_ids: KnowledgeBaseIds | UnsetType = UNSET
    memory: bool | UnsetType = UNSET
    operator_handoff: bool | UnsetType = UNSET
    operator_queue: Name | UnsetType | None = UNSET
    max_turns: Turns | UnsetType = UNSET
    max_seconds: Seconds | UnsetType = UNSET
    approval_seconds: Seconds | UnsetType = UNSET
    history_characters: Characters | UnsetType = UNSET
    result_characters: Characters | UnsetType = UNSET


class Agent(NewAgent, kw_only=True, forbid_unknown_fields=False):
    id: AgentId
    workspace_id: WorkspaceId | None  # null when it serves every workspace
    version: int
    draft_version: int | None = None  # These two are null in the list of versions.
    rollout: Rollout | None = None
    created_at: datetime
    updated_at: datetime

    def select_version(self, session_key: str) -> int:
        """Return the version that live traffic with `session_key` runs."""
        if not self.rollout:
            return self.version
        return self.rollout.select_version(self.id, self.version, session_key)

    @property
    def rollout_version(self) -> int | None:
        """The value of the column that repeats `rollout.version`."""
        return self.rollout.version if self.rollout else None

    @property
    def rollout_percent(self) -> int | None:
        """The value of the column that repeats `rollout.percent`."""
        return self.rollout.percent if self.rollout else None

    @property
    def fallback_list(self) -> str:
        """The value of the column by which the agents of a fallback model are found."""
        return " ".join(self.fallback_model_ids)


class AgentOverrides(Struct, frozen=True):
    """What a replay uses in place of the fields of an agent version. None keeps a field."""

    instructions: str | None
    model_id: ModelId | None  # also removes the fallbacks, so that only this model answers

    def apply_to(self, agent: Agent) -> Agent:
        """Return a copy of `agent` with these overrides."""
        if self.model_id:
            agent = replace(agent, model_id=self.model_id, fallback_model_ids=[])
        return (
            agent if self.instructions is None else replace(agent, instructions=self.instructions)
        )


class Rollback(ApiInput):
    version: VersionNumber


class NewGrant(ApiInput, kw_only=True):
    audit = ("app_id", "installation_id", "tools", "approval_required", "requester_confirms")

    app_id: AppId | None = None
    installation_id: InstallationId | None = None
    tools: ToolNames
    approval_required: ToolNames = []
    requester_confirms: ToolNames = []  # in a chat, the requester may approve these


class GrantChange(ApiInput):
    audit = ("tools", "approval_required", "requester_confirms")

    tools: ToolNames | UnsetType = UNSET
    approval_required: ToolNames | UnsetType = UNSET
    requester_confirms: ToolNames | UnsetType = UNSET


class Grant(Struct, kw_only=True):
    id: GrantId
    grantee_id: str  # an agent or a flow
    app_id: AppId
    installation_id: InstallationId | None
    tools: list[str]
    approval_required: list[str]
    requester_confirms: list[str]
    created_at: datetime

    def covers_installation(self, installation: Installation) -> bool:
        """Whether the grant's tools may be called through `installation`."""
        is_same_app = self.app_id == installation.app_id
        return is_same_app and self.installation_id in (None, installation.id)


def validate_granted_tools(grant: Json, denied_tools: list[str]) -> None:
    """Validate the fields of `grant`. `denied_tools` are its tools whose level is `deny`.

    Raises:
        ValidationError: `tools` is empty or has a wildcard or a denied tool, or an approval list
            names a tool that is not granted.
    """
    tools = grant["tools"]
    if not tools or "*" in tools:
        raise ValidationError.from_field("tools", "Must list at least one tool by name, without *.")
    if denied_tools:
        raise ValidationError.from_field(
            "tools", f"The app's levels deny {', '.join(denied_tools)}. Leave it out."
        )
    for field in ("approval_required", "requester_confirms"):
        if ungranted_tools := sorted({*grant.get(field, ())} - {*tools}):
            raise ValidationError.from_field(
                field, f"{', '.join(ungranted_tools)} is not among the grant's tools."
            )
