"""The tool server port."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from zupflow.core.records import Json
from zupflow.core.tools.apps import Target, ToolDefinition
from zupflow.core.tools.outcomes import NotExecuted, Outcome

ProgressCallback = Callable[[float | None, str | None], None]
"""Receives the completed fraction of a call and the server's message, where they are known."""


class ToolRequest(Struct, frozen=True, kw_only=True):
    """One call of the tool `name`. `timeout` is in seconds."""

    name: str
    arguments: Json
    input_schema: Json = {}
    meta: Json = {}  # sent as `_meta`; the server can trust it, since no model can alter it
    annotations: Json = {}  # of the tool's pinned definition
    run_values: Json = {}  # the run's `user`, `context` and ids, for an OpenAPI app
    repeatable: bool = False
    timeout: float = 300
    on_progress: ProgressCallback | None = None  # without it, no progress is requested


class ToolServerError(Exception):
    """The server was unreachable or its response was invalid. No tool was called."""

    def __init__(
        self,
        reason: str,
        *,
        transient: bool = True,
        unauthorized: bool = False,
        challenge: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.transient = transient
        self.unauthorized = unauthorized
        self.challenge = challenge  # the `WWW-Authenticate` header of a 401 or 403

    def as_outcome(self) -> NotExecuted:
        """Return this error as the outcome of a call that was not executed."""
        return NotExecuted(self.reason, self.transient, self.unauthorized, self.challenge)


class ToolSession(Protocol):
    """One installation's session with its tool server. Safe for concurrent use by many tasks."""

    async def open(self, token: str | None) -> None:
        """Perform the handshake with `token` if one is needed. Raises `ToolServerError`."""

    async def list_tools(self, token: str | None) -> list[ToolDefinition]:
        """Return the tools that the server offers to `token`. Raises `ToolServerError`."""

    async def call(self, request: ToolRequest, token: str | None) -> Outcome:
        """Execute `request` at most once and return its outcome. Never raises.

        The outcome is `NotExecuted` only if the tool certainly did not run.
        """

    async def close(self, token: str | None) -> None:
        """End the session on a best-effort basis. Never raises."""


class ToolPort(Protocol):
    """Creates the sessions through which runs call an app's server."""

    def session(self, target: Target) -> ToolSession:
        """Return a new session for `target`. Performs no I/O."""
