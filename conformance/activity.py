"""The suite for the `ActivityStore` of the `zf` fixture."""

import pytest
import trio

from zupflow.core.runs.activity import HOUR_SECONDS, RunBacklog, estimate_percentile
from zupflow.core.scope import Scope
from zupflow.ports.models import ProviderError
from zupflow.testing import call


def _get_current_hour(zf):
    return int(zf.services.clock.now() // HOUR_SECONDS)


class ActivityStoreSuite:
    async def test_ended_run_is_counted_once_in_workspace_and_environment(self, zf):
        agent, other, first = await zf.agent(), await zf.workspace(), _get_current_hour(zf)
        await zf.run(agent)
        await other.post(f"/agents/{agent['id']}/runs", input="Hello")
        await zf.settle()
        zf.model.script(ProviderError("invalid_request", "No."))
        failed = await zf.run(agent)
        await zf.advance(hours=2)
        zf.model.script("Now it works.")
        await zf.read(await zf.ws.post(f"/runs/{failed['id']}/retry"))

        async def list_counts(scope, period_hours):
            run_counts = await zf.services.stores.activity.list_run_counts(
                scope, first, period_hours
            )
            return sorted((t.period, t.runs, t.failed, t.tokens) for t in run_counts)

        assert await list_counts(zf.scope, 1) == [(0, 2, 1, 15), (2, 1, 0, 15)]
        assert await list_counts(zf.scope.shared, 24) == [(0, 4, 1, 45)]
        assert await list_counts(Scope(zf.scope.organization_id, "production"), 24) == []

    async def test_duration_includes_queue_time_and_excludes_approval_wait(self, zf):
        async def work():
            await trio.sleep(4)
            return "done"

        agent, first = await zf.agent(await zf.app(work, level="approve")), _get_current_hour(zf)
        store = zf.services.stores.activity
        zf.model.script(call("work"), "Done.")
        await zf.ws.post("/pause")
        run = await zf.run(agent)
        assert await store.get_backlog(zf.scope) == RunBacklog(1, 0, 0)
        await zf.advance(6)
        await zf.ws.post("/resume")
        run = await zf.read(run)
        assert await store.get_backlog(zf.scope.shared) == RunBacklog(0, 0, 1)
        await zf.advance(600)
        await zf.decide(run)
        await zf.advance(5)

        run_counts = await store.list_run_counts(zf.scope, first, 24)
        assert estimate_percentile(run_counts, 0.5) == pytest.approx(10, abs=0.1)
        assert run_counts[0].queued_seconds == pytest.approx(6, abs=0.1)
