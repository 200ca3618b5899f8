"""A Python function as a tool: its schema, its arguments and its result.

`ToolServer` and the test harness both use this, so a tool behaves alike in tests and in production.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.core.tools.apps import ToolDefinition
from zupflow.core.tools.outcomes import ToolResult
from zupflow.tools import ToolContext, ToolOptions, get_tool_options


class FunctionTool:
    """A function whose annotations give the tool's schema and whose docstring describes it.

    Raises:
        TypeError: A parameter of `function` cannot be filled from a JSON object.
    """

    def __init__(self, function: Callable[..., Any], name: str = "") -> None:
        self.is_decorated = get_tool_options(function) is not None
        self.options = get_tool_options(function) or ToolOptions()
        self.name = name or self.options.name or function.__name__
        self.is_async = inspect.iscoroutinefunction(function)
        self._function = function
        hints = typing.get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters.values()
        self._context_names = [
            parameter.name for parameter in parameters if hints.get(parameter.name) is ToolContext
        ]
        self._accepts_any_name = any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters
        )
        try:
            fields = [
                _build_field(parameter, hints)
                for parameter in parameters
                if parameter.name not in self._context_names
                and not (self._accepts_any_name and _is_variadic(parameter))
            ]
            self._arguments_type = msgspec.defstruct(
                "ToolArguments",
                fields,
                kw_only=True,
                forbid_unknown_fields=not self._accepts_any_name,
            )
            schema = _build_schema(self._arguments_type)
        except TypeError as error:
            raise TypeError(f"The tool {self.name} cannot be served: {error}") from None
        self.definition = ToolDefinition(self.name, inspect.getdoc(function) or "", schema)

    def bind_arguments(self, arguments: Json, meta: Json) -> Callable[[], Any]:
        """Return the function with `arguments` converted and a `ToolContext` built from `meta`.

        Raises:
            ValidationError: `arguments` do not match the annotations.
        """
        converted = msgspec.structs.asdict(json_codec.convert(arguments, self._arguments_type))
        context = {name: _build_context(meta) for name in self._context_names}
        return functools.partial(self._function, **arguments | converted | context)


def index_tools(functions: Iterable[Callable[..., Any]]) -> dict[str, FunctionTool]:
    """Return a tool for each function, by name. Raises `ValueError` for a repeated name."""
    tools: dict[str, FunctionTool] = {}
    for tool in map(FunctionTool, functions):
        if tools.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"Two tools are named {tool.name}. Tool names must be unique.")
    return tools


def build_tool_levels(tools: dict[str, FunctionTool]) -> Json:
    """Return the `levels` and `repeatable` list that the tools' decorators declare."""
    return {
        "levels": {name: tool.options.level for name, tool in tools.items()},
        "repeatable": [name for name, tool in tools.items() if tool.options.repeatable],
    }


def encode_result(value: object) -> ToolResult:
    """Return a function's return value as text, and as structured data if it is an object."""
    # The side effect has happened, so an unserializable value must not be reported as a failure.
    builtin_value = msgspec.to_builtins(value, enc_hook=str)
    text = (
        json_codec.sanitize_text(builtin_value)
        if isinstance(builtin_value, str)
        else json_codec.encode(builtin_value)
    )
    return ToolResult(text, structured=builtin_value if isinstance(builtin_value, dict) else None)


def encode_exception(error: Exception) -> ToolResult:
    """Return an exception that a function raised as the tool's error result."""
    return ToolResult(json_codec.sanitize_text(f"{type(error).__name__}: {error}"), is_error=True)


def _is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _build_field(parameter: inspect.Parameter, hints: Json) -> Any:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"{parameter} cannot be passed by name.")
    field = parameter.name, hints.get(parameter.name, Any)
    if parameter.default is parameter.empty:
        return field
    if isinstance(parameter.default, list | dict | set):  # msgspec refuses mutable defaults
        return *field, msgspec.field(default_factory=parameter.default.copy)
    return *field, parameter.default


def _build_schema(arguments_type: type) -> Json:
    """Return the schema with the arguments at the top level, not behind `$ref`, as MCP requires."""
    definitions = msgspec.json.schema(arguments_type)["$defs"]
    schema: Json = definitions.pop(arguments_type.__name__)
    del schema["title"]
    return schema | {"$defs": definitions} if definitions else schema


def _build_context(meta: Json) -> ToolContext:
    return ToolContext(meta, *(meta.get(f"zupflow/{name}") for name in ToolContext._fields[1:]))
