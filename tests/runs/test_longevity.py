"""Long runs, and runs that span an upgrade or a change of lease."""

import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

import zupflow
from tests.support.runs import refund
from zupflow.adapters.sql.engine import migrate
from zupflow.core.errors import LeaseLostError
from zupflow.testing import call


async def start_waiting_run(zf):
    agent = await zf.agent(await zf.app(refund, level="approve"))
    zf.model.script(call("shop__refund", order="A1", amount=5), "Refunded.")
    run = await zf.run(agent)
    assert run["status"] == "waiting_for_approval"
    return run


@pytest.mark.sqlite
async def test_waiting_run_resumes_after_upgrade(zf, monkeypatch):
    run = await start_waiting_run(zf)
    added = migrate.Migration(9999, "ALTER TABLE runs ADD COLUMN novelty TEXT;")
    migrations = [*migrate.list_pending_migrations([]), added]
    monkeypatch.setattr(
        "zupflow.adapters.sqlite.database.list_pending_migrations",
        lambda applied: [migration for migration in migrations if migration.number not in applied],
    )
    monkeypatch.setattr(zupflow, "__version__", "99.0.0")
    await zf.restart()
    with closing(sqlite3.connect(zf.settings.database)) as database:
        assert database.execute("SELECT novelty FROM runs").fetchall() == [(None,)]
    assert ((await zf.decide(run))["output"], len(zf.tools.calls)) == ("Refunded.", 1)


async def test_get_request_does_not_decide_approval(zf):
    run = await start_waiting_run(zf)
    decision = {"call_id": run["pending_approvals"][0]["call_id"], "decision": "approved"}
    path = f"/runs/{run['id']}/approvals"
    assert (await zf.ws.request("GET", path, params=decision)).status_code == 405
    assert (await zf.http.post(zf.ws.path + path, json=decision)).status_code == 401
    assert ((await zf.read(run))["status"], zf.tools.calls) == ("waiting_for_approval", [])


@pytest.mark.sqlite
async def test_message_is_stored_once_regardless_of_later_turns(zf):
    def look():
        return f"result-{len(zf.tools.calls)}-"

    agent = await zf.agent(await zf.app(look), max_turns=100)
    zf.model.script(*[call("shop__look")] * 60, "Done.")
    assert (await zf.run(agent))["output"] == "Done."
    with closing(sqlite3.connect(zf.settings.database)) as database:
        assert "".join(database.iterdump()).count("result-1-") == 1


@pytest.mark.sqlite
async def test_long_read_transaction_does_not_block_runs(zf):
    agent = await zf.agent()
    with closing(sqlite3.connect(zf.settings.database)) as reader:
        reader.execute("BEGIN")
        assert reader.execute("SELECT count(*) FROM runs").fetchone() == (0,)
        assert (await zf.run(agent))["status"] == "completed"
        await zf.services.stores.maintenance.reclaim_space()
        assert (await zf.run(agent))["status"] == "completed"


async def test_no_run_step_commits_without_lease(zf, monkeypatch):
    store, rejected_steps = zf.services.stores.runs, set()
    apply = store.commit_step

    async def commit_with_stale_lease_first(job, step, setup_revision):
        with pytest.raises(LeaseLostError):
            await apply(replace(job, lease="lease_0"), step, setup_revision)
        rejected_steps.add(step.run.status)
        await apply(job, step, setup_revision)

    monkeypatch.setattr(store, "commit_step", commit_with_stale_lease_first)
    assert (await zf.decide(await start_waiting_run(zf)))["output"] == "Refunded."
    assert rejected_steps == {"running", "waiting_for_approval", "completed"}
