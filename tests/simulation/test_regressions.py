"""Defects that the simulator found, as ordinary tests, since seeds change with the code."""

from unittest import mock

import trio

from tests.support.runs import Gate, list_event_types, refund
from zupflow.core.errors import NotFound, UnavailableError
from zupflow.services.tools import credentials
from zupflow.testing import call
from zupflow_actors.tools import app_executor


async def raise_unavailable(*_):
    raise UnavailableError("The database cannot be reached.")


async def test_stream_ends_cleanly_during_database_outage(zf, monkeypatch):
    gate = Gate("Done.")
    zf.model.script(gate.slow)
    run, responses = await zf.run(await zf.agent()), []

    async def listen():
        headers = {"Accept": "text/event-stream"}
        responses.append(await zf.ws.request("GET", f"/runs/{run['id']}/events", headers=headers))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(listen)
        await zf.settle()
        monkeypatch.setattr(zf.services.stores.runs, "list_events", raise_unavailable)
        gate.opened.set()
        await zf.advance(20)
    assert "run.started" in responses[0].text
    assert "run.completed" not in responses[0].text


async def test_created_run_is_acknowledged_when_wait_fails(zf, monkeypatch):
    agent = await zf.agent()
    monkeypatch.setattr(zf.services.stores.runs, "get_run", raise_unavailable)
    run = await zf.ws.post(f"/agents/{agent['id']}/runs?wait=5", input="Hello")
    assert run["status"] == "queued"


async def change_setup_while_call_is_queued(zf, change):
    """Queue a refund for a slot, apply `change`, and then release the slot."""
    gates = [Gate(), Gate(), Gate()]

    async def slow(gate):
        return await gates[gate].slow()

    shop = await zf.app(slow, refund, max_concurrency=1)
    other = await zf.app(slow, key="other")
    agent = await zf.agent(shop, other)
    zf.model.script(call("shop__slow", gate=0), "Done.")
    await zf.run(agent)
    others = [call("other__slow", gate=1), call("other__slow", gate=2)]
    zf.model.script([call("refund", order=7), *others], "Done.")
    run = await zf.run(agent)
    await change(shop)
    for gate in (gates[1], gates[0], gates[2]):
        gate.opened.set()
        await zf.settle()
    return shop, run


async def test_queued_call_is_not_sent_during_pause(zf):
    shop, run = await change_setup_while_call_is_queued(
        zf, lambda shop: zf.org.post(f"/apps/{shop['id']}/pause")
    )
    assert "refund" not in [use.tool for use in zf.tools.calls]
    await zf.org.post(f"/apps/{shop['id']}/resume")
    assert (await zf.read(run))["status"] == "completed"
    assert zf.tools.calls[-1].tool == "refund"


async def test_queued_call_uses_updated_app_url(zf, monkeypatch):
    original, sent_to = app_executor.call_tool, {}

    async def record_url(services, actor, ticket, bearer, request):
        sent_to[request.name] = actor.target.app.mcp_url
        return await original(services, actor, ticket, bearer, request)

    monkeypatch.setattr(app_executor, "call_tool", record_url)
    new_url = "https://shop.example/moved"
    await change_setup_while_call_is_queued(
        zf, lambda shop: zf.org.patch(f"/apps/{shop['id']}", mcp_url=new_url)
    )
    assert sent_to["refund"] == new_url


async def test_workspace_deletion_during_run_start_logs_no_crash(zf, monkeypatch):
    agent, setups = await zf.agent(), zf.services.stores.setups
    original, failures = setups.load_setup, []

    async def read_too_late(*key):
        with monkeypatch.context() as patch:
            patch.setattr(zf.services.bus, "publish", lambda *_: None)
            await zf.ws.delete()
        try:
            return await original(*key)
        except NotFound as error:
            failures.append(error)
            raise

    monkeypatch.setattr(setups, "load_setup", read_too_late)
    await zf.ws.post(f"/agents/{agent['id']}/runs", input="Hello")
    await zf.advance(600)
    assert len(failures) == 1


async def test_credential_read_failure_preserves_other_call_outcomes(zf):
    gate = Gate()
    till = await zf.app(refund, key="till", auth="token", shared=True, token="t0ken-of-the-till")
    await zf.advance(300)  # The cached credential expires.
    agent = await zf.agent(till, await zf.app(gate.slow))
    zf.model.script([call("slow"), call("refund", order=7)], "Done.")
    with mock.patch.object(credentials, "get_bearer", raise_unavailable):
        run = await zf.run(agent)
        await zf.advance(2)
    gate.opened.set()
    await zf.advance(2)
    assert (await list_event_types(zf, run)).count("tool_call.completed") == 2


async def test_queued_run_times_out_despite_deadline_rounding(zf):
    gate = Gate()
    shop = await zf.app(gate.slow, max_concurrency=1)
    zf.model.script(call("slow"), "Done.")
    await zf.run(await zf.agent(shop))
    short_limit_agent = await zf.agent(shop, name="Hasty", max_seconds=45)
    while (trio.current_time() + 45) - trio.current_time() >= 45:
        await zf.advance(0.7)
    run = await zf.run(short_limit_agent)
    await zf.advance(46)
    assert (await zf.read(run))["error"]["code"] == "time_limit"
