"""Tool call outcomes that arrive during shutdown."""

import pytest
import trio

from zupflow.testing import call


@pytest.mark.parametrize("checkpoint_count", range(1, 7))
async def test_outcome_during_final_shutdown_commit_is_recorded(zf, nursery, checkpoint_count):
    may_return = trio.Event()

    async def charge(turns):
        await may_return.wait()
        for _ in range(turns):
            await trio.lowlevel.checkpoint()
        return "ok"

    agent = await zf.agent(await zf.app(charge))
    zf.model.script([call("charge", turns=0), call("charge", turns=checkpoint_count)], "Done.")
    run = await zf.run(agent)
    nursery.start_soon(zf.node.shut_down)
    await zf.settle()
    may_return.set()
    await zf.settle()
    assert [event["type"] for event in await zf.events(run)][-2:] == ["tool_call.completed"] * 2
