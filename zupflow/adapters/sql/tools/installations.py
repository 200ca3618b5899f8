"""The installation store."""

from collections.abc import Sequence

from msgspec.structs import replace

from zupflow.adapters.sql import outbox, secrets
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import (
    IN_ENVIRONMENT,
    IN_SCOPE,
    SCOPE_COLUMNS,
    with_shared,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.runs import revisions
from zupflow.adapters.sql.tables import APPS, INSTALLATIONS
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import ValidationError
from zupflow.core.ids import InstallationId, WorkspaceId
from zupflow.core.jobs import DISCOVERY_JOB
from zupflow.core.records import Page, PageQuery, apply_patch
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools.apps import App, Installation, InstallationChange, NewInstallation, Target
from zupflow.core.tools.connect import MAX_SCOPES_PER_INSTALLATION

_UNCONNECTED_ERROR = "It has not been connected yet. Make a Connect link for it."
_INSUFFICIENT_SCOPE_ERROR = (
    "The server asks for more access than was granted. Reconnect the installation."
)


class SqlInstallationStore(SqlStore):
    @audited_write("installation.created", target=AuditTarget.RESULT, setup=True)
    def create_installation(
        self,
        tx: Transaction,
        caller: Caller,
        installation_id: InstallationId,
        new: NewInstallation,
        token: EncryptedSecret | None,
    ) -> Installation:
        app = APPS.get(tx, caller.scope.shared, new.app_id)
        if app.shared:
            raise ValidationError.from_field(
                "app_id",
                f"App {app.key!r} is shared, so it needs no installation. Grant it directly.",
            )
        return install_app(tx, caller.scope, app, installation_id, new.name or app.name, token)

    @read
    def get_installation(
        self, tx: Transaction, scope: Scope, installation_id: InstallationId
    ) -> Installation:
        return INSTALLATIONS.get(tx, scope, installation_id, with_shared)

    @read
    def get_target(self, tx: Transaction, scope: Scope, installation_id: InstallationId) -> Target:
        installation = INSTALLATIONS.get(tx, scope, installation_id)
        return Target(scope, APPS.get(tx, scope.shared, installation.app_id), installation)

    @long_read
    def list_installations(
        self, tx: Transaction, scope: Scope, query: PageQuery
    ) -> Page[Installation]:
        return INSTALLATIONS.list_page(tx, scope, query, with_workspaces)

    @audited_write("installation.updated", target=AuditTarget.RESULT, setup=True)
    def update_installation(
        self,
        tx: Transaction,
        caller: Caller,
        installation_id: InstallationId,
        edit: InstallationChange,
        token: EncryptedSecret | None,
    ) -> Installation:
        scope = caller.scope
        installation = apply_patch(INSTALLATIONS.get(tx, scope, installation_id), edit)
        if token:
            app = APPS.get(tx, scope.shared, installation.app_id)
            return replace_credential(tx, scope, app, installation, token)
        return INSTALLATIONS.update(tx, scope, installation)

    @audited_write("installation.discovery_requested", target=AuditTarget.RESULT)
    def request_discovery(
        self, tx: Transaction, caller: Caller, installation_id: InstallationId
    ) -> Installation:
        installation = INSTALLATIONS.get(tx, caller.scope, installation_id)
        enqueue_discovery(tx, caller.scope, installation_id)
        return installation

    @read
    def is_discovering(
        self, tx: Transaction, scope: Scope, installation_id: InstallationId
    ) -> bool:
        sql = f"SELECT 1 FROM jobs WHERE id = ? AND {IN_SCOPE} AND state IN ('ready', 'leased')"
        return bool(
            tx.fetch_one(sql, (job_rows.build_job_id(DISCOVERY_JOB, installation_id), *scope.row))
        )

    @long_read
    def list_failing(self, tx: Transaction, scope: Scope, limit: int) -> list[Installation]:
        condition, params = (with_shared if scope.workspace_id else with_workspaces)(scope)
        rows = tx.fetch_all(
            f"SELECT body FROM installations WHERE {condition} "
            "AND status IN ('unreachable', 'reconnect_required') ORDER BY id DESC LIMIT ?",
            (*params, limit),
        )
        return [INSTALLATIONS.decode(body) for (body,) in rows]

    @write
    def record_failure(
        self, tx: Transaction, scope: Scope, snapshot: Installation, reason: str, unauthorized: bool
    ) -> None:
        if installation := find_if_credential_unchanged(tx, scope, snapshot):
            status = "reconnect_required" if unauthorized else "unreachable"
            set_status(tx, scope, installation, replace(installation, status=status, error=reason))

    @write
    def record_accepted_credential(
        self, tx: Transaction, scope: Scope, snapshot: Installation
    ) -> None:
        installation = find_if_credential_unchanged(tx, scope, snapshot)
        if installation and installation.status == "reconnect_required":
            set_status(tx, scope, installation, replace(installation, status="active", error=None))

    @write
    def record_missing_scopes(
        self, tx: Transaction, scope: Scope, snapshot: Installation, required_scopes: Sequence[str]
    ) -> bool:
        before = find_if_credential_unchanged(tx, scope, snapshot)
        missing = [name for name in required_scopes if before and name not in before.scopes]
        if before and missing:
            missing = sorted({*before.missing_scopes, *missing})[:MAX_SCOPES_PER_INSTALLATION]
            set_status(tx, scope, before, replace(before, missing_scopes=missing))
        return bool(missing)

    @write
    def claim_renewal(
        self,
        tx: Transaction,
        scope: Scope,
        installation_id: InstallationId,
        lease: str,
        lease_seconds: float,
    ) -> bool:
        claimed = tx.fetch_one(
            f"""INSERT INTO renewals ({SCOPE_COLUMNS}, installation_id, lease, expires_at)
            VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT ({SCOPE_COLUMNS}, installation_id)
            DO UPDATE SET lease = excluded.lease, expires_at = excluded.expires_at
            WHERE renewals.expires_at <= ? RETURNING 1""",
            (*scope.row, installation_id, lease, tx.now + lease_seconds, tx.now),
        )
        return bool(claimed)

    @write
    def release_renewal(
        self, tx: Transaction, scope: Scope, installation_id: InstallationId, lease: str
    ) -> None:
        sql = f"DELETE FROM renewals WHERE {IN_SCOPE} AND installation_id = ? AND lease = ?"
        tx.execute(sql, (*scope.row, installation_id, lease))

    @write
    def save_renewed_credential(
        self, tx: Transaction, scope: Scope, old: EncryptedSecret, new: EncryptedSecret
    ) -> None:
        tx.execute(
            "UPDATE secrets SET wrapped_key = ?, ciphertext = ? "
            f"WHERE {IN_SCOPE} AND name = ? AND ciphertext = ?",
            (new.wrapped_key, new.ciphertext, *scope.row, new.context.name, old.ciphertext),
        )

    @audited_write("installation.deleted", target="installation_id", setup=True)
    def delete_installation(
        self, tx: Transaction, caller: Caller, installation_id: InstallationId
    ) -> None:
        uninstall_app(tx, caller.scope, installation_id)


def install_app(
    tx: Transaction,
    scope: Scope,
    app: App,
    installation_id: InstallationId,
    name: str,
    token: EncryptedSecret | None,
    scopes: Sequence[str] = (),
) -> Installation:
    """Store and return an installation of `app`, with `token` and its OAuth `scopes`.

    Enqueues discovery, unless it is a shared OAuth app that is not connected yet. Raises
    `ValidationError` if `token` does not suit the app's `auth`.
    """
    installation = Installation(
        id=installation_id,
        app_id=app.id,
        workspace_id=WorkspaceId(scope.workspace_id) if scope.workspace_id else None,
        name=name,
        scopes=list(scopes),
        created_at=tx.now_datetime,
    )
    if token:
        _save_credential(tx, app, installation_id, token)
    if token or app.auth == "none":
        enqueue_discovery(tx, scope, installation_id)
    elif app.shared and app.uses_oauth:
        installation = replace(installation, status="reconnect_required", error=_UNCONNECTED_ERROR)
    else:
        hint = "" if app.shared else ", or make a Connect link for the customer"
        raise ValidationError.from_field(
            "token", f"This app's auth is {app.auth}. Give its token{hint}."
        )
    outbox.enqueue_webhook_event(tx, scope, "installation.created", installation_id, installation)
    return INSTALLATIONS.insert(tx, scope, installation)


def replace_credential(
    tx: Transaction,
    scope: Scope,
    app: App,
    installation: Installation,
    token: EncryptedSecret,
    scopes: Sequence[str] = (),
) -> Installation:
    """Give `installation` the credential `token` with `scopes`, enqueue discovery and return it."""
    _save_credential(tx, app, installation.id, token)
    enqueue_discovery(tx, scope, installation.id)
    renewed = replace(
        installation,
        credential_version=installation.credential_version + 1,
        scopes=list(scopes),
        missing_scopes=[],
        status="pending",
        error=None,
    )
    return INSTALLATIONS.update(tx, scope, renewed)


def _save_credential(
    tx: Transaction, app: App, installation_id: InstallationId, token: EncryptedSecret
) -> None:
    if app.auth == "none":
        raise ValidationError.from_field(
            "token", "This app's auth is none, so leave the token out."
        )
    # The previous credential may be of another kind, stored under another name.
    secrets.delete_secrets(tx, token.context.scope, installation_id)
    secrets.put_secret(tx, token)


def enqueue_discovery(tx: Transaction, scope: Scope, installation_id: InstallationId) -> None:
    """Wake the tool discovery job of `installation_id`."""
    job_rows.wake_job(tx, scope, DISCOVERY_JOB, installation_id)


def find_if_credential_unchanged(
    tx: Transaction, scope: Scope, snapshot: Installation
) -> Installation | None:
    """Lock the setup and reread `snapshot`.

    Return None if it is deleted or has a new credential.
    """
    revisions.lock_setup(tx, scope)
    installation = INSTALLATIONS.find(tx, scope, snapshot.id)
    return (
        installation
        if installation and installation.credential_version == snapshot.credential_version
        else None
    )


def set_status(tx: Transaction, scope: Scope, before: Installation, after: Installation) -> None:
    """Store `after`. If its status differs from `before`'s, change the setup and emit an event."""
    if after.missing_scopes:  # Its other tools still work, but the customer must reconnect.
        after = replace(
            after, status="reconnect_required", error=after.error or _INSUFFICIENT_SCOPE_ERROR
        )
    INSTALLATIONS.update(tx, scope, after)
    if after.status != before.status:
        revisions.begin_setup_change(tx, scope)
        outbox.enqueue_webhook_event(tx, scope, f"installation.{after.status}", after.id, after)


def uninstall_app(tx: Transaction, scope: Scope, installation_id: InstallationId) -> None:
    """Delete `installation_id` with its credential, grants, tool list and discovery job."""
    installation = INSTALLATIONS.get(tx, scope, installation_id)
    INSTALLATIONS.delete(tx, scope, installation_id)
    sql = f"DELETE FROM grants WHERE app_id = ? AND installation_id = ? AND {IN_ENVIRONMENT}"
    tx.execute(sql, (installation.app_id, installation_id, *scope.row[:2]))
    sql = f"DELETE FROM installation_tools WHERE installation_id = ? AND {IN_SCOPE}"
    tx.execute(sql, (installation_id, *scope.row))
    secrets.delete_secrets(tx, scope, installation_id)
    job_rows.revoke_job(tx, scope, DISCOVERY_JOB, installation_id)
    outbox.enqueue_webhook_event(tx, scope, "installation.deleted", installation_id, installation)
