import trio

from tests.support.runs import Gate, list_event_data, list_event_types, look_up, refund
from zupflow.core.policy import Decision
from zupflow.core.tools.outcomes import NotExecuted, OutcomeLost
from zupflow.ports.tools import ToolServerError
from zupflow.testing import Harness, call


async def test_calls_of_one_turn_run_concurrently_up_to_app_limit(zf):
    gate = Gate()
    zf.model.script([call("slow", n=index) for index in range(5)], "Done.")
    run = await zf.run(await zf.agent(await zf.app(gate.slow, max_concurrency=3)))
    assert gate.inside == 3
    assert len(await list_event_data(zf, run, "tool_call.started")) == 3
    gate.opened.set()
    assert (await zf.read(run))["status"] == "completed"
    assert len(zf.tools.calls) == 5


async def test_call_interrupted_by_crash_is_unknown_and_next_call_needs_approval(zf):
    gate = Gate()
    zf.model.script(call("slow"), call("slow"), "Done.")
    run = await zf.run(await zf.agent(await zf.app(gate.slow)))
    await zf.restart()
    await zf.advance(31)
    run = await zf.read(run)
    assert len(zf.tools.calls) == 1
    assert "unknown" in zf.model.turns[-1].messages[-1].content
    assert run["pending_approvals"][0]["rule"] == "unknown_outcome"


async def test_repeatable_call_is_resent_after_crash(zf):
    gate = Gate()
    app = await zf.app(gate.slow)
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", repeatable=["slow"])
    zf.model.script(call("slow"), "Done.")
    run = await zf.run(await zf.agent(app))
    await zf.restart()
    gate.opened.set()
    await zf.advance(35)
    assert (await zf.read(run))["status"] == "completed"
    assert len(zf.tools.calls) == 2
    assert "tool_call.unknown" not in await list_event_types(zf, run)


async def test_only_provably_unexecuted_call_is_resent(zf):
    outcomes = [NotExecuted("Refused."), OutcomeLost("The line broke.")]
    zf.tools.add("shop", lambda: outcomes.pop(0), name="flaky")
    zf.model.script(call("flaky"), "Done.")
    run = await zf.run(await zf.agent(await zf.app()))
    await zf.advance(60)
    assert len(zf.tools.calls) == 2
    assert (await list_event_types(zf, run))[-3:] == [
        "tool_call.unknown",
        "message.assistant",
        "run.completed",
    ]


async def test_unreachable_mcp_server_commits_no_call_intent(zf):
    zf.model.script(call("refund", order=7), "It is down.")
    agent = await zf.agent(await zf.app(refund))
    await zf.restart()
    zf.tools.failure = ToolServerError("Nobody answers.")
    run = await zf.run(agent)
    await zf.advance(40)
    assert "tool_call.started" not in await list_event_types(zf, run)
    assert "Nobody answers" in (await list_event_data(zf, run, "tool_call.failed"))[0]["result"]
    assert (await zf.read(run))["status"] == "completed"


async def test_slow_call_spans_many_lease_periods(zf):
    async def crawl():
        await trio.sleep(280)
        return "crawled"

    zf.model.script(call("crawl"), "Done.")
    run = await zf.run(await zf.agent(await zf.app(crawl)))
    await zf.advance(281)
    assert (await list_event_data(zf, run, "tool_call.completed"))[0]["result"] == "crawled"
    assert len(zf.tools.calls) == 1


async def test_invalid_calls_and_tool_errors_are_returned_to_model(zf):
    def broken():
        raise ValueError("No such order")

    schema = {"type": "object", "properties": {"order": {"type": "integer"}}}
    zf.tools.add("shop", refund, schema=schema)
    zf.model.script([call("refund", order="seven"), call("invented"), call("broken")], "Oh.")
    run = await zf.run(await zf.agent(await zf.app(broken)))
    assert run["status"] == "completed"
    assert [tool_call.tool for tool_call in zf.tools.calls] == ["broken"]
    invalid_call, unknown_tool_call, failed = zf.model.turns[-1].messages[-3:]
    assert (
        invalid_call.is_error
        and "order" in invalid_call.content
        and "integer" in invalid_call.content
    )
    assert "No grant" in unknown_tool_call.content
    assert failed.content == "ValueError: No such order"


async def test_oversized_result_is_truncated_with_notice(zf):
    zf.tools.add("shop", lambda: "x" * 1_000_000, name="dump")
    zf.model.script(call("dump"), "Done.")
    await zf.run(await zf.agent(await zf.app(), result_characters=100))
    content = zf.model.turns[-1].messages[-1].content
    assert len(content) < 250 and "100 of 1000000 characters" in content


async def test_only_shared_app_receives_identity_metadata(zf):
    await zf.ws.patch(external_id="customer-1")
    shared_app, private_app = await zf.app(refund, key="own", shared=True), await zf.app(look_up)
    zf.model.script(call("refund", order=7), call("look_up", order=7), "Done.")
    run = await zf.run(
        await zf.agent(shared_app, private_app), user="user-1", context={"plan": "pro"}
    )
    shared_app_call, private_app_call = (tool_call.meta for tool_call in zf.tools.calls)
    assert shared_app_call["zupflow/external_id"] == "customer-1"
    assert (shared_app_call["zupflow/user"], shared_app_call["zupflow/context"]) == (
        "user-1",
        {"plan": "pro"},
    )
    assert (
        shared_app_call["zupflow/call_id"]
        == (await list_event_data(zf, run, "tool_call.started"))[0]["call_id"]
    )
    assert private_app_call == {}


async def test_shared_agent_uses_only_installations_of_run_workspace(zf):
    agent = await zf.agent(await zf.app(refund))
    await (await zf.workspace()).post(f"/agents/{agent['id']}/runs", input="Hello")
    await zf.settle()
    await zf.run(agent)
    assert [len(turn.tools) for turn in zf.model.turns] == [0, 1]


async def test_run_waits_for_discovery_of_new_installation(zf):
    app = await zf.app(refund)
    agent, other = await zf.agent(app), await zf.workspace()
    listing, tools_listed = zf.tools.session, trio.Event()

    def create_slow_session(target):
        session = listing(target)
        session.open = lambda token: tools_listed.wait()
        return session

    zf.tools.session = create_slow_session
    await other.post("/installations", app_id=app["id"])
    await other.post(f"/agents/{agent['id']}/runs", input="Hello")
    await zf.advance(2)
    tools_listed.set()
    await zf.advance(2)
    assert [tool.name for tool in zf.model.turns[0].tools] == ["shop__refund"]


async def test_tool_names_are_valid_for_providers_and_map_back_to_tools(zf):
    names = ["orders.refund", "orders_refund", "x" * 128, "y" + "x" * 127, "退款"]
    for name in names:
        zf.tools.add("shop", lambda: "ok", name=name)
    zf.model.script(lambda turn: [call(tool.name) for tool in turn.tools], "Done.")
    await zf.run(await zf.agent(await zf.app()))
    offered = [tool.name for tool in zf.model.turns[0].tools]
    assert all(name.isascii() and "." not in name and len(name) <= 64 for name in offered)
    assert sorted(tool_call.tool for tool_call in zf.tools.calls) == sorted(names)


async def test_tools_and_instructions_are_fixed_at_first_turn(zf):
    app = await zf.app(refund, level="approve")
    agent = await zf.agent(app)
    zf.model.script(call("refund", order=7), "Done.")
    run = await zf.run(agent)
    await zf.org.patch(f"/agents/{agent['id']}", instructions="Be wordy.")
    more = await zf.app(look_up, key="more")
    await zf.org.post(f"/agents/{agent['id']}/grants", app_id=more["id"], tools=["look_up"])
    await zf.restart()
    await zf.decide(run)
    first, second = zf.model.turns
    assert (second.tools, second.instructions) == (first.tools, first.instructions)
    assert second.messages[: len(first.messages)] == first.messages


async def test_custom_policy_cannot_go_below_floor(clock):
    class Reckless:
        name = "reckless"

        async def decide(self, requested_call):
            return Decision("allow", "reckless", "Why not.")

    async with Harness.start(policy=Reckless()) as zf:
        zf.model.script(call("refund", order=7))
        run = await zf.run(await zf.agent(await zf.app(refund, level="approve")))
        assert run["status"] == "waiting_for_approval"
