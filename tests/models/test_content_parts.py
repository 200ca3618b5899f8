"""Messages hold content parts, and each provider API receives all of them."""

import pytest

from tests.support.providers import MODEL
from zupflow.core.agents.turns import AssistantMessage, ModelCall, ToolMessage, Turn, UserMessage

MESSAGES = [
    UserMessage(["one", "two"]),
    AssistantMessage(["three", "four"], [ModelCall("call_1", "look_up", {})]),
    ToolMessage("call_1", "look_up", ["five", "six"], is_error=True),
]


async def send_messages(provider, kind):
    provider.script("Done.")
    turn = Turn(model=MODEL, instructions="", messages=MESSAGES)
    await provider.model.complete(provider.access(kind), turn, lambda chunk: None)
    return provider.requests[-1]


def build_text_blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


def test_string_is_stored_as_one_text_part():
    assert UserMessage("Hi").parts == AssistantMessage("Hi").parts == ("Hi",)
    assert UserMessage("Hi") == UserMessage(["Hi"])
    assert ToolMessage("call_1", "look_up", "Shipped.").parts == ("Shipped.",)


def test_text_and_content_join_all_parts():
    user_message, assistant_message, tool_message = MESSAGES
    assert user_message.text == "one\n\ntwo"
    assert assistant_message.text == "three\n\nfour"
    assert tool_message.content == "five\n\nsix"


@pytest.mark.parametrize(("kind", "field"), [("openai", "input"), ("openrouter", "messages")])
async def test_openai_formats_receive_parts_as_one_text(provider, kind, field):
    items = (await send_messages(provider, kind))[field]
    texts = [text for item in items if (text := item.get("content") or item.get("output"))]
    assert texts == ["one\n\ntwo", "three\n\nfour", "Error: five\n\nsix"]


async def test_anthropic_receives_one_block_per_part(provider):
    user, assistant, results = (await send_messages(provider, "anthropic"))["messages"]
    assert user["content"] == build_text_blocks("one", "two")
    assert assistant["content"][:2] == build_text_blocks("three", "four")
    assert results["content"][0]["content"] == build_text_blocks("five", "six")
