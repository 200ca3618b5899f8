"""Run records and events, and the snapshot from which a run resumes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from zupflow.core import limits
from zupflow.core.agents.output_schemas import OutputRetries
from zupflow.core.agents.turns import Stop, Usage
from zupflow.core.errors import ValidationError
from zupflow.core.feedback import Rating
from zupflow.core.files.records import FileIds
from zupflow.core.formats import json_codec
from zupflow.core.ids import RunId
from zupflow.core.jobs import REPLAY_JOB, RUN_JOB
from zupflow.core.knowledge.citations import Citation
from zupflow.core.records import ApiInput, BoundedPageQuery, Json, Name
from zupflow.core.runs.delays import Delay
from zupflow.core.tracing.context import TraceContext

Status = Literal[
    "queued",
    "running",
    "waiting_for_approval",
    "waiting_for_client",
    "completed",
    "failed",
    "cancelled",
]
TERMINAL_STATUSES = frozenset({"completed", "failed", "cancelled"})
SETTLED_STATUSES = TERMINAL_STATUSES | {"waiting_for_approval", "waiting_for_client"}

MAX_HISTORY_FILES = 200
MAX_CLIENT_TOOLS = 128
MAX_CLIENT_TOOL_BYTES = 512 * 1024  # of all of a run's client tools
_TOOL_NAME_PATTERN = json_codec.register_pattern(
    r"^[A-Za-z0-9_-]{1,64}$(?!\n)", "Use up to 64 ASCII letters, digits, _ or -."
)

RUNS_TOPIC = "runs"
"""The topic of a workspace's or environment's `RunNotice`s. A run's id is also such a topic."""


def build_delta_topic(run_id: str) -> str:
    """Return the topic on which the `Delta`s of `run_id` are published."""
    return f"{run_id}.deltas"


def get_call_run_id(call_id: str) -> str:
    """Return the id of the run that made `call_id`. For a malformed id, no such run exists."""
    prefix, _, suffix = call_id.partition("_")
    return f"run_{suffix.partition('_')[0]}" if prefix == "call" else ""


class ClientTool(ApiInput):
    """A tool that the caller executes. `parameters` is the JSON Schema of its arguments."""

    name: Annotated[str, Meta(pattern=_TOOL_NAME_PATTERN)]
    description: str = ""
    parameters: Json = field(default_factory=lambda: {"type": "object", "properties": {}})


ClientTools = Annotated[list[ClientTool], Meta(max_length=MAX_CLIENT_TOOLS)]


def validate_client_tools(
    tools: Sequence[ClientTool], max_bytes: int = MAX_CLIENT_TOOL_BYTES, path: str = "client_tools"
) -> None:
    """Raise `ValidationError` for the field `path` if `tools` are malformed or over `max_bytes`."""
    names: set[str] = set()
    for index, tool in enumerate(tools):
        if tool.name in names:
            message = f"An earlier tool is also named {tool.name}."
            raise ValidationError.from_field(f"{path}[{index}].name", message)
        names.add(tool.name)
        json_codec.validate_value(f"{path}[{index}].parameters", tool.parameters)
        if tool.parameters.get("type", "object") != "object":
            message = 'Must be a JSON Schema with the type "object".'
            raise ValidationError.from_field(f"{path}[{index}].parameters", message)
    if json_codec.measure_size(tools) > max_bytes:
        raise ValidationError.from_field(path, f"Exceeds the limit of {max_bytes} bytes.")


class ClientToolOptions(ApiInput, kw_only=True):
    client_tools: ClientTools = []
    client_tool_seconds: Annotated[float, Meta(ge=1, le=30 * 24 * 3600)] = 900
    client_tool_required: bool = False  # The model may not answer before it has called one.
    on_client_timeout: Literal["continue", "cancel"] = "continue"


class ClientToolResult(ApiInput):
    audit = ("call_id",)

    call_id: Name
    result: Any  # Text is passed to the model as it is, and any other value as JSON.
    is_error: bool = False


class EarlierMessage(ApiInput):
    role: Literal["user", "assistant"]
    text: Annotated[str, Meta(pattern=json_codec.NOT_BLANK)]
    file_ids: FileIds = []  # of a user's message


class NewRun(ClientToolOptions):
    input: Annotated[str, Meta(max_length=limits.MAX_INPUT_CHARACTERS)]  # blank only with files
    session_id: Name | None = None
    user: Name | None = None
    context: Json | None = None
    # For a caller that stores the conversation itself, instead of using a session.
    history: Annotated[list[EarlierMessage], Meta(max_length=limits.MAX_EARLIER_MESSAGES)] = []
    file_ids: FileIds = []
    output_schema: Json | None = None  # these two override the agent's
    output_retries: OutputRetries | None = None
    agent_version: Annotated[int, Meta(ge=1, lt=2**31)] | None = None  # such as a draft's

    def validate_fields(self) -> None:
        """Raise `ValidationError` for blank input, oversized context, or history with a session."""
        if self.history and self.session_id:
            raise ValidationError.from_field("history", "Cannot be combined with session_id.")
        if self.history:
            _validate_history_files(self.history)
        if not (self.file_ids or self.input.strip()):
            raise ValidationError.from_field("input", "Must not be blank.")
        if self.client_tools:
            validate_client_tools(self.client_tools)
        if self.context is not None:
            json_codec.validate_value("context", self.context, limits.MAX_CONTEXT_BYTES)


def _validate_history_files(history: Sequence[EarlierMessage]) -> None:
    if any(message.file_ids and message.role != "user" for message in history):
        raise ValidationError.from_field("history", "Only a user's message can have files.")
    if sum(len(message.file_ids) for message in history) > MAX_HISTORY_FILES:
        raise ValidationError.from_field("history", f"Has more than {MAX_HISTORY_FILES} files.")


class RunQuery(BoundedPageQuery):
    status: Status | None = None
    agent_id: Name | None = None
    session_id: Name | None = None
    user: Name | None = None
    parent_run_id: Name | None = None
    root_run_id: Name | None = None  # lists all descendants of that run
    feedback: Rating | None = None  # lists the runs that have such a rating
    top_level: bool = False  # leaves out child runs
    replay_of: Name | None = None  # lists the replays of that run, which are otherwise left out


class ApprovalDecision(ApiInput):
    audit = ("call_id", "decision")

    call_id: Name
    decision: Literal["approved", "denied"]
    reason: Annotated[str, Meta(max_length=2000)] | None = None


class RunError(Struct, frozen=True):
    code: str
    message: str


WarningCode = Literal["app_not_installed", "app_not_listed", "tool_not_found", "tool_denied"]


class RunWarning(Struct, frozen=True, kw_only=True):
    """Granted tools of one app that were unavailable when the run started."""

    code: WarningCode
    message: str
    app_id: str
    app: str  # the app's key
    tools: list[str]


class PendingApproval(Struct, frozen=True, kw_only=True):
    call_id: str
    app: str
    tool: str
    arguments: Json
    rule: str
    reason: str
    requester_confirms: bool
    expires_at: datetime
    descendant_run_id: RunId | None = None  # set if a sub-agent's run made the call


class PendingToolCall(Struct, frozen=True):
    """A call of a client tool, whose result the caller must return before `expires_at`."""

    call_id: str
    tool: str
    arguments: Json
    expires_at: datetime


class Handoff(Struct, frozen=True):
    """A change of a run's agent. The previous agent took the turns up to `turn`."""

    previous_agent_id: str
    previous_agent_version: int
    turn: int


class Divergence(Struct, frozen=True):
    """A call of a replay that matches no recorded call."""

    turn: int
    call_id: str
    app: str
    tool: str


class Run(Struct, kw_only=True):
    id: RunId
    workspace_id: str
    agent_id: str  # or the id of a `tool` node's flow, or of a `route` node's model
    agent_version: int
    summary: str  # the start of the input; `run.queued` holds all of it
    status: Status = "queued"
    session_id: str | None = None
    user: str | None = None
    context: Json | None = None
    conversation_id: str | None = None
    parent_run_id: RunId | None = None
    root_run_id: RunId | None = None  # null for a run without a parent
    handoffs: list[Handoff] = []
    retry_of: RunId | None = None
    retried_as: RunId | None = None
    replay_of: RunId | None = None
    evaluation_id: str | None = None
    divergences: list[Divergence] = []
    output: str | None = None
    output_json: Any = None  # with an output schema, the validated value of `output`
    citations: list[Citation] = []  # the retrieved passages on which `output` is based
    stop_reason: Stop | None = None
    error: RunError | None = None
    warnings: list[RunWarning] = []
    usage: Usage = Usage()
    turns: int = 0
    descendant_usage: Usage | None = None  # of all child runs and theirs; not part of `usage`
    descendant_turns: int = 0
    pending_approvals: list[PendingApproval] = []
    pending_tool_calls: list[PendingToolCall] = []
    delay: Delay | None = None  # set while it waits for a provider or an app
    cancel_requested: bool = False
    trace: TraceContext | None = None
    last_sequence: int = 0
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def tree_usage(self) -> Usage:
        """The usage of the run and of all its descendants."""
        return self.usage + self.descendant_usage if self.descendant_usage else self.usage

    @property
    def is_replay(self) -> bool:
        """Whether its calls get recorded results, as those of an evaluation's run also do."""
        return bool(self.replay_of or self.evaluation_id)

    @property
    def rollout_key(self) -> str:
        """The value from which a rollout selects its agent's version."""
        return self.session_id or self.conversation_id or self.user or self.id

    @property
    def job_kind(self) -> str:
        """The kind of its job. Only the handler of `RUN_JOB` can execute a call."""
        return REPLAY_JOB if self.replay_of or self.evaluation_id else RUN_JOB


class Event(Struct):
    sequence: int
    type: str
    data: Json
    created_at: datetime


class StoredEvent(Struct):
    """An event with its `private` data, which is used only to build model requests."""

    event: Event
    private: Any = None


class RunNotice(Struct, frozen=True, array_like=True):
    """A notification that a run has committed events of `types`."""

    run_id: str
    status: Status
    last_sequence: int
    types: list[str]


class Delta(Struct, frozen=True, omit_defaults=True):
    """A chunk of the text that the model is streaming."""

    turn: int
    offset: int  # characters before this chunk; 0 replaces the turn's earlier text
    text: str
    tentative: bool = False  # it may be reasoning, which a later delta at offset 0 retracts


ToolKind = Literal["app", "builtin", "client", "agent", "handoff"]


class PendingCall(Struct, kw_only=True, omit_defaults=True):
    """A tool call of the current turn that has no result yet."""

    id: str
    tool: str
    arguments: Json
    kind: ToolKind = "app"
    app: str = ""
    installation_id: str = ""
    fault: str | None = None
    status: Literal["new", "held", "sent", "waiting"] = "new"
    waiting_since: datetime | None = None  # for a result that another commit records
    max_result_characters: int = 0  # of that result
    agent_id: str = ""  # of the sub-agent
    agent_version: int = 0
    child_run_id: str = ""
    worked_seconds: float = 0  # of this run, when the child run began
    needs_approval: bool = False  # whether the child run's status is `waiting_for_approval`
    sends: int = 0  # intents committed
    repeatable: bool = False  # as of its latest intent
    maybe_ran: bool = False  # an earlier send's outcome was lost
    asked_hash: str | None = None  # of the tool definition that approval was requested for
    approved: bool = False


class DirectCall(Struct, frozen=True):
    """The single call of a run that has no model. Flows call tools through such runs."""

    app: str  # the app's key
    tool: str
    arguments: Json


class ParentLink(Struct, frozen=True, kw_only=True):
    """A child run's ancestors, root first, and the limits that its parent had left."""

    run_ids: tuple[str, ...]
    agent_ids: tuple[str, ...]
    max_turns: int
    max_seconds: float


class PreviousSetup(Struct, frozen=True):
    """The `toolset` and `warnings` that a run had before a handoff."""

    toolset: str
    warnings: list[RunWarning]


class Snapshot(Struct, kw_only=True, omit_defaults=True):
    """The state of a run. Its size depends on the current turn, not on the run's length."""

    run: Run
    revision: int = 0
    position: int = 0  # in its session
    toolset: str = ""  # the hash of the tools frozen at its first turn
    calls: list[PendingCall] = []
    uncertain: list[str] = []  # tools with a lost outcome, which need approval from then on
    worked_seconds: float = 0
    size: int = 0  # characters that it adds to its session's history
    inherited_turns: int = 0  # taken by the failed run that this one retries
    restored: bool = False  # from a backup, while it was unfinished
    direct: DirectCall | None = None
    previous_setups: list[PreviousSetup] = []  # one for each of `run.handoffs`
    parent: ParentLink | None = None
    max_turns: int = 0  # set once it has children, whose commits compare it with `charged_turns`
    session_agent_id: str = ""  # set if that agent handed the session to this run's agent earlier
    first_agent_id: str = ""  # set once the run, or one that it retries, has made a handoff
    model_id: str = ""  # of the fallback model that later turns try first
    output_retries: int | None = None  # of the request
    is_version_pinned: bool = False  # whether the request named `agent_version`
    invalid_output_count: int = 0
    replayed_calls: list[int] = []  # the indexes of the recorded calls that a replay has used
    passages: list[Citation] = []  # the most recently retrieved, which the answer can cite
    flow_execution_id: str | None = None  # set if a flow without a contact waits for the run

    @property
    def charged_turns(self) -> int:
        """The turns that count toward `max_turns`: the run's own, and its descendants'."""
        return self.run.turns - self.inherited_turns + self.run.descendant_turns

    @property
    def is_agent_starting(self) -> bool:
        """Whether the next step is the first of the run, or the first after a handoff."""
        return self.run.status == "queued" or (bool(self.run.handoffs) and not self.toolset)
