"""The `agent` and `handoff` nodes, which delegate the conversation to an agent or operator."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from msgspec import Meta

from zupflow.core import limits
from zupflow.core.agents.output_schemas import check_output
from zupflow.core.files.records import FileId
from zupflow.core.flows.attachments import get_message_file_ids, render_file_ids
from zupflow.core.flows.definition import DEFAULT, INVALID, TIMEOUT
from zupflow.core.flows.fields import (
    Config,
    Duration,
    FieldError,
    Hint,
    JsonSchema,
    Outcomes,
    Text,
    Value,
    Variable,
)
from zupflow.core.flows.handlers import (
    Announce,
    AskAgent,
    Context,
    Effect,
    Event,
    Finished,
    HandedBack,
    Heard,
    NodeHandler,
    Problem,
    Reference,
    Replied,
    Result,
    Say,
    Wait,
    build_changes,
)
from zupflow.core.formats import json_codec
from zupflow.core.records import Name

_NO_TEXT = "[No text]"
_HAND_BACK_PATTERN = re.compile(r"\[\[ ?done(?: ?:([^\[\]]{1,102}))? ?\]\]", re.IGNORECASE)


class AgentConfig(Config, frozen=True):
    agent: Annotated[Name, Hint(picker="agent")]  # its id or its name
    input: Annotated[Text, Hint("Task")] = Text("{{ message.text }}")
    files: Annotated[
        Text | None,
        Hint(help="Text that contains file ids. By default, the latest message's.", advanced=True),
    ] = None
    context: Annotated[dict[str, Value], Hint(advanced=True)] = {}
    history: Annotated[bool, Hint("Share history with the flow's agents", advanced=True)] = True
    variable: Annotated[Variable | None, Hint("Save the answer in")] = None
    send: Annotated[
        bool | None, Hint("Send the answer", "By default, unless it is saved.", advanced=True)
    ] = None
    schema: Annotated[JsonSchema | None, Hint("JSON Schema", advanced=True)] = None
    retries: Annotated[int, Meta(ge=0, le=5), Hint(advanced=True)] = 1
    converse: Annotated[bool, Hint("Keep talking until the agent is done")] = False
    outcomes: Annotated[Outcomes, Hint(shown_if=("converse", True))] = []
    max_turns: Annotated[int, Meta(ge=1, le=200), Hint(shown_if=("converse", True))] = 20
    timeout: Annotated[Duration | None, Hint(shown_if=("converse", True))] = None

    @property
    def sends_answer(self) -> bool:
        """Whether the contact gets the answer. By default, only an answer that is not stored."""
        return not self.variable if self.send is None else self.send

    def faults(self) -> Iterator[FieldError]:
        if self.schema and (self.converse or self.send or not self.variable):
            yield (
                "schema",
                "`schema` requires `variable`, and cannot be combined with `send` or `converse`.",
            )
        for name in ("outcomes", "timeout"):
            if getattr(self, name) and not self.converse:
                yield name, "This applies only with `converse: true`."


class AgentNode(NodeHandler[AgentConfig]):
    """Runs an agent. The memo counts the runs started, which share one history."""

    name, config = "agent", AgentConfig
    title, category = "Agent", "AI"

    def handles(self, config: AgentConfig) -> Sequence[str]:
        if config.converse:
            return [DEFAULT, *config.outcomes, INVALID, TIMEOUT]
        return [DEFAULT, INVALID] if config.schema else [DEFAULT]

    def requires_contact(self, config: AgentConfig) -> bool:
        return config.converse or config.sends_answer

    def references(self, config: AgentConfig) -> list[Reference]:
        return [Reference("agent", config.agent, "agent")]

    def enter(self, config: AgentConfig, context: Context) -> Result:
        prompt = context.text(config.input).strip()
        file_ids = (
            render_file_ids(context, config.files)
            if config.files
            else get_message_file_ids(context)
        )
        if file_ids and not prompt:
            prompt = _NO_TEXT
        if config.converse and not prompt:
            prompt = "Greet the person, and ask how you can help."
        if not prompt:
            return Result.failed(
                Problem("empty_input", "The agent's input is empty after rendering.")
            )
        return _request_agent_run(
            config,
            context,
            "\n\n".join(filter(None, (prompt, _build_instructions(config)))),
            0,
            file_ids,
        )

    def resume(self, config: AgentConfig, context: Context, event: Event, memo: Any) -> Result:
        if isinstance(event, Heard):
            return _request_agent_run(
                config,
                context,
                event.noted_text.strip() or _NO_TEXT,
                memo,
                get_message_file_ids(context),
            )
        if not isinstance(event, Finished):
            return Result(TIMEOUT)
        if problem := event.problem:
            if config.schema and problem.code == "invalid_output":
                return Result(INVALID, problem=Problem("invalid_answer", problem.message))
            return Result.failed(problem)
        if config.schema:
            return _read_agent_output(config, config.schema, event.output)
        if config.converse:
            return _handle_conversation_reply(config, event, memo)
        return Result(
            DEFAULT,
            build_changes(config.variable, event.output),
            [Say(event.output + event.sources)] if config.sends_answer else [],
        )


def _build_instructions(config: AgentConfig) -> str:
    if not config.converse:
        return ""
    outcome_instructions = "".join(
        f", or with [[done: {name}]] if that fits better" for name in config.outcomes
    )
    return (
        "Your replies go to the person. "
        f"When you have finished, end with [[done]]{outcome_instructions}."
    )


def _request_agent_run(
    config: AgentConfig,
    context: Context,
    text: str,
    run_count: int,
    file_ids: tuple[FileId, ...] = (),
) -> Result:
    context_values = context.values(config.context)
    if json_codec.measure_size(context_values) > limits.MAX_CONTEXT_BYTES:
        return Result.failed(
            Problem(
                "too_large", f"`context` exceeds the limit of {limits.MAX_CONTEXT_BYTES} bytes."
            )
        )
    schema, retries = (config.schema.source, config.retries) if config.schema else (None, None)
    effect = AskAgent(
        config.agent, text, context_values or None, config.history, schema, retries, file_ids
    )
    return Result(Wait("run", memo=run_count + 1), effects=[effect], note=config.agent)


def _read_agent_output(config: AgentConfig, schema: JsonSchema, output: str) -> Result:
    # A run that an earlier release started has not been validated.
    checked = check_output(schema.find_error, output)
    if checked.error:
        return Result(INVALID, problem=Problem("invalid_answer", checked.error))
    return Result(changes=build_changes(config.variable, checked.value))


def _handle_conversation_reply(config: AgentConfig, event: Finished, run_count: int) -> Result:
    text = _HAND_BACK_PATTERN.sub("", event.output).strip()
    changes, effects = build_changes(config.variable, text), [Say(text + event.sources)]
    if hand_back_match := _HAND_BACK_PATTERN.search(event.output):
        requested_outcome = (hand_back_match[1] or "").strip().casefold()
        handle = next(
            (outcome for outcome in config.outcomes if outcome.casefold() == requested_outcome),
            DEFAULT,
        )
        return Result(handle, changes, effects)
    if run_count >= config.max_turns:
        note = f"The agent did not hand back within max_turns ({config.max_turns})."
        return Result(INVALID, changes, effects, note)
    return Result(Wait("answer", config.timeout, run_count), effects=effects)


class HandoffConfig(Config, frozen=True):
    text: Annotated[Text | None, Hint("Message to the contact")] = None
    note: Annotated[Text | None, Hint("Note for the operator")] = None
    queue: Name | None = None
    timeout: Duration = Duration(24 * 3600)
    outcomes: Annotated[Outcomes, Hint(help="The operator chooses one of these exits.")] = []
    variable: Annotated[Variable | None, Hint("Save the operator's data in", advanced=True)] = None


class HandoffNode(NodeHandler[HandoffConfig]):
    """Waits for an operator. Operator replies restart the timeout; contact messages do not."""

    name, config = "handoff", HandoffConfig
    title, category = "Hand off", "Chat"

    def handles(self, config: HandoffConfig) -> Sequence[str]:
        return [DEFAULT, *config.outcomes, TIMEOUT]

    def requires_contact(self, config: HandoffConfig) -> bool:
        return True

    def enter(self, config: HandoffConfig, context: Context) -> Result:
        note = context.text(config.note) if config.note else ""
        request = {"queue": config.queue, "note": note, "outcomes": config.outcomes}
        effects = [*context.say(config.text), Announce("handoff.requested", request)]
        return _wait_for_operator(context, {"request": request}, config.timeout, effects, note)

    def resume(self, config: HandoffConfig, context: Context, event: Event, memo: Any) -> Result:
        if isinstance(event, Heard):
            remaining_seconds = max(0, memo["until"] - context.now.timestamp())
            webhook_event = Announce(
                "handoff.message", event.variables | {"text": event.noted_text}
            )
            return _wait_for_operator(
                context, memo, remaining_seconds, [webhook_event], f"Contact: {event.noted_text}"
            )
        if isinstance(event, Replied):
            return _wait_for_operator(context, memo, config.timeout, [], f"Person: {event.text}")
        if not isinstance(event, HandedBack):
            return Result(TIMEOUT, effects=[Announce("handoff.ended", {"outcome": TIMEOUT})])
        handle = event.outcome if event.outcome in config.outcomes else DEFAULT
        changes = build_changes(config.variable, event.data)
        return Result(handle, changes, [Announce("handoff.ended", {"outcome": handle})])


def _wait_for_operator(
    context: Context, memo: Any, seconds: float, effects: list[Effect], note: str
) -> Result:
    memo = memo | {"until": context.now.timestamp() + seconds}
    return Result(Wait("person", seconds, memo), effects=effects, note=note)
