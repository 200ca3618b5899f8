"""Listeners that share a node's polls, heartbeats and run feeds."""

import json

import pytest
import trio

from tests.support.identity import create_member
from tests.support.oidc import SETTINGS, FakeOidcIssuer
from tests.support.runs import Gate, refund
from tests.support.web_chat import create_visitor
from zupflow.services.streams import polling, run_feeds
from zupflow.services.tenancy import organizations, sign_in
from zupflow.testing import Api, Harness, TrioClock, call

pytestmark = pytest.mark.both_databases
STREAM = {"Accept": "text/event-stream"}


@pytest.fixture
async def zf(clock):
    async with Harness.start({"poll_seconds": 1}) as zf:
        yield zf


def start_listener(nursery, api, path, headers=STREAM):
    """Return a list that receives the data of all events when the stream ends."""
    events = []

    async def read_stream():
        lines = (await api.request("GET", path, headers=headers)).text.splitlines()
        events.extend(json.loads(line[6:]) for line in lines if line.startswith("data: "))

    nursery.start_soon(read_stream)
    return events


def count_calls(monkeypatch, store, name):
    calls, method = [], getattr(store, name)

    async def record_call(*arguments):
        calls.append(arguments)
        return await method(*arguments)

    monkeypatch.setattr(store, name, record_call)
    return calls


def drop_notifications(zf, monkeypatch, topic_prefix):
    publish = zf.services.bus.publish
    monkeypatch.setattr(
        zf.services.bus,
        "publish",
        lambda scope, topic, payload: (
            topic.startswith(topic_prefix) or publish(scope, topic, payload)
        ),
    )


async def start_waiting_runs(zf, count):
    zf.model.script(call("refund", order=7), "Done.")
    agent = await zf.agent(await zf.app(refund, level="approve"))
    return [await zf.run(agent) for _ in range(count)]


async def test_idle_listeners_read_nothing_and_polls_cover_lost_notifications(zf, monkeypatch):
    monkeypatch.setattr(polling.VersionPoller, "_max_batch_size", 2)
    runs = await start_waiting_runs(zf, 5)
    async with trio.open_nursery() as nursery:
        streams = [start_listener(nursery, zf.ws, f"/runs/{run['id']}/events") for run in runs]
        await zf.settle()
        reads = count_calls(monkeypatch, zf.services.stores.runs, "get_run")
        await zf.advance(20)
        assert not reads
        drop_notifications(zf, monkeypatch, "run_")
        for run in runs[1:]:
            await zf.ws.post(f"/runs/{run['id']}/cancel")
        await zf.ws.delete(f"/runs/{runs[0]['id']}")
        await zf.advance(4)
        assert [events[-1]["type"] for events in streams[1:]] == ["run.cancelled"] * 4
        assert streams[0]


async def test_stream_of_revoked_key_ends_without_later_events(zf):
    [run] = await start_waiting_runs(zf, 1)
    key, path = await zf.org.post("/api-keys", name="Brief", role="viewer"), f"/runs/{run['id']}"
    async with trio.open_nursery() as nursery:
        revoked = start_listener(nursery, Api(zf.http, zf.ws.path, key["secret"]), f"{path}/events")
        valid = start_listener(nursery, zf.ws, f"{path}/events")
        await zf.settle()
        await zf.org.delete(f"/api-keys/{key['id']}")
        await zf.advance(4)
        await zf.ws.post(f"{path}/cancel")
    assert valid[-1]["type"] == "run.cancelled"
    assert revoked[-1]["type"] == "approval.requested"


@pytest.mark.parametrize("change", ["none", "removal", "demotion", "sign_out"])
async def test_streams_of_member_end_when_access_is_lost(zf, change):
    [run] = await start_waiting_runs(zf, 1)
    member, path = await create_member(zf, "viewer"), f"/runs/{run['id']}"
    owner = await create_member(zf, "owner")
    console = Api(zf.http, f"/console/{run['workspace_id']}", "")
    cookie = {"Cookie": f"zupflow_session={member.key}"}
    async with trio.open_nursery() as nursery:
        streams = [
            start_listener(nursery, Api(zf.http, zf.ws.path, member.key), f"{path}/events"),
            start_listener(nursery, console, f"{path}/events", STREAM | cookie),
        ]
        await zf.settle()
        if change == "removal":
            await owner.delete(f"/members/{member.id}")
        elif change == "demotion":
            await owner.patch(f"/members/{member.id}", role="operator")
        elif change == "sign_out":
            await sign_in.sign_out(zf.services, member.key)
        await zf.advance(4)
        await zf.ws.post(f"{path}/cancel")
    expected_type = "run.cancelled" if change == "none" else "approval.requested"
    assert [events[-1]["type"] for events in streams] == [expected_type] * 2


async def test_stream_of_expired_jwt_ends_without_later_events(clock):
    issuer = FakeOidcIssuer(TrioClock())
    async with Harness.start(SETTINGS, outbound=issuer, clock=issuer.clock) as zf:
        await organizations.invite_member(zf.services, None, "a@example.com", "owner")
        zf.model.script(call("confirm"))
        tool = {"name": "confirm", "description": "Ask the user.", "parameters": {"type": "object"}}
        run = await zf.run(await zf.agent(), client_tools=[tool])
        path, tokens = (
            f"/runs/{run['id']}",
            [issuer.token(exp=issuer.clock.now() + 60), issuer.token()],
        )
        async with trio.open_nursery() as nursery:
            expired, valid = [
                start_listener(nursery, Api(zf.http, zf.ws.path, token), f"{path}/events")
                for token in tokens
            ]
            await zf.settle()
            await zf.advance(300)
            await zf.ws.post(f"{path}/cancel")
    assert valid[-1]["type"] == "run.cancelled"
    assert 0 < len(expired) < len(valid)


async def test_large_audience_gets_merged_deltas_and_shares_reads(zf, monkeypatch):
    monkeypatch.setattr(run_feeds, "MIN_BATCHED_READERS", 4)
    monkeypatch.setattr(run_feeds, "WAKEUPS_PER_CHECKPOINT", 2)
    gate = Gate("One two three four")
    zf.model.script(gate.slow)
    run = await zf.run(await zf.agent())
    async with trio.open_nursery() as nursery:
        streams = [start_listener(nursery, zf.ws, f"/runs/{run['id']}/events") for _ in range(5)]
        await zf.settle()
        reads = count_calls(monkeypatch, zf.services.stores.runs, "list_events")
        gate.opened.set()
    assert len(reads) == 1
    assert all(events == streams[0] for events in streams)
    assert [event["type"] for event in streams[0][2:]] == [
        "message.delta",
        "message.assistant",
        "run.completed",
    ]
    assert streams[0][2]["data"] == {"turn": 1, "offset": 0, "text": "One two three four"}


async def test_idle_web_chat_reads_nothing_and_poll_covers_lost_notifications(zf, monkeypatch):
    zf.model.script("Hello.")
    visitor = await create_visitor(zf, await zf.agent())
    await visitor.say("First")
    async with trio.open_nursery() as nursery:
        events = start_listener(nursery, visitor, "/events")
        await zf.settle()
        reads = count_calls(monkeypatch, zf.services.stores.conversations, "list_next_messages")
        await zf.advance(40)
        assert not reads
        [conversation] = (await zf.ws.get("/conversations"))["data"]
        drop_notifications(zf, monkeypatch, conversation["id"])
        await visitor.say("Second")
        assert not reads
        await zf.advance(15)
        assert reads
        [connection] = (await zf.ws.get("/connections"))["data"]
        await zf.ws.patch(f"/connections/{connection['id']}", enabled=False)
        await zf.advance(15)
        assert "Second" in [event.get("text") for event in events]


async def test_poll_does_not_repeat_the_reads_of_a_notified_web_chat(zf, monkeypatch):
    visitor = await create_visitor(zf, await zf.agent())
    async with trio.open_nursery() as nursery:
        start_listener(nursery, visitor, "/events")
        await zf.settle()
        reads = count_calls(monkeypatch, zf.services.stores.conversations, "list_next_messages")
        await visitor.say("First")
        assert reads
        reads.clear()
        await zf.advance(40)
        assert not reads
        nursery.cancel_scope.cancel()


async def test_web_chat_stream_starts_with_a_long_transcript_in_order(zf):
    visitor = await create_visitor(zf, await zf.agent())
    for number in range(4):
        expected_texts = await visitor.say(f"Question {number}")
    async with trio.open_nursery() as nursery:
        events = start_listener(nursery, visitor, "/events")
        await zf.settle()
        [connection] = (await zf.ws.get("/connections"))["data"]
        await zf.ws.patch(f"/connections/{connection['id']}", enabled=False)
        await zf.advance(15)
    assert len(expected_texts) == 8
    assert [event.get("text") for event in events] == [*expected_texts, None]
