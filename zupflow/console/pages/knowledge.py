"""Pages for knowledge bases: their documents, indexing progress and trial searches."""

from zupflow.api import knowledge, models
from zupflow.console.formats import build_choices
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.knowledge.records import MAX_QUERY_CHARACTERS
from zupflow.core.parsing.documents import FORMATS_BY_SUFFIX
from zupflow.core.records import Json

pages = Pages()


async def _get_model_choices(context: RequestContext) -> dict[str, str]:
    choices = build_choices(await context.list_all(models.list_models))
    return {"": "None: search by keywords", **choices}


@pages("/knowledge", "knowledge_bases")
async def list_bases(context: RequestContext) -> Json:
    """Show a page of knowledge bases with their document counts."""
    page = await context.list_page(knowledge.list_knowledge_bases)
    return {"page": page, "models": await _get_model_choices(context)}


list_bases.offers(knowledge.create_knowledge_base, "Now add documents.", "/knowledge/{0.id}")


@pages("/knowledge/<base_id>")
async def show_knowledge_base(context: RequestContext, base_id: str) -> Json:
    """Show a page of the documents of `base_id`, and the results of the URL's `query`."""
    results = None
    if query := context.args.get("query", "").strip()[:MAX_QUERY_CHARACTERS]:
        body = {"query": query, "limit": 5}
        results = await context.call(knowledge.search_knowledge_base, base_id=base_id, body=body)
    return {
        "base": await context.call(knowledge.get_knowledge_base, base_id=base_id),
        "page": await context.list_page(knowledge.list_documents, "status", base_id=base_id),
        "models": await _get_model_choices(context),
        "results": results,
        "suffixes": list(FORMATS_BY_SUFFIX),
    }


show_knowledge_base.offers(knowledge.update_knowledge_base, "The knowledge base is saved.")
show_knowledge_base.offers(knowledge.reindex_knowledge_base, "Reindexing has started.")
show_knowledge_base.offers(
    knowledge.delete_knowledge_base, "The knowledge base is deleted.", "/knowledge"
)
show_knowledge_base.offers(knowledge.create_document, "The document is added.")
show_knowledge_base.offers(knowledge.reindex_document, "The document is being read again.")


@show_knowledge_base.register_action(knowledge.create_document)
async def add_url(context: RequestContext, base_id: str) -> ActionResult:
    """Add the posted `url` to `base_id`, with the URL as its `external_id`."""
    context.submission.values["external_id"] = [context.submission.get("url").strip()]
    await context.submit_form(knowledge.create_document, base_id=base_id)
    return ActionResult("The URL is added.")


@pages("/knowledge/<base_id>/documents/<document_id>", "knowledge_document")
async def show_document(context: RequestContext, base_id: str, document_id: str) -> Json:
    """Show `document_id` and a page of its chunks."""
    path: Json = {"base_id": base_id, "document_id": document_id}
    query = {name: context.args[name] for name in ("cursor",) if name in context.args}
    return {
        "base": await context.call(knowledge.get_knowledge_base, base_id=base_id),
        "document": await context.call(knowledge.get_document, **path),
        "page": await context.call(knowledge.list_chunks, query=query, **path),
    }


show_document.offers(knowledge.reindex_document, "The document is being read again.")


@show_document.register_action(knowledge.delete_document)
async def delete_document(context: RequestContext, base_id: str, document_id: str) -> ActionResult:
    """Delete `document_id`, and return to the page of `base_id`."""
    await context.submit_form(knowledge.delete_document, base_id=base_id, document_id=document_id)
    return ActionResult("The document is deleted.", context.build_url(f"/knowledge/{base_id}"))
