"""Reactions and web chat ratings become feedback on the answer's run."""

import json
from datetime import UTC, datetime

import pytest
import telegram

from zupflow.adapters.channels.slack.inbound import parse_delivery
from zupflow.adapters.channels.telegram.inbound import parse_update
from zupflow.core.chat.channels import Author, Bot, Ignored, Reaction
from zupflow.testing import Chat

BOT = Bot("B1", "bot")


async def list_ratings(zf):
    return [item["rating"] for item in (await zf.ws.get("/feedback"))["data"]]


async def test_only_the_answered_users_reaction_rates_the_run(zf):
    chat = await Chat.connect(zf, await zf.agent())
    await chat.say("Hello")
    post = {"chat_id": "DU1", "message_id": chat.fake.posts[-1].id}
    for key, author, rating, removed, expected in [
        ("1", "U2", "up", False, []),
        ("2", "U1", "up", False, ["up"]),
        ("3", "U1", "down", False, ["down"]),
        ("2", "U1", "up", False, ["down"]),  # a redelivery
        ("4", "U1", "up", True, ["down"]),
        ("5", "U1", "down", True, []),
    ]:
        reaction = Reaction(
            key=f"reaction:{key}", author=Author(author), rating=rating, removed=removed, **post
        )
        await chat.send(reaction)
        assert await list_ratings(zf) == expected


def test_provider_reactions_are_parsed():
    event = {"type": "reaction_removed", "user": "U1", "reaction": "-1::skin-tone-2"}
    event["item"] = {"type": "message", "channel": "D1", "ts": "1.2"}
    body = json.dumps({"type": "event_callback", "event_id": "Ev1", "event": event})
    reaction = parse_delivery(body.encode(), BOT)
    assert (reaction.message_id, reaction.rating, reaction.removed) == ("1.2", "down", True)
    update = {"chat": {"id": 5}, "message_id": 7, "user": {"id": 5}, "old_reaction": []}
    update["new_reaction"] = [{"type": "emoji", "emoji": "👍"}]
    reaction = parse_update({"update_id": 1, "message_reaction": update}, BOT)
    assert (reaction.message_id, reaction.rating, reaction.removed) == ("7", "up", False)


UP, DOWN, FIRE = map(telegram.ReactionTypeEmoji, "👍👎🔥")


@pytest.mark.parametrize(
    ("old_reaction", "new_reaction", "expected"),
    [
        ([], [UP], ("up", False)),
        ([UP], [DOWN], ("down", False)),
        ([DOWN], [FIRE], ("down", True)),
        ([UP, DOWN], [UP], ("up", False)),
        ([UP], [UP, telegram.ReactionTypeCustomEmoji("1"), telegram.ReactionTypePaid()], None),
    ],
)
def test_reaction_that_the_telegram_sdk_serializes_is_parsed(old_reaction, new_reaction, expected):
    update = telegram.MessageReactionUpdated(
        telegram.Chat(-1005, "supergroup"),
        7,
        datetime(2030, 1, 1, tzinfo=UTC),
        old_reaction,
        new_reaction,
        user=telegram.User(5, "Ann", False),
    )
    parsed = parse_update(json.loads(telegram.Update(1, message_reaction=update).to_json()), BOT)
    assert (None if isinstance(parsed, Ignored) else (parsed.rating, parsed.removed)) == expected
