"""The `iterate` and `list_buttons` nodes."""

import pytest

from tests.support.flows import (
    build_edge,
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    compile_program,
    connect_flow_chat,
    list_flow_sessions,
)
from zupflow.core.flows.simulation import NewPreview, run_preview
from zupflow.core.formats.escaping import unescape_markdown


def build_loop(items, body, **config):
    return build_linear_flow(
        build_node("each", "iterate", items=items, **config),
        build_message_node("done", "Done"),
        branches=[("each", "item", body)],
        edges=[build_edge(body["id"], "default", "each")],
    )


def simulate(definition, *turns, **variables):
    request = NewPreview(turns=list(turns), variables=variables)
    preview = run_preview(compile_program(definition), request, 0)
    return preview, [unescape_markdown(line.text) for line in preview.lines if line.role == "flow"]


@pytest.mark.both_databases
async def test_loop_continues_after_restart(zf):
    question = build_input_node("rating", "Rate {{ flow.item }} ({{ flow.n }})")
    chat, _ = await connect_flow_chat(zf, build_loop(["tea", "milk"], question, index_variable="n"))
    assert await chat.say("Hi") == ["Rate tea (0)"]
    await zf.restart()
    assert await chat.say("5") == ["Rate milk (1)"]
    assert await chat.say("4") == ["Done"]


async def test_long_loop_exceeds_the_step_budget_in_batches(zf):
    event = build_node("emit", "emit_event", name="seen", data={"item": "{{ flow.item }}"})
    chat, _ = await connect_flow_chat(zf, build_loop(list(range(60)), event))
    assert await chat.say("Hi") == []
    await zf.advance(10)
    (session,) = await list_flow_sessions(zf)
    assert (session["status"], session["variables"]) == ("completed", {"item": 59})


def test_longest_list_is_iterated():
    body = build_node("add", "assign", values={"sum": "{{ flow.sum + flow.item }}"})
    preview, _ = simulate(build_loop("{{ flow.list }}", body), list=list(range(1000)), sum=0)
    assert (preview.session.status, preview.session.variables["sum"]) == ("completed", 499_500)


def test_endless_cycle_around_a_loop_exceeds_the_step_budget():
    definition = build_loop([1, 2], build_node("skip", "assign", values={}))
    definition["edges"].append(build_edge("done", "default", "each"))
    assert simulate(definition)[0].session.error.code == "step_budget"


@pytest.mark.parametrize(
    "value, error", [("a, b", "not a list"), (list(range(1001)), "over the limit of 1000")]
)
def test_invalid_list_selects_error(value, error):
    preview, _ = simulate(build_loop("{{ flow.list }}", build_message_node("say", "x")), list=value)
    assert preview.session.status == "failed" and error in preview.session.error.message


def test_inner_loop_starts_again_after_it_was_left_early():
    definition = {
        "start": "outer",
        "nodes": [
            build_node("outer", "iterate", items=["a", "b"], variable="letter"),
            build_node("inner", "iterate", items=[1, 2, 3]),
            build_message_node("say", "{{ flow.letter }}{{ flow.item }}"),
            build_node("stop", "branch", cases=[{"when": "flow.item == 2", "handle": "leave"}]),
        ],
        "edges": [
            build_edge("outer", "item", "inner"),
            build_edge("inner", "item", "say"),
            build_edge("say", "default", "stop"),
            build_edge("stop", "default", "inner"),
            build_edge("stop", "leave", "outer"),
        ],
    }
    assert simulate(definition)[1] == ["a1", "a2", "b1", "b2"]


def build_picker(items, **config):
    return build_linear_flow(
        build_node("pick", "list_buttons", prompt="Which?", items=items, variable="got", **config),
        build_message_node("tell", "Order {{ flow.got.id }}"),
        branches=[
            ("pick", "empty", build_message_node("none", "None")),
            ("pick", "invalid", build_message_node("bad", "Invalid")),
        ],
    )


async def test_pressed_button_stores_its_item_from_a_later_page(zf):
    orders = [{"id": number, "name": f"Order {number}"} for number in range(30)]
    chat, _ = await connect_flow_chat(zf, build_picker(orders))
    await chat.say("Hi")
    await chat.press("More…")
    await zf.restart()
    assert await chat.press("Order 17") == ["Order 17"]


@pytest.mark.parametrize(
    "answers, expected",
    [(["2"], "Order 8"), (["milk"], "Order 9"), (["more", "?", "?", "?"], "Invalid")],
)
def test_typed_answer_selects_an_item(answers, expected):
    items = [{"id": 7, "is": "{{ flow.secret }}"}, {"id": 8, "is": "Tea"}, {"id": 9, "is": "Milk"}]
    definition = build_picker("{{ flow.list }}", label="{{ item.is }}", page_size=2)
    turns = [{"say": text} for text in ("Hi", *answers)]
    preview, texts = simulate(definition, *turns, list=items, secret="x")
    assert preview.lines[1].buttons == ["{{ flow.secret }}", "Tea", "More…"]
    assert texts[-1] == expected


def test_empty_list_selects_empty():
    assert simulate(build_picker("{{ flow.absent }}"))[1] == ["None"]
