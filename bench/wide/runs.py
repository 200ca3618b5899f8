"""Runs: over HTTP and SSE, and from the client, the command line, the Console and OpenAI's API."""

from functools import partial
from typing import Any

import httpx
import trio

from bench.sockets import build_post_request
from bench.wide.cases import BenchmarkCases, TimedOperation
from bench.wide.remote import RemoteStubServer, generate_text
from tests.support.commands import CommandRunner
from tests.support.console import ConsoleClient
from zupflow.client import AsyncZupflow
from zupflow.core.records import Json
from zupflow.testing import Harness

cases = BenchmarkCases()


async def complete_run(zf: Harness, agent: Json, status: str = "completed", **fields: Any) -> Json:
    path = f"/agents/{agent['id']}/runs?wait=55"
    run: Json = await zf.ws.post(path, **{"input": "Where are my orders?"} | fields)
    assert run["status"] == status, run
    return run


async def prepare_console_page(zf: Harness, path: str) -> TimedOperation:
    zf.http.base_url = httpx.URL(zf.settings.public_url or "")  # Its cookie needs HTTPS.
    console = await ConsoleClient.sign_in(zf)

    async def run_once() -> None:
        (
            await console.http.get(console.workspace_path + path, follow_redirects=False)
        ).raise_for_status()

    return run_once


@cases("HTTP: a run that is offered {} tools", 50, 500, "tool")
async def prepare_many_tools(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.tools, remote.calls = size, 1
    return partial(complete_run, zf, await remote.create_agent(zf))


@cases("HTTP: a turn with {} calls", 8, 64, "call")
async def prepare_many_calls(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.calls = size
    return partial(complete_run, zf, await remote.create_agent(zf))


@cases("HTTP: approving a turn's {} calls one by one", 8, 64, "call")
async def prepare_many_approvals(
    zf: Harness, remote: RemoteStubServer, size: int
) -> TimedOperation:
    remote.calls = size
    agent = await remote.create_agent(zf, "approve")

    async def run_once() -> None:
        run = await complete_run(zf, agent, "waiting_for_approval")
        path = f"/runs/{run['id']}/approvals?wait=55"
        for pending in run["pending_approvals"]:
            run = await zf.ws.post(path, call_id=pending["call_id"], decision="approved")
        assert run["status"] == "completed", run

    return run_once


@cases("HTTP: a run of {} turns", 10, 100, "turn")
async def prepare_many_turns(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.calls, remote.turns = 1, size
    return partial(complete_run, zf, await remote.create_agent(zf))


@cases("HTTP: an input of {} kB", 100, 1000, "kB")
async def prepare_large_input(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    return partial(complete_run, zf, await remote.create_agent(zf), input=generate_text(size))


@cases("HTTP: a tool's result of {} kB", 100, 1000, "kB")
async def prepare_large_result(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.calls, remote.result = 1, generate_text(size)
    return partial(complete_run, zf, await remote.create_agent(zf))


@cases("HTTP: a run after {} others in its session", 30, 300, "earlier run")
async def prepare_long_session(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    run_once = partial(complete_run, zf, await remote.create_agent(zf), session_id="long")
    for _ in range(size):
        await run_once()
    return run_once


async def _read_event_stream(port: int, request: bytes, task_status: trio.TaskStatus[None]) -> None:
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        await stream.send_all(request)
        received = await stream.receive_some()
        task_status.started()
        while b"event: run.completed" not in received:
            chunk = await stream.receive_some()
            assert chunk, received
            received = received[-30:] + chunk


async def _prepare_listeners(
    zf: Harness, remote: RemoteStubServer, listener_count: int
) -> TimedOperation:
    agent, port = await remote.create_agent(zf), int((await zf.listen()).rpartition(":")[2])

    async def run_once() -> None:
        remote.may_respond = trio.Event()
        run = await zf.ws.post(f"/agents/{agent['id']}/runs", input="Hello")
        request = build_post_request(f"{zf.ws.path}/runs/{run['id']}/events", {}, zf.ws.key)
        request = request.replace(b"POST", b"GET", 1)
        request = request.replace(b"host:", b"accept: text/event-stream\r\nhost:")
        async with trio.open_nursery() as nursery:
            for _ in range(listener_count):
                await nursery.start(_read_event_stream, port, request)
            remote.may_respond.set()

    return run_once


@cases("SSE: {} listeners to an answer of 20 deltas", 10, 1000, "listener")
async def prepare_many_listeners(
    zf: Harness, remote: RemoteStubServer, size: int
) -> TimedOperation:
    remote.deltas = ["word "] * 20
    return await _prepare_listeners(zf, remote, size)


@cases("SSE: an answer of {} deltas", 200, 2000, "delta")
async def prepare_many_deltas(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.deltas = ["word "] * size
    return await _prepare_listeners(zf, remote, 1)


async def _prepare_client_stream(zf: Harness, remote: RemoteStubServer) -> TimedOperation:
    agent, client = await remote.create_agent(zf), AsyncZupflow(zf.org.key, await zf.listen())

    async def run_once() -> None:
        run = await client.runs.create(agent["id"], "Hello")
        *_, last = [item async for item in client.runs.stream(run.id)]
        assert getattr(last, "type", "") == "run.completed", last

    return run_once


@cases("Client: streaming {} deltas", 200, 2000, "delta")
async def prepare_client_deltas(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.deltas = ["word "] * size
    return await _prepare_client_stream(zf, remote)


@cases("Client: streaming an answer of {} kB", 100, 1000, "kB")
async def prepare_client_output(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.deltas = [generate_text(size)]
    return await _prepare_client_stream(zf, remote)


@cases("Command line: `run`, with {} deltas", 200, 2000, "delta")
async def prepare_command_run(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.deltas = ["word "] * size
    await remote.create_agent(zf)
    return partial(CommandRunner(zf, await zf.listen()), "run", "Support", "Hello")


async def _create_run_with_calls(zf: Harness, remote: RemoteStubServer, count: int) -> Json:
    remote.calls, remote.turns = 10, count // 10
    return await complete_run(zf, await remote.create_agent(zf))


@cases("Command line: `runs show`, with {} calls", 30, 300, "call")
async def prepare_command_show(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    run = await _create_run_with_calls(zf, remote, size)
    return partial(CommandRunner(zf, await zf.listen()), "runs", "show", run["id"])


@cases("Console: a run with {} calls", 30, 300, "call")
async def prepare_console_calls(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    return await prepare_console_page(
        zf, f"/runs/{(await _create_run_with_calls(zf, remote, size))['id']}"
    )


@cases("Console: a run whose input, result and answer have {} kB each", 100, 1000, "kB")
async def prepare_console_large_run(
    zf: Harness, remote: RemoteStubServer, size: int
) -> TimedOperation:
    remote.calls, remote.result, remote.deltas = 1, generate_text(size), [generate_text(size)]
    run = await complete_run(zf, await remote.create_agent(zf), input=generate_text(size))
    return await prepare_console_page(zf, f"/runs/{run['id']}")


@cases("Console: an app with {} tools", 50, 500, "tool")
async def prepare_console_app(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.tools = size
    await remote.create_agent(zf)
    return await prepare_console_page(zf, f"/apps/{remote.app_id}")


@cases("Console: an agent with {} tools", 50, 500, "tool")
async def prepare_console_agent(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.tools = size
    return await prepare_console_page(zf, f"/agents/{(await remote.create_agent(zf))['id']}")


async def _prepare_completion(
    zf: Harness, remote: RemoteStubServer, history_length: int, stream: bool
) -> TimedOperation:
    messages = [{"role": role, "content": generate_text(0.1)} for role in ("user", "assistant")]
    messages = messages * (history_length // 2) + messages[:1]
    body = {"model": (await remote.create_agent(zf))["id"], "messages": messages, "stream": stream}

    async def run_once() -> None:
        response = await zf.ws.request("POST", "/openai/v1/chat/completions", json=body)
        assert b'"finish_reason":"stop"' in response.content, response.text[-300:]

    return run_once


@cases("OpenAI endpoint: streaming {} deltas", 200, 2000, "delta")
async def prepare_openai_deltas(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.deltas = ["word "] * size
    return await _prepare_completion(zf, remote, 0, stream=True)


@cases("OpenAI endpoint: {} earlier messages", 200, 2000, "message")
async def prepare_openai_history(
    zf: Harness, remote: RemoteStubServer, size: int
) -> TimedOperation:
    return await _prepare_completion(zf, remote, size, stream=False)
