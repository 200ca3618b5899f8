"""Charging a budget for a model turn whose node died."""

import pytest

from tests.support.runs import Gate

pytestmark = pytest.mark.both_databases

INPUT = "word " * 800  # about 1,000 tokens


async def kill_node_during_turn(zf, monkeypatch, budget_tokens=50_000, *, paused=False):
    """Start a run, and restart the node without the cleanup that a cancelled task still does."""

    async def skip_settlement(*arguments):
        pass

    zf.model.script(Gate().slow)
    await zf.ws.put("/budget", tokens=budget_tokens)
    run = await zf.run(await zf.agent(), INPUT)
    if paused:  # Otherwise the run resumes as soon as the node boots.
        await zf.ws.post("/pause")
    monkeypatch.setattr(zf.services.stores.usage, "settle_abandoned_turn", skip_settlement)
    await zf.kill()
    zf.model.script("Done.")
    return run


async def test_a_resumed_run_is_charged_for_the_lost_turn(zf, monkeypatch):
    run = await kill_node_during_turn(zf, monkeypatch)
    await zf.boot()
    await zf.advance(31)

    assert (await zf.read(run))["status"] == "completed"
    budget = await zf.ws.get("/budget")
    assert 1015 < budget["spent"] < 1100 and budget["reserved"] == 0
    [row] = (await zf.org.get("/usage"))["data"]
    assert (row["agent_id"], row["model"], row["turns"]) == (run["agent_id"], "scripted", 2)


async def test_the_lost_turn_counts_against_the_next_reservation(zf, monkeypatch):
    run = await kill_node_during_turn(zf, monkeypatch, budget_tokens=4500)
    await zf.boot()
    await zf.advance(31)
    assert (await zf.read(run))["error"]["code"] == "budget_exceeded"


async def test_a_run_that_is_cancelled_before_it_resumes_is_charged_once(zf, monkeypatch):
    run = await kill_node_during_turn(zf, monkeypatch, paused=True)
    await zf.boot()
    await zf.ws.post(f"/runs/{run['id']}/cancel")
    await zf.advance(31)
    assert (await zf.read(run))["status"] == "cancelled"
    budget = await zf.ws.get("/budget")
    assert 1000 < budget["spent"] < 1100 and budget["reserved"] == 0


async def test_a_resumed_run_that_fails_before_reserving_is_charged_once(zf, monkeypatch):
    run = await kill_node_during_turn(zf, monkeypatch, paused=True)
    await zf.boot()
    agent = await zf.org.get(f"/agents/{run['agent_id']}")
    await zf.org.delete(f"/agents/{agent['id']}")
    await zf.org.delete(f"/models/{agent['model_id']}")
    await zf.ws.post("/resume")
    await zf.advance(31)

    assert (await zf.read(run))["error"]["code"] == "model_unavailable"
    budget = await zf.ws.get("/budget")
    assert 1000 < budget["spent"] < 1100 and budget["reserved"] == 0
