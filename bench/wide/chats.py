"""Conversations on Telegram, Slack and the web, with agents and with flows."""

from functools import partial

import httpx
import trio

from bench.sample_data import copy_messages
from bench.wide.cases import BenchmarkCases, TimedOperation
from bench.wide.remote import RemoteStubServer, generate_text
from bench.wide.runs import prepare_console_page
from tests.support import web_chat
from tests.support.flows import (
    build_edge,
    build_input_node,
    build_linear_flow,
    build_message_node,
    publish_flow,
)
from tests.support.slack import FakeSlackApi
from tests.support.telegram import FakeTelegramApi
from zupflow.core.records import Json
from zupflow.testing import Harness

cases = BenchmarkCases()


async def _prepare_bot(
    zf: Harness, remote: RemoteStubServer, service_class: type, **routing: object
) -> TimedOperation:
    """Return a function that sends one message and waits until the whole reply is posted."""
    service = service_class(now=zf.services.clock.now)
    fields = {"provider": service_class.name, "credentials": service_class.credentials}  # type: ignore[attr-defined]
    connection = await zf.ws.post("/connections", **fields, **routing)
    if service_class is FakeTelegramApi:
        await remote.wait_for_requests("setWebhook", 1)
        service.webhook = {"secret_token": remote.telegram_secret}
    path = httpx.URL(connection["webhook_url"]).path

    async def run_once() -> None:
        await zf.advance(20)  # past the contact's rate limit
        post_count = remote.request_counts[service.post_method]
        (await zf.http.post(path, **service.request(service.message("Hello")))).raise_for_status()
        await remote.wait_for_requests(service.post_method, post_count + 1)
        while await _is_sending(zf):
            await trio.sleep(0.02)
            await zf.advance(1)  # past the provider's

    return run_once


async def _is_sending(zf: Harness) -> bool:
    [conversation] = (await zf.ws.get("/conversations"))["data"]
    path = f"/conversations/{conversation['id']}/messages"
    [last] = (await zf.ws.get(path, order="newest", limit=1))["data"]
    return bool(last["status"] == "pending")


async def _prepare_long_reply(
    service_class: type, zf: Harness, remote: RemoteStubServer, size: int
) -> TimedOperation:
    remote.deltas = [generate_text(size)]
    return await _prepare_bot(
        zf, remote, service_class, agent_ids=[(await remote.create_agent(zf))["id"]]
    )


async def _extend_conversation(zf: Harness, count: int) -> str:
    [conversation] = (await zf.ws.get("/conversations"))["data"]
    await zf.settle()
    copy_messages(zf, conversation["id"], count)
    return str(conversation["id"])


async def _prepare_long_conversation(
    service_class: type, zf: Harness, remote: RemoteStubServer, size: int
) -> TimedOperation:
    run_once = await _prepare_bot(
        zf, remote, service_class, agent_ids=[(await remote.create_agent(zf))["id"]]
    )
    await run_once()
    await _extend_conversation(zf, size)
    return run_once


for _kind in FakeTelegramApi, FakeSlackApi:
    _name = _kind.name.title()
    cases(f"{_name}: an answer of {{}} kB", 3, 30, "kB")(partial(_prepare_long_reply, _kind))
    cases(f"{_name}: a reply after {{}} messages", 10, 50_000)(
        partial(_prepare_long_conversation, _kind)
    )


@cases("Telegram: a message to a flow of {} nodes", 4, 400)
async def prepare_large_flow(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    nodes = [
        n
        for i in range(size // 2)
        for n in (build_message_node(f"s{i}", "Thanks."), build_input_node(f"a{i}"))
    ]
    flow = await publish_flow(
        zf.ws, build_linear_flow(*nodes, edges=[build_edge(nodes[-1]["id"], "default", "s0")])
    )
    return await _prepare_bot(zf, remote, FakeTelegramApi, default_flow_id=flow["id"])


@cases("Console: a flow of {} nodes", 40, 400, "node")
async def prepare_console_flow(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    flow = await publish_flow(
        zf.ws, build_linear_flow(*(build_input_node(f"a{i}") for i in range(size)))
    )
    return await prepare_console_page(zf, f"/flows/{flow['id']}")


async def _prepare_visitor(zf: Harness, remote: RemoteStubServer) -> TimedOperation:
    """Return a function that opens the chat, sends one message and streams the whole answer."""
    connection: Json = await web_chat.create_web_connection(zf, await remote.create_agent(zf))
    visitor, url = (
        await web_chat.VisitorClient.create_authenticated(zf, connection),
        await zf.listen(),
    )
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {visitor.key}"}, trust_env=False)

    async def run_once() -> None:
        await zf.advance(20)
        newest = (await visitor.get("/messages"))["data"][:1]
        if newest:
            http.headers["Last-Event-ID"] = newest[0]["id"]
        async with http.stream("GET", f"{url}{visitor.path}/events") as response:
            key = f"at-{zf.services.clock.now():.0f}"
            remote.deltas[-1] = key
            await visitor.post("/messages", text="Hello", key=key)
            stream = web_chat.EventStreamReader(response)
            while not (await stream.until("message"))["text"].endswith(key):
                pass

    return run_once


@cases("Web chat: an answer of {} deltas", 200, 2000, "delta")
async def prepare_web_deltas(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.deltas = ["word "] * size
    return await _prepare_visitor(zf, remote)


@cases("Web chat: opening it and a reply, after {} messages", 200, 50_000)
async def prepare_web_conversation(
    zf: Harness, remote: RemoteStubServer, size: int
) -> TimedOperation:
    run_once = await _prepare_visitor(zf, remote)
    await run_once()
    await _extend_conversation(zf, size)
    return run_once


@cases("Console: a conversation of {} messages", 200, 50_000)
async def prepare_console_conversation(
    zf: Harness, remote: RemoteStubServer, size: int
) -> TimedOperation:
    await (await _prepare_visitor(zf, remote))()
    return await prepare_console_page(zf, f"/conversations/{await _extend_conversation(zf, size)}")
