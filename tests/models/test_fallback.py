"""Fallback models, and the pause and concurrency limit of each model."""

from collections import Counter

import pytest
import trio
from msgspec.structs import replace

from tests.support.models import PRICES, create_model
from tests.support.provider_formats import ModelOutput
from tests.support.providers import KEY, MODEL, RawResponse, serve_provider
from tests.support.runs import list_event_data
from zupflow.ports.models import ProviderError
from zupflow.testing import ApiError, Harness, call

OUTAGE = ProviderError("provider_error", "Down.", transient=True)
RATE_LIMIT = ProviderError("rate_limited", "Too many.", transient=True, retry_after=60)
REFUSED_KEY = ProviderError("key_refused", "Wrong key.")


def look_up(order: int = 1):
    return "Found."


def fail_models(zf, errors, reply="Done."):
    """Make each model whose name is in the mutable dict `errors` raise its error."""
    zf.model.script(lambda turn: errors.get(turn.model, reply))


def count_requests(zf):
    return Counter(turn.model for turn in zf.model.turns)


async def create_agent(zf, *apps, names=("first", "second")):
    """Return an agent whose models share one connection."""
    connection = await zf.org.post("/model-connections", provider="openai", api_key="key")
    first, *others = [await create_model(zf, name, connection["id"]) for name in names]
    return await zf.agent(*apps, model_id=first, fallback_model_ids=others)


@pytest.mark.parametrize(
    ("error", "attempt_count"), [(OUTAGE, 2), (RATE_LIMIT, 1), (REFUSED_KEY, 1)]
)
async def test_fallback_answers_within_a_second_and_is_named(zf, error, attempt_count):
    agent = await create_agent(zf)
    await zf.org.patch(f"/models/{agent['fallback_model_ids'][0]}", prices=PRICES)
    fail_models(zf, {"first": error})
    run = await zf.run(agent)
    await zf.advance(1)

    run = await zf.read(run)
    assert (run["output"], run["usage"]["cost"]) == ("Done.", "0.000075")
    assert count_requests(zf) == {"first": attempt_count, "second": 1}
    [fallback] = await list_event_data(zf, run, "model.fallback")
    [turn] = await list_event_data(zf, run, "message.assistant")
    assert fallback["model"] == turn["model"] == "second"
    assert [(s["model"], s["error"]["code"]) for s in fallback["skipped"]] == [
        ("first", error.code)
    ]
    assert [row["model"] for row in (await zf.ws.get("/usage"))["data"]] == ["second"]


async def test_isolated_failure_or_rejected_request_does_not_fall_back(zf):
    agent, replies = await create_agent(zf), [OUTAGE, "Done.", ProviderError("invalid_turn", "No.")]
    zf.model.script(lambda _: replies.pop(0))
    run = await zf.run(agent)
    await zf.advance(1)
    assert (await zf.read(run))["output"] == "Done."
    assert (await zf.run(agent))["error"]["code"] == "invalid_turn"
    assert count_requests(zf) == {"first": 3}


async def test_paused_model_is_skipped_until_its_pause_ends(zf):
    agent, errors = await create_agent(zf), {"first": RATE_LIMIT}
    fail_models(zf, errors)
    assert [(await zf.run(agent))["status"] for _ in range(3)] == ["completed"] * 3
    assert count_requests(zf) == {"first": 1, "second": 3}
    errors.clear()
    await zf.advance(61)
    await zf.run(agent)
    assert count_requests(zf) == {"first": 2, "second": 3}


@pytest.mark.both_databases
async def test_run_stays_on_its_fallback_across_a_restart(zf):
    agent = await create_agent(zf, await zf.app(look_up, level="approve"))
    errors = {"first": REFUSED_KEY}
    fail_models(zf, errors, call("look_up"))
    run = await zf.run(agent)
    await zf.restart()
    fail_models(zf, {})
    assert (await zf.decide(run))["output"] == "Done."
    assert count_requests(zf) == {"first": 1, "second": 2}


@pytest.mark.parametrize("second_error", [OUTAGE, RATE_LIMIT, REFUSED_KEY])
async def test_run_waits_while_any_model_may_recover(zf, second_error):
    agent, errors = await create_agent(zf), {"first": RATE_LIMIT, "second": second_error}
    fail_models(zf, errors)
    runs = [await zf.run(agent) for _ in range(3)]
    await zf.advance(30)
    assert {(await zf.read(run))["delay"]["cause"] for run in runs} == {"rate_limited"}
    del errors["first"]
    await zf.advance(35)
    assert {(await zf.read(run))["output"] for run in runs} == {"Done."}


async def test_run_fails_if_every_error_is_permanent(zf):
    agent = await create_agent(zf, names=("first", "unknown-model"))
    fail_models(zf, {"first": REFUSED_KEY})
    error = (await zf.run(agent))["error"]
    assert error["code"] == "key_refused" and "unknown-model also failed" in error["message"]


async def test_unpriced_fallback_is_skipped_under_a_money_budget(zf):
    agent = await create_agent(zf, names=("first", "unpriced", "third"))
    for model_id in (agent["model_id"], agent["fallback_model_ids"][1]):
        await zf.org.patch(f"/models/{model_id}", prices=PRICES)
    await zf.ws.put("/budget", cost="1")
    fail_models(zf, {"first": RATE_LIMIT})
    run = await zf.run(agent)
    assert count_requests(zf) == {"first": 1, "third": 1}
    budget = await zf.ws.get("/budget")
    assert (budget["spent_cost"], budget["reserved_cost"]) == (run["usage"]["cost"], "0")


@pytest.mark.both_databases
async def test_fallback_models_must_exist_and_cannot_be_deleted(zf):
    agent = await create_agent(zf)
    with pytest.raises(ApiError, match="409"):
        await zf.org.delete(f"/models/{agent['fallback_model_ids'][0]}")
    for model_ids, status in (([agent["model_id"]], "400"), (["model_missing"], "404")):
        with pytest.raises(ApiError, match=status):
            await zf.org.patch(f"/agents/{agent['id']}", fallback_model_ids=model_ids)
    await zf.org.patch(f"/agents/{agent['id']}", fallback_model_ids=[])
    await zf.org.delete(f"/models/{agent['fallback_model_ids'][0]}")


async def test_burst_to_a_hung_provider_leaves_run_slots_free(clock):
    async with Harness.start({"run_capacity": 10}) as zf:
        zf.model.script(lambda turn: trio.sleep_forever() if turn.model == "hung" else "Done.")
        hung_agent, agent = await create_agent(zf, names=["hung"]), await zf.agent(name="Other")
        for _ in range(12):
            await (await zf.workspace()).post(f"/agents/{hung_agent['id']}/runs", input="Hi")
        run = await zf.run(agent)
        await zf.advance(3)
        assert count_requests(zf)["hung"] == 8
        assert (await zf.read(run))["output"] == "Done."


@pytest.mark.parametrize(
    "kinds", [("anthropic", "openai"), ("openai", "openai_compatible"), ("openrouter", "anthropic")]
)
async def test_run_continues_at_another_provider_after_a_tool_call(live, provider, kinds):
    provider.script(
        ModelOutput("", [("look_up", {"order": 7})], "signature-1"),
        RawResponse({"error": {"message": "Overloaded"}}, 529),
    )
    async with serve_provider("Done.") as other_provider:
        model_ids = []
        for kind, server in zip(kinds, (provider, other_provider), strict=True):
            connection = await live.org.post(
                "/model-connections", provider=kind, api_key=KEY, base_url=server.url
            )
            model_ids.append(await create_model(live, MODEL, connection["id"]))
        app = await live.app(look_up)
        agent = await live.agent(app, model_id=model_ids[0], fallback_model_ids=model_ids[1:])
        run = await live.ws.post(f"/agents/{agent['id']}/runs?wait=50", input="Find it")

    assert run["output"] == "Done."
    turns = await list_event_data(live, run, "message.assistant")
    assert [turn["model_id"] for turn in turns] == model_ids
    other_provider.check_requests(kinds[1])
    assert b"Found." in other_provider.sent[0] and b"signature-1" not in other_provider.sent[0]


async def test_wrapped_provider_names_and_prices_the_model_that_it_chose(clock):
    class Router:
        name = "router"

        def __init__(self, inner):
            self.inner = inner

        async def complete(self, access, turn, on_text):
            completion = await self.inner.complete(access, replace(turn, model="small"), on_text)
            return replace(completion, model="small")

    async with Harness.start(wrap_model=Router) as zf:
        await create_model(zf, "small", prices=PRICES)
        run = await zf.run(await zf.agent())
        [turn] = await list_event_data(zf, run, "message.assistant")
        [row] = (await zf.ws.get("/usage"))["data"]
        assert (turn["model"], row["model"], row["cost"]) == ("small", "small", "0.000075")


async def test_burst_to_a_slow_model_is_not_reported_as_a_failure(clock):
    async def answer_slowly(turn):
        await trio.sleep(5)
        return "Done."

    async with Harness.start({"run_capacity": 10}) as zf:
        zf.model.script(answer_slowly)
        path = f"/agents/{(await zf.agent())['id']}/runs"
        for _ in range(12):
            await (await zf.workspace()).post(path, input="Hi")
        await zf.advance(3)
        runs = (await zf.org.get("/runs"))["data"]
        assert {run["delay"]["cause"] for run in runs if run["delay"]} == {"model_busy"}
        await zf.advance(10)
        assert {run["output"] for run in (await zf.org.get("/runs"))["data"]} == {"Done."}
