"""Ports that handle chat messages. A conversation tries flows first, then the message handler."""

from collections.abc import Sequence
from typing import Protocol

from zupflow.core.chat.conversations import InboundMessage, ParticipantState, Signal
from zupflow.core.chat.routing import Dispatch, HandlerInput
from zupflow.core.chat.step import ChatStep
from zupflow.core.runs.records import Run


class MessageHandler(Protocol):
    """Selects the agents that respond to a message.

    It must have no side effects, and may be called more than once for one message. It receives only
    messages that passed the connection's rules, and only agents that the author may use. A dispatch
    to any other agent is discarded.
    """

    kind: str

    async def decide(self, given: HandlerInput) -> Sequence[Dispatch]:
        """Return a dispatch for each of `given.candidates` that should respond to the message."""


class FlowRunner(Protocol):
    """Runs flow sessions for a conversation. A method may read, but writes only through `step`.

    A step that fails to commit is recomputed from the same inputs.
    """

    async def should_handle(
        self, step: ChatStep, participant: ParticipantState, inbound: InboundMessage
    ) -> bool:
        """Return whether `inbound` would go to `on_message` instead of an agent. Read-only."""

    async def on_message(
        self, step: ChatStep, participant: ParticipantState, inbound: InboundMessage
    ) -> None:
        """Pass `inbound` to the session that waits for it, or start the flow that it triggers.

        Never called while `participant` is busy: messages stay queued until then.
        """

    async def start_opening_flow(self, step: ChatStep, participant: ParticipantState) -> None:
        """Start the connection's `opening_flow_id` for `participant`, if that flow is live."""

    async def on_signal(
        self, step: ChatStep, participant: ParticipantState, signal: Signal
    ) -> None:
        """Apply `signal` to the sessions of `participant`, even while the participant is busy."""

    async def on_timer(self, step: ChatStep, participant: ParticipantState) -> None:
        """Resume the sessions that are due. The caller has cleared `participant.wake_at`."""

    async def on_run_ended(self, step: ChatStep, participant: ParticipantState, run: Run) -> None:
        """Pass the result of `run`, which a flow started, to the session that waits for it."""

    def is_awaited(self, participant: ParticipantState, inbound: InboundMessage) -> bool:
        """Return whether an active session waits for `inbound`, as an answer or in a handoff."""

    def is_handed_off(self, participant: ParticipantState) -> bool:
        """Return whether a session of `participant` waits for an operator."""

    async def cancel_questions(self, step: ChatStep, participant: ParticipantState) -> None:
        """Cancel the sessions of `participant` that wait for the contact's answer."""

    async def cancel_unless_sleeping(self, step: ChatStep, participant: ParticipantState) -> None:
        """Cancel the sessions of `participant`, except those in a delay of a minute or more."""

    async def cancel_all_sessions(self, step: ChatStep, participant: ParticipantState) -> bool:
        """Cancel the participant's sessions, their runs and timer. Return whether any existed."""
