"""Editing sub-agents, and the pages of a run tree."""

from tests.support.runs import refund
from tests.support.sub_agents import create_agent, list_children, script_agents
from zupflow.testing import call


async def test_sub_agent_is_added_edited_and_removed(zf, console):
    worker, root = await create_agent(zf, "worker"), await create_agent(zf, "root")
    path = f"/agents/{root['id']}"
    assert (await console.submit(path, "add_sub_agent", 400, name="a b")).marked == ["name"]
    await console.submit(path, "add_sub_agent", name="billing")
    await console.submit(path, "update_sub_agent", mode="handoff", description="For invoices")
    expected = {"name": "billing", "description": "For invoices", "mode": "handoff"}
    assert (await zf.org.get(path))["sub_agents"] == [{"agent_id": worker["id"], **expected}]
    assert "For invoices" in (await console.get(f"{path}/versions/3")).text
    refused = await console.submit(f"/agents/{worker['id']}", "add_sub_agent", 400, name="back")
    assert "worker → root → worker" in refused.text
    await console.submit(path, "remove_sub_agent")
    assert (await zf.org.get(path))["sub_agents"] == []


async def test_tree_links_its_runs_and_its_approval_is_listed_once(zf, console):
    worker = await create_agent(zf, "worker", await zf.app(refund, level="approve"))
    root = await create_agent(zf, "root", calls=[worker])
    script_agents(
        zf, root=[call("worker", input="Go"), "Done."], worker=[call("refund", order=7), "Ok."]
    )
    run = await zf.run(root)
    [child] = await list_children(zf, run)
    for page_run, other in ((run, child), (child, run)):
        page = await console.get(f"/runs/{page_run['id']}")
        assert any(link.endswith(other["id"]) for link in page.links)
    inbox = await console.get("/approvals")
    assert sum(form.get("_action") == ["decide_approval"] for form in inbox.forms) == 1
    assert (await zf.services.stores.activity.get_backlog(zf.scope)).waiting_for_approval == 1
    await console.submit(f"/runs/{run['id']}", "decide_approval", decision="approved")
    assert (await zf.read(run))["output"] == "Done."


async def test_timeline_names_agent_of_handoff(zf, console):
    triage = await create_agent(zf, "triage", handoffs=[await create_agent(zf, "billing")])
    script_agents(zf, triage=[call("billing")], billing=["Hello."])
    page = await console.get(f"/runs/{(await zf.run(triage))['id']}")
    assert "Handed from triage to billing" in page.text
