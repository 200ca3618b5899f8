"""Members and keys for tests."""

import itertools

from zupflow.core.tenancy.access import Caller, NewApiKey
from zupflow.core.tenancy.members import Person
from zupflow.services.tenancy import access, sign_in
from zupflow.testing.harness import Api

_numbers = itertools.count(1)


async def create_member(zf, role, scope=None):
    """Create a member with `role`, and return the organization's API with their session token."""
    scope, number = scope or zf.scope, next(_numbers)
    issuer = zf.services.identity.issuer
    person = Person(issuer, f"person-{number}", f"Person {number}", f"p{number}@example.com")
    membership = await zf.services.stores.members.add_member(Caller(scope.shared), person, role)
    session = await sign_in.create_session(zf.services, person)
    api = Api(zf.http, f"/v1/organizations/{scope.organization_id}", session.token)
    api.person, api.id = person, membership.id
    return api


async def create_key_secret(zf, role, scope):
    """Create an API key and return its secret. It is limited to the scope's workspace, if any."""
    new_key = NewApiKey("Test", role, scope.workspace_id or None)
    return (await access.create_api_key(zf.services, Caller(scope.shared), new_key)).secret
