import json

import pytest

from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    compile_program,
)
from zupflow.core.errors import StartupError
from zupflow.core.flows import fields
from zupflow.core.flows.fields import Config
from zupflow.core.flows.handlers import NodeHandler, Result
from zupflow.core.flows.programs import FlowProgram, Source
from zupflow.core.flows.registry import NodeRegistry
from zupflow.core.flows.simulation import FlowSimulation, SimulationTurn
from zupflow.services.flows.programs import load_node_registry

NOW = 1_900_000_000  # 17 March 2030, 17:46:40 UTC


def simulate_flow(flow, *turns, contact=None, **variables):
    simulation = FlowSimulation(
        compile_program(flow) if isinstance(flow, dict) else flow, NOW, contact or {}, variables
    )
    simulation.start_flow()
    for turn in turns:
        simulation.apply_turn(
            fields.parse_config({"say": turn} if isinstance(turn, str) else turn, SimulationTurn)[0]
        )
    return simulation


def list_flow_texts(simulation):
    return [message.text for message in simulation.messages if message.role == "flow"]


def test_invalid_answer_is_retried_and_then_exits_by_invalid():
    question = build_input_node("age", "Age?", kind="number", min=18, integer=True, retries=2)
    flow = build_linear_flow(
        question,
        build_message_node("ok", "ok"),
        branches=[("age", "invalid", build_message_node("no", "Never mind"))],
    )
    assert list_flow_texts(simulate_flow(flow, "17", "18,5", "old")) == [
        "Age?",
        "Please send a number of at least 18.",
        "Please send a whole number.",
        "Never mind",
    ]


def test_without_edge_failure_handle_ends_session_and_choice_follows_default():
    flow = build_linear_flow(
        build_input_node("pick", options=["Tea", "Coffee"], retries=0),
        build_message_node("ok", "{{ flow.pick }}"),
    )
    assert list_flow_texts(simulate_flow(flow, "coffee"))[-1] == "Coffee"
    simulation = simulate_flow(flow, "milk")
    assert list_flow_texts(simulation) == [
        "?",
        "Sorry, I could not complete this. Please start again.",
    ]
    assert (simulation.session.status, simulation.session.outcome) == ("failed", "invalid")


def test_retry_prompt_uses_contact_language():
    flow = build_linear_flow(
        build_input_node("n", {"en": "How many?", "de": "Wie viele?"}, kind="number")
    )
    assert (
        list_flow_texts(simulate_flow(flow, "x", contact={"language": "de_CH"}))
        == ["Wie viele?"] * 2
    )
    assert list_flow_texts(simulate_flow(flow, "x", contact={"language": "ja"}))[1].startswith(
        "Please send a number"
    )


def test_retry_text_replaces_hint_in_each_language():
    hints = {"en": "Digits, please.", "de": "Bitte in Ziffern."}
    flow = build_linear_flow(build_input_node("n", "?", kind="number", retry_text=hints))
    for language, hint in hints.items():
        assert list_flow_texts(simulate_flow(flow, "x", contact={"language": language})) == [
            "?",
            hint,
        ]


def test_contact_input_is_escaped_for_markdown_url_header_and_json():
    typed = '../a?b=[x](y)&"{{ 7*7 }}"\r\nHost: é'
    call = build_node(
        "call",
        "http",
        url="https://shop.example/o/{{ flow.a }}",
        query={"q": "{{ flow.a }}"},
        headers={"X-Note": "{{ flow.a }}"},
        json={"note": "Said {{ flow.a }}", "n": "{{ 1 + 1 }}"},
    )
    simulation = simulate_flow(
        build_linear_flow(
            build_input_node("a"), build_message_node("echo", "**{{ flow.a }}**"), call
        ),
        typed,
    )
    sent = simulation.pending_call
    assert list_flow_texts(simulation)[1] == '**../a?b=\\[x\\]\\(y\\)&"{{ 7\\*7 }}"\r\nHost: é**'
    assert sent.url.count("/") == 4 and sent.url.count("?") == 1 and "&" not in sent.url
    assert sent.headers["x-note"].endswith("%0D%0AHost: %C3%A9")
    assert (sent.method, json.loads(sent.body)) == ("POST", {"note": f"Said {typed}", "n": 2})


def test_subflow_has_own_variables_and_returns_outcome():
    inner = build_linear_flow(
        build_input_node("a", "{{ flow.who }}{{ flow.mine }}?"),
        build_node("end", "end", outcome="ok"),
    )
    call = build_node(
        "sub", "subflow", flow="inner", input={"who": "Ada"}, variable="got", outcomes="ok"
    )
    outer = build_linear_flow(
        call,
        branches=[("sub", "ok", build_message_node("back", "{{ flow.got.a }} {{ flow.mine }}"))],
    )
    assert list_flow_texts(simulate_flow(compile_program(outer, inner=inner), "x", mine=1)) == [
        "Ada?",
        "x 1",
    ]


def test_subflow_failure_exits_caller_by_error():
    caught = build_message_node("caught", "{{ system.error.code }}")
    outer = build_linear_flow(
        build_node("sub", "subflow", flow="inner"), branches=[("sub", "error", caught)]
    )
    assert list_flow_texts(
        simulate_flow(
            compile_program(outer, inner=build_linear_flow(build_message_node("a", "{{ 1 / 0 }}")))
        )
    ) == ["template"]


def test_delay_until_respects_daylight_saving_time():
    flow = build_linear_flow(
        build_node("wait", "delay", until="2030-03-31 09:00"), timezone="Europe/Berlin"
    )
    assert simulate_flow(flow).session.waiting.until == 1_901_170_800  # 07:00 UTC, in summer time


def test_oversized_state_change_is_rejected_atomically():
    grow = build_node("grow", "assign", values={"a": 1, "contact.b": "{{ flow.big }}"})
    simulation = simulate_flow(build_linear_flow(grow), big="x" * 20_000)
    assert simulation.session.error.code == "state_too_large"
    assert "a" not in simulation.session.frames[0].variables


def test_only_visited_nodes_are_compiled():
    class CountingRegistry(NodeRegistry):
        lookup_count = 0

        def find_handler(self, name, version):
            self.lookup_count += 1
            return super().find_handler(name, version)

    registry, large = (
        CountingRegistry(),
        build_linear_flow(*(build_input_node(f"q{n}") for n in range(1000))),
    )
    flow = FlowProgram([Source("flow_1", "main", 1, large)], registry)
    for _ in range(2):
        simulate_flow(flow, "a", "b")
    assert registry.lookup_count == 3


class Shout(NodeHandler):
    name, config = "shout", Config

    def enter(self, config, context):
        return Result(changes={"flow.loud": context.variables["flow"]["word"].upper()})


def test_entry_point_registers_node_type(tmp_path, monkeypatch):
    (tmp_path / "loud-1.dist-info").mkdir()
    (tmp_path / "loud-1.dist-info/METADATA").write_text("Name: loud\nVersion: 1\n")
    entry_points = f"[zupflow.nodes]\nshout = {__name__}:Shout\n"
    (tmp_path / "loud-1.dist-info/entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(tmp_path)
    flow = compile_program(
        build_linear_flow(build_node("a", "shout"), build_message_node("b", "{{ flow.loud }}")),
        load_node_registry(),
    )

    assert list_flow_texts(simulate_flow(flow, word="hi")) == ["HI"]
    assert simulate_flow(flow).session.error.code == "node_crashed"
    assert (
        simulate_flow(FlowProgram([flow.root.source], NodeRegistry())).session.error.code
        == "unknown_type"
    )
    with pytest.raises(StartupError, match="Two packages"):
        NodeRegistry([Shout(), Shout()])
