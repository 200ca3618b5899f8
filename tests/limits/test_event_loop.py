"""One tenant's CPU-bound work and rate limits must not stall other tenants.

CPU time is simulated by moving the mock clock from inside the computation.
"""

import json
from collections import Counter
from functools import partial

import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from tests.support.flows import (
    build_edge,
    build_linear_flow,
    build_message_node,
    build_node,
    connect_flow_chat,
)
from tests.support.loopback import LOOPBACK_ALLOWLIST, read_request, serve_raw
from tests.support.provider_formats import build_chunk
from zupflow.adapters.channels.telegram import rendering
from zupflow.adapters.models.provider import HttpModelProvider
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.adapters.sql.engine.database import WriteOperation
from zupflow.core.agents.turns import Turn, UserMessage
from zupflow.core.chat.channels import ChannelError, ChannelLimits
from zupflow.core.formats import markdown, schema_costs, template_meter
from zupflow.main import SystemClock
from zupflow.ports.models import ProviderAccess
from zupflow.testing import Chat, Harness, call

MAX_PASS_SECONDS = 0.05


class CpuSimulator(trio.abc.Instrument):
    """Charges virtual time to function calls, and sums it for each scheduler pass."""

    def __init__(self, clock, monkeypatch):
        self._clock, self._monkeypatch = clock, monkeypatch
        self.pass_seconds = [0]
        trio.lowlevel.add_instrument(self)

    def after_io_wait(self, timeout):
        self.pass_seconds.append(0)

    def charge_calls(self, owner, name, seconds):
        function = getattr(owner, name)

        def run_charged(*args, **kwargs):
            self._clock.jump(seconds)
            self.pass_seconds[-1] += seconds
            return function(*args, **kwargs)

        self._monkeypatch.setattr(owner, name, run_charged)


class PassCounter(trio.abc.Instrument):
    """Counts the calls of `count_event` in each scheduler pass."""

    def __init__(self):
        self.event_counts = [0]
        trio.lowlevel.add_instrument(self)

    def after_io_wait(self, timeout):
        self.event_counts.append(0)

    def count_event(self, text):
        self.event_counts[-1] += 1


@pytest.fixture
async def cpu(clock, monkeypatch):
    return CpuSimulator(clock, monkeypatch)


async def send_to_many_chats(chat, chat_count):
    """Queue a reply in each of `chat_count` chats, so that the sender finds all at once."""
    await chat.zf.ws.post("/pause")
    for index in range(chat_count):
        await chat.deliver(chat.fake.message("Hi", f"U{index}"))
    await chat.zf.ws.post("/resume")


async def test_rendering_many_replies_expires_no_lease_of_another_tenant(clock, cpu):
    async with Harness.start({"lease_seconds": 3}) as zf:
        release_tool = trio.Event()

        async def wait_for_release():
            await release_tool.wait()
            return "released"

        chat = await Chat.connect(zf, await zf.agent(), provider="telegram")
        app = await zf.app(wait_for_release)
        agent, other_workspace = await zf.agent(app), await zf.workspace()
        await other_workspace.post("/installations", app_id=app["id"])
        await zf.settle()
        zf.model.script(call("wait_for_release"), "Done.")
        run = await other_workspace.post(f"/agents/{agent['id']}/runs", input="Hi")
        await zf.settle()

        zf.model.script("Done.")
        cpu.charge_calls(chat.fake, "render", 0.15)
        await send_to_many_chats(chat, 60)
        await zf.advance(15)
        release_tool.set()
        await zf.settle()

        events = (await other_workspace.get(f"/runs/{run['id']}/events"))["data"]
        assert "released" in str(events) and "unknown" not in str(events)
        assert len(chat.fake.posts) == 60
        assert max(cpu.pass_seconds) == 0.15  # one rendering, which has no preemption point


async def test_rendering_one_long_reply_spans_many_scheduler_passes(zf, cpu):
    chat = await Chat.connect(zf, await zf.agent(), provider="telegram")
    chat.fake.render = rendering.render_message
    zf.model.script("**Bold** and `code`.\n\n" * 500)
    cpu.charge_calls(markdown._PARSER.inline, "tokenize", 0.001)
    cpu.charge_calls(rendering, "_wrap_mark", 0.0001)
    await chat.say("Hi")
    assert "".join(post.part.markup for post in chat.fake.posts).count("<b>Bold</b>") == 500
    assert sum(cpu.pass_seconds) > 0.5 and max(cpu.pass_seconds) < MAX_PASS_SECONDS


async def test_a_reply_is_rendered_once_however_often_it_is_retried(zf):
    chat = await Chat.connect(zf, await zf.agent())
    rendered_ids, render = [], chat.fake.render
    chat.fake.render = lambda message: rendered_ids.append(message.id) or render(message)
    for _ in range(3):
        chat.fake.fail(ChannelError("rate_limited", retry_after=1))
    await chat.say("Hi")
    await zf.advance(5)
    assert (chat.fake.texts(), len(rendered_ids)) == (["You said: Hi"], 1)


async def test_looping_flows_span_many_scheduler_passes(zf, cpu):
    definition = build_linear_flow(
        build_node("start", "assign", values={"index": 0, "total": 0}),
        build_node(
            "add",
            "assign",
            values={"index": "{{ flow.index + 1 }}", "total": "{{ flow.total + flow.index }}"},
        ),
        build_node("repeat", "branch", cases=[{"when": "flow.index < 100", "handle": "again"}]),
        build_message_node("result", "{{ flow.total }}"),
        edges=[build_edge("repeat", "again", "add")],
    )
    chat, _ = await connect_flow_chat(zf, definition)
    cpu.charge_calls(template_meter.TemplateMeter, "calculate", 0.001)
    await send_to_many_chats(chat, 5)
    await zf.settle()
    assert chat.fake.texts() == ["4950"] * 5
    assert sum(cpu.pass_seconds) > 0.9 and max(cpu.pass_seconds) < MAX_PASS_SECONDS


async def test_validating_tool_arguments_spans_many_scheduler_passes(zf, cpu):
    schema = {"properties": {"names": {"items": {"type": "string", "pattern": "^a$"}}}}
    zf.tools.add("shop", lambda names: "stored", name="store_names", schema=schema)
    agent = await zf.agent(await zf.app())
    zf.model.script(call("store_names", names=["a"] * 1000), "Done.")
    cpu.charge_calls(schema_costs, "_estimate_steps", 0.0003)
    assert (await zf.run(agent))["status"] == "completed" and len(zf.tools.calls) == 1
    assert sum(cpu.pass_seconds) > 0.3 and max(cpu.pass_seconds) < MAX_PASS_SECONDS


@pytest.mark.parametrize("events_per_chunk", [1, 400])
async def test_bursts_of_model_events_span_many_scheduler_passes(events_per_chunk):
    stream_count, pass_counter, completions = 10, PassCounter(), []
    events = f"data: {json.dumps(build_chunk(content='é '))}\n\n".encode() * events_per_chunk
    last_event = b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'
    usage_event = b'data: {"usage": {"prompt_tokens": 1, "completion_tokens": 400}}\n\n'
    chunks = [*[events] * (400 // events_per_chunk), last_event, usage_event, b""]
    response = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n"
    response += b"transfer-encoding: chunked\r\n\r\n"
    response += b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)

    async def send_burst(stream):
        await read_request(stream)
        await stream.send_all(response)

    async def complete_turn(url):
        turn = Turn(model="m", instructions="", messages=[UserMessage("Hi")])
        access = ProviderAccess("openai_compatible", None, url)
        completions.append(await provider.complete(access, turn, pass_counter.count_event))

    provider = HttpModelProvider(SafeHttpClient(LOOPBACK_ALLOWLIST), SystemClock())
    async with serve_raw(send_burst) as url, trio.open_nursery() as turns:
        for _ in range(stream_count):
            turns.start_soon(complete_turn, url)
    results = [(each.text.strip(), each.usage.output_tokens) for each in completions]
    assert results == [(" ".join("é" * 400), 400)] * stream_count
    assert 0 < max(pass_counter.event_counts) < 400


@pytest.mark.sqlite
async def test_a_slow_batch_spans_many_scheduler_passes_and_stays_atomic(zf, cpu):
    database, visible_counts = zf.node.database, set()
    count_sql = "SELECT COUNT(*) FROM revisions WHERE organization_id = 'o'"
    cpu.charge_calls(WriteOperation, "run", 0.005)

    def insert_row(index, tx):
        tx.execute("INSERT INTO revisions VALUES ('o', '', ?, 0)", (f"w{index}",))

    async with trio.open_nursery() as writes:
        for index in range(100):
            writes.start_soon(database.write, partial(insert_row, index), "o")
        while writes.child_tasks:
            visible_counts.add(await database.read(lambda tx: tx.fetch_value(count_sql), "o"))
            await trio.lowlevel.checkpoint()
    assert visible_counts == {0, 100}
    assert sum(cpu.pass_seconds) > 0.49 and max(cpu.pass_seconds) < MAX_PASS_SECONDS


@pytest.mark.both_databases
async def test_rate_limited_chats_do_not_delay_another_chat(zf):
    chat = await Chat.connect(zf, await zf.agent())
    for _ in range(260):
        chat.fake.fail(ChannelError("rate_limited", retry_after=30))
    await send_to_many_chats(chat, 260)
    await zf.settle()
    assert await chat.say("Free", "other") == ["You said: Free"]
    await zf.advance(31)
    assert Counter(chat.fake.texts()) == {"You said: Hi": 260, "You said: Free": 1}


async def test_chats_that_wait_between_parts_do_not_delay_another_chat(zf, monkeypatch):
    monkeypatch.setattr("zupflow_actors.chat.connection.MAX_SENDING_QUEUES", 2)
    chat = await Chat.connect(zf, await zf.agent())
    chat.fake.limits = ChannelLimits(text_length=10, chat_interval=3)
    await send_to_many_chats(chat, 5)
    await zf.settle()
    assert len({post.address for post in chat.fake.posts}) == len(chat.fake.posts) == 5
    await zf.advance(4)
    assert len(chat.fake.posts) == 10


@pytest.mark.sqlite
async def test_a_stalled_event_loop_is_logged_and_exported(clock, caplog):
    token = "the-operator-s-token"
    async with Harness.start({"metrics_token": token}, inline=False) as zf:
        await trio.lowlevel.checkpoint()
        clock.jump(2)
        await trio.lowlevel.checkpoint()
        response = await zf.http.get("/metrics", headers={"Authorization": f"Bearer {token}"})
    samples = {
        (sample.name.removeprefix("zupflow_event_loop_"), sample.labels.get("le")): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }
    assert samples["max_lag_seconds", None] == samples["lag_seconds_sum", None] == 2
    assert samples["lag_seconds_bucket", "5.0"] == samples["lag_seconds_bucket", "1.0"] + 1
    stalls = [record.fields for record in caplog.records if record.msg == "event_loop.stalled"]
    assert stalls == [{"seconds": 2}]
