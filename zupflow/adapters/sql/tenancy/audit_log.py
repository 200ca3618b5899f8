"""The rows of the audit log. A row's `body` needs only the fields that have no column."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.core.formats import json_codec
from zupflow.core.ids import AuditId
from zupflow.core.records import ApiInput, Json
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.tenants import AuditEntry

COLUMNS = "id, workspace_id, actor, action, target, body"

_INSERT = (
    f"INSERT INTO audit ({SCOPE_COLUMNS}, id, actor, action, target, has_details, body) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
)


class _AuditBody(msgspec.Struct, omit_defaults=True):
    created_at: datetime
    details: Json = {}


def write_entry(
    tx: Transaction, caller: Caller, action: str, target: str, arguments: Iterable[object] = ()
) -> None:
    """Insert an audit entry for `action` by `caller` on the ID `target`.

    Its `details` are the audited fields of each `ApiInput` in `arguments`.
    """
    details: Json = {}
    for argument in arguments:
        if isinstance(argument, ApiInput):
            details |= argument.get_audited_fields()
    body = json_codec.encode(_AuditBody(tx.now_datetime, details))
    entry = tx.new_id(AuditId), caller.actor, action, target, 1 if details else 0, body
    tx.execute(_INSERT, (*caller.scope.row, *entry))


def update_details(tx: Transaction, scope: Scope, entry: AuditEntry, details: Json) -> None:
    """Overwrite the details of `entry` in `scope` with `details`."""
    body = json_codec.encode(_AuditBody(entry.created_at, details))
    tx.execute(
        f"UPDATE audit SET body = ? WHERE id = ? AND {IN_SCOPE}", (body, entry.id, *scope.row)
    )


def decode_entry(row: Row) -> AuditEntry:
    """Return the entry for `row`, which begins with `COLUMNS`."""
    entry_id, workspace_id, actor, action, target, body_json, *_ = row
    body = msgspec.json.decode(body_json, type=_AuditBody)
    return AuditEntry(
        id=entry_id,
        workspace_id=workspace_id or None,
        actor=actor,
        action=action,
        target=target,
        details=body.details,
        created_at=body.created_at,
    )
