"""The official `@ag-ui/client` against both endpoints, with every event checked by its schemas."""

import json
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from tests.support.ag_ui import (
    OPEN_PAGE,
    build_resume,
    build_tool_message,
    build_user_message,
    get_interrupts,
    select_events,
)
from tests.support.web_chat import create_confirming_agent, create_visitor
from zupflow.core.agents.turns import Completion
from zupflow.core.runs.drafts import RETRACT_DRAFT
from zupflow.testing import Harness, call


@pytest.fixture
async def zf():
    async with Harness.start() as harness:
        yield harness


@asynccontextmanager
async def open_client(api, path):
    """Yield a function that performs one `runAgent` of a single `HttpAgent`."""
    command = ["node", str(Path(__file__).with_name("client.mjs"))]
    process = await trio.lowlevel.open_process(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )

    async def run_agent(base_url, *messages, **parameters):
        request = {"url": base_url + api.path + path, "token": api.key, "threadId": "thread 1"}
        line = json.dumps(request | {"messages": messages, "tools": [OPEN_PAGE]} | parameters)
        await process.stdin.send_all(f"{line}\n".encode())
        output = b""
        while not output.endswith(b"\n"):
            chunk = await process.stdout.receive_some()
            assert chunk, "The client has exited."
            output += chunk
        result = json.loads(output)
        assert result["problems"] == []
        return result["events"], result["messages"]

    try:
        yield run_agent
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()


async def create_endpoint(zf, caller):
    agent = await create_confirming_agent(zf)
    if caller == "key":
        return zf.ws, f"/agents/{agent['id']}/ag-ui"
    return await create_visitor(zf, agent, allow_client_tools=True), "/ag-ui"


@pytest.mark.both_databases
@pytest.mark.parametrize("caller", ["key", "visitor"])
async def test_run_with_a_client_tool_and_an_approval_survives_restarts(zf, caller):
    zf.model.script(
        Completion("Opening it.", calls=[call("open_page", path="/orders/7")]),
        call("refund", order="7"),
        "It is refunded.",
    )
    async with open_client(*await create_endpoint(zf, caller)) as run_agent:
        events, messages = await run_agent(await zf.listen(), build_user_message("Refund it."))
        [call_id] = events[-1]["outcome"]["pendingToolCallIds"]
        function = {"name": "open_page", "arguments": '{"path":"/orders/7"}'}
        assert messages[-1]["toolCalls"] == [
            {"id": call_id, "type": "function", "function": function}
        ]

        await zf.restart()
        events, _ = await run_agent(await zf.listen(), build_tool_message(call_id, "Opened."))
        [interrupt] = get_interrupts(events)
        assert interrupt["reason"] == "tool_call" and zf.tools.calls == []

        await zf.restart()
        url = await zf.listen()
        events, messages = await run_agent(url, resume=[build_resume(interrupt, approved=True)])
        assert events[-1]["outcome"] == {"type": "success"}
        assert not select_events(events, "TOOL_CALL_START")
        [result] = select_events(events, "TOOL_CALL_RESULT")
        assert result["toolCallId"] == interrupt["toolCallId"]
        assert ("ledger-row-77" in result["content"]) == (caller == "key")
        assert messages[-1]["content"] == "It is refunded."

        _, repeated = await run_agent(url, resume=[build_resume(interrupt, approved=True)])
        assert repeated == messages
    assert [recorded.arguments for recorded in zf.tools.calls] == [{"order": "7"}]
    assert zf.model.turns[-1].messages[2].content == "Opened."
    assert len((await zf.ws.get("/runs"))["data"]) == 1


@pytest.mark.parametrize("caller", ["key", "visitor"])
async def test_retracted_text_is_removed_from_the_clients_messages(zf, caller, monkeypatch):
    async def complete_after_retraction(access, turn, on_text):
        for chunk in ("Let me think", RETRACT_DRAFT, "Four", "."):
            await trio.testing.wait_all_tasks_blocked(0.02)
            on_text(chunk)
        await trio.testing.wait_all_tasks_blocked(0.02)
        return Completion("Four.")

    monkeypatch.setattr(zf.model, "complete", complete_after_retraction)
    async with open_client(*await create_endpoint(zf, caller)) as run_agent:
        events, messages = await run_agent(await zf.listen(), build_user_message("2+2?"))
    deltas = [event["delta"] for event in select_events(events, "TEXT_MESSAGE_CONTENT")]
    assert deltas == ["Let me think", "Four", "."]
    assert [message["content"] for message in messages] == ["2+2?", "Four."]
