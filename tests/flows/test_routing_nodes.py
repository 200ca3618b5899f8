"""The `split` and `route` nodes."""

from collections import Counter

import pytest

from tests.support.flows import (
    build_linear_flow,
    build_message_node,
    build_node,
    compile_program,
    connect_flow_chat,
)
from zupflow.core.flows.simulation import NewPreview, run_preview


def assign_variants(**weights):
    variants = [{"handle": handle, "weight": weight} for handle, weight in weights.items()]
    node = build_node("test", "split", variants=variants, variable="variant")
    program = compile_program(build_linear_flow(node))
    requests = (NewPreview(contact={"id": f"contact_{index}"}) for index in range(2000))
    return [run_preview(program, request, 0).session.variables["variant"] for request in requests]


def test_split_follows_weights_and_moves_contacts_only_to_a_raised_variant():
    before, after = assign_variants(A=70, B=20, C=10, D=0), assign_variants(C=10, B=40, A=70, D=0)
    assert Counter(before) == pytest.approx({"A": 1400, "B": 400, "C": 200}, abs=60)
    assert {new for old, new in zip(before, after, strict=True) if old != new} == {"B"}


async def test_contact_keeps_its_variant_across_sessions_and_versions(zf):
    definition = build_linear_flow(
        build_node("test", "split", variants=list("ABCDEFGHIJ"), variable="variant"),
        build_message_node("tell", "{{ flow.variant }}"),
    )
    chat, flow = await connect_flow_chat(zf, definition)
    before = [await chat.say("Hi", f"U{index}") for index in range(5)]
    await zf.ws.patch(f"/flows/{flow['id']}", definition=definition | {"description": "New"})
    await zf.ws.post(f"/flows/{flow['id']}/publish")
    assert [await chat.say("Hi", f"U{index}") for index in range(5)] == before


ROUTER = build_linear_flow(
    build_node(
        "route",
        "route",
        model="scripted",
        routes=[{"handle": "billing", "description": "Invoices and refunds"}, "sales"],
    ),
    build_message_node("other", "Other"),
    branches=[
        ("route", "billing", build_message_node("billing", "Billing")),
        ("route", "error", build_message_node("failed", "Failed: {{ system.error.code }}")),
    ],
)


@pytest.mark.parametrize(
    "route, expected",
    [("billing", "Billing"), ("default", "Other"), ("error", "Failed: invalid_output")],
)
async def test_model_chooses_the_exit_in_a_run_without_tools(zf, route, expected):
    await zf.agent()
    turns = []
    zf.model.script(lambda turn: turns.append(turn) or f'{{"route": "{route}"}}')
    chat, _ = await connect_flow_chat(zf, ROUTER)
    assert await chat.say("I was charged twice") == [expected]
    assert not turns[0].tools
    assert "Invoices and refunds" in repr(turns[0]) and "charged twice" in repr(turns[0])
    (run,) = (await zf.ws.get("/runs"))["data"]
    assert run["usage"]["input_tokens"] > 0


async def test_route_respects_the_budget(zf):
    await zf.agent()
    await zf.ws.put("/budget", tokens=1, period="day")
    chat, _ = await connect_flow_chat(zf, ROUTER)
    assert await chat.say("Hi") == ["Failed: budget_exceeded"]


async def test_deleted_model_selects_error_and_prevents_publishing(zf):
    agent = await zf.agent()
    chat, flow = await connect_flow_chat(zf, ROUTER)
    direct_run = await zf.ws.request(
        "POST", f"/agents/{agent['model_id']}/runs", json={"input": "Hi"}
    )
    assert direct_run.status_code == 404
    await zf.org.delete(f"/agents/{agent['id']}")
    await zf.org.delete(f"/models/{agent['model_id']}")
    assert await chat.say("Hi") == ["Failed: model_deleted"]
    (error,) = (await zf.ws.post(f"/flows/{flow['id']}/check"))["faults"]
    assert error["path"] == "nodes[0].config.model"
