"""Several conversations per visitor, and what happens when one is opened."""

import pytest

from tests.support.console import ConsoleClient
from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    publish_flow,
)
from tests.support.web_chat import VisitorClient, create_visitor, create_web_connection
from zupflow.testing.harness import ApiError

SIGN_UP = build_linear_flow(
    build_input_node("email", "Your email?", kind="email"),
    build_message_node("end", "Thanks, {{ flow.email }}"),
)


async def send_to_thread(visitor, thread, text):
    await visitor.post(f"/messages?thread={thread}", key=f"{thread}-{len(text)}", text=text)
    await visitor.zf.advance(1)
    return await list_texts(visitor, thread)


async def list_texts(visitor, thread):
    page = await visitor.get("/messages", thread=thread)
    return [message["text"] for message in reversed(page["data"])]


@pytest.mark.both_databases
async def test_threads_have_separate_histories_and_belong_to_one_user(zf):
    connection = await create_web_connection(zf, await zf.agent())
    ada, bob = [
        await VisitorClient.create_authenticated(zf, connection, user) for user in ("ada", "bob")
    ]
    await ada.say("First\n  topic")
    await zf.advance(1)
    assert await send_to_thread(ada, "b", "Second") == ["Second", "You said: Second"]
    assert await list_texts(bob, "b") == (await bob.get("/threads"))["data"] == []
    assert len({run["session_id"] for run in (await zf.ws.get("/runs"))["data"]}) == 2

    first_page = await ada.get("/threads", limit=1)
    last_page = await ada.get("/threads", cursor=first_page["next_cursor"])
    threads = [(item["thread"], item["title"]) for item in first_page["data"] + last_page["data"]]
    assert threads == [("b", "Second"), (None, "First topic")]
    assert last_page["next_cursor"] is None

    await zf.ws.delete("/users/ada")
    assert (await ada.get("/threads"))["data"] == await list_texts(ada, "b") == []


async def test_threads_share_the_users_quota_and_can_be_turned_off(zf):
    connection = await create_web_connection(zf, await zf.agent(), messages_per_day=1)
    ada = await VisitorClient.create_authenticated(zf, connection)
    await send_to_thread(ada, "a", "one")
    await send_to_thread(ada, "b", "two")
    with pytest.raises(ApiError, match="429"):
        await send_to_thread(ada, "c", "three")
    await zf.ws.patch(f"/connections/{connection['id']}", allow_threads=False)
    with pytest.raises(ApiError, match="403"):
        await list_texts(ada, "a")


@pytest.mark.both_databases
async def test_opening_flow_starts_once_per_conversation(zf):
    flow = await publish_flow(zf.ws, SIGN_UP)
    ada = await create_visitor(zf, await zf.agent(), opening_flow_id=flow["id"])
    for key in ("tab-1", "tab-2"):
        await ada.post("/openings", key=key)
    await zf.restart()
    [question] = await ada.history()
    assert (question["text"], question["input_kind"]) == ("Your email?", "email")
    await ada.say("ada@shop.example")
    await ada.post("/openings", key="tab-3")
    assert (await ada.say("Hi"))[2:] == ["Thanks, ada@shop.example", "Hi", "You said: Hi"]
    await ada.post("/openings?thread=b", key="tab-4")
    await zf.settle()
    assert await list_texts(ada, "b") == ["Your email?"]


async def test_openings_are_limited_separately_from_anonymous_messages(zf):
    flow = await publish_flow(zf.ws, SIGN_UP)
    connection = await create_web_connection(
        zf, opening_flow_id=flow["id"], allow_anonymous=True, anonymous_messages_per_day=1
    )
    visitor = await VisitorClient.anonymous(zf, connection)
    await visitor.post("/openings", key="a")
    with pytest.raises(ApiError, match="429"):
        await visitor.post("/openings?thread=b", key="b")
    assert (await visitor.say("a@shop.example"))[-1] == "Thanks, a@shop.example"


async def test_settings_saved_in_the_console_reach_the_visitor(zf):
    connection = await create_web_connection(zf, await zf.agent())
    console, path = await ConsoleClient.sign_in(zf), f"/connections/{connection['id']}"
    prompts = ["Hello, where is my order?", "Returns"]
    await console.submit(path, "update_connection", suggested_prompts="\r\n".join(prompts))
    assert ["\n".join(prompts)] in (await console.get(path)).form("update_connection").values()
    await console.submit(path, "update_connection", greeting="Welcome")
    ada = await VisitorClient.create_authenticated(zf, connection)
    settings = await ada.get("/settings")
    assert (settings["greeting"], settings["suggested_prompts"]) == ("Welcome", prompts)
    with pytest.raises(ApiError, match="no flow"):
        await zf.ws.patch(path, opening_flow_id="flow_missing")
