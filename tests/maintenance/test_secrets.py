"""A real server receives and uses every kind of secret. None may be stored or emitted in clear."""

import base64
import json
import os
import re
from contextlib import AsyncExitStack
from itertools import count
from types import SimpleNamespace

import httpx
import pytest
import trio
from quart import request
from quart_trio import QuartTrio

from tests.support.flows import build_linear_flow, build_message_node, build_node
from tests.support.loopback import serve_app
from tests.support.provider_formats import ModelOutput
from tests.support.providers import KEY, MODEL, serve_provider
from tests.support.rows import read_export_archive
from tests.support.slack import FakeSlackApi
from tests.support.telegram import FakeTelegramApi
from zupflow.testing import ApiError
from zupflow.testing.process import serve_process
from zupflow.toolserver import ToolServer

CANARY = "canary-7f3a9c51e2d84b60"  # not a secret: finding it shows that the search works


def list_encodings(secret):
    """Return `secret` as text, in hex, and in base64 at each of the three offsets."""
    data = secret.encode()
    shifted = [base64.b64encode(b"\0" * shift + data)[4:-4] for shift in range(3)]
    return [data, data.hex().encode(), *shifted]


class Scenario:
    def __init__(self, server, peers, secrets):
        self.server, self.peers, self.secrets = server, peers, secrets
        self.org, self.ws = server.org, server.ws
        self.responses, self._keys = [], count()

    def register_secret(self, name, secret=None):
        self.secrets[name] = secret or f"planted-{os.urandom(12).hex()}"
        return self.secrets[name]

    async def post(self, api, path, **body):
        """Post twice with one Idempotency-Key, since only the first response may show a secret."""
        options = {"json": body, "headers": {"Idempotency-Key": str(next(self._keys))}}
        first = await api.request("POST", path, **options)
        self.responses.append((await api.request("POST", path, **options)).text)
        if not first.is_success:
            raise ApiError(first)
        return first.json()

    async def wait_for_event(self, kind):
        async for body in self.peers.deliveries:
            if json.loads(body)["type"] == kind:
                return json.loads(body)["data"]
        return None

    async def use_keys_and_webhooks(self):
        self.register_secret("first API key", self.org.key)
        key = await self.post(self.org, "/api-keys", name="Second", role="viewer")
        self.register_secret("second API key", key["secret"])
        link = httpx.URL((await self.server.run_command("login")).strip())
        self.register_secret("sign-in link", link.params["token"])
        hook = await self.post(self.org, "/webhooks", url=f"{self.peers.url}/hook", events=["*"])
        self.register_secret("webhook secret", hook["secret"])
        rotated = await self.post(self.org, f"/webhooks/{hook['id']}/rotate-secret")
        self.register_secret("rotated webhook secret", rotated["secret"])
        self.hook = hook["id"]

    async def use_agents_and_tools(self):
        fields = {"provider": "openai_compatible", "base_url": self.peers.provider.url}
        with pytest.raises(ApiError, match="Unknown field"):
            await self.post(
                self.org, "/model-connections", **fields, apikey=self.register_secret("mistyped")
            )
        wrong = await self.post(
            self.org, "/model-connections", **fields, api_key=self.register_secret("wrong")
        )
        with pytest.raises(ApiError, match="key_refused") as error_info:  # The provider quotes it.
            await self.org.get(f"/model-connections/{wrong['id']}/models")
        self.responses.append(str(error_info.value))
        key = self.register_secret("model key", KEY)
        connection = await self.post(self.org, "/model-connections", **fields, api_key=key)
        model = await self.post(self.org, "/models", connection_id=connection["id"], name=MODEL)
        self.agent = await self.post(
            self.org, "/agents", name="A", instructions="Help.", model_id=model["id"]
        )
        url = f"{self.peers.tools_url}/mcp"
        app = await self.post(self.org, "/apps", key="shop", name="S", mcp_url=url, auth="token")
        stale = self.register_secret("stale token")
        installation = await self.post(self.ws, "/installations", app_id=app["id"], token=stale)
        await self.wait_for_event("installation.reconnect_required")
        token = self.register_secret("tool token", self.peers.tools.token)
        await self.ws.patch(f"/installations/{installation['id']}", token=token)
        await self.wait_for_event("installation.active")
        await self.org.patch(f"/apps/{app['id']}/tool-levels", levels={"echo_token": "allow"})
        grants, runs = (f"/agents/{self.agent['id']}/{part}" for part in ("grants", "runs"))
        await self.post(self.org, grants, app_id=app["id"], tools=["echo_token"])
        self.peers.provider.script(ModelOutput(calls=[("echo_token", {})]), "Done.")
        await self.post(self.ws, runs, input=CANARY)
        assert (await self.wait_for_event("run.completed"))["output"] == "Done."
        assert "My token is" in self.peers.provider.requests[-1]["messages"][-1]["content"]

    async def connect_by_oauth(self):
        """The first access token is refused, so the refresh token is used and replaced."""
        peers = self.peers
        url = f"{peers.oauth_tools_url}/mcp"
        app = await self.post(self.org, "/apps", key="crm", name="C", mcp_url=url, auth="oauth2")
        await self.org.put(
            f"/apps/{app['id']}/oauth-client",
            client_id="zupflow",
            client_secret=self.register_secret("client secret"),
            authorization_url=f"{peers.url}/authorize",
            token_url=f"{peers.url}/token",
        )
        access = (
            self.register_secret("first access token"),
            self.register_secret("access", peers.oauth_tools.token),
        )
        peers.tokens += [
            {
                "access_token": token,
                "refresh_token": self.register_secret(f"refresh token {number}"),
            }
            for number, token in enumerate(access)
        ]
        link = httpx.URL((await self.post(self.ws, "/connect-links", app_id=app["id"]))["url"])
        self.register_secret("connect link", link.path.rpartition("/")[2])
        page = await self.server.http.get(link.path)
        browser = {"Cookie": page.headers["set-cookie"].partition(";")[0]}
        form = {"proof": re.search(r'name="proof" value="(\w+)"', page.text)[1]}
        redirect = await self.server.http.post(link.path, data=form, headers=browser)
        authorization_params = httpx.URL(redirect.headers["refresh"].partition("url=")[2]).params
        callback_params = {
            "state": self.register_secret("state", authorization_params["state"]),
            "code": self.register_secret("code"),
        }
        callback = httpx.URL(authorization_params["redirect_uri"]).path
        await self.server.http.get(callback, params=callback_params, headers=browser)
        assert (await self.wait_for_event("installation.active"))["app_id"] == app["id"]
        assert [grant["grant_type"] for grant in peers.grants] == [
            "authorization_code",
            "refresh_token",
        ]
        self.register_secret("code verifier", peers.grants[0]["code_verifier"])

    async def use_chats_and_flows(self):
        slack, telegram = self.peers.slack, self.peers.telegram
        call = build_node(
            "call", "http", url=f"{self.peers.url}/echo", credential="crm", variable="got"
        )
        flow = await self.post(
            self.ws,
            "/flows",
            key="main",
            definition=build_linear_flow(build_message_node("a", "A")),
        )
        path, secret = f"/flows/{flow['id']}", self.register_secret("flow credential")
        await self.ws.put(f"{path}/credentials/crm", secret=secret, origin=self.peers.url)
        await self.ws.patch(
            path, definition=build_linear_flow(call, build_message_node("tell", "{{ flow.got }}"))
        )
        await self.post(self.ws, f"{path}/publish")
        for service, serves in (
            (slack, {"agent_ids": [self.agent["id"]]}),
            (telegram, {"default_flow_id": flow["id"]}),
        ):
            for name, value in service.credentials.items():
                self.register_secret(f"{service.name} {name}", value)
            fields = {"provider": service.name, "credentials": service.credentials, **serves}
            created = await self.post(self.ws, "/connections", **fields)
            if service is telegram:
                await telegram.until(lambda: telegram.webhook)
                self.register_secret("telegram webhook secret", telegram.webhook["secret_token"])
            url = self.server.url + httpx.URL(created["webhook_url"]).path
            await service.deliver(service.message(CANARY), url)
            await service.until(lambda service=service: service.posts)
        assert "You sent Bearer" in telegram.texts()[0]
        refresh_token = self.register_secret(
            "slack configuration token", slack.issue_configuration_token()
        )
        await self.post(self.ws, "/channel-teams", refresh_token=refresh_token)
        for number, issued in enumerate([*slack._expiry, *slack._refresh_tokens]):
            self.register_secret(f"token {number} from slack", issued)

    async def export_workspace(self):
        created = await self.post(self.ws, "/exports")
        await self.wait_for_event("export.completed")
        return read_export_archive(
            (await self.ws.request("GET", f"/exports/{created['id']}/download")).content
        )

    async def read_all_routes(self):
        """Return the body of each GET route that needs no record id, and of some nested lists."""
        paths = (await self.server.http.get("/openapi.json")).json()["paths"]
        path_params = self.server.credentials | {"webhook_id": self.hook}
        readable = [
            path.format(**path_params)
            for path, methods in paths.items()
            if "get" in methods and set(re.findall(r"{(\w+)}", path)) <= set(path_params)
        ]
        for kind, part in (
            ("runs", "events"),
            ("flow-sessions", "steps"),
            ("conversations", "messages"),
        ):
            records = (await self.ws.get(f"/{kind}"))["data"]
            readable += [f"{self.ws.path}/{kind}/{record['id']}/{part}" for record in records]
        headers = {"Authorization": f"Bearer {self.org.key}"}
        return [(await self.server.http.get(path, headers=headers)).text for path in readable]


async def start_fake_services(stack):
    """Start every external service. The tool and the flow's endpoint echo their credentials."""
    backend, (send, deliveries) = QuartTrio("backend"), trio.open_memory_channel(1000)
    peers = SimpleNamespace(deliveries=deliveries, delivered=[], tokens=[], grants=[])

    @backend.post("/hook")
    async def hook():
        peers.delivered.append(await request.get_data(as_text=True))
        send.send_nowait(peers.delivered[-1])
        return ""

    @backend.get("/echo")
    async def echo():
        return f"You sent {request.headers['authorization']}"

    @backend.post("/token")
    async def token():
        peers.grants.append(dict(await request.form))
        return {"token_type": "Bearer", "expires_in": 3600, **peers.tokens.pop(0)}

    async def echo_token() -> str:
        return f"My token is {peers.tools.token}"

    peers.tools, peers.oauth_tools = ToolServer([echo_token]), ToolServer([echo_token])
    peers.oauth_tools_url = await stack.enter_async_context(serve_app(peers.oauth_tools.app))
    peers.url = await stack.enter_async_context(serve_app(backend))
    peers.tools_url = await stack.enter_async_context(serve_app(peers.tools.app))
    peers.provider = await stack.enter_async_context(serve_provider())
    peers.slack = await stack.enter_async_context(FakeSlackApi.serve())
    peers.telegram = await stack.enter_async_context(FakeTelegramApi.serve())
    return peers


@pytest.mark.sqlite
async def test_no_secret_is_stored_or_emitted_in_a_full_scenario(tmp_path):
    secrets = {name: base64.b64encode(os.urandom(32)).decode() for name in ("master", "metrics")}
    async with AsyncExitStack() as stack:
        peers = await start_fake_services(stack)
        process = serve_process(
            tmp_path,
            secret_key=secrets["master"],
            metrics_token=secrets["metrics"],
            log_level="debug",
            public_url="https://zupflow.example",
            slack_api_url=peers.slack.url,
            telegram_api_url=peers.telegram.url,
        )
        server = await stack.enter_async_context(process)
        scenario = Scenario(server, peers, secrets)
        with trio.fail_after(240):
            await scenario.use_keys_and_webhooks()
            await scenario.use_agents_and_tools()
            await scenario.connect_by_oauth()
            await scenario.use_chats_and_flows()
            texts = {
                "export": await scenario.export_workspace(),
                "API": await scenario.read_all_routes() + scenario.responses,
                "webhooks": peers.delivered,
                "prompts": peers.provider.requests,
            }
        texts["logs"] = [server.logs, await server.run_command("backup", str(tmp_path / "backup"))]
        texts["chats"] = peers.slack.texts() + peers.telegram.texts()
        await server.kill()  # This preserves the write-ahead log.

    locations = {name: json.dumps(value).encode() for name, value in texts.items()}
    locations |= {path.name: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def find_locations(secret):
        return {
            name
            for name, data in locations.items()
            if any(s in data for s in list_encodings(secret))
        }

    assert find_locations(CANARY) >= {
        "zupflow.db-wal",
        "backup",
        "export",
        "API",
        "webhooks",
        "prompts",
    }
    assert "logs" not in find_locations(CANARY)
    assert {
        name: find_locations(secret) for name, secret in secrets.items() if find_locations(secret)
    } == {}
    assert [line for line in server.logs if line.get("level") == "error"] == []
