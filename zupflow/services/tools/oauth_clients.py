"""Discovering an app's authorization server, and configuring or registering a client there."""

import ipaddress
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from zupflow.core.errors import NotFound, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AppId
from zupflow.core.oauth import ClientAuth, choose_client_auth, is_same_issuer
from zupflow.core.origins import get_origin
from zupflow.core.records import Json
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools import mcp_auth
from zupflow.core.tools.apps import App, Target
from zupflow.core.tools.connect import (
    MAX_SCOPES_PER_INSTALLATION,
    NewOAuthClient,
    OAuthClient,
    OAuthConsentRequest,
)
from zupflow.ports.outbound import OutboundError
from zupflow.services.context import Services
from zupflow.services.tools import credentials, oauth
from zupflow.services.tools.oauth import OAuthError
from zupflow.services.urls import check_url

T = TypeVar("T")
_PrintableAscii = Annotated[
    str,
    Meta(
        pattern=json_codec.register_pattern(r"^[ -~]+$(?!\n)", "It is not printable ASCII."),
        max_length=1000,
    ),
]

METADATA_PATH = "/connect/client.json"
_CONFIGURE_CLIENT_HINT = "An admin must configure the app's OAuth client."


class _ProtectedResourceMetadata(Struct):
    resource: _PrintableAscii
    authorization_servers: Annotated[list[_PrintableAscii], Meta(min_length=1)]
    scopes_supported: list[str] | None = None


class _AuthorizationServerMetadata(Struct):
    issuer: _PrintableAscii
    authorization_endpoint: _PrintableAscii
    token_endpoint: _PrintableAscii
    registration_endpoint: _PrintableAscii | None = None
    scopes_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    client_id_metadata_document_supported: bool | None = None
    authorization_response_iss_parameter_supported: bool | None = None

    def build_client(
        self, client_id: str, auth: ClientAuth, *, registered: bool = False
    ) -> OAuthClient:
        return OAuthClient(
            client_id=client_id,
            client_auth=auth,
            issuer=self.issuer,
            authorization_url=self.authorization_endpoint,
            token_url=self.token_endpoint,
            sends_iss=bool(self.authorization_response_iss_parameter_supported),
            registered=registered,
        )

    def select_client_auth(self, *, has_secret: bool) -> ClientAuth:
        supported = self.token_endpoint_auth_methods_supported or []
        return choose_client_auth(supported, has_secret=has_secret)


class _ClientRegistration(Struct):
    client_id: _PrintableAscii
    client_secret: str | None = None
    client_secret_expires_at: float | None = None
    token_endpoint_auth_method: ClientAuth | None = None


async def get_client(services: Services, scope: Scope, app_id: AppId) -> OAuthClient:
    """Return the configured OAuth client of `app_id`, or raise `NotFound`."""
    if client := await services.stores.oauth_clients.find_configured_client(scope, app_id):
        return client
    raise NotFound("OAuth client of app", app_id, scope)


async def configure_client(
    services: Services, caller: Caller, app_id: AppId, request: NewOAuthClient
) -> OAuthClient:
    """Store `request` as the OAuth client of `app_id`.

    The endpoints are resolved now, so the app cannot later redirect the client secret. Raises
    `ValidationError` if the app does not use OAuth, a URL is forbidden, or discovery fails.
    """
    app = await services.stores.apps.get_app(caller.scope, app_id)
    if not app.uses_oauth:
        raise ValidationError(f"This app's auth is {app.auth}, which needs no OAuth client.")
    for field in ("issuer", "authorization_url", "token_url"):
        if url := getattr(request, field):
            check_url(services, field, url)
    try:
        server = await _resolve_configured_server(services, caller.scope, app, request)
    except OAuthError as error:
        raise ValidationError.from_field("issuer", error.message) from None
    auth = request.client_auth or server.select_client_auth(has_secret=bool(request.client_secret))
    client = msgspec.structs.replace(
        server.build_client(request.client_id.strip(), auth),
        issuer=server.issuer or None,
        scopes=request.scopes,
        parameters=request.parameters,
    )
    name = client.secret_name(app_id)
    secret = await services.vault.encrypt_optional(caller.scope, name, request.client_secret)
    return await services.stores.oauth_clients.configure_client(
        caller, app_id, request, client, secret
    )


async def _resolve_configured_server(
    services: Services, scope: Scope, app: App, request: NewOAuthClient
) -> _AuthorizationServerMetadata:
    if request.authorization_url and request.token_url:
        return _AuthorizationServerMetadata(
            request.issuer or "", request.authorization_url, request.token_url
        )
    if app.auth == "mcp_oauth":
        return (
            await _discover_server(
                services, credentials.build_probe_target(scope, app), request.issuer
            )
        )[0]
    if request.issuer and (server := await _fetch_server_metadata(services, request.issuer)):
        return server
    raise OAuthError("Give an issuer that has metadata, or authorization_url and token_url.")


async def build_consent(
    services: Services, target: Target, redirect_uri: str
) -> OAuthConsentRequest:
    """Return the consent request for `target`, including its granted and missing scopes.

    It registers a client if necessary. Raises `OAuthError` if discovery or registration fails.
    """
    app, installation = target.app, target.installation
    client = await services.stores.oauth_clients.find_configured_client(target.scope, app.id)
    server, resource, scopes = None, None, client.scopes if client else []
    if app.auth == "mcp_oauth":
        pinned_issuer = client.issuer if client else None
        server, resource, requested_scopes = await _discover_server(services, target, pinned_issuer)
        if "S256" not in (server.code_challenge_methods_supported or []):
            raise OAuthError("The provider does not offer PKCE with S256, so it is not safe.")
        scopes = scopes or requested_scopes
        # Alone it would replace the provider's default scopes.
        if scopes and "offline_access" in (server.scopes_supported or []):
            scopes = [*scopes, "offline_access"]
    scopes = list(dict.fromkeys([*installation.scopes, *installation.missing_scopes, *scopes]))
    scopes = scopes[:MAX_SCOPES_PER_INSTALLATION]
    if server and not client:
        client = await _get_or_register_client(services, target, server, redirect_uri, scopes)
    if not client:
        raise OAuthError(_CONFIGURE_CLIENT_HINT)
    return OAuthConsentRequest(
        client=client,
        mcp_url=app.server_url,
        resource=resource or client.parameters.get("resource"),
        scopes=scopes,
    )


async def _discover_server(
    services: Services, target: Target, pinned_issuer: str | None
) -> tuple[_AuthorizationServerMetadata, str, list[str]]:
    """Return the MCP server's authorization server, resource identifier and required scopes."""
    url, probe_error = target.app.server_url, await credentials.probe_server(services, target, None)
    challenge = mcp_auth.parse_challenge(probe_error.challenge if probe_error else None)
    advertised_url, scopes = challenge.get("resource_metadata"), challenge.get("scope", "").split()
    metadata_urls = (
        [advertised_url] if advertised_url else mcp_auth.list_resource_metadata_urls(url)
    )
    resource_metadata = await _fetch_first_metadata(
        services, metadata_urls, _ProtectedResourceMetadata
    )
    if resource_metadata and not mcp_auth.is_within_resource(resource_metadata.resource, url):
        raise OAuthError("The `resource` in the app's OAuth metadata does not match its mcp_url.")
    # Under the revision of March 2025 a server has no such metadata, and is its own issuer.
    issuers = resource_metadata.authorization_servers if resource_metadata else [get_origin(url)]
    if pinned_issuer and not any(
        is_same_issuer(pinned_issuer, listed_issuer) for listed_issuer in issuers
    ):
        raise OAuthError(
            f"The app does not list its OAuth client's issuer. {_CONFIGURE_CLIENT_HINT}"
        )
    issuer = pinned_issuer or issuers[0]
    server = await _fetch_server_metadata(services, issuer)
    if (
        not server
        and not (resource_metadata or advertised_url)
        and probe_error
        and probe_error.unauthorized
    ):
        # That revision also fixes these paths, and obliges the server to support PKCE.
        paths = f"{issuer}/authorize", f"{issuer}/token", f"{issuer}/register"
        server = _AuthorizationServerMetadata(
            issuer, *paths, code_challenge_methods_supported=["S256"]
        )
    if not server:
        raise OAuthError("The app publishes no OAuth authorization server metadata.")
    if not resource_metadata:
        return server, mcp_auth.canonicalize_url(url), scopes
    return server, resource_metadata.resource, scopes or resource_metadata.scopes_supported or []


async def _fetch_server_metadata(
    services: Services, issuer: str
) -> _AuthorizationServerMetadata | None:
    _check_provider_url(services, issuer)
    server = await _fetch_first_metadata(
        services, mcp_auth.list_issuer_metadata_urls(issuer), _AuthorizationServerMetadata
    )
    if server:
        if not is_same_issuer(server.issuer, issuer):
            raise OAuthError("The provider's metadata names another issuer.")
        # Only the browser requests the authorization endpoint, so nothing else checks it.
        _check_provider_url(services, server.authorization_endpoint)
        _check_provider_url(services, server.token_endpoint)
    return server


def _check_provider_url(services: Services, url: str) -> None:
    try:
        services.outbound.check(url)
    except OutboundError as error:
        raise OAuthError(f"An address of the provider is refused. {error.message}") from None


async def _fetch_first_metadata(
    services: Services, urls: list[str], model_type: type[T]
) -> T | None:
    for url in urls:
        response = await oauth.send_request(services, url)
        if response.status == 200 and (metadata := oauth.parse_response(response, model_type)):
            return metadata
    return None


async def _get_or_register_client(
    services: Services,
    target: Target,
    server: _AuthorizationServerMetadata,
    redirect_uri: str,
    scopes: list[str],
) -> OAuthClient:
    """Return a client at `server` that covers `scopes`, registering one if necessary.

    A server may reject a scope that the client was not registered with, so a new scope needs a new
    registration. Installations keep renewing their tokens with the client that got them.
    """
    if server.client_id_metadata_document_supported and (url := get_metadata_url(services)):
        return server.build_client(url, "none")
    store, scope, app_id = services.stores.oauth_clients, target.scope.shared, target.app.id
    existing = await store.find_registered_client(scope, app_id, server.issuer, redirect_uri)
    if existing and existing.token_url == server.token_endpoint:
        if set(scopes) <= set(existing.scopes):
            return server.build_client(existing.client_id, existing.client_auth, registered=True)
        scopes = list(dict.fromkeys([*scopes, *existing.scopes]))[:MAX_SCOPES_PER_INSTALLATION]
    registration = await _register_client(services, server, redirect_uri, scopes)
    auth = registration.token_endpoint_auth_method or server.select_client_auth(
        has_secret=bool(registration.client_secret)
    )
    client = msgspec.structs.replace(
        server.build_client(registration.client_id, auth, registered=True), scopes=scopes
    )
    secret = await services.vault.encrypt_optional(
        scope, client.secret_name(app_id), registration.client_secret
    )
    expires_at = registration.client_secret_expires_at or None  # 0 means never
    await store.save_registration(scope, app_id, redirect_uri, client, secret, expires_at)
    return client


async def _register_client(
    services: Services, server: _AuthorizationServerMetadata, redirect_uri: str, scopes: list[str]
) -> _ClientRegistration:
    if not server.registration_endpoint:
        raise OAuthError(f"The provider does not let clients register. {_CONFIGURE_CLIENT_HINT}")
    base_metadata = build_client_metadata(redirect_uri, server.select_client_auth(has_secret=True))
    # Some servers require `scope` here, and others refuse it but grant the scopes at consent.
    for metadata in (
        [base_metadata | {"scope": " ".join(scopes)}, base_metadata] if scopes else [base_metadata]
    ):
        body, headers = msgspec.json.encode(metadata), {"content-type": "application/json"}
        response = await oauth.send_request(services, server.registration_endpoint, body, headers)
        if response.status < 300 and (
            registration := oauth.parse_response(response, _ClientRegistration)
        ):
            return registration
    raise OAuthError(f"The provider refused to register Zupflow. {_CONFIGURE_CLIENT_HINT}")


def get_metadata_url(services: Services) -> str | None:
    """Return the URL of the client metadata document, which is also the client ID, or None."""
    settings = services.settings
    default_url = (settings.public_url or "").rstrip("/") + METADATA_PATH
    return settings.oauth_client_metadata_url or (
        default_url if default_url.startswith("https://") else None
    )


def build_client_metadata(redirect_uri: str, auth: ClientAuth) -> Json:
    """Return Zupflow's client metadata (RFC 7591) for `redirect_uri` and the method `auth`."""
    return {
        "client_name": "Zupflow",
        "redirect_uris": [redirect_uri],
        "application_type": "native" if _is_loopback(redirect_uri) else "web",
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": auth,
    }


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
