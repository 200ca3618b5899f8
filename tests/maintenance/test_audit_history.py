"""The organization's audit log and usage outlast the workspaces and members that they name."""

import pytest

from tests.support.identity import create_key_secret, create_member
from tests.support.rows import export_workspace, find_text
from zupflow.testing import Api, Harness

pytestmark = pytest.mark.both_databases


async def list_audit(api, **query):
    return (await api.get("/audit", **query))["data"]


async def test_deleted_workspace_keeps_its_audit_log_and_usage_without_free_text(zf):
    workspace_id, admin = zf.scope.workspace_id, await create_member(zf, "admin")
    await zf.ws.patch(name="Zebedee Ltd", external_id="customer-7")
    await zf.ws.put("/budget", tokens=1_000_000, period="day")
    await zf.ws.post("/connections", provider="web", allowed_origins=["https://zebedee.example"])
    await zf.run(await zf.agent(), "I am Zebedee", user="zebedee")
    await export_workspace(zf, Api(zf.http, zf.ws.path, admin.key))
    await export_workspace(
        zf, Api(zf.http, zf.ws.path, await create_key_secret(zf, "admin", zf.scope))
    )
    entries, usage = await list_audit(zf.ws), await zf.org.get("/usage")
    assert usage["data"] and "zebedee" in str(entries)

    await zf.ws.delete()
    await zf.advance(121)

    retained = await list_audit(zf.org, workspace_id=workspace_id)
    erased = {"details": {}, "target_name": None}
    assert [entry | erased for entry in retained] == [entry | erased for entry in entries]
    assert {"tokens": 1_000_000, "period": "day"} in [entry["details"] for entry in retained]
    downloads = await list_audit(zf.org, action="export.downloaded", q="customer-7")
    assert [(entry["actor_name"], entry["workspace_external_id"]) for entry in downloads] == [
        ("Test", "customer-7"),
        (admin.person.name, "customer-7"),
    ]
    assert await zf.org.get("/usage") == usage
    assert await find_text(zf, "zebedee") == set()


async def test_entries_of_a_removed_member_keep_the_name(zf):
    owner, removed_member = await create_member(zf, "owner"), await create_member(zf, "admin")
    await removed_member.post("/workspaces", name="Second")
    [entry] = await list_audit(zf.org, action="workspace.created", q=removed_member.person.email)

    await owner.delete(f"/members/{removed_member.id}")

    assert entry["actor_name"] == removed_member.person.name
    assert await list_audit(zf.org, actor=removed_member.id, q=removed_member.person.name) == [
        entry
    ]


async def test_workspace_key_neither_sees_nor_searches_actor_names(zf):
    admin, other = await create_member(zf, "admin"), await zf.workspace()
    await Api(zf.http, zf.ws.path, admin.key).patch(name="Renamed")
    await other.patch(name="Other")
    customer = Api(zf.http, zf.ws.path, await create_key_secret(zf, "admin", zf.scope))
    assert {entry["actor_name"] for entry in await list_audit(customer)} == {None}
    assert await list_audit(customer, q=admin.person.email) == []
    assert await list_audit(customer, workspace_id=other.path.rpartition("/")[2]) == []


async def test_audit_retention_also_removes_former_names(clock):
    async with Harness.start({"retain_audit_days": 0.1}) as zf:
        await zf.ws.patch(external_id="customer-7")
        await zf.ws.delete()
        await zf.advance(hours=4)
        assert await find_text(zf, "customer-7") == set()
