"""The queue of runs whose spans await export."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

from zupflow.adapters.sql.agents.store import find_version
from zupflow.adapters.sql.engine.decorators import (
    SqlStore,
    long_read_across_tenants,
    read_across_tenants,
    write_across_tenants,
)
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import AppendOnlyTable, Transaction
from zupflow.adapters.sql.runs import event_rows, snapshot_codec
from zupflow.adapters.sql.tables import MODEL_CONNECTIONS, MODELS
from zupflow.core.runs.records import Event, Snapshot
from zupflow.core.scope import Scope
from zupflow.core.tracing.spans import EndedRun

_QUEUE_TABLE = AppendOnlyTable(
    "trace_exports", f"{SCOPE_COLUMNS}, run_id, size, due_at, expires_at"
)
_RETENTION_SECONDS = 24 * 3600
_MAX_BATCH_CHARACTERS = 1_000_000


class SqlTraceStore(SqlStore):
    @read_across_tenants
    def has_due_runs(self, tx: Transaction) -> bool:
        return bool(
            tx.fetch_one("SELECT 1 FROM trace_exports WHERE due_at <= ? LIMIT 1", (tx.now,))
        )

    @write_across_tenants
    def claim_runs(self, tx: Transaction, limit: int, lease_seconds: float) -> list[str]:
        rows = tx.fetch_all(
            "SELECT run_id, size FROM trace_exports WHERE due_at <= ? "
            f"ORDER BY due_at LIMIT ?{tx.skip_locked}",
            (tx.now, limit),
        )
        preceding_sizes = accumulate((size for _, size in rows), initial=0)
        run_ids = [
            row[0]
            for row, preceding_size in zip(rows, preceding_sizes, strict=False)
            if preceding_size < _MAX_BATCH_CHARACTERS
        ]
        if run_ids:
            sql = f"UPDATE trace_exports SET due_at = ? WHERE run_id IN {_format_list(run_ids)}"
            tx.execute(sql, (tx.now + lease_seconds, *run_ids))
        return run_ids

    @long_read_across_tenants
    def load_runs(self, tx: Transaction, run_ids: Sequence[str]) -> list[EndedRun]:
        id_list = _format_list(run_ids)
        events: dict[str, list[Event]] = defaultdict(list)
        sql = f"SELECT run_id, sequence, body, NULL FROM run_events WHERE run_id IN {id_list}"
        for row in tx.fetch_all(f"{sql} ORDER BY run_id, sequence", run_ids):
            events[row[0]] += [entry.event for entry in event_rows.decode_rows([row])]

        @cache
        def find_provider(scope: Scope, model_id: str) -> str:
            model = MODELS.find(tx, scope.shared, model_id)
            connection = model and MODEL_CONNECTIONS.find(tx, scope.shared, model.connection_id)
            return connection.provider if connection else "unknown"

        @cache
        def describe_agent(scope: Scope, agent_id: str, version: int) -> tuple[str, str]:
            agent = find_version(tx, scope, agent_id, version)
            return (agent.name, find_provider(scope, agent.model_id)) if agent else ("", "unknown")

        ended_runs = []
        sql = f"SELECT {SCOPE_COLUMNS}, body FROM runs WHERE id IN {id_list}"
        for *scope_values, body in tx.fetch_all(sql, run_ids):
            scope, run = Scope(*scope_values), snapshot_codec.decode_snapshot(body).run
            agent_name, provider = describe_agent(scope, run.agent_id, run.agent_version)
            providers = {"": provider} | {
                model_id: find_provider(scope, model_id)
                for model_id in {event.data.get("model_id") for event in events[run.id]}
                if model_id
            }
            ended_runs.append(EndedRun(scope, run, events[run.id], agent_name, providers))
        return ended_runs

    @write_across_tenants
    def remove_runs(self, tx: Transaction, run_ids: Sequence[str]) -> None:
        tx.execute(f"DELETE FROM trace_exports WHERE run_id IN {_format_list(run_ids)}", run_ids)


def enqueue_export(tx: Transaction, scope: Scope, snapshot: Snapshot) -> None:
    """Queue the run of `snapshot`, which has just ended."""
    row = (*scope.row, snapshot.run.id, snapshot.size, tx.now, tx.now + _RETENTION_SECONDS)
    tx.append_rows(_QUEUE_TABLE, [row])


def _format_list(values: Sequence[str]) -> str:
    return f"({', '.join('?' * len(values))})"
