"""Many answers streamed at once, one token per packet, each to its own SSE listener."""

import asyncio
import statistics
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import NamedTuple

import uvloop

from bench.measuring import BenchmarkRow, build_command, read_cpu_seconds
from bench.peers import AGNO_RUNS_PATH
from bench.served import Deployment, start_deployment
from bench.sockets import (
    build_form_request,
    build_post_request,
    exchange_requests,
    find_free_port,
    send_requests,
    start_listening_process,
    start_server_process,
)
from bench.token_sockets import TOKENS_PER_SECOND, StreamListener, build_stream_request

ANSWER_COUNT = 200
TOKEN_COUNT = 300
INTERFACES = ("run events", "the OpenAI endpoint", "AG-UI", "web chat")
AGENT_MESSAGE_MARKER = b'"role":"agent"'
_RAMP_SECONDS = 2

AnswerStreamer = Callable[[int], Awaitable[StreamListener]]
"""Requests the answer with the given index, and returns its listener once it is complete."""


class StreamingResult(NamedTuple):
    cpu_microseconds: float  # per token, including the start and the end of each run
    first_delays_ms: list[float]
    later_delays_ms: list[float]


def measure_answers(pid: int, stream_answer: AnswerStreamer, answer_count: int) -> StreamingResult:
    """Stream one answer as a warm-up, and then measure the process `pid` with `answer_count`."""

    async def stream_after_delay(index: int) -> StreamListener:
        await asyncio.sleep(_RAMP_SECONDS * index / answer_count)
        return await stream_answer(index)

    async def stream_answers() -> tuple[float, list[StreamListener]]:
        await stream_answer(answer_count)
        cpu_seconds = read_cpu_seconds(pid)
        listeners = await asyncio.gather(*map(stream_after_delay, range(answer_count)))
        return read_cpu_seconds(pid) - cpu_seconds, listeners

    cpu_seconds, listeners = uvloop.run(stream_answers())
    delays = [[1000 * delay for delay in listener.list_token_delays()] for listener in listeners]
    assert {len(answer_delays) for answer_delays in delays} == {TOKEN_COUNT}
    return StreamingResult(
        1e6 * cpu_seconds / (answer_count * TOKEN_COUNT),
        [answer_delays[0] for answer_delays in delays],
        [delay for answer_delays in delays for delay in answer_delays[1:]],
    )


async def stream_response(port: int, request: bytes) -> StreamListener:
    listener = await StreamListener.connect(port, request)
    await listener.ended.wait()
    return listener


def create_visitors(deployment: Deployment, agent_id: str, count: int) -> tuple[str, list[str]]:
    """Create a web chat, and return its path and the tokens of `count` visitors."""
    path = f"{deployment.ws}/connections"
    connection = deployment.send_request("POST", path, provider="web", agent_ids=[agent_id])
    requests = [
        build_post_request(f"{path}/{connection['id']}/tokens", {"user": f"u{i}"}, deployment.key)
        for i in range(count)
    ]
    tokens = [response["token"] for response in send_requests(deployment.port, requests)]
    return f"/chat/{connection['public_hash']}", tokens


def _create_streamer(
    deployment: Deployment, agent_id: str, interface: str, answer_count: int
) -> AnswerStreamer:
    port, messages = deployment.port, [{"id": "m", "role": "user", "content": "Hello"}]

    def post_request(path: str, body: object) -> Awaitable[StreamListener]:
        return stream_response(
            port, build_stream_request(deployment.ws + path, deployment.key, body)
        )

    if interface == "run events":
        return lambda index: post_request(f"/agents/{agent_id}/runs", {"input": "Hello"})
    if interface == "the OpenAI endpoint":
        body = {"model": agent_id, "messages": messages, "stream": True}
        return lambda index: post_request("/openai/v1/chat/completions", body)
    if interface == "AG-UI":
        return lambda index: post_request(
            f"/agents/{agent_id}/ag-ui",
            {"threadId": f"t{index}", "runId": f"r{index}", "messages": messages},
        )
    return partial(
        _stream_chat_reply, port, *create_visitors(deployment, agent_id, answer_count + 1)
    )


async def _stream_chat_reply(port: int, path: str, tokens: list[str], index: int) -> StreamListener:
    token = tokens[index]
    listener = await StreamListener.connect(port, build_stream_request(f"{path}/events", token))
    message = build_post_request(f"{path}/messages", {"text": "Hello", "key": "k"}, token)
    await exchange_requests(port, [message])
    await listener.wait_for_text(AGENT_MESSAGE_MARKER)
    return listener


def measure_zupflow(
    model_port: int, interface: str, answer_count: int = ANSWER_COUNT, checkout: str | None = None
) -> StreamingResult:
    with start_deployment(checkout) as deployment:
        agent_id = deployment.create_agent(model_port)
        streamer = _create_streamer(deployment, agent_id, interface, answer_count)
        return measure_answers(deployment.process.pid, streamer, answer_count)


def measure_agno(model_port: int, answer_count: int = ANSWER_COUNT) -> StreamingResult:
    port, url = find_free_port(), f"http://127.0.0.1:{model_port}"
    request = build_form_request(AGNO_RUNS_PATH, message="Hello", stream="true")
    with tempfile.TemporaryDirectory() as directory:
        command = build_command(
            "bench.peers:serve_agno", directory=directory, port=port, stub_url=url, has_tools=False
        )
        with start_listening_process(command, port) as process:
            return measure_answers(
                process.pid, lambda _: stream_response(port, request), answer_count
            )


def compute_p99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100)[-1]


def run_benchmarks() -> Iterator[BenchmarkRow]:
    with start_server_process("bench.token_sockets:serve_model", token_count=TOKEN_COUNT) as port:
        agno = measure_agno(port)
        results = {interface: measure_zupflow(port, interface) for interface in INTERFACES}
    for interface, result in results.items():
        yield BenchmarkRow(
            f"Tokens per CPU second, {ANSWER_COUNT} answers at {TOKENS_PER_SECOND} tokens/s, "
            f"through {interface}",
            "/s",
            1e6 / result.cpu_microseconds,
            "Agno AgentOS",
            1e6 / agno.cpu_microseconds,
            at_least=6,
        )
    result = results[INTERFACES[0]]
    for description, compute_statistic, field, limit in (
        ("Median delay of a first token", statistics.median, "first_delays_ms", None),
        ("Median delay of a later token", statistics.median, "later_delays_ms", None),
        ("p99 delay of a later token", compute_p99, "later_delays_ms", 100),
        ("Longest delay of a later token", max, "later_delays_ms", 100),
    ):
        delay_ms, agno_ms = (compute_statistic(getattr(side, field)) for side in (result, agno))
        yield BenchmarkRow(
            f"{description} (Agno AgentOS: {agno_ms:,.0f} ms)", "ms", delay_ms, at_most=limit
        )
