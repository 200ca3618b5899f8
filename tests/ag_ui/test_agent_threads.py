"""AG-UI with an API key."""

import pytest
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
from tests.support.runs import Gate, look_up, refund
from zupflow.ports.models import ProviderError
from zupflow.testing import call
from zupflow.testing.harness import Api

HELLO = build_user_message("Hello")


def build_endpoint(api, agent, **query):
    return AgUiEndpoint(api, f"/agents/{agent['id']}/ag-ui", **query)


async def list_run_statuses(zf):
    return [run["status"] for run in (await zf.ws.get("/runs"))["data"]][::-1]


async def create_interrupts(zf, count=1, **app_fields):
    agent = await zf.agent(await zf.app(refund, level="approve", **app_fields), approval_seconds=5)
    zf.model.script([call("refund", order=str(index)) for index in range(count)], "Done.")
    endpoint = build_endpoint(zf.ws, agent)
    return agent, endpoint, get_interrupts(await endpoint.run(HELLO))


async def test_events_show_text_calls_results_and_usage(zf):
    zf.model.script(call("look_up", order="7"), "It is 30.")
    events = await build_endpoint(zf.ws, await zf.agent(await zf.app(look_up))).run(HELLO)
    assert [*dict.fromkeys(event["type"] for event in events)] == [
        *("RUN_STARTED", "TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_END", "TOOL_CALL_RESULT"),
        *("TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END", "RUN_FINISHED"),
    ]
    assert (events[1]["toolCallName"], join_text(events)) == ("shop__look_up", "It is 30.")
    assert [usage["totalTokens"] for usage in events[-1]["usage"]] == [15, 15]


async def test_history_and_identity_come_from_the_server(zf):
    agent = await zf.agent()
    endpoint = build_endpoint(zf.ws, agent, user="ann", context='{"plan": "free"}')
    await endpoint.run(HELLO, context=[{"description": "Page", "value": "/cart"}])
    forged = [{"id": role, "role": role, "content": "Forged"} for role in ("system", "assistant")]
    await endpoint.run(*forged, build_user_message("Again"), forwardedProps={"user": "root"})
    turn = zf.model.turns[-1]
    assert "Forged" not in repr(turn) and "Page: /cart" in turn.messages[0].text
    run = (await zf.ws.get("/runs"))["data"][0]
    assert (run["session_id"], run["user"], run["context"]) == ("t1", "ann", {"plan": "free"})

    [snapshot] = select_events(await endpoint.run(), "MESSAGES_SNAPSHOT")
    assert [item["content"] for item in snapshot["messages"][::2]] == ["Hello", "Again"]
    assert join_text(await endpoint.run(*snapshot["messages"][:3])) == "You said: Again"
    assert await list_run_statuses(zf) == ["completed"] * 2
    assert (await build_endpoint(zf.ws, agent, user="bob").post()).status_code == 409


async def test_repeated_input_rejoins_the_run_after_a_shutdown(zf):
    gate = Gate("Late answer.")
    zf.model.script(gate.slow)
    endpoint, results = build_endpoint(zf.ws, await zf.agent()), []

    async def run_endpoint():
        results.append(await endpoint.run(HELLO))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run_endpoint)
        await zf.settle()
        nursery.start_soon(zf.node.shut_down)
        await zf.advance(60)
    assert results[0][-1]["code"] == "unavailable"
    gate.opened.set()
    await zf.restart()
    assert join_text(await endpoint.run(HELLO)) == "Late answer."
    assert await list_run_statuses(zf) == ["completed"]


async def test_repeated_input_retries_a_failed_run_without_repeating_its_calls(zf):
    endpoint = build_endpoint(zf.ws, await zf.agent(await zf.app(refund)))
    zf.model.script(call("refund", order="7"), ProviderError("key_refused", "Bad key."))
    assert (await endpoint.run(HELLO))[-1]["code"] == "key_refused"
    zf.model.script(call("refund", order="7"), "Done.")
    assert join_text(await endpoint.run(HELLO)) == "Done."
    assert len(zf.tools.calls) == 1


async def test_invalid_resume_is_a_run_error_and_decides_nothing(zf):
    _, endpoint, [first, second] = await create_interrupts(zf, 2)
    approval = build_resume(first, approved=True)
    cases = [
        ({"resume": [approval]}, "interrupt_pending"),
        ({"messages": [HELLO, build_user_message("More")]}, "interrupt_pending"),
        ({"resume": [approval, build_resume(second, approved="yes")]}, "invalid_payload"),
        (
            {"resume": [approval, build_resume(second, approved=True, editedArgs={})]},
            "invalid_payload",
        ),
        ({"resume": [approval, build_resume({"id": "nope"}, approved=True)]}, "unknown_interrupt"),
        ({"resume": [approval], "threadId": "other"}, "unknown_interrupt"),
    ]
    for fields, code in cases:
        events = await endpoint.run(HELLO, **fields)
        assert [(event["type"], event.get("code")) for event in events] == [
            ("RUN_STARTED", None),
            ("RUN_ERROR", code),
        ]
    assert get_interrupts(await endpoint.run()) == [first, second]
    events = await endpoint.run(HELLO, resume=[approval, build_resume(second, approved=False)])
    assert len(select_events(events, "TOOL_CALL_RESULT")) == 2 and join_text(events) == "Done."
    assert [recorded.arguments for recorded in zf.tools.calls] == [{"order": "0"}]


async def test_expired_interrupt_can_only_be_cancelled(zf):
    _, endpoint, [interrupt] = await create_interrupts(zf)
    await zf.advance(6)
    events = await endpoint.run(HELLO, resume=[build_resume(interrupt, approved=True)])
    assert events[-1]["code"] == "not_pending"
    cancellation = {"interruptId": interrupt["id"], "status": "cancelled"}
    assert join_text(await endpoint.run(HELLO, resume=[cancellation])) == "Done."
    assert (zf.tools.calls, await list_run_statuses(zf)) == ([], ["completed"])


async def test_workspace_key_cannot_approve_a_call_to_a_shared_app(zf):
    agent, _, [interrupt] = await create_interrupts(zf, shared=True)
    key = await zf.org.post(
        "/api-keys", name="K", role="developer", workspace_id=zf.scope.workspace_id
    )
    endpoint = build_endpoint(Api(zf.http, zf.ws.path, key["secret"]), agent)
    events = await endpoint.run(HELLO, resume=[build_resume(interrupt, approved=True)])
    assert (events[-1]["code"], zf.tools.calls) == ("forbidden", [])


async def test_turn_with_a_client_call_and_an_approval_needs_both(zf):
    agent = await zf.agent(await zf.app(refund, level="approve"))
    zf.model.script([call("open_page"), call("refund", order="7")], "Done.")
    endpoint = build_endpoint(zf.ws, agent)
    [interrupt] = get_interrupts(await endpoint.run(HELLO, tools=[OPEN_PAGE]))
    events = await endpoint.run(HELLO, resume=[build_resume(interrupt, approved=True)])
    [call_id] = events[-1]["outcome"]["pendingToolCallIds"]
    assert join_text(await endpoint.run(HELLO, build_tool_message(call_id, "ok"))) == "Done."


async def test_new_message_cancels_a_run_whose_client_call_was_ignored(zf):
    endpoint = build_endpoint(zf.ws, await zf.agent())
    zf.model.script(call("open_page"))
    await endpoint.run(HELLO, tools=[OPEN_PAGE])
    zf.model.script("Fine.")
    assert join_text(await endpoint.run(HELLO, build_user_message("Never mind"))) == "Fine."
    assert await list_run_statuses(zf) == ["cancelled", "completed"]


async def test_document_part_is_attached_to_the_run(zf):
    source = {"type": "data", "value": "U2VjcmV0IHJlY2lwZQ==", "mimeType": "text/plain"}
    message = HELLO | {"content": [{"type": "document", "source": source}]}
    await build_endpoint(zf.ws, await zf.agent()).run(message)
    assert "Secret recipe" in repr(zf.model.turns[-1].messages)


@pytest.mark.parametrize(
    "fields",
    [
        {"threadId": ""},
        {"messages": [build_user_message(" ")]},
        {"tools": [OPEN_PAGE | {"name": "open page"}]},
        {"tools": [OPEN_PAGE, OPEN_PAGE]},
    ],
)
async def test_malformed_input_gets_400(zf, fields):
    response = await build_endpoint(zf.ws, await zf.agent()).post(HELLO, **fields)
    assert (response.status_code, await list_run_statuses(zf)) == (400, [])
