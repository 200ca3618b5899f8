"""The inbox in the Python client and in exports, and the limits of the operator role."""

import httpx
import pytest

from tests.support.flows import build_linear_flow, build_node, connect_flow_chat
from tests.support.inbox import create_operator
from tests.support.rows import export_workspace
from zupflow.client import AsyncZupflow
from zupflow.testing import ApiError, Chat


async def test_client_works_a_conversation(zf):
    handoff = build_node("operator", "handoff", queue="billing", note="Needs help")
    chat, _ = await connect_flow_chat(zf, build_linear_flow(handoff))
    await chat.say("My invoice is wrong")
    http = httpx.AsyncClient(transport=httpx.ASGITransport(zf.node.app))
    organization = AsyncZupflow(zf.org.key, "http://zupflow.test", http=http)
    client = organization.in_workspace(zf.scope.workspace_id)

    queue, reply = await client.queues.create("sales"), await client.saved_replies.create("Hi", "A")
    queue = await client.queues.update(queue.id, description="New customers")
    reply = await client.saved_replies.update(reply.id, text="Hello")
    assert (queue.description, reply.text) == ("New customers", "Hello")
    assert [item async for item in client.queues.list()] == [await client.queues.get(queue.id)]
    assert await client.saved_replies.get(reply.id) == reply

    [entry] = [item async for item in client.inbox.list(q="invoice", status="waiting")]
    assert (await client.inbox.summary()).queue_counts == {"billing": 1}
    assert (await client.inbox.handoffs(entry.id)).data[0].note == "Needs help"
    assert (await client.inbox.claim_next(queue="billing")).assignee_id
    moved = await client.inbox.assign(entry.id, assignee_id=None, queue="sales")
    assert (moved.assignee_id, moved.queue, moved.unread_count) == (None, "sales", 1)
    assert (await client.inbox.claim(entry.id)).assignee_id
    await client.inbox.mark_read(entry.id)
    assert (await client.inbox.get(entry.id)).unread_count == 0

    note = await client.notes.create(entry.id, "A regular")
    assert [item async for item in client.notes.list(entry.id)] == [note]
    file = (await zf.ws.request("POST", "/files", params={"name": "a.txt"}, content="Paid")).json()
    await zf.ws.post(f"/conversations/{entry.id}/messages", text="Here", file_ids=[file["id"]])
    await zf.settle()
    message_id = (await client.inbox.get(entry.id)).preview.id
    chunks = [chunk async for chunk in client.inbox.download(entry.id, message_id, file["id"])]
    assert b"".join(chunks) == b"Paid"

    await client.notes.delete(entry.id, note.id)
    await client.queues.delete(queue.id)
    await client.saved_replies.delete(reply.id)
    for listing in (client.notes.list(entry.id), client.queues.list(), client.saved_replies.list()):
        assert [item async for item in listing] == []


@pytest.mark.both_databases
async def test_export_contains_assignments_notes_queues_and_saved_replies(zf):
    chat = await Chat.connect(zf)
    await chat.say("Help")
    queue = await zf.ws.post("/queues", name="billing")
    reply = await zf.ws.post("/saved-replies", name="Greeting", text="Hello")
    note = await zf.ws.post(f"/conversations/{chat.conversation_id()}/notes", text="A regular")
    await zf.ws.post(f"/inbox/{chat.conversation_id()}/assign", queue="billing")
    entry = await zf.ws.post("/inbox-claims")
    records = await export_workspace(zf)
    assert (records["queues"], records["saved_replies"]) == ([queue], [reply])
    assert records["conversation_notes"] == [note]
    [conversation] = records["conversations"]
    for field in ("queue", "assignee_id", "unread_count"):
        assert conversation[field] == entry[field]


async def test_operator_cannot_read_configuration_or_export(zf):
    operator = await create_operator(zf)
    for path in ("/agents", "/flows", "/runs", "/connections", "/files", "/exports", "/audit"):
        with pytest.raises(ApiError, match="you have operator"):
            await operator.get(path)
    with pytest.raises(ApiError, match="you have operator"):
        await operator.post("/exports")
