"""Replies: markup, files, delivery statuses, lost responses and rate limits."""

from itertools import permutations

import pytest
import trio

from tests.support.whatsapp import create_rejection
from zupflow.adapters.channels.whatsapp.rendering import render_message
from zupflow.core.chat.channels import Button, Media, OutgoingMessage


def test_markdown_becomes_whatsapp_markup():
    text = "# Hi\n**a *b*** ~~c~~ `d` [e](https://e.example)\n\n> f\n> g\n\n**h\ni**\n\n```\nj\n```"
    (part,) = render_message(OutgoingMessage("m", text))
    assert part.markup == (
        "*Hi*\n\n*a _b_* ~c~ `d` e (https://e.example)\n\n> f\n> g\n\n*h*\n*i*\n\n```j```"
    )


@pytest.mark.parametrize("text", ["2*3*4 = 24", "2*a + 4*b", "x**2 + y**2"])
def test_arithmetic_keeps_its_asterisks(text):
    assert [part.markup for part in render_message(OutgoingMessage("m", text))] == [text]


@pytest.mark.parametrize("word_count", [0, 10, 300, 1500])
@pytest.mark.parametrize("media", [None, Media("audio", "https://a.example/a.mp3")])
def test_text_with_buttons_is_complete_and_within_the_body_limit(word_count, media):
    words, buttons = [f"w{number}" for number in range(word_count)], (Button("Yes", "y"),)
    parts = render_message(OutgoingMessage("m", " ".join(words), buttons=buttons, media=media))
    assert " ".join(part.markup for part in parts).split() == (words or ["…"])
    assert parts[-1].buttons == buttons and len(parts[-1].markup) <= 1024
    assert parts[0].media == media and not (media and parts[0].markup)


@pytest.mark.both_databases
async def test_status_only_moves_forward_in_any_order(chat):
    await chat.say("Hi")
    order = ["sent", "delivered", "read"]
    for index, statuses in enumerate(permutations(order)):
        await chat.reply("Hello")
        for count, status in enumerate(statuses, 1):
            await chat.send(chat.api.status(chat.api.posts[-1], status, with_callback=index % 2))
            assert (await chat.list_statuses())[-1] == max(statuses[:count], key=order.index)
    await chat.send(chat.api.status(chat.api.posts[-1], "failed", 131026))
    assert (await chat.list_statuses())[-1] == "read"


async def test_split_reply_has_the_status_of_its_least_advanced_part(chat):
    chat.zf.model.script("word " * 1000)
    await chat.say("Hi")
    first, second = chat.api.posts
    await chat.send(chat.api.status(first, "read"))
    assert await chat.list_statuses() == ["sent"]
    await chat.send(chat.api.status(second, "failed", 131026), chat.api.status(second, "sent"))
    message = (await chat.list_messages())[-1]
    assert message["status"] == "failed" and "131026" in message["reason"]


@pytest.mark.parametrize("is_asynchronous", [False, True])
async def test_opt_out_error_fails_the_message_and_marks_the_contact(chat, is_asynchronous):
    if not is_asynchronous:
        chat.api.refuse(create_rejection(131050))
    await chat.say("Hi")
    if is_asynchronous:
        await chat.send(chat.api.status(chat.api.posts[0], "failed", 131050))
    assert await chat.list_statuses() == ["failed"]
    assert (await chat.list_contacts())[0]["opted_out"]


@pytest.mark.both_databases
async def test_only_parts_with_a_transient_failure_status_are_resent_once(chat):
    api = chat.api
    chat.zf.model.script("a " * 2000 + "b " * 2000 + "c " * 2000)
    await chat.say("Hi")
    first, second, third = api.posts
    reports = api.status(first, "failed", 130429), api.status(third, "failed", 131000)
    assert await chat.send(*reports, api.status(second, "read")) == []
    await chat.reply("Next")
    assert await chat.list_statuses() == ["pending"] * 2
    await chat.zf.restart()
    await chat.zf.advance(60)
    assert api.texts()[3:] == [first.text, third.text, "Next"]

    await chat.send(*reports, *(api.status(post, "delivered") for post in api.posts[3:]))
    await chat.zf.advance(60)
    assert len(api.posts) == 6 and await chat.list_statuses() == ["delivered"] * 2


async def test_template_fails_after_eight_resends_with_rate_limit_statuses(chat):
    await chat.say("Hi")
    await chat.reply(template={"name": "reply_waiting"})
    for attempt in range(9):
        assert await chat.send(chat.api.status(chat.api.posts[-1], "failed", 131056)) == []
        await chat.zf.advance(6 * 2 ** min(attempt, 7) + 1)
    assert [post.fields["type"] for post in chat.api.posts[1:]] == ["template"] * 9
    message = (await chat.list_messages())[-1]
    assert message["status"] == "failed" and "131056" in message["reason"]


@pytest.mark.parametrize("restarts", [False, True])
async def test_lost_response_is_not_resent_if_its_status_arrives(chat, restarts):
    chat.api.lose_response()
    await chat.say("Hi")
    if restarts:
        await chat.zf.restart()
    await chat.zf.advance(45)
    await chat.send(chat.api.status(chat.api.posts[0], "delivered"))
    await chat.zf.advance(600)
    assert len(chat.api.posts) == 1 and await chat.list_statuses() == ["delivered"]


async def test_lost_request_is_resent_after_the_report_timeout_and_keeps_its_order(chat):
    chat.api.lose_response(done=False)
    await chat.say("Hi")
    await chat.reply("Next")
    await chat.zf.advance(55)
    assert chat.api.posts == []
    await chat.zf.advance(15)
    assert chat.api.texts() == ["You said: Hi", "Next"]


async def test_file_is_uploaded_and_sent_once_despite_a_lost_response(chat):
    await chat.say("Hi")
    upload = {"params": {"name": "a.csv"}, "headers": {"content-type": "text/csv"}}
    file = (await chat.zf.ws.request("POST", "/files", content=b"a,b", **upload)).json()
    chat.api.lose_response()
    await chat.reply("Here", file_ids=[file["id"]])
    await chat.send(chat.api.status(chat.api.posts[1], "sent"))
    await chat.zf.advance(120)
    assert chat.api.uploads == [("a.csv", b"a,b")]
    assert chat.api.texts()[1:] == ["[document]", "Here"]


async def test_expired_token_keeps_the_reply_until_it_is_replaced(chat):
    chat.api.revoked.add("token")
    await chat.say("Hi")
    assert (await chat.zf.ws.get(chat.path))["status"] == "revoked"
    chat.api.revoked.clear()
    await chat.configure(credentials={"access_token": chat.api.credentials["access_token"]})
    await chat.zf.advance(70)
    assert chat.api.texts() == ["You said: Hi"]


async def test_one_recipient_gets_a_burst_of_45_and_then_one_post_in_6_seconds(chat):
    await chat.say("Hi")
    for number in range(47):
        await chat.reply(str(number))
    assert len(chat.api.posts) == 45
    assert await chat.say("Hi", 2) == ["You said: Hi"]
    await chat.zf.advance(13)
    assert chat.api.texts()[46:] == ["44", "45"]


async def test_one_number_sends_80_posts_a_second(chat):
    chat.zf.model.script(*["word " * 800 * 42] * 2)
    await chat.send(chat.api.message("Hi"), chat.api.message("Hi", 2))
    assert len(chat.api.posts) == 80
    await chat.zf.advance(1)
    assert len(chat.api.posts) > 80


async def test_message_is_marked_read_with_a_typing_indicator_during_a_run(chat):
    finished = trio.Event()

    async def respond(turn):
        await finished.wait()
        return "Done"

    chat.zf.model.script(respond)
    await chat.say("Hi")
    await chat.zf.advance(21)
    assert chat.api.read_message_ids == [(await chat.list_messages())[0]["external_id"]] * 2
    finished.set()
