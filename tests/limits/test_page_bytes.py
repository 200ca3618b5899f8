"""List responses are bounded by bytes, and a client that follows the cursor misses nothing."""

import pytest

from tests.support.flows import (
    build_linear_flow,
    build_node,
    connect_flow_chat,
    list_flow_sessions,
    publish_flow,
)
from zupflow.services.runs import watching
from zupflow.testing import call

pytestmark = pytest.mark.both_databases


async def fetch_pages(api, path, **query):
    pages = [await api.get(path, **query)]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(await api.get(path, **query, cursor=cursor))
    return [page["data"] for page in pages]


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("zupflow.adapters.sql.engine.records.MAX_PAGE_BYTES", 5000, raising=False)


@pytest.mark.parametrize("query", [{}, {"scan_limit": 6}, {"session_id": "one"}, {"limit": 4}])
async def test_a_page_of_large_runs_ends_at_the_byte_limit(zf, query):
    agent = await zf.agent()
    zf.model.script("é" * 500_000)
    runs = [await zf.run(agent, session_id="one") for _ in range(7)]
    pages = await fetch_pages(zf.ws, "/runs", **query)
    assert [len(page) for page in pages] == [4, 3]
    assert [run["id"] for page in pages for run in page] == [run["id"] for run in reversed(runs)]


async def test_a_record_over_the_byte_limit_has_a_page_of_its_own(zf, small_pages):
    lengths = [10, 6000, 6000, 10, 10, 6000]
    for length in reversed(lengths):
        await zf.agent(instructions="x" * length)
    pages = await fetch_pages(zf.org, "/agents")
    page_lengths = [[len(agent["instructions"]) for agent in page] for page in pages]
    assert page_lengths == [[10], [6000], [6000], [10, 10], [6000], []]


async def test_an_agent_is_found_by_name_beyond_the_first_page(zf, small_pages):
    await zf.agent(name="Sales")
    for index in range(8):
        await zf.agent(name=f"Sales {index}", instructions="x" * 6000)
    await publish_flow(
        zf.ws, build_linear_flow(build_node("ask", "agent", agent="Sales", input="Hi"))
    )
    assert len((await zf.ws.get("/openai/v1/models"))["data"]) == 9


async def test_large_events_are_paged_and_streamed_without_a_gap(zf, small_pages):
    def read_file():
        return "x" * 3000

    agent = await zf.agent(await zf.app(read_file))
    zf.model.script(*[call("read_file")] * 4, "Done.")
    run = await zf.run(agent)
    expected_sequences = list(range(1, run["last_sequence"] + 1))

    pages = await fetch_pages(zf.ws, f"/runs/{run['id']}/events")
    assert len(pages) >= 4
    assert [event["sequence"] for page in pages for event in page] == expected_sequences
    batches = [
        batch async for batch in watching.stream_run_events(zf.services, zf.scope, run["id"], 0)
    ]
    assert [event.sequence for batch in batches for event in batch] == expected_sequences


async def test_flow_steps_are_paged_without_a_gap(zf, monkeypatch):
    questions = [
        build_node(f"q{index}", "input", prompt="?", variable="answer") for index in range(3)
    ]
    chat, _ = await connect_flow_chat(zf, build_linear_flow(*questions))
    for _ in range(4):
        await chat.say("Hi")
    [session] = await list_flow_sessions(zf)
    path = f"/flow-sessions/{session['id']}/steps"
    [all_steps] = await fetch_pages(zf.ws, path)
    monkeypatch.setattr("zupflow.adapters.sql.engine.records.MAX_PAGE_BYTES", 1, raising=False)
    pages = await fetch_pages(zf.ws, path)
    assert len(pages) == 4 and [step for page in pages for step in page] == all_steps
