import pytest

from tests.support.runs import (
    Gate,
    expect_api_error,
    list_event_data,
    list_event_types,
    look_up,
    refund,
)
from zupflow.testing import call


async def test_run_waits_for_approval_across_restart_and_calls_tool_once(zf):
    app = await zf.app(look_up, refund)
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels={"refund": "approve"})
    zf.model.script(call("look_up", order=7), call("refund", order=7), "It is refunded.")
    run = await zf.run(await zf.agent(app), "Refund order 7")
    assert run["status"] == "waiting_for_approval"
    assert run["pending_approvals"][0]["arguments"] == {"order": 7}

    await zf.restart()
    run = await zf.decide(run)

    assert (run["status"], run["output"]) == ("completed", "It is refunded.")
    assert [tool_call.tool for tool_call in zf.tools.calls] == ["look_up", "refund"]
    events = await zf.events(run)
    assert [event["sequence"] for event in events] == list(range(1, 13))
    assert events[-1]["type"] == "run.completed"


async def test_approval_expires_after_one_day(zf):
    zf.model.script(call("refund", order=7), "Nobody approved.")
    run = await zf.run(await zf.agent(await zf.app(refund, level="approve")))
    await zf.advance(hours=23.9)
    assert (await zf.read(run))["status"] == "waiting_for_approval"
    await zf.advance(hours=0.2)
    assert (await zf.read(run))["output"] == "Nobody approved."
    assert zf.tools.calls == []


async def test_denial_is_sent_to_model_and_records_decider(zf):
    zf.model.script(call("refund", order=7), "Sorry.")
    waiting_run = await zf.run(await zf.agent(await zf.app(refund, level="approve")))
    run = await zf.decide(waiting_run, "denied", reason="Too old")
    assert (run["status"], zf.tools.calls) == ("completed", [])
    assert "Too old" in zf.model.turns[-1].messages[-1].content
    (resolved,) = await list_event_data(zf, run, "approval.resolved")
    assert resolved["decided_by"].startswith("key_")
    with expect_api_error(409):
        await zf.decide(waiting_run)


@pytest.mark.both_databases
async def test_approval_does_not_override_later_deny_level(zf):
    app = await zf.app(refund, level="approve")
    zf.model.script(call("refund", order=7), "Sorry.")
    run = await zf.run(await zf.agent(app))
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels={"refund": "deny"})
    await zf.decide(run)
    assert zf.tools.calls == []
    assert (await list_event_data(zf, run, "tool_call.failed"))[0]["rule"] == "level"


async def test_level_change_during_turn_applies_to_its_calls(zf):
    app, gate = await zf.app(refund), Gate(call("refund", order=7))
    zf.model.script(gate.slow)
    run = await zf.run(await zf.agent(app))
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels={"refund": "approve"})
    gate.opened.set()
    assert (await zf.read(run))["status"] == "waiting_for_approval"
    assert zf.tools.calls == []


async def test_changed_tool_requires_approval_until_reviewed(zf):
    app = await zf.app(refund)
    agent = await zf.agent(app)
    zf.model.script(call("refund", order=7), "Done.")
    zf.tools.add("shop", refund, schema={"type": "object", "description": "Something else"})
    await zf.advance(hours=1)
    assert (await zf.run(agent))["pending_approvals"][0]["rule"] == "changed"
    (tool,) = (await zf.ws.get(f"/installations/{app['installation_id']}/tools"))["data"]
    await zf.org.post(f"/apps/{app['id']}/tool-reviews", hash=tool["hash"])
    assert (await zf.run(agent))["status"] == "completed"


async def test_approval_applies_only_to_approved_tool_definition(zf):
    zf.model.script(call("refund", order=7), "Done.")
    run = await zf.run(await zf.agent(await zf.app(refund, level="approve")))
    zf.tools.add("shop", refund, schema={"type": "object", "description": "Something else"})
    await zf.advance(hours=1)
    assert (await zf.decide(run))["pending_approvals"][0]["rule"] == "changed"
    assert zf.tools.calls == []


async def test_approval_is_applied_while_another_call_is_in_flight(zf):
    gate = Gate()
    app = await zf.app(gate.slow, refund)
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels={"refund": "approve"})
    zf.model.script([call("slow"), call("refund", order=7)], "Done.")
    run = await zf.decide(await zf.run(await zf.agent(app)))
    assert [tool_call.tool for tool_call in zf.tools.calls] == ["slow", "refund"]
    gate.opened.set()
    assert (await zf.read(run))["status"] == "completed"
    results = zf.model.turns[-1].messages[-2:]
    assert [message.content for message in results] == ["done", "refunded"]


async def test_cancelling_run_resolves_its_pending_approval(zf):
    zf.model.script(call("refund", order=7))
    waiting_run = await zf.run(await zf.agent(await zf.app(refund, level="approve")))
    run = await zf.ws.post(f"/runs/{waiting_run['id']}/cancel")
    assert (run["status"], run["pending_approvals"]) == ("cancelled", [])
    final_events = ["approval.resolved", "tool_call.failed", "run.cancelled"]
    assert (await list_event_types(zf, run))[-3:] == final_events
    with expect_api_error(409):
        await zf.decide(waiting_run)


@pytest.mark.parametrize(
    ("amount", "status", "call_count"),
    [
        (50, "completed", 1),
        (51, "waiting_for_approval", 0),
        (5000, "completed", 0),
        ("900", "waiting_for_approval", 0),
        (None, "waiting_for_approval", 0),
    ],
)
async def test_argument_rules_restrict_level_and_require_approval_on_evaluation_error(
    zf, amount, status, call_count
):
    app = await zf.app(refund)
    rules = [
        {"tool": "refund", "when": "amount > 50"},
        {"tool": "refund", "when": "amount > 1000", "level": "deny"},
    ]
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", rules=rules)
    zf.model.script(call("refund", order=7, amount=amount), "Done.")
    run = await zf.run(await zf.agent(app))
    assert (run["status"], len(zf.tools.calls)) == (status, call_count)


async def test_rule_cannot_relax_level_and_must_be_valid(zf):
    path = f"/apps/{(await zf.app(refund))['id']}/tool-levels"
    with expect_api_error(400, "rules[0].level"):
        await zf.org.patch(path, rules=[{"tool": "refund", "when": "true", "level": "allow"}])
    with expect_api_error(400, "rules[0].when"):
        await zf.org.patch(path, rules=[{"tool": "refund", "when": "amount >"}])
