"""Paths that contain a workspace's `external_id` or an agent's name in place of an ID."""

from urllib.parse import quote

import pytest

from tests.support.identity import create_key_secret, create_member
from tests.support.runs import expect_api_error
from zupflow.core.scope import Scope
from zupflow.services.tenancy import organizations
from zupflow.testing import Api


def address_workspace(zf, external_id, key=None):
    return Api(zf.http, f"/v1/workspaces/{quote(external_id, safe='')}", key or zf.org.key)


@pytest.mark.both_databases
async def test_run_starts_by_external_id_and_agent_name(zf):
    agent = await zf.agent(name="Größe / Preis")
    await zf.agent(name="Größe / Preis 2")
    workspace = await zf.org.post("/workspaces", name="Shop", external_id="gid://shop/1")
    agent_path = f"/agents/{quote('GRÖSSE / preis', safe='')}"
    api = address_workspace(zf, "gid://shop/1")

    run = await api.post(f"{agent_path}/runs", input="Hello")

    assert (run["workspace_id"], run["agent_id"]) == (workspace["id"], agent["id"])
    assert (await zf.org.get(f"{agent_path}/grants"))["data"] == []
    etag = (await zf.org.request("GET", agent_path)).headers["etag"]
    patched = await zf.org.request(
        "PATCH", agent_path, json={"max_turns": 3}, headers={"If-Match": etag}
    )
    assert patched.json()["version"] == 2
    await api.delete()
    with expect_api_error(404):
        await address_workspace(zf, workspace["id"]).get()


async def test_encoded_slash_does_not_address_another_route(zf):
    await zf.workspace(external_id="a")
    with expect_api_error(404):
        await address_workspace(zf, "a/agents").get()


async def test_own_agent_hides_shared_one_and_ambiguous_name_is_rejected(zf):
    shared = await zf.agent(name="Support")
    fields = {"name": "support", "instructions": "", "model_id": shared["model_id"]}
    own = await zf.ws.post("/agents", **fields)

    assert (await zf.ws.get("/agents/Support"))["id"] == own["id"]
    assert (await (await zf.workspace()).get("/agents/Support"))["id"] == shared["id"]
    await zf.ws.post("/agents", **fields)
    with expect_api_error(400, "agent_id"):
        await zf.ws.get("/agents/Support")


async def test_external_id_follows_a_change_immediately(zf):
    first = await zf.workspace(external_id="shop")
    assert (await address_workspace(zf, "shop").get())["id"] in first.path
    await first.patch(external_id=None)
    second = await zf.workspace(external_id="shop")
    assert (await address_workspace(zf, "shop").get())["id"] in second.path


async def test_external_id_of_another_tenant_is_indistinguishable_from_an_unknown_one(zf):
    other = await organizations.create_organization(zf.services, "Other", "sandbox")
    keys = [
        await create_key_secret(zf, "owner", scope)
        for scope in (
            zf.scope,
            Scope(zf.scope.organization_id, "production"),
            Scope(other["organization_id"], "sandbox"),
        )
    ]

    async def fetch_responses():
        responses = [await address_workspace(zf, "shop", key).request("GET") for key in keys]
        return [(response.status_code, response.text) for response in responses]

    before = await fetch_responses()
    await zf.workspace(external_id="shop")
    assert await fetch_responses() == before
    assert {status for status, _ in before} == {404}


async def test_member_addresses_workspace_by_external_id(zf):
    workspace = await zf.workspace(external_id="shop")
    member = await create_member(zf, "viewer")
    assert (await address_workspace(zf, "shop", member.key).get())["id"] in workspace.path
