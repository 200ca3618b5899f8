"""The official AG-UI and MCP clients complete a run while `zupflow serve` is killed."""

from contextlib import AsyncExitStack

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.ag_ui.test_official_client import open_client
from tests.support.ag_ui import build_resume, build_tool_message, build_user_message, get_interrupts
from tests.support.commands import serve_ollama
from tests.support.loopback import reserve_port
from tests.support.nodes import wait_until
from tests.support.openapi import build_document, serve_rest
from zupflow.testing.process import serve_process


def answer_turn(body):
    result_count = sum(message["role"] == "tool" for message in body["messages"])
    names = [tool["function"]["name"] for tool in body["tools"]]
    replies = [("open_page", {"path": "/"})] * ("open_page" in names)
    return [*replies, ("refund", {}), "Refunded."][result_count]


async def create_refund_agent(server, model_url, api_url):
    org = server.org
    connection = await org.post(
        "/model-connections", provider="openai_compatible", base_url=model_url
    )
    model = await org.post("/models", connection_id=connection["id"], name="qwen3")
    agent = await org.post("/agents", name="Support", instructions="Help.", model_id=model["id"])
    document = build_document({"/refunds": {"post": {"operationId": "refund"}}})
    app = await org.post(
        "/apps", key="shop", name="Shop", openapi=document, base_url=api_url, shared=True
    )

    async def list_tools():
        return (await org.get(f"/apps/{app['id']}/tools"))["data"]

    await wait_until(list_tools)
    await org.post(f"/agents/{agent['id']}/grants", app_id=app["id"], tools=["refund"])
    return agent


async def test_both_clients_finish_their_runs_after_sigkill(tmp_path):
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        model_url, api = await enter(serve_ollama(answer_turn)), await enter(serve_rest())
        server = await enter(serve_process(tmp_path, listen=f"127.0.0.1:{reserve_port()}"))
        ws, agent = server.ws, await create_refund_agent(server, model_url, api.url)
        run_agent = await enter(open_client(ws, f"/agents/{agent['id']}/ag-ui"))
        headers = {"Authorization": f"Bearer {ws.key}"}
        http = await enter(httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60))
        transport = streamable_http_client(f"{server.url}{ws.path}/mcp", http_client=http)
        mcp_client = await enter(Client(transport))

        waiting = await mcp_client.call_tool("Support", {"input": "Refund it."})
        assert "approval" in waiting.content[0].text
        [mcp_run] = (await ws.get("/runs"))["data"]
        events, _ = await run_agent(server.url, build_user_message("Refund it."))
        [call_id] = events[-1]["outcome"]["pendingToolCallIds"]

        await server.restart()
        events, _ = await run_agent(server.url, build_tool_message(call_id, "Opened."))
        [interrupt] = get_interrupts(events)

        await server.restart()
        assert api.requests == []
        _, messages = await run_agent(server.url, resume=[build_resume(interrupt, approved=True)])
        [approval] = mcp_run["pending_approvals"]
        await ws.post(
            f"/runs/{mcp_run['id']}/approvals", call_id=approval["call_id"], decision="approved"
        )
        result = await mcp_client.call_tool("Support", {"input": "-", "run_id": mcp_run["id"]})

    assert (messages[-1]["content"], result.content[0].text) == ("Refunded.", "Refunded.")
    assert len(api.requests) == 2
