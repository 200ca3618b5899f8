import json
from random import Random
from urllib.parse import urlencode

import pytest

from tests.support.chat_service import ApiRejectionError, InProcessOutbound, PostedMessage
from tests.support.damage import corrupt_json
from tests.support.slack import (
    BOT_ID,
    BOT_USER,
    SIGNING_SECRET,
    TEAM,
    TOKEN,
    FakeSlackApi,
    create_rejection,
)
from zupflow.adapters.channels.slack.provider import SlackChannelProvider
from zupflow.core.chat.channels import (
    Address,
    Bot,
    Button,
    Challenge,
    ChannelError,
    Ignored,
    InboundDelivery,
    Media,
    OutgoingMessage,
    Part,
    Revoked,
    Unsupported,
)
from zupflow.core.formats import json_codec

ME, THREAD = Bot(BOT_USER, "zup", TEAM, BOT_ID), Address("C1", "1.000001")
HELLO = Part("out.0", "Hello", "Hello")


@pytest.fixture
def slack():
    service = FakeSlackApi()
    service.provider = SlackChannelProvider(InProcessOutbound(service), service.url)
    service.read = lambda payload: service.provider.read(service.request(payload)["content"], ME)
    yield service
    assert not service.faults


def test_signature_covers_body_and_timestamp(slack):
    request, provider = slack.request(slack.message("Hi"), at=1000), slack.provider
    headers, body = request["headers"], request["content"]
    fresh = [provider.is_fresh(headers, now) for now in (699, 700, 1300, 1301)]
    assert fresh == [False, True, True, False]
    assert provider.verify(headers, body, SIGNING_SECRET)
    assert not provider.verify(headers, body + b" ", SIGNING_SECRET)
    later = headers | {"x-slack-request-timestamp": "1001"}
    assert not provider.verify(later, body, SIGNING_SECRET)


def test_both_mention_events_parse_to_one_message_that_starts_a_thread(slack):
    first, second = map(slack.read, slack.mention("/reset"))
    assert first == second
    assert (first.text, first.mentioned, first.follow_up) == ("/reset", True, False)
    reply = slack.read(slack.message("And?", chat="C1", thread_ts=first.id))
    assert (reply.mentioned, reply.follow_up, reply.direct) == (False, True, False)
    assert reply.address == first.address == Address("C1", first.id)


def test_markup_is_decoded_to_the_typed_text(slack):
    sent = (
        "a &lt;b&gt; &amp;lt; <mailto:a@e.co|a@e.co> <http://e.co|e.co> "
        f"<https://e.co?a&amp;b|see> <#C1|general> <!here> <@{BOT_USER}>"
    )
    message = slack.read(slack.message(sent, subtype="file_share", files=[{"name": "a.png"}]))
    assert message.noted_text == (
        "a <b> &lt; a@e.co e.co see (https://e.co?a&b) #general @here @zup\n[Attached file: a.png]"
    )


def test_author_distinguishes_own_bot_other_bots_and_external_users(slack):
    def author(**fields):
        return slack.read(slack.message("Hi", **fields)).author

    assert author(user=None, bot_id=BOT_ID, subtype="bot_message").id == ME.id
    assert author(user="U9", bot_id="B9").is_bot and not author().is_bot
    assert (author(user_team="T2").team_id, author(team=None).team_id) == ("T2", TEAM)
    shared = slack.message("Hi", team=None) | {"is_ext_shared_channel": True}
    assert slack.read(shared).author.team_id != TEAM


def test_non_message_deliveries_are_classified(slack):
    assert slack.read({"type": "url_verification", "challenge": "c"}) == Challenge("c")
    for event in (
        {"type": "app_uninstalled"},
        {"type": "tokens_revoked", "tokens": {"bot": [BOT_USER]}},
    ):
        assert isinstance(slack.read(slack.event(event)), Revoked)
    for payload in (
        slack.message("Edited", subtype="message_changed"),
        slack.event({"type": "tokens_revoked", "tokens": {"oauth": ["U1"]}}),
        slack.event({"type": "team_join", "user": {"id": "U1"}}),
        {"type": "app_rate_limited"},
    ):
        assert isinstance(slack.read(payload), Ignored)
    ids = {"trigger_id": "1.2", "channel_id": "DU1", "user_id": "U1", "team_id": TEAM}
    command = slack.read({"command": "/reset", "text": "", **ids})
    assert (command.text, command.address, command.direct) == ("/reset", Address("DU1"), True)


def test_fuzzed_deliveries_parse_to_storable_text(slack):
    random, post = Random(3), PostedMessage("1.2", "C1", "1.1", "", {}, {"OK": "ok"})
    for _ in range(750):
        event = json.dumps(corrupt_json(slack.mention("Hi", files=[{"name": "a"}])[0], random))
        press = urlencode({"payload": json.dumps(corrupt_json(slack.press(post, "OK"), random))})
        for body in (event, press):
            delivery = slack.provider.read(body.encode(), ME)
            assert (
                json_codec.decode(json_codec.encode(delivery).encode(), InboundDelivery) == delivery
            )


async def test_lost_post_is_found_on_a_later_page_of_its_thread(slack):
    slack.page_size, since = 2, slack.now()
    for number in range(5):
        await slack.provider.post(TOKEN, THREAD, Part(f"earlier.{number}", "Hello", "Hello"))
    posted = await slack.provider.post(TOKEN, THREAD, HELLO)
    assert await slack.provider.find_post(TOKEN, THREAD, HELLO, since) == posted
    slack.refuse(
        create_rejection("missing_scope", needed="channels:history"), "conversations.replies"
    )
    with pytest.raises(Unsupported):
        await slack.provider.find_post(TOKEN, THREAD, HELLO, since)


@pytest.mark.parametrize(
    ("code", "failure"),
    [("internal_error", "lost"), ("is_archived", "blocked"), ("msg_too_long", "rejected")],
)
async def test_error_in_a_200_response_is_classified(slack, code, failure):
    slack.refuse(create_rejection(code))
    with pytest.raises(ChannelError, match=code) as raised:
        await slack.provider.post(TOKEN, THREAD, HELLO)
    assert (raised.value.failure, len(slack.calls)) == (failure, 1)


async def test_unfetchable_image_falls_back_to_a_link_and_keeps_buttons(slack):
    buttons = (
        *(Button(f"{n} {'long' * 30}", str(n)) for n in range(30)),
        Button("Go", url="https://e.co"),
    )
    image = Media("image", "https://e.co/i.png")
    (part,) = slack.provider.render(
        OutgoingMessage("out", "**Pick**", buttons=buttons, media=image)
    )
    await slack.provider.post(TOKEN, THREAD, part)
    slack.refuse(create_rejection("invalid_blocks"))
    await slack.provider.post(TOKEN, THREAD, part)
    assert slack.texts() == ["*Pick*", "Pick"]
    image_block, linked = (post.fields["blocks"][0] for post in slack.posts)
    assert image_block["image_url"] == linked["text"]["text"] == image.url
    assert [len(post.buttons) for post in slack.posts] == [31, 31]


async def test_user_token_is_rejected_with_a_hint(slack):
    slack.refuse(ApiRejectionError({"ok": True, "user_id": "U1", "team_id": TEAM}), "auth.test")
    with pytest.raises(ChannelError, match="xoxb-"):
        await slack.provider.identify("xoxp-1")
