"""Authenticating bearer tokens, and authorizing them as a `Caller` for a scope."""

import secrets

import msgspec

from zupflow.core.errors import Forbidden, NotFound, Unauthenticated, ValidationError
from zupflow.core.ids import ApiKeyId, WorkspaceId, is_id
from zupflow.core.records import build_record
from zupflow.core.scope import SYSTEM, Environment, Scope
from zupflow.core.tenancy.access import (
    ApiKey,
    Caller,
    CreatedApiKey,
    NewApiKey,
    RequiredRole,
    build_api_key_cache_key,
    require_role,
)
from zupflow.core.tenancy.members import Me, Membership, Person
from zupflow.services.context import Services
from zupflow.services.tenancy import addressing, sign_in

ENVIRONMENT_HEADER = "Zupflow-Environment"

# Short, so that a node that misses an invalidation still sees a revocation soon.
_CACHE_TTL_SECONDS = 3
_decode_key = msgspec.json.Decoder(ApiKey).decode
_decode_scope = msgspec.json.Decoder(Scope).decode


async def create_api_key(services: Services, caller: Caller, request: NewApiKey) -> CreatedApiKey:
    """Create an API key and return it with its secret, which an idempotent replay omits."""
    key_id = services.ids.generate_id(ApiKeyId)
    secret = f"zf_{caller.scope.environment}_{secrets.token_hex(24)}"
    digest = services.vault.compute_digest("api key", secret.encode())
    key = await services.stores.api_keys.create_key(caller, key_id, request, digest, secret[-4:])
    return build_record(CreatedApiKey, key, secret=secret if key.id == key_id else None)


async def authenticate_api_key(services: Services, bearer: str | None) -> ApiKey:
    """Return the active API key whose secret is `bearer`, or raise `Unauthenticated`."""
    if not bearer:
        raise Unauthenticated("Send an API key, as `Authorization: Bearer <key>`.")
    digest = services.vault.compute_digest("api key", bearer.encode())

    async def load_api_key() -> bytes | None:
        stored_key = await services.stores.api_keys.find_by_digest(digest)
        return msgspec.json.encode(stored_key) if stored_key else None

    cached = await services.cache.fetch(
        SYSTEM, build_api_key_cache_key(digest), _CACHE_TTL_SECONDS, load_api_key
    )
    key = _decode_key(cached) if cached else None
    if not key or not key.is_active_at(services.clock.now()):
        raise Unauthenticated("This API key is unknown, revoked or expired.")
    return key


async def authenticate_principal(services: Services, bearer: str | None) -> ApiKey | Person:
    """Resolve `bearer`, an API key, session token or JWT, or raise `Unauthenticated`."""
    if bearer and bearer.startswith(sign_in.SESSION_PREFIX):
        return await sign_in.authenticate_session(services, bearer)
    if bearer and bearer.count(".") == 2:
        return await services.identity.verify(bearer)
    return await authenticate_api_key(services, bearer)


async def authorize_principal(
    services: Services,
    principal: ApiKey | Person,
    required_role: RequiredRole,
    *,
    organization_id: str | None = None,
    workspace_id: str | None = None,
    environment: str | None = None,
) -> Caller:
    """Return the `Caller` for `principal` in `workspace_id`, or else in `organization_id`.

    `workspace_id` may be a workspace's `external_id`, in the key's environment or in `environment`.
    An API key has a fixed environment. A user gets the workspace's, or else `environment`, which
    defaults to sandbox.

    Raises:
        NotFound: The scope does not exist, or `principal` has no access to it.
        Forbidden: It lacks `required_role`, or a workspace's key addresses the organization.
        ValidationError: `environment` is unknown, or differs from the key's.
    """
    if workspace_id is not None and not is_id(WorkspaceId, workspace_id):
        return await _authorize_by_external_id(
            services, principal, required_role, workspace_id, environment
        )
    if isinstance(principal, Person):
        scope = Scope(organization_id or "", _resolve_environment(principal, environment))
        if workspace_id is not None:
            workspace_scope = await locate_workspace(services, workspace_id)
            if not workspace_scope or (
                environment and workspace_scope.environment != scope.environment
            ):
                raise NotFound("workspace", workspace_id)
            scope = workspace_scope
        return await _authorize_member(services, principal, required_role, scope)
    key, scope = (
        principal,
        Scope(principal.organization_id, _resolve_environment(principal, environment)),
    )
    if workspace_id is not None:
        scope = scope.workspace(workspace_id)
        is_accessible = key.workspace_id in (None, workspace_id)
        if not is_accessible or await locate_workspace(services, workspace_id) != scope:
            raise NotFound("workspace", workspace_id)
    elif organization_id != key.organization_id:
        raise NotFound("organization", organization_id or "")
    elif key.workspace_id:
        raise Forbidden("This key is limited to one workspace. Use an organization's key.")
    require_role(key.role, required_role)
    return Caller(scope, key.id, key.role, required_role, confined=key.workspace_id is not None)


async def _authorize_by_external_id(
    services: Services,
    principal: ApiKey | Person,
    required_role: RequiredRole,
    external_id: str,
    environment: str | None,
) -> Caller:
    if isinstance(principal, Person):
        memberships = await services.stores.members.resolve_memberships(principal)
        organization_ids = [str(membership.id) for membership in memberships]
    else:
        organization_ids = [principal.organization_id]
    resolved_environment = _resolve_environment(principal, environment)
    scopes = [Scope(organization_id, resolved_environment) for organization_id in organization_ids]
    workspace_id = await addressing.resolve_workspace_id(services, scopes, external_id)
    try:
        return await authorize_principal(
            services, principal, required_role, workspace_id=workspace_id, environment=environment
        )
    except NotFound:  # Its message has the ID, which would reveal that the workspace exists.
        raise NotFound("workspace", external_id) from None


async def _authorize_member(
    services: Services, user: Person, required_role: RequiredRole, scope: Scope
) -> Caller:
    members = services.stores.members
    member = await members.find_member(scope, user)
    if not member and await members.resolve_memberships(user):  # It accepts pending invitations.
        member = await members.find_member(scope, user)
    if not member:
        kind = "workspace" if scope.workspace_id else "organization"
        raise NotFound(kind, scope.workspace_id or scope.organization_id)
    require_role(member.role, required_role)
    return Caller(scope, member.id, member.role, required_role)


def _resolve_environment(principal: ApiKey | Person, requested: str | None) -> Environment:
    default_environment = principal.environment if isinstance(principal, ApiKey) else "sandbox"
    if not requested or (requested := requested.strip().lower()) == default_environment:
        return default_environment
    if isinstance(principal, ApiKey):
        raise ValidationError.from_field(
            ENVIRONMENT_HEADER, f"This key belongs to {default_environment}. Omit the header."
        )
    if requested != "production":
        raise ValidationError.from_field(ENVIRONMENT_HEADER, "Use sandbox or production.")
    return "production"


async def describe_principal(
    services: Services, principal: ApiKey | Person, environment: str | None = None
) -> Me:
    """Return the role, organizations and default workspace of `principal` in `environment`."""
    stores, resolved_environment = services.stores, _resolve_environment(principal, environment)
    if isinstance(principal, Person):
        memberships, email, confined_workspace_id = (
            await sign_in.admit_user(services, principal),
            principal.email,
            None,
        )
    else:
        organization = await stores.organizations.get_organization(Scope(principal.organization_id))
        memberships = [build_record(Membership, organization, role=principal.role)]
        email, confined_workspace_id = None, principal.workspace_id
    primary_membership = memberships[0]
    return Me(
        kind="person" if isinstance(principal, Person) else "api_key",
        name=principal.name,
        email=email,
        role=primary_membership.role,
        organization_id=primary_membership.id,
        environment=resolved_environment,
        workspace_id=confined_workspace_id
        or await stores.workspaces.find_oldest_workspace_id(
            Scope(primary_membership.id, resolved_environment)
        ),
        confined=confined_workspace_id is not None,
        organizations=memberships,
    )


async def locate_workspace(services: Services, workspace_id: str) -> Scope | None:
    """Return the scope of `workspace_id`, or None if it does not exist. The result is cached."""

    async def load_scope() -> bytes | None:
        scope = await services.stores.workspaces.find_scope(workspace_id)
        return msgspec.json.encode(scope) if scope else None

    cached = await services.cache.fetch(
        SYSTEM, f"workspace/{workspace_id}", _CACHE_TTL_SECONDS, load_scope
    )
    return _decode_scope(cached) if cached else None
