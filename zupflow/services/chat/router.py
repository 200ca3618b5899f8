"""Computing one step of a conversation. It reads from ports, but writes only to the `ChatStep`."""

from contextlib import suppress
from datetime import timedelta

import msgspec
import trio

from zupflow import logs
from zupflow.core.broadcasts.opt_outs import parse_opt_out
from zupflow.core.chat import approvals, routing
from zupflow.core.chat.channels import (
    Address,
    Blocked,
    ButtonPress,
    ChannelError,
    Message,
    OptOut,
    Unsupported,
)
from zupflow.core.chat.contacts import ContactId
from zupflow.core.chat.conversations import (
    AGENT_HANDOFF_SIGNAL,
    BROADCAST_SIGNAL,
    INVITATION_SIGNAL,
    MOVED_SIGNAL,
    OPTED_OUT_SIGNAL,
    REPLY_TAKE_OVER_SECONDS,
    SEND_MESSAGE_SIGNAL,
    TAKE_OVER_SIGNAL,
    UNREACHABLE_SIGNAL,
    InboundMessage,
    InboxItem,
    ParticipantState,
    Signal,
    WaitingMessage,
)
from zupflow.core.chat.message_templates import MessageTemplate
from zupflow.core.chat.routing import Candidate, HandlerInput
from zupflow.core.chat.step import ChatStep
from zupflow.core.chat.web_chat import OPENING_PREFIX
from zupflow.core.files.records import FileReference
from zupflow.core.runs.records import TERMINAL_STATUSES
from zupflow.ports.handlers import FlowRunner
from zupflow.services.broadcasts.steps import BroadcastStepHandler
from zupflow.services.chat import attachments
from zupflow.services.chat.connection_cache import ResolvedConnection
from zupflow.services.context import Services

HANDLER_TIMEOUT_SECONDS = 10
_NAME_LOOKUP_TIMEOUT_SECONDS = 3


class ConversationRouter:
    """Routes the inbox items, ended runs and timers of one `ChatStep` to agents and flows."""

    def __init__(
        self,
        services: Services,
        flow_runner: FlowRunner,
        resolved: ResolvedConnection,
        step: ChatStep,
    ) -> None:
        self._services = services
        self._flow_runner = flow_runner
        self._resolved_connection = resolved
        self._step = step
        self._agents: list[Candidate] | None = None
        self._due_broadcasts: list[tuple[ParticipantState, str]] = []

    async def process_step(self) -> None:
        """Handle ended runs, inbox items and timers, and then start the agents' turns.

        Turns start last, so that a burst of messages is one turn and commands take effect first.
        """
        step, state = self._step, self._step.state
        for participant in list(state.participants.values()):
            # The take-over's own step may not have loaded every participant.
            if participant.flows and step.conversation.is_suspended:
                await self._suspend_participant(participant)
            if participant.flows and step.get_contact(participant).opted_out:
                await self._create_broadcast_handler(participant).cancel_broadcast_flows()
            await self._reconcile_runs(participant)
        for item in state.items:
            if existing_participant := state.participants.get(item.contact_id):
                await self._fire_timer(existing_participant, item.received_at)
            self._expire_take_over(item.received_at)
            await self._handle_inbox_item(item)
            if isinstance(item.content, ButtonPress):
                await self._label_button_press(item.content)
        if not state.has_more_items:
            self._expire_take_over(step.now)
        for participant in state.participants.values():
            if not state.has_more_items:  # The next batch may hold a message older than the timer.
                routing.complete_overdue_message(participant, step.now)
                await self._deliver_queued_to_flows(participant)
                await self._fire_timer(participant, step.now)
            await self._deliver_queued_to_flows(participant)
            await self._begin_turn(participant)
            routing.update_busy_notice(step, participant)
            routing.notify_of_delays(step, participant)
            if participant.broadcast_message_ids and step.run_starts:
                await self._create_broadcast_handler(participant).add_broadcasts_to_runs()
        for participant, broadcast_id in self._due_broadcasts:  # after any opt-out in the inbox
            await self._create_broadcast_handler(participant).deliver_broadcast(broadcast_id)

    def _create_broadcast_handler(self, participant: ParticipantState) -> BroadcastStepHandler:
        return BroadcastStepHandler(self._services, self._flow_runner, self._step, participant)

    async def abandon_step(self) -> None:
        """Skip a step that fails repeatedly: reset its participants and send `failed` notices."""
        step, state = self._step, self._step.state
        state.has_more_items = True  # so that another step handles the remaining work
        participants = [] if state.items else list(state.participants.values())
        for item in state.items:
            if isinstance(item.content, Message | ButtonPress):
                participants.append(step.upsert_contact(item.contact_id, item.content.author))
                step.record_inbound(participants[-1], item.content, "failed", "internal")
        for participant in participants:
            participant.runs = [
                active_run for active_run in participant.runs if active_run.id in state.runs
            ]
            await self._reset_participant(participant)
            step.send_notice(participant, "failed")

    async def _reset_participant(self, participant: ParticipantState) -> None:
        await self._flow_runner.cancel_all_sessions(self._step, participant)
        self._step.cancel_runs(participant)
        participant.held, participant.waiting, participant.wake_at, participant.review_at = (
            False,
            [],
            None,
            None,
        )

    async def _suspend_participant(self, participant: ParticipantState) -> None:
        """Stop everything that is under way for a contact, except sleeping flow sessions."""
        await self._flow_runner.cancel_unless_sleeping(self._step, participant)
        self._step.cancel_runs(participant)
        participant.waiting, participant.review_at = [], None

    async def _take_over_by_reply(self, participant: ParticipantState, operator: str) -> None:
        """Route the contact's next messages to `operator`. Runs and timers continue."""
        conversation = self._step.conversation
        if conversation.is_suspended or self._flow_runner.is_handed_off(participant):
            return
        conversation.taken_over_by = operator
        conversation.taken_over_until = self._step.now_datetime + timedelta(
            seconds=REPLY_TAKE_OVER_SECONDS
        )
        await self._flow_runner.cancel_questions(self._step, participant)
        participant.waiting = []

    def _expire_take_over(self, now: float) -> None:
        conversation = self._step.conversation
        if conversation.taken_over_until and conversation.taken_over_until.timestamp() <= now:
            conversation.taken_over_by = conversation.taken_over_until = None

    def _is_for_operator(self, participant: ParticipantState, inbound: InboundMessage) -> bool:
        """After a take-over by reply, commands work, and so do questions that flows ask later."""
        conversation = self._step.conversation
        if not conversation.taken_over_by:
            return False
        return conversation.is_suspended or not (
            routing.extract_command(inbound) or self._flow_runner.is_awaited(participant, inbound)
        )

    async def _label_button_press(self, press: ButtonPress) -> None:
        """Record a press by its button's label, if no live session has supplied one."""
        step, store = self._step, self._services.stores.conversations
        for message in step.messages:
            if message.external_id == press.id and message.text == press.value:
                label = await store.find_button_label(step.scope, step.conversation.id, press.value)
                message.text = label or press.value

    async def _reconcile_runs(self, participant: ParticipantState) -> None:
        step = self._step
        for active_run in list(participant.runs):
            run = step.state.runs.get(active_run.id)
            if run and run.status not in TERMINAL_STATUSES:
                approvals.request_approvals(step, participant, active_run, run)
                continue
            participant.runs.remove(active_run)
            if run and active_run.scripted:
                await self._flow_runner.on_run_ended(step, participant, run)
            elif run:
                files: list[FileReference] = []
                if run.output and "file_" in run.output:
                    run.output, files = await attachments.resolve_file_links(
                        self._services, step, run
                    )
                routing.send_run_outcome(step, participant, run, files)
            elif active_run.scripted:  # The run was erased, so the flow would wait forever.
                await self._flow_runner.cancel_all_sessions(step, participant)
        await self._deliver_queued_to_flows(participant)

    async def _fire_timer(self, participant: ParticipantState, now: float) -> None:
        if self._step.conversation.is_suspended:
            return
        while participant.wake_at is not None and participant.wake_at <= now:
            participant.wake_at = None
            await self._flow_runner.on_timer(self._step, participant)
            await self._deliver_queued_to_flows(participant)

    async def _handle_inbox_item(self, item: InboxItem) -> None:
        step, content = self._step, item.content
        if isinstance(content, Signal):
            await self._handle_signal(item.contact_id, content)
            return
        participant = step.upsert_contact(item.contact_id, content.author)
        if isinstance(content, OptOut):
            step.get_contact(participant).opted_out = content.opted_out
            await self._create_broadcast_handler(participant).cancel_broadcast_flows()
            return
        routing.set_blocked(step, participant, isinstance(content, Blocked) and content.blocked)
        if not isinstance(content, Blocked):
            await self._handle_inbound(participant, content, item.received_at)

    async def _handle_inbound(
        self, participant: ParticipantState, content: InboundMessage, received_at: float
    ) -> None:
        step = self._step
        if step.connection.reply_window_seconds:
            step.extend_window(participant, min(content.sent_at or received_at, received_at))
        if isinstance(content, ButtonPress):
            if content.id.startswith(OPENING_PREFIX):
                await self._handle_opening(participant, WaitingMessage(content, received_at))
                return
            if approvals.parse_run_id(content):
                approvals.handle_approval_press(step, participant, content)
                return
            step.acknowledge_press(participant, content)
        else:
            step.conversation.title = content.chat_title or step.conversation.title
            if (opted_out := parse_opt_out(content, participant)) is not None:
                handler = self._create_broadcast_handler(participant)
                if await handler.handle_opt_out(content, opted_out=opted_out):
                    return
        entry = WaitingMessage(content, received_at)
        if reason := routing.get_rejection_reason(step, participant, content):
            step.record_inbound(participant, content, "refused", reason)
        elif self._is_for_operator(participant, content):
            if routing.admit_message(step, participant, entry):
                await self._receive_files(participant, entry)
        elif command := routing.extract_command(content):
            stopped = await self._flow_runner.cancel_all_sessions(step, participant)
            routing.execute_command(step, participant, command, content, flow_stopped=stopped)
        elif routing.merge_fragment(step, participant, entry):
            await self._receive_files(participant, participant.waiting[-1])
        else:
            await self._route_message(participant, entry)

    async def _receive_files(self, participant: ParticipantState, entry: WaitingMessage) -> bool:
        """Store the new files of the admitted `entry`. Return whether it needs an answer."""
        message = entry.said
        if not (isinstance(message, Message) and any(a.download_key for a in message.attachments)):
            return True
        token = self._resolved_connection.token
        receiver = attachments.AttachmentReceiver(self._services, token, self._step, participant)
        return await receiver.receive_files(entry, is_for_agent=bool(entry.agent_ids))

    async def _handle_opening(self, participant: ParticipantState, entry: WaitingMessage) -> None:
        """Start the opening flow, unless a message or another tab's opening came first."""
        step = self._step
        is_used = bool(step.conversation.last_message_id)
        if is_used or routing.get_rejection_reason(step, participant, entry.said):
            return
        if routing.admit_message(step, participant, entry):
            await self._flow_runner.start_opening_flow(step, participant)

    async def _handle_signal(self, contact_id: ContactId, signal: Signal) -> None:
        if signal.kind == MOVED_SIGNAL:
            conversation, chat_id = self._step.conversation, signal.data["chat_id"]
            if conversation.title == conversation.address.chat_id:
                conversation.title = chat_id
            conversation.address = Address(chat_id)
            return
        if signal.kind == TAKE_OVER_SIGNAL:
            self._step.conversation.taken_over_by = signal.data["by"]
            self._step.conversation.taken_over_until = None
            self._step.is_released = not signal.data["by"]
            for participant in self._step.state.participants.values() if signal.data["by"] else ():
                await self._suspend_participant(participant)
            return
        if contact_id not in self._step.state.contacts:
            return
        await self._handle_participant_signal(self._step.ensure_participant(contact_id), signal)

    async def _handle_participant_signal(
        self, participant: ParticipantState, signal: Signal
    ) -> None:
        if signal.kind == UNREACHABLE_SIGNAL:
            routing.set_blocked(self._step, participant, True)
            return
        if signal.kind == OPTED_OUT_SIGNAL:
            self._step.get_contact(participant).opted_out = True
            await self._create_broadcast_handler(participant).cancel_broadcast_flows()
            return
        if signal.kind == INVITATION_SIGNAL:
            self._step.send_invitation(participant, signal.data["approver"] or None)
            return
        if signal.kind == BROADCAST_SIGNAL:
            self._due_broadcasts.append((participant, signal.data["broadcast_id"]))
            return
        if signal.kind == AGENT_HANDOFF_SIGNAL:
            self._step.agent_handoff = signal.data
            await self._take_over_by_reply(participant, signal.data["by"])
            return
        if signal.kind == SEND_MESSAGE_SIGNAL:
            text_format = signal.data.get("format")
            files = msgspec.convert(signal.data.get("files", ()), list[FileReference])
            self._step.send_message(
                participant,
                signal.data["text"],
                role="person",
                text_format=text_format,
                files=files,
                template=msgspec.convert(signal.data.get("template"), MessageTemplate | None),
            )
            if operator := signal.data.get("by"):
                await self._take_over_by_reply(participant, operator)
        await self._flow_runner.on_signal(self._step, participant, signal)
        await self._deliver_queued_to_flows(participant)

    async def _route_message(self, participant: ParticipantState, entry: WaitingMessage) -> None:
        step, inbound = self._step, entry.said
        is_for_flow = await self._flow_runner.should_handle(step, participant, inbound)
        if not is_for_flow:
            entry.agent_ids = await self._choose_agents(inbound)
            if entry.agent_ids is None:
                step.record_inbound(participant, inbound, "failed", "handler_failed")
                if inbound.direct:
                    step.send_notice(participant, "failed")
                return
            if not entry.agent_ids:
                step.record_inbound(
                    participant,
                    inbound,
                    "ignored",
                    "no_agent" if inbound.direct else "not_addressed",
                )
                return
        if not routing.admit_message(step, participant, entry):
            return
        if (
            isinstance(inbound, Message)
            and inbound.attachments
            and not await self._receive_files(participant, entry)
        ):
            return
        await self._fetch_contact_name(participant, inbound)
        is_complete = routing.get_fragment_deadline(entry) is None
        if is_for_flow and is_complete and not (participant.is_busy or participant.waiting):
            await self._flow_runner.on_message(step, participant, entry.said)
        else:
            participant.waiting.append(entry)

    async def _deliver_queued_to_flows(self, participant: ParticipantState) -> None:
        step, flow_runner = self._step, self._flow_runner
        while participant.waiting and not participant.is_busy:
            if len(participant.waiting) == 1 and routing.awaits_fragment(participant):
                return
            if not await flow_runner.should_handle(step, participant, participant.waiting[0].said):
                return
            await flow_runner.on_message(step, participant, participant.waiting.pop(0).said)

    async def _begin_turn(self, participant: ParticipantState) -> None:
        step = self._step
        while (
            participant.waiting
            and not participant.is_busy
            and not routing.awaits_fragment(participant)
        ):
            agent_ids, message_count = await self._resolve_agent_ids(participant.waiting[0]), 1
            for entry in participant.waiting[1:]:
                if await self._flow_runner.should_handle(step, participant, entry.said):
                    break
                if await self._resolve_agent_ids(entry) != agent_ids:
                    break
                message_count += 1
            if not agent_ids and isinstance(participant.waiting[0].said, Message):
                step.send_notice(participant, "no_answer")
            routing.begin_turn(step, participant, message_count)
            await self._deliver_queued_to_flows(participant)

    async def _resolve_agent_ids(self, entry: WaitingMessage) -> list[str]:
        """Return the agents for `entry`, whose flow or agent may have gone while it waited."""
        reachable_ids = {agent.agent_id for agent in await self._list_candidates(entry.said)}
        if entry.agent_ids is None or not reachable_ids.issuperset(entry.agent_ids):
            entry.agent_ids = await self._choose_agents(entry.said) or []
        return entry.agent_ids

    async def _choose_agents(self, inbound: InboundMessage) -> list[str] | None:
        """Return the agent IDs that the message handler selects, or None if the handler fails."""
        if not isinstance(inbound, Message) or not inbound.noted_text.strip():
            return []
        candidates, conversation = await self._list_candidates(inbound), self._step.conversation
        if not candidates:
            return []
        handler = self._services.message_handler
        try:
            with trio.fail_after(HANDLER_TIMEOUT_SECONDS):
                handler_input = HandlerInput(inbound, tuple(candidates), conversation.agent_id)
                agent_ids = routing.select_permitted_agents(
                    await handler.decide(handler_input), candidates
                )
        except Exception as error:
            logs.log_crash("handler.crashed", error, handler=handler.kind)
            return None
        conversation.agent_id = agent_ids[0] if agent_ids else conversation.agent_id
        return agent_ids

    async def _list_candidates(self, inbound: InboundMessage) -> list[Candidate]:
        step = self._step
        if self._agents is None:
            store = self._services.stores.conversations
            self._agents = await store.list_candidates(step.scope, step.connection.agent_ids)
        return routing.filter_reachable_agents(step.connection, inbound.author, self._agents)

    async def _fetch_contact_name(
        self, participant: ParticipantState, inbound: InboundMessage
    ) -> None:
        """Look up the contact's name once, if the provider's deliveries do not include it."""
        contact, connection = self._step.get_contact(participant), self._step.connection
        if contact.name or not connection.posts_replies:
            return
        contact.name = contact.external_id
        provider = self._services.channels[connection.provider]
        with suppress(ChannelError, Unsupported), trio.move_on_after(_NAME_LOOKUP_TIMEOUT_SECONDS):
            self._step.upsert_contact(
                contact.id,
                await provider.look_up_person(self._resolved_connection.token, inbound.author.id),
            )
