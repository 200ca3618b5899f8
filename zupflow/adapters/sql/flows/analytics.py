"""The store of flow analytics: counters for each node, and the sessions that have answers."""

from collections.abc import Iterable

import msgspec

from zupflow.adapters.sql.engine.decorators import SqlStore, long_read
from zupflow.adapters.sql.engine.records import (
    SCOPE_COLUMNS,
    add_filters,
    in_scope,
    paginate,
    with_shared,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.tables import FLOWS
from zupflow.core.errors import NotFound
from zupflow.core.flows.analytics import AnswerQuery, FlowAnalytics, FlowAnswers, NodeAnalytics
from zupflow.core.flows.records import FlowSession, FlowSessionUpdate
from zupflow.core.flows.sessions import NodeCount
from zupflow.core.records import Page
from zupflow.core.scope import Scope

_INCREMENT_COUNTS = f"""
    INSERT INTO flow_node_counts ({SCOPE_COLUMNS}, flow_id, version, node, handle, entries, exits)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (flow_id, version, workspace_id, node, handle) DO UPDATE SET
        entries = flow_node_counts.entries + excluded.entries,
        exits = flow_node_counts.exits + excluded.exits"""
_decode_session = msgspec.json.Decoder(FlowSession).decode


class SqlFlowAnalyticsStore(SqlStore):
    @long_read
    def get_analytics(
        self, tx: Transaction, scope: Scope, flow_id: str, version: int | None
    ) -> FlowAnalytics:
        latest_version = FLOWS.get(tx, scope, flow_id, with_shared).version
        if version and version > (latest_version or 0):
            raise NotFound("flow version", str(version), scope)
        version = version or latest_version
        condition, params = add_filters(
            with_workspaces(scope), flow_id=flow_id, version=version or 0
        )
        # One statement, so that the counters and the active sessions are consistent.
        rows = tx.fetch_all(
            f"""SELECT node, handle, SUM(entries), SUM(exits), 0 FROM flow_node_counts
            WHERE {condition} GROUP BY node, handle
            UNION ALL
            SELECT active_node, '', 0, 0, COUNT(*)
            FROM {tx.hint_index("flow_sessions", "flow_sessions_active")}
            WHERE {condition} AND active_node IS NOT NULL GROUP BY active_node""",
            (*params, *params),
        )
        nodes = {"": NodeAnalytics()}
        for node_id, handle, entries, exits, waiting in rows:
            node = nodes.setdefault(node_id, NodeAnalytics())
            node.entries += int(entries)
            node.completions += int(exits)
            node.waiting += waiting
            nodes[""].waiting += waiting
            if exits:
                node.handles[handle] = int(exits)
        for node in nodes.values():
            node.drop_offs = node.entries - node.completions - node.waiting
        return FlowAnalytics(version, nodes.pop(""), nodes)

    @long_read
    def list_answers(
        self, tx: Transaction, scope: Scope, flow_id: str, query: AnswerQuery
    ) -> Page[FlowAnswers]:
        FLOWS.get(tx, scope, flow_id, with_shared)
        condition, params = add_filters(in_scope(scope), flow_id=flow_id, version=query.version)
        return paginate(
            tx,
            tx.hint_index("flow_sessions", "flow_sessions_answered"),
            (f"{condition} AND has_answers = 1", params),
            query,
            lambda row: FlowAnswers.from_session(_decode_session(row[0])),
        )


def record_node_counts(
    tx: Transaction, scope: Scope, transitions: Iterable[FlowSessionUpdate]
) -> None:
    """Add the node entries and exits of `transitions` to the counters of their flow versions."""
    for transition in transitions:
        key = (*scope.row, transition.session.flow_id, transition.session.version)
        entries: dict[str, int] = {}
        exits: dict[NodeCount, int] = {}
        for count in transition.node_counts:
            if count.handle is None:
                entries[count.node] = entries.get(count.node, 0) + 1
            else:
                exits[count] = exits.get(count, 0) + 1
        # A node's entries are summed over its rows, so they share the row of an exit if possible.
        for count, exit_count in exits.items():
            amounts = entries.pop(count.node, 0), exit_count
            tx.increment_counters(_INCREMENT_COUNTS, (*key, count.node, count.handle), amounts)
        for node_id, entry_count in entries.items():
            tx.increment_counters(_INCREMENT_COUNTS, (*key, node_id, ""), (entry_count, 0))
