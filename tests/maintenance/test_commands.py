"""The backup, restore and rotate-key commands."""

import base64
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import trio
from click.testing import CliRunner
from msgspec.structs import replace

from zupflow import cli
from zupflow.adapters.sql.secrets import SqlSecretStore
from zupflow.core.errors import StartupError, UnavailableError
from zupflow.testing import Harness, call

pytestmark = pytest.mark.sqlite


async def run_command(zf, *arguments, **settings):
    variables = {"database": zf.settings.database, **settings}
    env = {f"ZUPFLOW_{name.upper()}": value for name, value in variables.items()}

    def invoke():
        return CliRunner().invoke(cli.main, map(str, arguments), env=env, catch_exceptions=False)

    result = await trio.to_thread.run_sync(invoke)
    return result.exit_code, result.output


def generate_key():
    return base64.b64encode(os.urandom(32)).decode()


async def store_secrets(zf, count):
    encrypted_secrets = [
        await zf.services.vault.encrypt(zf.scope, f"s{n}", f"secret {n}") for n in range(count)
    ]
    async with trio.open_nursery() as nursery:
        for secret in encrypted_secrets:
            nursery.start_soon(zf.services.stores.secrets.put_secret, zf.scope, secret)


async def assert_secrets_readable(zf, count):
    assert (await zf.ws.get())["name"] == "Default"
    for n in range(count):
        assert await zf.services.vault.read_secret(zf.scope, f"s{n}") == f"secret {n}"


@pytest.fixture
def interrupt_rotation(monkeypatch):
    """The next rotation stops after its first batch."""
    rewrap = SqlSecretStore.rewrap_keys

    async def rewrap_and_fail(store, changes):
        await rewrap(store, changes)
        monkeypatch.undo()
        raise UnavailableError("The disk is full.")

    return lambda: monkeypatch.setattr(SqlSecretStore, "rewrap_keys", rewrap_and_fail)


async def test_restored_server_starts_paused_and_needs_approval_to_repeat_a_call(tmp_path):
    def refund(order):
        return "refunded"

    async with Harness.start() as zf:
        agent = await zf.agent(await zf.app(refund))
        await zf.ws.post("/pause")
        run = await zf.run(agent)
        status, output = await run_command(zf, "backup", tmp_path / "copy.db")
        assert status == 0
        assert f"needs the key in {zf.settings.database}.key (fingerprint " in output
        assert (tmp_path / "copy.db").stat().st_mode & 0o077 == 0
        later = await zf.workspace()
        assert (
            "Stop it first"
            in (await run_command(zf, "restore", "--replace", tmp_path / "copy.db"))[1]
        )
        await zf.kill()
        assert "--replace" in (await run_command(zf, "restore", tmp_path / "copy.db"))[1]

        assert (
            "Restored." in (await run_command(zf, "restore", "--replace", tmp_path / "copy.db"))[1]
        )

        await zf.boot()
        zf.model.script(call("refund", order=7), "Done.")
        await zf.ws.post("/resume")
        assert (await later.request("GET")).status_code == 404
        assert (await zf.read(run))["status"] == "queued"
        await zf.org.post("/resume")
        assert (await zf.ws.get(f"/runs/{run['id']}", wait=30))["status"] == "waiting_for_approval"
        assert zf.tools.calls == []
        assert list(Path(zf.settings.database).parent.glob("*.replaced-*"))


async def test_runs_continue_during_backup_and_erasure_and_are_in_the_backup(tmp_path):
    async with Harness.start(inline=False) as zf, trio.open_nursery() as nursery:
        path, deleted_workspace = (
            f"/agents/{(await zf.agent())['id']}/runs?wait=30",
            await zf.workspace(),
        )
        await deleted_workspace.post(path, input=os.urandom(200_000).hex())
        runs = [await zf.ws.post(path, input="Before")]

        async def keep_running():
            while True:
                runs.append(await zf.ws.post(path, input="During"))

        nursery.start_soon(keep_running)
        await deleted_workspace.delete()
        acknowledged = {run["id"] for run in runs}
        assert (await run_command(zf, "backup", tmp_path / "copy.db"))[0] == 0
        await zf.services.stores.maintenance.reclaim_space()
        nursery.cancel_scope.cancel()

    assert {run["status"] for run in runs} == {"completed"}
    with closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
        assert acknowledged <= {run_id for (run_id,) in copy.execute("SELECT id FROM runs")}


async def test_failed_backup_or_restore_changes_nothing(zf, tmp_path):
    copy, invalid_file = tmp_path / "it's a #1 copy?.db", tmp_path / "junk.db"
    invalid_file.write_text("Not a database. " * 100)
    assert (await run_command(zf, "backup", copy))[0] == 0
    assert "exists" in (await run_command(zf, "backup", invalid_file))[1]
    assert "No such file" in (await run_command(zf, "backup", tmp_path / "no" / "b.db"))[1]
    await zf.kill()
    assert "not a database" in (await run_command(zf, "restore", "--replace", invalid_file))[1]
    wrong = await run_command(zf, "restore", "--replace", copy, secret_key=generate_key())
    assert "is not the key" in wrong[1]
    await zf.boot()
    assert (await zf.run(await zf.agent()))["status"] == "completed"
    assert sorted(tmp_path.iterdir()) == [copy, invalid_file]


async def test_externally_restored_database_is_paused_in_place(zf):
    agent = await zf.agent()
    await zf.kill()
    assert (await run_command(zf, "restore", "--in-place"))[0] == 0
    await zf.boot()
    assert (await zf.run(agent))["status"] == "queued"


async def test_key_file_rotation_survives_an_interruption(zf, interrupt_rotation):
    file = Path(f"{zf.settings.database}.key")
    old = file.read_text()
    await store_secrets(zf, 250)
    assert "Stop it first" in (await run_command(zf, "rotate-key"))[1]
    assert file.read_text() == old

    for status in (1, 0):
        await zf.kill()
        if status:
            interrupt_rotation()
        assert (await run_command(zf, "rotate-key"))[0] == status
        await zf.boot()
        await assert_secrets_readable(zf, 250)

    assert old not in file.read_text()
    assert [path.read_text() for path in file.parent.glob("*.key.*")] == [old]


async def test_environment_key_rotation_requires_both_keys_until_complete(zf, interrupt_rotation):
    old, new = Path(f"{zf.settings.database}.key").read_text(), generate_key()
    await store_secrets(zf, 250)
    await zf.kill()

    async def can_start_with(key):
        try:
            async with Harness.start({"database": zf.settings.database, "secret_key": key}):
                return True
        except StartupError:
            return False

    assert "PREVIOUS_SECRET_KEY" in (await run_command(zf, "rotate-key", secret_key=new))[1]
    interrupt_rotation()
    assert (await run_command(zf, "rotate-key", secret_key=new, previous_secret_key=old))[0] == 1
    assert (await can_start_with(old), await can_start_with(new)) == (False, False)
    assert (await run_command(zf, "rotate-key", secret_key=new, previous_secret_key=old))[0] == 0
    assert (await can_start_with(old), await can_start_with(new)) == (False, True)

    zf.settings = replace(zf.settings, secret_key=new)
    await zf.boot()
    await assert_secrets_readable(zf, 250)
