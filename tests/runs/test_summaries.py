"""Compaction that is sized in tokens, and summaries of the oldest messages."""

import random
from itertools import pairwise

import pytest

from tests.support.console import ConsoleClient
from tests.support.context_windows import (
    WindowedModel,
    call_then_answer,
    create_windowed_agent,
    get_request_text,
    is_summary_request,
)
from tests.support.rows import find_tables_containing
from tests.support.runs import list_event_data
from tests.support.web_chat import create_visitor
from zupflow.core.agents.turns import Completion
from zupflow.ports.models import ProviderError
from zupflow.testing import Harness, call

SUMMARIZED = "context.summarized"


def export(size: int, note: str = ""):
    return "x" * size


def holds_fact(turn):
    """Return whether `turn` has the first message itself, or the model's summary of it."""
    first_text = turn.messages[0].text
    if first_text.startswith("Question") and turn.messages[1:]:
        first_text = turn.messages[1].text  # A summary of the run's own steps follows its input.
    return first_text == "I am FACT-Ada." or "Summary: FACT-Ada" in first_text


async def run_session(zf, agent, turn_count, input_size=0):
    texts = [
        "I am FACT-Ada.",
        *(f"Question {n}".ljust(input_size, ".") for n in range(1, turn_count)),
    ]
    runs = [await zf.run(agent, text, session_id="s") for text in texts]
    assert {run["status"] for run in runs} == {"completed"}
    return runs


async def test_200_turns_with_44_kb_results_fit_32k_tokens_and_keep_the_first_turn(zf):
    model = WindowedModel(call_then_answer(call("export", size=44_000), "Done. " * 60), 32_768)
    agent = await create_windowed_agent(zf, model, await zf.app(export))

    await run_session(zf, agent, 200, input_size=200)

    assert (len(model.requests), model.rejection_count) == (400, 0)
    assert all(map(holds_fact, model.requests)) and 1 <= model.summary_count <= 10
    assert all(len(turn.messages[-1].text) == 44_000 for turn in model.requests[1::2])
    # Except at a summary, a request repeats the previous one up to that one's last message.
    changed_prefixes = [
        later.messages[: len(earlier.messages) - 1] != earlier.messages[:-1]
        for earlier, later in pairwise(model.requests)
    ]
    assert sum(changed_prefixes) == model.summary_count


async def test_reported_usage_prevents_overflows_with_dense_text(zf):
    model = WindowedModel(lambda turn: "Noted.", 8000, characters_per_token=1)
    await run_session(zf, await create_windowed_agent(zf, model), 20, input_size=900)
    assert model.summary_count and not model.rejection_count
    assert all(map(holds_fact, model.requests))


async def test_short_turns_are_summarized_before_they_exceed_the_runs_that_are_loaded(
    zf, monkeypatch
):
    monkeypatch.setattr("zupflow.core.limits.MAX_HISTORY_RUNS", 12)
    model = WindowedModel(lambda turn: "Noted.", 128_000)
    await run_session(zf, await create_windowed_agent(zf, model), 30)
    assert all(map(holds_fact, model.requests)) and 2 <= model.summary_count <= 4


async def test_a_long_run_summarizes_its_own_steps_and_keeps_its_input(zf):
    def respond(turn):
        step_count = len(zf.tools.calls)
        note = f"FACT-step{step_count} ".ljust(1500, ".")
        return call("export", size=3000, note=note) if step_count < 20 else "Done."

    model = WindowedModel(respond, 4000)
    agent = await create_windowed_agent(zf, model, await zf.app(export))

    run = await zf.run(agent, "Export it for FACT-Ada")

    assert (run["output"], run["turns"], model.rejection_count) == ("Done.", 21, 0)
    task, summary, *_ = model.requests[-1].messages
    assert task.text == "Export it for FACT-Ada" and "FACT-step0" in summary.text


@pytest.mark.both_databases
async def test_a_summary_is_charged_to_the_budget_and_written_once_across_a_restart(zf):
    await zf.ws.put("/budget", tokens=1_000_000)
    model = WindowedModel(lambda turn: "Noted.", 2000)
    agent = await create_windowed_agent(zf, model)
    runs = await run_session(zf, agent, 6, input_size=1200)
    await zf.restart()
    runs.append(await zf.run(agent, "Who am I?", session_id="s"))

    assert model.summary_count == 1 and holds_fact(model.requests[-1])
    assert sum(run["usage"]["input_tokens"] for run in runs) == model.input_tokens
    budget = await zf.ws.get("/budget")
    assert (budget["spent"], budget["reserved"]) == (model.input_tokens + 8 * 5, 0)
    [run] = [run for run in runs if await list_event_data(zf, run, SUMMARIZED)]
    page = await (await ConsoleClient.sign_in(zf)).get(f"/runs/{run['id']}")
    assert "Summary: FACT-Ada" in page.text


@pytest.mark.parametrize(
    "failure",
    [
        ProviderError("invalid_turn", "Refused."),
        ProviderError("provider_error", "Overloaded.", transient=True),
        Completion("I cannot do that.", stop="refusal"),
    ],
)
async def test_a_failed_summary_truncates_and_a_later_run_summarizes_everything(zf, failure):
    model = WindowedModel(lambda turn: "Noted.", 2000)
    model.summary_reply = failure
    agent = await create_windowed_agent(zf, model)
    await run_session(zf, agent, 1)
    await zf.run(agent, "I live in FACT-Paris".ljust(1200, "."), session_id="s")
    for _ in range(4):
        run = await zf.run(agent, "." * 1200, session_id="s")

    assert run["status"] == "completed" and all(map(holds_fact, model.requests))
    assert "FACT-Paris" not in get_request_text(model.requests[-1])
    [event] = await list_event_data(zf, run, "context.compacted")
    assert event["reason"] == "summary_failed"

    model.summary_reply = None
    await zf.run(agent, "Where do I live?", session_id="s")
    assert model.requests[-1].messages[0].text.endswith("Summary: FACT-Ada FACT-Paris")


async def test_the_first_message_outlives_summaries_that_omit_it(zf):
    model = WindowedModel(lambda turn: "Noted.", 2000)
    model.summary_reply = "They talked."
    await run_session(zf, await create_windowed_agent(zf, model), 12, input_size=1200)
    summary = model.requests[-1].messages[0].text
    assert "I am FACT-Ada." in summary and summary.endswith("They talked.")
    assert sum(map(is_summary_request, zf.model.turns)) > 1


@pytest.mark.both_databases
async def test_erasing_a_run_erases_the_summaries_that_may_repeat_it(zf):
    model = WindowedModel(lambda turn: "Noted.", 2000)
    agent = await create_windowed_agent(zf, model)
    first, *others = await run_session(zf, agent, 7, input_size=1200)
    summary_count = model.summary_count

    await zf.ws.delete(f"/runs/{first['id']}")
    await zf.run(agent, "Who am I?", session_id="s")

    assert model.summary_count > summary_count > 0
    assert "FACT-Ada" not in get_request_text(model.requests[-1])
    assert "FACT-Ada" not in str([await zf.events(run) for run in others])


@pytest.mark.parametrize("setting", ["retain_runs_days", "retain_transcripts_days"])
async def test_retention_erases_the_summaries_that_repeat_an_expired_run(clock, setting):
    async with Harness.start({setting: 0.2}) as zf:
        model = WindowedModel(lambda turn: "Noted.", 2000)
        agent = await create_windowed_agent(zf, model)
        await zf.run(agent, "I am FACT-Ada.", session_id="s")
        await zf.advance(hours=4)
        for text in ["I like FACT-tea.", *["." * 1200] * 6]:
            await zf.run(agent, text, session_id="s")
        assert model.summary_count
        await zf.advance(hours=3)

        await zf.run(agent, "Who am I?", session_id="s")

        assert "FACT-tea" in get_request_text(model.requests[-1])
        assert not await find_tables_containing(zf, "FACT-Ada")


async def test_a_chat_is_summarized_and_its_visitor_sees_no_summary(zf):
    model = WindowedModel(lambda turn: "Noted.", 2000)
    visitor = await create_visitor(zf, await create_windowed_agent(zf, model))
    for text in ["I am FACT-Ada.", *["." * 1200] * 6]:
        texts = await visitor.say(text)
    assert model.summary_count and all(map(holds_fact, model.requests))
    assert texts[1::2] == ["Noted."] * 7


@pytest.mark.parametrize("seed", range(4))
async def test_random_sessions_complete_keep_the_first_turn_and_are_inspected_exactly(zf, seed):
    rng = random.Random(seed)

    def respond(turn):
        if rng.random() < 0.4:
            return "a" * rng.choice([10, 600, 2000])
        sizes = rng.choices([10, 900, 9000, 70_000], k=rng.randint(1, 4))
        return [call("export", size=size, note="n" * rng.choice([0, 400])) for size in sizes]

    model = WindowedModel(respond, rng.choice([6000, 12_000]), rng.choice([2, 3, 4]))
    agent = await create_windowed_agent(
        zf, model, await zf.app(export), is_window_known=seed % 2, max_turns=100
    )
    runs = await run_session(zf, agent, 12, input_size=rng.choice([20, 2500]))

    assert all(map(holds_fact, model.requests))
    assert not any(turn.tools for turn in zf.model.turns if is_summary_request(turn))
    paths = [
        f"/runs/{run['id']}/turns/{n + 1}/request" for run in runs for n in range(run["turns"])
    ]
    for path, turn in zip(paths, model.requests, strict=True):
        request = await zf.ws.get(path)
        assert request["exact"] and request["instructions"] == turn.instructions
        assert [item["content"] for item in request["messages"]] == [
            message.text for message in turn.messages
        ]
