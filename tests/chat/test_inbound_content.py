"""What a provider delivers, from its wire format to an agent's input or a flow's variable."""

import json

import pytest

from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    connect_flow_chat,
    publish_flow,
)
from tests.support.slack import BOT_ID, BOT_USER, TEAM, FakeSlackApi
from tests.support.telegram import BOT, FakeTelegramApi
from zupflow.adapters.channels.slack import inbound as slack_inbound
from zupflow.adapters.channels.telegram import inbound as telegram_inbound
from zupflow.core.chat.channels import Attachment, Author, Bot, Ignored
from zupflow.testing import Chat

GROUP = -1001234567890123
SLACK_BOT = Bot(BOT_USER, "zup", TEAM, BOT_ID)


@pytest.fixture
def slack():
    return FakeSlackApi()


@pytest.fixture
def telegram():
    return FakeTelegramApi()


def read_slack(payload, bot=SLACK_BOT):
    return slack_inbound.parse_delivery(json.dumps(payload).encode(), bot)


def read_telegram(update, **newer_fields):
    """`newer_fields` are those that the stand-in's reference library does not have."""
    update["message"] |= newer_fields
    return telegram_inbound.parse_update(update, Bot(str(BOT["id"]), "zup_bot"))


async def start_question(zf, provider, **config):
    """Return a chat whose flow sends the answer to one question back, as JSON."""
    echo = build_message_node("echo", "{{ flow.answer | tojson | safe }}")
    flow = await publish_flow(zf.ws, build_linear_flow(build_input_node("answer", **config), echo))
    return await Chat.connect(
        zf, provider=provider, default_flow_id=flow["id"], allow_external=True
    )


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("confirm", ":-1:", False),
        ("confirm", ":-1::skin-tone-4:", False),
        ("confirm", ":x:", False),
        ("confirm", ":+1:", True),
        ("confirm", ":white_check_mark:", True),
        ("phone", "<tel:+12025550100|+1 (202) 555-0100>", "+12025550100"),
        ("email", "<mailto:ada@example.com>", "ada@example.com"),
    ],
)
async def test_slack_markup_is_decoded_before_it_answers_a_question(
    zf, slack, kind, text, expected
):
    chat = await start_question(zf, "slack", kind=kind)
    await chat.send(read_slack(slack.message("Hi")))
    await chat.send(read_slack(slack.message(text)))
    await zf.advance(2)
    assert chat.fake.texts()[1:] == [json.dumps(expected)]


@pytest.mark.parametrize("text", ["yes :-1:", "ok :x:", "no :+1:", "Yes?"])
async def test_contradictory_confirmation_is_asked_again(zf, slack, text):
    chat = await start_question(zf, "slack", kind="confirm")
    await chat.send(read_slack(slack.message("Hi")))
    await chat.send(read_slack(slack.message(text)))
    await zf.advance(2)
    assert chat.fake.texts()[1:] == ["Please answer yes or no."]


async def test_emoji_of_a_typed_label_is_no_contradiction(zf, slack):
    chat = await start_question(zf, "slack", kind="confirm", yes_label="❌ Delete")
    await chat.send(read_slack(slack.message("Hi")))
    await chat.send(read_slack(slack.message(":x: delete")))
    await zf.advance(2)
    assert chat.fake.texts()[1:] == ["true"]


def test_slack_emoji_come_from_blocks_and_other_colons_stay(slack):
    emoji = [
        {"type": "emoji", "name": "flag-de", "unicode": "1f1e9-1f1ea"},
        {"type": "emoji", "name": "spock-hand", "unicode": "1f596-1f3fd", "skin_tone": 4},
        {"type": "emoji", "name": "our-logo"},
    ]
    blocks = [{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": emoji}]}]
    unchanged = ":our-logo: 1:100:5 `:x:` std::thread::id"
    text = f":flag-de::spock-hand::skin-tone-4: {unchanged} <https://e.co/:x:/|e.co/:x:>"
    assert read_slack(slack.message(text, blocks=blocks)).text == f"🇩🇪🖖🏽 {unchanged} e.co/:x:"


def test_slack_emoji_without_code_points_is_resolved_by_name(slack):
    blocks = [{"type": "rich_text", "elements": [{"type": "emoji", "name": "-1"}]}]
    assert read_slack(slack.message(":-1:", blocks=blocks)).text == "👎"
    assert read_slack(slack.message(":x: 1:100:5 `:x:`", blocks=None)).text == "❌ 1:100:5 `:x:`"


def test_slack_forward_keeps_its_text_and_files(slack):
    forward = {
        "is_share": True,
        "author_name": "Ada",
        "text": "a &amp; b",
        "files": [{"name": "c"}],
    }
    table = {"blocks": [{"type": "table", "rows": [[{"type": "raw_text", "text": "Tea"}]]}]}
    message = read_slack(slack.message("True?", attachments=[forward, table]))
    assert message.noted_text.splitlines() == [
        "True?",
        "[Attached quoted message: Ada: a & b]",
        "[Attached file: c]",
        "[Attached content: Tea]",
    ]


async def test_bare_mention_is_answered(zf, slack, telegram):
    chat = await Chat.connect(zf, await zf.agent(), allow_external=True)
    for message in (
        read_slack(slack.mention("")[0]),
        read_telegram(telegram.message("@zup_bot", chat=GROUP)),
    ):
        assert await chat.send(message) == ["You said: [Mentioned you, with no text]"]


@pytest.mark.parametrize(
    ("installed_team", "enterprise_id", "is_connect", "user_team", "is_colleague"),
    [
        (TEAM, "E1", False, "T2", True),
        (TEAM, "E1", True, "E1", True),
        (TEAM, "E1", True, "T2", False),
        (TEAM, "E1", True, "E9", False),
        (TEAM, "E1", None, "T9", False),
        (TEAM, None, False, "T2", False),
        ("T9", "E9", False, "T9", False),
    ],
)
def test_only_own_enterprise_counts_as_the_bots_team(
    slack, installed_team, enterprise_id, is_connect, user_team, is_colleague
):
    envelope = slack.message("Hi", chat="C1", user_team=user_team) | {
        "team_id": user_team,
        "is_ext_shared_channel": is_connect,
        "authorizations": [{"team_id": installed_team, "enterprise_id": enterprise_id}],
    }
    assert (read_slack(envelope).author.team_id == TEAM) == is_colleague


def test_enterprise_of_a_connect_envelope_is_not_trusted(slack):
    envelope = slack.message("Hi", chat="C1", user_team="E9") | {
        "team_id": TEAM,
        "enterprise_id": "E9",
        "is_ext_shared_channel": True,
        "authorizations": [{"team_id": TEAM, "enterprise_id": None}],
    }
    assert read_slack(envelope).author.team_id == "E9"


async def test_enterprise_user_from_another_team_can_press_a_button(zf):
    chat, _ = await connect_flow_chat(
        zf,
        build_linear_flow(
            build_input_node("answer", kind="confirm"), build_message_node("done", "Done")
        ),
    )
    await chat.say("Hi")
    await zf.advance(2)
    assert await chat.press("Yes", Author("U2", team_id="T2")) == []
    assert await chat.press("Yes", Author("U1", team_id="T2")) == ["Done"]


def test_telegram_rich_message_is_flattened(telegram):
    def paragraph(text):
        return {"type": "paragraph", "text": text}

    link = {"type": "url", "text": {"type": "bold", "text": "list"}, "url": "https://e.co"}
    item = {"label": "1.", "has_checkbox": True, "is_checked": True, "blocks": [paragraph("Tea")]}
    blocks = [
        {"type": "heading", "size": 1, "text": ["@zup_bot My ", link]},
        {"type": "list", "items": [item]},
        {"type": "table", "cells": [[{"text": "A"}, {}, {"text": "C"}]], "caption": "Prices"},
        {"type": "details", "summary": "More", "blocks": [paragraph("Hidden")]},
        {"type": "photo", "photo": [], "caption": {"text": "A cup"}},
    ]
    message = read_telegram(telegram.message(None, chat=GROUP), rich_message={"blocks": blocks})
    assert message.mentioned
    assert message.text.splitlines() == [
        *("My list (https://e.co)", "1. [x] Tea", "A |  | C", "Prices"),
        *("More", "Hidden", "[Attached photo]", "A cup"),
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"story": {"id": 1}}, "story"),
        (
            {"checklist": {"title": "Do", "tasks": [{"text": "a"}, {"text": "b"}]}},
            "checklist: Do (a; b)",
        ),
        ({"venue": {"title": "Café", "address": "1 Road"}, "location": {}}, "venue: Café 1 Road"),
        ({"web_app_data": {"data": "42"}}, "web app data: 42"),
        ({"future_kind": {}}, "content of an unsupported kind"),
    ],
)
def test_no_telegram_content_kind_is_dropped(telegram, fields, expected):
    assert read_telegram(telegram.message(None), **fields).noted_text == f"[Attached {expected}]"


@pytest.mark.parametrize("key", ["pinned_message", "new_chat_members", "forum_topic_closed"])
def test_telegram_service_message_is_ignored(telegram, key):
    assert isinstance(read_telegram(telegram.message(None), **{key: {}}), Ignored)


def test_telegram_reply_carries_the_quoted_text(telegram):
    original = telegram.message("Pigs fly. Cats purr.", user=2, chat=GROUP)["message"]

    def read_reply(**fields):
        update = telegram.message("@zup_bot is this true?", chat=GROUP)
        return read_telegram(update, **fields).noted_text.removeprefix("is this true?").strip()

    prefix = "[Attached quoted message:"
    assert read_reply(reply_to_message=original) == f"{prefix} User 2: Pigs fly. Cats purr.]"
    quote = {"text": "Pigs fly.", "position": 0}
    assert read_reply(reply_to_message=original, quote=quote) == f"{prefix} User 2: Pigs fly.]"
    assert read_reply(external_reply={"origin": {}}, quote=quote) == f"{prefix} Pigs fly.]"
    assert read_reply(reply_to_message={"forum_topic_created": {"name": "Topic"}}) == ""


async def test_telegram_anonymous_admin_is_answered(zf, telegram):
    chat = await Chat.connect(zf, await zf.agent(), provider="telegram", allow_external=True)
    fields = {
        "from": {"id": 1087968824, "is_bot": True, "first_name": "Group"},
        "sender_chat": {"id": GROUP, "type": "supergroup", "title": "Crew"},
    }
    message = read_telegram(telegram.message("@zup_bot Hi", chat=GROUP, **fields))
    assert await chat.send(message) == ["You said: Hi"]


@pytest.mark.parametrize("number", ["+447700900123", "447700900123"])
async def test_contact_card_answers_a_phone_question(zf, telegram, number):
    chat = await start_question(zf, "telegram", kind="phone", country_code=49)
    await chat.send(read_telegram(telegram.message("Hi")))
    card = {"phone_number": number, "first_name": "User", "user_id": 1}
    await chat.send(read_telegram(telegram.message(None, contact=card)))
    await zf.advance(2)
    assert chat.fake.texts()[1:] == ['"+447700900123"']


@pytest.mark.parametrize(("head_length", "separator"), [(4087, ""), (3000, "\n")])
async def test_split_text_is_one_turn_even_in_a_group(zf, telegram, head_length, separator):
    chat = await Chat.connect(zf, await zf.agent(), provider="telegram", allow_external=True)
    await chat.send(read_telegram(telegram.message("@zup_bot " + "a" * head_length, chat=GROUP)))
    await zf.advance(0.5)
    await chat.send(read_telegram(telegram.message("rest", chat=GROUP)))
    [turn] = zf.model.turns
    assert turn.messages[-1].text == "a" * head_length + separator + "rest"


@pytest.mark.both_databases
async def test_split_text_answers_one_question(zf, telegram):
    echo = build_message_node("echo", "{{ flow.first | length }} {{ flow.second | length }}")
    definition = build_linear_flow(build_input_node("first"), build_input_node("second"), echo)
    chat, _ = await connect_flow_chat(zf, definition, provider="telegram", allow_external=True)
    for text in ("Hi", "a" * 4096, "b" * 4096, "rest", "c" * 4096):
        await chat.send(read_telegram(telegram.message(text)))
        await zf.advance(0.5)
    await zf.restart()
    await zf.advance(60)
    assert chat.fake.texts() == ["?", "?", "8196 4096"]


async def test_album_is_one_answer_to_a_flow(zf):
    chat, _ = await connect_flow_chat(zf, build_linear_flow(build_input_node("answer")))
    await chat.say("Hi")
    for _ in range(4):
        await chat.say("", attachments=(Attachment("photo"),), album="a")
    await zf.advance(5)
    assert chat.fake.texts() == ["?", "Please answer in text."]
