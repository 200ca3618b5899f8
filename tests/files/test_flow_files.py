"""The `file`, `image` and `location` inputs, and the nodes that take files."""

import json

import pytest

from tests.support.files import create_image, list_images, upload
from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    publish_flow,
)
from tests.support.telegram import BOT, FakeTelegramApi
from zupflow.adapters.channels.telegram.inbound import parse_update
from zupflow.core.chat.channels import Bot
from zupflow.testing import Chat

PNG = create_image()
ECHO = build_message_node("echo", "{{ flow.answer | tojson | safe }}")


async def connect_flow(zf, *nodes):
    flow = await publish_flow(zf.ws, build_linear_flow(*nodes))
    return await Chat.connect(zf, default_flow_id=flow["id"])


async def send_files(chat, files):
    attachments = tuple(chat.fake.create_attachment(*item) for item in files.items())
    return await chat.say("", attachments=attachments)


async def test_image_input_asks_again_for_another_file_and_keeps_every_image(zf):
    chat = await connect_flow(zf, build_input_node("answer", kind="image"), ECHO)
    await chat.say("Hi")
    assert await send_files(chat, {"a.txt": b"Text"}) == ["Please send an image."]
    answer = json.loads((await send_files(chat, {"b.png": PNG, "c.png": PNG}))[0])
    assert (answer["name"], answer["content_type"], len(answer["ids"])) == ("b.png", "image/png", 2)


async def test_stored_answer_goes_to_an_agent_and_back_to_the_contact(zf):
    agent, form = await zf.agent(), await upload(zf.ws, "form.txt", b"Form")
    foreign = await upload(zf.ws, "foreign.txt", b"Foreign", user="bo")
    ask = {"agent": agent["id"], "files": "{{ flow.answer }}", "variable": "flow.result"}
    chat = await connect_flow(
        zf,
        build_input_node("answer", kind="file"),
        build_input_node("question"),
        {"id": "ask", "type": "agent", "config": ask},
        build_message_node(
            "send", "Done", files=f"{form['id']} {foreign['id']} {{{{ flow.answer }}}}"
        ),
    )
    await chat.say("Hi")
    assert await chat.say("Later") == ["Please send a file."]
    await send_files(chat, {"b.png": PNG})
    assert await chat.say("What is it?") == ["Done\n\n(file unavailable)"]
    assert list_images(zf.model.turns[0]) == [PNG]
    assert [name for _, name, _ in chat.fake.posted_files] == ["form.txt", "b.png"]


async def test_agent_node_gets_the_photo_that_started_the_flow(zf):
    node = {"id": "ask", "type": "agent", "config": {"agent": (await zf.agent())["id"]}}
    await send_files(await connect_flow(zf, node), {"b.png": PNG})
    assert list_images(zf.model.turns[0]) == [PNG]


@pytest.mark.parametrize("text", ["52,52", "91.5, 13.4", "Berlin"])
async def test_location_input_takes_shared_or_typed_coordinates(zf, text):
    expected = {"latitude": -33.86, "longitude": 151.2}
    update = FakeTelegramApi().message("", location=expected)
    shared = parse_update(update, Bot(str(BOT["id"]), "zup_bot")).attachments
    chat = await connect_flow(zf, build_input_node("answer", kind="location"), ECHO)
    for answer, attachments in (("", shared), ("-33.86, 151.20", ())):
        await chat.say("Hi")
        assert (await chat.say(text))[0].startswith("Please share a location")
        assert json.loads((await chat.say(answer, attachments=attachments))[0]) == expected
