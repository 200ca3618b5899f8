"""Workspace exports: their content, limits, failures and invalidation."""

import errno
import os
from pathlib import Path

import pytest
import trio

from tests.support.rows import count_rows, export_workspace, read_export_archive
from zupflow.adapters.local import objects
from zupflow.services import exports
from zupflow.testing import Chat, Harness
from zupflow.testing.harness import ApiError


def list_stored_files(zf):
    return [path for path in Path(zf.settings.objects_dir).rglob("*") if path.is_file()]


async def test_export_contains_all_of_its_workspace_and_nothing_of_another(zf):
    agent, other = await zf.agent(), await zf.workspace()
    await other.post(f"/agents/{agent['id']}/runs", input="Not yours")
    created = [await zf.run(agent, f"Grüße\n{n}", session_id=f"s{n}") for n in range(101)]

    records = await export_workspace(zf)

    assert records["runs"] == created
    events = [event for run in created for event in await zf.events(run)]
    assert [{k: e[k] for k in events[0]} for e in records["run_events"]] == events
    assert [workspace["id"] for workspace in records["workspaces"]] == [zf.scope.workspace_id]
    assert len(records["sessions"]) == 101
    assert len({entry["id"] for entry in records["audit"]}) == 102
    assert "Not yours" not in str(records)


async def test_export_is_removed_after_a_week_or_on_deletion(zf):
    first, second = await zf.ws.post("/exports"), await zf.ws.post("/exports")
    await zf.settle()
    await zf.ws.delete(f"/exports/{first['id']}")
    await zf.advance(days=6.9)
    [file] = list_stored_files(zf)
    assert file.stat().st_size == (await zf.ws.get(f"/exports/{second['id']}"))["size"]
    assert file.stat().st_mode & 0o077 == 0
    await zf.advance(days=0.2)
    assert (
        list_stored_files(zf),
        await count_rows(zf, "exports"),
        await count_rows(zf, "jobs"),
    ) == ([], 0, 0)


async def test_export_count_is_limited_per_workspace(zf):
    for _ in range(5):
        await zf.ws.post("/exports")
    with pytest.raises(ApiError, match="Delete one first"):
        await zf.ws.post("/exports")


async def test_export_that_cannot_be_stored_reports_the_reason(clock, tmp_path):
    (tmp_path / "file").touch()
    async with Harness.start({"objects_dir": str(tmp_path / "file")}) as zf:
        created = await zf.ws.post("/exports")
        await zf.settle()
        assert (await zf.ws.get(f"/exports/{created['id']}"))["status"] == "failed"
        with pytest.raises(ApiError, match="ZUPFLOW_OBJECTS_DIR"):
            await zf.ws.get(f"/exports/{created['id']}/download")


def exhaust_descriptors(patch):
    def open_private(path):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    patch.setattr(objects, "open_private_file", open_private)


async def test_export_is_retried_after_file_descriptor_exhaustion(zf, monkeypatch):
    with monkeypatch.context() as patch:
        exhaust_descriptors(patch)
        path = f"/exports/{(await zf.ws.post('/exports'))['id']}"
        await zf.advance(60)
    assert (await zf.ws.get(path))["status"] == "pending"
    await zf.advance(130)
    assert (await zf.ws.get(path))["status"] == "completed"


async def test_dead_export_reports_the_reason_and_still_expires(zf, monkeypatch):
    exhaust_descriptors(monkeypatch)
    path = f"/exports/{(await zf.ws.post('/exports'))['id']}"
    await zf.advance(hours=1)
    failed = await zf.ws.get(path)
    assert failed["status"] == "failed" and "Too many open files" in failed["error"]
    await zf.advance(days=7)
    assert (await zf.ws.get("/exports"))["data"] == []


@pytest.mark.sqlite
async def test_partial_file_of_a_killed_export_is_deleted_by_the_next_attempt(zf, monkeypatch):
    async def hang(*_):
        yield b"draft"
        await trio.sleep_forever()

    with monkeypatch.context() as patch:
        patch.setattr(exports, "_stream_archive", hang)
        name = f"{(await zf.ws.post('/exports'))['id']}.zip"
        await zf.settle()
        [partial_file] = list_stored_files(zf)
        await zf.kill()
    partial_file.write_bytes(b"draft")  # A cancellation removes it, but SIGKILL does not.
    await zf.boot()
    await zf.settle()
    assert [path.name for path in list_stored_files(zf)] == [name]


async def count_archives(zf):
    """The stored files on SQLite, plus the stored object parts on PostgreSQL."""
    file_count = len(list_stored_files(zf)) if zf.settings.objects_dir else 0
    return file_count + await count_rows(zf, "object_parts")


@pytest.mark.parametrize(
    "collection", ["runs", "users", "contacts", "conversations", "connections"]
)
@pytest.mark.both_databases
async def test_erasure_deletes_the_archives_of_its_workspace_only(zf, collection):
    chat = await Chat.connect(zf, await zf.agent())
    await chat.say("I am Zebedee")
    neighbor = await zf.workspace()
    await export_workspace(zf, neighbor)
    assert "Zebedee" in str(await export_workspace(zf))
    [record] = (await zf.ws.get("/runs" if collection == "users" else f"/{collection}"))["data"]

    await zf.ws.delete(f"/{collection}/{record['user' if collection == 'users' else 'id']}")
    await zf.advance(2)

    [invalidated] = (await zf.ws.get("/exports"))["data"]
    assert (invalidated["status"], await count_archives(zf)) == ("failed", 1)
    with pytest.raises(ApiError, match="Data was erased"):
        await zf.ws.get(f"/exports/{invalidated['id']}/download")
    assert (await neighbor.get("/exports"))["data"][0]["status"] == "completed"


@pytest.mark.both_databases
async def test_export_that_overlaps_an_erasure_is_rewritten(zf, monkeypatch):
    await zf.run(await zf.agent(), "I am Zebedee", user="u1")
    write_archive, written, erased = exports.write_export, trio.Event(), trio.Event()

    async def write_and_wait(*arguments):
        size = await write_archive(*arguments)
        written.set()
        await erased.wait()
        return size

    monkeypatch.setattr(exports, "write_export", write_and_wait)
    path = f"/exports/{(await zf.ws.post('/exports'))['id']}/download"
    await zf.settle()
    assert written.is_set()
    await zf.ws.delete("/users/u1")
    erased.set()
    await zf.advance(2)
    records = read_export_archive((await zf.ws.request("GET", path)).content)
    assert "workspaces" in records and "Zebedee" not in str(records)
