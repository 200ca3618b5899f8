import pytest
import trio

from tests.support.crashing import crash_and_restart
from zupflow.core.chat.channels import Address, Author
from zupflow.core.chat.connections import DEFAULT_NOTICES
from zupflow.core.chat.routing import Dispatch
from zupflow.testing import Chat, Harness

THREAD = {"address": Address("C1", "1.0"), "direct": False}
ADA = Author("7", "Ada", "ada", "T1")
OUTSIDER = Author("U9", "Guest", "ada", "T2")
ROBOT = Author("B2", "Robot", team_id="T1", is_bot=True)


class AllAgentsHandler:
    """A handler that proposes all of its agents for every message."""

    kind = "eager"

    def __init__(self):
        self.agent_ids, self.seen = [], []

    async def decide(self, handler_input):
        self.seen.append([candidate.name for candidate in handler_input.candidates])
        if handler_input.message.text == "Hang":
            await trio.sleep_forever()
        return [Dispatch(agent_id) for agent_id in self.agent_ids * 2]


async def list_reasons(chat, address="DU1"):
    return [
        entry["reason"] for entry in await chat.transcript(address) if entry["role"] == "contact"
    ]


@pytest.mark.parametrize(
    ("rules", "author", "reason"),
    [
        ({}, ADA, None),
        ({"enabled": False}, ADA, "connection_disabled"),
        ({"blocked_senders": [7]}, ADA, "sender_blocked"),
        ({"blocked_senders": [" @ADA "], "allowed_senders": ["7"]}, ADA, "sender_blocked"),
        ({"allowed_senders": []}, ADA, "sender_not_allowed"),
        ({"allowed_senders": ["@Ada"]}, ADA, None),
        ({}, OUTSIDER, "external"),
        ({"allowed_senders": ["@ada"]}, OUTSIDER, "external"),
        ({"allowed_senders": ["U9"]}, OUTSIDER, None),
        ({"allow_external": True}, OUTSIDER, None),
        ({}, ROBOT, "bot"),
        ({"allow_bots": True}, ROBOT, None),
    ],
)
async def test_sender_rules_apply_regardless_of_the_handler(clock, rules, author, reason):
    async with Harness.start(message_handler=(handler := AllAgentsHandler())) as zf:
        agent = await zf.agent()
        handler.agent_ids = [agent["id"]]
        chat = await Chat.connect(zf, agent, **rules)
        assert await chat.say("Hi", author) == ([] if reason else ["You said: Hi"])
        assert await list_reasons(chat, f"D{author.id}") == [reason]
        assert len(handler.seen) == (0 if reason else 1)


async def test_handler_is_limited_to_agents_that_the_author_may_use(clock):
    async with Harness.start(message_handler=(handler := AllAgentsHandler())) as zf:
        agents = [await zf.agent(name=name) for name in ("Help", "Payroll", "Unconnected")]
        handler.agent_ids = [agent["id"] for agent in agents]
        chat = await Chat.connect(zf, *agents[:2], agent_senders={agents[1]["id"]: ["U2"]})
        assert len(await chat.say("Hi", "U1")) == 1
        assert len(await chat.say("Hi", "U2")) == 2
        assert handler.seen == [["Help"], ["Help", "Payroll"]]


@pytest.mark.crashes
async def test_handler_timeout_fails_only_one_message(clock):
    async with Harness.start(message_handler=(handler := AllAgentsHandler())) as zf:
        agent = await zf.agent()
        handler.agent_ids = [agent["id"]]
        chat = await Chat.connect(zf, agent)
        await chat.say("Hang")
        await chat.say("Hi")
        await zf.advance(11)
        assert chat.fake.texts() == [DEFAULT_NOTICES["failed"], "You said: Hi"]
        assert await list_reasons(chat) == ["handler_failed", None]


async def test_channel_replies_go_only_to_mentions_and_follow_ups(chat):
    assert await chat.say("Chatter", **THREAD) == []
    assert await chat.say("/reset", follow_up=True, **THREAD) == []
    assert await chat.say("More", follow_up=True, **THREAD) == []
    assert await chat.say("Help", mentioned=True, **THREAD) == ["You said: Help"]
    assert await chat.say("And?", "U2", follow_up=True, **THREAD) == ["You said: And?"]
    assert {post.address for post in chat.fake.posts} == {THREAD["address"]}
    assert await list_reasons(chat, THREAD["address"]) == ["not_addressed"] * 3 + [None] * 2


async def test_addressed_agent_stays_selected_for_the_conversation(zf):
    general, billing = await zf.agent(name="General"), await zf.agent(name="Billing")
    chat = await Chat.connect(zf, general, billing)
    for text in ("Hi", "billing: my invoice", "It is wrong", "@General thanks"):
        await chat.say(text)
    answered = [run["agent_id"] for run in (await zf.ws.get("/runs"))["data"]][::-1]
    assert answered == [general["id"], billing["id"], billing["id"], general["id"]]


async def test_bot_loop_is_stopped_until_a_user_message_or_inactivity(zf):
    chat = await Chat.connect(zf, await zf.agent(), allow_bots=True)

    async def answered(author, times):
        return sum(
            [len(await chat.say("Hi", author, mentioned=True, **THREAD)) for _ in range(times)]
        )

    assert await answered(ROBOT, 8) == 5
    assert await answered("U1", 1) == 1
    assert await answered(ROBOT, 8) == 5
    await zf.advance(601)
    assert await answered(ROBOT, 1) == 1
    assert (await list_reasons(chat, THREAD["address"])).count("loop") == 6


async def test_rate_limited_contact_gets_one_notice_and_starts_no_run(zf):
    chat = await Chat.connect(zf, await zf.agent(), messages_per_minute=2, messages_per_day=3)
    for text in "abcde":
        await chat.say(text)
    assert chat.fake.texts() == ["You said: a", "You said: b", DEFAULT_NOTICES["slow_down"]]
    assert await chat.say("Elsewhere", mentioned=True, **THREAD) == []
    assert await chat.say("Hi", "U2") == ["You said: Hi"]

    await crash_and_restart(zf)
    await zf.advance(61)
    assert await chat.say("f") == ["You said: f"]
    assert await chat.say("g") == [DEFAULT_NOTICES["slow_down"]]
    await zf.advance(days=1)
    assert await chat.say("h") == ["You said: h"]
    assert (await list_reasons(chat)).count("rate_limited") == 4


async def test_cancel_works_past_the_rate_limit(zf, gate):
    chat = await Chat.connect(zf, await zf.agent(), messages_per_minute=1)
    await chat.say("Stuck")
    assert await chat.say("/cancel") == ["Cancelled."]
    assert await chat.say("/cancel") == []


async def test_waiting_queue_is_bounded(chat, gate):
    assert await chat.say("x" * 100_001) == [DEFAULT_NOTICES["too_long"]]
    for _ in range(6):
        await chat.say("x" * 100_000)
    assert await list_reasons(chat) == ["too_long", *[None] * 5, "too_many_waiting"]


async def test_banned_contact_is_not_answered(zf, chat):
    await chat.say("Hi")
    await zf.ws.patch(f"/contacts/{chat.contact_id()}", banned=True)
    assert await chat.say("Hi") == await chat.say("/reset") == []
