"""Node handlers by type and version, fixed when the process starts."""

from collections.abc import Iterable
from typing import Any

from zupflow.core.errors import StartupError
from zupflow.core.flows.handlers import NodeHandler
from zupflow.core.flows.nodes import BUILT_IN_HANDLERS
from zupflow.core.spelling import suggest_spelling


class NodeRegistry:
    """The built-in node handlers and `extra_handlers`. A duplicate raises `StartupError`."""

    def __init__(self, extra_handlers: Iterable[NodeHandler[Any]] = ()) -> None:
        self._handlers: dict[tuple[str, int], NodeHandler[Any]] = {}
        for handler in (*BUILT_IN_HANDLERS, *extra_handlers):
            if self._handlers.setdefault((handler.name, handler.version), handler) is not handler:
                raise StartupError(
                    f"Two packages define version {handler.version} of the node type "
                    f"{handler.name}. Remove one of them."
                )

    def find_handler(self, name: str, version: int) -> NodeHandler[Any] | None:
        """Return the handler of the node type `name` at `version`, or None."""
        return self._handlers.get((name, version))

    def list_handlers(self) -> list[NodeHandler[Any]]:
        """Return every version of every node type, with the built-in ones first."""
        return list(self._handlers.values())

    def explain_missing_handler(self, name: str) -> tuple[str, str]:
        """Return the invalid field and its error message, after `find_handler` returned None."""
        if versions := [
            str(version) for registered_name, version in self._handlers if registered_name == name
        ]:
            return "version", f"`{name}` has no such version. Use {' or '.join(versions)}."
        names = sorted({registered_name for registered_name, _ in self._handlers})
        return "type", f"Unknown type `{name}`. {suggest_spelling(name, names)}"
