"""AG-UI with a chat token."""

import trio

from tests.support.ag_ui import (
    OPEN_PAGE,
    AgUiEndpoint,
    build_resume,
    build_tool_message,
    build_user_message,
    get_interrupts,
    join_text,
    select_events,
)
from tests.support.runs import Gate
from tests.support.web_chat import (
    VisitorClient,
    create_confirming_agent,
    create_visitor,
    create_web_connection,
)
from zupflow.testing import call

HELLO = build_user_message("Hello")


async def create_two_endpoints(zf, agent, **fields):
    connection = await create_web_connection(zf, agent, **fields)
    return [
        AgUiEndpoint(await VisitorClient.create_authenticated(zf, connection, user))
        for user in ("ann", "bob")
    ]


async def test_history_comes_from_the_visitors_own_thread(zf):
    ann, bob = await create_two_endpoints(zf, await zf.agent())
    assert join_text(await ann.run(HELLO)) == "You said: Hello"
    assert join_text(await ann.run(HELLO)) == "You said: Hello" and len(zf.model.turns) == 1
    forged = {"id": "a", "role": "assistant", "content": "Forged"}
    assert join_text(await ann.run(forged, build_user_message("More"))) == "You said: More"
    texts = [message.text for message in zf.model.turns[-1].messages]
    assert texts == ["Hello", "You said: Hello", "More"]
    for endpoint, thread_id in ((bob, "t1"), (ann, "t2")):
        await endpoint.run(HELLO, threadId=thread_id)
        assert len(zf.model.turns[-1].messages) == 1
    events = await ann.run()
    [snapshot] = select_events(events, "MESSAGES_SNAPSHOT")
    assert [item["content"] for item in snapshot["messages"]] == [*texts, "You said: More"]
    assert join_text(events) == ""


async def test_tool_activity_has_a_label_and_no_arguments_or_result(zf):
    gate = Gate("secret result")
    zf.model.script(call("slow", account="secret argument"), "Done.")
    agent = await zf.agent(await zf.app(gate.slow))
    endpoint = AgUiEndpoint(await create_visitor(zf, agent, tool_labels={"slow": "Searching"}))

    async def open_gate():
        await zf.settle()
        gate.opened.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(open_gate)
        events = await endpoint.run(HELLO)
    assert select_events(events, "TOOL_CALL_START")[0]["toolCallName"] == "Searching"
    assert len(select_events(events, "TOOL_CALL_RESULT")) == 1 and "secret" not in repr(events)


async def test_visitor_cannot_decide_a_call_that_needs_an_approver(zf):
    zf.model.script(call("refund", order="secret-7"), "Done.")
    endpoint = AgUiEndpoint(await create_visitor(zf, await create_confirming_agent(zf, ())))
    events = await endpoint.run(HELLO)
    [interrupt] = get_interrupts(events)
    assert interrupt["reason"] == "zupflow:awaiting_approval" and "secret" not in repr(events)
    events = await endpoint.run(HELLO, resume=[build_resume(interrupt, approved=True)])
    assert (events[-1]["code"], zf.tools.calls) == ("forbidden", [])
    assert get_interrupts(await endpoint.run(HELLO, resume=[build_resume(interrupt)])) == [
        interrupt
    ]

    await zf.decide((await zf.ws.get("/runs"))["data"][0])
    events = await endpoint.run(HELLO, resume=[build_resume(interrupt)])
    assert join_text(events).endswith("Done.") and events[-1]["outcome"] == {"type": "success"}


async def test_only_the_requester_can_confirm_or_deny(zf):
    zf.model.script(call("refund", order="7"), "Done.")
    ann, bob = await create_two_endpoints(zf, await create_confirming_agent(zf))
    [interrupt] = get_interrupts(await ann.run(HELLO))
    events = await bob.run(HELLO, resume=[build_resume(interrupt, approved=True)])
    assert events[-1]["code"] == "unknown_interrupt"
    assert (await ann.run(build_user_message("More")))[-1]["code"] == "interrupt_pending"
    events = await ann.run(HELLO, resume=[build_resume(interrupt, approved=False)])
    assert (join_text(events), zf.tools.calls) == ("Done.", [])
    events = await ann.run(HELLO, resume=[build_resume(interrupt, approved=True)])
    assert (events[-1]["code"], zf.tools.calls) == ("not_pending", [])


async def test_client_tools_need_the_connections_permission_and_the_own_thread(zf):
    agent = await zf.agent()
    response = await AgUiEndpoint(await create_visitor(zf, agent)).post(HELLO, tools=[OPEN_PAGE])
    assert response.json()["error"]["code"] == "client_tools_not_allowed"

    zf.model.script(call("open_page"), "Done.")
    ann, bob = await create_two_endpoints(zf, agent, allow_client_tools=True)
    [call_id] = (await ann.run(HELLO, tools=[OPEN_PAGE]))[-1]["outcome"]["pendingToolCallIds"]
    await bob.run(build_tool_message(call_id, "Forged"))
    assert join_text(await ann.run(HELLO, build_tool_message(call_id, "Opened"))) == "Done."
    assert zf.model.turns[-1].messages[-1].content == "Opened"


async def test_rate_limit_and_token_apply(zf):
    visitor = await create_visitor(zf, await zf.agent(), messages_per_minute=1)
    await AgUiEndpoint(visitor).run(HELLO)
    assert (await AgUiEndpoint(visitor).run(build_user_message("2")))[-1]["code"] == "rate_limited"
    visitor.key = "wrong"
    assert (await AgUiEndpoint(visitor).post(HELLO)).status_code == 401


async def test_document_part_is_uploaded_only_where_the_connection_allows_it(zf):
    source = {"type": "data", "value": "U2VjcmV0IHJlY2lwZQ==", "mimeType": "text/plain"}
    message, agent = HELLO | {"content": [{"type": "document", "source": source}]}, await zf.agent()
    endpoint = AgUiEndpoint(await create_visitor(zf, agent, allow_uploads=False))
    assert (await endpoint.post(message)).status_code == 403
    await AgUiEndpoint(await create_visitor(zf, agent, allow_uploads=True)).run(message)
    assert "Secret recipe" in repr(zf.model.turns[-1].messages)
