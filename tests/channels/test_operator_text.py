"""A reply reaches each provider's renderer in the requested format."""

import pytest

from tests.support.flows import build_linear_flow, build_node, connect_flow_chat, list_flow_sessions
from zupflow.adapters.channels.slack import rendering as slack
from zupflow.adapters.channels.telegram import rendering as telegram
from zupflow.testing import Harness

TYPED = "2*3*4 and __init__.py"


@pytest.mark.parametrize("route", ["conversation", "handoff"])
async def test_reply_is_markdown_unless_plain_is_requested(clock, monkeypatch, route):
    async with Harness.start() as zf:
        chat, _ = await connect_flow_chat(zf, build_linear_flow(build_node("operator", "handoff")))
        await chat.say("Help")
        path = f"/conversations/{chat.conversation_id()}/messages"
        if route == "handoff":
            path = f"/flow-sessions/{(await list_flow_sessions(zf))[0]['id']}/reply"
        for renderer in (telegram, slack):
            monkeypatch.setattr(chat.fake, "render", renderer.render_message)
            await zf.ws.post(path, text=TYPED, format="plain")
            await zf.ws.post(path, text="**Done**")
            await zf.advance(5)
    parts = [post.part for post in chat.fake.posts]
    assert [part.markup for part in parts] == [TYPED, "<b>Done</b>", TYPED, "*Done*"]
    assert [slack.build_content_fields(part)["mrkdwn"] for part in parts[2:]] == [False, True]
