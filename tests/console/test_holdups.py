"""A waiting run's reason appears in the API, on the run's page and in the list of runs."""

import pytest
import trio

from tests.support.console import ConsoleClient
from zupflow.ports.models import ProviderError
from zupflow.ports.tools import ToolServerError
from zupflow.testing import ApiError, call


def refund(order):
    return "Refunded."


async def block_forever(turn):
    await trio.sleep_forever()


async def get_wait_reason(zf, console, run, *pages):
    """Return the only wait reason of `run`, and assert that the Console shows it."""
    await zf.settle()
    [wait_reason] = (await zf.ws.get(f"/runs/{run['id']}/holdups"))["data"]
    for path in pages or (f"/runs/{run['id']}", "/runs", f"{console.environment}/runs"):
        assert wait_reason["message"] in (await console.get(path)).text
    return wait_reason


async def test_active_or_ended_run_has_no_wait_reason_and_other_tenants_see_none(zf):
    agent = await zf.agent(await zf.app(refund))
    done = await zf.run(agent)
    zf.model.script(block_forever)
    for run in (done, await zf.run(agent)):
        assert (await zf.ws.get(f"/runs/{run['id']}/holdups"))["data"] == []
    with pytest.raises(ApiError, match="404"):
        await (await zf.workspace()).get(f"/runs/{done['id']}/holdups")


async def test_pause_is_a_wait_reason(zf, console):
    agent = await zf.agent()
    await zf.org.post("/pause")
    assert (await get_wait_reason(zf, console, await zf.run(agent)))["code"] == "paused"


async def test_paused_app_is_a_wait_reason_only_if_the_run_calls_it(zf, console):
    apps = [await zf.app(refund), await zf.app(block_forever, key="other")]
    agent = await zf.agent(*apps)
    for app in apps:
        await zf.org.post(f"/apps/{app['id']}/pause")
    zf.model.script(call("refund", order=7))
    wait_reason = await get_wait_reason(zf, console, await zf.run(agent))
    assert (wait_reason["code"], wait_reason["subject_id"]) == ("app_paused", apps[0]["id"])


async def test_earlier_run_in_the_session_is_a_wait_reason(zf, console):
    agent = await zf.agent(await zf.app(refund, level="approve"))
    zf.model.script(call("refund", order=7))
    first, _, third = [await zf.run(agent, session_id="s") for _ in range(3)]
    wait_reason = await get_wait_reason(zf, console, third)
    assert wait_reason["subject_id"] == first["id"]
    assert "waiting for approval" in wait_reason["message"]


async def test_provider_backoff_is_a_wait_reason(zf, console):
    zf.model.script(ProviderError("rate_limited", "Slow down.", transient=True, retry_after=90))
    run = await zf.run(await zf.agent())
    wait_reason = await get_wait_reason(zf, console, run)
    assert wait_reason["code"] == "provider_backoff"
    assert wait_reason["message"] == "It waits for the rate limit of the model's provider."
    assert wait_reason["deadline"] > wait_reason["until"] > run["created_at"]
    page = await console.get(f"/runs/{run['id']}")
    timestamps = [attributes["datetime"][:19] for tag, attributes in page.elements if tag == "time"]
    assert wait_reason["deadline"][:19] in timestamps


async def test_budget_reserved_by_other_runs_is_a_wait_reason(zf, console):
    agent = await zf.agent()
    await zf.ws.put("/budget", tokens=9000, period="day")
    zf.model.script(block_forever)
    first, second = await zf.run(agent), await zf.run(agent)
    assert (await get_wait_reason(zf, console, second))["code"] == "budget"
    assert (await zf.ws.get(f"/runs/{first['id']}/holdups"))["data"] == []
    for run in (second, first):
        await zf.ws.post(f"/runs/{run['id']}/cancel")
    assert (await zf.read(first))["status"] == "cancelled"


async def test_failed_tool_listing_is_a_wait_reason(zf, console):
    zf.tools.failure = ToolServerError("The connection was refused.", transient=True)
    agent = await zf.agent(await zf.app(refund))
    await zf.advance(6)
    run = await zf.run(agent)
    wait_reason = await get_wait_reason(zf, console, run, f"/runs/{run['id']}")
    assert (run["status"], wait_reason["code"]) == ("completed", "tools_missing")
    assert "refused" in wait_reason["message"]


async def test_unreachable_app_is_a_wait_reason(zf):
    app = await zf.app(refund)
    agent = await zf.agent(app)
    await zf.restart()
    console = await ConsoleClient.sign_in(zf)
    zf.tools.failure = ToolServerError("The connection was refused.", transient=True)
    zf.model.script(call("refund", order=7))
    run = await zf.run(agent)
    assert (await get_wait_reason(zf, console, run))["code"] == "app_busy"
    await zf.ws.post(f"/installations/{app['installation_id']}/discover")
    assert (await get_wait_reason(zf, console, run))["code"] == "app_unreachable"
