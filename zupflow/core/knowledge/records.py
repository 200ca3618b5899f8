"""Knowledge bases, their documents, and searches."""

from datetime import datetime
from typing import Annotated, Literal, NewType

from msgspec import UNSET, Meta, Struct, UnsetType

from zupflow.core import ids
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import FileId
from zupflow.core.formats import json_codec
from zupflow.core.ids import ModelId
from zupflow.core.records import ApiInput, Name, PageQuery, Url

KnowledgeBaseId = NewType("KnowledgeBaseId", str)
DocumentId = NewType("DocumentId", str)
ids.register_prefix(KnowledgeBaseId, "kb")
ids.register_prefix(DocumentId, "doc")

DOCUMENT_JOB = "knowledge_document"
"""Indexes and refreshes one document. After a deletion, it deletes the remaining rows."""
KNOWLEDGE_BASE_JOB = "knowledge_base"
"""Requests reindexing after a change of model, or deletes the documents of a deleted base."""

MAX_BASES_PER_SCOPE = 100
MAX_CHUNKS_PER_BASE = 1_000_000
MAX_CHUNKS_PER_DOCUMENT = 50_000
MAX_EXTERNAL_ID_CHARACTERS = 600
MAX_METADATA_BYTES = 4096
MAX_QUERY_CHARACTERS = 4000
MAX_SEARCH_RESULTS = 50
MAX_TITLE_CHARACTERS = 300
DEFAULT_REFRESH_SECONDS = 24 * 3600

DocumentStatus = Literal["indexing", "ready", "failed"]
ExternalId = Annotated[
    str, Meta(min_length=1, max_length=MAX_EXTERNAL_ID_CHARACTERS, pattern=json_codec.NOT_BLANK)
]
MetadataValue = str | int | float | bool
Metadata = dict[str, MetadataValue | list[MetadataValue]]
Query = Annotated[
    str, Meta(min_length=1, max_length=MAX_QUERY_CHARACTERS, pattern=json_codec.NOT_BLANK)
]
RefreshSeconds = Annotated[int, Meta(ge=60, le=365 * 24 * 3600)]
ResultLimit = Annotated[int, Meta(ge=1, le=MAX_SEARCH_RESULTS)]


class NewKnowledgeBase(ApiInput):
    audit = ("embedding_model_id", "available_to_shared_agents")

    name: Name
    embedding_model_id: ModelId | None = None
    available_to_shared_agents: bool = True  # of a workspace's base, in that workspace's runs


class KnowledgeBaseChange(ApiInput):
    audit = ("embedding_model_id", "available_to_shared_agents")

    name: Name | UnsetType = UNSET
    embedding_model_id: ModelId | UnsetType | None = UNSET
    available_to_shared_agents: bool | UnsetType = UNSET


class DocumentCounts(Struct):
    indexing: int = 0
    ready: int = 0
    failed: int = 0


class KnowledgeBase(Struct, kw_only=True):
    id: KnowledgeBaseId
    workspace_id: str | None  # null when it serves every workspace
    name: str
    embedding_model_id: ModelId | None
    available_to_shared_agents: bool
    document_counts: DocumentCounts
    generation: int = 1  # incremented by each request to reindex
    created_at: datetime


class NewDocument(ApiInput, kw_only=True):
    external_id: ExternalId
    title: Annotated[str, Meta(max_length=MAX_TITLE_CHARACTERS)] | None = None
    text: str | None = None
    file_id: FileId | None = None
    url: Url | None = None
    metadata: Metadata = {}
    # For `url`. Null disables the refresh.
    refresh_seconds: RefreshSeconds | None = DEFAULT_REFRESH_SECONDS
    owns_file: bool = False  # whether the file is deleted when the document no longer uses it


class DocumentError(Struct, frozen=True):
    code: str
    message: str


class Document(Struct, kw_only=True):
    id: DocumentId
    knowledge_base_id: KnowledgeBaseId
    external_id: str
    title: str | None
    file_id: FileId | None = None
    url: str | None = None
    sitemap_id: DocumentId | None = None  # the sitemap document that lists this one
    metadata: Metadata = {}
    refresh_seconds: int | None = None
    sha256: str | None = None  # of the text, the file or the fetched content
    status: DocumentStatus = "indexing"
    progress: float = 0  # of the indexing, from 0 to 1
    error: DocumentError | None = None  # with `indexing`, the cause of a pending retry
    warnings: list[str] = []
    chunk_count: int = 0  # of the searchable version
    created_at: datetime
    updated_at: datetime
    indexed_at: datetime | None = None
    next_refresh_at: datetime | None = None


class DocumentQuery(PageQuery):
    status: DocumentStatus | None = None
    external_id: ExternalId | None = None


class Chunk(Struct, gc=False):
    """A part of a document that is retrieved as a unit."""

    text: str
    heading: str | None = None
    page: int | None = None


class SearchRequest(ApiInput):
    query: Query
    limit: ResultLimit = 10
    # A document must match every key. A list matches any of its values.
    filter: Metadata = {}


class Passage(Struct, kw_only=True):
    """A chunk that a search found."""

    knowledge_base_id: KnowledgeBaseId
    document_id: DocumentId
    external_id: str
    title: str
    url: str | None
    page: int | None
    heading: str | None
    text: str
    metadata: Metadata
    score: float


class SearchResults(Struct):
    data: list[Passage]
    mode: Literal["keyword", "hybrid"]
    warnings: list[str]  # why an embedding model was not used


def validate_document(new: NewDocument) -> None:
    """Raise `ValidationError` unless `new` has one source, and metadata within the limit."""
    if sum(source is not None for source in (new.text, new.file_id, new.url)) != 1:
        raise ValidationError.from_field("text", "Give exactly one of text, file_id and url.")
    if new.text is not None and (not new.text or new.text.isspace()):
        raise ValidationError.from_field("text", "Must not be blank.")
    validate_metadata("metadata", new.metadata)


def validate_metadata(field: str, metadata: Metadata) -> None:
    """Raise `ValidationError` for `field` if `metadata` exceeds `MAX_METADATA_BYTES`."""
    if json_codec.measure_size(metadata) > MAX_METADATA_BYTES:
        raise ValidationError.from_field(field, f"Exceeds {MAX_METADATA_BYTES} bytes as JSON.")
