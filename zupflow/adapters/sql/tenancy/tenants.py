"""The stores of organizations and workspaces."""

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.engine import idempotency
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    read_across_tenants,
    write_across_tenants,
)
from zupflow.adapters.sql.engine.records import (
    IN_ENVIRONMENT,
    SCOPE_COLUMNS,
    RecordTable,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.knowledge.rows import erase_shared_documents
from zupflow.adapters.sql.tenancy import audit_log, former_names
from zupflow.adapters.sql.tenancy.roles import API_KEYS
from zupflow.core.chat.connections import build_cache_key
from zupflow.core.errors import Conflict
from zupflow.core.ids import OrganizationId, WorkspaceId
from zupflow.core.jobs import NewJob
from zupflow.core.maintenance import ERASURE_JOB
from zupflow.core.records import Page, apply_patch
from zupflow.core.scope import SYSTEM, Environment, Scope
from zupflow.core.tenancy.access import Caller, build_api_key_cache_key
from zupflow.core.tenancy.tenants import (
    NewWorkspace,
    Organization,
    OrganizationChange,
    Workspace,
    WorkspaceChange,
    WorkspaceQuery,
)

ORGANIZATIONS = RecordTable("organizations", Organization, "organization")
WORKSPACES = RecordTable(
    "workspaces",
    Workspace,
    "workspace",
    columns=["external_id"],
    search=["id", "name", "external_id"],
)


class SqlOrganizationStore(SqlStore):
    @write_across_tenants
    def create_organization(self, tx: Transaction, name: str) -> Organization:
        return _create_organization(tx, name)

    @write_across_tenants
    def ensure_default_workspace(self, tx: Transaction, environment: Environment) -> Workspace:
        tx.acquire_lock("first organization")
        oldest_id = tx.fetch_value("SELECT MIN(id) FROM organizations")
        scope = Scope(oldest_id or _create_organization(tx, "My organization").id, environment)
        body = tx.fetch_value(
            f"SELECT body FROM workspaces WHERE {IN_ENVIRONMENT} ORDER BY id LIMIT 1",
            scope.row[:2],
        )
        if body:
            return WORKSPACES.decode(body)
        workspace = _create_workspace(tx, scope, NewWorkspace("Default"))
        audit_log.write_entry(tx, Caller(scope), "workspace.created", workspace.id)
        return workspace

    @read
    def get_organization(self, tx: Transaction, scope: Scope) -> Organization:
        return ORGANIZATIONS.get(tx, scope.organization, scope.organization_id)

    @audited_write("organization.updated", target=AuditTarget.RESULT)
    def update_organization(
        self, tx: Transaction, caller: Caller, edit: OrganizationChange
    ) -> Organization:
        scope = caller.scope.organization
        current = ORGANIZATIONS.get(tx, scope, scope.organization_id, lock=True)
        return ORGANIZATIONS.update(tx, scope, apply_patch(current, edit))


def _create_organization(tx: Transaction, name: str) -> Organization:
    organization = Organization(id=tx.new_id(OrganizationId), name=name, created_at=tx.now_datetime)
    scope = Scope(organization.id)
    audit_log.write_entry(tx, Caller(scope), "organization.created", organization.id)
    return ORGANIZATIONS.insert(tx, scope, organization)


class SqlWorkspaceStore(SqlStore):
    @audited_write("workspace.created", target=AuditTarget.RESULT)
    def create_workspace(self, tx: Transaction, caller: Caller, new: NewWorkspace) -> Workspace:
        return _create_workspace(tx, caller.scope, new)

    @read
    def get_workspace(self, tx: Transaction, scope: Scope) -> Workspace:
        return WORKSPACES.get(tx, scope, scope.workspace_id)

    @read
    def find_oldest_workspace_id(self, tx: Transaction, scope: Scope) -> str | None:
        sql = f"SELECT MIN(id) FROM workspaces WHERE {IN_ENVIRONMENT}"
        oldest_id: str | None = tx.fetch_value(sql, scope.row[:2])
        return oldest_id

    @read
    def find_workspace_id(
        self, tx: Transaction, scope: Scope, external_id: str
    ) -> WorkspaceId | None:
        sql = f"SELECT id FROM workspaces WHERE {IN_ENVIRONMENT} AND external_id = ?"
        workspace_id: WorkspaceId | None = tx.fetch_value(sql, (*scope.row[:2], external_id))
        return workspace_id

    @read_across_tenants
    def find_scope(self, tx: Transaction, workspace_id: str) -> Scope | None:
        row = tx.fetch_one(f"SELECT {SCOPE_COLUMNS} FROM workspaces WHERE id = ?", (workspace_id,))
        return Scope(*row) if row else None

    @long_read
    def list_workspaces(
        self, tx: Transaction, scope: Scope, query: WorkspaceQuery
    ) -> Page[Workspace]:
        return WORKSPACES.list_page(
            tx, scope, query, with_workspaces, external_id=query.external_id
        )

    @audited_write("workspace.updated", target=AuditTarget.RESULT, setup=True)
    def update_workspace(self, tx: Transaction, caller: Caller, edit: WorkspaceChange) -> Workspace:
        current = WORKSPACES.get(tx, caller.scope, caller.scope.workspace_id)
        workspace = apply_patch(current, edit)
        if workspace.external_id != current.external_id:
            _claim_external_id(tx, caller.scope.shared, workspace.external_id)
        return WORKSPACES.update(tx, caller.scope, workspace)

    @audited_write("workspace.deleted", target="workspace_id")
    def delete_workspace(self, tx: Transaction, caller: Caller, workspace_id: WorkspaceId) -> None:
        scope = caller.scope.workspace(workspace_id)
        workspace = WORKSPACES.get(tx, scope, workspace_id, lock=True)
        WORKSPACES.delete(tx, scope, workspace_id)
        former_names.save_name(tx, scope, workspace_id, workspace.external_id)
        _revoke_workspace_access(tx, scope)
        erase_shared_documents(tx, scope)
        idempotency.erase_results(tx, scope.shared, workspace_id)
        job_rows.revoke_all_jobs(tx, scope)
        job_rows.enqueue_job(
            tx, NewJob(scope.shared, ERASURE_JOB, str(tx.now).encode(), workspace_id)
        )
        data = {"id": workspace_id, "external_id": workspace.external_id}
        outbox.enqueue_webhook_event(tx, scope.shared, "workspace.deleted", workspace_id, data)


def _revoke_workspace_access(tx: Transaction, scope: Scope) -> None:
    """Delete the workspace's API keys and connections now, before its data is erased."""
    params = (scope.workspace_id,)
    tx.invalidate_cache(SYSTEM, f"workspace/{scope.workspace_id}")
    sql = "DELETE FROM api_keys WHERE workspace_id = ? RETURNING id, digest, body"
    for key_id, digest, body in tx.fetch_all(sql, params):
        former_names.save_name(tx, scope, key_id, API_KEYS.decode(body).name)
        tx.invalidate_cache(SYSTEM, build_api_key_cache_key(digest))
    sql = "DELETE FROM connections WHERE workspace_id = ? RETURNING id, public_hash"
    for connection_id, public_hash in tx.fetch_all(sql, params):
        tx.invalidate_cache(scope, build_cache_key(connection_id))
        tx.invalidate_cache(SYSTEM, build_cache_key(public_hash))


def _create_workspace(tx: Transaction, scope: Scope, new: NewWorkspace) -> Workspace:
    _claim_external_id(tx, scope, new.external_id)
    workspace = Workspace(
        id=tx.new_id(WorkspaceId),
        organization_id=scope.organization_id,
        environment=scope.environment,  # type: ignore[arg-type]
        name=new.name,
        external_id=new.external_id,
        created_at=tx.now_datetime,
    )
    outbox.enqueue_webhook_event(tx, workspace.scope, "workspace.created", workspace.id, workspace)
    return WORKSPACES.insert(tx, workspace.scope, workspace)


def _claim_external_id(tx: Transaction, scope: Scope, external_id: str | None) -> None:
    if external_id is None:
        return
    tx.acquire_lock(f"external id/{scope.tenant}/{external_id}")
    if WORKSPACES.exists(tx, scope, with_workspaces, external_id=external_id):
        error_message = "Another workspace has this external_id. Find it with ?external_id=."
        raise Conflict(error_message, fields={"external_id": error_message})
