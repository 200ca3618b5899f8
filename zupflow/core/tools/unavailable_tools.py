"""Granted tools that a run cannot offer to its model, and why."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from msgspec.structs import replace

from zupflow.core.agents.records import Grant
from zupflow.core.runs.records import PendingCall, RunWarning, WarningCode
from zupflow.core.runs.setup import to_provider_name
from zupflow.core.tools.apps import App, Installation, Tool

InstalledTools = tuple[Installation, Sequence[Tool]]

_MAX_WARNINGS = 20
_MAX_TOOLS_PER_WARNING = 30
_MAX_ERROR_CHARACTERS = 500
_MAX_COMPARED_NAMES = 200
# For the model, which may repeat them to an end user. They contain no server's error text.
_CAUSES: dict[WarningCode, str] = {
    "app_not_installed": "the app is not installed in this workspace",
    "app_not_listed": "the app could not be reached to list its tools",
    "tool_not_found": "the app has no tool of this name",
    "tool_denied": "the organization does not permit it",
}


def find_unavailable_tools(
    apps: Iterable[App], grants: Sequence[Grant], installed: Sequence[InstalledTools]
) -> list[RunWarning]:
    """Return a warning for each app and cause that leaves a tool of `grants` unavailable.

    `apps` must include the apps of `grants`. `installed` holds the workspace's installations,
    each with the tools that it lists.
    """
    warnings: list[RunWarning] = []
    for app in apps:
        if app_grants := [grant for grant in grants if grant.app_id == app.id]:
            warnings += _list_app_warnings(app, app_grants, installed)
    return warnings


def _list_app_warnings(
    app: App, grants: list[Grant], installed: Sequence[InstalledTools]
) -> Iterator[RunWarning]:
    def build_warning(code: WarningCode, tools: set[str], cause: str) -> RunWarning:
        ordered = sorted(tools)
        message = f"Unavailable tools of {app.name}: {_join_names(ordered)}. {cause}".rstrip()
        return RunWarning(code=code, message=message, app_id=app.id, app=app.key, tools=ordered)

    names = {name for grant in grants for name in grant.tools}
    levels: dict[str, str] = {}
    installations: list[Installation] = []
    ungranted_names: list[str] = []
    for installation, tools in installed:
        granted = {
            name
            for grant in grants
            if grant.covers_installation(installation)
            for name in grant.tools
        }
        if granted:
            installations.append(installation)
            levels |= {tool.name: tool.level for tool in tools if tool.name in granted}
            ungranted_names += [tool.name for tool in tools if tool.name not in names]
    if denied := {name for name, level in levels.items() if level == "deny"}:
        yield build_warning("tool_denied", denied, "Their level is deny.")
    if not (missing := names - levels.keys()):
        return
    unlisted = next((item for item in installations if not item.discovered_at), None)
    if not installations:
        cause = "The app is not installed in this workspace."
        yield build_warning("app_not_installed", missing, cause)
    elif unlisted:
        error = (unlisted.error or "")[:_MAX_ERROR_CHARACTERS]
        cause = f"Its tools have never been listed (status {unlisted.status}). {error}"
        yield build_warning("app_not_listed", missing, cause)
    else:
        cause = "The app lists no tool of such a name. Check the grant."
        for match in get_close_matches(min(missing), ungranted_names[:_MAX_COMPARED_NAMES], n=1):
            cause += f" The closest to {min(missing)} is {match}."
        yield build_warning("tool_not_found", missing, cause)


def limit_warnings(warnings: Sequence[RunWarning]) -> list[RunWarning]:
    """Return as much of `warnings` as a run stores, since each of its steps rewrites them."""
    return [
        replace(warning, tools=warning.tools[:_MAX_TOOLS_PER_WARNING])
        for warning in warnings[:_MAX_WARNINGS]
    ]


def build_instructions(instructions: str, warnings: Sequence[RunWarning]) -> str:
    """Return the agent's `instructions`, followed by a notice of the tools in `warnings`."""
    if not warnings:
        return instructions
    lines = [
        f"- {_join_names(warning.tools)} (app {warning.app}): {_CAUSES[warning.code]}."
        for warning in warnings
    ]
    notice = (
        "The tools below are unavailable in this run. If the request needs one, say that you "
        "cannot do it now. Do not guess its result or claim to have used it."
    )
    return "\n".join([f"{instructions}\n\n{notice}".lstrip(), *lines])


def explain_unavailable_call(call: PendingCall, warnings: Iterable[RunWarning]) -> str | None:
    """Return why the tool of `call` is unavailable, or None if no warning names it."""
    for warning in warnings:
        if call.app not in ("", warning.app):
            continue
        for name in warning.tools:
            if call.tool in (name, f"{warning.app}__{to_provider_name(name)}"):
                return f"The tool {name} is unavailable: {_CAUSES[warning.code]}."
    return None


def _join_names(names: Sequence[str]) -> str:
    hidden_count = len(names) - _MAX_TOOLS_PER_WARNING
    suffix = f" and {hidden_count} more" if hidden_count > 0 else ""
    return ", ".join(names[:_MAX_TOOLS_PER_WARNING]) + suffix
