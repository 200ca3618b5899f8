"""Routing rules that apply to every message, regardless of message handlers and flows."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from zupflow.core.chat.channels import Address, Author, Blocked, Message
from zupflow.core.chat.connections import Connection, Notice
from zupflow.core.chat.contacts import Contact
from zupflow.core.chat.conversations import (
    BROADCAST_SIGNAL,
    MAX_MESSAGE_CHARACTERS,
    Conversation,
    ConversationId,
    InboundMessage,
    ParticipantState,
    SessionId,
    Signal,
    WaitingMessage,
)
from zupflow.core.chat.step import ChatStep, ConversationState
from zupflow.core.files.records import FileReference
from zupflow.core.formats import json_codec
from zupflow.core.knowledge.citations import format_sources
from zupflow.core.runs.records import NewRun, Run

BUSY_NOTICE_SECONDS = 10
DELAY_NOTICE_SECONDS = 10
CLIENT_TOOL_SECONDS = 120  # The page may have been closed, and later messages wait for the run.
ALBUM_SECONDS = 1
SPLIT_TEXT_SECONDS = 2
MAX_CONSECUTIVE_BOT_MESSAGES = 5
BOT_LOOP_RESET_SECONDS = 600  # of inactivity, after which bots are answered again
MAX_AGENTS_PER_MESSAGE = 3
MAX_WAITING_MESSAGES = 500
MAX_WAITING_CHARACTERS = 400_000

BuiltinCommand = Literal["reset", "cancel"]
_COMMANDS: dict[str, BuiltinCommand] = {"/reset": "reset", "/cancel": "cancel"}


class Candidate(Struct, frozen=True):
    agent_id: str
    name: str


class HandlerInput(Struct, frozen=True):
    message: Message
    candidates: Sequence[Candidate]  # the agents that its author may use; never empty
    engaged_agent_id: str | None = None  # the agent last addressed in this conversation


class Dispatch(Struct, frozen=True):
    agent_id: str


def ensure_conversation(conversation_id: str, state: ConversationState) -> Conversation | None:
    """Return the stored conversation, or a new one from the first delivery in `state`.

    Returns None if it is not stored and no inbox item has an address.
    """
    if state.conversation:
        return state.conversation
    for item in state.items:
        content = item.content
        if not isinstance(content, Signal):
            address, is_private = content.address, content.address.chat_id == content.author.id
            direct = is_private if isinstance(content, Blocked) else content.direct
        elif content.kind == BROADCAST_SIGNAL and content.data["address"]:
            address, direct = Address(**content.data["address"]), True
        else:
            continue
        now = datetime.fromtimestamp(state.now, UTC)
        return Conversation(
            id=ConversationId(conversation_id),
            connection_id=item.connection_id,
            address=address,
            direct=direct,
            title=address.chat_id,
            contact_id=item.contact_id,
            created_at=now,
            updated_at=now,
        )
    return None


def is_own_bot(connection: Connection, author: Author) -> bool:
    """Return whether `author` is the bot of `connection`."""
    return author.id in (connection.bot.id, connection.bot.alias)


def is_listed(author: Author, senders: Collection[str]) -> bool:
    """Return whether `senders` has an ID or the `@username` of `author`, ignoring case."""
    if not senders:
        return False
    names = {name.casefold() for name in (*author.list_ids(), f"@{author.username}")}
    return any(sender.casefold() in names for sender in senders)


def get_block_reason(connection: Connection, contact: Contact, author: Author) -> str | None:
    """Return why all input from `author` is ignored, including approvals, or None."""
    if not connection.enabled:
        return "connection_disabled"
    if contact.banned or is_listed(author, connection.blocked_senders):
        return "sender_blocked"
    return "bot" if author.is_bot and not connection.allow_bots else None


def get_rejection_reason(
    step: ChatStep, participant: ParticipantState, inbound: InboundMessage
) -> str | None:
    """Return why `inbound` must reach no agent or flow, or None if it may.

    It also updates `participant.is_team_member` and the conversation's `bot_streak`.
    """
    connection, conversation, author = step.connection, step.conversation, inbound.author
    if reason := get_block_reason(connection, step.get_contact(participant), author):
        return reason
    allowed = connection.allowed_senders
    if allowed is not None and not is_listed(author, allowed):
        return "sender_not_allowed"
    is_external = author.team_id != connection.bot.team_id
    if isinstance(inbound, Message):
        participant.is_team_member = bool(author.team_id) and not is_external
    elif participant.is_team_member:  # A press has the author's team, but not its organization.
        is_external = False
    if is_external and not (connection.allow_external or author.id in (allowed or ())):
        return "external"
    if step.now - conversation.updated_at.timestamp() > BOT_LOOP_RESET_SECONDS:
        conversation.bot_streak = 0
    conversation.bot_streak = conversation.bot_streak + 1 if author.is_bot else 0
    return "loop" if conversation.bot_streak > MAX_CONSECUTIVE_BOT_MESSAGES else None


def filter_reachable_agents(
    connection: Connection, author: Author, agents: Sequence[Candidate]
) -> list[Candidate]:
    """Return the `agents` that the connection's `agent_senders` allows `author` to use."""
    agent_senders = connection.agent_senders
    return [
        agent
        for agent in agents
        if agent.agent_id not in agent_senders or is_listed(author, agent_senders[agent.agent_id])
    ]


def select_permitted_agents(
    proposed: Sequence[Dispatch], candidates: Sequence[Candidate]
) -> list[str]:
    """Return the first `MAX_AGENTS_PER_MESSAGE` distinct `proposed` agent IDs in `candidates`."""
    allowed = {candidate.agent_id for candidate in candidates}
    agent_ids = dict.fromkeys(
        dispatch.agent_id for dispatch in proposed if dispatch.agent_id in allowed
    )
    return list(agent_ids)[:MAX_AGENTS_PER_MESSAGE]


def extract_command(inbound: InboundMessage) -> BuiltinCommand | None:
    """Return the built-in command in `inbound`, or None. A button press has none."""
    return parse_command(inbound.text) if isinstance(inbound, Message) else None


def parse_command(text: str) -> BuiltinCommand | None:
    """Return the built-in command that is the first word of `text`, or None."""
    words = text.split(maxsplit=1)
    return _COMMANDS.get(words[0].casefold()) if words else None


def execute_command(
    step: ChatStep,
    participant: ParticipantState,
    command: BuiltinCommand,
    inbound: InboundMessage,
    *,
    flow_stopped: bool,
) -> None:
    """Execute `command` for `participant`. Waiting messages are kept for the next turn.

    `flow_stopped` says whether the caller has cancelled a flow session for this command.
    """
    stopped = flow_stopped or participant.is_busy
    addressed = inbound.direct or (isinstance(inbound, Message) and inbound.mentioned)
    if not (stopped or addressed or step.conversation.agent_id):
        step.record_inbound(participant, inbound, "ignored", "not_addressed")
        return
    step.record_inbound(participant, inbound)
    step.cancel_runs(participant)
    participant.held, participant.wake_at = False, None
    if command == "reset":
        participant.session, participant.shared_session_id = step.ids.generate_id(SessionId), ""
        participant.broadcast_message_ids = []
    # Over the rate limit, a command that stops nothing still runs but gets no reply.
    if consume_rate_limit(step.connection, step.get_contact(participant), step.now) or stopped:
        cancelled: Notice = "cancelled" if stopped else "nothing_to_cancel"
        step.send_notice(participant, "reset" if command == "reset" else cancelled)


def admit_message(step: ChatStep, participant: ParticipantState, entry: WaitingMessage) -> bool:
    """Record `entry` in the transcript, and return whether it is within the limits.

    A message over the rate, length or queue limit is recorded as `refused`.
    """
    contact, size = step.get_contact(participant), _count_characters(entry)
    if not consume_rate_limit(step.connection, contact, entry.received_at):
        reason = "rate_limited"
    elif size > MAX_MESSAGE_CHARACTERS:
        step.record_inbound(participant, entry.said, "refused", "too_long")
        step.send_notice(participant, "too_long")
        return False
    elif len(participant.waiting) >= MAX_WAITING_MESSAGES or (
        size + sum(map(_measure_queued_size, participant.waiting)) > MAX_WAITING_CHARACTERS
    ):
        reason = "too_many_waiting"
    else:
        step.record_inbound(participant, entry.said)
        step.conversation.answering = entry.said.id if isinstance(entry.said, Message) else ""
        contact.recent.warned = False
        return True
    step.record_inbound(participant, entry.said, "refused", reason)
    if not contact.recent.warned:
        contact.recent.warned = True
        step.send_notice(participant, "slow_down")
    return False


def begin_turn(step: ChatStep, participant: ParticipantState, count: int) -> None:
    """Start one run per addressed agent with the first `count` waiting messages as input."""
    batch, participant.waiting = participant.waiting[:count], participant.waiting[count:]
    text = "\n".join(entry.said.noted_text for entry in batch if isinstance(entry.said, Message))
    file_ids = [
        file.id
        for entry in batch
        if isinstance(entry.said, Message) and entry.said.attachments
        for file in entry.said.files
    ]
    agent_ids = batch[0].agent_ids or ()
    for agent_id in agent_ids:
        session_id = step.build_session_id(participant, agent_id)
        if len(agent_ids) == 1:  # In one session, several agents could not answer in parallel.
            session_id = participant.shared_session_id = participant.shared_session_id or session_id
        new_run = NewRun(text, session_id, file_ids=file_ids)
        last_inbound = batch[-1].said
        if step.connection.allow_client_tools and isinstance(last_inbound, Message):
            new_run.client_tools = list(last_inbound.client_tools)
            new_run.client_tool_seconds = CLIENT_TOOL_SECONDS
        step.start_run(participant, agent_id, new_run)


def get_fragment_deadline(entry: WaitingMessage) -> float | None:
    """Return until when `entry` waits for its next fragment, or None if it is complete.

    An album, or a long text that a client has split, arrives as several messages with no end mark.
    """
    if not isinstance(entry.said, Message):
        return None
    if entry.said.split_separator is not None:
        return entry.received_at + SPLIT_TEXT_SECONDS
    return entry.received_at + ALBUM_SECONDS if entry.said.album else None


def awaits_fragment(participant: ParticipantState) -> bool:
    """Return whether the last waiting message of `participant` may be incomplete."""
    return bool(participant.waiting) and get_fragment_deadline(participant.waiting[-1]) is not None


def merge_fragment(step: ChatStep, participant: ParticipantState, entry: WaitingMessage) -> bool:
    """Merge `entry` into the last waiting message, and return False if it is not part of it."""
    if not awaits_fragment(participant):
        return False
    previous = participant.waiting[-1]
    head, tail = previous.said, entry.said
    if not (isinstance(head, Message) and isinstance(tail, Message)) or head.album != tail.album:
        return False
    if entry.received_at > (get_fragment_deadline(previous) or 0):
        return False
    if admit_message(step, participant, entry):
        separator = "\n" if head.split_separator is None else head.split_separator
        previous.received_at = entry.received_at
        previous.said = replace(
            head,
            text=separator.join(filter(None, (head.text, tail.text))),
            # Each fragment of a reply repeats the quoted message.
            attachments=head.attachments
            + tuple(
                attachment
                for attachment in tail.attachments
                if not (attachment.is_quote and attachment in head.attachments)
            ),
            split_separator=tail.split_separator,
        )
    return True


def complete_overdue_message(participant: ParticipantState, now: float) -> None:
    """Mark the last waiting message as complete if its fragment deadline is not after `now`."""
    if not participant.waiting:
        return
    entry = participant.waiting[-1]
    deadline = get_fragment_deadline(entry)
    if deadline is not None and deadline <= now:
        entry.said = replace(entry.said, album="", split_separator=None)


def update_busy_notice(step: ChatStep, participant: ParticipantState) -> None:
    """Send one `busy` notice after `BUSY_NOTICE_SECONDS` of waiting, and set `review_at`."""
    participant.review_at = None
    if not participant.waiting:
        participant.told_busy = False
    elif not participant.is_busy:
        participant.review_at = get_fragment_deadline(participant.waiting[-1]) or 0
    elif not participant.told_busy:
        due_at = participant.waiting[0].received_at + BUSY_NOTICE_SECONDS
        if due_at > step.now:
            participant.review_at = due_at
        else:
            participant.told_busy = True
            step.send_notice(participant, "busy")


def notify_of_delays(step: ChatStep, participant: ParticipantState) -> None:
    """Send one notice for each run that has been delayed for `DELAY_NOTICE_SECONDS`.

    Call it after `update_busy_notice`, because it may lower `participant.review_at`.
    """
    for active_run in participant.runs:
        run = step.state.runs.get(active_run.id)
        if not run or not run.delay or active_run.delay_notified:
            continue
        due_at = run.delay.since.timestamp() + DELAY_NOTICE_SECONDS
        if due_at <= step.now:
            active_run.delay_notified = True
            step.send_notice(participant, "delayed", run.id)
        elif participant.review_at is None or due_at < participant.review_at:
            participant.review_at = due_at


def send_run_outcome(
    step: ChatStep, participant: ParticipantState, run: Run, files: Sequence[FileReference] = ()
) -> None:
    """Send the output of the ended `run` with the `files` that it links, or else a notice."""
    if run.status != "completed":
        step.send_notice(
            participant, "cancelled" if run.status == "cancelled" else "failed", run.id
        )
    elif files or (run.output and run.output.strip()):
        text = (run.output or "") + format_sources(run.citations)
        step.send_message(participant, text, role="agent", run_id=run.id, files=files)
    else:
        step.send_notice(participant, "no_answer", run.id)


def set_blocked(step: ChatStep, participant: ParticipantState, blocked: bool) -> None:
    """Set the `blocked` status of the conversation and, in a private chat, of its contact."""
    step.conversation.status = "blocked" if blocked else "active"
    if step.conversation.direct:
        step.get_contact(participant).status = step.conversation.status


def _count_characters(entry: WaitingMessage) -> int:
    return len(entry.said.noted_text) if isinstance(entry.said, Message) else 0


def _measure_queued_size(entry: WaitingMessage) -> int:
    tools = entry.said.client_tools if isinstance(entry.said, Message) else ()
    return _count_characters(entry) + (json_codec.measure_size(tools) if tools else 0)


def consume_rate_limit(connection: Connection, contact: Contact, timestamp: float) -> bool:
    """Count a message of `contact` at `timestamp`. Return False if it exceeds a rate limit."""
    recent = contact.recent
    if timestamp >= recent.minute_began + 60:
        recent.minute_began, recent.in_minute = timestamp, 0
    if timestamp >= recent.day_began + 24 * 3600:
        recent.day_began, recent.in_day = timestamp, 0
    if recent.in_minute >= connection.messages_per_minute:
        return False
    if recent.in_day >= connection.messages_per_day:
        return False
    recent.in_minute += 1
    recent.in_day += 1
    return True
