"""Runs a measurement in its own process, and defines the reported rows."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any

MEASUREMENT_SECONDS = 4
BASELINE_CONCURRENCIES = (1, 4, 16, 64)
"""A peer is tried with each of these numbers of callers, and its best figure counts."""


@dataclass(frozen=True)
class BenchmarkRow:
    description: str
    unit: str
    value: float
    baseline_name: str = ""
    baseline_value: float = 1
    at_least: float | None = None  # the minimum ratio to the baseline
    at_most: float | None = None

    @property
    def ratio(self) -> float:
        return self.value / self.baseline_value

    @property
    def meets_target(self) -> bool:
        return (self.at_least or 0) <= self.ratio <= (self.at_most or float("inf"))


def build_command(target: str, **arguments: Any) -> list[str]:
    return [sys.executable, "-m", "bench.measuring", target, json.dumps(arguments)]


def run_isolated(target: str, **arguments: Any) -> Any:
    """Call `module:function` in a new process, so that no measurement inherits another's heap."""
    output = subprocess.run(
        build_command(target, **arguments), stdout=subprocess.PIPE, check=True
    ).stdout
    result = json.loads(output.splitlines()[-1])
    short_arguments = {name: value for name, value in arguments.items() if len(str(value)) < 20}
    print(f"  {target} {short_arguments}: {result}", file=sys.stderr)
    return result


def run_isolated_median(repetitions: int, target: str, **arguments: Any) -> float:
    return float(statistics.median(run_isolated(target, **arguments) for _ in range(repetitions)))


async def measure_rate(
    operation: Callable[[], Awaitable[object]], tasks: int, seconds: float = MEASUREMENT_SECONDS
) -> float:
    """Return completions per second, with concurrent callers that each repeat without a pause."""
    import trio

    count = 0

    async def repeat_until(deadline: float) -> None:
        nonlocal count
        while time.perf_counter() < deadline:
            await operation()
            count += 1

    await operation()
    started_at = time.perf_counter()
    async with trio.open_nursery() as nursery:
        for _ in range(tasks):
            nursery.start_soon(repeat_until, started_at + seconds)
    return count / (time.perf_counter() - started_at)


async def measure_median_ms(
    operation: Callable[[], Awaitable[object]], repetitions: int = 50
) -> float:
    durations = []
    for _ in range(repetitions):
        started_at = time.perf_counter()
        await operation()
        durations.append(time.perf_counter() - started_at)
    return statistics.median(durations) * 1000


def read_process_statistic(pid: int | str, file: str, name: str) -> int:
    """A figure from Linux's `/proc`, such as `VmRSS` in `status` or `wchar` in `io`."""
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def read_cpu_seconds(pid: int) -> float:
    """Return the user and system time that all threads of the process `pid` have used."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _call_target(target: str, arguments: str) -> None:
    module, name = target.split(":")
    function = getattr(import_module(module), name)
    bound = partial(function, **json.loads(arguments))
    if iscoroutinefunction(function):
        import trio

        bound = partial(trio.run, bound)
    print(json.dumps(bound()), flush=True)


if __name__ == "__main__":
    _call_target(*sys.argv[1:])
