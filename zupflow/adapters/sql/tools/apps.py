"""The app store."""

from collections.abc import Sequence

from zupflow.adapters.sql import secrets
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import IN_ENVIRONMENT, with_workspaces
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.runs import revisions
from zupflow.adapters.sql.tables import APPS, INSTALLATIONS
from zupflow.adapters.sql.tools import app_documents, installations
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import Conflict, NotFound, ValidationError
from zupflow.core.ids import AppId, InstallationId
from zupflow.core.openapi.operations import AppDocument, AppOperation, AppOperationQuery
from zupflow.core.origins import is_same_origin
from zupflow.core.records import Page, PageQuery, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools.apps import (
    App,
    AppChange,
    NewApp,
    apply_app_change,
    encode_document,
    hash_document,
)

_APP_TABLES = ("grants", "tool_policies", "tool_definitions", "oauth_clients", "app_documents")


class SqlAppStore(SqlStore):
    @audited_write("app.created", target=AuditTarget.RESULT, setup=True)
    def create_app(
        self,
        tx: Transaction,
        caller: Caller,
        new: NewApp,
        installation_id: InstallationId,
        token: EncryptedSecret | None,
        operations: Sequence[AppOperation] | None = None,
    ) -> App:
        if APPS.exists(tx, caller.scope, key=new.key):
            error_message = f"Another app has the key {new.key!r}. Choose a different one."
            raise Conflict(error_message, fields={"key": error_message})
        if token and not new.shared:
            raise ValidationError.from_field(
                "token", "Only a shared app has a token. Give the token when installing this app."
            )
        shared_installation_id = installation_id if new.shared else None
        app = build_record(
            App,
            new,
            id=tx.new_id(AppId),
            installation_id=shared_installation_id,
            openapi_hash=hash_document(new.openapi) if new.openapi else None,
            created_at=tx.now_datetime,
        )
        APPS.insert(tx, caller.scope, app)
        if new.openapi:
            app_documents.save_document(tx, caller.scope, app.id, encode_document(new.openapi))
            app_documents.save_operations(tx, caller.scope, app.id, operations or ())
        if new.shared:
            installations.install_app(tx, caller.scope, app, installation_id, app.name, token)
        return app

    @read
    def get_app(self, tx: Transaction, scope: Scope, app_id: AppId) -> App:
        return APPS.get(tx, scope.shared, app_id)

    @long_read
    def list_apps(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[App]:
        return APPS.list_page(tx, scope.shared, query)

    @audited_write("app.updated", target=AuditTarget.RESULT, setup=True)
    def update_app(
        self,
        tx: Transaction,
        caller: Caller,
        app_id: AppId,
        edit: AppChange,
        token: EncryptedSecret | None,
        operations: Sequence[AppOperation] | None = None,
    ) -> App:
        scope = caller.scope
        before = APPS.get(tx, scope, app_id)
        app = APPS.update(tx, scope, apply_app_change(before, edit))
        if app.openapi_hash != before.openapi_hash:
            app_documents.save_document(tx, scope, app_id, encode_document(edit.openapi or ""))
        if operations is not None:
            app_documents.save_operations(tx, scope, app_id, operations)
        if token and app.installation_id:
            installation = INSTALLATIONS.get(tx, scope, app.installation_id)
            installations.replace_credential(tx, scope, app, installation, token)
        if app.session_settings != before.session_settings:
            _apply_settings_change(tx, scope, before, app, has_new_token=token is not None)
        return app

    @long_read
    def get_document(self, tx: Transaction, scope: Scope, app_id: AppId) -> AppDocument:
        if not (text := app_documents.load_document(tx, scope, app_id)):
            raise NotFound("uploaded document of app", app_id, scope.shared)
        return AppDocument(text)

    @long_read
    def get_operations(self, tx: Transaction, scope: Scope, app_id: AppId) -> list[AppOperation]:
        APPS.get(tx, scope.shared, app_id)
        return app_documents.load_operations(tx, scope, app_id)

    async def list_operations(
        self, scope: Scope, app_id: AppId, query: AppOperationQuery
    ) -> Page[AppOperation]:
        return app_documents.paginate_operations(await self.get_operations(scope, app_id), query)

    @write
    def record_operations(
        self, tx: Transaction, scope: Scope, snapshot: App, operations: Sequence[AppOperation]
    ) -> None:
        revisions.lock_setup(tx, scope)
        app = APPS.find(tx, scope.shared, snapshot.id)
        if app and app.session_settings == snapshot.session_settings:
            app_documents.save_operations(tx, scope, app.id, operations)

    @audited_write("app.deleted", target="app_id", setup=True)
    def delete_app(self, tx: Transaction, caller: Caller, app_id: AppId) -> None:
        scope = caller.scope
        app = APPS.get(tx, scope, app_id)
        if app.installation_id:
            installations.uninstall_app(tx, scope, app.installation_id)
        elif INSTALLATIONS.exists(tx, scope, with_workspaces, app_id=app_id):
            raise Conflict(
                f"Workspaces have the app {app.key!r} installed. Delete their installations first."
            )
        for table in _APP_TABLES:
            sql = f"DELETE FROM {table} WHERE app_id = ? AND {IN_ENVIRONMENT}"
            tx.execute(sql, (app_id, *scope.row[:2]))
        secrets.delete_secrets(tx, scope, app_id)
        APPS.delete(tx, scope, app_id)


def _apply_settings_change(
    tx: Transaction, scope: Scope, before: App, app: App, *, has_new_token: bool
) -> None:
    app_installations = INSTALLATIONS.list_records(tx, scope, with_workspaces, app_id=app.id)
    origin_changed = not is_same_origin(before.server_url, app.server_url)
    if app_installations and origin_changed and app.auth != "none" and not has_new_token:
        error_message = (
            "Stored credentials are never sent to another origin. Give a shared app's token "
            "again, or create a new app for the new address."
        )
        raise Conflict(
            error_message, fields={"mcp_url" if app.mcp_url else "base_url": error_message}
        )
    for installation in app_installations:
        installations.enqueue_discovery(
            tx, scope.workspace(installation.workspace_id), installation.id
        )
