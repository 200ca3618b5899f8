import pytest

from tests.support.runs import Gate, expect_api_error, list_event_data, refund
from zupflow.testing import call

OPEN_PAGE = {
    "name": "open_page",
    "description": "Opens a page of the product.",
    "parameters": {
        "type": "object",
        "properties": {"path": {"type": "string"}},
        "required": ["path"],
    },
}


async def submit_result(zf, run, index=0, **fields):
    call_id = run["pending_tool_calls"][index]["call_id"]
    await zf.ws.post(f"/runs/{run['id']}/tool-results", call_id=call_id, **fields)
    await zf.advance(0)
    return await zf.read(run)


async def test_run_waits_across_restart_and_continues_with_client_result(zf):
    zf.model.script(call("open_page", path="/billing"), "Opened.")
    run = await zf.run(await zf.agent(), client_tools=[OPEN_PAGE])
    assert run["status"] == "waiting_for_client"
    assert run["pending_tool_calls"][0]["arguments"] == {"path": "/billing"}
    await zf.restart()
    await zf.advance(600)
    finished = await submit_result(zf, run, result={"title": "Billing"})
    assert (finished["output"], finished["pending_tool_calls"]) == ("Opened.", [])
    assert zf.model.turns[-1].messages[-1].content == '{"title":"Billing"}'
    assert [tool.name for tool in zf.model.turns[-1].tools] == ["open_page"]
    with expect_api_error(409):
        await submit_result(zf, run, result="again")


async def test_invalid_arguments_do_not_reach_client(zf):
    zf.model.script(call("open_page", path=7), "Sorry.")
    run = await zf.run(await zf.agent(), client_tools=[OPEN_PAGE])
    assert run["status"] == "completed"
    assert (await list_event_data(zf, run, "tool_call.failed"))[0]["rule"] == "invalid_arguments"


@pytest.mark.parametrize(("action", "status"), [("continue", "completed"), ("cancel", "cancelled")])
async def test_call_expires_at_deadline(zf, action, status):
    zf.model.script(call("open_page", path="/"), "No answer.")
    options = {"client_tool_seconds": 60, "on_client_timeout": action}
    run = await zf.run(await zf.agent(), client_tools=[OPEN_PAGE], **options)
    await zf.advance(59)
    assert (await zf.read(run))["status"] == "waiting_for_client"
    await zf.advance(3)
    assert (await zf.read(run))["status"] == status
    assert (await list_event_data(zf, run, "tool_call.unknown"))[0]["code"] == "client_timeout"
    with expect_api_error(409):
        await submit_result(zf, run, result="late")


async def test_client_call_runs_beside_app_call_and_approval(zf):
    gate = Gate()
    app = await zf.app(gate.slow, refund)
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels={"refund": "approve"})
    calls = [call("open_page", path="/"), call("slow"), call("refund", order=7)]
    zf.model.script([*calls, call("open_page", path="/b")], "Done.")
    run = await zf.run(await zf.agent(app), client_tools=[OPEN_PAGE])
    run = await submit_result(zf, run, result="No such page.", is_error=True)
    assert run["status"] == "running"
    gate.opened.set()
    assert (await zf.read(run))["status"] == "waiting_for_client"
    run = await submit_result(zf, run, result=None)
    assert run["status"] == "waiting_for_approval"
    assert (await zf.decide(run, "approved"))["status"] == "completed"
    results = [(item.content, item.is_error) for item in zf.model.turns[-1].messages[-4:]]
    assert results == [
        ("No such page.", True),
        ("done", False),
        ("refunded", False),
        ("null", False),
    ]


async def test_client_tool_does_not_hide_app_tool(zf):
    zf.model.script(call("shop__refund", order=7), "Done.")
    await zf.run(await zf.agent(await zf.app(refund)), client_tools=[{"name": "shop__refund"}])
    names = [tool.name for tool in zf.model.turns[0].tools]
    assert names == ["shop__refund", "client__shop__refund"]


async def test_cancel_withdraws_pending_call(zf):
    zf.model.script(call("open_page", path="/"))
    run = await zf.run(await zf.agent(), client_tools=[OPEN_PAGE])
    cancelled = await zf.ws.post(f"/runs/{run['id']}/cancel")
    assert (cancelled["status"], cancelled["pending_tool_calls"]) == ("cancelled", [])


@pytest.mark.parametrize(
    ("tools", "field"),
    [
        ([OPEN_PAGE, OPEN_PAGE], "client_tools[1].name"),
        ([{"name": "open page"}], "client_tools[0].name"),
        ([{"name": "a", "parameters": {"type": "string"}}], "client_tools[0].parameters"),
        ([{"name": "a", "parameters": {"required": 7}}], "client_tools[0].parameters"),
        ([{"name": "a", "description": "x" * 600_000}], "client_tools"),
    ],
)
async def test_invalid_declaration_is_refused(zf, tools, field):
    with expect_api_error(400, field):
        await zf.run(await zf.agent(), client_tools=tools)
