"""`ETag` and `If-Match`, on every route that edits or deletes a mutable resource."""

from functools import partial

import httpx
import pytest
import trio

from tests.support.flows import build_linear_flow, build_node, connect_flow_chat
from tests.support.identity import create_member
from tests.tenancy.world import build_request_body, resolve_path, start_populated_harness
from zupflow.api.framework.app import load_route_groups
from zupflow.api.framework.routing import ORG, WS
from zupflow.client import AsyncZupflow, Invalid, PreconditionFailed
from zupflow.testing import Harness

ROUTES = [route for section in load_route_groups("api") for route in section.routes]
STALE = {"If-Match": '"stale"'}
OAUTH_CLIENT = {
    "client_id": "id",
    "authorization_url": "https://crm.example/authorize",
    "token_url": "https://crm.example/token",
}


@pytest.fixture
async def zf(clock):
    async with Harness.start() as harness:
        yield harness


async def get_etag(api, path):
    return (await api.request("GET", path)).headers["etag"]


def test_every_update_route_accepts_if_match():
    updates = [route for route in ROUTES if route.method in ("PATCH", "PUT")]
    unconditional = {route.handler.__name__ for route in updates if not route.resource_route}
    assert unconditional == {"put_flow_credential"}  # A secret cannot be read, so it has no ETag.


@pytest.mark.both_databases
async def test_a_stale_etag_is_rejected_and_the_current_one_accepted_on_every_route(clock):
    async with start_populated_harness() as zf:
        document = (await zf.http.get("/openapi.json")).json()
        owner = await create_member(zf, "owner")
        await create_member(zf, "viewer")
        new_app = {"key": "crm", "name": "CRM", "mcp_url": "https://crm.example", "auth": "oauth2"}
        app = await zf.org.post("/apps", **new_app)
        await zf.org.put(f"/apps/{app['id']}/oauth-client", **OAUTH_CLIENT)
        writes = [route for route in ROUTES if route.resource_route and route.method != "DELETE"]
        assert len(writes) > 30
        for route in writes:
            api, root = (owner, ORG) if route.path.startswith(ORG) else (zf.ws, WS)
            operation = document["paths"][route.path][route.method.lower()]
            assert "If-Match" in [parameter["name"] for parameter in operation["parameters"]]
            path = await resolve_path(zf, api, route.path.removeprefix(root))
            resource = path.rpartition("/")[0] if route.method == "POST" else path
            body = (
                OAUTH_CLIENT if "oauth-client" in path else build_request_body(document, operation)
            )
            send = partial(api.request, route.method, path, json=body)
            etag = await get_etag(api, resource)
            assert (await send(headers=STALE)).status_code == 412, route.path
            assert await get_etag(api, resource) == etag, route.path
            response = await send(headers={"If-Match": etag})
            assert response.is_success, (route.path, response.text)
            assert response.headers["etag"] == await get_etag(api, resource), route.path


@pytest.mark.both_databases
async def test_a_conditional_delete_needs_the_current_etag(zf):
    workspace = await zf.workspace("Other")
    path = f"/agents/{(await zf.agent())['id']}"
    for api, resource in ((zf.org, path), (workspace, "")):
        assert (await api.request("DELETE", resource, headers=STALE)).status_code == 412
        current = {"If-Match": await get_etag(api, resource)}
        assert (await api.request("DELETE", resource, headers=current)).status_code == 204
        assert (await api.request("DELETE", resource, headers=current)).status_code == 404


@pytest.mark.both_databases
async def test_exactly_one_of_several_concurrent_writers_succeeds(zf):
    statuses, headers = [], {"If-Match": await get_etag(zf.org, "")}

    async def rename(name):
        response = await zf.org.request("PATCH", json={"name": name}, headers=headers)
        statuses.append(response.status_code)

    async with trio.open_nursery() as nursery:
        for index in range(5):
            nursery.start_soon(rename, f"Name {index}")
    assert sorted(statuses) == [200, 412, 412, 412, 412]


async def test_a_contacts_etag_changes_with_a_flows_tag_but_not_with_a_message(zf):
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(build_node("tag", "set_tag", add=["vip"]))
    )
    await chat.say("Hi")
    path = await resolve_path(zf, zf.ws, "/contacts/{id}")
    tagged = await get_etag(zf.ws, path)
    await chat.say("Hi again")
    assert await get_etag(zf.ws, path) == tagged
    untagged = (await zf.ws.request("PATCH", path, json={"tags": []})).headers["etag"]
    await chat.say("Hi once more")
    late = await zf.ws.request("PATCH", path, json={"tags": ["a"]}, headers={"If-Match": untagged})
    assert late.json()["error"]["code"] == "precondition_failed"
    assert (await zf.ws.get(path))["tags"] == ["vip"]


async def test_if_match_syntax(zf):
    etag = await get_etag(zf.ws, "")
    cases = {"*": 200, f"W/{etag}": 200, f'"other", {etag}': 200, etag.strip('"'): 400, "": 400}
    for header, status in cases.items():
        response = await zf.ws.request("PATCH", json={}, headers={"If-Match": header})
        assert response.status_code == status, header
    unsupported = await zf.ws.request("POST", "/pause", headers={"If-Match": etag})
    assert list(unsupported.json()["error"]["fields"]) == ["If-Match"]


async def test_the_python_client_sends_the_etag_that_it_read(zf):
    agent_id = (await zf.agent())["id"]
    async with httpx.AsyncClient(transport=httpx.ASGITransport(zf.node.app)) as http:
        client = AsyncZupflow(zf.org.key, "http://zupflow.test", http=http).shared
        checked = client.with_revision_checks()
        with pytest.raises(Invalid, match="before updating"):
            await checked.agents.update(agent_id, name="Unread")
        await checked.agents.get(agent_id)
        await checked.agents.update(agent_id, name="First")
        await checked.agents.update(agent_id, name="Second")
        await client.with_if_match(checked.last_etag).agents.update(agent_id, name="Concurrent")
        for view in (checked, client.with_if_match(checked.last_etag)):
            with pytest.raises(PreconditionFailed):
                await view.agents.update(agent_id, name="Stale")
            with pytest.raises(PreconditionFailed):
                await view.agents.roll_back(agent_id, version=1)
        assert (await client.agents.get(agent_id)).name == "Concurrent"
