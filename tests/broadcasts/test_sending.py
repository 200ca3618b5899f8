from datetime import UTC, datetime

import pytest
import trio

from tests.support.broadcasts import get_outcome, get_progress, start_broadcast, start_rate_limited
from tests.support.chats import GROUP, select_rows
from tests.support.crashing import crash_and_restart
from zupflow.adapters.sql.broadcasts import delivery, transitions
from zupflow.core.chat.channels import ChannelError, ChannelLimits
from zupflow.testing import Chat


def format_time_in(zf, seconds):
    return datetime.fromtimestamp(zf.services.clock.now() + seconds, UTC).isoformat()


async def test_text_is_personalized_translated_and_recorded(zf, chat):
    await zf.ws.patch(f"/contacts/{chat.contact_id('U2')}", language="pt-BR")
    await zf.ws.patch(f"/contacts/{chat.contact_id('U3')}", attributes={"name": "{{ 7 }} *x*"})
    text = {"en": "Hello {{ contact.name }}", "pt": "Olá {{ contact.name }}"}
    path = await start_broadcast(chat, text=text)
    assert [chat.fake.texts(f"DU{number}") for number in "123"] == [
        ["Hello Person U1"],
        ["Olá Person U2"],
        [r"Hello {{ 7 }} \*x\*"],
    ]
    assert await get_progress(zf, path) == ("completed", {"sent": 3})
    message = (await chat.transcript())[-1]
    assert (message["status"], f"/broadcasts/{message['broadcast_id']}") == ("sent", path)


async def test_agent_is_told_the_broadcast_that_the_contact_replies_to(zf, chat):
    await start_broadcast(chat, text="Half price today")
    zf.model.script(lambda turn: str("Half price today" in repr(turn)))
    assert await chat.say("Tell me more") == ["True"]


async def test_rendering_error_fails_only_its_contact(zf, chat):
    for author, points in (("U1", 1), ("U2", "many"), ("U3", 3)):
        await zf.ws.patch(f"/contacts/{chat.contact_id(author)}", attributes={"points": points})
    path = await start_broadcast(chat, text="{{ contact.points + 1 }}")
    assert sorted(chat.fake.texts()) == ["2", "4"]
    assert await get_outcome(chat, path, "U2") == ("failed", "invalid_content")
    assert await get_progress(zf, path) == ("completed", {"sent": 2, "failed": 1})


async def test_preview_and_scheduled_segment_broadcast_select_the_same_contacts(zf, chat):
    for author in ("U1", "U2"):
        changes = {"tags": ["vip"], "opted_out": author == "U2"}
        await zf.ws.patch(f"/contacts/{chat.contact_id(author)}", **changes)
    segment = await zf.ws.post("/segments", name="VIP", condition="'vip' in contact.tags")
    fields = {"text": "For {{ contact.name }}", "segment_id": segment["id"]}
    preview = await zf.ws.post("/broadcasts/preview", connection_id=chat.id, **fields)
    assert (preview["recipient_count"], preview["skipped_count"]) == (1, 1)
    assert [sample["text"] for sample in preview["samples"]] == ["For Person U1"]
    path = await start_broadcast(chat, send_at=format_time_in(zf, 60), **fields)
    await zf.ws.patch(path, send_at=format_time_in(zf, 30), text="Edited")
    await zf.advance(29)
    assert await get_progress(zf, path) == ("scheduled", {})
    await zf.advance(2)
    assert chat.fake.texts() == chat.fake.texts("DU1") == ["Edited"]
    assert await get_progress(zf, path) == ("completed", {"sent": 1, "skipped": 1})
    assert (await zf.ws.request("PATCH", path, json={"text": "Late"})).status_code == 409


async def test_test_send_reaches_one_contact_once_per_idempotency_key(zf, chat):
    body = {"connection_id": chat.id, "contact_id": chat.contact_id("U2"), "text": "Draft"}
    for _ in range(2):
        headers = {"Idempotency-Key": "once"}
        response = await zf.ws.request("POST", "/broadcasts/test", json=body, headers=headers)
        await zf.settle()
    assert response.json()["is_test"]
    assert chat.fake.texts() == chat.fake.texts("DU2") == ["Draft"]


async def test_invalid_content_is_rejected_by_field(zf, chat):
    for fields, name in [
        ({}, "text"),
        ({"text": " "}, "text"),
        ({"text": "{{ name }}"}, "text"),
        ({"text": "{{ contact."}, "text"),
        ({"text": "{{ contact.attributes.plan }}"}, "text"),
        ({"text": {"english!": "Hi"}}, "text"),
        ({"text": {}}, "text"),
        ({"text": "Hi", "flow_id": "flow_1"}, "text"),
        ({"template": {"name": "sale"}}, "template"),
        ({"media": {"kind": "image", "url": "cat.png"}}, "media.url"),
        ({"text": "Hi", "send_at": format_time_in(zf, -3600)}, "send_at"),
    ]:
        body = {"connection_id": chat.id, **fields}
        response = await zf.ws.request("POST", "/broadcasts", json=body)
        assert list(response.json()["error"]["fields"]) == [name], fields
        assert "Write flow." not in response.text
    assert not (await zf.ws.get("/broadcasts"))["data"]


async def test_rate_limited_post_is_retried_after_a_crash_and_blocks_no_reply(zf, chat):
    path = await start_rate_limited(chat)
    assert await chat.say("Question") == ["You said: Question"]
    await crash_and_restart(zf)
    await zf.advance(100)
    assert [chat.fake.texts(f"DU{number}").count("News") for number in "123"] == [1, 1, 1]
    assert await get_progress(zf, path) == ("completed", {"sent": 3})


@pytest.mark.parametrize(
    ("provider", "posted", "status"),
    [("telegram", True, "unknown"), ("slack", True, "sent"), ("slack", False, "unknown")],
)
async def test_post_with_lost_response_is_never_resent(zf, provider, posted, status):
    chat = await Chat.connect(zf, await zf.agent(), provider=provider)
    await chat.say("Hi")
    chat.fake.fail(ChannelError("lost"), posted=posted)
    path = await start_broadcast(chat, text="News")
    await zf.advance(10)
    assert chat.fake.texts().count("News") == posted
    assert await get_progress(zf, path) == ("completed", {status: 1})


async def test_crash_during_a_post_is_reported_as_unknown(zf, chat, monkeypatch):
    post = chat.fake.post

    async def post_and_hang(*args):
        await post(*args)
        await trio.sleep_forever()

    monkeypatch.setattr(chat.fake, "post", post_and_hang)
    path = await start_broadcast(chat, text="News")
    monkeypatch.setattr(chat.fake, "post", post)
    await crash_and_restart(zf)
    await zf.advance(40)
    assert chat.fake.texts() == ["News"] * 3
    assert await get_progress(zf, path) == ("completed", {"unknown": 3})


@pytest.mark.parametrize("cause", ["broadcast", "workspace", "connection"])
async def test_pause_holds_queued_messages_until_resumed(zf, chat, cause):
    path = await start_rate_limited(chat)
    if cause == "connection":
        await zf.ws.patch(f"/connections/{chat.id}", enabled=False)
    else:
        await zf.ws.post(f"{path}/pause" if cause == "broadcast" else "/pause")
    await zf.advance(100)
    assert not chat.fake.posts
    if cause == "connection":
        assert "disabled" in (await zf.ws.get(path))["error"]
        assert (await zf.ws.request("POST", f"{path}/resume")).status_code == 409
        await zf.ws.patch(f"/connections/{chat.id}", enabled=True)
    await zf.ws.post("/resume" if cause == "workspace" else f"{path}/resume")
    await zf.advance(100)
    assert chat.fake.texts() == ["News"] * 3
    assert await get_progress(zf, path) == ("completed", {"sent": 3})


async def test_reply_overtakes_a_long_broadcast_and_cancel_stops_it(zf, chat):
    for number in range(4, 25):
        await chat.say("Hi", f"U{number}")
    await zf.advance(10)
    chat.fake.limits = ChannelLimits(text_length=4000, posts_per_second=5)
    path = await start_broadcast(chat, text="News")
    await zf.advance(0.9)
    assert await chat.say("Question") == ["You said: Question"]
    await zf.ws.post(f"{path}/cancel")
    sent_count = chat.fake.texts().count("News")
    await zf.advance(30)
    assert chat.fake.texts().count("News") == sent_count == 4
    assert await get_progress(zf, path) == ("cancelled", {"sent": 4, "cancelled": 20})
    assert len((await zf.ws.get(f"{path}/recipients", status="cancelled"))["data"]) == 20
    await zf.ws.delete(path)
    await zf.settle()
    assert not await select_rows(zf, "broadcast_recipients")
    assert not await select_rows(zf, "broadcast_counts")


async def test_erasure_of_a_contact_or_conversation_does_not_stall_the_broadcast(zf, chat):
    path = await start_rate_limited(chat)
    await zf.ws.delete(f"/contacts/{chat.contact_id()}")
    await zf.ws.delete(f"/conversations/{chat.conversation_id('DU2')}")
    await zf.advance(100)
    assert chat.fake.texts() == chat.fake.texts("DU3") == ["News"]
    assert await get_progress(zf, path) == ("completed", {"sent": 1, "skipped": 1, "unknown": 1})
    assert chat.contact_id() not in repr(await select_rows(zf, "broadcast_recipients"))


async def test_private_chat_is_opened_unless_the_contact_wrote_only_in_groups(zf, chat):
    await zf.ws.delete(f"/conversations/{chat.conversation_id()}")
    await chat.say("Hi", "U4", **GROUP)
    path = await start_broadcast(chat, text="News")
    assert [message["text"] for message in await chat.transcript()] == ["News"]
    assert chat.fake.texts("DU1") == ["News"]
    assert await get_outcome(chat, path, "U4") == ("skipped", "no_private_chat")


async def test_consecutive_failures_pause_the_broadcast(zf, chat, monkeypatch):
    monkeypatch.setattr(transitions, "MAX_CONSECUTIVE_FAILURES", 2)
    monkeypatch.setattr(delivery, "MAX_IN_FLIGHT_RECIPIENTS", 1)
    for failure in ("rejected", "lost"):
        chat.fake.fail(ChannelError(failure))
    path = await start_broadcast(chat, text="News")
    await zf.advance(20)
    assert await get_progress(zf, path) == ("paused", {"failed": 1, "unknown": 1, "pending": 1})
    await zf.ws.post(f"{path}/resume")
    await zf.advance(1)
    assert await get_progress(zf, path) == ("completed", {"failed": 1, "unknown": 1, "sent": 1})


async def test_file_is_posted_before_the_text(zf, chat):
    file = (await zf.ws.request("POST", "/files?name=menu.txt", content=b"Soup")).json()
    path = await start_broadcast(chat, text="Menu", file_ids=[file["id"]])
    assert [entry[1:] for entry in chat.fake.posted_files] == [("menu.txt", b"Soup")] * 3
    assert await get_progress(zf, path) == ("completed", {"sent": 3})


async def test_media_url_is_posted_with_its_text_or_alone(zf, chat):
    media = {"kind": "image", "url": "https://shop.example/a.png"}
    for fields in ({"text": "For {{ contact.name }}"}, {}):
        path = await start_broadcast(chat, media=media, **fields)
        await zf.advance(2)
        assert await get_progress(zf, path) == ("completed", {"sent": 3})
    assert [post.part.media.url for post in chat.fake.posts] == [media["url"]] * 6
    assert chat.fake.texts("DU1") == ["For Person U1", ""]


async def test_value_in_a_code_span_is_literal_and_cannot_end_the_span(zf, chat):
    for author, code in (("U1", "A*(1)_"), ("U2", "` [a](b) `"), ("U3", "x\n\n*y*")):
        await zf.ws.patch(f"/contacts/{chat.contact_id(author)}", attributes={"code": code})
    await start_broadcast(chat, text="Use `#{{ contact.code }}`, or {{ contact.code }}")
    assert [chat.fake.texts(f"DU{number}") for number in "123"] == [
        [r"Use `#A*(1)_`, or A\*\(1\)\_"],
        [r"Use `#\` \[a\]\(b\) \``, or \` \[a\]\(b\) \`"],
        ["Use `#x\n\n\\*y\\*`, or x\n\n\\*y\\*"],
    ]
