"""The file store."""

from collections.abc import Sequence

import msgspec

from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    add_filters,
    in_scope,
    paginate,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.files import file_rows
from zupflow.adapters.sql.files.file_rows import FILES
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.maintenance import exports
from zupflow.core.errors import NotFound
from zupflow.core.files.records import (
    FILE_CLEANUP_JOB,
    MAX_UPLOAD_SECONDS,
    File,
    FileId,
    FileQuery,
    FileUsage,
)
from zupflow.core.jobs import NewJob
from zupflow.core.records import Page
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

_CLEANUP_DELAY_SECONDS = 2 * MAX_UPLOAD_SECONDS


class SqlFileStore(SqlStore):
    """The SQL implementation of `FileStore`."""

    @write
    def begin_upload(self, tx: Transaction, scope: Scope, file_id: FileId) -> FileUsage:
        payload = msgspec.json.encode([file_id])
        job_rows.enqueue_job(
            tx, NewJob(scope, FILE_CLEANUP_JOB, payload, key=file_id, delay=_CLEANUP_DELAY_SECONDS)
        )
        return file_rows.get_usage(tx, scope)

    @audited_write("file.created", target=AuditTarget.RESULT, load_result=FILES.get)
    def create_file(self, tx: Transaction, caller: Caller, file: File) -> File:
        return _insert_file(tx, caller.scope, file)

    @write
    def add_file(self, tx: Transaction, scope: Scope, file: File) -> File:
        return _insert_file(tx, scope, file)

    @read
    def get_file(
        self, tx: Transaction, scope: Scope, file_id: FileId, *, include_workspaces: bool = False
    ) -> File:
        return FILES.get(tx, scope, file_id, with_workspaces if include_workspaces else in_scope)

    @read
    def find_files(self, tx: Transaction, scope: Scope, file_ids: Sequence[str]) -> dict[str, File]:
        files = (FILES.find(tx, scope, file_id) for file_id in file_ids)
        return {file.id: file for file in files if file}

    @read
    def find_request_file(
        self, tx: Transaction, scope: Scope, user: str | None, sha256: str
    ) -> File | None:
        body = tx.fetch_value(
            f"SELECT body FROM {tx.hint_index('files', 'files_by_digest')} WHERE {IN_SCOPE} "
            "AND source = 'request' AND sha256 = ? AND COALESCE(user_id, '') = ? LIMIT 1",
            (*scope.row, sha256, user or ""),
        )
        return FILES.decode(body) if body else None

    @long_read
    def list_files(self, tx: Transaction, scope: Scope, query: FileQuery) -> Page[File]:
        table = "files" if query.user is None else tx.hint_index("files", "files_of_user")
        where = add_filters(in_scope(scope), user_id=query.user)
        return paginate(tx, table, where, query, lambda row: FILES.decode(row[0]))

    @read
    def get_usage(self, tx: Transaction, scope: Scope) -> FileUsage:
        return file_rows.get_usage(tx, scope)

    @audited_write("file.deleted", target="file_id")
    def delete_file(self, tx: Transaction, caller: Caller, file_id: FileId) -> None:
        if not file_rows.erase_files(tx, caller.scope, [file_id]):
            raise NotFound("file", file_id, caller.scope)
        exports.invalidate_exports(tx, caller.scope)


def _insert_file(tx: Transaction, scope: Scope, file: File) -> File:
    """Insert `file`, unless its workspace or run was erased while its content was being stored."""
    if scope.workspace_id and not tx.fetch_one(
        "SELECT 1 FROM workspaces WHERE id = ?", (scope.workspace_id,)
    ):
        raise NotFound("workspace", scope.workspace_id)
    run_sql = f"SELECT 1 FROM runs WHERE id = ? AND {IN_SCOPE}{tx.for_update}"
    if file.run_id and not tx.fetch_one(run_sql, (file.run_id, *scope.row)):
        raise NotFound("run", file.run_id, scope)
    return file_rows.insert_file(tx, scope, file)
