import asyncio
import io
import json
import time
import zipfile
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import httpx
import pytest
import trio
from standardwebhooks import Webhook

from zupflow.client import (
    AsyncZupflow,
    BadSignature,
    Delta,
    Event,
    Forbidden,
    Invalid,
    NotFound,
    RateLimited,
    Unauthenticated,
    Unreachable,
    Zupflow,
    ZupflowError,
    verify_webhook,
)
from zupflow.core.policy import Rule
from zupflow.main import call
from zupflow.tasks import open_background_nursery
from zupflow.testing import Harness

URL = "http://zupflow.test"


def refund(order: int) -> str:
    return "refunded"


class InterceptingTransport(httpx.AsyncBaseTransport):
    """Passes each response through the next of `interceptors`, and records the requests."""

    def __init__(self, zf):
        self.inner, self.interceptors, self.requests = httpx.ASGITransport(zf.node.app), [], []

    async def handle_async_request(self, request):
        self.requests.append((trio.current_time(), request))
        response = await self.inner.handle_async_request(request)
        await response.aread()
        return self.interceptors.pop(0)(response) if self.interceptors else response


def raise_read_error(response):
    raise httpx.ReadError("reset")


async def create_client(zf, clock=None, **options):
    transport = InterceptingTransport(zf)
    client = AsyncZupflow(zf.org.key, URL, http=httpx.AsyncClient(transport=transport), **options)
    await client.organization.get()
    transport.requests.clear()
    if clock:
        clock.autojump_threshold = 0
    return client, transport


async def test_client_with_only_api_key_completes_approved_run(zf):
    agent = await zf.agent(await zf.app(refund, level="approve"))
    zf.model.script(call("refund", order=7), "Done.")
    client, _ = await create_client(zf)
    run = await client.runs.wait((await client.runs.create(agent["id"], "Refund 7")).id)
    [approval] = run.pending_approvals
    assert approval.arguments == {"order": 7}
    await client.runs.decide(run.id, call_id=approval.call_id, decision="approved")
    assert (await client.runs.wait(run.id)).output == "Done."
    events = [event async for event in client.runs.events(run.id, limit=2)]
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert events[-1].type == "run.completed"


async def test_list_fetches_pages_lazily(zf):
    client, transport = await create_client(zf)
    created = {(await client.workspaces.create(f"Shop {n}")).id for n in range(5)}
    transport.requests.clear()
    assert {record.id async for record in client.workspaces.list(q="shop", limit=2)} == created
    assert len(transport.requests) == 3


async def test_views_select_workspace_or_shared_scope(zf):
    model_id = (await zf.agent())["model_id"]
    client, _ = await create_client(zf)
    other = client.in_workspace((await client.workspaces.create("Other")).id)
    own = await client.agents.create(name="Own", instructions="", model_id=model_id)
    await client.shared.agents.create(name="All", instructions="", model_id=model_id)
    assert own.workspace_id == zf.scope.workspace_id
    assert [agent.name async for agent in other.agents.list()] == ["All", "Assistant"]
    with pytest.raises(Invalid):
        await client.in_workspace(None).agents.get(own.id)


async def test_update_sends_only_provided_fields_including_null(zf):
    client, transport = await create_client(zf)
    created = await client.workspaces.create("Shop", external_id="7")
    changed = await client.workspaces.update(created.id, external_id=None)
    assert json.loads(transport.requests[-1][1].content) == {"external_id": None}
    assert (changed.name, changed.external_id) == ("Shop", None)
    with pytest.raises(TypeError, match="nmae"):
        await client.workspaces.update(created.id, nmae="Typo")


async def test_client_raises_server_error_types(zf):
    client, transport = await create_client(zf)
    with pytest.raises(Invalid) as raised:
        await client.workspaces.create(" ")
    assert list(raised.value.fields) == ["name"]
    with pytest.raises(NotFound, match=r"^The requested run was not found"):
        await client.runs.get("run_?x#")
    assert len(transport.requests) == 2
    key = await client.api_keys.create("Reader", "viewer")
    with pytest.raises(Forbidden):
        await AsyncZupflow(key.secret, f"{URL}/v1/", http=zf.http).workspaces.create("Shop")


@pytest.mark.parametrize("invalid_id", ["", "..", "../..", None])
async def test_invalid_id_is_rejected_before_any_request(zf, invalid_id):
    client, transport = await create_client(zf)
    with pytest.raises(Invalid):
        await client.agents.delete(invalid_id)
    assert not transport.requests


async def test_empty_key_does_not_fall_back_to_environment_variable(zf, monkeypatch):
    monkeypatch.setenv("ZUPFLOW_API_KEY", f" {zf.org.key}\r\n")
    assert (await AsyncZupflow(url=URL, http=zf.http).me()).role == "admin"
    with pytest.raises(Unauthenticated):
        AsyncZupflow("", URL, http=zf.http)


async def test_write_with_lost_response_is_applied_once(zf, clock):
    client, transport = await create_client(zf, clock)
    transport.interceptors = [raise_read_error, lambda _: httpx.Response(502, text="<html>")]
    created = await client.workspaces.create("Once")
    assert [record.id async for record in client.workspaces.list(q="once")] == [created.id]
    transport.interceptors = [raise_read_error]
    await client.workspaces.delete(created.id)
    keyed = client.with_idempotency_key("order-7")
    assert await keyed.workspaces.create("Twice") == await keyed.workspaces.create("Twice")


async def test_retries_honor_retry_after_and_retry_limit(zf, clock):
    client, transport = await create_client(zf, clock, retries=2)
    transport.interceptors = [lambda _: httpx.Response(429, headers={"Retry-After": "30"})]
    await client.me()
    assert transport.requests[1][0] - transport.requests[0][0] >= 30
    transport.interceptors = [lambda _: httpx.Response(429, headers={"Retry-After": "3600"})]
    with pytest.raises(RateLimited) as raised:
        await client.me()
    assert raised.value.retry_after == 3600
    transport.interceptors = [raise_read_error] * 4
    with pytest.raises(Unreachable):
        await client.me()
    assert len(transport.interceptors) == 1


async def test_unknown_literal_values_are_preserved(zf):
    await zf.run(await zf.agent())
    client, transport = await create_client(zf)

    def add_unknown_values(response):
        body = response.json()
        body["data"][0] |= {"status": "archived", "stop_reason": "tired"}
        return httpx.Response(200, json=body)

    transport.interceptors = [
        add_unknown_values,
        lambda _: httpx.Response(200, json={"id": "run_1"}),
    ]
    [run] = [record async for record in client.runs.list()]
    assert (run.status, run.stop_reason, run.created_at.year) == ("archived", "tired", 2030)
    with pytest.raises(ZupflowError, match="cannot be decoded"):
        await client.runs.get(run.id)


async def test_unknown_response_fields_are_ignored(zf):
    app = await zf.app(refund)
    client, transport = await create_client(zf)
    policy = await client.apps.set_levels(app["id"], rules=[Rule("refund", "order > 5")])

    def add_unknown_values(response):
        body = response.json()
        body["rules"][0]["new"] = body["new"] = 1
        return httpx.Response(200, json=body)

    transport.interceptors = [add_unknown_values, lambda _: httpx.Response(200, text="<html>")]
    assert await client.apps.levels(app["id"]) == policy
    with pytest.raises(ZupflowError, match="Check the URL"):
        await client.me()


async def test_interrupted_stream_yields_each_event_once(zf, clock):
    zf.model.script(call("refund", order=7), "Done.")
    run = await zf.run(await zf.agent(await zf.app(refund)))
    client, transport = await create_client(zf, clock)

    def truncate_response(response):
        async def stream_prefix():
            yield response.content[:450]
            raise httpx.ReadError("reset")

        return httpx.Response(200, content=stream_prefix())

    transport.interceptors = [truncate_response] * 20
    streamed = [event.sequence async for event in client.runs.stream(run["id"])]
    assert streamed == list(range(1, run["last_sequence"] + 1))
    assert len(transport.requests) > 2
    transport.interceptors = []
    assert [record async for record in client.runs.stream(run["id"], after=streamed[-1])] == []


async def test_stream_resumes_after_server_restart():
    async with Harness.start() as zf, httpx.AsyncClient(trust_env=False) as http:
        zf.model.script(call("refund", order=7), "All done.")
        run = await zf.run(await zf.agent(await zf.app(refund, level="approve")))
        url, received_items = await zf.listen(), []
        client = AsyncZupflow(zf.org.key, url, http=http)
        async with open_background_nursery() as nursery:
            async for item in client.runs.stream(run["id"]):
                received_items.append(item)
                if isinstance(item, Event) and item.type == "approval.requested":
                    await zf.restart(gracefully=True)
                    await nursery.start(zf.node.listen, url.removeprefix("http://"))
                    await client.runs.decide(run["id"], item.data["call_id"], "approved")
        assert [record.sequence for record in received_items if isinstance(record, Event)] == list(
            range(1, 10)
        )


@asynccontextmanager
async def serve_approval_agent():
    async with Harness.start() as zf:
        zf.model.script(call("refund", order=7), "All done.")
        yield zf, await zf.agent(await zf.app(refund, level="approve")), await zf.listen()


async def test_blocking_client_streams_paginates_and_downloads():
    def use_client():
        with httpx.Client(trust_env=False) as http, Zupflow(zf.org.key, url, http=http) as client:
            run, text = client.runs.create(agent["id"], input="Hi"), ""
            for item in client.runs.stream(run.id):
                if isinstance(item, Delta):
                    text += item.text
                elif item.type == "approval.requested":
                    client.runs.decide(run.id, item.data["call_id"], "approved")
            assert text == "All done."
            assert next(client.runs.stream(run.id)).type == "run.queued"
            assert [record.id for record in client.runs.list(status="completed")] == [run.id]
            export = client.exports.create()
            while client.exports.get(export.id).status != "completed":
                pass
            return b"".join(client.exports.download(export.id))

    async with serve_approval_agent() as (zf, agent, url):
        assert zipfile.ZipFile(io.BytesIO(await trio.to_thread.run_sync(use_client))).namelist()


async def test_async_client_runs_on_asyncio():
    async def use_client():
        async with httpx.AsyncClient(trust_env=False) as http:
            client = AsyncZupflow(zf.org.key, url, http=http)
            runs = await asyncio.gather(*(client.runs.create(agent["id"], "Hi") for _ in "ab"))
            await client.runs.cancel(runs[0].id)
            return [record async for record in client.runs.stream(runs[0].id)][-1].type

    async with serve_approval_agent() as (zf, agent, url):
        assert await trio.to_thread.run_sync(asyncio.run, use_client()) == "run.cancelled"


def test_webhook_signed_by_standardwebhooks_library_is_verified():
    secret, now = "whsec_" + "A" * 43 + "=", int(time.time())
    envelope = {"id": "evt_1", "type": "run.completed", "timestamp": "2030-01-01T00:00:00Z"}
    envelope |= {"organization_id": "o", "environment": "sandbox", "workspace_id": None, "data": {}}
    body = json.dumps(envelope)
    signed = Webhook(secret).sign("evt_1", datetime.fromtimestamp(now, UTC), body)
    headers = {"Webhook-Id": "evt_1", "Webhook-Timestamp": str(now)}
    headers["Webhook-Signature"] = f"v1,b2xk {signed}"
    assert verify_webhook(secret, headers, body.encode()).type == "run.completed"
    for changed, text, verified_at in (
        ({}, body + " ", now),
        ({}, body, now + 301),
        ({"Webhook-Id": "evt_2"}, body, now),
        ({"Webhook-Signature": "é"}, body, now),
        ({"Webhook-Timestamp": "²"}, body, now),
    ):
        with pytest.raises(BadSignature):
            verify_webhook(secret, headers | changed, text.encode(), now=verified_at)
    with pytest.raises(ValueError, match="whsec_"):
        verify_webhook("", headers, body.encode())
