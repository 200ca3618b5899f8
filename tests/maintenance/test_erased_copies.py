"""Erased text remains in no webhook delivery, write-ahead log, snapshot or temporary copy."""

import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.commands import invoke_cli
from tests.support.flows import build_input_node, build_linear_flow, connect_flow_chat
from tests.support.receiver import FakeWebhookReceiver
from tests.support.rows import count_rows, find_files_containing, find_text
from zupflow.adapters.sql.engine import migrate
from zupflow.testing import Chat, Harness

# Stops itself with the copy written and not yet renamed.
INTERRUPTED_BACKUP = """
import os, pathlib, signal, sys
from zupflow.adapters.sqlite import files
files.rename_durably = lambda *_: (print(flush=True), os.kill(os.getpid(), signal.SIGSTOP))
database, destination = map(pathlib.Path, sys.argv[1:])
files.back_up_database(database, pathlib.Path(f"{database}.objects"), destination)
"""


async def create_contact(zf):
    chat = await Chat.connect(zf, await zf.agent())
    await chat.say("I am Zebedee")
    return f"/contacts/{chat.contact_id()}"


@pytest.mark.both_databases
async def test_retention_leaves_no_delivery_that_erasing_a_contact_would_miss(clock):
    async with Harness.start(
        {"retain_transcripts_days": 0.1}, outbound=FakeWebhookReceiver()
    ) as zf:
        await zf.org.post("/webhooks", url="https://a.example", events=["flow.completed"])
        chat, _ = await connect_flow_chat(zf, build_linear_flow(build_input_node("name", "Who?")))
        await chat.say("Hi")
        await chat.say("Zebedee")
        assert "webhook_deliveries" in await find_text(zf, "zebedee")
        await zf.advance(hours=4)
        assert await count_rows(zf, "flow_sessions") == 0
        await zf.ws.delete(f"/contacts/{chat.contact_id()}")
        await zf.settle()
        assert await find_text(zf, "zebedee") == set()


@pytest.mark.sqlite
async def test_wal_is_purged_once_a_reader_has_finished(zf):
    contact = await create_contact(zf)
    with closing(sqlite3.connect(zf.settings.database)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM contacts").fetchall()
        await zf.ws.delete(contact)
        await zf.advance(2)
        assert "zupflow.db-wal" in await find_text(zf, "zebedee")
    await zf.advance(2)
    assert await find_text(zf, "zebedee") == set()


@pytest.mark.sqlite
async def test_migration_snapshot_is_deleted_by_the_first_erasure(zf, monkeypatch):
    contact = await create_contact(zf)
    migrations = [*migrate.load_migrations(), migrate.Migration(9000, "SELECT 1;")]
    monkeypatch.setattr(migrate, "load_migrations", lambda: migrations)
    await zf.restart()
    assert "zupflow.db.before-9000" in await find_text(zf, "zebedee")
    await zf.ws.delete(contact)
    await zf.settle()
    assert await find_text(zf, "zebedee") == set()


@pytest.mark.sqlite
async def test_temporary_backup_copy_is_deleted_once_its_process_is_dead(zf, tmp_path):
    contact, other = await create_contact(zf), await zf.workspace()
    arguments = [zf.settings.database, tmp_path / "backup.db"]
    command = [sys.executable, "-c", INTERRUPTED_BACKUP, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as backup:
        try:
            backup.stdout.readline()
            await other.delete()
            await zf.settle()
            assert find_files_containing(tmp_path, "zebedee")
        finally:
            backup.send_signal(signal.SIGKILL)
    await zf.ws.delete(contact)
    await zf.settle()
    assert list(tmp_path.iterdir()) == []
    assert not list(Path(zf.settings.database).parent.glob("*.draft-*"))


@pytest.mark.sqlite
@pytest.mark.parametrize("trigger", ["timer", "restart", "command"])
async def test_compaction_removes_fragments_that_page_splits_left(zf, trigger):
    """Rows that grow make SQLite move their neighbors, and it does not clear the old copies."""
    rng, directory = random.Random(1), Path(zf.settings.database).parent

    def write_rows(tx):
        tx.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT)")
        for index in range(2000):
            for row_id, size in ((index, 100), (max(0, index - rng.randrange(20)), 500)):
                body = ("zebedee" if row_id % 2 else "ada") + "x" * (size + rng.randrange(400))
                sql = "INSERT INTO notes VALUES (?, ?) ON CONFLICT DO UPDATE SET body = ?"
                tx.execute(sql, (row_id, body, body))
        tx.execute("DELETE FROM notes WHERE id % 2 = 1")

    await zf.node.database.write(write_rows, None)
    await zf.services.stores.maintenance.reclaim_space()
    assert find_files_containing(directory, "zebedee") == {"zupflow.db"}

    if trigger == "timer":
        await zf.advance(hours=1.01)
    elif trigger == "restart":
        await zf.kill()
        await zf.boot()
        await zf.advance(2)
    else:
        environment = {"ZUPFLOW_DATABASE": zf.settings.database}
        assert "Another Zupflow server" in (await invoke_cli(environment, "compact")).output
        await zf.kill()
        assert (await invoke_cli(environment, "compact")).exit_code == 0
        await zf.boot()
    assert find_files_containing(directory, "zebedee") == set()
    assert await count_rows(zf, "notes") == 1000
