"""The standard run (3 model turns, 2 tool calls, every commit synced) in process."""

from collections.abc import Iterator

from bench.measuring import (
    BASELINE_CONCURRENCIES,
    BenchmarkRow,
    measure_rate,
    run_isolated,
    run_isolated_median,
)

ENGINES = ("DBOS", "LangGraph")


async def measure_zupflow(tasks: int, **settings: str) -> float:
    from bench.system import RunStarter, start_harness

    async with start_harness(**settings) as zf:
        return await measure_rate((await RunStarter.create(zf)).complete_run, tasks)


def run_benchmarks() -> Iterator[BenchmarkRow]:
    baseline_rates = {
        (engine, tasks): run_isolated("bench.peers:measure_in_process", engine=engine, tasks=tasks)
        for engine in ENGINES
        for tasks in BASELINE_CONCURRENCIES
    }
    best = max(baseline_rates, key=baseline_rates.__getitem__)
    concurrent_rate = run_isolated_median(3, "bench.runs:measure_zupflow", tasks=100)
    yield BenchmarkRow(
        "Standard run, many at once",
        "runs/s",
        concurrent_rate,
        best[0],
        baseline_rates[best],
        at_least=10,
    )
    fastest_engine = max(ENGINES, key=lambda engine: baseline_rates[engine, 1])
    latency_ms, baseline_ms = (
        1000 / run_isolated_median(3, "bench.runs:measure_zupflow", tasks=1),
        1000 / baseline_rates[fastest_engine, 1],
    )
    yield BenchmarkRow(
        "Standard run, one at a time", "ms", latency_ms, fastest_engine, baseline_ms, at_most=0.5
    )
