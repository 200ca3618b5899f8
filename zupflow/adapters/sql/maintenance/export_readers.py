"""Readers that convert a workspace's rows into export records, one batch at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from zupflow.adapters.sql.engine.catalog import TableSchema
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.runs import event_rows
from zupflow.core.formats.money import UNITS_PER_MICRODOLLAR, format_amount
from zupflow.core.records import Json
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope

ROW_BATCH_SIZE = 100

RecordBatch = tuple[list[Json], Row]
"""The records of at most `ROW_BATCH_SIZE` rows, and the position of the last row."""

ExportReader = Callable[[TableSchema, Scope, Row, Transaction], RecordBatch]
"""Reads a workspace's batch that follows a position. The initial position is `()`."""


@dataclass(frozen=True)
class ColumnReader:
    """An `ExportReader` for the listed columns. Other columns may hold a digest, and are not read.

    Attributes:
        columns: Comma-separated names. The fields of a `body` column are merged into the record.
        convert: Applied to each record.
    """

    columns: str
    convert: Callable[[Json], Json] = lambda record: record

    def __call__(
        self, table: TableSchema, scope: Scope, after: Row, tx: Transaction
    ) -> RecordBatch:
        columns = self.columns.split(", ")
        order = table.workspace_order or ("workspace_id",)
        (condition, params), order_by = table.build_workspace_condition(scope), ", ".join(order)
        if after:
            condition += f" AND ({order_by}) > ({', '.join('?' * len(order))})"
        rows = tx.fetch_all(
            f"SELECT {self.columns}, {order_by} FROM {table.name} WHERE {condition} "
            f"ORDER BY {order_by} LIMIT {ROW_BATCH_SIZE}",
            (*params, *after),
        )
        records = [dict(zip(columns, row, strict=False)) for row in rows]
        for record in records:
            body = msgspec.json.decode(record.pop("body", "{}"))
            record.update(body if isinstance(body, dict) else {"body": body})
        return list(map(self.convert, records)), rows[-1][len(columns) :] if rows else ()


def merge_cost(usage: Json) -> Json:
    """Return the row `usage` with its two cost columns replaced by `cost`, as in the API."""
    units = usage.pop("cost_micros") * UNITS_PER_MICRODOLLAR + usage.pop("cost_remainder")
    return usage | {"cost": format_amount(units) if units or usage["priced_turns"] else None}


def remove_broadcast_counts(broadcast: Json) -> Json:
    """Return `broadcast` without its counts, which `broadcast_counts` stores."""
    return {field: value for field, value in broadcast.items() if field != "counts"}


def remove_document_counts(base: Json) -> Json:
    """Return the knowledge base `base` without its counts, which are computed on each read."""
    return {field: value for field, value in base.items() if field != "document_counts"}


def remove_subflows(flow_version: Json) -> Json:
    """Return `flow_version` without its copies of subflows, which may be the environment's.

    The workspace's own subflows are exported as records of their own.
    """
    return {field: value for field, value in flow_version.items() if field != "subflows"}


def restore_run_defaults(snapshot: Json) -> Json:
    """Return the run of the stored `snapshot`, with the fields that have default values."""
    return dict(msgspec.to_builtins(msgspec.convert(snapshot["run"], Run)))


def read_run_events(table: TableSchema, scope: Scope, after: Row, tx: Transaction) -> RecordBatch:
    """Read events through `runs`, since an index of events by workspace would slow every run."""
    run_id, sequence = after or ("", 0)
    rows = tx.fetch_all(
        "SELECT r.id, e.sequence, e.body, NULL FROM runs r CROSS JOIN run_events e "
        "WHERE r.workspace_id = ? AND r.id >= ? AND e.run_id = r.id "
        f"AND (r.id > ? OR e.sequence > ?) ORDER BY r.id, e.sequence LIMIT {ROW_BATCH_SIZE}",
        (scope.workspace_id, run_id, run_id, sequence),
    )
    records = [
        {"run_id": row[0], **msgspec.to_builtins(entry.event)}
        for row in rows
        for entry in event_rows.decode_rows([row])
    ]
    return records, rows[-1][:2] if rows else ()
