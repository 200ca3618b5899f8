"""The node type interface: a pure function from a config and the session state to a result.

A handler has no access to the graph. It returns its exit handle or what it waits for, with the
changes and effects that it requests. The engine applies them, and they commit together.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, Generic, Literal, TypeVar

from msgspec import Struct

from zupflow.core.chat.channels import Button, Location, Media
from zupflow.core.chat.message_templates import MessageTemplate
from zupflow.core.files.records import FileId, FileReference
from zupflow.core.flows.definition import DEFAULT, ERROR, INVALID, TIMEOUT
from zupflow.core.flows.fields import Condition, Config, Text, UrlTemplate, Value
from zupflow.core.formats import escaping
from zupflow.core.formats.escaping import Escape
from zupflow.core.formats.template_meter import TemplateMeter
from zupflow.core.knowledge.records import Metadata
from zupflow.core.records import Json


class Problem(Struct, frozen=True):
    """A node's error, which templates can read as `system.error`."""

    code: str
    message: str


class Heard(Struct, frozen=True):
    """The contact sent a message or pressed one of this question's buttons."""

    text: str
    button: int | None = None  # the `number` passed to `Context.button`
    attached: str = ""  # a description of each attached file or photo
    phone_number: str = ""  # from an attached contact card
    files: tuple[FileReference, ...] = ()
    location: Location | None = None

    @property
    def variables(self) -> Json:
        """The value of `message` in templates."""
        file_ids = [file.id for file in self.files]
        return {"text": self.text, "file_ids": file_ids} if file_ids else {"text": self.text}

    @property
    def noted_text(self) -> str:
        """The text followed by the descriptions of the attachments."""
        return f"{self.text}\n{self.attached}".strip()


class TimedOut(Struct, frozen=True):
    """The wait's timeout has elapsed."""


class Finished(Struct, frozen=True):
    """A run, an HTTP call or a subflow has ended."""

    output: Any = None
    problem: Problem | None = None
    outcome: str = DEFAULT
    sources: str = ""  # the Markdown that lists the citations of an agent's `output`


class Replied(Struct, frozen=True):
    """The operator of a handoff has sent a message to the contact."""

    text: str


class HandedBack(Struct, frozen=True):
    """The operator has ended the handoff."""

    outcome: str = DEFAULT
    data: Json = {}


Event = Heard | TimedOut | Finished | Replied | HandedBack


class Say(Struct, frozen=True):
    """Sends a message to the contact."""

    text: str  # Markdown
    buttons: tuple[Button, ...] = ()
    media: Media | None = None
    input_kind: str | None = None  # the `kind` of the `input` node that asks it
    file_ids: tuple[FileId, ...] = ()
    template: MessageTemplate | None = None  # sent instead of the other fields


EMITTED_EVENT_KIND = "flow.event"
"""The kind of `Announce` that also starts flows, with a `name` and `data`."""


class Announce(Struct, frozen=True):
    """Publishes a webhook event."""

    kind: str
    data: Json = {}


class AskAgent(Struct, frozen=True):
    """Starts a run of `agent`. The node is resumed with `Finished`.

    With `output_schema`, its output fits that schema, or its problem is `invalid_output`.
    """

    agent: str
    input: str
    context: Json | None = None
    history: bool = True  # whether the run shares a session with the flow's other agents
    output_schema: Json | None = None
    output_retries: int | None = None
    file_ids: tuple[FileId, ...] = ()


class Classify(Struct, frozen=True):
    """Starts a run in which `model`, with no tools, answers `input` with one of `routes`.

    The node is resumed with `Finished`, whose output is `{"route": NAME}` as JSON.
    """

    model: str
    input: str
    routes: list[str]

    @property
    def output_schema(self) -> Json:
        """The JSON Schema of the model's answer."""
        return {
            "type": "object",
            "properties": {"route": {"type": "string", "enum": self.routes}},
            "required": ["route"],
            "additionalProperties": False,
        }


class CallTool(Struct, frozen=True):
    """Calls a tool of the app with the key `app`. The node is resumed with `Finished`."""

    app: str
    tool: str
    arguments: Json


class CallHttp(Struct, frozen=True):
    """Sends an HTTP request. The node is resumed with `Finished`."""

    method: str
    url: str
    headers: dict[str, str] = {}
    body: str = ""
    credential: str | None = None
    timeout: float = 15
    retries: int = 0
    repeatable: bool = True  # if false, it is retried only when it was provably not sent


class SearchKnowledge(Struct, frozen=True):
    """Searches `knowledge_base`. The node is resumed with `Finished`, whose output is a list."""

    knowledge_base: str
    query: str
    limit: int
    filter: Metadata = {}
    include_workspace: bool = False


Effect = Say | SearchKnowledge | Announce | AskAgent | Classify | CallTool | CallHttp
Awaited = Literal["answer", "time", "run", "http", "search", "person"]


class Wait(Struct, frozen=True):
    """Suspends the session until an event of the kind `on` arrives."""

    on: Awaited
    seconds: float | None = None  # until `TimedOut`
    memo: Any = None  # JSON that is passed back to `resume`


class Enter(Struct, frozen=True):
    """Starts the subflow with the key `flow`. The node is resumed with `Finished`."""

    flow: str
    variables: Json = {}


class Leave(Struct, frozen=True):
    """Ends the current flow with `outcome`."""

    outcome: str = DEFAULT


class LoopState(Struct, frozen=True):
    """The list that a node iterates over, and the index of the current item."""

    items: list[Any]
    index: int


class Result(Struct, frozen=True):
    """A handler's transition, state changes and effects."""

    then: str | Wait | Enter | Leave = DEFAULT  # a string is the exit handle
    changes: Mapping[Any, Any] = {}  # by `flow.name` or `contact.name`
    effects: Sequence[Effect] = ()
    note: str = ""  # for the step log
    problem: Problem | None = None  # becomes `system.error`
    loop: LoopState | None = None  # becomes `Context.loop` when the loop's body returns to the node

    @classmethod
    def failed(cls, problem: Problem, changes: Mapping[Any, Any] | None = None) -> "Result":
        """Return a result that applies `changes` and exits by the `error` handle with `problem`."""
        return cls(ERROR, changes or {}, problem=problem)


def build_changes(variable: str | None, value: Any) -> Json:
    """Return the changes that store `value` in `variable`, or none if that is not set."""
    return {variable: value} if variable else {}


class Context(Struct, frozen=True):
    """The inputs of a handler, which must not mutate `variables`.

    The rendering methods raise `TemplateError`.
    """

    variables: Json  # flow, contact, message and system
    now: datetime  # in the flow's time zone
    token: str  # identifies this visit to this node; stable across retries
    languages: Sequence[str]  # in order of preference
    meter: TemplateMeter
    node_key: str = ""  # the flow's key and the node's ID; the same in every version
    loop: LoopState | None = None
    max_choice_buttons: int = 0  # from the channel's `ChannelLimits`

    def text(self, text: Text, escape: Escape = escaping.escape_plain) -> str:
        """Render `text` in the preferred language, applying `escape` to interpolated values."""
        return text.choose(self.languages).render(self.variables, escape, self.meter)

    def chat(self, text: Text) -> str:
        """Render `text` as Markdown, with interpolated values escaped."""
        return self.text(text, escaping.escape_markdown)

    def say(self, text: Text | None) -> list[Effect]:
        """Return the effects that send `text`, or none if it is None."""
        return [Say(self.chat(text))] if text else []

    def address(self, address: UrlTemplate) -> str:
        """Render the URL `address`."""
        return address.compute(self.variables, self.meter)

    def value(self, value: Value) -> Any:
        """Evaluate the templates in `value`."""
        return value.compute(self.variables, self.meter)

    def values(self, values: Mapping[Any, Value]) -> Json:
        """Evaluate each of `values`, and return the results by name."""
        return {str(name): self.value(value) for name, value in values.items()}

    def holds(self, condition: Condition) -> bool:
        """Return whether `condition` is true."""
        return condition.is_satisfied(self.variables, self.meter)

    def button(self, label: str, number: int) -> Button:
        """Return a button with `label` that is valid only for this visit and reports `number`."""
        return Button(label, f"{self.token}:{number}")


class Reference(Struct, frozen=True):
    """An agent, model or flow that must exist when the definition is published."""

    kind: Literal["agent", "model", "knowledge base", "flow"]
    name: str
    field: str


C = TypeVar("C", bound=Config)


class NodeHandler(Generic[C]):
    """One version of one node type. It performs no I/O, and reads no clock or random source.

    If it raises `TemplateError`, the node exits by `error`, a handle that every node has.

    The builder's palette shows the node under `category`, with its `title` and the first sentence
    of its docstring. A new node has `initial_config`.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    config: type[C]
    title: ClassVar[str] = ""  # by default, derived from `name`
    category: ClassVar[str] = "Plugins"
    initial_config: ClassVar[Json] = {}
    handle_labels: ClassVar[Mapping[str, str]] = {}  # for handles whose name is not clear enough
    loop_handle: ClassVar[str | None] = None  # the handle whose path must return to the node

    def handles(self, config: C) -> Sequence[str]:
        """Return the exit handles of a node with `config`, other than `error`."""
        return (DEFAULT,)

    def list_expected_edges(self, config: C) -> Sequence[str]:
        """Return the handles, of `invalid` and `timeout`, that `check` warns of if they lack edges.

        By default that is `invalid`, and `timeout` if `config` sets one.
        """
        expected = (INVALID, TIMEOUT) if getattr(config, "timeout", None) else (INVALID,)
        return [handle for handle in self.handles(config) if handle in expected]

    def requires_contact(self, config: C) -> bool:
        """Return whether a node with `config` writes to the contact, or waits for a person."""
        return False

    def references(self, config: C) -> Iterable[Reference]:
        """Return the agents and flows that `config` refers to."""
        return ()

    def enter(self, config: C, context: Context) -> Result:
        """Return the result of entering the node."""
        raise NotImplementedError

    def resume(self, config: C, context: Context, event: Event, memo: Any) -> Result:
        """Return the result of `event` after a `Wait` or `Enter`.

        `event` is of the awaited kind, or `TimedOut`. `memo` is the value that the `Wait` stored.
        """
        raise NotImplementedError
