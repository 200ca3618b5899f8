"""A bug that crashes a shared actor must not strand the runs that wait for it."""

import pytest

from tests.support.runs import Gate, list_event_data, look_up
from zupflow.testing import call
from zupflow_actors.runs.model_connection import ModelConnectionActor
from zupflow_actors.tools.installation import InstallationActor

pytestmark = pytest.mark.crashes


def crash_once(monkeypatch, method_name, actor_type=InstallationActor):
    def raise_error(*arguments):
        monkeypatch.setattr(actor_type, method_name, original)
        raise RuntimeError("A bug.")

    original = getattr(actor_type, method_name)
    monkeypatch.setattr(actor_type, method_name, raise_error)


async def test_run_that_awaits_a_slot_continues_with_a_new_actor(zf, monkeypatch):
    agent = await zf.agent(await zf.app(look_up))
    zf.model.script(call("look_up", order="1"), "Done.")
    crash_once(monkeypatch, "_handle_messages")
    run = await zf.run(agent)
    await zf.advance(3)
    assert ((await zf.read(run))["status"], len(zf.tools.calls)) == ("completed", 1)


async def test_run_that_awaits_a_credential_is_told_that_nothing_was_sent(zf, monkeypatch):
    agent = await zf.agent(await zf.app(look_up))
    await zf.restart()
    zf.model.script(call("look_up", order="1"), "Done.")
    crash_once(monkeypatch, "_finish_refresh")
    run = await zf.run(agent)
    [failure] = await list_event_data(zf, run, "tool_call.failed")
    assert (run["status"], failure["code"], zf.tools.calls) == ("completed", "not_executed", [])


async def test_suspended_run_is_resumed(zf, monkeypatch):
    gate = Gate()
    agent = await zf.agent(await zf.app(gate.slow, max_concurrency=1))
    zf.model.script(call("slow"), "Done.")
    runs = [await zf.run(agent), await zf.run(agent)]
    await zf.advance(2)
    crash_once(monkeypatch, "_handle_messages")
    gate.opened.set()
    await zf.settle()
    assert [(await zf.read(run))["status"] for run in runs] == ["completed", "completed"]


async def test_run_that_awaits_a_model_permit_continues_with_a_new_actor(zf, monkeypatch):
    agent = await zf.agent()
    crash_once(monkeypatch, "_handle_messages", ModelConnectionActor)
    run = await zf.run(agent)
    await zf.advance(3)
    assert ((await zf.read(run))["status"], len(zf.model.turns)) == ("completed", 1)
