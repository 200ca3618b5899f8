import pytest
import trio

from tests.support.runs import (
    Gate,
    create_agent_on_new_connection,
    expect_api_error,
    list_event_data,
    list_event_types,
    list_input_texts,
    refund,
)
from zupflow.core.agents.turns import AssistantMessage, Completion, ToolMessage, UserMessage
from zupflow.ports.models import ProviderError
from zupflow.testing import Harness, call


async def test_cancel_interrupts_model_request_immediately(zf):
    gate = Gate()
    zf.model.script(gate.slow)
    run = await zf.run(await zf.agent())
    assert gate.inside == 1
    assert (await zf.ws.post(f"/runs/{run['id']}/cancel"))["status"] == "cancelled"
    await zf.settle()
    assert gate.inside == 0


@pytest.mark.parametrize("answers", [True, False])
async def test_cancel_gives_call_in_flight_a_grace_period(zf, answers):
    gate = Gate()
    zf.model.script(call("slow"))
    run = await zf.run(await zf.agent(await zf.app(gate.slow)))
    await zf.ws.post(f"/runs/{run['id']}/cancel")
    if answers:
        gate.opened.set()
    await zf.advance(5.1)
    result = "tool_call.completed" if answers else "tool_call.unknown"
    assert (await list_event_types(zf, run))[-2:] == [result, "run.cancelled"]
    assert len(zf.model.turns) == 1


async def test_last_event_reports_truncated_answer(zf):
    zf.model.script(Completion("It beg", stop="length"))
    [end] = await list_event_data(zf, await zf.run(await zf.agent()), "run.completed")
    assert (end["output"], end["stop_reason"]) == ("It beg", "length")


async def test_turn_limit_applies_across_restarts(zf):
    zf.model.script(call("refund", order=7))
    run = await zf.run(await zf.agent(await zf.app(refund, level="approve"), max_turns=2))
    await zf.restart()
    run = await zf.decide(run)
    assert (run["error"]["code"], len(zf.tools.calls)) == ("turn_limit", 1)
    assert (await list_event_types(zf, run))[-2:] == ["tool_call.failed", "run.failed"]


async def test_time_limit_excludes_waiting_time(zf):
    zf.model.script(call("refund", order=7), Gate().slow)
    run = await zf.run(await zf.agent(await zf.app(refund, level="approve"), max_seconds=60))
    await zf.advance(hours=2)
    await zf.decide(run)
    await zf.advance(59)
    assert (await zf.read(run))["status"] == "running"
    await zf.advance(2)
    assert (await zf.read(run))["error"]["code"] == "time_limit"


async def test_transient_failure_honors_retry_after_and_holds_no_slot(clock):
    async with Harness.start({"run_capacity": 1}) as zf:
        busy = [ProviderError("rate_limited", "Slow down.", transient=True, retry_after=40)]
        zf.model.script(lambda turn: busy.pop() if busy else "Done.")
        agent = await zf.agent()
        delayed = await zf.run(agent)
        other_agent = await create_agent_on_new_connection(zf)
        assert (await zf.run(other_agent))["status"] == "completed"
        await zf.advance(39)
        assert (await zf.read(delayed))["status"] == "running"
        await zf.advance(2)
        assert (await zf.read(delayed))["status"] == "completed"


@pytest.mark.parametrize(("code", "attempt_count"), [("billing", 1), ("provider_error", 8)])
async def test_persistent_failure_fails_run_with_its_cause(zf, code, attempt_count):
    retried = attempt_count > 1
    zf.model.script(
        ProviderError(code, "It went wrong.", transient=retried, generation_failed=retried)
    )
    run = await zf.run(await zf.agent())
    await zf.advance(600)
    assert (await zf.read(run))["error"] == {"code": code, "message": "It went wrong."}
    assert len(zf.model.turns) == attempt_count


@pytest.mark.crashes
async def test_repeatedly_crashing_run_is_dead_lettered_without_affecting_others(zf):
    zf.model.script(
        lambda turn: RuntimeError() if list_input_texts(turn) == ["Poison"] else "Fine."
    )
    agent = await zf.agent()
    run = await zf.run(agent, "Poison")
    assert (await zf.run(agent))["status"] == "completed"
    await zf.advance(hours=2)
    assert (await zf.read(run))["error"]["code"] == "internal"
    (dead,) = (await zf.org.get("/dead-jobs"))["data"]
    assert dead["subject_id"] == run["id"]


async def test_progressing_run_survives_any_number_of_restarts(zf):
    async def respond_slowly(turn):
        await trio.sleep(40)
        return call("refund", order=7) if len(turn.messages) < 50 else "Done."

    zf.model.script(respond_slowly)
    agent = await zf.agent(await zf.app(refund), max_turns=99, max_seconds=9999)
    run = await zf.run(agent)
    for _ in range(26):
        await zf.restart()
        await zf.advance(75)
    assert (await zf.read(run))["status"] == "completed"
    assert len(zf.tools.calls) == 25


async def test_shutdown_finishes_call_in_flight_and_starts_no_other(zf):
    gate = Gate()
    zf.model.script(call("slow"), call("slow"), "Done.")
    run = await zf.run(await zf.agent(await zf.app(gate.slow)))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(zf.node.shut_down)
        await zf.advance(15)
        gate.opened.set()
    assert (await list_event_types(zf, run))[-1] == "tool_call.completed"
    await zf.restart()
    assert (await zf.read(run))["status"] == "completed"
    assert len(zf.tools.calls) == 2


async def test_busy_workspace_leaves_capacity_for_another(clock):
    async with Harness.start({"run_capacity": 10}) as zf:
        gate = Gate()
        zf.model.script(
            lambda turn: gate.slow() if list_input_texts(turn) == ["Hello"] else "At once."
        )
        agent, other = await zf.agent(), await zf.workspace()
        runs = [await zf.run(agent) for _ in range(30)]
        run = await other.post(f"/agents/{agent['id']}/runs?wait=5", input="Quick")
        assert (run["status"], gate.inside) == ("completed", 8)
        gate.opened.set()
        assert {(await zf.read(run))["status"] for run in runs} == {"completed"}


async def test_agent_edit_creates_version_that_runs_record_and_rollback_restores(zf):
    agent = await zf.agent(instructions="First.")
    path = f"/agents/{agent['id']}"
    assert (await zf.org.patch(path, instructions="Second."))["version"] == 2
    assert (await zf.org.patch(path, instructions="Second."))["version"] == 2
    assert (await zf.run(agent))["agent_version"] == 2
    await zf.org.post(f"{path}/rollback", version=1)
    assert (await zf.run(agent))["agent_version"] == 3
    assert [turn.instructions.split()[0] for turn in zf.model.turns] == ["Second.", "First."]
    page = await zf.org.get(f"{path}/versions", limit=2)
    older = await zf.org.get(f"{path}/versions", cursor=page["next_cursor"])
    assert [version["version"] for version in page["data"] + older["data"]] == [3, 2, 1]
    with expect_api_error(403):
        await zf.ws.patch(path, name="Mine now")


async def test_session_runs_execute_in_order_with_history(zf):
    gate = Gate("Noted.")
    zf.model.script(gate.slow)
    agent = await zf.agent()
    runs = [await zf.run(agent, text, session_id="chat") for text in ("1", "2", "3", "4")]
    assert [run["status"] for run in runs] == ["running", "queued", "queued", "queued"]
    await zf.ws.post(f"/runs/{runs[1]['id']}/cancel")
    assert (await zf.read(runs[2]))["status"] == "queued"
    gate.opened.set()
    await zf.settle()
    assert [list_input_texts(turn) for turn in zf.model.turns] == [
        ["1"],
        ["1", "3"],
        ["1", "3", "4"],
    ]


async def test_session_belongs_to_one_agent_and_user(zf):
    agent = await zf.agent()
    await zf.run(agent, session_id="chat", user="a")
    for other_agent, user in [(agent, "b"), (await zf.agent(), "a")]:
        with expect_api_error(409, "session_id"):
            await zf.run(other_agent, session_id="chat", user=user)


async def test_history_is_trimmed_by_whole_runs_and_drops_reasoning(zf):
    zf.model.script(Completion(calls=[call("refund", order=7)], opaque={"thought": 1}), "Done.")
    agent = await zf.agent(await zf.app(refund), history_characters=1500)
    for letter in "abc":
        await zf.run(agent, letter * 1000, session_id="chat")
    messages = zf.model.turns[-1].messages
    earlier = [UserMessage, AssistantMessage, ToolMessage, AssistantMessage]
    assert [type(message) for message in messages] == earlier + earlier[:3]
    assert messages[0].text[0] == "b"
    assert (messages[1].opaque, messages[5].opaque) == (None, {"thought": 1})


async def test_cancelled_run_leaves_no_call_without_result_in_session(zf):
    zf.model.script(call("refund", order=7))
    agent = await zf.agent(await zf.app(refund, level="approve"))
    run = await zf.run(agent, session_id="chat")
    await zf.ws.post(f"/runs/{run['id']}/cancel")
    await zf.run(agent, session_id="chat")
    _, answer, result, _ = zf.model.turns[-1].messages
    assert result.call_id == answer.calls[0].id


async def test_retry_resumes_from_last_successful_step(zf):
    zf.model.script(call("refund", order=7), ProviderError("billing", "Pay up."))
    agent = await zf.agent(await zf.app(refund))
    failed = await zf.run(agent, session_id="chat")
    zf.model.script(call("refund", order=7), "Done.")
    run = await zf.read(await zf.ws.post(f"/runs/{failed['id']}/retry"))
    assert (run["output"], run["retry_of"], len(zf.tools.calls)) == ("Done.", failed["id"], 1)
    assert len(zf.model.turns[-1].messages) == 3
    assert (await list_event_data(zf, run, "tool_call.completed"))[0]["inherited"]
    for not_retryable in (failed, run):
        with expect_api_error(409):
            await zf.ws.post(f"/runs/{not_retryable['id']}/retry")
