"""Thousands of SSE listeners that are idle, or that all follow one answer.

With `CHECKOUT` set to the directory of another version of Zupflow, that version is the baseline.
"""

import asyncio
import os
import sys
import time
from collections.abc import Iterator
from itertools import islice

import uvloop

from bench.measuring import BenchmarkRow, read_cpu_seconds
from bench.served import Deployment, start_deployment
from bench.sockets import build_post_request, send_requests, start_server_process
from bench.streams import AGENT_MESSAGE_MARKER, TOKEN_COUNT, compute_p99, create_visitors
from bench.token_sockets import StreamListener, build_stream_request
from zupflow.services.streams.hub import HEARTBEAT_SECONDS
from zupflow.tuning import tune_process

IDLE_LISTENER_COUNT = 5000
AUDIENCE_SIZE = 1000
_CONCURRENT_CONNECTS = 50
_IDLE_INTERVAL_COUNT = 4


async def _connect_listeners(port: int, requests: list[bytes]) -> list[StreamListener]:
    listeners: list[StreamListener] = []
    for offset in range(0, len(requests), _CONCURRENT_CONNECTS):
        batch = requests[offset : offset + _CONCURRENT_CONNECTS]
        listeners += await asyncio.gather(*(StreamListener.connect(port, item) for item in batch))
    return listeners


def _prepare_run_streams(deployment: Deployment, stub_port: int, count: int) -> list[bytes]:
    """Return the requests for the streams of `count` runs that wait for approval."""
    requests = deployment.prepare_standard_run(stub_port, level="approve")
    runs = send_requests(deployment.port, list(islice(requests, count)))
    assert {run["status"] for run in runs} == {"waiting_for_approval"}
    return [
        build_stream_request(f"{deployment.ws}/runs/{run['id']}/events", deployment.key)
        for run in runs
    ]


def _prepare_chat_streams(deployment: Deployment, stub_port: int, count: int) -> list[bytes]:
    """Return the requests for the streams of `count` web chats that have had one answer."""
    path, tokens = create_visitors(deployment, deployment.create_agent(stub_port), count)
    message = {"text": "Hello", "key": "k"}
    requests = [build_post_request(f"{path}/messages", message, token) for token in tokens]
    send_requests(deployment.port, requests)
    return [build_stream_request(f"{path}/events", token) for token in tokens]


def measure_idle_percent(
    is_chat: bool, count: int = IDLE_LISTENER_COUNT, checkout: str | None = None
) -> float:
    """Return the server's percentage of a core, in the lowest of several heartbeat intervals.

    In the others it may be indexing the new runs or conversations for search, which it does once.
    """

    async def measure_interval(pid: int) -> float:
        cpu_seconds, started_at = read_cpu_seconds(pid), time.monotonic()
        await asyncio.sleep(HEARTBEAT_SECONDS)
        return 100 * (read_cpu_seconds(pid) - cpu_seconds) / (time.monotonic() - started_at)

    async def measure_listeners(pid: int, port: int, requests: list[bytes]) -> float:
        listeners = await _connect_listeners(port, requests)
        if is_chat:
            await asyncio.gather(*(item.wait_for_text(AGENT_MESSAGE_MARKER) for item in listeners))
        await asyncio.sleep(1)
        percentages = [await measure_interval(pid) for _ in range(_IDLE_INTERVAL_COUNT)]
        assert not any(listener.ended.is_set() for listener in listeners)
        print(f"  Idle CPU by interval: {percentages}", file=sys.stderr)
        return min(percentages)

    prepare_streams = _prepare_chat_streams if is_chat else _prepare_run_streams
    with (
        start_server_process("bench.sockets:serve_stubs") as stub_port,
        start_deployment(checkout) as deployment,
    ):
        requests = prepare_streams(deployment, stub_port, count)
        return uvloop.run(measure_listeners(deployment.process.pid, deployment.port, requests))


def measure_audience(
    count: int = AUDIENCE_SIZE, checkout: str | None = None
) -> tuple[float, float]:
    """Return the CPU seconds for one answer to `count` listeners, and the p99 delay in ms."""

    async def measure_listeners(pid: int, port: int, request: bytes) -> tuple[float, float]:
        listeners = await _connect_listeners(port, [request] * count)
        cpu_seconds = read_cpu_seconds(pid)
        _, writer = await asyncio.open_connection("127.0.0.1", model_port)
        writer.write(build_stream_request("/release", ""))
        for listener in listeners:
            await listener.ended.wait()
        cpu_seconds = read_cpu_seconds(pid) - cpu_seconds
        delays = [delay for listener in listeners for delay in listener.list_token_delays()]
        assert len(delays) == count * TOKEN_COUNT
        return cpu_seconds, 1000 * compute_p99(delays)

    with (
        start_server_process(
            "bench.token_sockets:serve_model", token_count=TOKEN_COUNT, is_gated=True
        ) as model_port,
        start_deployment(checkout) as deployment,
    ):
        ws, agent_id = deployment.ws, deployment.create_agent(model_port)
        run_id = deployment.create_resource(f"{ws}/agents/{agent_id}/runs", input="Hello")
        request = build_stream_request(f"{ws}/runs/{run_id}/events", deployment.key)
        return uvloop.run(measure_listeners(deployment.process.pid, deployment.port, request))


def run_benchmarks() -> Iterator[BenchmarkRow]:
    tune_process()
    for subject, is_chat in (("runs", False), ("web chats", True)):
        description = f"{IDLE_LISTENER_COUNT:,} idle listeners, to as many {subject}"
        yield BenchmarkRow(description, "% of a core", measure_idle_percent(is_chat), at_most=3)
    cpu_seconds, delay_ms = measure_audience()
    description = f"CPU for {AUDIENCE_SIZE:,} listeners to one answer of {TOKEN_COUNT} tokens"
    if checkout := os.environ.get("CHECKOUT"):
        old_seconds, old_delay_ms = measure_audience(checkout=checkout)
        yield BenchmarkRow(description, "s", cpu_seconds, "CHECKOUT", old_seconds, at_most=1 / 3)
        yield BenchmarkRow("Their p99 delay of a token", "ms", delay_ms, "CHECKOUT", old_delay_ms)
        percent = measure_idle_percent(False, checkout=checkout)
        yield BenchmarkRow("CHECKOUT's idle listeners to runs", "% of a core", percent)
    else:
        yield BenchmarkRow(description, "s", cpu_seconds)
        yield BenchmarkRow("Their p99 delay of a token", "ms", delay_ms)
