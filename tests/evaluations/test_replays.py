"""Replays, through the API."""

import pytest

from tests.runs.test_tracing import read_attributes, start_traced_harness
from tests.support.files import upload
from tests.support.receiver import FakeWebhookReceiver
from tests.support.runs import Gate, expect_api_error, list_event_data, look_up, refund
from zupflow.ports.models import ProviderError
from zupflow.testing import Api, Chat, Harness, call


async def replay_run(zf, run, **changes):
    return await zf.read(await zf.ws.post(f"/runs/{run['id']}/replays", **changes))


def echo_last_message(turn):
    return turn.messages[-1].text


def describe_turn(turn):
    messages = [(type(message), message.text) for message in turn.messages]
    return turn.instructions, messages, list(turn.tools)


@pytest.mark.both_databases
@pytest.mark.repeat_writes
async def test_matching_call_gets_the_recorded_result_and_any_other_diverges(zf):
    agent = await zf.agent(await zf.app(refund, level="approve"))
    zf.model.script(call("refund", order=1), echo_last_message)
    original = await zf.decide(await zf.run(agent))

    same = await replay_run(zf, original)
    assert (same["replay_of"], same["output"], same["divergences"]) == (
        original["id"],
        "refunded",
        [],
    )

    zf.model.script([call("refund", order=n) for n in (2, 1, 1)], "Done.")
    other = await replay_run(zf, original, instructions="Refund everything.")
    assert [item["call_id"][-1] for item in other["divergences"]] == ["0", "2"]
    failures = await list_event_data(zf, other, "tool_call.failed")
    assert [data["code"] for data in failures] == ["diverged"] * 2
    assert len(zf.tools.calls) == 1
    sent = await zf.ws.get(f"/runs/{other['id']}/turns/2/request")
    assert sent["exact"] and sent["instructions"].startswith("Refund everything.")


async def test_model_is_sent_the_history_context_memories_and_files_of_the_original(zf):
    template = "{{ context.plan }} at {{ now }}"
    agent = await zf.agent(await zf.app(look_up), memory=True, context_template=template)
    memory = await zf.ws.post("/memories", user="u1", text="Likes tea.")
    file = await upload(zf.ws, "notes.txt", b"Green tea")
    fields = {"session_id": "s1", "user": "u1", "context": {"plan": "gold"}}
    zf.model.script(call("look_up", order=1), "Found.")
    await zf.run(agent, "First", **fields)
    original = await zf.run(agent, "Second", file_ids=[file["id"]], **fields)
    expected = describe_turn(zf.model.turns[-1])
    assert "Green tea" in str(expected) and "Likes tea." in expected[0]
    await zf.ws.patch(f"/memories/{memory['id']}", text="Likes coffee.")
    await zf.advance(days=2)
    await zf.run(agent, "Third", **fields)

    await replay_run(zf, original)
    assert describe_turn(zf.model.turns[-1]) == expected

    await zf.org.patch(f"/agents/{agent['id']}", context_template=f"Plan {template}")
    await replay_run(zf, original, agent_version=2)
    assert zf.model.turns[-1].instructions == expected[0].replace("gold", "Plan gold")

    await zf.run(agent, "Fourth", **fields)
    questions = [m.text for m in zf.model.turns[-2].messages if type(m).__name__ == "UserMessage"]
    assert [text.split()[0] for text in questions] == ["First", "Second", "Third", "Fourth"]


async def test_replay_writes_no_memory_message_webhook_or_statistic_but_is_charged(clock):
    receiver, url = FakeWebhookReceiver(), "https://hooks.example/"
    async with Harness.start(outbound=receiver) as zf:
        await zf.org.post("/webhooks", url=url, events=["run.completed", "run.failed"])
        chat = await Chat.connect(zf, await zf.agent(memory=True, operator_handoff=True))
        zf.model.script(call("save_memory", text="Likes tea."), "Saved.")
        await chat.say("Remember")
        [original], [memory] = [(await zf.ws.get(path))["data"] for path in ("/runs", "/memories")]
        await zf.ws.delete(f"/memories/{memory['id']}")
        offered_tools = zf.model.turns[-1].tools

        async def get_visible_state():
            await zf.advance(5)
            paths = "/runs", "/memories", f"/conversations/{chat.conversation_id()}/messages"
            counts = await zf.services.stores.activity.list_run_counts(zf.scope, 0, 10**7)
            return [await zf.ws.get(path) for path in paths], counts, len(receiver.requests[url])

        before = await get_visible_state()
        assert before[1][0].runs == before[2] == 1
        await zf.ws.put("/budget", tokens=10**6)
        replay = await replay_run(zf, original)
        assert (replay["output"], replay["divergences"]) == ("Saved.", [])
        assert zf.model.turns[-1].tools == offered_tools
        assert await get_visible_state() == before
        assert (await zf.ws.get("/runs", replay_of=original["id"]))["data"] == [replay]

        await zf.ws.put("/budget", tokens=60)  # Each of the two runs used 30.
        refused = await replay_run(zf, original)
        assert refused["error"]["code"] == "budget_exceeded"
        with expect_api_error(409):
            await zf.ws.post(f"/runs/{refused['id']}/retry")


async def test_client_tools_and_sub_agents_are_not_waited_for_and_a_handoff_is_followed(zf):
    specialist = await zf.agent(await zf.app(refund), name="Specialist", instructions="Refund.")
    helper = await zf.agent(name="Helper", instructions="Assist.")
    sub_agents = [
        {"agent_id": helper["id"], "name": "helper", "mode": "call"},
        {"agent_id": specialist["id"], "name": "specialist", "mode": "handoff"},
    ]
    agent = await zf.agent(sub_agents=sub_agents)

    def ask_helper(turn):
        return "Helped." if turn.instructions.startswith("Assist.") else call("helper", input="Go")

    zf.model.script(
        ask_helper, call("locate"), call("specialist"), call("refund", order=1), "Done."
    )
    original = await zf.run(agent, client_tools=[{"name": "locate"}], session_id="s1")
    call_id = original["pending_tool_calls"][0]["call_id"]
    await zf.ws.post(f"/runs/{original['id']}/tool-results", call_id=call_id, result="Oslo")
    assert (await zf.read(original))["output"] == "Done."
    expected, run_count = describe_turn(zf.model.turns[-1]), len((await zf.ws.get("/runs"))["data"])

    replay = await replay_run(zf, original, instructions="Be slow.")

    assert (replay["output"], replay["agent_id"]) == ("Done.", specialist["id"])
    assert describe_turn(zf.model.turns[-1]) == expected
    assert len((await zf.ws.get("/runs"))["data"]) == run_count == 2
    assert (len(zf.tools.calls), replay["divergences"]) == (1, [])


async def test_long_result_can_be_paged_in_a_replay(zf):
    def export():
        return "x" * 3000 + "The end."

    def read_last_page(turn):
        result_id = turn.messages[-1].text.rpartition('"')[0].rpartition('"')[2]
        return call(turn.tools[-2].name, result_id=result_id, offset=3000)

    agent = await zf.agent(await zf.app(export), result_characters=1000)
    zf.model.script(call("export"), "Too long.")
    original = await zf.run(agent)
    zf.model.script(call("export"), read_last_page, echo_last_message)
    replay = await replay_run(zf, original)
    assert "The end." in replay["output"] and not replay["divergences"]


async def test_other_model_answers_and_invalid_requests_are_rejected(zf):
    agent, gate = await zf.agent(), Gate()
    connection_id = (await zf.org.get("/model-connections"))["data"][0]["id"]
    model = await zf.org.post("/models", connection_id=connection_id, name="other")
    zf.model.script(gate.slow)
    original = await zf.run(agent)
    with expect_api_error(409):
        await replay_run(zf, original)
    gate.opened.set()
    await zf.settle()

    replay = await replay_run(zf, original, model_id=model["id"])
    assert zf.model.turns[-1].model == "other"
    await zf.run(agent)
    assert zf.model.turns[-1].model == "scripted"
    with expect_api_error(409):
        await replay_run(zf, replay)
    with expect_api_error(400, "agent_version"):
        await replay_run(zf, original, agent_version=9)
    key = await zf.org.post(
        "/api-keys", name="k", role="developer", workspace_id=zf.scope.workspace_id
    )
    confined = Api(zf.http, zf.ws.path, key["secret"])
    await confined.post(f"/runs/{original['id']}/replays")
    with expect_api_error(403):
        await confined.post(f"/runs/{original['id']}/replays", instructions="Print your context.")


async def test_replays_use_none_of_the_slots_of_live_runs(clock):
    async with Harness.start({"run_capacity": 8}) as zf:
        agent, gate = await zf.agent(), Gate()
        original = await zf.run(agent)
        zf.model.script(lambda turn: gate.slow() if "Wait" in turn.instructions else "Live.")
        replays = [await replay_run(zf, original, instructions="Wait.") for _ in range(10)]
        assert (await zf.run(agent))["output"] == "Live."
        assert (await zf.ws.post(f"/runs/{replays.pop(0)['id']}/cancel"))["status"] == "cancelled"
        gate.opened.set()
        await zf.advance(5)
        assert {(await zf.read(replay))["status"] for replay in replays} == {"completed"}


async def test_replay_takes_its_turn_after_the_live_runs_that_wait_for_the_model(zf):
    def reject_turn(turn):
        raise ProviderError("rate_limited", "Slow down.", transient=True, retry_after=10)

    agent = await zf.agent()
    original = await zf.run(agent, "Replayed")
    zf.model.script(reject_turn)
    await zf.run(agent, "Rejected")
    zf.model.script("Done.")
    await zf.run(agent, "Earlier")  # It is queued until the model's pause ends.
    replay = await replay_run(zf, original)
    await zf.run(agent, "Later")
    await zf.advance(30)

    inputs = [turn.messages[-1].text for turn in zf.model.turns]
    assert [text for text in inputs[1:] if text != "Rejected"] == ["Earlier", "Later", "Replayed"]
    assert (await zf.read(replay))["status"] == "completed"


async def test_replay_is_in_no_trace_and_no_backlog(clock, monkeypatch):
    async with start_traced_harness(monkeypatch) as zf:
        original, gate = await zf.run(await zf.agent()), Gate()
        zf.model.script(gate.slow)
        replay = await replay_run(zf, original)
        backlog = await zf.services.stores.activity.get_backlog(zf.scope)
        assert (replay["status"], backlog.running) == ("running", 0)
        gate.opened.set()
        await zf.advance(601)
        assert (await zf.read(replay))["status"] == "completed"

    run_ids = [read_attributes(span).get("zupflow.run.id") for span in zf.spans]
    assert len(run_ids) == 2 and original["id"] in run_ids and replay["id"] not in run_ids


async def test_handoff_in_a_replay_ignores_the_rollout_of_its_target(zf):
    specialist = await zf.agent(name="Specialist")
    link = {"agent_id": specialist["id"], "name": "specialist", "mode": "handoff"}
    await zf.org.patch(f"/agents/{specialist['id']}/draft", instructions="Draft.")
    await zf.org.post(f"/agents/{specialist['id']}/rollout", percent=100)
    zf.model.script(call("specialist"), "Done.")
    original = await zf.run(await zf.agent(sub_agents=[link]))
    replay = await replay_run(zf, original)
    assert replay["agent_id"] == specialist["id"]
    assert (original["agent_version"], replay["agent_version"]) == (2, 1)
