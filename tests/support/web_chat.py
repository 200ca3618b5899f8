"""A web connection, and its visitors as the chat API sees them."""

import json
from contextlib import asynccontextmanager
from itertools import count

import httpx

from zupflow.testing.harness import Api

ORIGIN = "https://shop.example"
_keys = count()


async def create_web_connection(zf, *agents, **fields):
    defaults = {"agent_ids": [agent["id"] for agent in agents], "allowed_origins": [ORIGIN]}
    return await zf.ws.post("/connections", provider="web", **defaults | fields)


def get_chat_path(connection):
    return f"/chat/{connection['public_hash']}"


async def mint_visitor_token(zf, connection, user="ada", **fields):
    return await zf.ws.post(f"/connections/{connection['id']}/tokens", user=user, **fields)


def refund(**arguments):
    return "ledger-row-77"


async def create_confirming_agent(zf, confirms=("refund",)):
    app, agent = await zf.app(refund, level="approve"), await zf.agent()
    grant = {"app_id": app["id"], "tools": ["refund"], "requester_confirms": list(confirms)}
    await zf.org.post(f"/agents/{agent['id']}/grants", **grant)
    return agent


class VisitorClient(Api):
    def __init__(self, zf, connection, token_response, http=None):
        super().__init__(http or zf.http, get_chat_path(connection), token_response["token"])
        self.zf, self.user = zf, token_response["user"]

    @classmethod
    async def create_authenticated(cls, zf, connection, user="ada", **fields):
        return cls(zf, connection, await mint_visitor_token(zf, connection, user, **fields))

    @classmethod
    async def anonymous(cls, zf, connection, address="192.0.2.1", token=""):
        """Create an anonymous visitor.

        `address` only appears in the ASGI scope: no socket is opened.
        """
        transport = httpx.ASGITransport(zf.node.app, client=(address, 1))
        http = httpx.AsyncClient(transport=transport, base_url=zf.http.base_url)
        token_response = await Api(http, get_chat_path(connection), token).post("/visitors")
        return cls(zf, connection, token_response, http)

    async def say(self, text, key=None):
        await self.post("/messages", text=text, key=key or f"k{next(_keys)}")
        return await self.texts()

    async def press(self, message, label):
        [value] = (button["value"] for button in message["buttons"] if button["label"] == label)
        await self.post("/presses", key=f"k{next(_keys)}", message_id=message["id"], value=value)
        return await self.texts()

    async def history(self):
        await self.zf.settle()
        return (await self.get("/messages"))["data"][::-1]

    async def texts(self):
        return [message["text"] for message in await self.history()]

    @asynccontextmanager
    async def stream(self, url, **headers):
        headers["Authorization"] = f"Bearer {self.key}"
        async with (
            httpx.AsyncClient(trust_env=False, timeout=120) as http,
            http.stream("GET", f"{url}{self.path}/events", headers=headers) as response,
        ):
            yield EventStreamReader(response)


async def create_visitor(zf, *agents, **fields):
    return await VisitorClient.create_authenticated(
        zf, await create_web_connection(zf, *agents, **fields)
    )


class EventStreamReader:
    def __init__(self, response):
        self.status, self._lines, self.seen = response.status_code, response.aiter_lines(), []

    async def until(self, kind, **fields):
        """Return the next matching event, or None if the stream ends first."""
        async for line in self._lines:
            name, _, value = line.partition(": ")
            if name == "event":
                event = value
            elif name == "data":
                data = json.loads(value)
                self.seen.append((event, data))
                if event == kind and fields.items() <= data.items():
                    return data
        return None


def pause_model_midstream(zf, monkeypatch, gate, start="The first half"):
    """Each answer begins with `start` as live text, and goes on once the gate is set."""
    complete = zf.model.complete

    async def complete_after_gate(access, turn, on_text):
        for word in start.split():
            on_text(f"{word} ")
        await gate.wait()
        return await complete(access, turn, on_text)

    monkeypatch.setattr(zf.model, "complete", complete_after_gate)
