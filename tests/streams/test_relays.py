"""Deltas and heartbeats that are written to a listener's socket without resuming its task."""

import json
import re
import socket
from contextlib import asynccontextmanager

import httpx
import pytest
import trio

from tests.support.identity import create_member
from tests.support.runs import Gate
from tests.support.web_chat import create_visitor
from zupflow.api.framework import connection
from zupflow.core.agents.turns import Completion
from zupflow.testing import Api

STREAM = {"Accept": "text/event-stream"}
MESSAGES = [{"id": "m", "role": "user", "content": "Hello"}]


class ManualModel:
    """Streams the text that the test passes to `send_text`, until `gate` opens."""

    def __init__(self, zf):
        self.zf, self.gate, self.started, self.text = zf, Gate(), trio.Event(), ""

    async def complete(self, access, turn, on_text):
        self.on_text = on_text
        self.started.set()
        await self.gate.slow()
        return Completion(self.text)

    async def send_text(self, *chunks):
        """Send `chunks` in one scheduler pass, once all streams are idle."""
        await self.started.wait()
        await self.zf.advance(0.1)
        for chunk in chunks:
            self.text += chunk
            self.on_text(chunk)


@pytest.fixture
def model(zf, monkeypatch):
    manual_model = ManualModel(zf)
    monkeypatch.setattr(zf.model, "complete", manual_model.complete)
    return manual_model


@pytest.fixture
def relayed_writes(monkeypatch):
    writes, write_nowait = [], connection._Exchange.write_nowait

    def record_write(exchange, data):
        writes.append(data.decode())
        write_nowait(exchange, data)

    monkeypatch.setattr(connection._Exchange, "write_nowait", record_write)
    return writes


@asynccontextmanager
async def open_stream(zf, api, path, body=None):
    """Yield the response's lines, once its first one has arrived."""
    url = f"{await zf.listen()}{api.path}{path}"
    headers = STREAM | {"Authorization": f"Bearer {api.key}"}
    async with (
        httpx.AsyncClient(timeout=None, trust_env=False) as http,
        http.stream("POST" if body else "GET", url, headers=headers, json=body) as response,
    ):
        assert response.status_code == 200
        lines = response.aiter_lines()
        await anext(lines)
        yield lines
        await lines.aclose()


async def read_until(lines, marker=None):
    """Return the text up to the line that contains `marker`, or to the end."""
    received_lines = []
    async for line in lines:
        received_lines.append(line)
        if marker and marker in line:
            break
    return "\n".join(received_lines)


@asynccontextmanager
async def open_answer(zf, interface, api=None):
    agent, api = await zf.agent(), api or zf.ws
    if interface == "web chat":
        visitor = await create_visitor(zf, agent)
        await visitor.say("Hello")
        arguments = visitor, "/events"
    elif interface == "openai":
        body = {"model": agent["id"], "messages": MESSAGES, "stream": True}
        arguments = api, "/openai/v1/chat/completions", body
    elif interface == "ag-ui":
        body = {"threadId": "t", "runId": "r", "messages": MESSAGES}
        arguments = api, f"/agents/{agent['id']}/ag-ui", body
    else:
        arguments = api, f"/agents/{agent['id']}/runs", {"input": "Hello"}
    async with open_stream(zf, *arguments) as lines:
        yield lines


@pytest.mark.parametrize("interface", ["run events", "openai", "ag-ui", "web chat"])
async def test_relayed_and_queued_deltas_arrive_in_order(zf, model, relayed_writes, interface):
    async with open_answer(zf, interface) as lines:
        await model.send_text("w1 ")
        await model.send_text("w2 ", "w3 ", "w4 ")  # Only the first of a burst is relayed.
        await model.send_text("w5 ")
        text = await read_until(lines, "w5 ")
        assert re.findall(r"w\d ", text) == ["w1 ", "w2 ", "w3 ", "w4 ", "w5 "]
        assert re.findall(r"w[2-5] ", "".join(relayed_writes)) == ["w2 ", "w5 "]
        await zf.advance(15)
        assert "heartbeat" in await read_until(lines, "heartbeat")
        model.gate.opened.set()
        marker = {"openai": "[DONE]", "ag-ui": "RUN_FINISHED", "web chat": '"role":"agent"'}.get(
            interface, "run.completed"
        )
        assert marker in await read_until(lines, marker)


@pytest.mark.parametrize("cause", ["revoked key", "removed member"])
async def test_nothing_is_relayed_after_access_is_lost(zf, model, relayed_writes, cause):
    key = await zf.org.post("/api-keys", name="Brief", role="developer")
    owner, member = await create_member(zf, "owner"), await create_member(zf, "developer")
    api = Api(zf.http, zf.ws.path, key["secret"] if cause == "revoked key" else member.key)
    async with open_answer(zf, "run events", api) as lines:
        await model.send_text("one ")
        await model.send_text("two ")
        assert "two " in relayed_writes[-1]
        if cause == "revoked key":
            await zf.org.delete(f"/api-keys/{key['id']}")
        else:
            await owner.delete(f"/members/{member.id}")
        await zf.advance(4)
        await model.send_text("secret")
        assert "secret" not in await read_until(lines)
    model.gate.opened.set()


@pytest.mark.parametrize("cause", ["disabled", "deleted"])
async def test_web_chat_stops_relaying_immediately(zf, model, relayed_writes, cause):
    async with open_answer(zf, "web chat") as lines:
        await model.send_text("one ")
        await model.send_text("two ")
        assert "two " in relayed_writes[-1]
        [chat] = (await zf.ws.get("/connections"))["data"]
        if cause == "disabled":
            await zf.ws.patch(f"/connections/{chat['id']}", enabled=False)
        else:
            await zf.ws.delete(f"/connections/{chat['id']}")
        await model.send_text("secret")
        assert not any("secret" in write for write in relayed_writes)
        await zf.advance(15)
        assert "secret" not in await read_until(lines)
    model.gate.opened.set()


async def test_partly_written_delta_is_completed_before_later_ones(zf, model, monkeypatch):
    create_connection = connection.HttpConnection.__init__

    def limit_send_buffer(self, stream, *arguments):
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        create_connection(self, stream, *arguments)

    monkeypatch.setattr(connection.HttpConnection, "__init__", limit_send_buffer)
    async with open_answer(zf, "run events") as lines:
        for chunk in ("start ", "x" * 300_000, " end"):
            await model.send_text(chunk)
        events = [
            json.loads(line[6:])
            for line in (await read_until(lines, " end")).splitlines()
            if line.startswith('data: {"type":"message.delta"')
        ]
        assert "".join(event["data"]["text"] for event in events) == model.text
    model.gate.opened.set()
