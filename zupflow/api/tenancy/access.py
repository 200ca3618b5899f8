"""Routes for the caller's identity, API keys, members and invitations."""

from quart import request

from zupflow.api.framework.routing import ORG, Routes, get_bearer_token
from zupflow.core.ids import ApiKeyId
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import ApiKey, Caller, CreatedApiKey, NewApiKey
from zupflow.core.tenancy.members import (
    Invitation,
    InvitationId,
    Me,
    Member,
    MemberChange,
    MemberId,
    NewInvitation,
)
from zupflow.services.context import Services
from zupflow.services.tenancy import access

routes = Routes("access")
KEYS = f"{ORG}/api-keys"
MEMBER = f"{ORG}/members/{{member_id}}"
INVITATION = f"{ORG}/invitations/{{invitation_id}}"


@routes.get("/v1/me", role=None)
async def get_me(services: Services) -> Me:
    """Return the caller's identity and the IDs that other paths need. Open to any key or member."""
    principal = await access.authenticate_principal(services, get_bearer_token(request))
    return await access.describe_principal(
        services, principal, request.headers.get(access.ENVIRONMENT_HEADER)
    )


@routes.post(KEYS, role="admin", status=201)
async def create_api_key(services: Services, caller: Caller, body: NewApiKey) -> CreatedApiKey:
    """Create an API key. Only this response contains its secret."""
    return await access.create_api_key(services, caller, body)


@routes.get(KEYS, role="admin")
async def list_api_keys(services: Services, caller: Caller, query: PageQuery) -> Page[ApiKey]:
    """List API keys, without their secrets."""
    return await services.stores.api_keys.list_keys(caller.scope, query)


@routes.get(f"{KEYS}/{{key_id}}", role="admin")
async def get_api_key(services: Services, caller: Caller, key_id: ApiKeyId) -> ApiKey:
    """Return an API key, without its secret."""
    return await services.stores.api_keys.get_key(caller.scope, key_id)


@routes.delete(f"{KEYS}/{{key_id}}", role="admin")
async def revoke_api_key(services: Services, caller: Caller, key_id: ApiKeyId) -> None:
    """Revoke an API key, so that it no longer authenticates requests."""
    await services.stores.api_keys.revoke_key(caller, key_id)


@routes.get(f"{ORG}/members", role="any")
async def list_members(services: Services, caller: Caller, query: PageQuery) -> Page[Member]:
    """List the organization's members."""
    return await services.stores.members.list_members(caller.scope, query)


@routes.get(MEMBER, role="viewer")
async def get_member(services: Services, caller: Caller, member_id: MemberId) -> Member:
    """Return a member and their role."""
    return await services.stores.members.get_member(caller.scope, member_id)


@routes.patch(MEMBER, role="admin")
async def update_member(
    services: Services, caller: Caller, member_id: MemberId, body: MemberChange
) -> Member:
    """Change a member's role. Requires a signed-in member, not an API key.

    Only an owner can grant or remove the owner role, and the last owner cannot be demoted.
    """
    return await services.stores.members.update_member(caller, member_id, body)


@routes.delete(MEMBER, role="any")
async def remove_member(services: Services, caller: Caller, member_id: MemberId) -> None:
    """Remove a member. Requires a signed-in member, not an API key.

    Any member can remove themselves. Removing another member requires the admin role.
    """
    await services.stores.members.remove_member(caller, member_id)


@routes.post(f"{ORG}/invitations", role="admin", status=201)
async def invite(services: Services, caller: Caller, body: NewInvitation) -> Invitation:
    """Invite an email address. Requires a signed-in member, not an API key.

    A user who signs in with that verified address within a week becomes a member.
    """
    return await services.stores.members.create_invitation(caller, body)


@routes.get(f"{ORG}/invitations", role="admin")
async def list_invitations(
    services: Services, caller: Caller, query: PageQuery
) -> Page[Invitation]:
    """List the organization's invitations."""
    return await services.stores.members.list_invitations(caller.scope, query)


@routes.get(INVITATION, role="admin")
async def get_invitation(
    services: Services, caller: Caller, invitation_id: InvitationId
) -> Invitation:
    """Return an invitation."""
    return await services.stores.members.get_invitation(caller.scope, invitation_id)


@routes.delete(INVITATION, role="admin")
async def withdraw_invitation(
    services: Services, caller: Caller, invitation_id: InvitationId
) -> None:
    """Withdraw an invitation, so that it can no longer be accepted."""
    await services.stores.members.withdraw_invitation(caller, invitation_id)
