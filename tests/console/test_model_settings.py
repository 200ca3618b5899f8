"""Prices, money budgets, fallback models and output schemas in the Console."""

from tests.support.models import PRICES, create_model
from zupflow.ports.models import ProviderError


async def test_prices_are_set_and_removed(zf, console):
    path = f"/models/{(await zf.agent())['model_id']}"
    fields = {"prices.input": " 2.50 ", "prices.output": "10"}
    assert "$2.50, $10" in (await console.submit("/models", "update_model", **fields)).text
    await console.submit("/models", "update_model", **{"prices.output": "12"})
    assert (await zf.org.get(path))["prices"] == {"input": "2.50", "output": "12"}
    page = await console.submit("/models", "update_model", 400, **{"prices.input": "$3"})
    assert page.marked == ["prices.input"]
    await console.submit("/models", "update_model", **dict.fromkeys(fields, ""))
    assert (await zf.org.get(path))["prices"] is None


async def test_fallbacks_keep_their_order_and_schema_can_be_cleared(zf, console):
    path = f"/agents/{(await zf.agent())['id']}"
    first, second = [await create_model(zf, name) for name in ("a", "b")]

    async def save(**changes):
        await console.submit(path, "update_agent", **changes)
        agent = await zf.org.get(path)
        return agent["fallback_model_ids"], agent["output_schema"]

    changes = {"fallback_model_ids.0": first, "output_schema": '{"type": "array"}'}
    assert await save(**changes) == ([first], {"type": "array"})
    changes = {"fallback_model_ids.0": second, "fallback_model_ids.1": first, "output_schema": ""}
    assert await save(**changes) == ([second, first], None)
    assert await save(**{"fallback_model_ids.0": ""}) == ([first], None)


async def test_cost_fallback_and_rejected_answer_are_shown(zf, console):
    fallback_id = await create_model(zf, "spare", prices=PRICES)
    agent = await zf.agent(fallback_model_ids=[fallback_id], output_schema={"type": "array"})
    refused = ProviderError("key_refused", "Wrong key.")
    zf.model.script(lambda turn: refused if turn.model == "scripted" else "Text", "[]")
    run = await zf.run(agent, user="ann")
    text = (await console.get(f"/runs/{run['id']}")).text
    for expected in ("Fallback to spare", "Wrong key.", "Answer rejected", "$0.000075", "$0.00015"):
        assert expected in text

    page = await console.submit("/budgets", "set_budget", cost="25", user_cost="1")
    assert "$0.00015 of $25.00 spent" in page.text and "without prices: scripted" in page.text
    assert (await zf.ws.get("/budget"))["thresholds"] == [80, 100]
    for prefix in (console.workspace_path, console.environment):
        for group in ("agent", "model", "workspace", "user"):
            page = await console.get(f"{prefix}/budgets?group_by={group}")
            assert page.text.count("$0.00015") >= 2
    [download_url] = [link for link in page.links if "usage.csv" in link]
    assert ',"ann",2,20,10,0,"0.00015",' in (await console.http.get(download_url)).text


async def test_memory_and_description_are_set_and_cleared(zf, console):
    path = f"/agents/{(await zf.agent())['id']}"
    for memory, description in ((True, "Answers billing questions."), (False, "")):
        fields = {"memory": str(memory).lower(), "description": description}
        page = await console.submit(path, "update_agent", **fields)
        form = page.form("update_agent")
        assert {name: form[name][-1] for name in fields} == fields
        agent = await zf.org.get(path)
        assert (agent["memory"], agent["description"]) == (memory, description)


async def test_token_help_is_set_and_cleared(zf, console):
    fields = {"key": "crm", "name": "CRM", "mcp_url": "https://crm.example/mcp", "auth": "token"}
    path = f"/apps/{(await zf.org.post('/apps', **fields))['id']}"
    assert "token_help" in (await console.get(path)).form("update_app")
    for text in ("Under Settings.", ""):
        await console.submit(path, "update_app", token_help=text)
        assert (await zf.org.get(path))["token_help"] == (text or None)
