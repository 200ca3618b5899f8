"""Organizations (teams that embed Zupflow), workspaces (their customers) and audit records."""

from datetime import datetime

from msgspec import UNSET, Struct, UnsetType

from zupflow.core.ids import AuditId, OrganizationId, WorkspaceId
from zupflow.core.records import ApiInput, BoundedPageQuery, Json, Name, PageQuery
from zupflow.core.scope import Environment, Scope


class Organization(Struct, kw_only=True):
    id: OrganizationId
    name: str
    created_at: datetime


class OrganizationChange(ApiInput):
    name: Name


class NewWorkspace(ApiInput):
    name: Name
    external_id: Name | None = None


class WorkspaceChange(ApiInput):
    name: Name | UnsetType = UNSET
    external_id: Name | UnsetType | None = UNSET


class Workspace(Struct, kw_only=True):
    id: WorkspaceId
    organization_id: str
    environment: Environment
    name: str
    external_id: str | None
    created_at: datetime

    @property
    def scope(self) -> Scope:
        return Scope(self.organization_id, self.environment, self.id)


class WorkspaceQuery(PageQuery):
    external_id: Name | None = None


class AuditEntry(Struct, kw_only=True):
    """An audit record with the names of its actor and target, resolved when the log is read."""

    id: AuditId
    workspace_id: str | None
    actor: str
    action: str
    target: str
    details: Json
    created_at: datetime
    actor_name: str | None = None  # of a member or an API key
    target_name: str | None = None  # if the target has a name and still exists
    workspace_external_id: str | None = None


class AuditQuery(BoundedPageQuery):
    actor: Name | None = None
    action: Name | None = None
    target: Name | None = None
    workspace_id: Name | None = None


_ENUMERATED_DETAILS = frozenset({"decision", "period", "provider", "role"})


def redact_details(details: Json) -> Json:
    """Return an audit entry's `details` without free text, which may be personal data."""
    return {
        name: value
        for name, value in details.items()
        if isinstance(value, int | float)
        or name in _ENUMERATED_DETAILS
        or name.endswith(("_id", "_ids"))
    }
