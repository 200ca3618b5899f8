"""The stored state of a flow session: one contact's execution of one flow."""

from datetime import datetime
from typing import Any, Literal, NewType

from msgspec import Struct

from zupflow.core import ids
from zupflow.core.flows.handlers import Awaited, LoopState, Problem
from zupflow.core.records import Json

FlowSessionId = NewType("FlowSessionId", str)
SESSION_PREFIX = "fs"
ids.register_prefix(FlowSessionId, SESSION_PREFIX)

FlowSessionStatus = Literal[
    "queued", "active", "handed_off", "completed", "failed", "expired", "cancelled"
]


class ActiveLoop(Struct, frozen=True):
    """A loop whose body is being executed."""

    state: LoopState
    initial_spent: int  # the session's `spent` when the loop began


class FlowStackFrame(Struct, omit_defaults=True):
    """The current node and variables of one flow. Each entered subflow adds a frame."""

    flow: str  # its key
    node: str
    variables: Json
    loops: dict[str, ActiveLoop] = {}  # by node ID


class FlowWaitState(Struct, omit_defaults=True):
    """What a suspended session waits for. `since` and `until` are Unix times."""

    on: Awaited
    since: float
    until: float | None = None
    idle: bool = False  # if true, the session expires at `until` without resuming the node
    memo: Any = None
    buttons: dict[str, str] = {}  # the labels of the question's buttons, by value
    run_id: str | None = None
    is_loop_pause: bool = False  # if true, the node is entered at `until`


class FlowSessionState(Struct, kw_only=True, omit_defaults=True):
    """The complete execution state of a session."""

    id: str
    flow_id: str
    version: int
    trigger: str
    causes: tuple[str, ...] = ()  # the IDs of the flows whose events led to this session
    status: FlowSessionStatus
    frames: list[FlowStackFrame]
    message: Json  # the contact's latest message
    waiting: FlowWaitState | None = None
    steps: int = 0
    visit: int = 0  # the step at which the current node was entered
    agent_session_id: str = ""  # the session that the runs of its `agent` nodes share
    spent: int = 0  # steps charged against `STEP_BUDGET`
    loop_pauses: int = 0  # since the budget was last reset
    answers: Json | None = None  # None if it began in storage format 1
    outcome: str | None = None
    error: Problem | None = None  # the latest error, exposed as `system.error`
    created_at: datetime
    ended_at: datetime | None = None

    @property
    def visit_token(self) -> str:
        """The identifier of the current visit to the current node."""
        return f"{self.id}.{self.visit}"

    def is_waiting_for(self, *kinds: Awaited) -> bool:
        """Return whether the session waits for one of `kinds`."""
        return self.waiting is not None and self.waiting.on in kinds


class Step(Struct, kw_only=True, omit_defaults=True):
    """An entry of the step log."""

    number: int
    at: datetime
    flow: str
    node: str
    type: str
    result: str  # such as "leaves by default" or "waits for answer"
    note: str = ""
    changes: Json = {}


class NodeCount(Struct, frozen=True):
    """One entry into a node of the top-level flow, or one exit by `handle`."""

    node: str  # empty for the session itself
    handle: str | None = None
