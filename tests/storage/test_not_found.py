"""The message of a record lookup that finds nothing."""

import pytest


async def get_error_message(api, path, method="GET"):
    response = await api.request(method, path)
    assert response.status_code == 404
    return response.json()["error"]["message"]


@pytest.mark.both_databases
@pytest.mark.parametrize("method", ["GET", "DELETE"])
async def test_foreign_and_deleted_records_get_the_same_message(zf, method):
    other_workspace = await zf.workspace()
    export_id = (await other_workspace.post("/exports"))["id"]
    path = f"/exports/{export_id}"

    foreign_message = await get_error_message(zf.ws, path, method)
    await other_workspace.delete(path)

    expected = f"Export '{export_id}' was not found in workspace '{zf.scope.workspace_id}'."
    assert foreign_message == await get_error_message(zf.ws, path, method) == expected


async def test_message_names_the_environment_of_a_shared_record(zf):
    expected = f"App 'app_1' was not found in the {zf.scope.environment} environment."
    assert await get_error_message(zf.org, "/apps/app_1") == expected


async def test_secret_passed_as_an_id_is_not_quoted(zf):
    key = await zf.org.post("/api-keys", name="Temporary", role="viewer")
    message = await get_error_message(zf.org, f"/api-keys/{key['secret']}", "DELETE")
    assert message.startswith("The requested API key was not found")
