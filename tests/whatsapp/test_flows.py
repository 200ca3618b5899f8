"""Buttons, lists and templates in flows."""

import pytest

from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    publish_flow,
)
from zupflow.testing import ApiError, Chat


async def set_default_flow(chat, *nodes):
    flow = await publish_flow(chat.zf.ws, build_linear_flow(*nodes))
    await chat.configure(default_flow_id=flow["id"])


@pytest.mark.parametrize(
    ("labels", "expected_type"),
    [
        (["Red", "Blue", "Green"], "button"),
        (["Red", "Blue", "A label that is longer than a row's title"], "list"),
        (["Red", "Blue", *"abcdefgh"], "list"),
        (["Red", "Blue", *"abcdefghi"], None),
    ],
)
async def test_choice_is_buttons_a_list_or_numbered_text(chat, labels, expected_type):
    question = build_input_node("color", "Pick", options=labels)
    await set_default_flow(chat, question, build_message_node("done", "Got {{ flow.color }}"))
    await chat.say("Hi")
    (post,) = chat.api.posts
    assert post.fields.get("interactive", {}).get("type") == expected_type
    assert expected_type or post.text.startswith("Pick\n\n1. Red\n2. Blue\n")
    answer = chat.api.press(post, "Blue") if expected_type else chat.api.message("2")
    assert await chat.send(answer) == ["Got Blue"]


@pytest.mark.parametrize(
    ("label_format", "second_line", "expected"),
    [("Order 10{}", "2. Order 101", "Order 101"), ("{} pm", "- 1 pm", "2 pm")],
)
@pytest.mark.parametrize("node_type", ["input", "list_buttons"])
async def test_typed_number_selects_the_line_that_starts_with_it(
    chat, node_type, label_format, second_line, expected
):
    labels = [label_format.format(index) for index in range(12)]
    question = build_input_node("item", "Pick", options=labels)
    if node_type == "list_buttons":
        question = build_node("ask", node_type, prompt="Pick", items=labels, variable="item")
    await set_default_flow(chat, question, build_message_node("done", "Got {{ flow.item }}"))
    (text,) = await chat.say("Hi")
    assert text.splitlines()[3] == second_line
    assert await chat.say("2") == [f"Got {expected}"]


async def test_flow_sends_a_template_after_the_window_has_closed(chat):
    parameters = ["{{ contact.name }}", "{{ message.text }}"]
    await set_default_flow(
        chat,
        build_node("wait", "delay", duration="2d"),
        build_node("update", "send_template", name="order_update", parameters=parameters),
    )
    await chat.say("*A*\n17")
    await chat.zf.advance(days=2, seconds=1)
    assert chat.api.texts() == ["Hello User 1, your order *A* 17 has shipped."]


async def test_invalid_template_name_is_rejected_when_the_flow_is_published(zf):
    definition = build_linear_flow(build_node("update", "send_template", name="Order Update"))
    with pytest.raises(ApiError, match="lower-case letters"):
        await publish_flow(zf.ws, definition)


async def test_harness_fake_has_the_window_and_templates(clock, zf):
    chat = await Chat.connect(
        zf, await zf.agent(), provider="whatsapp", reopen_template={"name": "come_back"}
    )
    await chat.say("Hi")
    await zf.advance(hours=25)
    await zf.ws.post(f"/conversations/{chat.conversation_id()}/messages", text="Late")
    await zf.settle()
    assert chat.fake.posts[-1].part.template.name == "come_back"
    assert await chat.say("Back") == ["Late", "You said: Back"]
