"""Records of Connect, the hosted page on which a customer provides a credential for an app."""

import hashlib
from datetime import datetime
from typing import Annotated, Literal, NewType
from urllib.parse import urlsplit

from msgspec import Meta, Struct, structs

from zupflow.core import ids
from zupflow.core.errors import ZupflowError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AppId, InstallationId, WorkspaceId
from zupflow.core.oauth import ClientAuth, add_query_parameters
from zupflow.core.records import ApiInput, Name, Token, Url
from zupflow.core.scope import Scope
from zupflow.core.tools.apps import App, Installation

ConnectLinkId = NewType("ConnectLinkId", str)
ids.register_prefix(ConnectLinkId, "link")

MAX_ATTEMPTS_PER_LINK = 20
LINK_RETENTION_SECONDS = 7 * 24 * 3600  # after it expires, so that its outcome can still be read
MAX_SCOPES_PER_INSTALLATION = 200

_OAuthScope = Annotated[
    str,
    Meta(
        pattern=json_codec.register_pattern(
            r"^[!#-\[\]-~]{1,500}$(?!\n)", "Give each scope by itself, with no spaces or quotes."
        )
    ),
]
_RESERVED_PARAMETERS = {
    *("response_type", "response_mode", "client_id", "client_secret", "redirect_uri"),
    *("state", "scope", "code_challenge", "code_challenge_method"),
}

_CLOSED_REASONS = {
    "completed": "has already been used to connect an account",
    "cancelled": "was cancelled",
    "revoked": "was withdrawn",
    "expired": "has expired",
}


class LinkGoneError(ZupflowError):
    """The link is not open. `page_state` is None if the link or its target was deleted."""

    status, code = 410, "link_gone"

    def __init__(self, page_state: "ConnectPageState | None" = None) -> None:
        reason = _CLOSED_REASONS.get(page_state.link.status if page_state else "", "is not valid")
        super().__init__(f"This link {reason}. Go back and ask for a new one if you need it.")
        self.page_state = page_state


class ConsentInProgressError(ZupflowError):
    """An earlier request is still exchanging this consent's authorization code."""

    status, code = 409, "consent_in_progress"


class InstallationChangedError(ZupflowError):
    """The app was installed after the link was read, so it reconnects `installation_id`."""

    status, code = 409, "installation_changed"

    def __init__(self, installation_id: InstallationId) -> None:
        super().__init__("The app was connected in the meantime. Try again.")
        self.installation_id = installation_id


class ConnectSettings(ApiInput):
    audit = ("return_urls",)

    return_urls: Annotated[list[Url], Meta(max_length=100)] = []

    def __post_init__(self) -> None:
        self.return_urls = list(dict.fromkeys(url.strip() for url in self.return_urls))
        if not all(map(_is_valid_return_url, self.return_urls)):
            raise ValueError(
                "return_urls must be full https:// URLs (or http:// on localhost), in ASCII, "
                "with no wildcard, space or user name"
            )


def _is_valid_return_url(url: str) -> bool:
    parts = urlsplit(url)
    is_loopback = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    is_safe_ascii = all("!" <= character <= "~" and character not in '*\\"<>' for character in url)
    has_valid_host = bool(parts.hostname) and "@" not in parts.netloc
    return (parts.scheme == "https" or is_loopback) and is_safe_ascii and has_valid_host


class NewConnectLink(ApiInput):
    audit = ("app_id", "installation_id", "new_installation")

    app_id: AppId | None = None  # reconnects its installation, or creates the first one
    installation_id: InstallationId | None = None  # to reconnect this one
    new_installation: bool = False  # to add a second account of an installed app
    name: Name | None = None  # of the installation to reconnect, or else of a new one
    return_url: Url | None = None
    expires_in: Annotated[int, Meta(ge=60, le=24 * 3600)] = 1800

    def __post_init__(self) -> None:
        if not self.app_id and not self.installation_id:
            raise ValueError("Give app_id to connect an app, or installation_id to reconnect one")
        if self.new_installation and self.installation_id:
            raise ValueError("Give either new_installation or installation_id, not both")


class ConnectLink(Struct, kw_only=True):
    id: ConnectLinkId
    workspace_id: WorkspaceId | None  # null for a shared app
    app_id: AppId
    installation_id: InstallationId | None  # for a new installation, null until it is made
    new_installation: bool = False
    name: str | None
    return_url: str | None
    redirect_uri: str  # where a provider sends the customer back
    status: Literal["open", "completed", "cancelled", "revoked", "expired"] = "open"
    created_at: datetime
    expires_at: datetime

    def apply_expiry(self, now: float) -> "ConnectLink":
        """Return the link, with status `expired` if it is open and past its expiry at `now`."""
        is_expired = self.status == "open" and self.expires_at.timestamp() <= now
        return structs.replace(self, status="expired") if is_expired else self

    def build_return_url(self, status: str) -> str | None:
        """Return `return_url` with `status` and the ids in its query, or None if it is unset."""
        fields = {"status": status, "link_id": self.id, "installation_id": self.installation_id}
        return add_query_parameters(self.return_url, fields) if self.return_url else None


class CreatedConnectLink(ConnectLink, kw_only=True):
    url: str | None  # null when an Idempotency-Key replays the response


class ConnectPageState(Struct, frozen=True):
    """A link, and the records that its page displays."""

    scope: Scope
    link: ConnectLink
    app: App
    organization: str
    workspace: str | None
    installation: Installation | None = None  # the one that the link reconnects, or has connected
    browser_digest: str | None = None  # of the browser that completed or cancelled the link


class NewOAuthClient(ApiInput):
    audit = ("client_id", "issuer", "scopes")

    client_id: Url
    client_secret: Token | None = None
    client_auth: ClientAuth | None = None
    issuer: Url | None = None
    authorization_url: Url | None = None
    token_url: Url | None = None
    scopes: Annotated[list[_OAuthScope], Meta(max_length=100)] = []
    parameters: Annotated[dict[Name, Name], Meta(max_length=20)] = {}

    def __post_init__(self) -> None:
        if bool(self.authorization_url) != bool(self.token_url):
            raise ValueError("Give both authorization_url and token_url, or neither")
        if reserved_names := _RESERVED_PARAMETERS & self.parameters.keys():
            raise ValueError(
                f"parameters must not contain {min(reserved_names)}, which Zupflow sets"
            )
        if self.client_auth not in (None, "none") and not self.client_secret:
            raise ValueError(f"{self.client_auth} needs a client_secret")


class OAuthClient(Struct, frozen=True, kw_only=True):
    """A client registration at one authorization server. Its secret is stored separately."""

    client_id: str
    client_auth: ClientAuth
    issuer: str | None
    authorization_url: str
    token_url: str
    scopes: list[str] = []
    parameters: dict[str, str] = {}  # added to the authorization request
    sends_iss: bool = False  # whether the server declares that its responses include `iss`
    registered: bool = False  # by Zupflow itself, dynamically

    def secret_name(self, app_id: str) -> str:
        """Return the name of the client secret for `app_id`.

        The name depends on `token_url`, so a changed URL cannot receive the stored secret.
        """
        owner = f"{self.token_url}\n{self.client_id}".encode()
        return f"{app_id}/client-{hashlib.sha256(owner).hexdigest()[:32]}"


class OAuthConsentRequest(Struct, frozen=True, kw_only=True):
    """The authorization request that a customer was redirected to."""

    client: OAuthClient
    mcp_url: str
    resource: str | None
    scopes: list[str]


class OAuthTokens(Struct, frozen=True, kw_only=True):
    """An installation's OAuth credential, stored as one encrypted secret."""

    client: OAuthClient
    resource: str | None
    access_token: str | None  # None once the provider has refused to renew it
    refresh_token: str | None = None
    expires_at: float | None = None
    renew_at: float | None = None

    def __repr__(self) -> str:
        return "OAuthTokens(...)"


def build_tokens_secret_name(installation_id: str) -> str:
    """Return the name of the secret that stores the `OAuthTokens` of `installation_id`."""
    return f"{installation_id}/oauth"
