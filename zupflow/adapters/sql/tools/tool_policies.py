"""The store of each app's tool policy."""

import msgspec

from zupflow.adapters.sql.engine.decorators import SqlStore, audited_write, read
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.tables import APPS
from zupflow.core.formats import json_codec
from zupflow.core.ids import AppId
from zupflow.core.policy import ToolLevelsChange, ToolPolicy
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class SqlToolPolicyStore(SqlStore):
    @read
    def get_policy(self, tx: Transaction, scope: Scope, app_id: AppId) -> ToolPolicy:
        APPS.get(tx, scope.shared, app_id)
        return load_policy(tx, scope, app_id)

    @audited_write("tool_levels.updated", target="app_id", setup=True)
    def update_policy(
        self, tx: Transaction, caller: Caller, app_id: AppId, edit: ToolLevelsChange
    ) -> ToolPolicy:
        APPS.get(tx, caller.scope, app_id)
        policy = load_policy(tx, caller.scope, app_id)
        policy.levels |= edit.levels
        if edit.rules is not None:
            edit.validate_fields()
            policy.rules = edit.rules
        if edit.repeatable is not None:
            policy.repeatable = sorted(set(edit.repeatable))
        save_policy(tx, caller.scope, app_id, policy)
        return policy


def load_policy(tx: Transaction, scope: Scope, app_id: AppId) -> ToolPolicy:
    """Return the policy of `app_id` in the environment of `scope`, or the default policy."""
    sql = f"SELECT body FROM tool_policies WHERE app_id = ? AND {IN_SCOPE}"
    return msgspec.json.decode(
        tx.fetch_value(sql, (app_id, *scope.shared.row)) or "{}", type=ToolPolicy
    )


def save_policy(tx: Transaction, scope: Scope, app_id: AppId, policy: ToolPolicy) -> None:
    """Store `policy` for `app_id` in the environment of `scope`."""
    tx.execute(
        f"INSERT INTO tool_policies ({SCOPE_COLUMNS}, app_id, body) VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT (app_id) DO UPDATE SET body = excluded.body",
        (*scope.shared.row, app_id, json_codec.encode(policy)),
    )
