"""The 24-hour window, on the harness's clock."""

import pytest

from tests.support.chats import select_rows
from tests.support.rows import export_workspace
from tests.support.whatsapp import build_phone_number
from zupflow.testing import call

INVITATION = "We have an answer for you. Reply to see it."
REOPEN_TEMPLATE = {"name": "reply_waiting"}


def refund():
    return "refunded"


async def test_reply_fails_visibly_after_24_hours_without_a_template(chat):
    chat.api.enforces_window = False
    await chat.say("Hi")
    await chat.zf.advance(24 * 3600 - 1)
    await chat.reply("In time")
    await chat.zf.advance(2)
    await chat.reply("Too late")
    assert chat.api.texts()[1:] == ["In time"]
    message = (await chat.list_messages())[-1]
    assert message["status"] == "failed" and "no reopen_template" in message["reason"]


@pytest.mark.both_databases
async def test_held_replies_survive_a_restart_and_are_sent_in_order(chat):
    await chat.configure(reopen_template=REOPEN_TEMPLATE)
    await chat.say("Hi")
    await chat.zf.advance(hours=25)
    await chat.reply("First")
    await chat.zf.restart()
    await chat.reply("Second")
    assert chat.api.texts()[1:] == [INVITATION]
    assert await chat.list_statuses() == ["sent", "held", "sent", "held"]

    await chat.zf.advance(days=2)
    assert await chat.say("Back") == ["First", "Second", "You said: Back"]
    assert await chat.list_statuses() == ["sent"] * 5


@pytest.mark.both_databases
async def test_rejected_invitation_is_retried_until_one_is_sent(chat):
    await chat.configure(reopen_template={"name": "misspelled"})
    await chat.say("Old", age=25 * 3600)
    await chat.zf.restart()
    await chat.zf.advance(hours=2)
    assert await chat.list_statuses() == ["held", "failed", "failed"]
    await chat.configure(reopen_template=REOPEN_TEMPLATE)
    await chat.zf.advance(hours=24)
    assert chat.api.texts() == [INVITATION]
    assert await chat.say("Back") == ["You said: Old", "You said: Back"]


@pytest.mark.parametrize(
    ("next_event", "expected_count"), [("none", 2), ("reply", 2), ("delivery", 1), ("message", 1)]
)
async def test_invitation_reported_as_failed_is_retried_only_while_needed(
    chat, next_event, expected_count
):
    await chat.configure(reopen_template=REOPEN_TEMPLATE)
    await chat.say("Old", age=25 * 3600)
    (invitation,) = chat.api.posts
    assert await chat.send(chat.api.status(invitation, "failed", 131049)) == []
    if next_event == "reply":
        await chat.reply("Another")
        assert chat.api.texts() == [INVITATION, INVITATION]
    elif next_event == "delivery":
        await chat.send(chat.api.status(invitation, "delivered"))
    elif next_event == "message":
        await chat.say("Back")
    await chat.zf.advance(hours=5)
    assert chat.api.texts().count(INVITATION) == expected_count


async def test_invitation_retries_back_off_and_end_when_the_reply_expires(chat):
    await chat.configure(reopen_template={"name": "misspelled"})
    await chat.say("Old", age=25 * 3600)
    await chat.zf.advance(days=8)
    statuses = await chat.list_statuses()
    assert set(statuses) == {"failed"} and 6 <= len(statuses) <= 10
    assert not await select_rows(chat.zf, "held_replies")


async def test_delayed_delivery_does_not_open_the_window(chat):
    await chat.configure(reopen_template=REOPEN_TEMPLATE)
    chat.api.enforces_window = False
    assert await chat.say("Retried for two days", age=48 * 3600) == [INVITATION]


async def test_held_reply_fails_after_seven_days(chat):
    await chat.configure(reopen_template=REOPEN_TEMPLATE)
    await chat.say("Old", age=25 * 3600)
    await chat.zf.advance(days=7, hours=1)
    assert await chat.say("Back") == ["You said: Back"]
    assert await chat.list_statuses() == ["failed", "sent", "sent"]


@pytest.mark.parametrize("is_asynchronous", [False, True])
async def test_reply_is_held_when_whatsapp_finds_the_window_closed(chat, is_asynchronous):
    api = chat.api
    await chat.configure(reopen_template=REOPEN_TEMPLATE)
    await chat.say("Hi")
    await chat.zf.advance(hours=23)
    reports = []
    if is_asynchronous:
        await chat.reply("Late")
        reports = [api.status(api.posts[-1], "failed", 131047)]
        await chat.send(*reports)
    else:
        api.message("Sets the API's window, and is not delivered", age=25 * 3600)
        await chat.reply("Late")
    assert await chat.list_statuses() == ["sent", "held", "sent"]
    assert api.texts()[-1] == INVITATION

    await chat.zf.advance(60)
    assert await chat.say("Back") == ["Late", "You said: Back"]
    assert await chat.send(*reports) == []
    assert await chat.list_statuses() == ["sent"] * 4


async def test_approval_prompt_waits_for_the_approvers_own_window(chat):
    zf, api = chat.zf, chat.api
    agent = await zf.agent(await zf.app(refund, level="approve"))
    approvers = [f"+{build_phone_number(2)}"]
    await chat.configure(
        agent_ids=[agent["id"]], approvers=approvers, reopen_template=REOPEN_TEMPLATE
    )
    zf.model.script(call("refund"), "Refunded")
    await chat.say("Refund me")
    assert api.texts(approvers[0]) == [INVITATION]

    await chat.say("/reset", 2)
    (prompt,) = (post for post in api.posts if post.buttons)
    assert prompt.chat == build_phone_number(2)
    press = api.press(prompt, "Approve", 2)
    assert sorted(await chat.send(press, press)) == ["Approved.", "Refunded"]
    assert len(zf.tools.calls) == 1


async def test_aliases_and_held_replies_are_exported_and_erased_with_the_contact(chat):
    await chat.configure(reopen_template=REOPEN_TEMPLATE)
    await chat.say("Old", age=25 * 3600)
    tables = ("contact_aliases", "held_replies", "tracked_posts")
    assert all([await select_rows(chat.zf, table) for table in tables])
    exported = await export_workspace(chat.zf)
    assert all(table in str(exported) for table in tables[:2])
    await chat.zf.ws.delete(f"/contacts/{(await chat.list_contacts())[0]['id']}")
    assert not any([await select_rows(chat.zf, table) for table in tables])


async def test_split_reply_is_released_in_order_after_window_closed_statuses(chat):
    await chat.configure(reopen_template=REOPEN_TEMPLATE)
    await chat.say("Hi")
    await chat.zf.advance(hours=23)
    await chat.reply("a " * 2000 + "b " * 2000)
    parts = chat.api.posts[1:]
    reports = [chat.api.status(post, "failed", 131047) for post in parts]
    assert await chat.send(*reports) == [INVITATION]
    await chat.zf.advance(60)
    assert await chat.say("Back") == [parts[0].text, parts[1].text, "You said: Back"]
    assert await chat.send(*reports) == []


@pytest.mark.both_databases
async def test_retention_sweep_deletes_expired_held_replies_and_tracked_posts(chat):
    await chat.configure(reopen_template=REOPEN_TEMPLATE)
    await chat.say("Old", age=25 * 3600)
    tables = ("held_replies", "tracked_posts", "contact_aliases")
    for days, expected in ((6, [1, 1, 2]), (2, [0, 1, 2]), (23, [0, 0, 2])):
        await chat.zf.advance(days=days)
        assert [len(await select_rows(chat.zf, table)) for table in tables] == expected
    assert await chat.list_statuses() == ["failed", "sent"]
