"""Private memories stay out of every run that a group chat causes."""

import pytest

from tests.support.flows import build_linear_flow, build_node, connect_flow_chat
from tests.support.sub_agents import create_agent, script_agents
from zupflow.core.chat.channels import Address
from zupflow.ports.models import ProviderError
from zupflow.testing import Chat, call

GROUP = {"address": Address("C1"), "direct": False, "mentioned": True}
MEMORY_STEPS = [
    call("search_memory", query="debts"),
    call("save_memory", text="Plays chess."),
    "Done.",
]


async def assert_group_isolation(zf):
    """Assert that no request had the private memory, and that the new one belongs to the group."""
    assert "Has debts" not in str(zf.model.turns)
    memories = (await zf.ws.get("/memories"))["data"]
    assert [(memory["text"], memory["private"]) for memory in memories] == [
        ("Plays chess.", False),
        ("Has debts.", True),
    ]
    assert memories[0]["user"] == memories[1]["user"]


async def add_private_memory(zf, chat):
    await chat.say("/help")
    await zf.ws.post("/memories", user=chat.contact_id(), text="Has debts.")
    await zf.advance(5)


@pytest.mark.parametrize("mode", ["calls", "handoffs"])
async def test_sub_agent_in_a_group_gets_no_private_memory(zf, mode):
    worker = await create_agent(zf, "worker", memory=True)
    chat = await Chat.connect(zf, await create_agent(zf, "root", **{mode: [worker]}))
    await add_private_memory(zf, chat)
    # After a handoff, the worker continues the run at its second turn.
    worker_steps = MEMORY_STEPS if mode == "calls" else ["Unused.", *MEMORY_STEPS]
    script_agents(zf, root=[call("worker", input="Help"), "Done."], worker=worker_steps)
    await chat.say("Hi", **GROUP)
    await assert_group_isolation(zf)


async def test_agent_of_a_flow_in_a_group_gets_no_private_memory(zf):
    agent = await zf.agent(memory=True)
    flow = build_linear_flow(build_node("ask", "agent", agent=agent["id"]))
    chat, _ = await connect_flow_chat(zf, flow)
    await add_private_memory(zf, chat)
    zf.model.script(*MEMORY_STEPS)
    await chat.say("Hi", **GROUP)
    await assert_group_isolation(zf)


async def test_retry_of_a_group_run_gets_no_private_memory(zf):
    chat = await Chat.connect(zf, await zf.agent(memory=True))
    await add_private_memory(zf, chat)
    zf.model.script(ProviderError("invalid_turn", "Rejected."))
    await chat.say("Hi", **GROUP)
    (failed,) = (await zf.ws.get("/runs", status="failed"))["data"]
    zf.model.script(*MEMORY_STEPS)
    await zf.ws.post(f"/runs/{failed['id']}/retry")
    await zf.settle()
    await assert_group_isolation(zf)
