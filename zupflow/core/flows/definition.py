"""The schema of a flow definition: its nodes, edges and triggers."""

import re
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct, field

from zupflow.core.flows.fields import (
    LANGUAGE_PATTERN,
    Config,
    Duration,
    Field,
    Hint,
    Label,
    Text,
    Variable,
    parse_config,
)

MAX_NODES = 2000
MAX_EDGES = 10_000
MAX_DEFINITION_BYTES = 1024 * 1024

DEFAULT = "default"
EMPTY = "empty"
ERROR = "error"
INVALID = "invalid"
TIMEOUT = "timeout"
FAILURE_HANDLES = frozenset({ERROR, INVALID, TIMEOUT})
"""Without an edge, these handles end the session. Any other handle follows the default edge."""


class Fault(Struct, frozen=True):
    """An error or warning at one location of a definition."""

    path: str  # in the definition, such as nodes[2].config.prompt
    message: str
    node: str | None = None

    def __str__(self) -> str:
        location = self.path or "definition"
        return f"{location}{f' (node {self.node})' if self.node else ''}: {self.message}"


class CommandTrigger(Field, str):
    """A command name in lower case, without its slash."""

    __slots__ = ()

    @classmethod
    def parse(cls, raw: Any) -> Self:
        name = str(raw).strip().removeprefix("/").lower()
        if name in ("cancel", "reset"):
            raise ValueError(f"/{name} is built in. Choose another command.")
        if not re.fullmatch(r"\w{1,32}", name):
            raise ValueError("Write one word, such as /help.")
        return cls(name)


class TimeZoneField(Field):
    """An IANA time zone. `info` is its `ZoneInfo`."""

    def __init__(self, name: Any) -> None:
        try:
            self.info = ZoneInfo(name)
        except (KeyError, OSError, TypeError, ValueError):
            raise ValueError("Name a time zone such as Europe/Lisbon or UTC.") from None


class FlowTriggers(Config, frozen=True):
    """The keywords, commands and events that start a flow."""

    keywords: Annotated[
        list[Label], Meta(max_length=100), Hint(help="A whole message, such as: opening hours")
    ] = []
    commands: Annotated[list[CommandTrigger], Meta(max_length=100), Hint(help="Such as /help")] = []
    events: Annotated[list[Label], Meta(max_length=100)] = []


class NodeDefinition(Config, frozen=True):
    """A node whose `config` is not yet parsed."""

    id: Label
    type: Label
    version: int = 1
    config: Any = None
    label: Any = None  # for editors, like `position`
    position: Any = None


class EdgeDefinition(Config, frozen=True):
    """A transition from a handle of the node `source` to the node `target`."""

    source: Label
    target: Label
    handle: Label = field(default=DEFAULT, name="sourceHandle")
    id: Any = None  # for editors


class FlowHeader(Config, frozen=True):
    """The fields of a definition that apply to the whole flow."""

    start: Label
    description: Annotated[str, Meta(max_length=2000)] = ""
    triggers: FlowTriggers = FlowTriggers()
    inputs: Annotated[
        list[Variable],
        Meta(max_length=200),
        Hint(help="Variables that an API call, an event or a calling flow supplies."),
    ] = []
    language: Annotated[str, Meta(pattern=LANGUAGE_PATTERN), Hint("Main language")] = "en"
    timezone: Annotated[
        TimeZoneField, Hint("Time zone", "Such as Europe/Lisbon. By default, UTC.")
    ] = TimeZoneField("UTC")
    idle: Annotated[Duration, Hint("Expire unanswered questions after", advanced=True)] = Duration(
        24 * 3600
    )
    error_text: Annotated[Text, Hint("Message after an error", advanced=True)] = Text(
        "Sorry, something went wrong. Please try again later."
    )
    invalid_text: Annotated[Text, Hint("Message after invalid answers", advanced=True)] = Text(
        "Sorry, I could not complete this. Please start again."
    )
    timeout_text: Annotated[Text, Hint("Message after a timeout", advanced=True)] = Text(
        "This has timed out. Please write again if you still need help."
    )


def parse_header(definition: dict[str, Any]) -> FlowHeader:
    """Return the header of `definition`, which must already be validated."""
    header, _ = parse_config(extract_header_fields(definition), FlowHeader)
    assert header
    return header


def extract_header_fields(definition: dict[str, Any]) -> dict[str, Any]:
    """Return `definition` without its nodes, edges, tests and the editor's comments."""
    return {
        key: value
        for key, value in definition.items()
        if key not in ("nodes", "edges", "tests", "comments")
    }
