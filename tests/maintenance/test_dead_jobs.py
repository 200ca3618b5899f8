"""A dead job is reported on its entity, in the audit log and as a webhook event."""

import pytest

from tests.support.flows import build_linear_flow, build_node, connect_flow_chat
from tests.support.receiver import FakeWebhookReceiver
from tests.support.rows import count_rows
from tests.support.runs import refund
from zupflow.testing import Chat, Harness
from zupflow_actors.runtime import supervisor
from zupflow_actors.runtime.job_context import DeadLetter, JobKind, Retry
from zupflow_actors.runtime.job_runner import JobRunner

EVENTS_URL = "https://events.example/"


@pytest.fixture
async def zf(clock):
    settings = {"public_url": "https://zupflow.example"}
    async with Harness.start(settings, outbound=FakeWebhookReceiver()) as harness:
        await harness.org.post("/webhooks", url=EVENTS_URL, events=["job.dead"])
        yield harness


@pytest.fixture
def failing_kinds(monkeypatch):
    """A set of job kinds. A job of such a kind is dead-lettered at its first attempt."""
    kinds, attempt = set(), JobRunner._attempt_job

    async def attempt_or_fail(self, kind, job_context):
        if kind.name in kinds:
            return DeadLetter("crashed")
        return await attempt(self, kind, job_context)

    monkeypatch.setattr(JobRunner, "_attempt_job", attempt_or_fail)
    return kinds


async def get_reported_job(zf, kind):
    await zf.settle()
    [job] = (await zf.org.get("/dead-jobs"))["data"]
    entry = (await zf.org.get("/audit", action="job.dead"))["data"][0]
    events = [body["data"] for body in zf.parts.outbound.bodies(EVENTS_URL)]
    assert (job["kind"], entry["target"]) == (kind, job["id"])
    assert events[-1:] == ([] if kind == "webhook" else [job])
    return job


async def requeue_job(zf, failing_kinds):
    job = await get_reported_job(zf, failing_kinds.pop())
    await zf.org.post(f"/dead-jobs/{job['id']}/requeue")
    await zf.advance(5)


async def test_dead_broadcast_is_paused_until_its_job_is_requeued(zf, failing_kinds):
    connection = await zf.ws.post("/connections", provider="web")
    failing_kinds.add("broadcast")
    broadcast = await zf.ws.post("/broadcasts", connection_id=connection["id"], text="News")
    await zf.settle()
    path = f"/broadcasts/{broadcast['id']}"
    assert "given up" in (await zf.ws.get(path))["error"]
    await requeue_job(zf, failing_kinds)
    assert (await zf.ws.get(path))["status"] == "completed"


async def test_kind_without_a_dead_letter_handler_cannot_be_registered(zf):
    with pytest.raises(ValueError, match="'novel' has no entry"):
        supervisor.Supervisor(zf.services, [JobKind("novel", lambda context: Retry("no"), 1)])


@pytest.mark.both_databases
@pytest.mark.parametrize("recovery", ["requeue", "enable"])
async def test_dead_schedule_is_disabled_until_recovered(zf, failing_kinds, recovery):
    fields = {"cron": "0 * * * *", "agent_id": (await zf.agent())["id"], "input": "Tick"}
    path = f"/schedules/{(await zf.ws.post('/schedules', **fields))['id']}"
    failing_kinds.add("schedule")
    await zf.advance(hours=1)
    schedule = await zf.ws.get(path)
    assert (schedule["enabled"], schedule["next_tick_at"]) == (False, None)
    assert "given up" in schedule["disabled_reason"]

    if recovery == "requeue":
        await requeue_job(zf, failing_kinds)
    else:
        failing_kinds.clear()
        await zf.ws.patch(path, enabled=True)
    await zf.advance(hours=1)
    schedule = await zf.ws.get(path)
    assert (schedule["enabled"], schedule["disabled_reason"]) == (True, None)
    assert schedule["last_tick"]["outcome"] == "started"


@pytest.mark.parametrize("kind", ["conversation", "connection", "listener"])
async def test_dead_chat_job_sets_its_entitys_error_and_loses_no_message(zf, failing_kinds, kind):
    failing_kinds |= {kind} & {"listener"}
    chat = await Chat.connect(zf, await zf.agent(), provider="telegram")
    if kind != "listener":
        await chat.say("One")
        await zf.advance(120)  # until its idle actors have exited
        failing_kinds.add(kind)
        await chat.say("Two")
    path = "/conversations" if kind == "conversation" else "/connections"
    assert "given up" in (await zf.ws.get(path))["data"][0]["error"]

    await requeue_job(zf, failing_kinds)
    [entity] = (await zf.ws.get(path))["data"]
    assert (entity["status"], entity["error"]) == ("active", None)
    assert chat.fake.texts() == ([] if kind == "listener" else ["You said: One", "You said: Two"])


@pytest.mark.parametrize("kind", ["discovery", "webhook", "channel_team", "channel_app"])
async def test_dead_job_sets_its_entitys_error_until_requeued(zf, failing_kinds, kind):
    failing_kinds.add(kind)
    api, path = zf.ws, "/installations"
    if kind == "discovery":
        await zf.app(refund)
    elif kind == "webhook":
        api, path = zf.org, "/webhooks"
        hook = await zf.org.post(path, url="https://a.example", events=["run.failed"])
        await zf.org.post(f"{path}/{hook['id']}/test")
    else:
        path = "/channel-teams"
        team = await zf.ws.post(path, refresh_token="xoxe-1-test")
        if kind == "channel_app":
            path = "/channel-apps"
            app = await zf.ws.post(path, team_id=team["id"], agent_id=(await zf.agent())["id"])
            await zf.ws.patch(f"{path}/{app['id']}", name="Renamed")
    await zf.settle()
    assert "given up" in (await api.get(path))["data"][0]["error"]

    await requeue_job(zf, failing_kinds)
    assert (await api.get(path))["data"][0]["error"] is None


async def test_flow_does_not_wait_for_a_dead_http_call(zf, failing_kinds):
    failing_kinds.add("flow_http")
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(build_node("call", "http", url="https://crm.example/"))
    )
    await chat.say("Hi")
    await get_reported_job(zf, "flow_http")
    [session] = (await zf.ws.get("/flow-sessions"))["data"]
    assert session["status"] == "failed" and "given up" in str(session["error"])


async def test_dead_execution_fails_its_session(zf, failing_kinds):
    failing_kinds.add("flow_execution")
    definition = build_linear_flow(build_node("done", "end"))
    flow = await zf.ws.post("/flows", key="main", definition=definition)
    await zf.ws.post(f"/flows/{flow['id']}/publish")
    await zf.ws.post(f"/flows/{flow['id']}/sessions")
    await get_reported_job(zf, "flow_execution")
    [session] = (await zf.ws.get("/flow-sessions"))["data"]
    assert session["status"] == "failed" and "given up" in str(session["error"])
    assert await count_rows(zf, "inbox") == 0


@pytest.mark.parametrize("kind", ["erasure", "chat_erasure"])
async def test_dead_erasure_job_is_audited_and_can_be_requeued(zf, failing_kinds, kind):
    chat = await Chat.connect(zf, await zf.agent())
    await chat.say("Hi")
    failing_kinds.add(kind)
    await zf.ws.delete("" if kind == "erasure" else f"/contacts/{chat.contact_id()}")
    await zf.settle()
    assert len((await zf.org.get("/audit", action="erasure.failed"))["data"]) == 1
    await requeue_job(zf, failing_kinds)
    assert await count_rows(zf, "messages") == 0


@pytest.mark.crashes
async def test_job_is_dead_lettered_even_if_its_record_cannot_be_decoded(zf):
    fields = {"cron": "0 * * * *", "agent_id": (await zf.agent())["id"], "input": "Tick"}
    await zf.ws.post("/schedules", **fields)
    await zf.node.database.write(lambda tx: tx.execute("UPDATE schedules SET body = '{}'"), None)
    await zf.advance(hours=3)
    await get_reported_job(zf, "schedule")
