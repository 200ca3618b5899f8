"""Searching knowledge bases by keywords and, where a base has an embedding model, by vectors."""

from collections.abc import Sequence

import trio

from zupflow.core.errors import NotFound
from zupflow.core.knowledge.indexing import SearchHit, SearchTarget
from zupflow.core.knowledge.records import SearchRequest, SearchResults, validate_metadata
from zupflow.core.scope import Scope
from zupflow.core.search.analysis import analyze_query
from zupflow.core.tenancy.budgets import BudgetError
from zupflow.ports.models import ProviderError
from zupflow.services.context import Services
from zupflow.services.knowledge.embedding import EmbeddingClient

EMBEDDING_TIMEOUT_SECONDS = 5
_TIMEOUT_COOLDOWN_SECONDS = 15  # After a timeout, searches do not wait for that model.
_MAX_ATTEMPTS = 4


async def search_base(
    services: Services, scope: Scope, base_id: str, request: SearchRequest
) -> SearchResults:
    """Return the best passages of `base_id`. Raises `NotFound` if `scope` cannot read it."""
    validate_metadata("filter", request.filter)
    if not (targets := await services.stores.search.find_targets(scope, [base_id])):
        raise NotFound("knowledge base", base_id, scope)
    return await search_targets(services, scope, targets, request)


async def search_targets(
    services: Services,
    scope: Scope,
    targets: Sequence[SearchTarget],
    request: SearchRequest,
    user: str | None = None,
) -> SearchResults:
    """Return the best passages of `targets` as one collection, charging any tokens to `user`."""
    store = services.stores.search
    await services.segments.import_libraries()
    clients = {
        target.embedder.key: EmbeddingClient(services, scope, target.base.id, target.embedder, user)
        for target in targets
        if target.embedder and target.segments and request.query.strip()
    }
    vectors, warnings = await _embed_query(clients, request.query)
    for _ in range(_MAX_ATTEMPTS):
        hits = await _rank_chunks(services, scope, targets, request, vectors)
        passages = await store.find_passages(scope, hits) if hits else []
        if len(passages) == len(hits):
            break
        # A document was replaced or deleted after its segment's revision was read.
        targets = await store.find_targets(scope, [target.base.id for target in targets])
    return SearchResults(passages, "hybrid" if vectors else "keyword", warnings)


async def _embed_query(
    clients: dict[str, EmbeddingClient], query: str
) -> tuple[dict[str, bytes], list[str]]:
    """Return the vector of `query` by embedding key, and a warning for each model that failed."""
    vectors, warnings = {}, []
    for key, client in clients.items():
        try:
            vectors[key] = await _embed_with_timeout(client, query)
        except (ProviderError, BudgetError) as error:
            warnings.append(f"The embedding model failed, so keywords were used. {error.message}")
    return vectors, warnings


async def _embed_with_timeout(client: EmbeddingClient, query: str) -> bytes:
    cache, cooldown_key = client.services.cache, f"embedding-timeout/{client.embedder.key}"
    if not await cache.get(client.scope, cooldown_key):
        with trio.move_on_after(EMBEDDING_TIMEOUT_SECONDS):
            return (await client.embed_texts([query]))[0]
        await cache.put(client.scope, cooldown_key, b"1", _TIMEOUT_COOLDOWN_SECONDS)
    raise ProviderError(
        "provider_error", f"The provider did not respond in {EMBEDDING_TIMEOUT_SECONDS} seconds."
    )


async def _rank_chunks(
    services: Services,
    scope: Scope,
    targets: Sequence[SearchTarget],
    request: SearchRequest,
    vectors: dict[str, bytes],
) -> list[SearchHit]:
    if not (segments := [segment for target in targets for segment in target.segments]):
        return []
    from zupflow.core.knowledge import ranking

    languages = {language for segment in segments for language in segment.languages}
    tokens = await services.cpu.run(scope, "search", analyze_query, request.query, languages)
    query = ranking.CompiledQuery(tokens, vectors, request.filter)
    cache = services.segments
    # A loaded segment is matched at once, so that only the cache keeps it in memory.
    sources: list[ranking.SegmentIndex | ranking.SegmentMatches | None] = [
        cache.find_index(segment) for segment in segments
    ]
    for position, segment in enumerate(segments):
        if sources[position] is None:
            index = await cache.load_index(segment)
            sources[position] = await cache.compute(segment.chunk_count, index.match_query, query)

    def rank_sources() -> list[SearchHit]:
        matches = [
            source.match_query(query) if isinstance(source, ranking.SegmentIndex) else source
            for source in filter(None, sources)
        ]
        return ranking.rank_chunks(matches, request.limit)

    return await cache.compute(sum(segment.chunk_count for segment in segments), rank_sources)
