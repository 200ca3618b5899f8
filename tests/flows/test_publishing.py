import pytest

from tests.support.flows import (
    build_edge,
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    connect_flow_chat,
    publish_flow,
)
from zupflow.testing import Chat
from zupflow.testing.harness import ApiError

HELLO = build_linear_flow(build_message_node("hello", "Hello"))


def build_calling_flow(*keys):
    return build_linear_flow(*(build_node(f"to_{key}", "subflow", flow=key) for key in keys))


async def capture_api_error(request):
    with pytest.raises(ApiError) as raised:
        await request
    return raised.value


async def test_publishing_reports_every_error_with_node_and_field(zf):
    definition = build_linear_flow(
        build_node("a", "send_mesage"),
        build_node("b", "input", promt="?", retries=-1, variable="system.now", kind="numbr"),
        build_message_node("c", "{{ flow.name"),
        build_message_node("d", "{{ name }}", buttons=["x", {"label": "{{ 1 | nope }}"}]),
        build_node("e", "agent", agent="Nobody"),
        build_node("f", "subflow", flow="main"),
        build_node("g", "subflow", flow="absent"),
        build_node("h", "http", url="https://a.example", headers={"Authorization": "Bearer abc"}),
        build_node("i", "delay", duration="soon"),
        build_message_node("j", "Fine") | {"version": 9},
        edges=[
            build_edge("e", "yes", "a"),
            build_edge("a", "error", "nowhere"),
            build_edge("a", "default", "c"),
        ],
        timezone="Mars/Olympus",
    )
    definition["nodes"] += [build_message_node("island", "Hi"), build_message_node("a", "Twin")]
    flow = await zf.ws.post("/flows", key="main", definition=definition)

    error = await capture_api_error(zf.ws.post(f"/flows/{flow['id']}/publish"))

    expected = {
        "timezone": "time zone",
        "nodes[0].type": "Node `a`: Unknown type `send_mesage`. Did you mean `send_message`?",
        "nodes[1].config.promt": "Did you mean `prompt`?",
        "nodes[1].config.prompt": "required",
        "nodes[1].config.retries": ">= 0",
        "nodes[1].config.variable": "read-only",
        "nodes[1].config.kind": "Did you mean `number`?",
        "nodes[2].config.text": "Broken template",
        "nodes[3].config.text": "Write flow.name",
        "nodes[3].config.buttons[1].label": "Unknown filter",
        "nodes[4].config.agent": "No agent",
        "nodes[5].config.flow": "main → main",
        "nodes[6].config.flow": "Publish it first",
        "nodes[7].config.headers.Authorization": "credential",
        "nodes[8].config.duration": "a duration",
        "nodes[9].version": "Use 1",
        "nodes[10]": "Node `island`: No path",
        "nodes[11].id": "has this id too",
        "edges[9].sourceHandle": "no handle `yes`",
        "edges[10].target": "No node has the id `nowhere`",
        "edges[11].sourceHandle": "Keep one",
    }
    fields = error.error["fields"]
    assert (error.status, sorted(fields)) == (400, sorted(expected))
    assert [
        path for path, expected_text in expected.items() if expected_text not in fields[path]
    ] == []
    assert len((await zf.ws.post(f"/flows/{flow['id']}/check"))["faults"]) == len(expected)
    assert (await zf.ws.get(f"/flows/{flow['id']}"))["version"] is None


@pytest.mark.both_databases
async def test_versions_are_retained_and_support_rollback(zf):
    chat, flow = await connect_flow_chat(zf, HELLO)
    path = f"/flows/{flow['id']}"
    assert (await zf.ws.post(f"{path}/publish"))["version"] == 1
    assert (await zf.ws.patch(path, definition=build_linear_flow(build_message_node("a", "Two"))))[
        "has_changes"
    ]
    assert await chat.say("Hi") == ["Hello"]
    assert not (await zf.ws.post(f"{path}/publish"))["has_changes"]
    assert await chat.say("Hi") == ["Two"]
    assert (await zf.ws.post(f"{path}/rollback", version=1))["version"] == 3
    assert await chat.say("Hi") == ["Hello"]
    assert [version["version"] for version in (await zf.ws.get(f"{path}/versions"))["data"]] == [
        3,
        2,
        1,
    ]
    assert (await zf.ws.get(f"{path}/versions/1"))["definition"] == HELLO

    await zf.ws.patch(path, enabled=False)
    assert await chat.say("Hi") == []
    error = await capture_api_error(zf.ws.post(f"{path}/sessions", contact_id=chat.contact_id()))
    assert error.error["code"] == "flow_not_live"


async def test_subflows_are_published_with_caller_and_cannot_form_cycle(zf):
    inner = await publish_flow(zf.org, HELLO, "inner")
    await publish_flow(zf.org, build_calling_flow("inner"), "middle")
    chat, flow = await connect_flow_chat(zf, build_calling_flow("middle"))
    await zf.org.patch(
        f"/flows/{inner['id']}", definition=build_linear_flow(build_message_node("a", "Two"))
    )
    await zf.org.post(f"/flows/{inner['id']}/publish")
    assert await chat.say("Hi") == ["Hello"]
    await zf.ws.post(f"/flows/{flow['id']}/publish")
    assert await chat.say("Hi") == ["Two"]

    await zf.org.patch(f"/flows/{inner['id']}", definition=build_calling_flow("middle"))
    error = await capture_api_error(zf.org.post(f"/flows/{inner['id']}/publish"))
    assert "inner → middle → inner" in error.error["message"]


async def test_workspace_cannot_modify_or_shadow_shared_flow(zf):
    shared = await publish_flow(zf.org, HELLO, "shared")
    assert (
        await capture_api_error(zf.ws.patch(f"/flows/{shared['id']}", name="Mine"))
    ).status == 403
    assert (await capture_api_error(zf.ws.post(f"/flows/{shared['id']}/publish"))).status == 403
    assert (
        await capture_api_error(zf.ws.post("/flows", key="shared", definition={}))
    ).status == 409


async def test_connection_rejects_flows_of_other_workspaces(zf):
    foreign = await publish_flow(await zf.workspace(), HELLO)
    for fields in ({"default_flow_id": foreign["id"]}, {"flow_ids": [foreign["id"]]}):
        assert (await capture_api_error(Chat.connect(zf, **fields))).error[
            "fields"
        ].keys() == fields.keys()


async def test_large_flow_is_published_and_oversized_flow_is_rejected(zf):
    large = build_linear_flow(*(build_input_node(f"q{n}") for n in range(1000)))
    assert (await publish_flow(zf.ws, large))["version"] == 1
    error = await capture_api_error(
        zf.ws.post("/flows", key="huge", definition={"a": "x" * 1_100_000})
    )
    assert "definition" in error.error["fields"]


async def test_preview_stores_nothing_and_makes_no_calls(zf):
    find = build_node("find", "tool", app="shop", tool="find", arguments={"n": "{{ flow.n }}"})
    definition = build_linear_flow(
        build_input_node("n", kind="number"), find, build_message_node("done", "Found")
    )
    path = f"/flows/{(await zf.ws.post('/flows', key='a', definition=definition))['id']}/preview"
    turns = [{"say": "Hi"}, {"say": "7"}]
    assert (await zf.ws.post(path, turns=turns))["pending"]["arguments"] == {"n": 7}
    preview = await zf.ws.post(path, turns=[*turns, {"tool": {"result": 1}}])
    assert [message["text"] for message in preview["lines"]] == ["Hi", "?", "7", "Found"]
    assert (preview["session"]["status"], preview["pending"]) == ("completed", None)
    error = await capture_api_error(zf.ws.post(path, turns=[*turns, {"agent": "x"}]))
    assert "Answer with `tool`" in error.error["fields"]["turns[2]"]
    assert (await zf.ws.get("/flow-sessions"))["data"] == []
