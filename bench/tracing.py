"""The standard run with every run exported as spans, against the same with tracing off."""

import statistics
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer

from bench.measuring import BenchmarkRow, measure_rate, run_isolated

ROUND_COUNT = 5


class CollectorHandler(BaseHTTPRequestHandler):
    received_bytes = 0

    def do_POST(self) -> None:
        CollectorHandler.received_bytes += len(self.rfile.read(int(self.headers["content-length"])))
        self.send_response_only(200)
        self.end_headers()


async def measure_runs(collector_url: str | None) -> float:
    from bench.system import RunStarter, start_harness
    from zupflow.core.settings import Settings

    environ = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector_url or "", "OTEL_BSP_SCHEDULE_DELAY": "250"}
    async with start_harness(tracing=Settings.read(environ).tracing) as zf:
        return await measure_rate((await RunStarter.create(zf)).complete_run, 100)


def run_benchmarks() -> Iterator[BenchmarkRow]:
    with HTTPServer(("127.0.0.1", 0), CollectorHandler) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        urls = f"http://127.0.0.1:{collector.server_port}", None
        rounds = [
            [run_isolated("bench.tracing:measure_runs", collector_url=url) for url in urls]
            for _ in range(ROUND_COUNT)
        ]
        collector.shutdown()
    assert CollectorHandler.received_bytes, "The collector received no spans."
    traced_rate, plain_rate = map(statistics.median, zip(*rounds, strict=True))
    yield BenchmarkRow(
        "Standard run with tracing", "runs/s", traced_rate, "Without", plain_rate, at_least=0.9
    )
