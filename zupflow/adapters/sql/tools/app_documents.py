"""The rows that hold an OpenAPI app's uploaded document and its list of operations."""

import re
from collections.abc import Sequence

import msgspec

from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AppId
from zupflow.core.openapi.operations import AppOperation, AppOperationQuery
from zupflow.core.records import Page
from zupflow.core.scope import Scope

_decode_operations = msgspec.json.Decoder(list[AppOperation]).decode


def _load_row(tx: Transaction, scope: Scope, app_id: AppId, kind: str) -> str | None:
    sql = f"SELECT body FROM app_documents WHERE app_id = ? AND kind = ? AND {IN_SCOPE}"
    body: str | None = tx.fetch_value(sql, (app_id, kind, *scope.shared.row))
    return body


def _save_row(tx: Transaction, scope: Scope, app_id: AppId, kind: str, body: str) -> None:
    tx.execute(
        f"INSERT INTO app_documents ({SCOPE_COLUMNS}, app_id, kind, body) "
        "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (app_id, kind) DO UPDATE SET body = excluded.body "
        "WHERE app_documents.body <> excluded.body",
        (*scope.shared.row, app_id, kind, body),
    )


def load_document(tx: Transaction, scope: Scope, app_id: AppId) -> str | None:
    """Return the document that was uploaded for `app_id`, or None if it has none."""
    return _load_row(tx, scope, app_id, "source") or None


def save_document(tx: Transaction, scope: Scope, app_id: AppId, text: str) -> None:
    """Store `text` as the document of `app_id`. Empty text removes it."""
    _save_row(tx, scope, app_id, "source", text)


def load_operations(tx: Transaction, scope: Scope, app_id: AppId) -> list[AppOperation]:
    """Return the operations of `app_id` in document order, as of its latest import."""
    return _decode_operations(_load_row(tx, scope, app_id, "operations") or "[]")


def save_operations(
    tx: Transaction, scope: Scope, app_id: AppId, operations: Sequence[AppOperation]
) -> None:
    """Replace the operations of `app_id`."""
    _save_row(tx, scope, app_id, "operations", json_codec.encode(operations))


def paginate_operations(
    operations: list[AppOperation], query: AppOperationQuery
) -> Page[AppOperation]:
    """Return the page of `operations` that `query` selects. Its cursor is an offset."""
    if not re.fullmatch("[0-9]{0,9}", query.cursor or ""):
        raise ValidationError.from_field("cursor", "Pass next_cursor back unchanged.")
    words = query.q.casefold().split()
    page = Page[AppOperation]([])
    for index in range(int(query.cursor or 0), len(operations)):
        item = operations[index]
        text = " ".join((item.name, item.method, item.path, item.summary, *item.tags)).casefold()
        if query.status in (None, item.status) and all(word in text for word in words):
            if len(page.data) == query.limit:
                return Page(page.data, str(index))
            page.data.append(item)
    return page
