"""Compaction of model requests that exceed the limit of the agent or the model."""

import pytest

from tests.support.console import ConsoleClient
from tests.support.runs import list_event_data, list_event_types, list_input_texts
from zupflow.core.agents.turns import ToolMessage
from zupflow.ports.models import ProviderError
from zupflow.testing import call

COMPACTED = "context.compacted"


def export(size: int):
    return "x" * size


def get_text(message):
    return message.content if isinstance(message, ToolMessage) else message.text


def get_result_sizes(turn):
    return [len(message.content) for message in turn.messages if isinstance(message, ToolMessage)]


def limit_context(reply, max_characters):
    def respond(turn):
        if sum(len(get_text(message)) for message in turn.messages) > max_characters:
            return ProviderError("context_too_long", "The request is too long.")
        return reply

    return respond


async def test_old_results_are_omitted_before_any_dialogue(zf):
    agent = await zf.agent(await zf.app(export))
    await zf.run(agent, "I am Ada", session_id="s")
    zf.model.script([call("export", size=9000)] * 4, "Exported.")
    await zf.run(agent, "Export it", session_id="s")
    zf.model.script("Ada.")

    run = await zf.run(agent, "What is my name?", session_id="s")

    turn = zf.model.turns[-1]
    assert list_input_texts(turn) == ["I am Ada", "Export it", "What is my name?"]
    assert [size == 9000 for size in get_result_sizes(turn)] == [False, False, True, True]
    [event] = await list_event_data(zf, run, COMPACTED)
    assert (event["reason"], event["omitted_results"]) == ("history_limit", 2)
    assert event["omitted_runs"] == 0
    page = await (await ConsoleClient.sign_in(zf)).get(f"/runs/{run['id']}")
    assert "Omitted results: 2." in page.text

    await zf.run(agent, "Thanks", session_id="s")
    assert zf.model.turns[-1].messages[: len(turn.messages)] == turn.messages


@pytest.mark.both_databases
async def test_dialogue_outlives_many_runs_with_long_results(zf):
    agent = await zf.agent(await zf.app(export), history_characters=12_000)
    zf.model.script(call("export", size=5000), "Exported.")
    inputs = [f"Export {index}" for index in range(12)]
    for text in inputs:
        await zf.run(agent, text, session_id="s")

    turn = zf.model.turns[-1]
    assert list_input_texts(turn) == inputs
    assert sum(len(get_text(message)) for message in turn.messages[:-3]) <= 12_000
    assert get_result_sizes(turn)[-2:] == [5000, 5000]


async def test_oldest_runs_are_summarized_when_dialogue_alone_exceeds_the_limit(zf):
    zf.model.script("Noted.")
    agent = await zf.agent(history_characters=2500)
    for letter in "abcdef":
        await zf.run(agent, letter * 1000, session_id="s")
    summary, *inputs = list_input_texts(zf.model.turns[-1])
    assert summary.endswith("Noted.") and [text[0] for text in inputs] == ["d", "e", "f"]

    await zf.org.patch(f"/agents/{agent['id']}", history_characters=10_000)
    run = await zf.run(agent, "g", session_id="s")
    assert list_input_texts(zf.model.turns[-1]) == [summary, *inputs, "g"]
    assert COMPACTED not in await list_event_types(zf, run)


@pytest.mark.parametrize("input_size", [150_000, 300_000])
async def test_an_oversized_input_fails_alone_and_displaces_no_dialogue(zf, input_size):
    zf.model.script(limit_context("Noted.", 100_000))
    agent = await zf.agent()
    await zf.run(agent, "I am Ada", session_id="s")
    failed = await zf.run(agent, "x" * input_size, session_id="s")
    assert failed["error"]["code"] == "context_too_long"

    run = await zf.run(agent, "What is my name?", session_id="s")

    assert run["status"] == "completed"
    first, notice, last = list_input_texts(zf.model.turns[-1])
    assert (first, last) == ("I am Ada", "What is my name?")
    assert "omitted" in notice


async def test_unseen_results_that_overflow_are_truncated_and_the_session_continues(zf):
    agent = await zf.agent(await zf.app(export))
    await zf.run(agent, "I am Ada", session_id="s")
    zf.model.script([call("export", size=44_000)] * 3, limit_context("Exported.", 110_000))

    run = await zf.run(agent, "Export it", session_id="s")

    assert (run["output"], len(zf.tools.calls)) == ("Exported.", 3)
    assert list_input_texts(zf.model.turns[-1]) == ["I am Ada", "Export it"]
    assert all(20_000 < size < 44_000 for size in get_result_sizes(zf.model.turns[-1]))
    [event] = await list_event_data(zf, run, COMPACTED)
    assert (event["reason"], event["truncated_results"]) == ("overflow", 3)
    stored = await list_event_data(zf, run, "tool_call.completed")
    assert [len(result["result"]) for result in stored] == [44_000] * 3

    zf.model.script(limit_context("Ada.", 110_000))
    request_count = len(zf.model.turns)
    run = await zf.run(agent, "What is my name?", session_id="s")
    assert (run["output"], len(zf.model.turns)) == ("Ada.", request_count + 1)
    assert list_input_texts(zf.model.turns[-1])[0] == "I am Ada"


async def test_an_overflow_within_a_run_omits_its_oldest_results_and_survives_a_restart(zf):
    def refund():
        return "Refunded."

    app = await zf.app(export, refund)
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels={"refund": "approve"})
    exports = [call("export", size=44_000)] * 3
    zf.model.script(*exports, limit_context(call("refund"), 110_000), "Done.")
    run = await zf.run(await zf.agent(app))
    compacted = zf.model.turns[-1]
    assert [size == 44_000 for size in get_result_sizes(compacted)] == [False, False, True]

    await zf.restart()
    run = await zf.decide(run)

    assert run["output"] == "Done."
    assert zf.model.turns[-1].messages[:-2] == compacted.messages
    assert (await list_event_types(zf, run)).count(COMPACTED) == 1


async def test_an_overflow_of_dialogue_summarizes_the_oldest_runs(zf):
    zf.model.script(limit_context("Noted.", 4500))
    agent = await zf.agent()
    for letter in "abcdefghij":
        assert (await zf.run(agent, letter * 1000, session_id="s"))["status"] == "completed"
    summary, *inputs = list_input_texts(zf.model.turns[-1])
    letters = "".join(text[0] for text in inputs)
    assert "summary" in summary
    assert len(letters) >= 2 and "abcdefghij".endswith(letters)


async def test_an_overflow_summarizes_the_oldest_exchanges_of_a_callers_history(zf):
    zf.model.script(limit_context("Noted.", 3500))
    history = [{"role": "user", "text": "A note"}]
    for letter in "abcd":
        history += [{"role": "user", "text": letter * 1000}, {"role": "assistant", "text": "Yes"}]

    run = await zf.run(await zf.agent(), "Question", history=history)

    assert [text[0] for text in list_input_texts(zf.model.turns[-1])] == ["A", "[", "c", "d", "Q"]
    assert len(await list_event_data(zf, run, "context.summarized")) == 1
