"""Startup, migration, locking and outages of a SQLite database."""

import json
import sqlite3
import stat
from contextlib import closing

import pytest
import trio
from click.testing import CliRunner

from tests.support.runs import Gate, expect_api_error, list_event_data
from zupflow import cli
from zupflow.adapters.sql.engine import migrate
from zupflow.core.errors import StartupError
from zupflow.core.settings import Settings
from zupflow.main import open_node
from zupflow.testing import Harness, call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "zupflow.db"


@pytest.fixture
def run_command(path):
    def invoke(*arguments, **settings):
        env = {f"ZUPFLOW_{name}": value for name, value in settings.items()}
        return CliRunner().invoke(cli.main, arguments, env={"ZUPFLOW_DATABASE": str(path)} | env)

    return invoke


def execute_sql(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql).fetchall()


def test_init_keeps_the_organization_and_creates_a_new_key_each_time(run_command, path):
    first, second = (json.loads(run_command("init", "--json").output) for _ in "12")
    assert first.pop("api_key") != (key := second.pop("api_key"))
    assert first == second
    assert key.encode() not in path.read_bytes()
    for private in (path, path.with_name("zupflow.db.key")):
        assert stat.S_IMODE(private.stat().st_mode) == 0o600


def test_wrong_or_missing_secret_key_stops_startup(run_command, path):
    run_command("init")
    assert "not the key" in run_command("init", SECRET_KEY="A" * 43 + "=").output
    path.with_name("zupflow.db.key").unlink()
    assert "cannot be read" in run_command("init").output


@pytest.mark.parametrize(
    ("name", "value"),
    [("LEASE_SECONDS", "soon"), ("LISTEN", "8080"), ("SECRET_KEY", "abc"), ("MODEL_PROVIDER", "x")],
)
def test_error_names_the_invalid_setting(run_command, name, value):
    result = run_command("init", **{name: value})
    assert result.exit_code == 1 and f"ZUPFLOW_{name} is not valid" in result.output


def test_database_from_a_newer_release_is_rejected(run_command, path):
    run_command("init")
    execute_sql(path, "INSERT INTO migrations VALUES (9999)")
    assert "newer release" in run_command("init").output


def test_migration_takes_a_snapshot_and_is_atomic(run_command, path, monkeypatch):
    run_command("init")
    released = migrate.load_migrations()

    def apply_migration(script):
        migrations = [*released, migrate.Migration(9000, script)]
        monkeypatch.setattr(migrate, "load_migrations", lambda: migrations)
        return run_command("init").exit_code

    assert apply_migration("DELETE FROM workspaces; NOT SQL;") == 1
    assert len(execute_sql(path, "SELECT * FROM workspaces")) == 1
    assert apply_migration("CREATE TABLE extra (id TEXT);") == 0
    snapshot, extra = f"{path}.before-9000", "SELECT 1 FROM sqlite_master WHERE name = 'extra'"
    assert (execute_sql(path, extra), execute_sql(snapshot, extra)) == ([(1,)], [])
    assert len(execute_sql(snapshot, "SELECT * FROM workspaces")) == 1


async def test_second_server_cannot_open_the_file(path):
    settings = Settings(database=str(path))
    async with open_node(settings):
        with pytest.raises(StartupError, match="Another Zupflow server"):
            async with open_node(settings):
                pass


async def test_full_disk_returns_503_and_runs_resume_when_space_is_freed(clock, path):
    async with Harness.start({"database": str(path)}) as zf:
        gate = Gate("x" * 40_000)
        zf.model.script(call("slow"), "Done.")
        agent = await zf.agent(await zf.app(gate.slow))
        run = await zf.run(agent)

        async def set_max_page_count(count):
            sql = f"PRAGMA max_page_count = {count}"
            await zf.node.database.write(lambda tx: tx.fetch_all(sql), None)

        await set_max_page_count(1)  # SQLite raises this to the current size.
        with expect_api_error(503):
            await zf.run(agent, "x" * 100_000)
        gate.opened.set()
        await zf.advance(100)
        assert (await zf.read(run))["status"] == "running"
        await set_max_page_count(10**6)
        await zf.advance(31)
        assert (await list_event_data(zf, run, "tool_call.completed"))[0]["result"] == gate.answer
        assert len((await zf.ws.get("/runs"))["data"]) == len(zf.tools.calls) == 1


async def test_commits_complete_while_the_event_loop_is_busy(path):
    async def keep_loop_busy():
        while True:
            await trio.lowlevel.checkpoint()

    async with Harness.start({"database": str(path)}, inline=False) as zf:
        agent = await zf.agent()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_loop_busy)
            for _ in range(50):
                run = await zf.ws.post(f"/agents/{agent['id']}/runs?wait=30", input="Hello")
                assert run["status"] == "completed"
            nursery.cancel_scope.cancel()
