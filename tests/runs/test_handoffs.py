"""Sub-agents in `handoff` mode, and other changes of a session's agent."""

from tests.support.runs import (
    Gate,
    expect_api_error,
    list_event_data,
    list_prompt_texts,
    look_up,
    refund,
)
from tests.support.sub_agents import create_agent, script_agents
from tests.support.web_chat import create_visitor
from zupflow.testing import call

HAND_OFF = call("billing", input="A refund")


async def create_triage(zf, *apps):
    billing = await create_agent(zf, "billing", await zf.app(refund, key="bank"))
    return await create_agent(zf, "triage", *apps, handoffs=[billing]), billing


async def test_specialist_continues_session_with_history_and_own_grants(zf):
    triage, billing = await create_triage(zf)
    script_agents(zf, triage=["Hello, Ada."])
    await zf.run(triage, "I am Ada", session_id="s")
    script_agents(zf, triage=[HAND_OFF], billing=["Welcome.", call("refund", order=7), "Refunded."])
    run = await zf.run(triage, "Refund order 7", session_id="s")
    assert (run["output"], run["agent_id"], len(zf.tools.calls)) == ("Refunded.", billing["id"], 1)
    assert list_prompt_texts(zf)[:3] == ["I am Ada", "Hello, Ada.", "Refund order 7"]
    assert (await zf.ws.get(f"/runs?agent_id={billing['id']}"))["data"] == [run]
    for turn, name in ((1, "triage"), (2, "billing")):
        request = await zf.ws.get(f"/runs/{run['id']}/turns/{turn}/request")
        assert (request["instructions"].split()[0], request["exact"]) == (name, True)
    for addressed in (triage, billing):
        assert (await zf.run(addressed, "Thanks", session_id="s"))["output"] == "Welcome."
        assert "Refunded." in list_prompt_texts(zf)
    with expect_api_error(409):
        await zf.run(await create_agent(zf, "other"), session_id="s")
    await zf.org.patch(f"/agents/{triage['id']}", sub_agents=[])
    script_agents(zf, triage=["Triage again."])
    assert (await zf.run(triage, session_id="s"))["output"] == "Triage again."


async def test_specialist_hands_back_in_later_run_but_never_in_a_cycle(zf):
    triage, _ = await create_triage(zf)
    script_agents(zf, triage=[HAND_OFF], billing=[None, call("hand_back"), "Billing."])
    assert (await zf.run(triage, session_id="s"))["output"] == "Billing."
    script_agents(zf, billing=[call("hand_back")], triage=[None, HAND_OFF, "Triage."])
    run = await zf.run(triage, session_id="s")
    assert run["output"] == "Triage."
    assert (await list_event_data(zf, run, "tool_call.failed"))[0]["code"] == "cycle"
    script_agents(zf, triage=["Still triage."])
    assert (await zf.run(triage, session_id="s"))["output"] == "Still triage."


async def test_handoff_follows_other_calls_of_its_turn_and_applies_to_queued_runs(zf):
    triage, _ = await create_triage(zf, await zf.app(look_up, level="approve"))
    gate = Gate("Billing.")
    script_agents(zf, triage=[[HAND_OFF, call("look_up", order=7)]], billing=[gate.slow])
    first, second = [await zf.run(triage, session_id="s") for _ in range(2)]
    assert (first["status"], first["agent_id"]) == ("waiting_for_approval", triage["id"])
    await zf.decide(first)
    await zf.restart()
    gate.opened.set()
    await zf.advance(35)
    assert [(await zf.read(run))["output"] for run in (first, second)] == ["Billing."] * 2
    assert (await zf.read(second))["handoffs"] == []
    assert len(zf.tools.calls) == 1


async def test_agent_that_is_named_in_chat_sees_history_until_reset(zf):
    agents = [await create_agent(zf, name) for name in ("support", "billing")]
    script_agents(zf, support=["Hello, Ada."], billing=["Billing here."])
    visitor = await create_visitor(zf, *agents)
    await visitor.say("I am Ada")
    await visitor.say("Billing: who am I?")
    assert list_prompt_texts(zf) == ["I am Ada", "Hello, Ada.", "Billing: who am I?"]
    assert (await visitor.say("Support: back"))[-1] == "Hello, Ada."
    assert "Billing here." in list_prompt_texts(zf)
    await visitor.say("/reset")
    await visitor.say("Billing: again")
    assert list_prompt_texts(zf) == ["Billing: again"]


async def test_next_agent_of_flow_sees_history(zf):
    for name in ("support", "billing"):
        await create_agent(zf, name)
    script_agents(zf, support=["Hello, Ada."], billing=["Billing here."])
    nodes = [
        {"id": "first", "type": "agent", "config": {"agent": "support"}},
        {"id": "second", "type": "agent", "config": {"agent": "billing", "input": "Go on"}},
    ]
    definition = {
        "start": "first",
        "nodes": nodes,
        "edges": [{"source": "first", "target": "second"}],
    }
    flow = await zf.org.post("/flows", key="help", definition=definition)
    await zf.org.post(f"/flows/{flow['id']}/publish")
    await (await create_visitor(zf, default_flow_id=flow["id"])).say("I am Ada")
    assert list_prompt_texts(zf) == ["I am Ada", "Hello, Ada.", "Go on"]


async def test_specialist_keeps_the_output_schema_of_the_addressed_agent(zf):
    schema = {"type": "object", "required": ["topic"]}
    billing = await create_agent(zf, "billing")
    triage = await create_agent(zf, "triage", handoffs=[billing], output_schema=schema)
    script_agents(zf, triage=[call("billing")], billing=['{"topic": "invoice"}'])
    for turn in (2, 1):
        run = await zf.run(triage, session_id="s")
        assert (run["agent_id"], run["output_json"]) == (billing["id"], {"topic": "invoice"})
        request = await zf.ws.get(f"/runs/{run['id']}/turns/{turn}/request")
        assert (request["output_schema"], request["exact"]) == (schema, True)

    script_agents(zf, triage=[call("billing")], billing=["Prose."])
    failed_run = await zf.run(triage)
    assert failed_run["error"]["code"] == "invalid_output"
    script_agents(zf, billing=['{"topic": "refund"}'])
    retry = await zf.ws.post(f"/runs/{failed_run['id']}/retry")
    await zf.settle()
    assert (await zf.read(retry))["output_json"] == {"topic": "refund"}
