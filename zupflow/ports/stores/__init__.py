"""The store ports, and the contract that all of them share.

A record in another scope raises `NotFound`, exactly like one that does not exist. Any method that
takes the ID of an existing record can raise it, except that `find_*` methods return None.

A method that takes a `Caller` is one transaction. It rereads the caller's role, raising `Forbidden`
or `Unauthenticated` if that no longer suffices, and commits atomically with its audit entry,
webhook events, jobs and idempotency record. Given the same idempotency key and request again, it
returns its first result, or a run in its current state. If that result has been erased, it raises
`Conflict` and changes nothing.

A method that takes a `query` returns one page, newest first unless it says otherwise, and searches
in the database.

Any method raises `DatabaseUnavailableError` if the database is full or unreachable.
"""

from dataclasses import dataclass

from zupflow.ports.stores.activity import ActivityStore
from zupflow.ports.stores.agents import AgentStore, GrantStore, ModelStore
from zupflow.ports.stores.apps import AppStore, InstallationStore, ToolPolicyStore, ToolRegistry
from zupflow.ports.stores.broadcasts import BroadcastDeliveryStore, BroadcastStore
from zupflow.ports.stores.channels import (
    ConnectionStore,
    ContactStore,
    ConversationStore,
    InboxStore,
    OutgoingStore,
)
from zupflow.ports.stores.connect import ConnectStore, OAuthClientStore
from zupflow.ports.stores.controls import ControlStore, DeadJobStore, UsageStore
from zupflow.ports.stores.evaluations import (
    DatasetStore,
    EvaluationJobStore,
    EvaluationStore,
    ReplayStore,
)
from zupflow.ports.stores.files import FileStore
from zupflow.ports.stores.flows import (
    FlowAnalyticsStore,
    FlowExecutionStore,
    FlowSessionStore,
    FlowStore,
)
from zupflow.ports.stores.knowledge import IndexingStore, KnowledgeStore, SearchStore
from zupflow.ports.stores.maintenance import ErasureStore, ExportStore, MaintenanceStore
from zupflow.ports.stores.members import MemberStore, SignInStore
from zupflow.ports.stores.memories import MemoryStore
from zupflow.ports.stores.operator_inbox import InboxSettingsStore, OperatorInboxStore
from zupflow.ports.stores.provisioning import ChannelAppStore, ChannelTeamStore
from zupflow.ports.stores.releases import FeedbackStore, ReleaseStore
from zupflow.ports.stores.runs import RunStore, SetupStore, WaitReasonStore
from zupflow.ports.stores.schedules import ScheduleStore
from zupflow.ports.stores.segments import ContactImportStore, SegmentStore
from zupflow.ports.stores.tenants import (
    ApiKeyStore,
    AuditStore,
    IdempotencyStore,
    OrganizationStore,
    SecretStore,
    WorkspaceStore,
)
from zupflow.ports.stores.traces import TraceStore
from zupflow.ports.stores.versions import VersionStore
from zupflow.ports.stores.web_chat import WebChatStore
from zupflow.ports.stores.webhooks import WebhookStore


@dataclass(frozen=True, kw_only=True)
class Stores:
    """One implementation of each store port."""

    organizations: OrganizationStore
    workspaces: WorkspaceStore
    api_keys: ApiKeyStore
    members: MemberStore
    sign_ins: SignInStore
    secrets: SecretStore
    audit: AuditStore
    idempotency: IdempotencyStore
    apps: AppStore
    installations: InstallationStore
    connect: ConnectStore
    oauth_clients: OAuthClientStore
    tools: ToolRegistry
    tool_policies: ToolPolicyStore
    models: ModelStore
    agents: AgentStore
    grants: GrantStore
    wait_reasons: WaitReasonStore
    setups: SetupStore
    runs: RunStore
    replays: ReplayStore
    datasets: DatasetStore
    evaluations: EvaluationStore
    evaluation_jobs: EvaluationJobStore
    files: FileStore
    knowledge: KnowledgeStore
    indexing: IndexingStore
    search: SearchStore
    flows: FlowStore
    flow_sessions: FlowSessionStore
    flow_executions: FlowExecutionStore
    flow_analytics: FlowAnalyticsStore
    memories: MemoryStore
    releases: ReleaseStore
    feedback: FeedbackStore
    traces: TraceStore
    schedules: ScheduleStore
    maintenance: MaintenanceStore
    erasures: ErasureStore
    exports: ExportStore
    channel_teams: ChannelTeamStore
    channel_apps: ChannelAppStore
    connections: ConnectionStore
    contacts: ContactStore
    contact_imports: ContactImportStore
    segments: SegmentStore
    conversations: ConversationStore
    operator_inbox: OperatorInboxStore
    inbox_settings: InboxSettingsStore
    inbox: InboxStore
    outgoing: OutgoingStore
    broadcasts: BroadcastStore
    broadcast_deliveries: BroadcastDeliveryStore
    web_chat: WebChatStore
    versions: VersionStore
    webhooks: WebhookStore
    controls: ControlStore
    usage: UsageStore
    activity: ActivityStore
    dead_jobs: DeadJobStore
