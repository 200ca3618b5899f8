"""The target of an audit entry is the result's ID, a parameter's value or the caller's tenant."""

import pytest

from zupflow.adapters.sql.engine.decorators import audited_write


def look_up():
    return "Found."


async def test_each_audited_write_records_its_target(zf):
    app = await zf.app(look_up)
    await zf.run(await zf.agent(), user="customer-7")
    agent = await zf.agent()
    grants_path = f"/agents/{agent['id']}/grants"
    grant = await zf.ws.post(grants_path, app_id=app["id"], tools=["look_up"])
    await zf.ws.delete(f"{grants_path}/{grant['id']}")
    await zf.org.delete(f"/agents/{agent['id']}")
    await zf.ws.put("/budget", tokens=1000)
    await zf.org.put("/limits", max_queued_runs=10)
    await zf.org.post(f"/apps/{app['id']}/pause")
    await zf.ws.post("/pause")
    await zf.org.post("/pause")
    await zf.ws.delete("/users/customer-7")

    workspace_id, environment = zf.scope.workspace_id, f"{zf.scope.organization_id}/sandbox"
    expected = [
        ("agent.created", agent["id"]),
        ("grant.created", grant["id"]),
        ("grant.deleted", agent["id"]),
        ("agent.deleted", agent["id"]),
        ("budget.set", workspace_id),
        ("limits.set", environment),
        ("pause.began", app["id"]),
        ("pause.began", workspace_id),
        ("pause.began", environment),
        ("user.deleted", workspace_id),  # The entry must not retain the erased user's ID.
    ]
    entries = (await zf.org.get("/audit", limit=len(expected)))["data"]
    assert [(entry["action"], entry["target"]) for entry in reversed(entries)] == expected


def test_target_that_is_not_a_parameter_is_rejected_at_definition():
    def delete_agent(store, tx, caller, agent_id) -> None: ...

    with pytest.raises(TypeError, match=r"'app_id' is not a parameter of .*delete_agent"):
        audited_write("agent.deleted", target="app_id")(delete_agent)
