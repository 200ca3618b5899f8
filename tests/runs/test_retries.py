"""Retrying a failed run after its session has continued."""

import pytest

from tests.support.runs import Gate, refund
from zupflow.ports.models import ProviderError
from zupflow.testing import ApiError, call


async def start_failed_run(zf):
    agent = await zf.agent(await zf.app(refund))
    zf.model.script(ProviderError("billing", "No credit."))
    return agent, await zf.run(agent, "Refund order 7", session_id="s")


async def assert_retry_is_rejected(zf, failed, later):
    with pytest.raises(ApiError) as exception_info:
        await zf.ws.post(f"/runs/{failed['id']}/retry")
    assert (exception_info.value.status, exception_info.value.error["code"]) == (
        409,
        "session_continued",
    )
    assert later["id"] in exception_info.value.error["message"]


@pytest.mark.both_databases
async def test_retry_is_rejected_after_later_run_made_a_call(zf):
    agent, failed = await start_failed_run(zf)
    zf.model.script(call("refund", order=7), "Refunded.")
    later = await zf.run(agent, "Hello?", session_id="s")

    await assert_retry_is_rejected(zf, failed, later)

    assert (await zf.read(failed))["retried_as"] is None
    assert len(zf.tools.calls) == 1


async def test_retry_is_rejected_only_while_later_run_can_make_a_call(zf):
    agent, failed = await start_failed_run(zf)
    gate = Gate("Hello.")
    zf.model.script(gate.slow)
    later = await zf.run(agent, "Hello?", session_id="s")
    await assert_retry_is_rejected(zf, failed, later)

    gate.opened.set()
    await zf.settle()
    retried = await zf.read(await zf.ws.post(f"/runs/{failed['id']}/retry"))
    assert retried["status"] == "completed"


async def test_retrying_two_failed_runs_of_session_makes_call_once(zf):
    agent, first = await start_failed_run(zf)
    second = await zf.run(agent, "Hello?", session_id="s")
    zf.model.script(call("refund", order=7), "Refunded.")
    retried = await zf.read(await zf.ws.post(f"/runs/{first['id']}/retry"))

    await assert_retry_is_rejected(zf, second, retried)

    assert len(zf.tools.calls) == 1
