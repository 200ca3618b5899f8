"""The suite for the file store of the `zf` fixture."""

import pytest

from conformance.jobs import claim_job
from conformance.upkeep import stop_workers
from zupflow.core.errors import NotFound, TooLarge
from zupflow.core.files.records import (
    FILE_CLEANUP_JOB,
    MAX_UPLOAD_SECONDS,
    File,
    FileId,
    FileQuery,
)
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.ports.clock import to_datetime


def build_file(zf, **fields):
    """Return the record of a new file of 4 bytes in `zf.scope`, with `fields` replaced."""
    defaults = {"name": "a.txt", "content_type": "text/plain", "size": 4, "sha256": "digest"}
    return File(
        id=zf.services.ids.generate_id(FileId),
        workspace_id=zf.scope.workspace_id,
        created_at=to_datetime(zf.services.clock.now()),
        **defaults | fields,
    )


class FileStoreSuite:
    async def test_file_is_visible_only_in_its_scope(self, zf):
        store, scope = zf.services.stores.files, zf.scope
        file = await store.create_file(Caller(scope), build_file(zf, user="ada"))
        assert await store.get_file(scope.shared, file.id, include_workspaces=True) == file
        assert await store.find_files(scope, [file.id, "file_missing"]) == {file.id: file}
        assert (await store.list_files(scope, FileQuery(user="ada"))).data == [file]
        assert (await store.list_files(scope, FileQuery(user="bo"))).data == []
        for other in (scope.shared, Scope(scope.organization_id, scope.environment, "ws_other")):
            assert await store.find_files(other, [file.id]) == {}
            with pytest.raises(NotFound):
                await store.get_file(other, file.id)
            with pytest.raises(NotFound):
                await store.delete_file(Caller(other), file.id)

    async def test_usage_follows_insertions_and_deletions_within_the_quota(self, zf):
        await zf.ws.put("/limits", max_storage_bytes=8)
        store = zf.services.stores.files
        files = [await store.add_file(zf.scope, build_file(zf)) for _ in range(2)]
        with pytest.raises(TooLarge):
            await store.add_file(zf.scope, build_file(zf, size=1))
        await store.delete_file(Caller(zf.scope), files[0].id)
        assert (await store.get_usage(zf.scope)).used_bytes == 4

    async def test_cleanup_is_scheduled_for_each_file_without_a_record(self, zf):
        store = (await stop_workers(zf)).files
        stored, deleted, abandoned = files = [build_file(zf) for _ in range(3)]
        for file in files:
            await store.begin_upload(zf.scope, file.id)
        for file in (stored, deleted):
            await store.add_file(zf.scope, file)
        await store.delete_file(Caller(zf.scope), deleted.id)
        await zf.advance(2 * MAX_UPLOAD_SECONDS + 1)
        payloads = b""
        while job := await claim_job(zf.services.queue, FILE_CLEANUP_JOB):
            payloads += job.payload
        assert [file for file in files if file.id.encode() in payloads] == [deleted, abandoned]

    async def test_request_file_is_found_by_digest_for_its_user_only(self, zf):
        store = zf.services.stores.files
        await store.add_file(zf.scope, build_file(zf, user="bo"))
        file = await store.add_file(zf.scope, build_file(zf, source="request", user="ada"))
        assert await store.find_request_file(zf.scope, "ada", "digest") == file
        for user, digest in (("bo", "digest"), (None, "digest"), ("ada", "other")):
            assert await store.find_request_file(zf.scope, user, digest) is None

    async def test_file_of_an_erased_run_is_rejected(self, zf):
        with pytest.raises(NotFound):
            file = build_file(zf, source="run", run_id="run_erased")
            await zf.services.stores.files.add_file(zf.scope, file)
