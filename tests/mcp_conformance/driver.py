"""The client under test in the official MCP conformance suite: a server and a Connect browser.

It registers the suite's server as an app, completes Connect whenever the installation asks for it,
and calls every tool through the installation's actor.
"""

import json
import os
import sys

import httpx
import trio

from tests.support.connect import CustomerBrowser, get_redirect_url
from zupflow.adapters.local.clock import SystemClock
from zupflow.core.tools.outcomes import NotExecuted
from zupflow.ports.tools import ToolRequest, ToolServerError
from zupflow.testing import Harness
from zupflow_actors.tools.app_executor import call_tool, list_tools

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
MAX_CONSENTS = 4  # more than the suite allows, so that Zupflow's own limit is tested


async def main(url):
    settings = {"outbound_allow": ("localhost", "127.0.0.1")}
    if SCENARIO == "auth/basic-cimd":  # which expects this exact URL
        settings["oauth_client_metadata_url"] = (
            "https://conformance-test.local/client-metadata.json"
        )
    async with Harness.start(settings, tools=None, clock=SystemClock()) as zf:
        await zf.node.shut_down()  # Discovery in the background would repeat every request.
        auth = "mcp_oauth" if SCENARIO.startswith("auth/") else "none"
        app = await zf.org.post("/apps", key="suite", name="Suite", mcp_url=url, auth=auth)
        if "client_id" in CONTEXT:
            client = {name: CONTEXT[name] for name in ("client_id", "client_secret")}
            await zf.org.put(f"/apps/{app['id']}/oauth-client", **client)
        link_fields = {"app_id": app["id"]}
        for _ in range(MAX_CONSENTS):
            link_fields = {"installation_id": await complete_connect_link(zf, link_fields, auth)}
            target = await zf.services.stores.installations.get_target(zf.scope, **link_fields)
            try:
                await call_all_tools(zf.services, zf.node.actors.installations.get_actor(target))
            except ToolServerError as error:
                print(error.reason, file=sys.stderr)
            installation = await zf.ws.get(f"/installations/{target.installation.id}")
            if installation["status"] != "reconnect_required":
                return


async def complete_connect_link(zf, link_fields, auth):
    link, customer = await zf.ws.post("/connect-links", **link_fields), CustomerBrowser(zf)
    page = await customer.submit(link)
    if auth != "none" and page.is_success:
        async with httpx.AsyncClient(trust_env=False) as browser:
            consent_response = await browser.get(get_redirect_url(page))
        page = await customer.http.get(consent_response.headers["location"])
    if not page.is_success:
        raise ConnectionRefusedError(page.text.partition('role="alert">')[2].partition("<")[0])
    return (await zf.ws.get(f"/connect-links/{link['id']}"))["installation_id"]


async def call_all_tools(services, actor):
    tools = {tool.name: tool for tool in await list_tools(services, actor)}
    calls = CONTEXT.get("toolCalls") or [
        {"name": name, "arguments": generate_arguments(name, tools)} for name in tools
    ]
    for call in calls:
        request = ToolRequest(**call, input_schema=tools[call["name"]].input_schema, timeout=10)
        for _ in range(2):  # As a run does, send again what provably was not executed.
            ticket = actor.request_slot("suite")
            await ticket.wait_until_granted()
            try:
                bearer = await actor.obtain_bearer()
                outcome = await call_tool(services, actor, ticket, bearer, request)
            finally:
                ticket.release()
            print(call["name"], outcome)
            if not (isinstance(outcome, NotExecuted) and outcome.transient):
                break


def generate_arguments(name, tools):
    """Return sample arguments for the tool `name`, generated from its schema."""
    properties = tools[name].input_schema.get("properties", {})
    if "schema" in properties:  # The suite checks that the other tool's schema is intact.
        return {"schema": next(tool.input_schema for tool in tools.values() if tool.name != name)}
    samples = {"number": 2, "integer": 2, "string": "text", "boolean": True}
    return {
        key: samples[schema["type"]]
        for key, schema in properties.items()
        if schema.get("type") in samples
    }


if __name__ == "__main__":
    trio.run(main, sys.argv[-1])
