"""Generated graphs, with cycles, subflows and every kind of wait."""

from random import Random

import msgspec
import pytest

from tests.support.damage import corrupt_json
from tests.support.flows import (
    build_edge,
    build_input_node,
    build_message_node,
    build_node,
    compile_program,
)
from zupflow.core.flows import checks, engine, fields
from zupflow.core.flows.engine import SessionExecutor, create_session
from zupflow.core.flows.environment import FlowEnvironment
from zupflow.core.flows.handlers import Finished, HandedBack, Heard, Problem, Replied, TimedOut
from zupflow.core.flows.registry import NodeRegistry
from zupflow.core.flows.sessions import FlowSessionState

COUNT = "{{ flow.n | default(0) + 1 }}"
NODES = [
    build_message_node(
        "", "n is {{ flow.n }}, {{ contact.seen }}, {{ message.text }}, {{ system.error }}"
    ),
    build_message_node("", "Pick", buttons=["a", "b"], timeout=90),
    build_input_node("", variable="n", kind="number", retries=1),
    build_input_node("", variable="sure", kind="confirm", timeout=5),
    build_node("", "assign", values={"n": COUNT, "contact.seen": "{{ system.now }}"}),
    build_node("", "assign", values={"big": ["{{ flow.big }}", "{{ flow.big }}"]}),
    build_node("", "assign", values={"n": "{{ 6 // (flow.n | default(0) % 3) }}"}),
    build_node("", "branch", cases=[{"when": "flow.n > 3", "handle": "many"}]),
    build_node("", "set_tag", add="t{{ flow.n }}"),
    build_node("", "delay", duration=1),
    build_node("", "delay", duration="2h"),
    build_node("", "emit_event", name="e", data={"n": "{{ flow.n }}"}),
    build_node("", "http", url="https://a.example/{{ flow.n }}", variable="got"),
    build_node("", "tool", app="a", tool="t", variable="got"),
    build_node("", "agent", agent="a", input="x", converse=True, max_turns=2),
    build_node("", "agent", agent="a", input="x", schema={"type": "number"}, variable="n"),
    build_node("", "handoff", timeout=100),
    build_node("", "end", outcome="won"),
]
SUBFLOW = build_node(
    "", "subflow", flow="inner", input={"n": COUNT}, variable="got", outcomes=["won"]
)
FAILED = Finished(problem=Problem("failed", "It failed."))
EVENTS = {
    "answer": [Heard("2"), Heard("yes"), Heard("a"), Heard("what?"), TimedOut()],
    "time": [TimedOut()],
    "run": [Finished("4"), Finished("Bye [[done]]"), FAILED],
    "http": [Finished({"status": 200, "body": "ok"}), Finished({"status": 500}), FAILED],
    "person": [Heard("Hello?"), Replied("Hi"), HandedBack(), TimedOut()],
}
SEEDS = range(150)


def generate_graph(rng, kinds):
    """Return a definition whose handles lead to random nodes, without unreachable nodes."""
    nodes = [rng.choice(kinds) | {"id": f"n{index}"} for index in range(rng.randint(1, 12))]
    edges, reached = [], [nodes[0]]
    for node in reached:
        handler = NodeRegistry().find_handler(node["type"], 1)
        for handle in [
            *handler.handles(fields.parse_config(node["config"], handler.config)[0]),
            "error",
        ]:
            if rng.random() < 0.9:
                target = rng.choice(nodes)
                edges.append(build_edge(node["id"], handle, target["id"]))
                reached += [] if target in reached else [target]
    return {"start": "n0", "nodes": reached, "edges": edges}


def generate_program(seed):
    rng = Random(seed)
    return compile_program(
        generate_graph(rng, [*NODES, SUBFLOW, SUBFLOW]), inner=generate_graph(rng, NODES)
    )


def execute_events(flow, seed, *, interrupted=False):
    """Return the encoded results of 30 random events.

    With `interrupted`, the state is serialized to JSON and restored before each step.
    """
    rng, environment, steps, effects = Random(seed), FlowEnvironment(1e9, {"tags": []}), [], []
    executor = SessionExecutor(
        flow, create_session(flow, "fs_1", environment.now, "api", {}), environment
    )

    def recreate_executor():
        nonlocal executor, environment
        steps.extend(executor.steps)
        effects.extend(
            (pending_effect.effect, pending_effect.token)
            for pending_effect in executor.pending_effects
        )
        session, contact = executor.session, environment.contact
        if interrupted:
            stored = msgspec.json.encode((session, contact))
            session, contact = msgspec.json.decode(stored, type=tuple[FlowSessionState, dict])
        environment = FlowEnvironment(environment.now, contact, meter=environment.meter)
        executor = SessionExecutor(flow, session, environment)

    for _ in range(30):
        step_count = 0
        while executor.is_runnable:
            if interrupted:
                recreate_executor()
            executor.execute_step()
            step_count += 1
            assert step_count <= engine.STEP_BUDGET + 1
        if not (waiting := executor.session.waiting):
            break
        event = rng.choice(EVENTS[waiting.on])
        environment.now = waiting.until if isinstance(event, TimedOut) else environment.now + 1
        recreate_executor()
        executor.resume_session(event)
    recreate_executor()
    return msgspec.json.encode((executor.session, environment.contact, steps, effects))


@pytest.fixture(autouse=True)
def reduce_limits(monkeypatch):
    """Lower the limits, so that the many infinite cycles end quickly."""
    monkeypatch.setattr(engine, "STEP_BUDGET", 200)
    monkeypatch.setitem(engine.MAX_STATE_BYTES, "flow", 40)


def test_execution_terminates_deterministically_and_survives_interruption_at_every_step():
    all_results = b""
    for seed in SEEDS:
        result = execute_events(generate_program(seed), seed)
        assert execute_events(generate_program(seed), seed) == result, seed
        assert execute_events(generate_program(seed), seed, interrupted=True) == result, seed
        all_results += result
    assert all_results.count(b"node_crashed") == 0
    for reached in (b"step_budget", b"state_too_large", b"enters inner", b"flow.expired", b'"won"'):
        assert all_results.count(reached), reached


def test_cycle_of_calls_without_contact_input_exceeds_step_budget():
    call = build_node("a", "tool", app="a", tool="t")
    flow = compile_program(
        {"start": "a", "nodes": [call], "edges": [build_edge("a", "default", "a")]}
    )
    executor = SessionExecutor(
        flow, create_session(flow, "fs_1", 1, "api", {}), FlowEnvironment(1, {})
    )
    for _ in range(engine.STEP_BUDGET // engine.EFFECT_STEP_COST + 1):
        executor.run()
        if executor.session.waiting:
            executor.resume_session(Finished("ok"))
    assert executor.session.error.code == "step_budget"


def test_corrupted_definition_is_rejected_or_runs_without_crash():
    unusual_values = [None, True, 0, -1, 1.5, "", "x", "{{", "1", [], [None], {}, {"a": {}}]
    validation_results = set()
    for seed in range(500):
        rng = Random(seed)
        header = {"triggers": {"commands": ["a"]}, "timezone": "UTC", "idle": 5, "language": "en"}
        definition = corrupt_json(generate_graph(rng, NODES) | header, rng, unusual_values)
        errors = checks.check_definition(definition, NodeRegistry()).errors
        validation_results.add(bool(errors))
        if not errors:
            result = execute_events(compile_program(definition), seed)
            assert result.count(b"node_crashed") + result.count(b"unknown_type") == 0, seed
    assert validation_results == {True, False}
