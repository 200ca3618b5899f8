"""Approvals in chat: who receives the buttons, and who may decide."""

import re

import msgspec

from zupflow.core.chat import routing
from zupflow.core.chat.channels import Author, Button, ButtonPress
from zupflow.core.chat.conversations import ActiveRun, ParticipantState
from zupflow.core.chat.display_text import (
    escape_unsafe_characters,
    format_confirmation,
    get_tool_label,
)
from zupflow.core.chat.step import ChatApprovalDecision, ChatStep
from zupflow.core.runs.records import ApprovalDecision, PendingApproval, Run

MAX_ARGUMENT_CHARACTERS = 2500
MAX_NOTIFIED_APPROVERS = 10

_BUTTON_VALUE_PATTERN = re.compile(
    r"(?P<decision>approved|denied):(?P<call>call_(?P<run>[0-9a-f]{26})_\w{1,20})"
)


def parse_run_id(content: object) -> str | None:
    """Return the run ID in `content` if it is a press of an approval button, or else None."""
    match = (
        _BUTTON_VALUE_PATTERN.fullmatch(content.value) if isinstance(content, ButtonPress) else None
    )
    return f"run_{match['run']}" if match else None


def parse_call_id(value: str) -> str | None:
    """Return the call ID in `value` if it is an approval button's value, or else None."""
    match = _BUTTON_VALUE_PATTERN.fullmatch(value)
    return match["call"] if match else None


def request_approvals(
    step: ChatStep, participant: ParticipantState, active_run: ActiveRun, run: Run
) -> None:
    """Notify the contact of each new pending approval of `run`, and prompt its approvers."""
    new_approvals = [
        pending
        for pending in run.pending_approvals
        if build_approval_key(pending) not in active_run.asked
    ]
    active_run.asked = [build_approval_key(pending) for pending in run.pending_approvals]
    contact, connection = step.get_contact(participant), step.connection
    author = Author(contact.external_id, phone_number=contact.phone_number)
    decidable_by_contact = [
        approval
        for approval in new_approvals
        if approval.requester_confirms or _is_approver(step, approval, author)
    ]
    if any(
        pending not in decidable_by_contact or not _is_displayable(pending)
        for pending in new_approvals
    ):
        step.send_notice(participant, "needs_approval", run.id)
    elif new_approvals:
        step.send_notice(participant, "needs_confirmation", run.id)
    for pending in new_approvals:
        recipients: list[str | None] = []
        if pending in decidable_by_contact and not connection.posts_replies:
            _prompt_web_visitor(step, participant, run, pending)
        elif pending in decidable_by_contact:
            recipients = [None]
        elif connection.posts_replies:
            # Prompt approvers privately, so that the chat does not see the call's arguments.
            recipients = [*_list_approvers(step, pending)[:MAX_NOTIFIED_APPROVERS]]
        for approver in recipients:
            text, buttons = _build_approval_prompt(contact.name or contact.external_id, pending)
            step.send_message(
                participant, text, role="system", buttons=buttons, run_id=run.id, approver=approver
            )


def handle_approval_press(
    step: ChatStep, participant: ParticipantState, press: ButtonPress
) -> None:
    """Record the decision in `press`. Its value is untrusted, and is checked against the run."""
    match = _BUTTON_VALUE_PATTERN.fullmatch(press.value)
    assert match
    run = step.state.runs.get(f"run_{match['run']}")
    pending = _find_pending_approval(step, run, match["call"]) if run else None
    if not run or not pending:
        step.record_inbound(participant, press, "refused", "not_pending")
        return step.acknowledge_press(
            participant, press, "This is no longer waiting for a decision."
        )
    if not _can_decide(step, participant, press, run, pending):
        step.record_inbound(participant, press, "refused", "not_an_approver")
        return step.acknowledge_press(
            participant, press, "You are not one of those who may decide this."
        )
    approved = match["decision"] == "approved"
    decision = ApprovalDecision(pending.call_id, "approved" if approved else "denied")
    step.decisions.append(ChatApprovalDecision(run.id, decision, participant.contact_id))
    step.record_inbound(participant, press)
    decision_label, contact = "Approved" if approved else "Denied", step.get_contact(participant)
    approver_name = _format_inline_code(contact.name or contact.external_id)
    replacement_text = f"{decision_label} by {approver_name}: {_describe_call(pending)}"
    return step.acknowledge_press(participant, press, f"{decision_label}.", replacement_text)


def _find_pending_approval(step: ChatStep, run: Run, call_id: str) -> PendingApproval | None:
    # Only a conversation sets `conversation_id`, and it then sets the context too.
    is_own_connection = (
        run.conversation_id and (run.context or {}).get("connection_id") == step.connection.id
    )
    is_decided = any(decision.answer.call_id == call_id for decision in step.decisions)
    if (
        not is_own_connection
        or is_decided
        or run.cancel_requested
        or run.id in step.cancelled_run_ids
    ):
        return None
    matching_approvals = (
        approval
        for approval in run.pending_approvals
        if approval.call_id == call_id and approval.expires_at > step.now_datetime
    )
    return next(matching_approvals, None)


def _list_approvers(step: ChatStep, pending: PendingApproval) -> list[str]:
    connection, is_reserved = step.connection, pending.call_id in step.state.reserved_calls
    return connection.approvers if connection.approvers_decide_shared or not is_reserved else []


def _is_approver(step: ChatStep, pending: PendingApproval, author: Author) -> bool:
    return not set(author.list_ids()).isdisjoint(_list_approvers(step, pending))


def _can_decide(
    step: ChatStep,
    participant: ParticipantState,
    press: ButtonPress,
    run: Run,
    pending: PendingApproval,
) -> bool:
    if routing.get_block_reason(step.connection, step.get_contact(participant), press.author):
        return False
    is_requester = (run.context or {}).get("contact_id") == participant.contact_id
    return _is_approver(step, pending, press.author) or (
        is_requester and pending.requester_confirms
    )


def _build_approval_prompt(requester: str, pending: PendingApproval) -> tuple[str, list[Button]]:
    text = f"Approval needed for {_format_inline_code(requester)}: {_describe_call(pending)}"
    if not _is_displayable(pending):  # Offer no buttons for arguments that are not shown.
        return f"{text}\nIts arguments are too long to show here. Decide it in the Console.", []
    return text, _build_buttons(pending)


def _prompt_web_visitor(
    step: ChatStep, participant: ParticipantState, run: Run, pending: PendingApproval
) -> None:
    if _is_displayable(pending):
        label = get_tool_label(step.connection.tool_labels, pending.tool)
        text, buttons = format_confirmation(label, pending.arguments), _build_buttons(pending)
        step.send_message(participant, text, role="system", buttons=buttons, run_id=run.id)


def _build_buttons(pending: PendingApproval) -> list[Button]:
    return [
        Button("Approve", f"approved:{pending.call_id}", style="primary"),
        Button("Deny", f"denied:{pending.call_id}", style="danger"),
    ]


def _describe_call(pending: PendingApproval) -> str:
    name = _format_inline_code(f"{pending.app}/{pending.tool}")
    return f"{name}\n```\n{_format_arguments(pending)}\n```" if _is_displayable(pending) else name


def _is_displayable(pending: PendingApproval) -> bool:
    return len(_format_arguments(pending)) <= MAX_ARGUMENT_CHARACTERS


def _format_arguments(pending: PendingApproval) -> str:
    return escape_unsafe_characters(
        msgspec.json.format(msgspec.json.encode(pending.arguments)).decode()
    )


def _format_inline_code(text: str) -> str:
    return f"`{escape_unsafe_characters(' '.join(text.split())[:200])}`"


def build_approval_key(pending: PendingApproval) -> str:
    """Return a key with the expiry, since a call whose tool changes needs a new approval."""
    return f"{pending.call_id}@{pending.expires_at.timestamp()}"
