"""Roles, API keys, and the identity of an authorized caller."""

from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

from zupflow.core.errors import Forbidden
from zupflow.core.ids import ApiKeyId, WorkspaceId
from zupflow.core.records import ApiInput, Name
from zupflow.core.scope import Environment, Scope
from zupflow.core.tracing.context import TraceContext

Role = Literal["viewer", "operator", "developer", "admin", "owner"]
RequiredRole = Literal["any", "viewer", "operator", "developer", "admin", "owner"]
_ROLE_RANKS = {role: rank for rank, role in enumerate(get_args(Role))}

SYSTEM_ACTOR = "system"


def has_role(role: Role, required_role: RequiredRole) -> bool:
    """Return whether `role` includes `required_role`.

    Each role includes those before it, except that an operator may not read what a viewer may.
    """
    if required_role == "any":
        return True
    if (role, required_role) == ("operator", "viewer"):
        return False
    return _ROLE_RANKS[role] >= _ROLE_RANKS[required_role]


def require_role(role: Role, required_role: RequiredRole) -> None:
    """Raise `Forbidden` unless `role` includes `required_role`."""
    if not has_role(role, required_role):
        raise Forbidden(f"This needs the {required_role} role, and you have {role}.")


class Idempotency(Struct, frozen=True):
    """A request's `Idempotency-Key`."""

    key: str
    fingerprint: str  # a keyed hash of the request, whose body may hold a secret
    replace_record: bool = False  # execute even if the key has a record, and overwrite it


class Precondition(Struct, frozen=True):
    """An `If-Match` header: the write applies only while the resource has one of `etags`."""

    record_type: type
    record_id: str  # the last parameter of the resource's path
    etags: tuple[str, ...]


class Caller(Struct, frozen=True):
    """An authorized request. A store checks the role `needs` again inside its transaction."""

    scope: Scope
    actor: str = SYSTEM_ACTOR  # the id of an API key or a member
    role: Role = "owner"
    needs: RequiredRole = "viewer"
    confined: bool = False  # whether its credential reaches only this workspace
    idempotency: Idempotency | None = None
    precondition: Precondition | None = None
    trace: TraceContext | None = None  # from the request's `traceparent`

    @property
    def organization_id(self) -> str:
        return self.scope.organization_id

    @property
    def is_member(self) -> bool:
        """Whether the actor is a member, not an API key or the system."""
        return self.actor.startswith("mem_")

    def can_inspect(self, workspace_id: str | None) -> bool:
        """Return whether the caller may read the definition of an agent or flow of `workspace_id`.

        A shared definition, whose `workspace_id` is None, is hidden from a confined caller.
        """
        return bool(workspace_id) or not self.confined

    def require_unconfined(self, action: str) -> None:
        """Raise `Forbidden`, naming `action`, if the caller is confined to a workspace."""
        if self.confined:
            raise Forbidden(f"A key that is limited to a workspace cannot {action}.")


class NewApiKey(ApiInput):
    audit = ("name", "role", "workspace_id", "expires_at")

    name: Name
    role: Role
    workspace_id: WorkspaceId | None = None
    expires_at: datetime | None = None

    def __post_init__(self) -> None:
        if self.expires_at and not self.expires_at.tzinfo:
            raise ValueError("Give expires_at a time zone, such as 2030-01-01T00:00:00Z")


class ApiKey(Struct, kw_only=True):
    id: ApiKeyId
    organization_id: str
    environment: Environment
    workspace_id: WorkspaceId | None
    name: str
    role: Role
    hint: str  # the secret's last characters, to tell keys apart
    created_at: datetime
    expires_at: datetime | None = None
    revoked_at: datetime | None = None

    def is_active_at(self, now: float) -> bool:
        """Return whether the key is neither revoked nor expired at the timestamp `now`."""
        return not self.revoked_at and not (self.expires_at and self.expires_at.timestamp() <= now)


def build_api_key_cache_key(digest: str) -> str:
    """Return the cache key, in the system scope, of the API key with `digest`."""
    return f"api-key/{digest}"


class CreatedApiKey(ApiKey, kw_only=True):
    secret: str | None  # null when an Idempotency-Key replays the response
