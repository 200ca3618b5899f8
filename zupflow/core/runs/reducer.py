"""The run state machine: computes the next step from a snapshot and the current inputs.

A call moves `new` → (`held` → `new`) → `sent` → a result. It is sent only after the step that marks
it `sent` has committed, and it returns from `sent` to `new` only when it provably did not run or
its tool is repeatable. A call of a client tool or a sub-agent moves `new` → `waiting` → a result.

`RunInputs` describes current state, not changes. Applying the same inputs again after a commit of
unknown outcome is therefore idempotent.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from zupflow.core import limits
from zupflow.core.agents.content import count_characters, join_text
from zupflow.core.agents.records import RunLimits
from zupflow.core.agents.turns import Completion, ModelCall
from zupflow.core.formats import json_codec
from zupflow.core.policy import Decision, stricter
from zupflow.core.records import Json
from zupflow.core.runs import client_tools, delegation, model_answers, retrieval
from zupflow.core.runs.context.compaction import CompactionEvent
from zupflow.core.runs.context.summaries import SummaryEvent
from zupflow.core.runs.delays import Delay
from zupflow.core.runs.delegation import Delegation
from zupflow.core.runs.model_answers import ModelAnswer
from zupflow.core.runs.records import (
    ClientToolOptions,
    PendingApproval,
    PendingCall,
    RunError,
    RunWarning,
    Snapshot,
)
from zupflow.core.runs.setup import GrantedTool, Toolset
from zupflow.core.runs.step import RunStep
from zupflow.core.runs.transcript import (
    AGENT_STARTED_EVENT,
    COMPACTED_EVENT,
    SUMMARIZED_EVENT,
    Transcript,
)
from zupflow.core.tools.outcomes import NotExecuted, Outcome, OutcomeLost, ToolResult
from zupflow.core.tools.unavailable_tools import limit_warnings
from zupflow.core.tracing.context import TraceContext

SendAttempt = tuple[str, int]
"""A call's id and the number of one of its intents."""

_INTERRUPTED = OutcomeLost("The server stopped while the call was under way.")
_UNCERTAIN = Decision(
    "approve", "unknown_outcome", "An earlier call of this tool in this run may have taken effect."
)
RESTORED = Decision(
    "approve", "restored", "The database was restored, and this call may have been made since."
)


class ModelTurn(Struct, frozen=True):
    """A model's `completion` for the turn number `turn`, with its calls resolved to tools."""

    turn: int
    completion: Completion
    calls: list[PendingCall]
    answer: ModelAnswer | None = None  # None for a direct call
    seconds: float = 0
    request_size: int = 0  # in characters


class PolicyResult(Struct, frozen=True):
    """The policy's `decision` on a call, and the `hash` and settings of the evaluated tool."""

    decision: Decision
    hash: str = ""
    repeatable: bool = False
    requester_confirms: bool = False
    delegation: Delegation | None = None


class RunInputs(Struct, kw_only=True):
    """Everything besides the snapshot that `advance_run` depends on."""

    now: datetime
    limits: RunLimits
    toolset: str = ""
    trace: TraceContext | None = None  # replaces that of a run that starts
    warnings: Sequence[RunWarning] = ()
    compaction: CompactionEvent | None = None  # planned, and not yet among the run's events
    summary: SummaryEvent | None = None  # likewise
    context: Sequence[str] = ()  # the sections that follow the instructions
    inherited_schema: Json | None = None  # the output schema of the agent that handed over
    transcript: Transcript | None = None  # has the files that a child run can be given
    worked_seconds: float = 0
    delay: Delay | None = None
    model_turn: ModelTurn | None = None
    failure: RunError | None = None
    client: ClientToolOptions | None = None
    policy_results: Mapping[str, PolicyResult] = {}
    ready: Collection[SendAttempt] = ()  # holding a slot and a credential, and not yet sent
    in_flight: Collection[SendAttempt] = ()
    outcomes: Mapping[SendAttempt, tuple[Outcome, float]] = {}  # each with the seconds it took
    unreachable: Mapping[str, str] = {}  # calls that could get no slot, with the reason


def build_model_turn(snapshot: Snapshot, completion: Completion, toolset: Toolset) -> ModelTurn:
    """Return `completion` as the next turn, with call ids assigned and `toolset` resolved."""
    turn = snapshot.run.turns + 1
    id_prefix = f"call_{snapshot.run.id.removeprefix('run_')}_{turn}"
    calls = [
        _plan_call(f"{id_prefix}_{index}", requested_call, toolset, index)
        for index, requested_call in enumerate(completion.calls)
    ]
    return ModelTurn(turn, completion, calls)


def build_direct_turn(snapshot: Snapshot, granted_tools: Iterable[GrantedTool]) -> ModelTurn:
    """Return a synthetic turn that requests `snapshot.direct`, resolved in `granted_tools`."""
    direct = snapshot.direct
    assert direct
    completion = Completion(calls=[ModelCall("", direct.tool, direct.arguments)])
    model_turn = build_model_turn(snapshot, completion, Toolset("", {}))
    model_turn.calls[0].app = direct.app
    for granted_tool in granted_tools:
        if (granted_tool.target.app.key, granted_tool.tool.name) == (direct.app, direct.tool):
            model_turn.calls[0].installation_id = granted_tool.target.installation.id
            break
    return model_turn


def _plan_call(
    call_id: str, requested_call: ModelCall, toolset: Toolset, index: int
) -> PendingCall:
    call = PendingCall(
        id=call_id,
        tool=requested_call.name,
        arguments=requested_call.arguments,
        fault=requested_call.fault,
    )
    if json_codec.is_too_deep(call.arguments):
        call.arguments = {}
        call.fault = f"The arguments are nested too deeply: over {limits.MAX_JSON_DEPTH} levels."
    if index >= limits.MAX_CALLS_PER_TURN:
        call.fault = f"A turn may make at most {limits.MAX_CALLS_PER_TURN} calls."
    if offered_tool := toolset.offers.get(requested_call.name):
        call.tool, call.kind = offered_tool.tool, offered_tool.kind
        call.app, call.installation_id = offered_tool.app, offered_tool.installation_id
    return call


def advance_run(snapshot: Snapshot, inputs: RunInputs) -> RunStep:
    """Return the step that applies `inputs` to `snapshot`, which is not modified."""
    step = RunStep(snapshot, inputs.now)
    step.after.worked_seconds, step.run.delay = inputs.worked_seconds, inputs.delay
    if snapshot.is_agent_starting:
        _start_run(step, inputs)
    if inputs.compaction:
        step.emit_event(
            COMPACTED_EVENT,
            inputs.compaction.data,
            msgspec.to_builtins(inputs.compaction.compaction),
        )
    if inputs.summary:
        _apply_summary(step, inputs.summary)
    if inputs.model_turn and inputs.model_turn.turn > step.run.turns:
        _apply_model_turn(step, inputs.model_turn, inputs.limits)
    for call in list(step.after.calls):
        if call.status == "sent":
            _apply_call_outcome(step, call, inputs)

    error = inputs.failure or step.run.error or _find_limit_error(step, inputs)
    is_stopping = step.run.cancel_requested or error
    if not is_stopping:
        for call in list(step.after.calls):
            _advance_call(step, call, inputs)
        if len(step.after.calls) == 1:
            delegation.apply_pending_handoff(step)
    step.update_status()
    end_run_if_finished(step, error)
    return step


def _start_run(step: RunStep, inputs: RunInputs) -> None:
    run = step.run
    run.trace = inputs.trace or run.trace
    run.started_at, step.after.toolset = run.started_at or inputs.now, inputs.toolset
    if inputs.warnings and not step.after.direct:  # A direct call's own result gives the cause.
        run.warnings = limit_warnings(inputs.warnings)
    warnings = {"warnings": run.warnings} if run.warnings else {}
    private: Json | None = {"context": inputs.context} if inputs.context else None
    if inputs.inherited_schema is not None:
        private = {"context": inputs.context, "output_schema": inputs.inherited_schema}
    event_type = AGENT_STARTED_EVENT if run.handoffs else "run.started"
    step.emit_event(event_type, {"agent_version": run.agent_version, **warnings}, private)


def _apply_summary(step: RunStep, summary: SummaryEvent) -> None:
    step.charge_usage(charge := summary.charge)
    cost_fields = {
        "model": charge.meter.model,
        "prices": charge.meter.prices,
        "usage": charge.usage,
    }
    step.emit_event(SUMMARIZED_EVENT, summary.data | cost_fields, summary.end)


def end_run_if_finished(step: RunStep, error: RunError | None) -> None:
    """End the run if it is cancelled, answered or has an `error`, and no call is in flight."""
    run = step.run
    for call in step.after.calls:
        if call.status == "sent":
            return  # Even a stopping run waits briefly, to record the calls' actual outcomes.
    if run.cancel_requested:
        step.end_run("cancelled")
    elif run.output is not None:
        step.end_run("completed")
    elif error or run.error:
        step.end_run("failed", error or run.error)


def _apply_model_turn(step: RunStep, model_turn: ModelTurn, run_limits: RunLimits) -> None:
    run, completion = step.run, model_turn.completion
    run.turns, answer = model_turn.turn, model_turn.answer
    if answer:
        step.charge_usage(answer.charge)
        model_answers.record_fallback(step, answer, run.turns)
    calls = [
        {"call_id": call.id, "app": call.app, "tool": call.tool, "arguments": call.arguments}
        for call in model_turn.calls
    ]
    data = {
        "turn": model_turn.turn,
        "model": answer.charge.meter.model if answer else "",
        "model_id": answer and answer.model_id,
        "prices": answer and answer.charge.meter.prices,
        "text": completion.text,
        "calls": calls,
        "usage": completion.usage,
        "duration_ms": round(model_turn.seconds * 1000),
    }
    provider_calls = [
        (requested_call.id, requested_call.name, requested_call.opaque)
        for requested_call in completion.calls
    ]
    step.emit_event(
        "message.assistant", data, (completion.opaque, provider_calls, model_turn.request_size)
    )
    step.after.calls = list(map(replace, model_turn.calls))
    step.after.size += len(completion.text) + (len(json_codec.encode(calls)) if calls else 0)
    if answer and not calls:
        model_answers.apply_final_answer(step, answer, run_limits)


def _apply_call_outcome(step: RunStep, call: PendingCall, inputs: RunInputs) -> None:
    attempt = call.id, call.sends
    if attempt in inputs.in_flight or attempt in inputs.ready:
        return
    outcome, seconds = inputs.outcomes.get(attempt, (_INTERRUPTED, 0))
    if call.kind == "builtin" and isinstance(outcome, OutcomeLost):
        outcome = NotExecuted(outcome.reason)  # Its effects commit only with its result.
    may_resend = call.sends < limits.MAX_SENDS_PER_CALL
    if isinstance(outcome, ToolResult):
        apply_tool_result(step, call, outcome, inputs.limits.result_characters, seconds)
    elif isinstance(outcome, NotExecuted):
        call.status = "new"
        if not (outcome.transient and call.sends < limits.MAX_UNSENT_ATTEMPTS_PER_CALL):
            step.reject_call(call, "not_executed", outcome.reason)
    elif call.repeatable and may_resend:
        call.status, call.maybe_ran = "new", True
    else:
        step.settle_unknown(call, outcome.reason)


def apply_tool_result(
    step: RunStep, call: PendingCall, result: ToolResult, max_characters: int, seconds: float
) -> None:
    """Settle `call` with `result`, which took `seconds`. The model is shown `max_characters`."""
    if result.data is not None:
        result = retrieval.record_passages(step.after, call, result)
    text = result.content
    if step.after.direct and result.structured is not None and not result.is_error:
        text = json_codec.encode(result.structured)
    details: Json = {"duration_ms": round(seconds * 1000)}
    if len(text) > max_characters:
        stored_limit = max_characters
        if not step.after.direct:  # Only a model can page through a result.
            details["shown_characters"] = max_characters
            if step.after.size < limits.MAX_RUN_RESULT_CHARACTERS:
                stored_limit = limits.MAX_RESULT_CHARACTERS
        if len(text) > stored_limit:
            notice = f"[Cut here: the result has {len(text)} characters, over {stored_limit}.]"
            text = f"{text[:stored_limit]}\n{notice}"
    if result.data is not None:
        details["data"] = result.data
    if result.files and step.after.direct and result.structured is None:
        text = join_text((text, *result.files)).strip()  # A flow reads the file ids from the text.
    if result.files:
        details["files"] = msgspec.to_builtins(result.files)
        step.after.size += count_characters(result.files)
    step.effects += result.effects
    if result.is_error:
        step.settle_call(call, "tool_call.failed", text, code="tool_error", **details)
    else:
        step.settle_call(call, "tool_call.completed", text, **details)


def apply_external_result(step: RunStep, call: PendingCall, result: ToolResult) -> None:
    """Settle `call`, which has the status `waiting`, with `result`."""
    assert call.waiting_since
    seconds = max(0, (step.now - call.waiting_since).total_seconds())
    apply_tool_result(step, call, result, call.max_result_characters, seconds)


def _find_limit_error(step: RunStep, inputs: RunInputs) -> RunError | None:
    run_limits = inputs.limits
    if inputs.worked_seconds >= run_limits.max_seconds:
        message = f"The run worked for {run_limits.max_seconds:g} s. Raise the agent's max_seconds."
        return RunError("time_limit", message)
    # The last turn's calls are not executed, because the model would not see their results.
    if step.after.charged_turns >= run_limits.max_turns and step.run.output is None:
        subject = "The run and its sub-agents" if step.run.descendant_turns else "The run"
        message = f"{subject} took {run_limits.max_turns} turns. Raise the agent's max_turns."
        return RunError("turn_limit", message)
    return None


def _advance_call(step: RunStep, call: PendingCall, inputs: RunInputs) -> None:
    if call.status == "held":
        _expire_approval(step, call)
    elif call.status == "waiting" and inputs.client:
        client_tools.expire_client_call(step, call, inputs.client)
    elif call.status == "new" and (policy_result := inputs.policy_results.get(call.id)):
        decision = get_effective_decision(step.after, call, policy_result)
        if decision.level == "deny":
            step.reject_call(call, "denied", decision.reason, rule=decision.rule)
        elif decision.level == "approve":
            _request_approval(step, call, decision, policy_result, inputs.limits)
        elif call.kind == "client" and inputs.client:
            _begin_wait(call, inputs)
            client_tools.start_client_call(step, call, inputs.client.client_tool_seconds)
        elif target := policy_result.delegation:
            delegate_call(step, call, target, inputs)
        elif call.id in inputs.unreachable:
            step.reject_call(call, "not_executed", inputs.unreachable[call.id])
        elif (call.id, call.sends + 1) in inputs.ready:
            _commit_intent(step, call, decision, policy_result)


def delegate_call(step: RunStep, call: PendingCall, target: Delegation, inputs: RunInputs) -> None:
    """Start the child run or the handoff of `call` to `target`, unless a limit rejects it."""
    if rejection := delegation.find_rejection(step, call, target.agent_id, inputs.limits):
        step.reject_call(call, *rejection)
    else:
        _begin_wait(call, inputs)
        delegation.start_delegation(step, call, target, inputs.limits, inputs.transcript)


def _begin_wait(call: PendingCall, inputs: RunInputs) -> None:
    call.status, call.waiting_since = "waiting", inputs.now
    call.max_result_characters = inputs.limits.result_characters


def get_effective_decision(
    snapshot: Snapshot, call: PendingCall, policy_result: PolicyResult
) -> Decision:
    """Return `policy_result.decision` for `call`, adjusted for the state in `snapshot`.

    Unknown outcomes and a database restore make it stricter. An approval of the same tool
    definition turns `approve` into `allow`.
    """
    decision = policy_result.decision
    if call.kind not in ("app", "agent"):
        return decision
    if call.maybe_ran and not policy_result.repeatable:
        return Decision("deny", "not_repeatable", "The tool is no longer marked repeatable.")
    if f"{call.app}/{call.tool}" in snapshot.uncertain:
        decision = stricter(_UNCERTAIN, decision)
    if snapshot.restored and call.kind == "app":  # A child run inherits the flag.
        decision = stricter(RESTORED, decision)
    if decision.level == "approve" and call.approved and call.asked_hash == policy_result.hash:
        return Decision("allow", "approved", "A person approved this call.")
    return decision


def _commit_intent(
    step: RunStep, call: PendingCall, decision: Decision, policy_result: PolicyResult
) -> None:
    call.status, call.sends, call.repeatable = "sent", call.sends + 1, policy_result.repeatable
    step.emit_call_event(
        "tool_call.started",
        call,
        arguments=call.arguments,
        installation_id=call.installation_id,
        attempt=call.sends,
        rule=decision.rule,
        reason=decision.reason,
    )


def _request_approval(
    step: RunStep,
    call: PendingCall,
    decision: Decision,
    policy_result: PolicyResult,
    run_limits: RunLimits,
) -> None:
    call.status, call.asked_hash, call.approved = "held", policy_result.hash, False
    pending = PendingApproval(
        call_id=call.id,
        app=call.app,
        tool=call.tool,
        arguments=call.arguments,
        rule=decision.rule,
        reason=decision.reason,
        # A requester may confirm only an approval that the grant alone requires.
        requester_confirms=policy_result.requester_confirms and decision.rule == "grant",
        expires_at=step.now + timedelta(seconds=run_limits.approval_seconds),
    )
    step.run.pending_approvals = [*step.run.pending_approvals, pending]
    step.emit_call_event(
        "approval.requested",
        call,
        arguments=call.arguments,
        rule=decision.rule,
        reason=decision.reason,
        expires_at=pending.expires_at,
    )


def is_approval_overdue(step: RunStep, call: PendingCall) -> bool:
    """Return whether the pending approval of `call` has expired."""
    pending_approvals = step.run.pending_approvals
    return any(
        pending.call_id == call.id and pending.expires_at <= step.now
        for pending in pending_approvals
    )


def _expire_approval(step: RunStep, call: PendingCall) -> None:
    if is_approval_overdue(step, call):
        step.resolve_approval(call, "expired")
        step.reject_call(call, "approval_expired", "Nobody approved the call in time.")
