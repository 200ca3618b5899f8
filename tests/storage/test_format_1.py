"""A database written by release c026a24 upgrades, reads back equal and resumes its work."""

import base64
import hashlib
import hmac
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import psycopg
import pytest

from tests.support.postgres import SECRET_KEY
from tests.support.receiver import FakeWebhookReceiver
from tests.support.rows import read_export_archive
from tests.support.runs import look_up, refund
from zupflow import main
from zupflow.core.records import PageQuery
from zupflow.core.scope import Scope
from zupflow.core.settings import Settings
from zupflow.ports.outbound import Response
from zupflow.tasks import open_background_nursery
from zupflow.testing import Api, Chat, Harness
from zupflow.testing.harness import TrioClock

FIXTURES = Path(__file__).with_name("format_1")
WEBHOOK_URL = "https://hooks.example/pending"


class RecordingOutbound(FakeWebhookReceiver):
    async def send(self, request):
        self.requests[request.url].append(request)
        return Response(200, {}, b"{}")


@pytest.fixture(params=["sqlite", "postgres"])
def release(request, tmp_path):
    """The recorded state, with `settings` for a database that was loaded from the dump."""
    state = json.loads((FIXTURES / f"{request.param}.json").read_text())
    dump = (FIXTURES / f"{request.param}.sql").read_text()
    options = {"secret_key": SECRET_KEY, "public_url": "https://zupflow.example"}
    options |= {"channel_provisioner": "scripted", "poll_seconds": 120}
    if request.param == "postgres":
        with request.getfixturevalue("cluster").database(migrated=False) as url:
            with psycopg.connect(url) as connection:
                connection.execute(dump)
            yield state | {"settings": Settings(database=url, **options)}
        return
    with closing(sqlite3.connect(tmp_path / "zupflow.db")) as connection:
        connection.executescript(dump)
    for name, content in state["objects"].items():
        path = tmp_path / "zupflow.db.objects" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(base64.b64decode(content))
    yield state | {"settings": Settings(database=str(tmp_path / "zupflow.db"), **options)}


@pytest.fixture
async def upgraded(release, clock):
    """A harness on the loaded database, eleven minutes after its recorded node was killed."""
    async with open_background_nursery() as nursery:
        parts = {"clock": TrioClock(release["time"]), "outbound": RecordingOutbound()}
        zf = Harness(nursery, release["settings"], parts)
        for app_key in ("shop", "own"):
            zf.tools.add(app_key, refund)
        zf.tools.add("orders", look_up, schema={"type": "object"})
        zf.tools.add("orders", refund, schema={"type": "object"})
        zf.tools.add("orders", look_up, name="charge", schema={"type": "object"})
        zf.scope = Scope(release["organization"], "sandbox", release["workspace"])
        zf.org = Api(zf.http, f"/v1/organizations/{release['organization']}", release["api_key"])
        zf.ws = Api(zf.http, f"/v1/workspaces/{release['workspace']}", release["api_key"])
        await zf.boot()
        await zf.advance(660)
        yield zf


def find_differences(expected, actual, path):
    """Yield each recorded value that is missing or changed. Added object keys are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            yield from find_differences(value, actual.get(key, "<missing>"), f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, value in enumerate(expected):
            yield from find_differences(value, actual[index], f"{path}[{index}]")
    elif expected != actual:
        yield path, expected, actual


async def open_chat(zf, release, key):
    recorded = release["connections"][key]
    return Chat(zf, await zf.ws.get(f"/connections/{recorded['id']}"), recorded["token"])


async def test_every_record_reads_back_equal(release, clock):
    parts = main.Parts(
        clock=TrioClock(release["time"]), inline=True, catalog=main.ScriptedProviderCatalog()
    )
    differences = []
    async with main.open_node(release["settings"], parts, "api") as node:
        http = httpx.AsyncClient(transport=httpx.ASGITransport(node.app), base_url="http://z")
        api = Api(http, "", release["api_key"])
        for path, expected in release["responses"].items():
            differences += find_differences(expected, await api.get(path), path)
    assert len(release["responses"]) > 200
    assert differences == []


async def test_unfinished_runs_continue_and_repeat_no_call(release, upgraded):
    zf = upgraded
    assert (await zf.read({"id": release["run_in_turn"]}))["output"] == "You said: hang"
    interrupted = await zf.events({"id": release["run_in_call"]})
    assert "tool_call.unknown" in [event["type"] for event in interrupted]
    assert interrupted[-1]["type"] == "run.completed"
    assert zf.tools.calls == []

    waiting = await zf.read({"id": release["run_awaiting_approval"]})
    assert (await zf.decide(waiting))["status"] == "completed"
    assert [(use.tool, use.arguments) for use in zf.tools.calls] == [("refund", {"order": 1042})]

    await zf.run({"id": release["agent"]}, "My name?", session_id="ada", user="ada")
    assert zf.model.turns[-1].messages[0].text == "I am Ada"
    request = {"json": {"input": "Once"}, "headers": {"Idempotency-Key": "once"}}
    repeated = await zf.ws.request("POST", f"/agents/{release['agent']}/runs", **request)
    assert repeated.json()["id"] == release["idempotent_run"]

    paused = Api(zf.http, f"/v1/workspaces/{release['paused_workspace']}", release["api_key"])
    assert (await paused.get(f"/runs/{release['queued_run']}"))["status"] == "queued"
    await paused.post("/resume")
    await zf.advance(30)
    assert (await paused.get(f"/runs/{release['queued_run']}"))["output"] == "You said: Queued"
    assert zf.channels["slack"].texts("Dinbox") == ["You said: In the inbox"]


async def test_unfinished_chats_and_flows_continue(release, upgraded):
    zf, slack = upgraded, upgraded.channels["slack"]
    [reply] = zf.channels["telegram"].posts
    assert (reply.text, reply.token) == (
        "You said: Pending",
        release["connections"]["reply"]["token"],
    )

    assert slack.texts("Dhttp") == ["Status 200"]
    [request] = zf.parts.outbound.requests["https://crm.example/a"]
    assert request.credential.secret == "flow-credential-1"
    assert not zf.parts.outbound.requests["https://crm.example/b"], "An in-flight POST was resent."

    chat = await open_chat(zf, release, "question")
    assert await chat.say("Paris", "question", key="upgraded") == ["Ada!"]
    [handoff] = (await zf.ws.get("/flow-sessions", status="handed_off"))["data"]
    await zf.ws.post(f"/flow-sessions/{handoff['id']}/hand-back")
    await zf.advance(hours=2)
    assert (slack.texts("Dhandoff"), slack.texts("Ddelay")) == (["Back"], ["Reminder"])


async def test_secrets_deliveries_and_exports_remain_usable(release, upgraded):
    zf = upgraded
    [request] = zf.parts.outbound.requests[WEBHOOK_URL]
    signed = f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}.".encode()
    signing_key = base64.b64decode(release["webhook_secret"].removeprefix("whsec_"))
    digest = hmac.digest(signing_key, signed + request.body, hashlib.sha256)
    assert request.headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"

    check = {"name": release["token_installation"], "secret": "installation-token"}
    assert (await zf.ws.post("/checks/secret", **check))["ok"]
    assert (await Api(zf.http, zf.org.path, release["session_token"]).get("/members"))["data"]

    [export] = (await zf.ws.get("/exports"))["data"]
    download = await zf.ws.request("GET", f"/exports/{export['id']}/download")
    assert "Planted" in str(read_export_archive(download.content))


def execute_before_upgrade(release, script):
    database = release["settings"].database
    if database.startswith("postgres"):
        with psycopg.connect(database) as connection:
            connection.execute(f"SET zupflow.organization = '*'; {script}")
    else:
        with closing(sqlite3.connect(database)) as connection:
            connection.executescript(script)


async def test_the_upgrade_fixes_provisioned_connections_and_orphaned_deliveries(release, clock):
    provisioned_id = release["connections"]["question"]["id"]
    execute_before_upgrade(
        release,
        f"UPDATE channel_apps SET connection_id = '{provisioned_id}'; "
        "UPDATE webhook_deliveries SET subject_id = 'fs_removed'",
    )
    parts = main.Parts(clock=TrioClock(release["time"]), inline=True)
    scope = Scope(release["organization"], "sandbox", release["workspace"])
    async with main.open_node(release["settings"], parts, "api") as node:
        connections = (
            await node.services.stores.connections.list_connections(scope, PageQuery())
        ).data
        sql = "SELECT COUNT(*) FROM webhook_deliveries"
        assert await node.database.read(lambda tx: tx.fetch_value(sql), None) == 0
    assert [c.id for c in connections if not c.approvers_decide_shared] == [provisioned_id]


async def test_stored_conversations_are_listed_and_searchable_in_the_inbox(upgraded):
    workspace = upgraded.ws
    conversation_ids = [item["id"] for item in (await workspace.get("/conversations"))["data"]]
    assert [entry["id"] for entry in (await workspace.get("/inbox"))["data"]] == conversation_ids
    (match,) = (await workspace.get("/inbox", q="city ada"))["data"]
    assert match["preview"]["text"] in ("Ada", "City?")
    handoffs = (await workspace.get("/flow-sessions", status="handed_off"))["data"]
    waiting = (await workspace.get("/inbox", status="waiting"))["data"]
    assert handoffs
    assert {(item["conversation_id"], item["handoff"]["queue"]) for item in handoffs} <= {
        (entry["id"], entry["queue"]) for entry in waiting
    }
