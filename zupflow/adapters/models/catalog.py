"""Lists the models that an API key can use at a provider."""

from typing import TypeVar
from urllib.parse import urlencode

from msgspec import Struct

from zupflow.adapters.models import endpoints, failures
from zupflow.adapters.models.requests import fetch_response_body
from zupflow.core.agents.models import AvailableModel
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.ports.clock import Clock
from zupflow.ports.models import ProviderAccess
from zupflow.ports.outbound import OutboundHttp, Request

T = TypeVar("T")
_MAX_PAGES = 10


class _LlamaCppMetadata(Struct):
    n_ctx: int | None = None


class _ModelListEntry(Struct):
    id: str
    context_length: int | None = None  # OpenRouter
    max_model_len: int | None = None  # vLLM
    max_input_tokens: int | None = None  # Anthropic, like the next three
    max_tokens: int | None = None
    lifecycle: str | None = None
    retires_at: str | None = None
    shutdown_date: str | None = None  # OpenAI
    meta: _LlamaCppMetadata | None = None  # llama.cpp


class _ModelListResponse(Struct):
    data: list[_ModelListEntry] | None  # null from an Ollama that has no model yet
    has_more: bool = False
    last_id: str | None = None


class HttpProviderCatalog:
    """Reads a provider's `/models` route, up to `_MAX_PAGES` pages."""

    name = "providers"

    def __init__(self, outbound: OutboundHttp, clock: Clock) -> None:
        self._outbound = outbound
        self._clock = clock

    async def models(self, access: ProviderAccess) -> list[AvailableModel]:
        if access.provider == "openrouter":  # Its model list does not check the key.
            await self._fetch_json(access, "/key", {}, dict)
        query = {"limit": "1000"} if access.provider == "anthropic" else {}
        entries: dict[str, _ModelListEntry] = {}
        for _ in range(_MAX_PAGES):
            page = await self._fetch_json(access, "/models", query, _ModelListResponse)
            entries |= {
                entry.id: entry for entry in page.data or () if entry.lifecycle != "retired"
            }
            if not (page.has_more and page.last_id):
                break
            query["after_id"] = page.last_id
        return [_to_available_model(entries[name]) for name in sorted(entries)]

    async def _fetch_json(
        self, access: ProviderAccess, route: str, query: dict[str, str], model_type: type[T]
    ) -> T:
        url = endpoints.build_url(access, route, urlencode(query))
        credential = endpoints.build_credential(access)
        request = Request("GET", url, endpoints.build_headers(access), credential=credential)
        body = await fetch_response_body(self._outbound, self._clock, request)
        try:
            return json_codec.decode(body, model_type)
        except ValidationError:
            reason = "It is not a list of models. Check the connection's base_url."
            raise failures.build_invalid_response_error(reason, transient=False) from None


def _to_available_model(entry: _ModelListEntry) -> AvailableModel:
    loaded_context_length = (entry.meta or _LlamaCppMetadata()).n_ctx
    context_length = (
        entry.context_length
        or entry.max_model_len
        or entry.max_input_tokens
        or loaded_context_length
    )
    retirement_date = entry.shutdown_date or entry.retires_at
    return AvailableModel(
        entry.id, context_length, entry.max_tokens, retirement_date and retirement_date[:10]
    )
