"""The ports for organizations, workspaces, API keys, secrets, audit and idempotency."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from zupflow.core.encrypted_secrets import EncryptedSecret, EncryptionContext
from zupflow.core.ids import ApiKeyId, WorkspaceId
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Environment, Scope
from zupflow.core.tenancy.access import ApiKey, Caller, NewApiKey
from zupflow.core.tenancy.tenants import (
    AuditEntry,
    AuditQuery,
    NewWorkspace,
    Organization,
    OrganizationChange,
    Workspace,
    WorkspaceChange,
    WorkspaceQuery,
)


class OrganizationStore(Protocol):
    """Organizations."""

    async def create_organization(self, name: str) -> Organization:
        """Create and return an organization called `name`."""

    async def ensure_default_workspace(self, environment: Environment) -> Workspace:
        """Return the oldest organization's oldest workspace in `environment`.

        The organization and the workspace are created if they are missing.
        """

    async def get_organization(self, scope: Scope) -> Organization:
        """Return the organization of `scope`."""

    async def update_organization(self, caller: Caller, edit: OrganizationChange) -> Organization:
        """Apply `edit` to the caller's organization, and return it."""


class WorkspaceStore(Protocol):
    """Workspaces. A write raises `Conflict` if the `external_id` is in use in the environment."""

    async def create_workspace(self, caller: Caller, new: NewWorkspace) -> Workspace:
        """Create and return the workspace `new` in the caller's environment."""

    async def get_workspace(self, scope: Scope) -> Workspace:
        """Return the workspace of `scope`."""

    async def find_oldest_workspace_id(self, scope: Scope) -> str | None:
        """Return the ID of the oldest workspace in the environment of `scope`, or None."""

    async def find_workspace_id(self, scope: Scope, external_id: str) -> WorkspaceId | None:
        """Return the ID of the workspace with `external_id` in the environment `scope`, or None."""

    async def find_scope(self, workspace_id: str) -> Scope | None:
        """Return the scope of any tenant's `workspace_id`, or None, to authorize a request."""

    async def list_workspaces(self, scope: Scope, query: WorkspaceQuery) -> Page[Workspace]:
        """Return a page of the workspaces in `scope` that match `query`."""

    async def update_workspace(self, caller: Caller, edit: WorkspaceChange) -> Workspace:
        """Apply `edit` to the caller's workspace, and return it."""

    async def delete_workspace(self, caller: Caller, workspace_id: WorkspaceId) -> None:
        """Delete `workspace_id` with its API keys, connections and jobs.

        A job of the environment then erases its other data.
        """


class ApiKeyStore(Protocol):
    """API keys. Only a keyed hash (digest) of each secret is stored."""

    async def create_key(
        self, caller: Caller, key_id: ApiKeyId, new: NewApiKey, digest: str, hint: str
    ) -> ApiKey:
        """Store and return the key `new` as `key_id`, with its secret's `digest` and `hint`.

        It expires no later than the caller's own key. Raises `Forbidden` for a role above the
        caller's, and `ValidationError` for an expiry in the past.
        """

    async def find_by_digest(self, digest: str) -> ApiKey | None:
        """Return any tenant's key with `digest`, even if revoked or expired, or None."""

    async def get_key(self, scope: Scope, key_id: ApiKeyId) -> ApiKey:
        """Return the key `key_id`."""

    async def list_keys(self, scope: Scope, query: PageQuery) -> Page[ApiKey]:
        """Return a page of keys. An environment's includes its workspaces'."""

    async def revoke_key(self, caller: Caller, key_id: ApiKeyId) -> ApiKey:
        """Revoke and return `key_id`. Raises `Forbidden` if its role is above the caller's."""


class SecretStore(Protocol):
    """Encrypted secrets. Other stores write them with the records that own them."""

    async def find_secret(self, scope: Scope, name: str) -> EncryptedSecret | None:
        """Return the secret `name` of `scope`, or None."""

    async def put_if_absent(self, scope: Scope, secret: EncryptedSecret) -> EncryptedSecret:
        """Store `secret` unless its name is in use, and return the stored secret."""

    async def put_secret(self, scope: Scope, secret: EncryptedSecret) -> None:
        """Store `secret`, replacing any of the same name."""

    async def list_secrets_after(
        self, cursor: EncryptionContext | None, limit: int
    ) -> list[EncryptedSecret]:
        """Return up to `limit` secrets of any tenant after `cursor`, for master key rotation.

        The order is fixed, and a `cursor` of None starts at the beginning.
        """

    async def rewrap_keys(self, changes: Sequence[tuple[EncryptedSecret, bytes]]) -> None:
        """Store the new wrapped key paired with each secret in `changes`.

        A secret that was replaced after it was read is skipped.
        """


class AuditStore(Protocol):
    """Reads of the audit log, whose entries other stores write."""

    async def list_entries(
        self, scope: Scope, query: AuditQuery, *, with_names: bool = False
    ) -> Page[AuditEntry]:
        """Return a page of entries. An environment's includes its workspaces', even deleted.

        `with_names` fills in `actor_name`, `target_name` and `workspace_external_id`, and lets
        `query.q` match the names of actors, targets and workspaces.
        """

    async def get_names(self, scope: Scope, record_ids: Iterable[str]) -> dict[str, str]:
        """Return the names of `record_ids` by ID, including removed members and deleted keys.

        An ID is omitted if its record has no name, no longer exists or is in another environment.
        """


class IdempotencyStore(Protocol):
    """Reads of idempotency records, each of which commits with the write that it describes."""

    async def is_replay(self, caller: Caller) -> bool:
        """Return whether the caller's request is a replay, so that its preparation is skippable.

        Raises `Conflict` if the idempotency key was used for a different request.
        """
