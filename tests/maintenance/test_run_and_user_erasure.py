"""`DELETE W/runs/{id}` and `DELETE W/users/{user}`."""

from urllib.parse import quote

import pytest
import trio

from tests.support import web_chat
from tests.support.commands import CommandRunner
from tests.support.console import ConsoleClient
from tests.support.flows import build_input_node, build_linear_flow, build_node, connect_flow_chat
from tests.support.identity import create_key_secret
from tests.support.receiver import FakeWebhookReceiver
from tests.support.rows import count_rows, find_text
from tests.support.runs import expect_api_error
from zupflow.ports.models import ProviderError
from zupflow.testing import Api, Chat, Harness, call


@pytest.fixture
async def zf(clock):
    async with Harness.start(outbound=FakeWebhookReceiver()) as harness:
        await harness.org.post("/webhooks", url="https://a.example", events=["*"])
        yield harness


@pytest.mark.both_databases
async def test_deleted_run_leaves_no_text_and_its_session_continues(zf):
    agent = await zf.agent()
    await zf.run(agent, "First", session_id="s")
    run = await zf.run(agent, "I am Zebedee", session_id="s", context={"name": "Zebedee"})
    usage = await zf.ws.get("/usage")
    assert {"runs", "run_events", "webhook_deliveries"} <= await find_text(zf, "zebedee")

    await zf.ws.delete(f"/runs/{run['id']}")

    assert await find_text(zf, "zebedee") == set()
    with expect_api_error(404):
        await zf.ws.delete(f"/runs/{run['id']}")
    [entry] = (await zf.ws.get("/audit", action="run.deleted"))["data"]
    assert (entry["target"], await zf.ws.get("/usage")) == (run["id"], usage)
    await zf.run(agent, "Third", session_id="s")
    history = [message.text for message in zf.model.turns[-1].messages]
    assert history == ["First", "You said: First", "Third"]


@pytest.mark.both_databases
async def test_deleting_a_run_during_a_call_stops_it_and_starts_the_next_run(zf):
    stopped = trio.Event()

    async def hang():
        try:
            await trio.sleep_forever()
        finally:
            stopped.set()

    zf.model.script(call("hang"))
    agent = await zf.agent(await zf.app(hang))
    first, second = await zf.run(agent, session_id="s"), await zf.run(agent, session_id="s")
    zf.model.script("Next.")
    await zf.ws.delete(f"/runs/{first['id']}")
    assert (await zf.read(second))["output"] == "Next."
    assert stopped.is_set()


@pytest.mark.parametrize("user", ["zebedee@example.com", "crm/zebedee 100%?"])
@pytest.mark.both_databases
async def test_deleted_user_leaves_no_text_and_other_users_are_unaffected(zf, user):
    agent, neighbor = await zf.agent(), await zf.workspace()
    await zf.run(agent, "I am Zebedee", user=user, session_id="zebedee-1")
    schedule = {"cron": "0 0 1 1 *", "agent_id": agent["id"], "input": "Zebedee", "user": user}
    await zf.ws.request("POST", "/schedules", json=schedule, headers={"Idempotency-Key": "a"})
    other = await zf.run(agent, user="ada")
    path = f"/users/{quote(user, safe='')}"
    with expect_api_error(404):
        await neighbor.delete(path)

    await Api(zf.http, zf.ws.path, await create_key_secret(zf, "developer", zf.scope)).delete(path)

    assert await find_text(zf, "zebedee") == set()
    assert (await zf.ws.get("/runs"))["data"] == [other]
    assert len((await zf.ws.get("/audit", action="user.deleted"))["data"]) == 1


@pytest.mark.both_databases
async def test_job_erases_the_rest_of_a_long_history_but_no_later_run(zf, monkeypatch):
    monkeypatch.setattr("zupflow.adapters.sql.chat.chat_erasure._ROW_BATCH_SIZE", 2)
    agent = await zf.agent()
    for _ in range(7):
        await zf.run(agent, "I am Zebedee", user="u1")
    await zf.ws.delete("/users/u1")
    later = await zf.run(agent, user="u1")
    await zf.advance(2)
    assert (await zf.ws.get("/runs"))["data"] == [later]
    assert await find_text(zf, "zebedee") == set()


@pytest.mark.both_databases
async def test_deleting_a_chat_runs_user_erases_the_contact_and_transcript(zf):
    chat = await Chat.connect(zf, await zf.agent())
    await chat.say("I am Zebedee")
    [run] = (await zf.ws.get("/runs"))["data"]
    await zf.ws.delete(f"/users/{run['user']}")
    await zf.advance(2)
    assert (await count_rows(zf, "contacts"), await find_text(zf, "zebedee")) == (0, set())


@pytest.mark.both_databases
async def test_erasure_deletes_an_http_call_that_awaits_a_retry(zf):
    class Unavailable:
        status, headers, body = 503, {"retry-after": "60"}, b""

    async def send(request):
        return Unavailable

    zf.parts.outbound.send = send
    request = build_node("call", "http", url="https://crm.example/?name={{ flow.name }}")
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(build_input_node("name", "Who?"), request)
    )
    await chat.say("Hi")
    await chat.say("Zebedee")
    assert await count_rows(zf, "jobs", "kind = 'flow_http'") == 1
    await zf.ws.delete(f"/users/{chat.contact_id()}")
    await zf.advance(2)
    assert await count_rows(zf, "jobs", "kind = 'flow_http'") == 0
    assert await find_text(zf, "zebedee") == set()


async def test_deleting_a_web_chat_user_erases_their_contact(zf):
    connection = await web_chat.create_web_connection(zf, await zf.agent())
    visitor = await web_chat.VisitorClient.create_authenticated(zf, connection, "zebedee")
    await visitor.say("I am Zebedee")
    await zf.ws.delete("/users/zebedee")
    await zf.advance(2)
    assert await find_text(zf, "zebedee") == set()


async def test_console_erases_a_run_and_a_user(zf):
    agent, console = await zf.agent(), await ConsoleClient.sign_in(zf)
    run, *_, other = [await zf.run(agent, user=user) for user in (None, "ada", "ada", "bo")]
    assert "The run is erased" in (await console.submit(f"/runs/{run['id']}", "delete_run")).text
    assert not (await console.get("/runs")).form("delete_user")
    await console.submit("/runs?user=ada", "delete_user")
    assert (await zf.ws.get("/runs"))["data"] == [other]


async def test_erase_command_asks_for_confirmation():
    async with CommandRunner.start() as cli:
        path = f"/agents/{(await cli.zf.agent())['id']}/runs?wait=30"
        run, _ = [await cli.zf.ws.post(path, input="Hi", user=user) for user in (None, "crm/ada")]
        await cli("erase", "user", "crm/ada", input=b"n\n", status=1)
        assert await count_rows(cli.zf, "runs") == 2
        await cli("erase", "user", "crm/ada", "--yes")
        assert await cli.json("erase", "run", run["id"], "--yes") == {"erased": run["id"]}
        assert await count_rows(cli.zf, "runs") == 0


@pytest.mark.parametrize("deleted_index", [0, 1, 2])
@pytest.mark.both_databases
async def test_deleting_any_run_of_a_retry_chain_erases_the_chain(zf, deleted_index):
    agent = await zf.agent()
    unrelated_run = await zf.run(agent, session_id="s")
    zf.model.script(*[ProviderError("billing", "No credit.")] * 2, "Hello, Zebedee.")
    chain_runs = [await zf.run(agent, "I am Zebedee", session_id="s")]
    for _ in range(2):
        chain_runs.append(await zf.read(await zf.ws.post(f"/runs/{chain_runs[-1]['id']}/retry")))

    await zf.ws.delete(f"/runs/{chain_runs[deleted_index]['id']}")

    assert await find_text(zf, "zebedee") == set()
    assert (await zf.ws.get("/runs"))["data"] == [unrelated_run]


@pytest.mark.parametrize("decision", ["approved", "denied"])
async def test_deleted_user_leaves_no_text_of_an_approval(zf, decision):
    def refund(name: str):
        return f"Refunded {name}."

    agent = await zf.agent(await zf.app(refund, level="approve"))
    zf.model.script(call("refund", name="Zebedee"), "Done.")
    run = await zf.run(agent, user="zebedee")
    [approval] = run["pending_approvals"]
    body = {"call_id": approval["call_id"], "decision": decision, "reason": "Zebedee called."}
    await zf.ws.post(f"/runs/{run['id']}/approvals", **body)
    await zf.settle()
    await zf.ws.delete("/users/zebedee")
    assert await find_text(zf, "zebedee") == set()
