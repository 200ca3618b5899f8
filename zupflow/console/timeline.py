"""Groups a run's events into timeline entries."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from zupflow.core.records import Json
from zupflow.core.runs.records import TERMINAL_STATUSES, Event, Run

_CALL_STATES = {
    "approval.requested": "waiting_for_approval",
    "approval.resolved": "queued",
    "tool_call.started": "running",
    "tool_call.completed": "completed",
    "tool_call.failed": "failed",
    "tool_call.unknown": "unknown",
}
_KINDS_AND_STATES = {
    "run.queued": ("input", ""),
    "model.failed": ("failed_attempt", "failed"),
    "model.fallback": ("fallback", ""),
    "output.invalid": ("invalid_output", "failed"),
    "context.summarized": ("summary", ""),
    "context.compacted": ("compaction", "context_compacted"),
    "agent.changed": ("handoff", ""),
} | {f"run.{status}": ("end", status) for status in TERMINAL_STATUSES}
_DENIAL_CODES = frozenset({"denied", "approval_denied"})


@dataclass
class TimelineEntry:
    """One step of a run: its input, a model turn, a tool call, a compaction or its end."""

    id: str
    kind: str  # such as input, model, call or end
    started_at: datetime
    data: Json
    seconds: float | None = None
    state: str = ""
    decision: Json | None = None
    wait_seconds: float | None = None  # the time until the approval was decided
    policy: Json = field(default_factory=dict)


def build_timeline(run: Run, events: list[Event]) -> list[TimelineEntry]:
    """Return the entries for the `events` of `run`. All events of a tool call share one entry."""
    entries: dict[str, TimelineEntry] = {}
    requested_calls: dict[str, Json] = {}
    for event in events:
        data, created_at, key = event.data, event.created_at, f"{run.id}-{event.sequence}"
        if event.type == "message.assistant":
            seconds = data["duration_ms"] / 1000
            started_at = max(created_at - timedelta(seconds=seconds), run.created_at)
            entries[key] = TimelineEntry(key, "model", started_at, data, seconds)
            requested_calls |= {call["call_id"]: call for call in data["calls"]}
        elif event.type in _CALL_STATES:
            new_entry = TimelineEntry(
                key, "call", created_at, dict(requested_calls.get(data["call_id"], {}))
            )
            _apply_call_event(entries.setdefault(data["call_id"], new_entry), event)
        elif event.type in _KINDS_AND_STATES:
            kind, state = _KINDS_AND_STATES[event.type]
            entries[key] = TimelineEntry(key, kind, created_at, data, state=state)
    return list(entries.values())


def _apply_call_event(call: TimelineEntry, event: Event) -> None:
    data = event.data
    call.state = "denied" if data.get("code") in _DENIAL_CODES else _CALL_STATES[event.type]
    if data.get("code") == "diverged":
        call.state = "diverged"
    if call.state == "running" and data.get("kind") == "client":
        call.state = "waiting_for_client"
    if event.type == "approval.resolved":
        if "descendant_run_id" in data:  # The call's later events are the descendant's.
            call.state = data["decision"]
        call.decision, call.wait_seconds = (
            data,
            (event.created_at - call.started_at).total_seconds(),
        )
        return
    call.data |= data
    # Keep the policy reason that required approval, which is more informative than "approved".
    if "reason" in data and data.get("rule") != "approved":
        call.policy = data
    if "duration_ms" in data:
        call.seconds = data["duration_ms"] / 1000
