"""Dispatches messages, timers and events among one contact's flow sessions in a conversation.

A contact can have several sessions, so that a reminder can sleep while another flow runs.
"""

from collections.abc import Iterable, Mapping, Sequence

from zupflow.core.flows import answers
from zupflow.core.flows.engine import (
    MAX_STATE_BYTES,
    MIN_PAUSE_SECONDS,
    SessionExecutor,
    create_session,
)
from zupflow.core.flows.environment import FlowEnvironment
from zupflow.core.flows.handlers import Event, Heard, TimedOut
from zupflow.core.flows.programs import FlowProgram
from zupflow.core.flows.sessions import SESSION_PREFIX, FlowSessionState
from zupflow.core.formats import json_codec
from zupflow.core.records import Json

MAX_SESSIONS_PER_CONTACT = 20
MAX_EVENT_TRIGGERED_SESSIONS = 20
STOP_REQUESTED_REASON = "The conversation was stopped or reset."


def find_receiving_session(sessions: Sequence[FlowSessionState]) -> FlowSessionState | None:
    """Return the session that receives the next message: a handoff, or else the newest question."""
    question = None
    for session in reversed(sessions):
        awaited = session.waiting and session.waiting.on
        if awaited == "person":
            return session
        if awaited == "answer":
            question = question or session
    return question


def is_busy(sessions: Iterable[FlowSessionState]) -> bool:
    """Return whether messages must stay queued, as a session awaits a call or a short delay."""
    for session in sessions:
        if not (waiting := session.waiting):
            continue
        is_short_delay = (waiting.until or 0) - waiting.since < MIN_PAUSE_SECONDS
        if waiting.on in ("run", "http", "search") or (waiting.on == "time" and is_short_delay):
            return True
    return False


def get_next_deadline(sessions: Iterable[FlowSessionState]) -> float | None:
    """Return the earliest deadline among `sessions` as a Unix time, or None."""
    deadlines = [
        session.waiting.until for session in sessions if session.waiting and session.waiting.until
    ]
    return min(deadlines) if deadlines else None


def is_flow_button(value: str) -> bool:
    """Return whether the button `value` belongs to a flow session."""
    return value.startswith(f"{SESSION_PREFIX}_")


def match_trigger(
    programs: Iterable[FlowProgram],
    default_program: FlowProgram | None,
    sessions: Sequence[FlowSessionState],
    text: str,
) -> tuple[FlowProgram, str] | None:
    """Return the program that `text` starts and its trigger kind, or None.

    That is the first of `programs` with a matching command or a keyword equal to the whole text, or
    else `default_program`.
    """
    if not may_trigger(sessions, text):
        return None
    command, keyword = _parse_command(text), None
    for program in programs:
        if command in program.root.header.triggers.commands:
            return program, "command"
        if not command and program.root.keywords:
            keyword = keyword or answers.normalize_text(text[:200])
            if keyword in program.root.keywords:
                return program, "keyword"
    return (
        (default_program, "default")
        if default_program and not find_receiving_session(sessions)
        else None
    )


def may_trigger(sessions: Sequence[FlowSessionState], text: str) -> bool:
    """Return whether `text` may start a flow. During a question, only a command may."""
    session = find_receiving_session(sessions)
    return not session or (session.is_waiting_for("answer") and bool(_parse_command(text)))


def _parse_command(text: str) -> str:
    text = text.lstrip()
    return text.split(maxsplit=1)[0][1:].lower() if text.startswith("/") else ""


class FlowDispatcher:
    """Applies inputs to one participant's sessions.

    `sessions` holds the active sessions, most recently advanced last. `executors` holds the results
    to commit.
    """

    def __init__(
        self,
        sessions: Iterable[FlowSessionState],
        programs: Mapping[str, FlowProgram],
        environment: FlowEnvironment,
    ) -> None:
        self.sessions = list(sessions)
        self.executors: list[SessionExecutor] = []
        self.environment = environment
        self._programs = dict(programs)  # by session ID
        self._event_triggered_count = 0

    def start_session(
        self,
        program: FlowProgram,
        session_id: str,
        trigger: str,
        variables: Json,
        message: Heard | None = None,
        rejection_reason: str = "",
    ) -> None:
        """Start a session of `program`. A command first cancels the session that awaits input.

        If `rejection_reason` is set, the new session is cancelled immediately with that reason.
        """
        if trigger == "command" and (waiting_session := find_receiving_session(self.sessions)):
            self.cancel_session(waiting_session, "A command started another flow.")
        session = create_session(
            program,
            session_id,
            self.environment.now,
            trigger,
            variables,
            message.variables if message else None,
        )
        self._admit_session(program, session, rejection_reason)

    @property
    def accepts_events(self) -> bool:
        """Whether events have not yet exceeded `MAX_EVENT_TRIGGERED_SESSIONS`."""
        return self._event_triggered_count <= MAX_EVENT_TRIGGERED_SESSIONS

    def start_from_event(
        self,
        source_session: FlowSessionState,
        program: FlowProgram,
        session_id: str,
        event: str,
        data: Json,
    ) -> None:
        """Start a session of `program` for an `event` that `source_session` emitted.

        A rejected session is recorded as cancelled, so that its step log shows the reason.
        """
        now, message = self.environment.now, source_session.message
        session = create_session(program, session_id, now, f"event:{event}", data, message)
        session.causes = (*source_session.causes, source_session.flow_id)
        self._event_triggered_count += 1
        rejection_reason = ""
        if session.flow_id in session.causes:
            rejection_reason = "This flow led to the event, so starting it again would be a loop."
        elif not self.accepts_events:
            rejection_reason = (
                f"Events have started {MAX_EVENT_TRIGGERED_SESSIONS} flows at once already."
            )
        elif json_codec.measure_size(data) > MAX_STATE_BYTES["flow"]:
            rejection_reason = (
                f"The event's data exceeds the limit of {MAX_STATE_BYTES['flow']} bytes."
            )
            session.frames[0].variables = {}
        self._admit_session(program, session, rejection_reason)

    def handle_message(self, message: Heard) -> bool:
        """Pass `message` to the receiving session, and return whether there was one."""
        session = find_receiving_session(self.sessions)
        if session:
            self.resume_session(session, message)
        return session is not None

    def handle_button_press(self, value: str) -> str | None:
        """Resume the session awaiting the button `value`. Return its label, or None if stale."""
        for session in self.sessions:
            if session.waiting and (label := session.waiting.buttons.get(value)):
                self.resume_session(session, Heard(label, int(value.rpartition(":")[2])))
                return label
        return None

    def fire_next_timer(self) -> None:
        """Fire the earliest timer."""
        if sessions_with_timers := [
            session for session in self.sessions if get_next_deadline([session])
        ]:
            self.resume_session(
                min(sessions_with_timers, key=lambda session: get_next_deadline([session]) or 0),
                TimedOut(),
            )

    def resume_session(self, session: FlowSessionState, event: Event) -> None:
        """Resume the waiting `session` with `event`, and run it until it waits or ends."""
        executor = SessionExecutor(self._programs[session.id], session, self.environment)
        executor.resume_session(event)
        self._advance_session(executor)

    def cancel_session(self, session: FlowSessionState, reason: str) -> None:
        """Cancel `session` and log `reason`."""
        executor = SessionExecutor(self._programs[session.id], session, self.environment)
        executor.stop_session("cancelled", reason)
        self._advance_session(executor)

    def _admit_session(
        self, program: FlowProgram, session: FlowSessionState, rejection_reason: str = ""
    ) -> None:
        self._programs[session.id] = program
        executor = SessionExecutor(program, session, self.environment)
        if len(self.sessions) >= MAX_SESSIONS_PER_CONTACT:
            rejection_reason = (
                f"The contact has reached the limit of {MAX_SESSIONS_PER_CONTACT} active flows."
            )
        if not self.environment.contact:
            rejection_reason = rejection_reason or program.explain_contact_requirement()
        if rejection_reason:
            executor.stop_session("cancelled", rejection_reason)
        self._advance_session(executor)

    def _advance_session(self, executor: SessionExecutor) -> None:
        executor.run()
        session = executor.session
        self.sessions = [other for other in self.sessions if other.id != session.id]
        if not session.ended_at:
            self.sessions.append(session)
        self.executors.append(executor)
