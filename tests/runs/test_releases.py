"""Drafts, rollouts, results by version and feedback."""

from decimal import Decimal

import httpx
import pytest

from tests.support.ag_ui import AgUiEndpoint, build_user_message
from tests.support.flows import build_linear_flow, build_node, connect_flow_chat
from tests.support.receiver import FakeWebhookReceiver
from tests.support.rows import export_workspace
from tests.support.sub_agents import create_agent, script_agents
from zupflow.client import AsyncZupflow
from zupflow.ports.models import ProviderError
from zupflow.testing import Chat, Harness, call
from zupflow.testing.harness import Api, ApiError


async def create_draft(zf):
    agent = await zf.agent()
    path = f"/agents/{agent['id']}"
    return agent, path, await zf.org.patch(f"{path}/draft", instructions="Be kind.")


async def test_draft_runs_only_on_request_until_it_is_published(zf):
    agent, path, draft = await create_draft(zf)
    assert (await zf.run(agent))["agent_version"] == 1
    pinned = await zf.run(agent, agent_version=draft["version"])
    request = await zf.ws.get(f"/runs/{pinned['id']}/turns/1/request")
    assert "Be kind." in request["instructions"]
    with pytest.raises(ApiError, match="Version 9 does not exist"):
        await zf.run(agent, agent_version=9)
    published = await zf.org.post(f"{path}/publish")
    assert (published["version"], published["draft_version"]) == (2, None)
    assert (await zf.run(agent))["agent_version"] == 2


async def test_publishing_an_outdated_draft_does_not_undo_a_live_change(zf):
    _, path, _ = await create_draft(zf)
    await zf.org.patch(path, max_turns=3)
    with pytest.raises(ApiError, match="draft_outdated"):
        await zf.org.post(f"{path}/publish")
    await zf.org.patch(f"{path}/draft")
    published = await zf.org.post(f"{path}/publish")
    assert (published["instructions"], published["max_turns"]) == ("Be kind.", 3)


async def test_rollout_is_stable_per_session_and_counts_results_by_version(zf):
    agent, path, _ = await create_draft(zf)

    async def run_sessions():
        return [(await zf.run(agent, session_id=f"s{i}"))["agent_version"] for i in range(24)]

    await zf.org.post(f"{path}/rollout", percent=50)
    versions = await run_sessions()
    assert set(versions) == {1, 2}
    await zf.org.patch(f"{path}/draft", instructions="Not rolled out.")
    assert await run_sessions() == versions
    results = (await zf.org.get(f"{path}/results"))["data"]
    assert {row["version"]: row["completed"] for row in results} == {
        version: 2 * versions.count(version) for version in (1, 2)
    }
    await zf.org.post(f"{path}/rollout", percent=0)
    assert (await zf.run(agent, session_id=f"s{versions.index(2)}"))["agent_version"] == 1


async def test_feedback_replaces_the_users_rating_and_is_erased_with_its_user_or_run(zf):
    agent = await zf.agent()
    run, _ = await zf.run(agent, user="ann"), await zf.run(agent)
    path = f"/runs/{run['id']}/feedback"
    await zf.ws.post(path, rating="up")
    await zf.ws.post(path, rating="down", comment="Wrong price")
    assert [item["id"] for item in (await zf.ws.get("/runs", feedback="down"))["data"]] == [
        run["id"]
    ]
    assert (await zf.org.get("/runs", feedback="up"))["data"] == []
    [results] = (await zf.ws.get(f"/agents/{agent['id']}/results"))["data"]
    assert (results["feedback_up"], results["feedback_down"]) == (0, 1)
    await zf.ws.post(path, rating="up", user="bob")
    await zf.ws.delete("/users/bob")
    assert [item["comment"] for item in (await zf.ws.get(path))["data"]] == ["Wrong price"]
    await zf.ws.delete(f"/runs/{run['id']}")
    assert (await zf.org.get("/feedback"))["data"] == []


@pytest.mark.parametrize(("percent", "expected_version"), [(0, 1), (100, 2)])
async def test_every_entry_point_runs_a_draft_only_in_a_rollout(zf, percent, expected_version):
    agent = await create_agent(zf, "worker")
    parent = await create_agent(zf, "parent", calls=[agent])
    script_agents(zf, worker=["Done."], parent=[call("worker", input="Go"), "Done."])
    await zf.org.patch(f"/agents/{agent['id']}/draft", instructions="worker draft")
    await zf.org.post(f"/agents/{agent['id']}/rollout", percent=percent)

    await zf.run(parent)
    await (await Chat.connect(zf, agent)).say("Hello")
    node = build_node("ask", "agent", agent="worker", input="Hi")
    await (await connect_flow_chat(zf, build_linear_flow(node), provider="telegram"))[0].say("Hi")
    await zf.ws.post("/schedules", cron="0 * * * *", agent_id=agent["id"], input="Hi")
    await zf.advance(hours=1)
    messages = [{"role": "user", "content": "Hi"}]
    await zf.ws.post("/openai/v1/chat/completions", model="worker", messages=messages)
    await AgUiEndpoint(zf.ws, f"/agents/{agent['id']}/ag-ui").run(build_user_message("Hi"))
    params = {"name": "worker", "arguments": {"input": "Hi"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    await zf.ws.request("POST", "/mcp", json=body)
    await zf.settle()
    [results] = (await zf.org.get(f"/agents/{agent['id']}/results"))["data"]
    assert (results["version"], results["completed"]) == (expected_version, 7)


async def test_session_stays_with_a_handoff_target_that_only_the_rollout_has(zf):
    triage, billing = await create_agent(zf, "triage"), await create_agent(zf, "billing")
    script_agents(zf, triage=[call("billing", input="A refund")], billing=["Paid."])
    sub_agents = [{"agent_id": billing["id"], "name": "billing", "mode": "handoff"}]
    await zf.org.patch(f"/agents/{triage['id']}/draft", sub_agents=sub_agents)
    await zf.org.post(f"/agents/{triage['id']}/rollout", percent=100)
    runs = [await zf.run(triage, session_id="s") for _ in range(2)]
    assert [(run["agent_id"], len(run["handoffs"])) for run in runs] == [
        (billing["id"], 1),
        (billing["id"], 0),
    ]


async def test_workspace_key_cannot_read_or_run_a_shared_draft(zf):
    def fail_turn(turn):
        raise ProviderError("key_refused", "The key was refused.")

    agent, path, draft = await create_draft(zf)
    key = await zf.org.post(
        "/api-keys", name="Customer", role="admin", workspace_id=zf.scope.workspace_id
    )
    customer = Api(zf.http, zf.ws.path, key["secret"])
    zf.model.script(fail_turn)
    failed = await zf.run(agent, agent_version=draft["version"])
    for method, request_path, body in [
        ("GET", f"{path}/draft", None),
        ("PATCH", f"{path}/draft", {}),
        ("POST", f"{path}/publish", {}),
        ("POST", f"{path}/rollout", {"percent": 100}),
        ("POST", f"{path}/runs", {"input": "Hi", "agent_version": 2}),
        ("POST", f"/runs/{failed['id']}/replays", {"agent_version": 2}),
        ("POST", f"/runs/{failed['id']}/retry", None),
    ]:
        response = await customer.request(method, request_path, json=body)
        assert response.status_code == 403, request_path
    assert [item["version"] for item in (await customer.get(f"{path}/versions"))["data"]] == [1]
    assert (await zf.ws.post(f"/runs/{failed['id']}/retry"))["agent_version"] == 2


async def test_client_releases_a_draft_with_feedback_webhooks_costs_and_exports(clock):
    receiver, url = FakeWebhookReceiver(), "https://a.example/hook"
    async with Harness.start(outbound=receiver) as zf:
        http = httpx.AsyncClient(transport=httpx.ASGITransport(zf.node.app))
        client = AsyncZupflow(zf.org.key, "http://zupflow.test", http=http)
        drafts, agent = client.shared.agent_drafts, await zf.agent()
        agent_id = agent["id"]
        await zf.org.post("/webhooks", url=url, events=["feedback.received", "feedback.deleted"])
        await zf.run(agent)  # Version 1 has no prices.
        await zf.org.patch(f"/models/{agent['model_id']}", prices={"input": "0.25", "output": "2"})
        draft = await drafts.update(agent_id, instructions="Be kind.")
        assert await drafts.get(agent_id) == draft
        assert (await drafts.roll_out(agent_id, percent=100)).rollout.version == 2
        _, run = [await zf.run(agent) for _ in range(2)]

        feedback = await client.feedback.create(run["id"], rating="down", comment="Too long")
        await client.feedback.create(run["id"], rating="down", comment="Too long")
        assert await client.feedback.get(feedback.id) == feedback
        assert [item async for item in client.feedback.list_for_run(run["id"])] == [feedback]
        assert [item async for item in client.feedback.list(agent_version=2)] == [feedback]
        assert {
            item.version: (item.cost and Decimal(item.cost), item.feedback_down)
            async for item in drafts.list_results(agent_id)
        } == {1: (None, 0), 2: (Decimal("0.000025"), 1)}
        stored = await zf.ws.get(f"/feedback/{feedback.id}")
        assert (await export_workspace(zf))["feedback"] == [stored]
        await client.feedback.delete(feedback.id)
        await zf.settle()
        assert [(body["type"], body["data"]) for body in receiver.bodies(url)] == [
            ("feedback.received", stored),
            ("feedback.deleted", {"id": feedback.id, "run_id": run["id"]}),
        ]

        assert (await drafts.publish(agent_id, version=2)).version == 2
        await drafts.update(agent_id, max_turns=3)
        await drafts.delete(agent_id)
        assert (await client.agents.get(agent_id)).draft_version is None
