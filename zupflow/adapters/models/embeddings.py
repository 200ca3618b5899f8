"""The `EmbeddingProvider` for OpenAI's `/embeddings` route and the APIs that imitate it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from zupflow.adapters.models import endpoints, failures
from zupflow.adapters.models.disabled import DISABLED_MESSAGE
from zupflow.adapters.models.requests import fetch_response_body
from zupflow.core.agents.models import Model
from zupflow.ports.clock import Clock
from zupflow.ports.embeddings import Embeddings
from zupflow.ports.models import ProviderAccess, ProviderError
from zupflow.ports.outbound import OutboundHttp, Request

_TIMEOUT_SECONDS = 120
_MAX_DIMENSIONS = 8192


class _Embedding(Struct):
    embedding: list[float] | bytes  # msgspec decodes base64
    index: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    total_tokens: int | None = None


class _EmbeddingResponse(Struct):
    data: list[_Embedding] | None = None
    usage: _Usage | None = None
    error: Any = None


class HttpEmbeddingProvider:
    def __init__(self, outbound: OutboundHttp, clock: Clock) -> None:
        self._outbound = outbound
        self._clock = clock

    async def embed_texts(
        self, access: ProviderAccess, model: Model, texts: Sequence[str]
    ) -> Embeddings:
        request = Request(
            "POST",
            endpoints.build_url(access, "/embeddings"),
            {"content-type": "application/json"},
            msgspec.json.encode(model.options | {"model": model.name, "input": texts}),
            endpoints.build_credential(access),
            timeout=_TIMEOUT_SECONDS,
        )
        body = await fetch_response_body(self._outbound, self._clock, request)
        try:
            return _decode_response(body, len(texts))
        except ValueError:
            reason = "It does not have one valid vector for each input. Is this an embedding model?"
            raise failures.build_invalid_response_error(reason, transient=False) from None


def _decode_response(body: bytes, text_count: int) -> Embeddings:
    """Raise `ValueError` unless `body` has `text_count` finite vectors of equal size."""
    import numpy as np

    response = msgspec.json.decode(body, type=_EmbeddingResponse)
    if response.error:
        raise failures.classify_error_payload(response.error)
    items = sorted(response.data or (), key=lambda item: item.index or 0)
    matrix = np.array(
        [
            np.frombuffer(item.embedding, "<f4")
            if isinstance(item.embedding, bytes)
            else item.embedding
            for item in items
        ],
        np.float64,
    )
    if len(items) != text_count or not 0 < matrix.shape[1] <= _MAX_DIMENSIONS:
        raise ValueError
    if not (np.abs(matrix) < 1e30).all():
        raise ValueError
    matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-30)
    usage = response.usage or _Usage()
    token_count = usage.prompt_tokens or usage.total_tokens
    return Embeddings([row.tobytes() for row in matrix.astype("<f4")], token_count)


class NoEmbeddingProvider:
    """Fails every request with `model_unavailable`."""

    async def embed_texts(
        self, access: ProviderAccess, model: Model, texts: Sequence[str]
    ) -> Embeddings:
        raise ProviderError("model_unavailable", DISABLED_MESSAGE)
