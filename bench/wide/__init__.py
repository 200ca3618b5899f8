"""Each feature through each interface, on a small input and a large one.

Costs are CPU time, including that of clients and stubs, since channels pace their messages and
waiting is not work. A cost that grows faster than its input misses its target.
"""

import statistics
import time
from collections.abc import Iterator

import trio
import trio.testing

from bench.measuring import BenchmarkRow, run_isolated
from bench.wide import agents, chats, content, runs, tenants
from bench.wide.cases import BenchmarkCase
from bench.wide.remote import RemoteStubServer
from zupflow.testing import Harness
from zupflow.tuning import tune_process

CASES = [*runs.cases, *agents.cases, *content.cases, *chats.cases, *tenants.cases]

_MAX_REPETITIONS, _MAX_MEASURED_SECONDS = 15, 0.3


async def measure_cost(case: BenchmarkCase, size: int) -> float:
    """Return milliseconds per unit of work, after a first execution has filled the caches."""
    async with (
        RemoteStubServer.serve() as remote,
        Harness.start(remote.settings, model=None, tools=None, channels=None) as zf,
    ):
        run_once, durations = await case.prepare(zf, remote, size), list[float]()
        await run_once()
        tune_process()
        while len(durations) < _MAX_REPETITIONS and sum(durations) < _MAX_MEASURED_SECONDS:
            started_at = time.process_time()
            await run_once()
            durations.append(time.process_time() - started_at)
    return statistics.median(durations) * 1000 / (size if case.unit else 1)


def measure_both_sizes(number: int) -> list[float]:
    case = CASES[number]
    return [
        trio.run(measure_cost, case, n, clock=trio.testing.MockClock(rate=1)) for n in case.sizes
    ]


def run_benchmarks() -> Iterator[BenchmarkRow]:
    for number, case in enumerate(CASES):
        small, large = run_isolated("bench.wide:measure_both_sizes", number=number)
        small_label, large_label = (f"{size:,}" for size in case.sizes)
        unit = f"ms/{case.unit}" if case.unit else "ms"
        yield BenchmarkRow(
            case.description.format(large_label), unit, large, small_label, small, at_most=1.5
        )
