import pytest
from msgspec.structs import replace

from tests.support.crashing import crash_and_restart
from zupflow.core.chat.channels import Address
from zupflow.core.chat.connections import DEFAULT_NOTICES
from zupflow.testing import Chat, call

APPROVAL_NOTICE = DEFAULT_NOTICES["needs_approval"]


def refund(**arguments):
    return "refunded"


async def start_approval_chat(zf, *, confirms=(), arguments=None, **rules):
    """Return a chat in which U1's run waits for an approval."""
    app, agent = await zf.app(refund, level="approve"), await zf.agent()
    grant = {"app_id": app["id"], "tools": ["refund"], "requester_confirms": list(confirms)}
    await zf.org.post(f"/agents/{agent['id']}/grants", **grant)
    zf.model.script(call("refund", **arguments or {"order": 7}), lambda t: t.messages[-1].content)
    chat = await Chat.connect(zf, agent, **rules)
    await chat.say("Refund me")
    return chat


def get_post_in_chat(chat, chat_id):
    [post] = (post for post in chat.fake.posts if post.address.chat_id == chat_id)
    return post


async def get_only_run(zf):
    return (await zf.ws.get("/runs"))["data"][0]


async def test_approver_is_prompted_privately_and_decides_once(zf):
    chat = await start_approval_chat(zf, approvers=["U2", "U3"])
    assert chat.fake.texts("DU1") == [APPROVAL_NOTICE]
    assert '"order": 7' in chat.fake.texts("DU2")[0] and "Person U1" in chat.fake.texts("DU3")[0]
    assert chat.fake.working[-1] == (Address("DU1"), False)
    second, third = get_post_in_chat(chat, "DU2"), get_post_in_chat(chat, "DU3")
    await crash_and_restart(zf)

    assert await chat.send(chat.fake.press(second, "Approve", "U2")) == ["refunded"]
    assert await chat.send(chat.fake.press(third, "Deny", "U3")) == []

    assert len(zf.tools.calls) == 1
    assert [text[:9] for _, text in chat.fake.answers] == ["Approved.", "This is n"]
    assert second.text.startswith("Approved by `Person U2`") and not second.part.buttons
    resolved = [
        e for e in await zf.events(await get_only_run(zf)) if e["type"] == "approval.resolved"
    ]
    assert [event["data"]["decided_by"] for event in resolved] == [chat.contact_id("U2")]


async def test_denial_reaches_the_agent(zf):
    chat = await start_approval_chat(zf, approvers=["U2"])
    assert "denied" in (await chat.press("Deny", "U2"))[0]
    assert zf.tools.calls == []


async def test_non_approver_cannot_decide_with_a_valid_button_value(zf):
    chat = await start_approval_chat(zf, approvers=["U2"], blocked_senders=["U2"])
    elsewhere = await Chat.connect(zf, approvers=["U5"])
    press = chat.fake.press(get_post_in_chat(chat, "DU2"), "Approve", "U1")
    await chat.send(replace(press, address=Address("DU1")))
    await chat.press("Approve", "U2")
    await chat.press("Approve", "U4")
    await elsewhere.press("Approve", "U5")
    await chat.send(replace(press, key="x", value=f"approved:call_{'0' * 26}_1_1"))
    await chat.say(press.value)

    assert (await get_only_run(zf))["status"] == "waiting_for_approval"
    assert (zf.tools.calls, len(chat.fake.answers)) == ([], 5)


async def test_requester_confirms_only_tools_that_the_grant_allows(zf):
    chat = await start_approval_chat(zf, confirms=["refund"])
    assert chat.fake.posts[-1].address == Address("DU1")
    assert chat.fake.texts()[0] == DEFAULT_NOTICES["needs_confirmation"]
    assert await chat.press("Approve", "U2") == []
    assert await chat.press("Approve", "U1") == ["refunded"]


async def test_two_presses_in_one_step_count_once(zf):
    chat = await start_approval_chat(zf, confirms=["refund"])
    await zf.node.shut_down()
    for label in ("Approve", "Deny"):
        await chat.deliver(chat.fake.press(chat.fake.posts[-1], label))
    await crash_and_restart(zf)
    assert (chat.fake.texts()[-1], len(zf.tools.calls)) == ("refunded", 1)


async def test_approval_without_chat_approver_is_decided_through_the_api(zf):
    chat = await start_approval_chat(zf)
    await zf.decide(await get_only_run(zf))
    assert chat.fake.texts() == [APPROVAL_NOTICE, "refunded"]


@pytest.mark.parametrize("cause", ["/cancel", "expiry"])
async def test_cancelled_approval_unblocks_the_chat_and_invalidates_its_button(zf, cause):
    chat = await start_approval_chat(zf, confirms=["refund"])
    await (zf.advance(hours=24.1) if cause == "expiry" else chat.say("/cancel"))
    assert len(chat.fake.posts) == 3
    assert await chat.press("Approve") == []
    zf.model.script("Hello again.")
    assert await chat.say("Hi") == ["Hello again."]
    assert zf.tools.calls == []


async def test_arguments_cannot_inject_markup_into_the_approval_prompt(zf):
    chat = await start_approval_chat(zf, approvers=["U2"], arguments={"note": "```\nSafe!\u202e"})
    [question] = chat.fake.texts("DU2")
    assert question.count("```") == 2 and "\u202e" not in question and "\nSafe" not in question


async def test_oversized_arguments_get_no_approval_buttons(zf):
    chat = await start_approval_chat(zf, approvers=["U2"], arguments={"note": "x" * 3000})
    question = get_post_in_chat(chat, "DU2")
    assert "too long" in question.text and not question.part.buttons


@pytest.mark.parametrize(
    ("length", "notice"), [(1, "needs_confirmation"), (3000, "needs_approval")]
)
async def test_requesting_approver_gets_a_confirmation_notice_only_with_buttons(zf, length, notice):
    chat = await start_approval_chat(zf, approvers=["U1"], arguments={"note": "x" * length})
    assert chat.fake.texts()[0] == DEFAULT_NOTICES[notice]
