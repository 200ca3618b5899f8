import pytest
import trio

from tests.support.flows import (
    build_edge,
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    connect_flow_chat,
    list_flow_sessions,
    publish_flow,
)
from zupflow.core.chat.channels import Address
from zupflow.testing import Chat, call
from zupflow.testing.harness import ApiError

GREETING_FLOW = build_linear_flow(
    build_input_node("name", "Your name?"), build_message_node("greet", "Hello {{ flow.name }}")
)
ERROR_NODE = build_message_node("sorry", "Sorry: {{ system.error.code }}")


def look_up(order):
    return {"order": order, "state": "shipped"}


def script_replies(zf, *replies):
    remaining_replies = iter(replies)
    zf.model.script(lambda turn: next(remaining_replies))


def build_tool_flow():
    return build_linear_flow(
        build_node(
            "find", "tool", app="shop", tool="look_up", arguments={"order": 7}, variable="found"
        ),
        build_input_node("more", "It has {{ flow.found.state }}. More?"),
        build_message_node("bye", "Noted: {{ flow.more }}"),
        branches=[("find", "error", ERROR_NODE)],
    )


async def connect_granted_tool_flow(zf, level="allow", **fields):
    app = await zf.app(look_up, level=level)
    chat, flow = await connect_flow_chat(zf, build_tool_flow(), **fields)
    await zf.ws.post(f"/flows/{flow['id']}/grants", app_id=app["id"], tools=["look_up"])
    return chat


@pytest.mark.both_databases
async def test_default_flow_session_survives_restart(zf):
    chat, flow = await connect_flow_chat(zf, GREETING_FLOW)
    assert await chat.say("Hi") == ["Your name?"]
    await zf.restart()
    await chat.say(" Ada ")
    await zf.advance(60)  # On PostgreSQL, the previous node's leases must expire.
    assert chat.fake.texts() == ["Your name?", "Hello Ada"]

    (session,) = await list_flow_sessions(zf, flow_id=flow["id"])
    assert (session["status"], session["variables"]) == ("completed", {"name": "Ada"})
    first = await zf.ws.get(f"/flow-sessions/{session['id']}/steps", limit=2)
    second_page = await zf.ws.get(
        f"/flow-sessions/{session['id']}/steps", cursor=first["next_cursor"]
    )
    assert [(step["node"], step["result"]) for step in first["data"] + second_page["data"]] == [
        ("name", "waits for answer"),
        ("name", "leaves by default"),
        ("greet", "leaves by default"),
    ]
    assert second_page["next_cursor"] is None


async def test_concurrent_messages_start_one_session_and_are_handled_in_order(zf):
    chat, _ = await connect_flow_chat(
        zf,
        build_linear_flow(
            build_input_node("a"),
            build_input_node("b"),
            build_message_node("c", "{{ flow.a }}{{ flow.b }}"),
        ),
    )
    burst = [chat.fake.message(text) for text in ("Hi", "x", "y")]
    await zf.services.stores.inbox.accept_deliveries(zf.scope, chat.id, burst)
    assert len(await list_flow_sessions(zf)) == 1
    assert chat.fake.texts() == ["?", "?", "xy"]


async def test_session_retains_its_version_after_flow_is_deleted(zf):
    chat, flow = await connect_flow_chat(zf, GREETING_FLOW)
    await chat.say("Hi")
    await zf.ws.patch(
        f"/flows/{flow['id']}",
        definition=build_linear_flow(build_message_node("new", "Version two")),
    )
    assert (await zf.ws.post(f"/flows/{flow['id']}/publish"))["version"] == 2
    assert await chat.say("Hi", "U2") == ["Version two"]
    await zf.ws.delete(f"/flows/{flow['id']}")
    await zf.restart()
    assert await chat.say("Ada") == ["Hello Ada"]


async def test_triggers_precede_agent_but_keyword_can_answer_question(zf):
    triggers = {"keywords": ["Sign up"], "commands": ["/join"]}
    flow = await publish_flow(zf.org, GREETING_FLOW | {"triggers": triggers})
    zf.model.script("An agent's answer")
    chat = await Chat.connect(zf, await zf.agent(), flow_ids=[flow["id"]])
    assert await chat.say("How do I sign up?") == ["An agent's answer"]
    assert await chat.say("SIGN  up!") == ["Your name?"]
    assert await chat.say("/Join now") == ["Your name?"]
    assert await chat.say("sign up") == ["Hello sign up"]
    assert [record["status"] for record in await list_flow_sessions(zf)] == [
        "completed",
        "cancelled",
    ]


async def test_stale_button_does_not_answer_current_question(zf):
    definition = build_linear_flow(
        build_input_node("a", "One?", kind="confirm"), build_input_node("b", "Two?", kind="confirm")
    )
    chat, _ = await connect_flow_chat(zf, definition)
    await chat.say("Hi")
    first = chat.fake.posts[-1]
    assert await chat.press("Yes") == ["Two?"]
    assert await chat.send(chat.fake.press(first, "No")) == []
    await chat.press("No", "U2")
    assert (await list_flow_sessions(zf))[0]["variables"] == {"a": True}
    messages = [message for message in await chat.transcript() if message["role"] == "contact"]
    assert (messages[1]["text"], messages[2]["reason"]) == ("Yes", "stale_button")


async def test_question_times_out_and_idle_session_expires(zf):
    reminder_node = build_input_node("again", "Still there?")
    chat, _ = await connect_flow_chat(
        zf,
        build_linear_flow(
            build_input_node("a", timeout="10m"), branches=[("a", "timeout", reminder_node)]
        ),
    )
    await chat.say("Hi")
    await zf.advance(599)
    assert chat.fake.texts() == ["?"]
    await zf.advance(2)
    assert chat.fake.texts() == ["?", "Still there?"]
    await zf.advance(hours=24)
    assert (await list_flow_sessions(zf))[0]["status"] == "expired"


async def test_delayed_session_does_not_block_other_sessions(zf):
    chat, _ = await connect_flow_chat(zf, GREETING_FLOW)
    reminder_flow = build_linear_flow(
        build_node("wait", "delay", duration="1h"),
        build_message_node("ping", "Pay {{ flow.invoice }}"),
    )
    await publish_flow(zf.org, reminder_flow | {"triggers": {"events": ["due"]}}, "later")
    await chat.say("Hi")
    event = {"name": "due", "contact_id": chat.contact_id(), "data": {"invoice": 7}}
    assert len((await zf.ws.post("/flow-events", **event))["data"]) == 1
    assert (await zf.ws.post("/flow-events", **event | {"name": "other"}))["data"] == []
    assert await chat.say("Ada") == ["Hello Ada"]
    await zf.restart()
    await zf.advance(hours=1.01)
    assert chat.fake.texts()[-1] == "Pay 7"


async def test_message_is_queued_during_short_delay(zf):
    definition = build_linear_flow(
        build_node("wait", "delay", duration=3),
        build_input_node("a"),
        build_message_node("b", "{{ flow.a }}"),
    )
    chat, _ = await connect_flow_chat(zf, definition)
    assert await chat.say("Hi") == await chat.say("early") == []
    await zf.advance(4)
    assert chat.fake.texts() == ["?", "early"]


async def test_api_start_is_idempotent_and_session_can_be_cancelled(zf):
    chat, _ = await connect_flow_chat(zf, build_linear_flow(build_message_node("hi", "Hi")))
    await chat.say("Hi")
    flow = await publish_flow(
        zf.ws, build_linear_flow(build_input_node("a", "About {{ flow.order }}?")), "survey"
    )
    body = {"contact_id": chat.contact_id(), "variables": {"order": 7}}
    for _ in range(2):
        response = await zf.ws.request(
            "POST", f"/flows/{flow['id']}/sessions", json=body, headers={"Idempotency-Key": "k"}
        )
    await zf.ws.post(f"/flow-sessions/{response.json()['id']}/cancel")
    assert [record["status"] for record in await list_flow_sessions(zf, flow_id=flow["id"])] == [
        "cancelled"
    ]
    assert chat.fake.texts() == ["Hi", "About 7?"]


@pytest.mark.both_databases
async def test_contact_state_persists_across_sessions_until_contact_is_erased(zf):
    known_contact_node = build_message_node(
        "back", {"en": "Back, {{ contact.name }}", "de": "Hallo {{ contact.name }}"}
    )
    definition = build_linear_flow(
        build_node("seen", "branch", cases=[{"when": "'met' in contact.tags", "handle": "known"}]),
        build_input_node("name", variable="contact.name"),
        build_node("tag", "set_tag", add="met"),
        build_node("german", "assign", values={"contact.language": "de-AT"}),
        branches=[("seen", "known", known_contact_node)],
    )
    chat, _ = await connect_flow_chat(zf, definition)
    await chat.say("Hi")
    await chat.say("Ada")
    assert await chat.say("Hi") == ["Hallo Ada"]
    contact = await zf.ws.get(f"/contacts/{chat.contact_id()}")
    assert (contact["attributes"], contact["tags"]) == ({"name": "Ada"}, ["met"])
    await zf.ws.delete(f"/contacts/{chat.contact_id()}")
    assert await list_flow_sessions(zf) == []


async def test_tool_node_stores_result(zf):
    chat = await connect_granted_tool_flow(zf)
    assert await chat.say("Hi") == ["It has shipped. More?"]
    assert [tool_call.arguments for tool_call in zf.tools.calls] == [{"order": 7}]


async def test_ungranted_tool_is_not_called(zf):
    await zf.agent(await zf.app(look_up))
    chat, _ = await connect_flow_chat(zf, build_tool_flow())
    assert await chat.say("Hi") == ["Sorry: denied"]
    assert zf.tools.calls == []


@pytest.mark.parametrize("decision", ["approved", "denied"])
async def test_tool_call_and_early_answer_wait_for_approval(zf, decision):
    chat = await connect_granted_tool_flow(zf, "approve")
    assert "must approve" in (await chat.say("Hi"))[0]
    assert zf.tools.calls == []
    run = await zf.ws.get(f"/runs/{(await list_flow_sessions(zf))[0]['run_id']}")
    if decision == "approved":
        await chat.say("no")
    await zf.restart()
    await zf.decide(run, decision)
    last = {"approved": "Noted: no", "denied": "Sorry: approval_denied"}[decision]
    assert (chat.fake.texts()[-1], len(zf.tools.calls)) == (last, decision == "approved")


async def test_tool_call_interrupted_by_crash_is_not_repeated(zf):
    async def hang(order):
        await trio.sleep_forever()

    chat = await connect_granted_tool_flow(zf)
    zf.tools.add("shop", hang, name="look_up")
    await chat.say("Hi")
    await zf.restart()
    await zf.advance(5)
    assert len(zf.tools.calls) == 1
    assert chat.fake.texts()[0].startswith("Sorry: ") and "unknown" in chat.fake.texts()[0]


@pytest.mark.parametrize("cancel_method", ["command", "api"])
async def test_cancelling_session_cancels_run_awaiting_approval(zf, cancel_method):
    chat = await connect_granted_tool_flow(zf, "approve")
    await chat.say("Hi")
    (session,) = await list_flow_sessions(zf)
    if cancel_method == "command":
        assert await chat.say("/cancel") == ["Cancelled."]
    else:
        await zf.ws.post(f"/flow-sessions/{session['id']}/cancel")
    assert (await list_flow_sessions(zf))[0]["status"] == "cancelled"
    assert (await zf.read({"id": session["run_id"]}))["status"] == "cancelled"


async def test_agent_is_retried_until_output_matches_schema(zf):
    await zf.agent(await zf.app(look_up))
    schema = {"type": "object", "required": ["topic"]}
    sort = build_node("sort", "agent", agent="assistant", schema=schema, variable="sorted")
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(sort, build_message_node("tell", "{{ flow.sorted.topic }}"))
    )
    script_replies(zf, call("look_up", order=1), "Billing!", '```json\n{"topic": "billing"}\n```')
    assert await chat.say("My invoice") == ["billing"]


async def test_agent_selects_invalid_after_its_retries(zf):
    await zf.agent()
    sort = build_node("sort", "agent", agent="assistant", schema={"type": "object"}, variable="x")
    branches = [("sort", "invalid", build_message_node("unsure", "Which topic?"))]
    chat, _ = await connect_flow_chat(zf, build_linear_flow(sort, branches=branches))
    zf.model.script("Billing!")
    assert await chat.say("My invoice") == ["Which topic?"]
    assert [turn.output_schema for turn in zf.model.turns] == [{"type": "object"}] * 2


async def test_agent_converses_until_hand_back(zf):
    agent = await zf.agent()
    agent_node = build_node("talk", "agent", agent=agent["id"], converse=True, outcomes=["human"])
    branches = [
        ("talk", "human", build_message_node("human", "Fetching somebody")),
        ("talk", "error", ERROR_NODE),
    ]
    chat, _ = await connect_flow_chat(zf, build_linear_flow(agent_node, branches=branches))
    script_replies(zf, "Which order?", "One moment. [[done: Human]]")
    assert await chat.say("Help") == ["Which order?"]
    assert await chat.say("[[done]] 7") == ["One moment.", "Fetching somebody"]
    assert len({run["session_id"] for run in (await zf.ws.get("/runs"))["data"]}) == 1
    await zf.org.delete(f"/agents/{agent['id']}")
    assert await chat.say("Help") == ["Sorry: agent_deleted"]


def build_handoff_flow():
    return build_linear_flow(
        build_node(
            "desk", "handoff", text="Wait", timeout="1h", outcomes=["solved"], variable="notes"
        ),
        branches=[
            ("desk", "solved", build_message_node("done", "Solved: {{ flow.notes.ticket }}")),
            ("desk", "timeout", build_message_node("late", "Nobody is in")),
        ],
    )


@pytest.mark.both_databases
async def test_operator_replies_and_hands_back(zf):
    chat, _ = await connect_flow_chat(zf, build_handoff_flow(), await zf.agent())
    assert await chat.say("Hi") == ["Wait"]
    assert await chat.say("Hello?") == []
    (session,) = await list_flow_sessions(zf, status="handed_off")
    path = f"/flow-sessions/{session['id']}"
    await zf.advance(hours=0.9)
    await zf.ws.post(f"{path}/reply", text="I am here")
    await zf.advance(hours=0.9)
    with pytest.raises(ApiError, match="default, solved"):
        await zf.ws.post(f"{path}/hand-back", outcome="fixed")
    await zf.ws.post(f"{path}/hand-back", outcome="solved", data={"ticket": 9})
    await zf.settle()
    assert chat.fake.texts() == ["Wait", "I am here", "Solved: 9"]
    with pytest.raises(ApiError, match="not_handed_off"):
        await zf.ws.post(f"{path}/reply", text="One more thing")


async def test_contact_messages_do_not_extend_handoff_timeout(zf):
    chat, _ = await connect_flow_chat(zf, build_handoff_flow())
    for _ in range(3):
        await chat.say("Hello?")
        await zf.advance(hours=0.35)
    assert chat.fake.texts() == ["Wait", "Nobody is in"]


async def test_cycle_fails_session_and_notifies_contact(zf):
    cyclic_flow = build_linear_flow(
        build_node("spin", "assign", values={"n": 1}), edges=[build_edge("spin", "default", "spin")]
    )
    chat, _ = await connect_flow_chat(zf, cyclic_flow | {"error_text": "Oops"})
    assert await chat.say("Hi") == ["Oops"]
    assert (await list_flow_sessions(zf))[0]["error"]["code"] == "step_budget"


async def test_group_flow_requires_mention_and_ignores_other_contacts(zf):
    chat, _ = await connect_flow_chat(zf, GREETING_FLOW)
    group = {"address": Address("C1", "1.0"), "direct": False}
    assert await chat.say("Morning, all", **group) == []
    assert await chat.say("Hi", mentioned=True, **group) == ["Your name?"]
    assert await chat.say("Bob", "U2", **group) == []
    assert await chat.say("Ada", **group) == ["Hello Ada"]


async def test_answer_received_before_timeout_is_accepted_when_handled_late(zf):
    timeout_branches = [("a", "timeout", build_message_node("late", "Too late"))]
    chat, _ = await connect_flow_chat(
        zf,
        build_linear_flow(
            build_input_node("a", timeout=60),
            build_message_node("ok", "In time"),
            branches=timeout_branches,
        ),
    )
    await chat.say("Hi")
    await zf.ws.post("/pause")
    await chat.say("Here")
    await zf.advance(600)
    await zf.ws.post("/resume")
    await zf.advance(1)
    assert chat.fake.texts() == ["?", "In time"]


async def test_delayed_sessions_resume_in_order_and_are_limited_in_number(zf):
    chat, _ = await connect_flow_chat(zf, build_linear_flow(build_message_node("hi", "Hi")))
    await chat.say("Hi")
    reminder_flow = build_linear_flow(
        build_node("wait", "delay", duration="{{ flow.n }}m"),
        build_message_node("ping", "{{ flow.n }}"),
    )
    path = f"/flows/{(await publish_flow(zf.ws, reminder_flow, 'later'))['id']}/sessions"
    for n in range(21, 0, -1):
        await zf.ws.post(path, contact_id=chat.contact_id(), variables={"n": n})
    await zf.advance(hours=1)
    assert chat.fake.texts()[1:] == [str(n) for n in range(2, 22)]
    assert [record["variables"] for record in await list_flow_sessions(zf, status="cancelled")] == [
        {"n": 1}
    ]
