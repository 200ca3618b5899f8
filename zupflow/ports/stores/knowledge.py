"""The stores of knowledge bases, their documents and their chunks."""

from collections.abc import Sequence
from typing import Protocol

from zupflow.core.jobs import Job
from zupflow.core.knowledge.indexing import (
    AnalyzedChunk,
    DocumentVersion,
    EmbeddedChunk,
    IndexingTask,
    SearchHit,
    SearchTarget,
    SegmentDocument,
    SegmentInfo,
)
from zupflow.core.knowledge.records import (
    Chunk,
    Document,
    DocumentError,
    DocumentQuery,
    KnowledgeBase,
    KnowledgeBaseChange,
    NewDocument,
    NewKnowledgeBase,
    Passage,
)
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class KnowledgeStore(Protocol):
    """Bases and documents. A workspace can read its environment's, but gets `Forbidden` on a write.

    A method raises `NotFound` for a base or document that its scope cannot read.
    """

    async def create_base(self, caller: Caller, new: NewKnowledgeBase) -> KnowledgeBase:
        """Create a base. Raises `Conflict` above `MAX_BASES_PER_SCOPE`."""

    async def get_base(self, scope: Scope, base_id: str) -> KnowledgeBase:
        """Return `base_id` with its document counts."""

    async def list_bases(self, scope: Scope, query: PageQuery) -> Page[KnowledgeBase]:
        """Return a page of the bases that `scope` can read."""

    async def update_base(
        self, caller: Caller, base_id: str, edit: KnowledgeBaseChange
    ) -> KnowledgeBase:
        """Apply `edit`. A change of the embedding model reindexes all documents."""

    async def reindex_base(self, caller: Caller, base_id: str) -> KnowledgeBase:
        """Compute all vectors of `base_id` again."""

    async def delete_base(self, caller: Caller, base_id: str) -> None:
        """Delete `base_id` with its documents."""

    async def put_document(self, caller: Caller, base_id: str, new: NewDocument) -> Document:
        """Create or replace the document `new.external_id`, and enqueue its indexing."""

    async def get_document(self, scope: Scope, base_id: str, document_id: str) -> Document:
        """Return `document_id` of `base_id`."""

    async def list_documents(
        self, scope: Scope, base_id: str, query: DocumentQuery
    ) -> Page[Document]:
        """Return a page of the documents of `base_id`, newest first."""

    async def list_chunks(
        self, scope: Scope, base_id: str, document_id: str, query: PageQuery
    ) -> Page[Chunk]:
        """Return a page of the searchable chunks of `document_id`, in order."""

    async def reindex_document(self, caller: Caller, base_id: str, document_id: str) -> Document:
        """Read the source of `document_id` again, and index it."""

    async def delete_document(self, caller: Caller, base_id: str, document_id: str) -> None:
        """Delete `document_id`, and the documents that it lists if it is a sitemap."""


class IndexingStore(Protocol):
    """The operations of the knowledge jobs. `job.key` is the id of a document or a base.

    A write checks the job's lease. One that takes a `task` raises `SupersededError` if the
    document or its embedding model has changed since `load_task`.
    """

    async def load_task(self, job: Job) -> IndexingTask | None:
        """Return the job's document with its inputs, or None if it or its base was deleted."""

    async def read_chunks(self, job: Job, version_number: int, start: int) -> list[AnalyzedChunk]:
        """Return a batch of the chunks of `version_number` from the position `start`."""

    async def find_vectors(self, job: Job, digests: Sequence[str]) -> dict[str, bytes]:
        """Return the vectors that any version of the document has for `digests`."""

    async def stage_chunks(
        self,
        job: Job,
        task: IndexingTask,
        chunks: Sequence[EmbeddedChunk],
        progress: float,
        *,
        progressed: bool,
    ) -> None:
        """Write `chunks` to the next version. `progressed` resets the job's attempt count."""

    async def commit_version(
        self,
        job: Job,
        task: IndexingTask,
        version: DocumentVersion,
        chunks: Sequence[EmbeddedChunk],
    ) -> bool:
        """Write the last `chunks`, make `version` searchable, and schedule the next refresh.

        Return whether obsolete rows remain. Raises `TooLarge` above `MAX_CHUNKS_PER_BASE`.
        """

    async def record_error(
        self, job: Job, task: IndexingTask, error: DocumentError, *, is_final: bool
    ) -> None:
        """Show `error` on the document. If `is_final`, mark it failed and schedule its refresh."""

    async def add_listed_urls(self, job: Job, task: IndexingTask, urls: Sequence[str]) -> None:
        """Give each of `urls` a document with the attributes of the job's sitemap.

        Raises `TooLarge` above `MAX_DOCUMENTS_FROM_SITEMAPS`.
        """

    async def delete_unlisted_documents(self, job: Job, urls: set[str], after_id: str) -> str:
        """Examine the sitemap's next documents after `after_id`, and delete those not in `urls`.

        Return the last examined id, or "" at the end.
        """

    async def delete_obsolete_chunks(self, job: Job) -> bool:
        """Delete a batch of chunks that no version needs. Return whether more may remain."""

    async def maintain_base(self, job: Job, after_id: str) -> str:
        """Reindex a batch of outdated documents after `after_id`, or delete it if the base is gone.

        Return the last processed id, or "" at the end.
        """


class SearchStore(Protocol):
    """The reads of a search."""

    async def find_targets(
        self, scope: Scope, base_ids: Sequence[str], *, include_workspace: bool = False
    ) -> list[SearchTarget]:
        """Return those of `base_ids` that `scope` can read.

        `include_workspace` adds the workspace's bases that are available to shared agents.
        """

    async def load_segment(self, segment: SegmentInfo) -> list[SegmentDocument]:
        """Return the documents of `segment`. Each has all chunks of one version."""

    async def find_passages(self, scope: Scope, hits: Sequence[SearchHit]) -> list[Passage]:
        """Return the passage of each of `hits` whose version is still searchable, in order."""
