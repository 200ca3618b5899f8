"""Drafts, feedback and promotion in the Console."""

from tests.support.flows import build_input_node, build_linear_flow, build_node, publish_flow
from zupflow.core.records import PageQuery
from zupflow.core.scope import Scope


def look_up_order(number: int) -> str:
    return "shipped"


async def test_draft_is_rolled_out_rated_and_published(zf, console):
    agent = await zf.agent()
    path = f"/agents/{agent['id']}/release"
    await console.submit(await console.get(path), "update_agent_draft", instructions="Be kind.")
    await console.submit(await console.get(path), "set_agent_rollout", percent="100")
    run = await zf.run(agent)
    assert run["agent_version"] == 2
    await console.submit(await console.get(f"/runs/{run['id']}"), "create_feedback")
    [feedback] = (await zf.ws.get("/feedback"))["data"]
    assert (feedback["source"], feedback["agent_version"]) == ("member", 2)
    await console.get(f"/runs?feedback={feedback['rating']}")
    await console.get(f"/agents/{agent['id']}/versions/2")
    await console.submit(await console.get(path), "publish_agent")
    assert (await zf.org.get(f"/agents/{agent['id']}"))["instructions"] == "Be kind."


async def test_version_page_shows_a_change_to_any_setting(zf, console):
    agent, base = await zf.agent(), await zf.org.post("/knowledge-bases", name="Manuals")
    path = f"/agents/{agent['id']}"
    await zf.org.patch(path, memory=True, knowledge_base_ids=[base["id"]], operator_queue="sales")
    changes = (await console.get(f"{path}/versions/2")).text.partition("In full")[0]
    assert all(text in changes for text in ("memory", "Manuals", "sales"))


async def test_promotion_asks_for_new_secrets_and_then_applies_only_reviewed_changes(zf, console):
    agent = await zf.agent(await zf.app(look_up_order))
    path = f"/agents/{agent['id']}/promotion"
    production, stores = Scope(zf.scope.organization_id, "production"), zf.services.stores
    page = await console.get(path)
    [secret_name] = [name for name in page.form("promote") if name.endswith("API_KEY")]
    await console.submit(page, "promote", 400)
    assert (await stores.models.list_connections(production, PageQuery())).data == []
    await console.submit(page, "promote", **{secret_name: "sk-production"})
    [promoted] = (await stores.agents.list_agents(production, PageQuery())).data
    assert len((await stores.grants.list_grants(production, promoted.id, PageQuery())).data) == 1

    [grant] = (await zf.org.get(f"/agents/{agent['id']}/grants"))["data"]
    await zf.org.delete(f"/agents/{agent['id']}/grants/{grant['id']}")
    page = await console.get(path)
    assert secret_name not in page.form("promote")
    await zf.org.patch(f"/agents/{agent['id']}", instructions="Be kind.")
    await console.submit(page, "promote", 409)
    await console.submit(await console.get(path), "promote")
    assert (await stores.agents.get_agent(production, promoted.id)).instructions == "Be kind."
    assert (await stores.grants.list_grants(production, promoted.id, PageQuery())).data == []


async def test_flow_is_published_in_production_with_its_own_credential(zf, console):
    flow = await publish_flow(zf.org, build_linear_flow(build_input_node("name")), "welcome")
    flow_path = f"/flows/{flow.get('flow_id') or flow['id']}"
    await zf.org.put(f"{flow_path}/credentials/crm", secret="s" * 20, origin="https://example.com")
    await console.submit(f"{flow_path}/promotion", "promote", WELCOME_CRM="p" * 20)
    production = Scope(zf.scope.organization_id, "production")
    [promoted] = (await zf.services.stores.flows.list_flows(production, PageQuery())).data
    assert (promoted.version, [item.name for item in promoted.credentials]) == (1, ["crm"])
    assert "Production is up to date." in (await console.get(f"{flow_path}/promotion")).text


async def test_flow_is_promoted_with_its_knowledge_base_and_a_model_without_a_key(zf, console):
    connection = await zf.org.post(
        "/model-connections", provider="openai_compatible", base_url="https://a.example"
    )
    await zf.org.post("/models", connection_id=connection["id"], name="chat")
    model = await zf.org.post("/models", connection_id=connection["id"], name="embeddings")
    await zf.org.post("/knowledge-bases", name="help", embedding_model_id=model["id"])
    search = build_node("a", "search_knowledge", knowledge_base="help", variable="found")
    flow = await publish_flow(zf.org, build_linear_flow(search))
    path = f"/flows/{flow['id']}/promotion"
    await console.submit(path, "promote")
    production = Scope(zf.scope.organization_id, "production")
    [base] = (await zf.services.stores.knowledge.list_bases(production, PageQuery())).data
    assert base.embedding_model_id
    assert "Production is up to date." in (await console.get(path)).text
