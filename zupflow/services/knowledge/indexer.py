"""One attempt to index a document."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

from zupflow.core.jobs import Job
from zupflow.core.knowledge import sitemaps
from zupflow.core.knowledge.indexing import (
    AnalyzedChunk,
    AnalyzedDocument,
    DocumentVersion,
    EmbeddedChunk,
    IndexingTask,
    build_indexed_text,
)
from zupflow.services.context import Services
from zupflow.services.knowledge import sources
from zupflow.services.knowledge.embedding import EMBEDDING_BATCH_SIZE, EmbeddingClient

_KEYWORD_BATCH_SIZE = 128
_URL_BATCH_SIZE = 50


class DocumentIndexer:
    """Writes the next version of the document of `task` in batches, and commits it with the last.

    An attempt can be killed at any point. The next one reuses the vectors of the written batches.

    Attributes:
        progressed: Whether this attempt has stored a new vector.
    """

    def __init__(self, services: Services, job: Job, task: IndexingTask) -> None:
        self._services, self._store = services, services.stores.indexing
        self._job, self._task = job, task
        self._state, self._document = task.state, task.state.document
        self.progressed = False

    async def index_document(self) -> bool:
        """Make the document's current content searchable. Return whether obsolete rows remain.

        Raises:
            SupersededError: The document or its embedding model changed meanwhile.
            SourceError, UnreadableFileError, ProviderError, BudgetError, TooLarge: It failed.
        """
        await self._services.segments.import_libraries()
        current, sha256, fetched = self._state.version, self._document.sha256, None
        is_source_indexed = bool(current and current.revision == self._state.revision)
        if self._document.url and not (is_source_indexed and self._is_model_change()):
            fetched = await sources.fetch_url(self._services, self._document.url)
            sha256 = fetched.sha256
        if current and is_source_indexed and (not fetched or current.sha256 == sha256):
            return await self._reuse_chunks(current)
        scope = self._job.scope
        if fetched:
            analyzed = await sources.analyze_fetched_content(
                self._services, scope, fetched, self._document.title
            )
        else:
            analyzed = await sources.analyze_stored_source(self._services, scope, self._task)
        if analyzed.sitemap_urls or self._state.is_sitemap:
            await self._synchronize_sitemap(analyzed, fetched.url if fetched else "")
        version = DocumentVersion(
            number=self._state.next_version_number,
            revision=self._state.revision,
            title=analyzed.title,
            url=self._document.url,
            metadata=self._document.metadata,
            sha256=sha256,
            languages=analyzed.languages,
            chunk_count=len(analyzed.chunks),
            embedding_key=self._task.embedding_key,
            warnings=analyzed.warnings,
        )
        return await self._write_version(version, analyzed.chunks)

    def _is_model_change(self) -> bool:
        version, is_requested = self._state.version, self._document.status == "indexing"
        return bool(is_requested and version and version.embedding_key != self._task.embedding_key)

    async def _reuse_chunks(self, current: DocumentVersion) -> bool:
        """Keep `current`, or copy its chunks to a version with the vectors of another model."""
        if current.embedding_key == self._task.embedding_key:
            return await self._store.commit_version(self._job, self._task, current, [])
        chunks: list[AnalyzedChunk] = []
        while batch := await self._store.read_chunks(self._job, current.number, len(chunks)):
            chunks += batch
        version = replace(
            current, number=self._state.next_version_number, embedding_key=self._task.embedding_key
        )
        return await self._write_version(version, chunks[: current.chunk_count])

    async def _write_version(
        self, version: DocumentVersion, chunks: Sequence[AnalyzedChunk]
    ) -> bool:
        batch_size = EMBEDDING_BATCH_SIZE if self._task.embedder else _KEYWORD_BATCH_SIZE
        batch: list[EmbeddedChunk] = []
        for start in range(0, len(chunks), batch_size):
            if batch:
                progress = round(start / len(chunks), 3)
                await self._store.stage_chunks(
                    self._job, self._task, batch, progress, progressed=self.progressed
                )
            batch = await self._embed_chunks(version, start, chunks[start : start + batch_size])
        return await self._store.commit_version(self._job, self._task, version, batch)

    async def _embed_chunks(
        self, version: DocumentVersion, start: int, chunks: Sequence[AnalyzedChunk]
    ) -> list[EmbeddedChunk]:
        """Return `chunks` with vectors. Only those that the document lacks are requested."""
        if not (embedder := self._task.embedder):
            return [EmbeddedChunk(start + i, chunk, "", b"") for i, chunk in enumerate(chunks)]
        texts = [build_indexed_text(version.title, analyzed.chunk) for analyzed in chunks]
        prefix = f"{self._document.id} {embedder.key} "
        digests = [
            hashlib.blake2b((prefix + text).encode(), digest_size=12).hexdigest() for text in texts
        ]
        vectors = await self._store.find_vectors(self._job, digests)
        missing = {
            digest: text
            for digest, text in zip(digests, texts, strict=True)
            if digest not in vectors
        }
        if missing:
            base_id = self._document.knowledge_base_id
            client = EmbeddingClient(self._services, self._job.scope, base_id, embedder)
            new_vectors = await client.embed_texts(list(missing.values()))
            vectors |= zip(missing, new_vectors, strict=True)
            self.progressed = True
        return [
            EmbeddedChunk(start + index, chunks[index], digest, vectors[digest])
            for index, digest in enumerate(digests)
        ]

    async def _synchronize_sitemap(self, analyzed: AnalyzedDocument, final_url: str) -> None:
        """Add the documents that `analyzed` lists, and delete those that it no longer lists."""
        is_source_unchanged = self._state.version and self._state.version.url == self._document.url
        if is_source_unchanged and not analyzed.sitemap_urls:
            raise sources.SourceError(
                "fetch_failed", "The URL no longer returns a sitemap. Its pages were kept."
            )
        if self._state.sitemap_depth >= sitemaps.MAX_SITEMAP_DEPTH:
            raise sources.SourceError("unsupported", "A sitemap index cannot list another index.")
        urls, skipped_count = await self._services.cpu.run(
            self._job.scope,
            "index",
            sitemaps.select_site_urls,
            [self._document.url or "", final_url],
            analyzed.sitemap_urls,
        )
        if skipped_count:
            message = f"{skipped_count} listed URLs are on another host or too long."
            if not urls:
                raise sources.SourceError("empty", f"All {message}")
            analyzed.warnings.append(f"{message} They were skipped.")
        for start in range(0, len(urls), _URL_BATCH_SIZE):
            batch = urls[start : start + _URL_BATCH_SIZE]
            await self._store.add_listed_urls(self._job, self._task, batch)
        await delete_unlisted_documents(self._services, self._job, set(urls))


async def delete_unlisted_documents(services: Services, job: Job, urls: set[str]) -> None:
    """Delete the documents of the job's sitemap whose URL is not in `urls`."""
    last_id = ""
    while last_id := await services.stores.indexing.delete_unlisted_documents(job, urls, last_id):
        pass
