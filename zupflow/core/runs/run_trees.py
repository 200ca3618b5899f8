"""Applying a child run's step to its parent, in the transaction that commits that step."""

from msgspec import to_builtins
from msgspec.structs import replace

from zupflow.core.runs import reducer
from zupflow.core.runs.records import PendingCall, Run, Snapshot
from zupflow.core.runs.step import RunStep
from zupflow.core.tools.outcomes import ToolResult

CHILD_WAITING_EVENT = "sub_agent.waiting"
APPROVAL_EVENTS = frozenset({"approval.requested", "approval.resolved"})


def affects_parent(child_step: RunStep) -> bool:
    """Return whether `child_step` changes anything that the run's parent records."""
    before, after = child_step.before.run, child_step.run
    return (
        child_step.has_ended != bool(before.ended_at)
        or (before.status == "waiting_for_approval") != (after.status == "waiting_for_approval")
        or before.pending_approvals != after.pending_approvals
        or child_step.after.charged_turns != child_step.before.charged_turns
        or bool(child_step.charges or child_step.descendant_charges)
    )


def apply_child_step(parent: Snapshot, child_step: RunStep) -> RunStep:
    """Return the step that records in `parent` the usage, approvals and result of `child_step`."""
    step, child = RunStep(parent, child_step.now), child_step.after
    _add_usage(step, child_step)
    call = next((call for call in step.after.calls if call.child_run_id == child.run.id), None)
    if not call:  # The parent has ended.
        return step
    _mirror_approvals(step, child_step)
    needs_approval = child.run.status == "waiting_for_approval"
    if needs_approval and not call.needs_approval:
        step.emit_call_event(CHILD_WAITING_EVENT, call, child_run_id=child.run.id)
    call.needs_approval = needs_approval
    if child_step.has_ended:
        _settle_child_call(step, call, child)
    step.update_status()
    return step


def requires_wake(parent_step: RunStep) -> bool:
    """Return whether the parent has work after `parent_step`: a result, or a limit to enforce."""
    snapshot = parent_step.after
    return not parent_step.has_ended and (
        len(snapshot.calls) < len(parent_step.before.calls)
        or snapshot.charged_turns >= snapshot.max_turns
    )


def list_abandoned_children(step: RunStep) -> list[str]:
    """Return the ids of the child runs to cancel, as `step` ends or cancels their parent."""
    if step.before.run.cancel_requested:  # The step that requested it has cancelled them.
        return []
    return [call.child_run_id for call in step.before.calls if call.child_run_id]


def _add_usage(step: RunStep, child_step: RunStep) -> None:
    run = step.run
    run.descendant_turns += child_step.after.charged_turns - child_step.before.charged_turns
    step.descendant_charges = child_step.charges + child_step.descendant_charges
    for usage in (charge.usage for charge in step.descendant_charges):
        run.descendant_usage = run.descendant_usage + usage if run.descendant_usage else usage


def _mirror_approvals(step: RunStep, child_step: RunStep) -> None:
    child_run = child_step.run
    previous_ids = {pending.call_id for pending in child_step.before.run.pending_approvals}
    step.run.pending_approvals = [
        *(item for item in step.run.pending_approvals if item.call_id not in previous_ids),
        *(
            replace(pending, descendant_run_id=pending.descendant_run_id or child_run.id)
            for pending in child_run.pending_approvals
        ),
    ]
    for entry in child_step.entries:
        if entry.event.type in APPROVAL_EVENTS:
            step.emit_event(
                entry.event.type, {"descendant_run_id": child_run.id} | entry.event.data
            )


def _settle_child_call(step: RunStep, call: PendingCall, child: Snapshot) -> None:
    snapshot = step.after
    # Children work in parallel, so the parent is charged for the slowest, and not for their sum.
    snapshot.worked_seconds = max(
        snapshot.worked_seconds, call.worked_seconds + child.worked_seconds
    )
    # Otherwise the parent could repeat a call of unknown outcome, by itself or in a new child.
    snapshot.uncertain = list(dict.fromkeys([*snapshot.uncertain, *child.uncertain]))
    is_error = child.run.status != "completed"
    if is_error and child.run.turns > child.invalid_output_count:
        step.mark_uncertain(call)  # A new child would not know which calls this one made.
    text = _describe_failure(child.run) if is_error else child.run.output or ""
    data = {"passages": to_builtins(child.run.citations)} if child.run.citations else None
    reducer.apply_external_result(step, call, ToolResult(text, is_error, data=data))


def _describe_failure(child_run: Run) -> str:
    error = child_run.error
    text = f"The agent failed ({error.code}). {error.message}" if error else "It was cancelled."
    if child_run.turns:
        text += (
            " Its earlier tool calls may have taken effect, so check before you repeat the task."
        )
    return text
