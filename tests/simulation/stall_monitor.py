"""Checks, while a seed runs, that a run holds a run slot only while it has a request in flight."""

import trio

from tests.simulation.peers import TASK_PATTERN
from tests.simulation.system import SimulatedSystem

_SAMPLE_SECONDS = 2
_MAX_IDLE_SECONDS = 8  # well over the wait before a suspension, plus the slowest commits
_LEASED_AGENT_RUNS = """
    SELECT runs.id, jobs.lease, json_extract(runs.body, '$.run.summary')
    FROM jobs JOIN runs ON runs.id = jobs.key
    WHERE jobs.kind = 'run' AND jobs.state = 'leased'
        AND json_extract(runs.body, '$.run.agent_version') > 0"""


async def monitor_run_slots(system: SimulatedSystem) -> None:
    """Sample the leased runs until the faults stop. Other faults would explain an idle lease."""
    simulator = system.simulator
    idle_since: dict[tuple[str, str], float] = {}
    while simulator.fault_rates and not simulator.has_harmful_faults:
        now = trio.current_time()
        active = {text for text, exchange in system.history.requests if exchange.open}
        idle_since = {
            (run_id, lease): idle_since.get((run_id, lease), now)
            for run_id, lease, summary in system.cluster.connection.execute(_LEASED_AGENT_RUNS)
            if active.isdisjoint(TASK_PATTERN.findall(summary))
        }
        for (run_id, _), since in idle_since.items():
            message = f"{run_id} held a run slot with no request in flight."
            simulator.check_invariant(now - since < _MAX_IDLE_SECONDS, 9, message)
        await trio.sleep(_SAMPLE_SECONDS)
