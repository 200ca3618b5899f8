"""Flows that run from the API or a schedule, with no contact."""

import pytest

from tests.flows.test_http import ScriptedHttpPeer
from tests.support.flows import (
    build_edge,
    build_linear_flow,
    build_message_node,
    build_node,
    list_flow_sessions,
    publish_flow,
)
from zupflow.testing import Harness
from zupflow.testing.harness import ApiError

ASSIGN_NODE = build_node("set", "assign", values={"total": "{{ flow.amount * 2 }}"})


def look_up(order):
    return {"order": order}


async def start_flow(zf, definition, **variables):
    flow = await publish_flow(zf.ws, definition)
    return await zf.ws.post(f"/flows/{flow['id']}/sessions", variables=variables)


async def publish_tool_flow(zf, definition, level):
    app, flow = await zf.app(look_up, level=level), await publish_flow(zf.ws, definition)
    await zf.ws.post(f"/flows/{flow['id']}/grants", app_id=app["id"], tools=["look_up"])
    return flow


@pytest.mark.both_databases
async def test_session_waits_for_a_tool_a_timer_an_agent_and_a_server_across_restarts(clock):
    shop = ScriptedHttpPeer()
    shop.script = [200]
    async with Harness.start(outbound=shop) as zf:
        await zf.agent()
        zf.model.script(lambda turn: "Summary")
        definition = build_linear_flow(
            build_node("find", "tool", app="shop", tool="look_up", arguments={"order": 7}),
            build_node("wait", "delay", duration="1h"),
            build_node("ask", "agent", agent="Assistant", input="Sum up", variable="summary"),
            build_node("post", "http", url="https://shop.example", json="{{ flow.summary }}"),
            build_node("end", "end", outcome="sent"),
        )
        flow = await publish_tool_flow(zf, definition, "approve")
        await zf.ws.post(f"/flows/{flow['id']}/sessions")
        (session,) = await list_flow_sessions(zf)
        await zf.restart()
        await zf.decide(await zf.ws.get(f"/runs/{session['run_id']}"))
        assert (await list_flow_sessions(zf))[0]["waiting_for"] == "time"
        await zf.restart()
        await zf.advance(hours=1.1)
        (session,) = await list_flow_sessions(zf)
        assert (session["status"], session["outcome"]) == ("completed", "sent")
        assert (session["contact_id"], session["conversation_id"]) == (None, None)
        assert len(zf.tools.calls) == 1
        assert [request.body for request in shop.sent] == [b'"Summary"']


async def test_cancelling_session_cancels_its_run(zf):
    node = build_node("find", "tool", app="shop", tool="look_up", arguments={"order": 7})
    flow = await publish_tool_flow(zf, build_linear_flow(node), "approve")
    await zf.ws.post(f"/flows/{flow['id']}/sessions")
    (session,) = await list_flow_sessions(zf)
    await zf.ws.post(f"/flow-sessions/{session['id']}/cancel")
    assert (await list_flow_sessions(zf))[0]["status"] == "cancelled"
    assert (await zf.ws.get(f"/runs/{session['run_id']}"))["status"] == "cancelled"


async def test_schedule_starts_a_session_at_each_tick(zf):
    flow = await publish_flow(zf.ws, build_linear_flow(ASSIGN_NODE))
    await zf.ws.post("/schedules", cron="0 * * * *", flow_id=flow["id"], variables={"amount": 2})
    await zf.advance(hours=2)
    sessions = await list_flow_sessions(zf, status="completed")
    assert [session["variables"]["total"] for session in sessions] == [4, 4]


@pytest.mark.parametrize(
    "node",
    [
        build_message_node("hi", "Hello"),
        build_node("end", "end", text="Bye"),
        build_node("set", "assign", values={"contact.plan": "pro"}),
        build_node("call", "subflow", flow="chatty"),
    ],
    ids=lambda node: node["type"],
)
async def test_flow_with_a_chat_node_requires_a_contact(zf, node):
    await publish_flow(zf.ws, build_linear_flow(build_message_node("hi", "Hello")), "chatty")
    flow = await publish_flow(zf.ws, build_linear_flow(node))
    with pytest.raises(ApiError, match="contact_id"):
        await zf.ws.post(f"/flows/{flow['id']}/sessions")
    with pytest.raises(ApiError, match="contact_id"):
        await zf.ws.post("/schedules", cron="0 * * * *", flow_id=flow["id"])


async def test_event_starts_only_flows_without_chat_nodes_and_no_cycle(zf):
    triggers = {"events": ["paid"]}
    emit = build_node("emit", "emit_event", name="paid", data={"amount": 5})
    wait = build_node("wait", "delay", duration="1h")
    await publish_flow(zf.ws, build_linear_flow(wait, ASSIGN_NODE, triggers=triggers), "quiet")
    chat_node = build_message_node("hi", "Hello")
    await publish_flow(zf.ws, build_linear_flow(chat_node, triggers=triggers), "chatty")
    root = await start_flow(zf, build_linear_flow(emit, triggers=triggers))
    await zf.advance(hours=2)
    sessions = await list_flow_sessions(zf, order="oldest")
    statuses = [session["status"] for session in sessions]
    assert statuses == ["completed", "completed", "cancelled", "cancelled"]
    assert sessions[1]["variables"]["total"] == 10
    assert {session["root_session_id"] for session in sessions} == {root["id"]}
    (step,) = (await zf.ws.get(f"/flow-sessions/{sessions[2]['id']}/steps"))["data"]
    assert "`hi` of the flow `chatty` needs a contact" in step["note"]


async def test_failure_ends_the_session(zf):
    definition = build_linear_flow(ASSIGN_NODE, edges=[build_edge("set", "default", "set")])
    await start_flow(zf, definition, amount=1)
    (session,) = await list_flow_sessions(zf)
    assert (session["status"], session["error"]["code"]) == ("failed", "step_budget")
