"""Runs one seed: a period with faults, a period without, and then the checker."""

import hashlib
import itertools
import logging
import traceback
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from unittest import mock

import msgspec
import trio

from tests.simulation.breaks import Break
from tests.simulation.checker import InvariantChecker
from tests.simulation.files import check_stored_files
from tests.simulation.process import NodeProcess
from tests.simulation.scheduler import CURRENT_PROCESS
from tests.simulation.simulator import Simulator, Violation
from tests.simulation.stall_monitor import monitor_run_slots
from tests.simulation.system import (
    FIRST_SECOND,
    PUBLIC_URL,
    SimulatedSystem,
    SimulatedTenants,
    get_database_template,
    open_database,
    run_on_virtual_clock,
)
from tests.simulation.workloads import BUSY_SECONDS, Workloads

_SETTLING_SECONDS = 3600
_IDLE_SECONDS = 250  # long enough for every idle actor to exit
_FAULT_FREE_POLL_SECONDS = 120
# Discovery and polling jobs recur forever, so they do not count as pending. Nor does the cleanup
# of an abandoned upload, which waits for two hours.
_PENDING_JOBS_SQL = """
    SELECT id, state FROM jobs
    WHERE kind <> 'listener'
    AND (kind NOT IN ('discovery', 'file_cleanup') OR state <> 'scheduled')"""
_WORKSPACE_TABLES_SQL = (
    "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%workspace_id%'"
)
_LEAK_QUERIES = {
    "jobs": _PENDING_JOBS_SQL,
    "reservations": "SELECT run_id FROM reservations",
    "inbox items": "SELECT conversation_id FROM inbox",
    "unsent replies": "SELECT id FROM outgoing",
}


@dataclass
class SeedResult:
    seed: int
    violations: list[Violation]
    counts: Counter[str]
    trace: list[str]

    @property
    def digest(self) -> str:
        return hashlib.sha256("\n".join(self.trace).encode()).hexdigest()[:16]


def _get_template(seed: int) -> tuple[bytes, SimulatedTenants]:
    """Every seventh seed has OpenAPI apps."""
    return get_database_template(True) if seed % 7 == 6 else get_database_template()


def simulate_seed(seed: int, *, traced: bool = False) -> SeedResult:
    (database, tenants), simulator = _get_template(seed), Simulator(seed)
    with closing(open_database()) as connection:
        connection.deserialize(database)
        system = SimulatedSystem(
            *(simulator, connection, tenants),
            public_url=None if "polling" in simulator.plan else PUBLIC_URL,
            lease_seconds=simulator.choose(5, 10, 10, 30),
            poll_seconds=simulator.choose(3, 10, 10),
            run_capacity=3 if "little_room" in simulator.plan else 2000,
            shutdown_seconds=20,
        )
        with _capture_logs(system):
            steps = run_on_virtual_clock(
                simulator, seed, lambda: _run_scenario(system), FIRST_SECOND
            )
    simulator.trace.append((0, "steps", steps))
    lines = [
        f"{timestamp:9.4f} {' '.join(map(str, fields))}"
        for timestamp, *fields in simulator.trace
        if traced
    ]
    return SeedResult(seed, list(dict.fromkeys(simulator.violations)), simulator.counts, lines)


def find_seeds(needs: Collection[str], count: int, first: int = 0) -> Iterator[int]:
    """Yield the first `count` seeds from `first` that have every feature in `needs`."""
    matching_seeds = (
        seed for seed in itertools.count(first) if all(map(Simulator(seed).has_feature, needs))
    )
    return itertools.islice(matching_seeds, count)


def find_break_violation(code_break: Break, seeds: Iterable[int]) -> tuple[int, Violation] | None:
    """Return the first seed that violates the break's promise, ignoring other violations."""
    get_database_template()  # Both are built before the break is applied.
    get_database_template(True)
    with code_break.apply_edits():
        for seed in seeds:
            for violation in simulate_seed(seed).violations:
                if violation.promise == code_break.promise:
                    return seed, violation
    return None


async def _run_scenario(system: SimulatedSystem) -> None:
    simulator, workloads = system.simulator, Workloads(system)
    simulator.record_trace("plan:", *simulator.plan, "lease:", system.settings.lease_seconds)
    simulator.counts.update(f"seeds with {name}" for name in simulator.plan)
    system.cluster.start(simulator.choose(2, 2, 3))
    workloads.start_workloads()
    simulator.spawn_task(monitor_run_slots, system)
    await trio.sleep(BUSY_SECONDS + simulator.draw_seconds(BUSY_SECONDS))
    simulator.fault_rates = {}
    simulator.record_trace("calm")
    if await _wait_until_quiescent(system, workloads):
        await _check_resource_leaks(system)
    try:
        await InvariantChecker(system).check_invariants()
    except (AssertionError, KeyError) as error:
        simulator.check_invariant(False, 0, f"The checker found inconsistent state: {error!r}")


async def _wait_until_quiescent(system: SimulatedSystem, workloads: Workloads) -> bool:
    connection, started_at = system.cluster.connection, trio.current_time()
    while (
        workloads.unfinished_count
        or connection.execute(_PENDING_JOBS_SQL).fetchone()
        or any(process.frozen for process in system.cluster.processes)  # a stall that has not ended
    ):
        waited_seconds = trio.current_time() - started_at
        if waited_seconds > _SETTLING_SECONDS:
            jobs = connection.execute(_PENDING_JOBS_SQL).fetchall()
            error_message = (
                f"{workloads.unfinished_count} callers and these jobs never finished: {jobs}"
            )
            system.simulator.check_invariant(False, 8, error_message)
            return False
        if waited_seconds > 30:
            _increase_poll_interval(system)
        await trio.sleep(5 + waited_seconds / 10)
    return True


def _increase_poll_interval(system: SimulatedSystem) -> None:
    """Poll less often. Notifications are reliable by now, and polls would dominate the run time."""
    msgspec.structs.force_setattr(system.settings, "poll_seconds", _FAULT_FREE_POLL_SECONDS)


async def _check_resource_leaks(system: SimulatedSystem) -> None:
    _increase_poll_interval(system)
    await trio.sleep(_IDLE_SECONDS)
    require = system.simulator.check_invariant
    for description, sql in _LEAK_QUERIES.items():
        rows = system.cluster.connection.execute(sql).fetchall()
        require(not rows, 8, f"These {description} are left: {rows}")
    check_stored_files(system.simulator, system.cluster.connection, system.cluster.objects)
    for workspace in system.history.deleted:
        for (table,) in system.cluster.connection.execute(_WORKSPACE_TABLES_SQL).fetchall():
            sql = f"SELECT 1 FROM {table} WHERE workspace_id = ?"
            row = system.cluster.connection.execute(sql, (workspace.id,)).fetchone()
            is_retained = table in ("audit", "token_usage")
            require(is_retained or not row, 8, f"A deleted workspace has rows left in {table}.")
    poller_count = (
        0
        if system.settings.public_url
        else sum(b.provider == "telegram" for b in system.tenants.bots)
    )
    actor_counts = Counter[str]()
    for process in system.cluster.processes:
        assert process.node.actors
        actor_counts.update(process.node.actors.count_live_actors())
    require(
        +actor_counts == +Counter(listener=poller_count),
        8,
        f"These actors are alive: {dict(+actor_counts)}",
    )
    for process in system.cluster.processes:
        extra = process.count_tasks() - system.tenants.idle_tasks
        polling = process.node.actors and process.node.actors.count_live_actors()["listener"]
        require(polling or not extra, 8, f"{process} has tasks left: {sorted(extra)}")


@contextmanager
def _capture_logs(system: SimulatedSystem) -> Iterator[None]:
    def handle_record(record: logging.LogRecord) -> None:
        process, fields = CURRENT_PROCESS.get(), getattr(record, "fields", {})
        if isinstance(process, NodeProcess) and process.dead:
            return
        system.simulator.record_trace(process, "logs", record.msg, fields)
        system.history.exposed_content.append(("the log", f"{record.msg} {fields}".encode()))
        if record.exc_info:
            stack = "".join(traceback.format_exception(record.exc_info[1]))
            system.simulator.check_invariant(False, 0, f"{process} logged {record.msg}:\n{stack}")

    logger = logging.getLogger("zupflow")
    with mock.patch.multiple(logger, handle=handle_record, isEnabledFor=lambda level: True):
        yield
