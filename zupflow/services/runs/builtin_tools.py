"""`BuiltinTool`, the definition of a tool that Zupflow executes itself.

`builtin_registry.BUILTIN_TOOLS` lists all of them.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from zupflow.core.agents.turns import ToolSpec
from zupflow.core.records import Json
from zupflow.core.runs.records import Run, Snapshot
from zupflow.core.runs.setup import RunSetup
from zupflow.core.scope import Scope
from zupflow.core.tools.outcomes import ToolResult
from zupflow.services.context import Services


@dataclass(frozen=True)
class BuiltinCall:
    """One call of a built-in tool by `run`. `arguments` match the tool's `parameters`."""

    services: Services
    scope: Scope
    run: Run
    setup: RunSetup
    call_id: str
    arguments: Json


@dataclass(frozen=True, kw_only=True)
class BuiltinTool:
    """A tool that belongs to no app, and needs no grant or approval.

    Attributes:
        description: The text for the model, or a function that derives it from the setup.
        parameters: The JSON Schema of the arguments.
        is_offered: Whether a run is offered the tool. It is called once, before the first turn.
        handle_call: Returns the result of a call. It is called again after a crash, so it must
            not write: it returns its writes as `ToolResult.effects`. A `ZupflowError` that it
            raises becomes an error result, except that `UnavailableError` repeats the call.
    """

    name: str
    description: str | Callable[[RunSetup], str]
    parameters: Json
    is_offered: Callable[[RunSetup, Snapshot], bool]
    handle_call: Callable[[BuiltinCall], Awaitable[ToolResult]]

    def build_spec(self, setup: RunSetup) -> ToolSpec:
        """Return the tool as it is offered to the model of `setup`."""
        description = self.description
        text = description if isinstance(description, str) else description(setup)
        return ToolSpec(self.name, text, self.parameters)
