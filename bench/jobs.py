"""No-op jobs, enqueued singly by many callers and drained, every commit synced."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench.measuring import BASELINE_CONCURRENCIES, BenchmarkRow, run_isolated, run_isolated_median
from zupflow.tuning import tune_process


async def measure_zupflow(count: int = 30_000, tasks: int = 200) -> float:
    import trio

    from bench.system import start_harness
    from zupflow.adapters.sql.jobs import dead_letters
    from zupflow.core.jobs import NewJob
    from zupflow_actors.runtime.job_context import JobContext, JobDone, JobKind
    from zupflow_actors.runtime.supervisor import Supervisor

    async with start_harness() as zf:
        remaining_count = count

        async def run_noop(job_context: JobContext) -> JobDone:
            nonlocal remaining_count
            remaining_count -= 1
            if not remaining_count:
                supervisor.stop()
            return JobDone()

        async def enqueue_jobs() -> None:
            for _ in range(count // tasks):
                await zf.services.queue.enqueue(NewJob(zf.scope, "nothing"))

        dead_letters.HANDLERS["nothing"] = dead_letters.DeadLetterHandler(lambda *_: None)
        supervisor = Supervisor(zf.services, [JobKind("nothing", run_noop, 1000)])
        started_at = time.perf_counter()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(supervisor.run)
            for _ in range(tasks):
                nursery.start_soon(enqueue_jobs)
        seconds = time.perf_counter() - started_at
        count_sql = "SELECT COUNT(*) FROM jobs WHERE kind = 'nothing'"
        assert await zf.node.database.read(lambda tx: tx.fetch_value(count_sql), None) == 0
        return count / seconds


def measure_huey(threads: int, count: int = 6400) -> float:
    """Drained without its consumer's polling pauses. Huey deletes a job when it takes it."""
    from huey import SqliteHuey

    with tempfile.TemporaryDirectory() as directory:
        queue = SqliteHuey(filename=f"{directory}/huey.db", fsync=True, results=False, timeout=60)
        run_noop = queue.task(name="nothing")(lambda: None)

        def enqueue_and_drain(job_count: int) -> None:
            for _ in range(job_count):
                run_noop()
            while task := queue.dequeue():
                queue.execute(task)

        tune_process()
        started_at = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(enqueue_and_drain, [count // threads] * threads))
        return count / (time.perf_counter() - started_at)


def run_benchmarks() -> Iterator[BenchmarkRow]:
    baseline_rate = max(
        run_isolated("bench.jobs:measure_huey", threads=threads)
        for threads in BASELINE_CONCURRENCIES
    )
    yield BenchmarkRow(
        "No-op jobs",
        "jobs/s",
        run_isolated_median(3, "bench.jobs:measure_zupflow"),
        "Huey",
        baseline_rate,
        at_least=4,
    )
