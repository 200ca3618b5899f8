"""Reads of the audit entries and idempotency records that `@audited_write` writes."""

from collections.abc import Collection, Iterable

import msgspec

from zupflow.adapters.sql.engine import idempotency
from zupflow.adapters.sql.engine.decorators import SqlStore, long_read, read
from zupflow.adapters.sql.engine.records import (
    SCOPE_COLUMNS,
    hint_workspace_index,
    paginate_bounded,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.tenancy.audit_log import COLUMNS, decode_entry
from zupflow.core.records import Page
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.tenants import AuditEntry, AuditQuery

# For each id prefix, the table of such records and the field that names one.
_NAMED_TABLES = {
    "agent": ("agents", "name"),
    "app": ("apps", "name"),
    "conn": ("connections", "name"),
    "contact": ("contacts", "name"),
    "dataset": ("datasets", "name"),
    "flow": ("flows", "name"),
    "ins": ("installations", "name"),
    "inv": ("invitations", "email"),
    "kb": ("knowledge_bases", "name"),
    "key": ("api_keys", "name"),
    "mc": ("model_connections", "name"),
    "mem": ("members", "name"),
    "model": ("models", "name"),
    "org": ("organizations", "name"),
    "queue": ("queues", "name"),
    "reply": ("saved_replies", "name"),
    "sched": ("schedules", "name"),
    "bcast": ("broadcasts", "name"),
    "seg": ("segments", "name"),
    "wh": ("webhooks", "url"),
    "ws": ("workspaces", "name"),
}
_TARGET_SEARCH_CASES = " ".join(
    f"WHEN substr(target, 1, {len(prefix) + 1}) = '{prefix}_' "
    f"THEN (SELECT search FROM {table} WHERE id = audit.target)"
    for prefix, (table, _) in _NAMED_TABLES.items()
)
_SEARCH = "LOWER(actor || ' ' || action || ' ' || target)"
_SEARCH_WITH_NAMES = f"""{_SEARCH} || ' ' || COALESCE(
        (SELECT search FROM members WHERE id = audit.actor),
        (SELECT search FROM api_keys WHERE id = audit.actor),
        (SELECT search FROM former_names WHERE id = audit.actor), ''
    ) || ' ' || COALESCE(
        (SELECT search FROM workspaces WHERE id = audit.workspace_id),
        (SELECT search FROM former_names WHERE id = audit.workspace_id), ''
    ) || ' ' || COALESCE(
        CASE {_TARGET_SEARCH_CASES} END,
        (SELECT search FROM former_names WHERE id = audit.target), ''
    )"""


class SqlAuditStore(SqlStore):
    @long_read
    def list_entries(
        self, tx: Transaction, scope: Scope, query: AuditQuery, *, with_names: bool = False
    ) -> Page[AuditEntry]:
        if query.workspace_id:
            if scope.workspace_id not in ("", query.workspace_id):
                return Page([], None)
            scope = scope.workspace(query.workspace_id)
        filters = {"actor": query.actor, "action": query.action, "target": query.target}
        table, index_condition = (
            hint_workspace_index(tx, "audit", scope),
            with_workspaces(scope),
        )
        if query.q:
            search = _SEARCH_WITH_NAMES if with_names else _SEARCH
            columns = f"{SCOPE_COLUMNS}, id, actor, action, target, body, {search} AS search"
            table = f"(SELECT {columns} FROM {table}) AS searchable"
        page = paginate_bounded(
            tx, table, index_condition, query, decode_entry, columns=COLUMNS, **filters
        )
        if with_names:
            _add_names(tx, scope, page.data)
        return page

    @read
    def get_names(self, tx: Transaction, scope: Scope, record_ids: Iterable[str]) -> dict[str, str]:
        return _get_names(tx, scope, set(record_ids))


class SqlIdempotencyStore(SqlStore):
    @read
    def is_replay(self, tx: Transaction, caller: Caller) -> bool:
        return bool(idempotency.list_unexpired_records(tx, caller))


def _add_names(tx: Transaction, scope: Scope, entries: list[AuditEntry]) -> None:
    names = _get_names(tx, scope, {key for entry in entries for key in (entry.actor, entry.target)})
    workspace_ids = {entry.workspace_id for entry in entries if entry.workspace_id}
    external_ids = _select_by_id(tx, scope, "former_names", "name", workspace_ids)
    external_ids |= _select_by_id(tx, scope, "workspaces", "external_id", workspace_ids)
    for entry in entries:
        entry.actor_name, entry.target_name = names.get(entry.actor), names.get(entry.target)
        entry.workspace_external_id = external_ids.get(entry.workspace_id or "")


def _get_names(tx: Transaction, scope: Scope, record_ids: Collection[str]) -> dict[str, str]:
    names = _select_by_id(tx, scope, "former_names", "name", record_ids)
    for prefix, (table, field) in _NAMED_TABLES.items():
        table_ids = [record_id for record_id in record_ids if record_id.startswith(f"{prefix}_")]
        for record_id, body in _select_by_id(tx, scope, table, "body", table_ids).items():
            record = msgspec.json.decode(body)
            if name := record.get(field) or record.get("email") or record.get("external_id"):
                names[record_id] = name
    return {record_id: name for record_id, name in names.items() if name}


def _select_by_id(
    tx: Transaction, scope: Scope, table: str, column: str, record_ids: Collection[str]
) -> dict[str, str]:
    """Return `column` by ID for the `record_ids` in the environment or organization of `scope`."""
    if not record_ids:
        return {}
    # The scope is compared outside the query, so that no planner prefers its index to the id's.
    rows = tx.fetch_all(
        f"SELECT id, {column}, organization_id, environment FROM {table} "
        f"WHERE id IN ({', '.join('?' * len(record_ids))})",
        sorted(record_ids),
    )
    return {
        record_id: value
        for record_id, value, organization_id, environment in rows
        if organization_id == scope.organization_id and environment in ("", scope.environment)
    }
