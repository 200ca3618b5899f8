"""The composition root: the only package that instantiates adapters and starts actors."""

import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

import trio
from quart_trio import QuartTrio

from zupflow import logs
from zupflow.adapters import postgres
from zupflow.adapters.channels.common.fake import FakeChannelProvider as FakeChannelProvider
from zupflow.adapters.channels.common.provisioners import (
    NoChannelProvisioner,
    ScriptedChannelProvisioner,
)
from zupflow.adapters.channels.slack.provider import SlackChannelProvider
from zupflow.adapters.channels.slack.provisioner import SlackProvisioner
from zupflow.adapters.channels.telegram.provider import TelegramChannelProvider
from zupflow.adapters.channels.web.provider import WebChannelProvider
from zupflow.adapters.channels.whatsapp.provider import WhatsAppChannelProvider
from zupflow.adapters.local import keys
from zupflow.adapters.local.cache import MemoryCache
from zupflow.adapters.local.clock import SystemClock
from zupflow.adapters.local.events import InProcessEventBus
from zupflow.adapters.local.identity import LocalIdentity
from zupflow.adapters.local.mentions import MentionHandler
from zupflow.adapters.local.metrics import InProcessMetrics
from zupflow.adapters.local.objects import LocalObjectStore
from zupflow.adapters.local.policy import ConfiguredPolicy
from zupflow.adapters.local.sandbox import ProcessSandbox
from zupflow.adapters.mcp.client import McpTools
from zupflow.adapters.models.catalog import HttpProviderCatalog
from zupflow.adapters.models.disabled import NoModelProvider, NoProviderCatalog
from zupflow.adapters.models.embeddings import HttpEmbeddingProvider, NoEmbeddingProvider
from zupflow.adapters.models.provider import HttpModelProvider
from zupflow.adapters.models.scripted import ScriptedModel as ScriptedModel
from zupflow.adapters.models.scripted import ScriptedProviderCatalog as ScriptedProviderCatalog
from zupflow.adapters.models.scripted import call as call
from zupflow.adapters.models.transcription import HttpTranscriber, NoTranscriber
from zupflow.adapters.oidc import OidcIdentity
from zupflow.adapters.openapi.client import OpenApiTools
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.adapters.sql.engine.database import Database, DatabaseDependencies
from zupflow.adapters.sql.objects import SqlObjectStore
from zupflow.adapters.sql.stores import create_sql_queue, create_sql_stores
from zupflow.adapters.sqlite.database import open_sqlite
from zupflow.api.framework import serving
from zupflow.api.framework.app import create_app
from zupflow.console import app as console
from zupflow.core.errors import StartupError
from zupflow.core.flows.registry import NodeRegistry
from zupflow.core.ids import IdGenerator
from zupflow.core.scope import SYSTEM
from zupflow.core.settings import Settings
from zupflow.core.tracing.settings import TracingSettings
from zupflow.ports.channels import ChannelProvider
from zupflow.ports.clock import Clock
from zupflow.ports.embeddings import EmbeddingProvider
from zupflow.ports.handlers import MessageHandler
from zupflow.ports.identity import Identity
from zupflow.ports.keys import KeyService
from zupflow.ports.metrics import MetricsCollector
from zupflow.ports.models import ModelProvider, ModelProviderCatalog
from zupflow.ports.objects import ObjectStore
from zupflow.ports.outbound import OutboundHttp
from zupflow.ports.policy import ApprovalPolicy
from zupflow.ports.provisioning import AppProvisioner
from zupflow.ports.sandbox import Sandbox
from zupflow.ports.stores import Stores
from zupflow.ports.tools import ToolPort
from zupflow.ports.tracing import SpanExporter
from zupflow.scheduling import CpuScheduler
from zupflow.services.chat.connection_cache import ConnectionCache
from zupflow.services.chat.providers import validate_providers
from zupflow.services.context import Services
from zupflow.services.flows.programs import FlowProgramCache, load_node_registry
from zupflow.services.knowledge.segment_cache import SegmentCache
from zupflow.services.runs import watching
from zupflow.services.streams.hub import StreamHub
from zupflow.services.tenancy.throttle import RequestRateLimiter
from zupflow.services.vault import HASH_KEY_NAME, Vault
from zupflow.tasks import open_background_nursery
from zupflow.tuning import tune_process
from zupflow_actors.system import ActorSystem


@dataclass(frozen=True, kw_only=True)
class Parts:
    """Replacements for the built-in adapters."""

    clock: Clock = field(default_factory=SystemClock)
    random: Random = field(default_factory=Random)
    inline: bool = False  # run the database without threads, as a virtual clock requires
    # an open database; its `dependencies` supply the clock and the event bus
    database: Database | None = None
    keys: KeyService | None = None
    objects: ObjectStore | None = None
    identity: Identity | None = None
    outbound: OutboundHttp | None = None
    model: ModelProvider | None = None
    # Takes `model` or else the built-in provider, and returns the provider to use.
    wrap_model: Callable[[ModelProvider], ModelProvider] = lambda provider: provider
    catalog: ModelProviderCatalog | None = None
    embeddings: EmbeddingProvider | None = None
    tools: ToolPort | None = None  # for MCP apps
    policy: ApprovalPolicy | None = None
    nodes: NodeRegistry | None = None
    message_handler: MessageHandler | None = None
    channels: Mapping[str, ChannelProvider] | None = None  # by name; overrides built-in providers
    provisioner: AppProvisioner | None = None
    collect_metrics: MetricsCollector | None = None


@dataclass
class Node:
    """One running Zupflow instance: its services, database and actors."""

    services: Services
    database: Database
    role: str
    actors: ActorSystem | None = None
    _drained: trio.Event = field(default_factory=trio.Event)

    @cached_property
    def app(self) -> QuartTrio:
        """The ASGI application for this node's role."""
        app = create_app(self.services, self.role)
        if self.role in ("all", "api"):
            app.register_blueprint(console.build_blueprint(self.services))
            app.add_url_rule("/", "console.enter", console.redirect_to_console)
        return app

    async def shut_down(self) -> None:
        """Stop claiming jobs, drain active calls within the grace period, and release leases."""
        self.services.closing.set()
        self.services.bus.publish(SYSTEM, watching.CLOSING_TOPIC, b"")
        if self.actors:
            self.actors.supervisor.stop()
            await self._drained.wait()
            await self.actors.installations.finish_renewals()

    async def run_supervisor(self) -> None:
        """Run the job supervisor until `shut_down` has drained it."""
        assert self.actors
        await self.actors.supervisor.run()
        self._drained.set()

    async def listen(
        self, address: str, *, task_status: trio.TaskStatus[list[str]] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Serve HTTP on `address` until shutdown, and pass the bound URLs to `task_status`."""
        await serving.serve_app(
            self.app, address, self.services.closing.wait, task_status=task_status
        )


@asynccontextmanager
async def open_node(
    settings: Settings, parts: Parts | None = None, role: str | None = "all"
) -> AsyncIterator[Node]:
    """Open the database, build the services, and start the actors if `role` runs jobs.

    A `role` of None is for a CLI command, which can run beside a server. Leaving the block cancels
    all tasks as a crash would; call `Node.shut_down` first for a graceful stop.
    """
    parts = parts or Parts()
    with (
        _open_database(settings, parts, serving=role is not None) as database,
        closing(ProcessSandbox(inline=database.dependencies.inline)) as sandbox,
    ):
        async with open_background_nursery() as nursery:
            await nursery.start(database.run)
            outbound = parts.outbound or _start_outbound(settings, nursery)
            services = await _build_services(settings, parts, database, outbound, sandbox)
            if settings.tracing and role in ("all", "worker"):
                exporter = _start_span_exporter(settings.tracing, nursery)
                services = replace(services, span_exporter=exporter)
            nursery.start_soon(services.cpu.dispatch_queued)
            services.streams.start(nursery)
            node = Node(services, database, role or "worker")
            if role in ("all", "worker"):
                if database.exclusive:
                    await services.queue.expire_leases()
                node.actors = ActorSystem(services, nursery)
                nursery.start_soon(node.run_supervisor)
            # A virtual clock's jumps would count as lag.
            with nullcontext() if database.dependencies.inline else services.loop_lag.install():
                yield node


def _open_database(
    settings: Settings, parts: Parts, *, serving: bool
) -> AbstractContextManager[Database]:
    if parts.database:
        return nullcontext(parts.database)
    clock = parts.clock
    ids = IdGenerator(clock.now, parts.random.getrandbits)
    dependencies = DatabaseDependencies(
        clock, ids, InProcessEventBus(), MemoryCache(clock), parts.inline
    )
    if not postgres.is_postgres_url(settings.database):
        return open_sqlite(Path(settings.database), dependencies, is_server=serving)
    postgres.validate_setup(has_key=bool(settings.secret_key or parts.keys))
    from zupflow.adapters.postgres.database import open_postgres

    return open_postgres(
        settings.database, dependencies, settings.lease_seconds, [watching.CLOSING_TOPIC]
    )


def _start_outbound(settings: Settings, nursery: trio.Nursery) -> OutboundHttp:
    client = SafeHttpClient(settings.outbound_allow, public=settings.outbound_public)
    nursery.start_soon(client.run)
    return client


def _start_span_exporter(settings: TracingSettings, nursery: trio.Nursery) -> SpanExporter:
    from zupflow.adapters.otlp import OtlpSpanExporter

    # It has its own client, so that tenants' apps and webhooks cannot reach the collector.
    client = SafeHttpClient([urlsplit(settings.url).netloc], public=False)
    nursery.start_soon(client.run)
    return OtlpSpanExporter(client, settings)


async def _build_services(
    settings: Settings, parts: Parts, database: Database, outbound: OutboundHttp, sandbox: Sandbox
) -> Services:
    dependencies, stores = database.dependencies, create_sql_stores(database)
    vault = Vault(parts.keys or await _create_key_service(settings, stores), stores.secrets)
    await vault.load_hash_key()
    model, catalog = _create_model_adapters(settings, outbound, dependencies.clock)
    cpu = CpuScheduler()
    return Services(
        settings=settings,
        clock=dependencies.clock,
        ids=dependencies.ids,
        random=parts.random,
        stores=stores,
        queue=create_sql_queue(database),
        cache=dependencies.cache,
        bus=dependencies.bus,
        streams=StreamHub(dependencies.bus, stores.versions, settings.poll_seconds),
        metrics=InProcessMetrics(),
        collect_metrics=parts.collect_metrics,
        objects=parts.objects or _create_object_store(settings, database),
        vault=vault,
        identity=parts.identity or _create_identity(settings, stores, outbound, dependencies.clock),
        outbound=outbound,
        rate_limiter=RequestRateLimiter(stores.controls, dependencies.cache, dependencies.clock),
        model=parts.wrap_model(parts.model or model),
        catalog=parts.catalog or catalog,
        embeddings=parts.embeddings
        or _create_embedding_provider(settings, outbound, dependencies.clock),
        segments=SegmentCache(
            stores.search, settings.knowledge_cache_mib << 20, inline=dependencies.inline
        ),
        transcriber=HttpTranscriber(outbound, dependencies.clock)
        if settings.model_provider == "providers"
        else NoTranscriber(),
        tools=OpenApiTools(
            parts.tools or McpTools(outbound), outbound, stores.apps, cpu, dependencies.clock
        ),
        provisioner=parts.provisioner or _create_provisioner(settings, outbound),
        channels=_create_channel_providers(settings, outbound, parts),
        programs=FlowProgramCache(stores.flows, parts.nodes or _load_node_registry()),
        connection_cache=ConnectionCache(stores.connections, dependencies.cache, vault),
        message_handler=parts.message_handler or MentionHandler(),
        policy=parts.policy or ConfiguredPolicy(stores.tool_policies, cpu),
        cpu=cpu,
        sandbox=sandbox,
    )


@cache
def _load_node_registry() -> NodeRegistry:
    """Return the cached registry, since entry point discovery reads every package's metadata."""
    return load_node_registry()


def _create_identity(
    settings: Settings, stores: Stores, outbound: OutboundHttp, clock: Clock
) -> Identity:
    if settings.identity == "oidc":
        return OidcIdentity(settings, outbound, clock)
    return LocalIdentity(stores.sign_ins)


def _create_model_adapters(
    settings: Settings, outbound: OutboundHttp, clock: Clock
) -> tuple[ModelProvider, ModelProviderCatalog]:
    if settings.model_provider == "scripted":
        return ScriptedModel(remember=0), ScriptedProviderCatalog()
    if settings.model_provider == "none":
        return NoModelProvider(), NoProviderCatalog()
    return HttpModelProvider(outbound, clock), HttpProviderCatalog(outbound, clock)


def _create_embedding_provider(
    settings: Settings, outbound: OutboundHttp, clock: Clock
) -> EmbeddingProvider:
    is_disabled = settings.model_provider == "none"
    return NoEmbeddingProvider() if is_disabled else HttpEmbeddingProvider(outbound, clock)


def _create_channel_providers(
    settings: Settings, outbound: OutboundHttp, parts: Parts
) -> dict[str, ChannelProvider]:
    channels: dict[str, ChannelProvider] = {
        "telegram": TelegramChannelProvider(outbound, settings.telegram_api_url),
        "slack": SlackChannelProvider(outbound, settings.slack_api_url),
        "whatsapp": WhatsAppChannelProvider(outbound, settings.whatsapp_api_url),
        "web": WebChannelProvider(),
        **(parts.channels or {}),
    }
    validate_providers(channels)
    return channels


def _create_provisioner(settings: Settings, outbound: OutboundHttp) -> AppProvisioner:
    if settings.channel_provisioner == "slack":
        return SlackProvisioner(outbound, settings.slack_api_url)
    is_scripted = settings.channel_provisioner == "scripted"
    return ScriptedChannelProvisioner() if is_scripted else NoChannelProvisioner()


async def _create_key_service(settings: Settings, stores: Stores) -> KeyService:
    is_new_database = await stores.secrets.find_secret(SYSTEM, HASH_KEY_NAME) is None
    return keys.LocalKeyService(*keys.load_master_keys(settings, may_create=is_new_database))


def _create_object_store(settings: Settings, database: Database) -> ObjectStore:
    if postgres.is_postgres_url(settings.database) and not settings.objects_dir:
        return SqlObjectStore(database)
    directory = Path(settings.objects_path).absolute()
    return LocalObjectStore(directory, inline=database.dependencies.inline)


def bind_listen_address(settings: Settings) -> socket.socket:
    """Return a socket that listens on `settings.listen`, or raise `StartupError`."""
    try:
        return serving.open_listening_socket(settings.listen)
    except OSError as error:
        raise StartupError(f"ZUPFLOW_LISTEN: {settings.listen}: {error.strerror}.") from None


async def serve(
    settings: Settings,
    role: str = "all",
    parts: Parts | None = None,
    on_ready: Callable[[Node, str], Awaitable[object]] | None = None,
    listener_fd: int | None = None,
) -> None:
    """Run a node until SIGTERM or SIGINT, then shut it down gracefully.

    `on_ready` is awaited with the node and its URL once it listens. A worker passes its inherited
    socket as `listener_fd`, and its parent logs the start and the stop.

    Raises:
        StartupError: The database or the listen address cannot be used.
    """
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with open_node(settings, parts, role) as node, trio.open_nursery() as http_nursery:
            is_worker = listener_fd is not None
            descriptor = listener_fd if is_worker else bind_listen_address(settings).detach()
            urls = await http_nursery.start(node.listen, f"fd://{descriptor}")
            if role != "all" and node.database.exclusive:
                logs.warning("server.incomplete", remedy="Other roles can join on PostgreSQL only.")
            tune_process()
            if not is_worker:
                logs.info("server.started", url=urls[0], role=role)
            if on_ready:
                await on_ready(node, urls[0])
            await anext(signals)
            if not is_worker:
                logs.info("server.stopping")
            await node.shut_down()
