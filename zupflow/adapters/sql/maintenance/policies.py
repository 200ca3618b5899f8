"""The export, erasure and retention policy of every table. A new table needs an entry here."""

from dataclasses import dataclass
from enum import Enum, auto
from operator import itemgetter

from zupflow.adapters.sql.maintenance import cleanup
from zupflow.adapters.sql.maintenance.cleanup import RetentionRule
from zupflow.adapters.sql.maintenance.export_readers import (
    ColumnReader,
    ExportReader,
    merge_cost,
    read_run_events,
    remove_broadcast_counts,
    remove_document_counts,
    remove_subflows,
    restore_run_defaults,
)
from zupflow.adapters.sql.tenancy import audit_log


class Erasure(Enum):
    """What happens to a table's rows when their workspace is deleted."""

    DELETE = auto()
    """The erasure job deletes them in batches. The table needs an index by workspace."""

    WITH_RUNS = auto()
    """The erasure job deletes them by `run_id`, in the transaction that deletes the run."""

    WITH_REQUEST = auto()
    """The request that deletes the workspace has deleted them."""

    REVOKE_JOBS = auto()
    """The erasure job deletes them last, and stops the workers that hold their leases."""

    REDACT = auto()
    """They stay as the organization's record, with their details redacted."""

    KEEP = auto()
    """They stay as the organization's record."""

    NO_WORKSPACE_ROWS = auto()
    """Every row belongs to an environment, an organization or the deployment."""


@dataclass(frozen=True)
class TablePolicy:
    """What maintenance does with a table. No field has a default, so each is a decision.

    Attributes:
        export: Reads the records of the table's file in a workspace export.
        erasure: Applies when a workspace is deleted.
        retention: Applies in the periodic sweep.
    """

    export: ExportReader | None
    erasure: Erasure
    retention: RetentionRule | None


NOT_EXPORTED = None
NOT_SWEPT = None
EXPIRES = RetentionRule(None, cleanup.delete_where("expires_at <= ?"))
_ENDS_WITH_RUNS = RetentionRule("runs", cleanup.delete_where("ended_at < ?"))
_OF_ENDED_BROADCAST = (
    "(workspace_id, broadcast_id) IN (SELECT workspace_id, id FROM broadcasts WHERE ended_at < ?)"
)
_USAGE_COLUMNS = (
    "day, agent_id, model, shard, turns, input_tokens, output_tokens, cached_tokens, "
    "priced_turns, cost_micros, cost_remainder"
)

# The sweep runs in this order, so a table precedes the tables whose rows its task also erases.
TABLE_POLICIES = {
    # Tenancy
    "organizations": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, NOT_SWEPT),
    "members": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, NOT_SWEPT),
    "invitations": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, EXPIRES),
    "sign_ins": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, EXPIRES),
    "former_names": TablePolicy(
        NOT_EXPORTED,
        Erasure.NO_WORKSPACE_ROWS,
        RetentionRule("audit", cleanup.delete_where("removed_at < ?")),
    ),
    "workspaces": TablePolicy(ColumnReader("body, external_id"), Erasure.WITH_REQUEST, NOT_SWEPT),
    "api_keys": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "secrets": TablePolicy(NOT_EXPORTED, Erasure.DELETE, EXPIRES),
    "audit": TablePolicy(
        ColumnReader(audit_log.COLUMNS, lambda entry: {"details": {}} | entry),
        Erasure.REDACT,
        RetentionRule("audit", cleanup.build_audit_task),
    ),
    "idempotency": TablePolicy(NOT_EXPORTED, Erasure.DELETE, EXPIRES),
    "idempotency_subjects": TablePolicy(NOT_EXPORTED, Erasure.DELETE, EXPIRES),
    "controls": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "pauses": TablePolicy(ColumnReader("app_id, body"), Erasure.DELETE, NOT_SWEPT),
    "token_usage": TablePolicy(ColumnReader(_USAGE_COLUMNS, merge_cost), Erasure.KEEP, NOT_SWEPT),
    "user_usage": TablePolicy(
        ColumnReader(f"user_id, {_USAGE_COLUMNS}", merge_cost),
        Erasure.DELETE,
        RetentionRule("runs", cleanup.build_user_usage_task),
    ),
    "budget_events": TablePolicy(NOT_EXPORTED, Erasure.DELETE, EXPIRES),
    "reservations": TablePolicy(NOT_EXPORTED, Erasure.DELETE, NOT_SWEPT),
    # Tools
    "apps": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, NOT_SWEPT),
    "app_documents": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, NOT_SWEPT),
    "tool_definitions": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, NOT_SWEPT),
    "tool_policies": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, NOT_SWEPT),
    "installations": TablePolicy(ColumnReader("body, app_id"), Erasure.DELETE, NOT_SWEPT),
    "installation_tools": TablePolicy(NOT_EXPORTED, Erasure.DELETE, NOT_SWEPT),
    "connect_settings": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "connect_links": TablePolicy(ColumnReader("body"), Erasure.DELETE, EXPIRES),
    "oauth_clients": TablePolicy(ColumnReader("app_id, client_id, body"), Erasure.DELETE, EXPIRES),
    "renewals": TablePolicy(NOT_EXPORTED, Erasure.DELETE, EXPIRES),
    # Agents
    "model_connections": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, NOT_SWEPT),
    "models": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, NOT_SWEPT),
    "agents": TablePolicy(ColumnReader("model_id, version, body"), Erasure.DELETE, NOT_SWEPT),
    "agent_versions": TablePolicy(
        ColumnReader("agent_id, version, body"), Erasure.DELETE, NOT_SWEPT
    ),
    "version_results": TablePolicy(
        ColumnReader(
            "agent_id, version, shard, runs, failed, cancelled, tokens, unpriced_runs, "
            "cost_micros, cost_remainder, seconds, feedback_up, feedback_down"
        ),
        Erasure.DELETE,
        NOT_SWEPT,
    ),
    "memories": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "grants": TablePolicy(
        ColumnReader("body, grantee_id, app_id, installation_id"), Erasure.DELETE, NOT_SWEPT
    ),
    # Runs
    "runs": TablePolicy(
        ColumnReader("body", restore_run_defaults),
        Erasure.WITH_RUNS,
        RetentionRule("runs", cleanup.build_run_task),
    ),
    "answer_posts": TablePolicy(NOT_EXPORTED, Erasure.WITH_RUNS, NOT_SWEPT),
    "feedback": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "trace_exports": TablePolicy(NOT_EXPORTED, Erasure.WITH_RUNS, EXPIRES),
    # The indexer rebuilds a segment after the erasure of one of its runs.
    "run_search_segments": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, NOT_SWEPT),
    "run_search_blocks": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, NOT_SWEPT),
    "run_search_buckets": TablePolicy(NOT_EXPORTED, Erasure.NO_WORKSPACE_ROWS, NOT_SWEPT),
    "run_events": TablePolicy(
        read_run_events,
        Erasure.WITH_RUNS,
        RetentionRule("transcripts", cleanup.build_transcript_task),
    ),
    "sessions": TablePolicy(
        ColumnReader("id, agent_id, user_id, length"), Erasure.DELETE, NOT_SWEPT
    ),
    "toolsets": TablePolicy(NOT_EXPORTED, Erasure.DELETE, NOT_SWEPT),
    "revisions": TablePolicy(NOT_EXPORTED, Erasure.DELETE, NOT_SWEPT),
    "run_activity": TablePolicy(NOT_EXPORTED, Erasure.DELETE, EXPIRES),
    "schedules": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    # Evaluations. A case is kept past the retention of the run that it was copied from.
    "recordings": TablePolicy(ColumnReader("run_id, body"), Erasure.WITH_RUNS, NOT_SWEPT),
    "datasets": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "dataset_cases": TablePolicy(ColumnReader("body, recording"), Erasure.DELETE, NOT_SWEPT),
    "evaluations": TablePolicy(ColumnReader("body"), Erasure.DELETE, _ENDS_WITH_RUNS),
    "evaluation_results": TablePolicy(
        ColumnReader("evaluation_id, body"), Erasure.DELETE, _ENDS_WITH_RUNS
    ),
    # Chat
    "connections": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "channel_teams": TablePolicy(ColumnReader("body, external_id"), Erasure.DELETE, NOT_SWEPT),
    "channel_apps": TablePolicy(
        ColumnReader("body, team_id, agent_id, connection_id"), Erasure.DELETE, NOT_SWEPT
    ),
    "contacts": TablePolicy(ColumnReader("body, connection_id"), Erasure.DELETE, NOT_SWEPT),
    "segments": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "conversations": TablePolicy(
        ColumnReader("body, connection_id, waiting_since, unread_count, queue, assignee_id"),
        Erasure.DELETE,
        NOT_SWEPT,
    ),
    "seats": TablePolicy(
        ColumnReader("contact_id, conversation_id, body"), Erasure.DELETE, NOT_SWEPT
    ),
    "inbox": TablePolicy(
        ColumnReader("conversation_id, contact_id, connection_id, body"), Erasure.DELETE, NOT_SWEPT
    ),
    "inbox_keys": TablePolicy(NOT_EXPORTED, Erasure.DELETE, EXPIRES),
    "messages": TablePolicy(
        ColumnReader("conversation_id, contact_id, body"),
        Erasure.DELETE,
        RetentionRule("transcripts", cleanup.build_message_task),
    ),
    "outgoing": TablePolicy(
        ColumnReader("connection_id, contact_id, body"), Erasure.DELETE, NOT_SWEPT
    ),
    "held_replies": TablePolicy(
        ColumnReader("connection_id, contact_id, body"), Erasure.DELETE, EXPIRES
    ),
    "tracked_posts": TablePolicy(NOT_EXPORTED, Erasure.DELETE, EXPIRES),
    "contact_aliases": TablePolicy(
        ColumnReader("connection_id, contact_id, external_id, kind"), Erasure.DELETE, NOT_SWEPT
    ),
    "conversation_notes": TablePolicy(
        ColumnReader("body"), Erasure.DELETE, RetentionRule("transcripts", cleanup.build_note_task)
    ),
    "conversation_terms": TablePolicy(NOT_EXPORTED, Erasure.DELETE, NOT_SWEPT),
    "queues": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "saved_replies": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "broadcasts": TablePolicy(
        ColumnReader("body", remove_broadcast_counts), Erasure.DELETE, NOT_SWEPT
    ),
    "broadcast_counts": TablePolicy(
        ColumnReader("broadcast_id, status, recipient_count"), Erasure.DELETE, NOT_SWEPT
    ),
    "broadcast_recipients": TablePolicy(
        ColumnReader(
            "broadcast_id, contact_id, name, status, reason, error, conversation_id, message_id"
        ),
        Erasure.DELETE,
        RetentionRule("transcripts", cleanup.delete_where(_OF_ENDED_BROADCAST)),
    ),
    "web_allowances": TablePolicy(NOT_EXPORTED, Erasure.DELETE, EXPIRES),
    # Flows. Sessions and steps hold contacts' answers, so they count as transcripts.
    "flows": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "flow_versions": TablePolicy(
        ColumnReader("flow_id, version, body", remove_subflows), Erasure.DELETE, NOT_SWEPT
    ),
    "flow_sessions": TablePolicy(
        ColumnReader("flow_id, contact_id, conversation_id, body"),
        Erasure.DELETE,
        RetentionRule("transcripts", cleanup.build_flow_session_task),
    ),
    "flow_steps": TablePolicy(
        ColumnReader("session_id, body"),
        Erasure.DELETE,
        RetentionRule("transcripts", cleanup.delete_where("written_at < ?")),
    ),
    "flow_executions": TablePolicy(ColumnReader("id, body"), Erasure.DELETE, NOT_SWEPT),
    "flow_node_counts": TablePolicy(
        ColumnReader("flow_id, version, node, handle, entries, exits"), Erasure.DELETE, NOT_SWEPT
    ),
    # Webhooks
    "webhooks": TablePolicy(ColumnReader("body"), Erasure.DELETE, NOT_SWEPT),
    "webhook_subscriptions": TablePolicy(NOT_EXPORTED, Erasure.DELETE, NOT_SWEPT),
    "webhook_deliveries": TablePolicy(
        NOT_EXPORTED, Erasure.DELETE, RetentionRule("deliveries", cleanup.build_delivery_task)
    ),
    # Knowledge
    "knowledge_bases": TablePolicy(
        ColumnReader("body", remove_document_counts), Erasure.DELETE, NOT_SWEPT
    ),
    "knowledge_documents": TablePolicy(
        ColumnReader("body", itemgetter("document")), Erasure.DELETE, NOT_SWEPT
    ),
    "knowledge_texts": TablePolicy(ColumnReader("document_id, text"), Erasure.DELETE, NOT_SWEPT),
    "knowledge_chunks": TablePolicy(
        ColumnReader("document_id, version, position, body"), Erasure.DELETE, NOT_SWEPT
    ),
    "knowledge_segments": TablePolicy(NOT_EXPORTED, Erasure.DELETE, NOT_SWEPT),
    # Jobs and files
    "jobs": TablePolicy(NOT_EXPORTED, Erasure.REVOKE_JOBS, NOT_SWEPT),
    "exports": TablePolicy(NOT_EXPORTED, Erasure.DELETE, NOT_SWEPT),
    "files": TablePolicy(
        ColumnReader("body"), Erasure.DELETE, RetentionRule("transcripts", cleanup.build_file_task)
    ),
    "file_references": TablePolicy(NOT_EXPORTED, Erasure.DELETE, NOT_SWEPT),
    "file_usage": TablePolicy(NOT_EXPORTED, Erasure.DELETE, NOT_SWEPT),
    "object_parts": TablePolicy(NOT_EXPORTED, Erasure.DELETE, EXPIRES),
}
