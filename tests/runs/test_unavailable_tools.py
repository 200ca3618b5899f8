"""Granted tools that a run cannot use."""

import pytest

from tests.support.console import ConsoleClient
from tests.support.runs import list_event_data, look_up, refund
from zupflow.ports.models import ProviderError
from zupflow.ports.tools import ToolServerError
from zupflow.testing import call


async def break_listing(zf):
    zf.tools.failure = ToolServerError("The connection was refused.", transient=True)
    agent = await zf.agent(await zf.app(refund))
    await zf.advance(6)
    return agent


async def uninstall_app(zf):
    app = await zf.app(refund)
    agent = await zf.agent(app)
    await zf.ws.delete(f"/installations/{app['installation_id']}")
    return agent


async def misspell_grant(zf):
    def refunds():
        return "Refunded."

    app, agent = await zf.app(refunds), await zf.agent()
    await zf.org.post(f"/agents/{agent['id']}/grants", app_id=app["id"], tools=["refund"])
    return agent


async def deny_tool(zf):
    app = await zf.app(refund)
    agent = await zf.agent(app)
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels={"refund": "deny"})
    return agent


@pytest.mark.parametrize(
    ("create_agent", "code", "detail", "cause"),
    [
        (break_listing, "app_not_listed", "connection was refused", "could not be reached"),
        (uninstall_app, "app_not_installed", "not installed", "not installed"),
        (misspell_grant, "tool_not_found", "closest to refund is refunds", "no tool of this name"),
        (deny_tool, "tool_denied", "level is deny", "does not permit"),
    ],
)
async def test_cause_is_reported_to_run_model_and_console(zf, create_agent, code, detail, cause):
    agent = await create_agent(zf)
    zf.model.script(call("shop__refund", order=7), "Sorry.")

    run = await zf.run(agent)

    [warning] = run["warnings"]
    assert (warning["code"], warning["app"], warning["tools"]) == (code, "shop", ["refund"])
    assert detail in warning["message"]
    assert (await list_event_data(zf, run, "run.started"))[0]["warnings"] == [warning]
    instructions = zf.model.turns[0].instructions
    assert instructions.startswith("Be brief.") and "refund (app shop)" in instructions
    assert cause in instructions and "refused" not in instructions
    [result] = await list_event_data(zf, run, "tool_call.failed")
    assert cause in result["result"] and result["rule"] == "unavailable"
    page = await (await ConsoleClient.sign_in(zf)).get(f"/runs/{run['id']}")
    assert detail in page.text


async def test_run_with_all_tools_available_has_no_warning(zf):
    zf.model.script(call("refund", order=7), "Sorry.")
    run = await zf.run(await zf.agent(await zf.app(look_up)))
    assert run["warnings"] == [] and "unavailable" not in zf.model.turns[0].instructions
    assert (await list_event_data(zf, run, "tool_call.failed"))[0]["rule"] == "not_granted"


async def test_retry_gets_tools_that_became_available(zf):
    agent = await uninstall_app(zf)
    zf.model.script(ProviderError("billing", "No credit."))
    failed = await zf.run(agent)
    await zf.ws.post("/installations", app_id=failed["warnings"][0]["app_id"])
    await zf.settle()
    zf.model.script(call("refund", order=7), "Refunded.")

    retried = await zf.read(await zf.ws.post(f"/runs/{failed['id']}/retry"))

    assert (retried["warnings"], len(zf.tools.calls)) == ([], 1)
