"""One loopback server for all that Zupflow calls: a model, an MCP server, chats and webhooks."""

import json
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import trio

from bench.sockets import build_response
from tests.support.loopback import LOOPBACK_ALLOWLIST, read_request, serve_raw
from tests.support.slack import TEAM
from tests.support.telegram import BOT
from zupflow.core.records import Json
from zupflow.testing import Harness

_LINE = "Order **{0}** left on time, & it's <on its way> to [you](https://shop.example/{0}).\n"
_PARAMETERS = {name: {"type": "string", "description": f"The {name}."} for name in "abcdefgh"}

_SLACK = {"ts": "1.1", "channel": "DU1", "team_id": TEAM, "user_id": "UBOT", "bot_id": "B1"}


def generate_text(kilobytes: float) -> str:
    size = int(kilobytes * 1000)
    return "".join(_LINE.format(n) for n in range(size // len(_LINE) + 1))[:size]


def _format_chunk(delta: Json, finish_reason: str | None = None) -> str:
    return (
        f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish_reason}]})}\n\n"
    )


class RemoteStubServer:
    """The model makes `calls` tool calls a turn for `turns` turns, and then answers in `deltas`."""

    def __init__(self) -> None:
        self.url = ""
        self.tools, self.calls, self.turns = 1, 0, 1
        self.tool_name, self.arguments = "", '{"a": "1"}'  # It calls the first tool with this text.
        self.result, self.deltas = "Shipped.", ["Both have shipped."]
        self.may_respond = trio.Event()
        self.may_respond.set()
        self.telegram_secret = ""
        self.request_counts = Counter[str]()  # requests, by the last part of their path
        self._request_handled = trio.Event()

    @classmethod
    @asynccontextmanager
    async def serve(cls) -> AsyncIterator["RemoteStubServer"]:
        remote = cls()
        async with serve_raw(remote._handle_connection) as remote.url:
            yield remote

    @property
    def settings(self) -> Json:
        urls = {f"{name}_api_url": f"{self.url}/{name}" for name in ("slack", "telegram")}
        return urls | {"outbound_allow": LOOPBACK_ALLOWLIST, "public_url": "https://bench.example"}

    async def wait_for_requests(self, name: str, count: int) -> None:
        with trio.fail_after(120):
            while self.request_counts[name] < count:
                await self._request_handled.wait()

    async def create_agent(self, zf: Harness, level: str = "allow") -> Json:
        """With all of the tools of an app that is installed in the workspace."""
        connection = await zf.org.post(
            "/model-connections", provider="openai_compatible", base_url=f"{self.url}/v1"
        )
        model = await zf.org.post("/models", connection_id=connection["id"], name="bench")
        fields = {"name": "Support", "instructions": "Help.", "max_turns": 999}
        agent: Json = await zf.org.post("/agents", model_id=model["id"], **fields)
        fields = {"key": "shop", "name": "Shop", "mcp_url": f"{self.url}/mcp", "auth": "none"}
        self.app_id = (await zf.org.post("/apps", **fields))["id"]
        names = [f"tool_{n}" for n in range(self.tools)]
        await zf.org.patch(f"/apps/{self.app_id}/tool-levels", levels=dict.fromkeys(names, level))
        await zf.org.post(f"/agents/{agent['id']}/grants", app_id=self.app_id, tools=names)
        self.installation = await self.install_app(zf.ws)
        return agent

    async def install_app(self, workspace: Any) -> str:
        """Returns the installation's path, once its tools are known."""
        created = await workspace.post("/installations", app_id=self.app_id)
        while (await workspace.get(path := f"/installations/{created['id']}"))[
            "status"
        ] != "active":
            await trio.sleep(0.05)
        return path

    async def _handle_connection(self, stream: trio.SocketStream) -> None:
        while request := await read_request(stream):
            head, _, body = request.partition(b"\r\n\r\n")
            path = head.split()[1].decode()
            if path.startswith("/v1/"):
                await self._stream_completion(stream, json.loads(body))
            else:
                await stream.send_all(
                    build_response("application/json", self._build_response_body(path, body))
                )
            self.request_counts[path.rpartition("/")[2]] += 1
            self._request_handled.set()
            self._request_handled = trio.Event()

    def _build_response_body(self, path: str, body: bytes) -> str:
        if path.endswith("/setWebhook"):
            self.telegram_secret = json.loads(body)["secret_token"]
        if path != "/mcp":
            return json.dumps({"ok": True, "result": BOT | {"message_id": 1}, **_SLACK})
        request, schema = json.loads(body), {"type": "object", "properties": _PARAMETERS}
        result: Json = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        if request["method"] == "tools/list":
            tool = {"description": generate_text(0.2), "inputSchema": schema}
            result = {"tools": [tool | {"name": f"tool_{n}"} for n in range(self.tools)]}
        elif request["method"] == "tools/call":
            result = {"content": [{"type": "text", "text": self.result}]}
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})

    async def _stream_completion(self, stream: trio.SocketStream, request: Json) -> None:
        """Each delta is a write of its own, as from a real model."""
        roles = [message["role"] for message in reversed(request["messages"])]
        turn = roles[: roles.index("user")].count("assistant")
        chunks = [
            *(_format_chunk({"content": text}) for text in self.deltas),
            _format_chunk({}, "stop"),
        ]
        offered_names = (tool["function"]["name"] for tool in request.get("tools", ()))
        name = next((name for name in offered_names if self.tool_name in name), None)
        if name and self.calls and turn < self.turns:
            function = {"name": name, "arguments": self.arguments}
            calls = [
                {"index": n, "id": f"c{turn}-{n}", "function": function} for n in range(self.calls)
            ]
            chunks = [_format_chunk({"tool_calls": calls}, "tool_calls")]
        chunks.append("data: [DONE]\n\n")
        await self.may_respond.wait()
        head = build_response("text/event-stream", "".join(chunks)).partition(b"data:")[0]
        for chunk in (head, *map(str.encode, chunks)):
            await stream.send_all(chunk)
