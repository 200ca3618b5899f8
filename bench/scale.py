"""How costs grow with runs in flight, waiting and stored, with a busy tenant, and with turns."""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from operator import methodcaller
from typing import Any

import msgspec
import trio

from bench.measuring import (
    BenchmarkRow,
    measure_median_ms,
    measure_rate,
    read_cpu_seconds,
    read_process_statistic,
    run_isolated,
)
from bench.sample_data import COPY_ID_SQL, copy_run
from bench.served import Deployment
from bench.system import RunStarter, start_harness
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.runs.search import segments
from zupflow.core.agents.turns import ModelCall, Turn
from zupflow.core.runs.records import RunQuery
from zupflow.testing import call

_COPY_BATCH_SIZE = 20_000
# A search reads only `runs`, so the copies have no events. Their IDs are old enough to be indexed.
_COPY_RUN_ROW_SQL = f"""
    WITH RECURSIVE copies (n) AS (
        SELECT CAST(? AS BIGINT) UNION ALL SELECT n + 1 FROM copies WHERE n < ?)
    INSERT INTO runs ({SCOPE_COLUMNS}, id, agent_id, position, status, revision, size, search, body)
    SELECT {SCOPE_COLUMNS},
        'run_' || (10000000000000 + n) || (100000000000 + n * 618033988749 % 900000000000),
        agent_id, position, status, revision, size,
        'where is my order ' || (10000000 + n * 7919 % 90000000) || '?', body
    FROM runs CROSS JOIN copies WHERE id = ?"""
_SELECT_BUILDING_SQL = "SELECT 1 FROM run_search_segments WHERE state = 'building'"


async def start_runs(runner: RunStarter, count: int, tasks: int = 100) -> None:
    async def start_batch() -> None:
        for _ in range(count // tasks):
            await runner.start_run()

    async with trio.open_nursery() as nursery:
        for _ in range(tasks):
            nursery.start_soon(start_batch)


async def measure_in_flight_memory(count: int = 10_000) -> float:
    in_flight_count, all_in_flight = 0, trio.Event()

    async def respond_slowly(turn: Turn) -> Any:
        nonlocal in_flight_count
        in_flight_count += 1
        if in_flight_count == count:
            all_in_flight.set()
        await trio.sleep_forever()

    async with start_harness(run_capacity=2 * count) as zf:
        zf.model.script(respond_slowly)
        await start_runs(await RunStarter.create(zf), count)
        await all_in_flight.wait()
        return read_process_statistic("self", "status", "VmHWM") / 1024


async def create_waiting_runs(database: str, count: int) -> None:
    async with start_harness(database=database) as zf:
        runner = await RunStarter.create(zf, level="approve")
        run = await runner.complete_run("waiting_for_approval", session_id="its-session")
        await zf.kill()
        copy_run(zf, msgspec.to_builtins(run), range(1, count), {"its-session": COPY_ID_SQL})


def measure_idle_server(waiting: int) -> tuple[float, float, float]:
    """Return the start time in seconds, the memory in megabytes and the idle CPU percentage."""

    with tempfile.TemporaryDirectory() as directory:
        database = f"{directory}/zupflow.db"
        deployment = Deployment(database)
        if waiting:
            run_isolated("bench.scale:create_waiting_runs", database=database, count=waiting)
        started_at = time.perf_counter()
        with deployment.start_node():
            start_seconds, pid = time.perf_counter() - started_at, deployment.process.pid
            time.sleep(2)
            cpu_seconds = read_cpu_seconds(pid)
            time.sleep(10)
            percent = 100 * (read_cpu_seconds(pid) - cpu_seconds) / 10
            return start_seconds, read_process_statistic(pid, "status", "VmRSS") / 1024, percent


async def measure_start_latency(other_tenant_run_count: int) -> float:
    """The 99th percentile, in milliseconds, from a run's request to its model request."""
    requested_at: dict[str, float] = {}

    async def respond_slowly(turn: Turn) -> str:
        requested_at[turn.messages[0].text] = time.perf_counter()  # type: ignore[union-attr]
        await trio.sleep(10)
        return "Done."

    async with start_harness() as zf:
        zf.model.script(respond_slowly)
        busy = await RunStarter.create(zf)
        quiet = busy.with_scope(zf.scope.workspace((await (await zf.workspace()).get())["id"]))
        await start_runs(busy, other_tenant_run_count)
        first = time.perf_counter()
        due = {str(number): first + number / 20 for number in range(450)}
        async with trio.open_nursery() as nursery:
            for text, due_at in due.items():
                await trio.sleep(max(0, due_at - time.perf_counter()))
                nursery.start_soon(quiet.start_run, text)
        while not due.keys() <= requested_at.keys():
            await trio.sleep(0.1)
        waits = [requested_at[text] - due_at for text, due_at in due.items()]
        return statistics.quantiles(waits, n=100)[98] * 1000


async def measure_with_stored_runs(count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        async with start_harness(database=f"{directory}/zupflow.db") as zf:
            runner = await RunStarter.create(zf)
            original = await runner.complete_run()
            await zf.kill()
            copy_run(zf, msgspec.to_builtins(original), range(1, count + 1), {})
            os.sync()
            await zf.boot()
            runs = zf.services.stores.runs

            async def get_run_by_id() -> object:
                return await zf.ws.get(f"/runs/run_{random.randint(1, count):026x}")

            return {
                "A run read by id": await measure_median_ms(get_run_by_id, 1000),
                "A first page": await measure_median_ms(
                    lambda: runs.list_runs(zf.scope, RunQuery()), 300
                ),
                "A standard run's claim and steps, under load": 1000
                / await measure_rate(runner.complete_run, 50),
            }


async def measure_search(count: int, **settings: Any) -> dict[str, float]:
    """The milliseconds of `GET W/runs?q=` among `count` runs, each with its own order number."""
    async with start_harness(**settings) as zf:
        original = await (await RunStarter.create(zf)).complete_run()
        for first in range(1, count + 1, _COPY_BATCH_SIZE):
            params = first, min(first + _COPY_BATCH_SIZE - 1, count), original.id
            await zf.node.database.write(methodcaller("execute", _COPY_RUN_ROW_SQL, params), None)
        await zf.services.stores.maintenance.index_runs()
        while await zf.node.database.read(methodcaller("fetch_one", _SELECT_BUILDING_SQL), None):
            await trio.sleep(1)  # The node's own indexer had begun first.
            await zf.services.stores.maintenance.index_runs()
        searches = {
            "a rare word": (str(10_000_000 + 7 * 7919), 1),
            "an absent word": ("reorder", 0),
            "a common word": ("order", 50),
        }
        results = {}
        for description, (word, expected_count) in searches.items():
            search_runs = partial(zf.ws.get, "/runs", q=word)
            assert len((await search_runs())["data"]) == expected_count, description
            results[description] = await measure_median_ms(search_runs, 200)
        return results


def compare_searches(database_name: str, measure: Callable[[int], Any]) -> Iterator[BenchmarkRow]:
    """Yield the rows for `measure`, which calls `measure_search` with a number of runs."""
    small_results, large_results = measure(1000), measure(1_000_000)
    for term, small_ms in small_results.items():
        description = f"A search for {term} on {database_name}, 1,000,000 stored"
        yield BenchmarkRow(description, "ms", large_results[term], "1,000", small_ms, at_most=3)


async def measure_bytes_by_turn(turns: int = 210) -> list[float]:
    """What is written to the log around turn 2 and around turn 200, averaged over five runs."""
    written_bytes: list[int] = []

    def respond(turn: Turn) -> ModelCall | str:
        written_bytes.append(read_process_statistic("self", "io", "wchar"))
        return call("look_up", order=1) if len(turn.messages) < 2 * turns - 1 else "Done."

    async with start_harness() as zf:
        zf.model.script(respond)
        runner = await RunStarter.create(zf, max_turns=999)
        for _ in range(5):
            await runner.complete_run()
    # The median excludes the occasional checkpoint, which belongs to no single turn.
    return [
        statistics.median(
            written_bytes[run * turns + turn + 1] - written_bytes[run * turns + turn]
            for run in range(5)
            for turn in range(first, first + 5)
        )
        for first in (1, 199)
    ]


async def measure_stored_bytes(count: int = 2060, tasks: int = 20) -> float:
    """The growth of the database for each standard run, with its indexes and audit entry."""

    def measure_database(tx: Transaction) -> int:
        return int(
            tx.fetch_value(
                "SELECT (page_count - freelist_count) * page_size "
                "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            )
        )

    async def complete_runs() -> None:
        for _ in range(count // tasks):
            await runner.complete_run()

    async with start_harness() as zf:
        runner = await RunStarter.create(zf)
        initial_bytes = await zf.node.database.read(measure_database, None)
        async with trio.open_nursery() as nursery:
            for _ in range(tasks):
                nursery.start_soon(complete_runs)
        await trio.sleep(segments.MIN_INDEXED_AGE_SECONDS)
        await zf.services.stores.maintenance.index_runs()
        return (await zf.node.database.read(measure_database, None) - initial_bytes) / count


def run_benchmarks() -> Iterator[BenchmarkRow]:
    memory = run_isolated("bench.scale:measure_in_flight_memory")
    yield BenchmarkRow("10,000 runs inside slow model calls", "MB", memory, at_most=600)

    (_, empty, _), (start, memory, percent) = measure_idle_server(0), measure_idle_server(100_000)
    waiting = "100,000 waiting runs and sessions"
    yield BenchmarkRow(
        f"{waiting}: memory over an empty server's", "MB", max(0, memory - empty), at_most=20
    )
    yield BenchmarkRow(f"{waiting}: idle CPU", "%", percent, at_most=1)
    yield BenchmarkRow(f"{waiting}: start", "s", start, at_most=2)

    baseline_ms, loaded_ms = (
        run_isolated("bench.scale:measure_start_latency", other_tenant_run_count=n)
        for n in (0, 10_000)
    )
    description = "Growth of p99 time to start, beside a tenant with 10,000 runs queued"
    yield BenchmarkRow(description, "ms", max(0, loaded_ms - baseline_ms), at_most=250)

    small_results, large_results = (
        run_isolated("bench.scale:measure_with_stored_runs", count=n) for n in (1000, 1_000_000)
    )
    for description in small_results:
        yield BenchmarkRow(
            f"{description}, 1,000,000 stored",
            "ms",
            large_results[description],
            "1,000",
            small_results[description],
            at_most=1.5,
        )

    yield from compare_searches(
        "SQLite", lambda count: run_isolated("bench.scale:measure_search", count=count)
    )

    stored_bytes = run_isolated("bench.scale:measure_stored_bytes")
    yield BenchmarkRow("Stored for a standard run", "bytes", stored_bytes, at_most=4000)

    early, late = run_isolated("bench.scale:measure_bytes_by_turn")
    yield BenchmarkRow("Written at turn 200", "bytes", late, "turn 2", early, at_most=1.2)
