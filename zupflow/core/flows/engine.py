"""The flow engine: a pure loop that advances one session until it waits or ends."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from zupflow.core.flows.definition import DEFAULT, ERROR, FAILURE_HANDLES, INVALID, TIMEOUT
from zupflow.core.flows.environment import FlowEnvironment, build_context
from zupflow.core.flows.fields import Text
from zupflow.core.flows.handlers import (
    Announce,
    Context,
    Effect,
    Enter,
    Event,
    Finished,
    Heard,
    Leave,
    Problem,
    Result,
    Say,
    TimedOut,
    Wait,
)
from zupflow.core.flows.programs import FlowGraph, FlowProgram, NodeUnavailableError, Source
from zupflow.core.flows.sessions import (
    ActiveLoop,
    FlowSessionState,
    FlowSessionStatus,
    FlowStackFrame,
    FlowWaitState,
    NodeCount,
    Step,
)
from zupflow.core.formats import json_codec
from zupflow.core.formats.template_meter import format_value
from zupflow.core.formats.templates import TemplateError
from zupflow.core.limits import MAX_JSON_DEPTH
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json

STEP_BUDGET = 2000
"""Reset by input from a contact or operator, and by a wait of at least `MIN_PAUSE_SECONDS`."""
EFFECT_STEP_COST = 40
"""The number of steps that a message, event or call is charged against `STEP_BUDGET`."""
MIN_PAUSE_SECONDS = 60
LOOP_PAUSE_SECONDS = 1
MAX_LOOP_PAUSES = 400
_LOOP_BATCH_STEPS = STEP_BUDGET // 4
"""A loop that has spent this much pauses, so that its work is committed, and gets it refunded."""
MAX_STATE_BYTES = {"flow": 256 * 1024, "contact": 16 * 1024}
_MAX_LOGGED_CHARACTERS = 300

_STEP_BUDGET_EXCEEDED = Problem(
    "step_budget",
    f"The flow exceeded its budget of {STEP_BUDGET} steps without a pause. Look for a cycle.",
)
_NO_CONTACT = Problem("no_contact", "The node needs a contact, and this session has none.")


class PendingEffect(Struct, frozen=True):
    """An effect, with the visit token and source flow of the node that requested it."""

    effect: Effect
    token: str
    source: Source


def create_session(
    program: FlowProgram,
    session_id: str,
    now: float,
    trigger: str,
    variables: Json,
    message: Json | None = None,
) -> FlowSessionState:
    """Return a session at the start node of `program`. `message` has triggered it."""
    source = program.root.source
    return FlowSessionState(
        id=session_id,
        flow_id=source.flow_id,
        version=source.version,
        trigger=trigger,
        status="active",
        frames=[FlowStackFrame(source.key, program.root.header.start, variables)],
        message=message or {"text": ""},
        answers={},
        created_at=datetime.fromtimestamp(now, UTC),
    )


class SessionExecutor:
    """Executes a copy of a session. Between steps, that copy holds the complete execution state."""

    def __init__(
        self, program: FlowProgram, session: FlowSessionState, environment: FlowEnvironment
    ) -> None:
        self.session = replace(session, frames=[replace(frame) for frame in session.frames])
        self.steps: list[Step] = []
        self.node_counts: list[NodeCount] = []
        self.pending_effects: list[PendingEffect] = []
        self._program = program
        self._environment = environment
        self._now = datetime.fromtimestamp(environment.now, UTC)

    @property
    def is_runnable(self) -> bool:
        """Whether the session is neither waiting nor ended."""
        return not (self.session.waiting or self.session.ended_at)

    def run(self) -> None:
        """Execute steps until the session waits or ends."""
        while self.is_runnable:
            self.execute_step()

    def execute_step(self) -> None:
        """Enter the session's current node."""
        session = self.session
        if not session.steps:
            self._enqueue_effect(Announce("flow.started"))
            self.node_counts.append(NodeCount(""))
        if session.frames[-1].loops and self._pause_long_loop():
            return
        self._count_node(None)
        session.visit = session.steps + 1
        self._execute_node(None, None)

    def resume_session(self, event: Event) -> None:
        """Pass `event` to the waiting node. An idle timeout expires the session instead."""
        session, waiting = self.session, self.session.waiting
        assert waiting
        if isinstance(event, TimedOut) and waiting.idle:
            self.stop_session("expired", "Nobody answered.")
            return
        if waiting.is_loop_pause:
            session.waiting = None
            return
        if isinstance(event, Heard):
            session.message = event.variables
        has_paused = self._environment.now - waiting.since >= MIN_PAUSE_SECONDS
        if not isinstance(event, Finished) and (has_paused or not isinstance(event, TimedOut)):
            session.spent = session.loop_pauses = 0
        session.waiting, session.status = None, "active"
        self._execute_node(event, waiting.memo, is_answer=waiting.on == "answer")

    def stop_session(self, status: FlowSessionStatus, note: str) -> None:
        """End the session with `status`, and log `note`."""
        if self.session.is_waiting_for("person"):
            self._enqueue_effect(Announce("handoff.ended", {"outcome": status}))
        self._log_step(status, note)
        self._end_session(status)

    @property
    def _graph(self) -> FlowGraph:
        return self._program.graphs[self.session.frames[-1].flow]

    def _pause_long_loop(self) -> bool:
        """Pause before the next iteration if the loop has spent `_LOOP_BATCH_STEPS`."""
        session, frame, now = self.session, self.session.frames[-1], self._environment.now
        loop = frame.loops.get(frame.node)
        if not loop or session.spent - loop.initial_spent < _LOOP_BATCH_STEPS:
            return False
        if session.loop_pauses >= MAX_LOOP_PAUSES:
            return False
        session.spent, session.loop_pauses = loop.initial_spent, session.loop_pauses + 1
        session.waiting = FlowWaitState("time", now, now + LOOP_PAUSE_SECONDS, is_loop_pause=True)
        return True

    def _store_loop(self, result: Result) -> None:
        frame, spent = self.session.frames[-1], self.session.spent
        loops = dict(frame.loops)
        previous = loops.pop(frame.node, None)
        if result.loop:
            initial_spent = min(previous.initial_spent, spent) if previous else spent
            loops[frame.node] = ActiveLoop(result.loop, initial_spent)
        frame.loops = loops

    def _store_answer(self, result: Result, text: str) -> None:
        """Record an accepted answer under its variable's name, or else under its node's ID."""
        session = self.session
        if session.answers is None or not isinstance(result.then, str):
            return
        if result.then not in FAILURE_HANDLES:
            changes = {str(path).removeprefix("flow."): v for path, v in result.changes.items()}
            answers = session.answers | (changes or {session.frames[-1].node: text})
            if json_codec.measure_size(answers) <= 2 * MAX_STATE_BYTES["flow"]:
                session.answers = answers

    def _count_node(self, handle: str | None) -> None:
        if len(self.session.frames) == 1:
            self.node_counts.append(NodeCount(self.session.frames[0].node, handle))

    def _execute_node(self, event: Event | None, memo: Any, *, is_answer: bool = False) -> None:
        allow_preemption()
        session = self.session
        result = self._call_handler(event, memo)
        if not self._environment.contact and _needs_contact(result):
            result = Result.failed(_NO_CONTACT)
        session.spent += 1 + EFFECT_STEP_COST * len(result.effects)
        if session.spent > STEP_BUDGET:
            session.error = _STEP_BUDGET_EXCEEDED
            self._log_step("failed", _STEP_BUDGET_EXCEEDED.message)
            self._fail_session()
            return
        if problem := self._apply_changes(result):
            result = Result.failed(problem)
        if result.loop or session.frames[-1].loops:
            self._store_loop(result)
        if is_answer and isinstance(event, Heard):
            self._store_answer(result, event.text)
        session.error = result.problem or session.error
        for effect in result.effects:
            self._enqueue_effect(effect)
        note = result.problem.message if result.problem else result.note
        self._log_step(_describe_transition(result.then), note, result.changes)
        self._apply_transition(result)

    def _call_handler(self, event: Event | None, memo: Any) -> Result:
        try:
            node = self._graph.get_node(self.session.frames[-1].node)
            if event is None:
                return node.handler.enter(node.config, self._build_context())
            return node.handler.resume(node.config, self._build_context(), event, memo)
        except TemplateError as node_error:
            return Result.failed(Problem("template", str(node_error)))
        except NodeUnavailableError as node_error:
            return Result.failed(Problem("unknown_type", str(node_error)))
        # Handlers are pure, so a retry would only block the conversation.
        except Exception as error:
            return Result.failed(Problem("node_crashed", f"The node raised {error!r:.200}."))

    def _build_context(self) -> Context:
        return build_context(self.session, self._graph, self._environment, self._now)

    def _apply_changes(self, result: Result) -> Problem | None:
        """Apply all of the changes, or none."""
        if not (result.changes or isinstance(result.then, Enter)):
            return None
        frame = self.session.frames[-1]
        old_state = {"flow": frame.variables, "contact": self._environment.contact}
        new_state: dict[str, Json] = {}
        for path, value in result.changes.items():
            allow_preemption()
            namespace, _, name = str(path).partition(".")
            if namespace not in old_state or not name or path == "contact.id":
                return Problem("read_only", f"{path} cannot be changed.")
            if path == "contact.language":
                value = format_value(value)[:35]
            if json_codec.is_too_deep([value]):
                message = f"The value for {path} is nested more than {MAX_JSON_DEPTH} levels deep."
                return Problem("state_too_large", message)
            new_state[namespace] = {**new_state.get(namespace, old_state[namespace]), name: value}
        subflow_state = [("flow", result.then.variables)] if isinstance(result.then, Enter) else []
        for namespace, values in (*new_state.items(), *subflow_state):
            if json_codec.measure_size(values) > MAX_STATE_BYTES[namespace]:
                return Problem(
                    "state_too_large",
                    f"{namespace}.* exceeds the limit of {MAX_STATE_BYTES[namespace]} bytes.",
                )
        frame.variables = new_state.get("flow", frame.variables)
        self._environment.contact = new_state.get("contact", self._environment.contact)
        return None

    def _apply_transition(self, result: Result) -> None:
        session, frame, transition = self.session, self.session.frames[-1], result.then
        if isinstance(transition, Wait):
            self._start_wait(transition, result.effects)
        elif isinstance(transition, Enter):
            start = self._program.graphs[transition.flow].header.start
            session.frames.append(FlowStackFrame(transition.flow, start, transition.variables))
        elif isinstance(transition, Leave):
            self._count_node(DEFAULT)
            self._exit_flow(transition.outcome)
        elif target := self._graph.get_next_node_id(frame.node, transition):
            self._count_node(transition)
            if target in frame.loops and not self._graph.is_back_edge(frame.node, target):
                # The session left that loop early, and starts it again.
                frame.loops = {node: loop for node, loop in frame.loops.items() if node != target}
            frame.node = target
        elif transition in (INVALID, TIMEOUT) and len(session.frames) == 1:
            self._end_at_missing_edge(transition)
        elif transition in FAILURE_HANDLES:
            self._exit_flow(transition)
        else:
            self._count_node(transition)
            self._exit_flow(DEFAULT)

    def _start_wait(self, wait: Wait, effects: Sequence[Effect]) -> None:
        all_buttons = (
            button for effect in effects if isinstance(effect, Say) for button in effect.buttons
        )
        buttons = {button.value: button.label for button in all_buttons if button.value}
        is_idle_timeout = wait.seconds is None and wait.on in ("answer", "person")
        seconds = self._graph.header.idle if is_idle_timeout else wait.seconds
        now = self._environment.now
        until = None if seconds is None else now + seconds
        self.session.waiting = FlowWaitState(
            wait.on, now, until, is_idle_timeout, wait.memo, buttons
        )
        self.session.status = "handed_off" if wait.on == "person" else "active"

    def _exit_flow(self, outcome: str) -> None:
        session = self.session
        if outcome == ERROR and not session.error:
            session.error = Problem("flow_failed", "The flow ended with the outcome `error`.")
        if len(session.frames) > 1:
            problem = session.error if outcome == ERROR else None
            self._execute_node(Finished(session.frames.pop().variables, problem, outcome), None)
        elif outcome == ERROR:
            self._fail_session()
        else:
            session.outcome = outcome
            self.node_counts.append(NodeCount("", outcome))
            self._end_session("completed")

    def _end_at_missing_edge(self, handle: str) -> None:
        """End the session because `handle`, `invalid` or `timeout`, has no edge."""
        session, header = self.session, self._program.root.header
        session.outcome = handle
        if handle == TIMEOUT:
            self._end_with_notice("expired", header.timeout_text)
            return
        message = f"Node `{session.frames[-1].node}` left by `{handle}`, which has no edge."
        session.error = Problem("invalid_answer", message)
        self._end_with_notice("failed", header.invalid_text)

    def _fail_session(self) -> None:
        self._end_with_notice("failed", self._program.root.header.error_text)

    def _end_with_notice(self, status: FlowSessionStatus, text: Text) -> None:
        try:
            self._enqueue_effect(Say(self._build_context().chat(text)))
        except TemplateError:
            self._enqueue_effect(Say("Sorry, something went wrong."))
        self._end_session(status)

    def _end_session(self, status: FlowSessionStatus) -> None:
        session = self.session
        session.status, session.waiting, session.ended_at = status, None, self._now
        event_data = {"outcome": session.outcome, "variables": session.frames[0].variables}
        self._enqueue_effect(Announce(f"flow.{status}", event_data | {"error": session.error}))

    def _enqueue_effect(self, effect: Effect) -> None:
        if (
            not isinstance(effect, Say)
            or effect.text.strip()
            or effect.media
            or effect.buttons
            or effect.file_ids
        ):
            self.pending_effects.append(
                PendingEffect(effect, self.session.visit_token, self._graph.source)
            )

    def _log_step(self, result: str, note: str, changes: Mapping[Any, Any] | None = None) -> None:
        session, frame = self.session, self.session.frames[-1]
        session.steps += 1
        step = Step(
            number=session.steps,
            at=self._now,
            flow=frame.flow,
            node=frame.node,
            type=self._graph.get_node_type(frame.node),
            result=result,
            note=_truncate_for_log(note),
            changes={
                str(path): _truncate_for_log(value) for path, value in (changes or {}).items()
            },
        )
        self.steps.append(step)


def _needs_contact(result: Result) -> bool:
    return (
        (isinstance(result.then, Wait) and result.then.on in ("answer", "person"))
        or any(isinstance(effect, Say) for effect in result.effects)
        or any(str(path).startswith("contact.") for path in result.changes)
    )


def _describe_transition(transition: str | Wait | Enter | Leave) -> str:
    if isinstance(transition, Wait):
        return f"waits for {transition.on}"
    if isinstance(transition, Enter):
        return f"enters {transition.flow}"
    return (
        f"ends as {transition.outcome}"
        if isinstance(transition, Leave)
        else f"leaves by {transition}"
    )


def _truncate_for_log(value: Any) -> Any:
    text = format_value(value)
    return value if len(text) <= _MAX_LOGGED_CHARACTERS else text[:_MAX_LOGGED_CHARACTERS] + "…"
