"""The executor of built-in tools."""

from dataclasses import dataclass

import trio

from zupflow.core.errors import UnavailableError, ZupflowError
from zupflow.core.runs.records import PendingCall, Run
from zupflow.core.runs.setup import RunSetup
from zupflow.core.scope import Scope
from zupflow.core.tools.outcomes import NotExecuted, Outcome, ToolResult
from zupflow.services.context import Services
from zupflow.services.runs.builtin_tools import BuiltinCall, BuiltinTool

TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class BuiltinSlot:
    """The `CallSlot` of a call to `tool`. Built-in tools have no concurrency limit of their own."""

    services: Services
    scope: Scope
    tool: BuiltinTool
    is_prepared = True

    async def prepare(self) -> NotExecuted | None:
        return None

    async def execute(self, run: Run, call: PendingCall, setup: RunSetup) -> Outcome:
        request = BuiltinCall(self.services, self.scope, run, setup, call.id, call.arguments)
        with trio.move_on_after(TIMEOUT_SECONDS):
            try:
                return await self.tool.handle_call(request)
            except UnavailableError as error:
                return NotExecuted(error.message)
            except ZupflowError as error:
                return ToolResult(error.message, is_error=True)
        reason = f"The tool timed out after {TIMEOUT_SECONDS} s."
        return NotExecuted(reason, transient=False)

    def release(self) -> None:
        pass
