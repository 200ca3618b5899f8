"""The ports for Connect links and OAuth clients."""

from typing import Protocol

from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.ids import AppId, InstallationId
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools.connect import (
    ConnectLink,
    ConnectLinkId,
    ConnectPageState,
    ConnectSettings,
    NewConnectLink,
    NewOAuthClient,
    OAuthClient,
    OAuthConsentRequest,
)


class ConnectStore(Protocol):
    """Connect links and settings. Only keyed hashes (digests) of secrets are stored.

    A method that needs an open link raises `LinkGoneError` for any other.
    """

    async def get_settings(self, scope: Scope) -> ConnectSettings:
        """Return the Connect settings of the environment of `scope`."""

    async def save_settings(self, caller: Caller, settings: ConnectSettings) -> ConnectSettings:
        """Replace the environment's Connect settings with `settings`, and return them."""

    async def create_link(
        self,
        caller: Caller,
        link_id: ConnectLinkId,
        new: NewConnectLink,
        digest: str,
        redirect_uri: str,
    ) -> ConnectLink:
        """Store and return the link `new` as `link_id`, with the `digest` of its secret.

        Unless `new.new_installation`, a link for an installed app reconnects its installation. With
        `new.name`, only installations of that name qualify. Raises `Conflict` if several do, and
        `ValidationError` if the return URL is not exactly one of the environment's.
        """

    async def get_link(self, scope: Scope, link_id: ConnectLinkId) -> ConnectLink:
        """Return the link `link_id`, in any status."""

    async def list_links(self, scope: Scope, query: PageQuery) -> Page[ConnectLink]:
        """Return a page of the links of `scope`."""

    async def revoke_link(self, caller: Caller, link_id: ConnectLinkId) -> None:
        """Revoke `link_id`. Raises `Conflict` if it is completed."""

    async def get_page_state(self, digest: str) -> ConnectPageState:
        """Return the page state of any tenant's open link with `digest`, writing nothing.

        A return URL that is no longer listed in the settings is omitted.
        """

    async def record_attempt(self, scope: Scope, link_id: ConnectLinkId) -> None:
        """Count an attempt on `link_id`. Call it before each outbound request for a visitor.

        Raises `RateLimited` beyond `MAX_ATTEMPTS_PER_LINK`.
        """

    async def save_pending_consent(
        self, scope: Scope, link_id: ConnectLinkId, digest: str, consent: OAuthConsentRequest
    ) -> None:
        """Store `consent` under `digest`, replacing any pending consent of `link_id`."""

    async def consume_consent(
        self, digest: str
    ) -> tuple[ConnectPageState, OAuthConsentRequest] | None:
        """Consume any tenant's consent with `digest`, and return its page state and request.

        Returns None if `digest` is unknown or was already consumed.
        """

    async def check_consumed_consent(self, digest: str) -> tuple[ConnectPageState, str] | None:
        """Return the open link of the consumed consent `digest` and its error, or None if unknown.

        Raises `ConsentInProgressError` while the code exchange may still be running, and
        `LinkGoneError` if the link is closed.
        """

    async def record_consent_error(
        self, scope: Scope, link_id: ConnectLinkId, digest: str, message: str
    ) -> None:
        """Store `message` as the outcome of the consent `digest`, unless it was replaced."""

    async def cancel_link(self, scope: Scope, link_id: ConnectLinkId, browser_digest: str) -> None:
        """Cancel `link_id` on behalf of the browser with `browser_digest`."""

    async def complete_link(
        self,
        scope: Scope,
        link_id: ConnectLinkId,
        mcp_url: str,
        installation_id: InstallationId,
        credential: EncryptedSecret | None,
        scopes: list[str],
        browser_digest: str | None = None,
    ) -> None:
        """Close `link_id` and install or reconnect its app, in one commit and at most once.

        `scopes` are the OAuth scopes granted to `credential`, and `browser_digest` identifies the
        browser that closed the link.

        Raises `Conflict` if the app is no longer at `mcp_url`, for which `credential` was issued.
        Raises `InstallationChangedError` if the link reconnects another installation than
        `installation_id`, to which `credential` is bound.
        """


class OAuthClientStore(Protocol):
    """An app's configured OAuth client, and its dynamically registered clients by issuer."""

    async def find_configured_client(self, scope: Scope, app_id: AppId) -> OAuthClient | None:
        """Return the client that an admin configured for `app_id`, or None."""

    async def configure_client(
        self,
        caller: Caller,
        app_id: AppId,
        new: NewOAuthClient,
        client: OAuthClient,
        secret: EncryptedSecret | None,
    ) -> OAuthClient:
        """Store and return `client` for `app_id`, with `secret`. `new` is only audited."""

    async def delete_configured_client(self, caller: Caller, app_id: AppId) -> None:
        """Delete the configured client of `app_id` and its secret."""

    async def find_registered_client(
        self, scope: Scope, app_id: AppId, issuer: str, redirect_uri: str
    ) -> OAuthClient | None:
        """Return the unexpired client registered at `issuer` for `redirect_uri`, or None."""

    async def save_registration(
        self,
        scope: Scope,
        app_id: AppId,
        redirect_uri: str,
        client: OAuthClient,
        secret: EncryptedSecret | None,
        expires_at: float | None,
    ) -> None:
        """Store `client` and `secret`, replacing the app's registration at the same issuer.

        `expires_at` is a Unix time, or None if the registration does not expire.
        """

    async def delete_registration(self, scope: Scope, app_id: AppId, client: OAuthClient) -> None:
        """Delete the registration `client` of `app_id`, which its issuer no longer accepts."""
