"""The records that indexing and search exchange with the store.

A document's chunks are stored by version. Indexing writes the next version while the current one
stays searchable, and one commit switches between them. Each document belongs to one *segment* of
its base, which is the unit that a search loads and caches.
"""

import hashlib
from typing import NamedTuple

import msgspec
from msgspec import Struct

from zupflow.core.agents.models import Model, ModelConnection
from zupflow.core.knowledge.records import Chunk, Document, KnowledgeBase, Metadata
from zupflow.core.scope import Scope

SEGMENT_CHUNK_COUNT = 4096
"""A segment accepts new documents until it has this many chunks."""


class Embedder(Struct, frozen=True):
    """A base's embedding model. Only vectors with the same `key` are comparable."""

    model: Model
    connection: ModelConnection
    key: str


def build_embedder(base: KnowledgeBase, model: Model, connection: ModelConnection) -> Embedder:
    identity = (connection.provider, connection.base_url, model.name, model.options)
    encoded = msgspec.json.encode((identity, base.generation), order="sorted")
    return Embedder(model, connection, hashlib.blake2b(encoded, digest_size=8).hexdigest())


def build_indexed_text(title: str, chunk: Chunk) -> str:
    """Return the text from which the terms and the vector of `chunk` are computed."""
    return "\n".join(filter(None, dict.fromkeys((title, chunk.heading, chunk.text))))


class AnalyzedChunk(Struct, array_like=True, gc=False):
    chunk: Chunk
    token_count: int
    terms: bytes  # see `chunking.encode_terms`


class AnalyzedDocument(Struct):
    """The chunks of a document, or the URLs that it lists if it is a sitemap."""

    chunks: list[AnalyzedChunk] = []
    title: str = ""
    languages: list[str] = []
    warnings: list[str] = []
    sitemap_urls: list[str] = []


class EmbeddedChunk(NamedTuple):
    position: int
    analyzed: AnalyzedChunk
    digest: str  # of the embedder's key and input
    vector: bytes  # little-endian float32 of unit length, or empty


class DocumentVersion(Struct, kw_only=True):
    """The searchable version of a document, with the attributes that it had when it was indexed."""

    number: int
    revision: int
    title: str
    url: str | None
    metadata: Metadata
    sha256: str | None
    languages: list[str]
    chunk_count: int
    embedding_key: str
    warnings: list[str]


class DocumentState(Struct, kw_only=True):
    """A document with the fields that the API does not show."""

    document: Document
    revision: int = 1  # incremented when its source must be read again
    version: DocumentVersion | None = None
    segment: int | None = None
    file_workspace_id: str = ""
    owned_file_id: str | None = None  # erased when the document no longer uses it
    sitemap_depth: int = 0  # the number of sitemaps that lead to it
    is_sitemap: bool = False

    @property
    def next_version_number(self) -> int:
        return self.version.number + 1 if self.version else 1


class IndexingTask(Struct, kw_only=True):
    state: DocumentState
    embedder: Embedder | None
    text: str | None
    is_paused: bool

    @property
    def embedding_key(self) -> str:
        return self.embedder.key if self.embedder else ""


class SegmentInfo(Struct, frozen=True):
    scope: Scope
    base_id: str
    number: int
    revision: int  # incremented by each change to one of its documents
    chunk_count: int
    languages: list[str]


class SearchTarget(Struct):
    """A base, with what is needed to search it."""

    base: KnowledgeBase
    embedder: Embedder | None
    segments: list[SegmentInfo]


class SegmentDocument(NamedTuple):
    """A document's searchable version, with the token count, terms and vector of each chunk."""

    id: str
    version: DocumentVersion
    chunks: list[tuple[int, bytes, bytes]]


class SearchHit(NamedTuple):
    scope: Scope
    document_id: str
    version_number: int
    position: int
    score: float


class SupersededError(Exception):
    """The document or its base's embedding model changed after the `IndexingTask` was read."""
