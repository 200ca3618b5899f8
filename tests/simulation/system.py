"""A cluster with its peers and tenants, and the initial database of every seed."""

import base64
import sqlite3
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any

import trio
import trio.testing

from tests.simulation.chats import USER_IDS, SimulatedSlack, SimulatedTelegram
from tests.simulation.client import SimulatedApiClient
from tests.simulation.cluster import SimulatedCluster
from tests.simulation.history import (
    Json,
    ObservedHistory,
    SimulatedBot,
    SimulatedOrganization,
    SimulatedWorkspace,
)
from tests.simulation.peers import (
    HISTORY_CHARACTERS,
    TOOL_CONCURRENCY,
    SimulatedBackend,
    SimulatedMcpServer,
    SimulatedModel,
)
from tests.simulation.scheduler import SeededScheduler
from tests.simulation.simulator import Simulator
from tests.support import whatsapp
from zupflow.adapters.sql.engine.migrate import MIGRATIONS_TABLE, list_pending_migrations
from zupflow.core.settings import Settings
from zupflow.services.tenancy import organizations

PUBLIC_URL = "https://zupflow.test"
MAX_TURNS = 4
FIRST_SECOND = 1000  # Later than the end of setup, on every node's clock.

# Records the true commit order of events, since their timestamps come from skewed clocks.
_EVENT_TRIGGER_SQL = """
    CREATE TEMP TRIGGER watch AFTER INSERT ON run_events
    BEGIN SELECT saw(new.run_id, new.sequence, json_array_length(new.body) - 1); END"""


@dataclass
class SimulatedTenants:
    """Two organizations. One installs its app in each workspace, and the other shares its own."""

    organizations: list[SimulatedOrganization]
    workspaces: list[SimulatedWorkspace]
    bots: list[SimulatedBot]
    use_rest_apps: bool = False  # OpenAPI apps, in place of MCP servers
    idle_tasks: Counter[str] = field(default_factory=Counter)  # of a node that has had no work

    @classmethod
    def create_default(cls) -> "SimulatedTenants":
        acme, globex = SimulatedOrganization("acme"), SimulatedOrganization("globex")
        north = SimulatedWorkspace("north", acme, "tool-token-of-north-0123")
        south = SimulatedWorkspace("south", acme, "tool-token-of-south-0123")
        west = SimulatedWorkspace("west", globex, "tool-token-of-globex-0123")
        deletable = SimulatedWorkspace("doomed", acme, "tool-token-of-doomed-0123")
        bots = [
            SimulatedBot(1001, north, "telegram"),
            SimulatedBot(1002, west, "telegram", uses_flow=True),
            SimulatedBot(1003, south, "slack", webhook_secret="signing-secret-of-south-0123"),
        ]
        return cls([acme, globex], [north, south, west, deletable], bots)

    def list_workspaces(self, organization: SimulatedOrganization) -> list[SimulatedWorkspace]:
        return [
            workspace for workspace in self.workspaces if workspace.organization is organization
        ]

    @property
    def secrets(self) -> list[str]:
        return [
            *(
                s
                for owner in self.organizations
                for s in (owner.key, owner.model_key, owner.webhook_secret)
            ),
            *(s for owner in self.workspaces for s in (owner.key, owner.tool_token)),
            *(s for owner in self.bots for s in (owner.token, owner.webhook_secret)),
            *(whatsapp.ACCESS_TOKEN, whatsapp.APP_SECRET, whatsapp.VERIFY_TOKEN),
        ]


class SimulatedSystem:
    def __init__(
        self,
        simulator: Simulator,
        connection: sqlite3.Connection,
        tenants: SimulatedTenants,
        **settings: Any,
    ) -> None:
        self.simulator, self.tenants, self.history = simulator, tenants, ObservedHistory()
        key = base64.b64encode(bytes(range(32))).decode()
        urls: Json = {
            "telegram_api_url": "https://chat.test",
            "slack_api_url": "https://slack.test",
            "whatsapp_api_url": "https://whatsapp.test/v23.0",
        }
        self.settings = Settings(secret_key=key, **urls, **settings)
        self.model = SimulatedModel(simulator, self.history)
        self.mcp_servers = {
            organization: SimulatedMcpServer(
                simulator, self.history, sessions=organization.name == "globex"
            )
            for organization in tenants.organizations
        }
        for peer in (self.model, *self.mcp_servers.values()):
            peer.capacity = self.settings.run_capacity
        self.telegram = SimulatedTelegram(simulator, self.history, tenants.bots)
        self.backend = SimulatedBackend(simulator, self.history, tenants.workspaces)
        peers = {"model.test": self.model, "chat.test": self.telegram, "backend.test": self.backend}
        peers["slack.test"] = SimulatedSlack(simulator, self.history, tenants.bots[-1])
        peers |= {
            f"{organization.name}.test": mcp_server
            for organization, mcp_server in self.mcp_servers.items()
        }
        self.cluster = SimulatedCluster(simulator, connection, self.settings, peers)
        self.client = SimulatedApiClient(self.cluster, self.history)
        connection.create_function("saw", 3, self._record_event_ticks)
        connection.execute(_EVENT_TRIGGER_SQL)

    def _record_event_ticks(self, run_id: str, first_sequence: int, event_count: int) -> None:
        for sequence in range(first_sequence, first_sequence + event_count):
            self.history.event_ticks[run_id, sequence] = self.simulator.next_tick()


def run_on_virtual_clock(
    simulator: Simulator, seed: int, scenario: Callable[[], Awaitable[None]], start_time: float
) -> int:
    """Run `scenario` on a virtual clock, and return the number of scheduler steps."""

    async def run_scenario() -> None:
        async with trio.open_nursery() as simulator.nursery:
            await scenario()
            simulator.nursery.cancel_scope.cancel()

    def abort_livelock() -> None:
        simulator.check_invariant(False, 8, "Work went on without end.")
        simulator.nursery.cancel_scope.cancel()

    scheduler, clock = (
        SeededScheduler(seed, abort_livelock),
        trio.testing.MockClock(autojump_threshold=0),
    )
    clock.jump(start_time)
    with scheduler.install():
        trio.run(run_scenario, clock=clock)
    return scheduler.steps


def open_database() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", isolation_level=None, cached_statements=512)


@cache
def get_database_template(use_rest_apps: bool = False, /) -> tuple[bytes, SimulatedTenants]:
    """A database in which the tenants have been set up through the API, with no faults."""
    simulator, tenants = Simulator(0, faultless=True), SimulatedTenants.create_default()
    tenants.use_rest_apps = use_rest_apps
    with closing(open_database()) as connection:
        connection.execute(MIGRATIONS_TABLE)
        for migration in list_pending_migrations([]):
            connection.executescript(migration.script)
        system = SimulatedSystem(simulator, connection, tenants, public_url=PUBLIC_URL)
        run_on_virtual_clock(simulator, 0, lambda: _set_up_tenants(system), 0)
        assert not simulator.violations, simulator.violations
        return connection.serialize(), tenants


async def _set_up_tenants(system: SimulatedSystem) -> None:
    system.cluster.start(1)
    process = await system.cluster.choose_serving_process()
    await trio.sleep(5)
    services, system.tenants.idle_tasks = process.node.services, process.count_tasks()
    for organization in system.tenants.organizations:
        created = await organizations.create_organization(services, organization.name, "production")
        organization.id, organization.key = created["organization_id"], created["api_key"]
        await _set_up_organization(system, organization)
    await trio.sleep(30)
    for bot, registered in system.telegram.registered.items():
        bot.webhook_secret = registered["secret_token"]


async def _set_up_organization(system: SimulatedSystem, org: SimulatedOrganization) -> None:
    async def create_resource(path: str, /, **body: object) -> Json:
        full_path = path if path.startswith("/v1") else org.path + path
        created: Json = await system.client.request_json(org.key, "POST", full_path, **body)
        return created

    workspaces = system.tenants.list_workspaces(org)
    shared = org.shares_app = len(workspaces) == 1
    origin = f"https://{org.name}.test"
    rest_urls = {"openapi_url": f"{origin}/openapi.json", "base_url": f"{origin}/api"}
    app = await create_resource(
        "/apps",
        key="shop",
        name="Shop",
        **(rest_urls if system.tenants.use_rest_apps else {"mcp_url": f"{origin}/mcp"}),
        auth="token",
        shared=shared,
        token=workspaces[0].tool_token if shared else None,
        timeout_seconds=20,
        max_concurrency=TOOL_CONCURRENCY,
    )
    org.app_id = app["id"]
    for workspace in workspaces:
        workspace.id = (await create_resource("/workspaces", name=workspace.name))["id"]
        key = await create_resource(
            "/api-keys", name=workspace.name, role="developer", workspace_id=workspace.id
        )
        workspace.key, workspace.installation_id = key["secret"], app["installation_id"]
        if not shared:
            created = await create_resource(
                f"{workspace.path}/installations", app_id=org.app_id, token=workspace.tool_token
            )
            workspace.installation_id = created["id"]
    await trio.sleep(5)
    await system.client.request_json(
        *(org.key, "PATCH", f"{org.path}/apps/{org.app_id}/tool-levels"),
        levels=dict.fromkeys(("lookup", "refund", "notify", "wipe"), "allow"),
        repeatable=["lookup"],
        rules=[{"tool": "refund", "when": "amount > 50"}],
    )
    provider = {"provider": "openai_compatible", "base_url": "https://model.test/v1"}
    connection = await create_resource("/model-connections", api_key=org.model_key, **provider)
    model = await create_resource(
        "/models",
        connection_id=connection["id"],
        name="m",
        max_output_tokens=500,
        prices={"input": "0.1", "output": "0.4"},
        context_tokens=128_000,
    )
    limits = {"max_turns": MAX_TURNS, "max_seconds": 45, "approval_seconds": 20}
    limits["history_characters"] = HISTORY_CHARACTERS
    agent = await create_resource(
        "/agents", name="Clerk", instructions="Help.", model_id=model["id"], **limits
    )
    org.agent_id, grants = agent["id"], f"/agents/{agent['id']}/grants"
    await create_resource(grants, app_id=org.app_id, tools=["lookup", "refund", "wire"])
    org.grant_id = (await create_resource(grants, app_id=org.app_id, tools=["notify"]))["id"]
    flow = await create_resource("/flows", key="returns", definition=_build_flow_definition())
    await create_resource(f"/flows/{flow['id']}/grants", app_id=org.app_id, tools=["refund"])
    await create_resource(f"/flows/{flow['id']}/publish")
    for bot in (bot for bot in system.tenants.bots if bot.workspace in workspaces):
        target = {"default_flow_id": flow["id"]} if bot.uses_flow else {"agent_ids": [org.agent_id]}
        credentials = {"bot_token": bot.token, "signing_secret": bot.webhook_secret or None}
        approvers = USER_IDS[:1] if bot.provider == "telegram" else []
        path = f"{bot.workspace.path}/connections"
        created = await create_resource(
            path, provider=bot.provider, credentials=credentials, approvers=approvers, **target
        )
        bot.webhook_path = created["webhook_url"].removeprefix(PUBLIC_URL)
    events = ["run.completed", "run.failed", "run.cancelled", "approval.requested", "flow.started"]
    webhook = await create_resource(
        "/webhooks", url=f"https://backend.test/{org.name}", events=events
    )
    org.webhook_secret = webhook["secret"]


def _build_flow_definition() -> Json:
    """Return a flow that echoes each message, so that the chat shows which ones it handled."""
    order = "{{ flow.order }}"
    nodes = [
        ("input", {"prompt": "heard {{ message.text }}", "variable": "order", "timeout": "15s"}),
        ("send_message", {"text": f"heard {order}"}),
        ("tool", {"app": "shop", "tool": "refund", "arguments": {"ref": order, "amount": 10}}),
        ("http", {"url": "https://backend.test/orders", "json": {"order": order}}),
        ("agent", {"agent": "Clerk", "input": order}),
        ("delay", {"duration": "2s"}),
        ("end", {"text": f"finished {order}"}),
    ]
    kinds = [kind for kind, _ in nodes]
    return {
        "start": kinds[0],
        "nodes": [{"id": kind, "type": kind, "config": config} for kind, config in nodes],
        "edges": [{"source": source, "target": target} for source, target in pairwise(kinds)],
    }
