"""Retrying a failed run as a new run that does not repeat its tool calls."""

from collections.abc import Sequence

from zupflow.core.agents.output_schemas import INVALID_OUTPUT_EVENT
from zupflow.core.errors import Conflict
from zupflow.core.runs.records import NewRun, Run, Snapshot, StoredEvent
from zupflow.core.runs.step import RunStep
from zupflow.core.runs.transcript import RESULT_EVENTS


def build_retry_request(failed: Snapshot, entries: Sequence[StoredEvent]) -> NewRun:
    """Return the request that retries the run `failed`, whose events are `entries`.

    Raises:
        Conflict: The run has not failed, was already retried, is a flow step, or has no events
            left.
    """
    run = failed.run
    if run.status != "failed":
        raise Conflict(f"Only a failed run can be retried, and this one is {run.status}.")
    if run.is_replay:
        raise Conflict("This run is a replay, and a retry would execute its calls. Replay again.")
    if run.root_run_id:
        raise Conflict(f"This is a sub-agent's run. Retry its root, {run.root_run_id}, instead.")
    if run.retried_as:
        raise Conflict(f"This run was retried already, as {run.retried_as}. Retry that one.")
    is_chat_flow_step = run.conversation_id and "flow_session_id" in (run.context or {})
    if failed.direct or failed.flow_execution_id or is_chat_flow_step:
        raise Conflict("This run is a step of a flow, which has continued without it.")
    if not entries:
        raise Conflict("This run's transcript is past its retention. Start a new run.")
    new = NewRun(entries[0].event.data["input"], run.session_id, run.user, run.context)
    if failed.is_version_pinned and not (run.handoffs or failed.session_agent_id):
        new.agent_version = run.agent_version
    return new


def check_later_runs(later_runs: Sequence[Run], later_run_count: int) -> None:
    """Raise `Conflict` if a later run of the session has made a tool call, or still could.

    Such a run is given the failed run's input as history, and may do what it asks for.
    `later_run_count` also counts runs that are missing from `later_runs`, whose calls are unknown.
    """
    hint = "A retry could repeat its calls. Send a new message in the session instead."
    for run in later_runs:
        # Only a turn without calls sets the output.
        has_calls = run.turns > (0 if run.output is None else 1)
        if has_calls or not run.ended_at:
            state = "has requested tool calls" if has_calls else "has not ended"
            message = f"The later run {run.id} of this session {state}. {hint}"
            raise Conflict(message, code="session_continued")
    if later_run_count > len(later_runs):
        message = f"The session has a later run that can no longer be checked. {hint}"
        raise Conflict(message, code="session_continued")


def inherit_failed_run(
    first_step: RunStep, failed: Snapshot, entries: Sequence[StoredEvent]
) -> RunStep:
    """Copy the messages in `entries` and the state of `failed` to the new run's `first_step`.

    Returns:
        The step that sets `retried_as` on the failed run.
    """
    new_snapshot, failed_run = first_step.after, failed.run
    # A provider's reasoning is bound to the instructions and tools of its request.
    # Tools that the failed run lacked may be available by now.
    is_unchanged = (first_step.run.agent_id, first_step.run.agent_version) == (
        failed_run.agent_id,
        failed_run.agent_version,
    ) and not failed_run.warnings
    first_step.entries[0].event.data = entries[0].event.data
    first_step.entries[0].private = entries[0].private
    for entry in entries:
        event_type, private = entry.event.type, entry.private
        if event_type == "message.assistant" and not is_unchanged:
            private = None, [("", name, None) for _, name, _ in private[1]]
        if event_type in ("message.assistant", INVALID_OUTPUT_EVENT) or event_type in RESULT_EVENTS:
            first_step.emit_event(event_type, entry.event.data | {"inherited": True}, private)
    new_snapshot.first_agent_id = failed.first_agent_id
    first_step.run.retry_of, first_step.run.turns = failed_run.id, failed_run.turns
    new_snapshot.inherited_turns, new_snapshot.size = failed_run.turns, failed.size
    new_snapshot.uncertain, new_snapshot.restored = failed.uncertain, failed.restored
    new_snapshot.toolset = failed.toolset if is_unchanged else ""
    new_snapshot.passages = failed.passages
    new_snapshot.output_retries = failed.output_retries
    failed_run_step = RunStep(failed, first_step.now)
    failed_run_step.run.retried_as = first_step.run.id
    return failed_run_step
