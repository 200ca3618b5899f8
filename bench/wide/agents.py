"""Delegation, client tools, typed output, AG-UI, the MCP server, replays and evaluations."""

import json
from functools import partial
from itertools import count

import trio

from bench.wide.cases import BenchmarkCases, TimedOperation
from bench.wide.remote import RemoteStubServer
from bench.wide.runs import complete_run, prepare_console_page
from tests.support.commands import CommandRunner
from zupflow.core.records import Json
from zupflow.testing import Harness

cases = BenchmarkCases()


@cases("HTTP: a turn that starts {} sub-agents", 2, 16, "child")
async def prepare_sub_agents(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.calls, remote.tool_name, remote.arguments = size, "research", '{"input": "Find it."}'
    child = await remote.create_agent(zf)
    entry = {"agent_id": child["id"], "name": "research", "description": "Finds facts."}
    fields = {"name": "Parent", "instructions": "Delegate.", "max_turns": 999}
    parent = await zf.org.post("/agents", model_id=child["model_id"], sub_agents=[entry], **fields)

    async def run_once() -> None:
        run = await complete_run(zf, parent)
        assert run["descendant_turns"] == size, run

    return run_once


@cases("HTTP: returning the results of {} client tool calls", 8, 64, "call")
async def prepare_client_tools(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.calls, remote.tool_name = size, "open_page"
    agent = await remote.create_agent(zf)
    tool = {"name": "open_page", "description": "Opens a page.", "parameters": {"type": "object"}}

    async def run_once() -> None:
        run = await complete_run(zf, agent, "waiting_for_client", client_tools=[tool])
        path = f"/runs/{run['id']}/tool-results?wait=55"
        for pending in run["pending_tool_calls"]:
            run = await zf.ws.post(path, call_id=pending["call_id"], result="Opened.")
        assert run["status"] == "completed", run

    return run_once


@cases("HTTP: structured output with {} objects", 300, 3000, "object")
async def prepare_typed_output(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    properties = {"id": {"type": "integer"}, "status": {"enum": ["open", "shipped"]}}
    orders = {"type": "array", "items": {"type": "object", "properties": properties}}
    remote.deltas = [json.dumps({"orders": [{"id": n, "status": "open"} for n in range(size)]})]
    schema = {"type": "object", "properties": {"orders": orders}}
    return partial(complete_run, zf, await remote.create_agent(zf), output_schema=schema)


async def _prepare_ag_ui(zf: Harness, agent: Json, thread_id: str = "") -> TimedOperation:
    numbers = count()

    async def run_once() -> None:
        name = f"n{next(numbers)}"
        message = {"id": name, "role": "user", "content": "Hello"}
        body = {"threadId": thread_id or name, "runId": name, "messages": [message]}
        response = await zf.ws.request("POST", f"/agents/{agent['id']}/ag-ui", json=body)
        assert b"RUN_FINISHED" in response.content, response.text[-300:]

    return run_once


@cases("AG-UI: streaming {} deltas", 200, 2000, "delta")
async def prepare_ag_ui_deltas(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.deltas = ["word "] * size
    return await _prepare_ag_ui(zf, await remote.create_agent(zf))


@cases("AG-UI: a message after {} others in its thread", 30, 300, "earlier run")
async def prepare_ag_ui_thread(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    run_once = await _prepare_ag_ui(zf, await remote.create_agent(zf), "long")
    for _ in range(size):
        await run_once()
    return run_once


async def _create_agents(zf: Harness, remote: RemoteStubServer, agent_count: int) -> None:
    model_id = (await remote.create_agent(zf))["model_id"]
    for number in range(agent_count - 1):
        await zf.org.post("/agents", name=f"Agent{number}", instructions="Help.", model_id=model_id)


@cases("MCP server: a call to one of {} agents", 3, 300)
async def prepare_mcp_call(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    await _create_agents(zf, remote, size)
    params = {"name": "Support", "arguments": {"input": "Hello"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": "2025-06-18",
    }

    async def run_once() -> None:
        response = await zf.ws.request("POST", "/mcp", json=body, headers=headers)
        assert b"Both have shipped." in response.content, response.text[-300:]

    return run_once


@cases("Command line: `export-manifest`, with {} agents", 10, 100, "agent")
async def prepare_manifest(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    await _create_agents(zf, remote, size)
    return partial(CommandRunner(zf, await zf.listen()), "export-manifest")


async def _create_long_run(zf: Harness, remote: RemoteStubServer, turn_count: int) -> str:
    remote.calls, remote.turns = 1, turn_count
    return f"/runs/{(await complete_run(zf, await remote.create_agent(zf)))['id']}"


@cases("HTTP: inspecting the request of turn {}", 10, 100, "turn")
async def prepare_inspector(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    return partial(zf.ws.get, f"{await _create_long_run(zf, remote, size)}/turns/{size}/request")


@cases("HTTP: replaying a run of {} turns", 10, 100, "turn")
async def prepare_replay(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    path = f"{await _create_long_run(zf, remote, size)}/replays?wait=55"

    async def run_once() -> None:
        replay = await zf.ws.post(path, instructions="Be brief.")
        assert (replay["status"], replay["divergences"]) == ("completed", []), replay

    return run_once


async def _prepare_evaluation(
    zf: Harness, remote: RemoteStubServer, case_count: int
) -> TimedOperation:
    """The returned function evaluates a dataset, and returns the evaluation's path."""
    agent, dataset = await remote.create_agent(zf), await zf.ws.post("/datasets", name="Orders")
    checks = [{"type": "text", "contains": "shipped"}]
    lines = (
        json.dumps({"name": f"Case {n}", "input": f"Where is order {n}?", "checks": checks})
        for n in range(case_count)
    )
    await zf.ws.post(f"/datasets/{dataset['id']}/import", text="\n".join(lines))

    async def run_once() -> str:
        fields = {"dataset_id": dataset["id"], "agent_id": agent["id"]}
        path = f"/evaluations/{(await zf.ws.post('/evaluations', **fields))['id']}"
        while (await zf.ws.get(path))["status"] != "completed":
            await trio.sleep(0.1)
        assert (await zf.ws.get(f"{path}/report"))["passed"]
        return path

    return run_once


@cases("HTTP: an evaluation of {} cases, and its report", 50, 500, "case")
async def prepare_evaluation(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    return await _prepare_evaluation(zf, remote, size)


@cases("Console: the report on {} cases", 50, 500, "case")
async def prepare_report_page(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    run_evaluation = await _prepare_evaluation(zf, remote, size)
    return await prepare_console_page(zf, str(await run_evaluation()))
