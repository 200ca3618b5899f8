"""The `Services` container, which is passed to every use case."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random

import trio

from zupflow.core.ids import IdGenerator
from zupflow.core.settings import Settings
from zupflow.ports.cache import Cache
from zupflow.ports.channels import ChannelProvider
from zupflow.ports.clock import Clock
from zupflow.ports.embeddings import EmbeddingProvider
from zupflow.ports.events import EventBus
from zupflow.ports.handlers import MessageHandler
from zupflow.ports.identity import Identity
from zupflow.ports.jobs import JobQueue
from zupflow.ports.metrics import Metrics, MetricsCollector
from zupflow.ports.models import ModelProvider, ModelProviderCatalog
from zupflow.ports.objects import ObjectStore
from zupflow.ports.outbound import OutboundHttp
from zupflow.ports.policy import ApprovalPolicy
from zupflow.ports.provisioning import AppProvisioner
from zupflow.ports.sandbox import Sandbox
from zupflow.ports.stores import Stores
from zupflow.ports.tools import ToolPort
from zupflow.ports.tracing import SpanExporter
from zupflow.ports.transcription import Transcriber
from zupflow.scheduling import CpuScheduler
from zupflow.services.chat.bursts import DeliveryBursts
from zupflow.services.chat.connection_cache import ConnectionCache
from zupflow.services.flows.programs import FlowProgramCache
from zupflow.services.knowledge.segment_cache import SegmentCache
from zupflow.services.loop_lag import LoopLagMonitor
from zupflow.services.streams.hub import StreamHub
from zupflow.services.tenancy.throttle import RequestRateLimiter
from zupflow.services.vault import Vault


@dataclass(frozen=True, kw_only=True)
class Services:
    """All ports of a running system. A service is a function or small class that takes this."""

    settings: Settings
    clock: Clock
    ids: IdGenerator
    random: Random  # for jitter, never for a secret
    stores: Stores
    queue: JobQueue
    cache: Cache
    bus: EventBus
    streams: StreamHub
    metrics: Metrics
    objects: ObjectStore
    vault: Vault
    identity: Identity
    outbound: OutboundHttp
    rate_limiter: RequestRateLimiter
    model: ModelProvider
    transcriber: Transcriber
    catalog: ModelProviderCatalog
    embeddings: EmbeddingProvider
    segments: SegmentCache
    tools: ToolPort
    policy: ApprovalPolicy
    channels: Mapping[str, ChannelProvider]  # by name
    provisioner: AppProvisioner
    connection_cache: ConnectionCache
    programs: FlowProgramCache
    message_handler: MessageHandler
    cpu: CpuScheduler
    sandbox: Sandbox
    span_exporter: SpanExporter | None = None
    collect_metrics: MetricsCollector | None = None  # of all processes of `serve --workers`
    delivery_bursts: DeliveryBursts = field(default_factory=DeliveryBursts)
    loop_lag: LoopLagMonitor = field(default_factory=LoopLagMonitor)
    closing: trio.Event = field(default_factory=trio.Event)
