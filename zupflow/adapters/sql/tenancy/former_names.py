"""The names that the audit log shows for removed members and deleted API keys and workspaces."""

from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS, build_search_text
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.scope import Scope


def save_name(tx: Transaction, scope: Scope, record_id: str, name: str | None) -> None:
    """Keep `name`, if there is one, for a record that this transaction deletes."""
    if name:
        tx.execute(
            f"INSERT INTO former_names ({SCOPE_COLUMNS}, id, name, search, removed_at) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            (*scope.shared.row, record_id, name, build_search_text(record_id, name), tx.now),
        )
