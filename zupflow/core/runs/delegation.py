"""Delegation to sub-agents: the tools that offer them, starting a child run, and handoffs.

In `call` mode the sub-agent works in a child run, whose output is the call's result. In `handoff`
mode the run itself continues under the sub-agent's instructions, model, grants and limits.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from zupflow.core import limits
from zupflow.core.agents.records import RunLimits
from zupflow.core.agents.sub_agents import SubAgent
from zupflow.core.agents.turns import ToolSpec
from zupflow.core.files.records import FileReference
from zupflow.core.ids import RunId
from zupflow.core.records import Json
from zupflow.core.runs.records import Handoff, ParentLink, PendingCall, PreviousSetup, Snapshot
from zupflow.core.runs.setup import OfferedTool
from zupflow.core.runs.step import RunStep
from zupflow.core.runs.transcript import Transcript
from zupflow.core.tools.outcomes import Effect

MAX_DEPTH = 4  # levels of child runs below a root
MAX_ACTIVE_CHILDREN = 16  # of one run
MAX_HANDOFFS = 5  # in one run

HANDOFF_EVENT = "agent.changed"
HAND_BACK = "_hand_back"  # No sub-agent's name begins with an underscore.

_TASK = {
    "type": "string",
    "minLength": 1,
    "maxLength": limits.MAX_INPUT_CHARACTERS,
    "description": (
        "The task, with every fact that it needs. The agent sees nothing else, except the files "
        "whose ids you mention or, if you mention none, those of the user's latest message."
    ),
}
_CALL_PARAMETERS: Json = {"type": "object", "properties": {"input": _TASK}, "required": ["input"]}
_NOTE = {"type": "string", "description": "A note on why the conversation is handed over."}
_HANDOFF_PARAMETERS: Json = {"type": "object", "properties": {"input": _NOTE}}
_HAND_BACK_DESCRIPTION = (
    "Returns the conversation to the agent that handed it to you. Use it only if the user asks "
    "for something outside your role."
)
_HANDOFF_RESULT = (
    "The conversation has been handed over, and you are the agent that received it. Continue with "
    "the user's request under your own instructions."
)


class Delegation(Struct, frozen=True):
    """The current version of a call's sub-agent, and an unused id for its run."""

    agent_id: str
    agent_version: int
    child_run_id: RunId


class StartChildRun(Effect, frozen=True, kw_only=True):
    """Queue the run `run_id` of `agent_id`, with the parent's `uncertain` and `restored` state."""

    run_id: RunId
    agent_id: str
    input: str
    files: Sequence[FileReference]
    parent: ParentLink
    uncertain: list[str]
    restored: bool


class HandOffSession(Effect, frozen=True):
    """Give the rest of the session, after the run at `position`, to the run's new agent."""

    previous_agent_id: str
    position: int


def can_hand_back(snapshot: Snapshot) -> bool:
    """Return whether the run's agent got the session by a handoff in an earlier run."""
    return bool(snapshot.session_agent_id) and not snapshot.run.handoffs


def offer_sub_agents(sub_agents: Sequence[SubAgent], *, hand_back: bool) -> list[OfferedTool]:
    """Return a tool for each of `sub_agents` and, with `hand_back`, one to return the session."""
    offers = []
    for sub_agent in sub_agents:
        name, description = sub_agent.name, sub_agent.description
        if sub_agent.mode == "call":
            summary = f"Gives a task to the agent {name}, and returns its answer."
            spec = ToolSpec(f"agent__{name}", f"{summary} {description}".strip(), _CALL_PARAMETERS)
            offers.append(OfferedTool(spec, "", "", name, "agent"))
        else:
            summary = f"Hands the conversation to the agent {name}, which then answers the user."
            description = f"{summary} {description}".strip()
            spec = ToolSpec(f"handoff__{name}", description, _HANDOFF_PARAMETERS)
            offers.append(OfferedTool(spec, "", "", name, "handoff"))
    if hand_back:
        spec = ToolSpec("hand_back", _HAND_BACK_DESCRIPTION, _HANDOFF_PARAMETERS)
        offers.append(OfferedTool(spec, "", "", HAND_BACK, "handoff"))
    return offers


def get_target_agent_id(snapshot: Snapshot, call: PendingCall, sub_agents: list[SubAgent]) -> str:
    """Return the id of the agent that `call` delegates to."""
    if call.tool == HAND_BACK:
        return snapshot.session_agent_id
    return next(sub_agent.agent_id for sub_agent in sub_agents if sub_agent.name == call.tool)


def restrict_limits(run_limits: RunLimits, parent: ParentLink) -> RunLimits:
    """Return `run_limits` of a child run, capped at what its `parent` has left."""
    return replace(
        run_limits,
        max_turns=min(run_limits.max_turns, parent.max_turns),
        max_seconds=min(run_limits.max_seconds, parent.max_seconds),
    )


def find_rejection(
    step: RunStep, call: PendingCall, agent_id: str, run_limits: RunLimits
) -> tuple[str, str] | None:
    """Return the code and reason if `call` may not delegate to `agent_id`, or else None."""
    snapshot = step.after
    if agent_id in _list_involved_agent_ids(snapshot):
        return "cycle", "That agent is already working on this request, so this would be a cycle."
    waiting_count = sum(
        (other.kind, other.status) == (call.kind, "waiting") for other in snapshot.calls
    )
    if call.kind == "handoff":
        if waiting_count:
            return "handoff_limit", "A turn may make only one handoff."
        if len(step.run.handoffs) >= MAX_HANDOFFS:
            return "handoff_limit", f"A run may make at most {MAX_HANDOFFS} handoffs."
    elif snapshot.parent and len(snapshot.parent.run_ids) >= MAX_DEPTH:
        return "depth_limit", f"Sub-agents may be nested at most {MAX_DEPTH} levels deep."
    elif waiting_count >= MAX_ACTIVE_CHILDREN:
        return "fan_out_limit", f"A turn may call at most {MAX_ACTIVE_CHILDREN} sub-agents."
    elif _count_child_turns(snapshot, run_limits) < 1:
        return "turn_limit", f"The run has no turn left for it, of {run_limits.max_turns}."
    return None


def start_delegation(
    step: RunStep,
    call: PendingCall,
    target: Delegation,
    run_limits: RunLimits,
    transcript: Transcript | None,
) -> None:
    """Assign `call` to `target`. Unless it is a handoff, `step` then creates the child run."""
    call.agent_id, call.agent_version = target.agent_id, target.agent_version
    if call.kind == "handoff":
        return
    snapshot, parent, child_run_id = step.after, step.after.parent, target.child_run_id
    call.child_run_id, call.worked_seconds = child_run_id, snapshot.worked_seconds
    snapshot.max_turns = run_limits.max_turns
    link = ParentLink(
        run_ids=(*(parent.run_ids if parent else ()), step.run.id),
        agent_ids=_list_involved_agent_ids(snapshot),
        max_turns=_count_child_turns(snapshot, run_limits),
        max_seconds=run_limits.max_seconds - snapshot.worked_seconds,
    )
    step.effects += (
        StartChildRun(
            run_id=child_run_id,
            agent_id=call.agent_id,
            input=call.arguments["input"],
            files=_select_files(transcript, call.arguments["input"]) if transcript else (),
            parent=link,
            uncertain=snapshot.uncertain,
            restored=snapshot.restored,
        ),
    )
    step.emit_call_event(
        "tool_call.started", call, arguments=call.arguments, child_run_id=child_run_id
    )


def apply_pending_handoff(step: RunStep) -> None:
    """Switch the run to another agent, if its only pending call is a handoff.

    The turn's other calls finish first, because they are made under the previous agent's grants.
    """
    [call] = step.after.calls
    if (call.kind, call.status) != ("handoff", "waiting"):
        return
    run = step.run
    step.after.first_agent_id = step.after.first_agent_id or run.agent_id
    run.handoffs = [*run.handoffs, Handoff(run.agent_id, run.agent_version, run.turns)]
    previous_setup = PreviousSetup(step.after.toolset, run.warnings)
    step.after.previous_setups = [*step.after.previous_setups, previous_setup]
    step.effects += (HandOffSession(run.agent_id, step.after.position),)
    step.emit_call_event("tool_call.started", call, arguments=call.arguments)
    step.settle_call(call, "tool_call.completed", _HANDOFF_RESULT, duration_ms=0)
    data = {"agent_id": call.agent_id, "agent_version": call.agent_version}
    step.emit_event(HANDOFF_EVENT, data | {"previous_agent_id": run.agent_id})
    run.agent_id, run.agent_version, step.after.toolset = call.agent_id, call.agent_version, ""
    step.after.model_id, run.warnings = "", []


def restore_agent_of_turn(snapshot: Snapshot, turn: int) -> Snapshot:
    """Return `snapshot` with the agent, toolset and warnings that the run had at `turn`."""
    for handoff, setup in zip(snapshot.run.handoffs, snapshot.previous_setups, strict=True):
        if turn <= handoff.turn:
            run = replace(
                snapshot.run,
                agent_id=handoff.previous_agent_id,
                agent_version=handoff.previous_agent_version,
                warnings=setup.warnings,
            )
            return replace(snapshot, run=run, toolset=setup.toolset)
    return snapshot


def _select_files(transcript: Transcript, task: str) -> list[FileReference]:
    """Return the files of `transcript` whose ids are in `task`, or else those of the input."""
    named_files: dict[str, FileReference] = {
        part.id: part
        for exchange in transcript.exchanges
        for message in exchange.messages
        for part in message.parts
        if isinstance(part, FileReference) and part.id and part.id in task
    }
    exchange = transcript.exchanges[-1]
    parts = named_files.values() or exchange.messages[exchange.input_index].parts
    return [part for part in parts if isinstance(part, FileReference)]


def _list_involved_agent_ids(snapshot: Snapshot) -> tuple[str, ...]:
    """Return the agents of the run's ancestors, and those that the run itself has had."""
    ancestor_ids = snapshot.parent.agent_ids if snapshot.parent else ()
    previous_ids = (handoff.previous_agent_id for handoff in snapshot.run.handoffs)
    return (*ancestor_ids, *previous_ids, snapshot.run.agent_id)


def _count_child_turns(snapshot: Snapshot, run_limits: RunLimits) -> int:
    """Return the turns that a new child may take. One is kept for the parent's answer."""
    return run_limits.max_turns - snapshot.charged_turns - 1
