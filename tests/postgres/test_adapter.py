"""The PostgreSQL adapter: values, batches, locks and row-level security."""

import random
import subprocess
from functools import partial

import psycopg
import pytest
import trio

from conformance.jobs import claim_job
from tests.support.nodes import run_concurrently, start_additional_node, start_first_node
from tests.support.postgres import find_postgres_bin_directory
from tests.support.runs import look_up, refund
from zupflow.adapters.postgres.connection import PipelineConnection
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.core.agents.records import AgentChange
from zupflow.core.errors import LeaseLostError, UnavailableError
from zupflow.core.jobs import NewJob
from zupflow.core.runs.records import NewRun
from zupflow.core.tenancy.access import Caller
from zupflow.testing import call

_INSERT_COUNTER = "INSERT INTO revisions VALUES (?, '', ?, ?)"
_INCREMENT_COUNTER = "UPDATE revisions SET revision = revision + 1 WHERE workspace_id = ?"
_SELECT_COUNTERS = (
    "SELECT workspace_id, revision FROM revisions WHERE organization_id = 'o' ORDER BY 1"
)


@pytest.fixture
async def node(postgres_url):
    async with start_first_node(postgres_url) as zf:
        yield zf


async def read_counters(database):
    return dict(await database.read(lambda tx: tx.fetch_all(_SELECT_COUNTERS), "o"))


@pytest.mark.both_databases
async def test_values_round_trip_and_text_sorts_by_bytes(zf):
    database, rng = zf.node.database, random.Random(1)
    names = {"".join(rng.choices("aAbB_- é😀?'%$1", k=4)) for _ in range(200)}
    blob = bytes(range(256)) * 2000
    sql = "INSERT INTO secrets (organization_id, environment, workspace_id, name, wrapped_key, "
    sql += "ciphertext) VALUES ('o', '?', '', ?, ?, ?)"
    rows = [(name, b"", blob if name == min(names) else b"\0") for name in names]
    await database.write(lambda tx: tx.execute_many(sql, rows), "o")
    await database.write(lambda tx: tx.execute(_INSERT_COUNTER, ("o", "a", 2**62)), "o")

    sql = "SELECT name, wrapped_key, ciphertext FROM secrets WHERE environment = '?' ORDER BY name"
    assert await database.read(lambda tx: tx.fetch_all(sql), "o") == sorted(rows)
    sql = "SELECT SUM(revision), ?, ? FROM revisions WHERE organization_id = ? AND revision > ?"
    [row] = await database.read(lambda tx: tx.fetch_all(sql, (0.1 + 0.2, True, "o", 2**40)), "o")
    assert row == (2**62, 0.1 + 0.2, 1) and type(row[0]) is int


async def test_text_columns_use_the_c_collation(postgres_url):
    with psycopg.connect(postgres_url) as session:
        collations = session.execute(
            "SELECT DISTINCT collation_name FROM information_schema.columns "
            "WHERE table_schema = 'public' AND data_type = 'text'"
        )
        assert collations.fetchall() == [("C",)]


@pytest.mark.both_databases
async def test_nul_or_lone_surrogate_fails_no_write(zf):
    agent = await zf.agent()
    body = rb'{"input": "a\u0000b\ud83d", "user": "u\u0000"}'
    headers = {"Content-Type": "application/json"}
    response = await zf.ws.request(
        "POST", f"/agents/{agent['id']}/runs", content=body, headers=headers
    )
    assert (await zf.read(response.json()))["status"] == "completed"
    assert (await zf.ws.request("GET", "/runs/run_%00")).status_code == 404
    assert (await zf.ws.request("GET", "/runs?q=%00&cursor=%00")).status_code < 500


async def test_batched_reads_keep_row_security_and_fail_independently(node):
    database, names = node.node.database, [f"o{number}" for number in range(20)]
    await database.write(
        lambda tx: tx.execute_many(_INSERT_COUNTER, [(n, n, 1) for n in names]), None
    )

    def read(name, divisor):
        sql = "SELECT workspace_id FROM revisions WHERE revision / ? = 1"
        return partial(database.read, lambda tx: tx.fetch_all(sql, (divisor,)), name)

    for extra in [], [read("o1", 0)] * 3:
        results = await run_concurrently([*(read(name, 1) for name in names), *extra])
        assert results[:20] == [[(name,)] for name in names]
    assert [type(error) for error in results[20:]] == [psycopg.errors.DivisionByZero] * 3


@pytest.mark.parametrize("extra_write_count", [0, 1])
async def test_deadlock_is_retried_and_each_write_applies_once(node, extra_write_count):
    database, attempts, locked_rows = node.node.database, [], set()
    await database.write(
        lambda tx: tx.execute_many(_INSERT_COUNTER, [("o", n, 0) for n in "ab"]), "o"
    )

    def build_two_row_write(first, second):
        def run_operation(tx):
            attempts.append(first)
            tx.fetch_all(f"{_INCREMENT_COUNTER} RETURNING 1", (first,))
            locked_rows.add(first)
            while len(locked_rows) < 2:
                tx.fetch_all("SELECT 1")
            tx.execute(_INCREMENT_COUNTER, (second,))

        return run_operation

    async with start_additional_node(node) as other:
        calls = []
        for node_database, order in (database, "ab"), (other.node.database, "ba"):
            calls.append(
                lambda node_database=node_database, order=order: node_database.write(
                    build_two_row_write(*order), "o"
                )
            )
            calls += [
                lambda node_database=node_database: node_database.write(lambda tx: None, "o")
            ] * extra_write_count
        assert set(await run_concurrently(calls)) == {None}
    assert len(attempts) > 2
    assert await read_counters(database) == {"a": 2, "b": 2}


async def test_cancelled_read_does_not_affect_later_reads(node):
    database = node.node.database
    with trio.move_on_after(0.05) as scope:
        await database.read(lambda tx: tx.fetch_value("SELECT 'slow' FROM pg_sleep(20)"), None)
    assert scope.cancelled_caught
    assert await database.read(lambda tx: tx.fetch_value("SELECT 'quick'"), None) == "quick"


async def test_batched_reads_survive_a_cancelled_caller_and_a_lost_connection(node):
    database, cancel_scope = node.node.database, trio.CancelScope()
    others = (
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()"
    )

    def read(number):
        return database.read(lambda tx: tx.fetch_value("SELECT ?", (number,)), f"o{number}")

    async def read_cancelled():
        with cancel_scope:
            cancel_scope.cancel()
            await read(-1)

    reads = [partial(read, number) for number in range(300)]
    assert await run_concurrently(reads) == list(range(300))
    assert await database.write(lambda tx: tx.fetch_all(others), None)
    assert await run_concurrently([*reads, read_cancelled]) == [*range(300), None]
    assert cancel_scope.cancelled_caught


async def test_commits_are_synced_despite_synchronous_commit_off(cluster, postgres_url):
    with cluster.connect_as_superuser(postgres_url) as session:
        session.execute(f"ALTER DATABASE {session.info.dbname} SET synchronous_commit = off")
    async with start_first_node(postgres_url) as zf:
        sql = "SELECT current_setting('synchronous_commit')"
        assert await zf.node.database.write(lambda tx: tx.fetch_value(sql), None) == "on"


async def test_unscoped_query_sees_no_other_organization(node, cluster):
    node.model.script(call("look_up", order=1), call("refund", order=1), "Done.")
    agent = await node.agent(await node.app(look_up, refund))
    await node.ws.post(f"/agents/{agent['id']}/runs?wait=30", input="Hi", session_id="s")
    database, own = node.node.database, node.scope.organization_id
    with cluster.connect_as_superuser(node.settings.database) as session:
        tables = session.execute(
            "SELECT relname, relrowsecurity AND relforcerowsecurity FROM pg_class JOIN "
            "pg_attribute ON attrelid = oid WHERE attname = 'organization_id' AND relkind = 'r'"
        ).fetchall()
    assert [table for table, forced in tables if not forced] == []

    async def count_visible_rows(organization_id):
        def count(tx):
            return sum(tx.fetch_value(f"SELECT COUNT(*) FROM {table}") for table, _ in tables)

        row_count = await database.read(count, organization_id)
        assert bool(row_count) == bool(await database.write(count, organization_id))
        return row_count

    assert await count_visible_rows(own) > 20 and await count_visible_rows(None) > 20
    assert await count_visible_rows("org_other") == 0
    assert await count_visible_rows("") == 1  # the system's encrypted hash key

    deleted_rows, insert_error, run_count = await run_concurrently(
        [
            lambda: database.write(
                lambda tx: tx.fetch_all("DELETE FROM runs RETURNING id"), "org_other"
            ),
            lambda: database.write(
                lambda tx: tx.execute(_INSERT_COUNTER, (own, "x", 1)), "org_other"
            ),
            lambda: database.write(lambda tx: tx.fetch_value("SELECT COUNT(*) FROM runs"), own),
        ]
    )
    assert (deleted_rows, type(insert_error), run_count) == (
        [],
        psycopg.errors.InsufficientPrivilege,
        1,
    )
    with psycopg.connect(node.settings.database) as unscoped_session:
        assert unscoped_session.execute("SELECT * FROM runs").fetchall() == []


async def test_superuser_connection_logs_a_row_security_warning(cluster, postgres_url, caplog):
    async with start_first_node(postgres_url):
        assert "database.row_security_bypassed" not in caplog.messages
    async with start_first_node(postgres_url.replace("//zupflow:", "//postgres:")):
        assert "database.row_security_bypassed" in caplog.messages


async def test_owner_can_dump_and_restore_as_documented(node, cluster, monkeypatch):
    agent = await node.agent()
    monkeypatch.setenv("PGOPTIONS", "-c zupflow.organization=*")
    command = [
        find_postgres_bin_directory() / "pg_dump",
        "--enable-row-security",
        "-Fc",
        node.settings.database,
    ]
    dump = subprocess.run(command, capture_output=True, check=True).stdout
    monkeypatch.delenv("PGOPTIONS")
    with cluster.database(migrated=False) as url:
        subprocess.run(
            [find_postgres_bin_directory() / "pg_restore", "-d", url], input=dump, check=True
        )
        async with start_first_node(url) as restored:
            assert await restored.org.get(f"/agents/{agent['id']}") == agent


async def test_lookup_is_replanned_after_a_new_table_grows(node):
    database = node.node.database
    where = "organization_id = 'o' AND environment = '' AND workspace_id = 'w'"
    find = f"SELECT body FROM contacts WHERE id = ? AND {where}"
    add = (
        "INSERT INTO contacts (organization_id, environment, workspace_id, id, search, body, "
        "connection_id, recency, revision) VALUES ('o', '', 'w', ?, '', '', '', '', 1)"
    )

    def count_fetched_rows(tx):
        statistics_sql = (
            "SELECT idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'contacts'"
        )
        before = tx.fetch_value(statistics_sql)
        tx.fetch_all(find, ("7",))
        return tx.fetch_value(statistics_sql) - before

    assert await database.write(count_fetched_rows, "o") == 0
    await database.write(lambda tx: tx.execute_many(add, [(str(n),) for n in range(5000)]), "o")
    assert await database.write(count_fetched_rows, "o") == 1


async def test_locked_row_fails_only_the_write_that_needs_it(cluster, postgres_url):
    async with start_first_node(postgres_url, lease_seconds=1) as zf:
        database = zf.node.database
        await database.write(
            lambda tx: tx.execute_many(_INSERT_COUNTER, [("o", n, 0) for n in "abc"]), "o"
        )
        with cluster.connect_as_superuser(postgres_url) as session, session.transaction():
            session.execute("SELECT FROM revisions WHERE workspace_id = 'b' FOR UPDATE")
            writes = [
                partial(
                    Transaction.fetch_value, sql=f"{_INCREMENT_COUNTER} RETURNING 1", params=(n,)
                )
                for n in "abc"
            ]
            results = await run_concurrently(
                [partial(database.write, write, "o") for write in writes]
            )
        assert [type(result) for result in results] == [int, UnavailableError, int]
        assert await read_counters(database) == {"a": 1, "b": 0, "c": 1}


async def test_node_stalled_in_a_transaction_loses_its_locks(cluster, postgres_url):
    async with start_first_node(postgres_url, lease_seconds=1) as zf:
        database, stalled = zf.node.database, []
        await database.write(lambda tx: tx.execute(_INSERT_COUNTER, ("o", "a", 0)), "o")

        def stall_once(tx):
            tx.fetch_all(f"{_INCREMENT_COUNTER} RETURNING 1", ("a",))
            if not stalled:
                with cluster.connect_as_superuser(postgres_url) as session:  # Blocks the node.
                    session.execute("SET lock_timeout = '30s'")
                    stalled.append(session.execute(_INCREMENT_COUNTER.replace("?", "'a'")).rowcount)
            tx.fetch_all("SELECT 'the connection is gone, so the write is made again'")

        await database.write(stall_once, "o")
        assert (stalled, await read_counters(database)) == ([1], {"a": 2})


async def test_node_stalled_before_sending_begin_cannot_commit_with_an_expired_lease(
    cluster, postgres_url, monkeypatch
):
    monkeypatch.setattr("zupflow.adapters.postgres.transactions._MAX_ESTIMATE_AGE_SECONDS", 3600)
    async with start_first_node(postgres_url, lease_seconds=1) as zf:
        await zf.services.queue.enqueue(NewJob(zf.scope, "example"))
        job = await claim_job(zf.services.queue, "example", 1)
        stall_seconds = iter([1.1])

        def stall_once(tx):
            with cluster.connect_as_superuser(postgres_url) as session:  # Blocks the node.
                session.execute("SELECT pg_sleep(%s)", (next(stall_seconds, 0),))
            job_rows.assert_lease(tx, job)

        with pytest.raises(LeaseLostError):
            await zf.node.database.write(stall_once, zf.scope.organization_id)


async def test_node_stalled_while_receiving_a_result_loses_its_locks(
    cluster, postgres_url, monkeypatch
):
    """The server is not idle, but blocked on sending the rest of the result."""
    async with start_first_node(postgres_url, lease_seconds=1) as zf:
        database, receive, waited = zf.node.database, PipelineConnection._receive_results, []
        await database.write(lambda tx: tx.execute(_INSERT_COUNTER, ("o", "a", 0)), "o")

        def stall(connection):
            monkeypatch.setattr(PipelineConnection, "_receive_results", receive)
            with cluster.connect_as_superuser(postgres_url) as session:  # Blocks the node.
                session.execute("SET lock_timeout = '15s'")
                waited.append(session.execute(_INCREMENT_COUNTER.replace("?", "'a'")).rowcount)
            return receive(connection)

        def run_operation(tx):
            tx.fetch_all(f"{_INCREMENT_COUNTER} RETURNING 1", ("a",))
            if not waited:
                monkeypatch.setattr(PipelineConnection, "_receive_results", stall)
                tx.fetch_all("SELECT repeat('x', 1000000) FROM generate_series(1, 50)")

        await database.write(run_operation, "o")
        assert (waited, await read_counters(database)) == ([1], {"a": 2})


async def test_database_timeout_raises_unavailable_error(node, monkeypatch):
    database = node.node.database
    with monkeypatch.context() as patch:
        patch.setattr("zupflow.adapters.postgres.database._SHORT_READ_TIMEOUT_SECONDS", 0.1)
        patch.setattr("zupflow.adapters.postgres.database.STATEMENT_TIMEOUT_SECONDS", 0.1)
        for access in database.read, database.write:
            with pytest.raises(UnavailableError):
                await access(lambda tx: tx.fetch_all("SELECT pg_sleep(20)"), None)
    assert await node.workspace()


async def test_cached_queries_see_an_earlier_change_in_their_batch(node):
    agent, stores, admin = await node.agent(), node.services.stores, Caller(node.scope)
    key = await node.org.post(
        "/api-keys", name="Backend", role="admin", workspace_id=admin.scope.workspace_id
    )
    agent = await node.ws.post("/agents", name="Own", instructions="", model_id=agent["model_id"])
    start = partial(
        stores.runs.create_run, Caller(node.scope, key["id"]), agent["id"], NewRun("Hi")
    )
    edit = partial(stores.agents.update_agent, admin, agent["id"], AgentChange(name="Renamed"))
    revoke = partial(stores.api_keys.revoke_key, admin, key["id"])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(
            node.node.database.write, lambda tx: tx.fetch_all("SELECT pg_sleep(0.3)"), None
        )
        await trio.lowlevel.checkpoint()
        await trio.lowlevel.checkpoint()
        for operation in (start, edit, start, revoke, start):  # These queue behind that write.
            with trio.CancelScope() as scope:
                scope.cancel()  # The operation is still queued.
                await operation()
    await revoke()
    runs = (await node.ws.get("/runs"))["data"]
    assert [run["agent_version"] for run in runs] == [2, 1]
