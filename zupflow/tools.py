"""The `@zupflow.tool` decorator. It has no dependencies; `toolserver` serves the tools."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])
Level = Literal["allow", "approve"]


class ToolOptions(NamedTuple):
    """The arguments of `@zupflow.tool`."""

    name: str | None = None
    level: Level = "approve"
    repeatable: bool = False


class ToolContext(NamedTuple):
    """Identifies the caller of a tool. A parameter of this type is hidden from the model."""

    meta: dict[str, Any]  # the request's whole `_meta`
    workspace_id: str | None = None
    external_id: str | None = None
    run_id: str | None = None
    call_id: str | None = None
    user: Any = None
    context: Any = None


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *, name: str | None = None, level: Level = "approve", repeatable: bool = False
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Mark a typed function as a tool. Its docstring is the description that the model reads.

    Args:
        name: The tool's name. Defaults to the function's name.
        level: "approve" if each call needs approval, or "allow".
        repeatable: Whether it is safe to repeat a call whose outcome is unknown.

    Raises:
        ValueError: `level` is neither "allow" nor "approve".
    """
    tool_options = ToolOptions(**options)
    if tool_options.level not in ("allow", "approve"):
        raise ValueError(f'level must be "allow" or "approve", not {tool_options.level!r}.')

    def mark_function(function: F) -> F:
        function.__dict__["zupflow_tool"] = tool_options
        return function

    return mark_function if function is None else mark_function(function)


def get_tool_options(function: object) -> ToolOptions | None:
    """Return the options of `function`, or None if it is not decorated with `@tool`."""
    options = getattr(function, "zupflow_tool", None)
    return options if isinstance(options, ToolOptions) else None
