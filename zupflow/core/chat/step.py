"""A chat step: the changes to a conversation that one transaction commits."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from zupflow.core.broadcasts.outcomes import RecipientOutcome
from zupflow.core.chat import reply_window
from zupflow.core.chat.channels import Author, Button, ButtonPress, Media, Message, OutgoingMessage
from zupflow.core.chat.connections import Connection, Notice
from zupflow.core.chat.contacts import Contact, ContactId
from zupflow.core.chat.conversations import (
    ActiveRun,
    ChatMessage,
    Conversation,
    InboundMessage,
    InboxItem,
    MessageId,
    OutboxItem,
    OutgoingPost,
    ParticipantState,
    PressAcknowledgement,
    Role,
    SessionId,
    Status,
    TextFormat,
)
from zupflow.core.chat.message_templates import MessageTemplate
from zupflow.core.files.records import FileReference
from zupflow.core.flows.records import FlowSessionUpdate
from zupflow.core.ids import IdGenerator, RunId
from zupflow.core.jobs import NewJob
from zupflow.core.records import Json
from zupflow.core.runs.records import ApprovalDecision, DirectCall, NewRun, Run
from zupflow.core.scope import Scope


class ConversationState(Struct, kw_only=True):
    """The input of a step. Its size does not depend on the conversation's length."""

    now: float
    wakes: int
    paused: bool
    conversation: Conversation | None  # None before its first step
    items: list[InboxItem]  # the front of the inbox
    has_more_items: bool  # whether the inbox may have items after `items`
    contacts: dict[ContactId, Contact]  # the items' authors, and those with a run or due timer
    participants: dict[ContactId, ParticipantState]
    runs: dict[str, Run]  # the participants' runs, and those that button presses refer to
    reserved_calls: set[str]  # pending calls of `runs` that only the organization may approve
    next_due: float | None  # the earliest timer of the participants that were not loaded
    versions: dict[ContactId, Any]  # opaque row versions for the store's conflict check


class RunStart(Struct, frozen=True):
    id: RunId
    agent_id: str
    new: NewRun
    direct: DirectCall | None
    contact: Json | None = None  # for the agent's context


class ChatApprovalDecision(Struct, frozen=True):
    run_id: str
    answer: ApprovalDecision
    decided_by: str


class StepWrites:
    """The runs, flow sessions, jobs and webhook events that one transaction commits."""

    def __init__(self, scope: Scope, ids: IdGenerator, now: float) -> None:
        self.scope = scope
        self.ids = ids
        self.now = now
        self.run_starts: list[RunStart] = []
        self.cancelled_run_ids: list[str] = []
        self.flow_transitions: list[FlowSessionUpdate] = []
        self.jobs: list[NewJob] = []
        self.webhook_events: list[tuple[str, str, object]] = []

    def enqueue_webhook_event(self, event_type: str, subject_id: str, data: object) -> None:
        """Queue a webhook event about `subject_id`, to be committed with the step."""
        self.webhook_events.append((event_type, subject_id, data))


class ChatStep(StepWrites):
    """Collects a step's writes. It mutates `state`, so reload that after a failed commit."""

    def __init__(
        self,
        scope: Scope,
        connection: Connection,
        conversation: Conversation,
        state: ConversationState,
        ids: IdGenerator,
    ) -> None:
        super().__init__(scope, ids, state.now)
        self.connection = connection
        self.conversation = conversation
        self.state = state
        self.now_datetime = datetime.fromtimestamp(state.now, UTC)
        self.messages: list[ChatMessage] = []
        self.outgoing: list[OutboxItem] = []
        self.decisions: list[ChatApprovalDecision] = []
        self.live_flows: dict[str, int] | None = None  # versions by flow ID, loaded lazily
        self.initial_handoffs = self.find_handoffs()
        self.agent_handoff: Json | None = None  # the data of an `AGENT_HANDOFF_SIGNAL`
        self.is_released = False  # whether an operator has ended their work on the conversation
        self.reachable_contact_ids: set[ContactId] = set()  # whose held replies are released
        # by broadcast ID and contact ID, for the recipients that get no outbox item
        self.broadcast_outcomes: list[tuple[str, str, RecipientOutcome]] = []

    def find_handoffs(self) -> dict[tuple[str, int], ContactId]:
        """Return the contact of each flow that waits for an operator, by session ID and visit."""
        return {
            (session.id, session.visit): participant.contact_id
            for participant in self.state.participants.values()
            for session in participant.flows
            if session.is_waiting_for("person")
        }

    @property
    def next_due(self) -> float | None:
        """The Unix time of the conversation's next timer, or None if there is none."""
        if self.conversation.is_suspended:  # The release wakes the job, and overdue timers fire.
            return None
        due_times = [] if self.state.next_due is None else [self.state.next_due]
        for participant in self.state.participants.values():
            if (due_at := participant.due_at) is not None:
                due_times.append(due_at)
        if until := self.conversation.taken_over_until:
            due_times.append(until.timestamp())
        return min(due_times) if due_times else None

    @property
    def is_working(self) -> bool:
        """Whether a run is active and is not waiting for an approval."""
        for participant in self.state.participants.values():
            for active_run in participant.runs:
                run = self.state.runs.get(active_run.id)
                if not run or run.status != "waiting_for_approval":
                    return True
        return False

    def get_contact(self, participant: ParticipantState) -> Contact:
        """Return the contact of `participant`. Changes to it are committed with the step."""
        return self.state.contacts[participant.contact_id]

    def ensure_participant(self, contact_id: ContactId) -> ParticipantState:
        """Return the participant state of `contact_id`, creating it if necessary."""
        if contact_id not in self.state.participants:
            self.state.participants[contact_id] = ParticipantState(
                contact_id, self.ids.generate_id(SessionId)
            )
        return self.state.participants[contact_id]

    def upsert_contact(self, contact_id: ContactId, author: Author) -> ParticipantState:
        """Create or update the contact `contact_id` from `author`, and return its participant."""
        contact = self.state.contacts.get(contact_id)
        if contact is None:
            contact = self.state.contacts[contact_id] = Contact(
                id=contact_id,
                connection_id=self.connection.id,
                external_id=author.id,
                user=self.connection.select_user(contact_id, author.id),
                is_bot=author.is_bot,
                created_at=self.now_datetime,
            )
            if author.phone_number:
                contact.set_phone_number(author.phone_number)
        if author.name:
            contact.name, contact.username = author.name, author.username
        contact.language = contact.language or author.language
        contact.timezone = author.timezone or contact.timezone
        if self.conversation.direct:
            self.conversation.title = contact.name or contact.external_id
            # A web visitor is reached in the conversation that they used last.
            if not (self.conversation.address.thread_id and self.connection.posts_replies):
                contact.conversation_id = self.conversation.id
        participant = self.ensure_participant(contact_id)
        participant.token_context = author.context
        return participant

    def extend_window(self, participant: ParticipantState, sent_at: float) -> None:
        """Extend the contact's reply window for a message that they sent at `sent_at`."""
        contact = self.get_contact(participant)
        reply_window.extend_window(self.connection, contact, sent_at)
        if reply_window.has_open_window(contact, self.now):
            self.reachable_contact_ids.add(contact.id)

    def record_inbound(
        self,
        participant: ParticipantState,
        inbound: InboundMessage,
        status: Status = "accepted",
        reason: str | None = None,
    ) -> None:
        """Append `inbound` to the transcript with `status` and its `reason`."""
        text = inbound.noted_text if isinstance(inbound, Message) else inbound.value
        self.get_contact(participant).last_active_at = self.now_datetime
        self._append_message(
            participant, "contact", text, status, reason=reason, external_id=inbound.id
        )

    def send_message(
        self,
        participant: ParticipantState,
        text: str,
        *,
        role: Role = "flow",
        buttons: Sequence[Button] = (),
        media: Media | None = None,
        files: Sequence[FileReference] = (),
        run_id: str | None = None,
        approver: str | None = None,
        text_format: TextFormat | None = None,
        input_kind: str | None = None,
        template: MessageTemplate | None = None,
    ) -> None:
        """Add `text`, by default Markdown, to the transcript. It is sent after the commit.

        A `template` is sent instead of `text`.
        """
        if template:
            text, text_format = template.transcript_text, "plain"
        message = self._append_message(
            participant, role, text, "sent", buttons=tuple(buttons), media=media, run_id=run_id
        )
        message.approver, message.format, message.input_kind = approver, text_format, input_kind
        message.files, message.template = tuple(files), template
        if self.conversation.status == "blocked" and not approver:
            message.status, message.reason = "failed", "The bot may not write to this chat."
        elif template and not self.connection.reply_window_seconds:
            message.status, message.reason = "failed", reply_window.NO_TEMPLATE_SUPPORT_REASON
        else:
            outgoing_message = OutgoingMessage(
                message.id,
                text,
                text_format or "markdown",
                message.buttons,
                media,
                message.files,
                template,
            )
            self._enqueue_outgoing(
                participant,
                message.id,
                OutgoingPost(
                    outgoing_message, approver or "", run_id=run_id or "" if role == "agent" else ""
                ),
            )

    def send_invitation(self, participant: ParticipantState, approver: str | None) -> None:
        """Send the `reopen_template` to `approver` or the contact, unless they have written."""
        is_reachable = reply_window.has_open_window(self.get_contact(participant), self.now)
        if (template := self.connection.reopen_template) and (approver or not is_reachable):
            self.send_message(participant, "", role="system", approver=approver, template=template)

    def send_notice(
        self, participant: ParticipantState, notice: Notice, run_id: str | None = None
    ) -> None:
        """Send the connection's text for `notice`, unless that text is empty."""
        if text := self.connection.get_notice_text(notice):
            self.send_message(participant, text, role="system", run_id=run_id)

    def acknowledge_press(
        self,
        participant: ParticipantState,
        press: ButtonPress,
        text: str = "",
        replacement: str = "",
    ) -> None:
        """Queue a response to `press` that shows `text`. Any `replacement` replaces its post."""
        self._enqueue_outgoing(
            participant,
            self.ids.generate_id(MessageId),
            PressAcknowledgement(press, text, replacement),
        )

    def build_session_id(self, participant: ParticipantState, agent_id: str) -> str:
        """Return the ID of a session of `participant` that begins with `agent_id`."""
        return f"{participant.session}.{agent_id}"

    def start_run(
        self,
        participant: ParticipantState,
        agent_id: str,
        new_run: NewRun,
        *,
        direct: DirectCall | None = None,
        started_by_flow: bool = False,
    ) -> RunId:
        """Queue `new_run` for `participant`, whose later messages wait until it ends.

        Args:
            agent_id: The agent or, with `direct`, the flow whose grants apply.
            direct: A tool call to execute instead of a model turn.
            started_by_flow: Whether the result goes to a flow instead of the chat.

        Returns:
            The ID that the run has once the step is committed.
        """
        origin = {
            "channel": self.connection.provider,
            "connection_id": self.connection.id,
            "conversation_id": self.conversation.id,
            "contact_id": participant.contact_id,
        }
        contact = self.get_contact(participant)
        context = (participant.token_context or {}) | (new_run.context or {}) | origin
        new_run = replace(new_run, user=contact.user, context=context)
        run_id = self.ids.generate_id(RunId)
        variables = None if direct else contact.build_variables()
        self.run_starts.append(RunStart(run_id, agent_id, new_run, direct, variables))
        participant.runs.append(ActiveRun(run_id, started_by_flow))
        return run_id

    def cancel_runs(self, participant: ParticipantState) -> None:
        """Cancel all active runs of `participant` when the step is committed."""
        self.cancelled_run_ids += [run.id for run in participant.runs]
        participant.runs = []

    def _append_message(
        self,
        participant: ParticipantState,
        role: Role,
        text: str,
        status: Status,
        **extra_fields: Any,
    ) -> ChatMessage:
        conversation = self.conversation
        message_id = self.ids.generate_id(MessageId)
        if message_id <= conversation.last_message_id:  # The last owner's clock was ahead.
            next_id = int(conversation.last_message_id.removeprefix("msg_"), 16) + 1
            message_id = MessageId(f"msg_{next_id:026x}")
        conversation.last_message_id, conversation.updated_at = message_id, self.now_datetime
        message = ChatMessage(
            id=message_id,
            conversation_id=conversation.id,
            contact_id=participant.contact_id,
            role=role,
            text=text,
            status=status,
            created_at=self.now_datetime,
            **extra_fields,
        )
        self.messages.append(message)
        return message

    def _enqueue_outgoing(
        self,
        participant: ParticipantState,
        message_id: MessageId,
        content: OutgoingPost | PressAcknowledgement,
    ) -> None:
        if self.connection.posts_replies:
            self.outgoing.append(
                OutboxItem(
                    id=message_id,
                    conversation_id=self.conversation.id,
                    contact_id=participant.contact_id,
                    address=self.conversation.address,
                    direct=self.conversation.direct,
                    content=content,
                    created_at=self.now,
                )
            )
