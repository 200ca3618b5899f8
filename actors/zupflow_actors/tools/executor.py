"""`ToolExecutor`, the interface through which a run executes any type of tool.

The reducer decides whether a call may be sent, and applies argument validation, policy, approvals,
events and the at-most-once rule. An executor provides capacity for the call and performs it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from zupflow.core.runs.records import PendingCall, Run
from zupflow.core.runs.setup import GrantedTool, RunSetup
from zupflow.core.tools.outcomes import NotExecuted, Outcome
from zupflow_actors.runtime.job_context import JobContext
from zupflow_actors.runtime.slots import Ticket


class CallTicketKey(NamedTuple):
    """The key of a call's ticket in `JobContext.tickets`. `limit` names the limit it is for."""

    call_id: str
    limit: str


class Blocker(NamedTuple):
    """What a call has waited for since `since`: `ticket` or, without one, the time `retry_at`."""

    since: float
    ticket: Ticket | None = None
    retry_at: float = math.inf


class CallSlot(Protocol):
    """The capacity for one attempt at one call. A run commits no intent without one."""

    @property
    def is_prepared(self) -> bool:
        """Whether `execute` may be called without `prepare`."""

    async def prepare(self) -> NotExecuted | None:
        """Do the slow work that must precede the intent, such as a handshake. Runs in a call task.

        Returns:
            `None` on success, or else the failure. After a transient one, the run requests a new
            slot at once, so the executor must impose any backoff through a `Blocker`.
        """

    async def execute(self, run: Run, call: PendingCall, setup: RunSetup) -> Outcome:
        """Perform `call` at most once, after its intent has committed. Runs in a call task.

        Returns:
            The outcome, also of a failure. It is `NotExecuted` only if that is certain.
        """

    def release(self) -> None:
        """Return the capacity, whether or not `execute` was called. Further calls do nothing."""


class ToolExecutor(Protocol):
    """Executes the calls of one type of tool."""

    async def request_slot(
        self, job_context: JobContext, call: PendingCall, granted_tool: GrantedTool
    ) -> CallSlot | Blocker:
        """Return a slot for the next attempt at `call`, or what to wait for before asking again.

        This runs in the run's own task, so it must not wait for I/O or for capacity. Tickets that
        are kept in `job_context` under a `CallTicketKey` hold their queue position while the run
        is suspended, and the run releases them when the call stops waiting.
        """


ExecutorSelector = Callable[[GrantedTool], ToolExecutor]
"""Returns the executor for a tool."""
