"""Requests that wait for a run to settle."""

import pytest
import trio

from tests.streams.test_listeners import count_calls, drop_notifications
from tests.support.runs import Gate
from zupflow.testing import Harness

pytestmark = pytest.mark.both_databases


@pytest.mark.parametrize(("is_deleted", "expected"), [(False, "Late"), (True, "not_found")])
async def test_run_is_read_only_when_a_poll_finds_it_settled(
    clock, monkeypatch, is_deleted, expected
):
    gate, bodies = Gate("Late"), []

    async def wait_for_run():
        bodies.append((await zf.ws.request("GET", f"{path}?wait=50")).text)

    async with Harness.start({"poll_seconds": 1}) as zf, trio.open_nursery() as nursery:
        zf.model.script(gate.slow)
        path = f"/runs/{(await zf.run(await zf.agent()))['id']}"
        nursery.start_soon(wait_for_run)
        await zf.settle()
        reads = count_calls(monkeypatch, zf.services.stores.runs, "get_run")
        await zf.advance(5)
        assert not reads
        drop_notifications(zf, monkeypatch, "run_")
        if is_deleted:
            await zf.ws.delete(path)
        gate.opened.set()
        await zf.advance(3)
        assert len(bodies) == 1 and expected in bodies[0]
