"""A workload that evaluates an agent which calls tools.

The checker reads only live runs, so a call that a replay sent would have no committed intent.
"""

from functools import partial

import trio

from tests.simulation.history import WorkloadTask
from tests.simulation.system import SimulatedSystem

REPETITIONS = 3


async def evaluate_task(system: SimulatedSystem, task: WorkloadTask) -> None:
    """Check that an evaluation of `task` ends, and has exactly one result for each repetition."""
    simulator, org = system.simulator, task.workspace.organization
    task.is_evaluated = True
    request, root = partial(system.client.request_json, org.key), task.workspace.path
    dataset = await request("POST", f"{root}/datasets", name="Tasks")
    results = [{"tool": "notify", "result": "Sent."}]
    await request(
        "POST", f"{root}/datasets/{dataset['id']}/cases", input=task.text, tool_results=results
    )
    fields = {"dataset_id": dataset["id"], "agent_id": org.agent_id, "repetitions": REPETITIONS}
    evaluation = await request("POST", f"{root}/evaluations", concurrency=2, **fields)
    path = f"{root}/evaluations/{evaluation['id']}"
    while evaluation["status"] == "running":
        await trio.sleep(5)
        evaluation = await request("GET", path)
    if evaluation["status"] == "completed":
        rows = (await request("GET", f"{path}/results"))["data"]
        repetitions = sorted(row["repetition"] for row in rows if row["status"] != "running")
        is_exact = repetitions == [*range(1, REPETITIONS + 1)] and len(rows) == REPETITIONS
        is_counted = evaluation["finished_count"] == REPETITIONS
        simulator.check_invariant(
            is_exact and is_counted, 5, f"{evaluation} has the results {rows}."
        )
    else:
        is_expected = evaluation["error"]["code"] == "budget_exceeded"
        simulator.check_invariant(is_expected, 1, f"The evaluation failed: {evaluation}")
    simulator.count_event(f"evaluations {evaluation['status']}", evaluation["id"])
