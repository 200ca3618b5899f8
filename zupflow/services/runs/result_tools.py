"""The built-in tools that page and search a stored tool result."""

from collections.abc import Awaitable, Callable

from zupflow.core.agents.turns import ToolSpec
from zupflow.core.errors import ValidationError
from zupflow.core.runs.context import stored_results
from zupflow.core.tools.outcomes import ToolResult
from zupflow.services.runs.builtin_tools import BuiltinCall, BuiltinTool

_NOTICE_CHARACTERS = 100  # of a page's own notice


async def _load_result(call: BuiltinCall) -> str:
    result_id = call.arguments["result_id"]
    location = stored_results.parse_result_id(result_id)
    text = await call.services.stores.runs.find_tool_result(call.scope, call.run.id, location)
    if text is None:
        raise ValidationError(f"This conversation has no stored result with the id {result_id}.")
    return text


def _get_page_characters(call: BuiltinCall) -> int:
    """Return the size of a page, which must not itself exceed the agent's `result_characters`."""
    assert call.setup.agent
    limit = call.setup.agent.result_characters - _NOTICE_CHARACTERS
    return max(_NOTICE_CHARACTERS, min(stored_results.PAGE_CHARACTERS, limit))


async def _read_result(call: BuiltinCall) -> ToolResult:
    text, offset = await _load_result(call), int(call.arguments.get("offset", 0))
    return ToolResult(stored_results.read_page(text, offset, _get_page_characters(call)))


async def _search_result(call: BuiltinCall) -> ToolResult:
    text, offset = await _load_result(call), int(call.arguments.get("offset", 0))
    query, page_characters = call.arguments["query"], _get_page_characters(call)
    excerpts = await call.services.cpu.run(
        call.scope,
        "search",
        lambda: stored_results.search_text(text, query, offset, page_characters),
    )
    return ToolResult(excerpts)


def _define_tool(
    spec: ToolSpec, handle_call: Callable[[BuiltinCall], Awaitable[ToolResult]]
) -> BuiltinTool:
    return BuiltinTool(
        name=spec.name,
        description=spec.description,
        parameters=spec.parameters,
        # `core.runs.context.requests` adds it only to the turns that need it.
        is_offered=lambda setup, snapshot: False,
        handle_call=handle_call,
    )


RESULT_TOOLS = (
    _define_tool(stored_results.READ_TOOL, _read_result),
    _define_tool(stored_results.SEARCH_TOOL, _search_result),
)
