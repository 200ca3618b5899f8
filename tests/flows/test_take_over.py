"""Taking a conversation over, explicitly or by replying."""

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
from zupflow.adapters.sql.flows import flow_sessions
from zupflow.core.chat.channels import Address
from zupflow.testing import Chat
from zupflow.testing.harness import ApiError

SURVEY = build_linear_flow(
    build_input_node("mood", "How are you?"),
    build_message_node("end", "{{ flow.mood }}!"),
    triggers={"events": ["due"]},
)
REMINDER = build_linear_flow(
    build_node("sleep", "delay", duration="10m"), build_message_node("remind", "Reminder")
)
MENU = build_linear_flow(
    build_input_node(
        "topic", "Which topic?", options=[{"label": "Billing"}, {"label": "Delivery"}]
    ),
    build_message_node("end", "Noted"),
)


@pytest.fixture
async def chat(zf):
    chat = await Chat.connect(zf)
    await chat.say("Hi")
    return chat


async def post_conversation_action(zf, chat, action, address="DU1"):
    await zf.ws.post(f"/conversations/{chat.conversation_id(address)}/{action}")


@pytest.mark.parametrize("paused", [False, True])
async def test_start_is_rejected_between_take_over_and_release(zf, chat, paused):
    """While paused, both signals stay in the inbox, but take effect once the API responds."""
    path = f"/flows/{(await publish_flow(zf.ws, SURVEY))['id']}/sessions"
    if paused:
        await zf.ws.post("/pause")
    await post_conversation_action(zf, chat, "take-over")
    await zf.settle()
    for endpoint, body in ((path, {}), ("/flow-events", {"name": "due"})):
        with pytest.raises(ApiError, match=r"409.*taken_over"):
            await zf.ws.post(endpoint, contact_id=chat.contact_id(), **body)
    assert (await list_flow_sessions(zf), chat.fake.texts()) == ([], [])

    await post_conversation_action(zf, chat, "release")
    await zf.ws.post(path, contact_id=chat.contact_id())
    if paused:
        await zf.ws.post("/resume")
    await zf.settle()
    await chat.say("Fine")
    assert chat.fake.texts() == ["How are you?", "Fine!"]


async def test_schedule_records_rejection_and_resumes_after_release(zf, chat):
    flow = await publish_flow(zf.ws, SURVEY)
    schedule = await zf.ws.post(
        "/schedules", cron="* * * * *", flow_id=flow["id"], contact_id=chat.contact_id()
    )
    await post_conversation_action(zf, chat, "take-over")
    await zf.advance(60)
    tick = (await zf.ws.get(f"/schedules/{schedule['id']}"))["last_tick"]
    assert (tick["outcome"], chat.fake.texts()) == ("refused", []) and "taken" in tick["error"]
    await post_conversation_action(zf, chat, "release")
    await zf.advance(60)
    assert chat.fake.texts() == ["How are you?"]


async def test_start_concurrent_with_take_over_on_another_node_is_cancelled(zf, chat, monkeypatch):
    flow = await publish_flow(zf.ws, SURVEY)
    await post_conversation_action(zf, chat, "take-over")
    monkeypatch.setattr(flow_sessions.inbox, "is_taken_over", lambda *_: False)
    await zf.ws.post(f"/flows/{flow['id']}/sessions", contact_id=chat.contact_id())
    [session] = await list_flow_sessions(zf)
    assert (session["status"], chat.fake.texts()) == ("cancelled", [])
    assert "taken" in str(await zf.ws.get(f"/flow-sessions/{session['id']}/steps"))


async def send_reply(zf, chat, text="This is Support."):
    await zf.ws.post(f"/conversations/{chat.conversation_id()}/messages", text=text, take_over=True)
    await zf.settle()


async def get_operator(zf, chat):
    return (await zf.ws.get(f"/conversations/{chat.conversation_id()}"))["taken_over_by"]


@pytest.mark.parametrize("take_over_seconds", [60, 3600])
async def test_take_over_keeps_sleeping_sessions_of_every_group_member(zf, take_over_seconds):
    (chat, _), group = await connect_flow_chat(zf, REMINDER), Address("C1")
    for author in ("U1", "U2"):
        await chat.say("Hi", author, address=group, direct=False, mentioned=True)
    await post_conversation_action(zf, chat, "take-over", group)
    await zf.advance(take_over_seconds)
    await chat.say("Anybody?", address=group, direct=False, mentioned=True)
    await zf.restart()
    assert chat.fake.texts() == []

    await post_conversation_action(zf, chat, "release", group)
    await zf.advance(10)
    assert chat.fake.texts() == (["Reminder"] * 2 if take_over_seconds > 600 else [])
    await zf.advance(600)
    assert chat.fake.texts() == ["Reminder"] * 2
    assert [session["status"] for session in await list_flow_sessions(zf)] == ["completed"] * 2


@pytest.mark.both_databases
async def test_button_press_during_take_over_is_recorded_by_label(zf):
    chat, _ = await connect_flow_chat(zf, MENU)
    await chat.say("Hi")
    await post_conversation_action(zf, chat, "take-over")
    assert await chat.press("Delivery") == []
    await post_conversation_action(zf, chat, "release")
    assert await chat.press("Billing") == []
    presses = [(message["text"], message["status"]) for message in (await chat.transcript())[-2:]]
    assert presses == [("Delivery", "accepted"), ("Billing", "ignored")]
    assert [session["status"] for session in await list_flow_sessions(zf)] == ["cancelled"]


@pytest.mark.parametrize("ends_by", ["release", "timeout"])
async def test_reply_takes_over_until_release_or_timeout(zf, ends_by):
    chat, _ = await connect_flow_chat(zf, MENU)
    await chat.say("Hi")
    await send_reply(zf, chat)
    assert await chat.say("Thanks, it is order 7") == await chat.press("Billing") == []
    await zf.advance(23 * 3600)
    await send_reply(zf, chat, "Found it.")
    await zf.advance(23 * 3600)
    assert await chat.say("Great") == [] and await get_operator(zf, chat)

    if ends_by == "release":
        await post_conversation_action(zf, chat, "release")
    await zf.advance(3601 if ends_by == "timeout" else 1)
    assert await get_operator(zf, chat) is None
    assert await chat.say("Hi again") == ["Which topic?"]


async def test_reply_does_not_limit_an_explicit_take_over(zf):
    chat, _ = await connect_flow_chat(zf, MENU)
    await chat.say("Hi")
    await post_conversation_action(zf, chat, "take-over")
    await send_reply(zf, chat)
    await zf.advance(25 * 3600)
    assert await chat.say("Hi again") == []


async def test_api_message_with_default_fields_leaves_the_question_open(zf):
    chat, _ = await connect_flow_chat(zf, MENU)
    await chat.say("Hi")
    await zf.ws.post(f"/conversations/{chat.conversation_id()}/messages", text="Order 7 shipped.")
    await zf.settle()
    assert await get_operator(zf, chat) is None
    assert await chat.press("Billing") == ["Noted"]


async def test_reminders_and_api_starts_continue_after_a_reply(zf):
    chat, _ = await connect_flow_chat(zf, REMINDER)
    await chat.say("Hi")
    await send_reply(zf, chat)
    await zf.advance(601)
    survey = await publish_flow(zf.ws, SURVEY, key="survey")
    await zf.ws.post(f"/flows/{survey['id']}/sessions", contact_id=chat.contact_id())
    await zf.settle()
    await chat.say("Fine")
    await chat.say("One more thing")
    await zf.advance(601)
    assert chat.fake.texts() == ["This is Support.", "Reminder", "How are you?", "Fine!"]


async def test_reply_during_a_handoff_does_not_take_over(zf):
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(build_node("operator", "handoff"), build_message_node("end", "Bye"))
    )
    await chat.say("Hi")
    await send_reply(zf, chat)
    assert await get_operator(zf, chat) is None
    assert [session["status"] for session in await list_flow_sessions(zf)] == ["handed_off"]
