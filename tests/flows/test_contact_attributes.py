from tests.support.flows import build_linear_flow, build_message_node, build_node, connect_flow_chat


async def test_assignment_retains_attributes_named_like_built_in_fields(zf):
    assign = build_node("assign", "assign", values={"contact.plan": "{{ message.text }}"})
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(assign, build_message_node("reply", "{{ contact.id | safe }}"))
    )
    await chat.say("free")
    path = f"/contacts/{chat.contact_id()}"
    attributes = {"id": "crm-7", "language": "Python", "tags": "a,b", "name": "Ada"}
    await zf.ws.patch(path, attributes=attributes, language="de", tags=["vip"])
    assert await chat.say("pro") == [chat.contact_id()]
    contact = await zf.ws.get(path)
    assert contact["attributes"] == attributes | {"plan": "pro"}
    assert (contact["language"], contact["tags"]) == ("de", ["vip"])
