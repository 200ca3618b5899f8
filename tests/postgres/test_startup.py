"""Opening a PostgreSQL database, and copying a SQLite database into it."""

import json
import os
import subprocess
from functools import partial

import psycopg
import pytest
import trio
from click.testing import CliRunner

from tests.support.loopback import reserve_port
from tests.support.nodes import run_concurrently, start_first_node
from tests.support.postgres import SECRET_KEY, build_postgres_settings
from tests.support.runs import refund
from zupflow import cli
from zupflow.adapters import postgres
from zupflow.adapters.sql.engine.migrate import load_migrations
from zupflow.testing import Harness, TrioClock, call
from zupflow.testing.process import COMMAND


def run_command(*arguments, **settings):
    variables = {f"ZUPFLOW_{name.upper()}": value for name, value in settings.items()}
    return CliRunner().invoke(cli.main, arguments, env=variables)


def get_command_error(*arguments, **settings):
    result = run_command(*arguments, **settings)
    assert result.exit_code == 1 and isinstance(result.exception, SystemExit), result.output
    return result.output


async def test_concurrently_starting_nodes_migrate_once(cluster):
    with cluster.database(migrated=False) as url:
        env = os.environ | {"ZUPFLOW_DATABASE": url, "ZUPFLOW_SECRET_KEY": SECRET_KEY}
        init = partial(trio.run_process, [*COMMAND, "init", "--json"], env=env, capture_stdout=True)
        with cluster.connect_as_superuser(url) as session:
            # Hold the lock until all three wait for it, to force the race.
            session.execute("SELECT pg_advisory_lock(hashtextextended('migrations', 0))")

            async def release_lock():
                waiting = "SELECT COUNT(*) FROM pg_locks WHERE NOT granted"
                while session.execute(waiting).fetchone() != (3,):
                    await trio.sleep(0.02)
                session.execute("SELECT pg_advisory_unlock_all()")

            *processes, _ = await run_concurrently([init, init, init, release_lock])
            applied = session.execute("SELECT number FROM migrations ORDER BY 1").fetchall()
    assert [
        process for process in processes if not isinstance(process, subprocess.CompletedProcess)
    ] == []
    assert len({json.loads(process.stdout)["workspace_id"] for process in processes}) == 1
    assert applied == [(migration.number,) for migration in load_migrations()]


def test_migration_does_not_alter_another_programs_tables(cluster):
    with cluster.database(migrated=False) as url:
        with psycopg.connect(url) as session:
            session.execute("CREATE TABLE invoices AS SELECT 'theirs' AS organization_id")
        assert run_command("init", **build_postgres_settings(url)).exit_code == 0
        with psycopg.connect(url) as session:
            assert session.execute("SELECT * FROM invoices").fetchall() == [("theirs",)]


def test_database_from_a_newer_release_is_rejected(postgres_url):
    with psycopg.connect(postgres_url) as session:
        session.execute("INSERT INTO migrations VALUES (9999)")
    assert "newer release" in get_command_error("init", **build_postgres_settings(postgres_url))


def test_every_node_needs_the_same_secret_key(postgres_url):
    assert "set ZUPFLOW_SECRET_KEY" in get_command_error("init", database=postgres_url)
    assert run_command("init", **build_postgres_settings(postgres_url)).exit_code == 0
    assert "original key" in get_command_error(
        "init", database=postgres_url, secret_key="A" * 43 + "="
    )


def test_missing_extra_error_names_the_install_command(monkeypatch):
    monkeypatch.setattr(postgres, "find_spec", lambda name: None)
    assert ".[postgres]" in get_command_error(
        "init", **build_postgres_settings("postgresql://127.0.0.1:1/none")
    )


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://zupflow:hunter2@127.0.0.1:{open}/postgres", "authentication failed"),
        ("postgres://zupflow:hunter2@127.0.0.1:{closed}/zupflow", "refused"),
        ("postgresql://zupflow:hunter2%zz@127.0.0.1:{closed}/zupflow", "percent-encoded"),
        ("postgresql://zupflow:x@hunter2@127.0.0.1:{closed}/zupflow", "percent-encoded"),
        ("postgresql://zupflow:hunter2/x@127.0.0.1:{closed}/zupflow", "percent-encoded"),
        ("postgresql+psycopg://zupflow:hunter2@127.0.0.1:{closed}/zupflow", "postgresql://"),
        ("host=127.0.0.1 port={closed} password=hunter2", "postgresql://"),
    ],
)
def test_invalid_url_error_omits_the_password(cluster, url, expected):
    output = get_command_error(
        "init", **build_postgres_settings(url.format(open=cluster.port, closed=reserve_port()))
    )
    assert expected in output and "hunter2" not in output


async def test_waiting_runs_and_sessions_resume_after_a_copy(cluster, tmp_path, monkeypatch):
    source = str(tmp_path / "old.db")
    monkeypatch.setattr("zupflow.adapters.sql.objects.PART_BYTES", 500)
    async with Harness.start(
        {"database": source, "objects_dir": None}, clock=TrioClock(2e9)
    ) as old:
        old.model.script(call("refund", order=7), "Refunded.")
        agent = await old.agent(await old.app(refund, level="approve"))
        waiting = await old.run(agent, "Refund 7, café 😀\\N\t", session_id="s")
        queued = await old.run(agent, "And again", session_id="s")
        events = await old.events(waiting)
        assert (waiting["status"], queued["status"]) == ("waiting_for_approval", "queued")
        download = f"/exports/{(await old.ws.post('/exports'))['id']}/download"
        await old.settle()
        archive = (await old.ws.request("GET", download)).raise_for_status().content

    with cluster.database(migrated=False) as url:
        copied = await trio.to_thread.run_sync(run_command, "database", "copy", source, url)
        assert copied.exit_code == 0 and "Copied and counted" in copied.output, copied.output
        assert cluster.password not in copied.output
        settings = {"database": url, "secret_key": (tmp_path / "old.db.key").read_text()}
        settings["objects_dir"] = None
        async with Harness.start(settings, clock=old.parts.clock, tools=old.tools) as new:
            new.ws.key = old.ws.key
            new.model.script(call("refund", order=7), "Refunded.")
            assert await new.events(waiting) == events
            assert (await new.ws.request("GET", download)).content == archive
            assert (await new.decide(waiting))["output"] == "Refunded."
            assert (await new.read(queued))["status"] == "waiting_for_approval"
            assert new.model.turns[-1].messages[0].text.startswith("Refund 7, café")
        with psycopg.connect(url) as unscoped_session:
            assert unscoped_session.execute("SELECT * FROM runs").fetchall() == []


async def test_copy_that_could_lose_data_is_rejected(postgres_url, tmp_path):
    async def get_copy_error(source, target):
        return await trio.to_thread.run_sync(
            get_command_error, "database", "copy", str(source), str(target)
        )

    source = tmp_path / "old.db"
    assert "no file" in await get_copy_error(source, postgres_url)
    async with Harness.start({"database": str(source)}):
        assert "Stop it first" in await get_copy_error(source, postgres_url)
    assert "SOURCE must be a SQLite file" in await get_copy_error(postgres_url, source)
    assert "no readable Zupflow database" in await get_copy_error(f"{source}.key", postgres_url)
    async with start_first_node(postgres_url):
        assert "already holds" in await get_copy_error(source, postgres_url)
