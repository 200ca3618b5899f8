"""A fake `ToolPort` that calls Python functions instead of MCP servers."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import trio
from msgspec.structs import replace

from zupflow.core.errors import ValidationError
from zupflow.core.records import Json
from zupflow.core.tools.apps import Target, ToolDefinition
from zupflow.core.tools.outcomes import Outcome, OutcomeLost, ToolResult
from zupflow.function_tool import FunctionTool, encode_exception, encode_result
from zupflow.ports.tools import ToolRequest, ToolServerError


@dataclass(frozen=True)
class RecordedToolCall:
    """One call that `FakeTools` received."""

    app: str
    tool: str
    arguments: Json
    meta: Json
    token: str | None


class FakeTools:
    """Calls functions as `ToolServer` does. A function may also return an `Outcome`."""

    def __init__(self) -> None:
        self.calls: list[RecordedToolCall] = []
        self.apps: dict[str, dict[str, FunctionTool]] = defaultdict(dict)
        self.failure: ToolServerError | None = None  # if set, every request fails with it

    def add(
        self, app: str, function: Callable[..., Any], *, name: str = "", schema: Json | None = None
    ) -> None:
        """Add `function` to the app with the key `app`, replacing any tool of the same name.

        `name` and `schema` override those derived from the function.
        """
        tool = FunctionTool(function, name)
        if schema:
            tool.definition = replace(tool.definition, input_schema=schema)
        self.apps[app][tool.name] = tool

    def session(self, target: Target) -> "_FakeToolSession":
        return _FakeToolSession(self, target.app.key)


@dataclass
class _FakeToolSession:
    tools: FakeTools
    app: str

    async def open(self, token: str | None) -> None:
        if self.tools.failure:
            raise self.tools.failure

    async def list_tools(self, token: str | None) -> list[ToolDefinition]:
        await self.open(token)
        return [tool.definition for tool in self.tools.apps[self.app].values()]

    async def call(self, request: ToolRequest, token: str | None) -> Outcome:
        if self.tools.failure:
            return self.tools.failure.as_outcome()
        recorded_call = RecordedToolCall(
            self.app, request.name, request.arguments, request.meta, token
        )
        self.tools.calls.append(recorded_call)
        if not (tool := self.tools.apps[self.app].get(request.name)):
            return ToolResult(f"No tool {request.name}.", is_error=True)
        try:
            invoke = tool.bind_arguments(request.arguments, request.meta)
        except ValidationError as error:
            return ToolResult(error.message, is_error=True)
        try:
            result = invoke()  # on the event loop, since the mock clock cannot control a thread
            if inspect.isawaitable(result):
                awaitable, result = result, OutcomeLost(f"No answer in {request.timeout:g} s.")
                with trio.move_on_after(request.timeout):
                    result = await awaitable
        except Exception as error:
            return encode_exception(error)
        return result if isinstance(result, Outcome) else encode_result(result)

    async def close(self, token: str | None) -> None:
        pass
