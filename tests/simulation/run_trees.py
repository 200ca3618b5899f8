"""Run trees: how the simulated model delegates, and the invariants between parents and children."""

import math
from collections import Counter

import msgspec

from tests.simulation.history import (
    Json,
    ObservedCall,
    ObservedHistory,
    WorkloadTask,
    list_event_data,
)
from tests.simulation.memories import get_memory_texts
from tests.simulation.simulator import Simulator

_DELEGATION_KINDS = ("agent", "handoff")


def create_delegating_calls(
    simulator: Simulator, history: ObservedHistory, task: WorkloadTask, tools: list[Json]
) -> list[Json]:
    """Return calls to the sub-agents among `tools`, each with a new task, or [] if it has none."""
    names = [tool["function"]["name"] for tool in tools]
    names = [name for name in names if name.startswith(("agent__", "handoff__"))]
    calls = []
    for index in range(simulator.choose(1, 2, 3) if names else 0):
        tick = simulator.next_tick()
        child = WorkloadTask(f"task{10**6 + tick}", task.workspace, simulator.choose(0, 1, 1), tick)
        history.tasks[child.text] = child
        history.calls[child.text] = ObservedCall(child, "agent", 0, tick)  # It may need approval.
        arguments = msgspec.json.encode({"input": child.text, "ref": child.text}).decode()
        function = {"name": simulator.choose(*names), "arguments": arguments}
        calls.append({"index": index, "id": f"lookup-{child.text}", "function": function})
    return calls


def list_own_app_events(run: Json) -> list[Json]:
    """Return the events of `run`, except those of delegating or memory calls and of descendants."""
    memory_texts = get_memory_texts(run)
    return [
        event
        for event in run["events"]
        if event["data"].get("kind") not in _DELEGATION_KINDS
        and "descendant_run_id" not in event["data"]
        and event["data"].get("call_id") not in memory_texts
    ]


def check_run_trees(simulator: Simulator, history: ObservedHistory, runs: dict[str, Json]) -> None:
    """Check the trees among `runs`, which are keyed by id and have their `events`."""
    require = simulator.check_invariant
    children = [run for run in runs.values() if run["parent_run_id"]]
    for text, run_count in Counter(child["summary"] for child in children).items():
        require(run_count == 1, 2, f"One call started {run_count} child runs of {text}.")
    for run in runs.values():
        own_children = [child for child in children if child["parent_run_id"] == run["id"]]
        call_ids = {
            data["child_run_id"]: data["call_id"]
            for data in list_event_data(run, "tool_call.started")
            if "child_run_id" in data
        }
        child_ids = {child["id"] for child in own_children}
        require(child_ids == set(call_ids), 5, f"The calls and children of {run['id']} differ.")
        turn_count = sum(child["turns"] + child["descendant_turns"] for child in own_children)
        require(
            run["descendant_turns"] == turn_count, 5, f"{run['id']} miscounts its tree's turns."
        )
        simulator.counts["handoffs"] += len(run["handoffs"])
        for child in own_children:
            simulator.counts["child runs"] += 1
            _check_child(simulator, history, run, child, call_ids.get(child["id"]))


def _check_child(
    simulator: Simulator, history: ObservedHistory, parent: Json, child: Json, call_id: str | None
) -> None:
    require, name = simulator.check_invariant, child["id"]
    for data in list_event_data(parent, "tool_call.completed"):
        if data["call_id"] == call_id:
            require(data["result"] == child["output"], 2, f"The output of {name} was altered.")
    mirrored_ids = {data["call_id"] for data in list_event_data(parent, "approval.requested")}
    for data in list_event_data(child, "approval.requested"):
        simulator.counts["approvals of child runs"] += 1
        require(data["call_id"] in mirrored_ids, 1, f"An approval of {name} did not surface.")
    parent_end_tick = (
        history.event_ticks[parent["id"], parent["last_sequence"]]
        if parent["ended_at"]
        else math.inf
    )
    for event in child["events"]:
        if event["type"] in ("tool_call.started", "message.assistant"):
            is_in_time = history.event_ticks[name, event["sequence"]] < parent_end_tick
            require(is_in_time, 1, f"{name} went on after its parent had ended.")
