"""The state machine of a replay, in which no call is ever sent, held or delegated.

The reducer starts a call only when it is given an allowing policy result. A replay gives it none
but those of handoffs, and settles every other call from its recording in the same step.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from zupflow.core.evaluations.recordings import RecordedCall
from zupflow.core.formats import json_codec
from zupflow.core.runs import delegation, reducer
from zupflow.core.runs.records import Divergence, PendingCall, Snapshot
from zupflow.core.runs.reducer import RunInputs
from zupflow.core.runs.step import RunStep
from zupflow.core.tools.outcomes import ToolResult

MAX_DIVERGENCES = 100  # that a run lists
_DIVERGED_REASON = "No result is recorded for this tool with these arguments."


def advance_replay(
    snapshot: Snapshot,
    inputs: RunInputs,
    recorded_calls: Sequence[RecordedCall],
    stored_pages: Mapping[str, ToolResult],
) -> RunStep:
    """Return the step that applies `inputs` to the replay `snapshot`.

    Args:
        stored_pages: By call id, the results of the calls that only read an earlier result.
    """
    policy_results = inputs.policy_results
    step = reducer.advance_run(snapshot, replace(inputs, policy_results={}))
    if step.has_ended:
        return step
    for call in [call for call in step.after.calls if call.id in policy_results]:
        policy_result, page = policy_results[call.id], stored_pages.get(call.id)
        recorded_call = None if page else _take_recorded_call(step, call, recorded_calls)
        if not (page or recorded_call):
            _record_divergence(step, call)
        if (decision := policy_result.decision).level == "deny":
            step.reject_call(call, "denied", decision.reason, rule=decision.rule)
        elif call.kind == "handoff" and policy_result.delegation:
            reducer.delegate_call(step, call, policy_result.delegation, inputs)
        elif result := page or (recorded_call and _build_result(recorded_call)):
            reducer.apply_tool_result(step, call, result, inputs.limits.result_characters, 0)
        else:
            step.reject_call(call, "diverged", _DIVERGED_REASON)
    if len(step.after.calls) == 1:
        delegation.apply_pending_handoff(step)
    step.update_status()
    return step


def is_json_equal(left: Any, right: Any) -> bool:
    """Return whether `left` and `right` are equal as JSON, where 1 is 1.0 but not `true`."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(is_json_equal(left[k], right[k]) for k in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(is_json_equal, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _take_recorded_call(
    step: RunStep, call: PendingCall, recorded_calls: Sequence[RecordedCall]
) -> RecordedCall | None:
    """Return the first unused entry with the arguments of `call`, or else one without arguments."""
    used_indexes, fallback = step.after.replayed_calls, None
    for index, recorded_call in enumerate(recorded_calls):
        if recorded_call.tool != call.tool or recorded_call.app not in (None, call.app):
            continue
        if recorded_call.arguments is None or call.kind == "handoff":  # Its argument is a note.
            fallback = fallback or recorded_call
        elif is_json_equal(recorded_call.arguments, call.arguments) and index not in used_indexes:
            step.after.replayed_calls = [*used_indexes, index]
            return recorded_call
    return fallback


def _record_divergence(step: RunStep, call: PendingCall) -> None:
    run = step.run
    if len(run.divergences) < MAX_DIVERGENCES:
        run.divergences = [*run.divergences, Divergence(run.turns, call.id, call.app, call.tool)]


def _build_result(recorded_call: RecordedCall) -> ToolResult:
    value, passages = recorded_call.result, recorded_call.passages
    return ToolResult(
        value if isinstance(value, str) else json_codec.encode(value),
        recorded_call.is_error,
        data={"passages": msgspec.to_builtins(passages)} if passages else None,
        files=tuple(recorded_call.files),
    )
