"""The test harness, which starts, restarts and drives an in-process system."""

import math
import random
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
import trio
import trio.testing

from zupflow import main
from zupflow.core.records import Json
from zupflow.core.scope import Scope
from zupflow.core.settings import Settings
from zupflow.function_tool import build_tool_levels
from zupflow.main.database_template import create_empty_database
from zupflow.services.context import Services
from zupflow.services.tenancy import organizations
from zupflow.tasks import open_background_nursery
from zupflow.testing.manifests import apply_manifest_file
from zupflow.testing.tools import FakeTools

# Plain HTTP is rejected before DNS resolution, so no test reaches a provider by accident.
_OFFLINE_SETTINGS: Json = {
    "channel_provisioner": "scripted",
    "slack_api_url": "http://slack.invalid/api",
    "telegram_api_url": "http://telegram.invalid",
    "whatsapp_api_url": "http://whatsapp.invalid/v23.0",
}


class TrioClock:
    """A wall clock that begins at the Unix time `start` and advances with trio's clock."""

    def __init__(self, start: float = 1_900_000_000) -> None:
        self._offset = start - trio.current_time()
        self._clock = trio.lowlevel.current_clock()

    def now(self) -> float:
        return self._offset + self._clock.current_time()


class ApiError(AssertionError):
    """A non-2xx response. `status` is its status code, and `error` is its error object."""

    def __init__(self, response: httpx.Response) -> None:
        super().__init__(f"{response.status_code} {response.text}")
        self.status = response.status_code
        self.error: Json = response.json()["error"]


class Api:
    """Sends JSON requests under the prefix `path`. A non-2xx response raises `ApiError`."""

    def __init__(self, http: httpx.AsyncClient, path: str, key: str) -> None:
        self.http, self.path, self.key = http, path, key

    async def request(self, method: str, path: str = "", **options: Any) -> httpx.Response:
        """Return the raw response, whatever its status. `options` are passed to httpx."""
        headers = {"Authorization": f"Bearer {self.key}", **options.pop("headers", {})}
        return await self.http.request(method, self.path + path, headers=headers, **options)

    async def get(self, path: str = "", /, **query: Any) -> Any:
        """GET `path` with the parameters `query`, and return the decoded response."""
        return _decode_response(await self.request("GET", path, params=query or None))

    async def post(self, path: str = "", /, **body: Any) -> Any:
        """POST the JSON `body` to `path`, and return the decoded response."""
        return _decode_response(await self.request("POST", path, json=body))

    async def put(self, path: str = "", /, **body: Any) -> Any:
        """PUT the JSON `body` to `path`, and return the decoded response."""
        return _decode_response(await self.request("PUT", path, json=body))

    async def patch(self, path: str = "", /, **body: Any) -> Any:
        """PATCH `path` with the JSON `body`, and return the decoded response."""
        return _decode_response(await self.request("PATCH", path, json=body))

    async def delete(self, path: str = "") -> Any:
        """DELETE `path`, and return the decoded response, or None if it is empty."""
        return _decode_response(await self.request("DELETE", path))


def _decode_response(response: httpx.Response) -> Any:
    if not response.is_success:
        raise ApiError(response)
    return response.json() if response.content else None


class Harness:
    """A system with one organization (`org`) and one workspace (`ws`), driven through its API."""

    node: main.Node
    org: Api
    ws: Api
    scope: Scope

    def __init__(self, nursery: trio.Nursery, settings: Settings, parts: dict[str, Any]) -> None:
        self.model = main.ScriptedModel()
        self.tools = FakeTools()
        parts = {"catalog": main.ScriptedProviderCatalog(), **parts}
        self.settings = settings
        defaults = main.Parts(clock=TrioClock(), inline=True, model=self.model, tools=self.tools)
        clock = parts.get("clock", defaults.clock)
        self.channels = {
            name: main.FakeChannelProvider(clock, name)
            for name in ("slack", "telegram", "whatsapp")
        }
        # so that `random.seed` determines IDs and jitter
        rng = random.Random(random.getrandbits(64))
        self.parts = replace(replace(defaults, channels=self.channels, random=rng), **parts)
        transport = httpx.ASGITransport(self._call_app)
        self.http = httpx.AsyncClient(transport=transport, base_url="http://zupflow.test")
        self._nursery = nursery
        self._model_id = ""

    @classmethod
    @asynccontextmanager
    async def start(cls, settings: Json | None = None, **parts: Any) -> AsyncIterator["Harness"]:
        """Start a system on a temporary database, and yield its harness.

        Args:
            settings: Fields of `Settings`.
            parts: Fields of `zupflow.main.Parts`. None selects the production adapter: `tools=None`
                uses MCP.
        """
        with tempfile.TemporaryDirectory() as directory:
            # No notification is lost within one process, and infrequent polling makes advancing the
            # clock by days fast.
            defaults: Json = {"database": str(Path(directory, "zupflow.db")), "poll_seconds": 3600}
            if "database" not in (settings or {}):
                create_empty_database(Path(defaults["database"]))
            defaults["objects_dir"] = str(Path(directory, "objects"))
            async with open_background_nursery() as nursery:
                harness = cls(
                    nursery, Settings(**defaults | _OFFLINE_SETTINGS | (settings or {})), parts
                )
                await harness.boot()
                await harness._create_organization()
                yield harness

    @property
    def services(self) -> Services:
        """The services of the running node."""
        return self.node.services

    async def boot(self) -> None:
        """Start the node on the existing database."""
        self._cancel_scope, self._stopped = trio.CancelScope(), trio.Event()
        self.node = await self._nursery.start(self._run_node)

    async def kill(self) -> None:
        """Cancel every task of the node immediately, as `kill -9` would."""
        self._cancel_scope.cancel()
        await self._stopped.wait()

    async def restart(self, *, gracefully: bool = False) -> None:
        """Kill and boot the node. With `gracefully`, drain it first."""
        if gracefully:
            await self.node.shut_down()
        await self.kill()
        await self.boot()

    async def listen(self) -> str:
        """Also serve on a loopback port, as streams and browsers require, and return the URL."""
        urls: list[str] = await self._node_nursery.start(self.node.listen, "127.0.0.1:0")
        return urls[0]

    async def settle(self) -> None:
        """Wait until every task is blocked, without advancing the clock."""
        await trio.testing.wait_all_tasks_blocked()

    async def advance(self, seconds: float = 0, *, hours: float = 0, days: float = 0) -> None:
        """Advance the clock, firing timers in order. Raises `TypeError` without a `MockClock`."""
        clock = trio.lowlevel.current_clock()
        if not isinstance(clock, trio.testing.MockClock):
            raise TypeError("To move time, run trio with clock=trio.testing.MockClock().")
        clock.autojump_threshold = 0
        try:
            await trio.sleep(seconds + 3600 * (hours + 24 * days))
        finally:
            clock.autojump_threshold = math.inf
        await self.settle()

    async def workspace(self, name: str = "Another customer", **fields: Any) -> Api:
        """Create a workspace with `name` and `fields`, and return its API client."""
        created = await self.org.post("/workspaces", name=name, **fields)
        return Api(self.http, f"/v1/workspaces/{created['id']}", self.org.key)

    async def app(
        self, *tools: Callable[..., Any], key: str = "shop", level: str | None = None, **fields: Any
    ) -> Json:
        """Create an app with the functions `tools`, and install it in `ws` unless it is shared.

        `level` applies to every tool. Without it, a tool has its decorator's level, or `allow`.
        """
        for tool in tools:
            self.tools.add(key, tool)
        defaults = {"name": key, "mcp_url": f"https://{key}.example/mcp", "auth": "none"}
        app: Json = await self.org.post("/apps", key=key, **defaults | fields)
        policy = build_tool_levels(self.tools.apps[key])
        for name, function_tool in self.tools.apps[key].items():
            if level or not function_tool.is_decorated:
                policy["levels"][name] = level or "allow"
        await self.org.patch(f"/apps/{app['id']}/tool-levels", **policy)
        if not app["shared"]:
            installation = await self.ws.post("/installations", app_id=app["id"])
            app["installation_id"] = installation["id"]
        await self.settle()
        return app

    async def agent(self, *apps: Json, **fields: Any) -> Json:
        """Create an agent for all workspaces, with the scripted model and all tools of `apps`."""
        if not self._model_id:
            connection = await self.org.post("/model-connections", provider="openai", api_key="k")
            model = await self.org.post("/models", connection_id=connection["id"], name="scripted")
            self._model_id = model["id"]
        defaults = {"name": "Assistant", "instructions": "Be brief.", "model_id": self._model_id}
        agent: Json = await self.org.post("/agents", **defaults | fields)
        for app in apps:
            tools = list(self.tools.apps[app["key"]])
            await self.org.post(f"/agents/{agent['id']}/grants", app_id=app["id"], tools=tools)
        return agent

    async def load_manifest(self, file: str | Path, **variables: str) -> Json:
        """Apply the manifest `file`, and return each entry's `{"id": …}` by section and name.

        `variables` supplies its `${NAME}`s. Others get placeholders, and never the environment's
        values. Raises `AssertionError` with the manifest's errors.
        """
        sections = await apply_manifest_file(
            self.http, self.org.key, self.scope.workspace_id, Path(file), variables
        )
        await self.settle()
        return {
            section: {name: {"id": record_id} for name, record_id in ids.items()}
            for section, ids in sections.items()
        }

    async def run(self, agent: Json, text: str = "Hello", **fields: Any) -> Json:
        """Run `agent` with the input `text`, and return it once the system has settled."""
        return await self.read(
            await self.ws.post(f"/agents/{agent['id']}/runs", input=text, **fields)
        )

    async def read(self, run: Json) -> Json:
        """Return the current state of `run` once the system has settled."""
        await self.settle()
        current: Json = await self.ws.get(f"/runs/{run['id']}")
        return current

    async def decide(self, run: Json, decision: str = "approved", **fields: Any) -> Json:
        """Submit `decision` for the first pending approval of `run`, and return the settled run."""
        call_id = run["pending_approvals"][0]["call_id"]
        path = f"/runs/{run['id']}/approvals"
        return await self.read(
            await self.ws.post(path, call_id=call_id, decision=decision, **fields)
        )

    async def events(self, run: Json) -> list[Json]:
        """Return the first page of the events of `run`."""
        events: list[Json] = (await self.ws.get(f"/runs/{run['id']}/events"))["data"]
        return events

    async def _create_organization(self) -> None:
        credentials = await organizations.initialize_organization(self.services, "sandbox")
        self.scope = Scope(credentials["organization_id"], "sandbox", credentials["workspace_id"])
        self.org = Api(
            self.http, f"/v1/organizations/{credentials['organization_id']}", credentials["api_key"]
        )
        self.ws = Api(
            self.http, f"/v1/workspaces/{credentials['workspace_id']}", credentials["api_key"]
        )

    async def _run_node(self, task_status: trio.TaskStatus[main.Node]) -> None:
        with self._cancel_scope:
            async with (
                main.open_node(self.settings, self.parts) as node,
                trio.open_nursery() as self._node_nursery,
            ):
                task_status.started(node)
                await trio.sleep_forever()
        self._stopped.set()

    async def _call_app(self, scope: Any, receive: Any, send: Any) -> None:
        # A task has its own context variables, which concurrent pytest-trio fixtures would share.
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.node.app, scope, receive, send)
