"""The store of agents' apps in linked teams. Installing an app creates its connection."""

from msgspec.structs import replace

from zupflow.adapters.sql import secrets
from zupflow.adapters.sql.chat import connections
from zupflow.adapters.sql.chat.channel_teams import (
    CHANNEL_APPS,
    TEAMS,
    find_idempotent_result,
    is_current_secret,
)
from zupflow.adapters.sql.chat.connections import CONNECTIONS
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    read_across_tenants,
    write,
)
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS, with_shared
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.tables import AGENTS
from zupflow.core.chat.connections import BotCredentials, Connection, ConnectionId, NewConnection
from zupflow.core.chat.provisioning import (
    APP_JOB,
    MAX_NAME_LENGTH,
    ChannelApp,
    ChannelAppChange,
    ChannelAppId,
    EncryptedTokens,
    NewChannelApp,
    build_refresh_secret_name,
    compute_renewal_time,
)
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import Conflict, StaleRevisionError
from zupflow.core.records import Page, PageQuery, apply_patch
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class SqlChannelAppStore(SqlStore):
    @read
    def find_idempotent_result(self, tx: Transaction, caller: Caller) -> ChannelApp | None:
        return find_idempotent_result(tx, caller, ChannelApp)

    @read
    def validate_new_app(self, tx: Transaction, scope: Scope, new: NewChannelApp) -> str:
        return _validate_new_app(tx, scope, new)

    @audited_write("channel_app.created", target=AuditTarget.RESULT)
    def create_app(
        self,
        tx: Transaction,
        caller: Caller,
        new: NewChannelApp,
        app: ChannelApp,
        credentials: EncryptedSecret,
    ) -> ChannelApp:
        TEAMS.get(tx, caller.scope, new.team_id, lock=True)
        if existing := CHANNEL_APPS.find(tx, caller.scope, app.id):
            return existing  # A retry after a commit whose acknowledgement was lost.
        _validate_new_app(tx, caller.scope, new)
        secrets.put_secret(tx, credentials)
        return CHANNEL_APPS.insert(tx, caller.scope, app)

    @read
    def get_app(self, tx: Transaction, scope: Scope, app_id: ChannelAppId) -> ChannelApp:
        return CHANNEL_APPS.get(tx, scope, app_id)

    @long_read
    def list_apps(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[ChannelApp]:
        return CHANNEL_APPS.list_page(tx, scope, query)

    @audited_write("channel_app.updated", target=AuditTarget.RESULT)
    def update_app(
        self, tx: Transaction, caller: Caller, app_id: ChannelAppId, edit: ChannelAppChange
    ) -> ChannelApp:
        app = apply_patch(CHANNEL_APPS.get(tx, caller.scope, app_id, lock=True), edit)
        job_rows.wake_job(tx, caller.scope, APP_JOB, app_id)
        return CHANNEL_APPS.update(tx, caller.scope, replace(app, synced=False))

    @audited_write("channel_app.deleted", target="app_id")
    def delete_app(
        self, tx: Transaction, caller: Caller, app_id: ChannelAppId, *, uninstalled: bool
    ) -> None:
        scope = caller.scope
        connection = _lock_connection(tx, scope, CHANNEL_APPS.get(tx, scope, app_id, lock=True))
        if connection and uninstalled:
            connection.status, connection.error = "revoked", "Its app was deleted."
            connections.save_connection(tx, scope, connection)
        CHANNEL_APPS.delete(tx, scope, app_id)
        secrets.delete_secrets(tx, scope, app_id)
        job_rows.revoke_job(tx, scope, APP_JOB, app_id)

    @audited_write("channel_app.consent_requested", target=AuditTarget.RESULT)
    def request_consent(self, tx: Transaction, caller: Caller, app_id: ChannelAppId) -> ChannelApp:
        app = CHANNEL_APPS.get(tx, caller.scope, app_id)
        if not app.connection_id and not AGENTS.find(tx, caller.scope, app.agent_id, with_shared):
            raise Conflict(
                f"This app's agent {app.agent_id!r} has been deleted. Delete the app too."
            )
        return app

    @read_across_tenants
    def locate_app(self, tx: Transaction, app_id: str) -> tuple[Scope, ChannelApp] | None:
        row = tx.fetch_one(
            f"SELECT body, {SCOPE_COLUMNS} FROM channel_apps WHERE id = ?", (app_id,)
        )
        return (Scope(*row[1:]), CHANNEL_APPS.decode(row[0])) if row else None

    @audited_write("channel_app.installed", target=AuditTarget.RESULT)
    def install_app(
        self,
        tx: Transaction,
        caller: Caller,
        app_id: ChannelAppId,
        snapshot: ChannelApp,
        connection_id: ConnectionId,
        access: BotCredentials,
        tokens: EncryptedTokens,
    ) -> ChannelApp:
        scope = caller.scope
        app = CHANNEL_APPS.get(tx, scope, app_id, lock=True)
        if (app.installs, app.connection_id) != (snapshot.installs, snapshot.connection_id):
            raise StaleRevisionError
        if connection := _lock_connection(tx, scope, app):
            connections.save_connection(tx, scope, connection, access)
        else:
            # The customer's team can read the app's signing secret, and so act as any approver.
            new = NewConnection(
                provider=TEAMS.get(tx, scope, app.team_id).provider,
                name=app.name,
                agent_ids=[app.agent_id],
                approvers_decide_shared=False,
            )
            connections.insert_connection(tx, scope, connection_id, new, access, app.public_hash)
        app.connection_id, app.status, app.installs = connection_id, "installed", app.installs + 1
        return _save_tokens(tx, scope, app, tokens)

    @write
    def save_renewed_tokens(
        self,
        tx: Transaction,
        scope: Scope,
        app_id: ChannelAppId,
        used_refresh_token: EncryptedSecret,
        token: EncryptedSecret,
        tokens: EncryptedTokens,
    ) -> None:
        app = CHANNEL_APPS.find(tx, scope, app_id, lock=True)
        if (
            app
            and is_current_secret(tx, used_refresh_token)
            and (connection := _lock_connection(tx, scope, app))
        ):
            connections.save_connection(
                tx, scope, connection, BotCredentials(bot=connection.bot, token=token)
            )
            _save_tokens(tx, scope, app, tokens)

    @write
    def record_renewal_rejection(
        self,
        tx: Transaction,
        scope: Scope,
        app_id: ChannelAppId,
        used_refresh_token: EncryptedSecret,
    ) -> None:
        app = CHANNEL_APPS.find(tx, scope, app_id, lock=True)
        if app and is_current_secret(tx, used_refresh_token):
            app.status, app.renew_at = "needs_consent", None
            app.error = "The bot's token could not be renewed. Install the app again."
            CHANNEL_APPS.update(tx, scope, app)

    @write
    def record_sync(
        self, tx: Transaction, scope: Scope, synced_app: ChannelApp, needs_consent: bool
    ) -> None:
        if app := CHANNEL_APPS.find(tx, scope, synced_app.id, lock=True):
            # A token that was issued before rotation was turned on does not rotate.
            if needs_consent or (synced_app.token_rotation and not app.renew_at):
                app.status = "needs_consent"
            app.synced, app.error = (
                _get_manifest_fields(app) == _get_manifest_fields(synced_app),
                None,
            )
            CHANNEL_APPS.update(tx, scope, app)

    @write
    def record_error(self, tx: Transaction, scope: Scope, app_id: ChannelAppId, error: str) -> None:
        if app := CHANNEL_APPS.find(tx, scope, app_id, lock=True):
            CHANNEL_APPS.update(tx, scope, replace(app, error=error))


def _validate_new_app(tx: Transaction, scope: Scope, new: NewChannelApp) -> str:
    agent = AGENTS.get(tx, scope, new.agent_id, with_shared)
    if CHANNEL_APPS.exists(tx, scope, team_id=new.team_id, agent_id=new.agent_id):
        raise Conflict(
            f"Agent {agent.id!r} has an app in this team already. Change or delete that one."
        )
    return (new.name or agent.name).strip()[:MAX_NAME_LENGTH].strip()


def _lock_connection(tx: Transaction, scope: Scope, app: ChannelApp) -> Connection | None:
    return CONNECTIONS.find(tx, scope, app.connection_id, lock=True) if app.connection_id else None


def _save_tokens(
    tx: Transaction, scope: Scope, app: ChannelApp, tokens: EncryptedTokens
) -> ChannelApp:
    if tokens.renewable:
        secrets.put_secret(tx, tokens.renewable)
        job_rows.wake_job(tx, scope, APP_JOB, app.id)
    else:
        secrets.delete_secrets(tx, scope, build_refresh_secret_name(app.id))
    app.renew_at = (
        compute_renewal_time(tx.now_datetime, tokens.seconds) if tokens.renewable else None
    )
    return CHANNEL_APPS.update(tx, scope, replace(app, error=None))


def _get_manifest_fields(app: ChannelApp) -> tuple[object, ...]:
    return app.name, app.description, app.token_rotation, app.public_hash
