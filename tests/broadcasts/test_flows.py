from tests.support.broadcasts import get_outcome, get_progress, start_broadcast
from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    list_flow_sessions,
    publish_flow,
)

SURVEY = build_linear_flow(
    build_message_node("hello", "Hello"),
    build_input_node("score", "Score?"),
    build_message_node("thanks", "Thanks for {{ flow.score }}"),
)


async def test_flow_waits_for_a_contact_in_a_flow_and_skips_one_with_an_operator(zf, chat):
    survey = await publish_flow(zf.ws, SURVEY)
    order = await publish_flow(zf.ws, build_linear_flow(build_input_node("item", "Item?")), "order")
    await zf.ws.post(f"/flows/{order['id']}/sessions", contact_id=chat.contact_id("U2"))
    await zf.ws.post(f"/conversations/{chat.conversation_id('DU3')}/take-over")
    path = await start_broadcast(chat, flow_id=survey["id"])
    assert chat.fake.texts("DU1") == ["Hello", "Score?"]
    assert await chat.say("5") == ["Thanks for 5"]
    assert await get_outcome(chat, path, "U2") == ("pending", "busy")
    assert await get_outcome(chat, path, "U3") == ("skipped", "with_operator")
    await chat.say("Tea", "U2")
    await zf.advance(80)
    assert chat.fake.texts("DU2") == ["Item?", "Hello", "Score?"]
    assert await get_progress(zf, path) == ("completed", {"sent": 2, "skipped": 1})


async def test_opt_out_cancels_the_sleeping_flow_of_a_broadcast(zf, chat):
    delay = build_node("wait", "delay", duration="2m")
    flow = await publish_flow(zf.ws, build_linear_flow(delay, build_message_node("ad", "Offer")))
    await start_broadcast(chat, flow_id=flow["id"])
    await chat.say("/stop")
    await zf.ws.patch(f"/contacts/{chat.contact_id('U2')}", opted_out=True)
    await zf.advance(130)
    assert [chat.fake.texts(f"DU{number}").count("Offer") for number in "123"] == [0, 0, 1]
    statuses = sorted(session["status"] for session in await list_flow_sessions(zf))
    assert statuses == ["cancelled", "cancelled", "completed"]


async def test_unpublished_flow_is_rejected(zf, chat):
    flow = await zf.ws.post("/flows", key="draft", definition=SURVEY)
    body = {"connection_id": chat.id, "flow_id": flow["id"]}
    assert (await zf.ws.request("POST", "/broadcasts", json=body)).status_code == 409
    assert not (await zf.ws.get("/broadcasts"))["data"]
