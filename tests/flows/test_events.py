import pytest

from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    connect_flow_chat,
    list_flow_sessions,
    publish_flow,
)


def build_emit_node(name, **data):
    return build_node("emit", "emit_event", name=name, data=data)


def build_event_flow(event, *nodes):
    return build_linear_flow(*nodes, triggers={"events": [event]})


@pytest.mark.both_databases
async def test_emitted_event_starts_subscribed_flows(zf):
    survey = build_event_flow(
        "ordered",
        build_input_node("stars", "Rate {{ flow.item }}"),
        build_message_node("thanks", "Thanks"),
    )
    await publish_flow(zf.ws, survey, "survey")
    await publish_flow(
        zf.ws, build_event_flow("other", build_message_node("no", "Not this")), "other"
    )
    disabled_flow = await publish_flow(
        zf.ws, build_event_flow("ordered", build_message_node("no", "Disabled")), "off"
    )
    await zf.ws.patch(f"/flows/{disabled_flow['id']}", enabled=False)
    chat, _ = await connect_flow_chat(
        zf,
        build_linear_flow(
            build_emit_node("ordered", item="tea"), build_message_node("done", "Ordered")
        ),
    )
    assert await chat.say("Hi") == ["Ordered", "Rate tea"]
    assert await chat.say("5") == ["Thanks"]
    assert {session["trigger"] for session in await list_flow_sessions(zf)} == {
        "default",
        "event:ordered",
    }


async def test_event_cycle_is_rejected_across_restart(zf):
    await publish_flow(
        zf.ws,
        build_event_flow("ping", build_input_node("go", "Pong?"), build_emit_node("pong")),
        "second",
    )
    chat, _ = await connect_flow_chat(
        zf, build_event_flow("pong", build_message_node("one", "Ping"), build_emit_node("ping"))
    )
    assert await chat.say("Hi") == ["Ping", "Pong?"]
    await zf.restart()
    assert await chat.say("Go") == []
    (rejected_session,) = await list_flow_sessions(zf, status="cancelled")
    assert "loop" in str(await zf.ws.get(f"/flow-sessions/{rejected_session['id']}/steps"))


async def test_mutually_triggering_flows_stop_at_session_limit(zf):
    for n in range(6):
        await publish_flow(zf.ws, build_event_flow("all", build_emit_node("all")), f"echo{n}")
    chat, _ = await connect_flow_chat(zf, build_linear_flow(build_emit_node("all")))
    await chat.say("Hi")
    assert len(await list_flow_sessions(zf, limit=100)) == 22
