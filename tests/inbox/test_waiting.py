"""Waiting, unread counts, assignment and handoffs, through the API."""

import pytest
import trio

from tests.support.flows import build_linear_flow, build_message_node, build_node, connect_flow_chat
from tests.support.identity import create_member
from tests.support.inbox import create_operator, get_entry, list_names
from tests.support.receiver import FakeWebhookReceiver
from tests.support.rows import count_rows
from zupflow.core.chat.channels import Author
from zupflow.testing import Chat, Harness, call
from zupflow.testing.harness import Api, ApiError

HANDOFF = build_linear_flow(
    build_node("operator", "handoff", queue="billing", note="Needs help"),
    build_message_node("end", "Goodbye"),
)


async def test_handoff_waits_until_a_reply_and_again_after_the_next_message(zf):
    chat, _ = await connect_flow_chat(zf, HANDOFF)
    operator, path = await create_operator(zf), f"/conversations/{chat.conversation_id()}"
    await chat.say("Help")
    first = await get_entry(chat)
    await zf.advance(30)
    await chat.say("Anyone\nthere?")
    entry = await get_entry(chat)
    assert (entry["queue"], entry["unread_count"]) == ("billing", 2)
    assert entry["preview"]["text"] == "Anyone there?"
    assert entry["waiting_since"] == first["waiting_since"] is not None

    await operator.post(f"{path}/messages", text="Yes")
    await zf.settle()
    entry = await get_entry(chat)
    assert (entry["waiting_since"], entry["unread_count"]) == (None, 0)
    assert entry["assignee_id"].startswith("mem_")
    await chat.say("Thanks")
    assert (await operator.get("/inbox-summary"))["assigned_to_me_count"] == 1

    (handoff,) = (await operator.get(f"/inbox/{entry['id']}/handoffs"))["data"]
    await operator.post(f"/flow-sessions/{handoff['session_id']}/hand-back")
    await zf.settle()
    entry = await get_entry(chat)
    assert [entry[field] for field in ("waiting_since", "queue", "assignee_id")] == [None] * 3


async def test_waiting_list_is_oldest_first_and_omits_answered_conversations(zf):
    answered, unanswered = await Chat.connect(zf, await zf.agent()), await Chat.connect(zf)
    await answered.say("Hello", Author("U0", "Answered", team_id="T1"))
    for index in (1, 2, 3, 1):
        await unanswered.say("Hello", Author(f"U{index}", f"Visitor {index}", team_id="T1"))
        await zf.advance(1)
    assert await list_names(zf.ws, status="waiting", limit=2) == [f"Visitor {n}" for n in (1, 2, 3)]
    assert await list_names(zf.ws, limit=3) == ["Visitor 1", "Visitor 3", "Visitor 2", "Answered"]
    await zf.ws.post(f"/conversations/{unanswered.conversation_id('DU2')}/release")
    await zf.settle()
    summary = await zf.ws.get("/inbox-summary")
    assert (summary["waiting_count"], summary["newest"]["name"]) == (2, "Visitor 3")


async def test_two_operators_drain_a_queue_without_sharing_a_conversation(zf):
    chat, _ = await connect_flow_chat(zf, HANDOFF)
    for index in range(12):
        await chat.say("Help", f"U{index}")
    operators, claimed_ids = [await create_operator(zf), await create_operator(zf)], []

    async def drain_queue(operator):
        while True:
            response = await operator.request("POST", "/inbox-claims", json={"queue": "billing"})
            if response.status_code == 409:
                return
            claimed_ids.append(response.json()["id"])

    async with trio.open_nursery() as nursery:
        for operator in operators * 3:
            nursery.start_soon(drain_queue, operator)
    assert sorted(claimed_ids) == sorted(chat.conversation_id(f"DU{n}") for n in range(12))
    assigned = [await list_names(operator, assignee="me") for operator in operators]
    assert len(assigned[0]) + len(assigned[1]) == 12


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/inbox/{}/claim", {}),
        ("/conversations/{}/messages", {"text": "Mine"}),
        ("/conversations/{}/take-over", {}),
    ],
)
async def test_only_one_of_two_simultaneous_operators_gets_a_conversation(zf, path, body):
    chat, statuses = await Chat.connect(zf), []
    await chat.say("Hello")

    async def send_request(operator):
        response = await operator.request("POST", path.format(chat.conversation_id()), json=body)
        statuses.append(response.status_code)

    operators = [await create_operator(zf), await create_operator(zf)]
    async with trio.open_nursery() as nursery:
        for operator in operators:
            nursery.start_soon(send_request, operator)
    assert min(statuses) < 300
    assert max(statuses) == 409


@pytest.mark.parametrize("path", ["/conversations/{0}/release", "/flow-sessions/{1}/hand-back"])
async def test_operator_resolves_a_colleagues_conversation_only_after_reassigning_it(zf, path):
    chat, _ = await connect_flow_chat(zf, HANDOFF)
    await chat.say("Help")
    assignee, colleague = await create_operator(zf), await create_operator(zf)
    entry = await assignee.post("/inbox-claims")
    (handoff,) = (await assignee.get(f"/inbox/{entry['id']}/handoffs"))["data"]
    path = path.format(entry["id"], handoff["session_id"])
    with pytest.raises(ApiError, match="is assigned to"):
        await colleague.post(path)
    await zf.settle()
    assert await get_entry(chat) == entry
    await colleague.post(f"/inbox/{entry['id']}/assign", assignee_id=None)
    await colleague.post(path)


async def test_assignment_accepts_only_existing_queues_and_members(zf):
    chat, operator = await Chat.connect(zf), await create_operator(zf)
    await chat.say("Hello")
    path = f"/inbox/{chat.conversation_id()}/assign"
    for field in ("queue", "assignee_id"):
        with pytest.raises(ApiError, match=field):
            await operator.post(path, **{field: "sales"})
    await zf.ws.post("/queues", name="sales")
    with pytest.raises(ApiError, match="already exists"):
        await zf.ws.post("/queues", name="sales")
    await operator.post(path, queue="sales")
    assert (await operator.get("/inbox-summary"))["queue_counts"] == {"sales": 1}


async def test_agent_hands_off_and_notes_reach_neither_contact_nor_model(zf):
    agent = await zf.agent(operator_handoff=True, operator_queue="sales")
    chat, requests = await Chat.connect(zf, agent), []
    path = f"/conversations/{chat.conversation_id()}"
    zf.model.script(call("hand_off_to_operator", reason="Wants a discount"), "A person will reply.")
    assert await chat.say("A human, please") == ["A person will reply."]
    await zf.restart()
    await zf.advance(1)
    assert await chat.say("Hello?") == []
    entry = await get_entry(chat)
    assert entry["queue"] == "sales"
    assert entry["waiting_since"]
    await zf.ws.post(f"{path}/notes", text="Confidential margin")
    notes = (await zf.ws.get(f"{path}/notes"))["data"]
    assert [note["text"] for note in notes] == ["Confidential margin", "Wants a discount"]

    async def record_request(turn):
        requests.append(repr(turn))
        return "Back again"

    zf.model.script(record_request)
    await zf.ws.post(f"{path}/release")
    assert await chat.say("One more thing") == ["Back again"]
    assert "Confidential" not in str([requests, chat.fake.texts(), await chat.transcript()])
    assert (await get_entry(chat))["waiting_since"] is None


async def test_agent_handoff_sends_a_webhook_that_is_erased_with_the_contact(clock):
    receiver, url = FakeWebhookReceiver(), "https://backend.example/hook"
    async with Harness.start(outbound=receiver) as zf:
        await zf.org.post("/webhooks", url=url, events=["conversation.handed_off"])
        agent = await zf.agent(operator_handoff=True, operator_queue="sales")
        chat = await Chat.connect(zf, agent)
        zf.model.script(call("hand_off_to_operator", reason="Asks for a discount"), "One moment.")
        await chat.say("A human, please")
        await zf.settle()
        assert [body["data"] for body in receiver.bodies(url)] == [
            {
                "conversation_id": chat.conversation_id(),
                "contact_id": chat.contact_id(),
                "agent_id": agent["id"],
                "run_id": (await zf.ws.get("/runs"))["data"][0]["id"],
                "queue": "sales",
                "reason": "Asks for a discount",
            }
        ]
        assert await count_rows(zf, "webhook_deliveries") == 1
        await zf.ws.delete(f"/contacts/{chat.contact_id()}")
        await zf.settle()
        assert await count_rows(zf, "webhook_deliveries") == 0


@pytest.mark.both_databases
@pytest.mark.parametrize("new_role", [None, "viewer", "developer"])
async def test_conversation_is_unassigned_when_its_assignee_can_no_longer_reply(zf, new_role):
    chat = await Chat.connect(zf)
    await chat.say("Help")
    owner, member = await create_member(zf, "owner"), await create_member(zf, "operator")
    await Api(zf.http, zf.ws.path, member.key).post("/inbox-claims")
    if new_role:
        await owner.patch(f"/members/{member.id}", role=new_role)
    else:
        await owner.delete(f"/members/{member.id}")
    expected_assignee_id = member.id if new_role == "developer" else None
    assert (await get_entry(chat))["assignee_id"] == expected_assignee_id
