import msgspec
import pytest
import trio
from quart import request
from quart_trio import QuartTrio

from tests.support.flows import (
    build_linear_flow,
    build_message_node,
    build_node,
    connect_flow_chat,
    list_flow_sessions,
)
from tests.support.loopback import LOOPBACK_ALLOWLIST, serve_app
from tests.support.receiver import FakeWebhookReceiver
from zupflow.core.errors import UnavailableError
from zupflow.core.flows.records import HTTP_JOB
from zupflow.ports.outbound import OutboundError, Response
from zupflow.testing import Harness

SECRET = "sk-4f9a1c7e2b8d6035"
URL = "https://shop.example/orders"


def build_http_flow(url=URL, **config):
    return build_linear_flow(
        build_node(
            "call", "http", url=url, json={"q": "{{ message.text }}"}, variable="got", **config
        ),
        build_message_node("ok", "{{ flow.got.status }} {{ flow.got.body.said | safe }}"),
        branches=[
            ("call", "error", build_message_node("failed", "Failed: {{ system.error.code }}"))
        ],
    )


class ScriptedHttpPeer(FakeWebhookReceiver):
    """Responds with each item of `script`: a status, "lost", "refused", "slow" or "hang"."""

    def __init__(self):
        super().__init__()
        self.script, self.sent = [], []

    async def send(self, request):
        self.sent.append(request)
        response = self.script.pop(0)
        if response == "hang":
            await trio.sleep_forever()
        if response == "refused":
            raise OutboundError("connect", "The connection was refused.", sent=False)
        if response == "slow":
            await trio.sleep(request.timeout)
            raise OutboundError("timeout", "The response timed out.", sent=True)
        if response == "lost":
            raise OutboundError("broken", "The connection broke.", sent=True)
        return Response(response, {}, b'{"said": "fine"}')


@pytest.fixture
def shop():
    return ScriptedHttpPeer()


@pytest.fixture
async def zf(clock, shop):
    async with Harness.start(outbound=shop) as harness:
        yield harness


async def test_idempotency_key_is_stable_across_retries_and_restart(zf, shop):
    chat, _ = await connect_flow_chat(zf, build_http_flow(retries=3))
    shop.script = [503, "lost", "hang", 200, 200]
    await chat.say("Hi")
    await zf.advance(9)
    await zf.restart()
    await zf.advance(60)
    assert chat.fake.texts() == ["200 fine"]
    await chat.say("Again")
    keys = [sent.headers["idempotency-key"] for sent in shop.sent]
    assert len(keys) == 5 and len({*keys[:4]}) == 1 and keys[4] != keys[0]


@pytest.mark.parametrize("config", [{}, {"method": "PATCH"}, {"method": "PUT", "retries": 0}])
@pytest.mark.parametrize(
    ("response", "code"), [(503, "http_status"), ("lost", "broken"), ("slow", "timeout")]
)
async def test_unrepeatable_request_is_not_resent_after_failure(zf, shop, config, response, code):
    chat, _ = await connect_flow_chat(zf, build_http_flow(**config))
    shop.script = [response, 200]
    await chat.say("Hi")
    await zf.advance(60)
    assert (chat.fake.texts(), len(shop.sent)) == ([f"Failed: {code}"], 1)


@pytest.mark.both_databases
@pytest.mark.parametrize("config", [{}, {"retries": 0}])
@pytest.mark.parametrize("gracefully", [False, True])
async def test_unrepeatable_request_is_not_resent_after_restart(zf, shop, config, gracefully):
    chat, _ = await connect_flow_chat(zf, build_http_flow(**config))
    shop.script = ["hang", 200]
    await chat.say("Hi")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: zf.restart(gracefully=gracefully))
        if gracefully:
            await zf.advance(zf.settings.shutdown_seconds + 1)
    await zf.advance(60)
    assert (chat.fake.texts(), len(shop.sent)) == (["Failed: unknown"], 1)


@pytest.mark.parametrize("method_name", ["save_call", "finish_call"])
@pytest.mark.parametrize("committed", [False, True])
async def test_failed_commit_neither_resends_request_nor_loses_response(
    zf, shop, monkeypatch, method_name, committed
):
    store = zf.services.stores.flow_sessions
    commit, errors = getattr(store, method_name), [UnavailableError("The database is unreachable.")]

    async def fail_once(*args):
        if committed or not errors:
            await commit(*args)
        if errors:
            raise errors.pop()

    monkeypatch.setattr(store, method_name, fail_once)
    chat, _ = await connect_flow_chat(zf, build_http_flow(retries=0))
    shop.script = [200, 200]
    await chat.say("Hi")
    await zf.advance(60)
    assert (chat.fake.texts(), len(shop.sent)) == (["200 fine"], 1)


@pytest.mark.parametrize(
    ("config", "script", "expected"),
    [
        ({}, ["refused", "refused", 200], "200 fine"),
        ({}, ["refused", "refused", "refused"], "Failed: connect"),
        ({}, ["refused", "lost"], "Failed: broken"),
        ({"method": "PUT"}, ["lost", 503, 200], "200 fine"),
        ({"retries": 2}, ["lost", 503, 200], "200 fine"),
    ],
)
async def test_unsent_or_repeatable_request_is_retried(zf, shop, config, script, expected):
    chat, _ = await connect_flow_chat(zf, build_http_flow(**config))
    shop.script = [*script, 200]
    await chat.say("Hi")
    await zf.restart()
    await zf.advance(60)
    assert (chat.fake.texts(), len(shop.sent)) == ([expected], len(script))


@pytest.mark.parametrize(
    ("config", "expected"),
    [({}, "Failed: unknown"), ({"retries": 3}, "200 fine"), ({"method": "PUT"}, "200 fine")],
)
async def test_pending_call_in_storage_format_1_counts_as_sent(zf, shop, config, expected):
    def remove_intent_fields(tx):
        task = msgspec.json.decode(
            tx.fetch_value("SELECT payload FROM jobs WHERE kind = ?", (HTTP_JOB,))
        )
        del task["call"]["repeatable"]
        task = {name: task[name] for name in ("session_id", "steps", "flow_id", "call")}
        sql = "UPDATE jobs SET payload = ? WHERE kind = ?"
        tx.execute(sql, (msgspec.json.encode(task), HTTP_JOB))

    chat, _ = await connect_flow_chat(zf, build_http_flow(**config))
    shop.script = ["hang", 200]
    await chat.say("Hi")
    await zf.services.stores.flow_sessions.database.write(remove_intent_fields, None)
    await zf.restart()
    await zf.advance(60)
    assert chat.fake.texts() == [expected]


async def test_cancel_works_during_a_call_and_stops_its_retries(zf, shop):
    chat, _ = await connect_flow_chat(zf, build_http_flow(retries=2))
    shop.script = [503]
    await chat.say("Hi")
    assert await chat.say("/cancel") == ["Cancelled."]
    await zf.advance(600)
    assert len(shop.sent) == 1


@pytest.mark.both_databases
async def test_credential_is_sent_only_to_its_origin(zf, shop):
    chat, flow = await connect_flow_chat(
        zf, build_http_flow("https://shop.example.org/", credential="key")
    )
    assert await chat.say("Hi") == ["Failed: no_credential"]
    path = f"/flows/{flow['id']}/credentials/key"
    await zf.ws.put(path, secret=SECRET, origin="https://shop.example")
    assert await chat.say("Hi") == ["Failed: wrong_origin"]
    await zf.ws.delete(path)
    assert await chat.say("Hi") == ["Failed: no_credential"]
    assert shop.sent == []


@pytest.mark.parametrize(
    ("origin", "url", "sent"),
    [
        ("https://shop.example:443", URL, True),
        (" HTTPS://Shop.Example/ ", "https://shop.example:443/orders", True),
        ("https://bücher.example", "https://xn--bcher-kva.example/orders", True),
        ("https://shop.example", "https://shop.example:8443/orders", False),
        ("https://shop.example:8443", URL, False),
        ("https://fass.example", "https://faß.example/orders", False),
    ],
)
async def test_origins_are_normalized_before_comparison(zf, shop, origin, url, sent):
    chat, flow = await connect_flow_chat(zf, build_http_flow(url, credential="key"))
    await zf.ws.put(f"/flows/{flow['id']}/credentials/key", secret=SECRET, origin=origin)
    shop.script = [200]
    replies = await chat.say("Hi")
    assert (bool(shop.sent), replies == ["Failed: wrong_origin"]) == (sent, not sent)


async def test_webhooks_receive_flow_and_handoff_events(zf, shop):
    await zf.org.post("/webhooks", url=URL, events=["*"])
    event = build_node("tell", "emit_event", name="asked", data={"about": "{{ message.text }}"})
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(event, build_node("desk", "handoff", queue="sales"))
    )
    await chat.say("Prices")
    await chat.say("Anybody?")
    (session,) = await list_flow_sessions(zf)
    await zf.ws.post(f"/flow-sessions/{session['id']}/hand-back")
    await zf.advance(5)
    event_data = {
        body["type"]: body["data"] for body in shop.bodies(URL) if "session_id" in body["data"]
    }
    assert sorted(event_data) == [
        *("flow.completed", "flow.event", "flow.started"),
        *("handoff.ended", "handoff.message", "handoff.requested"),
    ]
    assert event_data["flow.event"]["data"] == {"about": "Prices"}
    assert event_data["handoff.requested"]["queue"] == session["handoff"]["queue"] == "sales"
    assert event_data["handoff.message"]["text"] == "Anybody?"


@pytest.mark.sqlite
async def test_credential_is_sent_over_socket_and_never_stored_in_plaintext():
    app, received_requests = QuartTrio("shop"), []

    @app.post("/orders")
    async def create_order():
        received_requests.append((request.headers["authorization"], await request.get_json()))
        return {"said": request.headers["authorization"]}

    async with serve_app(app) as url, Harness.start({"outbound_allow": LOOPBACK_ALLOWLIST}) as zf:
        chat, flow = await connect_flow_chat(zf, build_http_flow(f"{url}/orders", credential="key"))
        await zf.ws.put(f"/flows/{flow['id']}/credentials/key", secret=f" {SECRET}\n", origin=url)
        await chat.say('a"b')
        while not chat.fake.posts:
            await zf.settle()
        assert received_requests == [(f"Bearer {SECRET}", {"q": 'a"b'})]
        assert chat.fake.texts()[0].startswith("200 Bearer ")
        stored = [
            await file.read_bytes()
            for file in await trio.Path(zf.settings.database).parent.iterdir()
        ]
        assert SECRET.encode() not in b"".join(stored)
