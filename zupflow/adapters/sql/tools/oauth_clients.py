"""The store of apps' configured and dynamically registered OAuth clients."""

import msgspec

from zupflow.adapters.sql import secrets
from zupflow.adapters.sql.engine.decorators import SqlStore, audited_write, read, write
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.tables import APPS
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import NotFound
from zupflow.core.formats import json_codec
from zupflow.core.ids import AppId
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools.connect import NewOAuthClient, OAuthClient

_ISSUER_CONDITION = f"{IN_SCOPE} AND app_id = ? AND issuer = ?"


class SqlOAuthClientStore(SqlStore):
    @read
    def find_configured_client(
        self, tx: Transaction, scope: Scope, app_id: AppId
    ) -> OAuthClient | None:
        return _find_client(tx, scope.shared, app_id)

    @audited_write("oauth_client.configured", target="app_id", setup=True)
    def configure_client(
        self,
        tx: Transaction,
        caller: Caller,
        app_id: AppId,
        new: NewOAuthClient,
        client: OAuthClient,
        secret: EncryptedSecret | None,
    ) -> OAuthClient:
        _save_client(tx, caller.scope, app_id, client, secret)
        return client

    @audited_write("oauth_client.deleted", target="app_id", setup=True)
    def delete_configured_client(self, tx: Transaction, caller: Caller, app_id: AppId) -> None:
        client = _find_client(tx, caller.scope, app_id)
        if not client:
            raise NotFound("OAuth client of app", app_id, caller.scope)
        secrets.delete_secrets(tx, caller.scope, client.secret_name(app_id))
        tx.execute(
            f"DELETE FROM oauth_clients WHERE {_ISSUER_CONDITION}", (*caller.scope.row, app_id, "")
        )

    @read
    def find_registered_client(
        self, tx: Transaction, scope: Scope, app_id: AppId, issuer: str, redirect_uri: str
    ) -> OAuthClient | None:
        return _find_client(tx, scope.shared, app_id, issuer, redirect_uri)

    @write
    def save_registration(
        self,
        tx: Transaction,
        scope: Scope,
        app_id: AppId,
        redirect_uri: str,
        client: OAuthClient,
        secret: EncryptedSecret | None,
        expires_at: float | None,
    ) -> None:
        _save_client(tx, scope.shared, app_id, client, secret, redirect_uri, expires_at)

    @write
    def delete_registration(
        self, tx: Transaction, scope: Scope, app_id: AppId, client: OAuthClient
    ) -> None:
        sql = f"DELETE FROM oauth_clients WHERE {_ISSUER_CONDITION} AND client_id = ?"
        tx.execute(sql, (*scope.shared.row, app_id, client.issuer, client.client_id))


def _find_client(
    tx: Transaction, scope: Scope, app_id: AppId, issuer: str = "", redirect_uri: str = ""
) -> OAuthClient | None:
    body = tx.fetch_value(
        f"SELECT body FROM oauth_clients WHERE {_ISSUER_CONDITION} AND redirect_uri = ? "
        "AND (expires_at IS NULL OR expires_at > ?)",
        (*scope.row, app_id, issuer, redirect_uri, tx.now),
    )
    return msgspec.json.decode(body, type=OAuthClient) if body else None


def _save_client(
    tx: Transaction,
    scope: Scope,
    app_id: AppId,
    client: OAuthClient,
    secret: EncryptedSecret | None,
    redirect_uri: str = "",
    expires_at: float | None = None,
) -> None:
    """Store `client`. A replaced client's secret remains, since installations renew with it."""
    APPS.get(tx, scope, app_id)
    secrets.delete_secrets(tx, scope, client.secret_name(app_id))
    if secret:
        secrets.put_secret(tx, secret)
    issuer = client.issuer if client.registered else ""
    values = app_id, issuer, redirect_uri, client.client_id, json_codec.encode(client), expires_at
    tx.execute(
        f"""INSERT INTO oauth_clients
            ({SCOPE_COLUMNS}, app_id, issuer, redirect_uri, client_id, body, expires_at)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT ({SCOPE_COLUMNS}, app_id, issuer)
        DO UPDATE SET redirect_uri = excluded.redirect_uri,
            client_id = excluded.client_id, body = excluded.body, expires_at = excluded.expires_at
        """,
        (*scope.row, *values),
    )
