"""The ports for exports, erasure and maintenance."""

from collections.abc import AsyncGenerator
from typing import Protocol

from zupflow.core.ids import RunId
from zupflow.core.jobs import Job
from zupflow.core.maintenance import Export, ExportId, QueueDepth, Retention, UserErasure
from zupflow.core.records import Json, Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class ExportStore(Protocol):
    """Exports of a workspace's data."""

    async def create_export(self, caller: Caller) -> Export:
        """Create and return an export, with the job that writes it and deletes it on expiry.

        Raises `Conflict` at `MAX_EXPORTS_PER_WORKSPACE`.
        """

    async def get_export(self, scope: Scope, export_id: ExportId) -> Export:
        """Return the export `export_id`."""

    async def list_exports(self, scope: Scope, query: PageQuery) -> Page[Export]:
        """Return a page of the workspace's exports."""

    async def record_download(self, caller: Caller, export_id: ExportId) -> None:
        """Commit the audit entry of a download. Raises `NotFound` if the export is gone."""

    async def delete_export(self, caller: Caller, export_id: ExportId) -> None:
        """Delete `export_id`. Its job then deletes the archive."""

    def iterate_records(self, scope: Scope) -> AsyncGenerator[tuple[str, list[Json]], None]:
        """Yield the workspace's records as (kind, batch) pairs, by kind, without secrets."""

    async def finish_export(self, job: Job, size: int | None, error: str | None) -> None:
        """Complete the job's export with `size`, or fail it with `error`.

        It stays pending if `job` was woken after its claim, as by an erasure in its workspace.
        Raises `LeaseLostError` unless the lease is valid.
        """


class ErasureStore(Protocol):
    """Erasure at a caller's request. It invalidates exports, and keeps usage and audit entries."""

    async def delete_run(self, caller: Caller, run_id: RunId) -> None:
        """Stop and erase every run of `run_id`'s retry chain, with events and deliveries.

        Raises `NotFound` if the caller's workspace has no such run.
        """

    async def delete_user(self, caller: Caller, request: UserErasure) -> None:
        """Erase a user's runs, sessions, schedules and contacts in the caller's workspace.

        A job erases what one transaction cannot. Raises `NotFound` if nothing has this user.
        """


class MaintenanceStore(Protocol):
    """Bulk deletion and statistics. Deletes use short transactions, so other writes interleave."""

    async def erase_workspace(self, job: Job) -> None:
        """Erase the rows of the deleted workspace `job.key`, except its usage and audit log.

        Free text is removed from its audit entries.
        """

    async def delete_expired_rows(self, retention: Retention) -> int:
        """Delete any tenant's rows that expired or exceed `retention`, and return their count.

        It writes nothing if there are none. Several nodes may call it concurrently.
        """

    async def retry_invitations(self) -> None:
        """Send the `reopen_template` again to the recipients of held replies whose retry is due.

        It writes nothing if there are none. Several nodes may call it concurrently.
        """

    async def index_runs(self) -> None:
        """Add every tenant's new runs to the search index, and remove the erased ones that are due.

        It writes nothing if there are none. Several nodes may call it concurrently.
        """

    async def reclaim_space(self) -> None:
        """Return the space of deleted rows to the file system."""

    async def get_queue_depths(self, scope: Scope | None) -> list[QueueDepth]:
        """Return job counts by kind and state in the environment `scope`, or in all if None."""

    def get_free_bytes(self) -> int | None:
        """Return the free bytes on the database's disk, or None if it is not local."""
