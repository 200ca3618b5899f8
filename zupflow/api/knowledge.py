"""Routes for knowledge bases, their documents, and search."""

from msgspec.structs import replace

from zupflow.api.framework.routing import Routes, get_org_and_workspace_paths
from zupflow.core.knowledge.records import (
    Chunk,
    Document,
    DocumentId,
    DocumentQuery,
    KnowledgeBase,
    KnowledgeBaseChange,
    KnowledgeBaseId,
    NewDocument,
    NewKnowledgeBase,
    SearchRequest,
    SearchResults,
    validate_document,
)
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services
from zupflow.services.knowledge import search
from zupflow.services.urls import check_url

routes = Routes("knowledge")
_BASE = "/knowledge-bases/{base_id}"
_DOCUMENT = f"{_BASE}/documents/{{document_id}}"


@routes.post(*get_org_and_workspace_paths("/knowledge-bases"), role="developer", status=201)
async def create_knowledge_base(
    services: Services, caller: Caller, body: NewKnowledgeBase
) -> KnowledgeBase:
    """Create a knowledge base. One of the organization serves every workspace."""
    return await services.stores.knowledge.create_base(caller, body)


@routes.get(*get_org_and_workspace_paths("/knowledge-bases"), role="viewer")
async def list_knowledge_bases(
    services: Services, caller: Caller, query: PageQuery
) -> Page[KnowledgeBase]:
    """List knowledge bases. A workspace's list includes those of the organization."""
    return await services.stores.knowledge.list_bases(caller.scope, query)


@routes.get(*get_org_and_workspace_paths(_BASE), role="viewer")
async def get_knowledge_base(
    services: Services, caller: Caller, base_id: KnowledgeBaseId
) -> KnowledgeBase:
    """Return a knowledge base, with the number of documents in each status."""
    return await services.stores.knowledge.get_base(caller.scope, base_id)


@routes.patch(*get_org_and_workspace_paths(_BASE), role="developer")
async def update_knowledge_base(
    services: Services, caller: Caller, base_id: KnowledgeBaseId, body: KnowledgeBaseChange
) -> KnowledgeBase:
    """Update the fields that the body contains. A new embedding model reindexes every document."""
    return await services.stores.knowledge.update_base(caller, base_id, body)


@routes.delete(*get_org_and_workspace_paths(_BASE), role="developer")
async def delete_knowledge_base(
    services: Services, caller: Caller, base_id: KnowledgeBaseId
) -> None:
    """Permanently erase a knowledge base and its documents."""
    await services.stores.knowledge.delete_base(caller, base_id)


@routes.post(*get_org_and_workspace_paths(f"{_BASE}/reindex"), role="developer")
async def reindex_knowledge_base(
    services: Services, caller: Caller, base_id: KnowledgeBaseId
) -> KnowledgeBase:
    """Compute every vector again, as is needed if the provider changes the model behind a name."""
    return await services.stores.knowledge.reindex_base(caller, base_id)


@routes.post(*get_org_and_workspace_paths(f"{_BASE}/search"), role="viewer")
async def search_knowledge_base(
    services: Services, caller: Caller, base_id: KnowledgeBaseId, body: SearchRequest
) -> SearchResults:
    """Return the passages that best match a query, best first."""
    return await search.search_base(services, caller.scope, base_id, body)


@routes.post(*get_org_and_workspace_paths(f"{_BASE}/documents"), role="developer", status=201)
async def create_document(
    services: Services, caller: Caller, base_id: KnowledgeBaseId, body: NewDocument
) -> Document:
    """Index a text, a file, or the page or sitemap at a URL.

    A repeated `external_id` replaces the document. Its old version is searchable until the new one
    is ready.
    """
    validate_document(body)
    if body.url:
        body = replace(body, url=(url := body.url.strip()))
        check_url(services, "url", url)
    return await services.stores.knowledge.put_document(caller, base_id, body)


@routes.get(*get_org_and_workspace_paths(f"{_BASE}/documents"), role="viewer")
async def list_documents(
    services: Services, caller: Caller, base_id: KnowledgeBaseId, query: DocumentQuery
) -> Page[Document]:
    """List the documents of a knowledge base."""
    return await services.stores.knowledge.list_documents(caller.scope, base_id, query)


@routes.get(*get_org_and_workspace_paths(_DOCUMENT), role="viewer")
async def get_document(
    services: Services, caller: Caller, base_id: KnowledgeBaseId, document_id: DocumentId
) -> Document:
    """Return a document, with its indexing status."""
    return await services.stores.knowledge.get_document(caller.scope, base_id, document_id)


@routes.get(*get_org_and_workspace_paths(f"{_DOCUMENT}/chunks"), role="viewer")
async def list_chunks(
    services: Services,
    caller: Caller,
    base_id: KnowledgeBaseId,
    document_id: DocumentId,
    query: PageQuery,
) -> Page[Chunk]:
    """List the searchable chunks of a document, in order."""
    return await services.stores.knowledge.list_chunks(caller.scope, base_id, document_id, query)


@routes.post(*get_org_and_workspace_paths(f"{_DOCUMENT}/reindex"), role="developer")
async def reindex_document(
    services: Services, caller: Caller, base_id: KnowledgeBaseId, document_id: DocumentId
) -> Document:
    """Read a document's source again: retry a failed document, or refresh a URL now."""
    return await services.stores.knowledge.reindex_document(caller, base_id, document_id)


@routes.delete(*get_org_and_workspace_paths(_DOCUMENT), role="developer")
async def delete_document(
    services: Services, caller: Caller, base_id: KnowledgeBaseId, document_id: DocumentId
) -> None:
    """Permanently erase a document. A sitemap's pages are erased with it."""
    await services.stores.knowledge.delete_document(caller, base_id, document_id)
