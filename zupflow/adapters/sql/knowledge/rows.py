"""Operations on knowledge rows within a transaction. A writer first calls `lock_knowledge`.

A statement that selects by the id of a base or document has no scope condition, so that it uses
that id's index. The id must come from a row that was read with such a condition.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Literal

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    IN_SCOPE_OR_SHARED,
    SCOPE_COLUMNS,
    RecordTable,
    build_search_text,
    with_shared,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.files import file_rows
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.tables import MODEL_CONNECTIONS, MODELS
from zupflow.adapters.sql.tenancy import audit_log
from zupflow.core.formats import json_codec
from zupflow.core.jobs import Job, format_dead_letter_error, is_dead_letter_error
from zupflow.core.knowledge.indexing import DocumentState, Embedder, build_embedder
from zupflow.core.knowledge.records import (
    DOCUMENT_JOB,
    KNOWLEDGE_BASE_JOB,
    DocumentError,
    KnowledgeBase,
)
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

BASES = RecordTable(
    "knowledge_bases", KnowledgeBase, "knowledge base", columns=["embedding_model_id"]
)
decode_state = msgspec.json.Decoder(DocumentState).decode

CHUNK_BATCH_SIZE = 256
DOCUMENT_BATCH_SIZE = 50


def lock_knowledge(tx: Transaction, scope: Scope) -> None:
    tx.acquire_lock(f"knowledge/{scope.tenant}")


def find_embedder(tx: Transaction, scope: Scope, base: KnowledgeBase) -> Embedder | None:
    """Return the embedding model of `base`, if it has one."""
    model = base.embedding_model_id and MODELS.find(tx, scope.shared, base.embedding_model_id)
    if not model:
        return None
    return build_embedder(base, model, MODEL_CONNECTIONS.get(tx, scope.shared, model.connection_id))


def find_embedding_key(tx: Transaction, scope: Scope, base: KnowledgeBase) -> str:
    embedder = find_embedder(tx, scope, base)
    return embedder.key if embedder else ""


def find_state(tx: Transaction, scope: Scope, document_id: str) -> DocumentState | None:
    """Return `document_id` if it belongs to `scope` or to its environment."""
    sql = f"SELECT body FROM knowledge_documents WHERE id = ? AND {IN_SCOPE_OR_SHARED}"
    body = tx.fetch_value(sql, (document_id, *scope.row))
    return decode_state(body) if body else None


def find_by_external_id(tx: Transaction, base_id: str, external_id: str) -> DocumentState | None:
    sql = "SELECT body FROM knowledge_documents WHERE base_id = ? AND external_id = ?"
    body = tx.fetch_value(sql, (base_id, external_id))
    return decode_state(body) if body else None


def save_state(
    tx: Transaction, scope: Scope, state: DocumentState, **extra_columns: str | None
) -> None:
    """Insert or update the row of `state`, and set its `extra_columns`."""
    document = state.document
    values = {
        "status": document.status,
        "segment": state.segment,
        "sitemap_id": document.sitemap_id,
        "search": build_search_text(document.id, document.external_id, document.title),
        "body": json_codec.encode(state),
        **extra_columns,
    }
    assignments = ", ".join(f"{column} = excluded.{column}" for column in values)
    tx.execute(
        f"INSERT INTO knowledge_documents ({SCOPE_COLUMNS}, id, base_id, external_id, "
        f"{', '.join(values)}) VALUES (?, ?, ?, ?, ?, ?{', ?' * len(values)}) "
        f"ON CONFLICT (id) DO UPDATE SET {assignments}",
        (
            *scope.row,
            document.id,
            document.knowledge_base_id,
            document.external_id,
            *values.values(),
        ),
    )


def request_indexing(
    tx: Transaction, scope: Scope, state: DocumentState, **extra_columns: str | None
) -> DocumentState:
    """Save and return `state` with the status `indexing`, and wake its job."""
    state = replace(
        state, document=replace(state.document, status="indexing", progress=0, error=None)
    )
    save_state(tx, scope, state, **extra_columns)
    job_rows.wake_job(tx, scope, DOCUMENT_JOB, state.document.id)
    return state


def delete_chunks(tx: Transaction, document_id: str, condition: str = "", *params: int) -> int:
    """Delete a batch of the document's chunks that match `condition`, and return their number."""
    rows = tx.fetch_all(
        f"SELECT version, position FROM knowledge_chunks WHERE document_id = ? {condition} "
        f"LIMIT {CHUNK_BATCH_SIZE}",
        (document_id, *params),
    )
    if rows:
        sql = "DELETE FROM knowledge_chunks WHERE document_id = ? AND version = ? AND position = ?"
        tx.execute_many(sql, [(document_id, *row) for row in rows])
    return len(rows)


def delete_documents(tx: Transaction, scope: Scope, states: Sequence[DocumentState]) -> None:
    """Delete `states`, and about one batch of their chunks. Their jobs delete what remains."""
    deleted_count = 0
    for state in states:
        document = state.document
        tx.execute("DELETE FROM knowledge_documents WHERE id = ?", (document.id,))
        tx.execute("DELETE FROM knowledge_texts WHERE document_id = ?", (document.id,))
        if state.version:
            tx.execute(
                "UPDATE knowledge_segments SET revision = revision + 1, "
                "chunk_count = chunk_count - ? WHERE base_id = ? AND number = ?",
                (state.version.chunk_count, document.knowledge_base_id, state.segment),
            )
        if state.owned_file_id:
            file_rows.erase_files(tx, scope, [state.owned_file_id])
        if deleted_count < CHUNK_BATCH_SIZE:
            deleted_count += delete_chunks(tx, document.id)
        if deleted_count >= CHUNK_BATCH_SIZE or state.is_sitemap:
            job_rows.wake_job(tx, scope, DOCUMENT_JOB, document.id)
        else:
            job_rows.revoke_job(tx, scope, DOCUMENT_JOB, document.id)
        tx.record_erasure()


def maintain_base(tx: Transaction, scope: Scope, base_id: str, after_id: str) -> str:
    """Implement `IndexingStore.maintain_base` for `base_id`."""
    base = BASES.find(tx, scope, base_id)
    rows = tx.fetch_all(
        "SELECT id, embedding_key, body FROM knowledge_documents WHERE base_id = ? AND id > ? "
        f"ORDER BY id LIMIT {DOCUMENT_BATCH_SIZE}",
        (base_id, after_id),
    )
    if base is None:
        delete_documents(tx, scope, [decode_state(body) for _, _, body in rows])
    else:
        current_key = find_embedding_key(tx, scope, base)
        for _, embedding_key, body in rows:
            if embedding_key != current_key:
                request_indexing(tx, scope, decode_state(body))
    return rows[-1][0] if len(rows) == DOCUMENT_BATCH_SIZE else ""


def start_base_maintenance(tx: Transaction, scope: Scope, base_id: str) -> None:
    """Process the first batch of `maintain_base`, and leave any others to the base's job."""
    if maintain_base(tx, scope, base_id, ""):
        job_rows.wake_job(tx, scope, KNOWLEDGE_BASE_JOB, base_id)


def reindex_bases_of_model(tx: Transaction, scope: Scope, model_id: str) -> None:
    """Wake the job of each base that embeds with `model_id`, which has changed."""
    sql = "SELECT workspace_id, id FROM knowledge_bases WHERE embedding_model_id = ?"
    for workspace_id, base_id in sorted(tx.fetch_all(sql, (model_id,))):
        job_rows.wake_job(tx, scope.workspace(workspace_id), KNOWLEDGE_BASE_JOB, base_id)


def build_owner(workspace_id: str, user: str) -> str:
    """Return the value of the `owner` column for the files of `user`, which may be empty."""
    return f"{workspace_id}/{user}"


def erase_owned_documents(
    tx: Transaction, scope: Scope, column: Literal["owner", "contact_id"], value: str
) -> int:
    """Delete the documents made from the files of a user or contact, and return their number."""
    sql = "SELECT workspace_id, id FROM knowledge_documents WHERE {} = ?"
    rows = tx.fetch_all(
        f"{sql.format(column)} UNION {sql.format(f'indexed_{column}')}", (value, value)
    )
    _erase_documents(tx, scope, rows)
    return len(rows)


def erase_shared_documents(tx: Transaction, scope: Scope) -> None:
    """Delete the documents of shared bases that are made from the files of workspace `scope`."""
    prefix = build_owner(scope.workspace_id, "")
    rows = tx.fetch_all(
        f"SELECT workspace_id, id FROM knowledge_documents WHERE {IN_SCOPE} "
        f"AND ? IN (substr(owner, 1, {len(prefix)}), substr(indexed_owner, 1, {len(prefix)}))",
        (*scope.shared.row, prefix),
    )
    _erase_documents(tx, scope, rows)


def _erase_documents(tx: Transaction, scope: Scope, rows: Sequence[Row]) -> None:
    """Delete the documents of `rows`, each of which is a workspace id and a document id."""
    for workspace_id, group in groupby(sorted(rows), itemgetter(0)):
        document_scope = scope.workspace(workspace_id)  # A shared base can have such a document.
        lock_knowledge(tx, document_scope)
        states = [find_state(tx, document_scope, document_id) for _, document_id in group]
        delete_documents(tx, document_scope, list(filter(None, states)))


def fail_dead_base(tx: Transaction, job: Job, reason: str) -> None:
    """Audit the failure of the dead-lettered `job`, whose base may be deleted."""
    audit_log.write_entry(tx, Caller(job.scope), "knowledge_base.maintenance_failed", job.key)


def fail_dead_document(tx: Transaction, job: Job, reason: str) -> None:
    """Mark the document of the dead-lettered `job` as failed for `reason`."""
    lock_knowledge(tx, job.scope)
    if state := find_state(tx, job.scope, job.key):
        error = DocumentError("job_dead", format_dead_letter_error(job.kind, reason))
        state.document = replace(state.document, status="failed", error=error)
        save_state(tx, job.scope, state)


def recover_dead_document(tx: Transaction, job: Job) -> None:
    """Undo `fail_dead_document`."""
    lock_knowledge(tx, job.scope)
    state = find_state(tx, job.scope, job.key)
    if state and (error := state.document.error) and is_dead_letter_error(error.message, job.kind):
        state.document = replace(state.document, status="indexing", error=None)
        save_state(tx, job.scope, state)


def validate_base_ids(tx: Transaction, scope: Scope, base_ids: Iterable[str]) -> None:
    """Raise `NotFound` unless an agent of `scope` can search each of `base_ids` in some run."""
    for base_id in base_ids:
        BASES.get(tx, scope, base_id, with_shared if scope.workspace_id else with_workspaces)


def is_model_used(tx: Transaction, model_id: str) -> bool:
    """Return whether a base embeds with `model_id`."""
    sql = "SELECT 1 FROM knowledge_bases WHERE embedding_model_id = ? LIMIT 1"
    return bool(tx.fetch_one(sql, (model_id,)))
