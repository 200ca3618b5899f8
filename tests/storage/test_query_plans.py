"""The check of query plans, which `conftest.py` applies to every test, detects a missing index."""

from contextlib import closing

import pytest

from tests.support.query_plans import QueryPlanner, list_unintended_scans
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS
from zupflow.adapters.sql.jobs.job_rows import wake_selected_jobs

pytestmark = pytest.mark.sqlite


@pytest.mark.parametrize(
    ("index", "origin"),
    [
        ("dataset_cases_of_root", "evaluations.erasure:erase_copies"),
        ("recordings_of_session", "evaluations.erasure:erase_copies"),
        ("dataset_cases_of_user", "evaluations.erasure:erase_user_cases"),
        ("feedback_by_rating", "runs.store:list_runs"),
    ],
)
async def test_dropped_index_is_reported_as_a_scan(zf, recorded_statements, index, origin):
    run = await zf.run(await zf.agent(), user="ada", session_id="support")
    await zf.ws.get("/runs", feedback="down")
    await zf.ws.delete(f"/runs/{run['id']}")
    await zf.ws.delete("/users/ada")

    planner = QueryPlanner()
    with closing(planner.connection):
        planner.connection.execute(f"DROP INDEX {index}")
        scans = list_unintended_scans(recorded_statements, planner)
    assert {scan.partition(": ")[0] for scan in scans} == {origin}


async def test_deferred_scan_is_reported_without_a_savepoint_rerun(
    zf, recorded_statements, query_planner
):
    select = f"SELECT {SCOPE_COLUMNS}, id AS key FROM runs WHERE revision < 0"
    await zf.services.stores.runs.database.write(
        lambda tx: wake_selected_jobs(tx, "run", zf.scope.tenant, select, ()), None
    )

    scans = list_unintended_scans(recorded_statements, query_planner)
    recorded_statements.clear()
    assert {scan.partition(": ")[0] for scan in scans} == {"jobs.job_rows:wake_selected_jobs"}


def test_schema_has_no_dependency_that_statements_do_not_name(query_planner):
    """`execute_grouped` and the query cache find a statement's tables in its SQL text."""
    dependencies = query_planner.connection.execute(
        "SELECT name FROM sqlite_master WHERE type IN ('trigger', 'view') "
        "OR EXISTS (SELECT 1 FROM pragma_foreign_key_list(name))"
    )
    assert dependencies.fetchall() == []
