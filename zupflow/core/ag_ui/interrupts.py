"""Pending approvals as AG-UI interrupts, and resume entries as decisions."""

from collections.abc import Collection, Sequence

from zupflow.core.ag_ui.run_input import AgUiResumeEntry
from zupflow.core.records import Json
from zupflow.core.runs.records import ApprovalDecision, PendingApproval

_MAX_REASON_CHARACTERS = 2000
_RESPONSE_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class AgUiRunError(Exception):
    """An input that the protocol answers with a `RUN_ERROR` event, and not with an HTTP status."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


def build_interrupt_id(pending: PendingApproval) -> str:
    """Include the expiry: a repeated resume must not decide a later approval of the same call."""
    return f"{pending.call_id}.{round(pending.expires_at.timestamp() * 1000)}"


def get_call_id(entry: AgUiResumeEntry) -> str:
    """Return the ID of the call that `entry` is about."""
    return entry.interrupt_id.partition(".")[0]


def build_interrupt(pending: PendingApproval, message: str) -> Json:
    """Return the interrupt for an approval that the caller may decide."""
    return {
        "id": build_interrupt_id(pending),
        "reason": "tool_call",
        "message": message,
        "toolCallId": pending.call_id,
        "responseSchema": _RESPONSE_SCHEMA,
        "expiresAt": pending.expires_at,
    }


def build_waiting_interrupt(pending: PendingApproval) -> Json:
    """Return the interrupt for an approval that somebody else must decide. It shows no call."""
    return {
        "id": build_interrupt_id(pending),
        "reason": "zupflow:awaiting_approval",
        "message": "This needs a person's approval. Resume without a payload to check again.",
    }


def parse_decision(entry: AgUiResumeEntry) -> ApprovalDecision:
    """Return the decision in `entry`, where `cancelled` denies. Raises `AgUiRunError`."""
    if entry.status == "cancelled":
        return ApprovalDecision(get_call_id(entry), "denied")
    payload = entry.payload if isinstance(entry.payload, dict) else {}
    is_approved, reason = payload.get("approved"), payload.get("reason")
    # Ignoring `editedArgs` would execute arguments that the user did not approve.
    if not isinstance(is_approved, bool) or payload.get("editedArgs") is not None:
        raise AgUiRunError(
            "invalid_payload",
            'The payload must be {"approved": true} or {"approved": false}, without editedArgs.',
        )
    reason = reason[:_MAX_REASON_CHARACTERS] if isinstance(reason, str) else None
    return ApprovalDecision(get_call_id(entry), "approved" if is_approved else "denied", reason)


def require_complete_resume(
    entries: Sequence[AgUiResumeEntry], open_ids: Collection[str], *, has_new_message: bool
) -> None:
    """Raise `AgUiRunError` unless `entries` answer all of `open_ids`, or only repeat a resume."""
    answered_ids = {entry.interrupt_id for entry in entries}
    if len(answered_ids) < len(entries):
        raise AgUiRunError("invalid_payload", "The resume answers an interrupt twice.")
    missing_ids = set(open_ids) - answered_ids
    if missing_ids and (has_new_message or answered_ids.intersection(open_ids)):
        raise AgUiRunError(
            "interrupt_pending",
            f"The interrupt {min(missing_ids)} is open. Answer all open interrupts in `resume`.",
        )


def check_closed_interrupt(entry: AgUiResumeEntry, decision: str | None) -> None:
    """Raise `AgUiRunError` unless `entry` is cancelled, or repeats the call's stored `decision`."""
    if entry.status != "cancelled" and parse_decision(entry).decision != decision:
        raise AgUiRunError(
            "not_pending",
            f"The interrupt {entry.interrupt_id} has expired, or was decided otherwise. "
            "Resume it as cancelled to continue.",
        )


def build_unknown_interrupt_error(entry: AgUiResumeEntry) -> AgUiRunError:
    """Return the error for an `entry` that refers to no interrupt of the caller's thread."""
    return AgUiRunError("unknown_interrupt", f"This thread has no interrupt {entry.interrupt_id}.")
