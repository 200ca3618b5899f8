"""The store of Connect links and settings."""

from datetime import timedelta

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    read_across_tenants,
    write,
)
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS, RecordTable
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.runs import revisions
from zupflow.adapters.sql.tables import APPS, INSTALLATIONS
from zupflow.adapters.sql.tenancy import audit_log
from zupflow.adapters.sql.tenancy.tenants import ORGANIZATIONS, WORKSPACES
from zupflow.adapters.sql.tools import installations
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import Conflict, RateLimited, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AppId, InstallationId, WorkspaceId
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools.apps import App, Installation
from zupflow.core.tools.connect import (
    LINK_RETENTION_SECONDS,
    MAX_ATTEMPTS_PER_LINK,
    ConnectLink,
    ConnectLinkId,
    ConnectPageState,
    ConnectSettings,
    ConsentInProgressError,
    InstallationChangedError,
    LinkGoneError,
    NewConnectLink,
    OAuthConsentRequest,
)

LINKS = RecordTable(
    "connect_links", ConnectLink, "Connect link", search=["id", "app_id", "installation_id"]
)
_CODE_EXCHANGE_SECONDS = 60


class SqlConnectStore(SqlStore):
    @read
    def get_settings(self, tx: Transaction, scope: Scope) -> ConnectSettings:
        return _load_settings(tx, scope)

    @audited_write("connect.configured", target=AuditTarget.TENANT, setup=True)
    def save_settings(
        self, tx: Transaction, caller: Caller, settings: ConnectSettings
    ) -> ConnectSettings:
        tx.execute(
            f"INSERT INTO connect_settings ({SCOPE_COLUMNS}, body) VALUES (?, ?, ?, ?) "
            f"ON CONFLICT ({SCOPE_COLUMNS}) DO UPDATE SET body = excluded.body",
            (*caller.scope.shared.row, json_codec.encode(settings)),
        )
        return settings

    @audited_write("connect_link.created", target=AuditTarget.RESULT)
    def create_link(
        self,
        tx: Transaction,
        caller: Caller,
        link_id: ConnectLinkId,
        new: NewConnectLink,
        digest: str,
        redirect_uri: str,
    ) -> ConnectLink:
        scope, app = caller.scope, _resolve_app(tx, caller.scope, new)
        if new.return_url and new.return_url not in _load_settings(tx, scope).return_urls:
            error_message = (
                "List exactly this URL in `return_urls`, at the organization's /connect."
            )
            raise ValidationError.from_field("return_url", error_message)
        if app.shared and new.new_installation:
            raise ValidationError.from_field(
                "new_installation", "A shared app has exactly one installation."
            )
        installation_id = new.installation_id or app.installation_id
        if not installation_id and not new.new_installation:
            candidates = _list_candidates(tx, scope, app.id, new.name)
            if len(candidates) > 1:
                raise Conflict(
                    f"{app.name} has {len(candidates)} installations in this workspace. Give the "
                    "installation_id to reconnect, or new_installation to add an account.",
                    code="ambiguous_installation",
                )
            installation_id = candidates[0].id if candidates else None
        link = ConnectLink(
            id=link_id,
            workspace_id=WorkspaceId(scope.workspace_id) if scope.workspace_id else None,
            app_id=app.id,
            installation_id=installation_id,
            new_installation=new.new_installation,
            name=new.name,
            return_url=new.return_url,
            redirect_uri=redirect_uri,
            created_at=tx.now_datetime,
            expires_at=tx.now_datetime + timedelta(seconds=new.expires_in),
        )
        retained_until = tx.now + new.expires_in + LINK_RETENTION_SECONDS
        return LINKS.insert(tx, scope, link, digest=digest, expires_at=retained_until)

    @read
    def get_link(self, tx: Transaction, scope: Scope, link_id: ConnectLinkId) -> ConnectLink:
        return LINKS.get(tx, scope, link_id).apply_expiry(tx.now)

    @long_read
    def list_links(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[ConnectLink]:
        page = LINKS.list_page(tx, scope, query)
        return Page([link.apply_expiry(tx.now) for link in page.data], page.next_cursor)

    @audited_write("connect_link.revoked", target="link_id")
    def revoke_link(self, tx: Transaction, caller: Caller, link_id: ConnectLinkId) -> None:
        link = LINKS.get(tx, caller.scope, link_id, lock=True)
        if link.status == "completed":
            raise Conflict("This link has been used. Delete the installation instead.")
        LINKS.update(tx, caller.scope, replace(link, status="revoked"))

    @read_across_tenants
    def get_page_state(self, tx: Transaction, digest: str) -> ConnectPageState:
        row = tx.fetch_one(
            f"SELECT {SCOPE_COLUMNS}, id FROM connect_links WHERE digest = ?", (digest,)
        )
        if not row:
            raise LinkGoneError
        return _load_page_state(tx, Scope(*row[:3]), row[3])

    @write
    def record_attempt(self, tx: Transaction, scope: Scope, link_id: ConnectLinkId) -> None:
        tx.execute_or_raise(
            f"UPDATE connect_links SET tries = tries + 1 WHERE id = ? AND {IN_SCOPE} AND tries < ?",
            (link_id, *scope.row, MAX_ATTEMPTS_PER_LINK),
            lambda: RateLimited(
                f"This link has reached its limit of {MAX_ATTEMPTS_PER_LINK} attempts. Ask for a "
                "new one."
            ),
        )

    @write
    def save_pending_consent(
        self,
        tx: Transaction,
        scope: Scope,
        link_id: ConnectLinkId,
        digest: str,
        consent: OAuthConsentRequest,
    ) -> None:
        _load_page_state(tx, scope, link_id, lock=True)
        tx.execute(
            "UPDATE connect_links SET consent_digest = ?, consent = ?, consent_taken_at = NULL, "
            f"consent_error = NULL WHERE id = ? AND {IN_SCOPE}",
            (digest, json_codec.encode(consent), link_id, *scope.row),
        )

    async def consume_consent(
        self, digest: str
    ) -> tuple[ConnectPageState, OAuthConsentRequest] | None:
        # The callback is unauthenticated and spans tenants, so write only if `digest` exists.
        sql = "SELECT 1 FROM connect_links WHERE consent_digest = ? AND consent_taken_at IS NULL"
        if not await self.database.read(lambda tx: tx.fetch_one(sql, (digest,)), None):
            return None
        return await self.database.write(lambda tx: _consume_consent(tx, digest), None)

    @read_across_tenants
    def check_consumed_consent(
        self, tx: Transaction, digest: str
    ) -> tuple[ConnectPageState, str] | None:
        row = tx.fetch_one(
            f"SELECT {SCOPE_COLUMNS}, id, consent_taken_at, consent_error FROM connect_links "
            "WHERE consent_digest = ? AND consent_taken_at IS NOT NULL",
            (digest,),
        )
        if not row:
            return None
        page_state, consumed_at, message = (
            _load_page_state(tx, Scope(*row[:3]), row[3]),
            row[4],
            row[5],
        )
        if not message and tx.now < consumed_at + _CODE_EXCHANGE_SECONDS:
            raise ConsentInProgressError("The authorization code is still being exchanged.")
        return page_state, message or "The sign-in was interrupted."

    @write
    def record_consent_error(
        self, tx: Transaction, scope: Scope, link_id: ConnectLinkId, digest: str, message: str
    ) -> None:
        tx.execute(
            "UPDATE connect_links SET consent_error = ? "
            f"WHERE id = ? AND {IN_SCOPE} AND consent_digest = ?",
            (message, link_id, *scope.row, digest),
        )

    @write
    def cancel_link(
        self, tx: Transaction, scope: Scope, link_id: ConnectLinkId, browser_digest: str
    ) -> None:
        _load_page_state(tx, scope, link_id, lock=True)
        _close_link(tx, scope, link_id, browser_digest, status="cancelled")

    @write
    def complete_link(
        self,
        tx: Transaction,
        scope: Scope,
        link_id: ConnectLinkId,
        mcp_url: str,
        installation_id: InstallationId,
        credential: EncryptedSecret | None,
        scopes: list[str],
        browser_digest: str | None = None,
    ) -> None:
        revisions.begin_setup_change(tx, scope)
        page_state = _load_page_state(tx, scope, link_id, lock=True)
        link, app = page_state.link, page_state.app
        if link.installation_id and link.installation_id != installation_id:
            raise InstallationChangedError(link.installation_id)
        if app.server_url != mcp_url:
            raise Conflict("The app's address has changed in the meantime. Try again.")
        if not link.installation_id:
            name = link.name or app.name
            installations.install_app(tx, scope, app, installation_id, name, credential, scopes)
        elif credential:
            installation = INSTALLATIONS.get(tx, scope, installation_id)
            installations.replace_credential(tx, scope, app, installation, credential, scopes)
        action = "installation.reconnected" if link.installation_id else "installation.created"
        audit_log.write_entry(tx, Caller(scope, link_id), action, installation_id)
        _close_link(
            tx, scope, link_id, browser_digest, status="completed", installation_id=installation_id
        )


def _load_settings(tx: Transaction, scope: Scope) -> ConnectSettings:
    body = tx.fetch_value(f"SELECT body FROM connect_settings WHERE {IN_SCOPE}", scope.shared.row)
    return msgspec.json.decode(body or "{}", type=ConnectSettings)


def _resolve_app(tx: Transaction, scope: Scope, new: NewConnectLink) -> App:
    installation = (
        INSTALLATIONS.get(tx, scope, new.installation_id) if new.installation_id else None
    )
    app = APPS.get(
        tx, scope.shared, new.app_id or (installation.app_id if installation else AppId(""))
    )
    if installation and installation.app_id != app.id:
        raise ValidationError.from_field(
            "app_id",
            f"Installation {installation.id!r} belongs to app {installation.app_id!r}, not "
            f"{app.id!r}. Omit app_id.",
        )
    if app.shared and scope.workspace_id:
        raise ValidationError.from_field(
            "app_id", "A shared app is connected once, under the organization."
        )
    if not app.shared and not scope.workspace_id:
        raise ValidationError.from_field(
            "app_id", "This app is not shared. Make the link under a workspace."
        )
    return app


def _list_candidates(
    tx: Transaction, scope: Scope, app_id: AppId, name: str | None
) -> list[Installation]:
    """Return the app's installations called `name`, or all if `name` is None, oldest first."""
    existing = INSTALLATIONS.list_records(tx, scope, app_id=app_id)
    return [installation for installation in existing if name in (None, installation.name)]


def _close_link(
    tx: Transaction, scope: Scope, link_id: str, browser_digest: str | None, **changes: object
) -> None:
    LINKS.update(tx, scope, replace(LINKS.get(tx, scope, link_id), **changes))
    sql = f"UPDATE connect_links SET browser_digest = ? WHERE id = ? AND {IN_SCOPE}"
    tx.execute(sql, (browser_digest, link_id, *scope.row))


def _load_page_state(
    tx: Transaction, scope: Scope, link_id: str, *, lock: bool = False
) -> ConnectPageState:
    """Return the page state of the open link `link_id`. Raises `LinkGoneError` for any other."""
    if not (link := LINKS.find(tx, scope, link_id, lock=lock)):
        raise LinkGoneError
    link = link.apply_expiry(tx.now)
    app = APPS.find(tx, scope.shared, link.app_id)
    workspace = WORKSPACES.find(tx, scope, scope.workspace_id)
    installation = INSTALLATIONS.find(tx, scope, link.installation_id or "")
    uninstalled = link.installation_id and not installation
    if not app or uninstalled or (scope.workspace_id and not workspace):
        raise LinkGoneError
    if link.status == "open" and not (installation or link.new_installation):
        # The app may have been installed since the link was created.
        installation = next(iter(_list_candidates(tx, scope, app.id, link.name)), None)
        link = replace(link, installation_id=installation.id if installation else None)
    if link.return_url not in _load_settings(tx, scope).return_urls:
        link = replace(link, return_url=None)
    organization = ORGANIZATIONS.get(tx, scope.organization, scope.organization_id)
    workspace_name = workspace.name if workspace else None
    page_state = ConnectPageState(scope, link, app, organization.name, workspace_name, installation)
    if link.status != "open":
        sql = f"SELECT browser_digest FROM connect_links WHERE id = ? AND {IN_SCOPE}"
        raise LinkGoneError(
            replace(page_state, browser_digest=tx.fetch_value(sql, (link_id, *scope.row)))
        )
    return page_state


def _consume_consent(
    tx: Transaction, digest: str
) -> tuple[ConnectPageState, OAuthConsentRequest] | None:
    row = tx.fetch_one(
        "UPDATE connect_links SET consent_taken_at = ? "
        "WHERE consent_digest = ? AND consent_taken_at IS NULL "
        f"RETURNING {SCOPE_COLUMNS}, id, consent",
        (tx.now, digest),
    )
    if not row:
        return None
    consent = msgspec.json.decode(row[4], type=OAuthConsentRequest)
    return _load_page_state(tx, Scope(*row[:3]), row[3]), consent
