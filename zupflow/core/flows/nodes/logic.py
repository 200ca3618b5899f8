"""The control flow and state nodes."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from zupflow.core.chat.contacts import MAX_TAGS_PER_CONTACT
from zupflow.core.flows.definition import DEFAULT, INVALID, TIMEOUT
from zupflow.core.flows.fields import (
    MAX_DURATION_SECONDS,
    Condition,
    Config,
    DateTime,
    Duration,
    FieldError,
    Hint,
    Label,
    Outcomes,
    Text,
    Value,
    Variable,
)
from zupflow.core.flows.handlers import (
    EMITTED_EVENT_KIND,
    Announce,
    Context,
    Enter,
    Event,
    Finished,
    Leave,
    NodeHandler,
    Problem,
    Reference,
    Result,
    Wait,
    build_changes,
)
from zupflow.core.records import Json, Key


class BranchCase(Config, frozen=True):
    when: Annotated[Condition, Hint("If")]
    handle: Annotated[Label, Hint("Exit name")]


class BranchConfig(Config, frozen=True):
    cases: Annotated[list[BranchCase], Meta(min_length=1, max_length=100)]


class BranchNode(NodeHandler[BranchConfig]):
    """Takes the first exit whose condition is true."""

    name, config = "branch", BranchConfig
    title, category = "Condition", "Logic"
    initial_config: ClassVar[Json] = {"cases": [{"handle": "yes"}]}

    def handles(self, config: BranchConfig) -> Sequence[str]:
        return [DEFAULT, *(case.handle for case in config.cases)]

    def enter(self, config: BranchConfig, context: Context) -> Result:
        case = next((case for case in config.cases if context.holds(case.when)), None)
        return Result(case.handle, note=case.when.source) if case else Result()


class AssignConfig(Config, frozen=True):
    values: Annotated[dict[Variable, Value], Hint("Variables")]


class AssignNode(NodeHandler[AssignConfig]):
    """Sets variables. Every value is computed from the state before the node."""

    name, config = "assign", AssignConfig
    title, category = "Set variables", "Logic"

    def enter(self, config: AssignConfig, context: Context) -> Result:
        return Result(changes=context.values(config.values))


class TagConfig(Config, frozen=True):
    add: Annotated[list[Text], Meta(max_length=MAX_TAGS_PER_CONTACT), Hint("Tags to add")] = []
    remove: Annotated[
        list[Text], Meta(max_length=MAX_TAGS_PER_CONTACT), Hint("Tags to remove")
    ] = []

    def faults(self) -> Iterator[FieldError]:
        if not (self.add or self.remove):
            yield "add", "Name a tag to add or to remove."


class SetTagNode(NodeHandler[TagConfig]):
    """Adds and removes contact tags."""

    name, config = "set_tag", TagConfig
    title, category = "Tag contact", "Chat"

    def requires_contact(self, config: TagConfig) -> bool:
        return True

    def enter(self, config: TagConfig, context: Context) -> Result:
        def render_tags(tags: list[Text]) -> set[str]:
            return {context.text(tag).strip()[:100] for tag in tags} - {""}

        current_tags = {*context.variables["contact"].get("tags", ())}
        tags = sorted((current_tags - render_tags(config.remove)) | render_tags(config.add))
        if len(tags) > MAX_TAGS_PER_CONTACT:
            problem = Problem(
                "too_many_tags",
                f"The contact would have {len(tags)} tags, over the limit of "
                f"{MAX_TAGS_PER_CONTACT}.",
            )
            return Result.failed(problem)
        return Result(changes={"contact.tags": tags})


class DelayConfig(Config, frozen=True):
    duration: Annotated[Text | None, Hint(help="Such as 30s, 10 minutes or 2 days.")] = None
    until: Annotated[Text | None, Hint("Or until", "Such as 2030-01-31 09:00.")] = None

    def faults(self) -> Iterator[FieldError]:
        if bool(self.duration) == bool(self.until):
            yield "duration", "Give either duration or until."
        for name, parse in (("duration", Duration.parse), ("until", DateTime.parse)):
            try:
                if (text := getattr(self, name)) and not text.versions()[0].names:
                    parse(text.versions()[0].render({}))
            except ValueError as error:
                yield name, str(error)


class DelayNode(NodeHandler[DelayConfig]):
    """Waits for a duration or until a date and time."""

    name, config = "delay", DelayConfig
    title, category = "Wait", "Logic"
    initial_config: ClassVar[Json] = {"duration": "10s"}

    def enter(self, config: DelayConfig, context: Context) -> Result:
        text = context.text(config.duration or config.until or Text(""))
        try:
            seconds = (
                Duration.parse(text)
                if config.duration
                else _compute_seconds_until(text, context.now)
            )
        except ValueError as error:
            return Result.failed(Problem("bad_time", f"Cannot wait for `{text[:50]}`. {error}"))
        return Result(Wait("time", float(seconds)), note=text) if seconds > 0 else Result()

    def resume(self, config: DelayConfig, context: Context, event: Event, memo: Any) -> Result:
        return Result()


def _compute_seconds_until(text: str, now: datetime) -> float:
    seconds = DateTime(text).timestamp(now.tzinfo) - now.timestamp()
    if seconds > MAX_DURATION_SECONDS:
        raise ValueError("It is more than a year away.")
    return seconds


class SubflowConfig(Config, frozen=True):
    flow: Annotated[Key, Hint(picker="flow")]
    input: Annotated[dict[str, Value], Hint("Variables to pass")] = {}
    variable: Annotated[Variable | None, Hint("Save its variables in")] = None
    outcomes: Outcomes = []


class SubflowNode(NodeHandler[SubflowConfig]):
    """Runs another flow and exits by its outcome."""

    name, config = "subflow", SubflowConfig
    title, category = "Subflow", "Logic"

    def handles(self, config: SubflowConfig) -> Sequence[str]:
        return [DEFAULT, *config.outcomes, INVALID, TIMEOUT]

    def list_expected_edges(self, config: SubflowConfig) -> Sequence[str]:
        return ()  # The subflow's own check reports its missing edges.

    def references(self, config: SubflowConfig) -> list[Reference]:
        return [Reference("flow", config.flow, "flow")]

    def enter(self, config: SubflowConfig, context: Context) -> Result:
        return Result(Enter(config.flow, context.values(config.input)))

    def resume(self, config: SubflowConfig, context: Context, event: Event, memo: Any) -> Result:
        assert isinstance(event, Finished)
        if event.problem:
            return Result.failed(event.problem)
        handle = event.outcome if event.outcome in self.handles(config) else DEFAULT
        return Result(handle, build_changes(config.variable, event.output))


class EventConfig(Config, frozen=True):
    name: Annotated[Label, Hint("Event name")]
    data: dict[str, Value] = {}


class EmitEventNode(NodeHandler[EventConfig]):
    """Emits a named event to webhooks and to the flows that it triggers."""

    name, config = "emit_event", EventConfig
    title, category = "Emit event", "Integrations"

    def enter(self, config: EventConfig, context: Context) -> Result:
        event = {"name": config.name, "data": context.values(config.data)}
        return Result(effects=[Announce(EMITTED_EVENT_KIND, event)], note=config.name)


class EndConfig(Config, frozen=True):
    text: Annotated[Text | None, Hint("Closing message")] = None
    outcome: Annotated[Label, Hint(help="Recorded on the session.")] = DEFAULT


class EndNode(NodeHandler[EndConfig]):
    """Ends the flow with an outcome and an optional message."""

    name, config = "end", EndConfig
    title, category = "End", "Logic"

    def handles(self, config: EndConfig) -> Sequence[str]:
        return ()

    def requires_contact(self, config: EndConfig) -> bool:
        return config.text is not None

    def enter(self, config: EndConfig, context: Context) -> Result:
        return Result(Leave(config.outcome), effects=context.say(config.text))
