"""Fallback to a model whose context window is smaller than that of the agent's own model."""

import pytest

from tests.support.context_windows import WindowedModel, get_request_text
from tests.support.models import create_model
from tests.support.runs import list_event_data
from zupflow.ports.models import ProviderError

RATE_LIMIT = ProviderError("rate_limited", "Too many.", transient=True, retry_after=60)
REFUSED_KEY = ProviderError("key_refused", "Wrong key.")


async def create_agent(zf, errors, is_window_known):
    """Return an agent whose models raise their entry in `errors`, and its small fallback."""
    small = WindowedModel(lambda turn: "Small.", 2000)
    zf.model.script(
        lambda turn: errors.get(turn.model) or (small(turn) if turn.model == "small" else "Large.")
    )
    small_id = await create_model(zf, "small", context_tokens=2000 if is_window_known else 128_000)
    large_id = await create_model(zf, "large", context_tokens=128_000)
    return await zf.agent(model_id=large_id, fallback_model_ids=[small_id]), small


@pytest.mark.parametrize("is_window_known", [True, False])
async def test_session_is_summarized_for_the_fallback(zf, is_window_known):
    errors = {}
    agent, small = await create_agent(zf, errors, is_window_known)
    for text in ["I am FACT-Ada.", *["." * 1500] * 10]:
        await zf.run(agent, text, session_id="s")
    errors["large"], earlier_count = REFUSED_KEY, len(zf.model.turns)

    run = await zf.run(agent, "Who am I?", session_id="s")

    assert run["output"] == "Small." and "FACT-Ada" in get_request_text(small.requests[-1])
    assert small.summary_count and bool(small.rejection_count) != is_window_known
    assert [turn.model for turn in zf.model.turns][earlier_count:].count("large") == 1
    [fallback] = await list_event_data(zf, run, "model.fallback")
    assert (fallback["model"], fallback["skipped"][0]["model"]) == ("small", "large")
    request = await zf.ws.get(f"/runs/{run['id']}/turns/1/request")
    assert (request["model"], request["exact"]) == ("small", True)


@pytest.mark.parametrize("is_window_known", [True, False])
async def test_input_too_long_for_the_fallback_waits_for_the_own_model(zf, is_window_known):
    errors = {"large": RATE_LIMIT}
    agent, small = await create_agent(zf, errors, is_window_known)
    run = await zf.run(agent, "x" * 20_000)
    assert run["delay"]["cause"] == "rate_limited"
    errors.clear()
    await zf.advance(65)
    assert (await zf.read(run))["output"] == "Large."
    assert bool(small.rejection_count) != is_window_known
