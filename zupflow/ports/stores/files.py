"""The store port for file records."""

from collections.abc import Sequence
from typing import Protocol

from zupflow.core.files.records import File, FileId, FileQuery, FileUsage
from zupflow.core.records import Page
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class FileStore(Protocol):
    """The records of the files of a workspace or an environment. It stores no content.

    Deleting a record enqueues a `FILE_CLEANUP_JOB`, which deletes the content.
    """

    async def begin_upload(self, scope: Scope, file_id: FileId) -> FileUsage:
        """Schedule the cleanup of `file_id` in case it gets no record, and return the usage."""

    async def create_file(self, caller: Caller, file: File) -> File:
        """Insert `file`, and cancel its cleanup. Raises `TooLarge` if it exceeds the quota."""

    async def add_file(self, scope: Scope, file: File) -> File:
        """Like `create_file`, for a file that the system stores, with no audit entry."""

    async def get_file(
        self, scope: Scope, file_id: FileId, *, include_workspaces: bool = False
    ) -> File:
        """Return `file_id`. With `include_workspaces`, an environment covers its workspaces."""

    async def find_files(self, scope: Scope, file_ids: Sequence[str]) -> dict[str, File]:
        """Return those of `file_ids` that exist in `scope`, by id."""

    async def find_request_file(self, scope: Scope, user: str | None, sha256: str) -> File | None:
        """Return a file with the digest `sha256` that a run request of `user` contained."""

    async def list_files(self, scope: Scope, query: FileQuery) -> Page[File]:
        """Return the page `query` of the files of `scope`."""

    async def get_usage(self, scope: Scope) -> FileUsage:
        """Return the total size of the files of `scope`, and its quota."""

    async def delete_file(self, caller: Caller, file_id: FileId) -> None:
        """Erase `file_id`, even if something refers to it."""
