"""Creating Connect links, and completing them with a token or an OAuth consent."""

import hmac
import secrets
from collections.abc import Mapping
from contextlib import suppress

import msgspec
import trio

from zupflow.core import oauth as code_flow
from zupflow.core.errors import ValidationError, ZupflowError
from zupflow.core.formats import json_codec
from zupflow.core.ids import InstallationId
from zupflow.core.records import Token, build_record
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools.apps import Target
from zupflow.core.tools.connect import (
    ConnectLink,
    ConnectLinkId,
    ConnectPageState,
    CreatedConnectLink,
    InstallationChangedError,
    NewConnectLink,
    OAuthConsentRequest,
    OAuthTokens,
)
from zupflow.services.context import Services
from zupflow.services.tools import credentials, oauth, oauth_clients

CALLBACK_PATH = "/connect/callback"


class AppUnreachableError(ZupflowError):
    """The app's server neither accepted nor rejected a token."""

    status, code = 502, "app_unreachable"


async def create_link(
    services: Services, caller: Caller, request: NewConnectLink, base_url: str
) -> CreatedConnectLink:
    """Create a link and return it with its URL under `base_url`, which a replay omits.

    Raises `ValidationError` if the app uses `oauth2` and has no OAuth client.
    """
    stores = services.stores
    app = await stores.apps.get_app(caller.scope, request.app_id) if request.app_id else None
    if (
        app
        and app.auth == "oauth2"
        and not await stores.oauth_clients.find_configured_client(caller.scope, app.id)
    ):
        raise ValidationError.from_field(
            "app_id", "First give this app a client, at its /oauth-client."
        )
    link_id, token = services.ids.generate_id(ConnectLinkId), secrets.token_hex(24)
    digest = services.vault.compute_digest("connect link", token.encode())
    link = await stores.connect.create_link(
        caller, link_id, request, digest, base_url + CALLBACK_PATH
    )
    url = f"{base_url}/connect/{token}" if link.id == link_id else None
    return build_record(CreatedConnectLink, link, url=url)


async def load_page_state(services: Services, token: str) -> ConnectPageState:
    """Return the state of the Connect page whose URL has `token`."""
    digest = services.vault.compute_digest("connect link", token.encode())
    return await services.stores.connect.get_page_state(digest)


async def complete_with_token(
    services: Services, page_state: ConnectPageState, pasted_token: str, browser_cookie: str
) -> ConnectLink:
    """Complete the link with `pasted_token`, which is ignored if the app has no auth.

    The link stays open after either error.

    Raises:
        ValidationError: The token is malformed, or the app's server rejects it.
        AppUnreachableError: The app's server could not verify it.
    """
    token = None
    if page_state.app.auth != "none":
        token = _parse_pasted_token(pasted_token)
        await services.stores.connect.record_attempt(page_state.scope, page_state.link.id)
        probe_error = await credentials.probe_server(
            services, await _resolve_target(services, page_state), token
        )
        if probe_error and probe_error.unauthorized:
            raise ValidationError(
                f"{page_state.app.name} did not accept that token. Check it and try again."
            )
        if probe_error:
            raise AppUnreachableError(
                f"{page_state.app.name} is not responding, so the token could not be checked. "
                "It was not saved. Try again in a few minutes."
            )
    return await _complete_link(
        services, page_state, page_state.app.server_url, token, [], browser_cookie
    )


async def cancel_link(
    services: Services, page_state: ConnectPageState, browser_cookie: str
) -> ConnectLink:
    """Cancel the link for `browser_cookie` and return it. Raises `LinkGone` if it is closed."""
    await services.stores.connect.cancel_link(
        page_state.scope, page_state.link.id, _hash_browser(services, browser_cookie)
    )
    return msgspec.structs.replace(page_state.link, status="cancelled")


async def is_repeated_request(
    services: Services, page_state: ConnectPageState, browser_cookie: str, pasted_token: str | None
) -> bool:
    """Return whether `browser_cookie` closed this link, and that outcome still holds.

    `pasted_token` is the token in the request, if any. One that differs from the stored token was
    not saved, so its sender must not be told that it is connected.
    """
    if page_state.browser_digest != _hash_browser(services, browser_cookie):
        return False
    if page_state.link.status != "completed" or not page_state.installation:
        return page_state.link.status == "cancelled" and pasted_token is None
    if page_state.installation.status == "reconnect_required":
        return False
    if pasted_token is None:
        return True
    stored_token = (
        await services.vault.read_secret(page_state.scope, page_state.installation.id) or ""
    )
    with suppress(ValidationError):
        return hmac.compare_digest(
            stored_token.encode(), _parse_pasted_token(pasted_token).encode()
        )
    return False


async def begin_consent(
    services: Services, page_state: ConnectPageState, browser_cookie: str
) -> str:
    """Store a pending consent that is bound to `browser_cookie`, and return its URL."""
    link, store = page_state.link, services.stores.connect
    await store.record_attempt(page_state.scope, link.id)
    target = await _resolve_target(services, page_state)
    consent = await oauth_clients.build_consent(services, target, link.redirect_uri)
    state, client = secrets.token_hex(24), consent.client
    digest, verifier = _derive_consent_secrets(services, state, browser_cookie)
    await store.save_pending_consent(page_state.scope, link.id, digest, consent)
    fields = code_flow.build_authorization_request(
        client.client_id, link.redirect_uri, state, verifier
    )
    optional_parameters = {"scope": " ".join(consent.scopes), "resource": consent.resource}
    provided_parameters = {name: value for name, value in optional_parameters.items() if value}
    return code_flow.add_query_parameters(
        client.authorization_url, client.parameters | fields | provided_parameters
    )


async def finish_consent(
    services: Services, callback_query: Mapping[str, str], browser_cookie: str
) -> tuple[ConnectPageState, ConnectLink | ZupflowError]:
    """Return the consent's page state, with the completed link or the error that left it open.

    `callback_query` is the query of the provider's redirect. A repeated request gets
    the first one's error, or raises `ConsentInProgressError` or `LinkGone`. An unknown `state`
    raises `ValidationError`.
    """
    store, digest = (
        services.stores.connect,
        _derive_consent_secrets(services, callback_query.get("state", ""), browser_cookie)[0],
    )
    # A reload cancels the request, and the authorization code can be exchanged only once.
    with trio.CancelScope(shield=True):
        if claimed_consent := await store.consume_consent(digest):
            page_state, consent = claimed_consent
            try:
                return page_state, await _exchange_code(
                    services, page_state, consent, callback_query, browser_cookie
                )
            except ZupflowError as error:
                await store.record_consent_error(
                    page_state.scope, page_state.link.id, digest, error.message
                )
                return page_state, error
    if failure := await store.check_consumed_consent(digest):
        return failure[0], ValidationError(failure[1])
    raise ValidationError(
        "This sign-in has ended, or was begun in another browser. Open your link again."
    )


async def _exchange_code(
    services: Services,
    page_state: ConnectPageState,
    consent: OAuthConsentRequest,
    callback_query: Mapping[str, str],
    browser_cookie: str,
) -> ConnectLink:
    client, issuer = consent.client, callback_query.get("iss")
    if client.issuer and issuer != client.issuer and (issuer is not None or client.sends_iss):
        raise ValidationError("The answer did not come from the provider that was asked.")
    if "error" in callback_query or not callback_query.get("code"):
        raise ValidationError(
            f"Access was not granted{oauth.format_error_code(callback_query.get('error'))}."
        )
    verifier = _derive_consent_secrets(services, callback_query["state"], browser_cookie)[1]
    grant = code_flow.build_code_grant(
        callback_query["code"], page_state.link.redirect_uri, verifier
    )
    tokens, granted_scopes = await oauth.get_tokens(
        services, page_state.scope, page_state.app.id, client, consent.resource, grant
    )
    scopes = [json_codec.sanitize_text(scope) for scope in granted_scopes or consent.scopes]
    return await _complete_link(
        services, page_state, consent.mcp_url, tokens, scopes, browser_cookie
    )


async def _complete_link(
    services: Services,
    page_state: ConnectPageState,
    mcp_url: str,
    credential: OAuthTokens | str | None,
    scopes: list[str],
    browser_cookie: str,
) -> ConnectLink:
    scope, link, digest = page_state.scope, page_state.link, _hash_browser(services, browser_cookie)

    async def commit_installation(installation_id: InstallationId) -> ConnectLink:
        if isinstance(credential, OAuthTokens):
            encrypted = await credentials.encrypt_tokens(
                services, scope, installation_id, credential
            )
        elif credential:
            encrypted = await services.vault.encrypt(scope, installation_id, credential)
        else:
            encrypted = None
        store = services.stores.connect
        await store.complete_link(
            scope, link.id, mcp_url, installation_id, encrypted, scopes, digest
        )
        return msgspec.structs.replace(link, status="completed", installation_id=installation_id)

    try:
        return await commit_installation(
            link.installation_id or services.ids.generate_id(InstallationId)
        )
    except InstallationChangedError as error:  # Another link was completed in the meantime.
        return await commit_installation(error.installation_id)


def _hash_browser(services: Services, browser_cookie: str) -> str:
    return services.vault.compute_digest("connect browser", browser_cookie.encode())


def _parse_pasted_token(pasted_token: str) -> str:
    """Return `pasted_token` without a leading `Bearer` or surrounding whitespace."""
    words = pasted_token.split(maxsplit=1)
    token = (words[1] if len(words) == 2 and words[0].lower() == "bearer" else pasted_token).strip()
    try:
        return str(msgspec.convert(token, Token))
    except msgspec.ValidationError:
        raise ValidationError("Paste the whole token, on one line and with nothing else.") from None


def _derive_consent_secrets(services: Services, state: str, browser_cookie: str) -> tuple[str, str]:
    """Return a pending consent's lookup digest, and its PKCE verifier, which is never stored."""
    digest_input = f"{state}\n{browser_cookie}".encode()
    return services.vault.compute_digest("consent", digest_input), services.vault.compute_digest(
        "consent verifier", digest_input
    )


async def _resolve_target(services: Services, page_state: ConnectPageState) -> Target:
    if page_state.link.installation_id:
        return await services.stores.installations.get_target(
            page_state.scope, page_state.link.installation_id
        )
    return credentials.build_probe_target(page_state.scope, page_state.app)
