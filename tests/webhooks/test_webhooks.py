import re
from datetime import UTC, datetime
from email.utils import formatdate
from pathlib import Path

import pytest
import standardwebhooks
import trio
from quart import request
from quart_trio import QuartTrio

import zupflow
from tests.support.flows import build_linear_flow, build_node, connect_flow_chat
from tests.support.loopback import LOOPBACK_ALLOWLIST, serve_app
from tests.support.receiver import FakeWebhookReceiver, WebhookResponse
from zupflow.core import jobs, webhooks
from zupflow.core.scope import SYSTEM
from zupflow.services.tenancy import organizations
from zupflow.testing import Harness, call
from zupflow.testing.harness import Api, ApiError, TrioClock

URL, OTHER = "https://a.example/hook", "https://b.example/hook"


@pytest.fixture
def receiver():
    return FakeWebhookReceiver()


@pytest.fixture
async def zf(clock, receiver):
    async with Harness.start(outbound=receiver) as harness:
        yield harness


async def create_webhook(zf, url=URL, events=("run.completed",)):
    created = await zf.org.post("/webhooks", url=url, events=events)
    return Api(zf.http, f"{zf.org.path}/webhooks/{created['id']}", zf.org.key), created["secret"]


async def list_deliveries(hook, **query):
    return (await hook.get("/deliveries", **query))["data"]


def is_signed_by(sent, secret):
    at = datetime.fromtimestamp(int(sent.headers["webhook-timestamp"]), UTC)
    expected = standardwebhooks.Webhook(secret).sign(
        sent.headers["webhook-id"], at, sent.body.decode()
    )
    return expected in sent.headers["webhook-signature"].split()


async def test_the_standardwebhooks_package_verifies_a_delivery_over_a_real_socket():
    endpoint, (send, received) = QuartTrio("endpoint"), trio.open_memory_channel(1)

    @endpoint.post("/hook")
    async def hook():
        await send.send((await request.get_data(), dict(request.headers)))
        return "", 204

    today = TrioClock(datetime.now(UTC).timestamp())
    async with (
        serve_app(endpoint) as url,
        Harness.start({"outbound_allow": LOOPBACK_ALLOWLIST}, clock=today) as zf,
    ):
        _, secret = await create_webhook(zf, f" {url}/hook\n")
        zf.model.script("Grüße 👋")
        run = await zf.run(await zf.agent())
        body, headers = await received.receive()

    event = standardwebhooks.Webhook(secret).verify(body, headers)
    assert (event["type"], event["workspace_id"]) == ("run.completed", zf.scope.workspace_id)
    assert (event["data"]["id"], event["data"]["output"]) == (run["id"], "Grüße 👋")
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(secret).verify(body + b" ", headers)


async def test_invalid_url_is_rejected(clock):
    async with Harness.start() as zf:
        with pytest.raises(ApiError) as raised:
            await create_webhook(zf, "not a url")
    assert "url" in raised.value.error["fields"]


async def test_webhook_receives_only_subscribed_events(zf, receiver):
    def refund(order):
        return "done"

    await create_webhook(zf, URL, ["approval.requested", "approval.requested"])
    await create_webhook(zf, OTHER, ["*", "run.completed"])
    zf.model.script(call("refund", order=1), "Done.")
    await zf.decide(await zf.run(await zf.agent(await zf.app(refund, level="approve"))))

    assert [body["data"]["tool"] for body in receiver.bodies(URL)] == ["refund"]
    kinds = [body["type"] for body in receiver.bodies(OTHER)]
    assert {"installation.created", "installation.active", "approval.resolved"} < set(kinds)
    assert kinds.count("run.completed") == 1


async def test_events_of_another_environment_are_not_sent(zf, receiver):
    await create_webhook(zf, events=["*"])
    await organizations.initialize_organization(zf.services, "production")
    await zf.advance(hours=2)
    assert receiver.bodies(URL) == []


async def test_unknown_event_error_lists_the_valid_events(zf):
    with pytest.raises(ApiError, match=r"no event `run\.done`.*run\.completed, run\.failed"):
        await create_webhook(zf, events=["run.done"])
    assert (await zf.org.get("/webhooks"))["data"] == []


def test_every_emitted_event_can_be_subscribed_to():
    source = "".join(path.read_text() for path in Path(zupflow.__file__).parent.rglob("*.py"))
    emitted = set(re.findall(r'\.enqueue_webhook_event\([^"()]*(?<!f)"(\w+\.[\w.]+)"', source))
    emitted |= set(re.findall(r'Announce\("([\w.]+)"', source))
    assert {"tool.changed", "handoff.ended"} <= emitted <= set(webhooks.EVENTS)


def test_every_event_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "guides/webhooks.md").read_text()
    assert [event for event in webhooks.EVENTS if f"`{event}`" not in page] == []


async def test_flow_and_handoff_events_are_delivered(zf, receiver):
    await create_webhook(zf, events=["flow.started", "handoff.requested", "flow.completed"])
    chat, flow = await connect_flow_chat(
        zf, build_linear_flow(build_node("person", "handoff", queue="billing"))
    )
    await chat.say("Help")
    started, requested = sorted(receiver.bodies(URL), key=lambda body: body["id"])
    assert (started["data"]["flow_id"], requested["data"]["queue"]) == (flow["id"], "billing")
    await zf.ws.post(f"/flow-sessions/{requested['data']['session_id']}/hand-back")
    await zf.settle()
    assert receiver.bodies(URL)[-1]["type"] == "flow.completed"


async def test_run_without_a_webhook_wakes_no_webhook_job(zf):
    notices = []
    with zf.services.bus.subscribe(SYSTEM, jobs.JOBS_TOPIC, notices.append):
        assert (await zf.run(await zf.agent()))["status"] == "completed"
    assert notices
    assert not any(b"webhook" in notice for notice in notices)


async def test_delivery_is_retried_across_a_restart_and_logged(zf, receiver):
    hook, secret = await create_webhook(zf)
    receiver.answers[URL] = "down"
    await zf.run(await zf.agent())
    await zf.restart()
    receiver.answers[URL] = 302
    await zf.advance(6)
    receiver.answers[URL] = 204
    await zf.advance(hours=1)

    [delivery] = await list_deliveries(hook, status="delivered")
    log = [(attempt["status_code"], attempt["error"]) for attempt in delivery["attempts"]]
    assert log == [(None, "The connection was refused."), (302, None), (204, None)]
    sent = receiver.requests[URL]
    assert {(r.headers["webhook-id"], r.body) for r in sent} == {(delivery["id"], sent[0].body)}
    assert len({r.headers["webhook-timestamp"] for r in sent}) == 3
    assert all(is_signed_by(r, secret) for r in sent)
    assert (await hook.get())["failing_since"] is None


@pytest.mark.parametrize("same", [{"url": URL}, {"enabled": True}])
async def test_no_op_update_does_not_postpone_disabling(zf, receiver, same):
    hook, _ = await create_webhook(zf)
    receiver.answers[URL] = 500
    await zf.run(await zf.agent())
    await zf.advance(days=2)
    since = (await hook.get())["failing_since"]
    assert since and (await hook.patch(**same))["failing_since"] == since
    await zf.advance(days=2)
    assert not (await hook.get())["enabled"]


async def test_failing_endpoint_is_disabled_and_can_be_reenabled(zf, receiver):
    hook, _ = await create_webhook(zf)
    await create_webhook(zf, OTHER, ["webhook.disabled"])
    receiver.answers[URL] = 500
    agent = await zf.agent()
    await zf.run(agent)
    await zf.advance(days=2)
    assert (await hook.get())["enabled"]
    await zf.advance(days=2)
    assert "three days" in (await hook.get())["disabled_reason"]
    assert len(receiver.bodies(OTHER)) == 1

    await zf.run(agent)
    [failed] = await list_deliveries(hook)
    assert (failed["status"], len(failed["attempts"])) == ("failed", 10)
    with pytest.raises(ApiError, match="webhook_disabled"):
        await hook.post(f"/deliveries/{failed['id']}/resend")

    receiver.answers[URL] = 200
    assert (await hook.patch(enabled=True))["disabled_reason"] is None
    await hook.post(f"/deliveries/{failed['id']}/resend")
    await zf.settle()
    assert (await hook.get(f"/deliveries/{failed['id']}"))["status"] == "delivered"


async def test_one_rejected_event_does_not_disable_a_working_endpoint(zf, receiver):
    hook, _ = await create_webhook(zf)
    receiver.answers[URL] = 400
    await hook.post("/test")
    await zf.advance(days=2.5)
    receiver.answers[URL] = 200
    await zf.run(await zf.agent())
    receiver.answers[URL] = 400
    await zf.advance(days=2)
    assert [d["status"] for d in await list_deliveries(hook)] == ["delivered", "failed"]
    assert (await hook.get())["enabled"]


async def test_status_410_disables_immediately_and_retains_pending_deliveries(zf, receiver):
    hook, _ = await create_webhook(zf)
    receiver.answers[URL] = 410
    await zf.run(await zf.agent())
    await zf.advance(days=1)
    assert not (await hook.get())["enabled"]
    assert len(receiver.requests[URL]) == 1

    await hook.patch(url=OTHER, enabled=True)
    await zf.settle()
    assert len(receiver.requests[OTHER]) == 1


async def test_after_a_restore_nothing_is_sent_until_the_resume(zf, receiver):
    await create_webhook(zf)
    receiver.answers[URL] = 500
    await zf.run(await zf.agent())
    receiver.answers[URL] = 200
    await zf.services.stores.controls.pause_after_restore()
    await zf.advance(600)
    assert len(receiver.requests[URL]) == 1
    await zf.services.stores.controls.resume_all_environments()
    await zf.settle()
    assert len(receiver.requests[URL]) == 2


@pytest.mark.parametrize("form", ["seconds", "date"])
async def test_retry_after_delays_all_deliveries_to_the_endpoint(zf, receiver, form):
    await create_webhook(zf)
    date = formatdate(round(zf.services.clock.now()) + 120, usegmt=True)
    receiver.answers[URL] = WebhookResponse(429, {"retry-after": date if form == "date" else "120"})
    agent = await zf.agent()
    await zf.run(agent)
    receiver.answers[URL] = 200
    await zf.run(agent)
    await zf.advance(119)
    assert len(receiver.requests[URL]) == 1
    await zf.advance(2)
    assert len(receiver.requests[URL]) == 3


async def test_slow_endpoint_delays_no_other(zf, receiver):
    await create_webhook(zf, URL, ["workspace.created"])
    await create_webhook(zf, OTHER, ["workspace.created"])
    receiver.answers[URL] = "slow"
    await zf.workspace()
    await zf.settle()  # The slow endpoint's first batch then has one delivery.
    for _ in range(39):
        await zf.workspace()
    await zf.settle()
    assert (len(receiver.requests[URL]), len(receiver.requests[OTHER])) == (1, 40)


async def test_both_secrets_sign_until_the_overlap_ends(zf, receiver):
    hook, old = await create_webhook(zf)
    new = (await hook.post("/rotate-secret", overlap_seconds=600))["secret"]
    for _ in range(2):
        await hook.post("/test")
        await zf.advance(601)
    during, after = receiver.requests[URL]
    assert (is_signed_by(during, old), is_signed_by(during, new)) == (True, True)
    assert (is_signed_by(after, old), is_signed_by(after, new)) == (False, True)


@pytest.mark.parametrize("rotating", [False, True])
async def test_idempotent_replay_omits_the_secret(zf, rotating):
    api, path, body = zf.org, "/webhooks", {"url": URL, "events": ["*"]}
    if rotating:
        api, path, body = (await create_webhook(zf))[0], "/rotate-secret", {}
    first, again = [
        (await api.request("POST", path, json=body, headers={"Idempotency-Key": "a"})).json()
        for _ in range(2)
    ]
    assert first["secret"].startswith("whsec_")
    assert again == first | {"secret": None}


@pytest.mark.both_databases
async def test_deleting_a_webhook_stops_and_erases_its_deliveries(zf, receiver):
    hook, _ = await create_webhook(zf)
    receiver.answers[URL] = 500
    await zf.run(await zf.agent())
    await hook.delete()
    await zf.advance(hours=1)
    assert len(receiver.requests[URL]) == 1
    count = "SELECT COUNT(*) FROM webhook_deliveries"
    assert await zf.node.database.read(lambda tx: tx.fetch_value(count), None) == 0


@pytest.mark.both_databases
@pytest.mark.parametrize("status", [410, 503])
async def test_a_response_from_a_replaced_url_does_not_affect_the_new_one(zf, receiver, status):
    released = trio.Event()

    class DelayedAnswer(WebhookResponse):
        async def read(self):
            await released.wait()
            return b""

    hook, _ = await create_webhook(zf)
    receiver.answers[URL] = DelayedAnswer(status, {"retry-after": "600"})
    await zf.run(await zf.agent())
    await hook.patch(url=OTHER)
    released.set()
    await zf.settle()

    webhook, [delivery] = await hook.get(), await list_deliveries(hook)
    assert (webhook["enabled"], webhook["failing_since"]) == (True, None)
    assert [attempt["status_code"] for attempt in delivery["attempts"]] == [status, 200]
