"""The client resources for knowledge bases and their documents."""

from zupflow.client.operations import NO_CONTENT, ApiResource, M, define_call, define_list
from zupflow.core.knowledge import records
from zupflow.core.knowledge.records import Document, KnowledgeBase
from zupflow.core.records import PageQuery

_BASE = "O|W/knowledge-bases/{id}"
_DOCUMENT = f"{_BASE}/documents/{{id}}"


class KnowledgeBasesResource(ApiResource[M]):
    create = define_call("POST O|W/knowledge-bases", KnowledgeBase, records.NewKnowledgeBase)
    list = define_list("GET O|W/knowledge-bases", KnowledgeBase, PageQuery)
    get = define_call(f"GET {_BASE}", KnowledgeBase).by_id()
    update = define_call(f"PATCH {_BASE}", KnowledgeBase, records.KnowledgeBaseChange).by_id()
    delete = define_call(f"DELETE {_BASE}", NO_CONTENT).by_id()
    reindex = define_call(f"POST {_BASE}/reindex", KnowledgeBase).by_id()
    search = define_call(
        f"POST {_BASE}/search", records.SearchResults, records.SearchRequest
    ).by_id()


class DocumentsResource(ApiResource[M]):
    create = define_call(f"POST {_BASE}/documents", Document, records.NewDocument).by_id()
    list = define_list(f"GET {_BASE}/documents", Document, records.DocumentQuery).by_id()
    get = define_call(f"GET {_DOCUMENT}", Document).by_id().by_id()
    chunks = define_list(f"GET {_DOCUMENT}/chunks", records.Chunk, PageQuery).by_id().by_id()
    reindex = define_call(f"POST {_DOCUMENT}/reindex", Document).by_id().by_id()
    delete = define_call(f"DELETE {_DOCUMENT}", NO_CONTENT).by_id().by_id()
