"""Flow test scripts: simulated conversations with expectations."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from zupflow.core.flows.fields import Config, DateTime, FieldError, Variable, parse_config
from zupflow.core.flows.programs import FlowProgram
from zupflow.core.flows.sessions import FlowSessionStatus
from zupflow.core.flows.simulation import FlowSimulation, SimulationTurn, UnexpectedTurnError
from zupflow.core.formats import json_codec
from zupflow.core.formats.escaping import unescape_markdown

MAX_INLINE_TESTS = 50
_DEFAULT_START_TIME = DateTime("2030-01-07 09:00")  # a Monday


class ScriptStep(SimulationTurn, frozen=True):
    """A turn, or one expectation."""

    expect: str | None = None
    expect_nothing: bool | None = None
    expect_buttons: list[str] | None = None
    expect_state: dict[Variable, Any] | None = None
    expect_event: str | None = None
    expect_status: FlowSessionStatus | None = None

    def faults(self) -> Iterator[FieldError]:
        yield from super().faults()
        if self.expect_state == {} or (self.expect is not None and not self.expect.strip()):
            yield (
                "expect" if self.expect_state is None else "expect_state",
                "Name what is expected.",
            )


class ScriptCase(Config, frozen=True):
    """One test: its initial state and its steps."""

    name: str
    steps: Annotated[list[ScriptStep], Meta(min_length=1)]
    contact: dict[str, Any] = {}
    variables: dict[str, Any] = {}
    now: DateTime = _DEFAULT_START_TIME

    def faults(self) -> Iterator[FieldError]:
        if all(step.is_turn for step in self.steps):
            yield "steps", "Add an `expect` step, or the test checks nothing."


class FlowTestScript(Config, frozen=True):
    """The content of a test script file."""

    tests: Annotated[list[ScriptCase], Meta(min_length=1)]
    flow: str | None = None  # the flow's file, relative to the script's directory


class InlineTests(Config, frozen=True):
    """The tests that a definition contains."""

    tests: Annotated[list[ScriptCase], Meta(max_length=MAX_INLINE_TESTS)] = []


class FlowTestResult(Struct):
    name: str
    passed: bool
    step: int | None = None  # the index of the step that failed
    error: str | None = None


class ScriptCaseRunner:
    """Runs one `ScriptCase` against a simulation of `program`."""

    def __init__(self, program: FlowProgram, case: ScriptCase) -> None:
        now = case.now.timestamp(program.root.header.timezone.info)
        self.simulation = FlowSimulation(program, now, case.contact, case.variables)
        self._case = case
        # earlier messages precede the last turn or are already matched
        self._next_message_index = 0

    def run_case(self) -> tuple[int, str] | None:
        """Return the index and error message of the first failing step, or None if all pass."""
        simulation = self.simulation
        for index, step in enumerate(self._case.steps):
            try:
                if step.is_turn:
                    self._next_message_index = len(simulation.messages)
                    simulation.apply_turn(step)
                elif mismatch := self._check_expectation(step):
                    return index, f"{mismatch} Now {simulation.state_description}."
            except UnexpectedTurnError as error:
                return index, str(error)
        expects_failure = any(step.expect_status == "failed" for step in self._case.steps)
        failures = [
            event.data["error"]
            for event in simulation.webhook_events
            if event.kind == "flow.failed"
        ]
        if failures and not expects_failure:
            error_message = (
                f"A session failed ({failures[0].message}). "
                f"In the end {simulation.state_description}."
            )
            return len(self._case.steps) - 1, error_message
        return None

    def _check_expectation(self, step: ScriptStep) -> str | None:
        simulation = self.simulation
        if not simulation.session:
            simulation.start_flow()
        assert simulation.session
        if step.expect is not None or step.expect_nothing is not None:
            return self._check_message_expectation(step)
        if step.expect_buttons is not None:
            buttons = next(
                (
                    message.buttons
                    for message in reversed(simulation.messages)
                    if message.role == "flow"
                ),
                [],
            )
            return _describe_mismatch("The buttons are", buttons, step.expect_buttons)
        if step.expect_event is not None:
            events = [event.data.get("name", event.kind) for event in simulation.webhook_events]
            return None if step.expect_event in events else f"The events are {', '.join(events)}."
        if step.expect_status:
            return _describe_mismatch(
                "The status is", simulation.session.status, step.expect_status
            )
        state = {
            "flow": simulation.session.frames[-1].variables,
            "contact": simulation.environment.contact,
        }
        for path, expected in (step.expect_state or {}).items():
            namespace, _, name = path.partition(".")
            if mismatch := _describe_mismatch(f"{path} is", state[namespace].get(name), expected):
                return mismatch
        return None

    def _check_message_expectation(self, step: ScriptStep) -> str | None:
        messages = list(enumerate(self.simulation.messages))[self._next_message_index :]
        unread_texts = {
            index: unescape_markdown(message.text)
            for index, message in messages
            if message.role != "contact"
        }
        actual_text = json_codec.encode([*unread_texts.values()]) if unread_texts else "nothing"
        if step.expect is None:
            return (
                None
                if step.expect_nothing != bool(unread_texts)
                else f"The flow said {actual_text}."
            )
        for index, text in unread_texts.items():
            if step.expect.strip() in text:
                self._next_message_index = index + 1
                return None
        return f"Expected {json_codec.encode(step.expect)}, and the flow said {actual_text}."


def parse_inline_tests(program: FlowProgram) -> list[ScriptCase]:
    """Return the `tests` of the validated top-level definition of `program`."""
    inline_tests, _ = parse_config(
        {"tests": program.root.source.definition.get("tests")}, InlineTests
    )
    assert inline_tests
    return inline_tests.tests


def run_inline_tests(program: FlowProgram) -> list[FlowTestResult]:
    """Run the tests of `parse_inline_tests`, and return their results in order."""
    return [
        FlowTestResult(case.name, False, *failure)
        if (failure := ScriptCaseRunner(program, case).run_case())
        else FlowTestResult(case.name, True)
        for case in parse_inline_tests(program)
    ]


def _describe_mismatch(subject: str, actual: object, expected: object) -> str | None:
    is_equal = actual == expected and isinstance(actual, bool) == isinstance(expected, bool)
    return (
        None
        if is_equal
        else f"{subject} {json_codec.encode(actual)}, not {json_codec.encode(expected)}."
    )
