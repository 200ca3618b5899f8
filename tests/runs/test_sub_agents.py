"""Sub-agents in `call` mode."""

import pytest

from tests.support.files import upload
from tests.support.rows import export_workspace
from tests.support.runs import Gate, expect_api_error, list_event_data, look_up, refund
from tests.support.sub_agents import create_agent, list_children, script_agents
from tests.support.web_chat import create_confirming_agent, create_visitor
from zupflow.core.agents.turns import Completion, Usage
from zupflow.core.runs import delegation
from zupflow.core.tools.outcomes import OutcomeLost
from zupflow.ports.models import ProviderError
from zupflow.testing import Harness, call

ASK_WORKER = call("worker", input="Do it")


async def create_chain(zf, *apps, **root_fields):
    """Return an agent `root` that calls `manager`, which calls `worker`, which has `apps`."""
    manager = await create_agent(zf, "manager", calls=[await create_agent(zf, "worker", *apps)])
    return await create_agent(zf, "root", calls=[manager], **root_fields)


async def test_child_uses_own_grants_and_returns_its_output(zf):
    worker = await create_agent(zf, "worker", await zf.app(look_up))
    root = await create_agent(zf, "root", await zf.app(refund, key="bank"), calls=[worker])
    script_agents(
        zf,
        root=[ASK_WORKER, "Done."],
        worker=[[call("look_up", order=7), call("bank__refund", order=7)], "It is 30."],
    )
    run = await zf.run(root, "A secret", user="ada", context={"plan": "pro"}, session_id="s")
    [child] = await list_children(zf, run)
    assert (run["output"], zf.model.turns[-1].messages[-1].content) == ("Done.", "It is 30.")
    assert (child["parent_run_id"], child["agent_id"]) == (run["id"], worker["id"])
    assert (child["user"], child["context"], child["session_id"]) == ("ada", {"plan": "pro"}, None)
    assert [message.text for message in zf.model.turns[1].messages] == ["Do it"]
    assert len(zf.tools.calls) == 1
    assert (run["descendant_turns"], run["descendant_usage"]) == (2, child["usage"])


async def test_waiting_parent_holds_no_job_and_crash_does_not_duplicate_child(zf):
    gate = Gate("Finished.")
    script_agents(
        zf,
        root=[call("manager", input="Go"), "Done."],
        manager=[ASK_WORKER, "Ok."],
        worker=[gate.slow],
    )
    run = await zf.run(await create_chain(zf))
    assert run["status"] == "running"
    assert zf.node.actors.count_live_actors()["run"] == 1
    assert (await zf.ws.get(f"/runs/{run['id']}/holdups"))["data"][0]["code"] == "sub_agent"
    await zf.restart()
    gate.opened.set()
    await zf.advance(35)
    assert (await zf.read(run))["output"] == "Done."
    assert len((await zf.ws.get(f"/runs?root_run_id={run['id']}"))["data"]) == 2


async def test_approvals_of_descendants_are_listed_and_decided_at_root(zf):
    root = await create_chain(zf, await zf.app(refund, level="approve"), max_seconds=60)
    script_agents(
        zf,
        root=[call("manager", input="Go"), "Done."],
        manager=[[ASK_WORKER, ASK_WORKER], "Ok."],
        worker=[call("refund", order=7), "Refunded."],
    )
    run = await zf.run(root)
    assert (run["status"], len(run["pending_approvals"])) == ("waiting_for_approval", 2)
    assert len(await list_event_data(zf, run, "approval.requested")) == 2
    await zf.restart()
    await zf.advance(hours=1)
    remaining = await zf.decide(run)
    assert (remaining["status"], len(remaining["pending_approvals"])) == ("waiting_for_approval", 1)
    with expect_api_error(409):
        await zf.decide(run)
    other_run = await zf.run(root)
    with expect_api_error(404):
        await zf.decide(other_run | {"pending_approvals": remaining["pending_approvals"]})
    assert (await zf.decide(remaining, "denied"))["output"] == "Done."
    assert len(zf.tools.calls) == 1


async def test_visitor_confirms_call_of_child_in_chat(zf):
    worker = await create_confirming_agent(zf)
    sub_agents = [{"agent_id": worker["id"], "name": "worker"}]
    root = await zf.agent(name="root", instructions="root", sub_agents=sub_agents)
    script_agents(zf, root=[ASK_WORKER, "Done."], Be=[call("refund", order=7), "Internal."])
    visitor = await create_visitor(zf, root)
    await visitor.say("Refund it")
    texts = await visitor.press((await visitor.history())[-1], "Approve")
    assert (texts[-1], "Internal." in texts, len(zf.tools.calls)) == ("Done.", False, 1)


async def start_tree_awaiting_approval(zf):
    root = await create_chain(zf, await zf.app(refund, level="approve"))
    script_agents(
        zf,
        root=[call("manager", input="Go")],
        manager=[ASK_WORKER],
        worker=[call("refund", order=7)],
    )
    return await zf.run(root)


async def test_cancel_ends_tree_and_withdraws_approvals(zf):
    run = await start_tree_awaiting_approval(zf)
    assert (await zf.ws.post(f"/runs/{run['id']}/cancel"))["pending_approvals"] == []
    assert [item["status"] for item in (await zf.ws.get("/runs"))["data"]] == ["cancelled"] * 3
    assert (await list_event_data(zf, run, "approval.resolved"))[0]["decision"] == "withdrawn"


async def test_failed_or_deleted_sub_agent_is_error_result(zf):
    worker = await create_agent(zf, "worker")
    root = await create_agent(zf, "root", calls=[worker])
    script_agents(zf, root=[ASK_WORKER, "Sorry."], worker=[ProviderError("key_refused", "No.")])
    run = await zf.run(root)
    assert "key_refused" in zf.model.turns[-1].messages[-1].content
    with expect_api_error(409):
        await zf.ws.post(f"/runs/{(await list_children(zf, run))[0]['id']}/retry")
    await zf.org.delete(f"/agents/{worker['id']}")
    await zf.org.patch(f"/agents/{root['id']}", max_turns=9)
    assert (await zf.run(root))["output"] == "Sorry."
    assert "deleted" in zf.model.turns[-1].messages[-1].content


async def test_second_child_needs_approval_to_repeat_call_of_unknown_outcome(zf):
    zf.tools.add("shop", lambda: OutcomeLost("The connection was reset."), name="pay")
    worker = await create_agent(zf, "worker", await zf.app())
    script_agents(zf, root=[ASK_WORKER], worker=[call("pay"), "Unknown."])
    run = await zf.run(await create_agent(zf, "root", calls=[worker]))
    assert (run["pending_approvals"][0]["rule"], len(zf.tools.calls)) == ("unknown_outcome", 1)


@pytest.mark.parametrize("child_count", [1, 4])
async def test_turn_limit_of_root_covers_tree(zf, child_count):
    worker = await create_agent(zf, "worker", await zf.app(look_up))
    script_agents(zf, root=[[ASK_WORKER] * child_count], worker=[call("look_up", order=7)])
    run = await zf.run(await create_agent(zf, "root", calls=[worker], max_turns=10))
    assert run["error"]["code"] == "turn_limit"
    assert 10 <= len(zf.model.turns) < 10 + 2 * child_count
    assert all(child["ended_at"] for child in await list_children(zf, run))


async def test_time_limit_of_root_covers_tree(zf):
    script_agents(
        zf, root=[call("manager", input="Go")], manager=[ASK_WORKER], worker=[Gate().slow]
    )
    await zf.run(await create_chain(zf, max_seconds=30))
    await zf.advance(32)
    codes = [run["error"]["code"] for run in (await zf.ws.get("/runs"))["data"]]
    assert codes == ["time_limit"] * 3


async def test_depth_and_fan_out_are_bounded(zf):
    agents = []
    for _ in range(delegation.MAX_DEPTH + 2):
        agents = [await create_agent(zf, "worker", calls=agents, max_turns=99)]
    script_agents(
        zf,
        worker=[ASK_WORKER, "Done."],
        root=[[call("leaf", input="Go")] * 20, "Done."],
        leaf=["Ok."],
    )
    await zf.run(agents[0])
    runs = (await zf.ws.get("/runs"))["data"]
    assert len(runs) == delegation.MAX_DEPTH + 1
    assert (await list_event_data(zf, runs[0], "tool_call.failed"))[0]["code"] == "depth_limit"
    run = await zf.run(await create_agent(zf, "root", calls=[await create_agent(zf, "leaf")]))
    assert run["output"] == "Done."
    assert len(await list_children(zf, run)) == delegation.MAX_ACTIVE_CHILDREN


async def test_cycle_and_foreign_agent_are_refused(zf):
    worker = await create_agent(zf, "worker")
    root = await create_agent(zf, "root", calls=[await create_agent(zf, "manager", calls=[worker])])
    for target in (root, worker):
        with expect_api_error(400, "sub_agents"):
            sub_agents = [{"agent_id": target["id"], "name": "back"}]
            await zf.org.patch(f"/agents/{worker['id']}", sub_agents=sub_agents)
    fields = {"name": "Own", "instructions": "", "model_id": root["model_id"]}
    sub_agents = [{"agent_id": (await zf.ws.post("/agents", **fields))["id"], "name": "own"}]
    for api in (zf.org, await zf.workspace()):
        with expect_api_error(404):
            await api.post("/agents", **fields, sub_agents=sub_agents)


@pytest.mark.parametrize("index", [0, 2])
async def test_erasing_any_run_erases_its_tree(zf, index):
    await start_tree_awaiting_approval(zf)
    await zf.ws.delete(f"/runs/{(await zf.ws.get('/runs'))['data'][index]['id']}")
    await zf.settle()
    assert (await zf.ws.get("/runs"))["data"] == []


async def test_repeating_task_of_child_that_failed_after_a_call_needs_approval(zf):
    worker = await create_agent(zf, "worker", await zf.app(refund))
    failure = ProviderError("key_refused", "No.")
    script_agents(zf, root=[ASK_WORKER], worker=[call("refund", order=7), failure])
    run = await zf.run(await create_agent(zf, "root", calls=[worker]))
    [pending] = run["pending_approvals"]
    assert (pending["tool"], pending["rule"], len(zf.tools.calls)) == (
        "worker",
        "unknown_outcome",
        1,
    )
    await zf.decide(run)
    assert len(zf.tools.calls) == 2


async def test_children_cannot_spend_more_than_budget(zf):
    worker = await create_agent(zf, "worker", await zf.app(look_up))
    root = await create_agent(zf, "root", calls=[worker], max_turns=999)
    lookup = Completion(calls=[call("look_up", order=7)], usage=Usage(300, 300))
    script_agents(zf, root=[[ASK_WORKER] * 3], worker=[lookup])
    await zf.ws.put("/budget", tokens=20_000)
    run = await zf.run(root)
    await zf.advance(120)
    run = await zf.read(run)
    usage = run["descendant_usage"]
    assert 0 < usage["input_tokens"] + usage["output_tokens"] <= 20_000
    assert {child["error"]["code"] for child in await list_children(zf, run)} == {"budget_exceeded"}


async def test_child_is_retained_and_exported_for_as_long_as_its_root(clock):
    async with Harness.start({"retain_runs_days": 0.1}) as zf:
        app, worker = await zf.app(refund, level="approve"), await create_agent(zf, "worker")
        script_agents(zf, root=[ASK_WORKER, call("refund", order=7), "Done."], worker=["Ok."])
        run = await zf.run(await create_agent(zf, "root", app, calls=[worker]))
        await zf.advance(hours=5)
        exported_runs = (await export_workspace(zf))["runs"]
        assert [item["parent_run_id"] for item in exported_runs] == [None, run["id"]]
        await zf.decide(run)
        await zf.advance(hours=5)
        assert (await zf.ws.get("/runs"))["data"] == []


async def test_child_gets_the_files_that_its_task_names_or_else_those_of_the_input(zf):
    root = await create_agent(zf, "root", calls=[await create_agent(zf, "worker")])
    old, new, foreign = [await upload(zf.ws, "a.txt", text) for text in (b"OLD", b"NEW", b"OTHER")]
    script_agents(zf, root=["Noted."])
    await zf.run(root, "Keep it", session_id="s", file_ids=[old["id"]])
    tasks = ["Read it", f"Read {old['id']} and {foreign['id']}"]

    def list_contents(turn):
        return " ".join(
            word for word in ("OLD", "NEW", "OTHER") if f"\n{word}\n" in turn.messages[0].text
        )

    calls = [call("worker", input=task) for task in tasks]
    script_agents(zf, root=[calls, "Done."], worker=[list_contents])
    await zf.run(root, "And this?", session_id="s", file_ids=[new["id"]])
    assert [message.text for message in zf.model.turns[-1].messages[-2:]] == ["NEW", "OLD"]


async def test_visitor_confirms_call_of_grandchild_while_its_sibling_works(zf):
    gate, worker = Gate("Finished."), await create_confirming_agent(zf)
    manager = await create_agent(zf, "manager", calls=[worker | {"name": "worker"}])
    root = await create_agent(zf, "root", calls=[manager, await create_agent(zf, "slow")])
    script_agents(
        zf,
        root=[[call("manager", input="Go"), call("slow", input="Go")], "Done."],
        manager=[ASK_WORKER, "Ok."],
        slow=[gate.slow],
        Be=[call("refund", order=7), "Internal."],
    )
    visitor = await create_visitor(zf, root)
    await visitor.say("Refund it")
    await visitor.press((await visitor.history())[-1], "Approve")
    assert len(zf.tools.calls) == 1
    gate.opened.set()
    await zf.settle()
    assert (await visitor.history())[-1]["text"] == "Done."


async def test_openai_endpoint_reports_the_usage_of_the_tree(zf):
    await create_chain(zf)
    script_agents(zf, root=[call("manager", input="Go"), "Done."], manager=["Ok."])
    messages = [{"role": "user", "content": "Go"}]
    response = await zf.ws.post("/openai/v1/chat/completions", model="root", messages=messages)
    runs = (await zf.ws.get("/runs"))["data"]
    assert response["usage"]["prompt_tokens"] == sum(run["usage"]["input_tokens"] for run in runs)
