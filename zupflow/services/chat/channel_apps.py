"""Creating, installing, synchronizing and deleting an agent's app at a channel provider."""

import hmac
from contextlib import suppress

from msgspec.structs import replace

from zupflow.core.chat import provisioning
from zupflow.core.chat.channels import ChannelError
from zupflow.core.chat.connections import (
    BotCredentials,
    ConnectionId,
    build_signing_secret_name,
    build_token_secret_name,
)
from zupflow.core.chat.provisioning import (
    AppCredentials,
    ChannelApp,
    ChannelAppId,
    ChannelTeam,
    Consent,
    EncryptedTokens,
    Manifest,
    NewChannelApp,
    Tokens,
)
from zupflow.core.errors import Conflict, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.records import build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.ports.clock import to_datetime
from zupflow.services.chat import channel_teams
from zupflow.services.chat.provisioning import (
    load_secret,
    save_with_retry,
    shield_from_cancellation,
    translate_provisioner_errors,
)
from zupflow.services.context import Services


class AlreadyInstalledError(ValidationError):
    """The consent link was used by the app's latest install, as after a page reload."""


async def create_channel_app(
    services: Services, caller: Caller, request: NewChannelApp
) -> ChannelApp:
    """Create the app at the provider and store it. It is deleted there if storing fails.

    Raises `Conflict` without a public URL, and the errors of `translate_provisioner_errors`.
    """
    scope, store = caller.scope, services.stores.channel_apps
    if existing := await store.find_idempotent_result(caller):
        return existing
    team = await services.stores.channel_teams.get_team(scope, request.team_id)
    token = await channel_teams.get_access_token(services, scope, team)
    name = await store.validate_new_app(scope, request)
    public_hash = services.connection_cache.generate_public_hash(provisioning.HASH_PREFIX)
    manifest = _build_manifest(services, team, request, name, public_hash)
    with shield_from_cancellation(), translate_provisioner_errors():
        created = await services.provisioner.create_app(token, manifest)
        app = build_record(
            ChannelApp,
            request,
            id=services.ids.generate_id(ChannelAppId),
            name=name,
            external_id=created.app_id,
            client_id=created.client_id,
            public_hash=public_hash,
            created_at=to_datetime(services.clock.now()),
        )
        encrypted = await services.vault.encrypt(
            scope, provisioning.build_app_secret_name(app.id), json_codec.encode(created)
        )
        stored_app = None
        try:
            stored_app = await save_with_retry(
                lambda: store.create_app(caller, request, app, encrypted)
            )
        finally:
            # A concurrent request stored its app first, or the caller lost the role.
            if not stored_app or stored_app.id != app.id:
                with suppress(ChannelError):
                    await services.provisioner.delete_app(token, created.app_id)
        return stored_app


async def delete_channel_app(
    services: Services, caller: Caller, app_id: ChannelAppId, keep_at_provider: bool
) -> None:
    """Delete `app_id`, and delete it at the provider too unless `keep_at_provider` is set."""
    app = await services.stores.channel_apps.get_app(caller.scope, app_id)
    if not keep_at_provider:
        with translate_provisioner_errors():
            team = await services.stores.channel_teams.get_team(caller.scope, app.team_id)
            token = await channel_teams.get_access_token(services, caller.scope, team)
            await services.provisioner.delete_app(token, app.external_id)
    await services.stores.channel_apps.delete_app(caller, app_id, uninstalled=not keep_at_provider)


async def request_consent(services: Services, caller: Caller, app_id: ChannelAppId) -> Consent:
    """Return the expiring URL at which a user of the team installs `app_id`."""
    redirect_url = _build_public_url(services, provisioning.CALLBACK_PATH)
    app = await services.stores.channel_apps.request_consent(caller, app_id)
    team = await services.stores.channel_teams.get_team(caller.scope, app.team_id)
    credentials = await _load_credentials(services, caller.scope, app)
    expires_at = int(services.clock.now()) + provisioning.CONSENT_SECONDS
    state = _build_consent_state(services, app, str(expires_at))
    with translate_provisioner_errors():
        url = services.provisioner.consent_url(credentials, team.external_id, redirect_url, state)
    return Consent(url, to_datetime(expires_at))


async def install_channel_app(services: Services, state: str, code: str) -> ChannelApp:
    """Exchange the consent's `code` for tokens, and create or update the app's connection.

    `state` identifies the app, and any installation of that app invalidates it. Raises
    `ValidationError` if `state` is invalid or the tokens belong to another team.
    """
    scope, app = await _verify_consent_state(services, state)
    team = await services.stores.channel_teams.get_team(scope, app.team_id)
    credentials, vault = await _load_credentials(services, scope, app), services.vault
    redirect_url = _build_public_url(services, provisioning.CALLBACK_PATH)
    connection_id = ConnectionId(app.connection_id or services.ids.generate_id(ConnectionId))
    with shield_from_cancellation(), translate_provisioner_errors():
        tokens = await services.provisioner.install(credentials, code, redirect_url)
        if tokens.team_id != team.external_id:
            raise ValidationError(
                f"This app is for the team {team.name}. Choose that team and try again."
            )
        access = BotCredentials(
            bot=tokens.bot or await services.channels[team.provider].identify(tokens.access_token),
            token=await vault.encrypt(
                scope, build_token_secret_name(connection_id), tokens.access_token
            ),
            secret=await vault.encrypt(
                scope, build_signing_secret_name(connection_id), credentials.signing_secret
            ),
        )
        encrypted_tokens = await _encrypt_refresh_token(services, scope, app, tokens)
        return await services.stores.channel_apps.install_app(
            Caller(scope), app.id, app, connection_id, access, encrypted_tokens
        )


def is_awaiting_install(services: Services, public_hash: str) -> bool:
    """Return whether `public_hash`, which has no connection, was issued here for an app."""
    return public_hash.startswith(
        provisioning.HASH_PREFIX
    ) and services.connection_cache.is_authentic_hash(public_hash)


async def sync_manifest(services: Services, scope: Scope, app: ChannelApp) -> None:
    """Send the manifest of `app`. Only its job's lease holder calls this, which orders updates."""
    team = await services.stores.channel_teams.get_team(scope, app.team_id)
    manifest = _build_manifest(services, team, app, app.name, app.public_hash)
    token = await channel_teams.get_access_token(services, scope, team)
    needs_consent = await services.provisioner.update_app(token, app.external_id, manifest)
    await services.stores.channel_apps.record_sync(scope, app, needs_consent)


async def renew_bot_tokens(services: Services, scope: Scope, app: ChannelApp) -> None:
    """Renew and store the bot tokens of `app`. Only its job's lease holder may call this."""
    assert app.connection_id
    store, credentials = services.stores.channel_apps, await _load_credentials(services, scope, app)
    previous_secret, refresh_token = await load_secret(
        services, scope, provisioning.build_refresh_secret_name(app.id)
    )
    with shield_from_cancellation():
        try:
            tokens = await services.provisioner.renew_bot_tokens(credentials, refresh_token)
        except ChannelError as error:
            if error.failure != "revoked":
                raise
            return await store.record_renewal_rejection(scope, app.id, previous_secret)
        token = await services.vault.encrypt(
            scope, build_token_secret_name(app.connection_id), tokens.access_token
        )
        encrypted_tokens = await _encrypt_refresh_token(services, scope, app, tokens)
        return await save_with_retry(
            lambda: store.save_renewed_tokens(
                scope, app.id, previous_secret, token, encrypted_tokens
            )
        )


def _build_consent_state(services: Services, app: ChannelApp, expires_at: str) -> str:
    signature = services.vault.compute_digest(
        "consent", f"{app.id}.{expires_at}.{app.installs}".encode()
    )
    return f"{app.id}.{expires_at}.{signature}"


async def _verify_consent_state(services: Services, state: str) -> tuple[Scope, ChannelApp]:
    app_id, expires_at, *_ = f"{state}.".split(".")
    scope_and_app = await services.stores.channel_apps.locate_app(app_id)
    if scope_and_app and scope_and_app[1].status == "installed":
        before_install = replace(scope_and_app[1], installs=scope_and_app[1].installs - 1)
        if hmac.compare_digest(
            state.encode(), _build_consent_state(services, before_install, expires_at).encode()
        ):
            raise AlreadyInstalledError(
                f"{scope_and_app[1].name} is installed. This link has been used."
            )
    if not (
        scope_and_app
        and hmac.compare_digest(
            state.encode(), _build_consent_state(services, scope_and_app[1], expires_at).encode()
        )
        and int(expires_at) > services.clock.now()
    ):
        raise ValidationError("This link has expired or has been used. Ask for a new one.")
    return scope_and_app


def _build_manifest(
    services: Services,
    team: ChannelTeam,
    app: ChannelApp | NewChannelApp,
    name: str,
    public_hash: str,
) -> Manifest:
    return Manifest(
        name=name.strip(),
        description=app.description,
        request_url=_build_public_url(services, f"/webhook/{team.provider}/{public_hash}"),
        redirect_url=_build_public_url(services, provisioning.CALLBACK_PATH),
        token_rotation=app.token_rotation,
    )


def _build_public_url(services: Services, path: str) -> str:
    if not services.settings.public_url:
        raise Conflict("Set ZUPFLOW_PUBLIC_URL, so that the provider can reach this server.")
    return services.settings.public_url.rstrip("/") + path


async def _load_credentials(services: Services, scope: Scope, app: ChannelApp) -> AppCredentials:
    _, text = await load_secret(services, scope, provisioning.build_app_secret_name(app.id))
    return json_codec.decode(text.encode(), AppCredentials)


async def _encrypt_refresh_token(
    services: Services, scope: Scope, app: ChannelApp, tokens: Tokens
) -> EncryptedTokens:
    name = provisioning.build_refresh_secret_name(app.id)
    encrypted = await services.vault.encrypt_optional(scope, name, tokens.refresh_token or None)
    return EncryptedTokens(encrypted, tokens.seconds)
