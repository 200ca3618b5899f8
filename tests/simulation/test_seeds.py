import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.breaks import BREAKS, Break, SourceEdit, StaleEditError
from tests.simulation.seeds import find_break_violation, find_seeds, simulate_seed
from tests.simulation.simulator import FAULTS, WORKLOADS

ROOT = Path(__file__).parents[2]


def test_guarantees_hold_under_every_fault_and_workload():
    counts = Counter()

    def check_seed(seed):
        result = simulate_seed(seed)
        assert not result.violations, f"python -m tests.simulation --seed {seed}"
        counts.update(result.counts)

    for seed in range(40):
        check_seed(seed)
    assert all(counts[f"seeds with {name}"] for name in WORKLOADS)
    for fault in (fault for family in FAULTS.values() for fault in family):
        for seed in find_seeds([fault], 50, first=40):  # A rare one may need a few more.
            if counts[fault]:
                break
            check_seed(seed)
        assert counts[fault], f"{fault} was never injected."


def test_seed_replays_identically_across_processes():
    features = {
        "crashes",
        "stalls",
        "database",
        "peers",
        "notices",
        "chat",
        "flow",
        "runs",
    }
    seed = next(find_seeds(features, 1))
    first = simulate_seed(seed, traced=True)
    assert len(first.trace) > 100
    assert simulate_seed(seed + 1, traced=True).trace != first.trace
    assert simulate_seed(seed, traced=True).trace == first.trace
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.simulation", "--seed", str(seed)],
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        text=True,
    )
    assert printed == "\n".join(
        [*first.trace, f"Digest: {first.digest}", "1 seeds, 0 violations\n"]
    )


@pytest.mark.parametrize("name", BREAKS)
def test_deliberate_break_is_detected(name):
    caught = find_break_violation(BREAKS[name], find_seeds(BREAKS[name].needs, 300))
    assert caught
    assert not simulate_seed(caught[0]).violations, "The seed must pass once the break is undone."


def test_stale_break_raises_error():
    moved = Break(
        2, "", SourceEdit("zupflow.core.runs.reducer:advance_run", "no such line", "pass")
    )
    with pytest.raises(StaleEditError, match="reducer:advance"), moved.apply_edits():
        pass
