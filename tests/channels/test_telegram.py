import json
from random import Random

import pytest
import trio

from tests.support.damage import corrupt_json
from tests.support.loopback import LOOPBACK_ALLOWLIST, read_request, serve_raw
from tests.support.telegram import BOT, TOKEN, FakeTelegramApi, create_rejection
from zupflow.adapters.channels.telegram.provider import TelegramChannelProvider
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.core.chat.channels import (
    Address,
    Author,
    Bot,
    Button,
    ChannelError,
    Ignored,
    InboundDelivery,
    Media,
    Migrated,
    OutgoingMessage,
    Part,
)
from zupflow.core.formats import json_codec

ME, CHAT, GROUP = Bot(str(BOT["id"]), "zup_bot"), Address("1"), -1001234567890123
HELLO = Part("out.0", "Hello", "Hello")


def create_provider(url, allow=LOOPBACK_ALLOWLIST):
    return TelegramChannelProvider(SafeHttpClient(allow), url)


def parse_update(update):
    return create_provider("").read(json.dumps(update).encode(), ME)


async def catch_channel_error(call):
    with pytest.raises(ChannelError) as raised:
        await call
    return raised.value


@pytest.fixture
async def tg():
    async with FakeTelegramApi.serve() as service:
        service.provider = create_provider(service.url + "/")
        yield service


@pytest.mark.parametrize(
    ("typed", "text", "mentioned"),
    [
        ("hello all", "hello all", False),
        ("@ZUP_bot, hello", "hello", True),
        ("ask @zup_bot please", "ask @zup_bot please", True),
        ("ask @zup_bot2 or me@zup_bot", "ask @zup_bot2 or me@zup_bot", False),
        ("/Reset@Zup_Bot now", "/Reset now", True),
        ("@zup_bot /cancel", "/cancel", True),
        ("/etc/hosts is wrong", "/etc/hosts is wrong", False),
    ],
)
def test_group_message_reports_whether_it_mentions_the_bot(typed, text, mentioned):
    message = parse_update(FakeTelegramApi().message(typed, chat=GROUP))
    assert (message.text, message.mentioned, message.direct) == (text, mentioned, False)
    assert (message.address, message.chat_title) == (Address(str(GROUP)), "Crew")
    assert message.author == Author("1", "User 1", "user1", language="en")


def test_only_a_topic_is_a_thread_and_a_reply_is_a_mention():
    tg = FakeTelegramApi()
    quoted = tg.message("Earlier", chat=GROUP)["message"] | {"from": BOT}
    reply = parse_update(
        tg.message("Why?", chat=GROUP, message_thread_id=5, reply_to_message=quoted)
    )
    assert (reply.address.thread_id, reply.mentioned) == ("", True)
    topic = parse_update(tg.message("Hi", chat=GROUP, message_thread_id=5, is_topic_message=True))
    assert (topic.address.thread_id, topic.mentioned) == ("5", False)


def test_attachments_and_hidden_links_become_text():
    tg, file = FakeTelegramApi(), {"file_id": "f", "file_unique_id": "u", "file_name": "bill.pdf"}
    link = {"type": "text_link", "offset": 3, "length": 4, "url": "https://e.co"}
    fields = {"caption": "😀 this one", "caption_entities": [link], "media_group_id": "9"}
    message = parse_update(tg.message(None, document=file, **fields))
    assert message.noted_text == "😀 this (https://e.co) one\n[Attached document: bill.pdf]"
    assert message.album == "9"
    location = parse_update(tg.message(None, location={"latitude": 1.5, "longitude": 2.5}))
    assert location.noted_text == "[Attached location: 1.5 2.5]"


def test_chat_changes_are_parsed_and_other_updates_are_ignored():
    tg = FakeTelegramApi()
    assert [parse_update(tg.block(1, blocked)).blocked for blocked in (True, False)] == [
        True,
        False,
    ]
    moved = parse_update(tg.message(None, chat=-5, migrate_to_chat_id=GROUP))
    assert moved == Migrated(key=moved.key, chat_id="-5", new_chat_id=str(GROUP))
    arrived = parse_update(tg.message(None, chat=GROUP, migrate_from_chat_id=-5))
    assert arrived == Migrated(key=arrived.key, chat_id="-5", new_chat_id=str(GROUP))
    for update in (
        tg.message("/reset@other_bot", chat=GROUP),
        tg.message(None, chat=GROUP, new_chat_title="Ours"),
        tg.update(edited_message=tg.message("Oops")["message"]),
        {"update_id": 1, "a_kind_of_the_future": {}},
    ):
        assert isinstance(parse_update(update), Ignored)


def test_fuzzed_deliveries_parse_to_storable_text():
    tg, random = FakeTelegramApi(), Random(2)
    link = {"type": "text_link", "offset": 0, "length": 1, "url": "https://e.co"}
    query = {"id": "1", "from": tg.user(1), "message": tg.message("x")["message"], "data": "d"}
    samples = [
        tg.message("😀 /a", entities=[link]),
        tg.block(),
        {"update_id": 1, "callback_query": query},
    ]
    for _ in range(1500):
        delivery = parse_update(corrupt_json(random.choice(samples), random))
        stored = json_codec.encode(delivery).encode()
        assert json_codec.decode(stored, InboundDelivery) == delivery


async def test_rejected_markup_and_media_are_resent_as_plain_text(tg):
    await tg.provider.post(TOKEN, CHAT, Part("out.0", "<b>Oops", "Oops", (Button("OK", "ok"),)))
    assert (tg.texts(), tg.posts[0].buttons) == (["Oops"], {"OK": "ok"})
    (part,) = tg.provider.render(
        OutgoingMessage("out", "*Look*", media=Media("image", "https://e.co"))
    )
    await tg.provider.post(TOKEN, CHAT, part)
    assert (tg.posts[1].fields["photo"], tg.posts[1].text) == ("https://e.co", "Look")
    tg.refuse(create_rejection(400, "Bad Request: failed to get HTTP URL content"), "sendPhoto")
    await tg.provider.post(TOKEN, CHAT, part)
    assert tg.posts[2].text == "Look\nhttps://e.co"


async def test_migration_error_has_the_new_chat_id(tg):
    tg.migrated["-5"] = GROUP
    error = await catch_channel_error(tg.provider.post(TOKEN, Address("-5"), HELLO))
    assert (error.failure, error.new_chat_id) == ("migrated", str(GROUP))
    await tg.provider.post(TOKEN, Address(error.new_chat_id, "7"), HELLO)
    assert (tg.posts[0].chat, tg.posts[0].thread) == (str(GROUP), "7")


async def test_second_poller_causes_a_conflict_for_the_first(tg):
    async def first():
        assert (
            await catch_channel_error(tg.provider.poll(TOKEN, ME, "", 30))
        ).failure == "conflict"

    async with trio.open_nursery() as nursery:
        nursery.start_soon(first)
        await tg.until(lambda: tg.called("getUpdates"))
        await tg.provider.poll(TOKEN, ME, "", 0)


async def test_unparsable_update_does_not_block_polling(tg):
    await tg.deliver({"update_id": 5, "message": "nonsense"})
    polled = await tg.provider.poll(TOKEN, ME, "", 0)
    assert (polled.deliveries, polled.cursor) == ((Ignored("unreadable"),), "6")


async def test_token_accepts_the_bot_prefix_but_cannot_alter_the_url_path(tg):
    assert await tg.provider.identify(f"bot{TOKEN}") == ME
    assert (await catch_channel_error(tg.provider.identify(f"{TOKEN}/close?"))).failure == "revoked"
    assert len(tg.calls) == 1


async def test_only_a_sent_request_fails_as_lost(tg):
    async with serve_raw(
        read_request
    ) as url:  # The server closes the connection without a response.
        lost = await catch_channel_error(create_provider(url).post(TOKEN, CHAT, HELLO))
    unsent = await catch_channel_error(create_provider(tg.url, allow=()).post(TOKEN, CHAT, HELLO))
    assert (lost.failure, unsent.failure, tg.calls) == ("lost", "unavailable", [])
    assert TOKEN not in lost.message + unsent.message
