import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
from typing import assert_type
from zupflow.client import AsyncZupflow, Delta, Event, Run, Zupflow

def use_blocking_client(client: Zupflow) -> None:
    assert_type(client.runs.create("agent", input="Hi"), Run)
    assert_type(next(client.shared.runs.list(status="failed")), Run)
    client.runs.create("agent", inptu="Hi")  # type: ignore[call-arg]
    client.runs.decide("run", call_id="call", decision="maybe")  # type: ignore[arg-type]
    client.agents.get()  # type: ignore[call-arg]

async def use_async_client(client: AsyncZupflow) -> None:
    assert_type(await client.in_workspace("ws").runs.wait("run", timeout=1), Run)
    async for item in client.runs.stream("run"):
        assert_type(item, Event | Delta)
"""


def test_type_checker_validates_fields_and_results():
    """Under `--strict`, an unused `type: ignore` is an error."""
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    command += [f"--config-file={os.devnull}", "--cache-dir=.mypy_cache/client", "-c", PROGRAM]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
