import resource
import sys

import pytest

from tests.soak.soak import NO_LIMIT, find_growing_metrics, run_soak
from zupflow.testing.process import serve_process


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc and prlimit.")
async def test_work_survives_kill_full_disk_and_slow_disk(tmp_path):
    soak = await run_soak(tmp_path, seconds=2, seed=1)
    assert soak.violations == []
    assert all(
        soak.seen[event_name]
        for event_name in ("kills", "full disks", "slow disks", "answers of 503")
    )
    assert soak.charges


@pytest.mark.skipif(sys.platform != "linux", reason="It needs prlimit.")
async def test_first_list_request_on_full_disk_does_not_crash(tmp_path):
    async with serve_process(tmp_path) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, NO_LIMIT))
        assert (await server.ws.request("GET", "/runs")).status_code == 200


def test_growth_detection_ignores_constant_metrics():
    level = {
        "memory, MiB": [80, 80, 90, 95, 96],
        "database, MiB": [2] * 5,
        "runs": [90, 99] * 2 + [120],
    }
    assert find_growing_metrics(level) == []
    leaking = {"memory, MiB": [80, 80, 90, 95, 100], "runs": [100, 200, 300, 400, 500]}
    assert find_growing_metrics(level | leaking) == [
        "memory, MiB keeps growing",
        "runs keeps growing",
    ]
