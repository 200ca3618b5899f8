import pytest
import trio

from conformance.jobs import claim_job
from tests.support.runs import (
    Gate,
    create_agent_on_new_connection,
    expect_api_error,
    list_event_types,
    look_up,
    refund,
)
from zupflow.core.agents.turns import Completion, Usage
from zupflow.core.jobs import NewJob
from zupflow.ports.models import ProviderError
from zupflow.testing import Chat, call


async def test_concurrent_runs_cannot_exceed_budget(zf):
    gate = Gate()

    async def use_max_output_tokens(turn):
        await gate.slow()
        return Completion("Done.", usage=Usage(20, turn.max_output_tokens))

    zf.model.script(use_max_output_tokens)
    agent = await zf.agent(context_template="")
    await zf.org.patch(f"/models/{agent['model_id']}", max_output_tokens=300)
    await zf.ws.put("/budget", tokens=1000, period="day")
    runs = [await zf.run(agent) for _ in range(10)]
    assert gate.inside == 2
    gate.opened.set()
    await zf.advance(30)
    errors = [(await zf.read(run))["error"] for run in runs]
    assert {error and error["code"] for error in errors} == {None, "budget_exceeded"}
    budget = await zf.ws.get("/budget")
    assert 900 < budget["spent"] <= 1000 and budget["reserved"] == 0
    await zf.advance(days=1)
    assert (await zf.run(agent))["status"] == "completed"


async def test_cancelled_turn_releases_token_reservation(zf):
    zf.model.script(Gate().slow)
    await zf.org.put("/budget", tokens=50_000)
    run = await zf.run(await zf.agent())
    assert (await zf.ws.get("/budget"))["reserved"] > 0
    await zf.ws.post(f"/runs/{run['id']}/cancel")
    assert (await zf.ws.get("/budget"))["reserved"] == 0


@pytest.mark.both_databases
async def test_cancelled_and_timed_out_turns_are_charged_to_budget(zf):
    zf.model.script(Gate().slow)
    await zf.org.put("/budget", tokens=50_000)
    agent = await zf.agent()
    await zf.org.patch(f"/agents/{agent['id']}", max_seconds=10)
    run = await zf.run(agent, "word " * 800)
    await zf.ws.post(f"/runs/{run['id']}/cancel")
    await zf.settle()
    assert 1000 < (await zf.ws.get("/budget"))["spent"] < 1100
    await zf.run(agent, "word " * 800)
    await zf.advance(11)
    budget = await zf.ws.get("/budget")
    assert 2000 < budget["spent"] < 2200 and budget["reserved"] == 0


async def test_rejected_turn_holds_no_reservation_while_waiting_or_paused(zf):
    zf.model.script(ProviderError("rate_limited", "Slow down.", transient=True, retry_after=500))
    await zf.org.put("/budget", tokens=9000)
    agent = await zf.agent()
    waiting = await zf.run(agent)
    zf.model.script("Done.")
    assert (await zf.run(await create_agent_on_new_connection(zf)))["status"] == "completed"
    await zf.ws.post("/pause")
    await zf.advance(600)
    budget = await zf.ws.get("/budget")
    assert (budget["spent"], budget["reserved"]) == (15, 0)
    await zf.ws.post("/resume")
    await zf.settle()
    assert (await zf.read(waiting))["status"] == "completed"


async def test_retried_chat_run_replies_in_chat_and_is_erased_with_contact(zf):
    zf.model.script(ProviderError("key_refused", "No."))
    chat = await Chat.connect(zf, await zf.agent())
    await chat.say("Hello")
    [failed] = (await zf.ws.get("/runs"))["data"]
    retry, conversation = f"/runs/{failed['id']}/retry", f"/conversations/{chat.conversation_id()}"
    zf.model.script("Here at last.")
    await zf.ws.post(f"{conversation}/take-over")
    await zf.settle()
    assert (await zf.ws.request("POST", retry)).status_code == 409
    await zf.ws.post(f"{conversation}/release")
    await zf.settle()
    await zf.ws.post(retry)
    await zf.advance(5)
    assert chat.fake.texts()[-1] == "Here at last."
    await zf.ws.delete(f"/contacts/{chat.contact_id()}")
    await zf.settle()
    assert (await zf.ws.get("/runs"))["data"] == []


async def test_usage_is_counted_by_workspace_agent_model_and_day(zf):
    agent, other = await zf.agent(), await zf.workspace()
    await zf.run(agent)
    await zf.restart()
    await zf.run(agent)
    await zf.advance(days=1)
    await zf.run(agent)
    await other.post(f"/agents/{agent['id']}/runs?wait=5", input="Hello")
    rows = (await zf.ws.get("/usage"))["data"]
    assert [(run["turns"], run["input_tokens"], run["model"]) for run in rows] == [
        (1, 10, "scripted"),
        (2, 20, "scripted"),
    ]
    first = await zf.org.get("/usage", limit=2)
    assert (await zf.org.get("/usage", cursor=first["next_cursor"]))["data"] == rows[1:]
    assert len((await zf.org.get("/usage", since=rows[0]["day"]))["data"]) == 2


@pytest.mark.both_databases
async def test_workspace_over_request_rate_receives_retry_after(zf):
    other = await zf.workspace()
    await zf.ws.put("/limits", requests_per_second=2)
    responses = [await zf.ws.request("GET", "/runs") for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert responses[-1].headers["retry-after"] == "1"
    assert (await other.request("GET", "/runs")).status_code == 200
    await zf.advance(1)
    assert (await zf.ws.request("GET", "/runs")).status_code == 200


async def test_paused_workspace_queues_runs_up_to_limit(zf):
    agent = await zf.agent()
    await zf.ws.put("/limits", max_queued_runs=25)
    await zf.ws.post("/pause")
    runs = [await zf.run(agent) for _ in range(25)]
    with expect_api_error(429):
        await zf.run(agent)
    await zf.advance(hours=2)
    assert not zf.model.turns
    await zf.ws.post("/resume")
    assert {(await zf.read(run))["status"] for run in runs} == {"completed"}
    assert (await zf.run(agent))["status"] == "completed"


async def test_organization_pause_stops_run_before_next_side_effect(zf):
    gate = Gate(call("refund", order=7))
    zf.model.script(gate.slow, "Done.")
    run = await zf.run(await zf.agent(await zf.app(refund)))
    await zf.org.post("/pause")
    gate.opened.set()
    await zf.ws.post("/resume")  # The organization's pause stays in effect.
    await zf.advance(hours=2)
    assert zf.tools.calls == [] and len((await zf.ws.get("/pauses"))["data"]) == 1
    await zf.org.post("/resume")
    assert (await zf.read(run))["status"] == "completed"


async def test_paused_app_blocks_only_its_own_calls(zf):
    paused, working = await zf.app(refund), await zf.app(look_up, key="orders")
    await zf.org.post(f"/apps/{paused['id']}/pause")
    zf.model.script([call("refund", order=7), call("look_up", order=7)], "Done.")
    run = await zf.run(await zf.agent(paused, working))
    assert [tool_call.tool for tool_call in zf.tools.calls] == ["look_up"]
    await zf.org.post(f"/apps/{paused['id']}/resume")
    assert (await zf.read(run))["status"] == "completed"


@pytest.mark.both_databases
async def test_calls_of_unfinished_run_need_approval_after_restore(zf):
    gate = Gate(call("refund", order=7))
    zf.model.script(gate.slow, "Done.")
    run = await zf.run(await zf.agent(await zf.app(refund)))
    await zf.services.stores.controls.pause_after_restore()
    gate.opened.set()
    await zf.restart()
    assert await zf.services.stores.controls.resume_all_environments() == 2
    await zf.advance(31)
    assert (await zf.read(run))["pending_approvals"][0]["rule"] == "restored"


async def test_dead_job_can_be_requeued_or_discarded(zf):
    queue = zf.services.queue
    job_id = await queue.enqueue(NewJob(zf.scope, "chore"))
    await queue.dead_letter_job(await claim_job(queue, "chore"), "hopeless")
    assert [job["id"] for job in (await zf.ws.get("/dead-jobs", q="hopeless"))["data"]] == [job_id]
    with expect_api_error(404):
        await (await zf.workspace()).post(f"/dead-jobs/{job_id}/requeue")
    await zf.ws.post(f"/dead-jobs/{job_id}/requeue")
    await queue.dead_letter_job(await claim_job(queue, "chore"), "hopeless")
    await zf.org.delete(f"/dead-jobs/{job_id}")
    assert (await zf.org.get("/dead-jobs"))["data"] == []


async def test_result_arriving_during_last_commit_before_pause_is_recorded(zf):
    first, second = Gate(), Gate()
    zf.tools.add("shop", first.slow, name="first")
    zf.tools.add("shop", second.slow, name="second")
    zf.model.script([call("first"), call("second")], "Done.")
    run = await zf.run(await zf.agent(await zf.app()))
    await zf.ws.post("/pause")
    store = zf.services.stores.runs
    apply = store.commit_step

    async def apply_slowly(*arguments):
        await apply(*arguments)
        second.opened.set()
        await trio.sleep(1)

    store.commit_step = apply_slowly
    first.opened.set()
    await zf.advance(5)
    await zf.ws.post("/resume")
    await zf.advance(5)
    assert (await list_event_types(zf, run)).count("tool_call.completed") == 2


async def test_budgeted_turn_is_repeated_after_crash(zf):
    gate = Gate()
    zf.model.script(gate.slow)
    await zf.ws.put("/budget", tokens=50_000)
    run = await zf.run(await zf.agent())
    await zf.restart()
    gate.opened.set()
    await zf.advance(31)
    assert (await zf.read(run))["status"] == "completed"
    assert (await zf.ws.get("/budget"))["reserved"] == 0
