"""The simulation behind `flow test` must match a real conversation."""

import random

import pytest

from tests.support.flows import (
    build_edge,
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    compile_program,
    connect_flow_chat,
)
from zupflow.core.flows import fields
from zupflow.core.flows.scripts import ScriptCase, ScriptCaseRunner
from zupflow.core.flows.simulation import FlowSimulation, SimulationTurn

SHOP = build_linear_flow(
    build_message_node("hi", "By {{ system.trigger }}: {{ message.text }}"),
    build_input_node("count", "How many?", kind="number", retries=1, timeout="10m"),
    build_node("brief", "delay", duration="30s"),
    build_input_node("sure", "{{ flow.count }}, sure?", kind="confirm"),
    build_node("long", "delay", duration="1h"),
    build_message_node("bye", "Sent {{ flow.count }}: {{ flow.sure }}"),
    branches=[("count", "invalid", build_message_node("bad", "Never mind"))],
    edges=[build_edge("count", "timeout", "bye")],
    triggers={"commands": ["order"], "keywords": ["shop"]},
    idle="2h",
)
TEXTS = ["3", "3", "2,5", "yes", "yes", "what", "shop", "/order now", "/other", "/cancel", "/reset"]


@pytest.mark.parametrize("seed", range(8))
async def test_simulation_matches_real_conversation(zf, seed):
    chat, _ = await connect_flow_chat(zf, SHOP)
    simulation = FlowSimulation(compile_program(SHOP), zf.services.clock.now(), {}, {})
    rng = random.Random(seed)
    for index in range(25):
        if index and rng.random() < 0.35:
            turn = {"wait": rng.choice([47, 701, 4003, 8009])}
            await zf.advance(seconds=turn["wait"])
        else:
            turn = {"say": rng.choice(TEXTS) if index else "Hi"}
            await chat.say(turn["say"])
        simulation.apply_turn(fields.parse_config(turn, SimulationTurn, "turn")[0])
    transcript = sorted(await chat.transcript(), key=lambda message: message["id"])
    simulated_texts = [message.text for message in simulation.messages if message.role == "flow"]
    assert simulated_texts == [
        message["text"] for message in transcript if message["role"] == "flow"
    ]


def test_new_session_does_not_hide_earlier_failure():
    flow = build_linear_flow(
        build_input_node("name", "Name?"), build_message_node("broken", "{{ flow.name > 1 }}")
    )
    steps = [{"say": "Hi"}, {"say": "Ada"}, {"say": "Hi"}, {"expect": "Name?"}]
    case, _ = fields.parse_config({"name": "Twice", "steps": steps}, ScriptCase, "test")
    assert "A session failed" in ScriptCaseRunner(compile_program(flow), case).run_case()[1]


@pytest.mark.parametrize(("second_answer", "expected"), [("7", "Got 7"), ("Seven", "Unsure")])
def test_invalid_agent_answer_is_requested_again(second_answer, expected):
    ask = build_node("ask", "agent", agent="a", input="x", schema={"type": "number"}, variable="n")
    branches = [("ask", "invalid", build_message_node("unsure", "Unsure"))]
    flow = build_linear_flow(ask, build_message_node("say", "Got {{ flow.n }}"), branches=branches)
    simulation = FlowSimulation(compile_program(flow), 0, {}, {})
    for answer in ("No idea", second_answer):
        simulation.apply_turn(SimulationTurn(agent=answer))
    assert [message.text for message in simulation.messages] == [expected]
