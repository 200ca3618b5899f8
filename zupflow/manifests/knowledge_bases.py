"""The `knowledge_bases` section of a manifest."""

from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from zupflow.client import Zupflow
from zupflow.core.errors import ValidationError, ZupflowError
from zupflow.core.files.records import MAX_FILE_BYTES
from zupflow.core.ids import ModelId
from zupflow.core.knowledge.records import (
    DEFAULT_REFRESH_SECONDS,
    MAX_TITLE_CHARACTERS,
    Document,
    ExternalId,
    KnowledgeBase,
    Metadata,
    RefreshSeconds,
    validate_metadata,
)
from zupflow.core.records import ApiInput, Json, Url
from zupflow.manifests.apply_context import ApplyContext, build_writer
from zupflow.manifests.apply_state import ApplyState, ManifestChange, is_json_equal
from zupflow.manifests.entries import ManifestEntry
from zupflow.manifests.knowledge_sync import (
    create_file_document,
    hash_file,
    plan_sync,
    upload_document,
)

URL_METADATA: Metadata = {"manifest_url": True}


class DocumentFields(ApiInput, kw_only=True, omit_defaults=True):
    """A document with its own `external_id`, whose source is either `file` or `url`."""

    external_id: ExternalId
    file: str | None = None  # relative to the manifest
    url: Url | None = None
    title: Annotated[str, Meta(max_length=MAX_TITLE_CHARACTERS)] | None = None
    metadata: Metadata = {}
    refresh_seconds: RefreshSeconds | None = DEFAULT_REFRESH_SECONDS  # for `url`


class KnowledgeBaseFields(Struct):
    embedding_model_id: ModelId | None = None
    directory: str | None = None  # relative to the manifest
    urls: list[ExternalId] = []
    documents: list[DocumentFields] = []


def apply_knowledge_base(context: ApplyContext, entry: ManifestEntry) -> KnowledgeBase | None:
    """Apply the shared base `entry`, and start indexing its new and changed sources."""
    client, state = context.shared, context.state
    context.checker.check_embedding_model(entry)
    current = state.find_by_name(entry, context.inventory.knowledge_bases)
    desired = state.resolve_references(entry, name=entry.name)
    directory, urls = desired.pop("directory"), desired.pop("urls")
    declared_documents: list[DocumentFields] = desired.pop("documents")
    save = build_writer(client.knowledge_bases, current)
    base: KnowledgeBase | None = state.upsert_record(entry, current, desired, save)
    base_id = base.id if base else ""
    documents = list(client.documents.list(base_id)) if current else []
    unlisted = _apply_urls(client, state, entry, base_id, urls, documents)
    documents_by_external_id = {document.external_id: document for document in documents}
    for index, declared in enumerate(declared_documents):
        stored = documents_by_external_id.get(declared.external_id)
        try:
            _apply_document(client, state, entry, base_id, declared, stored)
        except ValidationError as error:
            state.errors += [
                entry.location.build_error(message, f"documents[{index}].{name}")
                for name, message in error.fields.items()
            ]
    if directory:
        path = entry.location.resolve_path(directory)
        unlisted += _apply_directory(client, state, entry, base_id, path, documents)
    for document in unlisted:
        delete = partial(client.documents.delete, base_id, document.id)
        state.prune_record("document", f"{entry.name}/{document.external_id}", delete)
    return base


def _apply_document(
    client: Zupflow,
    state: ApplyState,
    entry: ManifestEntry,
    base_id: str,
    declared: DocumentFields,
    stored: Document | None,
) -> None:
    """Save `declared` unless `stored` matches it. Raises `ValidationError` if it is invalid."""
    if bool(declared.file) == bool(declared.url):
        raise ValidationError.from_field("file", "Give either `file` or `url`.")
    validate_metadata("metadata", declared.metadata)
    fields: Json = {name: getattr(declared, name) for name in ("external_id", "title", "metadata")}
    if declared.url:
        if state.dry_run and (reason := client.checks.url(declared.url).reason):
            raise ValidationError.from_field("url", reason)
        fields |= {"url": declared.url.strip(), "refresh_seconds": declared.refresh_seconds}
        save, expected = partial(client.documents.create, base_id, **fields), fields
    else:
        path = entry.location.resolve_path(str(declared.file))
        try:
            if not 0 < path.stat().st_size <= MAX_FILE_BYTES:
                message = f"The file is empty or larger than {MAX_FILE_BYTES} bytes."
                raise ValidationError.from_field("file", message)
            expected = fields | {"sha256": hash_file(path)}
        except OSError as error:
            raise ValidationError.from_field("file", f"{path}: {error.strerror}.") from None
        save = partial(create_file_document, client, base_id, path, path.name, **fields)
    if not (stored and is_json_equal({name: getattr(stored, name) for name in expected}, expected)):
        name = f"{entry.name}/{declared.external_id}"
        change = ManifestChange("update" if stored else "create", "document", name)
        state.apply_change(entry, change, save)


def _apply_urls(
    client: Zupflow,
    state: ApplyState,
    entry: ManifestEntry,
    base_id: str,
    urls: list[str],
    documents: list[Document],
) -> list[Document]:
    """Add a document for each new one of `urls`, and return those of the URLs that were removed."""
    existing_urls = {document.url for document in documents}
    for url in dict.fromkeys(urls):
        if state.dry_run and (reason := client.checks.url(url).reason):
            state.errors.append(entry.location.build_error(reason, "urls"))
        if url not in existing_urls:
            create = partial(
                client.documents.create, base_id, external_id=url, url=url, metadata=URL_METADATA
            )
            state.apply_change(entry, ManifestChange("create", "document", url), create)
    return [
        document
        for document in documents
        if document.metadata == URL_METADATA and not (document.sitemap_id or document.url in urls)
    ]


def _apply_directory(
    client: Zupflow,
    state: ApplyState,
    entry: ManifestEntry,
    base_id: str,
    directory: Path,
    documents: list[Document],
) -> list[Document]:
    """Upload the new and changed files, and return the documents of those that were removed."""
    try:
        plan = plan_sync(directory, documents)
    except ZupflowError as error:
        state.errors.append(entry.location.build_error(error.message, "directory"))
        return []
    for external_id, path in plan.uploads.items():
        if not 0 < path.stat().st_size <= MAX_FILE_BYTES:
            message = f"{external_id} is empty or larger than {MAX_FILE_BYTES} bytes."
            state.errors.append(entry.location.build_error(message, "directory"))
        name = f"{entry.name}/{external_id}"
        change = ManifestChange(
            "update" if external_id in plan.existing else "create", "document", name
        )
        state.apply_change(
            entry, change, partial(upload_document, client, base_id, plan, external_id)
        )
    return plan.deletions
