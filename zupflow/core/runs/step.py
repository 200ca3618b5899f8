"""The changes that one commit applies to a run."""

from datetime import datetime
from typing import Any

from msgspec.structs import replace

from zupflow.core.knowledge.citations import resolve_citations
from zupflow.core.records import Json
from zupflow.core.runs.records import (
    TERMINAL_STATUSES,
    Event,
    PendingCall,
    RunError,
    Snapshot,
    Status,
    StoredEvent,
)
from zupflow.core.tenancy.usage import Charge
from zupflow.core.tools.outcomes import Effect

_UNKNOWN_OUTCOME_MESSAGE = (
    "The outcome of this call is unknown: {reason} It may have taken effect. Do not assume "
    "either way, and check before you repeat it."
)
_MIRRORED_APPROVAL_FIELDS = ("descendant_run_id", "call_id", "app", "tool")


class RunStep:
    """The events and new state of one commit. It edits a copy, so `before` survives a failure."""

    __slots__ = (
        "after",
        "before",
        "charges",
        "descendant_charges",
        "effects",
        "entries",
        "now",
        "run",
    )

    def __init__(self, before: Snapshot, now: datetime) -> None:
        self.before = before
        self.now = now
        self.run = replace(before.run)
        calls = list(map(replace, before.calls))
        self.after = replace(before, run=self.run, calls=calls, revision=before.revision + 1)
        self.entries: list[StoredEvent] = []
        self.effects: tuple[Effect, ...] = ()
        self.charges: tuple[Charge, ...] = ()
        self.descendant_charges: tuple[Charge, ...] = ()  # which their own steps record

    @property
    def has_changes(self) -> bool:
        """Whether the step has anything to commit."""
        before = self.before
        return bool(
            self.entries or self.run.delay != before.run.delay or self.after.calls != before.calls
        )

    @property
    def has_ended(self) -> bool:
        """Whether the run has a terminal status after the step."""
        return self.run.status in TERMINAL_STATUSES

    @property
    def is_waiting(self) -> bool:
        """Whether every pending call waits for another commit, so the run releases its job."""
        for call in self.after.calls:
            if call.status not in ("held", "waiting"):
                return False
        return bool(self.after.calls)

    @property
    def is_handoff(self) -> bool:
        """Whether the step gives the run to another agent, so the run releases its job."""
        return self.run.handoffs is not self.before.run.handoffs

    @property
    def wait_seconds(self) -> float | None:
        """The time until the first pending approval or client call expires, if there is one."""
        expiry_times = [
            *(item.expires_at for item in self.run.pending_approvals if not item.descendant_run_id),
            *(pending.expires_at for pending in self.run.pending_tool_calls),
        ]
        return (min(expiry_times) - self.now).total_seconds() if expiry_times else None

    def emit_event(self, event_type: str, data: Json, private: Any = None) -> None:
        """Append an event with the public `data`, and `private` data for model requests."""
        self.run.delay = None  # Any event is progress.
        self.run.last_sequence += 1
        self.entries.append(
            StoredEvent(Event(self.run.last_sequence, event_type, data, self.now), private)
        )

    def charge_usage(self, charge: Charge) -> None:
        """Add `charge` to the run's usage. The commit records it, and settles its reservation."""
        self.run.usage += charge.usage
        self.charges += (charge,)

    def emit_call_event(self, event_type: str, call: PendingCall, **data: Any) -> None:
        """Append an event whose data is the id, app and tool of `call`, plus `data`."""
        if call.kind != "app":
            data["kind"] = call.kind
        self.emit_event(
            event_type, {"call_id": call.id, "app": call.app, "tool": call.tool, **data}
        )

    def settle_call(self, call: PendingCall, event_type: str, result: str, **data: Any) -> None:
        """Emit `result` as the only result of `call`, and remove it from the pending calls."""
        self.emit_call_event(event_type, call, result=result, **data)
        self.after.calls.remove(call)
        self.after.size += len(result)
        if call.kind == "client":
            self.run.pending_tool_calls = [
                other for other in self.run.pending_tool_calls if other.call_id != call.id
            ]
        if self.after.direct is None:
            return
        if event_type == "tool_call.completed":
            self.run.output = result
        else:
            self.run.error = RunError(data["code"], result)

    def settle_unknown(self, call: PendingCall, reason: str, code: str = "unknown") -> None:
        """Settle `call` as unknown for `reason`. Later calls of its tool may need approval."""
        self.mark_uncertain(call)
        self.settle_call(
            call,
            "tool_call.unknown",
            _UNKNOWN_OUTCOME_MESSAGE.format(reason=reason),
            code=code,
        )

    def mark_uncertain(self, call: PendingCall) -> None:
        """Require approval for later calls of the app's tool or the sub-agent of `call`."""
        if call.kind in ("app", "agent"):
            self.after.uncertain = [*self.after.uncertain, f"{call.app}/{call.tool}"]

    def reject_call(self, call: PendingCall, code: str, reason: str, **data: Any) -> None:
        """Settle `call` without a further send: as unknown if it may have run, else as failed."""
        if call.status == "held":
            self.resolve_approval(call, "withdrawn")
        has_started = call.status in ("sent", "waiting")
        if call.maybe_ran or (has_started and call.kind not in ("builtin", "handoff")):
            self.settle_unknown(call, "No answer was recorded.")
        else:
            self.settle_call(call, "tool_call.failed", f"Not executed. {reason}", code=code, **data)

    def resolve_approval(
        self,
        call: PendingCall,
        decision: str,
        decided_by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Record `decision` on the approval of `call`, and return the call to status `new`."""
        pending_approvals = self.run.pending_approvals
        self.run.pending_approvals = [
            other for other in pending_approvals if other.call_id != call.id
        ]
        call.status, call.approved = "new", decision == "approved"
        self.emit_call_event(
            "approval.resolved", call, decision=decision, decided_by=decided_by, reason=reason
        )

    def update_status(self) -> None:
        """Set the status from the pending calls. A wait for the client takes precedence."""
        if not self.is_waiting:
            self.run.status = "running"
        elif self.run.pending_tool_calls:
            self.run.status = "waiting_for_client"
        else:
            is_child_working = any(
                call.child_run_id and not call.needs_approval for call in self.after.calls
            )
            is_blocked = self.run.pending_approvals and not is_child_working
            self.run.status = "waiting_for_approval" if is_blocked else "running"

    def end_run(self, status: Status, error: RunError | None = None) -> None:
        """End the run with `status` and `error`.

        Every pending call gets a result, because providers would otherwise reject the session's
        next request.
        """
        for call in list(self.after.calls):
            self.reject_call(
                call, "run_ended", error.message if error else "The run was cancelled."
            )
        run = self.run
        for pending in run.pending_approvals:  # of descendants, which are cancelled next
            fields = {name: getattr(pending, name) for name in _MIRRORED_APPROVAL_FIELDS}
            resolution = {"decision": "withdrawn", "decided_by": None, "reason": None}
            self.emit_event("approval.resolved", fields | resolution)
        run.pending_approvals = []
        run.status, run.error, run.ended_at = status, error, self.now
        result_fields: Json = {"output": run.output, "stop_reason": run.stop_reason}
        if self.after.passages and status == "completed":
            run.citations = resolve_citations(run.output or "", self.after.passages)
            result_fields["citations"], self.after.passages = run.citations, []
        if run.output_json is not None:
            result_fields["output_json"] = run.output_json
        self.emit_event(f"run.{status}", {**result_fields, "error": error, "usage": run.usage})
