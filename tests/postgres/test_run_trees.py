"""Run trees whose runs commit on two nodes at once."""

from functools import partial

from tests.support.models import PRICES
from tests.support.nodes import (
    run_concurrently,
    start_additional_node,
    start_first_node,
    wait_until,
)
from tests.support.runs import refund
from tests.support.sub_agents import create_agent, script_agents
from zupflow.core.formats.money import parse_amount
from zupflow.testing import ApiError, call


async def test_concurrent_decisions_and_cancellations_leave_trees_consistent(postgres_url):
    async with start_first_node(postgres_url) as zf, start_additional_node(zf) as other:
        worker = await create_agent(zf, "worker", await zf.app(refund, level="approve"))
        manager = await create_agent(zf, "manager", calls=[worker], max_turns=99)
        root = await create_agent(zf, "root", calls=[manager], max_turns=99)
        for agent in (worker, manager, root):
            await zf.org.patch(f"/models/{agent['model_id']}", prices=PRICES)
        await zf.ws.put("/budget", cost="100")
        script_agents(
            zf,
            root=[[call("manager", input="Go")] * 2, "Done."],
            manager=[[call("worker", input="Do it")] * 2, "Ok."],
            worker=[call("refund", order=7), "Refunded."],
        )

        async def list_runs(**query):
            return (await zf.ws.get("/runs", limit=100, **query))["data"]

        async def list_waiting_roots():
            roots = await list_runs(top_level="true")
            return all(len(run["pending_approvals"]) == 4 for run in roots) and roots

        async def list_ended_runs():
            runs = await list_runs()
            return all(run["ended_at"] for run in runs) and runs

        for _ in range(3):
            await zf.ws.post(f"/agents/{root['id']}/runs", input="Go")
        cancelled, with_cancelled_child, _ = roots = await wait_until(list_waiting_roots, 60)
        child = (await list_runs(parent_run_id=with_cancelled_child["id"]))[0]
        requests = [
            partial(
                (zf, other)[index % 2].ws.post,
                f"/runs/{pending['descendant_run_id'] if index < 2 else run['id']}/approvals",
                call_id=pending["call_id"],
                decision="approved",
            )
            for run in roots
            for index, pending in enumerate(run["pending_approvals"])
        ]
        requests += [partial(other.ws.post, f"/runs/{r['id']}/cancel") for r in (cancelled, child)]
        errors = [item for item in await run_concurrently(requests) if isinstance(item, Exception)]
        runs = await wait_until(list_ended_runs, 60)

        assert all(isinstance(error, ApiError) and error.status == 409 for error in errors), errors
        assert len(runs) == 21 and not any(run["pending_approvals"] for run in runs)
        statuses = {run["id"]: run["status"] for run in runs}
        assert [statuses[run["id"]] for run in roots] == ["cancelled", "completed", "completed"]
        for parent in (run for run in runs if not run["root_run_id"]):
            costs = [run["usage"]["cost"] for run in runs if run["root_run_id"] == parent["id"]]
            assert sum(map(parse_amount, costs)) == parse_amount(parent["descendant_usage"]["cost"])
        assert (await zf.ws.get("/budget"))["reserved_cost"] == "0"
