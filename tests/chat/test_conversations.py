from random import Random

import pytest
import trio

from tests.support.crashing import crash_and_restart
from tests.support.runs import list_prompt_texts
from zupflow.core.chat.channels import Address, Attachment
from zupflow.core.chat.connections import DEFAULT_NOTICES
from zupflow.ports.models import ProviderError
from zupflow.services.chat.router import ConversationRouter
from zupflow.testing import Chat

GROUP = {"address": Address("C1", "1.0"), "direct": False}


async def list_runs(zf):
    return (await zf.ws.get("/runs", limit=200))["data"][::-1]


async def test_conversation_has_session_history_transcript_and_contact(zf, chat):
    assert await chat.say("One") == ["You said: One"]
    await crash_and_restart(zf)
    assert await chat.say("Two") == ["You said: Two"]

    assert list_prompt_texts(zf) == ["One", "You said: One", "Two"]
    roles_and_statuses = [(entry["role"], entry["status"]) for entry in await chat.transcript()]
    assert roles_and_statuses == [("contact", "accepted"), ("agent", "sent")] * 2
    assert {run["user"] for run in await list_runs(zf)} == {chat.contact_id()}


async def test_contacts_in_a_group_have_separate_sessions(zf, chat):
    await chat.say("My secret", "U1", mentioned=True, **GROUP)
    await chat.say("Hello", "U2", mentioned=True, **GROUP)
    assert list_prompt_texts(zf) == ["Hello"]
    await chat.say("In private", "U1")
    assert list_prompt_texts(zf) == ["In private"]


async def test_burst_during_a_run_becomes_the_next_single_turn(zf, chat, gate):
    for text in ("One", "Two", "Three"):
        assert await chat.say(text) == []
    gate.set()
    await zf.settle()
    assert chat.fake.texts() == ["You said: One", "You said: Two\nThree"]


async def test_long_wait_sends_one_busy_notice(zf, chat, gate):
    await chat.say("One")
    await zf.advance(20)
    await chat.say("Two")
    await zf.advance(9)
    assert chat.fake.texts() == []
    await zf.advance(2)
    await chat.say("Three")
    await zf.advance(30)
    assert chat.fake.texts() == [DEFAULT_NOTICES["busy"]]


async def test_group_participants_do_not_block_each_other(zf, chat):
    async def answer(turn):
        if turn.messages[-1].text == "Slow":
            await trio.sleep_forever()
        return "Done"

    zf.model.script(answer)
    await chat.say("Slow", "U1", mentioned=True, **GROUP)
    assert await chat.say("Quick", "U2", mentioned=True, **GROUP) == ["Done"]
    assert await chat.say("/cancel", "U2", **GROUP) == [DEFAULT_NOTICES["nothing_to_cancel"]]
    assert [run["status"] for run in await list_runs(zf)] == ["running", "completed"]


@pytest.mark.parametrize("command", ["/cancel", "/CANCEL", " /Cancel please"])
async def test_cancel_command_stops_the_run_before_waiting_messages(zf, chat, gate, command):
    await chat.say("Stuck")
    await chat.say("Next")
    assert await chat.say(command) == ["Cancelled."]
    gate.set()
    await zf.settle()
    assert chat.fake.texts() == ["Cancelled.", "You said: Next"]
    assert [run["status"] for run in await list_runs(zf)] == ["cancelled", "completed"]


async def test_reset_command_stops_the_run_and_clears_the_session(zf, chat, gate):
    await chat.say("Stuck")
    assert await chat.say("/reset") == [DEFAULT_NOTICES["reset"]]
    gate.set()
    await chat.say("Fresh")
    assert list_prompt_texts(zf) == ["Fresh"]
    assert await chat.say("/resets") == ["You said: /resets"]


async def test_every_run_outcome_sends_a_message(zf, chat, gate):
    await chat.say("Hi")
    await zf.ws.post(f"/runs/{(await list_runs(zf))[0]['id']}/cancel")
    await zf.settle()
    assert chat.fake.texts() == ["Cancelled."]
    zf.model.script(ProviderError("key_refused", "Details that are not for contacts."))
    assert await chat.say("Hi") == [DEFAULT_NOTICES["failed"]]
    zf.model.script(" ")
    assert await chat.say("Hi") == [DEFAULT_NOTICES["no_answer"]]


async def test_notices_can_be_overridden_or_disabled(zf):
    notices = {"reset": "Von vorn.", "nothing_to_cancel": ""}
    chat = await Chat.connect(zf, await zf.agent(), notices=notices)
    assert await chat.say("/reset") == ["Von vorn."]
    assert await chat.say("/cancel") == []


async def test_album_is_one_turn(zf, chat):
    photo = {"attachments": (Attachment("photo"),), "album": "a"}
    await chat.say("Look", **photo)
    await zf.advance(0.5)
    await chat.say("", **photo)
    await zf.advance(1.1)
    assert chat.fake.texts() == ["You said: Look\n[Attached photo]\n[Attached photo]"]


async def test_queued_message_does_not_reach_a_removed_agent(zf, gate):
    agent = await zf.agent()
    chat = await Chat.connect(zf, agent)
    await chat.say("One")
    await chat.say("Two")
    await zf.ws.patch(f"/connections/{chat.id}", agent_ids=[])
    gate.set()
    await zf.settle()
    assert chat.fake.texts() == ["You said: One", DEFAULT_NOTICES["no_answer"]]


async def test_remaining_agents_reply_after_one_is_deleted(zf):
    first, second = await zf.agent(), await zf.agent()
    chat = await Chat.connect(zf, first, second)
    await zf.org.delete(f"/agents/{first['id']}")
    assert await chat.say("Hi") == ["You said: Hi"]
    await zf.ws.patch(f"/connections/{chat.id}", name="Still editable")


async def test_pause_defers_messages_without_loss(zf, chat):
    await zf.ws.post("/pause")
    assert await chat.say("One") == await chat.say("/reset") == []
    await zf.ws.post("/resume")
    await zf.advance(1)
    assert chat.fake.texts() == [DEFAULT_NOTICES["reset"], "You said: One"]


async def test_idle_conversation_has_no_task_and_no_job(zf, chat):
    await chat.say("Hi")
    await zf.advance(30)
    assert not any(zf.node.actors.supervisor.count_active_jobs().values())
    sql = "SELECT kind FROM jobs WHERE kind IN ('conversation', 'connection')"
    assert await zf.node.database.read(lambda tx: tx.fetch_all(sql), None) == []


@pytest.mark.sqlite
async def test_message_cost_is_independent_of_history_size(zf):
    chat = await Chat.connect(zf, await zf.agent(), messages_per_minute=1000)

    async def count_instructions():
        ticks, connections = [], (zf.node.database._reader, zf.node.database._writer)
        await zf.advance(10)
        for connection in connections:
            connection.set_progress_handler(lambda: ticks.append(1), 10)
        assert await chat.say("/reset") == [DEFAULT_NOTICES["reset"]]
        for connection in connections:
            connection.set_progress_handler(None, 0)
        return len(ticks)

    await chat.say("/reset")
    young = await count_instructions()
    await zf.node.shut_down()
    for number in range(600):  # One long conversation, among many idle ones.
        message = chat.fake.message("/reset", f"U{number}" if number % 2 else "U1")
        await zf.services.stores.inbox.accept_deliveries(zf.scope, chat.id, [message])
    await crash_and_restart(zf)
    await chat.say("/reset")
    assert await count_instructions() < young * 1.2


async def test_contact_in_concurrent_threads_gets_a_reply_in_each(zf, chat):
    async with trio.open_nursery() as nursery:
        for number in range(40):
            thread_fields = {
                "address": Address("C1", str(number)),
                "direct": False,
                "mentioned": True,
            }
            nursery.start_soon(chat.deliver, chat.fake.message(str(number), **thread_fields))
    await zf.settle()
    assert sorted(chat.fake.texts()) == sorted(f"You said: {number}" for number in range(40))
    assert (await zf.ws.get(f"/contacts/{chat.contact_id()}"))["recent"]["in_day"] == 40


@pytest.mark.crashes
async def test_repeatedly_failing_message_is_skipped_without_affecting_others(
    zf, chat, monkeypatch
):
    route = ConversationRouter._route_message

    async def route_or_fail(router, context, entry):
        assert entry.said.text != "Poison"
        await route(router, context, entry)

    monkeypatch.setattr(ConversationRouter, "_route_message", route_or_fail)
    await chat.say("Poison")
    await chat.say("Fine")
    await zf.advance(60)
    assert chat.fake.texts() == [DEFAULT_NOTICES["failed"], "You said: Fine"]
    assert (await chat.transcript())[0]["status"] == "failed"


@pytest.mark.parametrize("seed", range(3))
async def test_messages_are_handled_once_and_in_order_across_crashes(zf, chat, seed):
    random, sent, delivered = Random(seed), {f"U{n}": [] for n in range(4)}, []
    for number in range(40):
        author = random.choice(list(sent))
        sent[author].append(str(number))
        delivered.append(chat.fake.message(str(number), author))
        await chat.deliver(delivered[-1])
        if random.random() < 0.3:
            await chat.deliver(random.choice(delivered))
        for _ in range(random.randrange(25)):
            await trio.lowlevel.checkpoint()
        if random.random() < 0.15:
            await zf.restart()
    await zf.advance(60)
    for author, texts in sent.items():
        answers = [
            text for text in chat.fake.texts(f"D{author}") if text != DEFAULT_NOTICES["busy"]
        ]
        assert " ".join(answers).replace("You said: ", "").split() == texts
