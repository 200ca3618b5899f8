"""Cost in money, money budgets and usage reports."""

import csv
import io
import random
from decimal import Decimal, localcontext

import pytest
import trio

from tests.support.knowledge import BaseClient, FakeWeb, create_embedding_model
from tests.support.models import PRICES, create_model, create_priced_agent
from tests.support.receiver import FakeWebhookReceiver
from tests.support.rows import export_workspace
from tests.support.runs import Gate, list_event_data
from zupflow.core.agents.prices import Prices, price_usage
from zupflow.core.agents.turns import Completion, Usage
from zupflow.core.tenancy.budgets import BudgetError
from zupflow.services.agents.metering import meter_request
from zupflow.testing import ApiError, Harness, call

URL = "https://hooks.example/budget"


def look_up():
    return "Found."


async def list_usage(api, **query):
    return (await api.get("/usage", **query))["data"]


def test_cost_equals_decimal_arithmetic():
    rng = random.Random(1)
    for _ in range(500):
        prices = [f"{rng.randrange(10**6)}.{rng.randrange(10**9):09}" for _ in range(4)]
        counts = [rng.randrange(10 ** rng.randrange(9)) for _ in range(4)]
        uncached, output, cached, written = counts
        usage = price_usage(
            Usage(uncached + cached + written, output, cached, written), Prices(*prices)
        )
        with localcontext(prec=60):
            expected = sum(Decimal(p) * n for p, n in zip(prices, counts, strict=True)) / 10**6
            assert Decimal(usage.cost) == expected
            assert Decimal((Usage() + usage + usage).cost) == 2 * expected


@pytest.mark.both_databases
async def test_cost_is_recorded_at_the_prices_of_each_turn(zf):
    agent = await create_priced_agent(zf, await zf.app(look_up, level="approve"))
    zf.model.script(
        Completion(calls=[call("look_up")], usage=Usage(1000, 100, 400)),
        Completion("Done.", usage=Usage(1, 1)),
    )
    run = await zf.run(agent, user="ann")
    new_prices = {"input": "0.000000001", "output": "0.1"}
    await zf.org.patch(f"/models/{agent['model_id']}", prices=new_prices)
    run = await zf.decide(run)

    turns = await list_event_data(zf, run, "message.assistant")
    assert [(turn["usage"]["cost"], turn["prices"]) for turn in turns] == [
        ("0.0026", PRICES),
        ("0.000000100000001", new_prices),
    ]
    assert run["usage"]["cost"] == (total := "0.002600100000001")
    for query in ({}, {"user": "ann"}, *({"group_by": key} for key in ("user", "agent", "day"))):
        assert [row["cost"] for row in await list_usage(zf.org, **query)] == [total]


async def test_unpriced_usage_has_no_cost(zf):
    agent = await zf.agent()
    assert (await zf.run(agent))["usage"]["cost"] is None
    assert [row["cost"] for row in await list_usage(zf.ws)] == [None]
    await zf.org.patch(f"/models/{agent['model_id']}", prices=PRICES)
    await zf.run(agent)
    [row] = await list_usage(zf.ws)
    assert (row["cost"], row["turns"], row["unpriced_turns"]) == ("0.000075", 2, 1)


async def test_priced_turn_is_estimated_if_cancelled_or_without_usage(zf):
    agent = await create_priced_agent(zf)
    zf.model.script(Gate().slow)
    run = await zf.run(agent)
    await zf.ws.post(f"/runs/{run['id']}/cancel")
    await zf.settle()
    assert Decimal((await list_usage(zf.ws))[0]["cost"]) > 0
    zf.model.script(Completion("No usage is reported."))
    assert Decimal((await zf.run(agent))["usage"]["cost"]) > 0


@pytest.mark.parametrize("price", [2.5, "-1", "1e3", "NaN", "2,5", "0.0000000001", ""])
async def test_malformed_price_is_rejected(zf, price):
    with pytest.raises(ApiError, match=r"400.*prices\.input"):
        await create_model(zf, "model", prices={"input": price, "output": "1"})


@pytest.mark.both_databases
@pytest.mark.parametrize("limit", ["cost", "user_cost"])
async def test_concurrent_runs_cannot_overspend(zf, limit):
    gate = Gate()

    async def use_max_output_tokens(turn):
        await gate.slow()
        return Completion("Done.", usage=Usage(20, turn.max_output_tokens))

    zf.model.script(use_max_output_tokens)
    agent = await create_priced_agent(zf, max_output_tokens=300)
    await zf.ws.put("/budget", period="day", **{limit: "0.01"})
    runs = [await zf.run(agent, user="ann") for _ in range(8)]
    assert gate.inside == 3
    gate.opened.set()
    await zf.advance(30)

    runs = [await zf.read(run) for run in runs]
    assert {run["error"] and run["error"]["code"] for run in runs} == {None, "budget_exceeded"}
    balance = await zf.ws.get("/users/ann/budget" if limit == "user_cost" else "/budget")
    spent = sum(Decimal(run["usage"]["cost"] or 0) for run in runs)
    assert Decimal("0.0095") < spent == Decimal(balance["spent_cost"]) <= Decimal("0.01")
    assert balance["reserved_cost"] == "0"
    other_run = await zf.run(agent, user="bob")
    assert other_run["status"] == ("completed" if limit == "user_cost" else "failed")
    await zf.advance(days=1)
    assert (await zf.run(agent, user="ann"))["status"] == "completed"


async def test_money_budget_refuses_unpriced_model(zf):
    await zf.org.put("/budget", cost="5")
    agent = await zf.agent()
    run = await zf.run(agent)
    assert run["error"]["code"] == "model_not_priced" and "'scripted'" in run["error"]["message"]
    assert not zf.model.turns
    await zf.org.patch(f"/models/{agent['model_id']}", prices={"input": "0", "output": "0"})
    assert (await zf.run(agent))["usage"]["cost"] == "0"
    with pytest.raises(ApiError, match="at least one"):
        await zf.org.put("/budget", period="day")


async def test_turn_lost_in_a_crash_is_charged_to_its_user(zf):
    zf.model.script(Gate().slow)
    await zf.ws.put("/budget", user_cost="1")
    run = await zf.run(await create_priced_agent(zf), user="ann")

    async def skip_settlement(*_):
        pass

    zf.services.stores.usage.settle_abandoned_turn = skip_settlement
    zf.model.script("Done.")
    await zf.restart()
    await zf.advance(60)
    run, balance = await zf.read(run), await zf.ws.get("/users/ann/budget")
    assert Decimal(balance["spent_cost"]) > Decimal(run["usage"]["cost"]) > 0
    assert balance["reserved_cost"] == "0"


async def test_threshold_events_are_sent_once_in_each_period(clock):
    receiver = FakeWebhookReceiver()
    async with Harness.start(outbound=receiver) as zf:
        events = ["budget.threshold_reached", "budget.exceeded"]
        await zf.org.post("/webhooks", url=URL, events=events)
        await zf.ws.put("/budget", cost="1", user_cost="0.004", period="day", thresholds=[50, 100])
        agent = await create_priced_agent(zf)
        zf.model.script(Completion("Done.", usage=Usage(0, 100)))
        for day in range(2):
            for _ in range(6):
                await zf.run(agent, user="ann")
            bodies = receiver.bodies(URL)[3 * day :]
            assert [
                (b["type"], b["data"].get("threshold"), b["data"]["spent"]) for b in bodies
            ] == [
                (events[0], 50, "0.002"),
                (events[0], 100, "0.004"),
                (events[1], None, "0.004"),
            ]
            assert {(b["data"]["user"], b["data"]["limit"]) for b in bodies} == {("ann", "0.004")}
            await zf.advance(days=1)


@pytest.mark.both_databases
async def test_usage_is_paginated_and_exported_as_csv(zf, monkeypatch):
    monkeypatch.setattr("zupflow.api.tenancy.usage._CSV_PAGE_SIZE", 2)
    await zf.ws.patch("", external_id="acme")
    agent, users = await create_priced_agent(zf), ["=1+1", 'Ann, "A" B', "x" * 200, "zoë"]
    for user in [*users, None]:
        await zf.run(agent, user=user)

    response = await zf.org.request("GET", "/usage.csv", params={"group_by": "user"})
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert [row["user"] for row in rows] == [*users[:0:-1], "'=1+1"]
    assert {(row["cost"], row["workspace_external_id"]) for row in rows} == {("0.000075", "acme")}
    page = await zf.ws.get("/usage", group_by="user", limit=2)
    rest = await list_usage(zf.ws, group_by="user", cursor=page["next_cursor"])
    assert [row["user"] for row in page["data"] + rest] == users[::-1]
    assert not await list_usage(await zf.workspace(), group_by="user")


@pytest.mark.both_databases
async def test_erasing_a_user_keeps_only_the_workspace_totals(zf):
    await zf.run(await create_priced_agent(zf), user="ann")
    await zf.ws.delete("/users/ann")
    assert not await list_usage(zf.ws, group_by="user")
    assert [row["cost"] for row in await list_usage(zf.ws)] == ["0.000075"]


@pytest.mark.both_databases
async def test_request_outside_a_run_is_reserved_and_charged(zf):
    services, scope = zf.services, zf.scope
    model = await services.stores.models.get_model(
        scope, await create_model(zf, "m", prices=PRICES)
    )
    await zf.ws.put("/budget", cost="0.01")

    def meter(input_tokens):
        return meter_request(services, scope, model, "flow_1", input_tokens=input_tokens)

    async def get_amounts():
        budget = await zf.ws.get("/budget")
        return budget["spent_cost"], budget["reserved_cost"]

    async with meter(2000) as request:
        assert await get_amounts() == ("0", "0.00625")
        request.record(Usage(400))
    with pytest.raises(ConnectionError):
        async with meter(2000):
            raise ConnectionError
    assert await get_amounts() == ("0.001", "0")
    with trio.CancelScope() as cancel_scope:
        async with meter(1600):
            cancel_scope.cancel()
            await trio.lowlevel.checkpoint()
    await zf.settle()
    assert await get_amounts() == ("0.002", "0")
    with pytest.raises(BudgetError, match=r"\$0.008 of the \$0.01"):
        async with meter(4000):
            pass


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "0.003125"),
        ({"options": {"cache_control": {"type": "ephemeral", "ttl": "1h"}}}, "0.005"),
        ({"prices": PRICES | {"cache_write": "1"}}, "0.001"),
    ],
)
async def test_cache_write_costs_more_than_input_by_default(zf, fields, expected):
    zf.model.script(Completion("Done.", usage=Usage(1000, cache_write_tokens=1000)))
    assert (await zf.run(await create_priced_agent(zf, **fields)))["usage"]["cost"] == expected


async def test_cost_is_exported_and_a_user_s_usage_expires_after_the_budget_period(clock):
    async with Harness.start({"retain_runs_days": 1}) as zf:
        await zf.run(await create_priced_agent(zf), user="ann")
        records = await export_workspace(zf)
        costs = [row["cost"] for name in ("token_usage", "user_usage") for row in records[name]]
        assert costs == [records["runs"][0]["usage"]["cost"]] * 2 == ["0.000075"] * 2
        for days, expected_count in ((3, 1), (30, 0)):
            await zf.kill()
            clock.jump(days * 86_400)
            await zf.boot()
            await zf.advance(120)
            assert len(await list_usage(zf.ws, user="ann")) == expected_count
        assert [row["cost"] for row in await list_usage(zf.ws)] == ["0.000075"]


async def test_embeddings_are_charged_and_need_prices_under_a_money_budget(clock):
    async with Harness.start(outbound=FakeWeb(), embeddings=None) as zf:
        model_id = await create_embedding_model(zf)
        base = await BaseClient.create(zf, embedding_model_id=model_id)
        await zf.ws.put("/budget", cost="1")
        assert (await base.put("unpriced", "Green tea."))["status"] == "failed"
        await zf.org.patch(f"/models/{model_id}", prices=PRICES)
        assert (await base.put("priced", "Black tea."))["status"] == "ready"
        await base.search("tea")
        assert (await zf.ws.get("/budget"))["spent_cost"] == "0.000005"
