"""The state and steps of an execution: sessions that run without a contact.

An execution holds the session that the API or a schedule started, whose ID it shares, and the
sessions that its events start. It is to them what a conversation is to a contact's sessions.
"""

from msgspec import Struct

from zupflow.core.chat.conversations import InboxItem
from zupflow.core.chat.step import StepWrites
from zupflow.core.flows.sessions import FlowSessionState
from zupflow.core.ids import IdGenerator
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope


class ExecutionState(Struct, kw_only=True):
    """The input of an execution's step."""

    now: float
    wakes: int
    paused: bool
    sessions: list[FlowSessionState]  # the active ones
    items: list[InboxItem]  # all pending signals
    runs: dict[str, Run]  # the awaited runs that still exist


class ExecutionStep(StepWrites):
    """Collects the writes of one step. `sessions` are those that remain active."""

    def __init__(self, scope: Scope, ids: IdGenerator, state: ExecutionState) -> None:
        super().__init__(scope, ids, state.now)
        self.state = state
        self.sessions = state.sessions
