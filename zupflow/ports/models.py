"""The model provider ports."""

from collections.abc import Callable
from typing import Literal, Protocol

from msgspec import Struct

from zupflow.core.agents.models import AvailableModel, Provider
from zupflow.core.agents.turns import Completion, Turn, validate_turn

FailureCode = Literal[
    "key_refused",
    "unknown_model",
    "billing",
    "invalid_turn",
    "context_too_long",
    "rate_limited",
    "provider_error",
    "model_unavailable",
]


class ProviderAccess(Struct, frozen=True):
    """The credentials and endpoint for a model provider. Its repr omits the key."""

    provider: Provider
    api_key: str | None = None
    base_url: str | None = None

    def __repr__(self) -> str:
        return f"ProviderAccess({self.provider})"


class ProviderError(Exception):
    """A failed provider request. `message` is shown to the run's caller and never contains the key.

    `transient` means that a retry can succeed, after `retry_after` seconds if that is set.
    """

    def __init__(
        self,
        code: FailureCode,
        message: str,
        *,
        transient: bool = False,
        retry_after: float | None = None,
        generation_failed: bool = False,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.transient = transient
        self.retry_after = retry_after
        # The provider is available, but this response was unusable, as with a malformed call.
        self.generation_failed = generation_failed


class ModelProvider(Protocol):
    """Completes one model turn. It does not retry: the run does, without holding capacity.

    It raises `invalid_turn` for a turn that `validate_turn` rejects, `key_refused` for a bad key
    and `unknown_model` for a model that is not served. It returns only completions that
    `validate_completion` accepts, and ignores other providers' `opaque` values. No result or error
    contains the key.
    """

    name: str

    async def complete(
        self, access: ProviderAccess, turn: Turn, on_text: Callable[[str], None]
    ) -> Completion:
        """Return the completion of `turn`, streaming its text to `on_text`. Raises `ProviderError`.

        `on_text` also receives the draft signals. The chunks after the last `RETRACT_DRAFT`
        concatenate to the completion's text.
        """


class ModelProviderCatalog(Protocol):
    """Lists the models that a key can use, which also validates the key."""

    name: str

    async def models(self, access: ProviderAccess) -> list[AvailableModel]:
        """Return the models available to `access`, sorted by name and without duplicates.

        Raises:
            ProviderError: The request failed. The code is `key_refused` for a bad key.
        """


def check_turn(turn: Turn) -> None:
    """Raise `ProviderError` with the code `invalid_turn` if `validate_turn` rejects `turn`."""
    try:
        validate_turn(turn)
    except ValueError as error:
        raise ProviderError("invalid_turn", str(error)) from None
