"""Routes for the tool grants of agents and flows."""

from zupflow.api.framework.routing import ORG, WS, Routes
from zupflow.core.agents.records import Grant, GrantChange, NewGrant
from zupflow.core.ids import GrantId
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services

routes = Routes("grants")
GRANTS = [
    f"{prefix}/{kind}/{{grantee_id}}/grants" for kind in ("agents", "flows") for prefix in (ORG, WS)
]
GRANT = [f"{path}/{{grant_id}}" for path in GRANTS]


@routes.post(*GRANTS, role="developer", status=201)
async def create_grant(
    services: Services, caller: Caller, grantee_id: str, body: NewGrant
) -> Grant:
    """Grant tools of an app to an agent or a flow."""
    return await services.stores.grants.create_grant(caller, grantee_id, body)


@routes.get(*GRANTS, role="viewer")
async def list_grants(
    services: Services, caller: Caller, grantee_id: str, query: PageQuery
) -> Page[Grant]:
    """List the grants of an agent or a flow."""
    return await services.stores.grants.list_grants(caller.scope, grantee_id, query)


@routes.get(*GRANT, role="viewer")
async def get_grant(
    services: Services, caller: Caller, grantee_id: str, grant_id: GrantId
) -> Grant:
    """Return a grant."""
    return await services.stores.grants.get_grant(caller.scope, grantee_id, grant_id)


@routes.patch(*GRANT, role="developer")
async def update_grant(
    services: Services, caller: Caller, grantee_id: str, grant_id: GrantId, body: GrantChange
) -> Grant:
    """Update the fields of a grant that the body contains."""
    return await services.stores.grants.update_grant(caller, grantee_id, grant_id, body)


@routes.delete(*GRANT, role="developer")
async def delete_grant(
    services: Services, caller: Caller, grantee_id: str, grant_id: GrantId
) -> None:
    """Withdraw a grant."""
    await services.stores.grants.delete_grant(caller, grantee_id, grant_id)
