import pytest

from tests.support.flows import build_linear_flow, build_node, connect_flow_chat, publish_flow
from tests.support.knowledge import BaseClient, create_pdf
from tests.support.runs import list_event_data
from zupflow.testing import ApiError, Chat, call

REFUNDS = "Refunds take five days."
SHIPPING = "Shipping is free."


def search(query):
    return call("search_knowledge", query=query)


@pytest.fixture
async def shared_base(zf):
    base = await BaseClient.create(zf, zf.org)
    await base.put("refunds", REFUNDS, title="Refund_policy *2030*")
    await base.put("shipping", SHIPPING)
    return base


@pytest.fixture
async def agent(zf, shared_base):
    return await zf.agent(knowledge_base_ids=[shared_base.id])


def list_cited_texts(run):
    return {citation["number"]: citation["text"] for citation in run["citations"]}


@pytest.mark.both_databases
async def test_markers_resolve_to_the_passages_that_the_model_was_given(zf, agent):
    zf.model.script(search("refund"), search("shipping refund"), "It is free [2][7]. `a[1]`")
    run = await zf.run(agent)
    first, second = (
        data["result"] for data in await list_event_data(zf, run, "tool_call.completed")
    )
    assert first == f"[1] Refund_policy *2030*\n{REFUNDS}"
    assert first in second and f"[2] shipping\n{SHIPPING}" in second
    assert list_cited_texts(run) == {2: SHIPPING}
    assert (await list_event_data(zf, run, "run.completed"))[0]["citations"] == run["citations"]


@pytest.mark.parametrize(
    ("answer", "expected_numbers"),
    [("Both [1, 2].", [1, 2]), ("Both [1-2].", [1, 2]), ("免费【2】", [2]), ("It is free.", [2])],
)
async def test_marker_styles_and_an_answer_without_markers(zf, agent, answer, expected_numbers):
    zf.model.script(search("refund"), search("shipping"), answer)
    assert list(list_cited_texts(await zf.run(agent))) == expected_numbers


@pytest.mark.parametrize(
    "answer",
    [
        "I could not find that.",
        "I found nothing about refunds for boats.",
        "I do not know whether refunds take longer abroad.",
        "抱歉，没有找到。",
        "👍",
    ],
)
async def test_answer_that_no_passage_supports_has_no_citation(zf, agent, answer):
    zf.model.script(search("refund"), answer)
    run = await zf.run(agent)
    assert (run["output"], run["citations"]) == (answer, [])


async def test_search_without_results_gives_no_citation(zf, agent):
    zf.model.script(search("zeppelin"), "I do not know [1].")
    assert (await zf.run(agent))["citations"] == []


async def test_shared_agent_searches_only_the_bases_of_the_runs_workspace(zf, shared_base):
    other = await BaseClient.create(zf, await zf.workspace())
    own = await BaseClient.create(zf)
    internal = await BaseClient.create(zf, available_to_shared_agents=False)
    for name, base in (("other", other), ("own", own), ("internal", internal)):
        await base.put(name, REFUNDS)
    agent = await zf.agent(knowledge_base_ids=[shared_base.id, other.id])
    zf.model.script(call("search_knowledge", query="refund", base_id=other.id), "See [1-9].")
    citations = (await zf.run(agent))["citations"]
    assert {citation["external_id"] for citation in citations} == {"refunds", "own"}
    with pytest.raises(ApiError, match="404"):
        fields = {"name": "Own", "instructions": "", "model_id": agent["model_id"]}
        await zf.ws.post("/agents", knowledge_base_ids=[other.id], **fields)


async def test_sub_agents_citations_are_renumbered_for_the_parent(zf, agent, shared_base):
    sub_agent = {"agent_id": agent["id"], "name": "expert", "description": "Knows.", "mode": "call"}
    parent = await zf.agent(knowledge_base_ids=[shared_base.id], sub_agents=[sub_agent])

    def respond(turn):
        if len(turn.tools) == 1:
            return search("shipping") if len(turn.messages) == 1 else "Free [1]."
        steps = {1: search("refund"), 3: call("expert", input="Shipping?")}
        return steps.get(len(turn.messages)) or turn.messages[-1].parts[0]

    zf.model.script(respond)
    run = await zf.run(parent)
    assert (run["output"], list_cited_texts(run)) == ("Free [2].", {2: SHIPPING})


@pytest.mark.parametrize("through_flow", [False, True])
async def test_chat_reply_lists_its_sources(zf, agent, base, through_flow):
    await base.put_file(
        "terms.pdf", create_pdf([], [(20, "Boats"), (11, "Boats are rented daily.")])
    )
    zf.model.script(search("refund"), search("boat"), "Five days [1], daily [2].")
    if through_flow:
        chat, _ = await connect_flow_chat(
            zf, build_linear_flow(build_node("ask", "agent", agent=agent["id"]))
        )
    else:
        chat = await Chat.connect(zf, agent)
    await chat.say("How long?")
    assert chat.fake.texts()[-1].splitlines() == [
        "Five days [1], daily [2].",
        "",
        r"[1] Refund_policy \*2030\*",
        "[2] terms.pdf, Boats, p. 2",
    ]


async def test_openai_endpoint_appends_the_sources(zf, agent):
    zf.model.script(search("shipping"), "Free [1].")
    messages = [{"role": "user", "content": "Shipping?"}]
    response = await zf.ws.post("/openai/v1/chat/completions", model=agent["id"], messages=messages)
    assert response["choices"][0]["message"]["content"] == "Free [1].\n\n[1] shipping"
    assert list_cited_texts(response["zupflow"]) == {1: SHIPPING}


async def test_flow_node_stores_passages_and_exits_by_empty_without_any(zf, shared_base):
    definition = build_linear_flow(
        build_node("find", "search_knowledge", knowledge_base="help", variable="passages"),
        build_node("found", "send_message", text="{{ flow.passages[0].text }}"),
    )
    definition["nodes"].append(build_node("none", "send_message", text="Nothing."))
    definition["edges"].append({"source": "find", "sourceHandle": "empty", "target": "none"})
    chat, _ = await connect_flow_chat(zf, definition)
    await chat.say("How long do refunds take?")
    await chat.say("Zeppelin")
    assert chat.fake.texts() == [REFUNDS, "Nothing."]
    await zf.org.delete(shared_base.path)
    await chat.say("Refund")
    session = (await zf.ws.get("/flow-sessions"))["data"][0]
    assert session["error"]["code"] == "knowledge_base_deleted"
    with pytest.raises(ApiError, match="No knowledge base has the name"):
        await publish_flow(zf.ws, definition, "second")
