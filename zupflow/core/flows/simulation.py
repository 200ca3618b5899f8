"""Simulates a conversation with a flow, using the real engine, a virtual clock and no server.

The caller supplies the responses of agents, tools, HTTP servers and operators.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs
from msgspec.structs import replace

from zupflow.core.agents.output_schemas import check_output
from zupflow.core.chat.channels import Media
from zupflow.core.chat.routing import parse_command
from zupflow.core.errors import ValidationError
from zupflow.core.files.media_types import detect_media_type
from zupflow.core.files.records import FileId, FileReference
from zupflow.core.flows import dispatching, fields
from zupflow.core.flows.definition import DEFAULT
from zupflow.core.flows.dispatching import FlowDispatcher
from zupflow.core.flows.environment import FlowEnvironment
from zupflow.core.flows.fields import Config, Duration, FieldError
from zupflow.core.flows.handlers import (
    Announce,
    AskAgent,
    Awaited,
    CallHttp,
    CallTool,
    Classify,
    Finished,
    HandedBack,
    Heard,
    Problem,
    Replied,
    Say,
    SearchKnowledge,
    TimedOut,
)
from zupflow.core.flows.nodes.calls import parse_json_or_text
from zupflow.core.flows.programs import FlowProgram
from zupflow.core.flows.records import MAX_VARIABLES_BYTES, FlowSession, check_size
from zupflow.core.flows.sessions import FlowSessionState, Step
from zupflow.core.formats import json_codec
from zupflow.core.formats.escaping import unescape_markdown
from zupflow.core.formats.schemas import Schema
from zupflow.core.formats.template_meter import TemplateMeter, format_value
from zupflow.core.records import ApiInput, Json

MAX_PREVIEW_TURNS = 200
_MAX_STEPS = 20_000
_MAX_MESSAGES = 1000
_SIMULATED_FILE_ID = FileId("file_" + "0" * 26)


class UnexpectedTurnError(Exception):
    """The turn does not match what the flow is waiting for."""


class SimulatedToolResult(Config, frozen=True):
    result: Any = ""
    name: str | None = None  # If set, `name` and `arguments` must equal those of the call.
    arguments: Any = None


class SimulatedHttpResponse(Config, frozen=True):
    shorthand = "status"

    status: int = 200
    body: Any = ""
    url: str | None = None  # If set, `url` and `json` must equal those of the request.
    json: Any = None


class SimulatedHandBack(Config, frozen=True):
    shorthand = "outcome"

    outcome: str = DEFAULT
    data: dict[str, Any] = {}


class SimulationTurn(Config, frozen=True):
    """One input to the simulation. Exactly one field is set."""

    say: str | None = None
    press: str | None = None  # the newest button with this label
    upload: str | None = None  # the name of a file that the contact sends
    wait: Duration | None = None
    agent: Any = None
    route: str | None = None  # the model's choice
    passages: Any = None  # one or a list, each a text or the fields of a passage
    tool: SimulatedToolResult | None = None
    http: SimulatedHttpResponse | None = None
    fail: str | None = None  # the agent, tool or HTTP call fails with this message
    reply: str | None = None
    hand_back: SimulatedHandBack | None = None

    @property
    def is_turn(self) -> bool:
        """Whether an input field is set, as opposed to a subclass's expectation."""
        return any(getattr(self, name) is not None for name in SimulationTurn.__struct_fields__)

    def faults(self) -> Iterator[FieldError]:
        field_names = self.__struct_fields__
        provided_fields = [name for name in field_names if getattr(self, name) is not None]
        if len(provided_fields) != 1:
            yield (
                provided_fields[1] if provided_fields else "say",
                f"Give each step one of {', '.join(field_names)}.",
            )


def _build_message(turn: SimulationTurn) -> Heard:
    if turn.upload is None:
        return Heard(turn.say or "")
    content_type = detect_media_type(b"", "", turn.upload)
    return Heard("", files=(FileReference(_SIMULATED_FILE_ID, turn.upload, content_type, 1),))


class SimulatedMessage(Struct, omit_defaults=True):
    role: Literal["contact", "flow", "person"]
    text: str  # Markdown, unless the contact wrote it
    buttons: list[str] = []
    media: Media | None = None
    links: dict[str, str] = {}  # the URLs of link buttons, by label
    input_kind: str | None = None  # the `kind` of the `input` node that asks it


class FlowSimulation:
    """A simulated conversation. The flow starts with the first `say` turn or with `start_flow`."""

    def __init__(self, program: FlowProgram, now: float, contact: Json, variables: Json) -> None:
        default_contact = {"id": "contact_test", "name": "", "language": "", "tags": []}
        system = {"channel": "test", "conversation_id": "conv_test", "user": "test"}
        self.environment = FlowEnvironment(
            now, default_contact | contact, system | {"workspace_id": "ws_test"}
        )
        self.environment.contact["language"] = format_value(self.environment.contact["language"])
        self.session: FlowSessionState | None = None
        self.messages: list[SimulatedMessage] = []
        self.steps: list[Step] = []
        self.webhook_events: list[Announce] = []
        self.pending_call: AskAgent | Classify | SearchKnowledge | CallTool | CallHttp | None = None
        self._program = program
        self._variables = variables
        self._session_count = 0
        self._dispatcher = FlowDispatcher([], {}, self.environment)
        self._button_values: dict[str, str] = {}
        self._queued_inputs: list[Heard | str] = []  # contact input received while the flow is busy

    def start_flow(self) -> None:
        """Start a session without a triggering message, as the API does."""
        self._start_session("api")
        self._collect_effects()

    def apply_turn(self, turn: SimulationTurn) -> None:
        """Apply `turn` and run until the flow waits or ends. Raises `UnexpectedTurnError`."""
        if not self.session and (turn.say is None or parse_command(turn.say)):
            self.start_flow()
        if turn.say is not None or turn.press is not None or turn.upload is not None:
            self._enqueue_input(turn)
        elif turn.wait:
            self._advance_clock(self.environment.now + turn.wait)
        elif turn.reply is not None:
            self._dispatcher.resume_session(
                self._find_waiting_session("person"), Replied(turn.reply)
            )
            self.messages.append(SimulatedMessage("person", turn.reply))
        elif hand_back := turn.hand_back:
            self._dispatcher.resume_session(
                self._find_waiting_session("person"), HandedBack(hand_back.outcome, hand_back.data)
            )
        elif self._retry_agent_call(turn):
            return
        else:
            self._dispatcher.resume_session(
                self._find_waiting_session("run", "http", "search"), self._build_call_result(turn)
            )
        self._collect_effects()

    @property
    def state_description(self) -> str:
        """The session's current node and status, for error messages."""
        session = self.session
        assert session
        node_id, error_suffix = (
            session.frames[-1].node,
            f" ({session.error.message})" if session.error else "",
        )
        if session.waiting:
            return f"the flow waits for {session.waiting.on} at `{node_id}`"
        return f"the session is {session.status} at `{node_id}`{error_suffix}"

    def _enqueue_input(self, turn: SimulationTurn) -> None:
        if turn.press is not None and turn.press not in self._button_values:
            raise UnexpectedTurnError(
                f"No button is labelled `{turn.press}`, and {self.state_description}."
            )
        self.messages.append(
            SimulatedMessage("contact", turn.press or turn.say or turn.upload or "")
        )
        if parse_command(turn.say or ""):
            for session in self._dispatcher.sessions:
                self._dispatcher.cancel_session(session, dispatching.STOP_REQUESTED_REASON)
        else:
            self._queued_inputs.append(
                self._button_values[turn.press] if turn.press else _build_message(turn)
            )

    def _handle_message(self, message: Heard) -> None:
        """Route `message` as a connection does whose default flow is this one."""
        sessions = self._dispatcher.sessions
        if trigger_match := dispatching.match_trigger(
            [self._program], self._program, sessions, message.text
        ):
            self._start_session(trigger_match[1], message)
        else:
            self._dispatcher.handle_message(message)

    def _start_session(self, trigger: str, message: Heard | None = None) -> None:
        self._session_count += 1
        variables = self._variables if self._session_count == 1 else {}
        self._dispatcher.start_session(
            self._program, f"fs_test{self._session_count}", trigger, variables, message
        )

    def _advance_clock(self, until: float) -> None:
        while (
            due_at := dispatching.get_next_deadline(self._dispatcher.sessions)
        ) and due_at <= until:
            self.environment.now = due_at
            self._dispatcher.fire_next_timer()
            self._collect_effects()
        self.environment.now = until

    def _find_waiting_session(self, *kinds: Awaited) -> FlowSessionState:
        for session in reversed(self._dispatcher.sessions):
            if session.is_waiting_for(*kinds):
                return session
        raise UnexpectedTurnError(f"Nothing waits for this: {self.state_description}.")

    def _retry_agent_call(self, turn: SimulationTurn) -> bool:
        """Return whether a run would ask again after the answer in `turn`, and count that retry."""
        call = self.pending_call
        if not isinstance(call, AskAgent) or not call.output_retries or turn.agent is None:
            return False
        schema = Schema(call.output_schema or {})
        if not check_output(schema.find_error, format_value(turn.agent)).error:
            return False
        self.pending_call = replace(call, output_retries=call.output_retries - 1)
        return True

    def _build_call_result(self, turn: SimulationTurn) -> Finished:
        pending_call = self.pending_call
        if turn.fail is not None:
            return Finished(problem=Problem("failed", turn.fail))
        if isinstance(pending_call, AskAgent) and turn.agent is not None:
            return Finished(format_value(turn.agent))
        if isinstance(pending_call, Classify) and turn.route is not None:
            return Finished(json_codec.encode({"route": turn.route}))
        if isinstance(pending_call, SearchKnowledge) and turn.passages is not None:
            items = turn.passages if isinstance(turn.passages, list) else [turn.passages]
            return Finished([item if isinstance(item, dict) else {"text": item} for item in items])
        if isinstance(pending_call, CallTool) and turn.tool:
            _check_equal("called", pending_call.tool, turn.tool.name)
            _check_equal("passed", pending_call.arguments, turn.tool.arguments)
            return Finished(format_value(turn.tool.result))
        if isinstance(pending_call, CallHttp) and turn.http:
            _check_equal("called", pending_call.url, turn.http.url)
            if turn.http.json is not None:
                _check_equal("sent", parse_json_or_text(pending_call.body), turn.http.json)
            return Finished({"status": turn.http.status, "body": turn.http.body})
        raise UnexpectedTurnError(
            f"Answer with `{_CALL_KINDS[type(pending_call)]}`: {self.state_description}."
        )

    def _skip_loop_pauses(self) -> None:
        dispatcher = self._dispatcher
        while paused := [s for s in dispatcher.sessions if s.waiting and s.waiting.is_loop_pause]:
            self.environment.meter = TemplateMeter()
            dispatcher.resume_session(paused[0], TimedOut())

    def _collect_effects(self) -> None:
        dispatcher = self._dispatcher
        self._skip_loop_pauses()
        while self._queued_inputs and not dispatching.is_busy(dispatcher.sessions):
            queued_input = self._queued_inputs.pop(0)
            if isinstance(queued_input, str):
                dispatcher.handle_button_press(queued_input)
            else:
                self._handle_message(queued_input)
            self._skip_loop_pauses()
        for executor in dispatcher.executors:
            self.session = executor.session
            self.steps += executor.steps
            for effect in (pending_effect.effect for pending_effect in executor.pending_effects):
                if isinstance(effect, Say):
                    self._button_values |= {
                        button.label: button.value for button in effect.buttons if button.value
                    }
                    labels = [button.label for button in effect.buttons]
                    links = {button.label: button.url for button in effect.buttons if button.url}
                    self.messages.append(
                        SimulatedMessage(
                            "flow",
                            effect.text + "\n[File]" * len(effect.file_ids),
                            labels,
                            effect.media,
                            links,
                            effect.input_kind,
                        )
                    )
                elif isinstance(effect, Announce):
                    self.webhook_events.append(effect)
                else:
                    self.pending_call = effect
        dispatcher.executors.clear()
        if not any(
            session.is_waiting_for("run", "http", "search") for session in dispatcher.sessions
        ):
            self.pending_call = None
        self.environment.meter = TemplateMeter()  # A server also has one meter per commit.
        if len(self.steps) > _MAX_STEPS or len(self.messages) > _MAX_MESSAGES:
            raise UnexpectedTurnError(
                f"The conversation is too long to simulate: it exceeds {_MAX_STEPS} steps or "
                f"{_MAX_MESSAGES} messages."
            )


_CALL_KINDS: dict[type, str] = {
    AskAgent: "agent",
    Classify: "route",
    SearchKnowledge: "passages",
    CallTool: "tool",
    CallHttp: "http",
}


def _check_equal(verb: str, actual: object, expected: object) -> None:
    if expected is not None and actual != expected:
        raise UnexpectedTurnError(
            f"The flow {verb} {json_codec.encode(actual)}, not {json_codec.encode(expected)}."
        )


class NewPreview(ApiInput):
    """The whole conversation so far. Each request replays it from the start."""

    turns: Annotated[list[Json], Meta(max_length=MAX_PREVIEW_TURNS)] = []
    contact: Json = {}
    variables: Json = {}
    now: Annotated[datetime, Meta(tz=True)] | None = None

    def __post_init__(self) -> None:
        if self.now and not 1970 <= self.now.year <= 3000:
            raise ValidationError.from_field("now", "Use a time between the years 1970 and 3000.")


class Preview(Struct):
    lines: list[SimulatedMessage]
    steps: list[Step]
    session: FlowSession
    pending: Json | None  # the call to answer next. Its `kind` names the turn that answers it.
    node: str  # the current node of the top-level flow
    test_steps: list[Json]  # the steps of a test that expects this conversation


def run_preview(program: FlowProgram, request: NewPreview, now: float) -> Preview:
    """Simulate the turns of `request` on `program`, starting at `request.now` or else `now`.

    Raises:
        ValidationError: The request is too large, or a turn is invalid or unexpected.
    """
    check_size(
        "turns", [request.turns, request.contact, request.variables], 4 * MAX_VARIABLES_BYTES
    )
    simulation = FlowSimulation(
        program, request.now.timestamp() if request.now else now, request.contact, request.variables
    )
    test_steps: list[Json] = []
    for index, raw_turn in enumerate(request.turns):
        turn, errors = fields.parse_config(raw_turn, SimulationTurn, f"turns[{index}]")
        if not turn:
            raise ValidationError.from_field(*errors[0])
        message_count = len(simulation.messages)
        try:
            simulation.apply_turn(turn)
        except UnexpectedTurnError as error:
            raise ValidationError.from_field(f"turns[{index}]", str(error)) from None
        test_steps += [raw_turn, *_build_expectations(simulation.messages[message_count:])]
    if not simulation.session:
        simulation.start_flow()
        test_steps = _build_expectations(simulation.messages)
    assert simulation.session
    pending_call = simulation.pending_call
    pending = (
        {"kind": _CALL_KINDS[type(pending_call)], **structs.asdict(pending_call)}
        if pending_call
        else None
    )
    session = FlowSession.from_state(simulation.session, "conv_test", "contact_test")
    test_steps.append({"expect_status": session.status})
    node_id = simulation.session.frames[0].node
    return Preview(simulation.messages, simulation.steps, session, pending, node_id, test_steps)


def _build_expectations(messages: list[SimulatedMessage]) -> list[Json]:
    """Return the test steps that expect the flow's `messages` after one turn."""
    replies = [message for message in messages if message.role == "flow"]
    steps: list[Json] = [
        {"expect": text} for reply in replies if (text := unescape_markdown(reply.text).strip())
    ]
    if replies and replies[-1].buttons:
        steps.append({"expect_buttons": replies[-1].buttons})
    return steps
