"""Helpers for provisioner calls whose results are issued only once."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import trio

from zupflow.core.chat.channels import ChannelError, Unsupported
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import Conflict, NotFound, RateLimited, UnavailableError, ValidationError
from zupflow.core.scope import Scope
from zupflow.services.chat.connections import ChannelProviderUnavailableError
from zupflow.services.context import Services
from zupflow.services.outages import retry_during_outage

T = TypeVar("T")

RELINK_HINT = "Link the team again with a new configuration token."
_EXCHANGE_TIMEOUT_SECONDS = 90
_SAVE_TIMEOUT_SECONDS = 40


@contextmanager
def shield_from_cancellation() -> Iterator[None]:
    """Shield a block that stores a single-use result. Raises `UnavailableError` on timeout."""
    with trio.move_on_after(_EXCHANGE_TIMEOUT_SECONDS, shield=True):
        yield
        return
    raise UnavailableError(
        f"The provider's response was not stored within {_EXCHANGE_TIMEOUT_SECONDS} s."
    )


async def save_with_retry(save: Callable[[], Awaitable[T]]) -> T:
    """Return the result of `save`, retrying a database outage for `_SAVE_TIMEOUT_SECONDS`."""
    return await retry_during_outage(save, timeout_seconds=_SAVE_TIMEOUT_SECONDS)


@contextmanager
def translate_provisioner_errors() -> Iterator[None]:
    """Convert `ChannelError` and `Unsupported` in the block to API errors."""
    try:
        yield
    except Unsupported:
        error_message = (
            "This server makes no apps. Set ZUPFLOW_CHANNEL_PROVISIONER, or paste a bot token."
        )
        raise Conflict(error_message, code="no_provisioner") from None
    except ChannelError as error:
        if error.failure == "rate_limited":
            raise RateLimited(error.message, retry_after=error.retry_after) from None
        if error.failure == "revoked":
            raise Conflict(f"{error.message}. {RELINK_HINT}", code="team_revoked") from None
        if error.failure in ("lost", "unavailable"):
            raise ChannelProviderUnavailableError(error.message) from None
        raise ValidationError(error.message, code="provider_refused") from None


async def load_secret(services: Services, scope: Scope, name: str) -> tuple[EncryptedSecret, str]:
    """Return the secret `name` encrypted and decrypted. `NotFound` means its owner was deleted."""
    encrypted = await services.stores.secrets.find_secret(scope, name)
    if not encrypted:
        raise NotFound("team or app")
    return encrypted, await services.vault.decrypt(encrypted)
