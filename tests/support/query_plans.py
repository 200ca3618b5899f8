"""A check that the stores' statements find their rows by an index, in SQLite's query plans.

Without statistics, SQLite treats an index prefix such as `workspace_id` as selective. A statement
can then read every row of a workspace, which no test with a few rows would notice.
"""

import re
import sqlite3
import sys
from functools import cache

from zupflow.adapters.sql.engine.migrate import load_migrations
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS
from zupflow.adapters.sqlite.transaction import SqliteTransaction

# The tables that grow with traffic, as opposed to configuration.
_LARGE_TABLES = re.compile(
    r"answer_posts|audit|broadcast_recipients|contacts|contact_aliases|conversation\w+|"
    r"dataset_cases|evaluation_results|feedback|files|file_references|"
    r"flow_(executions|sessions|steps)|held_replies|idempotency\w*|inbox\w*|jobs|"
    r"knowledge_(chunks|documents|texts)|memories|messages|outgoing|recordings|runs|"
    r"run_events|seats|secrets|sessions|tracked_posts|user_usage|webhook_deliveries"
)
# A key is a store module or a function in one, and its value is the table that it may scan.
INTENDED_SCANS = {
    # These read a page in index order.
    "agents.memories:list_memories": "memories",
    "chat.contacts:list_contacts": "contacts",
    "chat.conversations:list_conversations": "conversations",
    "files.store:list_files": "files",
    "flows.flow_sessions:list_sessions": "flow_sessions",
    "inbox.entries:list_entries": "conversations",
    "runs.feedback:list_feedback": "feedback",
    "runs.search.indexer": "runs",
    "runs.search.pages": "runs",
    "runs.store:list_runs": "runs",
    "segments.store:scan_contacts": "contacts",
    "tenancy.audit:list_entries": "audit",
    "tenancy.usage_rows": "user_usage",
    # These process all of a workspace's rows, or all rows.
    "files.file_rows:_find_ids_in_definitions": "knowledge_documents",
    "jobs.job_rows:revoke_all_jobs": "jobs",
    "knowledge.rows:erase_shared_documents": "knowledge_documents",
    "maintenance.cleanup": "*",
    "maintenance.export_readers": "*",
    "maintenance.retention:_get_entries_with_details": "audit",
    "maintenance.retention:_run_cleanup_tasks": "*",
    "maintenance.retention:get_queue_depths": "jobs",
    "tenancy.controls:pause_after_restore": "runs",
}

_STORES_PACKAGE = "zupflow.adapters.sql."
_SCOPE_COLUMNS = set(SCOPE_COLUMNS.split(", "))
_PLAN_STEP = re.compile(
    r"(?:SCAN|SEARCH) (?P<name>\w+)(?:.* INDEX (?P<index>\w+))?[^(]*(?P<key>.*)"
)


def record_statements(monkeypatch):
    """Return a set that collects a pair of SQL text and origin for each statement on SQLite.

    The set must not depend on how operations are batched. So it has every origin of a text, and a
    deferred statement is recorded when a store submits it, as it runs with no store on the stack.
    """
    statements = set()
    prepare = SqliteTransaction._prepare_for_statement
    defer = SqliteTransaction.execute_deferred

    def record_and_prepare(tx, sql):
        statements.add((sql, _find_store_function()))
        prepare(tx, sql)

    def record_and_defer(tx, sort_key, sql, *arguments):
        statements.add((sql, _find_store_function()))
        return defer(tx, sort_key, sql, *arguments)

    monkeypatch.setattr(SqliteTransaction, "_prepare_for_statement", record_and_prepare)
    monkeypatch.setattr(SqliteTransaction, "execute_deferred", record_and_defer)
    return statements


def list_unintended_scans(statements, planner):
    """Describe each scan that `planner` finds in `statements`, except `INTENDED_SCANS`."""
    return [
        f"{origin}: {step}, in: {' '.join(sql.split())}"
        for sql, origin in list(statements)
        if origin
        for table, step in planner.find_scans(sql)
        if INTENDED_SCANS.get(origin, INTENDED_SCANS.get(origin.partition(":")[0]))
        not in (table, "*")
    ]


class QueryPlanner:
    """Plans on an empty database of its own, so that no test's data affects a result."""

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")
        for migration in load_migrations():
            self.connection.executescript(migration.script)
        indexes = self.connection.execute(
            "SELECT name, tbl_name, sql LIKE '%WHERE%' FROM sqlite_master WHERE type = 'index'"
        ).fetchall()
        self._tables_by_index = {name: table for name, table, _ in indexes}
        self._partial_indexes = {name for name, _, is_partial in indexes if is_partial}
        self.find_scans = cache(self._find_scans)

    def _find_scans(self, sql):
        """Return the table and the text of each step of `sql` that scans a large table."""
        try:
            plan = self.connection.execute(f"EXPLAIN QUERY PLAN {sql}", [None] * sql.count("?"))
        except sqlite3.OperationalError as error:
            if "no such table" not in str(error):  # A test may create tables of its own.
                raise
            return []
        scans = []
        for step in filter(None, [_PLAN_STEP.match(text) for *_, text in plan]):
            table = self._tables_by_index.get(step["index"], step["name"])  # It may be an alias.
            is_bounded = step["index"] in self._partial_indexes or _is_selective(step)
            if _LARGE_TABLES.fullmatch(table) and not is_bounded:
                scans.append((table, step[0]))
        return scans


def _is_selective(step):
    """Return whether `step` has an equality beyond the scope, or a selective range.

    Within a scope, a range with one bound is a page's cursor, which may exclude nothing.
    """
    if "AUTOMATIC" in step[0]:  # SQLite reads the whole table to build that index.
        return False
    equal_columns = set(re.findall(r"(\w+)=\?", step["key"]))
    range_bound_count = len(re.findall("[<>]", step["key"]))
    return bool(equal_columns - _SCOPE_COLUMNS) or range_bound_count > bool(equal_columns)


def _find_store_function():
    """Return the innermost store function on the stack as `module:name`, or None if it has none."""
    frame = sys._getframe()
    while frame := frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_STORES_PACKAGE) and ".engine." not in module:
            name = frame.f_code.co_qualname.partition(".<locals>")[0].rpartition(".")[2]
            return f"{module.removeprefix(_STORES_PACKAGE)}:{name}"
    return None
