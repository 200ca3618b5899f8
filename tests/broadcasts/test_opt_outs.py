import pytest

from tests.support.broadcasts import get_outcome, get_progress, start_broadcast, start_rate_limited
from tests.support.chats import GROUP
from tests.support.flows import (
    build_linear_flow,
    build_message_node,
    connect_flow_chat,
)
from zupflow.core.chat.channels import Address, Author, Blocked, OptOut
from zupflow.core.chat.connections import DEFAULT_NOTICES

SOURCE = {"key": "event", "address": Address("DU1"), "author": Author("U1")}


async def is_opted_out(chat):
    return (await chat.zf.ws.get(f"/contacts/{chat.contact_id()}"))["opted_out"]


@pytest.mark.parametrize(
    "signal", ["command", "sentence", "group", "keyword", "provider", "block", "api"]
)
async def test_opt_out_stops_a_message_that_is_already_in_the_outbox(zf, chat, signal):
    path = await start_rate_limited(chat)
    match signal:
        case "command":
            assert await chat.say("/STOP please") == [DEFAULT_NOTICES["opted_out"]]
        case "sentence":
            await chat.say("/stop.")
        case "group":
            await chat.say("/stop", **GROUP)
        case "keyword":
            await chat.say("Stop!")
        case "provider":
            await chat.send(OptOut(**SOURCE, opted_out=True))
        case "block":
            await chat.send(Blocked(**SOURCE))
        case "api":
            await zf.ws.patch(f"/contacts/{chat.contact_id()}", opted_out=True)
    await zf.advance(100)
    assert "News" not in chat.fake.texts("DU1")
    reason = "blocked" if signal == "block" else "opted_out"
    assert await get_outcome(chat, path) == ("skipped", reason)
    assert await get_progress(zf, path) == ("completed", {"sent": 2, "skipped": 1})


async def test_opted_out_contact_gets_replies_and_opts_in_with_start(zf, chat):
    assert await chat.say("stop") == ["You said: stop"]  # No broadcast has preceded it.
    await chat.say("/stop")
    assert await chat.say("Hi") == ["You said: Hi"]
    assert await chat.say("/start order_17") == ["You said: /start order_17"]  # a deep link
    assert await is_opted_out(chat)
    assert await chat.say("/start") == [DEFAULT_NOTICES["opted_in"], "You said: /start"]
    assert await get_outcome(chat, await start_broadcast(chat, text="News")) == ("sent", None)


async def test_stop_is_recorded_during_a_take_over_and_on_a_disabled_connection(zf, chat):
    await zf.ws.post(f"/conversations/{chat.conversation_id()}/take-over")
    await zf.ws.patch(f"/connections/{chat.id}", enabled=False)
    assert await chat.say("/stop") == []
    assert await is_opted_out(chat)


async def test_flow_with_a_stop_command_still_receives_it(zf):
    flow = build_linear_flow(build_message_node("bye", "Bye"), triggers={"commands": ["stop"]})
    chat, _ = await connect_flow_chat(zf, flow)
    assert await chat.say("/stop") == ["Bye"]
    assert await is_opted_out(chat)


async def test_block_found_by_a_post_excludes_the_contact_from_the_next_broadcast(zf, chat):
    chat.fake.blocked.add("DU1")
    first, second = [await start_broadcast(chat, text="News") for _ in range(2)]
    assert await get_outcome(chat, first) == ("failed", "send_failed")
    assert await get_outcome(chat, second) == ("skipped", "blocked")
