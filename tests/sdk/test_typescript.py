"""Runs the SDK's own tests on its compiled package, against a real server."""

import subprocess
from pathlib import Path

import trio

SDK_DIRECTORY = Path(__file__).parents[2] / "sdk/typescript"


async def test_sdk_suite_passes(node_environment):
    result = await trio.run_process(
        ["npm", "test"],
        cwd=SDK_DIRECTORY,
        env=node_environment,
        capture_stdout=True,
        stderr=subprocess.STDOUT,
        check=False,
    )
    assert result.returncode == 0, result.stdout.decode()
