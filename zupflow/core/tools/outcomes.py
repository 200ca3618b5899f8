"""The outcomes of a tool call attempt, which determine whether it may be sent again."""

from typing import Any

from msgspec import Struct

from zupflow.core.files.records import FileReference, InlineFile


class Effect(Struct, frozen=True):
    """The base class of database writes that commit with a call's result, so exactly once."""


class ToolResult(Struct, frozen=True):
    """The server returned a result, which may be an error."""

    content: str
    is_error: bool = False
    structured: Any = None
    data: Any = None  # stored in the result's event, and not sent to the model
    effects: tuple[Effect, ...] = ()
    inline_files: tuple[InlineFile, ...] = ()  # The call task stores these, and sets `files`.
    files: tuple[FileReference, ...] = ()


class NotExecuted(Struct, frozen=True):
    """The call provably did not run: it was not sent, or was rejected before execution."""

    reason: str
    transient: bool = True
    unauthorized: bool = False
    challenge: str | None = None  # the `WWW-Authenticate` header of a rejected credential


class OutcomeLost(Struct, frozen=True):
    """No result was received, and the call may have run."""

    reason: str


Outcome = ToolResult | NotExecuted | OutcomeLost
