"""The parts of a chat step that concern broadcasts: deliveries, opt-outs and agents' context."""

import msgspec

from zupflow.core import ids
from zupflow.core.broadcasts.content import render_content
from zupflow.core.broadcasts.outcomes import RecipientOutcome
from zupflow.core.broadcasts.recipients import get_exclusion_reason
from zupflow.core.broadcasts.records import BROADCAST_TRIGGER, Broadcast
from zupflow.core.chat import routing
from zupflow.core.chat.channels import Message
from zupflow.core.chat.conversations import (
    BroadcastOrigin,
    MessageId,
    ParticipantState,
    Signal,
)
from zupflow.core.chat.reply_window import is_window_open
from zupflow.core.chat.step import ChatStep
from zupflow.core.flows.dispatching import find_receiving_session
from zupflow.core.flows.records import CANCEL_SIGNAL, START_SIGNAL, FlowSession
from zupflow.core.flows.sessions import FlowSessionId
from zupflow.core.formats.templates import TemplateError
from zupflow.core.runs.context.context_templates import BROADCASTS_VARIABLE
from zupflow.ports.handlers import FlowRunner
from zupflow.services.context import Services

ACTIVE_QUESTION_SECONDS = 15 * 60  # An older question counts as abandoned.
CONTEXT_SECONDS = 7 * 24 * 3600
_MAX_CONTEXT_MESSAGES = 3
_MAX_CONTEXT_CHARACTERS = 4000  # of each message


class BroadcastStepHandler:
    """Applies the rules of broadcasts to `participant` within `step`."""

    def __init__(
        self,
        services: Services,
        flow_runner: FlowRunner,
        step: ChatStep,
        participant: ParticipantState,
    ) -> None:
        self._services = services
        self._flow_runner = flow_runner
        self._step = step
        self._participant = participant
        self._contact = step.get_contact(participant)

    async def deliver_broadcast(self, broadcast_id: str) -> None:
        """Send the message of `broadcast_id` or start its flow, and record any outcome."""
        step, participant = self._step, self._participant
        if not self._contact.conversation_id:  # The broadcast has opened this conversation.
            self._contact.conversation_id = step.conversation.id
            step.conversation.title = self._contact.display_name
        store = self._services.stores.broadcast_deliveries
        broadcast = await store.find_broadcast(step.scope, broadcast_id)
        message_count, outgoing_count = len(step.messages), len(step.outgoing)
        outcome = await self._execute_broadcast(broadcast)
        messages, outgoing_items = step.messages[message_count:], step.outgoing[outgoing_count:]
        for message in messages:
            message.broadcast_id = broadcast_id
        for outgoing in outgoing_items:
            outgoing.broadcast = BroadcastOrigin(
                broadcast_id, bool(broadcast and broadcast.flow_id)
            )
        message_ids = [*participant.broadcast_message_ids, *(message.id for message in messages)]
        participant.broadcast_message_ids = message_ids[-_MAX_CONTEXT_MESSAGES:]
        if not (outcome or outgoing_items):  # Otherwise the sender records the outcome.
            outcome = RecipientOutcome("sent", message_id=messages[0].id if messages else None)
        if outcome:
            step.broadcast_outcomes.append((broadcast_id, self._contact.id, outcome))

    async def _execute_broadcast(self, broadcast: Broadcast | None) -> RecipientOutcome | None:
        """Return the outcome if the contact gets nothing now, or else None."""
        step = self._step
        if not broadcast or broadcast.status == "cancelled":
            return RecipientOutcome("cancelled")
        if broadcast.status == "paused":
            return RecipientOutcome("pending")
        if reason := get_exclusion_reason(step.connection, broadcast, self._contact, step.now):
            return RecipientOutcome("skipped", reason)
        if step.conversation.status == "blocked":
            return RecipientOutcome("skipped", "blocked")
        if broadcast.flow_id:
            return await self._start_flow(broadcast.flow_id)
        return await self._send_message(broadcast)

    async def _send_message(self, broadcast: Broadcast) -> RecipientOutcome | None:
        step, services = self._step, self._services
        try:
            content = await services.cpu.run(
                step.scope, "render", render_content, broadcast, self._contact
            )
        except TemplateError as error:
            return RecipientOutcome("failed", "invalid_content", str(error))
        files = []
        if broadcast.file_ids:
            stored_files = await services.stores.files.find_files(step.scope, broadcast.file_ids)
            if missing_ids := sorted({*broadcast.file_ids} - {*stored_files}):
                error_message = f"The file {missing_ids[0]} has been deleted."
                return RecipientOutcome("failed", "invalid_content", error_message)
            files = [stored_files[file_id].reference for file_id in broadcast.file_ids]
        step.send_message(
            self._participant,
            content.text,
            text_format=broadcast.format,
            media=broadcast.media,
            files=files,
            template=content.template,
        )
        return None

    async def _start_flow(self, flow_id: str) -> RecipientOutcome | None:
        step, participant = self._step, self._participant
        if step.conversation.taken_over_by or self._flow_runner.is_handed_off(participant):
            return RecipientOutcome("skipped", "with_operator")
        question = find_receiving_session(participant.flows)
        asked_at = question.waiting.since if question and question.waiting else 0
        is_answering = step.now - asked_at < ACTIVE_QUESTION_SECONDS
        if participant.is_busy or participant.waiting or is_answering:
            return RecipientOutcome("pending", "busy")
        live_versions = await self._services.stores.flows.get_live_versions(step.scope, [flow_id])
        if flow_id not in live_versions:  # The broadcast's job pauses it.
            return RecipientOutcome("pending")
        session = FlowSession(
            id=step.ids.generate_id(FlowSessionId),
            flow_id=flow_id,
            version=live_versions[flow_id],
            contact_id=self._contact.id,
            conversation_id=step.conversation.id,
            trigger=BROADCAST_TRIGGER,
            status="queued",
            variables={},
            answers={},
            created_at=step.now_datetime,
        )
        message_count = len(step.messages)
        signal = Signal(START_SIGNAL, {"session": msgspec.to_builtins(session)})
        await self._flow_runner.on_signal(step, participant, signal)
        sessions = [
            transition.session
            for transition in step.flow_transitions
            if transition.session.id == session.id
        ]
        if sessions[-1].status in ("failed", "cancelled"):
            error_message = f"The flow session {session.id} is {sessions[-1].status}."
            return RecipientOutcome("failed", "flow_failed", error_message)
        messages = step.messages[message_count:]
        is_open = is_window_open(step.connection, self._contact, step.now)
        if messages and not (is_open or messages[0].template):
            await self._cancel_session(session.id)  # The contact cannot see its question.
            return RecipientOutcome("skipped", "window_closed")
        return None

    async def handle_opt_out(self, message: Message, *, opted_out: bool) -> bool:
        """Apply and confirm the contact's choice. Return whether `message` needs no routing.

        An opt-in is always routed, and so is an opt-out for which a flow has a command.
        """
        step, participant, contact = self._step, self._participant, self._contact
        was_opted_out, contact.opted_out = contact.opted_out, opted_out
        await self.cancel_broadcast_flows()
        if not (opted_out or was_opted_out):
            return False
        if routing.get_rejection_reason(step, participant, message):
            return False
        if opted_out and await self._has_stop_command(message):
            return False
        if opted_out:
            step.record_inbound(participant, message)
        if routing.consume_rate_limit(step.connection, contact, step.now):
            step.send_notice(participant, "opted_out" if opted_out else "opted_in")
        return opted_out

    async def _has_stop_command(self, message: Message) -> bool:
        step, services = self._step, self._services
        flow_ids = [*step.connection.flow_ids, *filter(None, [step.connection.default_flow_id])]
        if not (flow_ids and message.text.lstrip().startswith("/")):
            return False
        live_versions = await services.stores.flows.get_live_versions(step.scope, flow_ids)
        for flow_id, version in live_versions.items():
            program = await services.programs.get(step.scope, flow_id, version)
            if "stop" in program.root.header.triggers.commands:
                return True
        return False

    async def cancel_broadcast_flows(self) -> None:
        """Cancel the flow sessions that broadcasts have started, if the contact has opted out."""
        for session in list(self._participant.flows) if self._contact.opted_out else ():
            if session.trigger == BROADCAST_TRIGGER:
                await self._cancel_session(session.id)

    async def _cancel_session(self, session_id: str) -> None:
        signal = Signal(CANCEL_SIGNAL, {"session_id": session_id})
        await self._flow_runner.on_signal(self._step, self._participant, signal)

    async def add_broadcasts_to_runs(self) -> None:
        """Give the contact's new runs the broadcasts of the last `CONTEXT_SECONDS`."""
        step, participant = self._step, self._participant
        oldest_id = ids.get_id_lower_bound(MessageId, step.now - CONTEXT_SECONDS)
        message_ids = [item for item in participant.broadcast_message_ids if item >= oldest_id]
        participant.broadcast_message_ids = message_ids
        if not message_ids:
            return
        texts = await self._services.stores.broadcast_deliveries.list_sent_texts(
            step.scope, step.conversation.id, message_ids
        )
        for start in step.run_starts:
            if texts and start.contact and start.contact["id"] == participant.contact_id:
                start.contact[BROADCASTS_VARIABLE] = [
                    text[:_MAX_CONTEXT_CHARACTERS] for text in texts
                ]
