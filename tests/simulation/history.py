"""What clients and peers did and observed. Times are ticks of `Simulator.next_tick`."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from tests.simulation.model_spending import ModelSpending
from tests.simulation.network import PeerExchange

Json = dict[str, Any]


@dataclass(eq=False)
class SimulatedOrganization:
    name: str
    id: str = ""
    key: str = ""
    app_id: str = ""
    shares_app: bool = False
    agent_id: str = ""
    grant_id: str = ""  # the grant for `notify`
    webhook_secret: str = ""

    @property
    def path(self) -> str:
        return f"/v1/organizations/{self.id}"

    @property
    def model_key(self) -> str:
        return f"sk-model-key-of-{self.name}-0123"


@dataclass(eq=False)
class SimulatedWorkspace:
    name: str
    organization: SimulatedOrganization
    tool_token: str
    id: str = ""
    key: str = ""  # an API key limited to this workspace
    installation_id: str = ""

    @property
    def path(self) -> str:
        return f"/v1/workspaces/{self.id}"


@dataclass(eq=False)
class SimulatedBot:
    id: int
    workspace: SimulatedWorkspace
    provider: Literal["telegram", "slack"]
    uses_flow: bool = False
    webhook_path: str = ""
    webhook_secret: str = ""

    @property
    def token(self) -> str:
        return f"{self.id}:bot-token-of-{self.workspace.name}-0123"

    def format_chat_id(self, chat: int) -> str:
        if self.provider == "telegram":
            return str(chat)
        return f"D{chat}" if chat > 0 else f"C{-chat}"


@dataclass(eq=False)
class WorkloadTask:
    """A unit of work started by a request, a message or a schedule. Its `text` is unique."""

    text: str
    workspace: SimulatedWorkspace
    turns: int  # the number of turns in which the model requests tools
    sent: int
    acknowledged: float = math.inf
    run_id: str = ""
    session: str | None = None
    chat: tuple[SimulatedBot, int] | None = None
    author: int = 0
    command: str = ""
    is_evaluated: bool = False  # Its runs are replays, which have slots of their own.


@dataclass
class ObservedCall:
    """A tool call that a model or a flow requested. Its arguments contain its unique `ref`."""

    task: WorkloadTask
    tool: str
    amount: int
    requested_at: int
    approved_at: float = math.inf  # the first attempt to approve it
    executions: list[int] = field(default_factory=list)  # the send tick of each request
    token: str = ""  # the credential of the last request
    hung: bool = False  # whether its server hung after executing it


@dataclass
class Restriction:
    """A policy restriction, in force from its acknowledgement until its removal was requested."""

    workspaces: list[SimulatedWorkspace]
    tool: str | None  # None for all
    level: str  # approve or deny
    reason: str
    since: int
    until: float = math.inf
    voids_before: int = 0  # An approval requested before this tick is invalid.


@dataclass
class ObservedHistory:
    tasks: dict[str, WorkloadTask] = field(default_factory=dict)
    calls: dict[str, ObservedCall] = field(default_factory=dict)
    restrictions: list[Restriction] = field(default_factory=list)
    # Tuples of workspace id, run id, call id and decision.
    decisions: list[tuple[str, str, str, str]] = field(default_factory=list)
    # By run id: the tick at which a cancel was acknowledged, and the required final status.
    cancels: dict[str, tuple[int, str]] = field(default_factory=dict)
    # the commit tick of each event, by run id and sequence number
    event_ticks: dict[tuple[str, int], int] = field(default_factory=dict)
    # the tick at which each replaced token was acknowledged
    new_tokens: dict[SimulatedWorkspace, int] = field(default_factory=dict)
    deleted: list[SimulatedWorkspace] = field(default_factory=list)
    schedules: list[WorkloadTask] = field(default_factory=list)
    streams: list[tuple[str, list[Json]]] = field(default_factory=list)  # a run, and its events
    prompts: dict[str, list[str]] = field(default_factory=dict)  # by task: the tasks in its prompt
    posts: dict[tuple[SimulatedBot, str], list[str]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # to models and apps, by task
    requests: list[tuple[str, PeerExchange]] = field(default_factory=list)
    spending: ModelSpending = field(default_factory=ModelSpending)
    deleted_memories: set[str] = field(default_factory=set)  # their texts
    webhook_events: dict[str, Json] = field(default_factory=dict)
    # content that must contain no secret
    exposed_content: list[tuple[str, bytes]] = field(default_factory=list)


def list_event_data(run: Json, event_type: str) -> list[Json]:
    return [event["data"] for event in run["events"] if event["type"] == event_type]


def format_difference(first: Counter[Any], second: Counter[Any]) -> str:
    return f"{list(first - second)} against {list(second - first)}"
