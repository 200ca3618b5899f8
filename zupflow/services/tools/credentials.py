"""Loading, renewing and probing the credential with which an installation calls its server."""

import math
from datetime import UTC, datetime

import msgspec
import trio
from msgspec import Struct

from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.formats import json_codec
from zupflow.core.ids import InstallationId, LeaseToken
from zupflow.core.scope import Scope
from zupflow.core.tools.apps import App, Installation, Target
from zupflow.core.tools.connect import OAuthTokens, build_tokens_secret_name
from zupflow.ports.tools import ToolServerError
from zupflow.services.context import Services
from zupflow.services.outages import retry_during_outage
from zupflow.services.tools import oauth

_RENEWAL_LEASE_SECONDS = 60  # longer than a renewal request plus the attempts to store it
_POLL_SECONDS = 0.25
_STORE_TIMEOUT_SECONDS = 30
_RETRY_SECONDS = 10
_PROBE_TIMEOUT_SECONDS = 15


class BearerCredential(Struct, frozen=True):
    token: str | None
    valid_until: float = math.inf

    def __repr__(self) -> str:
        return "BearerCredential(...)"


async def get_bearer(
    services: Services, target: Target, rejected_bearer: BearerCredential | None
) -> BearerCredential:
    """Return a valid credential for `target` that differs from `rejected_bearer`.

    Do not cancel this call: an interrupted renewal loses the only refresh token. Raises
    `ToolServerError` if there is no such credential, or its renewal fails.
    """
    stored = await _load_tokens(services, target) if target.app.uses_oauth else None
    if stored:
        return await _get_oauth_bearer(services, target, stored[1], rejected_bearer)
    bearer = BearerCredential(
        await services.vault.read_secret(target.scope, target.installation.id)
    )
    if bearer == rejected_bearer or (target.app.uses_oauth and not bearer.token):
        raise build_rejected_credential_error(target)
    return bearer


def build_rejected_credential_error(target: Target) -> ToolServerError:
    """Return the permanent error for a credential that the server of `target` rejected."""
    reason = f"{target.app.name} refused the credential. Reconnect the installation."
    return ToolServerError(reason, transient=False, unauthorized=True)


async def encrypt_tokens(
    services: Services, scope: Scope, installation_id: str, tokens: OAuthTokens
) -> EncryptedSecret:
    """Encrypt `tokens` as the OAuth secret of `installation_id`."""
    return await services.vault.encrypt(
        scope, build_tokens_secret_name(installation_id), json_codec.encode(tokens)
    )


async def _load_tokens(
    services: Services, target: Target
) -> tuple[EncryptedSecret, OAuthTokens] | None:
    encrypted = await services.stores.secrets.find_secret(
        target.scope, build_tokens_secret_name(target.installation.id)
    )
    if not encrypted:
        return None
    return encrypted, msgspec.json.decode(await services.vault.decrypt(encrypted), type=OAuthTokens)


async def _get_oauth_bearer(
    services: Services,
    target: Target,
    tokens: OAuthTokens,
    rejected_bearer: BearerCredential | None,
) -> BearerCredential:
    is_unusable = not tokens.access_token or (
        rejected_bearer and rejected_bearer.token == tokens.access_token
    )
    if not is_unusable and _build_bearer(tokens).valid_until > services.clock.now():
        return _build_bearer(tokens)
    if not tokens.refresh_token:
        raise build_rejected_credential_error(target)
    try:
        return await _renew_under_lease(services, target, tokens)
    except oauth.OAuthError as error:
        now, expires_at = services.clock.now(), tokens.expires_at or 0
        # Renewal starts early, so the token may still be valid.
        if not is_unusable and now < expires_at:
            return BearerCredential(tokens.access_token, min(expires_at, now + _RETRY_SECONDS))
        reason = f"The credential for {target.app.name} could not be renewed. {error.message}"
        raise ToolServerError(reason, transient=error.failure_kind == "transient") from None


def _build_bearer(tokens: OAuthTokens) -> BearerCredential:
    """A token without a refresh token is used until the server rejects it."""
    return BearerCredential(
        tokens.access_token, (tokens.refresh_token and tokens.renew_at) or math.inf
    )


async def _renew_under_lease(
    services: Services, target: Target, observed_tokens: OAuthTokens
) -> BearerCredential:
    store, scope, installation = services.stores.installations, target.scope, target.installation
    lease = services.ids.generate_id(LeaseToken)
    for _ in range(int(1.5 * _RENEWAL_LEASE_SECONDS / _POLL_SECONDS)):
        if await store.claim_renewal(scope, installation.id, lease, _RENEWAL_LEASE_SECONDS):
            break
        await trio.sleep(_POLL_SECONDS)
    else:
        raise oauth.OAuthError("Timed out waiting for another node's renewal.", "transient")
    try:
        stored = await _load_tokens(services, target)
        if stored and stored[1] == observed_tokens:
            await _renew_tokens(services, target, *stored)
            stored = await _load_tokens(services, target)
    finally:
        await store.release_renewal(scope, installation.id, lease)
    # Use the stored tokens, whether this node, another node or a reconnection wrote them.
    if not stored:
        return await get_bearer(services, target, None)
    if not stored[1].access_token:
        raise build_rejected_credential_error(target)
    return _build_bearer(stored[1])


async def _renew_tokens(
    services: Services, target: Target, encrypted: EncryptedSecret, old_tokens: OAuthTokens
) -> None:
    scope, grant = target.scope, {"grant_type": "refresh_token"}
    grant["refresh_token"] = old_tokens.refresh_token or ""
    try:
        new_tokens, _ = await oauth.get_tokens(
            services, scope, target.app.id, old_tokens.client, old_tokens.resource, grant
        )
    except oauth.OAuthError as error:
        # A configured client's secret can be corrected, and then the tokens work again.
        if error.failure_kind != "grant" and not (
            error.failure_kind == "client" and old_tokens.client.registered
        ):
            raise
        new_tokens = OAuthTokens(
            client=old_tokens.client, resource=old_tokens.resource, access_token=None
        )
    encrypted_new_tokens = await encrypt_tokens(services, scope, target.installation.id, new_tokens)
    store = services.stores.installations
    await retry_during_outage(
        lambda: store.save_renewed_credential(scope, encrypted, encrypted_new_tokens),
        timeout_seconds=_STORE_TIMEOUT_SECONDS,
    )


def build_probe_target(scope: Scope, app: App) -> Target:
    """Return a target for `app` with a placeholder installation, for use before one exists."""
    placeholder = Installation(
        id=InstallationId(""),
        app_id=app.id,
        workspace_id=None,
        name=app.name,
        created_at=datetime.fromtimestamp(0, UTC),
    )
    return Target(scope, app, placeholder)


async def probe_server(
    services: Services, target: Target, token: str | None
) -> ToolServerError | None:
    """List the tools of `target` with `token`, and return the error, or None on success."""
    if not target.app.mcp_url:
        return None  # A REST API has no request that is known to be free of side effects.
    session = services.tools.session(target)
    with trio.move_on_after(_PROBE_TIMEOUT_SECONDS):
        try:
            await session.open(token)
            await session.list_tools(token)
            return None
        except ToolServerError as error:
            return error
        finally:
            await session.close(token)
    return ToolServerError(f"The server did not respond within {_PROBE_TIMEOUT_SECONDS} seconds.")
