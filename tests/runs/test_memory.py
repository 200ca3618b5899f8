"""Memories, through the agent's tools, chats and the API."""

import pytest

from tests.support.runs import Gate, expect_api_error
from zupflow.core.chat.channels import Address
from zupflow.testing import Chat, call


def echo_instructions(turn):
    return turn.instructions


async def list_texts(api, **query):
    return [memory["text"] for memory in (await api.get("/memories", **query))["data"]]


async def list_results(zf, run):
    events = await zf.events(run)
    return [event["data"]["result"] for event in events if "result" in event["data"]]


@pytest.mark.both_databases
@pytest.mark.repeat_writes
async def test_memory_is_saved_once_across_a_crash_and_supplied_to_its_user_only(zf):
    agent, gate = await zf.agent(memory=True), Gate()
    save = call("save_memory", text="Likes tea.")
    zf.model.script(save, save, gate.slow)
    run = await zf.run(agent, user="u1")
    await zf.restart()
    gate.opened.set()
    await zf.advance(35)
    assert (await zf.read(run))["status"] == "completed"
    assert await list_texts(zf.ws, user="u1") == ["Likes tea."]

    zf.model.script(echo_instructions)
    assert "Likes tea." in (await zf.run(agent, user="u1"))["output"]
    assert "tea" not in (await zf.run(agent, user="u2"))["output"]
    assert "tea" not in (await zf.run(await zf.agent(name="Forgetful"), user="u1"))["output"]
    zf.ws = await zf.workspace()
    assert "tea" not in (await zf.run(agent, user="u1"))["output"]


async def test_run_without_user_has_no_memory_tools(zf):
    agent = await zf.agent(memory=True)
    zf.model.script(lambda turn: str([tool.name for tool in turn.tools]))
    assert "save_memory" in (await zf.run(agent, user="u1"))["output"]
    assert "memory" not in (await zf.run(agent))["output"]


async def test_relevant_memory_is_supplied_when_not_all_fit(zf):
    await zf.ws.post("/memories", user="u1", text="Is allergic to walnuts.")
    for number in range(8):
        await zf.ws.post("/memories", user="u1", text=f"Trip {number}: {'far ' * 200}")
    agent = await zf.agent(memory=True)
    zf.model.script(call("search_memory", query="walnut"), echo_instructions)

    related = await zf.run(agent, "Is a walnut cake fine?", user="u1")
    unrelated = await zf.run(agent, "Hello", user="u1")

    assert "walnuts" in related["output"]
    assert "walnuts" not in unrelated["output"] and "Trip 7" in unrelated["output"]
    assert "walnuts" in (await list_results(zf, unrelated))[0]


async def test_agent_deletes_only_its_users_memory(zf):
    own, other = [await zf.ws.post("/memories", user=user, text=user) for user in ("u1", "u2")]
    zf.model.script(*(call("delete_memory", id=item["id"]) for item in (other, own)), "Done.")
    run = await zf.run(await zf.agent(memory=True), user="u1")
    assert await list_results(zf, run) == ["This user has no memory with this id.", "Deleted."]
    assert await list_texts(zf.ws) == ["u2"]


async def test_limit_is_reported_to_the_api_and_the_model(zf, monkeypatch):
    monkeypatch.setattr("zupflow.adapters.sql.agents.memories.MAX_MEMORIES_PER_USER", 1)
    monkeypatch.setattr("zupflow.core.agents.memories.MAX_MEMORIES_PER_USER", 1)
    await zf.ws.post("/memories", user="u1", text="First.")
    with expect_api_error(409):
        await zf.ws.post("/memories", user="u1", text="Second.")
    zf.model.script(call("save_memory", text="Second."), "Done.")
    run = await zf.run(await zf.agent(memory=True), user="u1")
    assert "maximum of 1 memories" in (await list_results(zf, run))[0]


async def test_group_chat_sees_only_what_was_saved_in_it(zf):
    chat = await Chat.connect(zf, await zf.agent(memory=True))

    async def say(text, group=None):
        fields = {"address": Address(group), "direct": False, "mentioned": True} if group else {}
        await zf.advance(5)
        return " ".join(await chat.say(text, **fields))

    for fact, group in (("Has debts.", None), ("Plays chess.", "C1")):
        zf.model.script(call("save_memory", text=fact), "Saved.")
        await say("Remember", group)
    zf.model.script(
        call("search_memory", query="debts chess"),
        lambda turn: turn.instructions + turn.messages[-1].text,
    )

    in_private, in_group, in_other = [await say("Hi", group) for group in (None, "C1", "C2")]

    assert "debts" in in_private and "chess" in in_private
    assert "debts" not in in_group and "chess" in in_group
    assert "debts" not in in_other and "chess" not in in_other and "Be brief." in in_other


@pytest.mark.both_databases
async def test_erasing_a_user_or_a_contact_erases_their_memories(zf):
    chat = await Chat.connect(zf, await zf.agent(memory=True))
    zf.model.script(call("save_memory", text="From chat."), "Saved.")
    await chat.say("Remember")
    for user in (chat.contact_id(), "u1", "u2"):
        await zf.ws.post("/memories", user=user, text=user)

    await zf.ws.delete("/users/u1")
    assert await list_texts(zf.ws) == ["u2", chat.contact_id(), "From chat."]
    await zf.ws.delete(f"/conversations/{chat.conversation_id()}")
    assert await list_texts(zf.ws) == ["u2", chat.contact_id()]
    await zf.ws.delete(f"/contacts/{chat.contact_id()}")
    assert await list_texts(zf.ws) == ["u2"]


async def test_edited_memory_is_supplied_until_it_is_deleted(zf):
    agent = await zf.agent(memory=True)
    memory = await zf.ws.post("/memories", user="u1", text="Likes tea.")
    await zf.ws.patch(f"/memories/{memory['id']}", text="Likes coffee.")
    zf.model.script(echo_instructions)
    assert "coffee" in (await zf.run(agent, user="u1"))["output"]
    await zf.ws.delete(f"/memories/{memory['id']}")
    assert "Likes" not in (await zf.run(agent, user="u1"))["output"]
