"""Every route of the OpenAPI document, called with each kind of credential that it must reject."""

import re
from dataclasses import dataclass
from typing import get_args

import pytest

from tests.support.identity import create_key_secret, create_member
from tests.tenancy.open_routes import UNGUARDED_ROUTES, VIEWER_WRITE_OPERATIONS
from tests.tenancy.world import build_request_body, resolve_path, start_populated_harness
from zupflow.api.framework.app import load_route_groups
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Role
from zupflow.services.tenancy import organizations
from zupflow.testing import Api

ROLES = get_args(Role)
# A route rejects an unknown query parameter after authorization and before any side effect.
AUTHORIZED = 400


@dataclass
class Operation:
    method: str
    path: str
    spec: dict

    def __str__(self):
        return f"{self.method} {self.path}"

    @property
    def role(self):
        return self.spec.get("x-role")

    @property
    def in_workspace(self):
        return self.path.startswith("/v1/workspaces/")

    @property
    def relative_path(self):
        """The path without its organization or workspace prefix."""
        return self.path.partition("}")[2]


async def list_operations(zf):
    paths = (await zf.http.get("/openapi.json")).json()["paths"]
    return [Operation(m.upper(), path, spec) for path in paths for m, spec in paths[path].items()]


async def list_guarded_operations(zf):
    operations = [operation for operation in await list_operations(zf) if operation.role]
    assert len(operations) > 200
    return operations


async def assert_route_statuses(zf, bearer, expected, **headers):
    """Call every guarded route with `bearer`, and assert the status `expected(operation)`."""
    ids = {"organization_id": zf.scope.organization_id, "workspace_id": zf.scope.workspace_id}
    headers |= {"Authorization": f"Bearer {bearer}"} if bearer else {}
    failures = {}
    for operation in await list_guarded_operations(zf):
        path = re.sub(r"\{(\w+)\}", lambda name: ids.get(name[1], "x"), operation.path)
        response = await zf.http.request(operation.method, f"{path}?walk=1", headers=headers)
        if response.status_code != expected(operation) or (
            response.status_code == AUTHORIZED and "walk" not in response.text
        ):
            failures[str(operation)] = response.status_code
    assert failures == {}


async def create_other_organization(zf):
    created = await organizations.create_organization(zf.services, "Other", "sandbox")
    return Scope(created["organization_id"], "sandbox", created["workspace_id"])


async def test_route_without_a_role_is_listed_as_unguarded(zf):
    assert {str(operation) for operation in await list_operations(zf) if not operation.role} == set(
        UNGUARDED_ROUTES
    )


async def test_every_served_route_is_in_the_openapi_document(zf):
    served = {
        f"{method} {rule.rule.replace('<', '{').replace('>', '}')}"
        for rule in zf.node.app.url_map.iter_rules()
        for method in rule.methods - {"HEAD"}
        if not rule.rule.startswith("/console") and rule.rule not in ("/", "/openapi.json")
    }
    assert served == set(map(str, await list_operations(zf)))


def test_viewer_has_only_the_listed_write_operations():
    routes = [route for section in load_route_groups() for route in section.routes]
    sent = {r.handler.__name__ for r in routes if r.role in ("any", "viewer") and r.method != "GET"}
    assert sent == set(VIEWER_WRITE_OPERATIONS)


async def test_missing_or_invalid_credential_gets_401(zf):
    revoked = await zf.org.post("/api-keys", name="Old", role="admin")
    await zf.org.delete(f"/api-keys/{revoked['id']}")
    for bearer in (None, revoked["secret"], "zfs_unknown"):
        await assert_route_statuses(zf, bearer, lambda _: 401)


@pytest.mark.parametrize("role", ROLES)
async def test_role_is_enforced_for_keys_and_members(zf, role):
    def expected(operation):
        if operation.role == "any":
            return AUTHORIZED
        if (role, operation.role) == ("operator", "viewer"):
            return 403
        return AUTHORIZED if ROLES.index(role) >= ROLES.index(operation.role) else 403

    await assert_route_statuses(zf, await create_key_secret(zf, role, zf.scope.shared), expected)
    await assert_route_statuses(zf, (await create_member(zf, role)).key, expected)


async def test_owner_of_another_organization_gets_404(zf):
    other = await create_other_organization(zf)
    await assert_route_statuses(
        zf, await create_key_secret(zf, "owner", other.shared), lambda _: 404
    )
    await assert_route_statuses(zf, (await create_member(zf, "owner", other)).key, lambda _: 404)


async def test_workspace_of_another_environment_gets_404(zf):
    def expected(operation):  # An organization's path is the same in both.
        return 404 if operation.in_workspace else AUTHORIZED

    production = Scope(zf.scope.organization_id, "production")
    await assert_route_statuses(zf, await create_key_secret(zf, "owner", production), expected)
    environment_header = {"Zupflow-Environment": "production"}
    await assert_route_statuses(
        zf, (await create_member(zf, "owner")).key, expected, **environment_header
    )


async def test_workspace_key_reaches_only_its_workspace(zf):
    other_workspace = zf.scope.workspace((await zf.org.post("/workspaces", name="Next door"))["id"])
    await assert_route_statuses(
        zf,
        await create_key_secret(zf, "owner", other_workspace),
        lambda o: 404 if o.in_workspace else 403,
    )
    await assert_route_statuses(
        zf,
        await create_key_secret(zf, "owner", zf.scope),
        lambda o: AUTHORIZED if o.in_workspace else 403,
    )


async def create_foreign_owner(zf, where):
    """Return an owner's organization and workspace APIs in another `where`.

    The organization API is None if only the workspace differs.
    """
    if where == "organization":
        scope = await create_other_organization(zf)
    else:
        environment = "production" if where == "environment" else "sandbox"
        scope = Scope(zf.scope.organization_id, environment)
    org = await create_member(zf, "owner", scope)
    if where == "environment":
        org.key = await create_key_secret(zf, "owner", scope)
    workspace = await org.post("/workspaces", name="Outside")
    ws = Api(zf.http, f"/v1/workspaces/{workspace['id']}", org.key)
    return None if where == "workspace" else org, ws


@pytest.mark.both_databases
@pytest.mark.parametrize("where", ["organization", "environment", "workspace"])
async def test_foreign_id_under_own_path_is_not_found(where, clock):
    async with start_populated_harness() as zf:
        document, failures = (await zf.http.get("/openapi.json")).json(), {}
        org, ws = await create_foreign_owner(zf, where)
        for operation in await list_guarded_operations(zf):
            foreign_api, own_api = (zf.ws, ws) if operation.in_workspace else (zf.org, org)
            shared = where == "environment" and operation.relative_path.startswith(
                ("/members", "/invit")
            )
            if not own_api or shared:
                continue
            path = await resolve_path(zf, foreign_api, operation.relative_path)
            if operation.relative_path == "/users/{user}/budget":
                # Any user name is valid in every workspace, so only the value can be foreign.
                await foreign_api.put("/budget", user_tokens=987_654, period="day")
                assert (await foreign_api.get(path))["tokens"] == 987_654
                assert (await own_api.get(path))["tokens"] is None
            elif "{" in operation.relative_path:
                body = build_request_body(document, operation.spec)
                response = await own_api.request(operation.method, path, json=body)
                if response.status_code != 404:
                    failures[str(operation)] = response.text
            elif operation.method == "GET":
                response = await own_api.request("GET", path)
                if "Planted" in response.text or zf.scope.workspace_id in response.text:
                    failures[str(operation)] = response.text
        assert failures == {}
