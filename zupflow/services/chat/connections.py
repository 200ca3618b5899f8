"""Creating, updating and deleting connections, and storing their providers' deliveries."""

import secrets
from collections.abc import Sequence
from contextlib import suppress

import trio

from zupflow.core.chat import routing
from zupflow.core.chat.channels import (
    AuthorChanged,
    Bot,
    ChannelError,
    DeliveryReport,
    InboundDelivery,
    InboxDelivery,
    Migrated,
    Reaction,
    Revoked,
    Unsupported,
)
from zupflow.core.chat.connections import (
    BotCredentials,
    Connection,
    ConnectionChange,
    ConnectionId,
    NewConnection,
    build_signing_secret_name,
    build_token_secret_name,
)
from zupflow.core.chat.providers import (
    ChannelProviderSpec,
    Credentials,
    get_provider_spec,
    pack_credentials,
)
from zupflow.core.checks import NewConnectionCheck
from zupflow.core.errors import ValidationError, ZupflowError
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.ports.channels import ChannelProvider
from zupflow.services.chat import providers
from zupflow.services.chat.connection_cache import ResolvedConnection
from zupflow.services.context import Services

_REMOVE_WEBHOOK_TIMEOUT_SECONDS = 5
_IDENTIFY_TIMEOUT_SECONDS, _RETRY_DELAY_SECONDS = 5, 0.5


class ChannelProviderUnavailableError(ZupflowError):
    status, code = 502, "provider_unavailable"


async def create_connection(
    services: Services, caller: Caller, request: NewConnection
) -> Connection:
    """Verify the credentials in `request` with the provider, and store the new connection.

    Raises:
        ValidationError: The provider is unknown, or a credential is missing, unknown or rejected.
        ChannelProviderUnavailableError: The provider could not verify the credentials in time.
    """
    connection_id = services.ids.generate_id(ConnectionId)
    access = await _verify_new_credentials(services, caller.scope, connection_id, request)
    public_hash = services.connection_cache.generate_public_hash()
    return await services.stores.connections.create_connection(
        caller, connection_id, request, access, public_hash
    )


async def update_connection(
    services: Services, caller: Caller, connection_id: ConnectionId, change: ConnectionChange
) -> Connection:
    """Apply `change`. Omitted credentials keep their values. Raises as `create_connection` does."""
    access = None
    if change.credentials is not None:
        access = await _verify_changed_credentials(
            services, caller.scope, connection_id, change.credentials
        )
    return await services.stores.connections.update_connection(
        caller, connection_id, change, access
    )


async def check_new_credentials(
    services: Services, scope: Scope, request: NewConnectionCheck
) -> None:
    """Raise what `create_connection` would raise for the credentials in `request`."""
    connection_id = services.ids.generate_id(ConnectionId)
    access = await _verify_new_credentials(services, scope, connection_id, request)
    await services.stores.connections.require_unused_bot(connection_id, access)


async def check_changed_credentials(
    services: Services, scope: Scope, connection_id: ConnectionId, credentials: Credentials
) -> None:
    """Raise what `update_connection` would raise for `credentials`."""
    access = await _verify_changed_credentials(services, scope, connection_id, credentials)
    await services.stores.connections.require_unused_bot(connection_id, access)


async def load_credentials(services: Services, scope: Scope, connection_id: str) -> dict[str, str]:
    """Return a connection's credentials by name. Empty if it or its provider does not exist."""
    resolved = await services.connection_cache.get(scope, connection_id, bypass_cache=True)
    if not resolved or (name := resolved.connection.provider) not in services.channels:
        return {}
    spec = providers.build_provider_spec(name, services.channels[name])
    return spec.unpack_credentials(resolved.token, resolved.secret)


async def delete_connection(
    services: Services, caller: Caller, connection_id: ConnectionId
) -> None:
    """Delete `connection_id`, then try to remove the webhook that Zupflow registered for it."""
    resolved = await services.connection_cache.get(caller.scope, connection_id)
    await services.stores.connections.delete_connection(caller, connection_id)
    provider = services.channels.get(resolved.connection.provider) if resolved else None
    if resolved and provider and not provider.issues_secret:
        with (
            suppress(ChannelError, Unsupported),
            trio.move_on_after(_REMOVE_WEBHOOK_TIMEOUT_SECONDS),
        ):
            await provider.remove_webhook(resolved.token)


async def receive_deliveries(
    services: Services, resolved: ResolvedConnection, deliveries: Sequence[InboundDelivery]
) -> None:
    """Store `deliveries`. When this returns, they are durable and may be acknowledged."""
    connection = resolved.connection
    for delivery in deliveries:
        if isinstance(delivery, Migrated):
            await services.stores.inbox.move_conversation(
                resolved.scope, connection.id, delivery.chat_id, delivery.new_chat_id
            )
    # The bot's own posts come back as messages, and are in the transcript already.
    inbox_deliveries = [
        delivery
        for delivery in deliveries
        if isinstance(delivery, InboxDelivery)
        and (
            isinstance(delivery, AuthorChanged)
            or not routing.is_own_bot(connection, delivery.author)
        )
    ]
    limits = services.channels[connection.provider].limits
    if limits.reports_delivery and (
        reports := [delivery for delivery in deliveries if isinstance(delivery, DeliveryReport)]
    ):
        await services.stores.outgoing.apply_reports(resolved.scope, connection.id, reports, limits)
    if inbox_deliveries:
        await services.stores.inbox.accept_deliveries(
            resolved.scope, connection.id, inbox_deliveries, limits
        )
    for delivery in deliveries:
        if isinstance(delivery, Reaction):
            await services.stores.feedback.save_reaction(resolved.scope, connection.id, delivery)
    if any(isinstance(delivery, Revoked) for delivery in deliveries):
        await mark_revoked(
            services, resolved, "The app was uninstalled, or its token was withdrawn."
        )


async def mark_revoked(services: Services, resolved: ResolvedConnection, error: str) -> None:
    """Mark the connection as revoked with `error`, unless its token has been replaced since."""
    current = await services.connection_cache.get(
        resolved.scope, resolved.connection.id, bypass_cache=True
    )
    if current and current.token == resolved.token:
        await services.stores.connections.mark_revoked(
            resolved.scope, resolved.connection.id, error
        )


async def _verify_new_credentials(
    services: Services,
    scope: Scope,
    connection_id: ConnectionId,
    request: NewConnection | NewConnectionCheck,
) -> BotCredentials:
    spec = get_provider_spec(providers.list_provider_specs(services.channels), request.provider)
    provided = spec.parse_credentials(request.credentials or {}, require_all=True)
    return await _build_bot_credentials(services, scope, connection_id, spec, provided)


async def _verify_changed_credentials(
    services: Services, scope: Scope, connection_id: ConnectionId, credentials: Credentials
) -> BotCredentials:
    current = await services.stores.connections.get_connection(scope, connection_id)
    spec = get_provider_spec(providers.list_provider_specs(services.channels), current.provider)
    provided = spec.parse_credentials(credentials, require_all=False)
    return await _build_bot_credentials(services, scope, connection_id, spec, provided, current.bot)


async def _build_bot_credentials(
    services: Services,
    scope: Scope,
    connection_id: str,
    spec: ChannelProviderSpec,
    provided: dict[str, str],
    existing_bot: Bot | None = None,
) -> BotCredentials:
    """Verify and encrypt the token and the secret that the `provided` credentials change."""
    if not spec.posts_replies:
        return BotCredentials(bot=Bot("", ""), posts_replies=False)
    credentials, vault = provided, services.vault
    if any(
        provided.keys() & names and not provided.keys() >= {*names}
        for names in (spec.token_credentials, spec.secret_credentials)
    ):
        credentials = await load_credentials(services, scope, connection_id) | provided
        spec.validate_credential_names(credentials.keys() & spec.credential_names, require_all=True)
    token, secret = (
        pack_credentials(names, credentials) if provided.keys() & names else None
        for names in (spec.token_credentials, spec.secret_credentials)
    )
    bot, token_digest = existing_bot, None
    if token:
        field = "credentials." + next(name for name in spec.token_credentials if name in provided)
        bot = await _identify_bot(services.channels[spec.name], spec.label, token, field)
        if (
            existing_bot
            and existing_bot.id
            and (bot.id, bot.team_id) != (existing_bot.id, existing_bot.team_id)
        ):
            raise ValidationError.from_field(
                field, "It belongs to another bot. Create a new connection for that bot."
            )
        if spec.registers_webhook:
            token_digest = vault.compute_digest("bot", token.encode())
            secret = None if existing_bot else secrets.token_urlsafe(32)
    assert bot, "A new connection has a token."
    return BotCredentials(
        bot=bot,
        token=await vault.encrypt_optional(scope, build_token_secret_name(connection_id), token),
        secret=await vault.encrypt_optional(
            scope, build_signing_secret_name(connection_id), secret
        ),
        token_digest=token_digest,
        polled=spec.registers_webhook and not services.settings.public_url,
        reply_window_seconds=services.channels[spec.name].limits.reply_window_seconds,
    )


async def _identify_bot(provider: ChannelProvider, label: str, token: str, field: str) -> Bot:
    """Identify `token`, with retries if the provider is unreachable. Errors name `field`."""
    deadline = trio.current_time() + _IDENTIFY_TIMEOUT_SECONDS
    while True:
        try:
            return await provider.identify(token)
        except ChannelError as error:
            if error.failure in ("revoked", "rejected"):
                raise ValidationError.from_field(field, error.message) from None
            retry_at = trio.current_time() + max(error.retry_after, _RETRY_DELAY_SECONDS)
            if retry_at > deadline:
                raise ChannelProviderUnavailableError(
                    f"The token could not be checked with {label}: {error.message} "
                    "Nothing was saved, so you can send this again."
                ) from None
        await trio.sleep_until(retry_at)
