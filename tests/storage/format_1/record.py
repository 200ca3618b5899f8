"""The script that wrote the files in this directory. It runs only in a checkout of c026a24:

    PYTHONPATH=. .venv/bin/python record.py OUTPUT_DIRECTORY

For each database it writes a SQL dump of a node that was killed with unfinished work, and a JSON
file with the credentials and the API's responses. The files are never regenerated or edited.
"""

import base64
import json
import random
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import trio
from trio.testing import MockClock

from tests.access.world import furnish
from tests.support import connect, web_chat
from tests.support.flows import ask, chain, node, published, say
from tests.support.identity import member
from tests.support.postgres import SECRET_KEY, Cluster, find_programs
from tests.support.receiver import Receiver
from tests.support.runs import look_up, refund
from zupflow import main
from zupflow.adapters.sql import catalog
from zupflow.core.channels import ChannelError
from zupflow.core.turns import UserMessage
from zupflow.testing import Chat, Harness, call

WEBHOOK_URL = "https://hooks.example/pending"
FLOW_ORIGIN = "https://crm.example"


class Network(connect.Provider):
    """An OAuth provider and webhook endpoints. Requests to `FLOW_ORIGIN` never return."""

    def __init__(self):
        super().__init__()
        self.receiver = Receiver()
        self.receiver.answers[WEBHOOK_URL] = 503

    async def send(self, request):
        if request.url.startswith(FLOW_ORIGIN):
            await trio.sleep_forever()
        return await super().send(request)

    def stream(self, request):
        return self.receiver.stream(request)


async def charge(order):
    await trio.sleep_forever()


async def complete_turn(turn):
    last = turn.messages[-1]
    if not isinstance(last, UserMessage):
        return "Done."
    if last.text == "hang":
        await trio.sleep_forever()
    if last.text in ("look_up", "refund", "charge"):
        return call(last.text, order=1042)
    return f"You said: {last.text}"


async def create_runs(zf):
    app = await zf.app(look_up, refund, charge, key="orders", auth="none")
    rules = [{"tool": "look_up", "when": "order > 5000", "level": "deny", "reason": "Too new"}]
    path = f"/apps/{app['id']}/tool-levels"
    await zf.org.patch(path, levels={"refund": "approve"}, repeatable=["look_up"], rules=rules)
    agent = await zf.agent(app, name="Orders")
    await zf.org.patch(f"/agents/{agent['id']}", instructions="Be brief. Grüße, 你好.")
    await zf.run(agent, "I am Ada", session_id="ada", user="ada", context={"plan": "gold"})
    await zf.run(agent, "look_up", session_id="ada", user="ada")
    await zf.decide(await zf.run(agent, "refund"), "denied")
    await zf.ws.post(f"/runs/{(await zf.run(agent, 'refund'))['id']}/cancel")
    request = {"json": {"input": "Once"}, "headers": {"Idempotency-Key": "once"}}
    idempotent = await zf.ws.request("POST", f"/agents/{agent['id']}/runs", **request)
    await zf.ws.post("/schedules", cron="0 9 * * *", agent_id=agent["id"], input="Daily")
    return agent, {
        "agent": agent["id"],
        "idempotent_run": idempotent.json()["id"],
        "run_awaiting_approval": (await zf.run(agent, "refund"))["id"],
        "run_in_call": (await zf.run(agent, "charge"))["id"],
        "run_in_turn": (await zf.run(agent, "hang"))["id"],
    }


async def create_chats(zf, agent):
    question = chain(ask("name", "Name?"), ask("city", "City?"), say("end", "{{ flow.name }}!"))
    definitions = {
        "question": question,
        "delay": chain(node("wait", "delay", duration="2h"), say("end", "Reminder")),
        "handoff": chain(node("operator", "handoff", queue="billing"), say("end", "Back")),
        "http": chain(
            node("get", "http", url=f"{FLOW_ORIGIN}/a", credential="crm", variable="reply"),
            say("end", "Status {{ flow.reply.status }}"),
        ),
        "post": chain(node("post", "http", url=f"{FLOW_ORIGIN}/b", json={"a": 1}, retries=0)),
    }
    chats = {}
    for key, definition in definitions.items():
        flow = await published(zf.ws, definition, key)
        credential = {"secret": "flow-credential-1", "origin": FLOW_ORIGIN}
        await zf.ws.put(f"/flows/{flow['id']}/credentials/crm", **credential)
        chats[key] = await Chat.connect(zf, default_flow_id=flow["id"])
        await chats[key].say("Hello", key)
    await chats["question"].say("Ada", "question")
    contact_path = f"/contacts/{chats['question'].contact_id('question')}"
    await zf.ws.patch(contact_path, tags=["vip"], attributes={"plan": "gold"})
    chats["reply"] = await Chat.connect(zf, agent, provider="telegram")
    chats["reply"].fake.fail(ChannelError("rate_limited", retry_after=600))
    await chats["reply"].say("Pending", "reply")
    website = await web_chat.connect(zf, agent, allow_anonymous=True)
    await (await web_chat.Visitor.anonymous(zf, website)).say("From the web")
    return {key: {"id": chat.id, "token": chat.token} for key, chat in chats.items()}


async def create_oauth_installation(zf, network):
    """Leaves a token renewal in flight."""
    await zf.org.put("/connect", return_urls=["https://product.example/done"])
    zf.tools.add("signed_in", look_up)
    fields = {"name": "Shop", "mcp_url": "https://shop.example/mcp", "auth": "mcp_oauth"}
    app = await zf.org.post("/apps", key="signed_in", **fields)
    await connect.Customer(zf).consent(await connect.link_for(zf, app), network)
    await zf.advance(700)
    network.seconds = 3600
    [installation] = (await zf.ws.get("/installations"))["data"]
    await zf.ws.post(f"/installations/{installation['id']}/discover")
    await zf.settle()


async def create_token_installation(zf):
    zf.tools.add("crm", look_up)
    fields = {"name": "CRM", "mcp_url": "https://crm.example/mcp", "auth": "token"}
    app = await zf.org.post("/apps", key="crm", **fields)
    return (await zf.ws.post("/installations", app_id=app["id"], token="installation-token"))["id"]


async def create_paused_workspace(zf, agent):
    first, first_scope = zf.ws, zf.scope
    zf.ws = await zf.workspace("Paused", external_id="customer-2")
    workspace_id = zf.ws.path.rpartition("/")[2]
    zf.scope = first_scope.workspace(workspace_id)
    chat = await Chat.connect(zf, agent)
    await zf.ws.post("/pause")
    await chat.say("In the inbox", "inbox")
    queued_run = await zf.run(agent, "Queued")
    zf.ws, zf.scope = first, first_scope
    return {"paused_workspace": workspace_id, "queued_run": queued_run["id"]}


async def populate(zf, network):
    zf.model.script(complete_turn)
    await zf.ws.put("/budget", tokens=5_000_000, period="month")
    await zf.ws.put("/limits", requests_per_second=5000, max_queued_runs=1000)
    await create_oauth_installation(zf, network)
    await furnish(zf)
    await zf.settle()
    webhook = await zf.org.post("/webhooks", url=WEBHOOK_URL, events=["run.cancelled"])
    agent, run_ids = await create_runs(zf)
    state = run_ids | await create_paused_workspace(zf, agent)
    return state | {
        "connections": await create_chats(zf, agent),
        "token_installation": await create_token_installation(zf),
        "webhook_secret": webhook["secret"],
        "session_token": (await member(zf, "admin")).key,
        "api_key": zf.org.key,
        "organization": zf.scope.organization_id,
        "workspace": zf.scope.workspace_id,
        "time": zf.services.clock.now(),
    }


async def expand_path(http, template, state):
    """Every path that fits `template`, with ids from the list route before each parameter."""
    paths = [""]
    for segment in template.split("/")[1:]:
        parameter = segment.strip("{}")
        if parameter == segment or parameter == "organization_id":
            value = segment if parameter == segment else state["organization"]
            paths = [f"{path}/{value}" for path in paths]
        elif parameter == "workspace_id":
            paths = [f"/v1/workspaces/{state['workspace']}"]
        else:
            paths = [
                f"{path}/{record.get('id') or record[parameter]}"
                for path in paths
                for record in (await http.get(path)).json().get("data", [])
            ]
    return paths


async def read_responses(http, state):
    responses = {}
    for template, methods in (await http.get("/openapi.json")).json()["paths"].items():
        if "x-role" in methods.get("get", {}) and not template.endswith("}/models/{model}"):
            for path in await expand_path(http, template, state):
                response = await http.get(path)
                if response.is_success and "json" in response.headers["content-type"]:
                    responses[path] = response.json()
    return responses


@asynccontextmanager
async def open_api(zf, api_key):
    async with main.open_node(zf.settings, zf.parts, "api") as api_node:
        transport = httpx.ASGITransport(api_node.app)
        headers = {"Authorization": f"Bearer {api_key}"}
        async with httpx.AsyncClient(
            transport=transport, base_url="http://z", headers=headers
        ) as c:
            yield api_node, c


async def record_state(database, objects_directory):
    random.seed(1)
    network = Network()
    settings = {"database": database, "secret_key": SECRET_KEY, "objects_dir": objects_directory}
    settings["public_url"] = "https://zupflow.example"
    async with Harness.start(settings, outbound=network) as zf:
        state = await populate(zf, network)
        await zf.kill()
        async with open_api(zf, state["api_key"]) as (api_node, http):
            for table in catalog.having("workspace_id"):
                sql = f"SELECT COUNT(*) FROM {table.name}"
                row_count = await api_node.database.read(lambda tx, sql=sql: tx.value(sql), None)
                assert row_count or (objects_directory and table.name == "object_parts"), sql
            return state | {"responses": await read_responses(http, state)}


def write_files(path, dump, state):
    path.with_suffix(".sql").write_text(dump)
    responses = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in state.pop("responses").items())
    header = json.dumps(state, indent=1).removesuffix("\n}")
    path.with_suffix(".json").write_text(
        header + ',\n "responses": {\n' + ",\n".join(responses) + "\n}}\n"
    )


def record_sqlite(output_directory):
    with tempfile.TemporaryDirectory() as directory:
        database, objects = Path(directory, "zupflow.db"), Path(directory, "objects")
        state = trio.run(record_state, str(database), str(objects), clock=MockClock())
        state["objects"] = {
            str(path.relative_to(objects)): base64.b64encode(path.read_bytes()).decode()
            for path in objects.rglob("*")
            if path.is_file()
        }
        dump = "\n".join(sqlite3.connect(database).iterdump()) + "\n"
    write_files(output_directory / "sqlite", dump, state)


def record_postgres(output_directory):
    with Cluster.running() as cluster, cluster.database(migrated=False) as url:
        state = trio.run(record_state, url, None, clock=MockClock())
        superuser_url = cluster.url(url.rpartition("/")[2], "postgres")
        command = [find_programs() / "pg_dump", "--inserts", "--no-owner", superuser_url]
        lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
    dump = "".join(line for line in lines if not line.startswith(("--", "\\", "\n")))
    write_files(output_directory / "postgres", dump, state)


if __name__ == "__main__":
    record_sqlite(Path(sys.argv[1]))
    record_postgres(Path(sys.argv[1]))
