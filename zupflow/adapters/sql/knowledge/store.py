"""The store of knowledge bases and their documents."""

import hashlib

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
)
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    SCOPE_COLUMNS,
    add_filters,
    in_scope,
    paginate,
    with_shared,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.files import file_rows
from zupflow.adapters.sql.knowledge import rows
from zupflow.adapters.sql.knowledge.rows import BASES
from zupflow.adapters.sql.maintenance import exports
from zupflow.core.errors import Conflict, Forbidden, NotFound, ValidationError
from zupflow.core.knowledge import records
from zupflow.core.knowledge.indexing import DocumentState
from zupflow.core.knowledge.records import (
    Chunk,
    Document,
    DocumentCounts,
    DocumentId,
    DocumentQuery,
    KnowledgeBase,
    KnowledgeBaseChange,
    KnowledgeBaseId,
    NewDocument,
    NewKnowledgeBase,
)
from zupflow.core.records import Page, PageQuery, apply_patch, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


def _load_document(tx: Transaction, scope: Scope, document_id: str) -> Document:
    if state := rows.find_state(tx, scope, document_id):
        return state.document
    raise NotFound("document", document_id, scope)


class SqlKnowledgeStore(SqlStore):
    """The SQL implementation of `KnowledgeStore`."""

    @audited_write("knowledge_base.created", target=AuditTarget.RESULT)
    def create_base(self, tx: Transaction, caller: Caller, new: NewKnowledgeBase) -> KnowledgeBase:
        scope, limit = caller.scope, records.MAX_BASES_PER_SCOPE
        rows.lock_knowledge(tx, scope)
        count_sql = f"SELECT COUNT(*) FROM knowledge_bases WHERE {IN_SCOPE}"
        if tx.fetch_value(count_sql, scope.row) >= limit:
            raise Conflict(f"The limit of {limit} knowledge bases is reached. Delete one first.")
        base = build_record(
            KnowledgeBase,
            new,
            id=tx.new_id(KnowledgeBaseId),
            workspace_id=scope.workspace_id or None,
            document_counts=DocumentCounts(),
            created_at=tx.now_datetime,
        )
        _validate_embedding_model(tx, scope, base)
        return BASES.insert(tx, scope, base)

    @long_read
    def get_base(self, tx: Transaction, scope: Scope, base_id: str) -> KnowledgeBase:
        return _add_counts(tx, BASES.get(tx, scope, base_id, with_shared))

    @long_read
    def list_bases(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[KnowledgeBase]:
        page = BASES.list_page(tx, scope, query, with_shared)
        return Page([_add_counts(tx, base) for base in page.data], page.next_cursor)

    @audited_write("knowledge_base.updated", target=AuditTarget.RESULT)
    def update_base(
        self, tx: Transaction, caller: Caller, base_id: str, edit: KnowledgeBaseChange
    ) -> KnowledgeBase:
        old = _lock_editable_base(tx, caller.scope, base_id)
        base = apply_patch(old, edit)
        _validate_embedding_model(tx, caller.scope, base)
        BASES.update(tx, caller.scope, base)
        if base.embedding_model_id != old.embedding_model_id:
            rows.start_base_maintenance(tx, caller.scope, base_id)
        return _add_counts(tx, base)

    @audited_write("knowledge_base.reindexed", target=AuditTarget.RESULT)
    def reindex_base(self, tx: Transaction, caller: Caller, base_id: str) -> KnowledgeBase:
        base = _lock_editable_base(tx, caller.scope, base_id)
        base = BASES.update(tx, caller.scope, replace(base, generation=base.generation + 1))
        rows.start_base_maintenance(tx, caller.scope, base_id)
        return _add_counts(tx, base)

    @audited_write("knowledge_base.deleted", target="base_id")
    def delete_base(self, tx: Transaction, caller: Caller, base_id: str) -> None:
        _lock_editable_base(tx, caller.scope, base_id)
        BASES.delete(tx, caller.scope, base_id)
        tx.execute("DELETE FROM knowledge_segments WHERE base_id = ?", (base_id,))
        rows.start_base_maintenance(tx, caller.scope, base_id)
        exports.invalidate_exports(tx, caller.scope)

    @audited_write("document.saved", target=AuditTarget.RESULT, load_result=_load_document)
    def put_document(
        self, tx: Transaction, caller: Caller, base_id: str, new: NewDocument
    ) -> Document:
        scope = caller.scope
        _lock_editable_base(tx, scope, base_id)
        file = None
        if new.file_id:
            scope_filter = in_scope if new.owns_file else with_workspaces
            file = file_rows.FILES.get(tx, scope, new.file_id, scope_filter)
        old = rows.find_by_external_id(tx, base_id, new.external_id)
        document = build_record(
            Document,
            new,
            id=old.document.id if old else tx.new_id(DocumentId),
            knowledge_base_id=base_id,
            refresh_seconds=new.refresh_seconds if new.url else None,
            sha256=file.sha256
            if file
            else new.text and hashlib.sha256(new.text.encode()).hexdigest(),
            chunk_count=old.document.chunk_count if old else 0,
            created_at=old.document.created_at if old else tx.now_datetime,
            updated_at=tx.now_datetime,
            indexed_at=old.document.indexed_at if old else None,
        )
        state = replace(old, revision=old.revision + 1) if old else DocumentState(document=document)
        state.document, state.sitemap_depth = document, 0
        state.file_workspace_id = (file and file.workspace_id) or ""
        _replace_source(tx, scope, state, new)
        owner = rows.build_owner(state.file_workspace_id, file.user or "") if file else None
        contact_id = file.contact_id if file else None
        return rows.request_indexing(tx, scope, state, owner=owner, contact_id=contact_id).document

    @read
    def get_document(
        self, tx: Transaction, scope: Scope, base_id: str, document_id: str
    ) -> Document:
        BASES.get(tx, scope, base_id, with_shared)
        return _get_state(tx, scope, base_id, document_id).document

    @long_read
    def list_documents(
        self, tx: Transaction, scope: Scope, base_id: str, query: DocumentQuery
    ) -> Page[Document]:
        BASES.get(tx, scope, base_id, with_shared)
        where = add_filters(
            ("base_id = ?", (base_id,)), status=query.status, external_id=query.external_id
        )
        return paginate(
            tx, "knowledge_documents", where, query, lambda row: rows.decode_state(row[0]).document
        )

    @long_read
    def list_chunks(
        self, tx: Transaction, scope: Scope, base_id: str, document_id: str, query: PageQuery
    ) -> Page[Chunk]:
        BASES.get(tx, scope, base_id, with_shared)
        if query.q:
            raise ValidationError.from_field("q", "Use the knowledge base's search route.")
        if not (version := _get_state(tx, scope, base_id, document_id).version):
            return Page([])
        condition = "document_id = ? AND version = ? AND position < ?"
        return paginate(
            tx,
            "knowledge_chunks",
            (condition, (document_id, version.number, version.chunk_count)),
            query,
            lambda row: msgspec.json.decode(row[0], type=Chunk),
            key="position",
            numeric=True,
            ascending=True,
        )

    @audited_write("document.reindexed", target=AuditTarget.RESULT, load_result=_load_document)
    def reindex_document(
        self, tx: Transaction, caller: Caller, base_id: str, document_id: str
    ) -> Document:
        _lock_editable_base(tx, caller.scope, base_id)
        state = _get_state(tx, caller.scope, base_id, document_id)
        state.revision += 1
        return rows.request_indexing(tx, caller.scope, state).document

    @audited_write("document.deleted", target="document_id")
    def delete_document(
        self, tx: Transaction, caller: Caller, base_id: str, document_id: str
    ) -> None:
        _lock_editable_base(tx, caller.scope, base_id)
        rows.delete_documents(
            tx, caller.scope, [_get_state(tx, caller.scope, base_id, document_id)]
        )
        exports.invalidate_exports(tx, caller.scope)


def _lock_editable_base(tx: Transaction, scope: Scope, base_id: str) -> KnowledgeBase:
    rows.lock_knowledge(tx, scope)
    base = BASES.get(tx, scope, base_id, with_shared)
    if scope.workspace_id and not base.workspace_id:
        raise Forbidden(
            "This knowledge base serves every workspace. Change it under its organization."
        )
    return base


def _get_state(tx: Transaction, scope: Scope, base_id: str, document_id: str) -> DocumentState:
    state = rows.find_state(tx, scope, document_id)
    if not state or state.document.knowledge_base_id != base_id:
        raise NotFound("document", document_id, scope)
    return state


def _add_counts(tx: Transaction, base: KnowledgeBase) -> KnowledgeBase:
    sql = "SELECT status, COUNT(*) FROM knowledge_documents WHERE base_id = ? GROUP BY status"
    return replace(base, document_counts=DocumentCounts(**dict(tx.fetch_all(sql, (base.id,)))))


def _validate_embedding_model(tx: Transaction, scope: Scope, base: KnowledgeBase) -> None:
    embedder = rows.find_embedder(tx, scope, base)
    if base.embedding_model_id and not embedder:
        raise NotFound("model", base.embedding_model_id, scope.shared)
    if embedder and embedder.connection.provider == "anthropic":
        raise ValidationError.from_field(
            "embedding_model_id", "Anthropic has no embeddings API. Use another provider's model."
        )


def _replace_source(tx: Transaction, scope: Scope, state: DocumentState, new: NewDocument) -> None:
    """Store the text of `new` or take ownership of its file, and erase the source of `state`."""
    if state.revision > 1:
        tx.execute("DELETE FROM knowledge_texts WHERE document_id = ?", (state.document.id,))
    if new.text:
        tx.execute(
            f"INSERT INTO knowledge_texts ({SCOPE_COLUMNS}, document_id, text) "
            "VALUES (?, ?, ?, ?, ?)",
            (*scope.row, state.document.id, new.text),
        )
    if state.owned_file_id and state.owned_file_id != new.file_id:
        file_rows.erase_files(tx, scope, [state.owned_file_id])
    state.owned_file_id = new.file_id if new.owns_file else None
