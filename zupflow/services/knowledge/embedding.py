"""Requests to a base's embedding model."""

from collections.abc import Sequence
from dataclasses import dataclass

from zupflow.core.agents.turns import Usage
from zupflow.core.knowledge.indexing import Embedder
from zupflow.core.scope import Scope
from zupflow.ports.models import ProviderError
from zupflow.services.agents.metering import meter_request
from zupflow.services.agents.models import load_provider_access
from zupflow.services.context import Services

EMBEDDING_BATCH_SIZE = 32  # Several local servers accept no more.
_MIN_TRUNCATED_CHARACTERS = 200


@dataclass(frozen=True)
class EmbeddingClient:
    """Requests vectors from `embedder`, and charges `scope`, `base_id` and `user`."""

    services: Services
    scope: Scope
    base_id: str
    embedder: Embedder
    user: str | None = None

    async def embed_texts(self, texts: Sequence[str]) -> list[bytes]:
        """Return the vector of each of `texts`. Raises `ProviderError` or `BudgetError`.

        Providers limit the size of a batch and of a text. After a rejection, a batch is sent in
        halves, and a single text is truncated.
        """
        try:
            return await self._request_vectors(texts)
        except ProviderError as error:
            if error.code not in ("invalid_turn", "context_too_long"):
                raise
            if len(texts) > 1:
                parts = [texts[: len(texts) // 2], texts[len(texts) // 2 :]]
            elif len(texts[0]) > _MIN_TRUNCATED_CHARACTERS:
                parts = [[texts[0][: len(texts[0]) * 2 // 3]]]
            else:
                raise
        return [vector for part in parts for vector in await self.embed_texts(part)]

    async def _request_vectors(self, texts: Sequence[str]) -> list[bytes]:
        services, model = self.services, self.embedder.model
        access = await load_provider_access(services, self.scope, self.embedder.connection)
        byte_count = sum(len(text.encode()) for text in texts)
        async with meter_request(
            services, self.scope, model, self.base_id, self.user, input_tokens=byte_count
        ) as request:
            embeddings = await services.embeddings.embed_texts(access, model, texts)
            request.record(Usage(input_tokens=embeddings.token_count or 0))
        return embeddings.vectors
