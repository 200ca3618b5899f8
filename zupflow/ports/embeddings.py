"""The port for embedding models."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from zupflow.core.agents.models import Model
from zupflow.ports.models import ProviderAccess


class Embeddings(NamedTuple):
    vectors: list[bytes]  # little-endian float32 of unit length, in the order of the texts
    token_count: int | None  # as the provider reports it


class EmbeddingProvider(Protocol):
    async def embed_texts(
        self, access: ProviderAccess, model: Model, texts: Sequence[str]
    ) -> Embeddings:
        """Return one vector for each of `texts`. It does not retry. Raises `ProviderError`."""
