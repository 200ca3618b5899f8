"""Operations that share a commit behave as if each had its own transaction."""

import random
import sqlite3
from collections import defaultdict
from functools import partial

import psycopg
import pytest

from tests.support.nodes import run_concurrently
from zupflow.adapters.sql.agents.store import get_live_version
from zupflow.adapters.sql.engine.transaction import AppendOnlyTable
from zupflow.adapters.sql.maintenance import retention
from zupflow.adapters.sql.runs import revisions, run_steps
from zupflow.core.errors import Conflict, NotFound, StaleRevisionError
from zupflow.core.runs.step import RunStep

pytestmark = [pytest.mark.both_databases, pytest.mark.counts_writes]

_INSERT_COUNTER = "INSERT INTO revisions VALUES ('o', '', ?, 0)"
_INCREMENT_COUNTER = "UPDATE revisions SET revision = revision + 1 WHERE workspace_id = ?"
_UPSERT_COUNTER = (
    "INSERT INTO revisions VALUES (?, '', ?, ?) ON CONFLICT (organization_id, environment, "
    "workspace_id) DO UPDATE SET revision = revisions.revision + excluded.revision"
)
_SELECT_COUNTERS = "SELECT workspace_id, revision FROM revisions WHERE organization_id = 'o'"
_EVENTS = AppendOnlyTable(
    "run_events", "organization_id, environment, workspace_id, run_id, sequence, body"
)
_SELECT_EVENTS = "SELECT run_id, body FROM run_events ORDER BY run_id"
_CONSTRAINT_ERRORS = sqlite3.IntegrityError, psycopg.errors.UniqueViolation
_ERRORS = {
    None: str,
    "before writing": Conflict,
    "after adding": Conflict,
    "after appending": Conflict,
    "after writing": Conflict,
    "expectation": StaleRevisionError,
    "statement": _CONSTRAINT_ERRORS,
    "appended twice": _CONSTRAINT_ERRORS,
}


def build_event_row(name, body="", organization="o"):
    return organization, "", "", name, 1, body


async def write_in_one_batch(zf, operations, organization="o"):
    """Run `operations` in order in one batch, and return the result or exception of each."""
    pending, results = iter(enumerate(operations)), {}

    async def write_next():
        index, run_operation = next(pending)
        try:
            results[index] = await zf.node.database.write(run_operation, organization)
        except Exception as error:
            results[index] = error

    await run_concurrently([write_next] * len(operations))
    return [results[index] for index in range(len(operations))]


@pytest.mark.parametrize(
    "kinds", [*([None, failure] for failure in _ERRORS), list(_ERRORS)], ids=str
)
@pytest.mark.parametrize("round_trip_bytes", [48_000, 1000])
async def test_each_operation_fails_independently(zf, kinds, round_trip_bytes, monkeypatch):
    module = "zupflow.adapters.postgres.transactions"
    monkeypatch.setattr(f"{module}._MAX_ROUND_TRIP_BYTES", round_trip_bytes)
    monkeypatch.setattr(f"{module}._MIN_EARLY_SEND_BYTES", round_trip_bytes // 8)
    database = zf.node.database

    def build_write(name, failure):
        def fail_if(stage):
            if failure == stage:
                raise Conflict(failure)

        def run_operation(tx):
            fail_if("before writing")
            if failure != "after appending":
                tx.increment_counters(_UPSERT_COUNTER, ("o", "sum"), (2,))
            fail_if("after adding")
            tx.append_rows(
                _EVENTS, [build_event_row(name)] * (2 if failure == "appended twice" else 1)
            )
            fail_if("after appending")
            tx.execute(_INSERT_COUNTER, (name,))
            tx.publish_on_commit(zf.scope, "written", name.encode())
            fail_if("after writing")
            execute_checked = (
                tx.execute_or_raise,
                partial(tx.execute_deferred, name),
                partial(tx.execute_grouped, "revisions"),
            )[int(name) % 3]
            execute_checked(
                _INCREMENT_COUNTER,
                ("absent" if failure == "expectation" else name,),
                StaleRevisionError,
            )
            if failure == "statement":
                tx.execute(_INSERT_COUNTER, (name,))
            return name

        return lambda: database.write(run_operation, "o")

    failures = dict(enumerate(random.Random(0).choices(kinds, k=40)))
    notifications = []
    with zf.services.bus.subscribe(zf.scope, "written", notifications.append):
        results = await run_concurrently(
            [build_write(str(n), failure) for n, failure in failures.items()]
        )

    assert all(isinstance(results[n], _ERRORS[failure]) for n, failure in failures.items())
    succeeded = sorted(str(n) for n, failure in failures.items() if not failure)
    counters, event_rows = await database.read(
        lambda tx: (tx.fetch_all(_SELECT_COUNTERS), tx.fetch_all(_SELECT_EVENTS)), "o"
    )
    assert dict(counters) == dict.fromkeys(succeeded, 1) | {"sum": 2 * len(succeeded)}
    assert (
        [name for name, _ in event_rows]
        == sorted(name.decode() for name in notifications)
        == succeeded
    )


@pytest.mark.parametrize(
    "write_unencodable",
    [
        lambda tx: tx.increment_counters(_UPSERT_COUNTER, ("o", "a\ud800"), (1,)),
        lambda tx: tx.append_rows(_EVENTS, [build_event_row("\ud800")]),
        lambda tx: tx.execute_grouped("revisions", _INSERT_COUNTER, ("\ud800",)),
    ],
    ids=["sum", "row", "grouped"],
)
@pytest.mark.parametrize(
    "next_operation",
    [
        lambda tx: None,
        lambda tx: tx.acquire_lock("sum"),
        lambda tx: tx.fetch_one(f"{_SELECT_EVENTS} LIMIT 0"),
    ],
    ids=["commit", "lock", "read"],
)
async def test_unencodable_buffered_value_fails_only_its_operation(
    zf, write_unencodable, next_operation
):
    def write_valid_rows(tx):
        tx.increment_counters(_UPSERT_COUNTER, ("o", "sum"), (1,))
        tx.append_rows(_EVENTS, [build_event_row("sound")])

    failed, *others = await write_in_one_batch(
        zf, [write_unencodable, write_valid_rows, next_operation]
    )
    assert isinstance(failed, UnicodeEncodeError) and others == [None, None]
    stored = await zf.node.database.read(
        lambda tx: (tx.fetch_all(_SELECT_COUNTERS), tx.fetch_all(_SELECT_EVENTS)), "o"
    )
    assert stored == ([("sum", 1)], [("sound", "")])


@pytest.mark.parametrize("has_failure", [False, True])
async def test_grouped_statements_keep_their_order_and_fail_independently(zf, has_failure):
    def insert_counter(name, tx):
        tx.execute_grouped("revisions", _INSERT_COUNTER, (name,))

    def increment_counter(name, tx):
        tx.execute_grouped("revisions", _INCREMENT_COUNTER, (name,), StaleRevisionError)

    def read_counters(tx):
        return dict(tx.fetch_cached(_SELECT_COUNTERS, ()))

    names = [str(index) for index in range(50)]
    results = await write_in_one_batch(
        zf,
        [
            *(partial(insert_counter, name) for name in names),
            *(partial(increment_counter, name) for name in names),
            partial(increment_counter, "absent" if has_failure else "0"),
            read_counters,
            partial(increment_counter, "1"),
            read_counters,
            partial(increment_counter, "2"),
        ],
    )

    expected = dict.fromkeys(names, 1) | {"0": 1 if has_failure else 2}
    assert isinstance(results.pop(100), StaleRevisionError) == has_failure
    assert results == [*[None] * 100, expected, None, expected | {"1": 2}, None]
    assert await zf.node.database.read(read_counters, "o") == expected | {"1": 2, "2": 2}


async def test_cached_query_is_evicted_by_workspace_erasure(zf):
    model_id = (await zf.agent())["model_id"]
    agent = await zf.ws.post("/agents", name="Own", instructions="Be brief.", model_id=model_id)
    get_version = partial(get_live_version, scope=zf.scope, agent_id=agent["id"])
    erase = [task.run_batch for task in retention.build_workspace_cleanup_tasks(zf.scope)]
    before, *_, after = await write_in_one_batch(
        zf, [get_version, *erase, get_version], zf.scope.organization_id
    )
    assert before == (1, None) and isinstance(after, NotFound)


async def test_buffered_writes_are_visible_to_later_operations(zf):
    texts = ["", 'a "b" \\u0000 \\ ü😀\n', "x" * 100_000]

    def run_operation(tx):
        tx.acquire_lock("sum")
        observed = (
            len(tx.fetch_all(_SELECT_EVENTS)),
            dict(tx.fetch_all(_SELECT_COUNTERS)).get("sum", 0),
        )
        tx.append_rows(_EVENTS, [build_event_row(str(observed[0]), texts[observed[0]])])
        tx.increment_counters(_UPSERT_COUNTER, ("o", "sum"), (1,))
        return observed

    observed = await run_concurrently([lambda: zf.node.database.write(run_operation, "o")] * 3)
    assert sorted(observed) == [(0, 0), (1, 1), (2, 2)]
    assert [
        body
        for _, body in await zf.node.database.read(lambda tx: tx.fetch_all(_SELECT_EVENTS), "o")
    ] == texts


async def test_buffered_writes_run_as_their_own_organization(zf):
    def write(name):
        def run_operation(tx):
            tx.append_rows(_EVENTS, [build_event_row(name, organization=name)])
            tx.increment_counters(_UPSERT_COUNTER, (name, "sum"), (1,))

        return lambda: zf.node.database.write(run_operation, name)

    assert await run_concurrently([write(name) for name in "opq"]) == [None] * 3
    event_rows = await zf.node.database.read(lambda tx: tx.fetch_all(_SELECT_EVENTS), None)
    assert [name for name, _ in event_rows] == list("opq")


@pytest.mark.parametrize("rolled_back", [False, True])
async def test_cached_query_is_evicted_by_a_write_and_by_its_rollback(zf, rolled_back):
    reads = []

    def insert_counter(tx):
        tx.acquire_lock("counters")
        tx.fetch_cached(_SELECT_COUNTERS, ())
        tx.execute(_INSERT_COUNTER, ("new",))
        tx.fetch_cached(_SELECT_COUNTERS, ())
        if rolled_back:
            raise Conflict("Undone.")

    def run_operation(tx):
        """The second of the three operations writes, in whichever order they are queued."""
        if tx not in reads:
            reads[:] = [tx]
        reads.append(len(tx.fetch_cached(_SELECT_COUNTERS, ())))
        if len(reads) == 3:
            insert_counter(tx)

    await run_concurrently([lambda: zf.node.database.write(run_operation, "o")] * 3)
    assert reads[1:] == [0, 0, 0 if rolled_back else 1]


@pytest.mark.sqlite
async def test_read_sees_nothing_of_a_batch_before_its_commit(zf, monkeypatch):
    database, observed = zf.node.database, []
    sync = database._commit_durably

    async def read():
        observed.append(await database.read(lambda tx: tx.fetch_all(_SELECT_COUNTERS), "o"))

    async def read_then_sync():
        await read()
        await sync()

    await zf.settle()
    with monkeypatch.context() as patch:
        patch.setattr(database, "_commit_durably", read_then_sync)
        await database.write(lambda tx: tx.execute(_INSERT_COUNTER, ("new",)), "o")
    await read()
    assert observed == [[], [("new", 0)]]


async def test_full_queue_blocks_callers_except_urgent_ones(zf, monkeypatch):
    monkeypatch.setattr("zupflow.adapters.sql.engine.database.MAX_WAITING_OPERATIONS", 3)
    batches = defaultdict(list)

    def write(urgent):
        return lambda: zf.node.database.write(
            lambda tx: batches[tx].append(urgent), "o", urgent=urgent
        )

    assert await run_concurrently([write(False)] * 20 + [write(True)]) == [None] * 21
    assert max(batch.count(False) for batch in batches.values()) == 3
    assert True in next(iter(batches.values()))


@pytest.mark.parametrize(
    ("names", "stale_indexes"),
    [
        (["current", "current", "next", "current"], [2]),
        (["next", "next", "current"], [0, 1]),
        (["current", "change", "current", "next", "current"], [2, 4]),
    ],
)
async def test_step_with_a_stale_setup_revision_fails_beside_valid_steps(zf, names, stale_indexes):
    run, scope = await zf.run(await zf.agent()), zf.scope
    read_revision = partial(revisions.get_current_revision, scope=scope)
    revision = await zf.node.database.read(read_revision, scope.organization_id)

    def save_step(setup_revision, tx):
        step = RunStep(run_steps.get_snapshot(tx, scope, run["id"]), tx.now_datetime)
        run_steps.save_step(tx, scope, step, setup_revision)

    operations = {
        "current": partial(save_step, revision),
        "next": partial(save_step, revision + 1),
        "change": partial(revisions.begin_setup_change, scope=scope.shared),
    }
    results = await write_in_one_batch(zf, [operations[n] for n in names], scope.organization_id)
    assert {index: type(error) for index, error in enumerate(results) if error} == dict.fromkeys(
        stale_indexes, StaleRevisionError
    )
