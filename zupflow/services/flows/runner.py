"""Running flows within a chat step: dispatching a contact's input to their sessions."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import msgspec
import trio

from zupflow.core.chat.channels import ButtonPress, Message
from zupflow.core.chat.conversations import (
    SEND_MESSAGE_SIGNAL,
    TAKEN_OVER_MESSAGE,
    InboundMessage,
    ParticipantState,
    PressAcknowledgement,
    Signal,
)
from zupflow.core.chat.step import ChatStep
from zupflow.core.flows import dispatching, records
from zupflow.core.flows.dispatching import FlowDispatcher
from zupflow.core.flows.environment import FlowEnvironment
from zupflow.core.flows.handlers import (
    Heard,
    Replied,
    Say,
)
from zupflow.core.flows.nodes.delegation import AgentNode
from zupflow.core.flows.programs import FlowProgram
from zupflow.core.flows.records import FlowSession
from zupflow.core.flows.sessions import FlowSessionId, FlowSessionState
from zupflow.core.runs.records import DirectCall, NewRun, Run
from zupflow.services.context import Services
from zupflow.services.flows.effects import EffectExecutor, apply_signal, build_finished_event

P = ParamSpec("P")
T = TypeVar("T")


class EngineFlowRunner:
    """The `FlowRunner` that uses the flow engine."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def should_handle(
        self, step: ChatStep, participant: ParticipantState, inbound: InboundMessage
    ) -> bool:
        if isinstance(inbound, ButtonPress):
            return dispatching.is_flow_button(inbound.value)
        return bool(
            dispatching.find_receiving_session(participant.flows)
            or await self._match_trigger(step, participant, inbound)
        )

    async def on_message(
        self, step: ChatStep, participant: ParticipantState, inbound: InboundMessage
    ) -> None:
        dispatcher = await self._create_dispatcher(step, participant)
        if isinstance(inbound, ButtonPress):
            _record_button_press(
                step,
                inbound,
                await self._run_engine(step, dispatcher.handle_button_press, inbound.value),
            )
        elif trigger_match := await self._match_trigger(step, participant, inbound):
            await self._run_engine(
                step,
                dispatcher.start_session,
                trigger_match[0],
                step.ids.generate_id(FlowSessionId),
                trigger_match[1],
                {},
                _build_heard(inbound),
            )
            if dispatcher.executors[-1].session.status == "cancelled":
                step.send_notice(participant, "failed")  # The session was rejected at its start.
        else:
            await self._run_engine(step, dispatcher.handle_message, _build_heard(inbound))
        await self._apply_results(step, participant, dispatcher)

    async def start_opening_flow(self, step: ChatStep, participant: ParticipantState) -> None:
        flow_ids = list(filter(None, [step.connection.opening_flow_id]))
        live_versions = await self._services.stores.flows.get_live_versions(step.scope, flow_ids)
        for flow_id, version in live_versions.items():
            program = await self._services.programs.get(step.scope, flow_id, version)
            dispatcher = await self._create_dispatcher(step, participant)
            session_id = step.ids.generate_id(FlowSessionId)
            await self._run_engine(
                step, dispatcher.start_session, program, session_id, "opening", {}
            )
            await self._apply_results(step, participant, dispatcher)

    async def on_signal(
        self, step: ChatStep, participant: ParticipantState, signal: Signal
    ) -> None:
        dispatcher, data = await self._create_dispatcher(step, participant), signal.data
        session = next(
            (
                candidate
                for candidate in participant.flows
                if candidate.id == data.get("session_id")
            ),
            None,
        )
        if signal.kind == records.START_SIGNAL:
            queued_session = msgspec.convert(data["session"], FlowSession)
            program = await self._services.programs.get(
                step.scope, queued_session.flow_id, queued_session.version
            )
            rejection_reason = TAKEN_OVER_MESSAGE if step.conversation.is_suspended else ""
            await self._run_engine(
                step,
                dispatcher.start_session,
                program,
                queued_session.id,
                queued_session.trigger,
                queued_session.variables,
                rejection_reason=rejection_reason,
            )
        elif signal.kind == SEND_MESSAGE_SIGNAL:
            session = session or dispatching.find_receiving_session(participant.flows)
            if session and session.is_waiting_for("person"):
                await self._run_engine(
                    step, dispatcher.resume_session, session, Replied(data["text"])
                )
        elif session:
            await self._run_engine(step, apply_signal, step, dispatcher, session, signal)
            participant.runs = [
                run for run in participant.runs if run.id not in step.cancelled_run_ids
            ]
        await self._apply_results(step, participant, dispatcher)

    async def on_timer(self, step: ChatStep, participant: ParticipantState) -> None:
        dispatcher = await self._create_dispatcher(step, participant)
        await self._run_engine(step, dispatcher.fire_next_timer)
        await self._apply_results(step, participant, dispatcher)

    async def on_run_ended(self, step: ChatStep, participant: ParticipantState, run: Run) -> None:
        dispatcher = await self._create_dispatcher(step, participant)
        for session in participant.flows:
            if session.waiting and session.waiting.run_id == run.id:
                await self._run_engine(
                    step, dispatcher.resume_session, session, build_finished_event(run)
                )
        message_count = len(step.messages)
        await self._apply_results(step, participant, dispatcher)
        if len(step.messages) == message_count and _lacks_agent_answer(run, dispatcher):
            step.send_notice(participant, "no_answer", run.id)

    def is_awaited(self, participant: ParticipantState, inbound: InboundMessage) -> bool:
        if isinstance(inbound, ButtonPress):
            return any(
                session.waiting and inbound.value in session.waiting.buttons
                for session in participant.flows
            )
        return dispatching.find_receiving_session(participant.flows) is not None

    def is_handed_off(self, participant: ParticipantState) -> bool:
        return any(session.is_waiting_for("person") for session in participant.flows)

    async def cancel_questions(self, step: ChatStep, participant: ParticipantState) -> None:
        questions = [session for session in participant.flows if session.is_waiting_for("answer")]
        await self._cancel_sessions(step, participant, questions, TAKEN_OVER_MESSAGE)

    async def cancel_unless_sleeping(self, step: ChatStep, participant: ParticipantState) -> None:
        active = [
            session
            for session in participant.flows
            if not session.is_waiting_for("time") or dispatching.is_busy([session])
        ]
        await self._cancel_sessions(step, participant, active, TAKEN_OVER_MESSAGE)

    async def cancel_all_sessions(self, step: ChatStep, participant: ParticipantState) -> bool:
        return await self._cancel_sessions(
            step, participant, participant.flows, dispatching.STOP_REQUESTED_REASON
        )

    async def _cancel_sessions(
        self,
        step: ChatStep,
        participant: ParticipantState,
        sessions: list[FlowSessionState],
        reason: str,
    ) -> bool:
        dispatcher = await self._create_dispatcher(step, participant)
        for session in sessions:
            dispatcher.cancel_session(session, reason)
        await self._apply_results(step, participant, dispatcher)
        return bool(dispatcher.executors)

    async def _run_engine(
        self, step: ChatStep, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Time-slice a call that steps sessions, which can visit thousands of nodes."""
        await _begin_stage(step)
        return await self._services.cpu.run(step.scope, "flow", function, *args, **kwargs)

    async def _match_trigger(
        self, step: ChatStep, participant: ParticipantState, inbound: InboundMessage
    ) -> tuple[FlowProgram, str] | None:
        connection = step.connection
        default_flow_id = connection.default_flow_id
        if isinstance(inbound, ButtonPress) or not (default_flow_id or connection.flow_ids):
            return None
        if not (
            (inbound.direct or inbound.mentioned)
            and dispatching.may_trigger(participant.flows, inbound.text)
        ):
            return None
        if step.live_flows is None:
            flow_ids = [*connection.flow_ids, *filter(None, [default_flow_id])]
            live_versions = await self._services.stores.flows.get_live_versions(
                step.scope, flow_ids
            )
            step.live_flows = {
                flow_id: live_versions[flow_id] for flow_id in flow_ids if flow_id in live_versions
            }
        programs = {
            flow_id: await self._services.programs.get(step.scope, flow_id, version)
            for flow_id, version in step.live_flows.items()
        }
        default_program = programs.get(default_flow_id or "")
        return dispatching.match_trigger(
            programs.values(), default_program, participant.flows, inbound.text
        )

    async def _create_dispatcher(
        self, step: ChatStep, participant: ParticipantState
    ) -> FlowDispatcher:
        load_program, contact = self._services.programs.get, step.get_contact(participant)
        programs = {
            session.id: await load_program(step.scope, session.flow_id, session.version)
            for session in participant.flows
        }
        reserved_fields = {"id": contact.id, "tags": contact.tags, "language": contact.language}
        system = {
            "channel": step.connection.provider,
            "conversation_id": step.conversation.id,
            "workspace_id": step.scope.workspace_id,
            "user": contact.user,
        }
        # A `name` attribute that a flow has stored overrides the provider's name.
        environment = FlowEnvironment(
            step.now, {"name": contact.name, **contact.attributes, **reserved_fields}, system
        )
        if provider := self._services.channels.get(step.connection.provider):
            environment.max_choice_buttons = provider.limits.max_choice_buttons
        return FlowDispatcher(participant.flows, programs, environment)

    async def _apply_results(
        self, step: ChatStep, participant: ParticipantState, dispatcher: FlowDispatcher
    ) -> None:
        if dispatcher.executors:
            await _begin_stage(step)
        await _ChatEffectExecutor(self._services, step, participant).execute_effects(dispatcher)
        participant.flows = dispatcher.sessions
        participant.held, participant.wake_at = (
            dispatching.is_busy(participant.flows),
            dispatching.get_next_deadline(participant.flows),
        )
        if any(
            flow_step.changes for executor in dispatcher.executors for flow_step in executor.steps
        ):
            contact, values = step.get_contact(participant), dict(dispatcher.environment.contact)
            del values["id"]
            contact.tags, contact.language = values.pop("tags"), values.pop("language")
            if values["name"] == contact.name and "name" not in contact.attributes:
                del values["name"]
            # Templates cannot see attributes named `id`, `tags` or `language`, which are retained.
            contact.attributes = contact.attributes | values


async def _begin_stage(step: ChatStep) -> None:
    """Let concurrent steps reach this point, as running the same code in a row takes less CPU time.

    Only the first transition of `step` yields, so that a long inbox is not delayed on a busy loop.
    """
    if not step.flow_transitions:
        await trio.lowlevel.checkpoint()


def _build_heard(message: Message) -> Heard:
    notes, attachments = message.noted_text[len(message.text) :].strip(), message.attachments
    if not attachments:
        return Heard(message.text, attached=notes)
    return Heard(
        message.text,
        attached=notes,
        phone_number=next((item.phone_number for item in attachments if item.phone_number), ""),
        files=tuple(item.file for item in attachments if item.file),
        location=next((item.location for item in attachments if item.location), None),
    )


class _ChatEffectExecutor(EffectExecutor):
    """Executes the effects of the sessions of `participant`."""

    def __init__(self, services: Services, step: ChatStep, participant: ParticipantState) -> None:
        super().__init__(services, step, participant.contact_id, step.conversation.id)
        self._chat_step = step
        self._participant = participant

    async def send_message(self, message: Say) -> None:
        step, text, files = self._chat_step, message.text, []
        if message.file_ids:
            stored = await self._services.stores.files.find_files(step.scope, message.file_ids)
            owners = None, step.get_contact(self._participant).user
            files = [file.reference for file in stored.values() if file.user in owners]
            if len(files) < len(message.file_ids):
                text = f"{text}\n\n(file unavailable)".lstrip()
        step.send_message(
            self._participant,
            text,
            files=files,
            buttons=message.buttons,
            media=message.media,
            input_kind=message.input_kind,
            template=message.template,
        )

    def start_run(self, agent_id: str, new_run: NewRun, direct: DirectCall | None = None) -> str:
        return self._chat_step.start_run(
            self._participant, agent_id, new_run, direct=direct, started_by_flow=True
        )


def _lacks_agent_answer(run: Run, dispatcher: FlowDispatcher) -> bool:
    """Whether an `agent` node's run completed with no text, and its flow has nothing under way."""
    if run.status != "completed" or (run.output or "").strip() or not dispatcher.executors:
        return False
    return dispatcher.executors[0].steps[0].type == AgentNode.name and not dispatching.is_busy(
        dispatcher.sessions
    )


def _record_button_press(step: ChatStep, press: ButtonPress, label: str | None) -> None:
    """Replace the press's value by `label` in the transcript. With no label, mark it as stale."""
    for message in step.messages:
        if message.external_id == press.id and label:
            message.text = label
        elif message.external_id == press.id:
            message.status, message.reason = "ignored", "stale_button"
    for outgoing in () if label else step.outgoing:
        if isinstance(receipt := outgoing.content, PressAcknowledgement) and receipt.press is press:
            outgoing.content = PressAcknowledgement(
                press, step.connection.get_notice_text("stale_button")
            )
