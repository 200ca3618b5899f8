"""Null adapters for a server on which model calls are disabled."""

from collections.abc import Callable

from zupflow.core.agents.models import AvailableModel
from zupflow.core.agents.turns import Completion, Turn
from zupflow.ports.models import ProviderAccess, ProviderError, check_turn

DISABLED_MESSAGE = "This server calls no model. Set ZUPFLOW_MODEL_PROVIDER=providers."


class NoModelProvider:
    """Fails every valid turn with `model_unavailable`."""

    name = "none"

    async def complete(
        self, access: ProviderAccess, turn: Turn, on_text: Callable[[str], None]
    ) -> Completion:
        check_turn(turn)
        raise ProviderError("model_unavailable", DISABLED_MESSAGE)


class NoProviderCatalog:
    """Fails every listing with `model_unavailable`."""

    name = "none"

    async def models(self, access: ProviderAccess) -> list[AvailableModel]:
        raise ProviderError("model_unavailable", DISABLED_MESSAGE)
