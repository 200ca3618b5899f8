"""The reads of a knowledge search."""

from collections.abc import Sequence

import msgspec

from zupflow.adapters.sql.engine.decorators import SqlStore, long_read, read
from zupflow.adapters.sql.engine.records import with_shared
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.knowledge import rows
from zupflow.adapters.sql.knowledge.rows import BASES
from zupflow.core.knowledge.indexing import (
    DocumentVersion,
    SearchHit,
    SearchTarget,
    SegmentDocument,
    SegmentInfo,
)
from zupflow.core.knowledge.records import Chunk, KnowledgeBase, Passage
from zupflow.core.scope import Scope

_LOAD_BATCH_SIZE = 400  # rows of one read, whose decoding occupies the event loop

_ChunkRange = tuple[str, int, int, int]  # a document id, a version number, and a range of positions


class SqlSearchStore(SqlStore):
    """The SQL implementation of `SearchStore`."""

    @read
    def find_targets(
        self,
        tx: Transaction,
        scope: Scope,
        base_ids: Sequence[str],
        *,
        include_workspace: bool = False,
    ) -> list[SearchTarget]:
        candidates = [BASES.find(tx, scope, base_id, with_shared) for base_id in base_ids]
        if include_workspace:
            own_bases = BASES.list_records(tx, scope)
            candidates += [base for base in own_bases if base.available_to_shared_agents]
        bases = {base.id: base for base in candidates if base}
        return [_build_target(tx, scope, base) for base in bases.values()]

    async def load_segment(self, segment: SegmentInfo) -> list[SegmentDocument]:
        """Read in batches. A document that is replaced meanwhile is read again."""
        complete: dict[tuple[str, int], SegmentDocument] = {}
        for _ in range(5):
            versions = await self._list_versions(segment)
            documents = {
                document_id: SegmentDocument(document_id, version, [])
                for document_id, version in versions
                if (document_id, version.number) not in complete
            }
            for batch in _build_batches(list(documents.values())):
                for document_id, _, *chunk in await self._read_ranges(segment.scope, batch):
                    documents[document_id].chunks.append(tuple(chunk))
            for document in documents.values():
                if len(document.chunks) == document.version.chunk_count:
                    complete[document.id, document.version.number] = document
            keys = [(document_id, version.number) for document_id, version in versions]
            if all(key in complete for key in keys):
                break
        return [complete[key] for key in keys if key in complete]

    async def _list_versions(self, segment: SegmentInfo) -> list[tuple[str, DocumentVersion]]:
        versions: list[tuple[str, DocumentVersion]] = []
        while True:
            page = await self._read_versions(
                segment.scope, segment, versions[-1][0] if versions else ""
            )
            versions += page
            if len(page) < _LOAD_BATCH_SIZE:
                return versions

    @long_read
    def _read_versions(
        self, tx: Transaction, scope: Scope, segment: SegmentInfo, after_id: str
    ) -> list[tuple[str, DocumentVersion]]:
        document_rows = tx.fetch_all(
            "SELECT body FROM knowledge_documents WHERE base_id = ? AND segment = ? AND id > ? "
            f"ORDER BY id LIMIT {_LOAD_BATCH_SIZE}",
            (segment.base_id, segment.number, after_id),
        )
        states = [rows.decode_state(body) for (body,) in document_rows]
        return [(state.document.id, state.version) for state in states if state.version]

    @long_read
    def _read_ranges(self, tx: Transaction, scope: Scope, ranges: list[_ChunkRange]) -> list[Row]:
        values = ", ".join(["(?, ?, ?, ?)"] * len(ranges))
        chunk_rows = tx.fetch_all(
            "SELECT c.document_id, c.position, c.token_count, c.terms, c.vector "
            f"FROM (VALUES {values}) AS r CROSS JOIN knowledge_chunks c "
            "WHERE c.document_id = r.column1 AND c.version = r.column2 "
            "AND c.position >= r.column3 AND c.position < r.column4",
            [value for chunk_range in ranges for value in chunk_range],
        )
        return sorted(chunk_rows, key=lambda row: row[1])

    @read
    def find_passages(
        self, tx: Transaction, scope: Scope, hits: Sequence[SearchHit]
    ) -> list[Passage]:
        select = (
            "SELECT ?, d.workspace_id, d.body, c.body FROM knowledge_chunks c "
            "JOIN knowledge_documents d ON d.id = c.document_id "
            "WHERE c.document_id = ? AND c.version = ? AND c.position = ?"
        )
        params = [
            value
            for index, hit in enumerate(hits)
            for value in (index, hit.document_id, hit.version_number, hit.position)
        ]
        passage_rows = tx.fetch_all(" UNION ALL ".join([select] * len(hits)), params)
        passages = (
            _build_passage(hits[index], document_body, chunk_body)
            for index, workspace_id, document_body, chunk_body in sorted(passage_rows)
            if workspace_id in ("", scope.workspace_id)
        )
        return list(filter(None, passages))


def _build_target(tx: Transaction, scope: Scope, base: KnowledgeBase) -> SearchTarget:
    segment_rows = tx.fetch_all(
        "SELECT number, revision, chunk_count, languages FROM knowledge_segments "
        "WHERE base_id = ? AND chunk_count > 0",
        (base.id,),
    )
    base_scope = scope.workspace(base.workspace_id)
    segments = [
        SegmentInfo(base_scope, base.id, number, revision, chunk_count, languages.split())
        for number, revision, chunk_count, languages in sorted(segment_rows)
    ]
    return SearchTarget(base, rows.find_embedder(tx, scope, base), segments)


def _build_batches(documents: list[SegmentDocument]) -> list[list[_ChunkRange]]:
    batches: list[list[_ChunkRange]] = []
    row_count = _LOAD_BATCH_SIZE
    for document_id, version, _ in documents:
        for start in range(0, version.chunk_count, _LOAD_BATCH_SIZE):
            end = min(start + _LOAD_BATCH_SIZE, version.chunk_count)
            row_count += end - start
            if row_count > _LOAD_BATCH_SIZE:
                batches.append([])
                row_count = end - start
            batches[-1].append((document_id, version.number, start, end))
    return batches


def _build_passage(hit: SearchHit, document_body: str, chunk_body: str) -> Passage | None:
    state, chunk = rows.decode_state(document_body), msgspec.json.decode(chunk_body, type=Chunk)
    document, version = state.document, state.version
    if not version or version.number != hit.version_number:
        return None
    return Passage(
        knowledge_base_id=document.knowledge_base_id,
        document_id=document.id,
        external_id=document.external_id,
        title=version.title or document.external_id,
        url=version.url,
        page=chunk.page,
        heading=chunk.heading,
        text=chunk.text,
        metadata=version.metadata,
        score=hit.score,
    )
