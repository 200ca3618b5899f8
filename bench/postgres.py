"""The standard run on PostgreSQL: beside DBOS on the same cluster, and on one node and three."""

import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from operator import methodcaller
from typing import Any

import psycopg

from bench.measuring import BASELINE_CONCURRENCIES, BenchmarkRow, run_isolated
from bench.scale import compare_searches
from bench.served import EXPECTED_OUTPUT, Deployment
from bench.sockets import measure_load, start_server_process
from bench.system import RunStarter, start_harness
from tests.support.postgres import (
    PostgresCluster,
    build_postgres_settings,
    find_postgres_bin_directory,
)

_RUNS_PER_NODE = 50
_FLUSH_STATISTICS_SQL = "SELECT pg_stat_force_next_flush()"
_BUFFERS_SQL = (
    "SELECT blks_hit + blks_read FROM pg_stat_database WHERE datname = current_database()"
)


def measure_in_process(cluster: PostgresCluster) -> float:
    with cluster.database() as url:
        return float(
            run_isolated("bench.runs:measure_zupflow", tasks=100, **build_postgres_settings(url))
        )


def measure_search(cluster: PostgresCluster, count: int) -> Any:
    with cluster.database() as url:
        settings = build_postgres_settings(url)
        return run_isolated("bench.scale:measure_search", count=count, **settings)


async def measure_buffer_reads(
    windows: int = 4, window_runs: int = 1000, **settings: Any
) -> list[float]:
    """The buffer reads per run in consecutive windows of runs, while a snapshot is open."""

    async def count_buffer_reads() -> int:
        await zf.node.database.write(methodcaller("execute", _FLUSH_STATISTICS_SQL), None)
        return int(await zf.node.database.write(methodcaller("fetch_value", _BUFFERS_SQL), None))

    async with start_harness(**settings) as zf:
        runner = await RunStarter.create(zf)
        with psycopg.connect(settings["database"], autocommit=True) as session:
            session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 FROM jobs")
            counts = [await count_buffer_reads()]
            for _ in range(windows):
                for _ in range(window_runs):
                    await runner.complete_run()
                counts.append(await count_buffer_reads())
    return [(after - before) / window_runs for before, after in pairwise(counts)]


def measure_on_nodes(cluster: PostgresCluster, node_count: int) -> float:
    with ExitStack() as stack:
        url = stack.enter_context(cluster.database())
        stub_port = stack.enter_context(
            start_server_process("bench.sockets:serve_stubs", model_seconds=1)
        )
        deployment = Deployment(**build_postgres_settings(url), run_capacity=_RUNS_PER_NODE)
        ports = [stack.enter_context(deployment.start_node()) for _ in range(node_count)]
        requests = deployment.prepare_standard_run(stub_port)
        return measure_load(
            ports, requests, EXPECTED_OUTPUT, _RUNS_PER_NODE * node_count, seconds=18, warm_up=6
        )


def run_benchmarks() -> Iterator[BenchmarkRow]:
    if not find_postgres_bin_directory():
        print("PostgreSQL is not installed, so its rows are left out.")
        return
    with PostgresCluster.start_temporary(durable=True) as cluster:
        with cluster.database(migrated=False) as url:
            baseline_rate = max(
                run_isolated(
                    "bench.peers:measure_in_process", engine="DBOS", tasks=tasks, database=url
                )
                for tasks in BASELINE_CONCURRENCIES
            )
        zupflow_rate = statistics.median(measure_in_process(cluster) for _ in range(3))
        yield BenchmarkRow(
            "Standard run on PostgreSQL", "runs/s", zupflow_rate, "DBOS", baseline_rate, at_least=4
        )
        one_node_rate, three_node_rate = measure_on_nodes(cluster, 1), measure_on_nodes(cluster, 3)
        description = f"Three nodes of {_RUNS_PER_NODE} runs each, on a 1 s model"
        yield BenchmarkRow(
            description, "runs/s", three_node_rate, "one node", one_node_rate, at_least=2.7
        )
        yield from compare_searches("PostgreSQL", partial(measure_search, cluster))
        with cluster.database() as url:
            first, *_, last = run_isolated(
                "bench.postgres:measure_buffer_reads", **build_postgres_settings(url)
            )
        description = "Buffer reads per run beside an open snapshot, runs 3,001 to 4,000"
        yield BenchmarkRow(description, "buffers", last, "the first 1,000", first, at_most=1.5)
