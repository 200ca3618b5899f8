import gc
import logging
import os
import random
from contextlib import ExitStack, asynccontextmanager

import pytest
from trio._core import _run

from tests.support.commands import CommandRunner
from tests.support.postgres import (
    PostgresCluster,
    build_postgres_settings,
    find_postgres_bin_directory,
)
from tests.support.query_plans import QueryPlanner, list_unintended_scans, record_statements
from tests.support.repeated_writes import repeat_write_operations
from zupflow.adapters.postgres.database import PostgresDatabase
from zupflow.testing import Harness

pytest_plugins = ["zupflow.testing.fixtures"]


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Start every harness on PostgreSQL.")
    parser.addoption(
        "--repeat-writes",
        action="store_true",
        help="Run every write operation twice, rolling back the first attempt.",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "sqlite: the test is about SQLite, even with --postgres")
    config.addinivalue_line("markers", "both_databases: the test runs on SQLite and PostgreSQL")
    config.addinivalue_line("markers", "repeat_writes: every write operation runs twice")
    config.addinivalue_line("markers", "counts_writes: --repeat-writes does not apply")


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """Add a worker to `-n auto`, to use the CPU while a test waits for a timer or the disk."""
    return (yield) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Tune the garbage collector as a server does. Modules and collected tests are permanent."""
    gc.set_threshold(20_000, 10, 10)
    result = yield
    gc.collect()
    gc.freeze()
    return result


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    is_conformance_test = "zf" in metafunc.fixturenames and test.path.parent.name == "conformance"
    if (is_conformance_test or test.get_closest_marker("both_databases")) and not _is_pinned(test):
        metafunc.parametrize("harness_database", ["sqlite", "postgres"], indirect=True)


def _is_pinned(test):
    return test.config.getoption("--postgres") or test.get_closest_marker("sqlite")


@pytest.fixture(autouse=True)
def seeded_randomness(request, monkeypatch):
    """Seed jitter, ids and trio's task order. ZUPFLOW_TEST_SEED selects another seed."""
    random.seed(f"{request.node.nodeid} {os.environ.get('ZUPFLOW_TEST_SEED', '')}")
    monkeypatch.setattr(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
    monkeypatch.setattr(_run, "_r", random.Random(random.random()))


@pytest.fixture(scope="session")
def cluster():
    """A PostgreSQL cluster, started on first use. Each pytest-xdist worker has its own."""
    if not find_postgres_bin_directory():
        pytest.skip("PostgreSQL is not installed. On Debian: apt install postgresql")
    with PostgresCluster.start_temporary() as running:
        yield running


@pytest.fixture
async def cli():
    async with CommandRunner.start() as commands:
        yield commands


@pytest.fixture
def postgres_url(cluster):
    with cluster.database() as url:
        yield url


@pytest.fixture(autouse=True)
def harness_database(request, monkeypatch):
    """Select the database of a harness that is started without a `database` setting."""
    use_postgres = request.config.getoption("--postgres")
    default_database = (
        "postgres" if use_postgres and not request.node.get_closest_marker("sqlite") else "sqlite"
    )
    name, start = getattr(request, "param", default_database), Harness.start
    if name == "postgres":
        cluster = request.getfixturevalue("cluster")

        @asynccontextmanager
        async def start_on_postgres(settings=None, **parts):
            with ExitStack() as stack:
                if "database" not in (settings or {}):
                    url = stack.enter_context(cluster.database())
                    settings = build_postgres_settings(url) | (settings or {})
                    # It is the only node, so it can expire its old leases at startup.
                    monkeypatch.setattr(PostgresDatabase, "exclusive", True)
                async with start(settings, **parts) as harness:
                    yield harness

        monkeypatch.setattr(Harness, "start", start_on_postgres)
    return name


@pytest.fixture(autouse=True)
def repeated_writes(request, monkeypatch):
    """Run writes twice in conformance and `repeat_writes` tests, or in all with the option."""
    test = request.node
    if not test.get_closest_marker("counts_writes") and (
        request.config.getoption("--repeat-writes")
        or test.get_closest_marker("repeat_writes")
        or test.path.parent.name == "conformance"
    ):
        repeat_write_operations(monkeypatch)


@pytest.fixture(scope="session")
def query_planner():
    planner = QueryPlanner()
    yield planner
    planner.connection.close()


@pytest.fixture(autouse=True)
def recorded_statements(monkeypatch, query_planner):
    """Fail the test if a store ran a statement that scans a large table, unless it is intended."""
    statements = record_statements(monkeypatch)
    yield statements
    scans = list_unintended_scans(statements, query_planner)
    assert not scans, "Use an index, or extend INTENDED_SCANS:\n" + "\n".join(scans)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With ZUPFLOW_TEST_NO_SKIPS, fail a test that was skipped for a missing program."""
    report = yield
    if report.skipped and os.environ.get("ZUPFLOW_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skipped: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def fail_on_logged_error(request, caplog):
    """Fail the test if an error was logged, since actors recover from their own exceptions."""
    yield
    crashes = [
        record
        for record in caplog.get_records("call")
        if record.name == "zupflow" and record.levelno >= logging.ERROR
    ]
    if crashes and not request.node.get_closest_marker("crashes"):
        raise AssertionError(f"The system logged {crashes[0].msg}") from crashes[0].exc_info[1]
