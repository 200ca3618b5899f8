"""Erasure of workspaces, contacts and runs."""

import sqlite3
from pathlib import Path

import pytest
import trio

from tests.support.flows import build_input_node, build_linear_flow, publish_flow
from tests.support.receiver import FakeWebhookReceiver
from tests.support.rows import (
    count_rows,
    count_workspace_rows,
    export_workspace,
    find_tables_containing,
    find_text,
)
from zupflow.adapters.sql.engine.migrate import load_migrations
from zupflow.adapters.sql.maintenance import erasure
from zupflow.adapters.sql.maintenance.retention import (
    build_retention_tasks,
    build_workspace_cleanup_tasks,
)
from zupflow.core.maintenance import Retention
from zupflow.core.scope import Scope
from zupflow.testing import Chat, Harness, call
from zupflow.testing.harness import Api, ApiError


def refund(order):
    return "refunded"


@pytest.fixture
async def zf(clock):
    async with Harness.start(outbound=FakeWebhookReceiver()) as harness:
        yield harness


async def test_deleted_workspace_is_inaccessible_immediately_and_then_erased(zf):
    agent, other = await zf.agent(await zf.app(refund, level="approve")), await zf.workspace()
    await zf.org.post("/webhooks", url="https://a.example", events=["workspace.deleted"])
    await zf.ws.post("/agents", name="Own", instructions="Hi", model_id=agent["model_id"])
    await other.post(f"/agents/{agent['id']}/runs", input="Kept")
    for _ in range(60):
        await zf.run(agent, session_id="s")
    zf.model.script(call("refund", order=1))
    assert (await zf.run(agent))["status"] == "waiting_for_approval"
    await export_workspace(zf)
    created = await zf.org.post(
        "/api-keys", name="k", role="admin", workspace_id=zf.scope.workspace_id
    )
    confined, other_id = Api(zf.http, zf.ws.path, created["secret"]), other.path.rpartition("/")[2]
    with pytest.raises(ApiError, match="403"):
        await confined.delete()
    other_row_counts = await count_workspace_rows(zf, other_id)

    await zf.ws.delete()

    for api, status in ((zf.ws, "404"), (confined, "401")):
        with pytest.raises(ApiError, match=status):
            await api.get()
    await zf.restart()
    await zf.advance(zf.settings.lease_seconds + 1)
    assert set(await count_workspace_rows(zf, zf.scope.workspace_id)) == {"audit", "token_usage"}
    assert await count_workspace_rows(zf, other_id) == other_row_counts
    assert not list(Path(zf.settings.objects_dir).rglob("*.zip"))
    [entry] = (await zf.org.get("/audit", action="workspace.deleted"))["data"]
    assert entry["target"] == zf.scope.workspace_id
    assert await count_rows(zf, "webhook_deliveries") == 1


async def test_deleting_a_workspace_stops_its_calls_and_chats(zf):
    stopped = trio.Event()

    async def block_forever():
        try:
            await trio.sleep_forever()
        finally:
            stopped.set()

    zf.model.script(call("block_forever"))
    agent = await zf.agent(await zf.app(block_forever))
    await zf.run(agent)
    credentials = {"bot_token": "xoxb-1", "signing_secret": "signing"}
    connection = await zf.ws.post("/connections", provider="slack", credentials=credentials)
    fake = zf.channels["slack"]

    async def deliver():
        request = fake.request(fake.message("Hi"), "signing")
        return (await zf.http.post(connection["webhook_url"], **request)).status_code

    assert await deliver() == 200
    await zf.ws.delete()
    assert await deliver() == 404
    await zf.settle()
    assert stopped.is_set()
    assert set(await count_workspace_rows(zf, zf.scope.workspace_id)) == {"audit", "token_usage"}


async def post_idempotently(api, path, **body):
    reply = await api.request("POST", path, json=body, headers={"Idempotency-Key": path})
    return reply.raise_for_status().json()


@pytest.mark.both_databases
async def test_no_table_or_file_keeps_text_of_a_deleted_contact(zf):
    await zf.org.post("/webhooks", url="http://127.0.0.1/", events=["*"])
    zf.model.script(call("refund", order="Zebedee"), "Done, Zebedee.")
    chat = await Chat.connect(zf, await zf.agent(await zf.app(refund, level="approve")))
    await chat.say("I am Zebedee")
    [run] = (await zf.ws.get("/runs"))["data"]
    decision = {"call_id": run["pending_approvals"][0]["call_id"], "decision": "approved"}
    await post_idempotently(zf.ws, f"/runs/{run['id']}/approvals", **decision, reason="For Zebedee")
    await zf.settle()
    flow = await publish_flow(
        zf.ws, build_linear_flow(build_input_node("name", "{{ flow.who }}?")), "ask"
    )
    flow_id = flow.get("flow_id") or flow["id"]
    contact_fields = {"contact_id": chat.contact_id(), "variables": {"who": "Zebedee"}}
    await post_idempotently(zf.ws, f"/flows/{flow_id}/sessions", **contact_fields)
    await post_idempotently(
        zf.ws, "/schedules", cron="0 0 1 1 *", flow_id=flow_id, **contact_fields
    )
    await zf.ws.patch(f"/contacts/{chat.contact_id()}", tags=["zebedee"])
    await zf.advance(5)
    expected_tables = {
        "idempotency",
        "schedules",
        "webhook_deliveries",
        "messages",
        "runs",
        "contacts",
    }
    assert expected_tables <= await find_text(zf, "zebedee")
    await zf.ws.delete(f"/contacts/{chat.contact_id()}")
    await zf.advance(5)
    assert await find_text(zf, "zebedee") == set()


@pytest.mark.parametrize("erase", [erasure.erase_runs, erasure.erase_transcripts])
async def test_idempotency_key_neither_keeps_an_erased_runs_text_nor_restarts_it(zf, erase):
    path = f"/agents/{(await zf.agent())['id']}/runs"
    body = {"input": "I am Zebedee", "context": {"name": "Zebedee"}}
    run = await zf.read(await post_idempotently(zf.ws, path, **body))
    await post_idempotently(zf.ws, f"/runs/{run['id']}/cancel")
    await zf.node.database.write(lambda tx: erase(tx, zf.scope, [run["id"]]), None)
    assert await find_tables_containing(zf, "zebedee") == set()

    replayed = await zf.ws.request("POST", path, json=body, headers={"Idempotency-Key": path})
    await zf.settle()
    assert "Zebedee" not in replayed.text and len(zf.model.turns) == 1
    if erase is erasure.erase_runs:
        assert (replayed.status_code, replayed.json()["error"]["code"]) == (409, "result_erased")
    else:
        assert replayed.json()["id"] == run["id"]


async def test_idempotency_key_does_not_restart_a_flow_for_a_recreated_contact(zf):
    chat, flow = (
        await Chat.connect(zf),
        await publish_flow(zf.ws, build_linear_flow(build_input_node("name", "Who?"))),
    )
    path, contact_fields = f"/flows/{flow['id']}/sessions", {"contact_id": chat.contact_id()}
    await chat.say("Hi")
    await post_idempotently(zf.ws, path, **contact_fields)
    await zf.settle()
    await zf.ws.delete(f"/contacts/{chat.contact_id()}")
    await chat.say("Hi again")
    replayed = await zf.ws.request(
        "POST", path, json=contact_fields, headers={"Idempotency-Key": path}
    )
    await zf.settle()
    assert (replayed.status_code, chat.fake.texts()) == (409, ["Who?"])


async def test_no_table_or_file_keeps_the_name_of_a_deleted_workspace(zf):
    await zf.org.post("/webhooks", url="http://127.0.0.1/", events=["*"])
    created = await post_idempotently(zf.org, "/workspaces", name="Zebedee Ltd")
    assert "idempotency" in await find_text(zf, "zebedee")
    await Api(zf.http, f"/v1/workspaces/{created['id']}", zf.org.key).delete()
    await zf.advance(121)
    assert await find_text(zf, "zebedee") == set()


async def test_deleting_a_workspace_stops_polling_for_its_bots(zf, monkeypatch):
    polling = []

    async def poll(*_):
        polling.append(True)
        try:
            await trio.sleep_forever()
        finally:
            polling.pop()

    monkeypatch.setattr(zf.channels["telegram"], "poll", poll)
    await Chat.connect(zf, await zf.agent(), provider="telegram")
    assert polling
    await zf.ws.delete()
    await zf.advance(121)
    assert not polling


@pytest.mark.both_databases
async def test_rows_written_after_workspace_deletion_are_erased(zf):
    insert_sql = "INSERT INTO revisions VALUES (?, ?, ?, 9)"
    await zf.ws.delete()
    await zf.settle()
    await zf.node.database.write(lambda tx: tx.execute(insert_sql, zf.scope.row), None)
    await zf.advance(121)
    assert (await count_rows(zf, "revisions"), await count_rows(zf, "jobs")) == (0, 0)


async def test_erasing_an_unfinished_run_starts_the_next_run_of_its_session(zf):
    zf.model.script(call("refund", order=1))
    agent = await zf.agent(await zf.app(refund, level="approve"))
    first, second = await zf.run(agent, session_id="s"), await zf.run(agent, session_id="s")
    zf.model.script("Next.")
    await zf.node.database.write(lambda tx: erasure.erase_runs(tx, zf.scope, [first["id"]]), None)
    assert (await zf.read(second))["output"] == "Next."
    assert await count_rows(zf, "run_events", "run_id = ?", first["id"]) == 0


def test_every_cleanup_task_selects_rows_through_an_index():
    connection = sqlite3.connect(":memory:")
    for migration in load_migrations():
        connection.executescript(migration.script)

    def explain_tasks(tasks):
        for task in tasks:
            for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {task.select}", task.params):
                yield step

    retention = Retention(runs=1, transcripts=1, audit=1, deliveries=1)
    erasure_steps = explain_tasks(build_workspace_cleanup_tasks(Scope("org", "sandbox", "ws")))
    assert [step for step in erasure_steps if "workspace_id=?" not in step] == []
    retention_steps = explain_tasks(build_retention_tasks(retention, 1e9))
    assert [s for s in retention_steps if s.startswith("SCAN") and "organizations" not in s] == []
    connection.close()
