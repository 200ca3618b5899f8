"""The setup revision: a counter that increases whenever the configuration of runs changes."""

from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.scope import Scope


def build_revision_sql(table: str) -> str:
    """Return an SQL expression for the setup revision of the scope of a row of `table`.

    It uses two lookups, since for `IN` SQLite would build a temporary table at every run step.
    """
    subquery = (
        f"SELECT revision FROM revisions WHERE organization_id = {table}.organization_id "
        f"AND environment = {table}.environment AND workspace_id"
    )
    return f"COALESCE(({subquery} = {table}.workspace_id), 0) + COALESCE(({subquery} = ''), 0)"


_SELECT_REVISION = f"""
    SELECT {build_revision_sql("scope")}
    FROM (SELECT ? AS organization_id, ? AS environment, ? AS workspace_id) AS scope"""


def get_current_revision(tx: Transaction, scope: Scope) -> int:
    """Return the setup revision of `scope`, which includes its environment's."""
    return int(tx.fetch_value(_SELECT_REVISION, scope.row))


def is_revision_verified(tx: Transaction, scope: Scope, revision: int) -> bool:
    """Return whether `revision` of `scope` was verified in this batch, and not changed by it."""
    return tx.query_cache.get_rows(_SELECT_REVISION, scope.row) == [(revision,)]


def record_verified_revision(tx: Transaction, scope: Scope, revision: int) -> None:
    """Record that a statement of this batch has required `revision` to be current in `scope`."""
    tx.query_cache.store_rows(_SELECT_REVISION, scope.row, [(revision,)])


def lock_setup(tx: Transaction, scope: Scope) -> None:
    """Serialize setup changes in the environment of `scope` until the transaction ends."""
    tx.acquire_lock(f"setup/{scope.shared.tenant}")


def begin_setup_change(tx: Transaction, scope: Scope) -> None:
    """Lock the setup and increment the revision of `scope`, so that its runs reload."""
    lock_setup(tx, scope)
    tx.execute(
        f"INSERT INTO revisions ({SCOPE_COLUMNS}, revision) VALUES (?, ?, ?, 1) "
        f"ON CONFLICT ({SCOPE_COLUMNS}) DO UPDATE SET revision = revisions.revision + 1",
        scope.row,
    )
