"""Operations on file records within a transaction: quota, references and erasure."""

from collections.abc import Sequence
from itertools import product
from typing import Literal

import msgspec

from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS, RecordTable
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.tenancy.admission import load_controls
from zupflow.core.errors import NotFound, ValidationError
from zupflow.core.files.media_types import BINARY
from zupflow.core.files.records import FILE_CLEANUP_JOB, File, FileId, FileReference, FileUsage
from zupflow.core.jobs import NewJob
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope
from zupflow.core.tenancy.controls import Limits

FILES = RecordTable(
    "files",
    File,
    "file",
    columns=("size", "source", "sha256", "contact_id", "conversation_id", "run_id"),
    search=("id", "name", "user"),
)

_CLEANUP_BATCH_SIZE = 100
_WORKSPACE_HOLDER = "workspace"  # of a shared upload, which no user's erasure releases
_DEFINITION_TABLES = ("agents", "flows", "flow_versions", "knowledge_documents")
_UNAVAILABLE_FILE = FileReference(FileId(""), "unavailable", BINARY, 0)


def get_usage(tx: Transaction, scope: Scope) -> FileUsage:
    """Return the total size of the files of `scope`, and its quota."""
    own, shared = load_controls(tx, scope)
    used_bytes = tx.fetch_value(f"SELECT used_bytes FROM file_usage WHERE {IN_SCOPE}", scope.row)
    return FileUsage(used_bytes or 0, (own.limits or shared.limits or Limits()).max_storage_bytes)


def insert_file(tx: Transaction, scope: Scope, file: File) -> File:
    """Insert `file`, and cancel its cleanup job. Raises `TooLarge` if it exceeds the quota."""
    _lock_files(tx, scope)
    get_usage(tx, scope).check_capacity(file.size)
    _add_usage(tx, scope, file.size)
    job_rows.revoke_job(tx, scope, FILE_CLEANUP_JOB, file.id)
    return FILES.insert(tx, scope, file, user_id=file.user)


def attach_to_run(
    tx: Transaction, scope: Scope, run: Run, file_ids: Sequence[str]
) -> list[FileReference]:
    """Return the references of the input files `file_ids`, and record that `run` uses them.

    The run of a chat or flow does not raise, since nobody could correct its request. Its model is
    told that such a file is deleted.

    Raises:
        NotFound: One of `file_ids` is not a file of `scope`.
        ValidationError: One belongs to another user than the run's.
    """
    _lock_files(tx, scope)
    references = []
    for file_id in dict.fromkeys(file_ids):
        file = FILES.find(tx, scope, file_id)
        if not file or (file.user and run.user and file.user != run.user):
            if run.conversation_id or "flow_session_id" in (run.context or {}):
                references.append(_UNAVAILABLE_FILE)
                continue
            if not file:
                raise NotFound("file", file_id, scope)
            raise ValidationError.from_field("file_ids", f"{file_id} belongs to another user.")
        if file.source == "request":
            _add_reference(tx, scope, run.id, file_id)
        elif not file.user:
            _add_user_reference(tx, scope, run.user, file_id)
        references.append(file.reference)
    return references


def _add_user_reference(tx: Transaction, scope: Scope, user: str | None, file_id: str) -> None:
    """Record that `user` uses `file_id`. With a second user, or with none, it becomes shared."""
    holder = _build_user_holder(user) if user else _WORKSPACE_HOLDER
    sql = "SELECT 1 FROM file_references WHERE file_id = ? AND holder <> ? LIMIT 1"
    is_shared = tx.fetch_one(sql, (file_id, holder))
    _add_reference(tx, scope, _WORKSPACE_HOLDER if is_shared else holder, file_id)


def attach_to_message(
    tx: Transaction, scope: Scope, file_ids: Sequence[str]
) -> list[FileReference]:
    """Return the references of the `file_ids` that an operator sends, and mark uploads as shared.

    Raises `NotFound` for one that is not in `scope`.
    """
    if file_ids:
        _lock_files(tx, scope)
    files = [FILES.get(tx, scope, file_id) for file_id in dict.fromkeys(file_ids)]
    for file in files:
        if file.source == "upload" and not file.user:
            _add_reference(tx, scope, _WORKSPACE_HOLDER, file.id)
    return [file.reference for file in files]


def _add_reference(tx: Transaction, scope: Scope, holder: str, file_id: str) -> None:
    tx.execute(
        f"INSERT INTO file_references ({SCOPE_COLUMNS}, holder, file_id) VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT DO NOTHING",
        (*scope.row, holder, file_id),
    )


def _release_references(tx: Transaction, scope: Scope, holders: Sequence[str]) -> int:
    """Delete the references of `holders`, and erase and count the files that have no other."""
    from_clause = (
        f"FROM file_references WHERE {IN_SCOPE} AND holder IN ({', '.join('?' * len(holders))})"
    )
    params = (*scope.row, *holders)
    if not tx.fetch_one(f"SELECT 1 {from_clause} LIMIT 1", params):
        return 0
    _lock_files(tx, scope)
    rows = sorted(set(tx.fetch_all(f"DELETE {from_clause} RETURNING file_id", params)))
    sql = "SELECT 1 FROM file_references WHERE file_id = ? LIMIT 1"
    return erase_files(tx, scope, [row[0] for row in rows if not tx.fetch_one(sql, row)])


def _build_user_holder(user: str) -> str:
    return f"user/{user}"


def erase_user_files(tx: Transaction, scope: Scope, user: str) -> int:
    """Erase the files of `user`, and uploads that only its runs used. Return their number."""
    sql = "SELECT id FROM files WHERE workspace_id = ? AND user_id = ?"
    file_ids = [row[0] for row in tx.fetch_all(sql, (scope.workspace_id, user))]
    erased_count = erase_files(tx, scope, file_ids)
    holder = _build_user_holder(user)
    sql = f"SELECT file_id FROM file_references WHERE {IN_SCOPE} AND holder = ?"
    used_ids = [row[0] for row in tx.fetch_all(sql, (*scope.row, holder))]
    for file_id in sorted(_find_ids_in_definitions(tx, scope, used_ids)):
        _add_reference(tx, scope, _WORKSPACE_HOLDER, file_id)
    return erased_count + _release_references(tx, scope, [holder])


def _find_ids_in_definitions(tx: Transaction, scope: Scope, file_ids: Sequence[str]) -> set[str]:
    """Return those of `file_ids` that an agent, a flow or a knowledge base's document names."""
    named_ids: set[str] = set()
    for start in range(0, len(file_ids), _CLEANUP_BATCH_SIZE):
        batch = file_ids[start : start + _CLEANUP_BATCH_SIZE]
        condition = " OR ".join(["body LIKE ?"] * len(batch))
        patterns = [f"%{file_id}%" for file_id in batch]
        for table, owner in product(_DEFINITION_TABLES, (scope, scope.shared)):
            sql = f"SELECT body FROM {table} WHERE {IN_SCOPE} AND ({condition})"
            for (body,) in tx.fetch_all(sql, (*owner.row, *patterns)):
                named_ids.update(file_id for file_id in batch if file_id in body)
    return named_ids


def erase_run_files(tx: Transaction, scope: Scope, run_ids: Sequence[str]) -> None:
    """Erase the files that the tools of `run_ids` returned, or that only their requests held."""
    if run_ids:
        erase_owned_files(tx, scope, "run_id", run_ids)
        _release_references(tx, scope, run_ids)


def erase_owned_files(
    tx: Transaction,
    scope: Scope,
    column: Literal["contact_id", "conversation_id", "run_id"],
    owner_ids: Sequence[str],
) -> None:
    """Erase the files whose `column` is one of `owner_ids`."""
    sql = f"SELECT id FROM files WHERE {column} IN ({', '.join('?' * len(owner_ids))})"
    erase_files(tx, scope, [row[0] for row in tx.fetch_all(sql, owner_ids)])


def erase_files(tx: Transaction, scope: Scope, file_ids: Sequence[str]) -> int:
    """Delete the records `file_ids`, enqueue the deletion of their content, and return a count."""
    erased_count = 0
    for start in range(0, len(file_ids), _CLEANUP_BATCH_SIZE):
        _lock_files(tx, scope)
        batch = file_ids[start : start + _CLEANUP_BATCH_SIZE]
        rows = tx.fetch_all(
            f"DELETE FROM files WHERE id IN ({', '.join('?' * len(batch))}) AND {IN_SCOPE} "
            "RETURNING id, size",
            (*batch, *scope.row),
        )
        if not rows:
            continue
        erased_ids = sorted(file_id for file_id, _ in rows)
        sql = "DELETE FROM file_references WHERE file_id = ?"
        tx.execute_many(sql, [(file_id,) for file_id in erased_ids])
        _add_usage(tx, scope, -sum(size for _, size in rows))
        job_rows.enqueue_job(tx, NewJob(scope, FILE_CLEANUP_JOB, msgspec.json.encode(erased_ids)))
        tx.record_erasure()
        erased_count += len(rows)
    return erased_count


def _lock_files(tx: Transaction, scope: Scope) -> None:
    tx.acquire_lock(f"files/{scope.tenant}")


def _add_usage(tx: Transaction, scope: Scope, byte_count: int) -> None:
    tx.execute(
        f"INSERT INTO file_usage ({SCOPE_COLUMNS}, used_bytes) VALUES (?, ?, ?, ?) "
        f"ON CONFLICT ({SCOPE_COLUMNS}) "
        "DO UPDATE SET used_bytes = file_usage.used_bytes + excluded.used_bytes",
        (*scope.row, byte_count),
    )
