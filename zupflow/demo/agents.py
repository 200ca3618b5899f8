"""Creating the demo's model, app, knowledge base and agents through the API."""

import trio

from zupflow.core.records import Json
from zupflow.testing.harness import Api
from zupflow.testing.process import ServerProcess
from zupflow.toolserver import ToolServer

TIMEOUT_SECONDS = 50

_RETURNS_POLICY = """\
# Damaged items

An item that arrives broken is refunded in full.

# Unopened items

Tea in a sealed packet can be returned for 30 days.
"""


async def create_agents(
    server: ServerProcess, tools: ToolServer, mcp_url: str, model_url: str
) -> Json:
    """Create the agent Billing, which may call `tools`, and return Support, which delegates."""
    org = server.org
    connection = await org.post(
        "/model-connections", provider="openai_compatible", base_url=model_url
    )
    model = await org.post("/models", connection_id=connection["id"], name="demo")
    app = await _install_shop(server, tools, mcp_url)
    billing = await org.post(
        "/agents", name="Billing", instructions="Refund orders.", model_id=model["id"]
    )
    await org.post(f"/agents/{billing['id']}/grants", app_id=app["id"], tools=list(tools.tools))
    support: Json = await org.post(
        "/agents",
        name="Support",
        instructions="Help the shop's customers with their orders.",
        model_id=model["id"],
        memory=True,
        knowledge_base_ids=[await _index_policy(org)],
        sub_agents=[{"agent_id": billing["id"], "name": "billing", "description": "For refunds."}],
    )
    return support


async def _install_shop(server: ServerProcess, tools: ToolServer, mcp_url: str) -> Json:
    app: Json = await server.org.post(
        "/apps", key="shop", name="Shop", mcp_url=mcp_url, auth="token"
    )
    installation = await server.ws.post("/installations", app_id=app["id"], token=tools.token)
    await _wait_for_items(server.ws, f"/installations/{installation['id']}/tools")
    levels = {"look_up_order": "allow", "refund_order": "approve"}
    await server.org.patch(f"/apps/{app['id']}/tool-levels", levels=levels)
    return app


async def _index_policy(org: Api) -> str:
    base_id: str = (await org.post("/knowledge-bases", name="Policies"))["id"]
    path = f"/knowledge-bases/{base_id}/documents"
    await org.post(path, external_id="returns", title="Returns policy", text=_RETURNS_POLICY)
    await _wait_for_items(org, path, status="ready")
    return base_id


async def _wait_for_items(api: Api, path: str, **query: str) -> None:
    with trio.fail_after(TIMEOUT_SECONDS):
        while not (await api.get(path, **query))["data"]:
            await trio.sleep(0.05)
