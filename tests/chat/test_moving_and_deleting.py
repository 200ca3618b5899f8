import pytest

from tests.support.chats import GROUP, TABLES, list_field_values, select_rows
from tests.support.crashing import crash_and_restart
from zupflow.core.chat.channels import Address, ChannelError, Migrated
from zupflow.testing import ApiError, Chat

pytestmark = pytest.mark.both_databases

OLD, NEW = ({"address": Address(chat), "direct": False, "mentioned": True} for chat in ("-1", "-2"))
MOVED = Migrated(key="moved", chat_id="-1", new_chat_id="-2")
ASKING = {
    "start": "ask",
    "nodes": [
        {"id": "ask", "type": "input", "version": 1, "config": {"prompt": "Name?", "variable": "n"}}
    ],
    "edges": [],
}


@pytest.fixture
async def telegram(zf):
    return await Chat.connect(zf, await zf.agent(), provider="telegram")


async def test_group_migration_keeps_the_conversation(zf, telegram, gate):
    await telegram.say("One", **OLD)
    for _ in range(2):
        await telegram.send(MOVED)
    await telegram.say("Two", **NEW)
    gate.set()
    await zf.advance(5)
    assert telegram.fake.texts("-2") == ["You said: One", "You said: Two"]
    assert zf.model.turns[-1].messages[0].text == "One"
    assert await list_field_values(zf.ws, "/conversations", "id") == [
        telegram.conversation_id("-1")
    ]


async def test_group_title_is_updated_and_survives_migration(zf, telegram):
    await telegram.say("One", chat_title="Crew", **OLD)
    assert await list_field_values(zf.ws, "/conversations", "title") == ["Crew"]
    await telegram.say("Two", chat_title="Night crew", **OLD)
    await telegram.send(MOVED)
    assert await list_field_values(zf.ws, "/conversations", "title") == ["Night crew"]


async def test_migration_reported_by_a_post_error_is_applied(zf, telegram):
    telegram.fake.fail(ChannelError("migrated", new_chat_id="-2"))
    for _ in range(3):
        telegram.fake.fail(ChannelError("rate_limited", retry_after=100))
    await telegram.say("One", **OLD)
    await zf.advance(5)
    await crash_and_restart(zf)
    await zf.advance(400)
    await telegram.say("Two", **NEW)
    assert telegram.fake.texts("-2") == ["You said: One", "You said: Two"]
    assert len(await telegram.transcript("-1")) == 4


async def test_group_migrated_before_any_message_uses_the_new_chat_id(zf, telegram):
    await telegram.send(MOVED)
    await telegram.say("Hi", **NEW)
    assert telegram.fake.texts("-2") == ["You said: Hi"]


async def test_deleting_a_conversation_erases_only_that_conversation(zf, chat, monkeypatch):
    monkeypatch.setattr("zupflow.adapters.sql.chat.chat_erasure._ROW_BATCH_SIZE", 2)
    for author in ("U1", "U2", "U1", "U1"):
        await chat.say("Private", author, **GROUP)
    await chat.say("Stays")
    path = f"/conversations/{chat.conversation_id(GROUP['address'])}"

    await zf.ws.delete(path)
    await crash_and_restart(zf)

    for table in (*TABLES, "run_events"):
        assert "Private" not in str(await select_rows(zf, table))
    with pytest.raises(ApiError, match="404"):
        await zf.ws.delete(path)
    assert await list_field_values(zf.ws, "/runs", "summary") == ["Stays"]
    assert (
        len(await chat.transcript()),
        len(await list_field_values(zf.ws, "/contacts", "id")),
    ) == (2, 2)
    await chat.say("Back", **GROUP)
    assert [message.text for message in zf.model.turns[-1].messages] == ["Back"]


async def test_deleting_a_conversation_cancels_its_run_and_queued_messages(zf, chat, gate):
    await chat.say("One")
    await chat.say("Two")
    await zf.ws.delete(f"/conversations/{chat.conversation_id()}")
    await zf.settle()
    gate.set()
    await zf.advance(60)
    assert (chat.fake.posts, await select_rows(zf, "runs"), await select_rows(zf, "messages")) == (
        [],
        [],
        [],
    )
    assert await list_field_values(zf.ws, "/contacts", "conversation_id") == [None]


async def test_deleting_a_conversation_erases_its_flow_sessions_only(zf):
    flow = await zf.ws.post("/flows", key="ask", definition=ASKING)
    await zf.ws.post(f"/flows/{flow['id']}/publish")
    chat = await Chat.connect(zf, default_flow_id=flow["id"])
    assert await chat.say("Hi") + await chat.say("Hi", **GROUP) == ["Name?"] * 2
    await zf.ws.delete(f"/conversations/{chat.conversation_id()}")
    await zf.settle()
    left = await list_field_values(zf.ws, "/flow-sessions", "conversation_id")
    assert left == [chat.conversation_id(GROUP["address"])]
    assert await chat.say("Ada") == ["Name?"]


@pytest.mark.parametrize("what", ["conversation", "contact"])
async def test_queued_reply_is_not_sent_after_erasure(zf, telegram, what):
    telegram.fake.fail(ChannelError("rate_limited", retry_after=30))
    await telegram.say("Hi")
    await zf.ws.delete(f"/{what}s/{getattr(telegram, f'{what}_id')()}")
    await zf.advance(60)
    assert telegram.fake.posts == []
