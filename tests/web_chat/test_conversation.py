import json

import pytest
import trio

from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    publish_flow,
)
from tests.support.web_chat import (
    VisitorClient,
    create_confirming_agent,
    create_visitor,
    create_web_connection,
    pause_model_midstream,
    refund,
)
from zupflow.core.chat.connections import DEFAULT_NOTICES
from zupflow.ports.models import ProviderError
from zupflow.testing import call
from zupflow.testing.harness import ApiError


async def test_repeated_key_adds_nothing_and_history_is_paged(zf):
    ada = await create_visitor(zf, await zf.agent())
    await ada.say("one", key="a")
    await zf.restart()
    assert await ada.say("one", key="a") == ["one", "You said: one"]
    await ada.say("two")
    newest = await ada.get("/messages", limit=3)
    [oldest] = (await ada.get("/messages", cursor=newest["next_cursor"]))["data"]
    assert (oldest["role"], oldest["text"], oldest["key"]) == ("visitor", "one", "a")
    for bad in ({"text": "Hi"}, {"key": "b", "text": " "}, {"key": "b", "text": "Hi", "user": "x"}):
        with pytest.raises(ApiError, match="400"):
            await ada.post("/messages", **bad)


async def test_rate_limited_user_gets_a_notice_and_is_then_rejected(zf):
    ada = await create_visitor(zf, await zf.agent(), messages_per_day=1)
    await ada.say("one")
    assert (await ada.say("two"))[-1] == DEFAULT_NOTICES["slow_down"]
    assert (await ada.history())[-2]["skipped"]
    with pytest.raises(ApiError, match="429"):
        await ada.say("three")


async def test_tool_calls_and_errors_are_hidden_from_visitors(zf):
    ada = await create_visitor(zf, await zf.agent(await zf.app(refund)))
    zf.model.script(call("refund", card="4242-secret"), ProviderError("key_refused", "sk-secret"))
    async with ada.stream(await zf.listen()) as stream:
        assert await ada.say("Refund me") == ["Refund me", DEFAULT_NOTICES["failed"]]
        await stream.until("message", role="system")
    everything = json.dumps([stream.seen, await ada.history()])
    assert len(zf.tools.calls) == 1
    assert not any(word in everything for word in ("secret", "ledger", "refund", "key_refused"))


async def test_only_the_requester_confirms_and_only_once(zf):
    connection = await create_web_connection(zf, await create_confirming_agent(zf))
    ada, bob = [
        await VisitorClient.create_authenticated(zf, connection, user) for user in ("ada", "bob")
    ]
    zf.model.script(call("refund", order=7), "Done")
    await ada.say("Refund me")
    question = (await ada.history())[-1]
    assert question["text"] == "### Refund\n- **Order:** 7"
    assert await bob.press(question, "Approve") == [] and zf.tools.calls == []
    assert (await ada.press(question, "Approve"))[-2:] == ["Approve", "Done"]
    assert (await ada.press(question, "Deny"))[-2:] == ["Approve", "Done"]
    assert len(zf.tools.calls) == 1


async def test_approval_for_another_approver_is_hidden_from_the_visitor(zf):
    ada = await create_visitor(zf, await create_confirming_agent(zf, confirms=()))
    zf.model.script(call("refund", order=7), "Done")
    assert await ada.say("Refund me") == ["Refund me", DEFAULT_NOTICES["needs_approval"]]
    async with ada.stream(await zf.listen()) as stream:
        state = await stream.until("state", working=False)
        [call_id] = state["approvals"]
        await ada.post("/presses", key="p", message_id="m", value=f"approved:{call_id}")
        await zf.settle()
        assert zf.tools.calls == []
        await zf.decide((await zf.ws.get("/runs"))["data"][0])
        assert await stream.until("message", text="Done")


@pytest.mark.both_databases
async def test_reply_is_streamed_and_the_stream_can_resume(zf, monkeypatch):
    ada, url, gate = await create_visitor(zf, await zf.agent()), await zf.listen(), trio.Event()
    pause_model_midstream(zf, monkeypatch, gate)
    async with ada.stream(url) as stream:
        await stream.until("state", working=False)
        await ada.say("Hi")
        await stream.until("draft", text="half ")
    drafts = [(data["text"], data["restart"]) for kind, data in stream.seen if kind == "draft"]
    assert drafts == [("The ", True), ("first ", False), ("half ", False)]

    [mine] = await ada.history()
    async with ada.stream(url, **{"Last-Event-ID": mine["id"]}) as stream:
        await stream.until("state", working=True)
        gate.set()
        await stream.until("state", working=False)
    # It missed the start of the draft, so it gets no part of it.
    assert [data["text"] for _, data in stream.seen if "text" in data] == ["You said: Hi"]


async def test_output_of_a_flows_agent_run_is_not_streamed(zf, monkeypatch):
    agent, gate = await zf.agent(), trio.Event()
    pause_model_midstream(zf, monkeypatch, gate, "Private thoughts")
    step = build_node("think", "agent", agent=agent["id"], input="Classify", variable="kind")
    flow = await publish_flow(zf.ws, build_linear_flow(step, build_message_node("end", "Thanks")))
    ada = await create_visitor(zf, default_flow_id=flow["id"])
    async with ada.stream(await zf.listen()) as stream:
        await ada.say("Hi")
        await stream.until("state", working=True)
        gate.set()
        await stream.until("message", text="Thanks")
    assert [data["text"] for _, data in stream.seen if "text" in data] == ["Hi", "Thanks"]


async def test_flows_button_is_shown_by_its_label_and_works_once(zf):
    size = build_input_node("size", "Which?", options=[{"label": "Small"}, {"label": "Large"}])
    flow = await publish_flow(zf.ws, build_linear_flow(size, build_message_node("end", "Noted")))
    ada = await create_visitor(zf, default_flow_id=flow["id"])
    await ada.say("Hi")
    question = (await ada.history())[-1]
    assert await ada.press(question, "Large") == ["Hi", "Which?", "Large", "Noted"]
    assert "Small" not in await ada.press(question, "Small")


async def test_stream_ends_when_the_visitor_loses_access(zf):
    connection, url = await create_web_connection(zf), await zf.listen()
    ada = await VisitorClient.create_authenticated(zf, connection, expires_in=60)
    await zf.advance(55)
    async with ada.stream(url) as stream:
        await stream.until("state")
        await zf.advance(6)
        assert await stream.until("message") is None
    async with (await VisitorClient.create_authenticated(zf, connection)).stream(url) as stream:
        await stream.until("state")
        await zf.ws.patch(f"/connections/{connection['id']}", enabled=False)
        await zf.advance(16)
        assert await stream.until("message") is None


async def test_streams_per_user_are_limited(zf, monkeypatch):
    monkeypatch.setattr("zupflow.api.chat.web_chat.MAX_STREAMS_PER_USER", 1)
    ada, url = await create_visitor(zf), await zf.listen()
    async with ada.stream(url) as first:
        await first.until("state")
        async with ada.stream(url) as second:
            assert second.status == 429


@pytest.mark.both_databases
async def test_stream_reports_an_erasure_that_happened_while_it_was_closed(zf):
    ada, url = await create_visitor(zf, await zf.agent()), await zf.listen()
    await ada.say("Before")
    resume = {"Last-Event-ID": (await ada.history())[-1]["id"]}
    [contact] = (await zf.ws.get("/contacts"))["data"]
    await zf.ws.delete(f"/contacts/{contact['id']}")
    await zf.advance(1)
    await ada.say("After")
    async with ada.stream(url, **resume) as stream:
        await stream.until("message", text="After")
    assert [kind for kind, _ in stream.seen] == ["reset", "message"]


async def test_stream_reports_the_deletion_of_its_connection(zf):
    connection = await create_web_connection(zf, await zf.agent())
    ada = await VisitorClient.create_authenticated(zf, connection)
    await ada.say("Hi")
    async with ada.stream(await zf.listen()) as stream:
        await stream.until("state")
        await zf.ws.delete(f"/connections/{connection['id']}")
        assert await stream.until("reset") == {}
