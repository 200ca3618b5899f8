"""The store of the knowledge jobs."""

from collections.abc import Sequence
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql.engine.decorators import SqlStore, long_read, read, write
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.knowledge import rows
from zupflow.adapters.sql.knowledge.rows import BASES, CHUNK_BATCH_SIZE, DOCUMENT_BATCH_SIZE
from zupflow.adapters.sql.tenancy import pauses
from zupflow.core.errors import LeaseLostError, TooLarge
from zupflow.core.formats import json_codec
from zupflow.core.jobs import Job
from zupflow.core.knowledge.indexing import (
    SEGMENT_CHUNK_COUNT,
    AnalyzedChunk,
    DocumentState,
    DocumentVersion,
    EmbeddedChunk,
    IndexingTask,
    SupersededError,
)
from zupflow.core.knowledge.records import (
    MAX_CHUNKS_PER_BASE,
    Chunk,
    Document,
    DocumentError,
    DocumentId,
)
from zupflow.core.knowledge.sitemaps import MAX_DOCUMENTS_FROM_SITEMAPS
from zupflow.core.scope import Scope

_UPSERT_CHUNK = f"""
    INSERT INTO knowledge_chunks
        ({SCOPE_COLUMNS}, document_id, version, position, digest, token_count, body, terms, vector)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (document_id, version, position) DO UPDATE SET
        digest = excluded.digest, token_count = excluded.token_count, body = excluded.body,
        terms = excluded.terms, vector = excluded.vector"""


class SqlIndexingStore(SqlStore):
    """The SQL implementation of `IndexingStore`."""

    @read
    def load_task(self, tx: Transaction, job: Job) -> IndexingTask | None:
        state = rows.find_state(tx, job.scope, job.key)
        if not (state and (base := BASES.find(tx, job.scope, state.document.knowledge_base_id))):
            return None
        text_sql = "SELECT text FROM knowledge_texts WHERE document_id = ?"
        return IndexingTask(
            state=state,
            embedder=rows.find_embedder(tx, job.scope, base),
            text=tx.fetch_value(text_sql, (job.key,)),
            is_paused=pauses.is_paused(tx, job.scope),
        )

    @long_read
    def read_chunks(
        self, tx: Transaction, job: Job, version_number: int, start: int
    ) -> list[AnalyzedChunk]:
        chunk_rows = tx.fetch_all(
            "SELECT body, token_count, terms FROM knowledge_chunks WHERE document_id = ? "
            f"AND version = ? AND position >= ? ORDER BY position LIMIT {CHUNK_BATCH_SIZE}",
            (job.key, version_number, start),
        )
        return [
            AnalyzedChunk(msgspec.json.decode(body, type=Chunk), token_count, terms)
            for body, token_count, terms in chunk_rows
        ]

    @read
    def find_vectors(self, tx: Transaction, job: Job, digests: Sequence[str]) -> dict[str, bytes]:
        # A digest covers the document's id, so it cannot match another document's chunk.
        table = tx.hint_index("knowledge_chunks", "knowledge_chunks_by_digest")
        sql = (
            f"SELECT digest, vector FROM {table} WHERE digest IN ({', '.join('?' * len(digests))})"
        )
        return dict(tx.fetch_all(sql, digests))

    @write
    def stage_chunks(
        self,
        tx: Transaction,
        job: Job,
        task: IndexingTask,
        chunks: Sequence[EmbeddedChunk],
        progress: float,
        *,
        progressed: bool,
    ) -> None:
        state = _lock_state(tx, job, task, progressed=progressed)
        _insert_chunks(tx, job, state, chunks)
        state.document = replace(state.document, status="indexing", progress=progress, error=None)
        rows.save_state(tx, job.scope, state)

    @write
    def commit_version(
        self,
        tx: Transaction,
        job: Job,
        task: IndexingTask,
        version: DocumentVersion,
        chunks: Sequence[EmbeddedChunk],
    ) -> bool:
        state = _lock_state(tx, job, task, progressed=True)
        _insert_chunks(tx, job, state, chunks)
        if version != state.version:
            state.segment = _update_segment(tx, job.scope, state, version)
            tx.execute(
                "UPDATE knowledge_documents "
                "SET indexed_owner = owner, indexed_contact_id = contact_id WHERE id = ?",
                (job.key,),
            )
        state.version = version
        state.is_sitemap &= not version.chunk_count  # Content with chunks has replaced it.
        state.document = replace(
            _schedule_refresh(tx, state.document),
            status="ready",
            progress=1,
            error=None,
            warnings=version.warnings,
            sha256=version.sha256,
            chunk_count=version.chunk_count,
            indexed_at=tx.now_datetime,
        )
        rows.save_state(tx, job.scope, state, embedding_key=task.embedding_key)
        return _delete_obsolete_chunks(tx, job.key, state)

    @write
    def record_error(
        self, tx: Transaction, job: Job, task: IndexingTask, error: DocumentError, *, is_final: bool
    ) -> None:
        state = _lock_state(tx, job, task, progressed=is_final)
        state.document.error = error
        if is_final:
            state.document = replace(_schedule_refresh(tx, state.document), status="failed")
        rows.save_state(tx, job.scope, state, embedding_key=task.embedding_key)

    @write
    def add_listed_urls(
        self, tx: Transaction, job: Job, task: IndexingTask, urls: Sequence[str]
    ) -> None:
        sitemap = _lock_state(tx, job, task, progressed=False)
        if not sitemap.is_sitemap:
            sitemap.is_sitemap = True
            rows.save_state(tx, job.scope, sitemap)
        base_id = sitemap.document.knowledge_base_id
        states = {url: rows.find_by_external_id(tx, base_id, url) for url in urls}
        if not all(states.values()):
            _check_document_count(tx, base_id)
        for url, state in states.items():
            _save_listed_document(tx, job.scope, sitemap, url, state)

    @write
    def delete_unlisted_documents(
        self, tx: Transaction, job: Job, urls: set[str], after_id: str
    ) -> str:
        rows.lock_knowledge(tx, job.scope)
        job_rows.assert_lease(tx, job)
        listed_rows = tx.fetch_all(
            "SELECT id, external_id, body FROM knowledge_documents WHERE sitemap_id = ? AND id > ? "
            f"ORDER BY id LIMIT {DOCUMENT_BATCH_SIZE}",
            (job.key, after_id),
        )
        unlisted = [rows.decode_state(body) for _, url, body in listed_rows if url not in urls]
        rows.delete_documents(tx, job.scope, unlisted)
        return listed_rows[-1][0] if len(listed_rows) == DOCUMENT_BATCH_SIZE else ""

    @write
    def delete_obsolete_chunks(self, tx: Transaction, job: Job) -> bool:
        rows.lock_knowledge(tx, job.scope)
        job_rows.assert_lease(tx, job)
        if not (state := rows.find_state(tx, job.scope, job.key)):
            tx.record_erasure()
        return _delete_obsolete_chunks(tx, job.key, state)

    @write
    def maintain_base(self, tx: Transaction, job: Job, after_id: str) -> str:
        rows.lock_knowledge(tx, job.scope)
        job_rows.assert_lease(tx, job)
        return rows.maintain_base(tx, job.scope, job.key, after_id)


def _lock_state(
    tx: Transaction, job: Job, task: IndexingTask, *, progressed: bool
) -> DocumentState:
    """Check the lease, and return the document's current state unless `task` is outdated."""
    rows.lock_knowledge(tx, job.scope)
    state = rows.find_state(tx, job.scope, job.key)
    base = BASES.find(tx, job.scope, task.state.document.knowledge_base_id)
    if (
        not (state and base)
        or (state.revision, state.version) != (task.state.revision, task.state.version)
        or rows.find_embedding_key(tx, job.scope, base) != task.embedding_key
    ):
        raise SupersededError
    if progressed:
        job_rows.assert_lease(tx, job)
    else:
        sql = f"UPDATE jobs SET attempts = attempts WHERE {job_rows.LEASE_IS_VALID}"
        tx.execute_deferred(job.id, sql, job_rows.get_lease_params(tx, job), LeaseLostError)
    return state


def _insert_chunks(
    tx: Transaction, job: Job, state: DocumentState, chunks: Sequence[EmbeddedChunk]
) -> None:
    key = (*job.scope.row, job.key, state.next_version_number)
    chunk_rows = [
        (
            *key,
            position,
            digest,
            item.token_count,
            json_codec.encode(item.chunk),
            item.terms,
            vector,
        )
        for position, item, digest, vector in chunks
    ]
    if chunk_rows:
        tx.execute_many(_UPSERT_CHUNK, chunk_rows)


def _schedule_refresh(tx: Transaction, document: Document) -> Document:
    if not document.refresh_seconds:
        return document
    due_at = tx.now_datetime + timedelta(seconds=document.refresh_seconds)
    return replace(document, next_refresh_at=due_at)


def _update_segment(
    tx: Transaction, scope: Scope, state: DocumentState, version: DocumentVersion
) -> int:
    """Record `version` in its document's segment, or in the first with capacity. Return that."""
    base_id = state.document.knowledge_base_id
    sql = "SELECT number, chunk_count, languages FROM knowledge_segments WHERE base_id = ?"
    segments = sorted(tx.fetch_all(sql, (base_id,)))
    added_count = version.chunk_count - (state.version.chunk_count if state.version else 0)
    if added_count > 0 and sum(row[1] for row in segments) + added_count > MAX_CHUNKS_PER_BASE:
        raise TooLarge(f"A knowledge base holds at most {MAX_CHUNKS_PER_BASE:,} chunks.")
    segments.append((len(segments), 0, ""))
    if state.segment is None:
        number, _, languages = next(row for row in segments if row[1] < SEGMENT_CHUNK_COUNT)
    else:
        number, _, languages = segments[state.segment]
    all_languages = " ".join(sorted({*languages.split(), *version.languages}))
    tx.execute(
        f"INSERT INTO knowledge_segments ({SCOPE_COLUMNS}, base_id, number, revision, chunk_count, "
        "languages) VALUES (?, ?, ?, ?, ?, 1, ?, ?) ON CONFLICT (base_id, number) DO UPDATE SET "
        "revision = knowledge_segments.revision + 1, languages = excluded.languages, "
        "chunk_count = knowledge_segments.chunk_count + excluded.chunk_count",
        (*scope.row, base_id, number, added_count, all_languages),
    )
    return int(number)


def _delete_obsolete_chunks(tx: Transaction, document_id: str, state: DocumentState | None) -> bool:
    """Delete a batch outside the searchable version, and return whether more may remain.

    Later versions are kept: they are from a failed attempt, whose vectors a retry can use.
    """
    if state is None:
        return rows.delete_chunks(tx, document_id) == CHUNK_BATCH_SIZE
    if not (version := state.version):
        return False
    deleted_count = rows.delete_chunks(tx, document_id, "AND version < ?", version.number)
    deleted_count += rows.delete_chunks(
        tx, document_id, "AND version = ? AND position >= ?", version.number, version.chunk_count
    )
    return deleted_count >= CHUNK_BATCH_SIZE


def _check_document_count(tx: Transaction, base_id: str) -> None:
    sql = "SELECT 1 FROM knowledge_documents WHERE base_id = ? LIMIT 1 OFFSET ?"
    if tx.fetch_one(sql, (base_id, MAX_DOCUMENTS_FROM_SITEMAPS - 1)):
        raise TooLarge(
            f"A sitemap adds no page to a knowledge base with {MAX_DOCUMENTS_FROM_SITEMAPS:,} "
            "documents."
        )


def _save_listed_document(
    tx: Transaction, scope: Scope, sitemap: DocumentState, url: str, state: DocumentState | None
) -> None:
    """Create or update the document for `url`. One that a caller created is left as it is."""
    source, depth = sitemap.document, sitemap.sitemap_depth + 1
    if state is None:
        document = Document(
            id=tx.new_id(DocumentId),
            knowledge_base_id=source.knowledge_base_id,
            external_id=url,
            title=None,
            url=url,
            created_at=tx.now_datetime,
            updated_at=tx.now_datetime,
        )
        state = DocumentState(document=document, revision=0, sitemap_depth=depth)
    elif state.sitemap_depth != depth:
        return
    old = state.document
    state.document = replace(
        old, sitemap_id=source.id, metadata=source.metadata, refresh_seconds=source.refresh_seconds
    )
    # A caller's request for the sitemap also applies to its pages. They refresh on their own.
    is_requested = not sitemap.version or sitemap.version.revision != sitemap.revision
    if is_requested or not state.revision or old.metadata != source.metadata:
        rows.request_indexing(tx, scope, replace(state, revision=state.revision + 1))
    elif state.document != old:
        rows.save_state(tx, scope, state)
