"""Backup, restore and `database copy` include stored files."""

import shutil
from pathlib import Path

import pytest

from tests.support.commands import invoke_cli
from tests.support.files import download, upload
from zupflow.testing import Api, Harness

pytestmark = pytest.mark.sqlite
CONTENT = bytes(range(256)) * 3000  # several parts


async def run_command(database, *arguments, objects_dir=None, expected_status=0):
    env = {"ZUPFLOW_DATABASE": str(database), "ZUPFLOW_OBJECTS_DIR": objects_dir}
    result = await invoke_cli(env, *arguments)
    assert result.exit_code == expected_status, result.output
    return result.output


async def back_up_with_file(directory):
    """Restore a server's backup to `directory`. Return the database, the server and a file's id."""
    backup, database = directory / "backup.db", directory / "restored.db"
    async with Harness.start() as zf:
        file_id = (await upload(zf.ws, "data.bin", CONTENT))["id"]
        source = zf.settings.database
        assert "lacks 1 stored files" in await run_command(source, "backup", directory / "wrong.db")
        await run_command(source, "backup", backup, objects_dir=zf.settings.objects_dir)
        shutil.copy(f"{source}.key", f"{database}.key")
    await run_command(database, "restore", backup)
    return database, zf, file_id


async def test_restore_brings_files_back_and_sets_newer_ones_aside(tmp_path):
    database, original, file_id = await back_up_with_file(tmp_path)
    assert CONTENT[:1024] not in database.read_bytes()
    settings = {"database": str(database), "objects_dir": None}
    async with Harness.start(settings) as zf:
        workspace = Api(zf.http, original.ws.path, original.ws.key)
        assert await download(workspace, file_id) == CONTENT
        await workspace.delete(f"/files/{file_id}")
        newer_id = (await upload(workspace, "newer", b"Newer"))["id"]
    await run_command(database, "restore", "--replace", tmp_path / "backup.db")
    assert [path.name for path in Path(f"{database}.objects").rglob("file_*")] == [file_id]
    assert [path.name for path in tmp_path.glob("*.replaced-*.objects/**/file_*")] == [newer_id]


async def test_database_copy_moves_files_into_postgres(tmp_path, postgres_url):
    database, original, file_id = await back_up_with_file(tmp_path)
    objects_directory = Path(f"{database}.objects").rename(tmp_path / "elsewhere")
    arguments = database, "database", "copy", database, postgres_url
    assert file_id in await run_command(*arguments, expected_status=1)
    objects_directory.rename(f"{database}.objects")
    await run_command(*arguments)
    key = Path(f"{database}.key").read_text()
    settings = {"database": postgres_url, "secret_key": key, "objects_dir": None}
    async with Harness.start(settings) as zf:
        assert await download(Api(zf.http, original.ws.path, original.ws.key), file_id) == CONTENT
