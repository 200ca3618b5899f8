"""A flow that cannot continue sends its contact a notice."""

import pytest
from click.testing import CliRunner

from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    connect_flow_chat,
    list_flow_sessions,
    publish_flow,
)
from zupflow.cli.flows import flow as flow_command
from zupflow.core.flows.dispatching import MAX_SESSIONS_PER_CONTACT
from zupflow.core.formats import json_codec

INVALID_NOTICE = "Sorry, I could not complete this. Please start again."
TIMEOUT_NOTICE = "This has timed out. Please write again if you still need help."


async def get_status_and_outcome(zf):
    [session] = await list_flow_sessions(zf)
    return session["status"], session["outcome"]


@pytest.mark.parametrize("in_subflow", [False, True])
async def test_three_invalid_answers_fail_the_session_with_a_notice(zf, in_subflow):
    definition = build_linear_flow(
        build_input_node("age", kind="number"), build_message_node("thanks", "Thanks")
    )
    if in_subflow:
        await publish_flow(zf.ws, definition, "inner")
        definition = build_linear_flow(
            build_node("call", "subflow", flow="inner"), build_message_node("done", "Done")
        )
    chat, _ = await connect_flow_chat(zf, definition)
    for text in ("Hi", "a", "b"):
        await chat.say(text)
    assert await chat.say("c") == [INVALID_NOTICE]
    assert await get_status_and_outcome(zf) == ("failed", "invalid")


@pytest.mark.parametrize(
    "waiting_node", [build_node("a", "handoff", timeout=60), build_input_node("a", timeout=60)]
)
async def test_timeout_expires_the_session_with_a_notice(zf, waiting_node):
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(waiting_node, build_message_node("done", "Done"))
    )
    await chat.say("Hi")
    await zf.advance(61)
    assert chat.fake.texts()[-1:] == [TIMEOUT_NOTICE]
    assert await get_status_and_outcome(zf) == ("expired", "timeout")


@pytest.mark.parametrize(("text", "expected"), [({"de": "Zu spät"}, ["Zu spät"]), ("", [])])
async def test_notice_can_be_reworded_or_disabled(zf, text, expected):
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(build_node("a", "handoff", timeout=60), timeout_text=text)
    )
    await chat.say("Hi")
    await zf.advance(61)
    assert chat.fake.texts() == expected


async def test_check_warns_of_missing_edges_and_publishing_succeeds(zf, tmp_path):
    definition = build_linear_flow(
        build_input_node("name"),
        build_input_node("age", kind="number"),
        build_input_node("email", kind="email"),
        build_node("person", "handoff"),
        branches=[("email", "invalid", build_node("stop", "end"))],
    )
    flow = await publish_flow(zf.ws, definition)
    checked = await zf.ws.post(f"/flows/{flow['id']}/check")
    assert checked["faults"] == []
    warnings = [
        (warning["node"], warning["message"].split("`")[1]) for warning in checked["warnings"]
    ]
    assert warnings == [("age", "invalid"), ("person", "timeout")]

    path = tmp_path / "flow.json"
    path.write_text(json_codec.encode(definition))
    result = CliRunner().invoke(flow_command, ["check", str(path)])
    assert (result.exit_code, result.output.count(": warning: ")) == (0, 2)


@pytest.mark.parametrize("converse", [False, True])
async def test_empty_agent_answer_gets_a_notice(zf, converse):
    agent = await zf.agent()
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(build_node("a", "agent", agent=agent["id"], converse=converse))
    )
    zf.model.script(" ")
    assert await chat.say("Hi") == ["I have no answer to that."]


async def test_rejected_start_sends_notice(zf):
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(build_node("sleep", "delay", duration="1h"))
    )
    for _ in range(MAX_SESSIONS_PER_CONTACT):
        assert await chat.say("Hi") == []
    [notice] = await chat.say("Hi")
    assert notice.startswith("Something went wrong")


async def test_stale_button_is_answered(zf):
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(build_input_node("sure", kind="confirm"))
    )
    await chat.say("Hi")
    await chat.press("Yes")
    await chat.press("No")
    expected = ["", "That button is no longer active, or is for somebody else."]
    assert [text for _, text in chat.fake.answers] == expected
