"""Derives from a chat step whether a contact begins or ceases to wait for an operator."""

from msgspec import Struct

from zupflow.core.chat.step import ChatStep


class InboxUpdate(Struct):
    """The changes of one step. The store applies them in the order of these fields."""

    is_resolved: bool = False  # The conversation leaves its queue and its assignee.
    is_answered: bool = False  # An operator has replied.
    unread_count: int = 0  # the contacts' messages after any such reply
    is_waiting: bool = False
    queue: str | None = None


def compute_inbox_update(step: ChatStep) -> InboxUpdate:
    """Return the changes that `step` makes to its conversation's inbox entry."""
    update, is_taken_over = InboxUpdate(), bool(step.conversation.taken_over_by)
    handoffs = step.find_handoffs() if step.flow_transitions else step.initial_handoffs
    for message in step.messages:
        if message.role == "person":
            update.is_answered, update.unread_count, update.is_waiting = True, 0, False
        elif message.role == "contact" and (
            message.status == "accepted" or message.reason == "no_agent"
        ):
            update.unread_count += 1
            if is_taken_over or message.reason or message.contact_id in handoffs.values():
                update.is_waiting = True
    if step.agent_handoff:
        update.is_waiting, update.queue = True, step.agent_handoff.get("queue")
    has_ended = step.is_released
    if handoffs != step.initial_handoffs:
        has_ended = has_ended or bool(step.initial_handoffs.keys() - handoffs.keys())
        new_session_ids = {session_id for session_id, _ in handoffs.keys() - step.initial_handoffs}
        for transition in step.flow_transitions:
            if transition.session.id in new_session_ids and transition.session.handoff:
                update.is_waiting, update.queue = True, transition.session.handoff["queue"]
    update.is_resolved = has_ended and not is_taken_over
    return update
