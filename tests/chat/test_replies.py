from itertools import pairwise

import pytest
import trio

from tests.support.crashing import crash_and_restart
from zupflow.core.chat.channels import (
    Address,
    Author,
    Blocked,
    ChannelError,
    ChannelLimits,
    Unsupported,
)
from zupflow.core.errors import UnavailableError
from zupflow.testing import Chat


async def get_last_status(chat, address="DU1"):
    return (await chat.transcript(address))[-1]["status"]


async def test_long_reply_is_split_rate_limited_and_resumed_after_a_crash(zf, chat):
    chat.fake.limits = ChannelLimits(text_length=10, chat_interval=1)
    zf.model.script("aaaaaaaa bbbbbbbb cccccccc dddddddd")
    await chat.say("Hi")
    await zf.advance(1.5)
    assert await get_last_status(chat) == "pending"
    assert chat.fake.posts[1].at - chat.fake.posts[0].at == pytest.approx(1)
    await crash_and_restart(zf)
    await zf.advance(5)
    assert [text.strip()[0] for text in chat.fake.texts()] == list("abcd")
    assert await get_last_status(chat) == "sent"


async def test_posts_per_second_limit_is_respected(zf, chat):
    chat.fake.limits = ChannelLimits(text_length=4000, posts_per_second=5)
    for number in range(18):
        await chat.say("Hi", f"U{number}")
    await zf.advance(4)
    times = [post.at for post in chat.fake.posts]
    assert len(times) == 18
    assert all(later - earlier > 0.999 for earlier, later in zip(times, times[5:], strict=False))


async def test_threads_of_one_channel_share_its_rate_limit(zf, chat):
    chat.fake.limits = ChannelLimits(text_length=4000, group_interval=3)
    for thread in "123":
        await chat.say(thread, address=Address("C1", thread), direct=False, mentioned=True)
    await zf.advance(10)
    assert [round(b.at - a.at) for a, b in pairwise(chat.fake.posts)] == [3, 3]


async def test_rate_limited_chat_keeps_order_and_blocks_no_other_chat(zf, chat):
    chat.fake.fail(ChannelError("rate_limited", retry_after=30))
    await chat.say("One")
    await chat.say("Two")
    assert await chat.say("Hi", "U2") == ["You said: Hi"]
    await zf.advance(29)
    assert chat.fake.texts("DU1") == []
    await zf.advance(2)
    assert chat.fake.texts("DU1") == ["You said: One", "You said: Two"]


@pytest.mark.parametrize(
    ("provider", "posted", "copies"),
    [("slack", True, 1), ("slack", False, 1), ("telegram", True, 2), ("telegram", False, 1)],
)
async def test_post_with_lost_response_is_looked_up_if_the_provider_supports_it(
    zf, provider, posted, copies
):
    chat = await Chat.connect(zf, await zf.agent(), provider=provider)
    chat.fake.fail(ChannelError("lost"), posted=posted)
    await chat.say("Hi")
    await zf.advance(10)
    assert chat.fake.texts() == ["You said: Hi"] * copies


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("failing", ["get_backlog", "save_progress", "finish_message"])
async def test_short_database_outage_duplicates_no_reply(zf, monkeypatch, failing, committed):
    chat = await Chat.connect(zf, await zf.agent(), provider="telegram")
    chat.fake.limits = ChannelLimits(text_length=10)
    zf.model.script("aaaaaaaa bbbbbbbb")
    store, post = zf.services.stores.outgoing, chat.fake.post
    working = getattr(store, failing)

    async def post_with_slow_response(*args):
        post_id = await post(*args)
        await trio.sleep(1)
        return post_id

    async def raise_unavailable(*args):
        if trio.current_time() >= back_at:
            return await working(*args)
        if committed:
            await working(*args)
        raise UnavailableError("The database is away.")

    monkeypatch.setattr(chat.fake, "post", post_with_slow_response)
    await chat.say("Hi", "U1")
    await zf.advance(0.5)
    back_at = trio.current_time() + 4
    monkeypatch.setattr(store, failing, raise_unavailable)
    await chat.say("Hi", "U2")
    await zf.advance(15)
    for address in "DU1", "DU2":
        assert [text[0] for text in chat.fake.texts(address)] == ["a", "b"]
        assert await get_last_status(chat, address) == "sent"


async def test_crash_during_a_post_does_not_duplicate_it(zf, chat, monkeypatch):
    post = chat.fake.post

    async def post_without_response(*args):
        await post(*args)
        await trio.sleep_forever()

    with monkeypatch.context() as patch:
        patch.setattr(chat.fake, "post", post_without_response)
        await chat.say("Hi")
    await crash_and_restart(zf)
    assert (chat.fake.texts(), await get_last_status(chat)) == (["You said: Hi"], "sent")


async def test_unverified_resends_are_bounded(zf):
    chat = await Chat.connect(zf, await zf.agent(), provider="telegram")
    for _ in range(20):
        chat.fake.fail(ChannelError("lost"), posted=True)
    await chat.say("Hi")
    await zf.advance(600)
    assert (len(chat.fake.posts), await get_last_status(chat)) == (9, "failed")


async def test_rejected_reply_is_marked_failed_and_does_not_block_the_queue(chat):
    chat.fake.fail(ChannelError("rejected", "The provider did not like it."))
    await chat.say("One")
    assert (await chat.transcript())[-1]["reason"] == "The provider did not like it."
    assert await chat.say("Two") == ["You said: Two"]


@pytest.mark.crashes
async def test_render_failure_does_not_block_the_queue(chat, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(chat.fake, "render", None)
        await chat.say("One")
    assert await get_last_status(chat) == "failed"
    assert await chat.say("Two") == ["You said: Two"]


async def test_reply_is_resent_to_a_migrated_chat(zf, chat):
    chat.fake.fail(ChannelError("migrated", new_chat_id="C2"))
    await chat.say("Hi")
    await zf.advance(5)
    assert chat.fake.texts("C2") == ["You said: Hi"]


@pytest.mark.both_databases
async def test_contact_is_marked_blocked_until_unblocked(zf, chat):
    async def status():
        return (await zf.ws.get(f"/contacts/{chat.contact_id()}"))["status"]

    chat.fake.blocked.add("DU1")
    await chat.say("One")
    assert (await status(), await get_last_status(chat)) == ("blocked", "failed")
    chat.fake.blocked.clear()
    assert await chat.say("Two") == ["You said: Two"]
    assert await status() == "active"

    await chat.send(Blocked(key="b", address=Address("DU1"), author=Author("U1")))
    await zf.ws.post(f"/conversations/{chat.conversation_id()}/messages", text="Hello?")
    await zf.settle()
    assert (await status(), await get_last_status(chat)) == ("blocked", "failed")
    assert chat.fake.texts() == ["You said: Two"]


@pytest.mark.parametrize(("hours", "sent"), [(23, ["You said: Hi"]), (25, [])])
async def test_replies_wait_a_day_for_a_revoked_token_to_be_replaced(zf, chat, hours, sent):
    chat.fake.revoked.add(chat.token)
    await chat.say("Hi")
    assert (await zf.ws.get(f"/connections/{chat.id}"))["status"] == "revoked"
    await zf.advance(hours=hours)
    renewed = await zf.ws.patch(f"/connections/{chat.id}", credentials={"bot_token": "new"})
    await zf.settle()
    assert (renewed["status"], chat.fake.texts()) == ("active", sent)
    assert await get_last_status(chat) == ("sent" if sent else "failed")


async def test_typing_indicator_is_shown_while_a_run_is_active(zf, chat, gate):
    chat.fake.limits = ChannelLimits(text_length=4000, working_seconds=5)
    await chat.say("Hi")
    await zf.advance(10)
    assert chat.fake.working == [(Address("DU1"), True)] * 3
    gate.set()
    await zf.advance(60)
    assert chat.fake.working[3:] == [(Address("DU1"), False)]


async def test_slow_reply_gets_a_reaction_without_typing_indicator_support(zf, chat, gate):
    reactions = []

    async def raise_unsupported(*args):
        raise Unsupported

    async def react(token, address, message_id, emoji):
        reactions.append((message_id, emoji))

    chat.fake.show_working, chat.fake.react = raise_unsupported, react
    await chat.say("Slow", id="slow")
    await zf.advance(30)
    gate.set()
    await chat.say("Quick")
    await zf.advance(30)
    assert reactions == [("slow", "👀")]


async def test_pause_defers_a_reply_that_is_being_retried(zf, chat):
    chat.fake.fail(ChannelError("rate_limited", retry_after=30))
    await chat.say("Hi")
    await zf.ws.post("/pause")
    await zf.advance(120)
    assert chat.fake.texts() == []
    await zf.ws.post("/resume")
    await zf.advance(1)
    assert chat.fake.texts() == ["You said: Hi"]
