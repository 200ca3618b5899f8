"""The `tools`, `tool_choice` and `tool_calls` of OpenAI's chat completions, as client tools."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.core.runs.records import (
    MAX_CLIENT_TOOLS,
    ClientTool,
    ClientToolOptions,
    PendingToolCall,
    validate_client_tools,
)

# The protocol has no deadline, and a client may ask its user before it executes a call.
RESULT_TIMEOUT_SECONDS = 24 * 3600


class _ChatFunction(Struct):
    name: str
    description: str | None = None
    parameters: Json | None = None


class _ChatTool(Struct):
    function: _ChatFunction | None = None  # None for a tool of another type


class _ToolList(Struct):
    tools: list[_ChatTool]


class ChatFunctionCall(Struct):
    name: str = ""
    arguments: Any = ""


class ChatToolCall(Struct):
    id: str = ""
    function: ChatFunctionCall | None = None


def build_declaration(raw_tools: Sequence[Any], tool_choice: Any) -> ClientToolOptions:
    """Return the function tools among `raw_tools` that `tool_choice` permits, as client tools.

    Raises `ValidationError` if a tool is malformed, or `tool_choice` cannot be satisfied.
    """
    chat_tools = json_codec.convert({"tools": raw_tools}, _ToolList).tools
    if len(chat_tools) > MAX_CLIENT_TOOLS:
        raise ValidationError.from_field("tools", f"Exceeds the limit of {MAX_CLIENT_TOOLS} tools.")
    tools = [
        _convert_function(tool.function, index)
        for index, tool in enumerate(chat_tools)
        if tool.function
    ]
    validate_client_tools(tools, path="tools")
    mode, names = _parse_tool_choice(tool_choice)
    if mode != "auto" and not chat_tools:
        message = "It refers to the request's `tools`, and there are none. Leave it out."
        raise ValidationError.from_field("tool_choice", message)
    if unknown_names := (names or set()) - {tool.name for tool in tools}:
        message = f"`tools` has no function named {min(unknown_names)}."
        raise ValidationError.from_field("tool_choice", message)
    tools = [tool for tool in tools if mode != "none" and (names is None or tool.name in names)]
    if mode == "required" and not tools:
        raise ValidationError.from_field("tool_choice", "It permits no function of `tools`.")
    return ClientToolOptions(
        client_tools=tools,
        client_tool_seconds=RESULT_TIMEOUT_SECONDS,
        client_tool_required=mode == "required",
        on_client_timeout="cancel",  # Nobody would read the answer.
    )


def encode_tool_calls(calls: Sequence[PendingToolCall]) -> list[Json]:
    """Return `calls` as the `tool_calls` of an assistant message."""
    return [
        {
            "id": call.call_id,
            "type": "function",
            "function": {"name": call.tool, "arguments": json_codec.encode(call.arguments)},
        }
        for call in calls
    ]


def describe_result(call: ChatToolCall, text: str) -> str:
    """Return the result `text` of `call` as a note, for a run that did not make the call."""
    function = call.function or ChatFunctionCall()
    return f"[Result of the tool call {function.name}({function.arguments})]\n{text}"


def _convert_function(function: _ChatFunction, index: int) -> ClientTool:
    fields: Json = {"name": function.name, "description": function.description or ""}
    try:
        tool = json_codec.convert(fields, ClientTool)
    except ValidationError as error:
        path = f"tools[{index}].function.name"
        raise ValidationError.from_field(path, " ".join(error.fields.values())) from None
    tool.parameters = function.parameters or tool.parameters
    return tool


def _parse_tool_choice(tool_choice: Any) -> tuple[str, set[str] | None]:
    """Return the mode of `tool_choice`, and the names that it limits the tools to, if any."""
    match tool_choice:
        case None | "auto" | "none" | "required":
            return tool_choice or "auto", None
        case {"function": {"name": str(name)}}:
            return "required", {name}
        case {"allowed_tools": {"mode": "auto" | "required" as mode, "tools": list(tools)}}:
            return mode, {name for tool in tools for name in _parse_tool_choice(tool)[1] or ()}
    message = 'Must be "auto", "none", "required", a function or `allowed_tools`.'
    raise ValidationError.from_field("tool_choice", message)
