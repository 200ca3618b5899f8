"""Organization and member administration for the server's command line."""

from zupflow.core.errors import Conflict, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.scope import Environment, Scope
from zupflow.core.tenancy.access import Caller, NewApiKey, Role
from zupflow.core.tenancy.members import LOCAL_OWNER, Invitation, Member, NewInvitation, Person
from zupflow.core.tenancy.tenants import NewWorkspace, OrganizationChange, Workspace
from zupflow.services.context import Services
from zupflow.services.tenancy import access


async def initialize_organization(services: Services, environment: Environment) -> dict[str, str]:
    """Create the first organization and workspace if there are none, and a new admin key.

    Returns:
        `organization_id`, `workspace_id` and `api_key`.
    """
    workspace = await services.stores.organizations.ensure_default_workspace(environment)
    return await _create_admin_key(services, workspace, "Admin key")


async def create_organization(
    services: Services, name: str, environment: Environment, owner_email: str | None = None
) -> dict[str, str]:
    """Create an organization with a workspace and an admin key, and invite any `owner_email`.

    Returns:
        `organization_id`, `workspace_id` and `api_key`.
    """
    validated = json_codec.convert({"name": json_codec.sanitize_text(name)}, OrganizationChange)
    invitation = _build_invitation(owner_email, "owner") if owner_email else None
    organization = await services.stores.organizations.create_organization(validated.name)
    caller = Caller(Scope(organization.id, environment))
    workspace = await services.stores.workspaces.create_workspace(caller, NewWorkspace("Default"))
    if invitation:
        await services.stores.members.create_invitation(caller, invitation)
    return await _create_admin_key(services, workspace, "First key")


async def _create_admin_key(services: Services, workspace: Workspace, name: str) -> dict[str, str]:
    caller = Caller(workspace.scope.shared)
    key = await access.create_api_key(services, caller, NewApiKey(name, "admin"))
    assert key.secret
    ids = {"organization_id": workspace.organization_id, "workspace_id": workspace.id}
    return {**ids, "api_key": key.secret}


async def invite_member(
    services: Services, organization_id: str | None, email: str, role: Role
) -> Invitation:
    """Invite `email` with `role`. `organization_id` may be None if there is only one.

    Raises:
        Conflict: The server uses the local identity.
        ValidationError: `email` is invalid, or `organization_id` selects no single organization.
    """
    caller = await _resolve_operator_caller(services, organization_id)
    return await services.stores.members.create_invitation(caller, _build_invitation(email, role))


async def add_member_by_subject(
    services: Services, organization_id: str | None, subject: str, role: Role
) -> Member:
    """Add the user `subject` with `role`, for identity providers that verify no email address.

    Raises as `invite_member` does.
    """
    caller, subject = (
        await _resolve_operator_caller(services, organization_id),
        json_codec.sanitize_text(subject.strip()),
    )
    user = Person(services.identity.issuer, subject, subject)
    return await services.stores.members.add_member(caller, user, role)


def _build_invitation(email: str, role: Role) -> NewInvitation:
    return json_codec.convert(
        {"email": json_codec.sanitize_text(email), "role": role}, NewInvitation
    )


async def _resolve_operator_caller(services: Services, organization_id: str | None) -> Caller:
    if services.identity.issuer == LOCAL_OWNER.issuer:
        raise Conflict("Only the local owner can sign in. Set ZUPFLOW_IDENTITY=oidc for others.")
    organizations = await services.stores.members.list_organizations()
    matching_ids = [
        organization.id
        for organization in organizations
        if organization_id in (None, organization.id)
    ]
    if len(matching_ids) != 1:
        raise ValidationError("Give --organization an id from `zupflow organization list`.")
    return Caller(Scope(matching_ids[0], "production"))
