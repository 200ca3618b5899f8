"""Linking a team at a channel provider, and renewing its configuration tokens."""

from zupflow.core.chat.channels import ChannelError
from zupflow.core.chat.provisioning import (
    ChannelTeam,
    EncryptedTokens,
    NewChannelTeam,
    Tokens,
    build_team_secret_name,
)
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import Conflict, UnavailableError, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.services.chat.provisioning import (
    RELINK_HINT,
    load_secret,
    save_with_retry,
    shield_from_cancellation,
    translate_provisioner_errors,
)
from zupflow.services.context import Services


async def link_team(services: Services, caller: Caller, request: NewChannelTeam) -> ChannelTeam:
    """Exchange the refresh token in `request`, and store the team with its new tokens.

    Raises `ValidationError` if the provider rejects the refresh token.
    """
    store = services.stores.channel_teams
    if existing := await store.find_idempotent_result(caller):
        return existing
    with shield_from_cancellation(), translate_provisioner_errors():
        try:
            tokens = await services.provisioner.renew_team_tokens(request.refresh_token.strip())
        except ChannelError as error:
            if error.failure not in ("revoked", "rejected"):
                raise
            hint = "Give the refresh token (xoxe-1-…) of a new configuration token."
            raise ValidationError.from_field("refresh_token", f"{error.message}. {hint}") from None
        encrypted = await _encrypt_tokens(services, caller.scope, request.provider, tokens)
        return await save_with_retry(
            lambda: store.link_team(caller, request, tokens.team_id, encrypted)
        )


async def get_access_token(services: Services, scope: Scope, team: ChannelTeam) -> str:
    """Return the current configuration token of `team`.

    Raises:
        Conflict: It has expired, and the team is revoked.
        UnavailableError: It has expired, and its renewal is pending.
    """
    if team.token_expires_at.timestamp() > services.clock.now():
        return (await _load_tokens(services, scope, team))[1].access_token
    if team.status == "revoked":
        raise Conflict(f"The team's tokens have expired. {RELINK_HINT}", code="team_revoked")
    # Only the holder of the team's job may renew them, and that job is overdue.
    raise UnavailableError("The team's tokens are being renewed. Try again shortly.", retry_after=5)


async def renew_team_tokens(services: Services, scope: Scope, team: ChannelTeam) -> None:
    """Renew and store the tokens of `team`. Only its job's lease holder may call this."""
    store = services.stores.channel_teams
    previous_secret, old_tokens = await _load_tokens(services, scope, team)
    with shield_from_cancellation():
        try:
            tokens = await services.provisioner.renew_team_tokens(old_tokens.refresh_token)
        except ChannelError as error:
            if error.failure != "revoked":
                raise
            return await store.save_renewed_tokens(scope, team.id, previous_secret, None)
        encrypted = await _encrypt_tokens(services, scope, team.provider, tokens)
        return await save_with_retry(
            lambda: store.save_renewed_tokens(scope, team.id, previous_secret, encrypted)
        )


async def _load_tokens(
    services: Services, scope: Scope, team: ChannelTeam
) -> tuple[EncryptedSecret, Tokens]:
    encrypted, text = await load_secret(
        services, scope, build_team_secret_name(team.provider, team.external_id)
    )
    return encrypted, json_codec.decode(text.encode(), Tokens)


async def _encrypt_tokens(
    services: Services, scope: Scope, provider: str, tokens: Tokens
) -> EncryptedTokens:
    name = build_team_secret_name(provider, tokens.team_id)
    return EncryptedTokens(
        await services.vault.encrypt(scope, name, json_codec.encode(tokens)), tokens.seconds
    )
