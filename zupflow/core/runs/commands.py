"""The steps that a caller, and not the run's actor, applies to a run."""

from datetime import datetime

from msgspec.structs import replace

from zupflow.core.errors import Conflict, NotFound
from zupflow.core.runs import reducer
from zupflow.core.runs.records import TERMINAL_STATUSES, ApprovalDecision, Snapshot, get_call_run_id
from zupflow.core.runs.step import RunStep


def apply_approval_decision(
    snapshot: Snapshot, approval: ApprovalDecision, decided_by: str, now: datetime
) -> RunStep:
    """Return the step that records `approval`, made by `decided_by`, on a held call.

    Raises:
        NotFound: The call id does not belong to this run.
        Conflict: The call is not waiting for approval.
    """
    step = RunStep(snapshot, now)
    if get_call_run_id(approval.call_id) != step.run.id:
        raise NotFound("call of this run", approval.call_id)
    call = next((call for call in step.after.calls if call.id == approval.call_id), None)
    if (
        not call
        or call.status != "held"
        or step.run.cancel_requested
        or reducer.is_approval_overdue(step, call)
    ):
        raise Conflict(
            "This call is not waiting for approval: it was decided, withdrawn or has expired. "
            "Read the run's pending_approvals.",
            code="not_pending",
        )
    step.resolve_approval(call, approval.decision, decided_by, approval.reason)
    if approval.decision == "denied":
        step.reject_call(
            call, "approval_denied", f"A person denied it. {approval.reason or ''}".strip()
        )
    step.update_status()
    return step


def cancel_run(snapshot: Snapshot, now: datetime) -> RunStep | None:
    """Return the step that cancels the run, or None if it has ended or is being cancelled.

    The step ends the run unless calls are in flight. In that case the job's holder ends it when
    they return.
    """
    if snapshot.run.status in TERMINAL_STATUSES or snapshot.run.cancel_requested:
        return None
    step = RunStep(snapshot, now)
    step.run.cancel_requested = True
    reducer.end_run_if_finished(step, None)
    return step


def mark_restored(snapshot: Snapshot, now: datetime) -> RunStep:
    """Return the step that marks the run as restored from a backup, and voids its approvals.

    The run may have made further calls after the backup was taken.
    """
    step = RunStep(snapshot, now)
    step.after.restored = True
    for call in step.after.calls:
        call.approved = False
    step.run.pending_approvals = [
        replace(
            pending,
            rule=reducer.RESTORED.rule,
            reason=reducer.RESTORED.reason,
            requester_confirms=False,
        )
        for pending in step.run.pending_approvals
    ]
    return step
