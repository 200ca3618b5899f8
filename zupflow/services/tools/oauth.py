"""Requests to an app's authorization server, and the classification of their failures."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from zupflow.core import oauth
from zupflow.core.errors import ZupflowError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AppId
from zupflow.core.retry_after import is_transient_status
from zupflow.core.scope import Scope
from zupflow.core.tools.connect import MAX_SCOPES_PER_INSTALLATION, OAuthClient, OAuthTokens
from zupflow.ports.outbound import Credential, OutboundError, Request, Response
from zupflow.services.context import Services

T = TypeVar("T")
OAuthFailureKind = Literal["transient", "setup", "client", "grant"]

_RENEWAL_MARGIN_SECONDS = 60
_RETRYABLE_ERROR_CODES = ("server_error", "temporarily_unavailable", "slow_down")
_CLIENT_ERROR_CODES = ("invalid_client", "unauthorized_client")
_ERROR_CODE_PATTERN = re.compile("[a-z]+(_[a-z]+){0,4}")


class OAuthError(ZupflowError):
    """A failed OAuth request.

    `failure_kind` is `transient` if a retry can succeed. Otherwise it names what is invalid: the
    `setup`, the OAuth `client`, or this `grant`.
    """

    status, code = 502, "oauth_failed"

    def __init__(self, message: str, failure_kind: OAuthFailureKind = "setup") -> None:
        super().__init__(message)
        self.failure_kind = failure_kind


class _OAuthTokenResponse(Struct):
    access_token: (
        Annotated[
            str,
            Meta(
                pattern=json_codec.register_pattern(
                    r"^[!-~]*$(?!\n)", "It is not printable ASCII."
                ),
                max_length=16_000,
            ),
        ]
        | None
    ) = None
    token_type: str | None = None
    refresh_token: str | None = None
    expires_in: float | None = None
    scope: str | list[str] | None = None
    error: str | None = None


async def send_request(
    services: Services,
    url: str,
    body: bytes = b"",
    headers: Mapping[str, str] | None = None,
    credential: Credential | None = None,
) -> Response:
    """POST `body` to `url`, or GET it if `body` is empty, and return the response.

    Raises `OAuthError` for a network failure, or for status 408, 429 or 5xx.
    """
    request = Request(
        "POST" if body else "GET",
        url,
        {"accept": "application/json", **(headers or {})},
        body,
        credential,
        timeout=oauth.RESPONSE_TIMEOUT_SECONDS,
        max_bytes=oauth.MAX_RESPONSE_BYTES,
        repeatable=not body,
    )
    try:
        response = await services.outbound.send(request)
    except OutboundError as error:
        failure_kind: OAuthFailureKind = "setup" if error.failure == "refused" else "transient"
        raise OAuthError(f"The provider is unreachable. {error.message}", failure_kind) from None
    if is_transient_status(response.status):
        raise OAuthError(f"The provider answered {response.status}. Try again later.", "transient")
    return response


def parse_response(response: Response, model_type: type[T]) -> T | None:
    """Return the JSON body of `response` as `model_type`, or None if it does not match."""
    try:
        return msgspec.json.decode(response.body, type=model_type, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


async def get_tokens(
    services: Services,
    scope: Scope,
    app_id: AppId,
    client: OAuthClient,
    resource: str | None,
    grant: Mapping[str, str],
) -> tuple[OAuthTokens, list[str]]:
    """Exchange `grant`, a code or a refresh token, at the token endpoint of `client`.

    Returns:
        The tokens, and the granted scopes if the provider lists them.

    Raises:
        OAuthError: No bearer token was issued. A rejected registered client is also deleted.
    """
    secret = await services.vault.read_secret(scope.shared, client.secret_name(app_id))
    fields = {**grant, "resource": resource} if resource else grant
    requested_at = services.clock.now()
    response = await _request_tokens(services, client, secret, fields)
    token_response = parse_response(response, _OAuthTokenResponse) or _OAuthTokenResponse()
    # Some providers report failure with a 200.
    if response.status >= 300 or not token_response.access_token:
        failure = _build_token_error(response.status, token_response.error)
        if failure.failure_kind == "client" and client.registered:
            await services.stores.oauth_clients.delete_registration(scope, app_id, client)
        raise failure
    if (token_response.token_type or "").lower() in ("dpop", "mac", "n_a"):
        raise OAuthError("The provider gave a token that is not a bearer token.")
    lifetime_seconds = (
        token_response.expires_in
        if token_response.expires_in and 0 < token_response.expires_in < 1e10
        else None
    )
    tokens = OAuthTokens(
        client=client,
        resource=resource,
        access_token=token_response.access_token,
        # If the provider sends no new refresh token, the old one remains valid.
        refresh_token=token_response.refresh_token or grant.get("refresh_token"),
        expires_at=lifetime_seconds and requested_at + lifetime_seconds,
        renew_at=lifetime_seconds
        and requested_at + lifetime_seconds - min(_RENEWAL_MARGIN_SECONDS, lifetime_seconds / 4),
    )
    scopes = (
        token_response.scope.split()
        if isinstance(token_response.scope, str)
        else token_response.scope or []
    )
    return tokens, scopes[:MAX_SCOPES_PER_INSTALLATION]


async def _request_tokens(
    services: Services, client: OAuthClient, secret: str | None, fields: Mapping[str, str]
) -> Response:
    """Send a token request, with `client_id` in the body if the server needs it.

    With Basic authentication, the `mcp` 1.x server requires `client_id` in the body, and Okta
    rejects it. A registered client always sends it, and a configured one only after a 401.
    """
    if client.registered:
        fields = {**fields, "client_id": client.client_id}
    body, basic_credentials = oauth.build_token_request(
        fields, client.client_id, secret, client.client_auth
    )
    credential = Credential(basic_credentials, prefix="Basic ") if basic_credentials else None
    response = await send_request(services, client.token_url, body, oauth.FORM_HEADERS, credential)
    if response.status == 401 and basic_credentials and "client_id" not in fields:
        fields = {**fields, "client_id": client.client_id}
        retry_response = await _request_tokens(services, client, secret, fields)
        return retry_response if retry_response.status < 300 else response
    return response


def format_error_code(error: str | None) -> str:
    """Return " (`error`)" if it looks like an error code, or else "", since it may be a secret."""
    return (
        f" ({error})" if error and len(error) < 40 and _ERROR_CODE_PATTERN.fullmatch(error) else ""
    )


def _build_token_error(status: int, error: str | None) -> OAuthError:
    if error in _CLIENT_ERROR_CODES or (status == 401 and not error):
        return OAuthError(
            f"The provider refused the OAuth client{format_error_code(error)}.", "client"
        )
    if not error or error in _RETRYABLE_ERROR_CODES:
        return OAuthError(f"The provider answered {status} and gave no token.", "transient")
    return OAuthError(f"The provider refused the authorization{format_error_code(error)}.", "grant")
