"""Runs and shutdown while an installation's first tool listing is pending."""

import pytest
import trio

from tests.support.runs import look_up
from zupflow.ports.tools import ToolServerError
from zupflow.testing import call, tools


@pytest.mark.parametrize("recovers", [True, False])
async def test_run_waits_briefly_for_first_tool_listing(zf, recovers):
    zf.tools.failure = ToolServerError("Starting up.")
    agent = await zf.agent(await zf.app(look_up))
    zf.model.script(call("look_up", order=1), "Done.")
    run = await zf.run(agent)
    assert run["status"] == "queued"
    if recovers:
        zf.tools.failure = None
    await zf.advance(7)
    assert (await zf.read(run))["status"] == "completed"
    assert len(zf.tools.calls) == recovers


async def test_slow_listing_does_not_block_shutdown(zf, nursery, monkeypatch):
    stopped = trio.Event()

    async def shut_down_node():
        await zf.node.shut_down()
        stopped.set()

    with monkeypatch.context() as patch:
        patch.setattr(tools._FakeToolSession, "list_tools", lambda *_: trio.sleep_forever())
        app = await zf.app(look_up)
        nursery.start_soon(shut_down_node)
        await zf.settle()
    assert stopped.is_set()
    await zf.restart()
    await zf.settle()
    assert (await zf.ws.get(f"/installations/{app['installation_id']}"))["status"] == "active"
