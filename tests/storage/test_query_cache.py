"""`Transaction.fetch_cached` returns no row that a statement of its transaction has changed."""

import pytest

from zupflow.adapters.sql.engine.transaction import AppendOnlyTable
from zupflow.adapters.sql.tenancy import roles
from zupflow.core.errors import Conflict, Unauthenticated
from zupflow.core.tenancy.access import Caller

pytestmark = pytest.mark.both_databases

SELECT = "SELECT workspace_id, revision FROM revisions WHERE organization_id = 'o' ORDER BY 1"
INSERT = "INSERT INTO revisions VALUES ('o', '', ?, 0)"
UPDATE = "UPDATE revisions SET revision = 1 WHERE organization_id = 'o'"
REVISIONS = AppendOnlyTable("revisions", "organization_id, environment, workspace_id, revision")
WRITES = {
    "execute": lambda tx: tx.execute(INSERT, ("b",)),
    "execute_many": lambda tx: tx.execute_many(INSERT, [("b",)]),
    "execute_or_raise": lambda tx: tx.execute_or_raise(UPDATE, (), Conflict),
    "returning": lambda tx: tx.fetch_all(f"{UPDATE} RETURNING 1"),
    "lower case": lambda tx: tx.execute("delete\n  from revisions where organization_id = 'o'"),
    "with clause": lambda tx: tx.execute(f"WITH unused AS (SELECT 1) {UPDATE}"),
    "append_rows": lambda tx: tx.append_rows(REVISIONS, [("o", "", "b", 0)]),
    "deferred": lambda tx: (tx.execute_deferred("a", UPDATE, ()), tx.flush_buffers()),
}


async def test_each_kind_of_write_evicts_queries_of_its_table(zf):
    def list_stale_reads(tx):
        stale_reads = []
        for name, write in WRITES.items():
            tx.execute("DELETE FROM revisions WHERE organization_id = 'o'")
            tx.execute(INSERT, ("a",))
            assert tx.fetch_cached(SELECT, ()) == [("a", 0)]
            write(tx)
            if not tx.fetch_cached(SELECT, ()) == tx.fetch_all(SELECT) != [("a", 0)]:
                stale_reads.append(name)
        return stale_reads

    assert await zf.node.database.write(list_stale_reads, "o") == []


async def test_result_stays_cached_after_unrelated_statements_but_not_after_a_lock(zf):
    def compare_results(tx):
        rows = tx.fetch_cached(SELECT, ())
        tx.fetch_cached("SELECT key FROM idempotency", ())
        tx.fetch_all(SELECT + tx.for_update)
        tx.execute("DELETE FROM idempotency WHERE key IN (SELECT workspace_id FROM revisions)")
        is_cached_before_lock = tx.fetch_cached(SELECT, ()) is rows
        tx.acquire_lock("revisions")
        return is_cached_before_lock, tx.fetch_cached(SELECT, ()) is rows

    assert await zf.node.database.write(compare_results, "o") == (True, False)


async def test_role_check_rejects_a_key_deleted_earlier_in_the_transaction(zf):
    key = await zf.org.post("/api-keys", name="Temporary", role="viewer")
    caller = Caller(zf.scope.shared, actor=key["id"], role="viewer", needs="viewer")

    def delete_key_between_checks(tx):
        assert roles.check_role(tx, caller) == "viewer"
        tx.execute("DELETE FROM api_keys WHERE id = ?", (key["id"],))
        roles.check_role(tx, caller)

    with pytest.raises(Unauthenticated):
        await zf.node.database.write(delete_key_between_checks, zf.scope.organization_id)
