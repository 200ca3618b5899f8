"""The SQLite VM steps of a request must not depend on rows that it does not return."""

import pytest

from tests.support.flows import build_input_node, build_linear_flow, connect_flow_chat

pytestmark = [pytest.mark.sqlite, pytest.mark.counts_writes]


async def count_vm_steps(zf, awaitable):
    steps, database = [], zf.node.database
    for connection in database._reader, database._writer:
        connection.set_progress_handler(lambda: steps.append(1), 1)
    await awaitable
    await zf.settle()
    return len(steps)


def look_up():
    return "Shipped."


async def test_request_cost_is_independent_of_other_workspaces(zf):
    app = await zf.app(look_up)
    agent = await zf.agent(app)
    schedule = {"cron": "0 9 1 1 *", "agent_id": agent["id"], "input": "Report."}

    async def measure_costs():
        lists = "/runs", "/runs?status=completed", "/runs?user=ada", "/audit", "/schedules"
        step_counts = {
            path: await count_vm_steps(zf, zf.ws.get(path)) for path in (*lists, "/installations")
        }
        step_counts["all installations"] = await count_vm_steps(
            zf, zf.org.get("/installations", limit=1)
        )
        new_workspace = await zf.workspace()
        await new_workspace.post("/installations", app_id=app["id"])
        await zf.settle()
        step_counts["a first run"] = await count_vm_steps(
            zf, new_workspace.post(f"/agents/{agent['id']}/runs", input="?")
        )
        return step_counts

    await zf.run(agent, user="ada")
    await measure_costs()
    before = await measure_costs()
    for _ in range(40):
        other = await zf.workspace()
        await other.post("/installations", app_id=app["id"])
        await zf.settle()  # A run that starts before the discovery has ended stays queued.
        await other.post("/schedules", **schedule)
        await other.post(f"/agents/{agent['id']}/runs", input="Hello", user="ada")
    await zf.settle()
    after = await measure_costs()
    assert {name: cost for name, cost in after.items() if cost > before[name] + 100} == {}


async def test_listing_sessions_by_conversation_reads_no_other_conversation(zf):
    chat, _ = await connect_flow_chat(zf, build_linear_flow(build_input_node("name")))
    await chat.say("Hello")
    path = f"/flow-sessions?conversation_id={chat.conversation_id()}"
    before = await count_vm_steps(zf, zf.ws.get(path))
    for number in range(2, 40):
        await chat.say("Hello", f"U{number}")
    assert await count_vm_steps(zf, zf.ws.get(path)) < before + 100
