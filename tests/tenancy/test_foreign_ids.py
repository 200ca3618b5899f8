"""Foreign IDs in request bodies, and workspace routes called on shared records."""

import pytest

from tests.support.identity import create_key_secret
from tests.support.rows import list_workspace_tables
from tests.tenancy.test_every_route import create_other_organization, list_guarded_operations
from tests.tenancy.world import (
    build_request_body,
    populate_workspace,
    resolve_path,
    start_populated_harness,
)
from zupflow.testing import Api

LIST_PATHS = {
    "agent_id": "/agents",
    "agent_ids": "/agents",
    "app_id": "/apps",
    "assignee_id": "/members",
    "chat_connection_id": "/connections",  # the `connection_id` of a broadcast
    "connection_id": "/model-connections",
    "contact_id": "/contacts",
    "conversation_id": "/conversations",
    "default_flow_id": "/flows",
    "file_ids": "/files",
    "embedding_model_id": "/models",
    "file_id": "/files",
    "flow_id": "/flows",
    "flow_ids": "/flows",
    "installation_id": "/installations",
    "knowledge_base_ids": "/knowledge-bases",
    "model_id": "/models",
    "fallback_model_ids": "/models",
    "opening_flow_id": "/flows",
    "run_id": "/runs",
    "run_workspace_id": "/workspaces",
    "dataset_id": "/datasets",
    "baseline_id": "/evaluations",
    "grader_model_id": "/models",
    "segment_id": "/segments",
    "team_id": "/channel-teams",
    "transcription_model_id": "/models",
    "workspace_id": "/workspaces",
}
ORGANIZATION_FIELDS = {
    "run_workspace_id",
    "grader_model_id",
    "fallback_model_ids",
    "embedding_model_id",
    "transcription_model_id",
    "app_id",
    "assignee_id",
    "connection_id",
    "model_id",
    "workspace_id",
}
# An organization's route accepts these from any of its own workspaces.
ANY_WORKSPACE_FIELDS = {"file_id", "knowledge_base_ids", "run_id"}
CALLER_DEFINED_FIELDS = {"business_account_id", "call_id", "client_id", "external_id", "session_id"}
SIDE_EFFECTS = {"jobs", "revisions", "run_activity"}
# The fields that a body needs to pass validation, by the last segment of its path.
EXTRA_FIELDS = {
    "connections": {"provider": "web"},
    "schedules": {"cron": "0 0 1 1 *"},
    "api-keys": {"role": "viewer"},
}


async def collect_ids(zf):
    ids = {}
    for field, path in LIST_PATHS.items():
        api = zf.org if field in ORGANIZATION_FIELDS else zf.ws
        record_id = (await resolve_path(zf, api, path + "/{id}")).rpartition("/")[2]
        ids[field] = [record_id] if field.endswith("s") else record_id
    return ids


def list_id_fields(document, operation):
    content = operation.spec.get("requestBody", {}).get("content", {})
    name = content.get("application/json", {}).get("schema", {}).get("$ref", "").split("/")[-1]
    fields = document["components"]["schemas"].get(name, {}).get("properties", {})
    return {field for field in fields if field.endswith(("_id", "_ids"))} - CALLER_DEFINED_FIELDS


def build_body(document, operation, field, ids):
    body = build_request_body(document, operation.spec)
    body |= EXTRA_FIELDS.get(operation.path.rpartition("/")[2], {})
    body |= {name: ids[name] for name in body if name in ids}
    if field == "installation_id":
        body.pop("app_id", None)
    if operation.relative_path == "/flows/{flow_id}/sessions":
        body["contact_id"] = ids["contact_id"]
    if operation.relative_path == "/schedules":
        for_flows = {name: ids[name] for name in ("flow_id", "contact_id")}
        body |= {"input": "Hi"} if field == "agent_id" else for_flows
    if operation.relative_path.startswith("/broadcasts") and operation.method == "POST":
        body["connection_id"] = ids["chat_connection_id"]
        body |= {} if field == "flow_id" else {"text": "Hi"}
    return body


@pytest.mark.both_databases
@pytest.mark.parametrize("where", ["organization", "workspace"])
async def test_foreign_id_in_a_body_is_treated_as_nonexistent(where, clock):
    async with start_populated_harness() as zf:
        foreign_ids = await collect_ids(zf)
        if where == "organization":
            zf.scope = await create_other_organization(zf)
        else:
            zf.scope = zf.scope.workspace((await zf.org.post("/workspaces", name="Next"))["id"])
            foreign_ids = {f: v for f, v in foreign_ids.items() if f not in ORGANIZATION_FIELDS}
        secret = await create_key_secret(zf, "owner", zf.scope.shared)
        zf.org = Api(zf.http, f"/v1/organizations/{zf.scope.organization_id}", secret)
        zf.ws = Api(zf.http, f"/v1/workspaces/{zf.scope.workspace_id}", secret)
        await populate_workspace(zf, where)
        document, own_ids = (await zf.http.get("/openapi.json")).json(), await collect_ids(zf)
        failures, request_count = {}, 0
        for operation in await list_guarded_operations(zf):
            fields = list_id_fields(document, operation)
            assert fields <= set(LIST_PATHS), f"Add the ID fields of {operation} to LIST_PATHS."
            api = zf.ws if operation.in_workspace else zf.org
            if where == "workspace" and not operation.in_workspace:
                fields -= ANY_WORKSPACE_FIELDS
            for field in sorted(fields & set(foreign_ids)):
                path = await resolve_path(zf, api, operation.relative_path)
                body = build_body(document, operation, field, own_ids) | {field: foreign_ids[field]}
                if field == "connection_id" and operation.in_workspace:
                    body[field] = foreign_ids["chat_connection_id"]
                response = await api.request(operation.method, path, json=body)
                request_count += 1
                named = field in response.text or response.status_code == 404
                if response.status_code not in (400, 404) or not named:
                    failures[f"{operation} {field}"] = response.text
        assert failures == {} and request_count > 20


async def test_workspace_key_changes_no_shared_row(clock):
    def read_shared_rows(tx):
        tables = set(list_workspace_tables()) - SIDE_EFFECTS
        return {
            name: tx.fetch_all(f"SELECT * FROM {name} WHERE workspace_id = ''") for name in tables
        }

    async with start_populated_harness() as zf:
        confined = Api(zf.http, zf.ws.path, await create_key_secret(zf, "owner", zf.scope))
        document, operations = (
            (await zf.http.get("/openapi.json")).json(),
            await list_guarded_operations(zf),
        )
        organization_paths = {
            operation.relative_path
            for operation in operations
            if operation.method == "GET" and not operation.in_workspace
        }
        await zf.settle()
        before, request_count = await zf.node.database.read(read_shared_rows, None), 0
        for operation in operations:
            listed = operation.relative_path.partition("/{")[0]
            if (
                operation.in_workspace
                and operation.method != "GET"
                and listed in organization_paths
            ):
                if listed in ("/runs", "/schedules", "/dead-jobs"):
                    continue  # The organization lists these, but each is a workspace's.
                path = await resolve_path(zf, zf.org, operation.relative_path)
                if listed == "/installations" and "{" in operation.relative_path:
                    shared = (await zf.org.get(listed))["data"]
                    installation_id = next(
                        item["id"] for item in shared if not item["workspace_id"]
                    )
                    path = operation.relative_path.replace("{installation_id}", installation_id)
                body = build_request_body(document, operation.spec)
                await confined.request(operation.method, path, json=body)
                request_count += 1
        assert await zf.node.database.read(read_shared_rows, None) == before and request_count > 20
