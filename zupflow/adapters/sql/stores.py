"""Factories for the SQL stores and the job queue."""

from zupflow.adapters.sql.agents.grants import SqlGrantStore
from zupflow.adapters.sql.agents.memories import SqlMemoryStore
from zupflow.adapters.sql.agents.models import SqlModelStore
from zupflow.adapters.sql.agents.releases import SqlReleaseStore
from zupflow.adapters.sql.agents.store import SqlAgentStore
from zupflow.adapters.sql.broadcasts.delivery import SqlBroadcastDeliveryStore
from zupflow.adapters.sql.broadcasts.store import SqlBroadcastStore
from zupflow.adapters.sql.chat.channel_apps import SqlChannelAppStore
from zupflow.adapters.sql.chat.channel_teams import SqlChannelTeamStore
from zupflow.adapters.sql.chat.connections import SqlConnectionStore
from zupflow.adapters.sql.chat.contacts import SqlContactStore
from zupflow.adapters.sql.chat.conversations import SqlConversationStore
from zupflow.adapters.sql.chat.inbox import SqlInboxStore
from zupflow.adapters.sql.chat.outgoing import SqlOutgoingStore
from zupflow.adapters.sql.chat.web_chat import SqlWebChatStore
from zupflow.adapters.sql.engine.database import Database
from zupflow.adapters.sql.evaluations.datasets import SqlDatasetStore
from zupflow.adapters.sql.evaluations.progress import SqlEvaluationJobStore
from zupflow.adapters.sql.evaluations.replays import SqlReplayStore
from zupflow.adapters.sql.evaluations.store import SqlEvaluationStore
from zupflow.adapters.sql.files.store import SqlFileStore
from zupflow.adapters.sql.flows.analytics import SqlFlowAnalyticsStore
from zupflow.adapters.sql.flows.executions import SqlFlowExecutionStore
from zupflow.adapters.sql.flows.flow_sessions import SqlFlowSessionStore
from zupflow.adapters.sql.flows.store import SqlFlowStore
from zupflow.adapters.sql.inbox.settings import SqlInboxSettingsStore
from zupflow.adapters.sql.inbox.store import SqlOperatorInboxStore
from zupflow.adapters.sql.jobs.dead_jobs import SqlDeadJobStore
from zupflow.adapters.sql.jobs.queue import SqlJobQueue
from zupflow.adapters.sql.knowledge.indexing import SqlIndexingStore
from zupflow.adapters.sql.knowledge.search import SqlSearchStore
from zupflow.adapters.sql.knowledge.store import SqlKnowledgeStore
from zupflow.adapters.sql.maintenance.erasure_store import SqlErasureStore
from zupflow.adapters.sql.maintenance.exports import SqlExportStore
from zupflow.adapters.sql.maintenance.retention import SqlMaintenanceStore
from zupflow.adapters.sql.runs.activity import SqlActivityStore
from zupflow.adapters.sql.runs.feedback import SqlFeedbackStore
from zupflow.adapters.sql.runs.setups import SqlSetupStore
from zupflow.adapters.sql.runs.store import SqlRunStore
from zupflow.adapters.sql.runs.traces import SqlTraceStore
from zupflow.adapters.sql.runs.wait_reasons import SqlWaitReasonStore
from zupflow.adapters.sql.schedules import SqlScheduleStore
from zupflow.adapters.sql.secrets import SqlSecretStore
from zupflow.adapters.sql.segments.imports import SqlContactImportStore
from zupflow.adapters.sql.segments.store import SqlSegmentStore
from zupflow.adapters.sql.tenancy.api_keys import SqlApiKeyStore
from zupflow.adapters.sql.tenancy.audit import SqlAuditStore, SqlIdempotencyStore
from zupflow.adapters.sql.tenancy.controls import SqlControlStore
from zupflow.adapters.sql.tenancy.members import SqlMemberStore
from zupflow.adapters.sql.tenancy.sign_ins import SqlSignInStore
from zupflow.adapters.sql.tenancy.tenants import SqlOrganizationStore, SqlWorkspaceStore
from zupflow.adapters.sql.tenancy.usage import SqlUsageStore
from zupflow.adapters.sql.tools.apps import SqlAppStore
from zupflow.adapters.sql.tools.connect import SqlConnectStore
from zupflow.adapters.sql.tools.installations import SqlInstallationStore
from zupflow.adapters.sql.tools.oauth_clients import SqlOAuthClientStore
from zupflow.adapters.sql.tools.registry import SqlToolRegistry
from zupflow.adapters.sql.tools.tool_policies import SqlToolPolicyStore
from zupflow.adapters.sql.versions import SqlVersionStore
from zupflow.adapters.sql.webhooks import SqlWebhookStore
from zupflow.ports.jobs import JobQueue
from zupflow.ports.stores import Stores


def create_sql_stores(database: Database) -> Stores:
    """Return the SQL implementation of every store over `database`."""
    return Stores(
        organizations=SqlOrganizationStore(database),
        workspaces=SqlWorkspaceStore(database),
        api_keys=SqlApiKeyStore(database),
        members=SqlMemberStore(database),
        sign_ins=SqlSignInStore(database),
        secrets=SqlSecretStore(database),
        audit=SqlAuditStore(database),
        idempotency=SqlIdempotencyStore(database),
        apps=SqlAppStore(database),
        installations=SqlInstallationStore(database),
        connect=SqlConnectStore(database),
        oauth_clients=SqlOAuthClientStore(database),
        tools=SqlToolRegistry(database),
        tool_policies=SqlToolPolicyStore(database),
        models=SqlModelStore(database),
        agents=SqlAgentStore(database),
        releases=SqlReleaseStore(database),
        feedback=SqlFeedbackStore(database),
        grants=SqlGrantStore(database),
        wait_reasons=SqlWaitReasonStore(database),
        setups=SqlSetupStore(database),
        runs=SqlRunStore(database),
        replays=SqlReplayStore(database),
        datasets=SqlDatasetStore(database),
        evaluations=SqlEvaluationStore(database),
        evaluation_jobs=SqlEvaluationJobStore(database),
        files=SqlFileStore(database),
        knowledge=SqlKnowledgeStore(database),
        indexing=SqlIndexingStore(database),
        search=SqlSearchStore(database),
        flows=SqlFlowStore(database),
        flow_sessions=SqlFlowSessionStore(database),
        memories=SqlMemoryStore(database),
        flow_executions=SqlFlowExecutionStore(database),
        flow_analytics=SqlFlowAnalyticsStore(database),
        traces=SqlTraceStore(database),
        schedules=SqlScheduleStore(database),
        maintenance=SqlMaintenanceStore(database),
        erasures=SqlErasureStore(database),
        exports=SqlExportStore(database),
        channel_teams=SqlChannelTeamStore(database),
        channel_apps=SqlChannelAppStore(database),
        connections=SqlConnectionStore(database),
        contacts=SqlContactStore(database),
        contact_imports=SqlContactImportStore(database),
        segments=SqlSegmentStore(database),
        conversations=SqlConversationStore(database),
        inbox=SqlInboxStore(database),
        operator_inbox=SqlOperatorInboxStore(database),
        inbox_settings=SqlInboxSettingsStore(database),
        outgoing=SqlOutgoingStore(database),
        broadcasts=SqlBroadcastStore(database),
        broadcast_deliveries=SqlBroadcastDeliveryStore(database),
        web_chat=SqlWebChatStore(database),
        versions=SqlVersionStore(database),
        webhooks=SqlWebhookStore(database),
        controls=SqlControlStore(database),
        usage=SqlUsageStore(database),
        activity=SqlActivityStore(database),
        dead_jobs=SqlDeadJobStore(database),
    )


def create_sql_queue(database: Database) -> JobQueue:
    """Return the job queue over `database`."""
    return SqlJobQueue(database)
