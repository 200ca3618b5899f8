"""Reading the declarations of the channel providers that a server is configured with."""

import re
from collections.abc import Mapping
from typing import Any

from zupflow.core.chat.providers import WEB_CHAT_PROVIDER, ChannelProviderSpec
from zupflow.core.errors import StartupError
from zupflow.ports.channels import ChannelProvider

_NAME = re.compile(r"[a-zA-Z][a-zA-Z0-9_-]{0,39}")


def build_provider_spec(name: str, provider: ChannelProvider) -> ChannelProviderSpec:
    """Return what `provider`, which is registered as `name`, declares."""

    def get_declaration(attribute: str) -> Any:
        # A provider may implement the protocol without inheriting its defaults.
        return getattr(provider, attribute, getattr(ChannelProvider, attribute))

    posts_replies = name != WEB_CHAT_PROVIDER and get_declaration("posts_replies")
    takes_secret = posts_replies and provider.issues_secret
    return ChannelProviderSpec(
        name=name,
        label=get_declaration("label") or name.replace("_", " ").capitalize(),
        token_credentials=tuple(get_declaration("token_credentials")) if posts_replies else (),
        secret_credentials=tuple(get_declaration("secret_credentials")) if takes_secret else (),
        posts_replies=posts_replies,
        registers_webhook=posts_replies and not provider.issues_secret,
        has_handshake=get_declaration("has_handshake"),
        webhook_help=get_declaration("webhook_help"),
    )


def list_provider_specs(channels: Mapping[str, ChannelProvider]) -> list[ChannelProviderSpec]:
    """Return the declarations of `channels`, in the order of registration."""
    return [build_provider_spec(name, provider) for name, provider in channels.items()]


def validate_providers(channels: Mapping[str, ChannelProvider]) -> None:
    """Raise `StartupError` if a provider in `channels` has a declaration that cannot work."""
    for spec in list_provider_specs(channels):
        prefix = f"Channel provider {spec.name!r}"
        for name in (spec.name, *spec.credential_names):
            if not _NAME.fullmatch(name):
                raise StartupError(f"{prefix}: the name {name!r} must match {_NAME.pattern}.")
        if spec.posts_replies and not spec.token_credentials:
            raise StartupError(f"{prefix}: token_credentials must name at least one credential.")
        if spec.posts_replies and not (spec.registers_webhook or spec.secret_credentials):
            raise StartupError(
                f"{prefix}: with issues_secret, secret_credentials must name at least one "
                "credential."
            )
