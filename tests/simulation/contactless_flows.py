"""A workload with its own checks: a flow that runs without a contact."""

from collections.abc import Awaitable, Callable

import trio

from tests.simulation.history import Json, SimulatedWorkspace
from tests.simulation.simulator import Simulator

_ITEMS = ["first", "second", "third"]
# The backend checks that no body is posted twice. A failed call also continues the loop.
_DEFINITION = {
    "start": "each",
    "nodes": [
        {"id": "each", "type": "iterate", "config": {"items": _ITEMS}},
        {
            "id": "note",
            "type": "assign",
            "config": {"values": {"seen": "{{ flow.seen + [flow.item] }}"}},
        },
        {
            "id": "post",
            "type": "http",
            "config": {"url": "https://backend.test/orders", "json": {"batch": "{{ flow.item }}"}},
        },
        {"id": "wait", "type": "delay", "config": {"duration": "2s"}},
    ],
    "edges": [
        {"source": "each", "sourceHandle": "item", "target": "note"},
        {"source": "note", "target": "post"},
        {"source": "post", "target": "wait"},
        {"source": "post", "sourceHandle": "error", "target": "wait"},
        {"source": "wait", "target": "each"},
    ],
}


async def run_contactless_flow(
    simulator: Simulator,
    request_json: Callable[..., Awaitable[Json]],
    workspace: SimulatedWorkspace,
) -> None:
    """Run a loop, and check that each item is handled and counted exactly once."""
    flow = await request_json(workspace, "POST", "/flows", key="batch", definition=_DEFINITION)
    path = f"/flows/{flow['id']}"
    await request_json(workspace, "POST", f"{path}/publish")
    session = await request_json(workspace, "POST", f"{path}/sessions", variables={"seen": []})
    while not session["ended_at"]:
        await trio.sleep(10)
        session = await request_json(workspace, "GET", f"/flow-sessions/{session['id']}")
    simulator.count_event("flow sessions without a contact", session["id"])
    outcome = session["status"], session["variables"]["seen"]
    simulator.check_invariant(outcome == ("completed", _ITEMS), 5, f"A loop ended as {outcome}.")
    counts = (await request_json(workspace, "GET", f"{path}/analytics"))["nodes"]["post"]
    is_exact = counts["entries"] == counts["completions"] == len(_ITEMS)
    simulator.check_invariant(is_exact, 5, f"A loop's node has the counts {counts}.")
